"""Score how far query cells lie from everything in a reference."""

import numpy as np

from sctrees._base.parallel import Workers
from sctrees._base.types import Floats
from sctrees._numerics.knn_graph import N_NEIGHBORS, build_diffusion_operator, build_knn_graph
from sctrees._numerics.neighbors import find_knn

_N_NEIGHBORS = 10
# The squared mean residual, over the noise of one cell, at which the novelty is 1: a constant for the bias of
# neighbors at the edge of a population, plus a multiple of the noise that remains in the mean.
_BIAS_ALLOWANCE = 0.4
_NOISE_ALLOWANCE = 2.5
_SHIFT_ALLOWANCE = 0.05  # the fraction of a squared batch effect that its alignment may leave


def score_novelty(query: Floats, reference: Floats, squared_shift: Floats, workers: Workers) -> Floats:
    """Return the novelty of each of the `query` points, which exceeds 1 if `reference` has nothing like it.

    A point's residual is its difference from the mean of its nearest reference points. Noise cancels when residuals
    are averaged over neighboring query points, while the offset of a new population does not.
    `squared_shift` is the squared distance by which an alignment of batches has moved each query point.
    """
    k = min(_N_NEIGHBORS, len(reference))
    neighbors, _ = find_knn(query, reference, k, workers)
    residual = query - sum(reference[column] for column in neighbors.T) / k
    operator = build_diffusion_operator(*build_knn_graph(query, workers, _N_NEIGHBORS))
    offset = operator @ (operator @ residual)

    own_neighbors = build_knn_graph(reference, workers, k + 1)[0][:, min(1, k - 1) :]
    reference_noise = ((reference - reference[own_neighbors].mean(axis=1)) ** 2).sum(axis=1)
    query_noise = operator @ (operator @ ((residual - offset) ** 2).sum(axis=1))
    noise = np.maximum(query_noise, np.median(reference_noise[neighbors], axis=1)) + np.finfo(np.float32).tiny
    allowance = noise * (_BIAS_ALLOWANCE + _NOISE_ALLOWANCE / min(len(query), N_NEIGHBORS))
    return (offset**2).sum(axis=1) / (allowance + _SHIFT_ALLOWANCE * squared_shift)

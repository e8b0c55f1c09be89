"""Clone fractions in one sample, with the uncertainty from the cell count and from the cells' assignments."""

import numpy as np
from scipy import sparse
from scipy.special import betainc

from sctrees._base.jit import kernel
from sctrees._base.types import Floats, Ints
from sctrees._methods.bnpc.model import sample_categorical

_BURN_IN = 50  # Gibbs sweeps discarded
_N_DRAWS = 300  # Gibbs sweeps retained
_JEFFREYS_PRIOR = 0.5  # pseudocount per clone


def sample_fractions(likelihood: Floats, confidence: float, rng: np.random.Generator) -> Floats:
    """Return each clone's fraction and the bounds of its interval (3, n_clones).

    `likelihood` is P(calls | clone), (n_cells, n_clones). Cells are reassigned under the sample's own fractions.
    Given a count x of n, the interval is that of Beta(x + 1/2, n - x + 1/2); over the draws of x it is that of the
    mixture, computed by bisection.
    """
    matrix = sparse.csr_array(likelihood)
    n_cells = len(likelihood)
    counts = np.zeros((_BURN_IN + _N_DRAWS, likelihood.shape[1]), np.int64)
    _draw_counts(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data, counts, rng)
    counts = counts[_BURN_IN:]
    tails = np.array([[1 - confidence], [1 + confidence]]) / 2
    # Most draws give a clone the same count, so the CDF is evaluated once per distinct count.
    thinned = counts[::3]
    bounds = np.full((2, counts.shape[1]), 0.5)
    pairs, pair = np.unique(thinned + (n_cells + 1) * np.arange(counts.shape[1]), return_inverse=True)
    clone, count = np.divmod(pairs, n_cells + 1)
    for iteration in range(2, 24):
        cdf = betainc(count + _JEFFREYS_PRIOR, n_cells - count + _JEFFREYS_PRIOR, bounds[:, clone])
        bounds += np.sign(tails - cdf[:, pair.reshape(thinned.shape)].mean(axis=1)) / 2**iteration
    fraction = counts.mean(axis=0) / n_cells
    low = np.where((counts == 0).mean(axis=0) > tails[0], 0, bounds[0])
    high = np.where((counts == n_cells).mean(axis=0) > tails[0], 1, bounds[1])
    return np.array([fraction, np.minimum(low, fraction), np.maximum(high, fraction)])


@kernel
def _draw_counts(indptr: Ints, indices: Ints, likelihood: Floats, counts: Ints, rng: np.random.Generator) -> None:
    """Run collapsed Gibbs sweeps and add each sweep's clone sizes to `counts`, int64 (n_draws, n_clones), in place.

    `indptr`, `indices` and `likelihood` form a CSR matrix (n_cells, n_clones).
    """
    label = np.empty(len(indptr) - 1, np.int64)
    size = np.zeros(counts.shape[1])
    weight = np.empty(counts.shape[1])
    for draw in range(len(counts)):
        for cell in range(len(label)):
            if draw:
                size[label[cell]] -= 1
            start = indptr[cell]
            n_entries = indptr[cell + 1] - indptr[cell]
            total = 0.0
            for i in range(n_entries):
                weight[i] = likelihood[start + i] * (size[indices[start + i]] + _JEFFREYS_PRIOR)
                total += weight[i]
            label[cell] = indices[start + sample_categorical(weight[:n_entries], rng.random() * total)]
            size[label[cell]] += 1
            counts[draw, label[cell]] += 1

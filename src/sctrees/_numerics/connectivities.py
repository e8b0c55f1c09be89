"""Convert kNN lists to the two sparse matrices that scanpy's tools read."""

import numpy as np
from scipy import sparse

from sctrees._base.parallel import split_range
from sctrees._base.types import Floats, Ints

# The bandwidth is found by bisection of its logarithm, relative to the mean distance of the row.
_MIN_BANDWIDTH = 1e-3  # UMAP's lower bound
_BANDWIDTH_RANGE = 1e5  # the ratio of the upper bound to the lower one
_BISECTION_STEPS = 16  # gives a relative precision of 2e-4
_TINY = 1e-300  # replaces a divisor of zero
_ROWS_PER_BLOCK = 4096  # keeps the temporaries in the CPU cache


def _compute_membership_strengths(distances: Floats) -> Floats:
    """Compute UMAP's weights exp(-(d - d_nearest) / bandwidth), such that each row sums to log2(k + 1)."""
    nearest = distances.min(axis=1, where=distances > 0, initial=np.inf, keepdims=True)
    excess = np.maximum(distances - nearest, 0)
    scale = np.maximum(distances.mean(axis=1, keepdims=True), _TINY)
    log_bandwidth = np.full_like(scale, np.log(_MIN_BANDWIDTH))
    step = np.log(_BANDWIDTH_RANGE)
    for _ in range(_BISECTION_STEPS):
        step /= 2
        row_sums = np.exp(-excess / (scale * np.exp(log_bandwidth + step))).sum(axis=1, keepdims=True)
        log_bandwidth += step * (row_sums < np.log2(distances.shape[1] + 1))
    return np.exp(-excess / (scale * np.exp(log_bandwidth)))


def build_neighbor_graph(rows: Ints, neighbors: Ints, distances: Floats, n_rows: int) -> dict[str, sparse.csr_matrix]:
    """Build the `distances` and UMAP's `connectivities` (n_rows, n_rows) of a kNN graph.

    `rows` is in ascending order, and `neighbors` and `distances` are (len(rows), k).
    """
    indptr = np.searchsorted(rows, np.arange(n_rows + 1)) * neighbors.shape[1]

    def build_matrix(values: Floats) -> sparse.csr_matrix:
        return sparse.csr_matrix((values.ravel(), neighbors.ravel(), indptr), shape=(n_rows, n_rows), copy=True)

    blocks = split_range(len(rows), _ROWS_PER_BLOCK)
    weights = build_matrix(np.vstack([_compute_membership_strengths(distances[block]) for block in blocks]))
    fuzzy_union = (weights + weights.T - weights.multiply(weights.T)).astype(np.float32)
    fuzzy_union.eliminate_zeros()
    return {"distances": build_matrix(distances), "connectivities": fuzzy_union}

"""The k-nearest-neighbor (kNN) graph of points, in near-linear time, and operators on it."""

import numpy as np
from scipy import sparse

from sctrees._base.jit import fastmath_kernel
from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import NULL, Floats, Ints
from sctrees._numerics.aggregation import sum_by_group
from sctrees._numerics.neighbors import find_knn

N_NEIGHBORS = 15  # as in scanpy, and like there it includes the point itself

_MAX_EXACT_POINTS = 6000  # up to here, brute force is as fast as the index
_LIST_SIZE = 512  # the mean number of points per centroid of the inverted file
_N_PROBES = 6  # the lists in which each point is a candidate
_N_LLOYD_ITERATIONS = 2


def build_knn_graph(points: Floats, workers: Workers, k: int = N_NEIGHBORS) -> tuple[Ints, Floats]:
    """Return each point's `k` nearest points, itself included, and the squared distances, both (n_points, k).

    Many points are searched approximately, with an inverted file: a point's candidates are the points that have its
    k-means centroid among their nearest ones.
    """
    points = np.ascontiguousarray(points - points.mean(axis=0), np.float32)
    k = min(k, len(points))
    if len(points) <= _MAX_EXACT_POINTS:
        return find_knn(points, points, k, workers)
    centroids = points[np.random.default_rng(0).choice(len(points), len(points) // _LIST_SIZE, replace=False)]
    for _ in range(_N_LLOYD_ITERATIONS):
        _, assignment = np.unique(find_knn(points, centroids, 1, workers)[0][:, 0], return_inverse=True)
        centroids = (sum_by_group(points, assignment) / np.bincount(assignment)[:, None]).astype(np.float32)
    probes = find_knn(points, centroids, min(_N_PROBES, len(centroids)), workers)[0]
    members = _split_by_list(probes[:, :1], len(centroids))
    candidates = _split_by_list(probes, len(centroids))
    indices = np.empty((len(points), k), np.int32)
    squared = np.empty((len(points), k), np.float32)

    def search_list(index: int) -> None:
        rows = members[index]
        references = candidates[index] if len(candidates[index]) >= 2 * k else np.arange(len(points))
        local_indices, squared[rows] = find_knn(points[rows], points[references], k, Workers(1))
        indices[rows] = references[local_indices]

    workers.run(search_list, range(len(centroids)), "Neighbors")
    return indices, squared


def _split_by_list(probes: Ints, n_lists: int) -> list[Ints]:
    """Return, for each list, the rows of `probes` that contain it."""
    rows = np.argsort(probes.ravel(), kind="stable") // probes.shape[1]
    return np.split(rows, np.bincount(probes.ravel(), minlength=n_lists).cumsum()[:-1])


def build_diffusion_operator(indices: Ints, squared: Floats) -> sparse.csr_array:
    """Return the row-stochastic matrix of one diffusion step on a kNN graph.

    The bandwidth of a pair is the smaller of its two local scales, so a rare population does not mix with the dense
    one that supplies its remaining neighbors. A point counts as much as its median neighbor.
    """
    n, k = indices.shape
    scale = np.maximum(squared[:, k // 2], np.finfo(np.float32).tiny)
    with np.errstate(over="ignore"):
        weights = np.exp(-squared / np.minimum(scale[:, None], scale[indices]))
    weights[:, 0] = np.exp(-1)
    weights /= weights.sum(axis=1, keepdims=True)
    return sparse.csr_array((weights.ravel(), indices.ravel(), np.arange(n + 1) * k), shape=(n, n))


def compute_snn_weights(indices: Ints, workers: Workers) -> Floats:
    """Return the shared-nearest-neighbor weight of each edge of a kNN graph: the Jaccard index of the two lists.

    An edge that both ends list gets half of its weight at each.
    """
    weights = np.zeros(indices.shape, np.float32)

    def fill_block(rows: slice) -> None:
        _fill_jaccard(indices, rows.start, np.full(len(indices), NULL, np.int32), weights[rows])

    workers.run(fill_block, split_range(len(indices), 2**15))
    return weights


@fastmath_kernel
def _fill_jaccard(indices: Ints, first_row: int, listed_by: Ints, weights: Floats) -> None:
    k = indices.shape[1]
    for row in range(first_row, first_row + len(weights)):
        for neighbor in indices[row]:
            listed_by[neighbor] = row
        for j in range(k):
            n_shared = 0
            n_directions = 1
            for other in indices[indices[row, j]]:
                n_shared += listed_by[other] == row
                n_directions += other == row
            weights[row - first_row, j] = (indices[row, j] != row) * n_shared / (2 * k - n_shared) / n_directions

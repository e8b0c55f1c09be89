"""The k nearest neighbors (kNN) by Ward's cost, and Ward's linkage, without a full distance matrix."""

import heapq

import numpy as np

from sctrees._base.jit import fastmath_kernel, kernel
from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Floats, Ints, f32, f64
from sctrees._numerics.top_k import update_top_k

N_MERGE_CANDIDATES = 8
"""The number of neighbors with which a cluster may merge before its neighbors are recomputed."""

_BLOCK_SIZE = 400  # points; the costs of two blocks stay in the L2 cache
_REDUCTION_FACTOR = 3  # the neighbors are recomputed when the number of clusters has decreased by this factor
_STALE_COST_RATIO = 1.0001  # a smaller increase of a queued cost is float32 rounding error


def find_ward_neighbors(points: Floats, size: Floats, k: int, workers: Workers) -> tuple[Ints, Floats]:
    """Return the `k` other clusters of lowest merge cost for each cluster, and those costs, both (n_clusters, k).

    `points`, float32 (n_clusters, n_features), are the centroids. Rows are sorted by cost.
    """
    k = min(k, len(points) - 1)
    squared_norm = np.einsum("ij,ij->i", points, points)
    inverse_size = (1 / size).astype(np.float32)
    # Each pair of blocks is compared once. Earlier and later neighbors have separate lists, so threads share none.
    indices = np.zeros((2, len(points), k), np.int64)
    lowest = np.full((2, len(points), k), np.inf, np.float32)

    def compare_blocks(pair: tuple[slice, slice]) -> None:
        first, second = pair
        costs = points[first] @ points[second].T
        _convert_to_ward_costs(
            costs, squared_norm[first], squared_norm[second], inverse_size[first], inverse_size[second]
        )
        if first == second:
            np.fill_diagonal(costs, np.inf)
        else:
            update_top_k(costs.T.copy(), first.start, indices[0, second], lowest[0, second])
        update_top_k(costs, second.start, indices[1, first], lowest[1, first])

    blocks = split_range(len(points), _BLOCK_SIZE)
    for offset in range(len(blocks)):
        workers.run(compare_blocks, zip(blocks, blocks[offset:], strict=False))
    all_indices = np.c_[indices[0], indices[1]]
    all_costs = np.c_[lowest[0], lowest[1]]
    order = np.argsort(all_costs, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(all_indices, order, axis=1), np.take_along_axis(all_costs, order, axis=1)


def compute_ward_linkage(points: Floats, size: Floats, neighbors: tuple[Ints, Floats], workers: Workers) -> Ints:
    """Return the merges (n_points - 1, 2), numbered as in SciPy's `linkage`.

    Only `neighbors`, from `find_ward_neighbors`, are merged. They are recomputed as the clusters grow.
    """
    points = points.copy()
    size = size.copy()
    cluster: Ints = np.arange(len(points))
    merges = np.empty((len(points) - 1, 2), np.int64)
    while True:
        indices = np.ascontiguousarray(neighbors[0][:, :N_MERGE_CANDIDATES])
        costs = np.ascontiguousarray(neighbors[1][:, :N_MERGE_CANDIDATES])
        merged_into = _merge_neighbors(points, size, cluster, indices, costs, merges)
        remaining = np.flatnonzero(merged_into == np.arange(len(size)))
        if len(remaining) == 1:
            return merges
        points = points[remaining]
        size = size[remaining]
        cluster = cluster[remaining]
        neighbors = find_ward_neighbors(points, size, N_MERGE_CANDIDATES, workers)


@fastmath_kernel
def _convert_to_ward_costs(
    products: Floats, squared_norm_a: Floats, squared_norm_b: Floats, inverse_size_a: Floats, inverse_size_b: Floats
) -> None:
    """Replace the inner `products`, float32 (n_a, n_b), by merge costs, in place."""
    for i in range(len(squared_norm_a)):
        row = products[i]
        for j in range(len(squared_norm_b)):
            row[j] = (squared_norm_a[i] + squared_norm_b[j] - f32(2) * row[j]) / (inverse_size_a[i] + inverse_size_b[j])


@fastmath_kernel
def _compute_ward_cost(points: Floats, size: Floats, i: int, j: int) -> float:
    """Return the increase in the sum of squares from merging clusters i and j."""
    squared_distance = f32(0)
    for g in range(points.shape[1]):
        squared_distance += (points[i, g] - points[j, g]) ** 2
    return squared_distance / (1 / size[i] + 1 / size[j])


@kernel
def _merge_neighbors(points: Floats, size: Floats, cluster: Ints, indices: Ints, costs: Floats, merges: Ints) -> Ints:
    """Merge neighbors in order of cost, until the number of clusters has decreased by `_REDUCTION_FACTOR`.

    Update `points`, `size` and `cluster` in place, and append to `merges`. Return the union-find parent of each row.
    """
    n_leaves = len(merges) + 1
    n = len(size)
    k = indices.shape[1]
    merged_into = np.arange(n)
    heap = [(f64(costs[pair // k, pair % k]), pair) for pair in range(n * k)]
    heapq.heapify(heap)
    n_remaining = n
    while heap and n_remaining > max(n // _REDUCTION_FACTOR, 1):
        queued_cost, pair = heapq.heappop(heap)
        i = pair // k
        j = indices[pair // k, pair % k]
        while merged_into[i] != i:
            i = merged_into[i]
        while merged_into[j] != j:
            j = merged_into[j]
        if i == j:
            continue
        if size[i] < size[j]:
            i, j = j, i
        cost = _compute_ward_cost(points, size, i, j)
        if cost > queued_cost * _STALE_COST_RATIO + 1e-30:  # merging only increases costs, so updates can be lazy
            heapq.heappush(heap, (cost, pair))
            continue
        merges[n_leaves - n_remaining, 0] = cluster[i]
        merges[n_leaves - n_remaining, 1] = cluster[j]
        weight = size[j] / (size[i] + size[j])
        for g in range(points.shape[1]):
            points[i, g] += weight * (points[j, g] - points[i, g])
        merged_into[j] = i
        size[i] += size[j]
        cluster[i] = 2 * n_leaves - n_remaining
        n_remaining -= 1
    return merged_into

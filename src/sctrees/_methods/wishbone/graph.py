"""The kNN graph in diffusion space, and its shortest-path distances (equation 1)."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from sctrees._base.jit import fastmath_kernel, kernel
from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Floats, Ints
from sctrees._numerics.neighbors import find_knn_kdtree

_SOURCES_PER_BLOCK = 64  # relaxed together, as SIMD lanes
_NEIGHBOR_FACTOR = 0.6  # times the square root of the number of cells
_NEIGHBOR_RANGE = 6, 15  # fewer would fragment the graph; the upper bound is the paper's k


@dataclass(frozen=True)
class Graph:
    """A connected, undirected graph of distinct points.

    A path is selected by its cost, which is high where cells are sparse, and measured by its length.
    So a few doublets or debris between two stages do not create a short circuit.
    """

    points: Floats
    neighbors: Ints  # (n_points, k), the point itself first
    cost: sparse.csr_array
    length: Floats  # of each entry of `cost`
    order: Ints  # the points by their cost from the root

    def compute_distances(self, sources: Ints, workers: Workers) -> Floats:
        """Return the length of the minimum-cost path from each source, float32 (n_points, n_sources)."""
        result = np.empty((len(self.points), len(sources)), np.float32)
        edges = self.cost.indptr, self.cost.indices, self.cost.data, self.length

        def search_block(block: slice) -> None:
            result[:, block] = _compute_path_lengths(*edges, self.order, sources[block].astype(np.int64))

        workers.run(search_block, split_range(len(sources), _SOURCES_PER_BLOCK), "Shortest paths")
        return result

    def compute_distances_from(self, source: int) -> Floats:
        """Return the length of the minimum-cost path from `source`, float32 (n_points,)."""
        return self.compute_distances(np.array([source]), Workers(1))[:, 0]


def choose_neighbor_count(n_cells: int) -> int:
    """Return the default k. Among few cells, the paper's would connect the ends of two short arms."""
    return int(np.clip(round(_NEIGHBOR_FACTOR * n_cells**0.5), *_NEIGHBOR_RANGE))


def build_knn_graph(points: Floats, root: int, k: int, workers: Workers) -> Graph:
    """Join each point to its `k` nearest neighbors, then join the connected components."""
    n_points = len(points)
    neighbors = _find_neighbors(points, k, workers)
    adjacency = _build_adjacency(np.arange(n_points).repeat(neighbors.shape[1] - 1), neighbors[:, 1:].ravel(), n_points)
    # The mapped cells are connected, so separate components only result from the contraction of dense regions.
    stride = 1
    while (component := connected_components(adjacency, directed=False)[1]).any():
        stride = min(4 * stride, n_points)
        subsample = np.union1d(np.arange(0, n_points, stride), np.unique(component, return_index=True)[1])
        subsample_neighbors = subsample[_find_neighbors(points[subsample], k, workers)]
        row, column = np.nonzero(component[subsample_neighbors] != component[subsample, None])
        adjacency = adjacency + _build_adjacency(subsample[row], subsample_neighbors[row, column], n_points)
    indptr = adjacency.indptr.astype(np.int32)
    indices = adjacency.indices.astype(np.int32)
    length = _compute_edge_lengths(points, indptr, indices)
    radius = np.linalg.norm(points - points[neighbors[:, -1]], axis=1).astype(np.float32)
    sparsity = np.maximum(length, (radius.repeat(np.diff(indptr)) + radius[indices]) / 2)
    cost: sparse.csr_array[np.float32] = sparse.csr_array(
        (length * sparsity, indices, indptr), shape=(n_points, n_points)
    )
    root_cost: Floats = dijkstra(cost, indices=root)
    return Graph(points, neighbors, cost, length, np.argsort(root_cost, kind="stable"))


def _find_neighbors(points: Floats, k: int, workers: Workers) -> Ints:
    """Return the indices (n_points, k + 1) of each point and its `k` nearest neighbors."""
    return find_knn_kdtree(points, k + 1, workers, "Neighbors")[0]


def _build_adjacency(rows: Ints, columns: Ints, n_points: int) -> sparse.csr_array:
    directed = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=(n_points, n_points))
    return directed + directed.T


@kernel
def _compute_edge_lengths(points: Floats, indptr: Ints, indices: Ints) -> Floats:
    """Return the Euclidean length of each entry of a CSR adjacency matrix, as float32."""
    length = np.empty(len(indices), np.float32)
    for point in range(len(points)):
        for edge in range(indptr[point], indptr[point + 1]):
            squared = 0.0
            for axis in range(points.shape[1]):
                squared += (points[point, axis] - points[indices[edge], axis]) ** 2
            length[edge] = np.sqrt(squared)
    return length


@kernel
def _compute_path_lengths(
    indptr: Ints, indices: Ints, cost: Floats, length: Floats, order: Ints, sources: Ints
) -> Floats:
    """Return the path lengths, float32 (n_points, n_sources), by Bellman-Ford, which vectorizes over the sources.

    A path runs toward the root and then away from it, so a few sweeps down and up `order` converge.
    """
    n_points = len(order)
    min_cost = np.full((n_points, len(sources)), np.inf, np.float32)
    distance = np.zeros((n_points, len(sources)), np.float32)
    changed_at = np.zeros(n_points, np.int64)
    visited_at = np.zeros(n_points, np.int64)  # both are step numbers
    for i, source in enumerate(sources):
        min_cost[source, i] = 0
        changed_at[source] = 1
    step = last_change = 1
    while step - last_change < 2 * n_points:
        for position in range(2 * n_points):
            point = order[n_points - 1 - position if position < n_points else position - n_points]
            step += 1
            for edge in range(indptr[point], indptr[point + 1]):
                neighbor = indices[edge]
                if changed_at[neighbor] > visited_at[point] and _relax_edge(
                    min_cost, distance, point, neighbor, cost[edge], length[edge]
                ):
                    changed_at[point] = last_change = step
            visited_at[point] = step
    return distance


@fastmath_kernel
def _relax_edge(min_cost: Floats, distance: Floats, point: int, neighbor: int, cost: float, length: float) -> bool:
    """Relax the edge from `neighbor` to `point` for all sources, and return whether any cost decreased.

    `min_cost` and `distance`, float32 (n_points, n_sources), are updated in place.
    """
    improved = False
    for i in range(min_cost.shape[1]):
        improved |= min_cost[neighbor, i] + cost < min_cost[point, i]
    if improved:
        for i in range(min_cost.shape[1]):
            new_cost = min_cost[neighbor, i] + cost
            old_cost = min_cost[point, i]
            new_distance = distance[neighbor, i] + length
            old_distance = distance[point, i]
            distance[point, i] = new_distance if new_cost < old_cost else old_distance
            min_cost[point, i] = min(new_cost, old_cost)
    return improved

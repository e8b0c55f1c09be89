"""A pool holds fitted trees of one size that have a low cost and are dissimilar."""

from typing import NamedTuple

import numpy as np

from sctrees._base.jit import fastmath_kernel, kernel
from sctrees._base.types import Bools, Floats, Ints
from sctrees._methods.sts.linear_fit import TreeBatch
from sctrees._methods.sts.skeleton import Skeleton

_MIN_TREE_DISTANCE = 0.3  # RMS radii: the paper's cutoff a


class Pool(NamedTuple):
    """Trees of one size, with the results of fitting them to the centroids."""

    edges: Ints  # (n_trees, n_edges, 2)
    vertices: Floats  # (n_trees, n_vertices, n_dims)
    sigma: Floats  # the noise scale
    cost: Floats  # per cell; lower is better

    @property
    def n_vertices(self) -> int:
        """The number of vertices of each tree."""
        return self.vertices.shape[1]

    def get_skeleton(self, index: int) -> Skeleton:
        """Return the tree at `index`."""
        return Skeleton(self.edges[index], self.vertices[index])

    def select_trees(self, indices: Ints) -> Pool:
        """Return the pool of the trees at `indices`."""
        return Pool(self.edges[indices], self.vertices[indices], self.sigma[indices], self.cost[indices])


def concatenate_batches[Batch: (TreeBatch, Pool)](batches: list[Batch]) -> Batch:
    """Concatenate the trees of `batches`."""
    return type(batches[0])(*map(np.concatenate, zip(*batches, strict=True)))


def select_diverse(pool: Pool, cost: Floats, max_trees: int) -> Ints:
    """Return the indices of at most `max_trees` trees by ascending `cost`, each dissimilar to those before it."""
    order = np.argsort(cost, kind="stable")
    return order[_mark_dissimilar(pool.edges[order], pool.vertices[order], _MIN_TREE_DISTANCE)][:max_trees]


@kernel
def _mark_dissimilar(edges: Ints, vertices: Floats, cutoff: float) -> Bools:
    """Return the mask (n_trees,) of the trees at a distance of at least `cutoff` from every earlier kept tree."""
    n_vertices = vertices.shape[1]
    is_kept = np.full(len(edges), True)
    squared_distances = np.empty((n_vertices, n_vertices))
    for a in range(len(edges)):
        for b in range(a):
            if (
                is_kept[b]
                and compute_tree_distance(edges[a], vertices[a], edges[b], vertices[b], cutoff, squared_distances)
                < cutoff
            ):
                is_kept[a] = False
                break
    return is_kept


@fastmath_kernel
def compute_tree_distance(
    edges: Ints, vertices: Floats, other_edges: Ints, other_vertices: Floats, cutoff: float, squared_distances: Floats
) -> float:
    """Return the paper's S: the sum of the distances from each vertex and edge to the nearest in the other tree.

    The distance between two edges is the root of the summed squared distances of their ends. `squared_distances` is a
    workspace, (n_vertices, n_vertices). A partial sum may be returned once it exceeds `cutoff`.
    """
    total = 0.0
    for i in range(len(vertices)):
        min_squared = np.inf
        for j in range(len(other_vertices)):
            squared = 0.0
            for d in range(vertices.shape[1]):
                squared += (vertices[i, d] - other_vertices[j, d]) * (vertices[i, d] - other_vertices[j, d])
            squared_distances[i, j] = squared
            min_squared = min(min_squared, squared)
        total += np.sqrt(min_squared)
        if total > cutoff:
            return total
    for e in range(len(edges)):
        a = edges[e, 0]
        b = edges[e, 1]
        min_squared = np.inf
        for f in range(len(other_edges)):
            c = other_edges[f, 0]
            d = other_edges[f, 1]
            min_squared = min(
                min_squared,
                min(
                    squared_distances[a, c] + squared_distances[b, d], squared_distances[a, d] + squared_distances[b, c]
                ),
            )
        total += np.sqrt(min_squared)
    return total

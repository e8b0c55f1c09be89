"""Patristic distances (path lengths) and kNN search on a tree, without an all-pairs matrix."""

import numpy as np

from sctrees._base.jit import fastmath_kernel, kernel
from sctrees._base.types import NULL, Floats, Ints
from sctrees._numerics.top_k import insert_sorted
from sctrees._tree.tree import Tree


@fastmath_kernel
def _accumulate_subtree_maxima(parent: Ints, values: Floats) -> None:
    """Replace `values` (n_nodes,) by their maxima over each subtree, in place. Nodes are in preorder."""
    for node in range(len(parent) - 1, 0, -1):
        values[parent[node]] = max(values[parent[node]], values[node])


def compute_max_subtree_depth(tree: Tree) -> Floats:
    """Compute the maximum distance from the root within each node's subtree."""
    max_depth = tree.depth.copy()
    _accumulate_subtree_maxima(tree.parent, max_depth)
    return max_depth


class TargetDistances:
    """Patristic distances from any leaves to a few fixed leaves, the `targets`, which are in ascending order.

    The depth of the MRCA of two leaves is a range minimum: that of the parents' depths of the nodes between them
    in preorder.
    """

    def __init__(self, tree: Tree, targets: Ints) -> None:
        self._depth = tree.depth
        self._targets = targets
        parent_depth = np.r_[tree.depth[tree.parent], 0]
        segments = np.split(parent_depth, targets + 1)
        # For each node, the depth of its MRCA with the previous target, and with the target at or after it.
        self._previous_mrca_depth = np.concatenate([np.minimum.accumulate(segment) for segment in segments])
        self._next_mrca_depth = np.concatenate(
            [np.r_[np.minimum.accumulate(segment[:0:-1])[::-1], np.inf] for segment in segments]
        )
        # Row i is for the nodes that follow i targets: the minimum over the whole segments between them and a target.
        self._range_minima = np.full((len(targets) + 1, len(targets)), np.inf)
        segment_minima = self._previous_mrca_depth[targets[1:]]
        for i in range(len(targets) + 1):
            n_earlier = max(i - 1, 0)
            self._range_minima[i, i + 1 :] = np.minimum.accumulate(segment_minima[i:])
            self._range_minima[i, :n_earlier] = np.minimum.accumulate(segment_minima[:n_earlier][::-1])[::-1]

    def __call__(self, leaves: Ints) -> Floats:
        """Compute the distances (len(leaves), len(targets))."""
        n_previous = np.searchsorted(self._targets, leaves)
        depth = self._depth[leaves, None]
        mrca_depth = np.where(
            np.arange(len(self._targets)) < n_previous[:, None],
            self._previous_mrca_depth[leaves, None],
            np.minimum(self._next_mrca_depth[leaves, None], depth),
        )
        distances = np.minimum(mrca_depth, self._range_minima[n_previous], out=mrca_depth)
        distances *= -2
        distances += depth
        distances += self._depth[self._targets]
        return np.maximum(distances, 0, out=distances)


@kernel
def _propagate_nearest_leaves(parent: Ints, length: Floats, size: Ints, neighbors: Ints, distances: Floats) -> None:
    """Fill each node's sorted `neighbors`, int64 (n_nodes, k), and their `distances`, float64, in place.

    The upward pass finds the nearest leaves within each subtree; the downward pass merges in those outside it.
    """
    for node in range(len(parent) - 1, 0, -1):
        parent_node = parent[node]
        for i in range(neighbors.shape[1]):
            distance = distances[node, i] + length[node]
            if not insert_sorted(neighbors[parent_node], distances[parent_node], neighbors[node, i], distance):
                break
    for node in range(1, len(parent)):
        parent_node = parent[node]
        for i in range(neighbors.shape[1]):
            leaf = neighbors[parent_node, i]
            if node <= leaf < node + size[node]:
                continue
            if not insert_sorted(neighbors[node], distances[node], leaf, distances[parent_node, i] + length[node]):
                break


def find_nearest_leaves(tree: Tree, k: int) -> tuple[Ints, Floats]:
    """Find the exact kNN (n_leaves, k) of each of `tree.leaves` among the other leaves, and their distances."""
    neighbors = np.full((tree.n_nodes, k + 1), NULL)
    distances = np.full((tree.n_nodes, k + 1), np.inf)
    neighbors[tree.leaves, 0] = tree.leaves
    distances[tree.leaves, 0] = 0
    _propagate_nearest_leaves(tree.parent, tree.length, tree.size, neighbors, distances)
    return neighbors[tree.leaves, 1:], distances[tree.leaves, 1:]

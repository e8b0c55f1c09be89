"""Divisive clustering: cut the branches that the fewest edges of a graph of the leaves cross.

The cost of a cut is the normalized cut (Shi and Malik, 2000) of the two parts of one cluster: the weight of the edges
between them, as a fraction of the weight at each part, summed over both. It is near 0 for a separate population of
any size, and high for two halves of one population.
"""

import heapq
from collections.abc import Iterator
from itertools import count

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import Floats, Ints
from sctrees._numerics.aggregation import sum_by_group
from sctrees._tree.clustering import label_clusters
from sctrees._tree.heavy_paths import find_pairwise_mrca
from sctrees._tree.traversal import accumulate_subtrees
from sctrees._tree.tree import Tree

_PSEUDO_WEIGHT = 1.0  # added to each cut, so that a few stray cells do not count as a separate population


def iterate_graph_cuts(tree: Tree, neighbors: Ints, weights: Floats) -> Iterator[tuple[int, float]]:
    """Yield the node and the normalized cut of each cut, always the lowest one of any present cluster.

    `neighbors` and `weights` (n_leaves, k) are the edges of each of `tree.leaves`, as indices into `tree.leaves`.
    A cut takes time linear in the cluster that it splits.
    """
    a = tree.leaves.repeat(neighbors.shape[1])
    b = tree.leaves[neighbors.ravel()]
    degree = np.bincount(a, weights.ravel(), tree.n_nodes) + np.bincount(b, weights.ravel(), tree.n_nodes)
    # An edge crosses the branches from its two leaves up to their MRCA. The rows are the edges, sorted by MRCA.
    edges = np.stack([a, b, find_pairwise_mrca(tree, a, b)], axis=1, dtype=np.int32)
    order = np.argsort(edges[:, 2], kind="stable")
    edges = edges[order]
    edge_weight = weights.ravel()[order].astype(float)
    edge_start = np.searchsorted(edges[:, 2], np.arange(tree.n_nodes + 1))
    crossing = np.zeros(tree.n_nodes)
    _add_edges(edges, edge_weight, 1.0, crossing)

    heap: list[tuple[float, int, int, Ints]] = []
    local_index = np.zeros(tree.n_nodes, np.int64)
    tiebreaker = count()

    def push_cluster(nodes: Ints) -> None:
        local_index[nodes] = np.arange(len(nodes))
        parent = local_index[tree.parent[nodes]]
        parent.flags.writeable = False  # like `Tree.parent`, so that the kernel is compiled for one signature
        sums = np.stack([crossing[nodes], degree[nodes], tree.is_leaf[nodes]], axis=1)
        accumulate_subtrees(parent, sums)
        cut, volume, n_leaves = sums.T
        if len(candidates := np.flatnonzero((n_leaves > 0) & (n_leaves < n_leaves[0]))):
            volumes = np.maximum([volume[candidates], volume[0] - volume[candidates]], 1e-9)
            cost = (cut[candidates] + _PSEUDO_WEIGHT) * (1 / volumes).sum(axis=0)
            heapq.heappush(heap, (cost.min(), next(tiebreaker), int(nodes[candidates[cost.argmin()]]), nodes))

    push_cluster(np.arange(tree.n_nodes))
    while heap:
        cost, _, node, nodes = heapq.heappop(heap)
        yield node, cost
        stop = node + tree.size[node]
        ancestors = nodes[(nodes < node) & (nodes + tree.size[nodes] > node)]
        _remove_crossing_edges(edges, edge_weight, edge_start, ancestors, node, stop, crossing)
        in_subtree = (nodes >= node) & (nodes < stop)
        push_cluster(nodes[in_subtree])
        push_cluster(nodes[~in_subtree])


def sort_cuts_by_variance(tree: Tree, cuts: Ints, points: Floats) -> Ints:
    """Return `cuts` in the reverse order of Ward's linkage of their adjacent clusters, for `points` (n_leaves, d).

    The normalized cuts between separate populations are all near 0, so they do not say which split matters most.
    """
    node_cluster = label_clusters(tree, cuts)
    leaf_cluster = node_cluster[tree.leaves]
    sums = sum_by_group(points.astype(float), leaf_cluster)
    size = np.bincount(leaf_cluster).astype(float)
    sides = np.stack([node_cluster[cuts], node_cluster[tree.parent[cuts]]])
    remaining = list(range(len(cuts)))
    merge_order = []
    while remaining:
        a, b = sides[:, remaining]
        cost = ((sums[a] / size[a, None] - sums[b] / size[b, None]) ** 2).sum(axis=1) / (1 / size[a] + 1 / size[b])
        merge_order.append(remaining.pop(int(cost.argmin())))
        child, parent = sides[:, merge_order[-1]]
        sums[parent] += sums[child]
        size[parent] += size[child]
        sides[sides == child] = parent
    return cuts[merge_order[::-1]]


@fastmath_kernel
def _add_edges(edges: Ints, weight: Floats, sign: float, crossing: Floats) -> None:
    """Update `crossing` (n_nodes,), whose sum over a subtree is the weight of the edges that leave it."""
    for i in range(len(edges)):
        crossing[edges[i, 0]] += sign * weight[i]
        crossing[edges[i, 1]] += sign * weight[i]
        crossing[edges[i, 2]] -= 2 * sign * weight[i]


@fastmath_kernel
def _remove_crossing_edges(
    edges: Ints, weight: Floats, edge_start: Ints, ancestors: Ints, start: int, stop: int, crossing: Floats
) -> None:
    """Take the edges that leave the subtree of the nodes `start` to `stop` out of `crossing`, and zero their weight."""
    for ancestor in ancestors:
        for i in range(edge_start[ancestor], edge_start[ancestor + 1]):
            if start <= edges[i, 0] < stop or start <= edges[i, 1] < stop:
                _add_edges(edges[i : i + 1], weight[i : i + 1], -1.0, crossing)
                weight[i] = 0

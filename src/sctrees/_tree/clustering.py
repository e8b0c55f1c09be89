"""Divisive clustering: cut branches greedily, to minimize the sum of the within-cluster distances.

The dispersion of a clustering is the sum over its clusters of their summed pairwise distances per leaf.
"""

import heapq
from collections.abc import Iterator
from itertools import count, islice

import numpy as np

from sctrees._base.types import Bools, Floats, Ints
from sctrees._tree.editing import reroot_tree
from sctrees._tree.traversal import accumulate_paths, accumulate_subtrees
from sctrees._tree.tree import Tree

_MIN_ELBOW_POINTS = 5  # fewer clones or states cannot show an elbow
_MIN_TRIAL_CUTS = 4  # two for each half of the dispersion curve
_MAX_TRIAL_CUTS = 200  # bounds the run time, and thus the default number of clusters
# Heuristic penalties on the log dispersion of k clusters: decay**exponent * log(k) + weight * log(k + offset).
_DECAY_PENALTY_EXPONENT = 1.25
_CLUSTER_PENALTY_WEIGHT = 0.3
_CLUSTER_PENALTY_OFFSET = 15
_MIN_RELATIVE_GAIN = 0.04  # the fraction of the dispersion that a cut must remove if there is no elbow


def _compute_cut_gains(parent: Ints, length: Floats, is_cell: Bools) -> Floats:
    """Compute for each branch the summed length of the cell-to-cell paths through it, which a cut there removes."""
    parent.flags.writeable = False  # like `Tree.parent`, so that the kernels are compiled for one signature
    n_inside = is_cell.astype(float)
    accumulate_subtrees(parent, n_inside[:, None])
    n_outside = n_inside[0] - n_inside
    inside_distance = length * n_inside  # becomes the summed distance from each node to the cells of its subtree
    total_change = length * (n_outside - n_inside)  # becomes its summed distance to all cells, minus the root's
    inside_distance[0] = total_change[0] = 0
    accumulate_subtrees(parent, inside_distance[:, None])
    accumulate_paths(parent, total_change[:, None])
    inside_distance[1:] -= (length * n_inside)[1:]
    return n_outside * inside_distance + n_inside * (inside_distance[0] + total_change - inside_distance)


def root_at_first_cut(tree: Tree) -> Tree:
    """Reroot on the midpoint of the branch that would be cut first, which is Bonsai's default root."""
    node = int(np.argmax(_compute_cut_gains(tree.parent, tree.length, tree.is_leaf)))
    return reroot_tree(tree, node, tree.length[node] / 2)


def _iterate_cuts(tree: Tree) -> Iterator[tuple[int, float]]:
    """Yield the node of each cut, and the dispersion before it. A cut takes time linear in the cluster it splits."""
    heap: list[tuple[float, int, int, float, Ints]] = []
    is_leaf = tree.is_leaf
    local_index = np.zeros(tree.n_nodes, np.int64)
    tiebreaker = count()

    def push_cluster(nodes: Ints) -> float:
        """Push the best cut of the cluster `nodes`, if it has one, and return the cluster's dispersion."""
        local_index[nodes] = np.arange(len(nodes))
        length = tree.length[nodes]
        is_cell = is_leaf[nodes]
        gains = _compute_cut_gains(local_index[tree.parent[nodes]], length, is_cell)
        n_leaves_before = np.r_[0, np.cumsum(is_cell)]
        n_inside = n_leaves_before[np.searchsorted(nodes, nodes + tree.size[nodes])] - n_leaves_before[:-1]
        branch_contributions = length * n_inside * (n_inside[0] - n_inside)
        gains[branch_contributions <= 0] = 0
        dispersion = branch_contributions.sum() / n_inside[0]
        if gains[best := np.argmax(gains)] > 0:
            heapq.heappush(heap, (-gains[best], next(tiebreaker), int(nodes[best]), dispersion, nodes))
        return dispersion

    total_dispersion = push_cluster(np.arange(tree.n_nodes))
    while heap:
        _, _, node, dispersion, nodes = heapq.heappop(heap)
        yield node, total_dispersion
        in_subtree = (nodes >= node) & (nodes < node + tree.size[node])
        total_dispersion += push_cluster(nodes[in_subtree]) + push_cluster(nodes[~in_subtree]) - dispersion


def find_successive_cuts(tree: Tree, n_cuts: int) -> Ints:
    """Find the nodes whose branches are cut, in order. Each cut removes the most within-cluster distance.

    Leaves at distance zero are never separated, so there may be fewer than `n_cuts`.
    """
    return np.array([node for node, _ in islice(_iterate_cuts(tree), n_cuts)], np.int64)


def find_elbow_cuts(tree: Tree) -> Ints:
    """Find the successive cuts up to the elbow of the dispersion, by a heuristic.

    The dispersion of any tree decays like a power of the number of clusters, whose exponent is estimated from the
    late cuts. The elbow minimizes the dispersion with a penalty for that decay, and a small one for each cluster.
    Clones or states that form no larger groups are one cluster each.
    """
    leaves = tree.leaves
    n_points = len(np.unique(np.where(tree.length[leaves] > 0, leaves, tree.parent[leaves])))
    if n_points > len(leaves) / 2:  # most cells have a position of their own
        return _search_elbow(tree, n_points, n_points // 3)
    if n_points >= _MIN_ELBOW_POINTS and len(cuts := _search_elbow(tree, n_points, 2 * n_points // 3)):
        return cuts
    return find_successive_cuts(tree, n_points)


def _search_elbow(tree: Tree, n_points: int, n_trial_cuts: int) -> Ints:
    """Return the cuts up to the elbow. `n_points` is the number of distinct positions of the leaves."""
    trials = list(islice(_iterate_cuts(tree), int(np.clip(n_trial_cuts, _MIN_TRIAL_CUTS, _MAX_TRIAL_CUTS))))
    if len(trials) < 2:
        return np.empty(0, np.int64)
    cuts, dispersion = map(np.array, zip(*trials, strict=True))
    n_clusters = np.arange(1, len(cuts) + 1)
    log_dispersion = np.log(dispersion / (n_points - n_clusters))
    half = len(cuts) // 2
    decay = max(log_dispersion[half - 1] - log_dispersion[-1], 0) / np.log(len(cuts) / half)
    elbow = np.argmin(
        log_dispersion
        + decay**_DECAY_PENALTY_EXPONENT * np.log(n_clusters)
        + _CLUSTER_PENALTY_WEIGHT * np.log(n_clusters + _CLUSTER_PENALTY_OFFSET)
    )
    # A self-similar tree has no elbow.
    return cuts[: elbow or np.argmin(log_dispersion + _MIN_RELATIVE_GAIN * n_clusters)]


def label_clusters(tree: Tree, cuts: Ints) -> Ints:
    """Return each node's cluster: 0 for that of the root, and `i + 1` for the one below `cuts[i]`."""
    cuts = np.asarray(cuts, dtype=np.int64)
    label_change = np.zeros(tree.n_nodes)
    order = np.argsort(cuts)
    stack = [(tree.n_nodes, 0)]  # the stop index and the cluster of each enclosing clade
    for node, cluster in zip(cuts[order].tolist(), (order + 1).tolist(), strict=True):
        while stack[-1][0] <= node:
            stack.pop()
        label_change[node] = cluster - stack[-1][1]
        stack.append((node + tree.size[node], cluster))
    return tree.sum_above(label_change).astype(np.int64)

"""Shorten the branches that would take most of a picture and show little of the tree's structure."""

from dataclasses import replace

import numpy as np

from sctrees._tree.tree import Tree

_BULK_QUANTILE = 0.97  # of the leaves' depths; the leaves beyond it may be outliers
_DEPTH_MARGIN = 1.25  # the maximum depth, relative to that quantile
_MAX_BRANCH_FRACTION = 0.3  # the maximum length of a branch, relative to that quantile
_MAX_CAPPED_FRACTION = 0.005  # of the branches
_N_CAP_ITERATIONS = 3
_N_BISECTIONS = 10
_MAX_PENDANT_FRACTION = 0.1  # the median leaf branch, relative to that quantile of the depths of the leaves' parents
_PENDANT_SCALES = (1, 0.5, 0.2)  # round numbers for the key; at the last, a star still looks like one


def scale_pendant_branches(tree: Tree) -> tuple[Tree, float]:
    """Multiply all leaf branches by one factor, so that they do not hide the internal ones. Return that factor too."""
    radius = np.quantile(cap_long_branches(tree).depth[tree.parent[tree.leaves]], _BULK_QUANTILE)
    median = np.median(tree.length[tree.leaves])
    scales = (scale for scale in _PENDANT_SCALES if scale * median <= _MAX_PENDANT_FRACTION * radius)
    scale = next(scales, _PENDANT_SCALES[-1])
    return replace(tree, length=np.where(tree.is_leaf, scale, 1) * tree.length), scale


def cap_long_branches(tree: Tree) -> Tree:
    """Cut the few branches that by themselves span much of the tree's depth to a common length."""
    min_cap = np.quantile(tree.length, 1 - _MAX_CAPPED_FRACTION)
    is_half = (tree.parent == 0) & (tree.n_children[0] == 2)  # such a root lies on one branch
    for _ in range(_N_CAP_ITERATIONS):
        cap = max(min_cap, _MAX_BRANCH_FRACTION * np.quantile(tree.depth[tree.leaves], _BULK_QUANTILE))
        unrooted_length = np.where(is_half, tree.length[is_half].sum(), tree.length)
        if cap > 0:
            tree = replace(tree, length=tree.length * (cap / np.maximum(unrooted_length, cap)))
    return tree


def truncate_outliers(tree: Tree) -> Tree:
    """Shorten the branches that lead far beyond the depth of nearly all leaves.

    An outlier is a clade whose leaves are mostly beyond the limit. Its longest branches are cut to a common length.
    """
    limit = _DEPTH_MARGIN * np.quantile(tree.depth[tree.leaves], _BULK_QUANTILE)
    is_beyond = 2 * tree.sum_below(tree.is_leaf & (tree.depth > limit)) > tree.n_leaves
    roots = np.flatnonzero(is_beyond & (tree.sum_above(is_beyond) == 1))
    if limit <= 0 or not len(roots):
        return tree
    nodes = np.concatenate([np.arange(root, root + tree.size[root]) for root in roots])
    clade = np.arange(len(roots)).repeat(tree.size[roots])
    # The outliers are few, so the bisection runs on a tree of them alone, joined by a new root.
    new_index = np.zeros(tree.n_nodes, np.int64)
    new_index[nodes] = 1 + np.arange(len(nodes))
    outliers = Tree.from_parents(np.r_[-1, new_index[tree.parent[nodes]]], np.r_[0, tree.length[nodes]])
    max_height = limit - tree.depth[tree.parent[roots]]
    cap = max_height / 2
    for step in range(2, 2 + _N_BISECTIONS):
        depth = outliers.sum_above(np.r_[0, np.minimum(tree.length[nodes], cap[clade])])[1:]
        height = np.maximum.reduceat(depth, new_index[roots] - 1)
        cap += np.where(height > max_height, -1, 1) * max_height / 2**step
    length = tree.length.copy()
    length[nodes] = np.minimum(length[nodes], cap[clade])
    return replace(tree, length=length)

"""Summarize a tree of cells by a tree with one leaf per group of cells."""

from dataclasses import replace

import numpy as np

from sctrees._base.types import NULL, Floats, Ints
from sctrees._tree.editing import attach_leaves, get_root_path, prune_tree
from sctrees._tree.tree import Tree

_MIN_JACCARD = 0.8  # between the cells of some groups and the cells on one side of a branch that stands for them


def summarize_groups(tree: Tree, support: Floats, leaf_groups: Ints, n_groups: int) -> tuple[Tree, Floats]:
    """Return the subtree that connects the groups' medians, in which a leaf's `row` is its group, and its support.

    `leaf_groups` is in the order of `tree.leaves`, with NULL for no group. A group's median is the root of the smallest
    clade with more than half of its cells, which minimizes the summed distance to them. Stray cells do not move it.
    The group's leaf descends from there, to the median depth of its cells.
    """
    medians = np.full(n_groups, NULL)
    depth = np.zeros(n_groups)
    for group in np.unique(leaf_groups[leaf_groups != NULL]):
        members = tree.leaves[leaf_groups == group]
        path = get_root_path(tree, members[len(members) // 2])
        medians[group] = path[2 * _count_below(tree, path, members) > len(members)][-1]
        depth[group] = np.median(tree.depth[members])
    summary = attach_leaves(replace(tree, label=np.full(tree.n_nodes, "", object)), medians)
    summary = prune_tree(summary, summary.row != NULL)
    extension = np.where(summary.is_leaf, depth[summary.row] - summary.depth, 0).clip(0)
    summary_support = np.full(summary.n_nodes, np.nan)
    if np.isfinite(support).any():
        for node in range(1, summary.n_nodes):
            groups = summary.row[node : node + summary.size[node]]
            summary_support[node] = _find_support(tree, support, leaf_groups, medians, groups[groups != NULL])
    return replace(summary, length=summary.length + extension), summary_support


def _count_below(tree: Tree, clades: Ints, nodes: Ints) -> Ints:
    """Count the ascending `nodes` in each of `clades`."""
    return nodes.searchsorted(clades + tree.size[clades]) - nodes.searchsorted(clades)


def _find_support(tree: Tree, support: Floats, leaf_groups: Ints, medians: Ints, groups: Ints) -> float:
    """Return the highest support of a branch that separates the medians of `groups` from the others, and their cells.

    The smaller side must match at `_MIN_JACCARD`; cells without a group are ignored. If no branch does, return 0.
    """
    path = get_root_path(tree, medians[groups[0]])
    path = path[(_count_below(tree, path, np.sort(medians)) == len(groups)) & np.isfinite(support[path])]
    members = tree.leaves[np.isin(leaf_groups, groups)]
    labeled = tree.leaves[leaf_groups != NULL]
    n_shared = _count_below(tree, path, members)
    n_mismatched = len(members) + _count_below(tree, path, labeled) - 2 * n_shared
    if 2 * len(members) > len(labeled):
        n_shared = len(labeled) - n_shared - n_mismatched
    is_match = n_shared >= _MIN_JACCARD * (n_shared + n_mismatched).clip(1)
    return float(support[path[is_match]].max(initial=0))

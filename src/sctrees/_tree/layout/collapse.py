"""Collapse clades for drawing. A collapsed clade is a star of a few of its leaves, and is drawn as a fan."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from sctrees._base.types import Bools, Floats, Ints
from sctrees._tree.editing import keep_nodes
from sctrees._tree.tree import Tree

_MAX_FAN_ANGLE = np.radians(40)  # narrow enough to be recognized as one clade


def is_uniform(tree: Tree, leaf_codes: Ints) -> Bools:
    """Test whether all leaves in each node's clade have the same code. `leaf_codes` is in the order of `leaves`."""
    n_changes = np.r_[0, np.cumsum(np.diff(leaf_codes) != 0)]
    return n_changes[tree.first_leaf] == n_changes[tree.first_leaf + tree.n_leaves - 1]


def collapse_clades(tree: Tree, is_selected: Bools) -> tuple[Tree, Ints, Ints]:
    """Replace each outermost selected clade by a star of evenly spaced leaves, at the mean depth of all its leaves.

    A clade of n leaves keeps about 2 sqrt(n), so it is smaller in every layout. Return the new tree, the old indices
    of the collapsed clades' roots, and each old node's new index, or that of its collapsed clade's root.
    """
    nodes = np.arange(tree.n_nodes)
    is_clade_root = is_selected & (tree.sum_above(is_selected) == 1) & (tree.n_leaves > 1)
    clade_root = tree.sum_above(is_clade_root * (nodes + 1)).astype(np.int64) - 1
    is_inside = (clade_root >= 0) & ~is_clade_root
    n_leaves = tree.n_leaves[clade_root]
    leaf_rank = tree.first_leaf - tree.first_leaf[clade_root]
    n_sampled = np.minimum(n_leaves, (2 * np.sqrt(n_leaves)).astype(np.int64))
    is_sampled = tree.is_leaf & ((leaf_rank + 1) * n_sampled // n_leaves > leaf_rank * n_sampled // n_leaves)
    is_kept = ~is_inside | is_sampled
    mean_leaf_distance = tree.sum_below(tree.is_leaf * tree.depth) / tree.n_leaves - tree.depth
    length = np.where(is_inside, mean_leaf_distance[clade_root], tree.length)[is_kept]
    new_index = (np.cumsum(is_kept) - 1)[np.where(is_inside, clade_root, nodes)]
    return replace(keep_nodes(tree, is_kept), length=length), np.flatnonzero(is_clade_root), new_index


def limit_fan_angles(tree: Tree, position: Floats, clade_roots: Iterable[int]) -> Floats:
    """Return `position` with each collapsed clade narrowed around its mean direction, to at most `_MAX_FAN_ANGLE`.

    An unrooted layout would spread it over all the available angle.
    """
    point = position @ [1, 1j]
    for root in clade_roots:
        leaves = slice(root + 1, root + tree.size[root])
        angle = np.unwrap(np.angle(point[leaves] - point[root]))
        angle = angle.mean() + (angle - angle.mean()) * _MAX_FAN_ANGLE / max(np.ptp(angle), _MAX_FAN_ANGLE)
        point[leaves] = point[root] + tree.length[leaves] * np.exp(1j * angle)
    return np.c_[point.real, point.imag]

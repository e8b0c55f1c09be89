"""Node positions (n_nodes, 2) for drawing a tree. Every layout preserves the branch lengths."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from sctrees._base.jit import fastmath_kernel
from sctrees._base.parallel import split_range
from sctrees._base.types import Bools, Floats, Ints
from sctrees._tree.editing import keep_nodes
from sctrees._tree.layout.equal_daylight import equalize_daylight
from sctrees._tree.tree import Tree

_DAYLIGHT_ITERATIONS = 3  # passes over the pivots; each one changes the gaps that the earlier pivots equalized
_DAYLIGHT_NODE_VISITS = 10**7  # the budget of one iteration, in which each pivot visits every node
_MIN_DAYLIGHT_PIVOTS = 256  # so that the main clades of a very large tree are spread, whatever the budget
_N_ROTATIONS = 36  # in half a turn; even, so that each has its perpendicular
_PIVOTS_PER_CALL = 32  # a kernel cannot be interrupted, so each call is short


def compute_dendrogram_layout(tree: Tree) -> Floats:
    """Compute a layout in which x is the depth, and y is the leaf index, or the mean one of a node's clade."""
    return np.c_[tree.depth, tree.first_leaf + (tree.n_leaves - 1) / 2]


@fastmath_kernel
def _center_on_children(parent: Ints, size: Ints, is_fixed: Bools, y: Floats) -> None:
    """Set `y` (n_nodes,) of each node that is not fixed to the midpoint of its first and last child, in place."""
    for node in range(len(parent) - 1, 0, -1):
        parent_node = parent[node]
        if is_fixed[parent_node]:
            continue
        if node + size[node] == parent_node + size[parent_node]:  # the last child, which is visited first
            y[parent_node] = y[node]
        if node == parent_node + 1:
            y[parent_node] = (y[parent_node] + y[node]) / 2


def compute_stepped_dendrogram_layout(tree: Tree, has_row: Bools) -> Floats:
    """Compute a dendrogram with one row for each node in `has_row`, which includes the leaves.

    The row of an internal node lies between its children's clades. Every other node lies midway between its first
    and last child, which keeps the vertical segments of a caterpillar tree short.
    """
    sort_key = np.arange(tree.n_nodes)
    is_between_children = has_row & (tree.n_children > 1)
    if is_between_children.any():
        children = 1 + np.argsort(tree.parent[1:], kind="stable")
        middle_child_index = np.cumsum(tree.n_children) - tree.n_children + tree.n_children // 2
        sort_key[is_between_children] = children[middle_child_index[is_between_children]]
    row_nodes = np.flatnonzero(has_row)
    y = np.zeros(tree.n_nodes)
    y[row_nodes[np.argsort(sort_key[row_nodes], kind="stable")]] = np.arange(len(row_nodes))
    _center_on_children(tree.parent, tree.size, has_row, y)
    return np.c_[tree.depth, y]


def project_to_circle(position: Floats, n_rows: float) -> Floats:
    """Map points of a dendrogram to the circular layout, in which `n_rows` span the full circle."""
    return position[:, :1] * _compute_unit_vectors(2 * np.pi * (position[:, 1] + 0.5) / n_rows)


def compute_equal_angle_layout(tree: Tree) -> Floats:
    """Give each clade a wedge in proportion to its number of tips, and point its branch along the wedge's bisector."""
    return tree.sum_above(tree.length[:, None] * _compute_unit_vectors(_compute_wedge_bisectors(tree)))


def compute_equal_daylight_layout(tree: Tree) -> Floats:
    """Start from the equal-angle layout, and equalize the angular gaps around each internal node.

    The order of the children is reversed at every second level. In a large tree, the only pivots are the nodes with
    the most leaves outside their largest child.
    """
    is_kept = tree.length > 0
    is_kept[0] = True
    collapsed = _alternate_children(keep_nodes(tree, is_kept))
    angle = _compute_wedge_bisectors(collapsed)
    position = np.ascontiguousarray(compute_equal_angle_layout(collapsed).T)
    max_child_leaves = np.zeros(collapsed.n_nodes, np.int64)
    np.maximum.at(max_child_leaves, collapsed.parent[1:], collapsed.n_leaves[1:])
    candidates = np.flatnonzero(collapsed.n_children > 1)
    ranking = np.argsort((max_child_leaves - collapsed.n_leaves)[candidates], kind="stable")
    max_pivots = max(_MIN_DAYLIGHT_PIVOTS, _DAYLIGHT_NODE_VISITS // collapsed.n_nodes)
    pivots = np.sort(candidates[ranking[:max_pivots]])
    for _ in range(_DAYLIGHT_ITERATIONS):
        for block in split_range(len(pivots), _PIVOTS_PER_CALL):
            equalize_daylight(collapsed.parent, collapsed.size, pivots[block], position, angle)
    angle = angle[np.argsort(collapsed.origin)][np.cumsum(is_kept) - 1]
    return tree.sum_above(tree.length[:, None] * _compute_unit_vectors(angle))


def _alternate_children(tree: Tree) -> Tree:
    """Reverse the children of the nodes at odd levels. `origin` of the result has the indices in `tree`.

    A ladderized tree has all side clades on one side of its backbone, which a radial layout bends into a spiral.
    """
    nodes = np.arange(tree.n_nodes)
    level = tree.sum_above(nodes > 0)
    return Tree.from_parents(tree.parent, tree.length, sort_by=np.where(level % 2, nodes, -nodes))


def rotate_to_fit(position: Floats, aspect: float) -> Floats:
    """Rotate a layout to the angle at which it can be drawn largest in a rectangle of the width-to-height `aspect`."""
    axes = _compute_unit_vectors(np.linspace(0, np.pi, _N_ROTATIONS, endpoint=False))
    width = np.array([np.ptp(position @ axis) for axis in axes])
    cos, sin = axes[np.argmin(np.maximum(width / aspect, np.roll(width, -_N_ROTATIONS // 2)))]
    return position @ [[cos, -sin], [sin, cos]]


def project_to_hyperbolic_disk(position: Floats, zoom: float, focus: ArrayLike = (0.0, 0.0)) -> Floats:
    """Project a layout into the unit disk, centered on the point `focus`.

    A point at distance d is mapped to the radius r / (1 + sqrt(1 + r^2)), with r = zoom * d.
    """
    scaled = (position - np.asarray(focus)) * zoom
    return scaled / (1 + np.sqrt(1 + (scaled**2).sum(axis=1, keepdims=True)))


def _compute_unit_vectors(angle: Floats) -> Floats:
    return np.c_[np.cos(angle), np.sin(angle)]


def _compute_wedge_bisectors(tree: Tree) -> Floats:
    """Compute the angle of each node's wedge, in radians.

    A tip is a branch of positive length with no such branch below it, so leaves of length zero affect no angle.
    """
    has_length = tree.length > 0
    is_tip = has_length & (tree.sum_below(has_length) == 1)
    n_tips = tree.sum_below(is_tip)
    return 2 * np.pi * (np.cumsum(is_tip) - is_tip + n_tips / 2) / max(n_tips[0], 1)


LAYOUTS: dict[str, Callable[[Tree], Floats]] = {
    "equal_angle": compute_equal_angle_layout,
    "equal_daylight": compute_equal_daylight_layout,
    "dendrogram": compute_dendrogram_layout,
}

"""Visit the edges onto which a pruned subtree can be regrafted (SPR), without modifying the tree.

A traversal moves outward from the edge that pruning leaves. The messages that point toward that edge do not contain
the subtree, so they are read from the tree. Those that point away from it are recomputed without the subtree and
stored in the traversal. All messages of the tree must be current.
"""

from typing import NamedTuple

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import NULL, Floats, Ints, i64
from sctrees._methods.bonsai.model.euler_tour import is_in_subtree
from sctrees._methods.bonsai.model.grafting import Triple, optimize_graft
from sctrees._methods.bonsai.model.half_edge_tree import (
    HalfEdgeTree,
    evaluate_pruning,
    get_next_half_edge,
    get_other_half_edges,
)
from sctrees._methods.bonsai.model.messages import combine_messages, copy_message


class Traversal(NamedTuple):
    """The workspace of one thread, with a row per visited edge.

    Rows 0 and 1 are the two directions of the edge that pruning leaves.
    """

    message: Floats  # float32 (n_rows, 2, n_features): that of the near side of the edge, without the subtree
    half_edge: Ints  # of the far side; it points toward the pruned subtree
    length: Floats
    parent: Ints  # the previous row, or NULL
    children: Ints  # (n_rows, 2): the row of the next edge on each side, or NULL if it is unvisited
    score: Floats  # set by the caller; NaN in a new row


def allocate_traversal(n_rows: int, n_features: int) -> Traversal:
    """Return an uninitialized traversal for at most `n_rows` edges."""
    return Traversal(
        message=np.empty((n_rows, 2, n_features), np.float32),
        half_edge=np.empty(n_rows, np.int64),
        length=np.empty(n_rows),
        parent=np.empty(n_rows, np.int64),
        children=np.empty((n_rows, 2), np.int64),
        score=np.empty(n_rows),
    )


@fastmath_kernel
def _initialize_row(traversal: Traversal, row: int, half_edge: int, length: float, parent: int) -> None:
    """Write all fields of `row` except its message."""
    traversal.half_edge[row] = half_edge
    traversal.length[row] = length
    traversal.parent[row] = parent
    traversal.children[row, 0] = traversal.children[row, 1] = NULL
    traversal.score[row] = np.nan


@fastmath_kernel
def start_traversal(tree: HalfEdgeTree, traversal: Traversal, half_edge: int) -> tuple[float, float]:
    """Write rows 0 and 1 for pruning the subtree at `half_edge`.

    Return the gain from regrafting the subtree at its current position, and its pendant length there.
    """
    a, b, merged_length, (gain, lengths, predicted_gain) = evaluate_pruning(tree, half_edge)
    for row in range(2):
        _initialize_row(traversal, row, a if row else b, merged_length, i64(NULL))
        copy_message(tree.message[b if row else a], traversal.message[row])
    return gain + predicted_gain, lengths[2]


@fastmath_kernel
def get_branches(half_edge: int, side: int) -> tuple[int, int]:
    """Return the other two half-edges of the internal node of `half_edge`: first that on `side`, which is 0 or 1."""
    left, right = get_other_half_edges(half_edge)
    return (right, left) if side else (left, right)


@fastmath_kernel
def extend_traversal(tree: HalfEdgeTree, traversal: Traversal, parent: int, side: int, row: int) -> None:
    """Overwrite `row` with the edge that follows the row `parent` on `side`. `parent` must not end in a leaf."""
    branch, sibling = get_branches(traversal.half_edge[parent], side)
    combine_messages(
        traversal.message[parent],
        traversal.length[parent],
        tree.message[tree.twin[sibling]],
        tree.length[sibling],
        traversal.message[row],
    )
    _initialize_row(traversal, row, tree.twin[branch], tree.length[branch], parent)
    traversal.children[parent, side] = row


@fastmath_kernel
def visit_child(tree: HalfEdgeTree, traversal: Traversal, parent: int, side: int, n_rows: int) -> tuple[int, int]:
    """Return the row that follows `parent` on `side`, appended if it is new, and the new number of rows."""
    if traversal.children[parent, side] != NULL:
        return traversal.children[parent, side], n_rows
    extend_traversal(tree, traversal, parent, side, n_rows)
    return n_rows, n_rows + 1


@fastmath_kernel
def find_start_row(tree: HalfEdgeTree, tour_index: Ints, traversal: Traversal, target: int) -> int:
    """Return the row, 0 or 1, that leads toward the half-edge `target`."""
    return i64(not is_in_subtree(tree, tour_index, tree.twin[traversal.half_edge[0]], target))


@fastmath_kernel
def find_side(tree: HalfEdgeTree, tour_index: Ints, half_edge: int, target: int) -> int:
    """Return the side, 0 or 1, on which the half-edge `target` lies from the internal node of `half_edge`."""
    return i64(not is_in_subtree(tree, tour_index, get_next_half_edge(half_edge), target))


@fastmath_kernel
def visit_edge(tree: HalfEdgeTree, tour_index: Ints, traversal: Traversal, target: int, n_rows: int) -> tuple[int, int]:
    """Visit the path to the edge of the half-edge `target`.

    Return the row of that edge, or NULL if `traversal` is full, and the new number of rows.
    """
    row = find_start_row(tree, tour_index, traversal, target)
    while traversal.half_edge[row] != target and tree.twin[traversal.half_edge[row]] != target:
        if n_rows == len(traversal.half_edge):
            return NULL, n_rows
        side = find_side(tree, tour_index, traversal.half_edge[row], target)
        row, n_rows = visit_child(tree, traversal, row, side, n_rows)
    return row, n_rows


@fastmath_kernel
def evaluate_regraft(
    tree: HalfEdgeTree, traversal: Traversal, row: int, subtree: Floats, pendant_length: float, threshold: float
) -> tuple[float, Triple, float]:
    """Return `optimize_graft` of the message `subtree` onto the edge of `row`, starting at its midpoint."""
    length = traversal.length[row]
    lengths = length / 2, length / 2, pendant_length
    far_message = tree.message[traversal.half_edge[row]]
    return optimize_graft(far_message, traversal.message[row], subtree, length, lengths, threshold)

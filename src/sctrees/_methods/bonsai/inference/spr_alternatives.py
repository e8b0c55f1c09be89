"""For each branch, find the SPR moves across it that lose the least log-likelihood.

Each subtree is regrafted onto the edges near its position, best first, and onto the edges of the k nearest neighbors
(kNN) of one of its cells, at any distance in the tree.
"""

from typing import NamedTuple

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.parallel import split_range
from sctrees._base.types import NULL, Floats, Ints, i64
from sctrees._methods.bonsai.model.euler_tour import EulerTour, is_in_subtree
from sctrees._methods.bonsai.model.half_edge_tree import (
    HalfEdgeTree,
    get_children,
    get_leaf_half_edge,
    get_node,
    is_leaf,
)
from sctrees._methods.bonsai.search.spr_traversal import (
    Traversal,
    allocate_traversal,
    evaluate_regraft,
    extend_traversal,
    find_side,
    find_start_row,
    get_branches,
    start_traversal,
)

_MAX_ROWS = 32  # edges per subtree in the best-first search; two further rows serve the paths to the kNN
_MAX_EXPANDED_LOSS = 1.5  # in multiples of `max_loss`; the search does not continue from a worse edge
_MAX_OPTIMIZED_LOSS = 3  # in multiples of `max_loss`; a greater loss is only approximate
_MIN_BLOCK_SIZE = 256  # subtrees; amortizes the dispatch of a block
_MAX_BLOCKS = 256  # each block allocates arrays for the whole tree


class SprAlternatives(NamedTuple):
    """Arrays indexed by half-edge, equal for twins. A move is ambiguous if it loses less than `max_loss`."""

    min_loss: Floats
    min_unambiguous_loss: Floats
    n_ambiguous_cells: Floats  # the total number of cells that ambiguous moves take across the edge


class _Context(NamedTuple):
    """The read-only inputs of the kernels."""

    tree: HalfEdgeTree
    tour_index: Ints
    n_cells: Ints  # by half-edge: on the side of its own node
    neighbors: Ints  # (n_leaves, k)
    max_loss: float


class _Accumulator(NamedTuple):
    """The results of one block, which are not yet equal for twins."""

    alternatives: SprAlternatives
    last_subtree: Ints  # by half-edge: the last subtree that `n_ambiguous_cells` counted


def find_spr_alternatives(tour: EulerTour, neighbors: Ints, max_loss: float) -> SprAlternatives:
    """Evaluate the SPR moves of every subtree. All messages must be current."""
    tree = tour.tree
    size = len(tree.twin)
    n_cells = tree.n_leaves - tour.count_subtree_leaves(np.arange(size))
    context = _Context(tree, tour.tour_index, n_cells, neighbors, max_loss)
    half_edges = tour.order[~is_leaf(tour.order)]

    def allocate_alternatives() -> SprAlternatives:
        return SprAlternatives(np.full(size, np.inf), np.full(size, np.inf), np.zeros(size))

    def evaluate_block(block: slice) -> SprAlternatives:
        accumulator = _Accumulator(allocate_alternatives(), np.full(size, NULL))
        traversal = allocate_traversal(_MAX_ROWS + 2, tree.message.shape[2])
        _evaluate_subtrees(context, half_edges[block], traversal, accumulator)
        return accumulator.alternatives

    min_loss, min_unambiguous_loss, n_ambiguous_cells = allocate_alternatives()
    blocks = split_range(len(half_edges), max(_MIN_BLOCK_SIZE, len(half_edges) // _MAX_BLOCKS))
    for result in tour.workers.map(evaluate_block, blocks, "Support"):
        min_loss = np.minimum(min_loss, result.min_loss)
        min_unambiguous_loss = np.minimum(min_unambiguous_loss, result.min_unambiguous_loss)
        n_ambiguous_cells = n_ambiguous_cells + result.n_ambiguous_cells
    return SprAlternatives(
        np.minimum(min_loss, min_loss[tree.twin]),
        np.minimum(min_unambiguous_loss, min_unambiguous_loss[tree.twin]),
        n_ambiguous_cells + n_ambiguous_cells[tree.twin],
    )


@fastmath_kernel
def _evaluate_subtrees(context: _Context, half_edges: Ints, traversal: Traversal, accumulator: _Accumulator) -> None:
    """Record the moves of the subtree at each of `half_edges` in `accumulator`."""
    tree = context.tree
    for half_edge in half_edges:
        current_gain, _ = start_traversal(tree, traversal, half_edge)
        _evaluate_nearby_edges(context, half_edge, current_gain, traversal, accumulator)

        # The shortest branches lead to a representative cell of the subtree.
        representative = tree.twin[half_edge]
        while not is_leaf(representative):
            left, right = get_children(tree, representative)
            representative = left if tree.length[left] < tree.length[right] else right
        for neighbor in context.neighbors[get_node(representative)]:
            target = get_leaf_half_edge(neighbor)
            if not is_in_subtree(tree, context.tour_index, half_edge, target):
                _evaluate_leaf_edge(context, half_edge, target, current_gain, traversal, accumulator)


@fastmath_kernel
def _evaluate_nearby_edges(
    context: _Context, half_edge: int, current_gain: float, traversal: Traversal, accumulator: _Accumulator
) -> None:
    """Record the moves of the subtree at `half_edge` in a best-first search from rows 0 and 1 of `traversal`."""
    loss = traversal.score  # infinite once a row is expanded
    loss[0] = loss[1] = -np.inf
    n_rows = i64(2)
    while n_rows < _MAX_ROWS:
        parent = i64(0)
        for row in range(n_rows):
            if loss[row] < loss[parent]:
                parent = row
        if not loss[parent] < _MAX_EXPANDED_LOSS * context.max_loss:
            break
        loss[parent] = np.inf
        if is_leaf(traversal.half_edge[parent]):
            continue
        for side in range(2):
            row = n_rows + side
            extend_traversal(context.tree, traversal, parent, side, row)
            loss[row] = _compute_loss(context, half_edge, current_gain, traversal, row)
            ancestor = parent
            while ancestor != NULL:
                _record_move(context, half_edge, traversal.half_edge[ancestor], loss[row], accumulator)
                ancestor = traversal.parent[ancestor]
        n_rows += 2


@fastmath_kernel
def _evaluate_leaf_edge(
    context: _Context, half_edge: int, target: int, current_gain: float, traversal: Traversal, accumulator: _Accumulator
) -> None:
    """Record the move of the subtree at `half_edge` to the leaf half-edge `target`.

    The path has no length limit, because it alternates between the last two rows of `traversal`.
    """
    tree = context.tree
    row = find_start_row(tree, context.tour_index, traversal, target)
    crossed = traversal.half_edge[row]
    if crossed == target:
        return
    while traversal.half_edge[row] != target:
        side = find_side(tree, context.tour_index, traversal.half_edge[row], target)
        next_row = _MAX_ROWS + i64(row == _MAX_ROWS)
        extend_traversal(tree, traversal, row, side, next_row)
        row = next_row
    loss = _compute_loss(context, half_edge, current_gain, traversal, row)
    while crossed != target:
        _record_move(context, half_edge, crossed, loss, accumulator)
        branch, _ = get_branches(crossed, find_side(tree, context.tour_index, crossed, target))
        crossed = tree.twin[branch]


@fastmath_kernel
def _compute_loss(context: _Context, half_edge: int, current_gain: float, traversal: Traversal, row: int) -> float:
    """Return the log-likelihood that is lost by moving the subtree at `half_edge` to the edge of `row`."""
    tree = context.tree
    subtree = tree.message[tree.twin[half_edge]]
    threshold = current_gain - _MAX_OPTIMIZED_LOSS * context.max_loss
    gain, _, predicted_gain = evaluate_regraft(tree, traversal, row, subtree, tree.length[half_edge], threshold)
    return current_gain - (gain + predicted_gain)


@fastmath_kernel
def _record_move(context: _Context, half_edge: int, crossed: int, loss: float, accumulator: _Accumulator) -> None:
    """Update `accumulator` in place with a move of the subtree at `half_edge` across the half-edge `crossed`."""
    min_loss, min_unambiguous_loss, n_ambiguous_cells = accumulator.alternatives
    min_loss[crossed] = min(min_loss[crossed], loss)
    if loss >= context.max_loss:
        min_unambiguous_loss[crossed] = min(min_unambiguous_loss[crossed], loss)
    elif accumulator.last_subtree[crossed] != half_edge:
        # Moving most of one side across the edge is equivalent to moving its remainder in the opposite direction.
        n_moved = context.n_cells[context.tree.twin[half_edge]]
        n_on_side = context.n_cells[context.tree.twin[crossed]]
        n_ambiguous_cells[crossed] += min(n_moved, n_on_side - n_moved)
        accumulator.last_subtree[crossed] = half_edge

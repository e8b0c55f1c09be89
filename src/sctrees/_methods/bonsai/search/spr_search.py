"""Find the best subtree prune and regraft (SPR) move of each subtree.

The tree is not modified, so many subtrees can be searched in parallel. The search is best-first from the position
of the subtree, and also visits a list of distant candidate edges. The four nearest edges give the nearest-neighbor
interchanges (NNI). Rerooting the subtree first makes the move a tree bisection and reconnection (TBR).
"""

from typing import NamedTuple

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import NULL, Floats, Ints, i64
from sctrees._methods.bonsai.model.euler_tour import is_in_subtree
from sctrees._methods.bonsai.model.half_edge_tree import HalfEdgeTree, is_leaf
from sctrees._methods.bonsai.model.messages import combine_messages
from sctrees._methods.bonsai.search.spr_traversal import (
    Traversal,
    allocate_traversal,
    evaluate_regraft,
    start_traversal,
    visit_child,
    visit_edge,
)

N_NNI_EDGES = 4
"""The number of edges onto which an NNI can move a subtree."""

_BEAM_WIDTH = 10.0  # log-likelihood; an edge that scores this far below the best is not expanded
_MAX_CANDIDATES = 14  # per subtree, not counting those that were already visited; bounds the run time
_MAX_ROWS = 320  # visited edges per subtree; bounds the memory of a workspace


class Moves(NamedTuple):
    """SPR or TBR moves, one row per subtree. The first three fields are inputs of `find_best_moves`."""

    half_edge: Ints  # the subtree at this half-edge is moved
    root_edge: Ints  # for TBR, a half-edge of the subtree on which it is rerooted; NULL for SPR
    min_gain: Floats  # negative to accept a loss
    target_edge: Ints  # a half-edge of the best edge whose gain exceeds `min_gain`, or NULL
    lengths: Floats  # (n_moves, 3)
    gain: Floats

    def take_rows(self, rows: Ints | slice) -> Moves:
        """Return the moves of `rows`; a slice gives views."""
        return Moves._make(column[rows] for column in self)


class SprWorkspace(NamedTuple):
    """The workspace of one thread."""

    traversal: Traversal  # its scores are gains in log-likelihood
    pendant_length: Floats  # by row: the optimized length of the subtree's branch
    frontier: Ints  # the rows that are scored but not expanded
    root_message: Floats  # float32 (2, n_features): the message of a rerooted subtree


def allocate_workspace(n_features: int) -> SprWorkspace:
    """Return an uninitialized workspace."""
    return SprWorkspace(
        traversal=allocate_traversal(_MAX_ROWS, n_features),
        pendant_length=np.empty(_MAX_ROWS),
        frontier=np.empty(_MAX_ROWS, np.int64),
        root_message=np.empty((2, n_features), np.float32),
    )


@fastmath_kernel
def _start_search(tree: HalfEdgeTree, workspace: SprWorkspace, half_edge: int) -> float:
    """Put rows 0 and 1 on the frontier; return the gain of the subtree at `half_edge` at its current position."""
    current_gain, pendant_length = start_traversal(tree, workspace.traversal, half_edge)
    for row in range(2):
        workspace.traversal.score[row] = current_gain
        workspace.pendant_length[row] = pendant_length
        workspace.frontier[row] = row
    return current_gain


@fastmath_kernel
def _reroot_subtree(
    tree: HalfEdgeTree, tour_index: Ints, workspace: SprWorkspace, half_edge: int, root_edge: int
) -> bool:
    """Reroot the subtree at `half_edge` on the midpoint of `root_edge`, for TBR.

    Write its message to `workspace.root_message`; `tree` is unchanged. Return False if `workspace` is full.
    """
    traversal = workspace.traversal
    start_traversal(tree, traversal, tree.twin[half_edge])
    row, _ = visit_edge(tree, tour_index, traversal, root_edge, i64(2))
    if row != NULL:
        half_length = traversal.length[row] / 2
        far_message = tree.message[traversal.half_edge[row]]
        combine_messages(far_message, half_length, traversal.message[row], half_length, workspace.root_message)
    return row != NULL


@fastmath_kernel
def _pop_best_row(frontier: Ints, frontier_size: int, score: Floats) -> int:
    """Return the row of highest `score` in `frontier[:frontier_size]`, and overwrite it with the last one."""
    best = 0
    for i in range(1, frontier_size):
        if score[frontier[i]] > score[frontier[best]]:
            best = i
    row = frontier[best]
    frontier[best] = frontier[frontier_size - 1]
    return row


@fastmath_kernel
def find_best_moves(
    tree: HalfEdgeTree, tour_index: Ints, candidates: Ints, workspace: SprWorkspace, max_scored_edges: int, moves: Moves
) -> None:
    """Write `target_edge`, `lengths` and `gain` of `moves`. All messages must be current.

    `candidates`, int64 (n_moves, n_candidates), holds half-edges and is padded with NULL. The best-first search of a
    subtree stops once `max_scored_edges` edges are scored.
    """
    traversal, pendant_length, frontier, root_message = workspace
    score = traversal.score
    for i in range(len(moves.half_edge)):
        half_edge = moves.half_edge[i]
        root_edge = moves.root_edge[i]
        moves.target_edge[i] = NULL
        if root_edge != NULL and not _reroot_subtree(tree, tour_index, workspace, half_edge, root_edge):
            continue
        subtree = root_message if root_edge != NULL else tree.message[tree.twin[half_edge]]
        current_gain = _start_search(tree, workspace, half_edge)
        best_gain = current_gain + moves.min_gain[i]
        n_rows = frontier_size = i64(2)
        n_scored = next_candidate = n_visited_candidates = 0
        parent = i64(0)
        side = i64(2)  # the next side of `parent` to visit; 2 if there is none
        while n_rows < _MAX_ROWS:
            has_candidate = next_candidate < candidates.shape[1] and n_visited_candidates < _MAX_CANDIDATES
            if side < 2:
                row, n_rows = visit_child(tree, traversal, parent, side, n_rows)
                side += 1
            elif has_candidate and (n_scored >= N_NNI_EDGES or frontier_size == 0):
                # The NNIs come first because they raise `best_gain`, below which optimization stops early.
                candidate = candidates[i, next_candidate]
                next_candidate += 1
                parent = i64(0)
                if candidate == NULL or is_in_subtree(tree, tour_index, half_edge, candidate):
                    continue
                previous_n_rows = n_rows
                row, n_rows = visit_edge(tree, tour_index, traversal, candidate, n_rows)
                n_visited_candidates += n_rows > previous_n_rows
            elif frontier_size and n_scored < max_scored_edges:
                parent = _pop_best_row(frontier, frontier_size, score)
                frontier_size -= 1
                if score[parent] < max(best_gain, current_gain) - _BEAM_WIDTH:
                    frontier_size = i64(0)
                else:
                    side = i64(2 * is_leaf(traversal.half_edge[parent]))
                continue
            else:
                break
            if row == NULL or not np.isnan(score[row]):
                continue
            if traversal.length[row] == 0 and not is_leaf(traversal.half_edge[row]):  # inside a polytomy
                score[row] = score[parent]
                pendant_length[row] = pendant_length[parent]
            else:
                gain, lengths, predicted_gain = evaluate_regraft(
                    tree, traversal, row, subtree, pendant_length[parent], best_gain
                )
                score[row] = gain + predicted_gain
                pendant_length[row] = lengths[2]
                n_scored += 1
                if gain > best_gain:
                    best_gain = gain
                    moves.target_edge[i] = traversal.half_edge[row]
                    moves.lengths[i, 0], moves.lengths[i, 1], moves.lengths[i, 2] = lengths
            frontier[frontier_size] = row
            frontier_size += 1
        moves.gain[i] = best_gain - current_gain

"""Tree bisection and reconnection (TBR): reroot a clade on another of its edges, and regraft it.

A clade that starts at a wrong position becomes rooted at the cells that are most similar to that position. Then
neither SPR nor rerooting alone increases the likelihood. Such a clade has a long pendant branch, so only the clades
with the longest ones are tried.
"""

import numpy as np

from sctrees._base.types import Bools, Ints
from sctrees._methods.bonsai.model.euler_tour import EulerTour
from sctrees._methods.bonsai.model.grafting import Triple
from sctrees._methods.bonsai.model.half_edge_tree import (
    HalfEdgeTree,
    evaluate_pruning,
    get_node,
    get_other_half_edges,
    insert_node,
    link_half_edges,
)
from sctrees._methods.bonsai.search.spr_search import Moves

# These limits keep a TBR round about as expensive as an SPR round.
_MIN_CLADES = 4
_CLADE_FRACTION = 0.02  # of all clades, tried in addition
_MAX_ROOT_EDGES = 64  # per clade


def select_tbr_candidates(tour: EulerTour, rng: np.random.Generator) -> tuple[Ints, Ints]:
    """Return pairs of a half-edge whose subtree has a long pendant branch, and an edge on which to reroot it."""
    tree = tour.tree
    size = tour.count_subtree_leaves(tour.order)
    clades = tour.order[(size > 2) & (2 * size <= tree.n_leaves)]
    n_selected = _MIN_CLADES + int(_CLADE_FRACTION * len(clades))
    pairs = [np.empty((2, 0), np.int64)]
    for half_edge in clades[np.argsort(-tree.length[clades], kind="stable")[:n_selected]]:
        steps = _get_subtree_steps(tour, half_edge)
        edges = tour.order[steps[size[steps] < size[steps[0]]]]
        edges = rng.permutation(edges[get_node(edges) != get_node(tree.twin[half_edge])])[:_MAX_ROOT_EDGES]
        pairs.append(np.array([np.full(len(edges), half_edge), edges]))
    half_edges, root_edges = np.concatenate(pairs, axis=1)
    return half_edges, root_edges


def apply_tbr_moves(tour: EulerTour, moves: Moves) -> Bools:
    """Apply the moves that share no edge with an earlier one; return a mask of the half-edges next to them.

    All messages must be current, and become stale.
    """
    tree = tour.tree
    original_twin = tree.twin.copy()
    is_locked = np.zeros(len(tree.twin), bool)
    is_affected = np.zeros(len(tree.twin), bool)
    for half_edge, root_edge, _, target, lengths, _ in zip(*moves, strict=True):
        required = np.r_[tour.order[_get_subtree_steps(tour, half_edge)], *get_other_half_edges(half_edge), target]
        if is_locked[required].any():
            continue
        is_locked[required] = is_locked[original_twin[required]] = True
        half_length = tree.length[root_edge] / 2
        is_affected[_move_node(tree, original_twin[half_edge], root_edge, (half_length, half_length, 0.0))] = True
        is_affected[_move_node(tree, half_edge, target, tuple(lengths))] = True
    return is_affected


def _move_node(tree: HalfEdgeTree, half_edge: int, target: int, lengths: Triple) -> list[int]:
    """Move the node of `half_edge` onto the edge of `target`, in place; return the affected half-edges."""
    a, b, merged_length, _ = evaluate_pruning(tree, half_edge)
    link_half_edges(tree, a, b, merged_length)
    insert_node(tree, half_edge, target, tree.twin[target], lengths)
    return [a, b, half_edge]


def _get_subtree_steps(tour: EulerTour, half_edge: int) -> Ints:
    """Return the steps of the tour from `half_edge` to its twin, both included."""
    first, last = tour.tour_index[[half_edge, tour.tree.twin[half_edge]]]
    return np.arange(first, last + 1 + len(tour.order) * (last < first)) % len(tour.order)

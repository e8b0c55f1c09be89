"""Search for the maximum-likelihood tree of leaves that fit in memory.

A round finds the best SPR moves of many subtrees in parallel, applies them sequentially, and optimizes the branch
lengths. If the data leave many branches unresolved, hill climbing ends in a poor local optimum, so simulated
annealing precedes it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from sctrees._base.log import create_progress_bar
from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import NULL, Bools, Floats, Ints
from sctrees._methods.bonsai.model.euler_tour import EulerTour
from sctrees._methods.bonsai.model.half_edge_tree import (
    HalfEdgeTree,
    build_half_edge_tree,
    build_rooted_tree,
    compute_log_likelihood,
    expand_to_nodes,
    get_node,
    is_leaf,
)
from sctrees._methods.bonsai.model.measurements import Scaling
from sctrees._methods.bonsai.search.candidates import Landmarks, sample_neighbor_edges, select_resolved_edges
from sctrees._methods.bonsai.search.greedy import merge_greedily
from sctrees._methods.bonsai.search.initialization import build_star_tree, resolve_by_ward_linkage
from sctrees._methods.bonsai.search.spr_apply import apply_spr_moves
from sctrees._methods.bonsai.search.spr_search import N_NNI_EDGES, Moves, allocate_workspace, find_best_moves
from sctrees._methods.bonsai.search.tbr import apply_tbr_moves, select_tbr_candidates
from sctrees._methods.bonsai.search.ward import find_ward_neighbors
from sctrees._tree.tree import Tree

type Start = Tree | Literal["ward", "greedy"]

# Gains, tolerances and temperatures are in units of log-likelihood.
_MIN_GAIN = 0.02  # per move; well above float32 rounding error
_TOLERANCE_PER_CELL = 2e-3  # a round that gains less is the last
_INITIAL_LENGTH_TOLERANCE_PER_CELL = 0.1  # loose, since the topology will change
_FINAL_LENGTH_TOLERANCE = 0.01
_TEMPERATURES = (32.0, 20.0, 13.0, 8.0, 5.0, 2.5, 1.0)  # the mean accepted loss in each round of annealing
_MAX_UNRESOLVED_FRACTION = 0.1  # of internal branches with length zero, above which the search anneals
_LANDMARK_STRIDE = 4  # a random quarter of the edges in each round finds more moves than all edges would
_N_NEIGHBORS = 12  # per cell; also the number of candidate edges from each heuristic
_MAX_SCORED_EDGES = 20  # per subtree and round; bounds the run time
# In edges. Applying a move costs its distance from the previous one, so on a deeper tree, such as a ladder, moves are
# applied in tour order instead of best first.
_MAX_MEAN_DEPTH = 200
_MAX_TBR_ROUNDS = 3
_LARGE_SUBTREE_CELLS = 120  # from which a move pays the whole `move_cost`
_MIN_REFITTED_FRACTION = 0.05  # of a branch length, so that a refit collapses no clade
_N_PERTURBATION_ROUNDS = 3  # of random NNIs, before a restart
_SMALL_TREE_LEAVES = 32  # with fewer leaves, restarts take negligible time
_SMALL_TREE_RESTARTS = 3
_BLOCK_SIZE_RANGE = 32, 384  # subtrees per block: enough to amortize its dispatch, few enough to share landmarks


@dataclass(frozen=True)
class SearchSettings:
    """How far a search may depart from its start."""

    effort: int = 1  # each unit above 1 adds a perturbed restart
    anneal: bool = True  # whether a first search anneals, where many branches are unresolved
    move_cost: float = 0.0  # the log-likelihood that the move of a large subtree must gain
    cells_per_leaf: float = 1.0  # more in a coarse tree

    def compute_move_costs(self, n_leaves: Ints) -> Floats:
        """Return the gain that moves of subtrees with `n_leaves` need. Small ones pay in proportion to their size."""
        return self.move_cost * np.minimum((n_leaves - 1) * self.cells_per_leaf / _LARGE_SUBTREE_CELLS, 1)


def search_tree(
    leaves: Floats,
    scaling: Scaling,
    workers: Workers,
    rng: np.random.Generator,
    settings: SearchSettings,
    start: Start = "ward",
    label: str | None = None,
) -> EulerTour:
    """Return the tour of the best tree of `leaves`."""
    points = scaling.compute_posterior_means(leaves)
    neighbors, costs = find_ward_neighbors(points, np.ones(len(leaves)), _N_NEIGHBORS, workers)
    initial = start if isinstance(start, Tree) else build_star_tree(len(leaves))
    if start == "greedy":
        initial = merge_greedily(leaves, neighbors)
    tree = build_half_edge_tree(resolve_by_ward_linkage(initial, points, (neighbors, costs), workers), leaves)
    del points
    with create_progress_bar(label, unit="round") as progress_bar:
        search = LocalSearch(tree, neighbors, workers, rng, settings, progress_bar)
        search.run_greedy_round(search.all_half_edges)
        is_unresolved = search.compute_unresolved_fraction() > _MAX_UNRESOLVED_FRACTION
        needs_annealing = (settings.anneal and is_unresolved) or settings.effort > 1
        search.use_landmarks = needs_annealing
        if needs_annealing and start == "ward":
            search.run_annealing()
        search.run_hill_climbing()
        # A tree from any other start is annealed in a restart, which is reverted if the likelihood decreases.
        n_restarts = settings.effort - 1 + (needs_annealing and start != "ward")
        if len(leaves) < _SMALL_TREE_LEAVES:
            n_restarts += _SMALL_TREE_RESTARTS
        for _ in range(n_restarts):
            search.run_restart()
    return search.tour


def refine_tree(
    leaves: Floats, scaling: Scaling, workers: Workers, rng: np.random.Generator, settings: SearchSettings, start: Tree
) -> EulerTour:
    """Run one pass of hill climbing from `start`, a strictly binary tree that is close to an optimum."""
    neighbors, _ = find_ward_neighbors(
        scaling.compute_posterior_means(leaves), np.ones(len(leaves)), _N_NEIGHBORS, workers
    )
    search = LocalSearch(
        build_half_edge_tree(start, leaves), neighbors, workers, rng, settings, create_progress_bar(None)
    )
    search.run_hill_climbing(max_passes=1)
    return search.tour


def optimize_tree_lengths(leaves: Floats, workers: Workers, start: Tree) -> EulerTour:
    """Return the tour of the strictly binary tree `start`, with its branch lengths optimized for `leaves`."""
    tour = EulerTour(build_half_edge_tree(start, leaves), workers)
    min_length = _MIN_REFITTED_FRACTION * tour.tree.length
    tour.run_upward_pass()
    tour.optimize_lengths(_TOLERANCE_PER_CELL * len(leaves))
    np.maximum(tour.tree.length, min_length, out=tour.tree.length)
    tour.run_upward_pass()
    return tour


def serialize_tree(tour: EulerTour) -> tuple[Ints, Floats, Ints]:
    """Return the parents, lengths and rows of the tree, rooted at leaf 0, for a checkpoint or another process."""
    tree = build_rooted_tree(tour.tree, tour.upward)
    return tree.parent, tree.length, tree.row


def deserialize_tree(arrays: Sequence[Any]) -> Tree:
    """Return the tree whose arrays are from `serialize_tree`."""
    parent, length, row = arrays
    return Tree.from_parents(parent, length, row=row)


class LocalSearch:
    """The state of a search, which modifies `tree` in place. Between calls, the upward messages are current."""

    def __init__(
        self,
        tree: HalfEdgeTree,
        neighbors: Ints,
        workers: Workers,
        rng: np.random.Generator,
        settings: SearchSettings,
        progress_bar: Any,
    ) -> None:
        self.tree = tree
        self.neighbors = neighbors
        self.workers = workers
        self.rng = rng
        self.settings = settings
        self.progress_bar = progress_bar
        self.all_half_edges = np.ones(len(tree.twin), bool)
        self.use_landmarks = False
        self.tolerance = _TOLERANCE_PER_CELL * tree.n_leaves
        self._rebuild_tour()
        self.tour.optimize_lengths(_INITIAL_LENGTH_TOLERANCE_PER_CELL * tree.n_leaves)

    def compute_unresolved_fraction(self) -> float:
        """Return the fraction of internal branches that have length zero."""
        internal = self.tour.upward[~is_leaf(self.tree.twin[self.tour.upward])]
        return float((self.tree.length[internal] == 0).sum() / max(len(internal), 1))

    def run_hill_climbing(self, max_passes: int = 10) -> None:
        """Apply SPR and then TBR moves until convergence. A pass starts with an SPR round over all subtrees."""
        for _ in range(1 if self.use_landmarks else max_passes):
            if self._run_until_converged(self.all_half_edges) < 10 * self.tolerance:
                break
        for _ in range(_MAX_TBR_ROUNDS):
            if not self._run_tbr_round():
                break
        self.tour.optimize_lengths(_FINAL_LENGTH_TOLERANCE)

    def run_annealing(self) -> None:
        """Accept moves of clades at a decreasing loss. Moves of single cells must gain: perturbing them is useless.

        Neither does it help to move the larger side of an edge, which only reroots the smaller side.
        """
        for temperature in _TEMPERATURES:
            half_edges = self._select_subtrees(self.all_half_edges)
            half_edges = half_edges[2 * self.tour.count_subtree_leaves(half_edges) <= self.tree.n_leaves]
            is_clade = ~is_leaf(self.tree.twin[half_edges])
            max_loss = temperature * self.rng.exponential(size=len(half_edges)) * is_clade
            self._run_spr_round(half_edges, _MIN_GAIN - max_loss, _MAX_SCORED_EDGES)

    def run_restart(self) -> None:
        """Apply random NNIs as de Groot et al. do, anneal and climb. Revert if the likelihood decreased."""
        tree = self.tree
        previous_log_likelihood = compute_log_likelihood(tree, self.tour.upward)
        previous_twin = tree.twin.copy()
        previous_length = tree.length.copy()
        for _ in range(_N_PERTURBATION_ROUNDS):
            # With a logistic `min_gain`, an NNI is accepted in proportion to its likelihood.
            half_edges = self._select_subtrees(self.rng.random(len(tree.twin)) < 0.5)
            self._run_spr_round(half_edges, self.rng.logistic(size=len(half_edges)), N_NNI_EDGES)
        self.run_annealing()
        self.run_hill_climbing()
        if compute_log_likelihood(tree, self.tour.upward) < previous_log_likelihood:
            tree.twin[:] = previous_twin
            tree.length[:] = previous_length
            self._rebuild_tour()

    def run_greedy_round(self, is_active: Bools) -> tuple[float, Bools]:
        """Apply improving SPR moves at the active half-edges; return the gain and the half-edges near a move."""
        half_edges = self._select_subtrees(is_active)
        gain, is_affected = self._run_spr_round(half_edges, np.full(len(half_edges), _MIN_GAIN), _MAX_SCORED_EDGES)
        return gain, self._dilate_mask(is_affected)

    def _run_tbr_round(self) -> bool:
        """Try TBR moves of the clades with long pendant branches; return whether any was applied."""
        half_edges, root_edges = select_tbr_candidates(self.tour, self.rng)
        min_gain = np.full(len(half_edges), self.tolerance + _MIN_GAIN)
        moves = self._find_moves(half_edges, min_gain, _MAX_SCORED_EDGES, root_edges)
        if len(moves.half_edge) == 0:
            return False
        is_affected = apply_tbr_moves(self.tour, moves)
        self._rebuild_tour()
        self._run_until_converged(self._dilate_mask(is_affected))
        return True

    def _run_until_converged(self, is_active: Bools) -> float:
        """Run greedy rounds, each near the moves of the previous one; return the gain of the first."""
        first_gain, is_active = self.run_greedy_round(is_active)
        gain = first_gain
        while gain >= self.tolerance:
            gain, is_active = self.run_greedy_round(is_active)
        return first_gain

    def _rebuild_tour(self) -> None:
        self.tour = EulerTour(self.tree, self.workers)
        self.tour.run_upward_pass()

    def _dilate_mask(self, mask: Bools) -> Bools:
        """Return a mask of the edges that share a node with an edge of `mask`."""
        mask = expand_to_nodes(mask | mask[self.tree.twin])
        return mask | mask[self.tree.twin]

    def _select_subtrees(self, is_active: Bools) -> Ints:
        """Return the active half-edges of internal nodes, in tour order."""
        order = self.tour.order
        return order[is_active[order] & ~is_leaf(order)]

    def _run_spr_round(self, half_edges: Ints, min_gain: Floats, max_scored_edges: int) -> tuple[float, Bools]:
        """Find and apply SPR moves; return the total gain and a mask of the affected half-edges."""
        tree = self.tree
        moves = self._find_moves(half_edges, min_gain, max_scored_edges)
        toward_root = np.empty(tree.n_leaves, np.int64)
        toward_root[get_node(self.tour.upward)] = self.tour.upward
        is_affected = np.zeros(len(tree.twin), bool)
        gain = apply_spr_moves(tree, toward_root, np.empty_like(toward_root), moves, is_affected)
        self.tour = EulerTour(tree, self.workers)
        self.tour.optimize_lengths()
        self.progress_bar.update()
        return gain, is_affected

    def _find_moves(
        self, half_edges: Ints, min_gain: Floats, max_scored_edges: int, root_edges: Ints | None = None
    ) -> Moves:
        """Return the moves that exceed their `min_gain`, in order. They are TBR moves if there are `root_edges`."""
        tree = self.tree
        tour = self.tour
        n_moves = len(half_edges)
        k = self.neighbors.shape[1]
        tour.run_downward_pass()
        n_moved = tour.count_subtree_leaves(half_edges)
        moves = Moves(
            half_edge=half_edges,
            root_edge=np.full(n_moves, NULL) if root_edges is None else root_edges,
            min_gain=min_gain + self.settings.compute_move_costs(n_moved),
            target_edge=np.empty(n_moves, np.int64),
            lengths=np.empty((n_moves, 3)),
            gain=np.empty(n_moves),
        )
        # Moving the larger side of an edge only reroots the smaller side, which needs no distant candidates.
        is_smaller_side = 2 * n_moved <= tree.n_leaves
        needs_candidates = is_smaller_side & (max_scored_edges > N_NNI_EDGES)
        sources = half_edges if root_edges is None else root_edges
        candidates = np.full((n_moves, k, 2), NULL)  # landmarks and kNN alternate
        candidates[needs_candidates, :, 1] = sample_neighbor_edges(
            tour, sources[needs_candidates], self.neighbors, self.rng
        )
        landmark_edges = select_resolved_edges(tour)[self.rng.integers(_LANDMARK_STRIDE) :: _LANDMARK_STRIDE]
        landmarks = Landmarks(tour, landmark_edges) if self.use_landmarks and root_edges is None else None

        def search_block(block: slice) -> None:
            edges = candidates[block]
            if landmarks and (rows := needs_candidates[block]).any():
                edges[rows, :, 0] = landmarks.find_candidates(half_edges[block][rows], k)
            workspace = allocate_workspace(tree.message.shape[2])
            edges = edges.reshape(len(edges), -1)
            find_best_moves(tree, tour.tour_index, edges, workspace, max_scored_edges, moves.take_rows(block))

        self.workers.run(search_block, split_range(n_moves, int(np.clip(n_moves // 8, *_BLOCK_SIZE_RANGE))))
        accepted = np.flatnonzero(moves.target_edge != NULL)
        if np.cumsum(2 * tour.is_downward - 1).mean() > _MAX_MEAN_DEPTH:
            return moves.take_rows(accepted)
        return moves.take_rows(accepted[np.argsort(-moves.gain[accepted], kind="stable")])

"""Iterated local search for the partition with the best score.

Cells move, and states merge, among their nearest states in a PCA embedding. Then every state is bisected and the local
search is repeated. Where the old and new partitions differ, each connected component keeps the one that scores better.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from sctrees._base.log import create_progress_bar
from sctrees._base.memory import require_memory
from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Floats, Ints
from sctrees._methods.cellstates.embedding import bisect_groups, compute_centroids, compute_embedding
from sctrees._methods.cellstates.moves import MIN_GAIN, StateTable, allocate_factors, build_state_table, evaluate_moves
from sctrees._methods.cellstates.score import compute_state_scores, fit_prior_scale
from sctrees._numerics.aggregation import sum_by_group
from sctrees._numerics.neighbors import find_knn

_N_CANDIDATES = 10  # nearest states to which a cell or state may move
_INITIAL_STATE_SIZE = 8  # cells; the initial states are about this small, so that merges do most of the work
_MAX_INITIAL_STATES = 1024  # bounds the size of the dense table
_MAX_RETRY_LOSS = 5.0  # log-likelihood; a row whose best move loses less is evaluated again after others have moved
_TOLERANCE = 0.2  # log-likelihood per cell that a round must gain
_MAX_ROUNDS_WITHOUT_IMPROVEMENT = 2  # one with each kind of bisection
# Limits on the run time: rounds of bisection, iterations of local search per round, and sweeps of moves per iteration.
_MAX_ROUNDS = 12
_MAX_ITERATIONS = 6
_MAX_SWEEPS = 4
# Power iterations of a bisection. Rounds alternate between nearly the first principal axis and a more random one.
_CONVERGED_ITERATIONS = 8
_RANDOMIZED_ITERATIONS = 2
_MIN_EMPTY_STATES = 16  # rows of the table for new states, besides one for every two existing states
_BLOCK_NONZEROS = 2**19  # counts per task, which keeps tasks short


@dataclass(frozen=True)
class Partition:
    """States numbered from the largest to the smallest."""

    label: Ints  # (n_cells,)
    pooled: sparse.csr_array  # (n_states, n_genes): summed counts
    prior: Floats  # (n_genes,)
    score: float
    points: Floats  # (n_cells, n_components)


def find_states(counts: sparse.csr_array, scale: float | None, rng: np.random.Generator, workers: Workers) -> Partition:
    """Maximize the score over partitions of cells that all have counts, and over the prior's `scale` if it is None."""
    totals = counts.sum(axis=0, dtype=np.int64)
    counts = counts[:, np.flatnonzero(totals)].astype(np.int32 if totals.max() < 2**31 else np.int64, copy=False)
    fraction = totals[totals > 0] / totals.sum()
    n_cells = counts.shape[0]
    points = compute_embedding(counts, rng, workers)
    search = _LocalSearch(counts, points, workers)

    def score_partition(label: Ints) -> Partition:
        label = _relabel_by_size(label)
        pooled = sum_by_group(counts, label)
        if scale is None:
            prior_scale, score = fit_prior_scale(pooled)
        else:
            prior_scale = scale
            score = float(compute_state_scores(pooled, scale * fraction).sum())
        return Partition(label, pooled, prior_scale * fraction, score, points)

    def split_states(label: Ints, n_iterations: int) -> Ints:
        return _relabel_by_size(2 * label + bisect_groups(points, label, n_iterations, rng))

    label: Ints = np.zeros(n_cells, np.int64)
    for _ in range(max(1, int(np.log2(min(n_cells / _INITIAL_STATE_SIZE, _MAX_INITIAL_STATES) + 1)))):
        label = split_states(label, _CONVERGED_ITERATIONS)
    best = score_partition(label)
    n_unimproved = 0
    with create_progress_bar("Cellstates", unit="round") as progress_bar:
        for round_index in range(_MAX_ROUNDS):
            if round_index:
                label = split_states(best.label, _CONVERGED_ITERATIONS if round_index % 2 else _RANDOMIZED_ITERATIONS)
            previous_score = best.score
            best = score_partition(_recombine_partitions(best, search.optimize_labels(label, best.prior), counts))
            n_unimproved = n_unimproved + 1 if best.score - previous_score < _TOLERANCE * n_cells else 0
            progress_bar.update()
            if n_unimproved == _MAX_ROUNDS_WITHOUT_IMPROVEMENT:
                break
    # With a fitted scale, some partition of pure noise always beats one state, but by less than its description length.
    size = np.bincount(best.label)
    description_length = np.sum(size * np.log(n_cells / size))
    single_state = score_partition(np.zeros(n_cells, np.int64))
    return single_state if scale is None and best.score - single_state.score <= description_length else best


@dataclass(frozen=True)
class _LocalSearch:
    counts: sparse.csr_array
    points: Floats
    workers: Workers

    def optimize_labels(self, label: Ints, prior: Floats) -> Ints:
        """Move cells and merge states until the gain is below the tolerance. `label` is overwritten."""
        n_cells, n_genes = self.counts.shape
        for _ in range(_MAX_ITERATIONS):
            max_label = int(label.max())
            n_empty = _MIN_EMPTY_STATES + max_label // 2
            require_memory(8.0 * (max_label + n_empty) * n_genes, "The table of states", "Drop rarely seen genes.")
            states = build_state_table(sum_by_group(self.counts, label), prior, n_empty)
            gain = self._move_rows(states, self.counts, self.points, label)
            merge_gain = np.inf
            pooled = self.counts
            row_state = label  # of each row of `pooled`
            while merge_gain > 0:
                state, label = np.unique(label, return_inverse=True)
                pooled = sum_by_group(pooled, state.searchsorted(row_state))
                merge_gain = self._move_rows(states, pooled, compute_centroids(self.points, label), state)
                label = state[label]
                row_state = state
                gain += merge_gain
            label = _relabel_by_size(label)
            if gain < _TOLERANCE * n_cells / 2:
                break
        return label

    def _move_rows(self, states: StateTable, counts: sparse.csr_array, points: Floats, label: Ints) -> float:
        """Move rows of `counts` between states, updating `states` and `label` in place; return the gain.

        All rows are evaluated in parallel, and those that nearly move are then processed sequentially.
        """
        csr = counts.indptr.astype(np.int64), counts.indices.astype(np.int32, copy=False), counts.data
        centroids = compute_centroids(points, label)
        candidates = find_knn(points, centroids, min(_N_CANDIDATES, len(centroids)), self.workers)[0].astype(np.int64)
        gain = np.empty(len(label))
        block_size = max(1, _BLOCK_NONZEROS * len(label) // counts.nnz)

        def evaluate_block(rows: Ints, apply: bool) -> None:
            evaluate_moves(states, csr, rows, label, candidates, allocate_factors(counts.shape[1]), apply, gain)

        rows = np.arange(len(label))
        blocks = [rows[block] for block in split_range(len(rows), block_size)]
        self.workers.run(partial(evaluate_block, apply=False), blocks)
        total_gain = 0.0
        for _ in range(_MAX_SWEEPS):
            if not (gain[rows] > MIN_GAIN).any():
                break
            rows = rows[gain[rows] > -_MAX_RETRY_LOSS]
            rows = rows[np.argsort(-gain[rows], kind="stable")]
            for block in split_range(len(rows), block_size):
                evaluate_block(rows[block], apply=True)
            total_gain += gain[rows][gain[rows] >= MIN_GAIN].sum()
        return total_gain


def _recombine_partitions(old: Partition, new_label: Ints, counts: sparse.csr_array) -> Ints:
    """Take the better partition within each connected component of the states' overlaps, whose scores are additive."""
    n_old = old.pooled.shape[0]
    n_states = n_old + int(new_label.max()) + 1
    overlaps = sparse.coo_array((np.ones(len(new_label)), (old.label, n_old + new_label)), shape=(n_states, n_states))
    _, component = connected_components(overlaps, directed=False)
    old_scores = compute_state_scores(old.pooled, old.prior)
    new_scores = compute_state_scores(sum_by_group(counts, new_label), old.prior)
    is_improved = np.bincount(component, np.r_[-old_scores, new_scores]) > 0
    return np.where(is_improved[component[old.label]], n_old + new_label, old.label)


def _relabel_by_size(label: Ints) -> Ints:
    """Renumber the labels from 0 by descending size, and equal sizes by their first cell."""
    _, first_cell, label, size = np.unique(label, return_index=True, return_inverse=True, return_counts=True)
    return np.argsort(np.lexsort((first_cell, -size)))[label]

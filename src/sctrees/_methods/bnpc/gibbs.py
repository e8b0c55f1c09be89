"""Gibbs updates: of the genotypes given the clones, and of each cell's clone (Neal, 2000, algorithm 2)."""

from typing import NamedTuple, Self

import numpy as np

from sctrees._base.jit import fastmath_kernel, kernel
from sctrees._base.types import NULL, Floats, Ints, f32, f64, i64
from sctrees._methods.bnpc.model import (
    MIN_LOG_WEIGHT,
    Calls,
    ProbabilityTables,
    add_calls,
    compute_level_posterior,
    sample_categorical,
)

_BLOCK_SIZE = 496  # cells scored at once; not a power of two, whose rows would map to the same cache sets


class Clones(NamedTuple):
    """A partition of the cells. Moves leave empty clones, and fill the spare ones at the end."""

    label: Ints  # [cell]; NULL before the first sweep
    size: Ints  # [clone]
    counts: Ints  # [clone, call, mutation]
    genotype: Ints  # [clone, mutation]: a level

    def compact_clusters(self, n_spare: int = 0) -> Self:
        """Return a copy without the empty clones, and with `n_spare` empty ones appended."""
        is_nonempty = self.size > 0
        new_index = np.append(np.cumsum(is_nonempty) - 1, NULL).astype(np.int32)
        kept = np.flatnonzero(is_nonempty)
        parts = [np.zeros((len(kept) + n_spare, *part.shape[1:]), part.dtype) for part in self[1:]]
        for old, new in zip(self[1:], parts, strict=True):
            old.take(kept, axis=0, out=new[: len(kept)], mode="clip")
        return type(self)(new_index[self.label], *parts)


def run_gibbs_sweep(
    calls: Calls, clones: Clones, tables: ProbabilityTables, concentration: float, rng: np.random.Generator
) -> Clones:
    """Sample every cell's clone in turn, given the genotypes."""
    # Clones have most of their genotype in common, so each is scored only where it differs from the prior mode.
    modal_level = tables.log_prior.argmax(axis=0)
    baseline = tables.log_call[modal_level, :, np.arange(len(modal_level))].T
    relative = np.ascontiguousarray(tables.log_call - baseline, np.float32)
    new_clone_score = np.log((np.exp(tables.log_prior)[:, None] * tables.call).sum(axis=0)) - baseline
    scores = _Scores(relative, np.ascontiguousarray(new_clone_score, np.float32), modal_level.astype(np.int8))
    next_cell = 0
    while next_cell < len(clones.label):
        n_clones = int(np.count_nonzero(clones.size))
        clones = clones.compact_clusters(n_spare=n_clones // 2 + 16)
        next_cell = _sweep_cells(calls, clones, n_clones, tables, scores, concentration, next_cell, rng)
    return clones


class _Scores(NamedTuple):
    """Log probabilities of a call as float32, relative to those at `modal_level`."""

    level: Floats  # [level, call, mutation]
    new_clone_score: Floats  # [call, mutation], in a new clone
    modal_level: Ints  # [mutation]


@fastmath_kernel
def _add_scores(row: Floats, calls: Ints, zero_score: float, one_score: float) -> None:
    """Add the score of each cell's call at one mutation to `row`, float32 (n_block_cells,), in place."""
    for c in range(len(calls)):
        row[c] += (zero_score if calls[c] == 0 else f32(0)) + (one_score if calls[c] == 1 else f32(0))


@fastmath_kernel
def _score_clone(row: Floats, by_mutation: Ints, start: int, stop: int, genotype: Ints, scores: _Scores) -> None:
    """Write one clone's relative log-likelihood of the cells `start` to `stop` to `row`, float32 (_BLOCK_SIZE,)."""
    for c in range(len(row)):
        row[c] = 0
    for j in range(len(genotype)):
        level = genotype[j]
        if level != scores.modal_level[j]:
            _add_scores(row, by_mutation[j][start:stop], scores.level[level, 0, j], scores.level[level, 1, j])


@fastmath_kernel
def _compute_clone_weights(score: Floats, c: int, size: Ints, new_clone_score: float, weight: Floats) -> float:
    """Write to `weight` (n_clones + 1,) each clone's size times its likelihood for cell `c` of the block.

    The last entry is the weight of a new clone. `score` is float32 (n_slots, _BLOCK_SIZE). Return the total weight.
    """
    n_clones = len(weight) - 1
    maximum = new_clone_score
    for k in range(n_clones):
        weight[k] = score[k, c] if size[k] > 0 else -np.inf
        maximum = weight[k] if weight[k] > maximum else maximum
    total = weight[n_clones] = np.exp(new_clone_score - maximum) if new_clone_score - maximum > MIN_LOG_WEIGHT else 0.0
    for k in range(n_clones):
        weight[k] = size[k] * np.exp(weight[k] - maximum) if weight[k] - maximum > MIN_LOG_WEIGHT else 0.0
        total += weight[k]
    return total


@kernel
def _sweep_cells(
    calls: Calls,
    clones: Clones,
    n_clones: int,
    tables: ProbabilityTables,
    scores: _Scores,
    concentration: float,
    first_cell: int,
    rng: np.random.Generator,
) -> int:
    """Sample the clones of the cells from `first_cell` on, updating `clones` in place.

    Return the index of the next cell to sample, which is below n_cells if the spare clones are exhausted.
    """
    label, size, counts, genotype = clones
    score = np.empty((len(size), _BLOCK_SIZE), np.float32)
    new_clone_score = np.empty(_BLOCK_SIZE, np.float32)
    weight = np.empty(len(size) + 1)
    workspace = np.empty((len(tables.call) + 1, genotype.shape[1]))
    for start in range(first_cell, len(label), _BLOCK_SIZE):
        stop = min(start + _BLOCK_SIZE, len(label))
        for c in range(_BLOCK_SIZE):
            new_clone_score[c] = np.log(concentration)
        for j in range(genotype.shape[1]):
            _add_scores(
                new_clone_score,
                calls.by_mutation[j][start:stop],
                scores.new_clone_score[0, j],
                scores.new_clone_score[1, j],
            )
        for k in range(n_clones):
            if size[k] > 0:
                _score_clone(score[k], calls.by_mutation, start, stop, genotype[k], scores)
        for cell in range(start, stop):
            if n_clones == len(size):
                return cell
            old_clone = label[cell]
            choices = weight[: n_clones + 1]
            if old_clone >= 0:
                size[old_clone] -= 1
            total = _compute_clone_weights(score, cell - start, size, f64(new_clone_score[cell - start]), choices)
            new_clone = sample_categorical(choices, rng.random() * total)
            size[new_clone] += 1
            if new_clone != old_clone:
                label[cell] = new_clone
                add_calls(counts[new_clone], calls.by_cell[cell], i64(1))
                if old_clone >= 0:
                    add_calls(counts[old_clone], calls.by_cell[cell], i64(-1))
            if new_clone == n_clones:
                n_clones += 1
                _draw_genotype(counts[new_clone], tables, genotype[new_clone], workspace, rng)
                _score_clone(score[new_clone], calls.by_mutation, start, stop, genotype[new_clone], scores)
    return len(label)


@kernel
def _draw_genotype(
    counts: Ints, tables: ProbabilityTables, genotype: Ints, weight: Floats, rng: np.random.Generator
) -> None:
    """Sample one clone's `genotype`, int8 (n_mutations,), in place.

    `weight` is a workspace, float64 (n_levels + 1, n_mutations).
    """
    compute_level_posterior(counts, tables, weight)
    for j in range(len(genotype)):
        level = 0
        target = weight[-1, j] * (rng.random() if weight[-1, j] > 1 else 0.5)
        for lower_level in range(len(weight) - 2):
            target -= weight[lower_level, j]
            level += target >= 0
        genotype[j] = level


@kernel
def draw_genotypes(clones: Clones, tables: ProbabilityTables, rng: np.random.Generator) -> Ints:
    """Sample every genotype in place.

    Return the numbers of zeros, ones and clones at each level, int64 (n_levels, 3, n_mutations).
    """
    n_levels, n_mutations = tables.log_prior.shape
    level_counts = np.zeros((n_levels, 3, n_mutations), np.int64)
    workspace = np.empty((n_levels + 1, n_mutations))
    for k in range(len(clones.size)):
        counts = clones.counts[k]
        genotype = clones.genotype[k]
        _draw_genotype(counts, tables, genotype, workspace, rng)
        for j in range(n_mutations):
            level_counts[genotype[j], 0, j] += counts[0, j]
            level_counts[genotype[j], 1, j] += counts[1, j]
            level_counts[genotype[j], 2, j] += 1
    return level_counts

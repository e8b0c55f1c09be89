"""Sequentially allocated split-merge moves, with the genotypes marginalized.

A split picks a clone, then an ordered pair of anchor cells in it, and allocates the other cells to
the anchors sequentially (Dahl, 2005). Its reverse picks a clone a, a partner b with a similar genotype,
and an anchor in each. With K clones before the split, the proposals have the probabilities

    split: 1 / K * 1 / (n (n - 1)) * P(allocation)     merge: 1 / (K + 1) * P(b | a) * 1 / (n_a n_b)

and the posterior of the split state over that of the merged one is

    concentration * Gamma(n_a) Gamma(n_b) / Gamma(n) * evidence(a) evidence(b) / evidence(a and b).
"""

from math import lgamma
from typing import NamedTuple

import numpy as np

from sctrees._base.jit import fastmath_kernel, kernel
from sctrees._base.types import NULL, Floats, Ints, f64, i64
from sctrees._methods.bnpc.gibbs import Clones
from sctrees._methods.bnpc.model import Calls, ProbabilityTables, add_calls, compute_level_posterior, sample_categorical

_N_INFORMATIVE_MUTATIONS = 8  # mutations on which the sequential allocation is based; its cost is linear in this
# NumPy scalars, because numba would compile a kernel once for each Python literal.
_NONEMPTY = np.True_
_EMPTY = np.False_


class _Workspace(NamedTuple):
    """Cached per-clone quantities and preallocated buffers."""

    evidence: Floats  # [clone]
    signature: Ints  # [clone, mutation]: whether presence is more probable than absence
    weight: Floats  # [clone]
    levels: Floats  # [level + 1, mutation]
    cells: Ints  # [cell]: the cells of the current move, anchors first
    side: Ints  # [cell]: the anchor, 0 or 1, to which each is allocated
    informative_mutations: Ints  # [informative mutation]
    misfit: Floats  # [mutation]
    posterior: Floats  # [side, informative mutation, level]


def run_split_merge(
    calls: Calls,
    clones: Clones,
    tables: ProbabilityTables,
    concentration: float,
    n_attempts: int,
    rng: np.random.Generator,
) -> Clones:
    """Return the partition after `n_attempts` proposals. The genotypes must be sampled afterwards.

    `n_attempts` must not depend on the state, or the posterior would not be invariant.
    """
    clones = clones.compact_clusters(n_spare=min(n_attempts, len(clones.label)) + 2)
    n_slots, n_mutations = clones.genotype.shape
    n_cells = len(clones.label)
    n_levels = len(tables.call)
    n_informative = min(_N_INFORMATIVE_MUTATIONS, n_mutations)
    workspace = _Workspace(
        np.empty(n_slots),
        np.empty((n_slots, n_mutations), np.int8),
        np.empty(n_slots),
        np.empty((n_levels + 1, n_mutations)),
        np.empty(n_cells, np.int64),
        np.empty(n_cells, np.int8),
        np.empty(n_informative, np.int64),
        np.empty(n_mutations),
        np.empty((2, n_informative, n_levels)),
    )
    _propose_moves(calls.by_cell, clones, tables, workspace, np.log(concentration), n_attempts, rng)
    return clones


@fastmath_kernel
def _update_clone_cache(counts: Ints, tables: ProbabilityTables, workspace: _Workspace, k: int) -> None:
    """Write the log evidence and the signature of clone `k` to `workspace`, from `counts` (n_slots, 2, n_mutations)."""
    evidence = compute_level_posterior(counts[k], tables, workspace.levels)
    product = 1.0
    absent = workspace.levels[0]
    present = workspace.levels[-2]
    total = workspace.levels[-1]
    signature = workspace.signature[k]
    for j in range(len(total)):
        signature[j] = present[j] > absent[j]
    for j in range(len(total)):
        product *= total[j]
        if product > 1e100:
            evidence = evidence + np.log(product)
            product = 1.0
    workspace.evidence[k] = evidence + np.log(product)


@fastmath_kernel
def _compute_partner_weights(size: Ints, workspace: _Workspace, a: int) -> float:
    """Write 1 / (1 + Hamming distance from clone `a`)^3 for each other clone to `workspace.weight`; return the sum."""
    total = 0.0
    signature = workspace.signature[a]
    for k in range(len(size)):
        workspace.weight[k] = 0
        if size[k] > 0 and k != a:
            other = workspace.signature[k]
            distance = np.int32(1)
            for j in range(len(signature)):
                distance = np.int32(distance + (signature[j] ^ other[j]))
            workspace.weight[k] = 1 / f64(distance) ** 3
            total += workspace.weight[k]
    return total


@fastmath_kernel
def _select_informative_mutations(counts: Ints, tables: ProbabilityTables, workspace: _Workspace) -> None:
    """Select the mutations at which the merged clone's `counts` (2, n_mutations) fit neither absence nor presence.

    Write them to `workspace.informative_mutations`.
    """
    for j in range(counts.shape[1]):
        zeros = counts[0, j]
        ones = counts[1, j]
        absent = zeros * tables.log_call[0, 0, j] + ones * tables.log_call[0, 1, j]
        present = zeros * tables.log_call[-1, 0, j] + ones * tables.log_call[-1, 1, j]
        workspace.misfit[j] = -max(absent, present)
        if zeros > 0 and ones > 0:
            workspace.misfit[j] += zeros * np.log(zeros / (zeros + ones)) + ones * np.log(ones / (zeros + ones))
    for g in range(len(workspace.informative_mutations)):
        worst = 0
        for j in range(len(workspace.misfit)):
            if workspace.misfit[j] > workspace.misfit[worst]:
                worst = j
        workspace.informative_mutations[g] = worst
        workspace.misfit[worst] = -np.inf


@kernel
def _allocate_sequentially(
    by_cell: Ints,
    label: Ints,
    n: int,
    b: int,
    tables: ProbabilityTables,
    workspace: _Workspace,
    rng: np.random.Generator,
) -> float:
    """Allocate the first `n` of `workspace.cells` in random order, and return the allocation's log probability.

    A side's probability is proportional to its size times the predictive probability of the cell's calls at the
    informative mutations. If `b` is not `NULL`, the sides are not sampled: the cells of clone `b` are side 1. This
    shuffles `workspace.cells` and writes `workspace.side`.
    """
    cells = workspace.cells
    informative_mutations = workspace.informative_mutations
    posterior = workspace.posterior
    call = tables.call
    for g in range(len(informative_mutations)):
        for level in range(len(call)):
            posterior[0, g, level] = posterior[1, g, level] = np.exp(tables.log_prior[level, informative_mutations[g]])
    log_probability = 0.0
    n_second = 0
    predicted = np.empty((2, len(informative_mutations)))
    for i in range(n):
        other = i if i < 2 else i + int(rng.random() * (n - i))
        cells[i], cells[other] = cells[other], cells[i]
        calls = by_cell[cells[i]]
        first_weight = f64(i - n_second)
        second_weight = f64(n_second)
        for g in range(len(informative_mutations)):
            j = informative_mutations[g]
            if calls[j] <= 1:
                first_predictive = 0.0
                second_predictive = 0.0
                for level in range(len(call)):
                    first_predictive += posterior[0, g, level] * call[level, calls[j], j]
                    second_predictive += posterior[1, g, level] * call[level, calls[j], j]
                predicted[0, g] = first_predictive
                predicted[1, g] = second_predictive
                first_weight = first_weight * first_predictive
                second_weight = second_weight * second_predictive
        side = i
        if i >= 2:
            side = i64(
                label[cells[i]] == b if b >= 0 else rng.random() * (first_weight + second_weight) < second_weight
            )
            log_probability += np.log((second_weight if side else first_weight) / (first_weight + second_weight))
        for g in range(len(informative_mutations)):
            j = informative_mutations[g]
            if calls[j] <= 1:
                for level in range(len(call)):
                    updated = posterior[side, g, level] * call[level, calls[j], j] / predicted[side, g]
                    posterior[side, g, level] = updated + 1e-100  # never subnormal, which is slow
        workspace.side[i] = side
        n_second += side
    return log_probability


@fastmath_kernel
def _gather_cells(label: Ints, k: int, cells: Ints, start: int) -> None:
    """Write the indices of the cells of clone `k` to `cells`, from the position `start`."""
    for cell in range(len(label)):
        if label[cell] == k:
            cells[start] = cell
            start += 1


@fastmath_kernel
def _combine_counts(counts: Ints, target: int, a: int, b: int, sign: int) -> None:
    """Set `counts[target]` to `counts[a] + sign * counts[b]`, in place. `counts` is (n_slots, 2, n_mutations)."""
    for call in range(2):
        for j in range(counts.shape[2]):
            counts[target, call, j] = counts[a, call, j] + sign * counts[b, call, j]


@fastmath_kernel
def _compute_log_split_ratio(size: Ints, workspace: _Workspace, a: int, b: int, merged: int, n_clones: int) -> float:
    """Return the log Metropolis-Hastings ratio of the split of `merged` into `a` and `b`, which leaves `n_clones`.

    The terms of the concentration and the allocation are omitted. This overwrites `workspace.weight`.
    """
    n_a = f64(size[a])
    n_b = f64(size[b])
    n = n_a + n_b
    posterior = (
        lgamma(n_a)
        + lgamma(n_b)
        - lgamma(n)
        + workspace.evidence[a]
        + workspace.evidence[b]
        - workspace.evidence[merged]
    )
    total = _compute_partner_weights(size, workspace, a)
    return posterior + np.log(workspace.weight[b] / total / (n_clones * n_a * n_b) * (n_clones - 1) * n * (n - 1))


@fastmath_kernel
def _find_nth_clone(size: Ints, n: int, is_nonempty: np.bool_) -> int:
    """Return the index of the `n`-th non-empty clone, or of the `n`-th empty one; `NULL` if there is none."""
    for k in range(len(size)):
        if (size[k] > 0) == is_nonempty:
            if n == 0:
                return k
            n -= 1
    return NULL


@kernel
def _propose_moves(
    by_cell: Ints,
    clones: Clones,
    tables: ProbabilityTables,
    workspace: _Workspace,
    log_concentration: float,
    n_attempts: int,
    rng: np.random.Generator,
) -> None:
    """Propose `n_attempts` moves, updating `clones` in place.

    Each proposal is built in empty slots, and is accepted by relabeling the cells.
    """
    label = clones.label
    size = clones.size
    counts = clones.counts
    cells = workspace.cells
    n_clones = _find_nth_clone(size, i64(0), _EMPTY)
    for k in range(n_clones):
        _update_clone_cache(counts, tables, workspace, k)
    for _ in range(n_attempts):
        chosen = _find_nth_clone(size, int(rng.random() * n_clones), _NONEMPTY)
        empty_slot = _find_nth_clone(size, i64(0), _EMPTY)
        threshold = np.log(rng.random())
        if rng.random() < 0.5:
            merged = chosen
            a = empty_slot
            b = _find_nth_clone(size, i64(1), _EMPTY)
            n = size[chosen]
            if n < 2:
                continue
            _gather_cells(label, merged, cells, i64(0))
            for i in range(2):
                other = i + int(rng.random() * (n - i))
                cells[i], cells[other] = cells[other], cells[i]
            _select_informative_mutations(counts[merged], tables, workspace)
            log_allocation = _allocate_sequentially(by_cell, label, n, i64(NULL), tables, workspace, rng)
            _combine_counts(counts, b, b, b, i64(-1))
            for i in range(n):
                if workspace.side[i]:
                    size[b] += 1
                    add_calls(counts[b], by_cell[cells[i]], i64(1))
            _combine_counts(counts, a, merged, b, i64(-1))
            size[merged] = 0
            size[a] = n - size[b]
            _update_clone_cache(counts, tables, workspace, a)
            _update_clone_cache(counts, tables, workspace, b)
            log_ratio = log_concentration + _compute_log_split_ratio(size, workspace, a, b, merged, n_clones + 1)
            if threshold < log_ratio - log_allocation:
                n_clones += 1
                for i in range(n):
                    label[cells[i]] = b if workspace.side[i] else a
            else:
                size[merged] = n
                size[a] = 0
                size[b] = 0
        elif n_clones > 1:
            merged = empty_slot
            a = chosen
            total = _compute_partner_weights(size, workspace, chosen)
            b = sample_categorical(workspace.weight, rng.random() * total)
            n = size[a] + size[b]
            _combine_counts(counts, merged, a, b, i64(1))
            _update_clone_cache(counts, tables, workspace, merged)
            log_ratio = -log_concentration - _compute_log_split_ratio(size, workspace, a, b, merged, n_clones)
            if threshold >= log_ratio:  # the allocation can only lower the ratio
                continue
            _gather_cells(label, a, cells, i64(0))
            _gather_cells(label, b, cells, size[a])
            for i, other in enumerate((int(rng.random() * size[a]), size[a] + int(rng.random() * size[b]))):
                cells[i], cells[other] = cells[other], cells[i]
            _select_informative_mutations(counts[merged], tables, workspace)
            if threshold < log_ratio + _allocate_sequentially(by_cell, label, n, b, tables, workspace, rng):
                n_clones -= 1
                size[merged] = n
                size[a] = 0
                size[b] = 0
                for i in range(n):
                    label[cells[i]] = merged

"""The change in score when a vector of counts, of one cell or of a whole state, is added to a state.

Adding x counts to a gene that has n changes the score by the log of the rising factorial (a + n)(a + n + 1)...
(a + n + x - 1). So the vector is expanded into one factor per count, and one logarithm is taken per 16 factors.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import Floats, Ints, i64

MIN_GAIN = 1e-6  # log-likelihood; a smaller gain is rounding error
_MAX_EXPANDED_COUNT = 16  # a larger count is faster with lgamma
_FACTORS_PER_LOG = 16  # their product cannot overflow float64


class StateTable(NamedTuple):
    """The mutable summed counts of the states. The last row stays empty."""

    counts: Ints  # (n_states, n_genes)
    total: Ints  # (n_states,)
    prior: Floats  # (n_genes,): the Dirichlet pseudocounts
    scale: float  # their sum


class RisingFactorials(NamedTuple):
    """A workspace for the factors of one vector of counts."""

    gene: Ints  # uint32 (max_factors,)
    offset: Floats  # (2, max_factors): to add to the count of a state without the vector, and of one with it
    large_counts: Ints  # (n_genes, 2): the genes and counts that are not expanded
    size: Ints  # (3,): the numbers of factors and of large counts, and the vector's total


def build_state_table(pooled: sparse.csr_array, prior: Floats, n_empty: int) -> StateTable:
    """Return the `pooled` counts as a dense table, followed by `n_empty` empty states."""
    counts = np.zeros((pooled.shape[0] + n_empty, pooled.shape[1]), pooled.dtype)
    pooled.toarray(out=counts[: pooled.shape[0]])
    return StateTable(counts, np.r_[pooled.sum(axis=1), np.zeros(n_empty, np.int64)], prior, float(prior.sum()))


def allocate_factors(n_genes: int) -> RisingFactorials:
    """Allocate the workspace of one thread."""
    max_factors = _MAX_EXPANDED_COUNT * n_genes
    return RisingFactorials(
        np.empty(max_factors, np.uint32),
        np.empty((2, max_factors)),
        np.empty((n_genes, 2), np.int64),
        np.empty(3, np.int64),
    )


@fastmath_kernel
def _expand_factors(genes: Ints, counts: Ints, prior: Floats, factors: RisingFactorials) -> None:
    """Write the factors of the sparse vector with the int32 indices `genes` and the values `counts` to `factors`."""
    n_factors = 0
    n_large = 0
    total = 0
    for i in range(len(genes)):
        gene = genes[i]
        count = counts[i]
        total += count
        if count > _MAX_EXPANDED_COUNT:
            factors.large_counts[n_large, 0] = gene
            factors.large_counts[n_large, 1] = count
            n_large += 1
            continue
        for j in range(count):
            pseudocount = prior[gene]
            factors.gene[n_factors] = gene
            factors.offset[0, n_factors] = pseudocount + j
            factors.offset[1, n_factors] = pseudocount - 1 - j
            n_factors += 1
    factors.size[0] = n_factors
    factors.size[1] = n_large
    factors.size[2] = total


@fastmath_kernel
def _compute_gain(states: StateTable, state: int, factors: RisingFactorials, is_member: int) -> float:
    """Return the score of `state` with the vector minus its score without. `is_member` is 1 if it contains it now."""
    row = states.counts[state]
    offset = factors.offset[is_member]
    n_factors, n_large, total = factors.size
    without = states.scale + (states.total[state] - is_member * total)
    gain = math.lgamma(without) - math.lgamma(without + total)
    for start in range(0, n_factors, _FACTORS_PER_LOG):
        product = 1.0
        for i in range(np.uint64(start), np.uint64(min(start + _FACTORS_PER_LOG, n_factors))):
            product *= offset[i] + row[factors.gene[i]]
        gain += math.log(product)
    for i in range(n_large):
        gene = factors.large_counts[i, 0]
        count = factors.large_counts[i, 1]
        without = states.prior[gene] + (row[gene] - is_member * count)
        gain += math.lgamma(without + count) - math.lgamma(without)
    return gain


@fastmath_kernel
def evaluate_moves(
    states: StateTable,
    csr: tuple[Ints, Ints, Ints],
    rows: Ints,
    label: Ints,
    candidates: Ints,
    workspace: RisingFactorials,
    apply: bool,
    best_gain: Floats,
) -> None:
    """Find the best move of each of `rows` of a CSR matrix, to one of its `candidates` (n_rows, k) or to a new state.

    Write the gains to `best_gain`, float64 (n_rows,). With `apply`, each improving move updates `states` and `label`
    (n_rows,) in place; without it, threads may share them.
    """
    indptr, genes, counts = csr
    empty = len(states.total) - 1
    for i in rows:
        _expand_factors(genes[indptr[i] : indptr[i + 1]], counts[indptr[i] : indptr[i + 1]], states.prior, workspace)
        source = label[i]
        total = workspace.size[2]
        target = empty
        best = -np.inf
        if states.total[source] > total:
            best = _compute_gain(states, empty, workspace, i64(0))
        for state in candidates[i]:
            if state == source or states.total[state] == 0:
                continue
            gain = _compute_gain(states, state, workspace, i64(0))
            if gain > best:
                target = state
                best = gain
        best_gain[i] = best - _compute_gain(states, source, workspace, i64(1))
        if not apply or best_gain[i] < MIN_GAIN:
            continue
        if target == empty:
            target = i64(0)
            while states.total[target] > 0:
                target += 1
        if target == empty:  # the table is full until it is rebuilt
            best_gain[i] = 0
            continue
        for j in range(indptr[i], indptr[i + 1]):
            states.counts[source, genes[j]] -= counts[j]
            states.counts[target, genes[j]] += counts[j]
        states.total[source] -= total
        states.total[target] += total
        label[i] = target


@fastmath_kernel
def compute_merge_losses(
    states: StateTable, state: int, others: Ints, all_genes: Ints, workspace: RisingFactorials, losses: Floats
) -> None:
    """Write the loss of merging `state` with each of `others` to float64 `losses`. `all_genes` is an int32 range."""
    _expand_factors(all_genes, states.counts[state], states.prior, workspace)
    separate_score = _compute_gain(states, len(states.total) - 1, workspace, i64(0))
    for i in range(len(others)):
        losses[i] = separate_score - _compute_gain(states, others[i], workspace, i64(0))

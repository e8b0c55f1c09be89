"""The proposal that divides the cells and the children of a node between it and a new child.

It is guided by an anchor: a variant that would change above the new node. It depends only on the tree without that
node, so the same code gives the probability of the reverse of a removal.
"""

from typing import NamedTuple

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import Floats, Ints, f32, i64
from sctrees._methods.bnpc.model import MISSING
from sctrees._methods.bnpc.tree.histories import HETEROZYGOUS, REFERENCE
from sctrees._methods.bnpc.tree.observations import Observations, clear_counts, count_defaults, find_code
from sctrees._numerics.fast_math import fast_exp, fast_log

_MIN_CANDIDACY = 0.1  # variants below this do not guide the allocation, unless they are the anchor
_MAX_CHILD_LOG_ODDS = 6.0  # so that every allocation of the children can be proposed
_MAX_CELL_LOG_ODDS = 30.0  # against overflow
_MAX_FITTED_CELLS = 200  # EM needs no more to find the variants that go with the anchor


class Allocation(NamedTuple):
    """The state of one proposal. The arrays by cell follow the order of `cells`."""

    cells: Ints  # the cells of the node
    children: Ints  # and its children
    cell_moves: Ints  # [cell]: 1 if it belongs to the new node
    child_moves: Ints  # [child]
    is_fitted_as_moved: Ints  # [cell]: the state of EM
    anchor_call: Ints  # [cell]; 3 if missing
    log_odds: Floats  # [cell]: from the variants other than the anchor
    candidacy: Floats  # [variant]: from 0 to 1, how plausible a change above the new node is
    anchor_weight: Floats  # [variant]
    tally: Ints  # [(moved cells, all cells), 4 * variant + code]
    log_ratio: Floats  # [4 * variant + code]: of the moved cells over the others
    stored_log_ratio: Floats  # the same, less that of the default code
    pseudocounts: Floats  # [genotype, call]: the prior on the calls
    urn: Floats  # [(stays, moves), (calls, all calls, cells)]


@fastmath_kernel
def weigh_anchors(counts: Ints, node: int, n_children: int, genotype: int, allocation: Allocation) -> float:
    """Write each variant's `candidacy` and `anchor_weight` for a change to `genotype` below `node`; return the sum."""
    total = 0.0
    n_variants = len(allocation.candidacy)
    prior = allocation.pseudocounts[REFERENCE]
    false_positive_odds = (prior[1] + prior[2]) / prior[0]
    for j in range(n_variants):
        mutant = counts[node, 4 * j + 1] + counts[node, 4 * j + 2]
        if not mutant:
            allocation.candidacy[j] = 0
            allocation.anchor_weight[j] = 1e-3 / n_variants
            total += allocation.anchor_weight[j]
            continue
        called = max(mutant + counts[node, 4 * j], 1)
        if genotype == HETEROZYGOUS:  # the mutant calls are mostly in this clade, but not all in one child's
            in_one_child = 0
            for child in allocation.children[:n_children]:
                in_one_child = max(in_one_child, counts[child, 4 * j + 1] + counts[child, 4 * j + 2])
            specificity = mutant / max(counts[0, 4 * j + 1] + counts[0, 4 * j + 2], 1)
            candidacy = specificity**2 * (mutant - in_one_child) / (mutant - in_one_child + 2)
            # In a large clade, false positives alone give most variants some calls outside their child.
            excess = ((mutant - in_one_child) / (3 * false_positive_odds * counts[node, 4 * j] + 1e-9)) ** 4
            unexplained = (counts[node, 4 * j] / called) ** 4 * excess / (1 + excess)
        else:
            candidacy = min(2 * mutant / called, 1.0) ** 2
            unexplained = (counts[node, 4 * j + genotype] / called) ** 4
        allocation.candidacy[j] = candidacy
        allocation.anchor_weight[j] = candidacy * (unexplained + 0.002) + 1e-3 / n_variants
        total += allocation.anchor_weight[j]
    return total


@fastmath_kernel
def _fit_log_ratios(allocation: Allocation) -> None:
    """Write the log ratios of the calls' frequencies in the two groups, shrunk by the evidence that they differ."""
    tally = allocation.tally
    log_ratio = allocation.log_ratio
    for j in range(len(allocation.candidacy)):
        first = 4 * j
        log_ratio[first] = log_ratio[first + 1] = log_ratio[first + 2] = 0
        if allocation.candidacy[j] < _MIN_CANDIDACY:
            continue
        n_moved = tally[0, first] + tally[0, first + 1] + tally[0, first + 2]
        n_all = tally[1, first] + tally[1, first + 1] + tally[1, first + 2]
        evidence = 0.0
        for index in range(first, first + 3):
            pooled = (tally[1, index] + 0.1) / (n_all + 0.3)
            stayed = tally[1, index] - tally[0, index]
            log_moved = fast_log(f32((tally[0, index] / pooled + 1) / (n_moved + 1)))
            log_stayed = fast_log(f32((stayed / pooled + 1) / (n_all - n_moved + 1)))
            evidence += tally[0, index] * log_moved + stayed * log_stayed
            log_ratio[index] = log_moved - log_stayed
        for index in range(first, first + 3):
            log_ratio[index] *= evidence**2 / (evidence**2 + 9)


@fastmath_kernel
def _compute_anchor_log_ratio(allocation: Allocation, genotype: int, call: int) -> float:
    if call == MISSING:
        return 0.0
    prior = allocation.pseudocounts
    before = REFERENCE if genotype == HETEROZYGOUS else HETEROZYGOUS
    after_total = prior[genotype, 0] + prior[genotype, 1] + prior[genotype, 2]
    before_total = prior[before, 0] + prior[before, 1] + prior[before, 2]
    return fast_log(f32(prior[genotype, call] * before_total / (prior[before, call] * after_total)))


@fastmath_kernel
def _tally_cells(data: Observations, cells: Ints, is_included: Ints, tally: Ints) -> int:
    """Write the counts of the codes of the included `cells` to `tally`, and return the number of those cells."""
    clear_counts(tally)
    n_included = 0
    for i in range(len(cells)):
        if is_included[i]:
            n_included += 1
            cell = cells[i]
            for index in data.entry[data.indptr[cell] : data.indptr[cell + 1]]:
                tally[index] += 1
    count_defaults(data, n_included, tally)
    return n_included


@fastmath_kernel
def count_moved_cells(data: Observations, allocation: Allocation, n_cells: int, tally: Ints) -> None:
    """Write the counts of the codes of the cells that move to `tally`."""
    _tally_cells(data, allocation.cells[:n_cells], allocation.cell_moves, tally)


@fastmath_kernel
def _score_cells(data: Observations, allocation: Allocation, n_cells: int) -> None:
    """Write `log_odds` of the first `n_cells` cells from `log_ratio`."""
    stored_log_ratio = allocation.stored_log_ratio
    offset = f32(0)
    for j in range(len(data.default)):
        default = allocation.log_ratio[data.default[j]]
        offset += default
        for index in range(4 * j, 4 * j + 4):
            stored_log_ratio[index] = allocation.log_ratio[index] - default
    for i in range(n_cells):
        log_odds = offset
        cell = allocation.cells[i]
        for index in data.entry[data.indptr[cell] : data.indptr[cell + 1]]:
            log_odds += stored_log_ratio[index]
        allocation.log_odds[i] = log_odds


@fastmath_kernel
def fit_allocation(
    data: Observations,
    allocation: Allocation,
    n_cells: int,
    anchor: int,
    genotype: int,
    n_iterations: int,
    bias: float,
    is_centered: bool,
) -> None:
    """Start from the cells that the `anchor` (or `NULL`) supports, and find the variants that agree with it by EM.

    The cells are in random order, and EM uses the first ones. Without iterations, each keeps the log odds `bias`.
    Among thousands of variants, the first fit is so specific to the anchor's few carriers that no other cell would
    join them. If `is_centered`, those that fit better than the average do.
    """
    for i in range(n_cells):
        allocation.anchor_call[i] = find_code(data, allocation.cells[i], anchor) if anchor >= 0 else MISSING
        allocation.log_odds[i] = bias
    for index in range(len(allocation.log_ratio)):
        allocation.log_ratio[index] = 0
    cells = allocation.cells[: min(n_cells, _MAX_FITTED_CELLS)]
    is_moved = allocation.is_fitted_as_moved
    prior_log_odds = 0.0
    for iteration in range(n_iterations):
        if not iteration:
            for i in range(len(cells)):
                is_moved[i] = 1
            _tally_cells(data, cells, is_moved, allocation.tally[1])
        has_changed = not iteration
        for i in range(len(cells)):
            anchor_log_ratio = _compute_anchor_log_ratio(allocation, genotype, i64(allocation.anchor_call[i]))
            moves = prior_log_odds + allocation.log_odds[i] + anchor_log_ratio > 0
            has_changed |= moves != is_moved[i]
            is_moved[i] = moves
        if not has_changed and len(cells) == n_cells:
            break
        n_moved = _tally_cells(data, cells, is_moved, allocation.tally[0])
        prior_log_odds = np.log((n_moved + 1) / (len(cells) - n_moved + 1))
        _fit_log_ratios(allocation)
        for call in range(3):
            allocation.log_ratio[4 * anchor + call] = 0
        _score_cells(data, allocation, len(cells) if iteration < n_iterations - 1 else n_cells)
        if is_centered and not iteration and n_moved < len(cells):
            prior_log_odds = 0.0
            for i in range(len(cells)):
                prior_log_odds -= allocation.log_odds[i] * (1 - is_moved[i]) / (len(cells) - n_moved)
    for call in range(3 if anchor >= 0 else 0):
        allocation.log_ratio[4 * anchor + call] = _compute_anchor_log_ratio(allocation, genotype, call)


@fastmath_kernel
def allocate_cells(
    counts: Ints, allocation: Allocation, n_cells: int, n_children: int, genotype: int, uniform: Floats
) -> float:
    """Return the log probability of `cell_moves` and `child_moves`, which are first sampled unless `uniform` is empty.

    Cells are allocated in turn from Pólya urns (Dahl, 2005), which integrate over the new clone's fraction and over
    the anchor's error rates.
    """
    log_probability = 0.0
    for i in range(n_children):
        child_counts = counts[allocation.children[i]]
        log_odds = f32(0)
        for index in range(len(child_counts)):
            log_odds += f32(child_counts[index]) * allocation.log_ratio[index]
        probability = 1 / (1 + np.exp(-min(max(log_odds, -_MAX_CHILD_LOG_ODDS), _MAX_CHILD_LOG_ODDS)))
        if len(uniform):
            allocation.child_moves[i] = uniform[n_cells + i] < probability
        log_probability += np.log(probability if allocation.child_moves[i] else 1 - probability)
    urn = allocation.urn
    for side in range(2):
        prior = allocation.pseudocounts[genotype if side else REFERENCE if genotype == HETEROZYGOUS else HETEROZYGOUS]
        for call in range(3):
            urn[side, call] = prior[call]
        urn[side, 3] = prior[0] + prior[1] + prior[2]
        urn[side, 4] = 1
    product = 1.0
    for i in range(n_cells):
        call = allocation.anchor_call[i]
        stays = urn[0, 4] * urn[0, call] * urn[1, 3]
        moves = urn[1, 4] * urn[1, call] * urn[0, 3]
        if allocation.log_odds[i]:
            moves *= fast_exp(f32(min(max(allocation.log_odds[i], -_MAX_CELL_LOG_ODDS), _MAX_CELL_LOG_ODDS)))
        if len(uniform):
            allocation.cell_moves[i] = uniform[i] * (stays + moves) < moves
        side = allocation.cell_moves[i]
        product *= (moves if side else stays) / (stays + moves)
        if product < 1e-200:
            log_probability += np.log(product)
            product = 1.0
        urn[side, 4] += 1
        if call < MISSING:
            urn[side, call] += 1
            urn[side, 3] += 1
    return log_probability + np.log(product)

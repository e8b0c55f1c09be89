"""The probability of each history of a variant, given the tree and the cells' nodes.

It depends only on the counts of calls in each clade, since the variant's error rates are integrated out.
"""

from typing import NamedTuple

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import NULL, Floats, Ints, i64
from sctrees._methods.bnpc.model import sample_categorical

REFERENCE, HETEROZYGOUS, HOMOZYGOUS = range(3)
"""The genotypes, and the calls that they give without errors."""
UNUSED = -2
"""The parent of a slot that holds no node."""
MIN_LOG_RATIO = -15.0
"""A history whose log probability is this far below another's is skipped."""
_SOFTPLUS_RESOLUTION = 64  # table entries per unit, which gives an error below 1e-5
_SOFTPLUS = np.log1p(np.exp(-np.arange(16 * _SOFTPLUS_RESOLUTION + 1) / _SOFTPLUS_RESOLUTION))


class Topology(NamedTuple):
    """A tree whose nodes keep their slots while it is edited. Slot 0 is the root, so `stop[0]` counts the nodes."""

    parent: Ints  # [slot]
    order: Ints  # the slots in preorder
    start: Ints  # [slot]: the clade is order[start:stop]
    stop: Ints


class HistoryModel(NamedTuple):
    """What the probability of a history depends on."""

    counts: Ints  # [slot, 4 * variant + code]: in the whole clade
    log_share: Floats  # [slot]: the prior of a gain above the node, about normalized; at the root, of no gain
    log_rising: Floats  # [rate, (errors, correct, all), count]: see `rates.tabulate_log_rising`
    log_false_call: Floats  # [2]: the shares of a homozygote's errors that are heterozygous and opposite
    log_event: Floats  # [variant]: the prior of a loss, and of a loss of heterozygosity; -inf to exclude them
    n_event_kinds: int  # 0; 1 for losses; 2 for losses of heterozygosity too


class Terms(NamedTuple):
    """Buffers for the histories of one variant."""

    log_weight: Floats  # [term]
    history: Ints  # [term, (gain, event, genotype)]: see `sample_histories`


@fastmath_kernel
def update_order(topology: Topology) -> None:
    """Recompute `order`, `start` and `stop` from `parent`, in place."""
    parent, order, start, stop = topology
    for slot in range(len(parent)):
        stop[slot] = 0
        start[slot] = 1
    for slot in range(len(parent)):
        node = slot if parent[slot] != UNUSED else NULL
        while node >= 0:
            stop[node] += 1
            node = parent[node]
    for slot in range(1, len(parent)):  # `order` holds each node's offset from its parent
        if parent[slot] >= 0:
            order[slot] = start[parent[slot]]
            start[parent[slot]] += stop[slot]
    for slot in range(len(parent)):
        start[slot] = 0
        node = slot if parent[slot] != UNUSED else NULL
        while node > 0:
            start[slot] += order[node]
            node = parent[node]
        stop[slot] += start[slot]
    for slot in range(len(parent)):
        if parent[slot] != UNUSED:
            order[start[slot]] = slot


@fastmath_kernel
def _add_logs(first: float, second: float) -> float:
    """Return log(exp(first) + exp(second)) by interpolation, which is several times faster than libm."""
    position = min(abs(first - second) * _SOFTPLUS_RESOLUTION, len(_SOFTPLUS) - 2)
    index = np.uint64(position)
    low = _SOFTPLUS[index]
    return max(first, second) + low + (position - index) * (_SOFTPLUS[index + np.uint64(1)] - low)


@fastmath_kernel
def _score_homozygote(model: HistoryModel, correct: int, heterozygous: int, opposite: int) -> float:
    table = model.log_rising
    errors = heterozygous + opposite
    split = heterozygous * model.log_false_call[0] + opposite * model.log_false_call[1]
    return table[0, 0, errors] + table[0, 1, correct] - table[0, 2, errors + correct] + split


@fastmath_kernel
def _score_heterozygote(model: HistoryModel, zeros: int, ones: int, twos: int) -> float:
    table = model.log_rising
    errors = zeros + twos
    typical = table[1, 0, errors] + table[1, 1, ones] - table[1, 2, errors + ones]
    weak = table[3, 0, errors] + table[3, 1, ones] - table[3, 2, errors + ones]
    return _add_logs(typical, weak) + table[2, 0, twos] + table[2, 1, zeros] - table[2, 2, errors]


@fastmath_kernel
def _append_term(terms: Terms, n_terms: int, log_weight: float, gain: int, event: int, genotype: int) -> int:
    terms.log_weight[n_terms] = log_weight
    terms.history[n_terms, 0] = gain
    terms.history[n_terms, 1] = event
    terms.history[n_terms, 2] = genotype
    return n_terms + 1


@fastmath_kernel
def _split_counts(counts: Ints, j: int, gain: int) -> tuple[int, int, int, int, int, int]:
    """Return the numbers of each call among the carriers of variant `j`, and among the other cells."""
    zeros = counts[gain, 4 * j] * (gain > 0)
    ones = counts[gain, 4 * j + 1] * (gain > 0)
    twos = counts[gain, 4 * j + 2] * (gain > 0)
    return zeros, ones, twos, counts[0, 4 * j] - zeros, counts[0, 4 * j + 1] - ones, counts[0, 4 * j + 2] - twos


@fastmath_kernel
def sum_histories(
    model: HistoryModel, topology: Topology, terms: Terms, j: int, focus: int, excluded: int, best: float
) -> tuple[float, int]:
    """Return the log of the summed weights of the histories of variant `j`, and how many were written to `terms`.

    Unless `focus` is `NULL`, only those with a change above that node are summed. Those with a change above
    `excluded`, and those that are negligible beside the log weight `best`, are skipped.
    """
    counts = model.counts
    n_terms = i64(0)
    maximum = -np.inf
    has_events = model.log_event[j] > -np.inf
    index = i64(0) if focus < 0 else topology.start[focus]
    while 0 <= index < topology.stop[0]:
        gain = topology.order[index]
        index = index + 1 if focus < 0 else topology.start[topology.parent[gain]] if gain and has_events else NULL
        zeros, ones, twos, other_zeros, other_ones, other_twos = _split_counts(counts, j, gain)
        # The calls outside the clade bound the weight of every history with a gain at this node or below it.
        outside = _score_homozygote(model, other_zeros, other_ones, other_twos)
        if focus < 0 and gain > 0 and outside < max(best, maximum) + MIN_LOG_RATIO:
            index = topology.stop[gain]
        bound = model.log_share[gain] + outside
        if gain == excluded or bound < max(best, maximum) + MIN_LOG_RATIO:
            continue
        is_free = focus < 0 or gain == focus
        if is_free:
            weight = bound + _score_heterozygote(model, zeros, ones, twos)
            maximum = max(maximum, weight)
            n_terms = _append_term(terms, n_terms, weight, gain, i64(0), i64(0))
        if gain == 0 or not has_events:
            continue
        event_index = topology.start[gain if is_free else focus]
        event_stop = topology.stop[gain] if is_free else event_index + 1
        while event_index < event_stop:
            event = topology.order[event_index]
            event_index += 1
            if event == excluded:
                continue
            zeros_below = i64(counts[event, 4 * j])
            ones_below = i64(counts[event, 4 * j + 1])
            twos_below = i64(counts[event, 4 * j + 2])
            between = model.log_event[j] + _score_heterozygote(
                model, zeros - zeros_below, ones - ones_below, twos - twos_below
            )
            if bound + between < max(best, maximum) + MIN_LOG_RATIO:  # likewise for the events below
                event_index = topology.stop[event]
                continue
            if event != gain:
                absent = _score_homozygote(
                    model, other_zeros + zeros_below, other_ones + ones_below, other_twos + twos_below
                )
                weight = model.log_share[gain] + between + absent
                maximum = max(maximum, weight)
                n_terms = _append_term(terms, n_terms, weight, gain, event, i64(REFERENCE))
            if model.n_event_kinds == 2:
                weight = bound + between + _score_homozygote(model, twos_below, ones_below, zeros_below)
                maximum = max(maximum, weight)
                n_terms = _append_term(terms, n_terms, weight, gain, event, i64(HOMOZYGOUS))
    if maximum < best + MIN_LOG_RATIO:
        return -np.inf, i64(0)
    total = 0.0
    for term in range(n_terms):
        if terms.log_weight[term] > maximum + MIN_LOG_RATIO:
            total += np.exp(terms.log_weight[term] - maximum)
    return maximum + np.log(total), n_terms


@fastmath_kernel
def sample_histories(
    model: HistoryModel, topology: Topology, terms: Terms, uniform: Floats, history: Ints, evidence: Floats
) -> None:
    """Sample each variant's `history` (n_variants, 3), and write the log of its summed weights to `evidence`.

    A history is the node of the gain, the node of a later event, and the genotype after that event. Node 0 stands for
    none. The histories on entry only speed this up.
    """
    for j in range(len(history)):
        gain = history[j, 0] if topology.parent[history[j, 0]] != UNUSED else 0
        zeros, ones, twos, other_zeros, other_ones, other_twos = _split_counts(model.counts, j, gain)
        known = _score_homozygote(model, other_zeros, other_ones, other_twos) + model.log_share[gain]
        known += _score_heterozygote(model, zeros, ones, twos)
        evidence[j], n_terms = sum_histories(model, topology, terms, j, i64(NULL), i64(NULL), known)
        weight = terms.log_weight[:n_terms]
        for term in range(n_terms):
            weight[term] = np.exp(weight[term] - evidence[j]) if weight[term] > evidence[j] + MIN_LOG_RATIO else 0.0
        term = sample_categorical(weight, uniform[j])
        for field in range(3):
            history[j, field] = terms.history[term, field]

"""The Gibbs update of each cell's node, in time proportional to its stored calls."""

from typing import NamedTuple

import numpy as np

from sctrees._base.jit import fastmath_kernel, kernel
from sctrees._base.types import NULL, Floats, Ints, f32, i64
from sctrees._methods.bnpc.model import MISSING, sample_categorical
from sctrees._methods.bnpc.tree.observations import Observations, count_clades
from sctrees._numerics.fast_math import fast_exp, fast_log

_MIN_LOG_WEIGHT = -20.0  # relative to the best node; a node below this is not sampled


class _Sweep(NamedTuple):
    """What is constant during one pass over the cells."""

    parent: Ints  # [node]
    history: Ints  # [variant, (gain, event, genotype after the event)]
    genotype: Ints  # [node, variant]; only with read counts
    emission: Floats  # [variant, genotype, call]
    changed_node: Ints  # [(gain, event), entry]
    log_ratio: Floats  # see `_tabulate_ratios`
    initial: Floats  # [node]: the log ratios of a cell that stores no entry
    has_events: bool


@fastmath_kernel
def _tabulate_ratios(data: Observations, history: Ints, emission: Floats, log_ratio: Floats, initial: Floats) -> None:
    """Write each entry's log-likelihood as normal and its log ratios for the gain and the event, less the default's.

    `log_ratio` is (3, 4 n_variants). The defaults' terms are added to their nodes in `initial`.
    """
    for j in range(len(history)):
        for call in range(3):
            absent = fast_log(f32(emission[j, 0, call]))
            present = fast_log(f32(emission[j, 1, call]))
            log_ratio[0, 4 * j + call] = absent
            if history[j, 0]:
                log_ratio[1, 4 * j + call] = present - absent
            if history[j, 1]:
                log_ratio[2, 4 * j + call] = fast_log(f32(emission[j, history[j, 2], call])) - present
        for kind in range(3):
            default = log_ratio[kind, data.default[j]]
            initial[history[j, kind - 1] if kind else 0] += default
            for code in range(MISSING + 1):
                log_ratio[kind, 4 * j + code] -= default


@fastmath_kernel
def _score_gains(entries: Ints, gain: Ints, absent: Floats, log_ratio: Floats, score: Floats) -> None:
    """Add the log ratio of each call to its variant's node of gain, and the baseline to the root."""
    baseline = f32(0)
    for index in entries:
        baseline += absent[index]
        score[gain[index]] += log_ratio[index]
    score[0] += baseline


@fastmath_kernel
def _score_events(entries: Ints, event: Ints, log_ratio: Floats, score: Floats) -> None:
    for index in entries:
        if event[index]:
            score[event[index]] += log_ratio[index]


@fastmath_kernel
def score_reads(likelihood: Floats, i: int, emission: Floats, j: int, genotype: int) -> float:
    """Return the log-likelihood of row `i` of `likelihood` under a `genotype` of variant `j`."""
    total = 0.0
    for call in range(3):
        total += likelihood[i, call] * emission[j, genotype, call]
    return fast_log(f32(total))


@fastmath_kernel
def _score_histories(entries: Ints, likelihood: Floats, history: Ints, emission: Floats, score: Floats) -> None:
    """Add the log-likelihood ratio of each change to its node, with the latent calls summed out."""
    for i in range(len(entries)):
        j = entries[i] >> 2
        absent = score_reads(likelihood, i, emission, j, i64(0))
        score[0] += absent
        if history[j, 0]:
            present = score_reads(likelihood, i, emission, j, i64(1))
            score[history[j, 0]] += present - absent
            if history[j, 1]:
                score[history[j, 1]] += score_reads(likelihood, i, emission, j, history[j, 2]) - present


@fastmath_kernel
def _sample_node(score: Floats, parent: Ints, weight: Floats, log_doublet: float, uniform: float) -> int:
    """Sample a node from the log ratios `score` (n_nodes + 1,), which are overwritten, and the prior `weight`.

    The last of each stands for a doublet, for which `NULL` is returned.
    """
    n_nodes = len(parent)
    score[n_nodes] = log_doublet
    maximum = max(score[0], score[n_nodes])
    for node in range(1, n_nodes):
        score[node] += score[np.uint64(parent[node])]
        maximum = max(maximum, score[node])
    total = f32(0)
    for node in range(len(score)):
        relative = score[node] - maximum
        score[node] = weight[node] * fast_exp(relative) * f32(relative > f32(_MIN_LOG_WEIGHT))
        total += score[node]
    node = sample_categorical(score, uniform * total)
    return node if node < n_nodes else NULL


@fastmath_kernel
def _sample_calls(entries: Ints, likelihood: Floats, genotype: Ints, emission: Floats, uniform: Floats) -> None:
    """Sample the latent calls of one cell, whose `genotype` is (n_variants,), into `entries`."""
    for i in range(len(entries)):
        j = entries[i] >> 2
        zero = likelihood[i, 0] * emission[j, genotype[j], 0]
        one = likelihood[i, 1] * emission[j, genotype[j], 1]
        target = uniform[i] * (zero + one + likelihood[i, 2] * emission[j, genotype[j], 2])
        entries[i] = 4 * j + (target >= zero) + (target >= zero + one)


@fastmath_kernel
def _sample_labels(
    data: Observations,
    sweep: _Sweep,
    log_doublet: Floats,
    uniform: Floats,
    score: Floats,
    weight: Floats,
    size: Ints,
    label: Ints,
) -> None:
    """Sample `label` in place, with the nodes' `size` and prior `weight`. `uniform` covers the cells and the reads."""
    n_nodes = len(sweep.parent)
    has_reads = len(data.read_likelihood) > 0
    for cell in range(len(label)):
        size[label[cell]] -= 1
        weight[label[cell]] -= 1
        weight[n_nodes] = len(label) - 1 - size[n_nodes] + n_nodes
        for node in range(n_nodes):
            score[node] = sweep.initial[node]
        start = data.indptr[cell]
        entries = data.entry[start : data.indptr[cell + 1]]
        reads = data.read_likelihood[start:]
        if has_reads:
            _score_histories(entries, reads, sweep.history, sweep.emission, score)
        else:
            _score_gains(entries, sweep.changed_node[0], sweep.log_ratio[0], sweep.log_ratio[1], score)
            if sweep.has_events:
                _score_events(entries, sweep.changed_node[1], sweep.log_ratio[2], score)
        node = _sample_node(score, sweep.parent, weight, log_doublet[cell], uniform[cell])
        label[cell] = node
        size[node] += 1
        weight[node] += 1
        if has_reads and node >= 0:
            _sample_calls(entries, reads, sweep.genotype[node], sweep.emission, uniform[len(label) + start :])


@kernel
def compute_genotypes(parent: Ints, history: Ints) -> Ints:
    """Return each node's genotype, int8 (n_nodes, n_variants). Parents must precede their children."""
    genotype = np.zeros((len(parent), len(history)), np.int8)
    for j in range(len(history)):
        genotype[history[j, 0], j] += history[j, 0] > 0
        genotype[history[j, 1], j] += (history[j, 2] - 1) * (history[j, 1] > 0)
    for node in range(1, len(parent)):
        for j in range(len(history)):
            genotype[node, j] += genotype[parent[node], j]
    return genotype


@kernel
def sweep_cells(
    data: Observations,
    parent: Ints,
    history: Ints,
    emission: Floats,
    log_doublet: Floats,
    label: Ints,
    counts: Ints,
    rng: np.random.Generator,
) -> None:
    """Sample each cell's `label` in turn, and with read counts its latent calls, in place; then write `counts`.

    `emission` is P(call | genotype), (n_variants, 3, 3). `log_doublet` is each cell's fixed log weight as a doublet.
    """
    n_nodes = len(parent)
    n_variants = len(history)
    has_reads = len(data.read_likelihood) > 0
    genotype = compute_genotypes(parent, history[: n_variants * has_reads])
    changed_node = np.zeros((2, 4 * n_variants), np.uint16)
    has_events = False
    for index in range(4 * n_variants):
        changed_node[0, index] = history[index >> 2, 0]
        changed_node[1, index] = history[index >> 2, 1]
        has_events |= history[index >> 2, 1] > 0
    log_ratio = np.zeros((3, 4 * n_variants), np.float32)
    initial = np.zeros(n_nodes + 1)
    _tabulate_ratios(data, history, emission, log_ratio, initial)
    size = np.zeros(n_nodes + 1, np.int64)  # the last counts the doublets
    for node in label:
        size[node] += 1
    weight = np.zeros(n_nodes + 1, np.float32)
    for node in range(n_nodes):
        weight[node] = size[node] + 1
    uniform = np.zeros(len(label) + len(data.read_likelihood))
    for index in range(len(uniform)):
        uniform[index] = rng.random()
    score = np.zeros(n_nodes + 1, np.float32)
    sweep = _Sweep(parent, history, genotype, emission, changed_node, log_ratio, initial, has_events)
    _sample_labels(data, sweep, log_doublet, uniform, score, weight, size, label)
    count_clades(data, label, parent, size, counts)

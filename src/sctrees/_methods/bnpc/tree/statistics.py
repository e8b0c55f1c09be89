"""The counts and the traced quantities of one state."""

from math import lgamma

import numpy as np

from sctrees._base.jit import kernel
from sctrees._base.types import Floats, Ints, f32
from sctrees._methods.bnpc.tree.histories import HETEROZYGOUS, REFERENCE
from sctrees._numerics.fast_math import fast_log

TRACE_NAMES = ("log_likelihood", "n_clones", "false_negative", "false_positive", "n_losses")
MIN_CLONE_CELLS = 3
"""Fewer cells cannot be told from a shared artifact, such as a doublet or a well of poor quality."""


@kernel
def count_calls_by_genotype(counts: Ints, history: Ints) -> Floats:
    """Return the counts of calls, float32 (genotype, variant, call), from the `counts` of each clade."""
    calls = np.zeros((3, len(history), 3), np.float32)
    for j in range(len(history)):
        for call in range(3):
            gained = counts[history[j, 0], 4 * j + call] * (history[j, 0] > 0)
            changed = counts[history[j, 1], 4 * j + call] * (history[j, 1] > 0)
            calls[REFERENCE, j, call] = counts[0, 4 * j + call] - gained
            calls[HETEROZYGOUS, j, call] = gained - changed
            calls[history[j, 2], j, call] += changed
    return calls


@kernel
def compute_statistics(
    parent: Ints, label: Ints, history: Ints, calls: Floats, emission: Floats, log_doublet: Floats, trace: Floats
) -> float:
    """Write the quantities of `TRACE_NAMES` to `trace`, and return the log probability of `label` given the tree.

    The rates are averaged over the variants, weighted by the calls to which they apply.
    """
    size = np.zeros(len(parent), np.int64)
    log_likelihood = 0.0
    n_singlets = 0
    for cell in range(len(label)):
        if label[cell] < 0:
            log_likelihood += log_doublet[cell]
        else:
            size[label[cell]] += 1
            n_singlets += 1
    log_prior = log_likelihood + lgamma(len(parent) + 0.0) - lgamma(n_singlets + len(parent) + 0.0)
    for count in size:
        log_prior += lgamma(count + 1.0)

    n_changes = np.zeros(len(parent), np.int64)
    sums = np.zeros((2, 2))  # [genotype, (errors, calls)]
    for j in range(len(history)):
        n_changes[history[j, 0]] += 1
        n_changes[history[j, 1]] += 1
        trace[4] += history[j, 1] > 0
        for genotype in range(3):
            weight = 1.0
            for call in range(3):
                log_likelihood += calls[genotype, j, call] * fast_log(f32(emission[j, genotype, call]))
                weight += calls[genotype, j, call]
            if genotype <= HETEROZYGOUS:  # relative to the first variant, so that a fixed rate stays exactly constant
                sums[genotype, 0] += weight * (emission[j, genotype, 0] - emission[0, genotype, 0])
                sums[genotype, 1] += weight
    for node in range(len(parent) - 1, -1, -1):
        if node and not n_changes[node]:
            size[parent[node]] += size[node]
        else:
            trace[1] += size[node] >= MIN_CLONE_CELLS
    trace[0] = log_likelihood
    trace[2] = emission[0, HETEROZYGOUS, 0] + sums[HETEROZYGOUS, 0] / sums[HETEROZYGOUS, 1]
    trace[3] = 1 - emission[0, REFERENCE, 0] - sums[REFERENCE, 0] / sums[REFERENCE, 1]
    return log_prior

"""One MCMC chain, advanced in short segments that do not modify their arguments."""

from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from math import lgamma, log
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from sctrees._base.types import NULL, Floats, Ints
from sctrees._methods.bnpc.gibbs import Clones, draw_genotypes, run_gibbs_sweep
from sctrees._methods.bnpc.mcmc import Sampler, Segment
from sctrees._methods.bnpc.model import Calls, Model, ProbabilityTables, count_clone_calls
from sctrees._methods.bnpc.parameters import (
    Parameters,
    compute_log_hyperprior,
    initialize_parameters,
    update_parameters,
)
from sctrees._methods.bnpc.split_merge import run_split_merge

TRACE_NAMES = ("log_likelihood", "n_clones", "false_negative", "false_positive", "concentration")
WARM_UP_STEPS = 20
"""The initial steps, which only search for a good state and need not leave the posterior invariant."""
_ANCESTOR_STEPS = (12, 16)  # warm-up steps that propose ancestral clones: after the main clones have formed
_MAX_PAIRED_CLONES = 300  # the largest clones, whose pairs are intersected; bounds the quadratic cost
_MAX_SPLIT_MERGE_ATTEMPTS = 400  # per step; bounds the cost when there are many clones


@dataclass(frozen=True)
class Chain:
    """The state after `step` steps."""

    clones: Clones
    parameters: Parameters
    rng: np.random.Generator
    step: int = 0
    n_attempts: int = 0


class Sample(NamedTuple):
    """A sampled state, in which clones with the same genotype are merged."""

    step: int
    label: Ints  # [cell]
    genotype: Floats  # [clone, mutation]: the posterior mean of theta, given the cells
    parameters: Parameters
    log_likelihood: float
    log_posterior: float


def build_sampler(calls: Calls, model: Model, n_chains: int, rng: np.random.Generator) -> Sampler[Chain, Sample]:
    """Start the chains, whose initial numbers of clones range from 2 sqrt(n_cells) down to 1."""
    n_cells, n_mutations = calls.by_cell.shape
    initial_clone_counts = np.geomspace(min(2 * n_cells**0.5, n_cells, 200), 1, n_chains).astype(int)
    chains = [
        start_chain(calls, model, n, chain_rng)
        for n, chain_rng in zip(initial_clone_counts, rng.spawn(n_chains), strict=True)
    ]
    cost_per_step = n_cells * (n_mutations + 100) * (8 if model.paper_prior else 1)
    segment_steps = int(np.clip(2e8 // cost_per_step, 1, 30))
    min_steps = 300 if cost_per_step < 200_000 else 120
    return Sampler(partial(advance_chain, model), calls, chains, TRACE_NAMES, segment_steps, min_steps)


def start_chain(calls: Calls, model: Model, n_initial_clones: int, rng: np.random.Generator) -> Chain:
    """Start `n_initial_clones` clones from one random cell each. The first sweep assigns the other cells."""
    n_cells, n_mutations = calls.by_cell.shape
    label = np.full(n_cells, NULL, np.int32)
    label[rng.choice(n_cells, n_initial_clones, replace=False)] = np.arange(n_initial_clones)
    genotype = np.zeros((n_initial_clones, n_mutations), np.int8)
    clones = Clones(label, np.ones(n_initial_clones, np.int64), count_clone_calls(calls.by_cell, label), genotype)
    parameters = initialize_parameters(calls, model, rng)
    draw_genotypes(clones, parameters.tables, rng)
    return Chain(clones, parameters, rng)


def advance_chain(model: Model, calls: Calls, n_steps: int, thin: int, chain: Chain) -> Segment[Chain, Sample]:
    """Run `n_steps` steps, and record a sample at every `thin`-th step and at the last."""
    clones = chain.clones
    parameters = chain.parameters
    n_attempts = chain.n_attempts
    rng = deepcopy(chain.rng)
    trace = []
    samples = []
    last_step = chain.step + n_steps
    for step in range(chain.step + 1, last_step + 1):
        tables = parameters.tables
        concentration = parameters.concentration
        in_warm_up = step <= WARM_UP_STEPS
        move = _sweep_with_ancestors if step in _ANCESTOR_STEPS else run_gibbs_sweep
        clones = move(calls, clones, tables, concentration, rng)
        if in_warm_up:
            n_attempts = min(
                (1 + (step < WARM_UP_STEPS)) * int(np.count_nonzero(clones.size)) + 10, _MAX_SPLIT_MERGE_ATTEMPTS
            )
        clones = run_split_merge(calls, clones, tables, concentration, n_attempts, rng).compact_clusters()
        level_counts = draw_genotypes(clones, tables, rng)
        if step > WARM_UP_STEPS // 4:  # earlier, differences between clones would be fitted as errors
            parameters = update_parameters(
                parameters, level_counts, len(clones.label), model, rng, in_warm_up=in_warm_up
            )
        log_likelihood = float((level_counts[:, :2] * parameters.tables.log_call).sum())
        index_by_genotype: dict[bytes, int] = {}
        merged_index = [
            index_by_genotype.setdefault(genotype.tobytes(), len(index_by_genotype)) for genotype in clones.genotype
        ]
        rates = parameters.false_negative.mean, parameters.false_positive.mean
        trace.append((log_likelihood, len(index_by_genotype), *rates, parameters.concentration))
        if step % thin == 0 or step == last_step:
            samples.append(_build_sample(step, clones, np.array(merged_index), parameters, model, log_likelihood))
    return Segment(Chain(clones, parameters, rng, last_step, n_attempts), np.array(trace), samples)


def _sweep_with_ancestors(
    calls: Calls, clones: Clones, tables: ProbabilityTables, concentration: float, rng: np.random.Generator
) -> Clones:
    """Run a Gibbs sweep with additional clones whose genotypes are the intersections of two existing ones.

    An ancestor's cells can be distributed over its descendants, a few in each, where no split move separates them.
    """
    n_clones = len(clones.size)
    max_level = len(tables.call) - 1
    bits = np.packbits(2 * clones.genotype > max_level, axis=1)
    largest = bits[np.argsort(-clones.size, kind="stable")[:_MAX_PAIRED_CLONES]]
    intersections = Counter(
        row.tobytes() for k, genotype_bits in enumerate(largest) for row in genotype_bits & largest[:k]
    )
    known = {row.tobytes() for row in bits}
    ancestors = [row for row, _ in intersections.most_common() if row not in known][:n_clones]
    clones = clones.compact_clusters(n_spare=len(ancestors))
    for k, row in enumerate(ancestors, n_clones):
        clones.genotype[k] = max_level * np.unpackbits(np.frombuffer(row, np.uint8), count=len(calls.by_mutation))
    clones.size[n_clones:] = len(clones.label) // n_clones  # pseudocounts, for this sweep only
    clones = run_gibbs_sweep(calls, clones, tables, concentration, rng)
    return clones._replace(size=np.bincount(clones.label, minlength=len(clones.size)))


def _build_sample(
    step: int, clones: Clones, merged_index: Ints, parameters: Parameters, model: Model, log_likelihood: float
) -> Sample:
    n_cells = len(clones.label)
    concentration = parameters.concentration
    counts = np.zeros_like(clones.counts[: merged_index.max() + 1])
    for clone, index in enumerate(merged_index):
        counts[index] += clones.counts[clone]
    log_joint_values = parameters.tables.compute_log_joint(counts)
    maximum = log_joint_values.max(axis=1)
    weight = np.exp(np.maximum(log_joint_values - maximum[:, None], -50))
    total = weight.sum(axis=1)
    log_posterior = (
        (maximum + np.log(total)).sum()
        + len(counts) * log(concentration)
        + gammaln(np.bincount(merged_index, clones.size)).sum()
        + lgamma(concentration)
        - lgamma(concentration + n_cells)
        + compute_log_hyperprior(parameters, model, n_cells)
    )
    label = merged_index.astype(np.min_scalar_type(len(counts)))[clones.label]
    genotype = (parameters.theta @ weight / total).astype(np.float32)
    # `replace` drops the cached tables.
    return Sample(step, label, genotype, replace(parameters), log_likelihood, float(log_posterior))

"""One MCMC chain of the tree model, advanced in short segments that do not modify their arguments."""

from copy import deepcopy
from dataclasses import dataclass, replace
from math import log
from typing import NamedTuple, Self

import numpy as np

from sctrees._base.types import NULL, Bools, Floats, Ints
from sctrees._methods.bnpc.mcmc import Segment
from sctrees._methods.bnpc.tree.allocation import Allocation
from sctrees._methods.bnpc.tree.cells import compute_genotypes, sweep_cells
from sctrees._methods.bnpc.tree.histories import (
    HETEROZYGOUS,
    UNUSED,
    HistoryModel,
    Terms,
    Topology,
    sample_histories,
    update_order,
)
from sctrees._methods.bnpc.tree.moves import Evidence, MoveOptions, propose_moves
from sctrees._methods.bnpc.tree.observations import Observations, count_clades
from sctrees._methods.bnpc.tree.rates import (
    RatePriors,
    get_opposite_share,
    sample_emission,
    tabulate_log_rising,
    update_priors,
)
from sctrees._methods.bnpc.tree.statistics import TRACE_NAMES, compute_statistics, count_calls_by_genotype

NODE_PRIOR = np.exp(-2)
"""The prior factor of a node. The number of trees grows by e with each, so their size has a geometric prior."""
_EM_PROBABILITY = {False: 0.3, True: 0.8}  # by `is_search`: that a birth is also guided by other variants than one
_MIN_EVENT_CANDIDATES = (30, 0.1)  # the number and the fraction of variants that may get a new event in one step
_MAX_PSEUDOCOUNTS = 1000  # of the proposal's urns


class Target(NamedTuple):
    """The posterior that a chain samples."""

    data: Observations
    log_doublet: Floats  # [cell]: the fixed log weight of the cell as a doublet, which leaves it out of the tree
    germline_calls: Ints  # [variant, call]: of heterozygous germline variants, which inform the dropout
    concentration: float
    max_nodes: int
    excludes_events: Bools | bool = False  # [variant]: it is never lost, and never becomes homozygous

    @property
    def log_event_prior(self) -> float:
        """The log prior of a loss: well below that of an ancestor without cells, about 1 / n_cells."""
        n_cells = len(self.log_doublet)
        return -log(n_cells * (n_cells + self.data.n_variants))


class StepOptions(NamedTuple):
    """What a step does. Only the defaults leave the posterior invariant."""

    n_attempts: int
    is_search: bool = False  # also propose nodes where variants fit badly, which breaks detailed balance
    allows_events: bool = True
    learns_priors: bool = True


@dataclass(frozen=True)
class State:
    """A tree in preorder, with the cells and the variants on it."""

    parent: Ints  # [node]
    label: Ints  # [cell]; NULL for a doublet
    history: Ints  # [variant, (gain, event, genotype after the event)]; node 0 stands for none
    priors: RatePriors
    calls: Floats  # [genotype, variant, call]: the counts, or their means, that determine the error rates
    step: int = 0
    log_likelihood: float = -np.inf
    log_posterior: float = -np.inf

    def compute_genotypes(self) -> Ints:
        """Return each node's genotype, int8 (n_nodes, n_variants)."""
        return compute_genotypes(self.parent, self.history)

    def count_cells(self) -> Ints:
        """Return the number of cells at each node."""
        return np.bincount(self.label + 1, minlength=len(self.parent) + 1)[1:]

    def count_changes(self) -> Ints:
        """Return the number of changes above each node."""
        return np.r_[0, np.bincount(self.history[:, :2].ravel(), minlength=len(self.parent))[1:]]

    def contract_edges(self, is_kept: Bools) -> Self:
        """Merge each node that is not kept into its parent, with its cells and changes. The root is kept."""
        new_index = np.cumsum(np.r_[False, is_kept[1:]])
        for node in np.flatnonzero(~is_kept[1:]) + 1:
            new_index[node] = new_index[self.parent[node]]
        history = np.c_[new_index[self.history[:, :2]], self.history[:, 2]]
        history[~is_kept[self.history[:, 1]] | (history[:, 0] == 0), 1:] = 0
        parent = np.r_[NULL, new_index[self.parent[1:][is_kept[1:]]]]
        return replace(self, parent=parent, label=np.r_[new_index, NULL][self.label].astype(np.int32), history=history)


class Chain(NamedTuple):
    """A state with its random numbers."""

    state: State
    rng: np.random.Generator


def start_at_root(data: Observations, priors: RatePriors) -> State:
    """Return the state in which all cells are normal."""
    calls = np.zeros((3, data.n_variants, 3), np.float32)
    label = np.zeros(len(data.indptr) - 1, np.int32)
    return State(np.array([NULL]), label, np.zeros((data.n_variants, 3), np.int64), priors, calls)


def advance_chain(options: StepOptions, target: Target, n_steps: int, thin: int, chain: Chain) -> Segment[Chain, State]:
    """Run `n_steps` steps, and record a sample at every `thin`-th step and at the last.

    A step samples the error rates, the cells' nodes, the tree with the histories, and the priors of the rates.
    """
    state = chain.state
    rng = deepcopy(chain.rng)
    if len(target.data.read_likelihood):  # each step samples the latent calls anew
        target = target._replace(data=target.data._replace(entry=target.data.entry.copy()))
    germline_calls = (target.germline_calls * (np.arange(3) == HETEROZYGOUS)[:, None, None]).astype(np.float32)
    max_count = max(len(state.label), int(target.germline_calls.sum(axis=1).max(initial=0)))
    table = tabulate_log_rising(state.priors, max_count)
    emission = sample_emission(state.priors, table, state.calls, True, rng)
    trace = np.zeros((n_steps, len(TRACE_NAMES)))
    samples = []
    for index, row in enumerate(trace):
        label = state.label.copy()
        counts = _create_counts(target, state, options.n_attempts)
        sweep_cells(target.data, state.parent, state.history, emission, target.log_doublet, label, counts, rng)
        state = _update_tree(target, state, label, counts, table, options, rng)
        priors = state.priors
        if options.learns_priors:
            priors = priors._replace(mean=priors.mean.copy(), shape=priors.shape.copy())
            update_priors(priors, table, np.concatenate([state.calls, germline_calls], axis=1), rng)
            table = tabulate_log_rising(priors, max_count)
        emission = sample_emission(priors, table, state.calls, True, rng)
        log_posterior = state.log_posterior + compute_statistics(
            state.parent, state.label, state.history, state.calls, emission, target.log_doublet, row
        )
        state = replace(state, priors=priors, log_likelihood=float(row[0]), log_posterior=log_posterior)
        if state.step % thin == 0 or index == n_steps - 1:
            samples.append(state)
    return Segment(Chain(state, rng), trace, samples)


def fit_histories(target: Target, state: State, options: StepOptions, rng: np.random.Generator) -> State:
    """Sample the histories for the tree and the cells of `state`."""
    counts = _create_counts(target, state, 0)
    count_clades(target.data, state.label, state.parent, state.count_cells(), counts)
    table = tabulate_log_rising(state.priors, len(state.label))
    for _ in range(2):  # the first gives the edges' shares
        state = _update_tree(target, state, state.label, counts, table, options._replace(n_attempts=0), rng)
    return state


def _create_counts(target: Target, state: State, n_attempts: int) -> Ints:
    """Return a buffer for the counts of each clade, with an unused slot for each attempt at a birth."""
    n_slots = min(len(state.parent) + n_attempts, max(target.max_nodes, len(state.parent)))
    return np.empty((n_slots, 4 * target.data.n_variants), np.int32)


def _update_tree(
    target: Target,
    state: State,
    label: Ints,
    counts: Ints,
    table: Floats,
    options: StepOptions,
    rng: np.random.Generator,
) -> State:
    """Sample the tree and the histories, given the cells' `label` and their `counts`, which are overwritten.

    The result's `log_posterior` lacks the prior of the labels.
    """
    data = target.data
    n_nodes = len(state.parent)
    n_slots = len(counts)
    log_share = np.zeros(n_slots)
    share = rng.standard_gamma(1 + np.bincount(state.history[:, 0], minlength=n_nodes))
    log_share[:n_nodes] = np.log(share / share.sum())
    opposite = get_opposite_share(state.priors)
    model = HistoryModel(
        counts,
        log_share,
        table,
        np.log([1 - opposite, opposite]),
        _draw_event_priors(target, state, options, rng),
        options.allows_events * (1 + data.has_zygosity),
    )
    topology = Topology(*np.full((4, n_slots), UNUSED))
    topology.parent[:n_nodes] = state.parent
    update_order(topology)
    terms = Terms(np.empty(n_slots * (n_slots + 2)), np.empty((n_slots * (n_slots + 2), 3), np.int64))
    evidence = Evidence(*np.empty((4, data.n_variants)))
    history = state.history.copy()
    sample_histories(model, topology, terms, rng.random(data.n_variants), history, evidence.current)
    log_node_prior = log(NODE_PRIOR * target.concentration)
    if options.n_attempts:
        allocation = _create_allocation(len(label), n_slots, data.n_variants, state.priors)
        birth_nodes = np.full(options.n_attempts, NULL)
        if options.is_search:
            weight = _weigh_misfit(counts[:n_nodes], state.parent, history, state.priors)
            birth_nodes[::2] = rng.choice(n_nodes, len(birth_nodes[::2]), p=weight / weight.sum())
        moves = MoveOptions(log_node_prior, target.max_nodes, birth_nodes, _EM_PROBABILITY[options.is_search])
        propose_moves(data, label, model, topology, terms, evidence, allocation, moves, rng)
        sample_histories(model, topology, terms, rng.random(data.n_variants), history, evidence.current)

    calls = count_calls_by_genotype(counts, history)
    nodes = topology.order[: topology.stop[0]]
    new_index = np.append(topology.start, NULL)
    history[:, :2] = new_index[history[:, :2]]
    label = new_index.astype(np.int32)[label]
    log_posterior = (
        evidence.current.sum() - data.n_variants * log(np.exp(log_share[nodes]).sum()) + len(nodes) * log_node_prior
    )
    parent = new_index[topology.parent[nodes]]
    return State(parent, label, history, state.priors, calls, state.step + 1, log_posterior=float(log_posterior))


def _draw_event_priors(target: Target, state: State, options: StepOptions, rng: np.random.Generator) -> Floats:
    """Return each variant's log prior of an event, given an auxiliary variable that excludes events for most.

    Summing over events takes most of a step's time. A variant with an event is always a candidate, and another with
    probability p, so that among the candidates the odds of an event are 1 / p times their prior.
    """
    n_variants = target.data.n_variants
    fraction = 1 if options.is_search else min(max(_MIN_EVENT_CANDIDATES[0] / n_variants, _MIN_EVENT_CANDIDATES[1]), 1)
    is_candidate = (state.history[:, 1] > 0) | (rng.random(n_variants) < fraction)
    is_candidate &= np.logical_not(target.excludes_events) & options.allows_events
    return np.where(is_candidate, target.log_event_prior - log(fraction), -np.inf)


def _weigh_misfit(counts: Ints, parent: Ints, history: Ints, priors: RatePriors) -> Floats:
    """Return how much each node's variants suggest a further clone below it: by too many errors, or by losses."""
    calls = count_calls_by_genotype(counts, history)
    expected = calls.sum(axis=2) * (1 - priors.compute_mean_emission().diagonal())[:, None]
    errors = calls.sum(axis=2) - calls.diagonal(axis1=0, axis2=2).T
    stray, dropped = (((errors - expected) / np.sqrt(expected + 1) - 1).clip(0, 3) ** 2)[:2]
    mutant = counts[:, 1::4] + counts[:, 2::4]
    deepest = len(parent) - 1 - (4 * mutant >= 3 * mutant[0])[::-1].argmax(axis=0)  # with most of the mutant calls
    stray_node = np.where(history[:, 0] > 0, parent[history[:, 0]], deepest)
    weight = np.bincount(history[:, 0], dropped, len(parent)) + np.bincount(stray_node, stray, len(parent))
    losses = np.bincount(history[:, 0], history[:, 1] > 0, len(parent))  # an ancestor may be missing there
    return np.sqrt(weight) + 5 * losses.clip(0, 3) + 0.1


def _create_allocation(n_cells: int, n_slots: int, n_variants: int, priors: RatePriors) -> Allocation:
    strength = np.minimum((priors.shape / priors.mean)[[0, 1, 0]], _MAX_PSEUDOCOUNTS)
    return Allocation(
        cells=np.empty(n_cells, np.int64),
        children=np.empty(n_slots, np.int64),
        cell_moves=np.empty(n_cells, np.int8),
        child_moves=np.empty(n_slots, np.int8),
        is_fitted_as_moved=np.empty(n_cells, np.int8),
        anchor_call=np.empty(n_cells, np.int8),
        log_odds=np.empty(n_cells),
        candidacy=np.empty(n_variants),
        anchor_weight=np.empty(n_variants),
        tally=np.empty((2, 4 * n_variants), np.int32),
        log_ratio=np.empty(4 * n_variants, np.float32),
        stored_log_ratio=np.empty(4 * n_variants, np.float32),
        pseudocounts=priors.compute_mean_emission() * strength[:, None],
        urn=np.empty((2, 5)),
    )

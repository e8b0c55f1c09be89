"""Start the chains from searched trees, and search again if they stay in different modes."""

from dataclasses import replace
from functools import partial
from time import monotonic

import numpy as np

from sctrees._base.parallel import Workers
from sctrees._base.types import Bools
from sctrees._methods.bnpc.mcmc import Posterior, Sampler, run_chains
from sctrees._methods.bnpc.result import FitOptions
from sctrees._methods.bnpc.tree.chain import Chain, State, StepOptions, Target, advance_chain, start_at_root
from sctrees._methods.bnpc.tree.observations import Observations, count_groups
from sctrees._methods.bnpc.tree.rates import RatePriors
from sctrees._methods.bnpc.tree.search import SearchResult, search_trees
from sctrees._methods.bnpc.tree.statistics import MIN_CLONE_CELLS, TRACE_NAMES

_MAX_SEARCHES = 3
_MIN_ATTEMPTS = 20  # moves on the tree in each step
_MAX_CHEAP_COST = 300_000  # of a step, in stored calls; below it, the search and the chains run longer
_MIN_THREADED_CALLS = 20_000  # with fewer, a step is mostly Python, and threads only contend for the GIL
_CLONE_TOLERANCE = 0.02  # as a fraction of the nodes: among 50, one marginal clone need not hold up convergence
_LOSS_TOLERANCE = 0.5  # so that a rare loss in one chain need not either
_MIN_RECURRENT_FRACTION = 1 / 3  # of mutant calls among a node's cells: far above any false-positive rate


def sample_trees(
    target: Target, priors: RatePriors, options: FitOptions, workers: Workers, rng: np.random.Generator
) -> tuple[Target, Posterior[State]]:
    """Search, then sample; if the chains end in different modes, search on and sample anew from the best.

    A loss that imitates a recurrent mutation is excluded, which also takes a new run. Return the target, with the
    doublets' weights, and the posterior.
    """
    is_small = len(target.data.entry) < _MIN_THREADED_CALLS
    if is_small and workers.client is None:
        workers = Workers(1)
    states = [start_at_root(target.data, priors)] * min(options.n_chains, 4 if is_small else 2)
    min_rounds = 6 if _estimate_step_cost(target, _MIN_ATTEMPTS) < _MAX_CHEAP_COST else 2
    for n_remaining in reversed(range(_MAX_SEARCHES)):
        results = search_trees(target, states, min_rounds, options, workers, rng)
        if n_remaining < _MAX_SEARCHES - 1:  # the chains could not weigh the modes against each other; the score can
            results = [max(results, key=lambda result: result.score)]
        sampler = _build_sampler(target, results, options.n_chains, rng)
        stopping = replace(options.stopping, stops_if_apart=n_remaining > 0 and options.stopping.n_steps is None)
        posterior = run_chains(sampler, stopping, workers)
        states = [sample for sample in posterior.samples if sample.step == posterior.trace.shape[1]]
        is_imitated = np.any([_find_imitated_events(target.data, state) for state in states], axis=0)
        if not (posterior.is_apart or is_imitated.any()) or monotonic() > stopping.deadline:
            break
        target = target._replace(excludes_events=target.excludes_events | is_imitated)
    return sampler.data, posterior


def _find_imitated_events(data: Observations, state: State) -> Bools:
    """Return the variants that are lost above a node without gains, whose cells carry a mutation of another lineage.

    Those cells belong to that lineage, where one of their mutations recurred. The model can imitate this by a loss.
    """
    n_nodes = len(state.parent)
    counts = count_groups(data, state.label, n_nodes)
    mutant = counts[:, 1::4] + counts[:, 2::4]
    is_carried = mutant >= np.maximum(_MIN_RECURRENT_FRACTION * (mutant + counts[:, ::4]), MIN_CLONE_CELLS)
    gains = state.history * (np.arange(3) == 0)
    is_of_other_lineage = (replace(state, history=gains).compute_genotypes() == 0) & (gains[:, 0] > 0)
    has_gain = np.isin(np.arange(n_nodes), np.r_[0, gains[:, 0]])
    return (~has_gain & (is_carried & is_of_other_lineage).any(axis=1))[state.history[:, 1]]


def _estimate_step_cost(target: Target, n_attempts: int) -> int:
    return len(target.data.entry) + 100 * target.data.n_variants * n_attempts


def _build_sampler(
    target: Target, results: list[SearchResult], n_chains: int, rng: np.random.Generator
) -> Sampler[Chain, State]:
    """Start the chains from the `results` in turn. All take the doublets' weights from the best one."""
    best = max(results, key=lambda result: result.score)
    chains = [
        Chain(replace(results[index % len(results)].chain.state, step=0), chain_rng)
        for index, chain_rng in enumerate(rng.spawn(n_chains))
    ]
    n_nodes = len(best.chain.state.parent)
    n_attempts = n_nodes // 2 + _MIN_ATTEMPTS
    cost_per_step = _estimate_step_cost(target, n_attempts)
    segment_steps = int(np.clip(3e7 // cost_per_step, 1, 30))
    min_steps = 210 if cost_per_step < _MAX_CHEAP_COST else 60
    tolerance = np.array([0, _CLONE_TOLERANCE * n_nodes, 0, 0, _LOSS_TOLERANCE])
    target = target._replace(log_doublet=best.log_doublet)
    advance = partial(advance_chain, StepOptions(n_attempts))
    return Sampler(advance, target, chains, TRACE_NAMES, segment_steps, min_steps, tolerance)

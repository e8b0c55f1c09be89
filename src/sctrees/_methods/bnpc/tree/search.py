"""The search for the chains' initial trees, and for the doublets.

A round takes a few steps that favor new clones, and is kept if it improves the score. Those steps find the clones, but
seldom repair an early error in their ancestry. So every other round first rebuilds the tree from the clones' calls.

A doublet of two lineages looks like a step from one to the other through a loss. So losses are allowed only once the
doublets of the best tree without losses are set aside.
"""

from copy import deepcopy
from dataclasses import replace
from functools import partial
from math import lgamma, log
from time import monotonic
from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln, logit

from sctrees._base.log import create_progress_bar
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Floats, Ints
from sctrees._methods.bnpc.phylogeny import build_clone_tree
from sctrees._methods.bnpc.result import FitOptions
from sctrees._methods.bnpc.tree.chain import Chain, State, StepOptions, Target, advance_chain, fit_histories
from sctrees._methods.bnpc.tree.histories import HETEROZYGOUS, REFERENCE
from sctrees._methods.bnpc.tree.observations import count_groups
from sctrees._methods.bnpc.tree.rates import estimate_emission
from sctrees._methods.bnpc.tree.scores import score_cells
from sctrees._methods.bnpc.tree.statistics import MIN_CLONE_CELLS

_ROUND_STEPS = 3
_MAX_ROUNDS = 24  # of one phase
_MIN_GAIN = 1e-3  # relative to the score: a phase ends after two rounds that gain less
_MIN_DOUBLET_PROBABILITY = 0.1  # a less probable doublet is a singlet to the sampler
_MAX_SCORE_DEFICIT = 20.0  # in log probability; a search further behind continues from the best


class SearchResult(NamedTuple):
    """The best tree so far of one search."""

    chain: Chain
    log_doublet: Floats  # [cell]: its weight as a doublet of this tree's clones
    score: float = -np.inf  # an approximate log posterior, with the cells' nodes summed out


class _Phase(NamedTuple):
    learns_priors: bool = True
    detects_doublets: bool = True
    allows_events: bool = False


# Before the clones are found, the differences between them would be learned as errors or taken for doublets.
_PHASES = _Phase(learns_priors=False, detects_doublets=False), _Phase(), _Phase(allows_events=True)


def search_trees(
    target: Target,
    states: list[State],
    min_rounds: int,
    options: FitOptions,
    workers: Workers,
    rng: np.random.Generator,
) -> list[SearchResult]:
    """Search from each of `states`, independently within each phase, which takes at least `min_rounds` rounds."""
    results = [
        SearchResult(Chain(*start), target.log_doublet) for start in zip(states, rng.spawn(len(states)), strict=True)
    ]
    scores = [-np.inf, -np.inf]
    shared_target = workers.share_data(target)
    with create_progress_bar("Searching for clones", None, "round") as progress_bar:
        for phase in _PHASES:
            phase = phase._replace(detects_doublets=phase.detects_doublets and options.detect_doublets)
            results = [result._replace(score=-np.inf) for result in results]
            for index in range(_MAX_ROUNDS):
                task = partial(_run_round, phase, index % 2 == 1)
                results = list(workers.distribute(task, [(shared_target, result) for result in results]))
                best = max(results, key=lambda result: result.score)
                scores.append(best.score)
                progress_bar.update()
                if monotonic() > options.stopping.deadline:
                    return results
                if index >= min_rounds - 1 and best.score - scores[-3] < _MIN_GAIN * abs(best.score):
                    break
            for index, result in enumerate(results):
                if result.score < best.score - _MAX_SCORE_DEFICIT:
                    results[index] = best._replace(chain=Chain(best.chain.state, result.chain.rng))
    return results


def _run_round(phase: _Phase, rebuilds: bool, task: tuple[Target, SearchResult]) -> SearchResult:
    """Take a few steps, and return the better of the new tree and the previous one."""
    target, previous = task
    state, rng = previous.chain
    screened = target._replace(log_doublet=previous.log_doublet)
    options = StepOptions(len(state.parent) + 30, True, phase.allows_events, phase.learns_priors)
    if rebuilds:
        rng = deepcopy(rng)
        state = _rebuild_tree(screened, state, options, rng)
    chain = advance_chain(options, screened, _ROUND_STEPS, _ROUND_STEPS, Chain(state, rng)).chain
    state = chain.state
    emission = estimate_emission(state.priors, state.calls)
    scores = score_cells(
        target.data,
        state.parent,
        state.compute_genotypes(),
        emission,
        state.count_cells(),
        Workers(1),
        detect_doublets=phase.detects_doublets,
    )
    score = scores.log_likelihood + _compute_log_prior(target, state)
    if score < previous.score:
        return previous._replace(chain=Chain(previous.chain.state, chain.rng))
    # These weights use the mean rates. With thousands of calls, they would outweigh a singlet's under sampled rates.
    is_candidate = scores.doublet_probability > _MIN_DOUBLET_PROBABILITY
    return SearchResult(chain, np.where(is_candidate, scores.log_doublet, -np.inf), score)


def _compute_log_prior(target: Target, state: State) -> float:
    """Return the log prior of the histories, less the approximate cost of fitting each node's fraction."""
    n_nodes = len(state.parent)
    return float(
        gammaln(1 + np.bincount(state.history[:, 0])).sum()
        + lgamma(n_nodes)
        - lgamma(n_nodes + len(state.history))
        + np.count_nonzero(state.history[:, 1]) * target.log_event_prior
        - n_nodes * log(len(state.label)) / 2
    )


def _rebuild_tree(target: Target, state: State, options: StepOptions, rng: np.random.Generator) -> State:
    """Keep the clones' cells, and build their parsimony tree from each clone's own calls."""
    size = state.count_cells()
    is_clone = size >= min(MIN_CLONE_CELLS, int(size.max()))
    n_clones = int(is_clone.sum())
    label = np.r_[np.where(is_clone, np.cumsum(is_clone) - 1, NULL), NULL].astype(np.int32)[state.label]
    counts = count_groups(target.data, label, n_clones)
    phylogeny = build_clone_tree(_estimate_presence(counts, state.priors.compute_mean_emission()))
    state = replace(
        state,
        parent=phylogeny.tree.parent.copy(),
        label=np.r_[phylogeny.node, NULL].astype(np.int32)[label],
        history=np.zeros_like(state.history),
    )
    state = fit_histories(target, state, options, rng)
    return state.contract_edges(state.count_changes() > 0)


def _estimate_presence(counts: Ints, emission: Floats) -> Floats:
    """Return the probability that each clone has each variant, from its `counts` (n_clones, 4 n_variants)."""
    mutant = counts[:, 1::4] + counts[:, 2::4]
    absent = counts[:, ::4]
    dropout, specificity = emission[[HETEROZYGOUS, REFERENCE], 0]
    log_ratio = mutant * log((1 - dropout) / (1 - specificity)) + absent * log(dropout / specificity)
    prevalence = (expit(log_ratio).sum(axis=0) + 0.5) / (len(counts) + 1)
    return expit(log_ratio + logit(prevalence))

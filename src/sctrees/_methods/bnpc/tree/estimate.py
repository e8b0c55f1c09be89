"""One tree from the sampled ones, and the support of its edges.

Nodes of two trees match if each has more changes in common with the other than with any third node.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.stats import mode

from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Bools, Floats, Ints
from sctrees._methods.bnpc.estimate import select_evenly
from sctrees._methods.bnpc.tree.chain import Chain, State, StepOptions, Target, advance_chain
from sctrees._methods.bnpc.tree.quality import compute_membership
from sctrees._methods.bnpc.tree.rates import estimate_emission
from sctrees._methods.bnpc.tree.scores import CellScores, score_cells
from sctrees._methods.bnpc.tree.statistics import MIN_CLONE_CELLS
from sctrees._tree.traversal import accumulate_subtrees

_MIN_NORMAL_CELLS = 2  # the root needs no evidence of its own
_MIN_NODE_FREQUENCY = 2 / 3  # among the samples: a clone must be twice as probable as its absence
_N_CANDIDATES = 12
_N_REFERENCE_SAMPLES = 40
_REFIT_STEPS = 20  # with the tree fixed; the first quarter is discarded


class TreeEstimate(NamedTuple):
    """A tree with the most probable history of each variant."""

    state: State  # its `calls` are posterior means
    is_clone: Bools  # [node]: false for an ancestor without cells
    presence: Floats  # [node, variant]: the probability of a mutant allele
    support: Floats  # [node]: of the edge above
    scores: CellScores  # against the clones


def match_nodes(state: State, other: State) -> Ints:
    """Return the node of `other` that matches each node of `state`, or `NULL`."""
    shared = _count_shared(state, other, state.history[:, :2], other.history[:, :2])
    match = shared.argmax(axis=1)
    is_mutual = (shared.argmax(axis=0)[match] == np.arange(len(match))) & (match > 0)
    return np.r_[0, np.where(is_mutual, match, NULL)[1:]]


def _count_shared(state: State, other: State, nodes: Ints, other_nodes: Ints) -> Ints:
    """Return the contingency table of the `nodes` of the same items in two trees, without the root and `NULL`."""
    shape = len(state.parent), len(other.parent)
    pairs = nodes.clip(0) * shape[1] + other_nodes.clip(0)
    shared = np.bincount(pairs.ravel(), minlength=shape[0] * shape[1]).reshape(shape)
    shared[0] = shared[:, 0] = 0
    return shared


def _find_recurring_nodes(state: State, other: State) -> Bools:
    """Return the nodes that match one of `other`, or that share most of their cells with one under another ancestry."""
    shared = _count_shared(state, other, state.label, other.label)
    has_same_cells = 3 * shared > 2 * np.maximum(state.count_cells()[:, None], other.count_cells())
    match = match_nodes(state, other)
    has_same_cells[:, match[match >= 0]] = False
    return (match >= 0) | has_same_cells.any(axis=1)


def compute_support(state: State, samples: Sequence[State]) -> Floats:
    """Return the fraction of `samples` that have each node, below the same nearest ancestor among the shared nodes."""
    support = np.zeros(len(state.parent))
    for sample in samples:
        match = match_nodes(state, sample)
        ancestor = _find_nearest_ancestors(state.parent, match >= 0)
        sample_ancestor = _find_nearest_ancestors(sample.parent, np.isin(np.arange(len(sample.parent)), match))
        support += (match >= 0) & (sample_ancestor[match] == match[ancestor])
    return np.r_[np.nan, support[1:] / len(samples)]


def _find_nearest_ancestors(parent: Ints, is_eligible: Bools) -> Ints:
    ancestor = parent.clip(0)
    while not is_eligible[ancestor].all():
        ancestor = np.where(is_eligible[ancestor], ancestor, parent[ancestor])
    return ancestor


def _select_consensus(samples: Sequence[State]) -> State:
    """Return the sample whose nodes recur most, without the nodes that are too rare among the samples."""
    references = select_evenly(samples, _N_REFERENCE_SAMPLES)
    candidates = select_evenly(samples, _N_CANDIDATES)
    frequencies = [
        np.mean([_find_recurring_nodes(state, other) for other in references], axis=0) for state in candidates
    ]
    best = int(np.argmax([(frequency - 0.5).clip(0).sum() for frequency in frequencies]))
    return candidates[best].contract_edges(frequencies[best] >= _MIN_NODE_FREQUENCY)


def _find_justified_nodes(state: State, size: Ints) -> Bools:
    """Return the nodes to keep: those with changes and enough cells in their clade, and then those that add a clone."""
    clade_size = size.astype(float)
    accumulate_subtrees(state.parent, clade_size[:, None])
    is_kept = (state.count_changes() > 0) & (clade_size >= MIN_CLONE_CELLS)
    is_kept[0] = True
    if is_kept.all():  # an only child replaces a parent that is no clone
        parent = state.parent[1:]
        is_kept[1:] = (parent == 0) | (size[parent] >= MIN_CLONE_CELLS) | (np.bincount(parent)[parent] > 1)
        is_kept[1:] |= ~is_kept[parent]
    return is_kept


def estimate_tree(
    target: Target,
    samples: Sequence[State],
    estimator: str,
    workers: Workers,
    rng: np.random.Generator,
    *,
    detect_doublets: bool,
) -> TreeEstimate:
    """Select a tree, and refit the cells and the histories on it until every node is justified."""
    if estimator == "mpear":
        state = _select_consensus(samples)
    else:
        state = max(samples, key=lambda sample: sample.log_likelihood if estimator == "ml" else sample.log_posterior)
    size = state.count_cells()
    while True:
        while not (is_kept := _find_justified_nodes(state, size)).all():
            state = state.contract_edges(is_kept)
            size = state.count_cells()
        refits, rng = _refit_estimate(target, state, rng)
        n_nodes = len(state.parent)
        histories = [np.ravel_multi_index(refit.history.T, (n_nodes, n_nodes, 3)) for refit in refits]
        history = np.c_[np.unravel_index(mode(histories).mode, (n_nodes, n_nodes, 3))]
        state = replace(refits[-1], history=history)
        mean_size, mean_calls = _average_counts(state, [*samples, *refits])
        state = replace(state, calls=mean_calls)
        genotype = state.compute_genotypes()
        emission = estimate_emission(state.priors, state.calls)
        membership = compute_membership(target.data, state, emission, mean_size, workers)
        state = replace(state, label=np.where(state.label < 0, NULL, membership.argmax(axis=1)).astype(np.int32))
        size = state.count_cells()
        if _find_justified_nodes(state, size).all():
            break
    is_clone = size >= np.r_[min(_MIN_NORMAL_CELLS, size.max()), np.full(n_nodes - 1, MIN_CLONE_CELLS)]
    scores = score_cells(
        target.data, state.parent, genotype, emission, mean_size * is_clone, workers, detect_doublets=detect_doublets
    )
    clone_membership = (
        membership[:, is_clone] + 1e-12 * scores.membership
    )  # a cell may fit only a node that is no clone
    scores = scores._replace(membership=clone_membership / clone_membership.sum(axis=1, keepdims=True))
    presence = np.mean([refit.compute_genotypes() > 0 for refit in refits], axis=0)
    return TreeEstimate(state, is_clone, presence, compute_support(state, samples), scores)


def _average_counts(state: State, samples: Sequence[State]) -> tuple[Floats, Floats]:
    """Return the mean number of cells of each node, and the mean `calls`, over the samples that agree with `state`.

    A clone's size and its variants' dropout trade off, and mix too slowly to be estimated from a short refit.
    """
    n_nodes = len(state.parent)
    size, n_matched = np.zeros((2, n_nodes))
    calls = np.zeros(state.calls.shape)
    n_agreeing = np.zeros(len(state.history))
    for sample in samples:
        match = match_nodes(sample, state)
        node = np.where(match >= 0, match, match[_find_nearest_ancestors(sample.parent, match >= 0)])
        size += np.bincount(node, sample.count_cells(), n_nodes)
        n_matched[match[match >= 0]] += 1
        agrees = (node[sample.history[:, :2]] == state.history[:, :2]).all(axis=1)
        calls += sample.calls * agrees[:, None]
        n_agreeing += agrees
    return size / n_matched.clip(1) + 1e-3, (calls / n_agreeing.clip(1)[:, None]).astype(np.float32)


def _refit_estimate(target: Target, state: State, rng: np.random.Generator) -> tuple[list[State], np.random.Generator]:
    segment = advance_chain(StepOptions(0), target, _REFIT_STEPS, 1, Chain(state, rng))
    return segment.samples[_REFIT_STEPS // 4 :], segment.chain.rng

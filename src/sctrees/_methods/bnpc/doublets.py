"""Cells and clones whose calls are the union of two other clones.

A droplet contains cells of clones a and b with probability rate * 2 f_a f_b. If one genotype contains the
other, the union is that genotype and the doublet is undetectable, so only the other pairs count as doublets.
"""

from dataclasses import dataclass
from math import lgamma, log
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, logsumexp

from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Bools, Floats, Ints
from sctrees._methods.bnpc.model import count_clone_calls
from sctrees._methods.bnpc.parameters import Parameters

_N_BEST_CLONES = 3  # only pairs that include one of this many best clones of the cell are scored
_MAX_DOUBLET_RATE = 0.25  # a clone is real if it has too many cells even for this doublet rate
_EM_ITERATIONS = 30  # for the doublet rate, which is one parameter and converges quickly


@dataclass(frozen=True)
class Doublets:
    """The clones that are not doublet artifacts, and each cell's posterior with respect to them."""

    is_real: Bools  # [clone]
    probability: Floats  # [cell]
    pair: Ints  # [cell, 2]: the most probable pair, as indices among the real clones
    membership: Floats  # [cell, real clone], given that the cell is a singlet
    rate: float  # of all doublets, detectable or not; NaN if no pair is detectable


class Scores(NamedTuple):
    """Each cell's likelihood as a singlet and as a doublet, up to a common factor."""

    singlet: Floats  # [cell]: log sum of f_a P(calls | a)
    doublet: Floats  # [cell]: log sum of 2 f_a f_b P(calls | a and b)
    pair: Ints
    membership: Floats

    @classmethod
    def from_log_weights(cls, singlet: Floats, doublet: Floats, best: Ints, offset: Floats | float = 0.0) -> Self:
        """Sum the terms of clones (n_cells, n_clones), and of pairs (n_cells, n_best, n_clones) with the `best` ones.

        `offset` is added to each cell's sums, and `doublet` is overwritten.
        """
        cells = np.arange(len(singlet))
        for rank in range(best.shape[1]):
            doublet[cells[:, None], rank, best[:, :rank]] = -np.inf  # counted already
        doublet = doublet.reshape(len(singlet), -1)
        best_rank, partner = np.divmod(doublet.argmax(axis=1), singlet.shape[1])
        total = logsumexp(singlet, axis=1)
        pair = np.sort(np.c_[best[cells, best_rank], partner], axis=1)
        return cls(total + offset, logsumexp(doublet, axis=1) + offset, pair, np.exp(singlet - total[:, None]))


class _Mixture:
    """The mixture of some clones and their pairs."""

    def __init__(self, genotype: Bools, parameters: Parameters) -> None:
        self.genotype = genotype.astype(np.float32)
        self.log_ratio = (parameters.tables.log_call[-1] - parameters.tables.log_call[0]).astype(np.float32)
        has_private_mutation = self.genotype @ (1 - self.genotype).T > 0
        self.detectable = has_private_mutation & has_private_mutation.T

    def compute_detectable_fraction(self, size: Ints) -> float:
        """Return the fraction of all doublets that are detectable, given each clone's `size`."""
        return float(size @ self.detectable @ size / size.sum() ** 2)

    def score_cells(self, calls: Ints, size: Ints) -> Scores:
        """Score `calls` (n_cells, n_mutations) as singlets and doublets. Clones of `size` zero are excluded."""
        kept = np.flatnonzero(size)
        cells = np.arange(len(calls))
        genotype = self.genotype[kept]
        detectable = self.detectable[np.ix_(kept, kept)]
        log_fraction = np.log(size[kept] / size.sum()).astype(np.float32)
        log_gain = (calls == 0) * self.log_ratio[0] + (calls == 1) * self.log_ratio[1]
        singlet_scores = log_gain @ genotype.T + log_fraction
        best = np.argsort(-singlet_scores, axis=1, kind="stable")[:, :_N_BEST_CLONES]
        doublet_scores: Floats = np.empty((len(calls), best.shape[1], len(kept)), np.float32)
        for rank, a in enumerate(best.T):
            union = singlet_scores[cells, a, None] + (log_gain * (1 - genotype)[a]) @ genotype.T + log_fraction + log(2)
            doublet_scores[:, rank] = np.where(detectable[a], union, -np.inf)
        return Scores.from_log_weights(singlet_scores, doublet_scores, best)


def find_doublets(calls: Ints, label: Ints, genotype: Bools, parameters: Parameters, workers: Workers) -> Doublets:
    """Score all cells against the clones that were inferred from the cells whose `label` is not `NULL`."""
    mixture = _Mixture(genotype, parameters)
    size = _compute_real_clone_sizes(calls, label, mixture, parameters)
    blocks = split_range(len(calls), 500_000 // max(genotype.shape))
    parts = list(workers.map(lambda rows: mixture.score_cells(calls[rows], size), blocks, "Detecting doublets"))
    scores = Scores(*(np.concatenate(part) for part in zip(*parts, strict=True)))
    detectable = mixture.compute_detectable_fraction(size)
    rate, probability = estimate_doublet_rate(scores, detectable)
    return Doublets(size > 0, probability, scores.pair, scores.membership, rate if detectable else np.nan)


def estimate_doublet_rate(scores: Scores, detectable: float) -> tuple[float, Floats]:
    """Return the rate and each cell's probability, by EM with a prior of 0.5 doublets in 10 cells.

    `detectable` is the fraction of all doublets that are detectable.
    """
    rate = 0.05
    for _ in range(_EM_ITERATIONS):
        probability = _compute_doublet_probability(scores, rate, detectable)
        rate = min((float(probability.sum()) + 0.5) / (len(probability) * detectable + 10), 0.5)
    return rate, probability


def _compute_doublet_probability(scores: Scores, rate: float, detectable: float) -> Floats:
    return expit(scores.doublet.astype(float) - scores.singlet + log(rate / (1 - rate * detectable)))


def _compute_real_clone_sizes(calls: Ints, label: Ints, mixture: _Mixture, parameters: Parameters) -> Ints:
    """Return the clones' sizes, with zero for each whose cells are better explained as doublets of the others."""
    counts = count_clone_calls(calls, label)
    size = np.bincount(label[label >= 0])
    log_absent = parameters.tables.log_call[0]
    n_cells = size.sum()
    for clone in np.argsort(size, kind="stable"):
        clone_size = size[clone]
        other_sizes = np.where(np.arange(len(size)) == clone, 0, size)
        if not other_sizes.any() or not (detectable := mixture.compute_detectable_fraction(other_sizes)):
            continue
        sampled_cells = np.flatnonzero(label == clone)[:: clone_size // 200 + 1]
        scores = mixture.score_cells(calls[sampled_cells], other_sizes)
        if _compute_doublet_probability(scores, _MAX_DOUBLET_RATE, detectable).mean() > 0.5:
            doublet_evidence = clone_size * np.logaddexp(scores.singlet, scores.doublet + log(_MAX_DOUBLET_RATE)).mean()
            log_partition_prior = (
                log(parameters.concentration) + lgamma(clone_size) + lgamma(n_cells - clone_size) - lgamma(n_cells)
            )
            evidence = parameters.tables.compute_log_evidence(counts[[clone]])[0] - (counts[clone] * log_absent).sum()
            if doublet_evidence > log_partition_prior + evidence:
                size = other_sizes
    return size

"""Point estimates of the clones and genotypes. Contingency tables replace the posterior similarity matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sctrees._base.parallel import Workers
from sctrees._base.types import Floats, Ints
from sctrees._methods.bnpc.chain import Sample

ESTIMATORS = ("mpear", "ml", "map")
# Maximizing the posterior expected adjusted Rand index (MPEAR) costs the product of these three numbers.
_N_CANDIDATES = 8  # samples used as initial partitions
_N_REFERENCE_SAMPLES = 50  # samples against which a candidate is refined and scored
_N_REFINEMENTS = 3  # rounds of reassignment per candidate


@dataclass(frozen=True)
class Estimate:
    """Clones with distinct genotypes."""

    label: Ints  # [cell]
    membership: Floats  # [cell, clone]
    genotype: Floats  # [clone, mutation]: the probability of presence


def estimate_clones(samples: Sequence[Sample], estimator: str, workers: Workers) -> Estimate:
    """Return the MPEAR estimate with the paper's genotypes, or the sample of maximum likelihood or posterior."""
    labels = [sample.label for sample in samples]
    if estimator == "mpear":
        label = _maximize_pear(labels, workers)
        genotype = estimate_genotypes(label, samples)
    else:
        best = max(samples, key=lambda sample: sample.log_likelihood if estimator == "ml" else sample.log_posterior)
        label = best.label.astype(np.int64)
        genotype = best.genotype
    merged_index = np.unique(genotype > 0.5, axis=0, return_inverse=True)[1].ravel()
    weight = (merged_index == np.arange(merged_index.max() + 1)[:, None]) * np.bincount(label)
    label = merged_index[label]
    return Estimate(label, compute_membership(label, labels), weight @ genotype / weight.sum(axis=1, keepdims=True))


def _build_contingency_table(first: Ints, second: Ints) -> Ints:
    shape = int(first.max()) + 1, int(second.max()) + 1
    return np.bincount(first.astype(np.int64) * shape[1] + second, minlength=shape[0] * shape[1]).reshape(shape)


def _count_pairs(sizes: Ints) -> float:
    return float((sizes * (sizes - 1)).sum() / 2)


def compute_pear(label: Ints, labels: Sequence[Ints]) -> float:
    """Return the posterior expected adjusted Rand index (PEAR) of a partition (Fritsch and Ickstadt, 2009)."""
    tables = (_build_contingency_table(label, other) for other in labels)
    shared_pairs, sampled_pairs = np.mean(
        [(_count_pairs(table), _count_pairs(table.sum(axis=0))) for table in tables], axis=0
    )
    own_pairs = _count_pairs(np.bincount(label))
    expected_pairs = own_pairs * sampled_pairs / max(_count_pairs(np.array(len(label))), 1)
    max_excess = (own_pairs + sampled_pairs) / 2 - expected_pairs
    return (shared_pairs - expected_pairs) / max_excess if max_excess > 0 else 1.0


def compute_membership(label: Ints, labels: Sequence[Ints]) -> Floats:
    """Return how often each cell is in each clone (n_cells, n_clones), matching sampled clones by largest overlap."""
    n_clones = label.max() + 1
    count = np.zeros(len(label) * n_clones, np.float32)
    start = np.arange(len(label)) * n_clones
    for other in labels:
        count[start + _build_contingency_table(label, other).argmax(axis=0)[other]] += 1
    return count.reshape(len(label), n_clones) / len(labels)


def select_evenly[Item](items: Sequence[Item], max_count: int) -> list[Item]:
    """Return at most `max_count` evenly spaced items."""
    return [items[i] for i in np.linspace(0, len(items) - 1, min(max_count, len(items))).astype(int)]


def _maximize_pear(labels: Sequence[Ints], workers: Workers) -> Ints:
    """Refine some samples by assigning each cell to its most frequent clone, and return the one of maximum PEAR."""

    def reassign_cells(label: Ints, references: Sequence[Ints]) -> Ints:
        return np.unique(compute_membership(label.astype(np.int64), references).argmax(axis=1), return_inverse=True)[1]

    def refine_candidate(label: Ints) -> tuple[float, Ints]:
        for _ in range(_N_REFINEMENTS):
            label = reassign_cells(label, reference_labels)
        return compute_pear(label, reference_labels), label

    reference_labels = select_evenly(labels, _N_REFERENCE_SAMPLES)
    candidates = workers.map(refine_candidate, select_evenly(labels, _N_CANDIDATES), "Summarizing the samples")
    return reassign_cells(max(candidates, key=lambda scored: scored[0])[1], labels)


def estimate_genotypes(label: Ints, samples: Sequence[Sample]) -> Floats:
    """Return each clone's mean genotype over the samples that contain exactly that clone: the paper's estimator.

    If there are none, use the samples that contain a superset of it. If these are a minority, they are the ones in
    which the clone is merged into another, so use every sample, with the clone of largest overlap.
    """
    size = np.bincount(label)
    sums = np.zeros((3, len(size), samples[0].genotype.shape[1]))
    counts = np.zeros((3, len(size)))
    for sample in samples:
        table = _build_contingency_table(label, sample.label)
        match = table.argmax(axis=1)
        is_contained = table.max(axis=1) == size
        selected = np.array(
            [is_contained & (table.sum(axis=0)[match] == size), is_contained, np.ones_like(is_contained)]
        )
        sums += selected[:, :, None] * sample.genotype[match]
        counts += selected
    rule = np.where(counts[0] > 0, 0, np.where(2 * counts[1] > len(samples), 1, 2))
    clone = np.arange(len(size))
    return sums[rule, clone] / counts[rule, clone, None]

"""Each cell's posterior over fixed clones and over their pairs, as doublets.

A doublet is heterozygous wherever its two clones differ. If that is the genotype of a clone, it is undetectable.
"""

from math import log
from typing import NamedTuple

import numpy as np

from sctrees._base.jit import fastmath_kernel, kernel
from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import NULL, Bools, Floats, Ints, f32, i64
from sctrees._methods.bnpc.doublets import Scores, estimate_doublet_rate
from sctrees._methods.bnpc.model import MISSING
from sctrees._methods.bnpc.tree.cells import score_reads
from sctrees._methods.bnpc.tree.histories import HETEROZYGOUS, HOMOZYGOUS, REFERENCE
from sctrees._methods.bnpc.tree.observations import Observations

_BLOCK_VALUES = 2_000_000
_MIN_LOG_WEIGHT = -30.0  # relative to the largest term of a sum; smaller terms are skipped


class CellScores(NamedTuple):
    """The posterior of each cell."""

    membership: Floats  # [cell, clone], given that the cell is a singlet
    doublet_probability: Floats  # [cell]
    pair: Ints  # [cell, 2]: the most probable pair
    log_singlet: Floats  # [cell]: the log-likelihood as a singlet
    log_doublet: Floats  # [cell]: the log of the doublets' likelihood times their prior odds
    doublet_rate: float  # of all doublets, detectable or not; NaN if no pair is detectable
    log_likelihood: float  # of all cells, up to a constant


class _Clones(NamedTuple):
    """The clones' genotypes, and how each node differs from its parent. The root differs from the reference."""

    parent: Ints  # [node]
    indptr: Ints  # [node + 1]: of the changes
    variant: Ints  # [change], as uint32
    genotype: Ints  # [node, variant]
    before: Ints  # [change]: the parent's genotype
    after: Ints  # [change]
    node: Ints  # [clone]
    log_fraction: Floats  # [clone]
    is_detectable: Bools  # [clone, clone]


def score_cells(
    data: Observations,
    parent: Ints,
    genotype: Ints,
    emission: Floats,
    size: Floats | Ints,
    workers: Workers,
    *,
    detect_doublets: bool,
) -> CellScores:
    """Score the cells against the nodes of a positive `size`, given each one's `genotype` (n_nodes, n_variants)."""
    clone_node = np.flatnonzero(size)
    n_clones = len(clone_node)
    fraction = size[clone_node] / size.sum()
    detectable = _find_detectable_pairs(genotype[clone_node]) & detect_doublets
    before = genotype[parent] * (parent >= 0)[:, None]
    node, variant = np.nonzero(genotype != before)
    clones = _Clones(
        parent,
        np.searchsorted(node, np.arange(len(parent) + 1)),
        variant.astype(np.uint32),
        np.ascontiguousarray(genotype),
        before[node, variant].astype(np.uint8),
        genotype[node, variant].astype(np.uint8),
        clone_node,
        np.log(fraction),
        detectable,
    )
    n_cells = len(data.indptr) - 1
    scores = Scores(
        np.empty(n_cells), np.empty(n_cells), np.empty((n_cells, 2), np.int64), np.empty((n_cells, n_clones))
    )
    workers.run(
        lambda rows: _score_block(data, clones, emission, rows.start, rows.stop, scores),
        split_range(n_cells, _BLOCK_VALUES // max(genotype.shape)),
    )
    detectable_fraction = float(fraction @ detectable @ fraction)
    rate, probability = estimate_doublet_rate(scores, detectable_fraction)
    log_doublet = scores.doublet + log(rate / (1 - rate * detectable_fraction))
    log_likelihood = float((np.logaddexp(scores.singlet, log_doublet) + log(1 - rate * detectable_fraction)).sum())
    rate = rate if detectable_fraction else np.nan
    return CellScores(
        scores.membership, probability, np.sort(scores.pair), scores.singlet, log_doublet, rate, log_likelihood
    )


def _find_detectable_pairs(genotype: Ints) -> Bools:
    """Return the pairs whose doublet is no clone. Its homozygous genotypes are those that both clones have."""
    homozygous = np.c_[genotype == REFERENCE, genotype == HOMOZYGOUS].astype(np.float32)
    n_shared = homozygous @ homozygous.T
    is_detectable = np.ones(n_shared.shape, bool)
    for clone, row in enumerate(n_shared):
        supersets = np.flatnonzero(row == row[clone])
        is_detectable[supersets[:, None], supersets] &= n_shared[supersets[:, None], supersets] != row[clone]
    return is_detectable


@fastmath_kernel
def _write_log_likelihood(data: Observations, cell: int, emission: Floats, table: Floats, target: Floats) -> None:
    """Write the log-likelihood of each genotype of the stored variants of `cell`, or of the defaults if `NULL`."""
    entries = data.default if cell < 0 else data.entry[data.indptr[cell] : data.indptr[cell + 1]]
    has_reads = cell >= 0 and len(data.read_likelihood) > 0
    for i in range(len(entries)):
        j = entries[i] >> 2
        for genotype in range(3):
            if has_reads:
                target[j, genotype] = score_reads(data.read_likelihood, data.indptr[cell] + i, emission, j, genotype)
            else:
                target[j, genotype] = table[entries[i], genotype]


@fastmath_kernel
def _sum_changes(clones: _Clones, log_likelihood: Floats, partner: int, score: Floats) -> None:
    """Write each node's log-likelihood, up to a constant: as a doublet with the node `partner`, or alone if `NULL`."""
    partner_genotype = clones.genotype[max(partner, 0)]
    for node in range(len(clones.parent)):
        total = score[clones.parent[node]] if node else 0.0
        for change in range(np.uint64(clones.indptr[node]), np.uint64(clones.indptr[node + 1])):
            j = clones.variant[change]
            before = clones.before[change]
            after = clones.after[change]
            if partner >= 0:
                before = before if before == partner_genotype[j] else np.uint8(HETEROZYGOUS)
                after = after if after == partner_genotype[j] else np.uint8(HETEROZYGOUS)
            total += log_likelihood[j, after] - log_likelihood[j, before]
        score[node] = total


@fastmath_kernel
def _normalize_weights(log_weight: Floats) -> tuple[float, int]:
    """Replace `log_weight` by probabilities, and return the log of the sum and the index of the largest term."""
    best = 0
    for index in range(len(log_weight)):
        best = index if log_weight[index] > log_weight[best] else best
    maximum = log_weight[best]
    total = 0.0
    for index in range(len(log_weight)):
        log_weight[index] = np.exp(log_weight[index] - maximum) if log_weight[index] > maximum + _MIN_LOG_WEIGHT else 0
        total += log_weight[index]
    for index in range(len(log_weight)):
        log_weight[index] /= total
    return maximum + np.log(total), best


@kernel
def _score_block(data: Observations, clones: _Clones, emission: Floats, start: int, stop: int, scores: Scores) -> None:
    """Write the rows from `start` to `stop` of `scores`. A pair must include one of the cell's two best clones."""
    n_clones = len(clones.node)
    table = np.zeros((4 * len(emission), 3), np.float32)
    for j in range(len(emission)):
        for call in range(MISSING):
            for genotype in range(3):
                table[4 * j + call, genotype] = np.log(f32(emission[j, genotype, call]))
    log_likelihood = np.zeros((len(emission), 3), np.float32)
    score = np.zeros(len(clones.parent))
    doublet = np.zeros(2 * n_clones)
    has_pairs = clones.is_detectable.any()
    for cell in range(start, stop):
        for source in (NULL, cell):
            _write_log_likelihood(data, source, emission, table, log_likelihood)
        baseline = 0.0
        for j in range(len(emission)):
            baseline += log_likelihood[j, REFERENCE]
        _sum_changes(clones, log_likelihood, i64(NULL), score)
        singlet = scores.membership[cell]
        first = second = i64(NULL)
        for clone in range(n_clones):
            singlet[clone] = baseline + score[clones.node[clone]] + clones.log_fraction[clone]
            if first < 0 or singlet[clone] > singlet[first]:
                first, second = clone, first
            elif second < 0 or singlet[clone] > singlet[second]:
                second = clone
        for rank in range(2 * has_pairs):
            clone = max(second, 0) if rank else first
            _sum_changes(clones, log_likelihood, clones.node[clone], score)
            offset = singlet[clone] - score[clones.node[clone]] + log(2)
            for other in range(n_clones):
                is_scored = clones.is_detectable[clone, other] and other != first
                weight = offset + score[clones.node[other]] + clones.log_fraction[other]
                doublet[rank * n_clones + other] = weight if is_scored else -np.inf
        scores.singlet[cell] = _normalize_weights(singlet)[0]
        scores.doublet[cell], best = _normalize_weights(doublet) if has_pairs else (-np.inf, 0)
        scores.pair[cell, 0] = first if best < n_clones else max(second, 0)
        scores.pair[cell, 1] = best % n_clones

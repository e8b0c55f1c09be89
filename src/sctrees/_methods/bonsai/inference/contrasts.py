"""Compare groups of cells by the cells' own values: means, detection rates and the area under the ROC curve (AUC).

Each cell has a `group`: an index below `n_groups`; or `n_groups`, for the reference and for cells that only belong to
the rest; or NULL. The baseline is the reference or, with `against_rest`, all cells that are not NULL. Every statistic
derives from sums per group, so the time does not depend on the number of groups.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from sctrees._base.jit import fastmath_kernel
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Bools, Floats, Ints, f32, f64
from sctrees._numerics.aggregation import build_indicator_matrix

_BLOCKS_PER_TASK = 16  # amortizes the allocation of a task's histogram and sums
# A count's bin is the exponent and the first three mantissa bits of its float32 fraction of the library size.
_BIN_SHIFT = 20
_N_BINS = 192  # 24 octaves; bin 0 is for counts of 0
_BIN_OFFSET = (127 << 3) - _N_BINS + 1  # a fraction of 1 has the last bin
_PSEUDOCOUNT = 0.5  # Jeffreys' prior, added to the total of the smaller side

# The sums over a group's cells, in the last axis of an array (n_groups + 1, n_features, _N_SUMS).
_N_SUMS = 6
_DETECTED, _VALUE, _SQUARE, _RANK, _SIZE, _WEIGHT = range(_N_SUMS)


class Contrast(NamedTuple):
    """Arrays (2, n_groups, n_features) for the group and its reference, or (n_groups, n_features) for both."""

    size: Floats  # the number of cells
    mean: Floats
    fraction: Floats  # of the cells, with a value above 0
    auc: Floats
    mean_variance: Floats  # the sampling variance of `mean`
    auc_variance: Floats  # under the null hypothesis

    def to_log_scale(self, mean_library_size: float) -> Contrast:
        """Take the logarithm of mean fractions of the library. Both sides get one pseudocount, so equal ones tie."""
        one_count = 1 / (self.size.clip(1) * mean_library_size)
        mean = self.mean + _PSEUDOCOUNT * one_count.max(axis=0)
        variance = self.mean_variance + _PSEUDOCOUNT * one_count**2
        return self._replace(mean=np.log(mean), mean_variance=variance / mean**2)

    def compute_rank_score(self) -> Floats:
        """Return the difference of means times the separation |2 AUC - 1|, or 0 where their signs disagree."""
        difference = self.mean[0] - self.mean[1]
        return difference * (np.sign(difference) * (2 * self.auc - 1)).clip(0)

    def compute_p_values(self) -> Floats:
        """Return the two-sided p-values of Wilcoxon's rank-sum test, by the normal approximation."""
        return 2 * ndtr(-np.abs(self.auc - 0.5) / np.sqrt(self.auc_variance + 1e-300))


def pool_strata(strata: Iterable[Contrast]) -> Contrast:
    """Average contrasts with Cochran-Mantel-Haenszel weights. The result is NaN where no stratum has both sides."""
    totals: list[Floats] = [np.zeros(())] * 7
    for stratum in strata:
        weight = stratum.size.prod(axis=0) / stratum.size.sum(axis=0).clip(1)
        factors = (weight > 0, weight, weight, weight, weight**2, weight**2)
        terms = [np.where(weight > 0, values * factor, 0) for values, factor in zip(stratum, factors, strict=True)]
        totals = [total + term for total, term in zip(totals, [weight, *terms], strict=True)]
    weight, size, *sums = totals
    with np.errstate(invalid="ignore"):
        return Contrast(size, *(values / weight**power for values, power in zip(sums, (1, 1, 1, 2, 2), strict=True)))


@dataclass(frozen=True)
class Design:
    """The groups to compare."""

    group: Ints  # (n_cells,)
    n_groups: int
    against_rest: bool

    @property
    def in_baseline(self) -> Bools:
        """Whether each cell is in the baseline."""
        return self.group != NULL if self.against_rest else self.group == self.n_groups

    def take_cells(self, cells: Ints) -> Design:
        """Select cells."""
        return Design(self.group[cells], self.n_groups, self.against_rest)

    def split_sides(self, sums: Floats) -> Floats:
        """Convert `sums` (n_groups + 1, ...) to (2, n_groups, ...): for each group, and for its reference."""
        others = sums.sum(axis=0, dtype=float) - sums[:-1] if self.against_rest else sums[-1:]
        return np.array(np.broadcast_arrays(sums[:-1], others))


def contrast_counts(
    read_block: Callable[[slice], sparse.csr_array],
    blocks: Sequence[slice],
    n_genes: int,
    library_size: Floats,
    design: Design,
    workers: Workers,
) -> Contrast:
    """Compare the genes' fractions of the library, in two passes over the nonzero counts.

    The first builds each gene's histogram in the baseline, and the second sums the cells' ranks in it.
    """
    tasks = list(batched(blocks, _BLOCKS_PER_TASK, strict=False))
    group = design.group.astype(np.int64)
    in_baseline = design.in_baseline

    def read_fractions(block: slice) -> tuple[Ints, Ints, Floats, Floats]:
        counts = read_block(block)
        indices = np.require(counts.indices, np.int32, ["C", "W"])
        scale = (1 / library_size[block]).astype(np.float32)
        return counts.indptr.astype(np.int64), indices, counts.data.astype(np.float32), scale

    def build_histogram(task: Sequence[slice]) -> Ints:
        histogram = np.zeros((n_genes, _N_BINS), np.int32)
        for block in task:
            _accumulate_histogram(read_fractions(block), in_baseline[block], histogram)
        return histogram

    histogram = sum(workers.map(build_histogram, tasks, "Ranking counts"), np.zeros((n_genes, _N_BINS)))
    histogram[:, 0] = in_baseline.sum() - histogram.sum(axis=1)
    rank = (histogram.cumsum(axis=1) - histogram / 2).astype(np.float32)

    def sum_task(task: Sequence[slice]) -> Floats:
        task_sums = np.zeros((design.n_groups + 1, n_genes, _SIZE))
        for block in task:
            _accumulate_sums(read_fractions(block), group[block], rank, task_sums)
        return task_sums

    sums = np.empty((design.n_groups + 1, n_genes, _N_SUMS))
    sums[..., :_SIZE] = sum(workers.map(sum_task, tasks, "Comparing groups"))
    sums[..., _SIZE:] = np.bincount(group[group != NULL], minlength=len(sums))[:, None, None]
    sums[..., _RANK] += (sums[..., _SIZE] - sums[..., _DETECTED]) * rank[:, 0]
    return _summarize_sums(sums, design)


def contrast_values(values: Floats, reliability: Floats, is_detected: Bools, design: Design) -> Contrast:
    """Compare centered `values`. All arrays are (n_cells, n_features).

    `reliability` is the fraction of a value's variance that is not noise. It weights the means, and shrinks the values
    before they are ranked. A value whose reliability is 0 is missing.
    """
    is_observed = reliability > 0
    shrunken = values * reliability
    in_baseline = design.in_baseline
    rank = np.empty(values.shape[::-1], np.float32)
    for feature, column in enumerate(np.ascontiguousarray(shrunken.T)):
        baseline = np.sort(column[in_baseline & is_observed[:, feature]])
        rank[feature] = (baseline.searchsorted(column, "left") + baseline.searchsorted(column, "right")) / 2
    cells = np.flatnonzero(design.group != NULL)
    indicator = build_indicator_matrix(design.group[cells], rows=cells, shape=(design.n_groups + 1, len(values)))
    terms = is_detected, shrunken, shrunken * values, rank.T * is_observed, is_observed, reliability
    return _summarize_sums(np.stack([indicator @ term for term in terms], axis=-1), design)


def _summarize_sums(sums: Floats, design: Design) -> Contrast:
    n_detected, value, square, rank, size, weight = np.moveaxis(design.split_sides(sums), -1, 0)
    n_cells = size.sum(axis=0)
    n_pairs = size.prod(axis=0)
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = value / weight
        mean_variance = (square / weight - mean**2).clip(0) / (size - 1).clip(1)
        auc = (rank[0] - design.against_rest * size[0] ** 2 / 2) / n_pairs  # without the pairs within the group
        tie_correction = 1 - (1 - n_detected.sum(axis=0) / n_cells) ** 3
        auc_variance = tie_correction * (n_cells + 1) / (12 * n_pairs)
        return Contrast(size, mean, n_detected / size, auc.clip(0, 1), mean_variance, auc_variance)


@fastmath_kernel
def _compute_bin(fraction: float) -> int:
    return min(max((f32(fraction).view(np.int32) >> _BIN_SHIFT) - _BIN_OFFSET, 1), _N_BINS - 1)


@fastmath_kernel
def _accumulate_histogram(block: tuple[Ints, Ints, Floats, Floats], in_baseline: Bools, histogram: Ints) -> None:
    """Add the baseline's counts to `histogram` (n_genes, _N_BINS). `block` is CSR arrays and 1 / library size."""
    indptr, indices, counts, scale = block
    for cell in range(len(scale)):
        if in_baseline[cell]:
            for i in range(indptr[cell], indptr[cell + 1]):
                histogram[indices[i], _compute_bin(counts[i] * scale[cell])] += counts[i] > 0


@fastmath_kernel
def _accumulate_sums(block: tuple[Ints, Ints, Floats, Floats], group: Ints, rank: Floats, sums: Floats) -> None:
    """Add the nonzero counts to `sums` (n_groups + 1, n_genes, 4). `rank` (n_genes, _N_BINS) is each bin's midrank."""
    indptr, indices, counts, scale = block
    for cell in range(len(scale)):
        if group[cell] == NULL:
            continue
        group_sums = sums[group[cell]]
        for i in range(indptr[cell], indptr[cell + 1]):
            gene = indices[i]
            fraction = counts[i] * scale[cell]
            if fraction > 0:
                group_sums[gene, _DETECTED] += 1
                group_sums[gene, _VALUE] += fraction
                group_sums[gene, _SQUARE] += f64(fraction) * f64(fraction)
                group_sums[gene, _RANK] += rank[gene, _compute_bin(fraction)]

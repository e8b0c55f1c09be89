"""Fit Sanity to streamed counts, batch by batch, and compute the posteriors of any cells on demand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.special import digamma

from sctrees._base.jit import fastmath_kernel, kernel
from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Floats, Ints, f32
from sctrees._methods.sanity.histogram import (
    CountHistogram,
    LibrarySizeGrid,
    build_histogram,
    build_library_size_grid,
    merge_histograms,
)
from sctrees._methods.sanity.posterior import OFFSET, TOTAL, VARIANCE, fill_posteriors, tabulate_zero_counts
from sctrees._methods.sanity.variance import fit_genes

_MAX_AMPLIFICATION = 1e4  # beyond it, removing the prior would only amplify rounding error
_ASYMPTOTIC_TOTAL = 1e9  # counts; with so many, the uncertainty of a gene's mean is negligible
_MAX_PENDING_HISTOGRAMS = 8  # per batch; more are merged, which bounds the memory
_MAX_FIT_GENES = 512  # per task of the fit, which keeps tasks short
_TABLE_GENES = 1024  # per task of the table for counts of 0
_BLOCK_VALUES = 2**18  # posteriors per task, whose output then stays in the L2 cache


@dataclass(frozen=True)
class SanityFit:
    """Four parameters per batch and gene, which determine any cell's posterior."""

    parameters: Floats  # (n_batches, n_genes, 4), as in the module `posterior`
    batch_snr: Floats  # (n_batches, n_genes)
    batch_size: Ints  # (n_batches,)

    @classmethod
    def from_moments(cls, mean: Floats, variance: Floats) -> Self:
        """Return the fit of genes whose `mean` and `variance` are known exactly."""
        parameters = np.ones((1, len(mean), 4))
        parameters[..., VARIANCE] = variance
        parameters[..., OFFSET] = mean + np.log(variance)
        parameters[..., TOTAL] = _ASYMPTOTIC_TOTAL
        return cls(parameters, np.zeros((1, len(mean))), np.ones(1, np.int64))

    def take_genes(self, genes: Ints) -> Self:
        """Select genes."""
        parameters = np.ascontiguousarray(self.parameters[:, genes])
        return replace(self, parameters=parameters, batch_snr=self.batch_snr[:, genes])

    @property
    def batch_variance(self) -> Floats:
        """The prior variances (n_batches, n_genes)."""
        return self.parameters[..., VARIANCE]

    @property
    def totals(self) -> Floats:
        """The summed counts (n_batches, n_genes)."""
        return self.parameters[..., TOTAL]

    @property
    def variance(self) -> Floats:
        """The variance of the log fold changes; NaN for a gene without counts."""
        return self._average_batches(self.batch_variance)

    @property
    def mean(self) -> Floats:
        """The mean log fraction of a cell's counts, digamma(n) - q; NaN for a gene without counts."""
        n = np.maximum(self.totals, 1)
        return self._average_batches(digamma(n) - np.log(self.batch_variance * n) + self.parameters[..., OFFSET])

    @property
    def snr(self) -> Floats:
        """The signal-to-noise ratio: the mean of d^2 / e^2 over all cells."""
        return np.average(self.batch_snr, axis=0, weights=self.batch_size)

    def _average_batches(self, values: Floats) -> Floats:
        """Average `values` (n_batches, n_genes) over the batches in which each gene has counts, weighted by size."""
        weights = self.batch_size[:, None] * (self.totals > 0)
        with np.errstate(invalid="ignore"):
            return (values * weights).sum(axis=0) / weights.sum(axis=0)


def fit_sanity(
    read_block: Callable[[slice], sparse.csr_array],
    blocks: Sequence[slice],
    library_size: Floats,
    batch: Ints,
    workers: Workers,
) -> SanityFit:
    """Fit every gene of the counts that `read_block` returns for each of the `blocks` of cells."""
    grid = build_library_size_grid(library_size)
    batch_size = np.bincount(batch)

    def build_block_histograms(cells: slice) -> tuple[int, dict[int, CountHistogram]]:
        counts = read_block(cells)
        block_grid = grid.take_cells(cells)
        if len(batch_size) == 1:
            return counts.shape[1], {0: build_histogram(counts, block_grid)}
        members = {code: np.flatnonzero(batch[cells] == code) for code in np.unique(batch[cells])}
        by_batch = {code: build_histogram(counts[rows], block_grid.take_cells(rows)) for code, rows in members.items()}
        return counts.shape[1], by_batch

    histograms: list[list[CountHistogram]] = [[] for _ in batch_size]
    for n_genes, by_batch in workers.map(build_block_histograms, blocks, "Reading counts"):  # noqa: B007
        for code, histogram in by_batch.items():
            histograms[code].append(histogram)
            if len(histograms[code]) > _MAX_PENDING_HISTOGRAMS:
                histograms[code] = [merge_histograms(histograms[code])]
    fits = [
        _fit_batch(merge_histograms(pending), n_genes, grid.take_cells(np.flatnonzero(batch == code)), workers)
        for code, pending in enumerate(histograms)
    ]
    parameters, snr = zip(*fits, strict=True)
    return SanityFit(np.stack(parameters), np.stack(snr), batch_size)


def _fit_batch(
    histogram: CountHistogram, n_genes: int, grid: LibrarySizeGrid, workers: Workers
) -> tuple[Floats, Floats]:
    indptr = np.searchsorted(histogram.gene, np.arange(n_genes + 1))

    def slice_histogram(genes: slice) -> tuple[Ints, Ints, Floats]:
        rows = slice(indptr[genes.start], indptr[genes.stop])
        return indptr[genes.start : genes.stop + 1] - rows.start, histogram.value[rows], histogram.frequency[rows]

    blocks = [slice_histogram(genes) for genes in split_range(n_genes, min(_MAX_FIT_GENES, n_genes // 8))]
    fit_block = partial(_fit_block, grid.log_size, grid.compute_occupancy())
    parameters, snr = zip(*workers.distribute(fit_block, blocks, "Sanity"), strict=True)
    return np.concatenate(parameters), np.concatenate(snr)[:, 0]


def _fit_block(log_size: Floats, occupancy: Floats, block: tuple[Ints, Ints, Floats]) -> tuple[Floats, Floats]:
    # Arrays from Dask are read-only, for which numba would compile the kernel again.
    indptr, count = (np.require(array, requirements=["C", "W"]) for array in block[:2])
    frequency = np.require(block[2], requirements=["C", "W"])
    return fit_genes(indptr, count, frequency, log_size.copy(), occupancy.copy())


@dataclass(frozen=True)
class FittedCounts:
    """Sparse counts with their fit, as Bonsai's `Measurements`. Only the requested cells are made dense."""

    counts: sparse.csr_array  # (n_cells, n_genes)
    library_size: Floats
    batch: Ints
    fit: SanityFit

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of cells and genes."""
        return self.counts.shape

    def take_cells(self, cells: Ints | slice) -> Self:
        """Select cells."""
        return replace(self, counts=self.counts[cells], library_size=self.library_size[cells], batch=self.batch[cells])

    def take_features(self, features: Ints) -> Self:
        """Select genes."""
        return replace(self, counts=self.counts[:, features], fit=self.fit.take_genes(features))

    def create_feature_slicer(self, size: int) -> Callable[[slice], FittedCounts]:
        """Return a function that selects any of `split_range(n_genes, size)`, without a pass over the other genes."""
        n_cells, n_genes = self.shape
        counts = self.counts
        n_blocks = -(-n_genes // size)
        counts.sort_indices()
        block_indptr = np.zeros(n_cells * n_blocks + 1, counts.indptr.dtype)
        _split_csr_rows(counts.indptr, counts.indices, size, n_blocks, block_indptr)
        # A view of the same arrays, with one row for each cell and block.
        segments = sparse.csr_array((counts.data, counts.indices, block_indptr), shape=(n_cells * n_blocks, n_genes))

        def get_block(block: slice) -> FittedCounts:
            rows = segments[block.start // size :: n_blocks]
            genes = np.arange(block.start, block.stop)
            matrix = sparse.csr_array((rows.data, rows.indices - block.start, rows.indptr), shape=(n_cells, len(genes)))
            return replace(self, counts=matrix, fit=self.fit.take_genes(genes))

        return get_block

    def get_identifying_arrays(self) -> tuple[Any, ...]:
        """Return the arrays that identify these counts, for a digest."""
        return self.counts.indptr, self.counts.indices, self.counts.data, self.library_size, self.batch

    def compute_posteriors(self, workers: Workers) -> Floats:
        """Return the log fold changes and their squared errors, float32 (2, n_cells, n_genes)."""
        if len(self.batch) and (self.batch == self.batch[0]).all():  # a region of a tree may have no cells
            return self._compute_batch_posteriors(workers)
        posteriors = np.empty((2, *self.shape), np.float32)
        for code in np.unique(self.batch):
            cells = np.flatnonzero(self.batch == code)
            posteriors[:, cells] = self.take_cells(cells)._compute_batch_posteriors(workers)
        return posteriors

    def compute_moments(self, workers: Workers) -> Floats:
        """Return the mean and variance of each cell's likelihood, float32 (2, n_cells, n_genes)."""
        return remove_prior(self.compute_posteriors(workers), self.fit.batch_variance, self.batch)

    def _compute_batch_posteriors(self, workers: Workers) -> Floats:
        parameters = self.fit.parameters[self.batch[0]].copy()
        grid = build_library_size_grid(self.library_size)

        def tabulate_block(genes: slice) -> Floats:
            table = np.empty((2, len(grid.log_size), genes.stop - genes.start), np.float32)
            tabulate_zero_counts(parameters[genes], grid.log_size, table)
            return table

        tables = workers.map(tabulate_block, split_range(len(parameters), _TABLE_GENES))
        zero_table = np.concatenate(list(tables), axis=2)
        log_size = np.log(self.library_size)
        indptr = self.counts.indptr.astype(np.int64)
        indices, data = (np.require(array, np.int32, ["C", "W"]) for array in (self.counts.indices, self.counts.data))
        posteriors = np.empty((2, *self.shape), np.float32)

        def fill_block(cells: slice) -> None:
            csr = indptr[cells.start : cells.stop + 1], indices, data
            block_grid = grid.take_cells(cells)
            fill_posteriors(parameters, zero_table, block_grid, log_size[cells], csr, posteriors, cells.start)

        workers.run(fill_block, split_range(self.shape[0], _BLOCK_VALUES // len(parameters)))
        return posteriors


@fastmath_kernel
def _split_csr_rows(indptr: Ints, indices: Ints, block_size: int, n_blocks: int, block_indptr: Ints) -> None:
    """Write the end of each block of columns in each sorted CSR row to `block_indptr` (n_rows * n_blocks + 1,)."""
    for row in range(len(indptr) - 1):
        i = indptr[row]
        stop = indptr[row + 1]
        for block in range(1, n_blocks + 1):
            while i < stop and indices[i] < block * block_size:
                i += 1
            block_indptr[row * n_blocks + block] = i


def remove_prior(posteriors: Floats, batch_variance: Floats, batch: Ints) -> Floats:
    """Convert float32 `posteriors` (2, n_cells, n_genes) to likelihoods in place: multiply both by v / (v - e^2).

    Where a cell carries no information about a gene, the mean is 0 and the variance is infinite.
    """
    _divide_by_shrinkage(posteriors, np.array(batch_variance, np.float32, order="C"), np.array(batch, np.int64))
    return posteriors


@kernel
def _divide_by_shrinkage(posteriors: Floats, prior_variance: Floats, batch: Ints) -> None:
    """Apply `remove_prior`, for a float32 `prior_variance` (n_batches, n_genes) and an int64 `batch` (n_cells,)."""
    for cell in range(len(batch)):
        mean = posteriors[0, cell]
        variance = posteriors[1, cell]
        v = prior_variance[batch[cell]]
        for g in range(len(v)):
            shrinkage = f32(1) - variance[g] / v[g]
            is_informative = shrinkage > f32(1 / _MAX_AMPLIFICATION)
            mean[g] = mean[g] / shrinkage if is_informative else f32(0)
            variance[g] = variance[g] / shrinkage if is_informative else f32(np.inf)

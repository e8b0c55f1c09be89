"""Sanity's sufficient statistic for a gene: the number of cells with each library size and count.

Library sizes are interpolated onto a grid in log N with quadratic weights: linear weights would inflate every gene's
variance. Histograms of blocks of cells are additive, so the counts can be streamed.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from sctrees._base.jit import kernel
from sctrees._base.types import Floats, Ints

_GRID_SPACING = 0.2  # natural log of the library size; keeps posteriors within 1% of an error bar


class LibrarySizeGrid(NamedTuple):
    """A grid in log library size, and each cell's interpolation weights on three consecutive nodes."""

    log_size: Floats  # (n_nodes,)
    first_node: Ints  # (n_cells,)
    weights: Floats  # (n_cells, 3)

    def take_cells(self, cells: Ints | slice) -> LibrarySizeGrid:
        """Select cells, on the same nodes."""
        return LibrarySizeGrid(self.log_size, self.first_node[cells], self.weights[cells])

    def compute_occupancy(self) -> Floats:
        """Return the summed weights at each node."""
        nodes = self.first_node[:, None] + np.arange(3)
        return np.asarray(np.bincount(nodes.ravel(), self.weights.ravel(), len(self.log_size)), float)


def build_library_size_grid(library_size: Floats) -> LibrarySizeGrid:
    """Return a grid with nodes at multiples of the spacing, so a cell's weights do not depend on the other cells."""
    position = np.log(library_size) / _GRID_SPACING
    nearest = np.rint(position).astype(np.int64)
    u = position - nearest
    lowest = nearest.min()
    weights = np.c_[u * (u - 1) / 2, 1 - u * u, u * (u + 1) / 2]
    return LibrarySizeGrid(_GRID_SPACING * np.arange(lowest - 1, nearest.max() + 2), nearest - lowest, weights)


class CountHistogram(NamedTuple):
    """One row for each gene and non-zero count, sorted by gene."""

    gene: Ints  # (n_rows,)
    value: Ints  # (n_rows,): the count
    frequency: Floats  # (n_rows, n_nodes): the summed weights of the cells with that count


def build_histogram(counts: sparse.csr_array, grid: LibrarySizeGrid) -> CountHistogram:
    """Return the histogram of a block of cells."""
    by_gene = counts.tocsc()
    values = by_gene.data.astype(np.int32, copy=False)
    indices = by_gene.indices.astype(np.int32, copy=False)
    row_of_count = np.zeros(int(values.max(initial=0)) + 1, np.int32)
    return CountHistogram(*_accumulate_counts(by_gene.indptr.astype(np.int64), indices, values, grid, row_of_count))


def merge_histograms(histograms: list[CountHistogram]) -> CountHistogram:
    """Return the sum of the histograms of several blocks."""
    if len(histograms) == 1:
        return histograms[0]
    gene, count, frequency = (np.concatenate(arrays) for arrays in zip(*histograms, strict=True))
    keys, row = np.unique(gene << 32 | count, return_inverse=True)
    indicator = sparse.csc_array((np.ones(len(row)), row, np.arange(len(row) + 1)), shape=(len(keys), len(row)))
    return CountHistogram(keys >> 32, keys & (2**32 - 1), indicator @ frequency)


@kernel
def _accumulate_counts(
    indptr: Ints, cell: Ints, value: Ints, grid: LibrarySizeGrid, row_of_count: Ints
) -> tuple[Ints, Ints, Floats]:
    """Return the fields of the `CountHistogram` of a CSC matrix with int32 `cell` and `value`.

    `row_of_count`, int32 (max_count + 1,), is a workspace that must be initialized to 0.
    """
    gene_of_row = np.empty(len(value), np.int64)
    count_of_row = np.empty(len(value), np.int64)
    row_of_entry = np.empty(len(value), np.int32)
    n_rows = 0
    for gene in range(len(indptr) - 1):
        first_row = n_rows
        for i in range(indptr[gene], indptr[gene + 1]):
            if row_of_count[value[i]] <= first_row:  # it stores row + 1, so this is from an earlier gene
                gene_of_row[n_rows] = gene
                count_of_row[n_rows] = value[i]
                n_rows += 1
                row_of_count[value[i]] = n_rows
            row_of_entry[i] = row_of_count[value[i]] - 1
    frequency = np.zeros((n_rows, len(grid.log_size)))
    for i in range(len(value)):
        for j in range(3):
            frequency[row_of_entry[i], grid.first_node[cell[i]] + j] += grid.weights[cell[i], j]
    return gene_of_row[:n_rows], count_of_row[:n_rows], frequency

"""A reader of UMI counts, in blocks of cells."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from sctrees._adata.inputs.amplification import estimate_amplification, estimate_sequencing_depths, lacks_singletons
from sctrees._adata.inputs.count_recovery import invert_log1p
from sctrees._adata.inputs.matrices import (
    read_csr,
    select_evenly,
    split_rows,
)
from sctrees._adata.inputs.values import (
    MAX_MARKER_COUNT,
)
from sctrees._base.errors import InputError
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Bools, Floats, Ints

_MIN_CLR_FEATURES = 3  # the geometric mean of fewer antibodies would cancel their own variation
_SAMPLE_CELLS = 1024  # from which the amplification is estimated


@dataclass(frozen=True)
class Counts:
    """A reader of the molecule counts of the expression features, in the cells that have any."""

    slot: str
    stored: Any
    unit: Floats | None  # (n_obs,): the value of one count, if the stored values were normalized
    log_factor: float | None  # as in `invert_log1p`
    cells: Ints  # (n_cells,): rows of adata
    genes: Ints  # (n_genes,): columns of `stored`
    names: pd.Index  # (n_genes,)
    var_index: Ints  # (n_genes,): indices into adata.var; NULL for a gene that only `raw` has
    library_size: Floats  # (n_cells,): summed over all genes
    is_fractional: bool = False  # the stored values are rounded on reading
    amplification: float = 1.0  # the reads that count as one molecule; 1 for UMIs
    depth: Floats | None = None  # (n_obs,): the factor of each cell on `amplification`, unless that is 1
    proteins: Counts | None = None  # the features that are not genes, which only a mask selects
    protein_scale: Floats | None = None  # (n_obs,): converts the counts of `proteins` to the depth of the genes

    @property
    def description(self) -> str:
        """The origin of the counts, for messages."""
        text = f"counts in {self.slot}" if self.unit is None else f"counts recovered from {self.slot}"
        if self.is_fractional:
            text = f"rounded fractional {text}"
        if 0 < (n_restored := (self.var_index == NULL).sum()) < len(self.genes):
            text += f" (var is just the highly variable subset, so with the other {n_restored:,} genes)"
        if self.amplification > 1:
            text += f" (reads without UMIs, divided by an amplification of {self.amplification:.3g})"
        return text

    @property
    def blocks(self) -> list[slice]:
        """The slices of `cells` to pass to `read_block`."""
        return split_rows(len(self.cells), self.stored)

    def as_stored(self) -> Self:
        """Return a reader of the counts without the corrections for amplification and for the depth of proteins."""
        library_size = self.library_size
        if self.depth is not None:
            library_size = np.rint(library_size * self.amplification * self.depth[self.cells])
        return replace(self, library_size=library_size, amplification=1.0, depth=None, protein_scale=None)

    def read_block(self, block: slice) -> sparse.csr_array:
        """Read one block of cells, as int32."""
        rows = self.cells[block]
        span = block if block == slice(None) else slice(rows[0], rows[-1] + 1)
        counts = self._convert_rows(read_csr(self.stored, span), span)
        counts = counts if len(rows) == counts.shape[0] else counts[rows - (span.start or 0)]
        return self._take_columns(counts)

    def read_sample(self, rows: Ints) -> sparse.csr_array:
        """Read some ascending rows of adata, as int32."""
        return self._take_columns(self._convert_rows(read_csr(self.stored, rows), rows))

    def _take_columns(self, counts: sparse.csr_array) -> sparse.csr_array:
        if np.array_equal(self.genes, np.arange(counts.shape[1])):
            return counts
        counts = counts[:, self.genes]
        if (np.diff(self.genes) < 0).any():
            counts.sort_indices()
        return counts

    def _convert_rows(self, counts: sparse.csr_array, rows: slice | Ints) -> sparse.csr_array:
        """Convert the stored values of `rows` to int32 counts. The stored arrays are not modified."""
        if self.unit is not None:
            counts.data = recover_counts(counts, self.unit[rows], self.log_factor)
        if self.is_fractional:
            counts = counts.rint()  # a copy
            counts.eliminate_zeros()
        if self.depth is not None or self.protein_scale is not None:
            cell = np.arange(self.stored.shape[0])[rows].repeat(np.diff(counts.indptr))
            factor = 1 if self.depth is None else 1 / (self.amplification * self.depth[cell])
            if self.protein_scale is not None and self.proteins is not None:
                factor = np.where(np.isin(counts.indices, self.proteins.genes), self.protein_scale[cell], factor)
            counts.data = np.rint(counts.data * factor).clip(1)
        counts.data = counts.data.astype(np.int32, copy=False)
        return counts

    def correct_amplification(self) -> Self:
        """Return a reader of molecules, if these are read counts without UMIs."""
        if len(self.genes) <= MAX_MARKER_COUNT or not len(self.cells):
            return self
        sampled = select_evenly(len(self.cells), _SAMPLE_CELLS)
        rows = self.cells[sampled]
        sample = self.read_sample(rows)
        if not lacks_singletons(sample):
            return self
        depth = np.ones(self.stored.shape[0])
        depth[self.cells] = estimate_sequencing_depths(sample, map(self.read_block, self.blocks))
        if (amplification := estimate_amplification(sample, self.library_size[sampled], depth[rows])) == 1:
            return self
        library_size = self.library_size / (amplification * depth[self.cells])
        return replace(self, amplification=amplification, depth=depth, library_size=library_size)

    def read_all(self, workers: Workers) -> sparse.csr_array:
        """Read all cells, as int32. The result may share memory with adata, and must not be modified."""
        has_most_genes = 2 * len(self.genes) > self.stored.shape[1]
        if sparse.issparse(self.stored) and self.unit is None and has_most_genes:
            return self.read_block(slice(None))  # stacking blocks would copy most of the matrix twice
        return sparse.vstack(list(workers.map(self.read_block, self.blocks, "Reading counts")), format="csr")

    def take_genes(self, genes: Ints | Bools) -> Self:
        """Select genes. The library sizes are unchanged."""
        return replace(self, genes=self.genes[genes], names=self.names[genes], var_index=self.var_index[genes])

    def restrict_library(self, names: pd.Index, workers: Workers) -> Self:
        """Select the named genes and recompute the library sizes from them. Cells left without counts are dropped."""
        counts = self.take_genes(self.names.isin(names))
        totals = np.concatenate(list(workers.map(lambda block: counts.read_block(block).sum(axis=1), counts.blocks)))
        return replace(counts, cells=counts.cells[totals > 0], library_size=totals[totals > 0].astype(float))

    def apply_var_mask(self, mask: Bools, is_explicit: bool = False) -> Self:
        """Select the features of a boolean `mask` over adata.var, antibodies included.

        Unless `is_explicit`, a mask of all features stands for the default, which is the genes.
        """
        counts = self
        if self.proteins is not None and (is_explicit or not mask.all()) and mask[self.proteins.var_index].any():
            counts = self._add_proteins(self.proteins)
        counts = counts.take_genes((counts.var_index != NULL) & mask[counts.var_index])
        if not len(counts.genes):
            raise InputError(f"None of the chosen features is a feature of adata.{self.slot}.")
        return counts

    def _add_proteins(self, proteins: Counts) -> Self:
        """Add `proteins`, whose depth is their geometric mean, as in the centered log ratio (CLR)."""
        if self.protein_scale is not None:
            return self
        proteins = replace(proteins, cells=self.cells)
        log_depth = np.zeros(len(self.cells))
        if len(proteins.genes) >= _MIN_CLR_FEATURES:
            log_depth = np.concatenate([proteins.read_block(block).log1p().mean(axis=1) for block in proteins.blocks])
        log_scale = np.log(self.library_size) - log_depth
        scale = np.ones(self.stored.shape[0])
        scale[self.cells] = np.exp(log_scale - log_scale.mean())
        both = replace(
            self,
            genes=np.r_[self.genes, proteins.genes],
            names=self.names.append(proteins.names),
            var_index=np.r_[self.var_index, proteins.var_index],
            protein_scale=scale,
        )
        return both.take_genes(np.unique(both.genes, return_index=True)[1])


def recover_counts(block: sparse.csr_array, unit: Floats, log_factor: float | None) -> Floats:
    """Return the counts that correspond to `block.data`, for the `unit` of each row."""
    return np.rint(invert_log1p(block.data, log_factor) / unit.repeat(np.diff(block.indptr)))

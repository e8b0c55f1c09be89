"""Read the genes and the columns of `obs` that a plot shows, by scanpy's conventions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.count_search import compute_library_sizes
from sctrees._adata.inputs.genes import get_raw_names, is_expression
from sctrees._adata.inputs.matrices import get_matrix, read_dense
from sctrees._adata.inputs.selection import find_indices
from sctrees._adata.inputs.validation import get_required, load_annotations
from sctrees._adata.inputs.values import MAX_MARKER_COUNT
from sctrees._base.errors import InputError
from sctrees._base.types import Floats
from sctrees._numerics.normalization import compute_scale_factors, normalize_in_place


@dataclass(frozen=True)
class GeneSource:
    """The arguments of a plot that locate a gene. By default it is read from `raw`, or else from `X`."""

    layer: str | None = None
    use_raw: bool | None = None
    gene_symbols: str | None = None

    def read_genes(self, adata: AnnData, genes: Sequence[str], argument: str) -> tuple[Floats, bool]:
        """Return the values (n_obs, n_genes), and whether they were raw counts, which have been log-normalized."""
        var, is_raw = self._select_var(adata, genes)
        stored = adata.raw.X if is_raw and adata.raw is not None else get_matrix(adata, self.layer)
        columns = find_indices(self._get_names(var), genes, argument, "adata.obs or adata.var_names")
        values = np.array(read_dense(stored, "the genes", columns))
        is_gene = is_expression(var)[columns]
        if self.layer is not None or len(var) <= MAX_MARKER_COUNT:
            return values, False
        if (library_size := compute_library_sizes(stored, var)) is None or not library_size.any():
            return values, False
        normalize_in_place(values, compute_scale_factors(library_size), log=False, genes=is_gene)
        return np.log1p(values), True

    def read_column(self, adata: AnnData, name: str, argument: str) -> tuple[pd.Series, bool]:
        """Return a column of `obs` or a gene, and whether it has been log-normalized."""
        load_annotations(adata)
        if name not in adata.obs:
            values, is_normalized = self.read_genes(adata, [name], argument)
            return pd.Series(values[:, 0], adata.obs_names, name=name), is_normalized
        if name in self._get_names(self._select_var(adata, [name])[0]):
            raise InputError(f"`{argument}={name!r}` is ambiguous: it is both a column of adata.obs and a gene.")
        return adata.obs[name], False

    def get_symbols(self, adata: AnnData, genes: Sequence[str]) -> list[str]:
        """Return the names in `gene_symbols` of `genes`, which are in `var_names` or in `raw`."""
        if self.gene_symbols is None:
            return list(map(str, genes))
        tables = [cast(pd.DataFrame, adata.var), *([] if adata.raw is None else [_get_raw_var(adata)])]
        symbols: dict[str, str] = {}
        for var in [var for var in tables if self.gene_symbols in var] or tables[:1]:
            symbols = dict(zip(var.index, self._get_names(var), strict=True)) | symbols
        return [str(symbols.get(gene, gene)) for gene in genes]

    def _get_names(self, var: pd.DataFrame) -> pd.Index:
        if self.gene_symbols is None:
            return var.index
        return pd.Index(get_required(var, self.gene_symbols, "gene_symbols", "var"), dtype=object)

    def _select_var(self, adata: AnnData, genes: Sequence[str]) -> tuple[pd.DataFrame, bool]:
        """Return the table in which to look up `genes`, and whether it is that of `raw`."""
        if self.use_raw and (self.layer is not None or adata.raw is None):
            raise InputError("`use_raw=True` needs `adata.raw`, and cannot be combined with `layer`.")
        if self.use_raw is not False and self.layer is None and adata.raw is not None:
            var = _get_raw_var(adata)
            has_names = self.gene_symbols is None or self.gene_symbols in var
            if self.use_raw or (has_names and pd.Index(genes).isin(self._get_names(var)).all()):
                return var, True
        return cast(pd.DataFrame, adata.var), False


def _get_raw_var(adata: AnnData) -> pd.DataFrame:
    assert adata.raw is not None
    return adata.raw.var.set_axis(get_raw_names(adata))

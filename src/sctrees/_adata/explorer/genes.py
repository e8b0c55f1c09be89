"""The genes that the explorer can show, and their values."""

import re
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from sctrees._adata.inputs.count_search import compute_library_sizes
from sctrees._adata.inputs.genes import get_raw_names, is_expression
from sctrees._adata.inputs.matrices import get_matrix, read_rows
from sctrees._adata.inputs.values import MAX_MARKER_COUNT
from sctrees._adata.storage.results import read_entry
from sctrees._base.errors import InputError
from sctrees._base.parallel import split_range
from sctrees._base.types import Floats, Ints

_MISSING_CALL = 3  # BnpC's code for a missing genotype
_BLOCK_ROWS = 4096  # rows read at a time from a backed or dense matrix
# The columns of `var` that contain other names of a gene or mutation: readable ones, and then identifiers.
_SYMBOL_HEADING = re.compile(r"symbol|name|^(gene|mutation|variant)s?$", re.IGNORECASE)
_IDENTIFIER_HEADING = re.compile(r"(\b|_|gene)ids?$|accession|ensembl", re.IGNORECASE)


class GeneReader:
    """Reads genes from `raw` unless `layer` is specified, as scanpy does. For a BnpC tree, it reads mutation calls.

    A gene is identified by its index in `names`, which lists the genes of `raw` first.
    """

    def __init__(self, adata: AnnData, key: str, layer: str | None) -> None:
        entry = read_entry(adata, key)
        self.reads_calls = entry["tool"] == "bnpc" and layer in (None, entry["params"].get("layer"))
        self.layer = entry["params"].get("layer") if self.reads_calls else layer
        if self.layer is not None:
            get_matrix(adata, self.layer)  # raises if the layer does not exist
        self._adata = adata
        self._var_names = adata.var_names
        self._raw = adata.raw if self.layer is None and not self.reads_calls else None
        var = cast(pd.DataFrame, adata.var)
        raw_var = var.iloc[:0, :0] if self._raw is None else self._raw.var.set_axis(get_raw_names(adata))
        has_matrix = self.layer is not None or adata.isbacked or adata.X is not None
        non_raw_columns = np.flatnonzero(~adata.var_names.isin(raw_var.index) & has_matrix)
        self.names = pd.Index([*raw_var.index, *adata.var_names[non_raw_columns]], dtype=object)
        self._n_raw_genes = len(raw_var)
        self._columns = np.r_[np.arange(len(raw_var)), non_raw_columns]
        self._var = var if self._raw is None else raw_var
        self.in_library = np.isin(np.arange(len(self.names)), np.flatnonzero(is_expression(self._var)))

    def list_aliases(self, genes: Sequence[int]) -> tuple[list[list[str]], list[list[str]]]:
        """Return the columns of symbols and those of identifiers in `var`, for `genes`; "" where there is none."""
        var = cast(pd.DataFrame, self._adata.var)
        table = var if self._raw is None else pd.concat([self._var, var.iloc[self._columns[self._n_raw_genes :]]])
        table = table.iloc[list(genes)].select_dtypes([object, "string", "category"]).astype("string").fillna("")
        symbols, identifiers = (
            [column.tolist() for heading, column in table.items() if pattern.search(str(heading))]
            for pattern in (_SYMBOL_HEADING, _IDENTIFIER_HEADING)
        )
        return symbols, identifiers

    def read_values(self, genes: Sequence[int], rows: Ints) -> sparse.csc_array:
        """Return the values of `genes` in `rows`, as canonical float32. It takes one pass over the matrix."""
        indices = np.asarray(genes)
        in_raw = indices < self._n_raw_genes
        parts = [
            _read_columns(self._get_matrix(is_raw), self._columns[indices[in_raw == is_raw]])[rows].tocsc()
            for is_raw in np.unique(in_raw)
        ]
        values = sparse.hstack(parts, format="csc")[:, np.argsort(np.argsort(in_raw, kind="stable"))]
        values.sum_duplicates()
        values.eliminate_zeros()
        if self.reads_calls:
            values.data[values.data == _MISSING_CALL] = np.nan
        return values

    def count_stored_values(self) -> int:
        """Return an upper bound on the number of nonzero values."""
        stored = self._get_matrix(True) if len(self.names) else np.empty((0, 0))
        return getattr(stored, "nnz", stored.shape[0] * stored.shape[1])

    def compute_library_sizes(self) -> Floats | None:
        """Return each row's total over the genes `in_library`, or None unless they are raw transcriptome counts."""
        if self.reads_calls or len(self.names) <= MAX_MARKER_COUNT:
            return None
        return compute_library_sizes(self._get_matrix(self._raw is not None), self._var)

    def _get_matrix(self, in_raw: bool) -> Any:
        if in_raw and self._raw is not None:
            return self._raw.X
        if not self._adata.var_names.equals(self._var_names):
            raise InputError("`adata.var_names` have changed. Call `sctrees.pl.explore` again.")
        return get_matrix(self._adata, self.layer)


def _read_columns(stored: Any, columns: Ints) -> sparse.csr_array:
    if sparse.issparse(stored) or getattr(stored, "format", "") == "csc":
        return sparse.csr_array(stored[:, columns], dtype=np.float32)
    blocks = (read_rows(stored, rows)[:, columns] for rows in split_range(stored.shape[0], _BLOCK_ROWS))
    return sparse.vstack([sparse.csr_array(block.astype(np.float32)) for block in blocks], format="csr")

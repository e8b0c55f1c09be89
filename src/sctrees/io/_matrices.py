"""Build an AnnData of cells by features, in row-major order, from the matrix in a file."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from sctrees._adata.inputs.matrices import read_dense, validate_sparse
from sctrees._adata.inputs.validation import format_names
from sctrees._base.errors import InputError
from sctrees._base.log import logger, warn
from sctrees.io._tables.columns import infer_column_types
from sctrees.io._tables.headers import CELL_ANNOTATION_HEADING
from sctrees.io._tables.orientation import infer_cells_in_rows
from sctrees.io._tables.table import Table

# The dates to which spreadsheets convert the gene symbols MARCH1, SEPT2, DEC1 and OCT4.
_GENE_AS_DATE = re.compile(r"\d\d?-(Mar|Sep|Dec|Oct)|\d{4}-(03|09|10|12)-\d\d")


def convert_table(table: Table, transpose: bool | None) -> AnnData:
    """Convert `table` to an AnnData. Its rows are cells if `transpose`; for None, infer that from its names."""
    cells_in_rows = infer_cells_in_rows(table) if transpose is None else transpose
    values = table.values
    row_annotations = infer_column_types(table.annotations).set_axis(build_index(table.row_names, values.shape[0]))
    column_annotations = pd.DataFrame(index=build_index(table.column_names, values.shape[1]))
    if len(row_annotations.columns):
        slot = "obs" if cells_in_rows else "var"
        logger.info("The columns %s are stored in `%s`", format_names(row_annotations.columns), slot)
    if cells_in_rows:
        adata = AnnData(values, row_annotations, column_annotations)
    else:
        is_annotation = np.asarray(row_annotations.index.str.fullmatch(CELL_ANNOTATION_HEADING.pattern, case=False))
        if is_annotation.any():
            names = row_annotations.index[is_annotation]
            logger.info("The rows %s are stored in `obs`", format_names(names))
            fields = pd.DataFrame(read_dense(values[is_annotation], "rows").T, column_annotations.index, names).map(str)
            column_annotations = infer_column_types(fields)
            values = values[~is_annotation]
            row_annotations = row_annotations[~is_annotation]
        adata = AnnData(convert_to_row_major(values.T), column_annotations, row_annotations)
    if dates := [name for name in adata.var_names if _GENE_AS_DATE.fullmatch(name)]:
        warn(f"A spreadsheet may have converted gene names to dates: {format_names(dates, 3)}. They are not restored.")
    return adata


def build_index(names: pd.Index | list[str] | None, length: int) -> pd.Index:
    """Return `names` as an index; if there are none, the positions from 0 as strings, which is anndata's default."""
    return pd.RangeIndex(length).astype(str) if names is None or not any(names) else pd.Index(names)


def convert_to_row_major(values: Any) -> Any:
    """Return `values` as a CSR matrix or a C-contiguous array, from which blocks of cells are read quickly."""
    return np.ascontiguousarray(values) if isinstance(values, np.ndarray) else sparse.csr_matrix(values)


def validate_sparse_matrices(adata: AnnData) -> None:
    """Raise if a sparse matrix in any slot has an invalid index."""
    matrices = {"X": adata.X, "raw.X": None if adata.raw is None else adata.raw.X}
    for slot in ("layers", "obsm", "varm", "obsp", "varp"):
        matrices |= {f"{slot}[{key!r}]": matrix for key, matrix in getattr(adata, slot).items() if key is not None}
    for name, matrix in matrices.items():
        validate_sparse(matrix, name)


def apply_transpose(adata: AnnData, transpose: bool | None) -> AnnData:
    """Return `adata`, with cells and features exchanged if `transpose`."""
    if not transpose:
        return adata
    adata = adata.T
    if adata.X is not None:
        adata.X = convert_to_row_major(adata.X)
    return adata


def report_shape(adata: AnnData, path: Path, feature_label: str = "features") -> None:
    """Log the shape and the first name on each axis, so that a wrong orientation is evident. Raise if it is empty."""
    if not adata.n_obs or not adata.n_vars:
        raise InputError(f"it contains {adata.n_obs} cells and {adata.n_vars} {feature_label}.")
    logger.info(
        f"Read {path.name}: {adata.n_obs:,} cells ({adata.obs_names[0]}, ...) "
        f"by {adata.n_vars:,} {feature_label} ({adata.var_names[0]}, ...)"
    )

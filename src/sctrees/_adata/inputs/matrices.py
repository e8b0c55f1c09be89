"""Read `X`, layers and embeddings, whether dense, sparse, backed or lazy."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from sctrees._adata.inputs.validation import format_names, get_required, require_finite
from sctrees._base.errors import InputError
from sctrees._base.memory import require_memory
from sctrees._base.parallel import split_range
from sctrees._base.types import Floats, Ints

_BLOCK_ROWS = 4096  # rows read at a time from a backed matrix, which bounds the temporary memory
_MIN_BLOCK_CELLS = 256  # amortizes the overhead of a read
_MAX_BLOCK_VALUES = 2**25  # 128 MB as dense float32


def get_matrix(adata: AnnData, layer: str | None, argument: str = "layer") -> Any:
    """Return `X` or a layer as stored: dense, sparse, backed or lazy. Read it with `read_rows` or `read_dense`."""
    if layer is not None:
        return validate_sparse(get_required(adata.layers, layer, argument, "layers"), format_slot_name(layer))
    if (stored := adata.X) is None:
        raise InputError(f"adata.X is empty. Name one of the layers with `{argument}=`: {format_names(adata.layers)}.")
    return validate_sparse(stored, "X")


def get_raw_matrix(adata: AnnData) -> Any:
    """Return `raw.X` as stored, like `get_matrix`."""
    assert adata.raw is not None
    return validate_sparse(adata.raw.X, "raw.X")


def validate_sparse(matrix: Any, name: str) -> Any:
    """Return `matrix`, or raise if it is sparse with an invalid index. Neither SciPy nor numba checks bounds."""
    if isinstance(matrix, sparse.csr_array | sparse.csr_matrix | sparse.csc_array | sparse.csc_matrix):
        n_major, n_minor = matrix.shape if matrix.format == "csr" else matrix.shape[::-1]
        offsets = matrix.indptr
        indices = matrix.indices.view(f"u{matrix.indices.itemsize}")  # a negative index becomes a large one
        has_valid_offsets = len(offsets) == n_major + 1 and offsets[0] == 0 and (np.diff(offsets) >= 0).all()
        if not (has_valid_offsets and offsets[-1] <= min(len(indices), len(matrix.data))):
            raise InputError(f"The sparse matrix {name} is damaged: its `indptr` is invalid. Write its file again.")
        if offsets[-1] and indices[: offsets[-1]].max() >= n_minor:
            raise InputError(
                f"The sparse matrix {name} is damaged: its `indices` are not from 0 to {n_minor - 1:,}. "
                "Write its file again."
            )
    return matrix


def format_slot_name(layer: str | None) -> str:
    """Return the name that messages use for `X` or a layer."""
    return "X" if layer is None else f"layers[{layer!r}]"


def read_rows(stored: Any, rows: slice | Ints = slice(None)) -> Any:
    """Read rows of any stored matrix into memory, as a NumPy array or a SciPy sparse matrix."""
    if sparse.issparse(stored) and isinstance(rows, slice) and rows == slice(None):
        return stored
    is_csr = isinstance(stored, sparse.csr_array | sparse.csr_matrix)
    if is_csr and isinstance(rows, slice) and (span := range(stored.shape[0])[rows]).step == 1 and span:
        # SciPy's slicing would test the column of every value.
        starts = stored.indptr[span.start : span.stop + 1]
        values, columns = (array[starts[0] : starts[-1]].copy() for array in (stored.data, stored.indices))
        return type(stored)((values, columns, starts - starts[0]), shape=(len(span), stored.shape[1]))
    block = stored[rows]
    if hasattr(block, "compute"):
        block = block.compute()
    return validate_sparse(block, "in the file") if sparse.issparse(block) else np.asarray(block)


def split_rows(n_cells: int, stored: Any) -> list[slice]:
    """Split the rows into about four blocks, within the limits on a block's size."""
    max_cells = max(_MIN_BLOCK_CELLS, _MAX_BLOCK_VALUES // stored.shape[1])
    return split_range(n_cells, int(np.clip(n_cells // 4, _MIN_BLOCK_CELLS, max_cells)))


def select_evenly(n_rows: int, max_rows: int) -> Ints:
    """Return at most `max_rows` evenly spaced rows."""
    n_selected = min(n_rows, max_rows)
    return np.arange(n_selected) * n_rows // max(n_selected, 1)


def read_csr(stored: Any, rows: slice | Ints) -> sparse.csr_array:
    """Read rows in canonical CSR format, without explicit zeros."""
    values = read_rows(stored, rows)
    block = sparse.csr_array(values.astype(np.float32) if values.dtype == np.float16 else values)  # SciPy lacks it
    if not block.has_canonical_format or not block.data.all():
        block = block.copy()
        block.sum_duplicates()
        block.eliminate_zeros()
    return block


def to_row_major(stored: Any) -> Any:
    """Convert CSC to CSR, since each block of rows of a CSC matrix costs a full pass. Return others unchanged."""
    return read_rows(stored).tocsr() if getattr(stored, "format", "csr") != "csr" else stored


def read_dense(stored: Any, description: str, columns: Ints | None = None, dtype: Any = np.float64) -> Floats:
    """Read some or all columns as a C-ordered array that must not be modified. `description` names it in errors."""
    n_rows, n_columns = stored.shape
    n_bytes = n_rows * (n_columns if columns is None else len(columns)) * np.dtype(dtype).itemsize
    require_memory(n_bytes, f"A dense copy of {description}", "Choose fewer features.")
    if columns is None or np.array_equal(columns, np.arange(n_columns)):
        values = read_rows(stored)
    elif isinstance(stored, np.ndarray) or sparse.issparse(stored) or getattr(stored, "format", "") == "csc":
        values = validate_sparse(stored[:, columns], description)
    else:
        values = np.empty((n_rows, len(columns)), dtype)
        for rows in split_range(n_rows, _BLOCK_ROWS):
            values[rows] = read_dense(read_rows(stored, rows), description, columns, dtype)
    return np.ascontiguousarray(values if isinstance(values, np.ndarray) else values.toarray(), dtype=dtype)


def read_error_bars(adata: AnnData, error_layer: str, columns: Ints) -> Floats:
    """Read some columns of a layer of standard deviations."""
    error = read_dense(get_matrix(adata, error_layer, "error_layer"), format_slot_name(error_layer), columns, None)
    if not error.min() >= 0:
        raise InputError(
            f"adata.{format_slot_name(error_layer)} holds negative or NaN error bars. "
            "Mark a missing value with infinity."
        )
    return error


def find_embedding(adata: AnnData, name: str) -> str | None:
    """Return the key in `obsm` of `name`, with or without the prefix `X_`, which scanpy's preview omits; or None."""
    return next((key for key in (name, f"X_{name}", name.removeprefix("X_")) if key in adata.obsm), None)


def read_embedding(adata: AnnData, use_rep: str, argument: str = "use_rep") -> Floats:
    """Read an entry of `obsm` (with or without the prefix `X_`), or `X`, as finite float64 points."""
    use_rep = find_embedding(adata, use_rep) or use_rep
    stored = get_matrix(adata, None) if use_rep == "X" else get_required(adata.obsm, use_rep, argument, "obsm")
    description = "adata.X" if use_rep == "X" else f"adata.obsm[{use_rep!r}]"
    stored = stored.to_numpy() if isinstance(stored, pd.DataFrame) else stored
    return require_finite(read_dense(stored[:, None] if len(stored.shape) == 1 else stored, description), description)

"""Read a Matrix Market file and the name lists in its directory, as Cell Ranger and STARsolo write them."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.io import mminfo, mmread

from sctrees._base.errors import InputError
from sctrees._base.log import warn
from sctrees._base.memory import require_memory
from sctrees.io._files import convert_parse_errors, find_file, get_suffix, strip_compression_suffix
from sctrees.io._matrices import build_index, convert_to_row_major
from sctrees.io._name_lists import CELL_LIST_WORDS, FEATURE_LIST_WORDS, build_var, find_name_list, read_name_list

_BYTES_PER_ENTRY = 32  # a 64-bit value and its indices, in COO form and in the converted copy
_MAX_EMPTY_AXIS_LENGTH = 10**6  # of an axis with neither names nor entries; its default names then take under 100 MB
_PARSE_ERRORS = (ValueError, RuntimeError, OverflowError)


def read_matrix_market(path: Path, transpose: bool | None) -> AnnData:
    """Return cells by features. The file has features in rows, unless the name lists match only its transpose."""
    if path.suffix.lower() != ".mtx" and path.suffix not in (".gz", ".bz2"):
        raise InputError(f"SciPy cannot decode Matrix Market files that end in {path.suffix}. Decompress it first.")
    with convert_parse_errors("a Matrix Market file", *_PARSE_ERRORS):
        n_rows, n_columns, n_entries, *_ = mminfo(path)
    require_memory(_BYTES_PER_ENTRY * n_entries, f"Reading {path.name}", "Use the matrix of filtered cells.")
    list_paths = (find_name_list(path, words) for words in (CELL_LIST_WORDS, FEATURE_LIST_WORDS))
    cells, features = (
        read_name_list(list_path, (n_rows, n_columns)) if list_path else None for list_path in list_paths
    )
    n_cells = None if cells is None else len(cells)
    n_features = None if features is None else len(features)
    has_features_in_rows = n_features in (None, n_rows) and n_cells in (None, n_columns)
    if not has_features_in_rows and not (n_features in (None, n_columns) and n_cells in (None, n_rows)):
        raise InputError(
            f"the matrix is {n_rows:,} by {n_columns:,}, but the lists beside it name "
            f"{n_features or 'no'} features and {n_cells or 'no'} cells. "
            "A list is truncated, or belongs to another matrix."
        )
    if max(n_rows, n_columns) > max(n_entries, n_cells or 0, n_features or 0, _MAX_EMPTY_AXIS_LENGTH):
        raise InputError(
            f"it declares {n_rows:,} rows and {n_columns:,} columns, but only {n_entries:,} values. "
            "Correct its header, or put its barcodes.tsv and features.tsv beside it."
        )
    values = _read_values(path)
    if cells is None or features is None:
        warn(
            f"There is no {'barcodes' if cells is None else 'features'}.tsv beside {path.name}, "
            "so indices are used as names."
        )
    if not has_features_in_rows:
        values = values.T
        transpose = False
    obs = pd.DataFrame(index=build_index(None if cells is None else cells.iloc[:, 0].tolist(), values.shape[1]))
    var = pd.DataFrame(index=build_index(None, values.shape[0])) if features is None else build_var(features)
    if transpose:
        return AnnData(convert_to_row_major(values), var, obs)
    return AnnData(convert_to_row_major(values.T), obs, var)


def find_matrix_file(directory: Path) -> Path:
    """Return `matrix.mtx` in `directory`, or else its only Matrix Market file."""
    if default_path := find_file(directory, "matrix.mtx"):
        return default_path
    paths = sorted(path for path in directory.iterdir() if get_suffix(path) == ".mtx" and not path.name.startswith("."))
    if len({strip_compression_suffix(path) for path in paths}) != 1:
        raise InputError(
            f"this directory contains {len(paths)} .mtx files, and no result of Sanity or Bonsai. Pass one file, "
            "or a directory such as Cell Ranger's filtered_feature_bc_matrix."
        )
    return paths[0]


def _read_values(path: Path) -> Any:
    """Return a COO or dense array. Sparse integers are narrowed to int32 if they fit."""
    with convert_parse_errors("a Matrix Market file", *_PARSE_ERRORS):
        values: Any = mmread(path, spmatrix=False)
    if isinstance(values, sparse.coo_array) and values.dtype.kind == "i" and np.abs(values.data).max(initial=0) < 2**31:
        values.data = values.data.astype(np.int32)
    return values

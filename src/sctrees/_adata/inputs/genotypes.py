"""Mutation calls (0 is absent, 1 and 2 are present, 3 and NaN are missing), their reads, and the germline."""

from collections.abc import Iterator
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.matrices import format_slot_name, get_matrix, read_dense, read_rows, to_row_major
from sctrees._adata.inputs.selection import MaskVar, read_var_mask
from sctrees._base.errors import InputError
from sctrees._base.memory import require_memory
from sctrees._base.parallel import split_range
from sctrees._base.types import Bools, Floats, Ints

_BLOCK_VALUES = 2_000_000  # entries per dense block: 16 MB as float64
_POPULATION_FREQUENCY_COLUMNS = ("population_frequency", "FREQ")
_MIN_POPULATION_FREQUENCY = 0.001  # hotspots of clonal hematopoiesis reach about 0.0005 in population databases
_GERMLINE_CATEGORIES = ("germline", "normal_marker")


def iterate_row_blocks(matrix: Any, description: str, columns: Ints | None = None) -> Iterator[tuple[slice, Floats]]:
    """Yield the rows of any stored matrix as dense blocks, so that the whole is never copied as floats."""
    matrix = to_row_major(matrix)
    for rows in split_range(matrix.shape[0], _BLOCK_VALUES // max(matrix.shape[1], 1)):
        yield rows, read_dense(read_rows(matrix, rows), description, columns)


def read_codes(
    adata: AnnData,
    layer: str | None,
    columns: Ints | None = None,
    hint: str = "name the layer that holds calls with `layer=`",
) -> Ints:
    """Return the codes 0 to 3 as int8 (n_cells, n_mutations), with 3 for NaN. An implicit sparse zero is 0.

    `hint` is the alternative remedy that the error for an invalid code suggests.
    """
    matrix = get_matrix(adata, layer)
    description = f"adata.{format_slot_name(layer)}"
    columns = np.arange(adata.n_vars) if columns is None else columns
    require_memory(3 * adata.n_obs * len(columns), f"Reading the calls in {description}", "Choose fewer mutations.")
    codes = np.empty((adata.n_obs, len(columns)), np.int8)
    for rows, values in iterate_row_blocks(matrix, description, columns):
        values = np.where(np.isnan(values), 3, values)
        codes[rows] = values.clip(0, 3)
        if (is_invalid := codes[rows] != values).any():
            row, column = np.argwhere(is_invalid)[0]
            raise InputError(
                f"{description} holds {values[row, column]:g} for cell {adata.obs_names[rows.start + row]!r} "
                f"and mutation {adata.var_names[columns[column]]!r}. Calls must be 0 (absent), 1 or 2 (present), "
                f"or 3 or NaN (missing). Recode them, or {hint}."
            )
    return codes


def is_percentage(matrix: Any, description: str) -> bool:
    """Return whether a matrix of allele frequencies is in percent, which it is if any exceeds 1."""
    return any((values > 1).any() for _, values in iterate_row_blocks(matrix, description))


def read_allele_counts(adata: AnnData, columns: Ints | None = None) -> tuple[Ints, Ints] | None:
    """Return the mutant and total reads, int32, from the layers `mutant` and `total`, or `AF` and `DP`; else None."""
    names = next((pair for pair in (("mutant", "total"), ("AF", "DP")) if set(pair) <= set(adata.layers)), None)
    if names is None:
        return None
    columns = np.arange(adata.n_vars) if columns is None else columns
    require_memory(8 * adata.n_obs * len(columns), "Reading the read counts", "Choose fewer mutations.")
    mutant, total = np.empty((2, adata.n_obs, len(columns)), np.int32)
    matrices = [(get_matrix(adata, name), f"adata.layers[{name!r}]") for name in names]
    scale = None if names[0] == "mutant" else 100 if is_percentage(*matrices[0]) else 1
    for (rows, first), (_, depth) in zip(*(iterate_row_blocks(*matrix, columns) for matrix in matrices), strict=True):
        has_reads = ~np.isnan(first + depth)
        total[rows] = np.where(has_reads, depth, 0).round()
        mutant[rows] = np.where(has_reads, first if scale is None else first * depth / scale, 0).round()
    if (is_invalid := (mutant < 0) | (mutant > total)).any():
        row, column = np.argwhere(is_invalid)[0]
        raise InputError(
            f"The layers {names[0]!r} and {names[1]!r} give {mutant[row, column]} mutant reads of {total[row, column]} "
            f"for cell {adata.obs_names[row]!r} and mutation {adata.var_names[columns[column]]!r}. Correct them."
        )
    return mutant, total


def read_germline_mask(adata: AnnData, germline: MaskVar | Literal[False]) -> Bools | None:
    """Return the variants that `germline` selects, or by default those that `var` marks; None if it marks none."""
    if germline is False:
        return np.zeros(adata.n_vars, bool)
    if germline is not None:
        return read_var_mask(adata, germline)
    mask = np.zeros(adata.n_vars, bool)
    for name, column in cast(pd.DataFrame, adata.var).items():
        if name == "germline" and pd.api.types.is_bool_dtype(column):
            return column.to_numpy(bool, na_value=False)
        if name in _POPULATION_FREQUENCY_COLUMNS:
            mask |= pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=0) >= _MIN_POPULATION_FREQUENCY
        elif not pd.api.types.is_numeric_dtype(column):
            mask |= column.astype(str).str.lower().isin(_GERMLINE_CATEGORIES).to_numpy()
    return mask if mask.any() else None

"""Resolve names, masks and mappings to indices of cells or features."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.validation import align_series, format_names, get_obs_column, get_required, load_annotations
from sctrees._base.errors import InputError, InputTypeError, NotFoundError
from sctrees._base.types import NULL, Bools, Ints

type Cells = str | Sequence[str] | Bools | Mapping[str, Any]
"""A cell's name, several names, a boolean mask, or a mapping such as `{"cell_type": "HSC"}`."""

type MaskVar = str | Sequence[str] | Bools | None
"""A boolean column of `var`, feature names, or a boolean mask."""


def _convert_to_mask(mask: Any, names: pd.Index, argument: str) -> Bools:
    size = len(names)
    if isinstance(mask, pd.Series):
        mask = align_series(mask, names, argument).to_numpy(na_value=False)
    values = np.asarray(mask)
    if values.shape != (size,) or pd.api.types.infer_dtype(values) not in ("boolean", "empty"):
        raise InputError(f"`{argument}` must be {size:,} booleans, but is {values.dtype} of shape {values.shape}.")
    return values.astype(bool)


def read_var_mask(adata: AnnData, mask_var: MaskVar) -> Bools:
    """Return the mask of the features that `mask_var` selects; all of them if it is None."""
    load_annotations(adata)
    if mask_var is None:
        return np.ones(adata.n_vars, bool)
    selection = get_required(adata.var, mask_var, "mask_var", "var") if isinstance(mask_var, str) else mask_var
    if (
        selection is mask_var
        and pd.api.types.is_list_like(selection)
        and all(isinstance(name, str) for name in selection)
    ):
        selection = np.isin(
            np.arange(adata.n_vars), find_indices(adata.var_names, list(selection), "mask_var", "adata.var_names")
        )
    if not (mask := _convert_to_mask(selection, adata.var_names, "mask_var")).any():
        raise InputError("`mask_var` selects no features.")
    return mask


def find_indices(index: pd.Index, names: str | Sequence[str], argument: str, index_name: str) -> Ints:
    """Return the position of each name in `index`. An absent or repeated name is an error."""
    requested = pd.Index([names] if isinstance(names, str) else list(names), dtype=object)
    positions = np.flatnonzero(index.isin(requested))
    matches = pd.Index(index[positions], dtype=object)
    if len(absent := requested.difference(matches)):
        raise NotFoundError(f"`{argument}` names {format_names(absent)}, which is not in {index_name}.")
    if matches.has_duplicates:
        repeated = format_names(matches[matches.duplicated()].unique())
        raise InputError(
            f"`{argument}` is ambiguous: {repeated} occurs more than once in {index_name}. Make the names unique."
        )
    return positions[matches.get_indexer(requested)]


def find_unique_indices(index: pd.Index, names: pd.Index) -> Ints:
    """Return the position of each name in `index`; `NULL` for an absent or repeated one."""
    unique = np.flatnonzero(~index.duplicated(keep=False))
    return np.r_[unique, NULL][index[unique].get_indexer(names)]


def _match_labels(column: pd.Series, labels: list[Any]) -> Bools:
    """Return where `column` has one of `labels`. Numbers match their text, as conversions from R change the type."""
    values = pd.Series(column.dropna().unique())
    is_match = values.isin(labels) | values.astype(str).isin([str(label) for label in labels])
    if pd.api.types.is_float_dtype(np.asarray(values)):
        is_match |= values.isin(pd.to_numeric(pd.Series(labels, dtype=object), errors="coerce"))
    return column.isin([*values[is_match], *labels]).to_numpy()


def find_cells(adata: AnnData, cells: Cells, argument: str) -> Ints:
    """Return the rows that `cells` selects. An empty selection is an error."""
    if isinstance(cells, Mapping):
        mask = np.ones(adata.n_obs, bool)
        for key, value in cells.items():
            column = get_obs_column(adata, key, argument)
            matches = _match_labels(column, list(value) if pd.api.types.is_list_like(value) else [value])
            if not matches.any():
                available = format_names(column.dropna().unique())
                raise NotFoundError(f"`{argument}`: no cell has {key}={value!r}. That column holds {available}.")
            mask &= matches
        rows: Ints = np.flatnonzero(mask)
    elif isinstance(cells, str) or (np.ndim(cells) == 1 and pd.api.types.infer_dtype(np.asarray(cells)) == "string"):
        rows = find_indices(adata.obs_names, list(np.atleast_1d(cells)), argument, "adata.obs_names")
    elif np.ndim(cells) == 0:
        raise InputTypeError(
            f'`{argument}` must be a cell\'s name, a mask, or like {{"cell_type": "HSC"}}; not {cells!r}.'
        )
    else:
        rows = np.flatnonzero(_convert_to_mask(cells, adata.obs_names, argument))
    if not len(rows):
        raise InputError(f"`{argument}` selects no cells.")
    return rows


def is_obs_column(adata: AnnData, argument: Any) -> bool:
    """Return whether `argument` is a column of `obs` or a Series of labels, rather than a selection of cells."""
    if not isinstance(argument, pd.Series):
        return isinstance(argument, str) and argument in adata.obs
    is_names = argument.is_unique and argument.isin(adata.obs_names).all()
    return not pd.api.types.is_bool_dtype(argument) and not is_names


def list_selection_columns(*selections: Any) -> list[str]:
    """List the columns of `obs` that the mappings among `selections` read."""
    return [column for selection in selections if isinstance(selection, Mapping) for column in selection]

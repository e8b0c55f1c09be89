"""Convert and validate command-line values that depend on the input data."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

import sctrees as sct
from sctrees._adata.inputs.annotations import read_cell_values
from sctrees._adata.inputs.selection import Cells, MaskVar, find_cells, find_indices, read_var_mask
from sctrees._adata.inputs.validation import get_obs_column
from sctrees._base.errors import InputError


def add_annotations(adata: AnnData, path: Path) -> None:
    """Add the columns of the table `path` to `obs`. A column that exists already must have the same values."""
    table = sct.io.read_annotations(path, adata)
    for name, (_, column) in zip(table.columns, table.items(), strict=True):
        if name not in adata.obs.columns:
            adata.obs[name] = column.array
        elif not _have_equal_values(get_obs_column(adata, name, "annotations"), column):
            raise InputError(f"The data already have the annotation {name!r}, with other values. Rename it in {path}.")


def _have_equal_values(first: pd.Series, second: pd.Series) -> bool:
    """Compare two columns, ignoring the changes of dtype and precision that a round trip through CSV causes."""
    if not first.isna().equals(second.isna()):
        return False
    first_values = np.array(first.dropna().tolist())
    second_values = np.array(second.dropna().tolist())
    try:
        return np.allclose(first_values.astype(float), second_values.astype(float))
    except ValueError, TypeError:
        return np.array_equal(first_values.astype(str), second_values.astype(str))


def resolve_options(adata: AnnData, options: dict[str, Any]) -> dict[str, Any]:
    """Return `options`, with those that name cells or features validated and converted for the Python API."""
    parsers: dict[str, Callable[[AnnData, Any, str], object]] = {
        "root": parse_cells,
        "trunk": parse_cells,
        "genes": _parse_features,
        "mask_var": _parse_mask,
    }
    return options | {name: parse(adata, options[name], name) for name, parse in parsers.items() if options.get(name)}


def parse_cells(adata: AnnData, text: str, argument: str) -> Cells:
    """Parse a cell's name or COLUMN=VALUE. Raise if it selects no cell."""
    selection: Cells = text
    if "=" in text and text not in adata.obs_names:
        name, _, value = text.partition("=")
        column = get_obs_column(adata, name, argument)
        matches = [item for item in column.dropna().unique() if value in (str(item), str(item).removesuffix(".0"))]
        selection = {name: matches or value}
    find_cells(adata, selection, argument)
    return selection


def _split_names(texts: list[str], available: pd.Index) -> list[str]:
    """Return the distinct names in a repeated or comma-separated option. An `available` name may contain commas."""
    parts = (part for text in texts for part in ([text] if text in available else map(str.strip, text.split(","))))
    return list(dict.fromkeys(parts))


def parse_obs_columns(adata: AnnData, texts: list[str], argument: str, result_key: str | None = None) -> list[str]:
    """Return the annotations that an option names, except the results that are yet to be stored under `result_key`."""
    columns = adata.obs.columns
    prefixes = (f"{result_key}_",) if result_key else ()
    names = [name for name in _split_names(texts, columns) if name in columns or not name.startswith(prefixes)]
    find_indices(columns, names, argument, "the data's annotations")
    return names


def _parse_features(adata: AnnData, texts: list[str], argument: str, source: str = "the data's features") -> list[str]:
    """Return the features that an option names. Raise if one does not exist."""
    available = adata.var_names if adata.raw is None else adata.var_names.append(adata.raw.var_names).unique()
    names = _split_names(texts, available)
    find_indices(available, names, argument, source)
    return names


def _parse_mask(adata: AnnData, texts: list[str], argument: str) -> MaskVar:
    """Parse a column of `var`, or the names of features."""
    is_column = len(texts) == 1 and texts[0] in adata.var.columns
    mask = (
        texts[0] if is_column else _parse_features(adata, texts, argument, "the data's features, nor a column of var")
    )
    read_var_mask(adata, mask)
    return mask


def apply_cofactor(adata: AnnData, cofactor: float | None, layer: str | None) -> None:
    """Apply `pp.arcsinh`, unless `cofactor` is None."""
    if cofactor is not None:
        sct.pp.arcsinh(adata, cofactor, layer=layer)


def validate_color(adata: AnnData, color: str | None, result_columns: tuple[str, ...]) -> None:
    """Raise before the analysis if `color` cannot be plotted. The analysis will add `result_columns` to `obs`."""
    if color is not None and color not in result_columns:
        read_cell_values(adata, color, "color")

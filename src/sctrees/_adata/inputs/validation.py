"""Validate arguments and look up keys, with errors that name the parameter and its value."""

from collections.abc import Hashable, Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._base.errors import ExcludedDataWarning, InputError, InputTypeError, NotFoundError
from sctrees._base.log import warn
from sctrees._base.types import Floats, Ints


def format_names(names: Iterable[Any], max_names: int = 12) -> str:
    """Quote and join at most `max_names` names, for a message."""
    quoted = [repr(str(name)) for name in names]
    return (
        ", ".join(quoted[:max_names]) + (f" and {len(quoted) - max_names} more" if len(quoted) > max_names else "")
        or "nothing"
    )


def get_required(slot: Any, key: str, argument: str, slot_name: str) -> Any:
    """Return `slot[key]`, or raise a `NotFoundError` that names `argument` and the available keys."""
    if not isinstance(key, Hashable):
        raise InputTypeError(f"`{argument}` must be a key of adata.{slot_name}, not a {type(key).__name__}.")
    if key not in slot:
        available = format_names(name for name in slot if name is not None)
        raise NotFoundError(f"`{argument}={key!r}` is not in adata.{slot_name}, which holds {available}.")
    return slot[key]


def require_finite(values: Floats, description: str) -> Floats:
    """Return `values`, or raise if any is NaN or infinite."""
    if not (finite := np.isfinite(values)).all():
        raise InputError(
            f"{description} holds {(~finite).sum():,} NaN or infinite values, the first in row "
            f"{np.argwhere(~finite)[0, 0]}. Remove those cells or features."
        )
    return values


def require_cells(n_cells: int, min_cells: int, tool: str) -> None:
    """Raise if `n_cells` is below `min_cells`."""
    if n_cells < min_cells:
        raise InputError(f"{tool} needs at least {min_cells} usable cells, but found {n_cells}.")


def warn_excluded_cells(adata: AnnData, cells: Ints, requirement: str) -> None:
    """Warn with the number of rows that are not among `cells` because they have no `requirement`."""
    if n_excluded := adata.n_obs - len(cells):
        summary = f"{n_excluded:,} of {adata.n_obs:,} cells have no {requirement}"
        warn(f"{summary}; they are left out and get missing values.", ExcludedDataWarning)


def require_integer(value: Any, argument: str, minimum: int = 1) -> None:
    """Raise unless `value` is an integer of at least `minimum`."""
    if not isinstance(value, Integral) or isinstance(value, bool) or value < minimum:
        raise InputError(f"`{argument}` must be a whole number of at least {minimum}, not {value!r}.")


def require_choice(value: Any, argument: str, choices: Iterable[str]) -> None:
    """Raise unless `value` is one of `choices`."""
    if value not in choices:
        raise InputError(f"`{argument}={value!r}` is not one of {format_names(choices)}.")


def load_annotations(adata: AnnData) -> None:
    """Read all but the large matrices into memory, if `adata` comes from `anndata.experimental.read_lazy`."""
    if isinstance(adata.obs, pd.DataFrame):
        return
    slots = ("obs", "var", "uns", "obsm", "varm")
    loaded = AnnData(**{slot: getattr(adata, slot) for slot in slots}).to_memory()
    for slot in slots:
        setattr(adata, slot, getattr(loaded, slot))
    if adata.raw is not None and not isinstance(adata.raw.var, pd.DataFrame):
        adata.raw = AnnData(adata.raw.X, var=adata.raw.var.to_memory(), varm=dict(adata.raw.varm))


def align_series(values: pd.Series, names: pd.Index, argument: str) -> pd.Series:
    """Return `values` in the order of `names`: by its index, or by position if that is pandas' default."""
    if values.index.equals(names):
        return values
    if values.index.is_unique and names.isin(values.index).all():
        return values.loc[names]
    if len(values) == len(names) and values.index.equals(pd.RangeIndex(len(names))):
        return values.set_axis(names)
    raise InputError(
        f"The index of the Series `{argument}` lacks or repeats names of adata, such as "
        f"{format_names(names.difference(values.index.drop_duplicates(keep=False)), 3)}. "
        "To match by position, pass its `.to_numpy()`."
    )


def get_obs_column(adata: AnnData, key: str | pd.Series, argument: str) -> pd.Series:
    """Return the column `key` of `obs`, or a Series in the order of the cells."""
    load_annotations(adata)
    if isinstance(key, pd.Series):
        return align_series(key, adata.obs_names, argument)
    return get_required(adata.obs, key, argument, "obs")

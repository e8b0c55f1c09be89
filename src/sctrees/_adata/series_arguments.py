"""Let a public call take per-cell values wherever it takes the name of a column of `obs`."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from itertools import count
from typing import Any, cast

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.genes import get_raw_names
from sctrees._adata.inputs.validation import align_series, load_annotations
from sctrees._adata.storage.results import validate_target
from sctrees._base.log import logger


def accept_series[**P, R](
    *parameters: str, data: str = "adata", keeps_columns: bool = False
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Replace each Series or per-cell array among `parameters` by the name of a column of `obs` in the AnnData `data`.

    A column that is added for this is removed after the call, unless a stored result refers to it or `keeps_columns`.
    """

    def decorate_function(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)

        @wraps(function)
        def call_with_names(*args: P.args, **kwargs: P.kwargs) -> R:
            call = signature.bind_partial(*args, **kwargs)
            arguments = call.arguments
            if not isinstance(adata := arguments.get(data), AnnData):
                return function(*args, **kwargs)
            added: dict[str, pd.Series] = {}
            for parameter in parameters:
                if parameter in arguments:
                    arguments[parameter] = _convert_to_names(adata, arguments[parameter], parameter, added)
            if not added:
                return function(*call.args, **call.kwargs)
            if "copy" in signature.parameters and not arguments.get("copy") and data != "reference":
                validate_target(adata, data)
            elif adata.is_view:
                adata = arguments[data] = adata.to_memory(copy=True)
            result: Any = None
            try:
                for name, values in added.items():
                    adata.obs[name] = values.array
                result = function(*call.args, **call.kwargs)
            finally:
                for target in (adata, result):
                    if isinstance(target, AnnData) and not keeps_columns:
                        _remove_unused_columns(target, added)
            return result

        return call_with_names

    return decorate_function


def _convert_to_names(adata: AnnData, value: Any, parameter: str, added: dict[str, pd.Series]) -> Any:
    """Return `value` with names instead of per-cell values. Those that `obs` lacks are put in `added`."""
    if isinstance(value, list | tuple):
        return type(value)(_convert_to_names(adata, item, parameter, added) for item in value)
    if isinstance(value, np.ndarray | pd.api.extensions.ExtensionArray) and value.shape == (adata.n_obs,):
        value = pd.Series(value, adata.obs_names)
    if not isinstance(value, pd.Series):
        return value
    load_annotations(adata)
    is_about_cells = len(value) == adata.n_obs or value.index.isin(adata.obs_names).any()
    if not is_about_cells and pd.api.types.infer_dtype(value.to_numpy()) == "string":
        return value.tolist()  # names, such as the genes of a table of markers
    values = align_series(value, adata.obs_names, parameter)
    genes = adata.var_names if adata.raw is None else adata.var_names.append(get_raw_names(adata))
    stem = parameter if value.name is None else str(value.name).replace("/", "|")
    for name in (stem if number == 1 else f"{stem}_{number}" for number in count(1)):
        if name in adata.obs and adata.obs[name].equals(values):
            break
        if name not in adata.obs and name not in added and name not in genes:
            added[name] = values
            break
    return name


def _remove_unused_columns(adata: AnnData, added: Mapping[str, pd.Series]) -> None:
    """Remove the columns `added`, except those that the parameters of a stored result name."""
    entries = (entry for entry in adata.uns.values() if isinstance(entry, Mapping) and "tool" in entry)
    stored = {str(item) for entry in entries for value in entry.get("params", {}).values() for item in np.ravel(value)}
    for name in added.keys() & set(adata.obs):
        if name in stored:
            logger.info("obs[%r] is added, as the result refers to it", name)
        else:
            del cast(pd.DataFrame, adata.obs)[name]
            adata.uns.pop(f"{name}_colors", None)

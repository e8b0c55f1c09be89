"""Read per-cell annotations: columns of `obs`, and single genes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.genes import get_raw_names
from sctrees._adata.inputs.matrices import get_matrix, get_raw_matrix, read_dense
from sctrees._adata.inputs.selection import find_indices
from sctrees._adata.inputs.validation import format_names, get_obs_column, load_annotations
from sctrees._base.errors import InputError
from sctrees._base.types import Floats, Ints

_RUN_SUFFIXES = ("_pseudotime", "_branch", "_cluster", "_clone")  # of columns whose values are relative to one run

type BatchKey = str | Sequence[str] | None


def validate_single_run(adata: AnnData, column: str | None, within: str | None = None) -> None:
    """Raise if a tool wrote `obs[column]` in separate runs, whose cells were then concatenated.

    Each group of the column `within` may have its own run.
    """
    load_annotations(adata)
    if not isinstance(column, str) or column not in adata.obs:
        return
    key = next((column.removesuffix(suffix) for suffix in _RUN_SUFFIXES if column.endswith(suffix)), column)
    groups = np.zeros(adata.n_obs, int) if within is None else read_groups(adata, within, "groupby")[0]
    has_value = adata.obs[column].notna().to_numpy() & (groups >= 0)
    for name in {f"{key}_tree_id", f"{key}_run_id"} & set(adata.obs.columns):
        if (n_runs := adata.obs[name][has_value].groupby(groups[has_value]).nunique().max()) > 1:
            raise InputError(
                f"obs[{column!r}] comes from {n_runs} separate runs, as after `concat`, so its values are not "
                "comparable. Run the tool on all cells together, subset to one run, or align pseudotimes with "
                f"`sctrees.tl.align_replicates`. If you have made them comparable, delete obs[{name!r}]."
            )


def read_groups(adata: AnnData, key: str, argument: str) -> tuple[Ints, list[str]]:
    """Read a column of `obs` as codes (-1 where missing) and the names of the groups that have cells."""
    column = pd.Categorical(get_obs_column(adata, key, argument)).remove_unused_categories()
    return column.codes.astype(np.int64), [str(name) for name in column.categories]


def read_pseudotime(adata: AnnData, key: str) -> Floats:
    """Read a column of `obs` as times, with NaN for infinity, which marks unreachable cells in `sc.tl.dpt`."""
    values = get_obs_column(adata, key, "pseudotime")
    if not pd.api.types.is_numeric_dtype(values):
        raise InputError(f"`pseudotime={key!r}` must hold numbers, but its type, {values.dtype}, is not numeric.")
    time = values.to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(time), time, np.nan)


def list_batch_columns(batch_key: BatchKey) -> list[str]:
    """Return the names of the columns in `batch_key`."""
    return [] if batch_key is None else list(batch_key) if pd.api.types.is_list_like(batch_key) else [str(batch_key)]


def read_batches(adata: AnnData, batch_key: BatchKey, cells: Ints) -> tuple[Ints, list[str]]:
    """Return the batch of each of `cells`, numbered from 0, and the batches' names.

    With several columns, each combination of their values is a batch.
    """
    codes = np.zeros(len(cells), np.int64)
    names = ["all"]
    for position, column in enumerate(list_batch_columns(batch_key)):
        levels, level_names = read_groups(adata, column, "batch_key")
        if n_missing := (levels[cells] < 0).sum():
            raise InputError(f"`batch_key={column!r}` is missing for {n_missing:,} cells. Label them or drop them.")
        present, codes = np.unique(codes * len(level_names) + levels[cells], return_inverse=True)
        pairs = zip(*np.divmod(present, len(level_names)), strict=True)
        names = [f"{names[i]}, {level_names[j]}" if position else level_names[j] for i, j in pairs]
    if batch_key is not None and ((sizes := np.bincount(codes)) < 2).any():
        singletons = format_names(names[i] for i in np.flatnonzero(sizes < 2))
        raise InputError(f"Batch {singletons} of `batch_key={batch_key!r}` has only one usable cell. Merge or drop it.")
    return codes, names


def read_cell_values(adata: AnnData, name: str, argument: str, layer: str | None = None) -> pd.Series:
    """Read a column of `obs` or a gene. As in scanpy, genes come from `raw` unless `layer` is set."""
    load_annotations(adata)
    is_in_raw = layer is None and adata.raw is not None and name in (raw_names := get_raw_names(adata))
    names = raw_names if is_in_raw else adata.var_names
    if name in adata.obs:
        if name in names:
            raise InputError(f"`{argument}={name!r}` is ambiguous: it is both a column of adata.obs and a gene.")
        return adata.obs[name]
    column = find_indices(names, name, argument, "adata.obs or adata.var_names")
    stored = get_raw_matrix(adata) if is_in_raw else get_matrix(adata, layer)
    return pd.Series(read_dense(stored, name, column)[:, 0], index=adata.obs_names, name=name)

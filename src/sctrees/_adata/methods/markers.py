"""Store and read the table of markers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.stats import false_discovery_control

from sctrees._adata.inputs.selection import find_indices
from sctrees._adata.storage.results import read_result

_MAX_RECORD_FIELDS = 500  # HDF5 limits the description of a record to 64 kB


def build_marker_entry(table: pd.DataFrame, genes: pd.Index) -> dict[str, Any]:
    """Return the entry of `uns`: the table, and the record arrays that `scanpy.tl.rank_genes_groups` would store.

    scanpy expects all `genes` in those, so the constant ones, which the table omits, are added with a score of 0.
    """
    groups = table["group"].cat.categories
    if len(groups) > _MAX_RECORD_FIELDS:
        return {"table": table}
    constant = genes[~genes.isin(table["gene"].cat.categories)].to_numpy(object)

    def append_constant(values: pd.Series, fill: Any) -> np.ndarray:
        by_group = values.to_numpy(object if values.name == "gene" else float).reshape(len(groups), -1)
        return np.hstack([by_group, np.broadcast_to(fill, (len(groups), len(constant)))])

    p_values = append_constant(table["p_value"].fillna(1), 1)
    columns = {
        "names": append_constant(table["gene"], constant),
        "scores": append_constant(table["rank_score"], 0),
        "logfoldchanges": append_constant(table["log2_fold_change"].fillna(table["difference"]), 0),
        "pvals": p_values,
        "pvals_adj": false_discovery_control(p_values, axis=1),
    }
    order = np.argsort(-columns["scores"], axis=1, kind="stable")
    records = {
        name: np.rec.fromarrays(list(np.take_along_axis(values, order, 1)), [(group, values.dtype) for group in groups])
        for name, values in columns.items()
    }
    return {"table": table, **records}


def read_markers(adata: AnnData, key: str, group: str | Sequence[str] | None) -> pd.DataFrame:
    """Return the rows of the groups `group`, or of all groups. The table must not be modified."""
    table = read_result(adata, key, "markers")["table"]
    if group is None:
        return table
    names = [str(name) for name in np.atleast_1d(group)]
    find_indices(table["group"].cat.categories, names, "group", "the groups that have markers")
    return table[table["group"].isin(names)]

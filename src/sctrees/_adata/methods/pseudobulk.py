"""Sum the counts of groups of cells by sample."""

from numbers import Integral
from typing import cast

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.annotations import read_groups, validate_single_run
from sctrees._adata.inputs.count_search import require_counts
from sctrees._adata.inputs.counts import Counts
from sctrees._adata.inputs.selection import find_cells
from sctrees._adata.storage.results import validate_input_matrix
from sctrees._adata.trees.clades import Clade, Clades, find_group, validate_named_clades
from sctrees._adata.trees.serialization import read_tree
from sctrees._base.errors import InputError, NotFoundError
from sctrees._base.memory import require_memory
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Ints
from sctrees._numerics.aggregation import build_indicator_matrix
from sctrees._numerics.sparse_product import add_weighted_rows


def sum_counts(
    adata: AnnData,
    clades: Clades | None,
    groupby: str | None,
    key: str,
    layer: str | None,
    workers: Workers,
    argument: str = "clades",
) -> AnnData:
    """Return the result of `get.pseudobulk`. `argument` is the name of `clades` in error messages."""
    rows, clade, clade_names = _read_memberships(adata, clades, key, argument)
    validate_input_matrix(adata, f"{key}_cluster" if clades is None else clades, layer)
    sample: Ints = np.zeros(adata.n_obs, np.int64)
    sample_names = [""]
    if groupby is not None:
        sample, sample_names = read_groups(adata, groupby, "groupby")
        if n_missing := (sample[np.unique(rows)] == NULL).sum():
            raise InputError(f"`groupby={groupby!r}` is missing for {n_missing:,} cells. Fill it in or drop them.")
    pairs, pair, n_cells = np.unique(clade * len(sample_names) + sample[rows], return_inverse=True, return_counts=True)
    counts = require_counts(adata, layer, workers).as_stored()
    totals = sum_group_counts(counts, pair, rows, workers)

    clade_codes, sample_codes = np.divmod(pairs, len(sample_names))
    obs = pd.DataFrame({"clade": pd.Categorical.from_codes(clade_codes, pd.Index(clade_names)), "n_cells": n_cells})
    index = obs["clade"].astype(str)
    if groupby is not None:
        obs["sample"] = pd.Categorical.from_codes(sample_codes, pd.Index(sample_names))
        index = index + "_" + obs["sample"].astype(str)
    var = (adata.raw.var if adata.raw is not None and counts.slot == "raw" else adata.var).iloc[counts.genes]
    # h5ad reserves the name "_index".
    var = cast(pd.DataFrame, var).set_axis(counts.names).drop(columns="_index", errors="ignore")
    return AnnData(totals, obs.set_axis(index.to_list()), var.copy())


def sum_group_counts(counts: Counts, group: Ints, rows: Ints, workers: Workers) -> Ints:
    """Return the sums (n_groups, n_genes) of `counts`, in which each of `rows` of adata is added to its `group`."""
    shape = int(group.max(initial=NULL)) + 1, len(counts.genes)
    require_memory(16.0 * shape[0] * shape[1], "The table of summed counts", "Choose fewer groups.")
    indicator = build_indicator_matrix(group, np.int64, rows, (shape[0], counts.stored.shape[0])).tocsc()
    totals = np.zeros(shape, np.int64)
    for block, values in zip(
        counts.blocks, workers.map(counts.read_block, counts.blocks, "Summing counts"), strict=True
    ):
        add_weighted_rows(indicator[:, counts.cells[block]].tocsr(), values, totals)
    return totals


def _read_memberships(adata: AnnData, clades: Clades | None, key: str, argument: str) -> tuple[Ints, Ints, list[str]]:
    """Return the row and the clade of every pair in which the clade contains the row, and the clades' names."""
    if clades is None and f"{key}_cluster" not in adata.obs:
        raise NotFoundError(f"adata.obs has no '{key}_cluster'. Run `sctrees.tl.cut_tree` first, or pass `{argument}`.")
    if clades is None or isinstance(clades, str | pd.Series):
        column = f"{key}_cluster" if clades is None else clades
        validate_single_run(adata, column)
        codes, names = read_groups(adata, column, argument)
        return np.flatnonzero(codes != NULL), codes[codes != NULL], names
    validate_named_clades(clades, argument)
    rows = [np.unique(_find_rows(adata, key, clade, f"{argument}[{name!r}]")) for name, clade in clades.items()]
    return np.concatenate(rows), np.repeat(np.arange(len(rows)), list(map(len, rows))), list(map(str, clades))


def _find_rows(adata: AnnData, key: str, clade: Clade, argument: str) -> Ints:
    """Return the rows of a clade or a set of cells. Only a clade needs a tree."""
    if isinstance(clade, Integral | str):
        return find_group(adata, read_tree(adata, key), clade, argument)[1]
    return find_cells(adata, clade, argument)  # type: ignore[arg-type]  # mypy does not know that int is Integral

"""Decide which features are genes, and relate those of `raw` to those of `var`."""

from typing import cast

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._base.types import NULL, Bools, Ints

_MIN_DISTINCT_FRACTION = 0.9  # a column of text with this many distinct values holds names or identifiers
# The families that are removed by name, broadly and then strictly: ribosomal, mitochondrial and hemoglobin genes.
_REMOVED_FAMILIES = (
    r"RP[SL].*",
    r"RP[SL]\d+.*",
    r"RP[SL](\d+[AXY]?\d?|P\d|A)",
    r"MRP[SL].*",
    r"MT[-.:].*",
    r"HB[^EPS].*",
)


def is_expression(var: pd.DataFrame) -> Bools:
    """Return a mask over `var` that excludes the antibodies, guides and other features that Cell Ranger lists."""
    types = var.filter(["feature_types", "feature_type"])
    is_gene = types.isin(["Gene Expression", "GEX"]).to_numpy(bool).any(axis=1)
    return is_gene if is_gene.any() else np.ones(len(var), bool)


def get_raw_names(adata: AnnData) -> pd.Index:
    """Return the names of the features of `raw`, as `var_names` spells them.

    Conversions from Seurat number `raw.var_names`, and renaming genes leaves `raw` unchanged. Then the two tables are
    joined on the pair of columns that matches the most features.
    """
    assert adata.raw is not None
    if adata.var_names.isin(adata.raw.var_names).all():
        return adata.raw.var_names
    var = cast(pd.DataFrame, adata.var)
    pairs = [(keys, raw_keys) for keys in _list_identifiers(var) for raw_keys in _list_identifiers(adata.raw.var)]
    keys, raw_keys = max(pairs, key=lambda pair: pair[0].isin(pair[1]).sum())
    var_index = match_names(keys, raw_keys)
    return pd.Index(np.where(var_index == NULL, raw_keys, adata.var_names[var_index]), dtype=object)


def _list_identifiers(var: pd.DataFrame) -> list[pd.Index]:
    text = var.select_dtypes(exclude=["number", "bool"])
    columns = [column for _, column in text.items() if column.nunique() >= _MIN_DISTINCT_FRACTION * len(var)]
    return [var.index, *(pd.Index(column.astype(str)) for column in columns)]


def number_occurrences(names: pd.Index) -> pd.MultiIndex:
    """Pair each name with the number of its earlier occurrences."""
    return pd.MultiIndex.from_arrays([names, names.to_series().groupby(level=0, dropna=False).cumcount()])


def match_names(index: pd.Index, names: pd.Index) -> Ints:
    """Return the position in `index` of each of `names`, or `NULL`. Repeated names are matched in order."""
    if names.equals(index):
        return np.arange(len(names))
    return number_occurrences(index).get_indexer(number_occurrences(names))


def find_restored_genes(adata: AnnData) -> Bools | None:
    """Return a mask over `raw` of the features that only it has, if they are to be used; otherwise None.

    They are used if `var` is just the highly variable subset, or shares no name with `raw`. In any other case the
    user has removed them. So were, perhaps, whole families of genes, between setting `raw` and choosing from the rest.
    """
    if adata.raw is None:
        return None
    is_raw_only = match_names(adata.var_names, get_raw_names(adata)) == NULL
    if is_raw_only.all():
        return is_raw_only
    var = cast(pd.DataFrame, adata.var)
    # scanpy's `highly_variable`, and Seurat's `vst.variable` and `vf_vst_counts_variable`.
    for name, flags in var.filter(regex=r"[._]variable$").items():
        has_removed_variable_genes = name in adata.raw.var and adata.raw.var[name][is_raw_only].eq(True).any()
        if flags.eq(True).all() and is_raw_only.any() and not has_removed_variable_genes:
            is_restored = is_raw_only if name in adata.raw.var else _drop_absent_families(adata.raw.var, is_raw_only)
            return is_restored if is_restored.any() else None
    return None


def _drop_absent_families(raw_var: pd.DataFrame, is_raw_only: Bools) -> Bools:
    """Return `is_raw_only` without the families, by name or by a boolean column, that have no gene in `var`.

    Either they were removed, or none of their genes is variable. Nothing tells which, and in the second case little
    is lost.
    """
    families = [flags.to_numpy(bool, na_value=False) for _, flags in raw_var.select_dtypes(["bool", "boolean"]).items()]
    for names in _list_identifiers(raw_var):
        families += [names.str.fullmatch(pattern, case=False, na=False) for pattern in _REMOVED_FAMILIES]
    return is_raw_only & ~np.any([family & is_raw_only[family].all() for family in families], axis=0)

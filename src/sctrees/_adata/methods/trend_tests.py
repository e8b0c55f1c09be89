"""Read the design of `tl.test_trends`, and build and read its result."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse, stats

from sctrees._adata.inputs.annotations import read_groups
from sctrees._adata.inputs.count_recovery import invert_log1p
from sctrees._adata.inputs.count_search import find_counts
from sctrees._adata.inputs.matrices import read_rows
from sctrees._adata.inputs.validation import format_names
from sctrees._adata.inputs.values import MAX_MARKER_COUNT
from sctrees._adata.methods.trends import Features
from sctrees._adata.storage.migrations import Entry
from sctrees._adata.storage.results import find_entry, read_result
from sctrees._base.errors import InputError, NotFoundError
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Floats
from sctrees._methods.trends.fit import PathFit, Samples
from sctrees._methods.trends.modules import find_modules

_N_PROBE_CELLS = 500  # from which the counts are recovered, to find the base of the logarithm
_MAX_FDR = 0.05  # of the features that are assigned to modules


def read_samples(adata: AnnData, sample_key: str | None, condition: str | None) -> Samples | None:
    """Read each cell's sample, which is `NULL` if that or its condition is missing, and each sample's condition."""
    if sample_key is None:
        if condition is not None:
            raise InputError("`condition` needs `sample_key`: the cells of one sample are not independent replicates.")
        return None
    sample, sample_names = read_groups(adata, sample_key, "sample_key")
    if condition is None:
        return Samples(sample, None)
    codes, _ = read_groups(adata, condition, "condition")
    is_labeled = (sample != NULL) & (codes != NULL)
    pairs, codes = np.unique(np.c_[sample, codes][is_labeled], axis=0, return_inverse=True)
    if len(mixed := pairs[1:, 0][np.diff(pairs[:, 0]) == 0]):
        raise InputError(
            f"`sample_key={sample_key!r}`: {format_names(sample_names[i] for i in np.unique(mixed))} has cells of "
            "several conditions. Give each combination of donor and condition its own sample."
        )
    if not 2 <= len(np.unique(pairs[:, 1])) < len(pairs):
        raise InputError(f"`condition={condition!r}` needs two or more values, and one with two or more samples.")
    sample = np.full(adata.n_obs, NULL)
    sample[is_labeled] = codes
    return Samples(sample, pairs[:, 1])


def find_linearization(adata: AnnData, features: Features, workers: Workers) -> Callable[[Any], Any]:
    """Return the function that undoes `log1p` if `features` are log-normalized counts, and otherwise the identity.

    The mean of normalized counts does not depend on sequencing depth, but the mean of their logarithms does.
    """
    wrapper = AnnData(
        read_rows(features.matrix, slice(_N_PROBE_CELLS)), var=features.var, uns={"log1p": adata.uns.get("log1p", {})}
    )
    are_genes = len(features.var) > MAX_MARKER_COUNT and pd.Index(features.names).isin(features.var.index).all()
    counts = find_counts(wrapper, None, workers) if are_genes else None
    log_factor = None if counts is None else counts.log_factor

    def linearize_values(values: Any) -> Any:
        if isinstance(values, sparse.csr_array):
            return sparse.csr_array(
                (invert_log1p(values.data, log_factor), values.indices, values.indptr), values.shape
            )
        return invert_log1p(values, log_factor)

    return linearize_values


def build_test_entry(fits: dict[str, PathFit], features: list[str], n_modules: int | None, seed: int) -> dict[str, Any]:
    """Build the fields of `uns`: the `table`, and the curves (n_fates, n_times, n_features) in the same order."""
    tables = []
    for fate, fit in fits.items():
        adjusted = _adjust_p_values(fit.p_value)
        module = np.full(len(features), NULL)
        if (is_changing := adjusted <= _MAX_FDR).any():
            module[is_changing] = find_modules(
                fit.mean.T[is_changing], fit.r_squared[is_changing] + 1e-12, n_modules, seed
            )
        columns = {
            "feature": features,
            "fate": fate,
            "p_value": fit.p_value,
            "p_adjusted": adjusted,
            "r_squared": fit.r_squared,
            "change": fit.mean[-1] - fit.mean[0],
            "peak_time": fit.time[fit.mean.argmax(axis=0)],
            "module": pd.arrays.IntegerArray(module + 1, module == NULL),
        }
        if fit.condition_p_value is not None:
            columns["condition_p_value"] = fit.condition_p_value
            columns["condition_p_adjusted"] = _adjust_p_values(fit.condition_p_value)
        tables.append(pd.DataFrame(columns))
    table = pd.concat(tables, ignore_index=True).rename(index=str)
    return {
        "table": table.astype({"feature": "category", "fate": pd.CategoricalDtype(list(fits))}),
        "time": np.array([fit.time for fit in fits.values()]),
        "mean": np.array([fit.mean for fit in fits.values()], np.float32),
        "error": np.array([fit.error for fit in fits.values()], np.float32),
    }


def _adjust_p_values(p_values: Floats) -> Floats:
    """Apply the Benjamini-Hochberg procedure to the values that are not NaN."""
    adjusted = p_values.copy()
    adjusted[np.isfinite(p_values)] = stats.false_discovery_control(p_values[np.isfinite(p_values)])
    return adjusted


def read_test_entry(adata: AnnData, key: str | None) -> Entry:
    """Return the result of `tl.test_trends` under `key` or for the trajectory `key`; by default, the only one."""
    keys = [name for name in adata.uns if (find_entry(adata, name) or {}).get("tool") == "test_trends"]
    if key is None and len(keys) > 1:
        raise InputError(f"adata.uns holds several trend tests: {format_names(keys)}. Choose one with `key=`.")
    if key is None and not keys:
        raise NotFoundError("adata.uns holds no trend tests. Run `sctrees.tl.test_trends` first.")
    name = keys[0] if key is None else key if key in keys else f"{key}_trends"
    return read_result(adata, name, "test_trends")

"""Compute features for a stored tree: those that it was built from, or any genes."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.annotations import BatchKey, list_batch_columns
from sctrees._adata.inputs.genes import get_raw_names
from sctrees._adata.inputs.matrices import get_raw_matrix
from sctrees._adata.inputs.selection import find_unique_indices
from sctrees._adata.methods.bonsai.batches import align_features, apply_stored_shifts, is_centered_tree
from sctrees._adata.methods.bonsai.features import Features, NoSignalError, compute_features
from sctrees._adata.methods.bonsai.inputs import read_input
from sctrees._adata.methods.bonsai.sources import (
    InputOptions,
    Source,
    count_changed_cells,
    find_source_counts,
    restore_gene_order,
    select_source,
)
from sctrees._adata.storage.fingerprints import hash_names, read_fingerprint, read_raw_ids, read_var_ids
from sctrees._adata.storage.results import expand_to_axis, read_entry
from sctrees._adata.trees.serialization import read_stored_tree
from sctrees._base.errors import ExcludedDataWarning, InputError, OutdatedResultError
from sctrees._base.log import warn
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Ints
from sctrees._methods.bonsai.model.measurements import Scaling
from sctrees._tree.tree import Tree

_MIN_VARIANCE_CORRELATION = 0.5  # between stored and refitted log variances: near 1 if matched rightly, else near 0


def read_bonsai_params(adata: AnnData, key: str) -> Mapping[str, Any]:
    """Return the arguments with which `tl.bonsai` built the tree `key`; none for a tree from another tool."""
    entry = read_entry(adata, key)
    params = entry["params"] if entry["tool"] == "bonsai" else {}
    if isinstance(params.get("batch_key"), np.ndarray):
        return {**params, "batch_key": list(params["batch_key"])}
    return params


def is_tree_source(adata: AnnData, key: str, source: Source) -> bool:
    """Return whether `tl.bonsai` built the tree `key` from `source`. Counts match in any slot."""
    entry = read_entry(adata, key)
    if entry["tool"] != "bonsai" or entry["feature_kind"] != source.feature_kind:
        return False
    slots = tuple(entry["params"].get(name) for name in ("layer", "error_layer", "use_rep"))
    return source.feature_kind == "counts" or slots == (source.layer, source.error_layer, source.use_rep)


@dataclass(frozen=True)
class TreeInput:
    """The input of a tree from `tl.bonsai`. Since then, cells and genes may have been dropped and results added."""

    adata: AnnData
    key: str
    data: AnnData  # contains the features: `adata`, or a wrapper of its `raw`
    options: InputOptions  # for reading `data`
    variance: pd.Series  # by feature name; defines the unit of the branch lengths
    source: Source  # in `data`

    def compute_features(self, workers: Workers) -> Features:
        """Return those of the tree's features that are still present and vary."""
        entry = read_entry(self.adata, self.key)
        is_embedding = entry["feature_kind"] == "embedding"
        mask = None if is_embedding else self.data.var_names.isin(self.variance.index)
        features = None
        if is_tree_source(self.adata, self.key, self.source):
            with suppress(NoSignalError):
                data = read_input(self.data, self.source, mask if mask is not None and mask.any() else None)
                features = compute_features(data, 0.0, workers, center=is_centered_tree(self.adata, self.key))
        if features is None:
            raise InputError(
                f"The tree was built from the {entry['params']['source']}, which its AnnData no longer holds. "
                "Restore them, build the tree again, or name another input, as with `use_rep='X_pca'`."
            )
        if is_embedding:
            indices = self.find_features(features.names)
        else:
            indices = np.flatnonzero(np.isin(features.var_index, self.find_features(self.data.var_names)))
        return self.restore_alignment(self.restore_variance(features.take_features(indices)), workers)

    def restore_alignment(self, features: Features, workers: Workers) -> Features:
        """Return `features` with the stored shifts of their batches, or with new ones for another `batch_key`."""
        if self.options.batch_key == read_bonsai_params(self.adata, self.key).get("batch_key"):
            return apply_stored_shifts(self.adata, self.key, features, self.variance.index)
        return align_features(features, None, workers)

    def find_features(self, names: pd.Index) -> Ints:
        """Return the ascending indices into `names` of the tree's features that occur in it exactly once."""
        tree_names = self.variance.index
        indices = find_unique_indices(names, tree_names[~tree_names.duplicated(keep=False)])
        indices = np.sort(indices[indices != NULL])
        if not len(indices):
            raise InputError(
                f"None of the {len(tree_names):,} features of the tree `key={self.key!r}` has a unique match in its "
                "AnnData. Restore the feature names or rerun `tl.bonsai`."
            )
        if n_missing := len(tree_names) - len(indices):
            message = f"The tree's AnnData lacks or repeats {n_missing:,} of the tree's {len(tree_names):,} features."
            warn(message, ExcludedDataWarning)
        return indices

    def restore_variance(self, features: Features) -> Features:
        """Return `features` with the variances that they had among all cells of the stored tree."""
        tree, node = read_stored_tree(self.adata, self.key)
        if features.kind != "counts" and np.array_equal(np.sort(node[node != NULL]), tree.leaves):
            return features  # the variances are the same, unless the values have been rescaled
        indices = find_unique_indices(self.variance.index, features.names)
        variance = self.variance.to_numpy()[indices]
        is_matched_by_order = (
            f"{self.key}_feature_ids" not in self.data.varm
            and not features.names.isin(read_entry(self.adata, self.key)["features"]).all()
        )
        if is_matched_by_order and np.corrcoef(np.log([variance, features.variance]))[0, 1] < _MIN_VARIANCE_CORRELATION:
            raise OutdatedResultError(
                f"The features of the tree `key={self.key!r}` have been both renamed and reordered, and it has no "
                f"varm['{self.key}_feature_ids'] to match them by. Restore the names or rerun `tl.bonsai`."
            )
        return replace(features, variance=variance)


def locate_tree_input(adata: AnnData, key: str, workers: Workers, batch_key: BatchKey = None) -> TreeInput:
    """Locate the input of a tree from `tl.bonsai`, whose genes may have been renamed or moved to `raw`.

    Raise if its values have changed.
    """
    entry = read_entry(adata, key)
    names: pd.Index = pd.Index(entry["features"], dtype=object)
    ids = hash_names(names)
    data = adata
    options = _merge_options(adata, key, InputOptions(batch_key=batch_key))
    n_in_raw = 0 if adata.raw is None else np.isin(ids, read_raw_ids(adata, key)).sum()
    raw_has_more = n_in_raw > np.isin(ids, read_var_ids(adata, key)).sum()
    if raw_has_more and entry["feature_kind"] == "counts" and options.layer in (None, "counts"):
        raw = wrap_raw(adata, options.batch_key)
        raw.varm[f"{key}_feature_ids"] = read_raw_ids(adata, key)[:, None]
        if find_source_counts(raw, None, workers):
            data = raw
            options = InputOptions(batch_key=options.batch_key, prefer_counts=True)
    source = select_source(data, options, workers)
    fingerprint = read_fingerprint(adata, key) if is_tree_source(adata, key, source) else None
    if fingerprint and (n_changed := count_changed_cells(data, key, fingerprint, source, workers)):
        raise OutdatedResultError(
            f"The tree `key={key!r}` was built from the {entry['params']['source']}, and the values of at least "
            f"{n_changed:,} of {adata.n_obs:,} cells have changed since. Restore them or run `sctrees.tl.bonsai` "
            "again. To use the tree with other values on purpose, name them with `layer=`."
        )
    source = restore_gene_order(data, key, source)
    if entry["feature_kind"] != "embedding":
        names = find_current_names(data, key, names)
    return TreeInput(adata, key, data, options, pd.Series(entry["feature_variance"], names), source)


def validate_tree_input(adata: AnnData, key: str, workers: Workers) -> None:
    """Raise if the tree `key` was built from the genes of `adata`, and their values have changed since."""
    if read_entry(adata, key).get("feature_kind", "embedding") != "embedding" and read_fingerprint(adata, key):
        locate_tree_input(adata, key, workers)


def find_current_names(adata: AnnData, key: str, names: pd.Index) -> pd.Index:
    """Return the present names of the features that had `names` when the tree `key` was built."""
    if f"{key}_feature_ids" in adata.varm:
        indices = find_unique_indices(pd.Index(read_var_ids(adata, key)), pd.Index(hash_names(names)))
        return pd.Index(np.where(indices == NULL, names + " (removed)", adata.var_names[indices]), dtype=object)
    # Format 1 has no identifiers. If its features were renamed, their order is all that is left to match them by.
    used = adata.var_names[np.flatnonzero(np.asarray(adata.var.get(f"{key}_used", [])))]
    return used if len(used) == len(names) and set(used) != set(names) else names


def compute_tree_features(adata: AnnData, key: str, overrides: InputOptions, workers: Workers) -> Features:
    """Return the features that the tree `key` was built from.

    If `overrides` names another input, or another tool made the tree, return those that `tl.bonsai` would use.
    """
    params = read_bonsai_params(adata, key)
    if params and not overrides.names_slot:
        return locate_tree_input(adata, key, workers, overrides.batch_key).compute_features(workers)
    options = _merge_options(adata, key, overrides)
    if "mask_var" in params and options.use_rep in (None, "X"):
        names = find_current_names(adata, key, pd.Index(read_entry(adata, key)["features"], dtype=object))
        options = replace(options, mask=adata.var_names.isin(names))
    source = select_source(adata, options, workers)
    data = read_input(adata, source, options.mask)
    features = compute_features(data, params.get("min_snr", 1.0), workers, center=is_centered_tree(adata, key))
    return align_features(features, None, workers)


def build_tree_scaling(adata: AnnData, key: str, features: Features) -> Scaling:
    """Return the scaling of `features`: that of the tree if it was built from them, and otherwise the default."""
    if is_tree_source(adata, key, features.source):
        return features.build_scaling(read_bonsai_params(adata, key)["scale"])
    return features.build_scaling(features.default_scale)


def get_measurement_rows(tree: Tree, features: Features, n_obs: int) -> Ints:
    """Return each node's row in `features.measurements`, or NULL."""
    return expand_to_axis(np.arange(len(features.cells)), features.cells, n_obs + 1, NULL)[tree.row]


def _merge_options(adata: AnnData, key: str, overrides: InputOptions) -> InputOptions:
    """Complete `overrides` with the arguments that the tree `key` was built with."""
    params = read_bonsai_params(adata, key)
    batch_key = overrides.batch_key or params.get("batch_key")
    if overrides.names_slot:
        return replace(overrides, batch_key=batch_key)
    # A result of Sanity that was added after the tree may have other batches or fewer genes.
    prefer_counts = bool(params) and read_entry(adata, key)["input_kind"] == "counts"
    return InputOptions(
        params.get("layer"), params.get("error_layer"), params.get("use_rep"), batch_key, prefer_counts=prefer_counts
    )


def wrap_raw(adata: AnnData, batch_key: BatchKey) -> AnnData:
    """Return an AnnData whose `X` is `adata.raw.X`, without copying it."""
    assert adata.raw is not None
    obs = cast(pd.DataFrame, adata.obs)[list_batch_columns(batch_key)].set_axis(np.arange(adata.n_obs).astype(str))
    var = adata.raw.var.set_axis(get_raw_names(adata))
    return AnnData(get_raw_matrix(adata), obs, var, {"log1p": adata.uns.get("log1p", {})})

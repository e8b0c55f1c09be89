"""Name the branches of a stored trajectory, and of its fate probabilities."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.annotations import read_groups
from sctrees._adata.inputs.validation import get_obs_column
from sctrees._adata.methods.fates import build_fate_slots
from sctrees._adata.methods.trajectories import (
    format_fate_column,
    has_current_fates,
    has_node_paths,
    read_branch_tree,
    read_fitted_paths,
)
from sctrees._adata.storage.results import read_entry, store_result
from sctrees._adata.trees.branches import get_node_name
from sctrees._adata.trees.editing import EditableTree
from sctrees._adata.trees.paths import Paths
from sctrees._base.errors import InputError
from sctrees._base.types import NULL


def find_label_column(adata: AnnData, label_key: str | bool, selections: Sequence[Any]) -> str | None:
    """Return the column that names the branches. For True, it is the first one of labels that `selections` use."""
    if not isinstance(label_key, bool):
        read_groups(adata, label_key, "label_key")
        return label_key
    mappings = (item for items in selections for item in (items if isinstance(items, list | tuple) else [items]))
    columns = (name for mapping in mappings if label_key and isinstance(mapping, Mapping) for name in mapping)
    return next((name for name in columns if name in adata.obs and _holds_labels(adata, name)), None)


def _holds_labels(adata: AnnData, name: str) -> bool:
    """Return whether a column holds text with more values than a flag."""
    labels = pd.Categorical(get_obs_column(adata, name, "root")).remove_unused_categories().categories
    return pd.api.types.infer_dtype(labels) == "string" and 2 < len(labels) < adata.n_obs


def find_majority_names(adata: AnnData, column: str, paths: Paths) -> dict[str, str]:
    """Find the mode of `obs[column]` in the last third of each branch. Duplicates are numbered."""
    codes, categories = read_groups(adata, column, "names")
    order = np.argsort(-paths.time, kind="stable")
    branches_by_name: dict[str, list[str]] = {}
    for branch, old_name in enumerate(paths.names):
        branch_codes = codes[order][(paths.branch[order] == branch) & (codes[order] >= 0)]
        if len(branch_codes) and (old_name != "trunk" or paths.parent[branch] >= 0):
            mode = np.bincount(branch_codes[: 1 + len(branch_codes) // 3]).argmax()
            branches_by_name.setdefault(categories[mode], []).append(old_name)
    new_names = {}
    for name, old_names in branches_by_name.items():
        if len(plain := [old for old in old_names if old in paths.fate_names] or old_names) == 1:
            new_names[plain[0]] = name
        numbered = [old for old in old_names if old not in new_names]
        new_names |= {old: f"{name} ({number})" for number, old in enumerate(numbered, start=1)}
    return new_names


def store_branch_names(adata: AnnData, key: str, names: Mapping[str, str], *, copy: bool) -> AnnData | None:
    """Apply `names`, from old to new, to the results that `read_paths(adata, key)` reads."""
    keys = [key]
    if has_current_fates(adata, key):
        has_own_branches = read_entry(adata, f"{key}_fates")["params"]["has_named_fates"]
        keys = [f"{key}_fates"] if has_own_branches else [key, f"{key}_fates"]
    if copy:
        adata = adata.to_memory(copy=True) if adata.isbacked else adata.copy()
    for name in keys:
        entry = dict(read_entry(adata, name))
        if has_node_paths(entry):
            _rename_nodes(adata, name, names)
            continue
        slots = (_rename_fates if entry["tool"] == "fate_probabilities" else _rename_column)(adata, name, names)
        uns = entry | slots.pop("uns", {})
        store_result(adata, name, tool=entry["tool"], params=entry["params"], uns=uns, **slots)
    return adata if copy else None


def _rename_nodes(adata: AnnData, key: str, names: Mapping[str, str]) -> None:
    editable = EditableTree.from_adata(adata, key)
    tree, _ = read_branch_tree(adata, key)
    labels = editable.tree.label.copy()
    for node in np.flatnonzero((tree.n_children != 1) | (tree.parent == NULL)).tolist():
        if (name := names.get(get_node_name(tree, node))) and tree.origin[node] != NULL:
            labels[tree.origin[node]] = name
    replace(editable, tree=replace(editable.tree, label=labels)).store_tree(adata, key, copy=False)


def _rename_column(adata: AnnData, key: str, names: Mapping[str, str]) -> dict[str, Any]:
    entry = read_entry(adata, key)
    if entry["tool"] == "wishbone" and names.get("trunk", "trunk") != "trunk":
        raise InputError('`names` cannot rename the "trunk" of a Wishbone result.')
    column = adata.obs[f"{key}_branch"].astype("category").cat.rename_categories(dict(names))
    branches = np.array([names.get(name, name) for name in entry.get("branches", ())], object)
    return {"uns": {"branches": branches} if len(branches) else {}, "obs": {f"{key}_branch": column.array}}


def _rename_fates(adata: AnnData, key: str, names: Mapping[str, str]) -> dict[str, Any]:
    paths = read_fitted_paths(adata, key)
    root_name, *branch_names = (names.get(name, name) for name in (paths.root_name, *paths.names))
    columns = {format_fate_column(old): new for old, new in names.items()}
    table: Any = adata.obsm[key]
    return build_fate_slots(key, replace(paths, names=branch_names, root_name=root_name), table.rename(columns=columns))

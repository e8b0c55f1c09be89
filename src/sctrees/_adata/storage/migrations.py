"""Convert an entry of `uns` from an earlier storage format to the current one, without writing to `adata`."""

from collections.abc import Callable, Mapping
from typing import Any

type Entry = Mapping[str, Any]
"""What one tool stores in `uns`: its `format`, `tool`, `params` and results."""

FORMAT = 2
"""The format of the entries written now. To change what a stored field means, raise it and add a migration."""

# Format 1 did not name the tool. The first of these fields that an entry has identifies it.
_TOOL_BY_FIELD = {
    "n_clusters": "cut_tree",
    "feature_kind": "bonsai",
    "features": "bonsai_states",
    "prior_scale": "cellstates",
    "scores": "sts",
    "clones": "bnpc",
    "waypoints": "wishbone",
    "times": "bgp",
    "forks": "bgp",
    "table": "markers",
    "columns": "distortion",
    "cells": "sanity",
    "replicates": "align_replicates",
    "connectivities_key": "tree_neighbors",
    "removed_cells": "filter_genotypes",
}
# The remaining trees have no field of their own, so the first of these parameters identifies the tool.
_TREE_TOOL_BY_PARAMETER = {"key": "place", "source": "read_bonsai", "groupby": "store_tree"}


def _infer_tool(entry: Entry) -> str:
    """Return the name of the tool that wrote an entry of format 1."""
    for field, tool in _TOOL_BY_FIELD.items():
        if field in entry:
            return tool
    if "newick" not in entry:
        return "arcsinh"  # the only tool that stored nothing but `params`
    params = entry.get("params", {})
    for parameter, tool in _TREE_TOOL_BY_PARAMETER.items():
        if parameter in params:
            return tool
    return "simulation" if params else "store_tree"


def _infer_input_kind(entry: Entry) -> str:
    """Return the `input_kind` of a result of `tl.bonsai` in format 1, which recorded it only in a description."""
    if entry["feature_kind"] != "counts":
        return str(entry["feature_kind"])
    return "counts" if entry["params"]["source"].endswith("through Sanity") else "sanity"


def _migrate_from_1(entry: Entry) -> Entry:
    """Add `tool` to every entry, and `input_kind` to those of `tl.bonsai`."""
    migrated = {**entry, "format": 2, "tool": _infer_tool(entry)}
    if migrated["tool"] == "bonsai":
        migrated["input_kind"] = _infer_input_kind(entry)
    return migrated


_MIGRATIONS: dict[int, Callable[[Entry], Entry]] = {1: _migrate_from_1}


def migrate_entry(entry: Entry) -> Entry:
    """Return `entry` in the current format."""
    while entry["format"] < FORMAT:
        entry = _MIGRATIONS[int(entry["format"])](entry)
    return entry

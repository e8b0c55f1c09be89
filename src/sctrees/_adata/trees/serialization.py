"""Store trees in a plain AnnData, and read them back.

`uns` is not subset with the cells, so the tree is stored once, as `uns[key]["newick"]`, and `obs["<key>_node"]` is
the preorder index of each cell's node. For a cell that lies along a branch, `obs["<key>_offset"]` is the distance
from that node toward its parent. `obs["<key>_tree_id"]` is a digest of the text, so that an index is never applied
to another tree.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.validation import format_names
from sctrees._adata.storage.results import read_entry
from sctrees._base.errors import InputError, NotFoundError
from sctrees._base.parallel import split_range
from sctrees._base.types import NULL, Floats, Ints, Strings
from sctrees._tree.editing import attach_leaves, prune_tree
from sctrees._tree.layout.algorithms import compute_equal_angle_layout
from sctrees._tree.newick import parse_node_comments
from sctrees._tree.tree import Tree

type CellsOn = Literal["leaves", "groups", "branches"]
"""The value of `uns[key]["cells_on"]`: one cell per leaf, any number per node, or cells along the branches."""

_MAX_STRING_LENGTH = 2**23  # characters; writing one string to zarr takes 512 bytes of memory per character
_CHUNKS_PER_MAX_STRING = 64  # longer text is stored in chunks, which are this many times shorter than that limit
_TREE_ID_DIGITS = 12  # hexadecimal; 48 bits make a collision negligible

_parse_newick_cached = lru_cache(maxsize=2)(
    Tree.from_newick
)  # one call reads at most two trees, but each of them repeatedly


def _compute_tree_id(newick: str) -> str:
    return "t" + hashlib.sha256(newick.encode()).hexdigest()[:_TREE_ID_DIGITS]


def _split_long_text(newick: str) -> str | Strings:
    """Return `newick`, or an array of its chunks if it is too long to be stored as one string."""
    if len(newick) <= _MAX_STRING_LENGTH:
        return newick
    chunk_length = _MAX_STRING_LENGTH // _CHUNKS_PER_MAX_STRING
    return np.array([newick[chunk] for chunk in split_range(len(newick), chunk_length)], object)


def get_stored_newick(entry: Mapping[str, Any]) -> str:
    """Return the Newick text of an entry of `uns`."""
    newick = entry["newick"]
    return str(newick) if isinstance(newick, str) else "".join(newick)


def export_newick(adata: AnnData, key: str) -> str:
    """Return the Newick text of the whole stored tree, with the support of its branches if that is stored."""
    entry = read_entry(adata, key)
    newick = get_stored_newick(entry)
    if "support" not in entry or entry["tool"] == "bnpc":  # many parsers accept only one comment, here the mutations
        return newick
    tree = replace(_parse_newick_cached(newick), support=np.asarray(entry["support"], float))
    return tree.to_newick(list(parse_node_comments(newick)))


def build_group_tree_slots(
    key: str, tree: Tree, node: Ints, offset: Floats | None = None, comments: list[str] | None = None
) -> dict[str, Any]:
    """Build the `uns` and `obs` slots, for `store_result`, of a tree whose nodes are clones, states or vertices.

    `node` is each cell's node, or `NULL`; `offset` is its distance from that node toward its parent.
    """
    newick = tree.to_newick(comments)
    tree_id = pd.Index([_compute_tree_id(newick)])
    obs: dict[str, Any] = {
        f"{key}_node": pd.arrays.IntegerArray(node.astype(np.int64), node < 0),
        f"{key}_tree_id": pd.Categorical.from_codes(np.zeros(len(node), int), tree_id),
    }
    if offset is not None:
        obs[f"{key}_offset"] = offset
    cells_on = "groups" if offset is None else "branches"
    return {"uns": {"newick": _split_long_text(newick), "cells_on": cells_on}, "obs": obs}


def build_cell_tree_slots(adata: AnnData, key: str, tree: Tree) -> dict[str, Any]:
    """Build the `uns`, `obs` and `obsm` slots, for `store_result`, of a tree whose leaves are the cells."""
    slots = build_group_tree_slots(key, tree.named(adata.obs_names), tree.node_of_rows(adata.n_obs))
    slots["uns"]["cells_on"] = "leaves"
    slots["obs"][f"{key}_pseudotime"] = tree.by_row(tree.depth, adata.n_obs)
    return {**slots, "obsm": {f"X_{key}": tree.by_row(compute_equal_angle_layout(tree), adata.n_obs)}}


def list_tree_keys(adata: AnnData) -> list[str]:
    """List the keys of `uns` that contain trees, in any storage format."""
    return [key for key, entry in adata.uns.items() if isinstance(entry, Mapping) and "newick" in entry]


def validate_not_tree_key(adata: AnnData, key_added: str) -> None:
    """Raise if a result that is not a tree would overwrite a tree under `key_added`."""
    if key_added in list_tree_keys(adata):
        raise InputError(f"`key_added={key_added!r}` would replace a stored tree. Choose another name.")


def read_stored_tree(adata: AnnData, key: str) -> tuple[Tree, Ints]:
    """Return the tree as it was stored, and the node of each cell of `adata`, or `NULL`."""
    tree_keys = list_tree_keys(adata)
    alternative = f" (or pass as `key` {format_names(tree_keys)})" if tree_keys else ""
    entry = read_entry(adata, key, f"`sctrees.tl.bonsai`{alternative}")
    if "newick" not in entry:
        raise NotFoundError(f"adata.uns[{key!r}] holds no tree. Keys with trees: {format_names(tree_keys)}.")
    remedy = "Subset to the cells of one tree and restore its `uns` entry, or build a tree of these cells."
    if f"{key}_node" not in adata.obs or f"{key}_tree_id" not in adata.obs:
        raise NotFoundError(
            f"adata.obs lacks '{key}_node' or '{key}_tree_id', which map the cells to their tree. {remedy}"
        )
    newick = get_stored_newick(entry)
    cell_nodes = adata.obs[f"{key}_node"].astype("Int64").to_numpy(np.int64, na_value=NULL)
    has_tree_id = adata.obs[f"{key}_tree_id"].isin([_compute_tree_id(newick)]).to_numpy()
    if n_mismatched := ((cell_nodes >= 0) & ~has_tree_id).sum():
        raise InputError(
            f"{n_mismatched:,} cells belong to another tree than adata.uns[{key!r}], as after `concat`. {remedy}"
        )
    if not (cell_nodes >= 0).any():
        raise InputError(f"None of these {adata.n_obs:,} cells is on the tree in adata.uns[{key!r}].")
    return _parse_newick_cached(newick), cell_nodes


def read_offsets(adata: AnnData, key: str) -> Floats | None:
    """Return each cell's distance from its node toward the parent, or None unless the cells lie along branches."""
    return adata.obs[f"{key}_offset"].to_numpy(float) if read_entry(adata, key)["cells_on"] == "branches" else None


def read_tree(adata: AnnData, key: str) -> Tree:
    """Return the tree whose leaves are the cells of `adata`. Its `origin` contains the stored node indices."""
    tree, cell_nodes = read_stored_tree(adata, key)
    cells_on = read_entry(adata, key)["cells_on"]
    return build_cell_tree(tree, cell_nodes, cells_on, read_offsets(adata, key)).named(adata.obs_names)


def build_cell_tree(tree: Tree, cell_nodes: Ints, cells_on: CellsOn, offsets: Floats | None = None) -> Tree:
    """Build the tree with one leaf per cell, from a stored `tree` and the positions of the cells on it."""
    rows = np.flatnonzero(cell_nodes >= 0)
    if cells_on == "leaves" and np.bincount(cell_nodes[rows]).max() == 1:
        row = np.full(tree.n_nodes, NULL)
        row[cell_nodes[rows]] = rows
        tree = replace(tree, row=row)
    else:
        if cells_on == "leaves":  # some cell is duplicated
            tree = replace(tree, label=np.where(tree.is_leaf, "", tree.label))
        tree = attach_leaves(tree, cell_nodes, offsets)
    return prune_tree(tree, tree.row >= 0)


def read_support(adata: AnnData, key: str, tree: Tree) -> Floats:
    """Return the support of the branch above each node of `tree`, which comes from `read_tree`, or NaN."""
    entry = read_entry(adata, key)
    if "support" not in entry:
        return np.full(tree.n_nodes, np.nan)
    is_trivial = tree.row >= 0 if entry["tool"] == "bnpc" else tree.is_leaf  # a terminal clone can be in doubt
    return np.where(is_trivial, np.nan, np.r_[entry["support"], np.nan][tree.origin])

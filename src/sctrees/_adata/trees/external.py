"""Read trees that other programs built, and match their labels to cells or groups."""

import re
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.validation import format_names
from sctrees._adata.trees.serialization import build_cell_tree_slots
from sctrees._base.errors import ExcludedDataWarning, InputError, InputTypeError
from sctrees._base.log import logger, warn
from sctrees._base.types import NULL, Ints
from sctrees._tree.editing import attach_leaves, prune_tree
from sctrees._tree.tree import Tree

type TreeSource = Tree | str | PathLike[str]
"""A `Tree`, Newick text, or the path of a Newick file."""

_PATH_PATTERN = re.compile(r"[^(\[;][^;]*")  # neither starts nor ends like Newick text
_N_EXAMPLE_NAMES = 3  # enough to show the naming scheme in a message


def read_external_tree(source: TreeSource, argument: str) -> Tree:
    """Return the tree in `source`, without rows or negative branch lengths. Errors name the parameter `argument`."""
    if isinstance(source, PathLike) or (isinstance(source, str) and _PATH_PATTERN.fullmatch(source.strip())):
        source = Path(source).read_text(encoding="utf-8-sig")
    tree = Tree.from_newick(source) if isinstance(source, str) else source
    if not isinstance(tree, Tree):
        raise InputTypeError(f"`{argument}` must be a Tree, Newick text or a path, not {type(source).__name__}.")
    if not np.isfinite(tree.length).all():
        raise InputError(f"`{argument}` has NaN or infinite branch lengths. Give every branch a finite length.")
    if n_negative := (tree.length < 0).sum():
        warn(f"{n_negative:,} branches of `{argument}` have negative lengths, which are set to zero.")
    return replace(tree, length=np.maximum(tree.length, 0), row=np.full(tree.n_nodes, NULL), support=None)


def find_nodes_by_name(tree: Tree, names: pd.Index, argument: str, names_source: str) -> Ints:
    """Find the node whose label is each of `names`, or `NULL`. Errors name `argument` and `names_source`.

    A leaf takes precedence over an internal node. Numeric labels of internal nodes, which are usually bootstrap
    values, are ignored.
    """
    labels = pd.Index(tree.label, dtype=object)
    names = pd.Index(names, dtype=object)
    is_match = labels.isin(names) & (labels != "")
    is_internal_match = is_match & ~tree.is_leaf
    internal_labels = labels[is_internal_match]
    is_numeric = pd.notna(pd.to_numeric(tree.label[is_internal_match], errors="coerce"))
    is_internal_match[is_internal_match] = ~internal_labels.isin(labels[tree.is_leaf]) & ~is_numeric
    nodes = np.flatnonzero((is_match & tree.is_leaf) | is_internal_match)
    if not len(nodes):
        raise InputError(
            f"No leaf of `{argument}` is named in {names_source}. "
            f"The leaves are {format_names(labels[tree.leaves], _N_EXAMPLE_NAMES)}; "
            f"the names are {format_names(names, _N_EXAMPLE_NAMES)}."
        )
    for location, matches in ((f"`{argument}`", labels[nodes]), (names_source, names[names.isin(labels[nodes])])):
        if matches.has_duplicates:
            duplicates = format_names(matches[matches.duplicated()].unique())
            raise InputError(
                f"{duplicates} occurs more than once in {location}, so it is ambiguous. Make the names unique."
            )
    return np.r_[nodes, NULL][labels[nodes].get_indexer(names)]


def build_external_tree_slots(adata: AnnData, key: str, tree: Tree, argument: str) -> dict[str, Any]:
    """Build the slots, for `store_result`, of a tree whose labels are cell names.

    A cell at an internal node becomes a leaf of length zero below it.
    """
    cell_nodes = find_nodes_by_name(tree, adata.obs_names, argument, "adata.obs_names")
    if n_unmatched := len(np.setdiff1d(tree.leaves, cell_nodes)):
        logger.info("%s leaves of the tree match no cell and are removed", f"{n_unmatched:,}")
    warn_missing_cells(adata, cell_nodes)
    is_cell = np.isin(np.arange(tree.n_nodes), cell_nodes)
    cell_tree = attach_leaves(replace(tree, label=np.where(is_cell, "", tree.label)), cell_nodes)
    return build_cell_tree_slots(adata, key, prune_tree(cell_tree, cell_tree.row >= 0))


def warn_missing_cells(adata: AnnData, cell_nodes: Ints) -> None:
    """Warn about the cells for which `cell_nodes` is `NULL`."""
    if (is_missing := cell_nodes < 0).any():
        warn(
            f"{is_missing.sum():,} of {adata.n_obs:,} cells are not on the tree and get missing values: "
            f"{format_names(adata.obs_names[is_missing], _N_EXAMPLE_NAMES)}.",
            ExcludedDataWarning,
        )

"""Read `init`, the initial tree of Bonsai's search."""

from dataclasses import replace

import numpy as np
from anndata import AnnData

from sctrees._adata.inputs.annotations import read_groups
from sctrees._adata.trees.external import TreeSource, find_nodes_by_name, read_external_tree
from sctrees._base.errors import NotFoundError
from sctrees._base.log import warn
from sctrees._base.types import NULL, Ints
from sctrees._methods.bonsai.search.initialization import build_group_tree
from sctrees._methods.bonsai.search.local_search import Start
from sctrees._tree.editing import attach_leaves, prune_tree
from sctrees._tree.tree import Tree


def read_initialization(adata: AnnData, init: TreeSource) -> Start:
    """Return the name of a method, or a tree with a leaf per row of `adata`. Absent cells are attached to the root."""
    if isinstance(init, str) and init in ("ward", "greedy"):
        return "ward" if init == "ward" else "greedy"
    if isinstance(init, str) and init in adata.obs:
        return build_group_tree(read_groups(adata, init, "init")[0])
    try:
        tree = read_external_tree(init, "init")
    except FileNotFoundError:
        raise NotFoundError(
            f"`init={init!r}` is not 'ward', 'greedy', a column of adata.obs, Newick or a file."
        ) from None
    node = find_nodes_by_name(tree, adata.obs_names, "init", "adata.obs_names")
    if n_absent := (node == NULL).sum():
        warn(f"{n_absent:,} cells are not in `init`; they start on its root.")
    return attach_leaves(replace(tree, label=np.full(tree.n_nodes, "", object)), node.clip(0))


def restrict_initialization(initialization: Start, cells: Ints) -> Start:
    """Prune an initial tree to the ascending rows `cells`, and renumber them from 0."""
    if not isinstance(initialization, Tree):
        return initialization
    tree = prune_tree(initialization, np.isin(initialization.row, cells))
    return replace(tree, row=np.where(tree.row == NULL, NULL, np.searchsorted(cells, tree.row)))

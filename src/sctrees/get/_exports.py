"""`get.linkage` and `get.treedata`."""

from typing import Any

import numpy as np
from anndata import AnnData

from sctrees._adata.inputs.validation import require_cells
from sctrees._adata.trees.serialization import read_support, read_tree
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.memory import require_memory
from sctrees._base.optional import import_optional
from sctrees._base.types import Floats
from sctrees._tree.linkage import build_linkage_matrix

_BYTES_PER_GRAPH_NODE = 2000.0  # networkx stores several dictionaries per node, and TreeData copies the graph


@fill_shared_docs
def linkage(adata: AnnData, key: str = "bonsai") -> Floats:
    """Convert the tree to a linkage matrix, for `scipy.cluster.hierarchy` and `seaborn.clustermap`.

    A linkage puts all leaves at height zero, so it preserves the clades and their order but not the distances: a
    node's height is the distance to its farthest leaf. A polytomy becomes several merges at one height.

    Parameters
    ----------
    {adata}
    {key}

    Returns
    -------
    An array of shape `(n_obs - 1, 4)`, whose observations are the rows of `adata`.

    Examples
    --------
    >>> adata = sct.datasets.counts_on_tree(100)
    >>> sct.get.linkage(adata, "truth").shape
    (99, 4)
    """
    tree = read_tree(adata, key)
    if n_missing := adata.n_obs - len(tree.leaves):
        raise InputError(
            f"A linkage needs every cell, but {n_missing:,} are not on the tree. "
            f"Use `adata[adata.obs['{key}_node'].notna()]`."
        )
    require_cells(adata.n_obs, 2, "A linkage")
    return build_linkage_matrix(tree)


@fill_shared_docs
def treedata(adata: AnnData, key: str = "bonsai") -> Any:
    """Copy the data to a `treedata.TreeData`, for pycea. It needs the `treedata` extra.

    Parameters
    ----------
    {adata}
    {key}

    Returns
    -------
    The copy, with the tree in `obst[key]`. Edges have a `length`, and nodes a `depth`, which is their distance from
    the root. Internal nodes are named `node0` and so on, by their index in :func:`tree`, and have their `label`
    and `support` if there are any.

    Examples
    --------
    >>> adata = sct.datasets.counts_on_tree(100)
    >>> tdata = sct.get.treedata(adata, "truth")
    """
    treedata_module = import_optional("treedata", "treedata")
    networkx = import_optional("networkx", "treedata")
    tree = read_tree(adata, key)
    if adata.obs_names.has_duplicates:
        raise InputError("TreeData needs unique `obs_names`. Call `adata.obs_names_make_unique()`.")
    require_memory(
        _BYTES_PER_GRAPH_NODE * tree.n_nodes,
        "A TreeData graph",
        "Export a subset, or use `get.tree(adata).to_newick()`.",
    )
    prefix = "node"
    while adata.obs_names.str.fullmatch(rf"{prefix}\d+").any():
        prefix = f"_{prefix}"
    names = np.where(tree.is_leaf, tree.label, [f"{prefix}{node}" for node in range(tree.n_nodes)])
    graph = networkx.DiGraph()
    graph.add_nodes_from((name, {"depth": depth}) for name, depth in zip(names, tree.depth.tolist(), strict=True))
    edges = zip(names[tree.parent[1:]], names[1:], tree.length[1:].tolist(), strict=True)
    graph.add_weighted_edges_from(edges, weight="length")
    support = read_support(adata, key, tree)
    for attribute, values, has_value in (
        ("label", tree.label, ~tree.is_leaf & (tree.label != "")),
        ("support", support, np.isfinite(support)),
    ):
        values_by_node = dict(zip(names[has_value], values[has_value].tolist(), strict=True))
        networkx.set_node_attributes(graph, values_by_node, attribute)
    adata_copy = adata.to_memory(copy=True) if adata.isbacked else adata.copy()
    return treedata_module.TreeData(adata_copy, obst={key: graph}, label=None)

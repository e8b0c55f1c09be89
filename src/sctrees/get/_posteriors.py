"""`get.posteriors`."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.methods.bonsai.posteriors import compute_gene_posteriors
from sctrees._adata.methods.bonsai.sources import InputOptions
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.trees.clades import Clade, find_node
from sctrees._adata.trees.serialization import read_tree
from sctrees._base.docs import fill_shared_docs
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Ints
from sctrees._tree.tree import Tree


@accept_series("batch_key")
@fill_shared_docs
def posteriors(
    adata: AnnData,
    genes: str | Sequence[str],
    nodes: Clade | Sequence[int] | None = None,
    *,
    key: str = "bonsai",
    layer: str | None = None,
    error_layer: str | None = None,
    batch_key: str | None = None,
    n_jobs: int | None = None,
) -> AnnData:
    """Compute the posteriors of genes at the nodes of a tree (ancestral states), and their changes along its branches.

    At a leaf this is the cell's own measurement, improved by its relatives'. Any gene can be requested, whether or
    not the tree was built from it. Nothing is stored.

    Parameters
    ----------
    {adata}
    genes
        Names in `var_names`, or in `raw`.
    nodes
        Node numbers, a node's label, or exactly the cells of a clade (see :func:`sctrees.get.clade`).
        By default all nodes, in the order of :func:`sctrees.get.tree`.
    {key}
    layer, error_layer
        What to read, as in :func:`sctrees.tl.bonsai`. By default the counts, or else the values behind the tree.
    batch_key
        A column of `obs`; by default the tree's. A cell's posterior then uses only the relatives in its own batch.
        Nothing is subtracted, so the differences between batches remain.
    {n_jobs}

    Returns
    -------
    An AnnData of nodes by genes. A leaf has its cell's name, so `result[adata.obs_names]` gives the cells.

    `X`, `layers["error"]`
        The mean and standard deviation. For counts, of the natural log of the gene's fraction of a cell's counts.
    `layers["change"]`, `layers["change_error"]`
        The same for the change from the node's parent to the node.
    `obs["node"]`, `obs["parent"]`, `obs["length"]`, `obs["depth"]`, `obs["n_cells"]`, `obs["is_cell"]`
        The node's number in the stored tree, its parent's name, its branch, its distance from the root, and its clade.
    `var["centre"]`
        The gene's mean over cells. Subtract it for log fold changes.

    Notes
    -----
    For counts, each gene's variance is divided by maximum likelihood between drift along the tree and each cell's own
    departure from it (Pagel's lambda), and expectation propagation fits the Poisson likelihood. Other values drift as
    the tree's model says, if it was built from them. With `batch_key`, an inner node uses all cells.

    Examples
    --------
    >>> adata = sct.datasets.counts_on_tree(200)
    >>> cells = sct.get.posteriors(adata, ["gene0", "gene1"], key="truth")[adata.obs_names]
    """
    tree = read_tree(adata, key)
    names = [genes] if isinstance(genes, str) else list(genes)
    selected = _select_nodes(adata, tree, nodes)
    overrides = InputOptions(layer, error_layer, batch_key=batch_key)
    with Workers(n_jobs) as workers:
        result = compute_gene_posteriors(adata, key, tree, names, selected, overrides, workers)
    label = tree.label.copy()
    for node in np.flatnonzero(tree.row == NULL):
        label[node] = f"point {node}" if tree.origin[node] == NULL else f"node {tree.origin[node]}"
    obs = {
        "node": pd.arrays.IntegerArray(tree.origin.copy(), tree.origin == NULL),
        "parent": np.r_[[""], label[tree.parent[1:]]],
        "length": tree.length,
        "depth": tree.depth,
        "n_cells": tree.n_leaves,
        "is_cell": tree.row != NULL,
    }
    return AnnData(
        result.mean,
        obs=pd.DataFrame(obs, index=label).iloc[selected].copy(),
        var=pd.DataFrame({"centre": result.center}, index=names),
        layers={"error": result.error, "change": result.change, "change_error": result.change_error},
    )


def _select_nodes(adata: AnnData, tree: Tree, nodes: Any) -> Ints:
    """Return the nodes of `tree` that the argument `nodes` describes."""
    if nodes is None:
        return np.arange(tree.n_nodes)
    if isinstance(nodes, Integral) or np.ndim(nodes) != 1 or pd.api.types.infer_dtype(nodes) != "integer":
        return np.array([find_node(adata, tree, nodes, "nodes")])
    numbers = np.asarray(nodes)
    stored_nodes = np.flatnonzero(tree.origin != NULL)
    indices = pd.Index(tree.origin[stored_nodes]).get_indexer(pd.Index(numbers))
    for number in numbers[indices == NULL]:
        find_node(adata, tree, int(number), "nodes")  # raises
    return stored_nodes[indices]

"""`get.tree` and `get.clade`."""

from dataclasses import replace

from anndata import AnnData

from sctrees._adata.inputs.selection import Cells
from sctrees._adata.storage.results import read_entry
from sctrees._adata.trees.clades import find_rows_on_tree
from sctrees._adata.trees.serialization import read_stored_tree, read_support, read_tree
from sctrees._base.docs import fill_shared_docs
from sctrees._tree.editing import find_mrca
from sctrees._tree.tree import Tree


@fill_shared_docs
def tree(adata: AnnData, key: str = "bonsai") -> Tree:
    """Return the stored tree, pruned to the cells of `adata`.

    Parameters
    ----------
    {adata}
    {key}

    Returns
    -------
    A tree with one leaf per cell, labeled with the cell's current name; `row` is its row in `adata`.
    Where the stored nodes are groups, such as clones, cells are attached to them by branches of length zero.
    After :func:`sctrees.tl.support` it has `support`, which `to_newick` writes as the labels of internal nodes.

    Examples
    --------
    >>> sct.get.tree(sct.datasets.counts_on_tree(100), "truth")
    Tree with 100 leaves and 199 nodes
    """
    cell_tree = read_tree(adata, key)
    if "support" not in read_entry(adata, key):
        return cell_tree
    return replace(cell_tree, support=read_support(adata, key, cell_tree))


@fill_shared_docs
def clade(adata: AnnData, cells: Cells, *, key: str = "bonsai") -> int:
    """Return the smallest clade that contains `cells`: the index of their most recent common ancestor.

    Every call reads a set of cells as exactly those cells, and a node's index as all the cells below that node.

    Parameters
    ----------
    {adata}
    cells
        Names, a boolean mask, or a mapping such as `{"cell_type": "B"}`. One outlier can enlarge the clade greatly.
    {key}

    Examples
    --------
    >>> adata = sct.datasets.counts_on_tree(100)
    >>> node = sct.get.clade(adata, ["cell0", "cell1"], key="truth")
    >>> sums = sct.get.pseudobulk(adata, {"relatives": node}, key="truth")
    """
    stored_tree, cell_nodes = read_stored_tree(adata, key)
    return int(find_mrca(stored_tree, cell_nodes[find_rows_on_tree(adata, cell_nodes, cells, "cells")]))

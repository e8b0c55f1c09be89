"""`tl.reroot`, `tl.ladderize` and `tl.flip`."""

from dataclasses import replace

from anndata import AnnData

from sctrees._adata.methods.branch_names import find_label_column
from sctrees._adata.methods.cluster_paths import build_cluster_path_slots, has_cluster_paths
from sctrees._adata.methods.fates import store_label_colors
from sctrees._adata.storage.results import validate_target
from sctrees._adata.trees.clades import Clade, find_ancestor, find_named_node, find_rows_on_tree
from sctrees._adata.trees.editing import EditableTree
from sctrees._adata.trees.serialization import read_tree
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._tree import editing


@fill_shared_docs
def reroot(adata: AnnData, root: Clade, *, key: str = "bonsai", copy: bool = False) -> AnnData | None:
    """Move the root of a stored tree. Distances between cells do not change.

    A BnpC tree cannot be rerooted: its mutations determine the root.

    Parameters
    ----------
    {adata}
    root
        A cell's name; a node's index or label, such as a clone's name; or a group of cells, as names, a mask or a
        mapping such as `{"cell_type": "HSC"}`. A group's root is its median: the point that minimizes the summed
        distance to its cells, which is robust to outliers.
    {key}
    {copy}

    Returns
    -------
    The copy, or None. The nodes get new indices, and keep their labels, support and coordinates.

    `uns[key]`, `obs["<key>_node"]`, `obs["<key>_tree_id"]`
        The tree, and the mapping of the cells to it.
    `obs["<key>_pseudotime"]`
        The distance from the new root. If count factors shaped the tree (`uns[key]["factor_weight"]` > 0), it is
        measured between neighboring cells in their denoised expression, without the leaves' own branches.
    `obs["<key>_branch"]`, `uns[key]["branches"]`, `uns[key]["parent"]`
        For such a tree, the branches that its clusters form, which :func:`sctrees.get.branches` lists. They are named
        for the labels of the column that `root` uses, if any.
    `obsm["X_<key>"]`, `obs["<key>_branch"]`
        The layout of a Bonsai or imported tree, and the branches of an STS tree, are updated.

    Examples
    --------
    >>> adata = sct.datasets.counts_on_tree()
    >>> sct.tl.reroot(adata, {"clade": "clade 2"}, key="truth")
    """
    validate_target(adata, key, copy=copy)
    editable = EditableTree.from_adata(adata, key)
    node = find_named_node(adata, editable.tree, root, "root")
    if node is None:
        rows = find_rows_on_tree(adata, editable.cell_nodes, root, "root")
        rerooted = editable.reroot_at(*editable.find_median(rows))
    else:
        rerooted = editable.reroot_at(node, 0.0)
        rows = rerooted.find_shallowest_cells()
    if not has_cluster_paths(adata, key):
        return rerooted.store_tree(adata, key, copy=copy)
    label_column = find_label_column(adata, True, [root])
    result = rerooted.store_tree(adata, key, copy=copy, paths=build_cluster_path_slots(adata, key, rows, label_column))
    store_label_colors(adata if result is None else result, key, label_column)
    return result


@fill_shared_docs
def ladderize(adata: AnnData, *, descending: bool = False, key: str = "bonsai", copy: bool = False) -> AnnData | None:
    """Sort the children of every node by their number of leaves. Only the drawing changes.

    Parameters
    ----------
    {adata}
    descending
        Put the largest clade first.
    {key}
    {copy}

    Returns
    -------
    The copy, or None. It updates the same slots as :func:`reroot`.

    Examples
    --------
    >>> adata = sct.datasets.counts_on_tree(100)
    >>> sct.tl.ladderize(adata, descending=True, key="truth")
    """
    validate_target(adata, key, copy=copy)
    editable = EditableTree.from_adata(adata, key)
    ladderized = editing.ladderize_tree(editable.tree, descending=descending)
    return replace(editable, tree=ladderized).store_tree(adata, key, copy=copy)


@fill_shared_docs
def flip(adata: AnnData, clade: Clade, *, key: str = "bonsai", copy: bool = False) -> AnnData | None:
    """Reverse the order of the branches below one node. Only the drawing changes.

    Parameters
    ----------
    {adata}
    clade
        A node's index or label; or cells, which stand for their most recent common ancestor (MRCA).
    {key}
    {copy}

    Returns
    -------
    The copy, or None. It updates the same slots as :func:`reroot`.

    Examples
    --------
    >>> adata = sct.datasets.counts_on_tree(100)
    >>> sct.tl.flip(adata, sct.get.clade(adata, ["cell0", "cell1"], key="truth"), key="truth")
    """
    validate_target(adata, key, copy=copy)
    editable = EditableTree.from_adata(adata, key)
    cell_tree = read_tree(adata, key)
    node = cell_tree.origin[find_ancestor(adata, cell_tree, clade, "clade")]
    if node < 0 or editable.tree.n_children[node] < 2:
        raise InputError(
            "`clade` is not a fork of the tree: its node has fewer than two children. Select cells from two subtrees."
        )
    return replace(editable, tree=editing.reverse_children(editable.tree, node)).store_tree(adata, key, copy=copy)

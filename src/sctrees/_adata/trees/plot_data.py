"""Read the tree that a plot draws, and the positions of the cells on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
from anndata import AnnData

from sctrees._adata.inputs.annotations import read_groups
from sctrees._adata.storage.results import expand_to_axis, read_entry
from sctrees._adata.trees.clades import Clades, find_clades
from sctrees._adata.trees.serialization import CellsOn, read_offsets, read_stored_tree, read_support, read_tree
from sctrees._base.errors import InputError
from sctrees._base.types import NULL, Bools, Floats, Ints, Strings
from sctrees._tree.editing import prune_tree
from sctrees._tree.grouping import summarize_groups
from sctrees._tree.layout.collapse import collapse_clades, is_uniform
from sctrees._tree.layout.shortening import cap_long_branches, scale_pendant_branches, truncate_outliers
from sctrees._tree.tree import Tree

_MAX_GROUPS = 300  # rows of a summary; more would make a figure over a meter high
_MIN_SHORTENED_LEAVES = 100  # a smaller tree has no bulk from which outliers could stand out


@dataclass(frozen=True)
class TreePlotData:
    """The content of a tree plot. `tree.origin` contains the stored node indices."""

    tree: Tree
    cells_on: CellsOn
    cell_nodes: Ints  # (n_obs,): NULL for a cell that is not on the tree; in a collapsed clade, the clade's root
    support: Floats  # (n_nodes,)
    cell_offsets: Floats | None = None  # (n_obs,): the distance from the cell's node toward its parent
    collapsed: Mapping[int, str] = field(default_factory=dict)  # the name of each collapsed clade, by its root
    pendant_scale: float = 1.0  # the factor by which the leaf branches of `tree` have been multiplied
    is_truncated: Bools | None = None  # (n_nodes,): whether the branch has been shortened individually

    def shorten_branches(self, *, is_unrooted: bool) -> TreePlotData:
        """Truncate the outliers of a large tree of cells. A rooted layout has an axis, so other depths are kept."""
        if self.cells_on != "leaves" or len(self.tree.leaves) < _MIN_SHORTENED_LEAVES:
            return self
        tree, scale = scale_pendant_branches(self.tree) if is_unrooted else (self.tree, 1.0)
        truncated = truncate_outliers(cap_long_branches(tree) if is_unrooted else tree)
        is_truncated = truncated.length < tree.length
        fans = np.array(list(self.collapsed), np.int64)
        is_truncated[fans] |= is_truncated[fans + 1]  # a fan's stem shows that its leaves were shortened
        return replace(self, tree=truncated, pendant_scale=scale, is_truncated=is_truncated)

    @property
    def n_cells(self) -> Ints:
        """The number of cells at each node."""
        return np.bincount(self.cell_nodes[self.cell_nodes >= 0], minlength=self.tree.n_nodes)


def read_plot_data(adata: AnnData, key: str, collapse: Clades | None, *, as_leaves: bool) -> TreePlotData:
    """Read the stored tree, pruned to the cells; with `as_leaves` or `collapse`, the tree with one leaf per cell."""
    stored_tree, stored_nodes = read_stored_tree(adata, key)
    cells_on = read_entry(adata, key)["cells_on"]
    if cells_on != "leaves" and not as_leaves and collapse is None:
        tree = prune_tree(stored_tree, np.isin(stored_tree.origin, stored_nodes))
        new_index = expand_to_axis(np.arange(tree.n_nodes), tree.origin, stored_tree.n_nodes + 1, NULL)
        support = read_support(adata, key, tree)
        return TreePlotData(tree, cells_on, new_index[stored_nodes], support, read_offsets(adata, key))
    tree = read_tree(adata, key)
    cell_nodes = tree.node_of_rows(adata.n_obs)
    if collapse is None:
        return TreePlotData(tree, "leaves", cell_nodes, read_support(adata, key, tree))
    clade_names = _select_clades(adata, tree, collapse)
    tree, clade_roots, new_index = collapse_clades(tree, clade_names.astype(bool))
    collapsed = {int(new_index[root]): clade_names[root] for root in clade_roots}
    support = read_support(adata, key, tree)
    return TreePlotData(tree, "leaves", np.r_[new_index, NULL][cell_nodes], support, collapsed=collapsed)


def read_summary_data(adata: AnnData, key: str, groupby: str) -> TreePlotData:
    """Read the tree with one leaf for each category of `obs[groupby]` that has cells on the stored tree."""
    tree = read_tree(adata, key)
    codes, names = read_groups(adata, groupby, "groupby")
    leaf_groups = codes[tree.row[tree.leaves]]
    if not 0 < (n_groups := len(np.unique(leaf_groups[leaf_groups != NULL]))) <= _MAX_GROUPS:
        raise InputError(
            f"`groupby={groupby!r}` must have 1 to {_MAX_GROUPS} categories on the tree, not {n_groups:,}."
        )
    summary, support = summarize_groups(tree, read_support(adata, key, tree), leaf_groups, len(names))
    is_on_tree = tree.node_of_rows(adata.n_obs) != NULL
    cell_nodes = np.where(is_on_tree, summary.node_of_rows(len(names) + 1)[codes], NULL)
    return TreePlotData(summary.named(names), "groups", cell_nodes, support)


def _select_clades(adata: AnnData, tree: Tree, collapse: Clades) -> Strings:
    """Return the name of each node's clade if `collapse` selects it, or else None."""
    clade_names = np.full(tree.n_nodes, None)
    if isinstance(collapse, str):
        codes, categories = read_groups(adata, collapse, "collapse")
        leaf_codes = codes[tree.row[tree.leaves]]
        first_leaf_names = np.array([*categories, None])[leaf_codes[tree.first_leaf]]
        return np.where(is_uniform(tree, leaf_codes), first_leaf_names, clade_names)
    for name, root in find_clades(adata, tree, collapse, "collapse").items():
        clade_names[root] = name
    return clade_names

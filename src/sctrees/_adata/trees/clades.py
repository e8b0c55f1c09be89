"""Resolve the arguments that select a node, a clade or a group of cells of a stored tree."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np
from anndata import AnnData

from sctrees._adata.inputs.selection import Cells, find_cells
from sctrees._base.errors import InputError, InputTypeError, NotFoundError
from sctrees._base.types import Ints
from sctrees._tree.editing import find_mrca
from sctrees._tree.tree import Tree

type Clade = int | Cells
"""A node of the stored tree, by its index or label; or exactly the selected cells."""


type Clades = str | Mapping[str, Clade]
"""A column of `obs`, or clades by name."""


def find_named_node(adata: AnnData, tree: Tree, clade: Clade, argument: str) -> int | None:
    """Find the node of `tree` whose stored index or label is `clade`. Return None if `clade` selects cells."""
    if isinstance(clade, Integral) and not isinstance(clade, bool):
        matches = np.flatnonzero((tree.origin == clade) & (tree.origin >= 0))
        if not len(matches):
            raise NotFoundError(
                f"`{argument}={clade}` is not a node of the tree of these cells. "
                "`sctrees.get.tree(adata).origin` lists the node indices."
            )
    elif not isinstance(clade, str) or clade in adata.obs_names:
        return None
    elif len(matches := np.flatnonzero((tree.label == clade) & (tree.label != ""))) > 1:
        raise InputError(
            f"`{argument}={clade!r}` is ambiguous: {len(matches)} nodes have that label. Pass a node index."
        )
    return int(matches[0]) if len(matches) else None


def find_rows_on_tree(adata: AnnData, cell_nodes: Ints, cells: Any, argument: str) -> Ints:
    """Find the rows of those `cells` that are on the tree. Raise if there are none."""
    rows = find_cells(adata, cells, argument)
    if (cell_nodes[rows] < 0).all():
        raise InputError(f"None of the cells that `{argument}` selects is on the tree.")
    return rows[cell_nodes[rows] >= 0]


def find_ancestor(adata: AnnData, tree: Tree, clade: Clade, argument: str) -> int:
    """Find the node `clade` in `tree`, which comes from `read_tree`; or, of cells, their MRCA."""
    if (node := find_named_node(adata, tree, clade, argument)) is not None:
        return node
    cell_nodes = tree.node_of_rows(adata.n_obs)
    return find_mrca(tree, cell_nodes[find_rows_on_tree(adata, cell_nodes, clade, argument)])


def find_node(adata: AnnData, tree: Tree, clade: Clade, argument: str) -> int:
    """Find the root of `clade` in `tree`, which comes from `read_tree`. Cells must form a whole clade."""
    node = find_ancestor(adata, tree, clade, argument)
    rows = find_group(adata, tree, clade, argument)[1]
    if n_others := len(np.setdiff1d(get_clade_rows(tree, node), rows)):
        raise InputError(
            f"The {len(rows):,} cells of `{argument}` are not a clade: their most recent common ancestor has "
            f"{n_others:,} other cells below it. For that clade, pass `sctrees.get.clade(adata, cells)`."
        )
    return node


def validate_named_clades(clades: Mapping[str, Clade], argument: str) -> None:
    """Raise unless `clades` is a non-empty mapping."""
    if not isinstance(clades, Mapping) or not clades:
        raise InputTypeError(
            f'`{argument}` must be a column of obs, or a mapping such as {{"left": 1}}; not {clades!r}.'
        )


def find_clades(adata: AnnData, tree: Tree, clades: Mapping[str, Clade], argument: str) -> dict[str, int]:
    """Find the root of each of `clades`, by name."""
    validate_named_clades(clades, argument)
    return {str(name): find_node(adata, tree, clade, f"{argument}[{name!r}]") for name, clade in clades.items()}


def get_clade_rows(tree: Tree, node: int) -> Ints:
    """Return the rows of the cells in the clade of `node`, in ascending order."""
    rows = tree.row[node : node + tree.size[node]]
    return np.sort(rows[rows >= 0])


def find_group(adata: AnnData, tree: Tree, group: Clade, argument: str) -> tuple[str, Ints]:
    """Return a name and the rows of `group`: the clade of a node, or exactly the selected cells."""
    if (node := find_named_node(adata, tree, group, argument)) is not None:
        return group if isinstance(group, str) else f"node {group}", get_clade_rows(tree, node)
    rows = find_cells(adata, group, argument)  # type: ignore[arg-type]  # an index has been resolved above
    if isinstance(group, Mapping):
        return ", ".join(" + ".join(map(str, np.atleast_1d(value))) for value in group.values()), rows
    return group if isinstance(group, str) else f"{len(rows):,} cells", rows

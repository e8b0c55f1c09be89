"""Reroot, reorder or relabel a stored tree, and update the results that are indexed by its nodes."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from anndata import AnnData

from sctrees._adata.storage.results import read_entry, store_result
from sctrees._adata.trees.branches import build_branch_column
from sctrees._adata.trees.serialization import (
    CellsOn,
    build_cell_tree,
    build_group_tree_slots,
    get_stored_newick,
    read_offsets,
    read_stored_tree,
)
from sctrees._base.errors import InputError
from sctrees._base.types import NULL, Floats, Ints, Strings
from sctrees._tree.editing import get_root_path, move_root, prune_tree, reroot_tree
from sctrees._tree.layout.algorithms import compute_equal_angle_layout
from sctrees._tree.newick import parse_node_comments
from sctrees._tree.tree import Tree


@dataclass(frozen=True)
class EditableTree:
    """A stored tree with one pending edit. `tree.origin` and the other arrays use the stored node indices."""

    tree: Tree
    cells_on: CellsOn
    cell_nodes: Ints  # (n_obs,); NULL for a cell that is not on the tree
    cell_offsets: Floats  # (n_obs,): the distance from the cell's node toward its parent
    branch_origin: Ints  # (n_nodes,): the stored node whose branch now connects each node to its parent
    comments: Strings | None  # (n_nodes,): the mutations of a clone tree
    vertices: Floats | None  # (n_nodes, n_dimensions): the coordinates of a principal tree
    has_new_root: bool = False
    root_vertex: Floats | None = None  # the coordinates of a root that is a new node

    @classmethod
    def from_adata(cls, adata: AnnData, key: str) -> Self:
        """Read the tree that is stored under `key`."""
        tree, cell_nodes = read_stored_tree(adata, key)
        entry = read_entry(adata, key)
        offsets = read_offsets(adata, key)
        return cls(
            tree=tree,
            cells_on=entry["cells_on"],
            cell_nodes=cell_nodes,
            cell_offsets=np.zeros(adata.n_obs) if offsets is None else np.clip(offsets, 0, tree.length[cell_nodes]),
            branch_origin=np.arange(tree.n_nodes),
            comments=parse_node_comments(get_stored_newick(entry)) if entry["tool"] == "bnpc" else None,
            vertices=np.asarray(entry["vertices"]) if "vertices" in entry else None,
        )

    def find_median(self, rows: Ints) -> tuple[int, float]:
        """Find the point that minimizes the summed distance to the cells `rows`, as a node and an offset from it."""
        nodes = self.cell_nodes[rows]
        node_counts = np.bincount(nodes, minlength=self.tree.n_nodes)
        subtree_counts = self.tree.sum_below(node_counts)
        half = len(rows) // 2
        node = int(np.flatnonzero(subtree_counts > half)[-1])
        rank_on_branch = half - int(subtree_counts[node] - node_counts[node])
        if rank_on_branch < 0:
            return node, 0.0
        return node, float(np.sort(self.cell_offsets[rows][nodes == node])[rank_on_branch])

    def find_shallowest_cells(self) -> Ints:
        """Find the rows of the cells on the occupied node that is nearest to the root."""
        depth = np.where(np.isin(self.tree.origin, self.cell_nodes[self.cell_nodes >= 0]), self.tree.depth, np.inf)
        return np.flatnonzero(self.cell_nodes == self.tree.origin[depth.argmin()])

    def reroot_at(self, node: int, offset: float) -> Self:
        """Return the tree with its root at a distance `offset` from `node` toward its parent."""
        if self.comments is not None:
            raise InputError(
                "A clone tree cannot be rerooted: its root is the germline, "
                "and another root would convert gains of mutations into losses."
            )
        tree = self.tree
        if node > 0 and offset >= tree.length[node] and (offset > 0 or self.cells_on == "leaves"):
            node = int(tree.parent[node])
            offset = 0.0
        path = get_root_path(tree, node)
        branch_origin = self.branch_origin.copy()
        branch_origin[path[:-1]] = path[1:]
        edited = replace(self, branch_origin=branch_origin, has_new_root=True)
        if self.cells_on == "leaves":
            return replace(edited, tree=reroot_tree(tree, node))
        rerooted = move_root(tree, node, offset or None)
        if self.cells_on == "groups":
            has_cells = np.isin(rerooted.origin, self.cell_nodes)
            return replace(edited, tree=prune_tree(rerooted, has_cells | (rerooted.label != "")))
        # The branches on the path to the new root are reversed, so their cells now belong to the former parent.
        is_reversed = np.isin(self.cell_nodes, path[1:])
        is_reversed &= self.cell_offsets > np.where(self.cell_nodes == node, offset, 0)
        root_vertex = None
        if offset and self.vertices is not None:
            to_parent = self.vertices[tree.parent[node]] - self.vertices[node]
            root_vertex = self.vertices[node] + to_parent * offset / tree.length[node]
        return replace(
            edited,
            tree=rerooted,
            cell_nodes=np.where(is_reversed, tree.parent[self.cell_nodes], self.cell_nodes),
            cell_offsets=np.where(is_reversed, tree.length[self.cell_nodes] - self.cell_offsets, self.cell_offsets),
            root_vertex=root_vertex,
        )

    def store_tree(
        self, adata: AnnData, key: str, *, copy: bool, paths: dict[str, Any] | None = None
    ) -> AnnData | None:
        """Write the tree, and update the results that depend on its root or on its node indices.

        `paths` has the `uns` and `obs` slots of paths that do not follow the nodes. Their time replaces the depth.
        """
        tree = self.tree
        new_index = np.full(len(self.branch_origin) + 1, NULL)
        new_index[tree.origin[tree.origin >= 0]] = np.flatnonzero(tree.origin >= 0)
        cell_nodes = new_index[self.cell_nodes]
        offsets = np.where(cell_nodes < 0, np.nan, self.cell_offsets) if self.cells_on == "branches" else None
        comments = None if self.comments is None else list(self.comments[tree.origin])
        slots = build_group_tree_slots(key, tree, cell_nodes, offsets, comments)

        entry = dict(read_entry(adata, key))
        entry["newick"] = slots.pop("uns")["newick"]
        if "support" in entry:
            entry["support"] = np.asarray(entry["support"], dtype=float)[self.branch_origin[tree.origin]]
            entry["support"][(tree.is_leaf & (entry["tool"] != "bnpc")) | (tree.parent < 0)] = np.nan
        if self.vertices is not None:
            entry["vertices"] = self.vertices[tree.origin]
            if self.root_vertex is not None:
                entry["vertices"][0] = self.root_vertex

        pseudotime = np.where(cell_nodes < 0, np.nan, np.maximum(tree.depth[cell_nodes] - self.cell_offsets, 0))
        if self.has_new_root:
            entry = {name: value for name, value in entry.items() if name not in ("branches", "parent")}
        if paths is not None:
            entry |= paths["uns"]
            slots["obs"] |= paths["obs"]
        elif "branches" not in entry:
            slots["obs"][f"{key}_pseudotime"] = pseudotime
        if self.has_new_root and f"{key}_root" in adata.obs:
            slots["obs"][f"{key}_root"] = pseudotime == np.nanmin(pseudotime)
        if self.cells_on == "branches":
            if f"{key}_branch" in adata.obs:
                slots["obs"][f"{key}_branch"] = build_branch_column(tree, cell_nodes)
        elif f"X_{key}" in adata.obsm:
            cell_tree = build_cell_tree(replace(tree, origin=np.arange(tree.n_nodes)), cell_nodes, self.cells_on)
            slots["obsm"] = {f"X_{key}": cell_tree.by_row(compute_equal_angle_layout(cell_tree), adata.n_obs)}
        del entry["format"]
        return store_result(adata, key, tool=entry["tool"], params=entry.pop("params"), uns=entry, copy=copy, **slots)

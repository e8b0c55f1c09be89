"""Derive new trees from a tree. Every node keeps its label, row and origin."""

from dataclasses import replace

import numpy as np

from sctrees._base.types import NULL, Bools, Floats, Ints
from sctrees._tree.traversal import compress_paths
from sctrees._tree.tree import Tree


def keep_nodes(tree: Tree, is_kept: Bools) -> Tree:
    """Remove the other nodes, and attach each kept node to its nearest kept ancestor at an unchanged depth."""
    if is_kept.all():
        return tree
    parent = tree.parent.copy()
    length = tree.length.copy()
    compress_paths(parent, is_kept, length)
    nodes = np.flatnonzero(is_kept)
    new_index = np.r_[np.cumsum(is_kept) - 1, NULL]
    return tree.rebuilt(new_index[parent[nodes]], length[nodes], nodes)


def prune_tree(tree: Tree, is_selected: Bools) -> Tree:
    """Keep the selected nodes, their MRCAs, their labeled ancestors and the root.

    The root is kept even if it is unary, so that depths do not change.
    """
    has_selected_descendant = tree.sum_below(is_selected) > 0
    is_mrca = np.bincount(tree.parent[1:], has_selected_descendant[1:], tree.n_nodes) > 1
    is_kept = is_selected | is_mrca | (has_selected_descendant & (tree.label != ""))
    is_kept[0] = True
    return keep_nodes(tree, is_kept)


def collapse_zero_branches(tree: Tree) -> Tree:
    """Collapse internal branches of length zero into polytomies."""
    is_kept = tree.is_leaf | (tree.length > 0)
    is_kept[0] = True
    return keep_nodes(tree, is_kept)


def resolve_polytomies(tree: Tree) -> Tree:
    """Resolve polytomies into balanced binary trees with branches of length zero, and remove unary nodes."""
    tree = keep_nodes(tree, tree.n_children != 1)
    # A node with k children becomes a binary heap: it has index 1, new nodes have 2 to k - 1, and the children follow.
    n_new = (tree.n_children - 2).clip(0)
    first_new = tree.n_nodes + np.cumsum(n_new) - n_new
    children = 1 + np.argsort(tree.parent[1:], kind="stable")
    heap_root = np.r_[tree.parent[children], np.arange(tree.n_nodes).repeat(n_new)]
    nodes = np.r_[children, tree.n_nodes + np.arange(n_new.sum())]
    sibling_rank = np.arange(len(children)) - (np.cumsum(tree.n_children) - tree.n_children)[tree.parent[children]]
    heap_index = np.r_[
        tree.n_children[tree.parent[children]] + sibling_rank, (nodes - first_new[heap_root] + 2)[len(children) :]
    ]
    parent = np.full(len(nodes) + 1, NULL)
    parent[nodes] = np.where(heap_index < 4, heap_root, first_new[heap_root] + heap_index // 2 - 2)
    length = np.r_[tree.length, np.zeros(n_new.sum())]
    return tree.rebuilt(parent, length, np.r_[np.arange(tree.n_nodes), np.full(n_new.sum(), NULL)])


def ladderize_tree(tree: Tree, *, descending: bool = False) -> Tree:
    """Sort each node's children by their number of leaves, then by their branch length."""
    # The second term lies within ±1/3, so it only breaks ties.
    key = tree.n_leaves + tree.length / (3 * np.abs(tree.length).max() or 1)
    return tree.rebuilt(tree.parent, tree.length, np.arange(tree.n_nodes), sort_by=-key if descending else key)


def reverse_children(tree: Tree, node: int) -> Tree:
    """Reverse the order of the children of `node`."""
    nodes = np.arange(tree.n_nodes)
    return tree.rebuilt(tree.parent, tree.length, nodes, sort_by=np.where(tree.parent == node, -nodes, nodes))


def get_root_path(tree: Tree, node: int) -> Ints:
    """Return the nodes from the root to `node`, both included."""
    return np.flatnonzero(np.arange(node + 1) + tree.size[: node + 1] > node)


def find_mrca(tree: Tree, nodes: Ints) -> int:
    """Find the most recent common ancestor (MRCA) of `nodes`."""
    path = get_root_path(tree, int(nodes.min()))
    return int(path[path + tree.size[path] > nodes.max()][-1])


def move_root(tree: Tree, node: int, offset: float | None = None) -> Tree:
    """Make `node` the root, or else a new node at a distance `offset` from it toward its parent. Remove no node."""
    parent = tree.parent.copy()
    length = tree.length.copy()
    nodes = np.arange(tree.n_nodes)
    path = get_root_path(tree, node)
    if node > 0 and offset is not None:
        parent = np.r_[parent, NULL]
        length = np.r_[length, length[node] - offset]
        nodes = np.r_[nodes, NULL]
        path[-1] = parent[node] = tree.n_nodes
        length[node] = offset
    parent[path[:-1]] = path[1:]
    length[path[:-1]] = length[path[1:]]
    parent[path[-1]] = NULL
    return tree.rebuilt(parent, length, nodes)


def reroot_tree(tree: Tree, node: int, offset: float = 0.0) -> Tree:
    """Move the root to a distance `offset` from `node` toward its parent. Distances between leaves do not change.

    A leaf remains a leaf: the root is then a new node, its parent.
    """
    indexed = replace(tree, origin=np.arange(tree.n_nodes))
    rerooted = move_root(indexed, node, offset if offset > 0 or tree.is_leaf[node] else None)
    # The old root may have become a unary node or a leaf.
    pruned = prune_tree(rerooted, np.r_[tree.is_leaf, False][rerooted.origin])
    return replace(pruned, origin=np.r_[tree.origin, NULL][pruned.origin])


def attach_leaves(tree: Tree, node: Ints, offset: Floats | None = None) -> Tree:
    """Attach a leaf of length zero for each cell, at its `node` or at a distance `offset` from it toward its parent.

    `node` is `NULL` for cells to exclude. The row of a new leaf is its index in `node`.
    """
    rows = np.flatnonzero(node >= 0)
    leaf_parent = node[rows]
    parent = tree.parent.copy()
    length = tree.length.copy()
    if offset is not None:
        # Subdivide each branch with one new node per cell on it, in ascending order of offset.
        height = np.clip(offset[rows], 0, tree.length[leaf_parent])
        on_branch = np.flatnonzero(height > 0)
        on_branch = on_branch[np.lexsort((height[on_branch], leaf_parent[on_branch]))]
        branch = leaf_parent[on_branch]
        height = height[on_branch]
        new_nodes = tree.n_nodes + np.arange(len(branch))
        is_lowest = np.diff(branch, prepend=NULL) != 0
        is_highest = np.diff(branch, append=NULL) != 0
        parent = np.r_[parent, np.where(is_highest, tree.parent[branch], new_nodes + 1)]
        length = np.r_[length, np.where(is_highest, tree.length[branch], np.roll(height, -1)) - height]
        parent[branch[is_lowest]] = new_nodes[is_lowest]
        length[branch[is_lowest]] = height[is_lowest]
        leaf_parent[on_branch] = new_nodes
    nodes = np.r_[np.arange(tree.n_nodes), np.full(len(parent) + len(rows) - tree.n_nodes, NULL)]
    row = np.r_[np.full(len(parent), NULL), rows]
    return tree.rebuilt(np.r_[parent, leaf_parent], np.r_[length, np.zeros(len(rows))], nodes, row=row)

"""Initial trees for the search. Their rows index the leaves."""

import numpy as np

from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Floats, Ints
from sctrees._methods.bonsai.search.ward import N_MERGE_CANDIDATES, compute_ward_linkage, find_ward_neighbors
from sctrees._tree.editing import keep_nodes
from sctrees._tree.tree import Tree

_INITIAL_LENGTH = 0.1  # of every branch until it is optimized, in search units


def build_star_tree(n_leaves: int) -> Tree:
    """Return the tree in which every leaf is a child of the root."""
    return build_group_tree(np.full(n_leaves, NULL))


def build_group_tree(group: Ints) -> Tree:
    """Return a tree with one polytomy per group below the root. Leaves of group NULL are children of the root."""
    groups, group_index = np.unique(group, return_inverse=True)
    parent = np.r_[NULL, np.zeros(len(groups), int), np.where(group < 0, 0, 1 + group_index)]
    tree = Tree.from_parents(parent, np.zeros(len(parent)), row=np.r_[np.full(1 + len(groups), NULL), : len(group)])
    return keep_nodes(tree, ~tree.is_leaf | (tree.row != NULL))


def resolve_by_ward_linkage(tree: Tree, points: Floats, neighbors: tuple[Ints, Floats], workers: Workers) -> Tree:
    """Make `tree` strictly binary, by Ward's linkage of the children of each polytomy.

    `neighbors` is the result of `find_ward_neighbors` for `points`.
    """
    tree = keep_nodes(tree, tree.n_children != 1)
    parent = np.r_[tree.parent, np.empty(2 * len(points) - 1 - tree.n_nodes, np.int64)]
    nodes_by_parent = np.argsort(tree.parent, kind="stable")[1:]
    first_child = np.cumsum(tree.n_children) - tree.n_children
    is_star = tree.n_nodes == len(points) + 1
    centroids = None if is_star else _compute_centroids(tree, points)
    n_nodes = tree.n_nodes
    for polytomy in np.flatnonzero(tree.n_children > 2):
        if centroids is None:
            children = tree.node_of_rows(len(points))
            merges = compute_ward_linkage(points, np.ones(len(points)), neighbors, workers)
        else:
            children = nodes_by_parent[first_child[polytomy] :][: tree.n_children[polytomy]]
            size = tree.n_leaves[children].astype(float)
            child_neighbors = find_ward_neighbors(centroids[children], size, N_MERGE_CANDIDATES, workers)
            merges = compute_ward_linkage(centroids[children], size, child_neighbors, workers)
        merge_nodes = np.r_[n_nodes : n_nodes + len(merges) - 1, polytomy]
        parent[np.r_[children, merge_nodes][merges]] = merge_nodes[:, None]
        n_nodes += len(merges) - 1
    row = np.r_[tree.row, np.full(n_nodes - tree.n_nodes, NULL)]
    return Tree.from_parents(parent, np.full(n_nodes, _INITIAL_LENGTH), row=row)


def _compute_centroids(tree: Tree, points: Floats) -> Floats:
    sums = tree.sum_below(points[tree.row] * tree.is_leaf[:, None])
    return (sums / tree.n_leaves[:, None]).astype(np.float32)

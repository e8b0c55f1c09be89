"""Builders of test trees of every shape, and slow reference computations on them."""

import numpy as np
import pandas as pd
from anndata import AnnData
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import shortest_path

import sctrees as sct
from sctrees._adata.storage.results import store_result
from sctrees._adata.trees.branches import build_branch_column
from sctrees._adata.trees.serialization import build_group_tree_slots
from sctrees._base.types import NULL


def build_labeled_tree(parent, length):
    """Build the tree whose leaves are the cells c0, c1 and so on, in a shuffled order."""
    leaves = np.setdiff1d(np.arange(len(parent)), parent)
    row = np.full(len(parent), NULL)
    row[leaves] = np.random.default_rng(0).permutation(len(leaves))
    return sct.Tree.from_parents(parent, length, row=row).named([f"c{i}" for i in range(len(leaves))])


def build_random_tree(n_nodes, seed, zero_length_fraction=0.0):
    """Build a tree with polytomies, unary nodes and at least two leaves."""
    rng = np.random.default_rng(seed)
    parent = np.r_[NULL, 0, 0, rng.integers(0, np.arange(3, n_nodes))]
    return build_labeled_tree(parent, rng.uniform(0.1, 2, n_nodes) * (rng.random(n_nodes) >= zero_length_fraction))


def trees(max_nodes=40):
    """Return a Hypothesis strategy for random trees, with and without branches of length zero."""
    return st.builds(build_random_tree, st.integers(3, max_nodes), st.integers(0, 10**6), st.sampled_from([0.0, 0.3]))


def build_caterpillar_tree(n_leaves):
    """Build a caterpillar tree with branches of length 1."""
    spine = np.arange(n_leaves - 1)
    return build_labeled_tree(np.r_[spine - 1, spine, spine[-1]], np.ones(2 * n_leaves - 1))


def build_star_tree(n_leaves):
    return build_labeled_tree(np.r_[NULL, np.zeros(n_leaves, int)], np.ones(n_leaves + 1))


def create_adata(names, **obs):
    return AnnData(np.ones((len(names), 1)), pd.DataFrame(obs, index=list(names)))


def create_tree_adata(tree):
    """Store a tree from `build_labeled_tree`, or Newick text, under the default key."""
    if isinstance(tree, str):
        tree = sct.Tree.from_newick(tree)
        adata = create_adata(sorted(tree.label[tree.leaves]))
    else:
        adata = create_adata([f"c{i}" for i in range(len(tree.leaves))])
    sct.tl.store_tree(adata, tree, key_added="bonsai")
    return adata


def create_clone_adata():
    """Store a tree as BnpC does: cells at leaves and internal nodes, a root without cells, and one excluded cell."""
    clone = pd.Categorical(np.repeat(["A", "B", "C", "D", None], [20, 12, 6, 1, 1]))
    adata = create_adata([f"c{i}" for i in range(40)], clone=clone)
    tree = sct.Tree.from_newick("((B:3,(C:1,D:2):1)A:4)normal;")
    cell_nodes = np.array([1, 2, 4, 5, NULL])[clone.codes]
    store_result(adata, "bonsai", tool="simulation", params={}, **build_group_tree_slots("bonsai", tree, cell_nodes))
    return adata


def create_trajectory_adata(n_cells=60):
    """Store a tree as STS does: cells along the edges between vertices, at the points in `obsm["X_line"]`."""
    vertices = np.array([[0.0, 0], [2, 0], [2, 3], [5, 0], [5, 1], [7, 0]])
    tree = sct.Tree.from_newick("((T1:3,(T2:1,T3:2)F2:3)F1:2)T0;")
    rng = np.random.default_rng(0)
    nodes = np.r_[np.arange(6), rng.integers(1, 6, n_cells - 6)]
    fraction = np.r_[np.zeros(6), rng.random(n_cells - 6)]
    adata = create_adata([f"c{i}" for i in range(n_cells)], bonsai_branch=build_branch_column(tree, nodes))
    adata.obsm["X_line"] = vertices[nodes] + fraction[:, None] * (vertices[tree.parent[nodes]] - vertices[nodes])
    slots = build_group_tree_slots("bonsai", tree, nodes, fraction * tree.length[nodes])
    slots["uns"]["vertices"] = vertices
    store_result(adata, "bonsai", tool="simulation", params={}, **slots)
    return adata


def compute_node_distances(tree):
    """Compute the distances between all nodes, with a general shortest-path algorithm."""
    edges = (tree.length[1:] + 1e-300, (np.arange(1, tree.n_nodes, dtype=np.int32), tree.parent[1:].astype(np.int32)))
    return shortest_path(sparse.csr_array(edges, shape=(tree.n_nodes,) * 2), directed=False)


def compute_cell_distances(tree):
    """Compute the distances between the cells on the tree, in the order of their rows."""
    leaves = tree.leaves[np.argsort(tree.row[tree.leaves])]
    return compute_node_distances(tree)[np.ix_(leaves, leaves)]


def list_clades(tree):
    """List the set of leaf labels in each node's clade."""
    clades = [set() for _ in tree.parent]
    for leaf in tree.leaves:
        node = leaf
        while node >= 0:
            clades[node].add(tree.label[leaf])
            node = tree.parent[node]
    return [frozenset(labels) for labels in clades]

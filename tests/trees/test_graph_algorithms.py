"""The transfer index, the graph cut and the least-squares lengths, against literal versions."""

from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import pdist, squareform

import sctrees as sct
from sctrees._tree.graph_clustering import iterate_graph_cuts
from sctrees._tree.least_squares import add_squared_distances
from sctrees._tree.transfer_index import compute_transfer_support


def build_random_tree(n_leaves, seed, window=None):
    """Join random groups of two or three subtrees; `window=3` always includes the last one, which gives a ladder."""
    rng = np.random.default_rng(seed)
    parent = [-1] * n_leaves
    roots = list(rng.permutation(n_leaves))
    while len(roots) > 1:
        if window is None:
            rng.shuffle(roots)
        for _ in range(min(rng.integers(2, 4), len(roots))):
            parent[roots.pop()] = len(parent)
        roots.append(len(parent))
        parent.append(-1)
    row = np.r_[np.arange(n_leaves), np.full(len(parent) - n_leaves, -1)]
    return sct.Tree.from_parents(np.array(parent), rng.uniform(0.5, 1, len(parent)), row=row)


def compute_membership(tree):
    """Return whether each node's clade holds each row."""
    return tree.sum_below(np.eye(len(tree.leaves) + 1)[tree.row][:, :-1]) > 0


@pytest.mark.parametrize("windows", [(None, None), (3, None), (None, 3), (3, 3)])
@pytest.mark.parametrize("seed", range(3))
def test_transfer_support_matches_enumeration(windows, seed):
    tree = build_random_tree(40, seed, windows[0])
    other = build_random_tree(37, seed + 10, windows[1])  # three rows are in one tree only
    clades = compute_membership(tree)[:, :37]
    distance = (clades[:, None] != compute_membership(other)).sum(axis=2)
    smaller_side = np.minimum(clades.sum(axis=1), 37 - clades.sum(axis=1))
    index = np.minimum(distance, 37 - distance).min(axis=1)
    expected = np.where(smaller_side > 1, 1 - index / np.maximum(smaller_side - 1, 1), np.nan)
    assert_allclose(compute_transfer_support(tree, other, 40), expected)


@pytest.mark.parametrize("window", [None, 3])
def test_each_graph_cut_is_the_lowest_normalized_cut(window):
    rng = np.random.default_rng(0)
    tree = build_random_tree(30, 1, window)
    neighbors = rng.integers(30, size=(30, 4))
    weights = rng.uniform(size=(30, 4))
    adjacency = np.zeros((30, 30))
    np.add.at(adjacency, (np.arange(30)[:, None], neighbors), weights)
    adjacency += adjacency.T
    clades = compute_membership(tree)[:, tree.row[tree.leaves]]
    clusters = [np.ones(30, bool)]

    def compute_cost(a, b):
        return (adjacency[a][:, b].sum() + 1) * (1 / adjacency[a].sum() + 1 / adjacency[b].sum())

    for node, cost in islice(iterate_graph_cuts(tree, neighbors, weights), 8):
        splits = [(cluster & clade, cluster & ~clade) for cluster in clusters for clade in clades]
        assert cost == pytest.approx(min(compute_cost(a, b) for a, b in splits if a.any() and b.any()))
        clusters = [
            part for cluster in clusters for part in (cluster & clades[node], cluster & ~clades[node]) if part.any()
        ]
    assert len(clusters) == 9


def test_least_squares_lengths_approach_additive_distances():
    tree = build_random_tree(20, 0)
    clades = compute_membership(tree)
    added = np.random.default_rng(0).uniform(0, 2, tree.n_nodes) * (tree.parent >= 0)
    points = clades.T * np.sqrt(added)  # one dimension per branch, so squared distances are additive

    def compute_distances(length):
        return squareform(pdist(clades.T * np.sqrt(length), "sqeuclidean"))

    expected = compute_distances(tree.length + added)
    assert_allclose(compute_distances(add_squared_distances(tree, points).length), expected, atol=0.1 * expected.max())
    assert_allclose(add_squared_distances(tree, 0 * points).length, tree.length)

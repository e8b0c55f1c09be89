"""The half-edge encoding, and the SPR traversal that the search and branch support share."""

import numpy as np
import pytest
from reference import bonsai as reference

import sctrees as sct
from sctrees._base.types import NULL
from sctrees._methods.bonsai.model import half_edge_tree
from sctrees._methods.bonsai.model.euler_tour import EulerTour
from sctrees._methods.bonsai.search import spr_traversal
from sctrees._methods.bonsai.search.regions import build_region_tour

N_LEAVES = 12
N_FEATURES = 16


@pytest.fixture
def leaves():
    rng = np.random.default_rng(0)
    shape = N_LEAVES, N_FEATURES
    return np.stack([rng.normal(size=shape), rng.uniform(0.1, 1, shape)], axis=1).astype(np.float32)


@pytest.fixture
def tour(leaves):
    rng = np.random.default_rng(0)
    n_nodes = 2 * N_LEAVES - 1
    parent = np.full(n_nodes, NULL)
    roots = list(range(N_LEAVES))
    for node in range(N_LEAVES, n_nodes):
        rng.shuffle(roots)
        parent[[roots.pop(), roots.pop()]] = node
        roots.append(node)
    row = np.r_[:N_LEAVES, np.full(N_LEAVES - 1, NULL)]
    return build_region_tour(sct.Tree.from_parents(parent, rng.uniform(0.1, 1, n_nodes), row=row), leaves)


def test_next_half_edge_cycles_within_a_node():
    half_edges = np.arange(8)
    assert half_edge_tree.get_next_half_edge(half_edges).tolist() == [0, 2, 3, 1, 4, 6, 7, 5]
    assert half_edge_tree.get_node(half_edges).tolist() == [0, 0, 0, 0, 1, 1, 1, 1]
    assert half_edges[half_edge_tree.is_leaf(half_edges)].tolist() == [0, 4]


def test_traversal_messages_exclude_the_pruned_leaf(tour, leaves):
    """On every edge, the predicted gain of regrafting a leaf matches the likelihood of the resulting tree."""
    tree = tour.tree
    half_edge = tree.twin[half_edge_tree.get_leaf_half_edge(5)]
    traversal = spr_traversal.allocate_traversal(tree.n_edges, N_FEATURES)
    spr_traversal.start_traversal(tree, traversal, half_edge)
    n_rows = 2
    for leaf in set(range(N_LEAVES)) - {5}:
        target = half_edge_tree.get_leaf_half_edge(leaf)
        row, n_rows = spr_traversal.visit_edge(tree, tour.tour_index, traversal, target, n_rows)
        assert traversal.half_edge[row] == target
    assert n_rows == tree.n_edges - 1  # pruning removes two edges, and one edge has two rows

    pruned_log_likelihoods = []
    for row in range(n_rows):
        gain, lengths, _ = spr_traversal.evaluate_regraft(tree, traversal, row, leaves[5], 0.5, -np.inf)
        moved = half_edge_tree.HalfEdgeTree(*(array.copy() for array in tree))
        half_edge_tree.link_half_edges(moved, *traversal.half_edge[:2], traversal.length[0])
        target = traversal.half_edge[row]
        half_edge_tree.insert_node(moved, half_edge, target, moved.twin[target], lengths)
        rooted = half_edge_tree.build_rooted_tree(moved, EulerTour(moved, tour.workers).upward)
        pruned_log_likelihoods.append(reference.compute_log_likelihood(rooted, leaves[:, 0], leaves[:, 1]) - gain)
    assert np.ptp(pruned_log_likelihoods) < 1e-3


def test_visiting_an_edge_stops_when_the_traversal_is_full(tour):
    tree = tour.tree
    traversal = spr_traversal.allocate_traversal(2, N_FEATURES)
    spr_traversal.start_traversal(tree, traversal, tree.twin[0])
    leaf_edges = half_edge_tree.get_leaf_half_edge(np.arange(1, N_LEAVES))
    for target in np.setdiff1d(leaf_edges, traversal.half_edge):
        assert spr_traversal.visit_edge(tree, tour.tour_index, traversal, target, 2) == (NULL, 2)

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from trees.shapes import compute_cell_distances, compute_node_distances, list_clades, trees

from sctrees import Tree
from sctrees._tree import editing
from sctrees._tree.distances import TargetDistances, find_nearest_leaves

rngs = st.integers(0, 10**6).map(np.random.default_rng)


@given(trees())
def test_leaf_counts_and_depths_match_the_reference(tree):
    assert tree.n_leaves.tolist() == [len(clade) for clade in list_clades(tree)]
    np.testing.assert_allclose(tree.depth, compute_node_distances(tree)[0], atol=1e-12)


@given(trees(), rngs, st.sampled_from([0, 0.4]))
def test_rerooting_moves_only_the_root(tree, rng, fraction):
    node = rng.integers(1, tree.n_nodes)
    offset = fraction * tree.length[node]
    rerooted = editing.reroot_tree(tree, node, offset)
    distances = compute_node_distances(tree)
    np.testing.assert_allclose(compute_cell_distances(rerooted), compute_cell_distances(tree), atol=1e-12)
    expected = np.minimum(distances[node] + offset, distances[tree.parent[node]] + tree.length[node] - offset)
    np.testing.assert_allclose(rerooted.by_row(rerooted.depth, 40), tree.by_row(expected, 40), atol=1e-12)


@given(trees(), rngs)
def test_pruning_keeps_distances_and_depths(tree, rng):
    is_selected = tree.is_leaf & (rng.random(tree.n_nodes) < 0.5)
    is_selected[tree.leaves[0]] = True
    pruned = editing.prune_tree(tree, is_selected)
    rows = np.sort(tree.row[is_selected])
    np.testing.assert_allclose(
        compute_cell_distances(pruned), compute_cell_distances(tree)[np.ix_(rows, rows)], atol=1e-12
    )
    np.testing.assert_allclose(pruned.by_row(pruned.depth, 40)[rows], tree.by_row(tree.depth, 40)[rows])
    assert (pruned.n_children[1:] != 1).all()


@given(trees(), st.booleans())
def test_ladderizing_sorts_siblings_and_keeps_clades(tree, descending):
    ladderized = editing.ladderize_tree(tree, descending=descending)
    assert set(list_clades(ladderized)) == set(list_clades(tree))
    for node in range(ladderized.n_nodes):
        sizes = ladderized.n_leaves[ladderized.parent == node].tolist()
        assert sizes == sorted(sizes, reverse=descending)


@given(trees())
def test_collapsing_zero_branches_keeps_distances(tree):
    collapsed = editing.collapse_zero_branches(tree)
    np.testing.assert_allclose(compute_cell_distances(collapsed), compute_cell_distances(tree), atol=1e-12)
    assert (collapsed.is_leaf | (collapsed.length > 0))[1:].all()


@given(trees(), rngs)
def test_mrca_is_the_last_common_ancestor_in_preorder(tree, rng):
    leaves = rng.choice(tree.leaves, 3)
    ancestors = [node for node, clade in enumerate(list_clades(tree)) if clade >= set(tree.label[leaves])]
    assert editing.find_mrca(tree, leaves) == ancestors[-1]


def test_leaves_attach_along_branches():
    attached = editing.attach_leaves(
        Tree.from_newick("(a:4,b:2);"), np.array([1, 1, -1, 2, 1]), np.array([3, 1, 0, 0, 3.0])
    )
    np.testing.assert_array_equal(attached.by_row(attached.depth, 5), [1, 3, np.nan, 2, 1])
    distances = compute_cell_distances(editing.prune_tree(attached, attached.row >= 0))
    assert distances[0].tolist() == pytest.approx([0, 2, 3, 0])


@given(trees(), rngs)
def test_target_distances_match_the_reference(tree, rng):
    targets = np.unique(rng.choice(tree.leaves, 5))
    expected = compute_node_distances(tree)[np.ix_(tree.leaves, targets)]
    np.testing.assert_allclose(TargetDistances(tree, targets)(tree.leaves), expected, atol=1e-12)


@given(trees(), st.integers(1, 6))
def test_nearest_leaves_are_exact(tree, k):
    k = min(k, len(tree.leaves) - 1)
    distances = compute_node_distances(tree)
    neighbors, neighbor_distances = find_nearest_leaves(tree, k)
    np.testing.assert_allclose(
        neighbor_distances, np.sort(distances[np.ix_(tree.leaves, tree.leaves)])[:, 1 : k + 1], atol=1e-12
    )
    np.testing.assert_allclose(neighbor_distances, distances[tree.leaves[:, None], neighbors], atol=1e-12)
    assert all(len({leaf, *others}) == k + 1 for leaf, others in zip(tree.leaves, neighbors, strict=True))

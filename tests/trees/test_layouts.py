import numpy as np
import pytest
from hypothesis import given
from trees.shapes import build_random_tree, trees

from sctrees import Tree
from sctrees._tree.editing import ladderize_tree
from sctrees._tree.layout import algorithms


def count_crossings(tree, position):
    start = position[tree.parent[1:]] @ [1, 1j]
    end = position[1:] @ [1, 1j]
    sides = [((point - start[:, None]) * (end - start)[:, None].conj()).imag for point in (start, end)]
    straddles = sides[0] * sides[1] < -1e-12
    return (straddles & straddles.T).sum()


@pytest.mark.parametrize("layout", [algorithms.compute_equal_angle_layout, algorithms.compute_equal_daylight_layout])
@given(trees(120))
def test_unrooted_layouts_keep_lengths_and_cross_no_branches(layout, tree):
    position = layout(tree)
    np.testing.assert_allclose(np.hypot(*(position - position[tree.parent])[1:].T), tree.length[1:], atol=1e-9)
    assert count_crossings(tree, position) == 0


def test_a_ladder_is_drawn_straight():
    n = 200
    backbone = np.arange(n)
    tree = ladderize_tree(Tree.from_parents(np.r_[backbone - 1, backbone], np.full(2 * n, 1.0)))
    position = algorithms.compute_equal_daylight_layout(tree)
    assert np.hypot(*position[tree.depth.argmax()]) > 0.7 * n


def test_daylight_is_equal_around_the_root():
    tree = Tree.from_newick("(a:1,b:1,((c:1,d:1):1,(e:1,(f:1,g:1):1):1):2);")

    def compute_gap_range(position):
        angle = np.unwrap(np.angle(position[1:] @ [1, 1j]))
        return np.ptp([angle[1] - angle[0], angle[2:].min() - angle[1], angle[0] + 2 * np.pi - angle[2:].max()])

    assert compute_gap_range(algorithms.compute_equal_daylight_layout(tree)) < 0.05
    assert compute_gap_range(algorithms.compute_equal_angle_layout(tree)) > 0.3


@given(trees())
def test_rooted_layouts_show_depth_and_space_leaves_evenly(tree):
    n_leaves = len(tree.leaves)
    np.testing.assert_array_equal(
        algorithms.compute_dendrogram_layout(tree)[tree.leaves], np.c_[tree.depth[tree.leaves], np.arange(n_leaves)]
    )
    expected = tree.depth[tree.leaves] * np.exp(2j * np.pi * (np.arange(n_leaves) + 0.5) / n_leaves)
    np.testing.assert_allclose(
        algorithms.project_to_circle(algorithms.compute_dendrogram_layout(tree), n_leaves)[tree.leaves] @ [1, 1j],
        expected,
        atol=1e-9,
    )


def test_hyperbolic_projection_preserves_directions_and_the_order_of_distances():
    position = algorithms.compute_equal_angle_layout(build_random_tree(50, 0))
    before = (position - position[7]) @ [1, 1j]
    after = algorithms.project_to_hyperbolic_disk(position, 30, position[7]) @ [1, 1j]
    assert abs(after[7]) == 0
    assert abs(after).max() < 1
    np.testing.assert_allclose(np.angle(after), np.angle(before))
    np.testing.assert_array_equal(np.argsort(abs(after)), np.argsort(abs(before)))


@given(trees())
def test_a_stepped_node_lies_midway_between_its_outer_children(tree):
    y = algorithms.compute_stepped_dendrogram_layout(tree, tree.is_leaf)[:, 1]
    np.testing.assert_array_equal(y[tree.leaves], np.arange(len(tree.leaves)))
    for node in np.flatnonzero(~tree.is_leaf):
        assert y[node] == y[tree.parent == node][[0, -1]].mean()


def test_an_internal_node_can_have_its_own_row():
    tree = Tree.from_newick("(((a)b,c,d,e)f,g)h;")
    y = algorithms.compute_stepped_dendrogram_layout(tree, tree.label != "h")[:, 1]
    assert dict(zip(tree.label, y, strict=True)) == {"b": 0, "a": 1, "c": 2, "f": 3, "d": 4, "e": 5, "g": 6, "h": 4.5}

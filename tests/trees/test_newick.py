from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from trees.shapes import build_random_tree, compute_cell_distances, trees

from sctrees import Tree
from sctrees._base.errors import InputError

SPECIAL_LABELS = ["a b", " a ", "it's", "''", '"x"', "a,b", "a:b", "(a)", "[b]", "é;ß", "a_b", "1e5", "a\nb", "\t", ""]


@given(trees(), st.data())
def test_round_trip_is_exact(tree, data):
    def draw_per_node(values):
        return data.draw(st.lists(values, min_size=tree.n_nodes, max_size=tree.n_nodes))

    label = np.array(draw_per_node(st.sampled_from(SPECIAL_LABELS) | st.text(max_size=4)), object)
    length = np.r_[0, draw_per_node(st.floats(0, 1e300))[1:]]
    parsed = Tree.from_newick(replace(tree, label=label, length=length).to_newick())
    assert parsed.parent.tolist() == tree.parent.tolist()
    assert parsed.length.tolist() == length.tolist()
    assert parsed.label.tolist() == label.tolist()


def test_an_independent_parser_agrees(yardstick):
    tree = build_random_tree(60, 0)
    n_leaves = len(tree.leaves)
    parent, length = yardstick.read_newick(tree.to_newick(), [f"c{i}" for i in range(n_leaves)])
    np.testing.assert_allclose(
        yardstick.path_lengths(parent, length, np.arange(n_leaves), n_leaves), compute_cell_distances(tree), atol=1e-6
    )


@pytest.mark.parametrize(
    ("text", "labels", "lengths"),
    [
        ("(a,b)r;", ["r", "a", "b"], [0, 1, 1]),
        ("(a:2,b)", ["", "a", "b"], [0, 2, 0]),
        ("(,);", ["", "", ""], [0, 1, 1]),
        ("[&R] (\r\n a [x,(y)] : 1e-2 ,\n 'b''s':[&rate=1]3 )95:7 ;\n", ["95", "a", "b's"], [0, 0.01, 3]),
        ('(T cell:1,"B, naive":2);', ["", "T cell", "B, naive"], [0, 1, 2]),
        ("(a_1:1,5'UTR:1);", ["", "a_1", "5'UTR"], [0, 1, 1]),
        ("a;", ["a"], [0]),
    ],
)
def test_dialects_are_parsed(text, labels, lengths):
    tree = Tree.from_newick(text)
    assert (tree.label.tolist(), tree.length.tolist()) == (labels, lengths)


@pytest.mark.parametrize(
    "text",
    ["", "((a,b);", "(a,b));", "(a,(b,c", "(a:x,b);", "(a:nan,b);", "('a,b);", "(a,b);(c,d);", "(a,b)(c);", "a,b;"],
)
def test_invalid_newick_raises(text):
    with pytest.raises(InputError, match="Newick tree"):
        Tree.from_newick(text)


@pytest.mark.parametrize("parent", [[], [0, 0], [-1, -1], [-1, 5], [-1, 2, 1]])
def test_invalid_parent_array_raises(parent):
    with pytest.raises(InputError, match="`parent`"):
        Tree.from_parents(parent, np.ones(len(parent)))

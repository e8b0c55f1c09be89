import re

import anndata
import numpy as np
import pytest
from trees.shapes import (
    build_random_tree,
    compute_cell_distances,
    compute_node_distances,
    create_adata,
    create_clone_adata,
    create_trajectory_adata,
    create_tree_adata,
    list_clades,
)

import sctrees as sct
from sctrees._base.errors import ExcludedDataWarning, InputError, NotFoundError, SctreesError, SctreesWarning

NEWICK = "((a:1,b:2)95:1,(c:1,(d:1,e:3):1):2);"


def get_leaf_order(adata):
    tree = sct.get.tree(adata)
    return "".join(tree.label[tree.leaves])


@pytest.mark.parametrize("form", ["text", "tree", "path", "name"])
def test_imported_tree_is_matched_by_name(form, tmp_path):
    path = tmp_path / "my tree (1).nwk"
    path.write_text(NEWICK, encoding="utf-8-sig")
    adata = create_adata("edxba")
    with pytest.warns(ExcludedDataWarning, match="1 of 5 cells are not on the tree.*'x'"):
        sct.tl.store_tree(
            adata, {"text": NEWICK, "tree": sct.Tree.from_newick(NEWICK), "path": path, "name": str(path)}[form]
        )
    np.testing.assert_array_equal(adata.obs["tree_pseudotime"], [6, 4, np.nan, 3, 2])
    assert compute_cell_distances(sct.get.tree(adata, "tree"))[0].tolist() == pytest.approx([0, 4, 9, 8])


def test_a_cell_may_be_an_ancestor_but_a_bootstrap_value_is_not_a_cell():
    adata = create_adata(["a", "b", "c", "stem", "100"])
    sct.tl.store_tree(adata, "(((a:1,b:1)stem:2,c:1)100:1,100:7);")
    assert adata.obs["tree_pseudotime"].tolist() == [4, 4, 2, 3, 7]


def test_groupby_matches_labels_to_groups():
    adata = create_adata("wxyz", clone=["B", "A", "B", "C"])
    sct.tl.store_tree(adata, "((B:2,C:3)A:1,unseen:1);", groupby="clone")
    assert adata.obs["tree_pseudotime"].tolist() == [3, 1, 3, 4]


def test_negative_lengths_become_zero():
    with pytest.warns(SctreesWarning, match="negative"):
        assert create_tree_adata("(a:-0.1,b:1);").obs["bonsai_pseudotime"].tolist() == [0, 1]


@pytest.mark.filterwarnings("ignore:.*names are not unique")
@pytest.mark.parametrize(
    ("names", "tree", "message"),
    [
        ("ab", "(x,y);", "No leaf"),
        ("ab", "(a,a,b);", "more than once"),
        ("aab", "(a,b);", "more than once"),
        ("ab", "(a,b", "not a Newick tree"),
        ("ab", "absent.nwk", "absent.nwk"),
        ("ab", 3, "must be a Tree"),
    ],
)
def test_invalid_trees_raise_and_store_nothing(names, tree, message):
    adata = create_adata(names)
    with pytest.raises((SctreesError, FileNotFoundError), match=message):
        sct.tl.store_tree(adata, tree)
    assert not adata.uns


def test_node_indices_are_not_applied_to_another_tree():
    concatenated = anndata.concat([create_tree_adata("(a,b);"), create_tree_adata("(c,(d,e));")], uns_merge="first")
    with pytest.raises(InputError, match="3 cells belong to another tree"):
        sct.get.tree(concatenated)


@pytest.mark.parametrize(
    "create",
    [
        lambda: create_tree_adata(build_random_tree(50, 0, 0.2)),
        lambda: create_clone_adata()[:39].copy(),
        create_trajectory_adata,
    ],
)
def test_pseudotime_follows_the_root(create):
    adata = create()
    distances = compute_cell_distances(sct.get.tree(adata))
    for row in np.random.default_rng(0).permutation(adata.n_obs)[:25]:
        sct.tl.reroot(adata, adata.obs_names[row])
        tree = sct.get.tree(adata)
        np.testing.assert_allclose(adata.obs["bonsai_pseudotime"], distances[row], atol=1e-9)
        np.testing.assert_allclose(tree.by_row(tree.depth, adata.n_obs), distances[row], atol=1e-9)
        np.testing.assert_allclose(compute_cell_distances(tree), distances, atol=1e-9)
        assert tree.n_nodes < 3 * adata.n_obs


@pytest.mark.parametrize("create", [lambda: create_tree_adata(build_random_tree(50, 0)), create_trajectory_adata])
@pytest.mark.parametrize("size", [2, 5, 8])
def test_rerooting_at_a_group_minimizes_its_summed_distance(create, size):
    adata = create()
    group = np.random.default_rng(size).permutation(adata.n_obs) < size
    tree = sct.get.tree(adata)
    min_sum = compute_node_distances(tree)[tree.node_of_rows(adata.n_obs)[group]].sum(axis=0).min()
    sct.tl.reroot(adata, group)
    assert adata.obs["bonsai_pseudotime"][group].sum() == pytest.approx(min_sum)


def test_rerooting_at_a_label_an_index_and_in_a_subset():
    rerooted = sct.tl.reroot(create_clone_adata(), "C", copy=True)
    assert rerooted.obs["bonsai_pseudotime"].iloc[[0, 20, 32, 38]].tolist() == [2, 5, 0, 3]
    adata = create_tree_adata(NEWICK)
    assert sct.tl.reroot(adata, 1, copy=True).obs["bonsai_pseudotime"].tolist() == [1, 2, 4, 5, 7]
    subset = sct.tl.reroot(adata[["e", "a"]], "e", copy=True)
    assert subset.obs["bonsai_pseudotime"].tolist() == [0, 8]
    assert subset.obsm["X_bonsai"][0].tolist() == [0, 0]
    assert adata.obs["bonsai_pseudotime"].tolist() == [2, 3, 3, 4, 6]


def test_vertices_and_branches_follow_the_root():
    adata = create_trajectory_adata()
    for root in ("c10", "T3", "c20", "c21", "F1"):
        sct.tl.reroot(adata, root)
        tree = sct.Tree.from_newick(adata.uns["bonsai"]["newick"])
        vertices = adata.uns["bonsai"]["vertices"]
        node = adata.obs["bonsai_node"].to_numpy(int)
        fraction = adata.obs["bonsai_offset"].to_numpy() / np.maximum(tree.length[node], 1e-12)
        points = vertices[node] + fraction[:, None] * (vertices[tree.parent[node]] - vertices[node])
        np.testing.assert_allclose(points, adata.obsm["X_line"], atol=1e-9)
    assert set(adata.obs["bonsai_branch"]) == {"T0", "T1", "T2", "T3", "F1", "F2"}


def test_support_stays_with_its_bipartition():
    def get_support_by_bipartition(adata):
        tree = sct.get.tree(adata)
        values = adata.uns["bonsai"]["support"][tree.origin]
        clades = list_clades(tree)
        return {
            frozenset({clade, clades[0] - clade}): value
            for clade, value in zip(clades, values, strict=True)
            if 1 < len(clade) < adata.n_obs - 1
        }

    adata = create_tree_adata("(((a,b),(c,d)),(e,(f,g)),h);")
    adata.uns["bonsai"]["support"] = np.where(sct.get.tree(adata).is_leaf, np.nan, np.linspace(0, 1, 14))
    before = get_support_by_bipartition(adata)
    assert len(before) == 5
    for edit_tree in (
        lambda: sct.tl.reroot(adata, "c"),
        lambda: sct.tl.ladderize(adata),
        lambda: sct.tl.reroot(adata, "g"),
    ):
        edit_tree()
        assert get_support_by_bipartition(adata) == before


def test_ladderizing_and_flipping_change_only_the_order():
    adata = create_tree_adata(NEWICK)
    sct.tl.ladderize(adata, descending=True)
    assert get_leaf_order(adata) == "edcba"
    sct.tl.flip(adata, ["c", "e"])
    assert get_leaf_order(adata) == "cedba"
    sct.tl.flip(adata, 0)
    assert get_leaf_order(adata) == "baced"
    assert adata.obs["bonsai_pseudotime"].tolist() == [2, 3, 3, 4, 6]
    with pytest.raises(InputError, match="not a fork"):
        sct.tl.flip(adata, "a")
    with pytest.raises(NotFoundError, match="not a node"):
        sct.tl.reroot(adata, 99)


def test_a_clone_tree_keeps_its_mutations_and_its_root(read_shared):
    def parse_mutations(adata):
        return re.findall(r"(\w+):[\d.]+(\[.*?\])", adata.uns["bnpc"]["newick"])

    adata = read_shared("gawad_all_p1")
    sct.tl.bnpc(adata)
    before = parse_mutations(adata)
    ascending, descending = (
        parse_mutations(sct.tl.ladderize(adata, descending=flag, key="bnpc", copy=True)) for flag in (False, True)
    )
    assert ascending != descending
    assert sorted(ascending) == sorted(descending) == sorted(before)
    with pytest.raises(InputError, match="germline"):
        sct.tl.reroot(adata, "C1", key="bnpc")

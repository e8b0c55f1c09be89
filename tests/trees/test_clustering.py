from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from sklearn.metrics import normalized_mutual_info_score as nmi
from trees.shapes import (
    build_labeled_tree,
    build_random_tree,
    build_star_tree,
    compute_node_distances,
    create_adata,
    create_clone_adata,
    create_tree_adata,
    trees,
)

import sctrees as sct
from sctrees._base.errors import InputError, NotFoundError
from sctrees._tree.clustering import find_successive_cuts, label_clusters


def find_reference_clusters(tree, cuts):
    """Find the first cut on the path from each leaf to the root."""

    def find_cluster_root(node):
        while node and node not in cuts:
            node = tree.parent[node]
        return node

    return np.array([find_cluster_root(leaf) for leaf in tree.leaves])


@given(trees(25))
def test_each_cut_minimizes_the_within_cluster_distances(tree):
    distances = compute_node_distances(tree)[np.ix_(tree.leaves, tree.leaves)]

    def sum_within_distances(cuts):
        clusters = find_reference_clusters(tree, cuts)
        return distances[clusters[:, None] == clusters].sum()

    cuts = find_successive_cuts(tree, 4).tolist()
    assert len(cuts) == 4 or sum_within_distances(cuts) == pytest.approx(0, abs=1e-12)
    for i in range(len(cuts)):
        min_sum = min(sum_within_distances([*cuts[:i], node]) for node in np.flatnonzero(tree.length > 0))
        assert sum_within_distances(cuts[: i + 1]) == pytest.approx(min_sum)
    assert nmi(label_clusters(tree, cuts)[tree.leaves], find_reference_clusters(tree, cuts)) == pytest.approx(1)


@pytest.mark.parametrize("seed", range(6))
def test_nmi_cut_matches_exhaustive_search(seed):
    adata = create_tree_adata(build_random_tree(14, seed))
    adata.obs["label"] = np.random.default_rng(seed).permutation(np.arange(adata.n_obs) % 3)
    sct.tl.cut_tree(adata, match="label")
    tree = sct.get.tree(adata)
    label = adata.obs["label"].to_numpy()[tree.row[tree.leaves]]
    choices = product([False, True], repeat=tree.n_nodes - 1)
    partitions = {
        tuple(pd.factorize(find_reference_clusters(tree, set(1 + np.flatnonzero(is_cut))))[0]) for is_cut in choices
    }
    actual_nmi = nmi(adata.obs["label"], adata.obs["bonsai_cluster"])
    assert actual_nmi == pytest.approx(max(nmi(label, clusters) for clusters in partitions))
    assert actual_nmi == pytest.approx(adata.uns["bonsai_cluster"]["nmi"])


def create_clustered_adata(sizes):
    """Store a tree of star-shaped clades of `sizes`, on long branches. `obs["clade"]` is each cell's clade."""
    rng = np.random.default_rng(0)
    parent = np.r_[-1, np.zeros(len(sizes), int), 1 + np.repeat(np.arange(len(sizes)), sizes)]
    tree = build_labeled_tree(parent, np.r_[0, np.full(len(sizes), 5), rng.uniform(0.5, 1.5, sum(sizes))])
    adata = create_tree_adata(tree)
    adata.obs["clade"] = pd.Categorical(tree.by_row(tree.parent, adata.n_obs).astype(int))
    return adata


@pytest.mark.parametrize("sizes", [[50, 50], [200, 90, 40, 30], [30] * 12])
def test_default_finds_well_separated_clusters(sizes):
    adata = create_clustered_adata(sizes)
    sct.tl.cut_tree(adata)
    assert nmi(adata.obs["clade"], adata.obs["bonsai_cluster"]) == pytest.approx(1)
    assert adata.obs["bonsai_cluster"].value_counts(sort=False).tolist() == sizes


@pytest.mark.parametrize("sizes", [[4, 4, 4], [3] * 6, [3, 9], [5] * 5, [1] * 12])
def test_default_merges_states_that_form_groups(sizes):
    states = create_clustered_adata(sizes)
    adata = create_adata([f"cell{i}" for i in range(10 * states.n_obs)], state=states.obs_names.repeat(10))
    sct.tl.store_tree(adata, sct.get.tree(states), groupby="state")
    sct.tl.cut_tree(adata, key="tree")
    assert nmi(states.obs["clade"].repeat(10), adata.obs["tree_cluster"]) == pytest.approx(1)


@pytest.mark.parametrize("n_cells", [2, 3, 10, 300])
def test_default_does_not_cut_a_star_tree(n_cells):
    assert (
        sct.tl.cut_tree(create_tree_adata(build_star_tree(n_cells)), copy=True).uns["bonsai_cluster"]["n_clusters"] == 1
    )


def test_unlabeled_cells_get_clusters_and_min_cells_merges_outliers():
    adata = create_clustered_adata([40, 30])
    label = adata.obs["clade"].cat.codes.astype(float)
    outlier = label.index[label == 0][0]
    label[outlier] = 1
    label.iloc[-10:] = np.nan
    adata.obs["label"] = label
    sct.tl.cut_tree(adata, match="label")
    assert adata.obs_names[adata.obs["bonsai_cluster"] == "2"].tolist() == [outlier]
    sct.tl.cut_tree(adata, match="label", min_cells=2)
    assert nmi(adata.obs["clade"], adata.obs["bonsai_cluster"]) == pytest.approx(1)


def test_cells_at_distance_zero_share_a_cluster():
    adata = create_clone_adata()
    adata.obs["mixed"] = np.arange(40) % 7
    for options in ({}, {"n_clusters": 4}, {"match": "clone"}, {"match": "mixed"}):
        cluster = sct.tl.cut_tree(adata, **options, copy=True).obs["bonsai_cluster"]
        assert cluster.isna().tolist() == adata.obs["clone"].isna().tolist()
        assert (cluster.groupby(adata.obs["clone"], observed=True).nunique() == 1).all()
        assert cluster.nunique() == 4 or options == {"match": "mixed"}


def test_cuts_are_nested_and_independent_of_the_root():
    adata = create_tree_adata(build_random_tree(200, 1))
    clusterings = [sct.tl.cut_tree(adata, k, copy=True).obs["bonsai_cluster"] for k in (1, 3, 8)]
    for coarse, fine in combinations(clusterings, 2):
        assert (coarse.groupby(fine, observed=True).nunique() == 1).all()
    sct.tl.reroot(adata, "c5")
    assert nmi(sct.tl.cut_tree(adata, 8, copy=True).obs["bonsai_cluster"], clusterings[-1]) == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_clusters": 0}, "`n_clusters` must be"),
        ({"n_clusters": 2.5}, "`n_clusters` must be"),
        ({"n_clusters": 5}, "distinct positions"),
        ({"n_clusters": 2, "match": "clone"}, "Omit `n_clusters`"),
        ({"min_cells": 3}, "only with `match`"),
        ({"match": "absent"}, "not in adata.obs"),
        ({"match": "score"}, "continuous"),
        ({"match": "constant"}, "two labels"),
        ({"key_added": "bonsai"}, "replace a stored tree"),
        ({"key": "sts"}, "'bonsai'"),
    ],
)
def test_invalid_arguments_raise_and_store_nothing(options, message):
    adata = create_clone_adata()
    adata.obs["score"] = np.linspace(0, 1, 40)
    adata.obs["constant"] = "x"
    with pytest.raises((InputError, NotFoundError), match=message):
        sct.tl.cut_tree(adata, **options)
    assert list(adata.uns) == ["bonsai"]

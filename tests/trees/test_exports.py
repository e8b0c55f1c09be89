"""The kNN graph, distortion, pseudobulk and the exports."""

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from hypothesis import given
from scipy.cluster import hierarchy
from scipy.spatial.distance import cdist, squareform
from sklearn.metrics import homogeneity_score
from trees.shapes import (
    build_random_tree,
    compute_cell_distances,
    create_clone_adata,
    create_trajectory_adata,
    create_tree_adata,
    list_clades,
    trees,
)

import sctrees as sct
from sctrees._base.errors import InputError, NotFoundError


@pytest.fixture
def simulated():
    return sct.datasets.counts_on_tree(200, 600)


def test_neighbors_have_path_lengths_and_umap_weights():
    adata = create_tree_adata(build_random_tree(80, 0))
    sct.tl.tree_neighbors(adata, 6)
    distances = compute_cell_distances(sct.get.tree(adata))
    kth_distance = np.sort(distances)[:, 5:6]
    np.testing.assert_allclose(adata.obsp["distances"].toarray(), np.where(distances <= kth_distance, distances, 0))
    weights = adata.obsp["connectivities"].toarray()
    np.testing.assert_array_equal(weights, weights.T)
    np.testing.assert_array_equal(weights > 0, (adata.obsp["distances"] + adata.obsp["distances"].T).toarray() > 0)
    np.testing.assert_allclose(weights[np.arange(adata.n_obs), np.argsort(distances)[:, 1]], 1)


@pytest.mark.needs("igraph")
@pytest.mark.filterwarnings("ignore")
def test_scanpy_runs_on_the_neighbors(simulated):
    sct.tl.tree_neighbors(simulated, 8, key="truth", key_added="along")
    sc.tl.leiden(simulated, neighbors_key="along", flavor="igraph", n_iterations=2)
    assert homogeneity_score(simulated.obs["clade"], simulated.obs["leiden"]) > 0.85
    sc.tl.diffmap(simulated, neighbors_key="along")
    assert np.isfinite(simulated.obsm["X_diffmap"]).all()


def test_identical_cells_are_neighbors_and_excluded_cells_have_none():
    adata = create_clone_adata()
    sct.tl.tree_neighbors(adata, 5)
    weights = adata.obsp["connectivities"].toarray()
    assert (weights[:20, :20] == 1).sum(axis=1).min() >= 4
    assert not weights[:20, 20:].any()
    assert not weights[39].any()


@pytest.mark.parametrize(
    ("create", "power"), [(lambda: create_tree_adata(build_random_tree(50, 0)), 0.5), (create_trajectory_adata, 1)]
)
def test_distortion_matches_the_reference_correlation(create, power):
    adata = create()
    rng = np.random.default_rng(0)
    adata.obsm["data"] = rng.normal(size=(adata.n_obs, 5))
    adata.obsm["X_umap"] = rng.random((adata.n_obs, 2))
    sct.tl.distortion(adata, "X_umap", use_rep="data")
    data, umap = (cdist(adata.obsm[name], adata.obsm[name]) for name in ("data", "X_umap"))
    for column, distances in (("r", compute_cell_distances(sct.get.tree(adata)) ** power), ("r_umap", umap)):
        expected = [np.corrcoef(np.delete(data[i], i), np.delete(distances[i], i))[0, 1] for i in range(adata.n_obs)]
        np.testing.assert_allclose(adata.obs[f"bonsai_distortion_{column}"], expected, atol=1e-6)


def test_the_true_tree_distorts_less_than_a_2d_embedding(simulated):
    simulated.obsm["X_flat"] = sc.pp.pca(simulated.layers["true_log_fold_change"], 2)
    sct.tl.distortion(simulated, key="truth", n_references=100)
    result = simulated.uns["truth_distortion"]
    assert list(result["names"]) == ["truth", "X_flat"]
    assert result["median"][0] > max(0.85, result["median"][1])
    legend = sct.pl.distortion(simulated, key="truth_distortion", show=False).get_legend()
    assert legend.get_texts()[1].get_text() == f"flat, median {result['median'][1]:.2f}"


def test_a_principal_tree_is_compared_with_its_input_points():
    adata = create_trajectory_adata()
    adata.obsm["X_bonsai_input"] = adata.obsm["X_line"]
    sct.tl.distortion(adata)
    assert list(adata.uns["bonsai_distortion"]["names"]) == ["bonsai", "X_line"]
    np.testing.assert_allclose(adata.obs["bonsai_distortion_r_line"], 1)


def test_pseudobulk_sums_recovered_counts_by_cluster_and_sample(simulated):
    simulated.obs["donor"] = np.array(["x", "y"])[np.arange(200) % 2]
    sct.tl.cut_tree(simulated, 3, key="truth")
    grouped = simulated.to_df().groupby([simulated.obs[name] for name in ("truth_cluster", "donor")], observed=True)
    expected_sums = grouped.sum().to_numpy()
    expected_sizes = grouped.size().tolist()
    sc.pp.normalize_total(simulated)
    sc.pp.log1p(simulated)
    bulk = sct.get.pseudobulk(simulated, groupby="donor", key="truth")
    np.testing.assert_array_equal(bulk.X, expected_sums)
    assert bulk.obs["n_cells"].tolist() == expected_sizes
    assert bulk.obs_names[:3].tolist() == ["0_x", "0_y", "1_x"]


def test_pseudobulk_of_nested_clades(simulated):
    tree = sct.get.tree(simulated, "truth")
    bulk = sct.get.pseudobulk(simulated, {"all": 0, "left": 1, "one": "cell7"}, key="truth")
    for name, members in (("all", simulated.obs_names), ("left", list(list_clades(tree)[1])), ("one", ["cell7"])):
        np.testing.assert_array_equal(bulk[name].X[0], simulated[members].X.toarray().sum(axis=0))
    with pytest.raises(NotFoundError, match="cut_tree"):
        sct.get.pseudobulk(simulated, key="truth")


@given(trees())
def test_linkage_keeps_clades_and_their_order(tree):
    adata = create_tree_adata(tree)
    merges = sct.get.linkage(adata)
    assert hierarchy.is_valid_linkage(merges)
    assert hierarchy.is_monotonic(merges)
    assert hierarchy.leaves_list(merges).tolist() == tree.row[tree.leaves].tolist()
    clusters = {frozenset(adata.obs_names[node.pre_order()]) for node in hierarchy.to_tree(merges, rd=True)[1]}
    assert clusters >= set(list_clades(tree))


def test_linkage_of_an_ultrametric_tree_keeps_distances():
    adata = create_tree_adata("((a:1,d:1):2,(b:2,c:2,e:2):1);")
    heights = squareform(hierarchy.cophenet(sct.get.linkage(adata)))
    np.testing.assert_allclose(2 * heights, compute_cell_distances(sct.get.tree(adata)))
    with pytest.raises(InputError, match="1 are not on the tree"):
        sct.get.linkage(create_clone_adata())


@pytest.mark.needs("treedata", "pycea")
@pytest.mark.filterwarnings("ignore")
def test_pycea_measures_and_draws_the_treedata(tmp_path):
    import pycea
    import treedata

    adata = create_tree_adata("((node1:1,'a b':2):1,(c:1,(d:1,e:3):1):2);")
    adata.obs["kind"] = pd.Categorical(list("xyxyx"))
    sct.get.treedata(adata).write_h5td(tmp_path / "tree.h5td")
    data = treedata.read_h5td(tmp_path / "tree.h5td")
    pycea.tl.tree_distance(data, metric="path")
    np.testing.assert_allclose(data.obsp["tree_distances"], compute_cell_distances(sct.get.tree(adata)))
    assert pycea.pl.tree(data, keys="kind").has_data()

"""A reader recomputes or refuses a result whose input has changed, and accepts edits that change no value."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import sctrees as sct
from sctrees._adata.inputs.annotations import validate_single_run
from sctrees._adata.methods.bonsai.sources import InputOptions, select_source
from sctrees._adata.methods.bonsai.tree_features import compute_tree_features, validate_tree_input
from sctrees._base.errors import OutdatedResultError
from sctrees._base.parallel import Workers

pytestmark = pytest.mark.filterwarnings("ignore::anndata.ImplicitModificationWarning")


def shuffle_and_rename(adata):
    rng = np.random.default_rng(0)
    adata = adata[rng.permutation(adata.n_obs), rng.permutation(adata.n_vars)].copy()
    adata.obs_names = [f"cell{index}" for index in range(adata.n_obs)]  # the old names, on other cells and genes
    adata.var_names = [f"gene{index}" for index in range(adata.n_vars)]
    return adata


def normalize(adata):
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    return adata


def move_to_raw(adata):
    adata.raw = normalize(adata)
    adata = adata[:, :50].copy()
    sc.pp.scale(adata, zero_center=False)
    return adata


def change_one_count(adata):
    adata.X.data[1000] += 1


def reverse_rows(adata):
    adata.X = adata.X[::-1].copy()


def reverse_columns(adata):
    adata.X = adata.X[:, ::-1].copy()


def double_counts(adata):
    adata.X = adata.X * 2


HARMLESS_EDITS = [
    shuffle_and_rename,
    normalize,
    move_to_raw,
    lambda adata: adata[::3, 100:],
    lambda adata: normalize(adata)[::-2, ::2],
    lambda adata: anndata.concat([adata[50:], adata[:50]], merge="same", uns_merge="first"),
]


@pytest.mark.parametrize("edit", HARMLESS_EDITS)
def test_edits_of_the_same_counts_are_accepted(adata, edit, tmp_path):
    edit(adata).copy().write_h5ad(tmp_path / "edited.h5ad")
    edited = anndata.read_h5ad(tmp_path / "edited.h5ad")
    assert "bonsai_checksums" in edited.obsm
    validate_tree_input(edited, "bonsai", Workers(1))


@pytest.mark.parametrize("edit", HARMLESS_EDITS)
@pytest.mark.parametrize("change", [reverse_rows, reverse_columns])
def test_changed_counts_are_refused_after_any_edit(adata, change, edit):
    change(adata)
    with pytest.raises(OutdatedResultError, match=r"have changed since.*tl\.bonsai"):
        validate_tree_input(edit(adata), "bonsai", Workers(1))


@pytest.mark.parametrize("change", [change_one_count, double_counts])
def test_every_reader_of_the_counts_refuses(adata, counts, change):
    change(adata)
    for read in (
        sct.tl.support,
        sct.tl.distortion,
        lambda adata: sct.tl.markers(adata, "clade"),
        lambda adata: sct.get.posteriors(adata, ["gene0"]),
        lambda adata: sct.tl.place(counts, adata),
    ):
        with pytest.raises(OutdatedResultError):
            read(adata)
    assert len(sct.get.tree(adata).leaves) == adata.n_obs
    adata.layers["other"] = adata.X
    sct.tl.markers(adata, "clade", layer="other")


@pytest.mark.parametrize("options", [{"use_rep": "X"}, {"use_rep": "X_pca"}, {"error_layer": "error"}])
def test_changed_values_are_refused(options):
    values = np.random.default_rng(0).normal(size=(30, 8))
    adata = anndata.AnnData(values, obsm={"X_pca": values.copy()}, layers={"error": np.full_like(values, 0.1)})
    sct.tl.bonsai(adata, **options)
    compute_tree_features(shuffle_and_rename(adata)[:20], "bonsai", InputOptions(), Workers(1))
    changed = adata.obsm["X_pca"] if options.get("use_rep") == "X_pca" else adata.X
    (adata.layers["error"] if "error_layer" in options else changed)[3, 4] += 0.01
    with pytest.raises(OutdatedResultError, match="1 of 30"):
        compute_tree_features(adata, "bonsai", InputOptions(), Workers(1))


def test_renamed_and_reordered_genes_keep_their_own_variances(adata):
    adata.var["variance"] = pd.Series(adata.uns["bonsai"]["feature_variance"], adata.uns["bonsai"]["features"])
    edited = shuffle_and_rename(adata)
    features = compute_tree_features(edited, "bonsai", InputOptions(), Workers(1))
    assert_array_equal(features.variance, edited.var["variance"][features.names])
    assert_array_equal(features.variance, adata.uns["bonsai"]["feature_variance"])


def test_support_does_not_depend_on_the_names_or_order_of_the_genes(adata):
    edited = adata[:, ::-1].copy()
    edited.var_names = adata.var_names
    for target in (adata, edited):
        sct.tl.support(target, n_replicates=2)
    assert_array_equal(edited.uns["bonsai"]["support"], adata.uns["bonsai"]["support"])


def test_genes_without_identifiers_may_be_renamed_but_not_also_reordered(adata):
    del adata.varm["bonsai_feature_ids"], adata.obsm["bonsai_checksums"]  # as in format 1
    adata.var_names = "id_" + adata.var_names
    features = compute_tree_features(adata, "bonsai", InputOptions(), Workers(1))
    assert_allclose(features.variance, adata.uns["bonsai"]["feature_variance"])
    with pytest.raises(OutdatedResultError, match="renamed and reordered"):
        compute_tree_features(adata[:, ::-1], "bonsai", InputOptions(), Workers(1))


def test_sanity_is_used_only_while_the_counts_are_the_same(counts):
    sct.pp.sanity(counts)
    normalized = normalize(shuffle_and_rename(counts))
    sct.tl.bonsai(normalized, model="paper")
    assert normalized.uns["bonsai"]["input_kind"] == "sanity"
    features = compute_tree_features(normalized, "bonsai", InputOptions(), Workers(1))
    assert list(features.names) == list(normalized.uns["bonsai"]["features"])

    reverse_rows(normalized)
    with pytest.raises(OutdatedResultError):
        validate_tree_input(normalized, "bonsai", Workers(1))
    with pytest.raises(OutdatedResultError):
        validate_tree_input(sct.pp.sanity(normalized, copy=True), "bonsai", Workers(1))
    expected = sct.tl.bonsai(anndata.AnnData(normalized.X), model="paper", copy=True)
    sct.tl.bonsai(normalized, model="paper")
    assert_array_equal(normalized.obs["bonsai_pseudotime"], expected.obs["bonsai_pseudotime"])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_sanity_is_not_used_after_its_batches_change(counts):
    counts.obs["batch"] = ["a", "b"] * 50
    sct.pp.sanity(counts, batch_key="batch")
    assert select_source(counts, InputOptions(), Workers(1)).kind == "sanity"
    counts.obs["batch"] = ["a", "a", "b", "b"] * 25
    assert select_source(counts, InputOptions(), Workers(1)).kind == "counts"


def test_markers_are_refused_once_their_groups_change(adata):
    sct.tl.cut_tree(adata, 4)
    sct.tl.markers(adata, "bonsai_cluster")
    expected = sct.get.markers(adata, "3")
    sct.tl.reroot(adata, "cell5")
    edited = shuffle_and_rename(adata)[:60].copy()
    edited.obs["bonsai_cluster"] = edited.obs["bonsai_cluster"].cat.rename_categories({"0": "T cells"})
    pd.testing.assert_frame_equal(sct.get.markers(edited, "3"), expected)

    edited.obs["bonsai_cluster"] = edited.obs["bonsai_cluster"].cat.rename_categories({"1": "2", "2": "1"})
    sct.tl.cut_tree(adata, 8)
    for changed in (adata, edited):
        with pytest.raises(OutdatedResultError, match=r"obs\['bonsai_cluster'\].*tl\.markers"):
            sct.get.markers(changed, "3")


def test_markers_of_one_group_are_refused_once_its_column_changes(adata):
    sct.tl.cut_tree(adata, 4)
    sct.tl.markers(adata, {"bonsai_cluster": "3"})
    sct.tl.markers(adata, adata.obs["bonsai_cluster"][::-1], key_added="of_series")
    assert len(sct.get.markers(adata, n_genes=1, key="of_series")) == 4
    sct.tl.cut_tree(adata, 8)
    for key in ("markers", "of_series"):
        with pytest.raises(OutdatedResultError):
            sct.get.markers(adata, key=key)


def test_a_new_tree_outdates_the_results_of_the_old_one(adata):
    sct.tl.cut_tree(adata, 4)
    sct.tl.markers(adata, "clade")
    sct.tl.bonsai(adata, n_jobs=1)
    assert "bonsai_cluster" in adata.obs  # the same tree

    sct.tl.cut_tree(adata, 3, key_added="mine")
    with pytest.warns(UserWarning, match="'mine' was computed from the previous 'bonsai'"):
        sct.tl.bonsai(adata, mask_var=np.arange(adata.n_vars) < 200)
    assert "bonsai_cluster" not in {*adata.obs, *adata.uns}
    assert "mine" in adata.obs
    with pytest.raises(OutdatedResultError, match=r"uns\['bonsai'\]"):
        sct.get.markers(adata)


def test_edited_clusters_of_an_old_tree_are_renamed(adata):
    sct.tl.cut_tree(adata, 4)
    subset = adata[:50].copy()
    with pytest.warns(UserWarning, match="previous_bonsai_cluster"):
        sct.tl.bonsai(subset)
    assert "bonsai_cluster" not in subset.obs
    assert list(subset.obs["previous_bonsai_cluster"]) == list(adata.obs["bonsai_cluster"][:50])


def test_concatenated_runs_are_not_pooled():
    runs = [sct.tl.wishbone(sct.datasets.bifurcation(150, rng=rng), {"early": True}, copy=True) for rng in (0, 1)]
    merged = anndata.concat(runs, label="replicate", index_unique="-", uns_merge="first")
    for read in (
        sct.pl.wishbone,
        sct.get.component_genes,
        sct.tl.fate_probabilities,
        lambda adata: sct.get.trends(adata, "marker0", "wishbone_pseudotime"),
    ):
        with pytest.raises(ValueError, match="2 separate runs"):
            read(merged)
    sct.tl.align_replicates(merged, "replicate")
    validate_single_run(merged, "wishbone_pseudotime", within="replicate")
    validate_single_run(anndata.concat([runs[0][75:], runs[0][:75]]), "wishbone_pseudotime")


@pytest.mark.parametrize("copy", [False, True])
def test_tree_neighbors_keeps_the_graph_of_another_tool(adata, copy):
    graph = sparse.eye(adata.n_obs, k=1, format="csr")
    adata.obsp = {"connectivities": graph, "distances": 2 * graph}
    adata.uns["neighbors"] = {"params": {"method": "bbknn"}}
    with pytest.warns(UserWarning, match="previous_connectivities"):
        result = sct.tl.tree_neighbors(adata, copy=copy) or adata
    sct.tl.tree_neighbors(result, 5)
    previous = result.uns["previous_neighbors"]
    assert previous["params"] == {"method": "bbknn"}
    assert (result.obsp[previous["distances_key"]] != 2 * graph).nnz == 0
    assert (result.obsp[previous["connectivities_key"]] != graph).nnz == 0
    assert (len(result.obsp), result.obsp["distances"].nnz) == (4, 4 * adata.n_obs)
    assert len(adata.obsp) == (2 if copy else 4)


@pytest.mark.parametrize(("slot", "name"), [("obs", "tree_node"), ("obs", "tree_pseudotime"), ("uns", "tree")])
def test_store_tree_keeps_the_slots_of_the_user(adata, slot, name):
    getattr(adata, slot)[name] = np.arange(adata.n_obs)
    with pytest.raises(ValueError, match=f"would replace {slot}.'{name}'"):
        sct.tl.store_tree(adata, sct.get.tree(adata))
    assert_array_equal(getattr(adata, slot)[name], np.arange(adata.n_obs))
    for _ in range(2):
        sct.tl.store_tree(adata, sct.get.tree(adata), key_added="other")


@pytest.mark.parametrize(
    ("tool", "slot", "name"),
    [
        (sct.tl.cellstates, "obs", "cellstates"),
        (sct.tl.cut_tree, "obs", "bonsai_cluster"),
        (sct.pp.sanity, "layers", "sanity"),
    ],
)
def test_a_slot_of_the_user_is_renamed_but_not_that_of_an_earlier_run(adata, tool, slot, name):
    getattr(adata, slot)[name] = expected = np.full(adata.shape if slot == "layers" else adata.n_obs, 7)
    with pytest.warns(UserWarning, match=f"previous_{name}"):
        tool(adata)
    tool(adata)
    assert_array_equal(getattr(adata, slot)[f"previous_{name}"], expected)
    assert f"previous2_{name}" not in getattr(adata, slot)


def test_concatenated_states_are_not_pooled_but_can_be_found_again(adata):
    merged = anndata.concat([sct.tl.cellstates(half, copy=True) for half in (adata[:50], adata[50:])])
    merged.uns["bonsai"] = adata.uns["bonsai"]
    for read in (sct.tl.bonsai_states, lambda adata: sct.tl.markers(adata, "cellstates")):
        with pytest.raises(ValueError, match="2 separate runs"):
            read(merged)
    sct.tl.cellstates(merged)
    assert "previous_cellstates" not in merged.obs


def test_an_entry_of_the_user_is_renamed(adata):
    adata.uns["markers"] = {"B": ["CD79A"]}
    with pytest.warns(UserWarning, match="previous_markers"):
        sct.tl.markers(adata, "clade")
    assert adata.uns["previous_markers"] == {"B": ["CD79A"]}


@pytest.fixture(scope="module")
def trajectory():
    return sct.tl.wishbone(sct.datasets.bifurcation(1200), {"early": True}, waypoints=30, copy=True)


def scale_and_clip(adata):
    sc.pp.scale(adata, max_value=1)
    return adata


def scale_subset(adata):
    adata = adata[adata.obs["true_pseudotime"] > 0.5, 1:].copy()
    sc.pp.scale(adata)
    return adata


@pytest.mark.parametrize("edit", [scale_and_clip, scale_subset])
def test_a_trajectory_applies_to_transformed_values_of_the_same_cells_only(trajectory, edit):
    edited = edit(shuffle_and_rename(trajectory))
    sct.get.trends(edited, "gene1")
    edited.X = np.random.default_rng(0).normal(size=edited.shape)
    with pytest.raises(OutdatedResultError, match=r"values in adata\.X.*tl\.wishbone"):
        sct.get.trends(edited, "gene1")
    edited.layers["other"] = edited.X
    sct.get.trends(edited, "gene1", layer="other")
    sct.get.component_genes(edited, layer="other")


def test_an_edit_of_some_cells_outdates_a_trajectory(trajectory):
    edited = trajectory.copy()
    edited.X[:20] += 1
    for read in (sct.tl.test_trends, sct.pl.trend_heatmap, sct.pl.wishbone):
        with pytest.raises(OutdatedResultError):
            read(edited)


def test_markers_outlast_their_counts_but_not_other_counts(adata):
    sct.tl.cut_tree(adata, 4)
    sct.tl.markers(adata, "clade")
    scaled = normalize(adata.copy())
    sc.pp.scale(scaled, zero_center=False)
    pd.testing.assert_frame_equal(sct.get.markers(scaled), sct.get.markers(adata))
    change_one_count(adata)
    for read in (sct.get.markers, sct.get.pseudobulk, lambda adata: sct.tl.bonsai_states(adata, "bonsai_cluster")):
        with pytest.raises(OutdatedResultError, match="counts of adata have changed"):
            read(adata)


@pytest.mark.filterwarnings("ignore:BnpC did not converge")
def test_clones_are_refused_once_the_calls_change():
    adata = sct.datasets.clones(60, 24, 3)
    sct.tl.bnpc(adata, n_chains=1, n_steps=10)
    adata.X = np.where(adata.X == 3, np.nan, np.nan_to_num(adata.X, nan=3))
    sct.get.clone_fractions(adata)
    adata.X[:, :3] = 2
    with pytest.raises(OutdatedResultError, match=r"tl\.bnpc"):
        sct.pl.genotypes(adata)


@pytest.mark.needs("gpflow")
@pytest.mark.parametrize("likelihood", ["negative_binomial", "gaussian"])
def test_bgp_reads_the_values_that_it_was_fitted_to(likelihood):
    adata = sct.datasets.branching_genes(60, (0.1, 0.5, 2))
    if is_counts := likelihood == "negative_binomial":
        rng = np.random.default_rng(0)
        rates = np.c_[3 * np.exp(adata.X.clip(-2, 2)), np.ones((60, 30))]
        adata = anndata.AnnData(rng.poisson(rates).astype(np.float32), adata.obs)
    gene = adata.var_names[0]
    sct.tl.bgp(adata, "pseudotime", "branch", mask_var=[gene], times=2, inducing=5)
    expected = sct.get.bgp_assignments(adata, gene)
    if is_counts:
        pd.testing.assert_frame_equal(sct.get.bgp_assignments(normalize(adata), gene), expected)
    sc.pp.scale(adata)
    with pytest.raises(ValueError, match="needs UMI counts" if is_counts else "have changed since"):
        sct.get.bgp_assignments(adata, gene)

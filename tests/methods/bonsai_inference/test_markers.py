"""Marker genes: the table and the plot."""

import numpy as np
import pytest
import scanpy as sc
from anndata import AnnData, concat, read_h5ad
from matplotlib import pyplot as plt
from numpy.testing import assert_allclose
from reference.posteriors import compute_joint_posterior, compute_marker_score
from scipy import sparse
from scipy.stats import mannwhitneyu

import sctrees as sct
from sctrees._adata.methods.bonsai import marker_table

KNOWN_MARKERS = {
    "pbmc3k": {
        "B": {"CD79A", "MS4A1"},
        "CD14+ Mono": {"LYZ", "S100A9"},
        "FCGR3A+ Mono": {"FCGR3A"},
        "NK": {"GNLY"},
        "Platelet": {"PPBP"},
    },
    "baron_pancreas": {"beta": {"INS"}, "alpha": {"GCG"}, "delta": {"SST"}, "gamma": {"PPY"}},
}


def store_star_tree(adata):
    adata.obs_names = [f"c{i}" for i in range(adata.n_obs)]
    sct.tl.store_tree(adata, f"({','.join(adata.obs_names)});", key_added="bonsai")
    return adata


@pytest.fixture
def simulated():
    adata = sct.datasets.counts_on_tree(150, 120, depth=300)
    sct.tl.store_tree(adata, sct.get.tree(adata, "truth"), key_added="bonsai")
    return adata


@pytest.fixture(scope="module")
def treated():
    """Two types in two conditions. Gene 0 is eightfold induced, and gene 1 marks type "a", which treatment enriches."""
    rng = np.random.default_rng(0)
    is_treated = np.arange(400) >= 200
    is_a = rng.random(400) < np.where(is_treated, 0.7, 0.3)
    rate = np.exp(rng.normal(1, 0.7, (2, 150)))[is_a.astype(int)]
    rate[:, 0] = np.where(is_treated, 4, 0.5)
    rate[:, 1] = np.where(is_a, 8, 1)
    rate[:, 2:] *= 600 / rate[:, 2:].sum(axis=1, keepdims=True)
    obs = {"condition": np.where(is_treated, "treated", "control"), "type": np.where(is_a, "a", "b")}
    return sct.tl.bonsai(AnnData(sparse.csr_array(rng.poisson(rate)), obs), batch_key="condition", copy=True)


@pytest.mark.parametrize("reference", [None, "b"])
def test_matches_the_sum_over_pairs(measured, reference):
    sct.tl.markers(measured, "group", reference)
    tree = sct.get.tree(measured)
    table = sct.get.markers(measured)
    leaf = tree.node_of_rows(measured.n_obs)
    group = measured.obs["group"].to_numpy()
    assert len(table) == (2 if reference else 3) * measured.n_vars
    for row in table.itertuples():
        gene = int(row.gene)
        mean, covariance = compute_joint_posterior(tree, measured.X[:, gene], measured.layers["error"][:, gene])
        members = leaf[group == row.group]
        others = leaf[group == reference if reference else group != row.group]
        assert row.score == pytest.approx(compute_marker_score(mean, np.diag(covariance), members, others), abs=0.005)


@pytest.mark.parametrize("reference", [None, "clade 2"])
@pytest.mark.parametrize("is_counts", [True, False])
def test_columns_match_their_definitions(simulated, reference, is_counts):
    counts = simulated.X.toarray()
    values = counts / counts.sum(axis=1, keepdims=True)
    simulated.layers["values"] = values = values if is_counts else np.sqrt(counts + 0.3 * (counts > 1))
    sct.tl.markers(simulated, "clade", reference, layer=None if is_counts else "values")
    assert (counts == simulated.X.toarray()).all()
    table = sct.get.markers(simulated, "clade 1")
    assert table["rank_score"].is_monotonic_decreasing
    clade = simulated.obs["clade"].to_numpy()
    values = values[:, simulated.var_names.get_indexer(table["gene"])]
    sides = values[clade == "clade 1"], values[clade == reference if reference else clade != "clade 1"]
    test = mannwhitneyu(*sides, use_continuity=False)
    assert_allclose(table["auc"], test.statistic / len(sides[0]) / len(sides[1]), atol=0.02 if is_counts else 1e-5)
    assert_allclose(table["p_value"] ** 0.1, test.pvalue**0.1, atol=0.05)
    assert_allclose(table[["fraction_group", "fraction_reference"]].T, [(side > 0).mean(axis=0) for side in sides])
    mean = np.array([side.mean(axis=0) for side in sides])
    error = np.array([side.std(axis=0, ddof=1) / np.sqrt(len(side)) for side in sides])
    is_expressed = (table[["fraction_group", "fraction_reference"]] > 0.7).all(axis=1).to_numpy()
    assert is_expressed.sum() >= 5
    mean, error = mean[:, is_expressed], error[:, is_expressed]
    mean, error = (np.log(mean), error / mean) if is_counts else (mean, error)
    expected = np.c_[mean[0], mean[0] - mean[1], np.hypot(*error)]
    assert_allclose(table.loc[is_expressed, ["mean", "difference", "error"]], expected, atol=0.02)
    assert_allclose(table["log2_fold_change"], table["difference"] / (np.log(2) if is_counts else np.nan))


def test_missing_and_imprecise_values_do_not_count():
    values = np.repeat([[1.0], [0.0]], 10, axis=0)
    error = np.full((20, 1), 0.01)
    values[:2, 0], error[:2, 0] = [np.nan, -100], [np.inf, 1000]
    adata = store_star_tree(AnnData(values, {"first": np.arange(20) < 10}, layers={"error": error}))
    sct.tl.markers(adata, {"first": True}, error_layer="error")
    assert_allclose(sct.get.markers(adata)[["difference", "auc"]], [[1, 1]], atol=0.01)


def test_a_marker_needs_both_separation_and_effect():
    rate = np.full((200, 4), [1e5, 1e4, 0.1, 0.5])
    rate[:100] *= [1, 1.2, 1, 10]  # gene 1 separates perfectly
    rate[0, 2] = 1000  # gene 2 has the largest fold change
    adata = store_star_tree(AnnData(np.random.default_rng(0).poisson(rate), {"first": np.arange(200) < 100}))
    sct.tl.markers(adata, {"first": True})
    table = sct.get.markers(adata).set_index("gene")
    assert [table[column].idxmax() for column in ("auc", "difference", "rank_score")] == ["1", "2", "3"]


@pytest.mark.parametrize("name", KNOWN_MARKERS)
def test_known_markers_are_among_the_first_ten(read_shared, name):
    adata = store_star_tree(read_shared(name))
    sct.tl.markers(adata, "cell_type")
    for cell_type, genes in KNOWN_MARKERS[name].items():
        table = sct.get.markers(adata, cell_type, n_genes=10)
        assert genes <= set(table["gene"])
        assert table["log2_fold_change"].min() > 1


def test_batch_alignment_keeps_the_effect_of_a_condition(treated):
    groups = [{"condition": condition, "type": "a"} for condition in ("treated", "control")]
    best = sct.get.markers(sct.tl.markers(treated, *groups, copy=True)).iloc[0]
    assert (best["gene"], best["log2_fold_change"]) == ("0", pytest.approx(3, abs=0.5))
    assert best["score"] > 0.9
    cells = sct.get.posteriors(treated, "0")[treated.obs_names].to_df()["0"].groupby(treated.obs["condition"]).mean()
    assert cells["treated"] - cells["control"] == pytest.approx(np.log(8), abs=0.5)


def test_batch_key_compares_within_batches(treated):
    pooled, within = (
        sct.get.markers(sct.tl.markers(treated, {"type": "a"}, batch_key=batch_key, copy=True)).set_index("gene")
        for batch_key in (None, "condition")
    )
    assert pooled.loc["0", "log2_fold_change"] > 0.6
    assert_allclose(within.loc[["0", "1"], "log2_fold_change"], [0, 3], atol=0.3)
    with pytest.raises(ValueError, match="no batch has both"):
        sct.tl.markers(treated, "condition", batch_key="condition", copy=True)


def test_a_tree_of_an_embedding_has_the_markers_of_the_counts(simulated):
    expected = sct.get.markers(sct.tl.markers(simulated, "clade", copy=True))
    sc.pp.normalize_total(simulated)
    sc.pp.log1p(simulated)
    simulated.obsm["X_harmony"] = np.random.default_rng(0).standard_normal((simulated.n_obs, 5))
    sct.tl.bonsai(simulated, use_rep="X_harmony")
    actual = sct.get.markers(sct.tl.markers(simulated, "clade", copy=True))
    assert_allclose(actual["rank_score"], expected["rank_score"], atol=0.02)


@pytest.mark.parametrize("mask_var", [None, ["CD19", "IgG"]])
def test_proteins_are_markers_on_a_tree_of_genes(simulated, mask_var):
    rate = np.where((simulated.obs["clade"] == "clade 1").to_numpy()[:, None], [25_600, 100], 100)
    proteins = AnnData(sparse.csr_matrix(np.random.default_rng(0).poisson(rate)), simulated.obs)
    proteins.var_names = ["CD19", "IgG"]
    features = {"Gene Expression": simulated, "Antibody Capture": proteins}
    adata = concat(features, axis=1, label="feature_types", merge="first", uns_merge="first")
    sct.tl.markers(adata, "clade", mask_var=mask_var)
    table = sct.get.markers(adata, "clade 1").set_index("gene")
    assert table.index[0] == "CD19"
    assert_allclose(table.loc[["CD19", "IgG"], "log2_fold_change"], [8, 0], atol=0.1)
    assert table["score"].iloc[0] > 0.99
    assert np.isfinite(sct.get.posteriors(adata, "CD19").X).all()


def test_only_the_score_is_sampled_on_a_large_tree(simulated, monkeypatch):
    exact = sct.get.markers(sct.tl.markers(simulated, "clade", copy=True))
    monkeypatch.setattr(marker_table, "_MAX_SCORED_CELLS", 100)
    monkeypatch.setattr(marker_table, "_MIN_SCORED_GROUP_CELLS", 1)
    sampled = sct.get.markers(sct.tl.markers(simulated, "clade", copy=True))
    assert sampled.drop(columns="score").equals(exact.drop(columns="score"))
    assert 0 < (sampled["score"] - exact["score"]).abs().mean() < 0.07


def test_scanpy_reads_the_saved_result(simulated, tmp_path):
    simulated.obs["clade"] = simulated.obs["clade"].cat.rename_categories({"clade 1": "T/NK"})
    simulated.X = simulated.X.multiply(simulated.var_names != "gene0").tocsr()
    sct.tl.markers(simulated, "clade")
    simulated.write_h5ad(tmp_path / "markers.h5ad")
    adata = read_h5ad(tmp_path / "markers.h5ad")
    table = sct.get.markers(adata, "T/NK")
    converted = sc.get.rank_genes_groups_df(adata, "T/NK", key="markers")
    assert converted["scores"].is_monotonic_decreasing
    converted = converted[converted["names"].isin(table["gene"])]
    assert list(converted["names"]) == list(table["gene"])
    assert_allclose(converted["logfoldchanges"], table["log2_fold_change"])
    axes = sc.pl.rank_genes_groups_dotplot(adata, key="markers", n_genes=2, dendrogram=False, show=False)
    assert [label.get_text() for label in axes["mainplot_ax"].get_xticklabels()[:2]] == list(table["gene"][:2])
    sc.pl.rank_genes_groups_matrixplot(adata, key="markers", n_genes=2, values_to_plot="logfoldchanges", show=False)
    sc.pl.rank_genes_groups(adata, key="markers", n_genes=2, show=False)


def test_large_groups_and_many_blocks_of_genes():
    adata = sct.datasets.counts_on_tree(700, 300)
    adata.layers["error"] = error = np.random.default_rng(0).uniform(0.2, 2, adata.shape)
    adata.X = np.random.default_rng(0).normal(adata.layers["true_log_fold_change"], error)
    values = adata.X.copy()
    options = {"key": "truth", "error_layer": "error"}
    members = (adata.obs["clade"] == "clade 1").to_numpy() & (np.arange(700) < 150)
    sct.tl.markers(adata, members, **options)
    for row in sct.get.markers(adata).iloc[::60].itertuples():
        cells = sct.get.posteriors(adata, row.gene, **options)[adata.obs_names]
        mean = np.ravel(cells.X)
        variance = np.ravel(cells.layers["error"]) ** 2
        expected = compute_marker_score(mean, variance, np.flatnonzero(members), np.flatnonzero(~members))
        assert row.score == pytest.approx(expected, abs=0.005)
    assert (values == adata.X).all()


def test_two_clades_by_number_or_by_their_cells(measured):
    tree = sct.get.tree(measured)
    nodes = np.flatnonzero(tree.parent == 0)[:2]
    masks = [np.isin(np.arange(40), tree.row[node : node + tree.size[node]]) for node in nodes]
    calls = [tree.origin[nodes], masks, masks[::-1]]
    by_node, by_mask, swapped = (sct.get.markers(sct.tl.markers(measured, *call, copy=True)) for call in calls)
    assert by_node.drop(columns="group").equals(by_mask.drop(columns="group"))
    assert_allclose(swapped.sort_values("gene")["score"], 1 - by_mask.sort_values("gene")["score"], atol=0.01)


def test_identical_cells_without_error_bars_tie():
    adata = AnnData(np.repeat([[0.0, 1, 0], [0, 1, 1], [4, 1, 0], [4, 1, 1]], 5, axis=0), {"high": np.arange(20) >= 10})
    sct.tl.bonsai(adata, use_rep="X")
    sct.tl.markers(adata, {"high": True})
    table = sct.get.markers(adata)
    assert list(table["gene"]) == ["0", "2"]
    assert_allclose(table[["score", "difference"]], [[1, 4], [0.5, 0]], atol=0.01)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("unknown",), KeyError, "`groups='unknown'` is not in adata.obs"),
        (("group", "unknown"), KeyError, "`reference` names 'unknown'"),
        (("bonsai_pseudotime",), ValueError, "continuous"),
        ((0,), ValueError, "No cells are left"),
        (("group", 0), ValueError, "no category with cells"),
    ],
)
def test_invalid_groups_raise(measured, arguments, error, message):
    with pytest.raises(error, match=message):
        sct.tl.markers(measured, *arguments)
    assert "markers" not in measured.uns


def test_the_plot_shows_the_table(measured):
    measured.var_names = ["$x^$", *measured.var_names[1:]]
    sct.tl.markers(measured, "group")
    panels = sct.pl.markers(measured, n_genes=12, show=False)
    panels[0].figure.canvas.draw()
    assert [panel.get_title() for panel in panels] == ["a", "b", "c"]
    table = sct.get.markers(measured, "c")
    ax = sct.pl.markers(measured, "c", n_genes=2, ax=plt.subplots()[1])
    assert_allclose(ax.containers[0].lines[0].get_xdata().astype(float), table["difference"].iloc[[0, 1, -2, -1]])
    assert ax.get_yticklabels()[0].get_text() == table["gene"][0]
    with pytest.raises(ValueError, match="at most 1 can"):
        sct.pl.markers(measured, ax=ax)

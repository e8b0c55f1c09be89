"""Trends, their plots, and the alignment of replicates."""

import anndata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from matplotlib import pyplot as plt
from reference import wishbone as reference
from scipy import sparse

import sctrees as sct
from sctrees._adata.methods.trends import read_trends
from sctrees._base.errors import SctreesError

TIME = "true_pseudotime"


@pytest.fixture
def adata():
    return sct.datasets.bifurcation(1500, 4)


@pytest.mark.parametrize("matrix_type", [np.array, sparse.csr_matrix, sparse.csc_array])
def test_mean_sd_and_derivative_match_the_equations(adata, matrix_type):
    values = adata.X[:, 2].astype(float)
    time = adata.obs[TIME].to_numpy()
    branch = adata.obs["true_branch"]
    adata.X = matrix_type(adata.X)
    table = sct.get.trends(adata, ["marker2", "marker0"], TIME, bandwidth=0.05).query("feature == 'marker2'")
    assert 200 < len(table) < 260
    for row in table[::7].itertuples():
        is_on_branch = branch == row.branch
        before, current, after = (
            reference.compute_trend(values[is_on_branch], time[is_on_branch], row.time + h, 0.05)
            for h in (-1e-5, 0, 1e-5)
        )
        assert (row.mean, row.sd) == pytest.approx(current, abs=5e-4)
        assert row.derivative == pytest.approx((after[0] - before[0]) / 2e-5, abs=5e-3)


def test_any_scale_and_any_labels(adata):
    adata.obs["hours"] = 100 + 48 * adata.obs[TIME]
    adata.obs["state"] = 3 - adata.obs["true_branch"].cat.codes
    expected = sct.get.trends(adata, "marker1", TIME).query("branch == 'left'")
    other = sct.get.trends(adata, "marker1", "hours", "state").query("branch == '2'")
    np.testing.assert_allclose(other["mean"], expected["mean"])
    np.testing.assert_allclose(48 * other["derivative"], expected["derivative"], atol=1e-6)


def test_cells_without_a_time_or_a_branch_are_excluded(adata):
    expected = sct.get.trends(adata[20:], None, TIME)
    adata.obs.loc[adata.obs_names[:10], TIME] = np.nan
    adata.obs.loc[adata.obs_names[10:20], "true_branch"] = np.nan
    pd.testing.assert_frame_equal(sct.get.trends(adata, None, TIME), expected)


def test_there_is_no_trend_across_a_gap(adata):
    table = sct.get.trends(adata[~adata.obs[TIME].between(0.1, 0.3)], "marker0", TIME, bandwidth=0.01)
    assert table["mean"][table["time"].between(0.14, 0.26)].isna().all()
    assert table["mean"][~table["time"].between(0.1, 0.3)].notna().all()


def test_features_come_from_raw_a_layer_or_obs(adata):
    def compute_mean(features, **options):
        return sct.get.trends(adata, features, TIME, **options).query("feature == 'marker3'")["mean"].to_numpy()

    expected = compute_mean(None)
    adata.raw = adata.copy()
    adata.layers["twice"] = 2 * adata.X
    adata.X = np.zeros_like(adata.X)
    np.testing.assert_allclose(
        [compute_mean(None), compute_mean([TIME, "marker3"]), compute_mean(None, layer="twice") / 2], [expected] * 3
    )


@pytest.mark.parametrize("matrix_type", [np.array, sparse.csr_matrix])
def test_raw_counts_do_not_follow_the_library_size(matrix_type):
    depth = np.arange(1, 100)
    counts = np.outer(depth, np.arange(120) % 3)
    adata = AnnData(matrix_type(counts), obs=pd.DataFrame({"t": depth}).rename(index=str))
    np.testing.assert_allclose(sct.get.trends(adata, "2", "t")["mean"], 2 * 50)
    means = sct.get.trends(adata, ["t", "1"], "t").groupby("feature", observed=True)["mean"]
    assert means.min()["t"] < 20
    assert means.min()["1"] == pytest.approx(50)
    np.testing.assert_array_equal(adata.to_df(), counts)


def test_branch_parents_are_inferred_from_time():
    spans = {"tip": (0.6, 1), "stem": (0, 0.3), "short": (0.3, 0.5), "inner": (0.3, 0.6), "other": (0.6, 0.9)}
    time = np.concatenate([np.linspace(*span, 50) for span in spans.values()])
    adata = AnnData(time[:, None], obs=pd.DataFrame({"t": time, "b": np.repeat(list(spans), 50)}).rename(index=str))
    trends = read_trends(adata, None, "t", "b", by_path=True)
    names = trends.paths.names
    parent_by_name = {name: names[p] for name, p in zip(names, trends.paths.parent, strict=True) if p >= 0}
    assert parent_by_name == {"short": "stem", "inner": "stem", "tip": "inner", "other": "inner"}
    assert {name: (path.time[0], path.time[-1]) for name, path in trends.curves["all"].items()} == {
        name: (0, spans[name][1]) for name in ("tip", "short", "other")
    }


def test_sts_tree_determines_branch_parents():
    adata = sct.tl.sts(sct.datasets.bifurcation(300), {"early": True}, copy=True)
    expected = read_trends(adata, None, "sts_pseudotime", "auto").paths
    assert sorted(expected.parent) == [-1, 0, 0]
    adata.obs["shuffled"] = np.random.default_rng(0).random(300)  # times unrelated to the topology
    np.testing.assert_array_equal(read_trends(adata, None, "shuffled", "sts_branch").paths.parent, expected.parent)
    assert len(sct.pl.trend_heatmap(adata, None, "sts_pseudotime", show=False)) == 2


def test_conditions_that_share_no_trunk_do_not_mix(adata):
    adata.obs["condition"] = np.arange(adata.n_obs) % 2
    table = sct.get.trends(adata, "condition", TIME, "condition")
    np.testing.assert_allclose(table["mean"], table["branch"].astype(int), atol=1e-12)


def test_plots_draw_the_table(adata):
    adata.var_names = ["$a^$", "b, c", "é", "flat"]
    adata.X[:, 3] = 0.1
    adata.uns["true_branch_colors"] = ["#000000", "#ff0000", "#0000ff"]
    table = sct.get.trends(adata, "é", TIME)
    panels = sct.pl.trends(adata, None, TIME, cells=True, show=False)
    left = next(line for line in panels[2].lines if line.get_color() == "#ff0000")
    np.testing.assert_allclose(left.get_xydata(), table.query("branch == 'left'")[["time", "mean"]])

    path = read_trends(adata, "é", TIME, "auto", by_path=True, ends="right").curves["all"]["right"]
    scaled = (path.mean[:, 0] - path.mean.min()) / np.ptp(path.mean)
    heatmap = sct.pl.trend_heatmap(adata, None, TIME, arms="right", sort=False, show=False)
    np.testing.assert_allclose(heatmap.collections[0].get_array()[2], scaled, atol=1e-9)
    slopes = sct.pl.trend_heatmap(adata, None, TIME, arms="right", derivative=True, sort=False, ax=plt.subplots()[1])
    expected = path.derivative[:, 0] / np.ptp(path.mean)
    np.testing.assert_allclose(slopes.collections[0].get_array()[2:], [expected, 0 * expected], atol=1e-9)
    overlay = sct.pl.trends(adata, None, TIME, ax=plt.subplots()[1])
    assert len(overlay.lines) == 12
    for ax in panels[0], heatmap, overlay:
        ax.figure.canvas.draw()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pseudotime": "absent"}, "absent"),
        ({"pseudotime": "true_branch"}, "numeric"),
        ({"branch": "absent"}, "absent"),
        ({"branch": TIME}, "labels"),
        ({"genes": ["marker0", "CD0"]}, "CD0"),
        ({"genes": "true_branch"}, "numeric"),
        ({"genes": []}, "no features"),
        ({"bandwidth": 0}, "bandwidth"),
        ({"n_bins": 1}, "n_bins"),
    ],
)
def test_invalid_arguments(adata, options, message):
    with pytest.raises(SctreesError, match=message):
        sct.get.trends(adata, **{"pseudotime": TIME, **options})


def simulate_replicates(shifts):
    """Simulate samples of one process with shifted pseudotimes; the later ones lack their first cells."""
    whole = sct.datasets.bifurcation(3000)
    parts = {}
    for i, shift in enumerate(shifts):
        part = whole[i :: len(shifts)]
        parts[f"r{i}"] = part = part[part.obs[TIME] > 0.05 * i].copy()
        part.obs[TIME] += shift
    return anndata.concat(parts, label="sample")


def test_alignment_recovers_the_shifts():
    adata = simulate_replicates([0, 0.15, -0.3])
    sct.tl.align_replicates(adata, "sample", TIME)
    np.testing.assert_allclose(adata.uns["aligned"]["shift"], [0, -0.15, 0.3], atol=0.01)
    forks = adata.obs.query("aligned_branch == 'trunk'").groupby("sample", observed=True)["aligned_pseudotime"].max()
    np.testing.assert_allclose(forks, 0.4, atol=0.015)
    assert len(sct.pl.trends(adata, "marker0", "aligned_pseudotime", groupby="sample", show=False).lines) == 9
    sct.tl.align_replicates(adata, "sample", TIME, reference="r1")
    np.testing.assert_allclose(adata.uns["aligned"]["shift"], [0.15, 0, 0.45], atol=0.01)


def test_alignment_warns_of_swapped_arms():
    adata = simulate_replicates([0, 0])
    second = adata.obs["sample"] == "r1"
    adata.obs.loc[second, "true_branch"] = (
        adata.obs["true_branch"][second].astype(str).replace({"left": "right", "right": "left"})
    )
    with pytest.warns(UserWarning, match="'r1' match"):
        sct.tl.align_replicates(adata, "sample", TIME)


def test_a_heatmap_of_many_features_averages_neighbors():
    time = np.linspace(0, 1, 50)
    adata = AnnData(np.tile(np.c_[time, time, time, 1.1 - time], 1000), pd.DataFrame({"t": time}, time.astype(str)))
    rows = sct.pl.trend_heatmap(adata, None, "t", n_genes=None, sort=False, show=False).collections[0].get_array()
    assert len(rows) == 2000
    np.testing.assert_allclose(rows[[0, 1, -1]][:, [0, -1]], [[0, 1], [0.5, 0.5], [0.5, 0.5]], atol=1e-9)


def test_the_default_heatmap_names_the_genes_of_every_stage():
    rng = np.random.default_rng(0)
    time = rng.random(300)
    values = rng.normal(0, 0.2, (300, 500))
    values[:, :100] += time[:, None]
    values[:, 100] += 0.7 * np.exp(-50 * (time - 0.4) ** 2)  # weaker than those, but alone in its stage
    adata = AnnData(values, pd.DataFrame({"t": time}).rename(index=str))
    shown = [int(label.get_text()) for label in sct.pl.trend_heatmap(adata, None, "t", show=False).get_yticklabels()]
    assert len(shown) == 40
    assert 100 in shown
    assert sum(gene <= 100 for gene in shown) >= 36


def test_a_label_has_the_trend_of_its_own_cells(adata):
    adata.obs["stage"] = np.where(adata.obs[TIME] < 0.3, "early", "late")
    adata.obs["value"] = 5.0 * (adata.obs["stage"] == "late")
    assert sct.get.trends(adata, "value", TIME, "stage").query("branch == 'early'")["mean"].max() == 0


def test_plots_take_scanpys_arguments(adata):
    adata.var["symbol"] = list("abcd")
    adata.raw = adata.copy()
    adata.X = adata.X + 100
    options = {"gene_symbols": "symbol", "title": "T", "show": False}
    style = {"palette": {"left": "red"}, "groups": "left", "legend_loc": "upper left"}
    ax = sct.pl.trends(adata, "b", TIME, use_raw=False, **style, **options)
    assert [line.get_color() for line in ax.lines] == ["#c8c8c8", "#ff0000", "#c8c8c8"]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["left"]
    expected = sct.get.trends(adata, "marker1", TIME).query("branch == 'left'")["mean"] + 100
    np.testing.assert_allclose(ax.lines[1].get_ydata(), expected, atol=1e-4)
    heatmap = sct.pl.trend_heatmap(adata, None, TIME, arms="left", **options)
    assert sorted(label.get_text() for label in heatmap.get_yticklabels()) == list("abcd")
    assert ax.get_title() == heatmap.get_title() == "T"


def test_bands_are_those_of_the_test(adata):
    adata = adata[adata.obs["true_branch"] != "right"].copy()
    sct.tl.test_trends(adata, pseudotime=TIME, branch=None)
    expected = sct.get.trend_tests(adata, genes="marker1", curves=True)
    ax = sct.pl.trends(adata, "marker1", TIME, None, bands=True, show=False)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), expected[["time", "mean"]], atol=1e-6)
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(expected["high"].max(), abs=1e-6)

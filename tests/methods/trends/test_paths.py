"""Paths and fate probabilities, which are alike for Wishbone, STS and Bonsai."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData, read_h5ad
from scipy.stats import entropy

import sctrees as sct
from sctrees._adata.methods.trajectories import read_paths
from sctrees._base.parallel import Workers
from sctrees._methods.fates.backbone import extract_backbone
from sctrees._methods.fates.clusters import order_clusters
from sctrees.errors import SctreesError

KEYS = ["wishbone", "sts", "bonsai"]


@pytest.fixture(scope="module")
def fitted():
    adata = sct.datasets.bifurcation(400)
    sct.tl.wishbone(adata, {"early": True})
    sct.tl.sts(adata, {"early": True}, n_vertices=4, max_vertices=4)
    sct.tl.bonsai(adata, use_rep="X")
    sct.tl.reroot(adata, {"early": True})
    adata.obs["end"] = adata.obs["true_branch"].where(adata.obs["true_pseudotime"] > 0.9)
    adata.obs["is_left"] = (adata.obs["true_branch"] == "left") & (adata.obs["true_pseudotime"] > 0.65)
    return adata


@pytest.fixture
def adata(fitted):
    return fitted.copy()


@pytest.mark.parametrize("key", KEYS)
def test_every_trajectory_has_the_true_branches(adata, key):
    sct.tl.name_branches(adata, "true_branch", key=key)
    table = sct.get.branches(adata, key)
    assert sorted(table.query("is_tip").index) == ["left", "right"]
    assert table["n_cells"].sum() == adata.n_obs
    assert table.loc["left", "start"] == table.loc[table.loc["left", "parent"], "end"]
    assert (sct.get.arms(adata, key=key).astype(str) == adata.obs["true_branch"].astype(str)).mean() > 0.8


@pytest.mark.parametrize("fates", [None, "end"])
@pytest.mark.parametrize("key", KEYS)
def test_probabilities_match_the_true_fates(adata, key, fates):
    sct.tl.fate_probabilities(adata, fates, key=key)
    if fates is None:
        sct.tl.name_branches(adata, "true_branch", key=key)
    table = adata.obsm[f"{key}_fates"]
    expected = adata.obs["true_branch"].map({"trunk": 0.5, "left": 1.0, "right": 0.0}).astype(float)
    assert ((table["left"] - expected) ** 2).mean() < 0.035
    np.testing.assert_allclose(table.sum(axis=1), 1)
    np.testing.assert_allclose(adata.obs[f"{key}_fates_entropy"], entropy(table, axis=1), atol=1e-12)
    assert (sct.get.arms(adata, key=key).astype(str) == adata.obs["true_branch"].astype(str)).mean() > 0.8


@pytest.mark.parametrize("key", KEYS)
def test_a_path_holds_no_cells_of_another_fate(adata, key):
    sct.tl.name_branches(adata, "true_branch", key=key)
    peak = sct.get.trends(adata, "is_left", f"{key}_pseudotime").groupby("fate")["mean"].max()
    assert peak["left"] > 0.95
    assert peak["right"] < 0.02


def test_trends_weight_cells_by_their_probabilities(adata):
    sct.tl.fate_probabilities(adata, "end", key="sts")
    table = sct.get.trends(adata, "marker0", key="sts", bandwidth=0.3).query("fate == 'left'")
    weights = adata.obsm["sts_fates"]["left"] * adata.obs["sts_fates_branch"].isin(["fork 1", "left"])
    for row in table[::20].itertuples():
        kernel = np.exp(-(((adata.obs["sts_pseudotime"] - row.time) / 0.3) ** 2) / 2)
        assert row.mean == pytest.approx(np.average(adata.X[:, 0], weights=weights * kernel), abs=1e-3)
    assert list(table["branch"].unique()) == ["fork 1", "left"]


def simulate_count_tree(*, branched):
    """Return the rerooted default Bonsai tree of Poisson counts along a trajectory."""
    markers = sct.datasets.bifurcation(300, 150, noise=0.6, branched=branched)
    counts = np.random.default_rng(0).poisson(np.exp(markers.X - 1))
    adata = sct.tl.bonsai(AnnData(counts, markers.obs), copy=True)
    assert adata.uns["bonsai"]["factor_weight"] > 0
    sct.tl.reroot(adata, {"early": True})
    return adata


def test_a_tree_of_count_factors_has_the_true_times_and_fates(tmp_path):
    adata = simulate_count_tree(branched=True)
    time = adata.obs["bonsai_pseudotime"].copy()
    tree = sct.get.tree(adata)
    depth_correlation = np.corrcoef(tree.by_row(tree.depth, adata.n_obs), adata.obs["true_pseudotime"])[0, 1]
    assert time.corr(adata.obs["true_pseudotime"]) > max(0.95, depth_correlation)
    sct.tl.name_branches(adata, "true_branch")
    sct.tl.ladderize(adata)
    adata.write_h5ad(tmp_path / "tree.h5ad")
    adata = read_h5ad(tmp_path / "tree.h5ad")
    pd.testing.assert_series_equal(adata.obs["bonsai_pseudotime"], time)
    assert sorted(sct.get.branches(adata[::2]).query("is_tip").index) == ["left", "right"]
    assert (sct.get.arms(adata).astype(str) == adata.obs["true_branch"].astype(str)).mean() > 0.85

    query = sct.tl.place(AnnData(adata.X[:50]), adata, max_novelty=None, copy=True)
    assert np.abs(query.obs["placed_pseudotime"].to_numpy() - time[:50]).mean() < 0.05 * time.max()

    last_cell = adata.obs["true_pseudotime"].idxmax()
    sct.tl.reroot(adata, sct.get.clade(adata, [last_cell]))
    assert adata.obs["bonsai_pseudotime"].idxmin() == last_cell


def test_a_tree_of_count_factors_has_no_fate_at_a_transient_stage():
    assert len(sct.get.branches(simulate_count_tree(branched=False))) == 1


def test_clusters_without_common_neighbors_get_finite_times():
    points = np.r_[np.linspace(0, 1, 40), np.linspace(5, 6, 40)][:, None]
    time, tree = order_clusters(points, np.repeat([0, 1], 40), np.array([0]), Workers(1))
    np.testing.assert_allclose(time, points[:, 0], atol=0.3)
    assert tree.n_leaves[~tree.is_leaf].tolist() == [80, 40]


def test_a_cluster_that_holds_a_fork_and_one_arm_ends_in_a_fate():
    time = np.tile(np.linspace(0, 2, 200), 2)
    side = np.repeat([1, -1], 200) * (time - 1).clip(0)
    points = np.c_[time, side] + np.random.default_rng(0).normal(0, 0.02, (400, 2))
    _, tree = order_clusters(points, (side > 0.2).astype(int), np.array([0]), Workers(1))
    backbone, node = extract_backbone(tree, len(points))
    assert sorted(node[[199, 399]]) == backbone.leaves.tolist()


def simulate_nested_forks():
    """Simulate a trunk from which the rare fate C leaves at time 1, and that forks into A and B at time 2."""
    rng = np.random.default_rng(0)
    fate = rng.choice(3, 3000, p=[0.45, 0.45, 0.1])
    time = rng.uniform(0, 3, len(fate))
    offset = np.c_[(fate == 2) * (time - 1).clip(0), np.array([1, -1, 0])[fate] * (time - 2).clip(0)]
    points = np.c_[time, offset] + 0.03 * rng.standard_normal((len(fate), 3))
    obs = {"time": time, "fate": np.array(list("ABC"))[fate]}
    adata = AnnData(points, pd.DataFrame(obs).rename(index=str), obsm={"X_points": points})
    adata.obs["end"] = adata.obs["fate"].where(time > 2.8)
    sct.tl.wishbone(adata, str(time.argmin()), branch=False, waypoints=20)
    adata.obs["wishbone_pseudotime"] = time
    return adata


def test_named_fates_give_their_own_forks():
    adata = simulate_nested_forks()
    sct.tl.fate_probabilities(adata, {"end": ["A", "B", "C"]}, use_rep="points")
    table = sct.get.branches(adata)
    assert table["parent"].to_dict() == {
        "fork 1": "root",
        "C": "fork 1",
        "fork 2": "fork 1",
        "A": "fork 2",
        "B": "fork 2",
    }
    np.testing.assert_allclose(table.loc[["C", "A"], "start"], [1, 2], atol=0.2)
    np.testing.assert_allclose(
        adata[adata.obs["time"] < 0.5].obsm["wishbone_fates"].mean(), [0.45, 0.45, 0.1], atol=0.05
    )
    fork = read_paths(adata).find_fork("A", "C")
    assert fork.name == "fork 1"
    assert not (fork.arms[0] & (adata.obs["end"] == "B")).any()
    assert adata.obs["time"][fork.arms[0]].min() < 1.3


def test_a_fate_that_is_not_named_is_on_no_path():
    adata = simulate_nested_forks()
    sct.tl.fate_probabilities(adata, {"end": ["A", "B"]}, use_rep="points")
    assert adata.obs.query("end == 'C'")["wishbone_fates_branch"].isna().all()


def test_one_cell_can_name_a_fate_and_any_name_can_be_saved(adata, tmp_path):
    cells = (adata.obs["true_pseudotime"] - 0.9).abs().groupby(adata.obs["true_branch"]).idxmin()
    sct.tl.fate_probabilities(adata, {"CD4/CD8": cells["left"], "right": cells["right"]}, key="sts")
    sct.tl.name_branches(adata, {"right": "a/b"})
    adata.write_h5ad(tmp_path / "fates.h5ad")
    loaded = read_h5ad(tmp_path / "fates.h5ad")
    assert loaded[loaded.obs["is_left"]].obsm["sts_fates"]["CD4|CD8"].min() > 0.9
    assert set(sct.get.trends(loaded, "marker0", key="sts")["fate"]) == {"CD4/CD8", "a/b"}


def test_fates_of_an_earlier_trajectory_are_ignored(adata):
    sct.tl.fate_probabilities(adata, "end", key="bonsai")
    sct.tl.ladderize(adata)
    assert "left" in sct.get.branches(adata[::2], "bonsai").index
    sct.tl.reroot(adata, {"end": "left"})
    with pytest.warns(UserWarning, match="is ignored"):
        assert "left" not in sct.get.branches(adata, "bonsai").index


@pytest.mark.parametrize("key", KEYS)
def test_one_stored_result_needs_no_key(adata, key):
    expected = sct.get.trends(adata, "marker0", key=key)
    adata.uns = {key: adata.uns[key]}
    pd.testing.assert_frame_equal(sct.get.trends(adata, "marker0"), expected)
    assert len(sct.pl.trends(adata, "marker0", show=False).lines) == 2
    assert len(sct.pl.trend_heatmap(adata, show=False)) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": None}, "several trajectories"),
        ({"key": "absent"}, "no result"),
        ({"fates": ["left", "right"]}, "mapping"),
        ({"fates": "true_branch"}, "terminal cells only"),
        ({"fates": {"end": ["left", "up"]}}, "no cell has"),
        ({"fates": {"a": {"end": "left"}, "b": {"true_branch": "left"}}}, "in common"),
        ({"use_rep": "absent"}, "use_rep"),
        ({"key_added": "bonsai"}, "stored tree"),
        ({"key": "wishbone", "key_added": "wishbone"}, "key_added"),
    ],
)
def test_invalid_arguments(adata, options, message):
    with pytest.raises(SctreesError, match=message):
        sct.tl.fate_probabilities(adata, **{"key": "sts", **options})

"""Known tips, several roots, sampling times, branch names, fork support and the default view."""

import warnings

import anndata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import sctrees as sct
from sctrees._base.errors import InputError, InputTypeError

pytestmark = pytest.mark.filterwarnings("ignore:The branch")
CONVERGING = {"first": ([-3, 1.5, 0], [0, 0, 0]), "second": ([-1.5, -1.5, 0], [0, 0, 0]), "end": ([0, 0, 0], [2, 0, 1])}
FORKING = {"stem": ([-3, 0, 0], [0, 0, 0]), "up": ([0, 0, 0], [2, 2, 0]), "down": ([0, 0, 0], [2, -2, 1])}


def simulate_segments(segments, n_cells=150, noise=0.06):
    """Simulate `n_cells` along each named segment. `state` marks the first and last fifth, as "up start"."""
    rng = np.random.default_rng(0)
    segment = np.repeat(list(segments), n_cells)
    progress = rng.random(len(segment))
    start, stop = np.array([segments[name] for name in segment], float).transpose(1, 0, 2)
    points = start + progress[:, None] * (stop - start) + noise * rng.standard_normal(start.shape)
    state = np.char.add(segment, np.select([progress < 0.2, progress > 0.8], [" start", " end"], ""))
    obs = pd.DataFrame({"segment": segment, "state": state, "progress": progress}).rename(index=str)
    return AnnData(points, obs=obs)


def run_sts(adata, root=None, **options):
    return sct.tl.sts(adata, root, **{"use_rep": "X", "copy": True, "n_jobs": 1} | options)


def assert_segments_run_forward(adata):
    correlation = adata.obs.groupby("segment", observed=True).apply(
        lambda cells: cells["progress"].corr(cells["sts_pseudotime"])
    )
    assert (correlation > 0.9).all(), correlation


@pytest.mark.parametrize("curved", [False, True])
@pytest.mark.parametrize(
    "root", [[{"state": "first start"}, {"state": "second start"}], {"state": ["first start", "second start"]}]
)
def test_two_progenitors_both_run_forward(root, curved):
    adata = run_sts(simulate_segments(CONVERGING), root, curved=curved)
    assert_segments_run_forward(adata)
    time = adata.obs.groupby("state", observed=True)["sts_pseudotime"].median()
    assert time[["first start", "second start"]].max() < 0.6
    assert time["end start"] > time[["first end", "second end"]].max()


@pytest.mark.parametrize("use_rep", ["X", None])
def test_separate_lineages_are_not_joined(use_rep, tmp_path):
    lineages = FORKING | {"other": ([-3, 0, 6], [2, 0, 4])}
    adata = run_sts(simulate_segments(lineages), {"state": ["stem start", "other start"]}, use_rep=use_rep)
    assert_segments_run_forward(adata)
    parents = {"stem end": "root", "up end": "stem end", "down end": "stem end", "other end": "root"}
    assert sct.get.branches(adata)["parent"].to_dict() == parents
    adata.write_h5ad(tmp_path / "forest.h5ad")
    loaded = anndata.read_h5ad(tmp_path / "forest.h5ad")
    sct.tl.sts_resize(loaded, int(loaded.uns["sts"]["n_vertices"]))
    np.testing.assert_allclose(loaded.obs["sts_pseudotime"], adata.obs["sts_pseudotime"], atol=0.05)
    for options in {}, {"dimensions": (0, 1)}, {"basis": "X"}:
        stars = sct.pl.sts(loaded, show=False, **options).collections[3].get_offsets()
        assert np.isfinite(stars).all(axis=1).tolist() == [True, True]


@pytest.mark.parametrize("root", [None, {"state": "first start"}])
def test_sampling_times_find_a_second_progenitor(root):
    adata = simulate_segments(CONVERGING)
    day = np.round(2 * (adata.obs["progress"] + (adata.obs["segment"] == "end"))).astype(int)
    adata.obs["day"] = pd.Categorical.from_codes(day, ["E9", "E11", "E13", "P0", "Adult"], ordered=True)
    assert_segments_run_forward(run_sts(adata, root, time_key="day"))


def test_the_cells_behind_one_of_several_roots_are_no_fate():
    rng = np.random.default_rng(4)
    time = rng.random(600)
    lineage = np.arange(600) % 2
    adata = AnnData(np.c_[4 * time, lineage * (5 + time), 0 * time] + rng.normal(0, 0.1, (600, 3)))
    adata = run_sts(adata, [(time < 0.05) & (lineage == index) for index in (0, 1)])
    assert sct.get.branches(adata)["n_cells"].tolist() == [300, 300]


def test_a_second_progenitor_that_resembles_the_root_warns():
    segments = {"first": ([-3, 1, 0], [0, 0, 0]), "second": ([-3, -1, 0], [0, 0, 0]), "end": ([0, 0, 0], [2, 0, 1])}
    adata = simulate_segments(segments)
    with pytest.warns(UserWarning, match="branch to 'second start' leads back toward the root"):
        run_sts(adata, {"state": "first start"})
    with warnings.catch_warnings(action="error"):
        run_sts(adata, {"state": ["first start", "second start"]})


def test_the_labels_along_each_path_are_logged_and_color_the_branches(caplog):
    adata = simulate_segments(FORKING)
    adata.uns["state_colors"] = [f"#00000{index}" for index in range(9)]
    with caplog.at_level("INFO", "sctrees"):
        adata = run_sts(adata, {"state": "stem start"})
    assert "stem start > stem > stem end > up start > up > up end\n" in caplog.text
    colors = dict(zip(adata.obs["sts_branch"].cat.categories, adata.uns["sts_branch_colors"], strict=True))
    assert colors == {"down end": "#000001", "stem end": "#000004", "up end": "#000007"}


def test_a_branch_against_the_sampling_times_warns():
    adata = simulate_segments(FORKING)
    adata.obs["day"] = np.round(2 * (adata.obs["progress"] + (adata.obs["segment"] != "stem")))
    adata.obs.loc[adata.obs["segment"] == "up", "day"] = 8 - adata.obs["day"]
    with pytest.warns(UserWarning, match="sampling times decrease along the branch to 'up end'"):
        run_sts(adata, {"state": "stem start"}, time_key="day")


def test_known_tips_turn_a_path_into_a_fork():
    segments = {"stem": ([-3, 0, 0], [0, 0, 0]), "a": ([0, 0, 0], [1, 1.5, 0]), "b": ([1, 1.5, 0], [2, -1.5, 0])}
    adata = simulate_segments(segments)
    root = {"state": "stem start"}
    assert len(sct.get.branches(run_sts(adata, root))) == 1
    result = run_sts(adata, root, tips={"segment": ["a", "b"]})
    assert sct.get.branches(result)["parent"].to_dict() == {"stem": "tip 0", "a": "stem", "b": "stem"}
    assert (result.obs["sts_branch"].astype(str) == result.obs["segment"].astype(str)).all()
    distance = np.linalg.norm(result.X - result.obsm["X_sts"], axis=1)
    np.testing.assert_allclose(result.obs["sts_distance"], distance)
    assert (
        sct.tl.sts_resize(result, result.uns["sts"]["n_vertices"], copy=True)
        .obs["sts_branch"]
        .equals(result.obs["sts_branch"])
    )


def test_single_cells_name_existing_tips():
    adata = simulate_segments(FORKING)
    last = adata.obs.groupby("segment")["progress"].idxmax()
    result = run_sts(adata, {"state": "stem start"}, tips={"A": last["up"], "B": last["down"]}, label_key=False)
    assert sct.get.branches(result)["parent"].to_dict() == {"fork 1": "tip 0", "A": "fork 1", "B": "fork 1"}
    assert_segments_run_forward(result)


def test_branches_are_named_by_their_cells():
    adata = simulate_segments(FORKING)
    adata.obs["type"] = adata.obs["segment"].where(adata.obs["state"] != "stem start", "root").replace("stem", "up")
    assert set(run_sts(adata, {"type": "root"}).obs["sts_branch"]) == {"up (1)", "up", "down"}
    assert set(run_sts(adata, {"type": "root"}, label_key="segment").obs["sts_branch"]) == {"stem", "up", "down"}
    assert set(run_sts(adata, {"type": "root"}, label_key=False).obs["sts_branch"]) == {"fork 1", "tip 1", "tip 2"}


def test_a_true_fork_is_supported_and_a_forced_one_is_not():
    adata = simulate_segments(FORKING)
    tips = {"false": (adata.obs["segment"] == "stem") & adata.obs["progress"].between(0.4, 0.6)}
    result = run_sts(adata, {"state": "stem start"}, tips=tips, label_key=False, n_resamples=4)
    support = result.uns["sts"]["support"]
    assert support[np.isfinite(support)].tolist() == [0, 1]
    texts = {text.get_text() for text in sct.pl.sts(result, show=False).texts}
    assert {"fork 1 (0%)", "fork 2 (100%)"} <= texts


def test_the_default_view_separates_arms_that_the_first_dimensions_hide():
    adata = simulate_segments(FORKING | {"up": ([0, 0, 0], [2, 0, 2]), "down": ([0, 0, 0], [2, 0, -2])})
    result = run_sts(adata, {"state": "stem start"})
    points = sct.pl.sts(result, None, show=False).collections[0].get_offsets()
    np.testing.assert_allclose(np.sort(points[:, 0]), np.sort(result.obs["sts_pseudotime"]))
    late_lanes = np.sort(points[points[:, 0] > 4.5, 1])
    assert np.diff(late_lanes).max() > 0.3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"root": None}, "needs a `root`"),
        ({"tips": ["up"]}, "must be a mapping"),
        ({"tips": {"segment": "stem"}}, "`root` and the tip 'stem'"),
        ({"tips": {"a": {"segment": "up"}, "b": {"state": "up end"}}}, "cells in common"),
        ({"time_key": "segment"}, "have no order"),
        ({"n_resamples": -1}, "n_resamples"),
    ],
)
def test_invalid_constraints_raise(options, message):
    with pytest.raises((InputError, InputTypeError), match=message):
        run_sts(simulate_segments(FORKING, 20), **{"root": {"state": "stem start"}} | options)

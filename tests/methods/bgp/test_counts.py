"""BGP on counts: library sizes, batches, false discoveries, and genes that only `raw` has."""

from functools import partial

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from methods.bgp.oracle import compute_oracle_posterior
from methods.bgp.simulations import simulate_umi_counts
from scipy import sparse

import sctrees as sct

pytestmark = pytest.mark.needs("gpflow")

run_bgp = partial(sct.tl.bgp, pseudotime="pseudotime", branch="branch", times=5, inducing=7, copy=True)


def log_normalize(adata):
    adata = adata.copy()
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    return adata


def test_times_and_dispersions_are_recovered():
    times = np.r_[np.random.default_rng(0).uniform(0, 0.9, 40), [np.inf] * 40]
    adata = simulate_umi_counts(800, times, 5000, depth_ratio=2)
    var = run_bgp(adata, mask_var="simulated", times=20, inducing=21).var.query("simulated")
    assert set(var["bgp_status"]) == {"ok"}
    assert (var["bgp_dispersion"] / var["true_dispersion"]).median() == pytest.approx(1, abs=0.1)
    assert var["true_time"].between(var["bgp_time_low"], var["bgp_time_high"])[:40].mean() >= 0.9
    called = var.query("bgp_branching")
    assert len(called) >= 25
    assert called["branches"].mean() >= 0.95
    assert (called["bgp_time"] - called["true_time"]).abs().median() < 0.1

    candidates = np.arange(0.025, 0.9, 0.05)
    oracle_times = compute_oracle_posterior(adata[:, :40].copy(), candidates) @ candidates
    error, oracle_error = (np.linalg.norm(values - times[:40]) for values in (var["bgp_time"][:40], oracle_times))
    assert error < 1.2 * oracle_error


def simulate_gap(compute_gap, *, split=0.25, mean_count=5):
    """Simulate one gene whose log rate on arm A is `compute_gap(time)` above that on arm B."""
    adata = sct.datasets.branching_genes(600, [np.inf], split=split)
    log_ratio = (adata.obs["true_arm"] == "A") * compute_gap(adata.obs["pseudotime"])
    adata.X = np.random.default_rng(0).poisson(mean_count * np.exp(log_ratio))[:, None].astype(float)
    return adata


def test_arms_that_cross_are_called():
    adata = simulate_gap(lambda time: 1.5 * np.sin(10 * (time - 0.4).clip(0)))
    var = run_bgp(adata, times=20, inducing=21).var
    assert var["bgp_branching"].item()
    assert var["bgp_time_low"].item() < 0.4 < var["bgp_time_high"].item() < 0.5


def test_a_stray_early_label_does_not_date_a_gene():
    adata = simulate_gap(lambda time: 15 * (time - 0.8).clip(0), split=0.7, mean_count=1)
    expected = run_bgp(adata, times=20, inducing=21).var["bgp_time"].item()
    stray = (adata.obs["pseudotime"] - 0.55).abs().argmin()
    adata.obs.loc[adata.obs_names[stray], "branch"] = "A"
    adata.X[stray] = 40
    assert run_bgp(adata, times=20, inducing=21).var["bgp_time"].item() == pytest.approx(expected, abs=0.02)


def test_short_arms_get_enough_candidates():
    adata = simulate_gap(lambda time: 30 * (time - 0.925).clip(0), split=0.85, mean_count=20)
    assert run_bgp(adata, times=20, inducing=21).var["bgp_time"].item() == pytest.approx(0.925, abs=0.015)


@pytest.mark.parametrize("likelihood", ["auto", "gaussian"])
@pytest.mark.parametrize("n_umis", [300, 5000])
def test_a_deeper_arm_gives_no_calls(likelihood, n_umis):
    adata = simulate_umi_counts(1000, [np.inf] * 20, n_umis, depth_ratio=3)
    assert not run_bgp(adata, mask_var="simulated", likelihood=likelihood).var["bgp_branching"].any()


def test_a_dominant_gene_does_not_make_the_others_branch():
    adata = simulate_umi_counts(600, [np.inf] * 10, 5000)
    is_high = (adata.obs["branch"] == "A") * adata.obs["pseudotime"]
    adata.X[:, 0] = np.random.default_rng(0).poisson(adata.X.sum(axis=1) * is_high)
    assert list(run_bgp(adata, mask_var="simulated").var.query("bgp_branching").index) == ["gene0"]


@pytest.mark.parametrize("is_counts", [True, False])
def test_batches_spread_unevenly_over_the_arms(is_counts):
    rng = np.random.default_rng(2)
    times = [0.4] + [np.inf] * 9
    adata = simulate_umi_counts(800, times, 20000) if is_counts else sct.datasets.branching_genes(800, times)
    batch = rng.random(800) < np.where(adata.obs["branch"] == "A", 0.85, 0.15)
    adata.obs["batch"] = np.where(batch, "second", "first")
    mask = np.arange(adata.n_vars) < 10
    expected = run_bgp(adata, mask_var=mask)
    cells = np.ix_(batch, mask)
    adata.X[cells] = rng.binomial(adata.X[cells].astype(int), 0.3) if is_counts else adata.X[cells] + np.log(0.3)

    assert run_bgp(adata, mask_var=mask).var["bgp_branching"].sum() >= 8
    result = run_bgp(adata, mask_var=mask, batch_key="batch")
    assert list(result.var.query("bgp_branching").index) == ["gene0"]
    assert result.var["bgp_time"].iloc[0] == pytest.approx(expected.var["bgp_time"].iloc[0], abs=0.1)
    assert np.diff(result.varm["bgp_batch_effects"][mask]).mean() == pytest.approx(np.log(0.3), abs=0.1)
    axes = (sct.pl.bgp_gene(fitted, "gene1", show=False) for fitted in (result, expected))
    change = np.subtract(*(ax.collections[0].get_offsets()[:, 1] for ax in axes))
    assert abs(change[batch].mean() - change[~batch].mean()) < 0.3


@pytest.fixture(scope="module")
def counts():
    adata = simulate_umi_counts(300, [0.3, 0.3, np.inf], 300)
    time = adata.obs["pseudotime"].to_numpy()
    rate = adata.X.sum(axis=1) / 100 * np.exp(3 * (adata.obs["true_arm"] == "A") * (time - 0.3).clip(0))
    adata.X[:, 0] = np.random.default_rng(0).poisson(rate)
    adata.X = sparse.csr_array(adata.X)
    return adata


def test_counts_give_one_result_wherever_they_are(counts):
    expected = run_bgp(counts, mask_var="simulated")
    normalized = log_normalize(counts)
    in_layer = normalized.copy()
    in_layer.layers["counts"] = counts.X
    in_raw = normalized.copy()
    in_raw.raw = normalized
    in_raw.X = np.random.default_rng(0).normal(size=counts.shape)
    for adata in (normalized, in_layer, in_raw):
        result = run_bgp(adata, mask_var="simulated")
        pd.testing.assert_frame_equal(result.var, expected.var)
        pd.testing.assert_frame_equal(sct.get.bgp_assignments(result[:, :1]), sct.get.bgp_assignments(expected[:, :1]))
    assert run_bgp(normalized, mask_var="simulated", likelihood="gaussian").uns["bgp"]["likelihood"] == "gaussian"


def test_size_factors_of_the_user_are_kept(counts):
    size_factor = np.random.default_rng(0).lognormal(0, 0.4, counts.n_obs)
    adata = counts.copy()
    adata.X = np.log1p(counts.X.toarray() / size_factor[:, None])
    result = run_bgp(adata, mask_var="simulated")
    np.testing.assert_allclose(result.obs["bgp_size_factor"], size_factor / np.median(size_factor), rtol=1e-3)


@pytest.mark.parametrize("options", [{"mask_var": ["gene0", "gene1"]}, {"use_raw": True}])
def test_genes_that_only_raw_has(counts, options, tmp_path):
    expected = run_bgp(counts, mask_var=options.get("mask_var"))
    adata = log_normalize(counts)
    adata.raw = adata
    run_bgp(adata[:, 1:30], **options).write_h5ad(tmp_path / "out.h5ad")
    result = anndata.read_h5ad(tmp_path / "out.h5ad")

    columns = ["bgp_time", "bgp_elbo", "bgp_arm_pvalue_adj"]
    np.testing.assert_allclose(
        result.uns["bgp"]["raw_var"].loc["gene0", columns].astype(float), expected.var[columns].iloc[0]
    )
    np.testing.assert_allclose(result.var[columns], expected.var[columns][1:30])
    pd.testing.assert_frame_equal(sct.get.bgp_curves(result), sct.get.bgp_curves(expected))
    assert "gene0: branches" in sct.pl.bgp_gene(result[:200, :5], "gene0", show=False).get_title()


def test_an_unexpressed_trunk_is_not_dated():
    """The arms differ from the first labeled cell on, and the gene is off long before."""
    adata = sct.datasets.branching_genes(600, [np.inf], split=0.8)
    time = adata.obs["pseudotime"].to_numpy()
    rate = np.where(time < 0.7, 0.01, np.where(adata.obs["true_arm"] == "A", 8, 1))
    adata.X = np.random.default_rng(0).poisson(rate)[:, None].astype(float)
    for likelihood in ("negative_binomial", "gaussian"):
        var = run_bgp(adata, times=20, inducing=21, likelihood=likelihood).var
        assert 0.6 < var["bgp_time"].item() < 0.8


def test_hormones_branch_after_the_ductal_stage(read_shared):
    adata = log_normalize(read_shared("pancreas_endocrinogenesis"))
    sc.pp.highly_variable_genes(adata, n_top_genes=2000)
    sc.pp.pca(adata)
    sc.pp.neighbors(adata, transformer="sklearn")
    sc.tl.diffmap(adata)
    adata.uns["iroot"] = np.flatnonzero(adata.obs["cell_type"] == "Ductal")[0]
    sc.tl.dpt(adata)
    ductal_end = adata.obs.query("cell_type == 'Ductal'")["dpt_pseudotime"].quantile(0.95)
    for likelihood in ("negative_binomial", "gaussian"):
        options = {"arms": ("Alpha", "Beta"), "mask_var": ["Ins2", "Gcg"], "likelihood": likelihood}
        sct.tl.bgp(adata, "dpt_pseudotime", "cell_type", **options)
        var = adata.var.loc[["Ins2", "Gcg"]]
        assert list(var["bgp_higher_arm"]) == ["Beta", "Alpha"]
        assert (var["bgp_time_low"] > ductal_end).all()
        assert sct.get.bgp_order(adata).loc["Ins2", "Gcg"] < 0.95

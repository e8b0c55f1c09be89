"""The accuracy of `tl.bgp` on data with a known answer."""

import numpy as np
import pytest
from methods.bgp.simulations import simulate_null_genes
from scipy.stats import rankdata
from sklearn.metrics import roc_auc_score

import sctrees as sct
from sctrees._methods.bgp.arm_test import compute_arm_pvalues
from sctrees._methods.bgp.covariates import Covariates

needs_gpflow = pytest.mark.needs("gpflow")


def run_bgp(adata, **options):
    sct.tl.bgp(adata, "pseudotime", "state" if "state" in adata.obs else "branch", **options)
    return adata.var


def compute_rmse_and_coverage(var, truth="true_time"):
    var = var[var["branches"]]
    covered = var[truth].between(var["bgp_time_low"], var["bgp_time_high"])
    return np.sqrt(((var["bgp_time"] - var[truth]) ** 2).mean()), covered.mean()


@needs_gpflow
def test_authors_simulation(read_shared):
    var = run_bgp(read_shared("bgp_synthetic"))
    rmse, coverage = compute_rmse_and_coverage(var, "true_branching_time")
    assert roc_auc_score(var["branches"], var["bgp_log_bayes_factor"]) >= 0.99
    assert rmse <= 0.03
    assert coverage >= 0.9
    assert (var["bgp_branching"] == var["branches"]).all()


@needs_gpflow
def test_hematopoiesis_markers(read_shared):
    adata = read_shared("bgp_haematopoiesis")
    adata.X = np.log1p(adata.X)
    var = run_bgp(adata, likelihood="gaussian")
    assert set(var["bgp_log_bayes_factor"].nlargest(5).index) == {"PRTN3", "CTSG", "MPO", "ELANE", "CAR2"}
    assert (sct.get.bgp_order(adata).loc[["PRTN3", "CTSG"], "CAR2"] > 0.95).all()
    assert list(var.loc[["MPO", "CAR2"], "bgp_higher_arm"]) == ["2", "3"]
    # These two are sparse and high in the trunk. The plain mixture gives each a log Bayes factor above 200.
    assert not var.loc[["FLT3", "SATB1"], "bgp_branching"].any()


@needs_gpflow
def test_hematopoiesis_markers_as_counts(read_shared):
    """The zeros of shallow cells in the trunk are no second arm here, so the order before the split is less certain."""
    adata = read_shared("bgp_haematopoiesis")
    var = run_bgp(adata)
    assert adata.uns["bgp"]["likelihood"] == "negative_binomial"
    assert set(var["bgp_log_bayes_factor"].nlargest(5).index) == {"PRTN3", "CTSG", "MPO", "ELANE", "CAR2"}
    assert (var.loc[["PRTN3", "CTSG", "MPO", "ELANE"], "bgp_time"] < var.loc["CAR2", "bgp_time"]).all()
    assert (sct.get.bgp_order(adata).loc[["PRTN3", "ELANE"], "GATA1"] > 0.9).all()
    assert list(var.loc[["MPO", "CAR2"], "bgp_higher_arm"]) == ["2", "3"]
    assert not var.loc["FLT3", "bgp_branching"]


@needs_gpflow
@pytest.mark.parametrize(("mean_count", "likelihood"), [(None, "auto"), (1, "auto"), (1, "gaussian")])
def test_intervals_cover_times_off_the_grid(mean_count, likelihood):
    times = np.random.default_rng(0).uniform(0, 0.9, 50)
    adata = sct.datasets.branching_genes(1000, times, noise=0.1, mean_count=mean_count)
    adata.X = np.log1p(adata.X) if mean_count else adata.X
    var = run_bgp(adata, likelihood=likelihood)
    assert compute_rmse_and_coverage(var)[1] >= 0.9
    assert (var["bgp_time_high"] - var["bgp_time_low"]).median() < 0.7


@needs_gpflow
@pytest.mark.parametrize("confidence", [0.8, 0.99])
def test_false_positive_rate(confidence):
    var = run_bgp(simulate_null_genes(400, 40), confidence=confidence, times=5, inducing=11)
    assert var.groupby("kind")["bgp_branching"].mean().max() <= 0.05
    assert (var["bgp_log_bayes_factor"] > 0).mean() > 0.05, "the Bayes factor alone should fail on these"


@pytest.mark.parametrize("design", ["even", "small arm", "drifting", "stages"])
def test_arm_pvalues_are_conservative(design):
    adata = simulate_null_genes(600, 300)
    time = adata.obs["pseudotime"].to_numpy()
    first = {"small arm": 0.07, "drifting": time**2}.get(design, 0.5)
    label = np.where(np.random.default_rng(5).random(600) < first, 1, -1) * (time > 0.25)
    time = (rankdata(time) // 150) / 4 if design == "stages" else time
    called = compute_arm_pvalues(adata.X.astype(float), Covariates(time, label, np.zeros(600, int))) <= 0.01
    assert called.reshape(4, -1).mean(axis=1).max() <= 0.02


@needs_gpflow
def test_a_noisy_trunk_does_not_make_a_late_gene_early():
    adata = sct.datasets.branching_genes(1500, [0.7] * 3)
    time = adata.obs["pseudotime"].to_numpy()[:, None]
    side = 1 - 2 * adata.obs["true_arm"].cat.codes.to_numpy()
    noise = np.random.default_rng(0).normal(size=adata.shape) * np.where(time < 0.2, 0.6, 0.15)
    adata.X = 4 * side[:, None] * np.maximum(time - 0.7, 0) + noise
    np.testing.assert_allclose(run_bgp(adata)["bgp_time"], 0.7, atol=0.06)


@needs_gpflow
def test_wrong_labels_are_corrected_and_curves_follow_the_truth():
    adata = sct.datasets.branching_genes(400, [0.3], noise=0.001, rng=3)
    is_mislabeled = (np.arange(400) % 10 == 0) & (adata.obs["branch"] != "trunk")
    adata.obs.loc[is_mislabeled, "branch"] = (
        adata.obs["branch"][is_mislabeled].map({"A": "B", "B": "A", "trunk": "trunk"}).astype(str)
    )
    var = run_bgp(adata, confidence=0.8, times=10)
    late = adata.obs["pseudotime"] > 0.7
    first = sct.get.bgp_assignments(adata)["gene0"]
    assert ((first > 0.5) == (adata.obs["true_arm"] == "A"))[late].all()
    assert first[adata.obs["pseudotime"] < 0.2].isna().all()
    assert var["bgp_noise_variance"].item() == pytest.approx(0.001, rel=0.3)
    for arm, curve in sct.get.bgp_curves(adata).groupby("arm"):
        cells = adata[adata.obs["true_arm"] == arm]
        fitted = np.interp(cells.obs["pseudotime"], curve["pseudotime"], curve["mean"])
        assert np.abs(fitted - cells.layers["true_mean"][:, 0]).mean() < 0.015


@needs_gpflow
def test_shared_assignments_classify_the_trunk_better_than_any_gene():
    adata = sct.datasets.branching_genes(300, [0.1] * 20 + [2] * 4, split=0.5, noise=0.2)
    cells = adata.obs["pseudotime"].between(0.3, 0.5)
    truth = adata.obs["true_arm"] == "A"
    independent_rmse = compute_rmse_and_coverage(run_bgp(adata, times=10, inducing=11))[0]
    best_gene_accuracy = (sct.get.bgp_assignments(adata) > 0.5).eq(truth, axis=0)[cells].mean().max()
    var = run_bgp(adata, times=10, inducing=11, share_assignments=True)
    assert ((adata.obs["bgp_assignment"] > 0.5) == truth)[cells].mean() > max(best_gene_accuracy, 0.9)
    assert compute_rmse_and_coverage(var)[0] < independent_rmse
    assert not var["bgp_branching"][~var["branches"]].any()
    assert (sct.get.bgp_assignments(adata)[cells].nunique(axis=1) == 1).all()


@needs_gpflow
def test_binning_changes_the_posterior_negligibly(monkeypatch):
    from sctrees._methods.bgp import design
    from sctrees._methods.bgp.fit import GeneBlock, fit_block

    adata = sct.datasets.branching_genes(300, np.linspace(0.1, 0.9, 8))
    label = np.array([0, 1, -1])[adata.obs["branch"].cat.codes]
    arguments = Covariates(adata.obs["pseudotime"].to_numpy(), label, np.zeros(300, int)), "gaussian", 0.99
    grids = np.arange(10) / 10, np.linspace(0, 1, 21)
    binned = fit_block(design.Design.from_cells(*arguments, *grids), GeneBlock(adata.X))
    monkeypatch.setattr(design, "_MIN_BINS", 10**9)
    exact = fit_block(design.Design.from_cells(*arguments, *grids), GeneBlock(adata.X))
    assert np.abs(binned.posterior - exact.posterior).max() < 0.05
    np.testing.assert_allclose(binned.log_bayes_factor, exact.log_bayes_factor, rtol=0.02, atol=0.5)


@needs_gpflow
def test_default_is_close_to_the_full_gp():
    adata = sct.datasets.branching_genes(60, (0.1, 0.4, 0.7))
    default, full = (sct.tl.bgp(adata, "pseudotime", "branch", times=5, inducing=z, copy=True) for z in (21, "all"))
    np.testing.assert_allclose(default.varm["bgp_posterior"], full.varm["bgp_posterior"], atol=0.05)


@needs_gpflow
@pytest.mark.parametrize("likelihood", ["negative_binomial", "gaussian"])
def test_shorter_arm_does_not_fit_rare_counts_of_the_longer_arm(likelihood):
    adata = sct.datasets.branching_genes(1000, [2] * 4)
    adata = adata[(adata.obs["branch"] != "B") | (adata.obs["pseudotime"] < 0.5)].copy()
    rate = np.where(adata.obs["pseudotime"] > 0.6, 0.05, 0.0)[:, None]
    adata.X = np.random.default_rng(0).poisson(rate, adata.shape).astype(float)
    assert run_bgp(adata, times=10, inducing=11, likelihood=likelihood)["bgp_log_bayes_factor"].max() < 5

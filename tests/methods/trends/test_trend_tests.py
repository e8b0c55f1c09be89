"""`tl.test_trends` on simulations whose changing genes, curves and modules are known."""

import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata import AnnData
from scipy import sparse, stats

import sctrees as sct
from sctrees.errors import SctreesError


def build_adata(values, **obs):
    return AnnData(values, pd.DataFrame(obs).rename(index=str))


def test_a_gene_changes_only_on_the_path_that_it_marks():
    adata = sct.datasets.bifurcation(600)
    sct.tl.wishbone(adata, {"early": True})
    sct.tl.name_branches(adata, "true_branch")
    is_late_left = (adata.obs["true_branch"] == "left") * (adata.obs["true_pseudotime"] - 0.6).clip(0)
    adata.X[:, 0] = 5 * is_late_left + np.random.default_rng(0).normal(0, 0.3, adata.n_obs)
    sct.tl.fate_probabilities(adata)
    sct.tl.test_trends(adata)
    table = sct.get.trend_tests(adata, genes="marker0", key="wishbone").set_index("fate")
    assert table.loc["left", "p_adjusted"] < 1e-20
    assert table.loc["left", "change"] == pytest.approx(2, abs=0.4)
    assert table.loc["right", "p_adjusted"] > 0.01
    assert table["module"].isna().to_dict() == {"left": False, "right": True}


def test_p_values_of_normal_data_are_those_of_the_f_test():
    rng = np.random.default_rng(0)
    time = rng.random(500)
    values = rng.normal(size=(500, 20))
    values = np.r_[values, -values]  # no skewness
    values += 0.1 * np.cos(np.pi * (rank := (stats.rankdata(np.r_[time, time]) - 0.5) / 1000))[:, None]
    adata = build_adata(values, t=np.r_[time, time])
    sct.tl.test_trends(adata, pseudotime="t", df=4)
    residual = np.linalg.lstsq(np.cos(np.pi * np.outer(rank, range(5))), values)[1]
    expected = stats.f.sf((1000 * values.var(axis=0) - residual) / 4 / (residual / 995), 4, 995)
    np.testing.assert_allclose(adata.uns["trends"]["table"]["p_value"], expected, rtol=0.02)


@pytest.mark.parametrize("mean", [0.005, 0.02, 2])
def test_sparse_null_genes_hold_the_level(mean):
    rng = np.random.default_rng(0)
    counts = rng.negative_binomial(0.5, 0.5 / (0.5 + mean), (500, 4000))
    adata = build_adata(sparse.csr_array(np.sqrt(counts)), t=rng.exponential(size=500))
    sct.tl.test_trends(adata, pseudotime="t")
    p_values = sct.get.trend_tests(adata)["p_value"]
    assert (p_values < 0.05).mean() < 0.06
    assert (p_values < 0.001).mean() < 0.003


def test_sequencing_depth_along_the_path_is_no_trend():
    rng = np.random.default_rng(0)
    time = rng.random(1000)
    rates = np.tile(rng.lognormal(-1, 1, 300), (1000, 1))
    rates[:, 0] = 2 * time
    rates[:, 1] = 2 - 2 * time
    adata = build_adata(sparse.csr_matrix(rng.poisson(rates * (1 + 2 * time[:, None])).astype(np.float32)), t=time)
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sct.tl.test_trends(adata, pseudotime="t")
    called = set(sct.get.trend_tests(adata).query("p_adjusted < 0.05")["feature"])
    assert called >= {"0", "1"}
    assert len(called) < 8


def test_bands_cover_the_true_curves_and_modules_are_their_shapes():
    def compute_truth(time, gene):
        return np.choose(gene % 3, [np.exp(-3 * time), np.sin(np.pi * time), time**2])

    rng = np.random.default_rng(0)
    time = rng.beta(1, 2, (800, 1))
    noise = rng.normal(size=(800, 150)) * (0.1 + 0.4 * time)
    adata = build_adata(compute_truth(time, np.arange(150)) + noise, t=time[:, 0])
    sct.tl.test_trends(adata, pseudotime="t")
    curves = sct.get.trend_tests(adata, curves=True)
    gene = curves["feature"].astype(int)
    assert 0.92 < pd.Series(compute_truth(curves["time"], gene)).between(curves["low"], curves["high"]).mean() < 0.98
    assert (curves["module"] == 1 + gene % 3).all()


def simulate_study():
    """Simulate 2 x 4 samples with their own offsets. Treated cells lie later, and only gene 0 has another trend."""
    rng = np.random.default_rng(0)
    sample = rng.choice(8, 2000, p=np.arange(3, 11) / 52)
    is_treated = sample >= 4
    time = rng.beta(1 + is_treated, 2 - is_treated)
    values = 4 * np.outer(time, rng.normal(size=600)) + rng.normal(0, 0.3, (8, 600))[sample]
    values[:, 0] += 6 * is_treated * (time - 0.5).clip(0) + 3 * is_treated * (time > 0.6)
    return build_adata(values + rng.normal(size=values.shape), t=time, sample=sample, treated=is_treated)


def test_conditions_are_compared_between_samples():
    adata = simulate_study()
    sct.tl.test_trends(adata, pseudotime="t", condition="treated", sample_key="sample")
    table = sct.get.trend_tests(adata).set_index("feature")
    assert table.loc["0", "condition_p_adjusted"] < 0.01
    assert 0.01 < (table["condition_p_value"] < 0.05).mean() < 0.075


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"condition": "treated"}, "needs `sample_key`"),
        ({"condition": "sample", "sample_key": "treated"}, "several conditions"),
        ({"condition": "treated", "sample_key": "treated"}, "two or more samples"),
        ({"df": 2}, "df"),
        ({"df": 200}, "too few"),
        ({"pseudotime": None}, "no trajectory"),
    ],
)
def test_invalid_arguments(options, message):
    with pytest.raises(SctreesError, match=message):
        sct.tl.test_trends(simulate_study()[:100, :5].copy(), **{"pseudotime": "t", **options})

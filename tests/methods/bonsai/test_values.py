"""Input that is not counts: means with standard errors, and points, in any units."""

import numpy as np
import pytest
from anndata import AnnData
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import sctrees as sct


@pytest.fixture
def measurements(counts):
    rng = np.random.default_rng(0)
    truth = counts.layers["true_log_fold_change"][:80, :100]
    sd = rng.uniform(0.1, 0.5, truth.shape)
    return AnnData(rng.normal(truth, sd), counts.obs[["clade"]][:80], layers={"sd": sd})


def test_variances_are_maximum_likelihood_when_precise_cells_have_large_residuals():
    rng = np.random.default_rng(0)
    sd = np.where(rng.random((300, 8)) < 0.1, 0.2, 1.0)
    mean = rng.normal(0, np.where(sd < 1, 3.0, 0.5))
    adata = sct.tl.bonsai(AnnData(mean, layers={"sd": sd}), error_layer="sd", min_snr=0, copy=True)

    def compute_cost(parameters, g):
        variance = np.exp(parameters[1]) + sd[:, g] ** 2
        return np.sum(np.log(variance) + (mean[:, g] - parameters[0]) ** 2 / variance)

    expected = [np.exp(minimize(compute_cost, [0, 0], args=(g,)).x[1]) for g in range(8)]
    assert_allclose(adata.uns["bonsai"]["feature_variance"], expected, rtol=0.02)


def run_tools(adata, unit, **options):
    """Run all tools on `adata` times `unit`; return the dimensionless results and the pseudotime."""
    adata = AnnData(adata.X * unit, adata.obs.copy(), layers={"sd": adata.layers["sd"] * unit})
    reference = sct.tl.bonsai(adata[:60], copy=True, **options)
    query = adata[60:].copy()
    sct.tl.support(reference)
    sct.tl.distortion(reference)
    sct.tl.markers(reference, "clade")
    sct.tl.place(query, reference)
    assert np.isfinite(reference.uns["bonsai"]["log_likelihood"])
    nodes = sct.get.posteriors(reference, reference.var_names[:3])
    results = [reference.uns["bonsai"]["support"], reference.obs["bonsai_distortion_r"], query.obs["placed_confidence"]]
    results += [sct.get.markers(reference)["score"], *(np.array([nodes.X, nodes.layers["error"]]) / np.resize(unit, 3))]
    return np.concatenate([np.ravel(values) for values in results]), reference.obs["bonsai_pseudotime"]


@pytest.mark.parametrize("unit", [2.0**-90, 2.0**90])
@pytest.mark.parametrize("options", [{"use_rep": "X"}, {"error_layer": "sd"}, {"error_layer": "sd", "scale": False}])
def test_units_change_nothing_but_the_lengths(measurements, unit, options):
    expected, depth = run_tools(measurements, 1, **options)
    actual, scaled_depth = run_tools(measurements, unit, **options)
    assert_allclose(actual, expected, atol=2e-3)
    assert_allclose(scaled_depth / (1 if options.get("scale", True) else unit**2), depth, rtol=1e-4)


def test_each_feature_may_have_its_own_unit(measurements):
    units = 2.0 ** np.random.default_rng(0).integers(-90, 90, measurements.n_vars)
    expected, expected_depth = run_tools(measurements, 1, error_layer="sd")
    actual, actual_depth = run_tools(measurements, units, error_layer="sd")
    assert_allclose(actual, expected, atol=2e-3)
    assert_allclose(actual_depth, expected_depth, rtol=1e-4)

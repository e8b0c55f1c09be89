"""The GPflow model, compared with the paper's equations and with the stored results."""

import subprocess
import sys

import anndata
import numpy as np
import pytest
from reference import bgp as reference
from scipy.special import expit
from scipy.stats import nbinom

import sctrees as sct
from sctrees.errors import InputError

pytestmark = pytest.mark.needs("gpflow")

COARSE = {"times": 5, "inducing": 7}


def build_inputs(time):
    """Return both arms at each of `time`."""
    return np.c_[np.r_[time, time], np.repeat([1.0, -1], len(time))]


def test_kernel_is_equation_7():
    from sctrees._methods.bgp.backend import gpflow

    time = np.linspace(0, 1, 8)
    kernel = sct.gp.BranchingKernel(gpflow.kernels.Matern32(variance=2, lengthscales=0.7), 0.4)
    inputs = build_inputs(time)
    rows = np.where(inputs[:, 0] > 0.4, 8 + np.arange(16), np.arange(16) % 8)
    expected = reference.build_covariance(time, 0.4, 0.7, 2)[np.ix_(rows, rows)]
    np.testing.assert_allclose(kernel(inputs), expected, atol=1e-7)
    np.testing.assert_allclose(kernel(inputs, full_cov=False), np.diag(expected))


def test_unlabeled_cells_have_one_prior_for_all_times_before_the_split():
    from sctrees._methods.bgp.backend import gpflow

    inputs = np.c_[np.linspace(0, 1, 8), np.zeros(8)]
    first, second, late = (sct.gp.BranchingKernel(gpflow.kernels.Matern32(), b, 0.5) for b in (0.1, 0.4, 0.6))
    np.testing.assert_allclose(first(inputs), second(inputs))
    np.testing.assert_allclose(first(inputs, full_cov=False), np.diag(first(inputs)))
    assert not np.allclose(first(inputs), late(inputs))


def test_full_gp_is_equation_21():
    adata = sct.datasets.branching_genes(40, [0.3], split=0, noise=0.1, rng=1)
    sct.tl.bgp(adata, "pseudotime", "branch", times=[0.3], inducing="all", confidence=0.8)
    model = sct.get.bgp_model(adata, "gene0")
    time = adata.obs["pseudotime"].to_numpy()
    mean = model.mean_function.c.numpy()
    y = adata.X[:, 0] - mean
    prior = np.where(adata.obs["branch"] == "A", 0.8, 0.2)
    first_arm = prior.copy()
    first_arm[time > 0.3] = expit(model.log_odds)
    base = model.kernel.base
    K = reference.build_covariance(time, 0.3, base.lengthscales.numpy(), base.variance.numpy())
    phi, pi = (reference.build_assignments(time, 0.3, p) for p in (first_arm, prior))
    noise = model.likelihood.variance.numpy()
    assert adata.var["bgp_elbo"].item() == pytest.approx(
        reference.compute_collapsed_elbo(y, K, phi, pi, noise), abs=1e-4
    )
    predictions = model.predict_f(build_inputs(time))
    expected = reference.compute_latent_posterior(y, K, phi, noise)
    for actual, curves, shift in zip(predictions, expected, (mean, 0), strict=True):
        np.testing.assert_allclose(actual[:, 0] - shift, np.where(time > 0.3, curves[1:], curves[0]).ravel(), atol=1e-4)


def test_negative_binomial_is_scipys():
    y = np.array([[0.0], [3], [250]])
    f = np.log([[0.2], [5], [100]])
    likelihood = sct.gp.NegativeBinomial(0.4)
    expected = nbinom(2.5, 1 / (1 + 0.4 * np.exp(f)))
    np.testing.assert_allclose(likelihood.log_prob(y, f, y), expected.logpmf(y)[:, 0])
    np.testing.assert_allclose(likelihood.conditional_variance(y, f), expected.var())


@pytest.mark.parametrize(
    ("mean_count", "options"),
    [
        (None, {"batch_key": "batch"}),
        (4, {}),
        (300, {"batch_key": "batch", "share_assignments": True}),
        (4, {"likelihood": "gaussian"}),
    ],
)
def test_model_agrees_with_the_stored_result(mean_count, options, tmp_path):
    from sctrees._methods.bgp.backend import tf

    adata = sct.datasets.branching_genes(200, [0.1, 0.5] + [2] * 10, mean_count=mean_count)
    adata.obs["pseudotime"] = 40 * adata.obs["pseudotime"] - 7
    adata.obs["batch"] = np.tile(["x", "y"], 100)
    adata.X[::2, :2] *= 2
    sct.tl.bgp(adata, "pseudotime", "branch", mask_var=["gene0", "gene1"], **COARSE, **options)
    adata.write_h5ad(tmp_path / "out.h5ad")
    adata = anndata.read_h5ad(tmp_path / "out.h5ad")[::-1, [1, 0]]

    model = sct.get.bgp_model(adata, "gene0")
    assert isinstance(model, sct.gp.BranchingGP)
    assert model.elbo().numpy() == pytest.approx(adata.var.loc["gene0", "bgp_elbo"], abs=0.05)
    curves = sct.get.bgp_curves(adata, "gene0")
    mean, variance = model.predict_f(build_inputs(curves["pseudotime"].unique()))
    np.testing.assert_allclose(np.c_[mean, np.sqrt(variance)], curves[["mean", "sd"]], atol=1e-3)

    # The fit is the optimum of GPflow's objective: a Newton step on the mean gains nothing.
    with tf.GradientTape() as tape:
        loss = model.training_loss()
    gradient = tape.gradient(loss, model.q_mu.unconstrained_variable).numpy()
    assert np.sum((model.q_sqrt.numpy()[0].T @ gradient) ** 2) / 2 < 0.02


def test_changed_data_give_no_model():
    adata = sct.datasets.branching_genes(60, [0.4])
    sct.tl.bgp(adata, "pseudotime", "branch", **COARSE)
    with pytest.raises(InputError, match="fitted to 60 cells, but 50"):
        sct.get.bgp_model(adata[:50], "gene0")
    adata.X = 3 * adata.X
    with pytest.raises(InputError, match="have changed"):
        sct.get.bgp_model(adata, "gene0")


def test_public_module_does_not_import_tensorflow():
    code = "import sys, sctrees.gp; print('BranchingGP' in dir(sctrees.gp), 'tensorflow' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["True", "False"]

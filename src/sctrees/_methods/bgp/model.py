"""The GPflow model of one gene."""

from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from sctrees._base.types import Floats
from sctrees._methods.bgp.backend import gpflow, tf
from sctrees._methods.bgp.binning import TimeScale
from sctrees._methods.bgp.design import Design
from sctrees._methods.bgp.fit import fit_varying_genes
from sctrees._methods.bgp.kernel import BranchingKernel, compute_weight_posterior
from sctrees._methods.bgp.negative_binomial import N_QUADRATURE_POINTS


class NegativeBinomial(gpflow.likelihoods.ScalarLikelihood):
    """Counts with the mean `m = exp(f)` and the variance `m + dispersion * m**2`.

    Parameters
    ----------
    dispersion
        The squared coefficient of variation beyond that of Poisson noise.

    Examples
    --------
    >>> likelihood = sct.gp.NegativeBinomial(dispersion=0.3)
    """

    def __init__(self, dispersion: float = 1.0) -> None:
        super().__init__(quadrature=gpflow.quadrature.NDiagGHQuadrature(1, N_QUADRATURE_POINTS))
        self.dispersion = gpflow.Parameter(dispersion, transform=gpflow.utilities.positive())

    def _scalar_log_prob(self, X: Any, F: Any, Y: Any) -> Any:
        r = 1 / self.dispersion
        logit = F - tf.math.log(r)
        coefficient = tf.math.lgamma(Y + r) - tf.math.lgamma(r) - tf.math.lgamma(Y + 1)
        return coefficient + Y * logit - (Y + r) * tf.math.softplus(logit)

    def _conditional_mean(self, X: Any, F: Any) -> Any:
        return tf.exp(F)

    def _conditional_variance(self, X: Any, F: Any) -> Any:
        return tf.exp(F) + self.dispersion * tf.exp(2 * F)


class BranchingGP(gpflow.models.SVGP, gpflow.models.InternalDataTrainingLossMixin):
    """A sparse variational branching Gaussian process of one gene.

    `predict_f` takes rows (time, side), with the side +1 on the first arm and -1 on the second. Predictions have no
    offset. The attribute `log_odds` has the variational log odds of the first arm, for the cells with a learned side.

    Parameters
    ----------
    data
        The cells' rows (time, side), and their expression as a column. A side of NaN is learned.
    kernel
        A :class:`BranchingKernel`.
    likelihood
        A scalar GPflow likelihood, such as `gpflow.likelihoods.Gaussian` or :class:`NegativeBinomial`.
    inducing_times
        The times of the inducing points, which each arm has after the branching time.
    mean
        The prior mean of the latent function.
    offset
        Added to each cell's latent value: its batch effect, and for counts its log size factor.
    prior_log_odds
        Each cell's prior log odds of the first arm. They apply where the side is learned.

    Examples
    --------
    >>> import gpflow
    >>> adata = sct.datasets.branching_genes(300, [0.4], mean_count=5)
    >>> sct.tl.bgp(adata, "pseudotime", "branch")
    >>> model = sct.get.bgp_model(adata, "gene0")
    >>> isinstance(model, sct.gp.BranchingGP)
    True
    >>> mean, variance = model.predict_f(np.array([[0.9, 1.0], [0.9, -1.0]]))
    >>> fit = gpflow.optimizers.Scipy().minimize(model.training_loss, model.trainable_variables)
    """

    def __init__(
        self,
        data: tuple[Floats, Floats],
        kernel: BranchingKernel,
        likelihood: Any,
        inducing_times: Floats,
        *,
        mean: float = 0.0,
        offset: Floats | float = 0.0,
        prior_log_odds: Floats | float = 0.0,
    ) -> None:
        late_times = inducing_times[inducing_times > kernel.branching_time.numpy()]
        inducing = np.r_[_build_inputs(inducing_times, 1), _build_inputs(late_times, -1)]
        super().__init__(kernel, likelihood, inducing, mean_function=gpflow.functions.Constant(mean))
        gpflow.set_trainable(self.inducing_variable, False)
        X, Y = (np.asarray(values, float) for values in data)
        self.data = X, Y
        self.offset = np.broadcast_to(offset, len(X)).astype(float)
        self.prior_log_odds = np.broadcast_to(prior_log_odds, len(X))[np.isnan(X[:, 1])].astype(float)
        self.log_odds = gpflow.Parameter(self.prior_log_odds, trainable=bool(len(self.prior_log_odds)))

    training_loss = gpflow.models.InternalDataTrainingLossMixin.training_loss
    training_loss_closure = gpflow.models.InternalDataTrainingLossMixin.training_loss_closure

    def elbo(self) -> Any:
        """Return the evidence lower bound of `data`."""
        X, Y = self.data
        is_learned = np.isnan(X[:, 1])

        def compute_expectations(cells: Any, side: Any) -> Any:
            inputs = _build_inputs(X[cells, 0], side)
            mean, variance = self.predict_f(inputs)
            return self.likelihood.variational_expectations(inputs, mean + self.offset[cells, None], variance, Y[cells])

        elbo = tf.reduce_sum(compute_expectations(~is_learned, X[~is_learned, 1])) - self.prior_kl()
        for side in (1, -1):
            log_q, log_prior = (tf.math.log_sigmoid(side * odds) for odds in (self.log_odds, self.prior_log_odds))
            elbo += tf.reduce_sum(tf.exp(log_q) * (compute_expectations(is_learned, side) + log_prior - log_q))
        return elbo

    def maximum_log_likelihood_objective(self) -> Any:
        """Return the ELBO, for GPflow's optimizers."""
        return self.elbo()


def fit_model(
    design: Design, values: Floats, shared_log_odds: Floats | None, time_scale: TimeScale
) -> tuple[BranchingGP, float]:
    """Fit one gene (n_cells, 1). Return its model at the most probable time, over pseudotime, and the fit's ELBO."""
    fit = fit_varying_genes(design, values, shared_log_odds)
    gene = fit.summary
    location = fit.location.item()
    scale = fit.scale.item()
    unit_branching_time = design.candidates[gene.posterior.argmax()]
    base = gpflow.kernels.Matern32(gene.signal_variance.item(), gene.length_scale.item() * time_scale.span)
    kernel = BranchingKernel(base, *time_scale.from_unit(np.array([unit_branching_time, design.split_time])))
    noise = gene.noise.item()
    is_gaussian = design.likelihood == "gaussian"
    likelihood = (
        gpflow.likelihoods.Gaussian(noise, variance_lower_bound=0.0) if is_gaussian else NegativeBinomial(noise)
    )

    bin_time = time_scale.from_unit(design.bins.time)
    slope, intercept = np.broadcast_to(fit.best.assignment[0], (2, len(bin_time)))[:, design.bins.bin_of_cell]
    log_odds = fit.log_odds[:, 0] + slope * ((fit.y - fit.offset)[:, 0] - location) / scale - intercept
    is_learned = ~np.isnan(log_odds)
    model = BranchingGP(
        (_build_inputs(bin_time[design.bins.bin_of_cell], np.where(is_learned, np.nan, fit.side[:, 0])), fit.y),
        kernel,
        likelihood,
        time_scale.from_unit(design.get_inducing_times(unit_branching_time)),
        mean=location,
        offset=fit.offset[:, 0],
        prior_log_odds=fit.log_odds[:, 0],
    )
    model.log_odds.assign(log_odds[is_learned])

    inducing = model.inducing_variable
    cholesky = np.linalg.cholesky(gpflow.covariances.Kuu(inducing, kernel, jitter=gpflow.default_jitter()))
    first, second = (
        solve_triangular(cholesky, kernel(inducing.Z, _build_inputs(bin_time, side)), lower=True) / scale
        for side in (1, -1)
    )
    mean, covariance = compute_weight_posterior((first + second) / 2, (first - second) / 2, fit.best.sites[0], 1)
    model.q_mu.assign(mean[:, None])
    model.q_sqrt.assign(np.linalg.cholesky(covariance)[None])
    return model, gene.elbo.item()


def _build_inputs(time: Floats, side: Any) -> Floats:
    return np.column_stack([time, np.broadcast_to(side, len(time))])

"""The priors on the branching time and on the sign of the gap, which weight the fits' evidence."""

import numpy as np
from scipy.special import log_softmax, ndtri
from scipy.stats import qmc

from sctrees._base.types import Floats
from sctrees._methods.bgp.binning import compute_lead_sd, space_times
from sctrees._methods.bgp.design import Design, ModelFits
from sctrees._methods.bgp.summary import CURVE_TIMES

_EXPRESSED_FRACTION = 0.05  # of a gene's peak; below it, the prior of a time is proportional to the expression
_MIN_WEIGHT = 1e-3  # of a time without expression
_UNCONSTRAINED_PROBABILITY = 0.1  # that a gene's arms are free to cross
_MAX_DEFICIT = 7.0  # nats below the best fit; fits beyond it have negligible mass, and count as crossing
_N_SIGN_TIMES = 21  # at which the sign of the gap is compared
_DRAWS = ndtri(qmc.Sobol(_N_SIGN_TIMES, rng=0).random(256)).T
_DRAWS = np.c_[_DRAWS, -_DRAWS]  # antithetic, so that the order of the arms has no effect
_JITTER = 1e-10  # relative variance; with few inducing times, the gap's covariance is singular


def compute_time_log_prior(design: Design, level: Floats) -> Floats:
    """Return the log prior (n_candidates, n_genes) of the branching time, given the expression `level` of each cell.

    The data often allow any time at which cells are unlabeled or the gene is silent. So the density falls with the lead
    over the split, and where the gene is barely expressed.
    """
    times = design.candidates
    lead = np.maximum(design.split_time - times, 0) / compute_lead_sd(design.split_time)
    expression = design.cells.smooth_over_time(level, np.r_[times, CURVE_TIMES])
    weight = np.clip(expression[: len(times)] / (_EXPRESSED_FRACTION * expression.max(axis=0)), _MIN_WEIGHT, 1)
    width = np.gradient(times) if len(times) > 1 else 1
    return log_softmax(np.log(weight) + (np.log(width) - lead**2 / 2)[:, None], axis=0)


def compute_sign_log_factor(design: Design, fits: ModelFits) -> Floats:
    """Return the log change in evidence (n_candidates, n_length_scales, n_genes) if most genes' arms do not cross.

    An unconstrained gap can stay near zero long after an early time, which dates genes too early. Restricting a prior
    to an event multiplies the evidence by the event's posterior probability over its prior probability.
    """
    objective = (fits.elbo + fits.log_prior)[:-1]
    is_relevant = objective > objective.max(axis=(0, 1)) - _MAX_DEFICIT
    times = space_times(_N_SIGN_TIMES, design.split_time, endpoint=True)
    indices = np.unique(np.rint(times / CURVE_TIMES[1])).astype(int)
    ratio = np.zeros_like(objective)
    for time, scale in np.argwhere(is_relevant.any(axis=2)):
        later = indices[CURVE_TIMES[indices] > design.candidates[time] + 1e-9]
        gap = design.curve_bases[time][scale].gap[:, later]
        fit = time, scale, is_relevant[time, scale]
        mean, covariance = design.compute_posterior(time, scale, fits.sites[fit], fits.signal[fit])
        weights = slice(-len(gap), None)
        posterior = _estimate_one_sign_probability(
            mean[:, weights] @ gap, gap.T @ covariance[:, weights, weights] @ gap
        )
        ratio[fit] = posterior / _estimate_one_sign_probability(np.zeros(gap.shape[1]), gap.T @ gap)
    return np.log(_UNCONSTRAINED_PROBABILITY + (1 - _UNCONSTRAINED_PROBABILITY) * ratio)


def _estimate_one_sign_probability(mean: Floats, covariance: Floats) -> Floats:
    """Return the probability that all entries of each Gaussian vector have the same sign, by quasi-Monte Carlo."""
    n_times = mean.shape[-1]
    cholesky = np.linalg.cholesky(covariance * (1 + _JITTER * np.eye(n_times)) + 1e-30 * np.eye(n_times))
    is_positive = cholesky @ _DRAWS[:n_times] > -mean[..., None]
    return (is_positive.all(axis=-2) | ~is_positive.any(axis=-2)).mean(axis=-1)

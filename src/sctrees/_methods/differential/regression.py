"""Overdispersed logistic regression of many sets of cells at once, with a moderated quasi-likelihood test.

In each sample, the log odds of a set against its reference have the variance 1 / (n p (1 - p)) + dispersion. The first
term comes from sampling n cells, and the second from differences between replicates.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, stdtr

from sctrees._base.parallel import split_range
from sctrees._base.types import Floats

_PRIOR_COUNT = 0.5  # cells added to each side in a sample of the mean size; keeps the odds finite
_N_NEWTON_STEPS = 3  # from the empirical log odds
# A set's residual variance is shrunk towards that of the model, which rests on about this many independent sets.
_N_INDEPENDENT_SETS = 5
_MAX_PRIOR_DEGREES = 24  # of freedom; types differ in their dispersions, however many samples there are
_N_DISPERSION_STEPS = 5
_DISPERSION_RANGE = 1e-3, 10.0
_BLOCK_VALUES = 2**21  # bounds the memory of the information matrices
_RIDGE = 1e-9


class Regression(NamedTuple):
    """The effect of the last column of the design on each set. The arrays are (n_sets,)."""

    effect: Floats  # on the natural log odds
    error: Floats
    p_value: Floats
    residual_ratio: Floats  # the residual variance over that of the model
    sampling_variance: Floats  # of the log odds in a typical sample


def fit_log_odds(counts: Floats, reference: Floats, design: Floats, dispersion: float) -> Regression:
    """Regress `counts` against `reference`, both (n_sets, n_samples), on `design` (n_samples, n_columns)."""
    blocks = split_range(len(counts), _BLOCK_VALUES // design.shape[1] ** 2)
    fits = [_fit_block(counts[rows], reference[rows], design, dispersion) for rows in blocks]
    return Regression(*np.hstack(fits))


def estimate_dispersion(counts: Floats, reference: Floats, design: Floats, weight: Floats) -> float:
    """Return the dispersion at which the residual variances match the model's, weighted by precision and `weight`."""
    dispersion = 0.1
    for _ in range(_N_DISPERSION_STEPS):
        fit = fit_log_odds(counts, reference, design, dispersion)
        variance = fit.sampling_variance + dispersion
        step = np.average((fit.residual_ratio - 1) * variance, weights=weight / variance**2)
        dispersion = float(np.clip(max(dispersion + step, dispersion / 3), *_DISPERSION_RANGE))
    return dispersion


def _fit_block(counts: Floats, reference: Floats, design: Floats, dispersion: float) -> Floats:
    n_samples, n_columns = design.shape
    total = counts + reference
    prior = _PRIOR_COUNT * (total + 1) / (total + 1).mean(axis=1, keepdims=True)
    total = total + 2 * prior
    observed = (counts + prior) / total
    products = (design[:, :, None] * design[:, None, :]).reshape(n_samples, -1)
    predictor = np.log(observed / (1 - observed))
    for _ in range(1 + _N_NEWTON_STEPS):
        fraction = expit(predictor)
        slope = fraction * (1 - fraction) + 1e-12
        weight = 1 / (1 / (total * slope) + dispersion)
        response = predictor + (observed - fraction) / slope
        covariance = np.linalg.inv((weight @ products).reshape(-1, n_columns, n_columns) + _RIDGE * np.eye(n_columns))
        coefficients = np.matvec(covariance, (weight * response) @ design)
        predictor = coefficients @ design.T
    degrees = n_samples - n_columns
    ratio = (weight * (response - predictor) ** 2).sum(axis=1) / degrees
    prior_degrees = min(_N_INDEPENDENT_SETS * degrees, _MAX_PRIOR_DEGREES)
    moderated = (prior_degrees + degrees * ratio) / (prior_degrees + degrees)
    effect = coefficients[:, -1]
    error = np.sqrt(covariance[:, -1, -1] * moderated)
    p_value = 2 * stdtr(prior_degrees + degrees, -np.abs(effect) / error)
    return np.stack([effect, error, p_value, ratio, 1 / weight.mean(axis=1) - dispersion])

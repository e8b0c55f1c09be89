"""The update of a Beta prior that the mutations' error rates share, with those rates integrated out."""

from math import exp, lgamma, log, sqrt

import numpy as np

from sctrees._base.jit import fastmath_kernel, kernel
from sctrees._base.types import Ints

FALSE_POSITIVE_PRIOR = (0.01, 0.01)
"""The mean and standard deviation of the paper's normal prior, truncated to [0, 1]."""
SHAPE_BOUNDS = (2.0, 1000.0)
"""Of a log-uniform prior: rates that differ between mutations by 70% of their mean, down to 3%."""
MIN_PROBABILITY = 1e-9
"""Keeps probabilities away from 0 and 1, so that their logs are finite."""
_N_UPDATES = 6  # of each parameter


@fastmath_kernel
def compute_normal_log_density(value: float, prior: tuple[float, float]) -> float:
    """Return the log density, up to a constant, under a normal `prior` (mean, standard deviation)."""
    return -0.5 * ((value - prior[0]) / prior[1]) ** 2


@fastmath_kernel
def _sum_log_rising(start: float, histogram: Ints) -> float:
    """Return the sum of log(start (start + 1) ... (start + count - 1)) over the counts in `histogram`."""
    base = lgamma(start)
    total = 0.0
    for count in range(1, len(histogram)):
        if histogram[count]:
            total += histogram[count] * (lgamma(start + count) - base)
    return total


@kernel
def sample_beta_prior(
    mean: float,
    shape: float,
    errors: Ints,
    correct: Ints,
    prior: tuple[float, float],
    pooled: tuple[int, int],
    min_shape: float,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """Update Beta(shape, shape (1 - mean) / mean) by Metropolis steps on the logs of `mean` and `shape`.

    `prior` is the normal prior on the mean. `pooled` counts the errors and the correct calls that have the mean rate.
    With an infinite `min_shape`, the shape is fixed.
    """
    max_count = 0
    for j in range(len(errors)):
        max_count = max(max_count, errors[j] + correct[j])
    histogram = np.zeros((3, max_count + 1), np.int64)
    for j in range(len(errors)):
        histogram[0, errors[j]] += 1
        histogram[1, correct[j]] += 1
        histogram[2, errors[j] + correct[j]] += 1
    density = -np.inf
    for attempt in range(1 + 2 * _N_UPDATES):  # the first evaluates the current state
        new_mean = mean
        new_shape = shape
        if attempt % 2:
            precision = 1.0 + pooled[0]
            for count in errors:
                precision += count * shape / (count + shape)
            scale = 2 / sqrt(precision)
            if attempt < _N_UPDATES:  # wider steps, for a start that is far from the mode of many mutations
                scale **= rng.random()
            new_mean *= exp(rng.standard_normal() * scale)
        elif attempt:
            if min_shape == np.inf:
                continue
            new_shape *= exp(rng.standard_normal() * rng.random() * 3)
            if not min_shape <= new_shape <= SHAPE_BOUNDS[1]:
                continue
        if not MIN_PROBABILITY < new_mean < 1:
            continue
        proposed = (
            _sum_log_rising(new_shape, histogram[0])
            + _sum_log_rising(new_shape * (1 - new_mean) / new_mean, histogram[1])
            - _sum_log_rising(new_shape / new_mean, histogram[2])
            + (pooled[0] + 1) * log(new_mean)
            + pooled[1] * log(1 - new_mean)
            + compute_normal_log_density(new_mean, prior)
        )
        if not attempt or proposed > density - rng.standard_exponential():
            mean, shape, density = new_mean, new_shape, proposed
    return mean, shape

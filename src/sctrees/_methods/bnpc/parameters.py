"""The error rates, the prevalences and the concentration, and their updates given the genotypes.

Under the default prior, a common mutation's prevalence and false-negative rate are sampled. A rare one
takes its prevalence from its fraction of ones and has the mean rate: sampled from the few clones that carry it,
both would overfit those clones, and no subclone could split off.
"""

from dataclasses import dataclass
from functools import cached_property
from math import log, sqrt
from typing import NamedTuple

import numpy as np

from sctrees._base.types import Bools, Floats, Ints
from sctrees._methods.bnpc.beta_prior import (
    FALSE_POSITIVE_PRIOR,
    MIN_PROBABILITY,
    SHAPE_BOUNDS,
    compute_normal_log_density,
    sample_beta_prior,
)
from sctrees._methods.bnpc.model import (
    BETA_SHAPE,
    MISSING,
    Calls,
    Model,
    ProbabilityTables,
    build_tables,
    compute_beta_quadrature,
    count_clone_calls,
)

_FALSE_NEGATIVE_PRIOR = (0.2, 0.1)  # the mean and standard deviation of the paper's truncated normal prior
_MIN_COMMON_FRACTION = 0.2  # the fraction of ones from which a mutation counts as common
_MIN_PREVALENCE = 0.005  # added to a rare mutation's prevalence, so that a small clone can carry it
_DROPOUT_SAMPLE_SIZE = 500  # cells in the nearest-neighbor estimate of dropout; its cost is quadratic


class ErrorRate(NamedTuple):
    """An error rate, which is `mean` except for the mutations in `has_own_rate`.

    Their rates are drawn from Beta(shape, shape (1 - mean) / mean).
    """

    mean: float
    shape: float
    by_mutation: Floats
    has_own_rate: Bools


@dataclass(frozen=True)
class Parameters:
    """A chain's state apart from the clones."""

    theta: Floats  # [level]
    prior: Floats  # [level, mutation]
    false_positive: ErrorRate
    false_negative: ErrorRate
    concentration: float
    common: Bools  # [mutation]

    @cached_property
    def tables(self) -> ProbabilityTables:
        """The model's probabilities at these values."""
        return build_tables(self.theta, self.prior, self.false_positive.by_mutation, self.false_negative.by_mutation)


def initialize_parameters(calls: Calls, model: Model, rng: np.random.Generator) -> Parameters:
    """Draw initial values that are biased towards high dropout and high prevalences.

    Split moves escape from such a state, whereas a chain that explains dropouts by many small clones stays there.
    """
    zeros, ones = count_clone_calls(calls.by_cell, np.zeros(len(calls.by_cell), int))[0]
    fraction_of_ones = ones / (zeros + ones).clip(1)
    common = fraction_of_ones >= _MIN_COMMON_FRACTION

    dropout = _estimate_dropout(calls.by_cell, fraction_of_ones, rng)

    def create_rate(fixed: float | None, start: float, has_own_rate: Bools) -> ErrorRate:
        mean = start if fixed is None else max(fixed, MIN_PROBABILITY)
        return ErrorRate(
            mean,
            SHAPE_BOUNDS[1],
            np.full(len(fraction_of_ones), mean),
            has_own_rate & (fixed is None and not model.paper_prior),
        )

    false_positive = create_rate(
        model.false_positive, FALSE_POSITIVE_PRIOR[0] * rng.uniform(0.5, 1.5), np.ones(len(fraction_of_ones), bool)
    )
    false_negative = create_rate(model.false_negative, dropout ** rng.uniform(0.9, 1.05), common)
    if model.paper_prior:
        theta, weights = compute_beta_quadrature()
        prior = np.repeat(weights[:, None], len(fraction_of_ones), axis=1)
    else:
        max_prevalence = np.minimum(
            (fraction_of_ones + 1.5 / np.sqrt((zeros + ones).clip(1))) / (1 - dropout), 1 - _MIN_PREVALENCE
        )
        prevalence = np.where(
            common, max_prevalence, _MIN_PREVALENCE + fraction_of_ones / (1 - _FALSE_NEGATIVE_PRIOR[0])
        )
        theta = np.array([0.0, 1.0])
        prior = np.stack([1 - prevalence, prevalence])
    return Parameters(theta, prior, false_positive, false_negative, float(model.concentration or 1), common)


def _estimate_dropout(by_cell: Ints, fraction_of_ones: Floats, rng: np.random.Generator) -> float:
    """Estimate, on a subsample, how often a cell's nearest neighbor lacks one of its common mutations.

    The neighbor is chosen on the other half of the mutations, so this is an upper bound on the false-negative rate.
    """
    sample = by_cell[rng.permutation(len(by_cell))[:_DROPOUT_SAMPLE_SIZE]]
    centered = np.where(sample == MISSING, 0, sample - fraction_of_ones).astype(np.float32)
    odd = np.arange(len(fraction_of_ones)) % 2 == 1
    n_absent = _FALSE_NEGATIVE_PRIOR[0]
    n_called = 1
    for half in (odd, ~odd):
        similarity = centered[:, half] @ centered[:, half].T
        np.fill_diagonal(similarity, -np.inf)
        held_out = sample[:, ~half & (fraction_of_ones >= _MIN_COMMON_FRACTION)]
        calls = held_out[similarity.argmax(axis=1)][held_out == 1]
        n_absent = n_absent + (calls == 0).sum()
        n_called = n_called + (calls != MISSING).sum()
    return n_absent / n_called


def update_parameters(
    old: Parameters,
    level_counts: Ints,
    n_cells: int,
    model: Model,
    rng: np.random.Generator,
    *,
    in_warm_up: bool = False,
) -> Parameters:
    """Sample the parameters that are not fixed, given `level_counts` (n_levels, 3, n_mutations) from `draw_genotypes`.

    If `in_warm_up`, the per-mutation rates stay similar: a free rate could absorb a clone that is not yet separated.
    """
    calls = level_counts[:, :2]
    prior = old.prior
    if model.paper_prior:  # sample how many of the calls come from cells that carry the mutation
        dropout = old.false_negative.by_mutation
        carrier_probability = old.theta[:, None, None] * np.stack([dropout, 1 - dropout]) / old.tables.call
        carriers = rng.binomial(calls, np.minimum(carrier_probability, 1)).sum(axis=0)
    else:
        carriers = calls[1]
        prevalence = rng.beta(BETA_SHAPE + level_counts[1, 2], BETA_SHAPE + level_counts[0, 2]).clip(
            MIN_PROBABILITY, 1 - MIN_PROBABILITY
        )
        prior = np.where(old.common, [1 - prevalence, prevalence], prior)
    non_carriers = calls.sum(axis=0) - carriers
    false_positive = old.false_positive
    false_negative = old.false_negative
    concentration = old.concentration
    if model.false_positive is None:
        false_positive = _update_rate(
            false_positive, non_carriers[1], non_carriers[0], FALSE_POSITIVE_PRIOR, in_warm_up, rng
        )
    if model.false_negative is None:
        false_negative = _update_rate(false_negative, carriers[0], carriers[1], _FALSE_NEGATIVE_PRIOR, in_warm_up, rng)
    if model.concentration is None:
        shape = _get_concentration_shape(model, n_cells)
        concentration = _update_concentration(concentration, shape, int(level_counts[:, 2, 0].sum()), n_cells, rng)
    return Parameters(old.theta, prior, false_positive, false_negative, concentration, old.common)


def compute_log_hyperprior(parameters: Parameters, model: Model, n_cells: int) -> float:
    """Return the log prior of the mean error rates and the concentration, up to a constant."""
    return (
        compute_normal_log_density(parameters.false_positive.mean, FALSE_POSITIVE_PRIOR)
        + compute_normal_log_density(parameters.false_negative.mean, _FALSE_NEGATIVE_PRIOR)
        + (_get_concentration_shape(model, n_cells) - 1) * log(parameters.concentration)
        - parameters.concentration
    )


def _update_rate(
    rate: ErrorRate, errors: Ints, correct: Ints, prior: tuple[float, float], in_warm_up: bool, rng: np.random.Generator
) -> ErrorRate:
    """Sample the mean and the shape, with the per-mutation rates marginalized; then those."""
    has_own_rate = rate.has_own_rate
    mean = rate.mean
    if in_warm_up:  # the proposals are scaled to the posterior's width, so start at its mode
        weight = prior[0] * (1 - prior[0]) / prior[1] ** 2
        mean = (errors.sum() + weight * prior[0]) / (errors.sum() + correct.sum() + weight)
    pooled = int(errors[~has_own_rate].sum()), int(correct[~has_own_rate].sum())
    errors = errors[has_own_rate]
    correct = correct[has_own_rate]
    min_shape = np.inf if in_warm_up or not len(errors) else SHAPE_BOUNDS[0]
    mean, shape = sample_beta_prior(mean, rate.shape, errors, correct, prior, pooled, min_shape, rng)
    by_mutation = np.full(len(has_own_rate), mean)
    by_mutation[has_own_rate] = rng.beta(shape + errors, shape * (1 - mean) / mean + correct)
    return ErrorRate(mean, shape, by_mutation.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY), has_own_rate)


def _get_concentration_shape(model: Model, n_cells: int) -> float:
    """Return the shape of the concentration's Gamma prior, whose rate is 1."""
    return sqrt(n_cells) if model.paper_prior else 1.0


def _update_concentration(
    concentration: float, shape: float, n_clones: int, n_cells: int, rng: np.random.Generator
) -> float:
    """Sample the concentration with the auxiliary variable of Escobar and West (1995)."""
    rate = 1 - log(rng.beta(concentration + 1, n_cells))
    odds = (shape + n_clones - 1) / (n_cells * rate)
    return rng.gamma(shape + n_clones - (rng.random() > odds / (1 + odds))) / rate

"""Each variant's error rates, and the Beta priors that the variants share."""

from math import exp, log
from typing import NamedTuple

import numpy as np

from sctrees._base.jit import fastmath_kernel, kernel
from sctrees._base.types import Floats, Ints, f64, i64
from sctrees._methods.bnpc.beta_prior import FALSE_POSITIVE_PRIOR, MIN_PROBABILITY, sample_beta_prior
from sctrees._methods.bnpc.model import Model
from sctrees._methods.bnpc.tree.histories import HETEROZYGOUS, HOMOZYGOUS, REFERENCE

_ERROR, _DROPOUT, _SHARE, _WEAK = range(4)
# Normal priors on the mean of: a homozygote's errors, a heterozygote's dropout, and the share of dropouts that
# leave the mutant allele. Either allele drops out, so homozygous calls tell dropout from a subclone.
_MEAN_PRIORS = (FALSE_POSITIVE_PRIOR, (0.2, 0.15), (0.5, 0.1))
_MIN_SHAPES = (2.0, 2.0, 10.0)  # the last keeps dropout from imitating absence
_INITIAL_SHAPES = (2.0, 6.0, 30.0)
_WEAK_DROPOUT_PRIOR = (6.0, 6.0)  # Beta: a weak amplicon misses a quarter to three quarters of its carriers
_MAX_WEAK_PROBABILITY = 0.05
_PANEL_SCALE = 200  # variants; see `_compute_weak_probability`
_FIXED_SHAPE = 1e7  # a Beta prior that leaves no room to vary
_OPPOSITE_SHARE = 0.1  # of a homozygote's errors, those that show only the other allele


class RatePriors(NamedTuple):
    """The three priors, each Beta(shape, shape (1 - mean) / mean). A weak amplicon has its own prior on dropout."""

    mean: Floats
    shape: Floats
    is_learned: tuple[bool, bool, bool]
    has_zygosity: bool
    weak_probability: float

    def compute_mean_emission(self) -> Floats:
        """Return P(call | genotype) of a variant with the mean rates, (3, 3)."""
        emission = np.empty((3, 3))
        _write_emission(self, self.mean[[_ERROR, _DROPOUT, _SHARE, _ERROR]], emission)
        return emission


def _compute_weak_probability(n_variants: int) -> float:
    """Return the prior probability of a weak amplicon.

    Calls of 0 and 1 cannot tell a weak amplicon from a subclone with that one mutation. The subclone is the more
    plausible on a small panel of hotspots, and the amplicon where clones differ by many mutations.
    """
    return min((n_variants / _PANEL_SCALE) ** 2, _MAX_WEAK_PROBABILITY)


def initialize_priors(model: Model, n_variants: int, *, has_zygosity: bool) -> RatePriors:
    """Start from the means of the hyperpriors, or from the rates that `model` fixes."""
    mean = np.array([prior[0] for prior in _MEAN_PRIORS])
    if model.false_positive is not None:
        mean[0] = max(model.false_positive, MIN_PROBABILITY)
    if model.false_negative is not None:
        false_negative = max(model.false_negative, MIN_PROBABILITY)
        homozygous = min(false_negative, (1 - false_negative) / 2) * has_zygosity
        mean[1:] = false_negative + homozygous, homozygous / (false_negative + homozygous)
    if not has_zygosity:
        mean[2] = MIN_PROBABILITY
    is_learned = (
        model.false_positive is None,
        model.false_negative is None,
        model.false_negative is None and has_zygosity,
    )
    shape = np.where(is_learned, _INITIAL_SHAPES, _FIXED_SHAPE)
    weak_probability = _compute_weak_probability(n_variants) if is_learned[1] else 1e-300
    return RatePriors(mean, shape, is_learned, has_zygosity, weak_probability)


@fastmath_kernel
def get_opposite_share(priors: RatePriors) -> float:
    """Return the share of a homozygote's errors that are the opposite homozygote rather than heterozygous."""
    return _OPPOSITE_SHARE if priors.has_zygosity else MIN_PROBABILITY


@fastmath_kernel
def _get_pseudocounts(priors: RatePriors, rate: int) -> tuple[float, float]:
    """Return the errors and the correct calls that a prior is worth."""
    if rate == _WEAK:
        return _WEAK_DROPOUT_PRIOR
    return priors.shape[rate], priors.shape[rate] * (1 - priors.mean[rate]) / priors.mean[rate]


@kernel
def tabulate_log_rising(priors: RatePriors, max_count: int) -> Floats:
    """Return the log rising factorials (4, 3, max_count + 1) of each prior's two parameters and their sum.

    The last prior is that of weak amplicons. The rows of the two priors on dropout include their log weights.
    """
    table = np.zeros((4, 3, max_count + 1))
    table[_DROPOUT, 0, 0] = log(1 - priors.weak_probability)
    table[_WEAK, 0, 0] = log(priors.weak_probability)
    for rate in range(4):
        if rate != _SHARE or priors.has_zygosity:
            first, second = _get_pseudocounts(priors, rate)
            for index, start in enumerate((first, second, first + second)):
                row = table[rate, index]
                for count in range(max_count):
                    row[count + 1] = row[count] + log(start + count)
    return table


@fastmath_kernel
def _compute_weak_posterior(table: Floats, errors: int, correct: int) -> float:
    """Return a variant's probability of being on a weak amplicon, given the calls of its heterozygous cells."""
    typical = table[_DROPOUT, 0, errors] + table[_DROPOUT, 1, correct] - table[_DROPOUT, 2, errors + correct]
    weak = table[_WEAK, 0, errors] + table[_WEAK, 1, correct] - table[_WEAK, 2, errors + correct]
    return 1 / (1 + exp(typical - weak))


@fastmath_kernel
def _count_errors(calls: Floats, j: int, index: int) -> tuple[float, float]:
    """Return the errors and the correct calls of variant `j`, for the rate at `index` of `_write_emission`."""
    if index == _DROPOUT:
        return calls[HETEROZYGOUS, j, 0] + calls[HETEROZYGOUS, j, 2], calls[HETEROZYGOUS, j, 1]
    if index == _SHARE:
        return calls[HETEROZYGOUS, j, 2], calls[HETEROZYGOUS, j, 0]
    genotype = REFERENCE if index == _ERROR else HOMOZYGOUS
    return calls[genotype, j, 1] + calls[genotype, j, 2 - genotype], calls[genotype, j, genotype]


@fastmath_kernel
def _write_emission(priors: RatePriors, rates: Floats, emission: Floats) -> None:
    """Write P(call | genotype) from a reference's error rate, the dropout, its share, and a mutant's error rate."""
    opposite = get_opposite_share(priors)
    for genotype, error in ((i64(REFERENCE), rates[0]), (i64(HOMOZYGOUS), rates[3])):
        emission[genotype, genotype] = 1 - error
        emission[genotype, HETEROZYGOUS] = error * (1 - opposite)
        emission[genotype, 2 - genotype] = error * opposite
    emission[HETEROZYGOUS, 0] = rates[_DROPOUT] * (1 - rates[_SHARE])
    emission[HETEROZYGOUS, 1] = 1 - rates[_DROPOUT]
    emission[HETEROZYGOUS, 2] = rates[_DROPOUT] * rates[_SHARE]
    for genotype in range(3):
        for call in range(3):
            emission[genotype, call] = max(emission[genotype, call], MIN_PROBABILITY)


@kernel
def update_priors(priors: RatePriors, table: Floats, calls: Floats, rng: np.random.Generator) -> None:
    """Sample `priors` in place, given the counts `calls` (genotype, variant, call), with the rates integrated out.

    `table` is the result of `tabulate_log_rising` for them.
    """
    n_variants = calls.shape[1]
    counts = np.zeros((2, 2 * n_variants), np.int64)
    for rate in range(3):
        if priors.is_learned[rate]:
            n_included = 0
            for index in range(rate, 4, 3):  # both homozygotes share one prior
                for j in range(n_variants):
                    errors, correct = _count_errors(calls, j, index)
                    counts[0, n_included] = errors
                    counts[1, n_included] = correct
                    if rate != _DROPOUT or rng.random() >= _compute_weak_posterior(table, int(errors), int(correct)):
                        n_included += errors + correct > 0
            priors.mean[rate], priors.shape[rate] = sample_beta_prior(
                priors.mean[rate],
                priors.shape[rate],
                counts[0, :n_included],
                counts[1, :n_included],
                _MEAN_PRIORS[rate],
                (i64(0), i64(0)),
                _MIN_SHAPES[rate],
                rng,
            )


@kernel
def sample_emission(
    priors: RatePriors, table: Floats, calls: Floats, is_random: bool, rng: np.random.Generator
) -> Floats:
    """Return a draw of P(call | genotype), (n_variants, 3, 3), given `calls`; unless `is_random`, its mean."""
    emission = np.zeros((calls.shape[1], 3, 3))
    rates = np.zeros(4)
    for j in range(len(emission)):
        for index in range(4):
            rate = index % 3
            rates[index] = priors.mean[rate]
            if priors.is_learned[rate] and (index < 3 or priors.has_zygosity):
                errors, correct = _count_errors(calls, j, index)
                if rate == _DROPOUT:
                    weak = _compute_weak_posterior(table, int(errors), int(correct))
                    rate = _WEAK if weak > (rng.random() if is_random else 0.5) else rate
                first, second = _get_pseudocounts(priors, rate)
                first += f64(errors)
                second += f64(correct)
                if is_random:
                    first = rng.standard_gamma(first)
                    second = rng.standard_gamma(second)
                rates[index] = first / (first + second)
        _write_emission(priors, rates, emission[j])
    return emission


def estimate_emission(priors: RatePriors, calls: Floats | Ints) -> Floats:
    """Return the posterior mean of P(call | genotype) given the counts `calls` (genotype, variant, call)."""
    table = tabulate_log_rising(priors, int(calls.sum(axis=2).max()) + 1)
    return sample_emission(priors, table, calls.astype(np.float32, order="C"), False, np.random.default_rng(0))

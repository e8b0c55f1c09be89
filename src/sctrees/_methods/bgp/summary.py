"""The stored summary of each gene's fits, and the quantities derived from it without GPflow."""

from dataclasses import dataclass, fields
from typing import Literal, NamedTuple, Self

import numpy as np
from scipy.stats import false_discovery_control

from sctrees._base.types import Bools, Floats, Ints

type Likelihood = Literal["negative_binomial", "gaussian"]

STATUSES = ("ok", "not converged", "failed", "too few cells", "constant", "not selected")
CURVE_TIMES = np.linspace(0, 1, 61)
"""The unit times at which curves are stored. Stored results depend on their number."""


@dataclass(frozen=True)
class GeneFits:
    """One row per gene, in the gene's own units; for counts, in log counts at a size factor of 1.

    Hyperparameters, ELBO and curves are those at the most probable time.
    """

    status: Ints
    log_bayes_factor: Floats
    arm_pvalue: Floats
    posterior: Floats  # [gene, candidate time]
    gap: Floats  # the first arm minus the second, on average
    length_scale: Floats  # in unit time
    signal_variance: Floats
    noise: Floats  # the Gaussian's variance, or the negative binomial's dispersion
    elbo: Floats
    trunk_used: Bools  # whether the trunk's cells could count as evidence for a time before the split
    curves: Floats  # [gene, 4, CURVE_TIMES]: the two arms' means, then their variances
    batch_effects: Floats  # [gene, batch]

    @classmethod
    def create_empty(cls, status: Ints, n_times: int, n_batches: int) -> Self:
        """Create the rows of genes that have no fit."""
        n_genes = len(status)
        log_bayes_factor, pvalue, gap, scale, signal, noise, elbo = np.full((7, n_genes), np.nan)
        posterior = np.full((n_genes, n_times), np.nan)
        curves = np.full((n_genes, 4, len(CURVE_TIMES)), np.nan, np.float32)
        effects = np.full((n_genes, n_batches), np.nan)
        trunk_used = np.zeros(n_genes, bool)
        return cls(
            status, log_bayes_factor, pvalue, posterior, gap, scale, signal, noise, elbo, trunk_used, curves, effects
        )

    def set_rows(self, genes: Ints | slice, fits: Self) -> None:
        """Copy `fits` into the rows `genes`, in place."""
        for field in fields(self):
            getattr(self, field.name)[genes] = getattr(fits, field.name)


class Votes(NamedTuple):
    """The genes that determine shared assignments, and the contribution of each to the log odds of the first arm."""

    genes: Ints
    log_odds: Floats  # [cell, voting gene]

    def sum_others(self, genes: Ints) -> Floats:
        """Return the log odds (n_cells, n_genes) without each gene's own contribution, which would count twice."""
        return self.log_odds @ (self.genes[:, None] != genes).astype(float)


def adjust_pvalues(pvalues: Floats) -> Floats:
    """Return the Benjamini-Hochberg adjusted p-values. NaN marks a gene that was not tested."""
    adjusted = pvalues.copy()
    is_tested = ~np.isnan(pvalues)
    adjusted[is_tested] = false_discovery_control(pvalues[is_tested])
    return adjusted


def compute_mean_and_interval(posterior: Floats, times: Floats, end: float, mass: float = 0.95) -> Floats:
    """Return the mean and the bounds of the central credible interval, (3, n_genes).

    Each candidate in `times` represents the times nearest to it; the last extends to `end`.
    """
    edges = np.r_[times[0], (times[1:] + times[:-1]) / 2, max(times[-1], end)]
    cdf = posterior.cumsum(axis=1)
    tail = (1 - mass) / 2
    low = (cdf > tail).argmax(axis=1)
    high = (cdf >= 1 - tail).argmax(axis=1)
    return np.where(np.isnan(cdf[:, 0]), np.nan, [posterior @ times, edges[low], edges[high + 1]])


def compute_label_log_odds(label: Ints, confidence: float) -> Floats:
    """Return the prior log odds of the first arm, for the labels +1, -1 and 0."""
    return label * np.log(confidence / (1 - confidence))


def prepare_expression(likelihood: Likelihood, values: Floats, size_factor: Floats | None) -> tuple[Floats, Floats]:
    """Return the values that `likelihood` models (n_cells, n_genes), and the offset of their latent mean (n_cells, 1).

    `size_factor` is None unless `values` are counts.
    """
    if size_factor is not None and likelihood == "negative_binomial":
        return values, np.log(size_factor)[:, None]
    return values if size_factor is None else np.log1p(values / size_factor[:, None]), np.zeros((len(values), 1))


def compute_expression_log_odds(
    likelihood: Likelihood, y: Floats, offset: Floats, unit_time: Floats, curves: Floats, noise: Floats
) -> Floats:
    """Return the contribution of each value of `y` (n_cells, n_genes) to the first arm's log odds.

    `offset` is added to the curves: the batch effects, and for counts the log size factors.
    """
    means, variances = np.split(interpolate_curves(unit_time, CURVE_TIMES, curves).transpose(1, 2, 0), 2)
    means = means + offset
    if likelihood == "gaussian":
        first, second = -((y - means) ** 2 + variances) / (2 * noise)
    else:
        first, second = y * means - (y + 1 / noise) * np.log1p(noise * np.exp(means))
    return first - second


def interpolate_curves(new_times: Floats, times: Floats, values: Floats) -> Floats:
    """Interpolate linearly along the last axis, with constant extrapolation. `times` need not be sorted."""
    order = np.argsort(times, kind="stable")
    rows = [np.interp(new_times, times[order], row[order]) for row in values.reshape(-1, len(times))]
    return np.reshape(rows, (*values.shape[:-1], len(new_times)))

"""The cells' times, arms, batches and size factors, and the effects of the last two on expression."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import pinvh
from scipy.stats import rankdata

from sctrees._base.types import Bools, Floats, Ints
from sctrees._numerics.aggregation import build_indicator_matrix, sum_by_group

_N_PERIODS = 20  # quantiles of time, within which batches and arms are compared
_MIN_PERIOD_CELLS = 20
_N_SCALING_STEPS = 100  # of iterative proportional fitting, which is slow where batches and arms are nearly confounded
_PSEUDOCOUNT = 0.5  # keeps a ratio of counts finite
_MIN_RATIO_COUNT = 10  # weighted counts of a gene from which the ratio between the arms is informative
_BANDWIDTH = 0.03  # in unit time, of the kernel smoother
_N_SMOOTHER_BINS = 200


@dataclass(frozen=True)
class Covariates:
    """The cells of one fork."""

    time: Floats  # in unit time
    label: Ints  # +1 and -1 for the arms, 0 for none
    batch: Ints  # numbered from 0
    size_factor: Floats | None = None  # relative to the median cell; None unless the values are counts

    @cached_property
    def period(self) -> Ints:
        """The quantile of time of each cell, numbered from 0."""
        n_cells = len(self.time)
        period_size = max(n_cells / _N_PERIODS, _MIN_PERIOD_CELLS)
        return _number_groups((rankdata(self.time, "min") - 1) // period_size)

    def smooth_over_time(self, values: Floats, times: Floats) -> Floats:
        """Return the local means (n_times, n_genes) of `values` (n_cells, n_genes), by a Gaussian kernel."""
        grid, index, size = np.unique(np.rint(self.time * _N_SMOOTHER_BINS), return_inverse=True, return_counts=True)
        distance = ((times[:, None] - grid / _N_SMOOTHER_BINS) / _BANDWIDTH) ** 2
        weights = np.exp((distance.min(axis=1, keepdims=True) - distance) / 2)
        return weights @ sum_by_group(values, index) / (weights @ size)[:, None]

    def estimate_additive_batch_effects(self, values: Floats) -> Floats:
        """Return the least-squares shifts (n_batches, n_genes) among cells of the same arm and period."""
        stratum = _number_groups(self.period, self.label)
        table = self._count_by_batch(stratum, np.ones(len(stratum)))
        fraction = table / table.sum(axis=1, keepdims=True)
        information = np.diag(table.sum(axis=0)) - table.T @ fraction
        score = sum_by_group(values, self.batch) - fraction.T @ sum_by_group(values, stratum)
        return pinvh(information, atol=1e-6) @ score

    def estimate_log_batch_effects(self, counts: Floats) -> Floats:
        """Return the Poisson log fold changes (n_batches, n_genes) among cells of the same arm and period."""
        stratum = _number_groups(self.period, self.label)
        exposure = self._count_by_batch(stratum, self.size_factor)
        stratum_total = sum_by_group(counts, stratum)
        batch_total = sum_by_group(counts, self.batch)
        effect = np.ones_like(batch_total)
        for _ in range(_N_SCALING_STEPS if len(effect) > 1 else 0):
            expected = exposure.T @ (stratum_total / (exposure @ effect))
            effect = (batch_total + _PSEUDOCOUNT) / (expected + _PSEUDOCOUNT)
        return np.log(effect)

    def build_arm_weights(self, library_size: Floats) -> Floats:
        """Return weights (2, n_cells) under which the arms have equal library size in each period and batch."""
        stratum = _number_groups(self.period, self.batch)
        is_on_arm = np.array([self.label > 0, self.label < 0])
        totals = sum_by_group((is_on_arm * library_size).T, stratum)[stratum].T
        return is_on_arm * totals[::-1] / np.maximum(totals.sum(axis=0), 1)

    def _count_by_batch(self, stratum: Ints, weights: Any) -> Floats:
        """Return the sums of `weights` (n_strata, n_batches)."""
        return ((build_indicator_matrix(stratum) * weights) @ build_indicator_matrix(self.batch).T).toarray()


def find_arm_dependent_genes(arm_counts: Floats) -> Bools:
    """Return the half of the expressed genes whose ratio between the arms is farthest from the median ratio.

    `arm_counts` (2, n_genes) are sums under `Covariates.build_arm_weights`. In a library size, a gene such as insulin
    would make all other genes appear lower on its arm.
    """
    is_expressed = arm_counts.sum(axis=0) >= _MIN_RATIO_COUNT
    if not is_expressed.any():
        return is_expressed
    log_ratio = np.subtract(*np.log(arm_counts + _PSEUDOCOUNT))
    deviation = np.abs(log_ratio - np.median(log_ratio[is_expressed]))
    return is_expressed & (deviation > np.median(deviation[is_expressed]))


def _number_groups(*columns: Any) -> Ints:
    """Return the index of each row of `columns` among the distinct rows."""
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()

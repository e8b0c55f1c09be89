"""Test whether trends differ between conditions, with samples as the replicates.

Each sample is reduced to its mean residual from the pooled trend in a few windows of pseudotime, so that a different
distribution of cells along the path is no difference in trend. Each window gets a moderated F test (Smyth, 2004).
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import optimize, sparse, special, stats

from sctrees._base.types import Floats, Ints
from sctrees._methods.trends.splines import SplineSmoother
from sctrees._numerics.aggregation import build_indicator_matrix
from sctrees._numerics.sparse_product import sum_rows

_N_STAGES = 4  # consecutive windows with equally many cells; the whole path is one more
_MIN_DETECTED_CELLS = 10  # in a window; with fewer nonzero values, the samples' means are far from normal
_MAX_PRIOR_DF = 50  # so that a feature's own variance always counts


@dataclass(frozen=True)
class ConditionTest:
    """The design of the test along one path."""

    smoother: SplineSmoother
    members: sparse.csr_array  # (n_windows * n_samples, n_cells): indicates the cells of each window and sample
    condition: Ints  # (n_samples,)

    @classmethod
    def from_cells(cls, smoother: SplineSmoother, time: Floats, sample: Ints, condition: Ints) -> Self:
        """Build the test from each cell's `sample` and each sample's `condition`."""
        stage = np.searchsorted(np.quantile(time, np.arange(1, _N_STAGES) / _N_STAGES), time)
        rows = np.r_[sample, (1 + stage) * len(condition) + sample]
        shape = (1 + _N_STAGES) * len(condition), len(time)
        return cls(
            smoother, build_indicator_matrix(rows, rows=np.tile(np.arange(len(time)), 2), shape=shape), condition
        )

    @property
    def sizes(self) -> Floats:
        """The number of cells (n_windows, n_samples)."""
        return self.members.sum(axis=1).reshape(-1, len(self.condition))

    def summarize_samples(self, values: Any) -> Floats:
        """Return the mean residuals (n_windows, n_samples, n_features) in standard deviations of the window's cells.

        They are NaN for a feature that cannot be tested in a window.
        """
        shape = *self.sizes.shape, -1
        sums, squares, n_detected = (
            sum_rows(self.members, part).reshape(shape) for part in (values, values**2, values != 0)
        )
        bins = self.smoother.bin_weights
        expected = (self.members @ bins.sign().T) @ (self.smoother.to_bins @ sum_rows(bins, values))
        n_cells = self.sizes.sum(axis=1, keepdims=True).clip(1)
        second = squares.sum(axis=1) / n_cells
        variance = second - (sums.sum(axis=1) / n_cells) ** 2
        is_testable = (n_detected.sum(axis=1) >= _MIN_DETECTED_CELLS) & (variance > 1e-9 * second)
        scale = np.sqrt(np.where(is_testable, variance, np.nan))
        return (sums - expected.reshape(shape)) / self.sizes.clip(1)[..., None] / scale[:, None]

    def compute_p_values(self, residuals: Floats) -> Floats:
        """Return each feature's p-value: Simes' combination over the windows that can be tested, or NaN."""
        p_values = np.sort([self._test_window(*window) for window in zip(residuals, self.sizes, strict=True)], axis=0)
        ranks = np.arange(1, len(p_values) + 1)[:, None]
        return np.fmin.reduce(p_values * np.isfinite(p_values).sum(axis=0) / ranks)

    def _test_window(self, means: Floats, sizes: Floats) -> Floats:
        p_values = np.full(means.shape[1], np.nan)
        is_testable = np.isfinite(means[0])
        means = means[sizes > 0][:, is_testable]
        present, condition = np.unique(self.condition[sizes > 0], return_inverse=True)
        sizes = sizes[sizes > 0]
        df = len(sizes) - len(present)
        if len(present) < 2 or df < 1 or not is_testable.any():
            return p_values

        def sum_squares(group: Ints, weights: Floats) -> Floats:
            indicator = build_indicator_matrix(group) * weights
            return weights @ (means - (indicator @ means / indicator.sum(axis=1)[:, None])[group]) ** 2

        # A sample's variance is 1 / size plus that between samples, which is estimated from the median feature.
        inflation = np.median(sum_squares(condition, sizes)) / stats.chi2.median(df)
        weights = 1 / (1 / sizes + max(float(inflation) - 1, 0) / sizes.mean())
        within = sum_squares(condition, weights)
        between = (sum_squares(np.zeros_like(condition), weights) - within).clip(0) / (len(present) - 1)
        variance, total_df = _moderate_variances(within / df + 1e-12, df)
        p_values[is_testable] = stats.f.sf(between / variance, len(present) - 1, total_df)
        return p_values


def _moderate_variances(variances: Floats, df: int) -> tuple[Floats, float]:
    """Return the posterior variances and their degrees of freedom, under a prior fitted to the log variances."""
    logs = np.log(variances) - special.digamma(df / 2) + np.log(df / 2)
    if len(logs) < 3:
        return variances, df
    excess = max(logs.var(ddof=1) - special.polygamma(1, df / 2), special.polygamma(1, _MAX_PRIOR_DF / 2))
    half_df = optimize.brentq(lambda half: float(special.polygamma(1, half) - excess), 1e-6, _MAX_PRIOR_DF)
    prior = np.exp(logs.mean() + special.digamma(half_df) - np.log(half_df))
    return (2 * half_df * prior + df * variances) / (2 * half_df + df), 2 * half_df + df

"""Weighted regression splines along one path, with heteroscedasticity-consistent standard errors."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.interpolate import BSpline

from sctrees._base.types import Floats
from sctrees._numerics.sparse_product import sum_rows

DEFAULT_DF = 7
"""The degrees of freedom of a curve, beyond its mean."""
MIN_DF = 3
"""Those of a single cubic."""
BAND_HALF_WIDTH = 1.96
"""Of a pointwise 95% confidence band, in standard errors."""

_N_BINS = 128  # of consecutive cells, which share a row of the design matrix
_N_GRID_TIMES = 50  # at which the curves are evaluated
_DEGREE = 3


@dataclass(frozen=True)
class SplineSmoother:
    """The linear map from the values of a path's cells to a cubic spline, which is the same for every feature."""

    grid: Floats  # (n_times,)
    bin_weights: sparse.csr_array  # (n_bins, n_cells): the weight of each cell, in its bin
    to_bins: Floats  # (n_bins, n_bins): from the bins' weighted sums to their fitted values
    to_grid: Floats  # (n_times, n_bins): from the bins' weighted sums to the curve

    @classmethod
    def from_cells(cls, time: Floats, weights: Floats, df: int) -> Self:
        """Build the smoother with `df` degrees of freedom beyond the mean."""
        order = np.argsort(time, kind="stable")
        # Evenly spaced in the sum of time and rank, the knots and the grid resolve crowded and sparse stages alike.
        position = (time[order] - time.min()) / np.ptp(time) + weights[order].cumsum() / weights.sum()
        breaks, grid = (
            np.interp(np.linspace(position[0], position[-1], size), position, time[order])
            for size in (df - 1, _N_GRID_TIMES)
        )
        knots = np.pad(np.unique(breaks), _DEGREE, "edge")
        bins = np.arange(len(time)) * min(_N_BINS, len(time)) // len(time)
        bin_weights = sparse.csr_array((weights[order], (bins, order)))
        sums = (bin_weights @ BSpline.design_matrix(time, knots, _DEGREE)).toarray()
        design = sums / bin_weights.sum(axis=1)[:, None]
        to_coefficients = np.linalg.pinv(design.T @ sums, 1e-10, hermitian=True) @ design.T
        to_grid = BSpline.design_matrix(grid, knots, _DEGREE) @ to_coefficients
        return cls(grid, bin_weights, design @ to_coefficients, to_grid)

    def fit_curves(self, values: Any) -> tuple[Floats, Floats, Floats]:
        """Return the curves of `values` (n_cells, n_features), their HC3 standard errors, and each one's R squared."""
        sums = sum_rows(self.bin_weights, values)
        fitted = self.to_bins @ sums
        bin_totals = self.bin_weights.sum(axis=1)
        mean = sums.sum(axis=0) / bin_totals.sum()
        sum_squares = self.bin_weights.sum(axis=0) @ (squares := values**2)
        total = sum_squares - bin_totals.sum() * mean**2
        r_squared = bin_totals @ (fitted - mean) ** 2 / np.where(total > 1e-9 * sum_squares, total, np.inf)

        squared_weights: sparse.csr_array = self.bin_weights.power(2)
        squared_total = squared_weights.sum(axis=1)
        squared_residuals = (
            sum_rows(squared_weights, squares)
            - 2 * fitted * sum_rows(squared_weights, values)
            + fitted**2 * squared_total[:, None]
        ).clip(0)
        leverage = (self.to_bins.diagonal() * squared_total / bin_totals).clip(max=0.99)
        return self.to_grid @ sums, np.sqrt((self.to_grid / (1 - leverage)) ** 2 @ squared_residuals), r_squared

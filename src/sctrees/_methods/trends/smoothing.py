"""Gaussian kernel smoothing: the mean, standard deviation and derivative along a path (equations 15 and 16)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sctrees._base.types import NULL, Floats, Ints
from sctrees._numerics.sparse_product import sum_rows

_NODES_PER_BANDWIDTH = 16  # of the linear binning grid; the binning error falls with the square of this number
_MAX_DISTANCE = 3  # in bandwidths: the trend is NaN where no cell is this near


@dataclass(frozen=True)
class Curves:
    """The trends along one path or branch."""

    time: Floats
    n_cells: Floats  # the sum of the kernel weights; a cell at exactly that time counts in full
    mean: Floats  # [time, feature]
    sd: Floats
    derivative: Floats


def compute_default_bandwidth(time: Floats) -> float:
    """Apply Silverman's rule: equation 15 with sigma = 1.34 sd N^(-1/5), whose Gaussian has the sd sigma / sqrt(2)."""
    return 1.34 * float(time.std()) * len(time) ** -0.2 / 2**0.5


def infer_branch_parents(time: Floats, branch: Ints, n_branches: int) -> Ints:
    """Return for each branch the earlier one that ends nearest to its start; `NULL` if none ends before it."""
    start, early, late, end = np.array([np.quantile(time[branch == b], [0, 0.1, 0.9, 1]) for b in range(n_branches)]).T
    distance = np.where(late < early[:, None], np.abs(end - start[:, None]), np.inf)
    return np.where(np.isfinite(distance).any(axis=1), distance.argmin(axis=1), NULL)


def smooth_trends(values: Any, squares: Any, time: Floats, weights: Floats, grid: Floats, bandwidth: float) -> Curves:
    """Return the trends at the times `grid` of `values` (n_cells, n_features), dense or sparse, with cell `weights`.

    `squares` is `values**2`, which all curves share.
    """
    node_time, bin_weights = _bin_linearly(time, weights, bandwidth / _NODES_PER_BANDWIDTH)
    node_size = bin_weights.sum(axis=1)
    sum_values = sum_rows(bin_weights, values)
    offset = (node_time - grid[:, None]) / bandwidth
    kernel = np.exp(-(offset**2) / 2)
    total = kernel @ node_size
    kernel /= np.where(np.abs(offset).min(axis=1) <= _MAX_DISTANCE, total, np.nan)[:, None]
    mean = kernel @ sum_values
    slope = kernel * offset / bandwidth
    sd = np.sqrt(np.maximum(kernel @ sum_rows(bin_weights, squares) - mean**2, 0))
    return Curves(grid, total, mean, sd, slope @ sum_values - (slope @ node_size)[:, None] * mean)


def concatenate_curves(parts: Iterable[Curves]) -> Curves:
    """Concatenate the points of several curves."""
    return Curves(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def compute_value_range(curves: Iterable[Curves]) -> tuple[Floats, Floats]:
    """Return each feature's minimum mean and the range of its means; infinite if that is only rounding error."""
    means = np.vstack([curve.mean for curve in curves])
    low = np.nanmin(means, axis=0)
    high = np.nanmax(means, axis=0)
    return low, np.where(high - low > 1e-9 * np.abs(high), high - low, np.inf)


def compute_explained_fraction(curves: Iterable[Curves]) -> Floats:
    """Return the fraction of each feature's variance over the cells that its trends explain."""
    points = concatenate_curves(curves)
    weights = points.n_cells / points.n_cells.sum()
    explained = weights @ np.nan_to_num(points.mean - weights @ np.nan_to_num(points.mean)) ** 2
    total = explained + weights @ np.nan_to_num(points.sd) ** 2
    return np.where(np.isfinite(compute_value_range([points])[1]), explained / (total + 1e-300), 0)


def _bin_linearly(time: Floats, weights: Floats, step: float) -> tuple[Floats, sparse.csr_array]:
    """Bin the cells of positive weight linearly on a grid of spacing `step`, so that they are summed only once.

    Return the times of the non-empty nodes, and the weights (n_nodes, n_cells).
    """
    cells = np.flatnonzero(weights > 0)
    start = time[cells].min()
    lower, fraction = np.divmod((time[cells] - start) / step, 1)
    nodes, row = np.unique(np.r_[lower, lower + 1], return_inverse=True)
    columns = np.tile(cells, 2)
    entries = np.r_[1 - fraction, fraction] * weights[columns]
    return start + nodes * step, sparse.csr_array((entries, (row, columns)), (len(nodes), len(time)))

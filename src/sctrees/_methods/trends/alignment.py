"""The shift in pseudotime at which a replicate's trends best match those of a reference."""

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import Floats
from sctrees._methods.trends.smoothing import Curves, compute_explained_fraction

_GRID_SIZE = 200  # shifts in the coarse search, and times at which two curves are compared
_MAX_FEATURES = 100  # those with the strongest trends; more add time but little information

type _Series = tuple[Floats, Floats]  # evenly spaced times, and the means (n_times, n_features)


def find_best_shift(pairs: list[tuple[Curves, Curves]]) -> tuple[float, float]:
    """Return the shift to add to the replicate's times, and the mean correlation at that shift.

    `pairs` has the (reference, replicate) curves of each path. Each feature is weighted by the fraction of its variance
    that the trend explains, so that constant features add no noise.
    """
    explained = compute_explained_fraction([reference for reference, _ in pairs])
    features = np.argsort(-explained, kind="stable")[:_MAX_FEATURES]
    min_shift = min(reference.time[0] - other.time[-1] for reference, other in pairs)
    max_shift = max(reference.time[-1] - other.time[0] for reference, other in pairs)
    series = [[(curves.time, curves.mean.take(features, axis=1)) for curves in pair] for pair in pairs]
    weights = explained[features] / (explained[features].sum() + 1e-300)
    workspace = np.empty((2, _GRID_SIZE, len(features)))

    def score_shift(shift: float) -> float:
        scores = (_correlate_curves(reference, other, shift, weights, workspace) for reference, other in series)
        return sum(scores) / len(series)

    coarse_shifts, step = np.linspace(min_shift, max_shift, _GRID_SIZE, retstep=True)
    shift = max(max(coarse_shifts, key=score_shift) + step * np.linspace(-1, 1, 21), key=score_shift)
    return float(shift), score_shift(shift)


@fastmath_kernel
def _correlate_curves(reference: _Series, other: _Series, shift: float, weights: Floats, workspace: Floats) -> float:
    """Return the features' correlations over the overlap, summed with `weights`; 0 unless it exceeds half a curve.

    `workspace` is float64 (2, _GRID_SIZE, n_features).
    """
    time = reference[0]
    other_time = other[0]
    start = max(time[0], other_time[0] + shift)
    end = min(time[-1], other_time[-1] + shift)
    if end - start <= min(time[-1] - time[0], other_time[-1] - other_time[0]) / 2:
        return 0.0
    x = workspace[0]
    y = workspace[1]
    n_points = 0
    for i in range(1, _GRID_SIZE - 1):
        point = start + i * (end - start) / (_GRID_SIZE - 1)
        _interpolate_row(reference, point, x[n_points])
        _interpolate_row(other, point - shift, y[n_points])
        n_points += not np.isnan(x[n_points, 0] + y[n_points, 0])  # far from any cell, all features are NaN
    score = 0.0
    for feature in range(len(weights)):
        x_mean = y_mean = product = x_squares = y_squares = 0.0
        for i in range(n_points):
            x_mean += x[i, feature] / n_points
            y_mean += y[i, feature] / n_points
        for i in range(n_points):
            product += (x[i, feature] - x_mean) * (y[i, feature] - y_mean)
            x_squares += (x[i, feature] - x_mean) ** 2
            y_squares += (y[i, feature] - y_mean) ** 2
        score += weights[feature] * product / (np.sqrt(x_squares * y_squares) + 1e-300)
    return score


@fastmath_kernel
def _interpolate_row(series: _Series, point: float, row: Floats) -> None:
    """Write the values of `series` at the time `point`, which is within its range, to `row` (n_features,)."""
    time, values = series
    position = (point - time[0]) / (time[-1] - time[0]) * (len(time) - 1)
    lower = min(int(position), len(time) - 2)
    fraction = position - lower
    for feature in range(len(row)):
        row[feature] = (1 - fraction) * values[lower, feature] + fraction * values[lower + 1, feature]

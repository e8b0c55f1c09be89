"""Estimate each feature's center, variance and signal-to-noise ratio (SNR), for data that are not from Sanity."""

from typing import NamedTuple

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Floats, Ints

_CENTERING_BLOCK_VALUES = 2**16  # float64 temporaries of this size stay in the L2 cache
_SUM_BLOCK_VALUES = 2**18  # enough work per block to amortize its dispatch
_MAX_ITERATIONS = 50  # a safeguard against a feature that does not converge
_TOLERANCE = 0.05  # step size at convergence, in standard errors
_MIN_VARIANCE = 1e-60  # keeps the weight of an exact value finite, when cubed too
_MAX_DECREASE = 0.9  # fraction of the variance that one step may remove, so that it stays positive


class CenteredValues(NamedTuple):
    """Centered values, and statistics (n_features,) that are in the units of the data and averaged over the batches."""

    values: Floats  # float32 (2, n_cells, n_features): centered means and squared errors, in `unit`
    unit: Floats
    center: Floats
    variance: Floats
    snr: Floats  # 0 for a constant feature


def center_batches(mean: Floats, error: Floats | None, batch: Ints, workers: Workers) -> CenteredValues:
    """Center each batch of `mean` (n_cells, n_features). Where `error` is infinite, `mean` must be 0."""
    max_magnitude = np.maximum(mean.max(axis=0).astype(float), -mean.min(axis=0).astype(float))
    unit = np.ldexp(1.0, np.frexp(max_magnitude)[1])  # a power of 2: squares fit float32, and division is exact
    error = np.broadcast_to(0.0, mean.shape) if error is None else error
    if not batch.any():
        return _center_batch(mean, error, unit, workers)
    values = np.empty((2, *mean.shape), np.float32)
    statistics = np.zeros((3, len(unit)))
    for label in np.unique(batch):
        in_batch = batch == label
        centered = _center_batch(mean[in_batch], error[in_batch], unit, workers)
        values[:, in_batch] = centered.values
        statistics += in_batch.mean() * np.array([centered.center, centered.variance, centered.snr])
    return CenteredValues(values, unit, *statistics)


def _center_batch(mean: Floats, error: Floats, unit: Floats, workers: Workers) -> CenteredValues:
    is_observed = error < np.inf
    values = np.empty((2, *mean.shape), np.float32)
    # Subtracting the unweighted mean in float64 first keeps a large offset from exhausting the precision of float32.
    offset = mean.sum(axis=0, dtype=float) / np.maximum(is_observed.sum(axis=0), 1)

    def fill_block(rows: slice) -> None:
        values[0, rows] = (mean[rows] - offset) / unit * is_observed[rows]
        with np.errstate(over="ignore"):  # an error that overflows marks a missing value
            values[1, rows] = np.square(error[rows] / unit)

    workers.run(fill_block, split_range(len(mean), _CENTERING_BLOCK_VALUES // len(unit)))
    maximum = values[0].max(axis=0, where=is_observed, initial=-np.inf)
    is_variable = maximum > values[0].min(axis=0, where=is_observed, initial=np.inf)
    center, variance, snr = _fit_prior(values, workers)
    np.subtract(values[0], center.astype(np.float32), out=values[0], where=is_observed)
    return CenteredValues(
        values, unit, offset + center * unit, variance * unit**2 * is_variable, snr.clip(1e-300) * is_variable
    )


def _fit_prior(values: Floats, workers: Workers) -> tuple[Floats, Floats, Floats]:
    """Return each feature's center, variance v and SNR, from means and squared errors (2, n_cells, n_features).

    The first two maximize the likelihood under N(center, v + error^2). The SNR is the mean of d^2 / e^2, where d
    and e are a cell's posterior mean and standard deviation under that prior.
    """
    _, n_cells, n_features = values.shape
    blocks = split_range(n_cells, _SUM_BLOCK_VALUES // n_features)
    center = np.zeros(n_features)
    variance = np.einsum("ij,ij->j", values[0], values[0]).astype(float) / n_cells + _MIN_VARIANCE

    def sum_block(rows: slice) -> Floats:
        sums = np.zeros((6, n_features))
        _accumulate_weighted_sums(values[0, rows], values[1, rows], center, variance, sums)
        return sums

    for _ in range(_MAX_ITERATIONS):
        w, wd, ww, wwdd, wwwdd, ratio = np.sum(list(workers.map(sum_block, blocks)), axis=0)
        # Use the curvature at the optimum: Fisher scoring, with ww, oscillates if precise cells have large residuals.
        curvature = np.maximum(ww / 2, 2 * w * (wwwdd / (wwdd + 1e-300)) - ww) + 1e-300
        center_step = wd / (w + 1e-300)
        variance_step = np.maximum((wwdd - w) / curvature, _MIN_VARIANCE - _MAX_DECREASE * variance)
        snr = ratio * variance / n_cells
        center = center + center_step
        variance = variance + variance_step
        if (np.abs(variance_step) * np.sqrt(curvature) + np.abs(center_step) * np.sqrt(w) < _TOLERANCE).all():
            break
    return center, variance, snr


@fastmath_kernel
def _accumulate_weighted_sums(mean: Floats, noise: Floats, center: Floats, variance: Floats, sums: Floats) -> None:
    """Add the sums over cells of w, wd, w^2, (wd)^2, w (wd)^2 and w d^2 / noise to `sums`, float64 (6, n_features).

    w = 1 / (variance + noise) and d = mean - center. `mean` and `noise` are float32 (n_cells, n_features).
    """
    for cell in range(len(mean)):
        for g in range(len(center)):  # one loop over all six sums would not vectorize
            w = 1 / (variance[g] + noise[cell, g])
            d = mean[cell, g] - center[g]
            sums[0, g] += w
            sums[1, g] += w * d
            sums[2, g] += w * w
        for g in range(len(center)):
            w = 1 / (variance[g] + noise[cell, g])
            d = mean[cell, g] - center[g]
            sums[3, g] += (w * d) ** 2
            sums[4, g] += w * (w * d) ** 2
            sums[5, g] += w * d * d / (noise[cell, g] + 1e-100)

"""Choose each gene's prior variance: the v on the published grid that maximizes p(v) / v."""

import math

import numpy as np

from sctrees._base.jit import fastmath_kernel, kernel
from sctrees._base.types import Floats, Ints, i64
from sctrees._methods.sanity.omega import wright_omega
from sctrees._methods.sanity.posterior import CURVATURE, OFFSET, TOTAL, VARIANCE, compute_posterior

_VARIANCES = np.geomspace(0.001, 50, 160)  # the published grid
_STRIDE = 16  # grid points per step of the coarse scan, whose local maxima are then refined by bisection
_MAX_DECLINE = 20  # log evidence; after a larger drop in one step, the coarse scan has passed the maximum
_MAX_HALLEY_STEPS = 100  # a safeguard; the iteration converges cubically
_OFFSET_TOLERANCE = 1e-6  # natural log; the evidence is stationary in the offset
_MIN_WEIGHT = 1e-9  # cells; a smaller frequency is rounding error
_COUNT, _LOG_SIZE, _WEIGHT, _Y = range(4)  # rows of `bins`


@fastmath_kernel
def _compute_log_evidence(bins: Floats, n_bins: int, n: float, v: float, offset: float) -> tuple[float, float, float]:
    """Solve sum y = v n for the offset; return log p(v) - log v, the offset and R.

    log p(v) = sum[k d - d^2 / 2v - log(1 + y) / 2] - n q - log(R) / 2

    `bins`, float64 (4, at least n_bins), contains the gene's non-empty histogram bins. Its row `_Y` is overwritten.
    """
    total = slope = 0.0
    for _ in range(_MAX_HALLEY_STEPS):
        total = slope = curvature = 0.0
        for i in range(n_bins):
            y = bins[_Y, i] = wright_omega(v * bins[_COUNT, i] + bins[_LOG_SIZE, i] + offset)
            r = 1 / (1 + y)
            total += bins[_WEIGHT, i] * y
            slope += bins[_WEIGHT, i] * y * r
            curvature += bins[_WEIGHT, i] * y * r * r * r
        # Halley's method on log(sum y), which is nearly linear in the offset.
        step = math.log(v * n / total) * total / slope
        if abs(step) < _OFFSET_TOLERANCE:
            break
        offset += step / min(2.0, max(0.5, 1 + step * (curvature / slope - slope / total) / 2))
    # q is computed from the current y, which makes the value stationary in the offset.
    value = -n * (math.log(total) - offset) - math.log(slope / total) / 2 - math.log(v)
    for i in range(n_bins):
        k = bins[_COUNT, i]
        y = bins[_Y, i]
        value += bins[_WEIGHT, i] * ((v * k - y) * (v * k + y) / (2 * v) - math.log(1 + y) / 2)
    return value, offset, slope / total


@fastmath_kernel
def _maximize_evidence(bins: Floats, n_bins: int, n: float, offset: float, trials: Floats) -> int:
    """Return the index of the best variance. Write each result of `_compute_log_evidence` to its row of `trials`."""
    last = len(_VARIANCES) - 1
    for index in range(len(_VARIANCES)):
        trials[index, 0] = -np.inf
    previous = offset - math.log(_VARIANCES[_STRIDE] / _VARIANCES[0])
    for scan in range(0, last + _STRIDE, _STRIDE):
        i = min(scan, last)
        trials[i, 0], trials[i, 1], trials[i, 2] = _compute_log_evidence(bins, n_bins, n, _VARIANCES[i], offset)
        offset = 2 * trials[i, 1] - previous  # linear extrapolation
        previous = trials[i, 1]
        if scan >= _STRIDE and trials[i, 0] < trials[scan - _STRIDE, 0] - _MAX_DECLINE:
            break
    best = 0
    for scan in range(0, last + _STRIDE, _STRIDE):
        peak = min(scan, last)
        best_neighbor = max(trials[max(scan - _STRIDE, 0), 0], trials[min(scan + _STRIDE, last), 0])
        if trials[peak, 0] < best_neighbor or trials[peak, 0] == -np.inf:
            continue
        step = _STRIDE // 2
        while step:
            for i in (peak - step, peak + step):
                if 0 <= i <= last:
                    v = _VARIANCES[i]
                    guess = trials[peak, 1] + math.log(v / _VARIANCES[peak])
                    trials[i, 0], trials[i, 1], trials[i, 2] = _compute_log_evidence(bins, n_bins, n, v, guess)
                    if trials[i, 0] > trials[peak, 0]:
                        peak = i
                        break
            step //= 2
        if trials[peak, 0] > trials[best, 0]:
            best = peak
    return best


@kernel
def fit_genes(
    indptr: Ints, count: Ints, frequency: Floats, log_size: Floats, occupancy: Floats
) -> tuple[Floats, Floats]:
    """Return the genes' parameters, float64 (n_genes, 4), and their mean(d^2 / e^2), (n_genes, 1).

    `indptr` (n_genes + 1,) delimits each gene's rows of a `CountHistogram` with the fields `count` and `frequency`.
    `log_size` and `occupancy` (n_nodes,) describe its grid.
    """
    n_genes = len(indptr) - 1
    n_nodes = len(log_size)
    parameters = np.zeros((n_genes, 4))
    snr = np.zeros((n_genes, 1))
    trials = np.zeros((len(_VARIANCES), 3))
    zero_frequency = np.zeros((1, n_nodes))
    max_rows = 0
    for gene in range(n_genes):
        max_rows = max(max_rows, indptr[gene + 1] - indptr[gene])
    n_cells = 0.0
    grand_total = 0.0
    for node in range(n_nodes):
        n_cells += occupancy[node]
        grand_total += occupancy[node] * math.exp(log_size[node])
    bins = np.zeros((4, (max_rows + 1) * n_nodes))
    for gene in range(n_genes):
        n_bins = i64(0)
        n = 0.0
        for node in range(n_nodes):
            zero_frequency[0, node] = occupancy[node]
        for row in range(indptr[gene], indptr[gene + 1] + 1):
            is_zero = row == indptr[gene + 1]  # the remaining cells, whose count is 0, come last
            k = 0 if is_zero else count[row]
            for node in range(n_nodes):
                weight = zero_frequency[0, node] if is_zero else frequency[row, node]
                if abs(weight) > _MIN_WEIGHT:
                    bins[_COUNT, n_bins] = k
                    bins[_LOG_SIZE, n_bins] = log_size[node]
                    bins[_WEIGHT, n_bins] = weight
                    zero_frequency[0, node] -= weight
                    n_bins += 1
                    n += k * weight
        n = np.rint(n)
        fit = parameters[gene]
        fit[VARIANCE] = _VARIANCES[0]
        fit[TOTAL] = n
        if n == 0:
            continue
        best = _maximize_evidence(bins, n_bins, n, math.log(_VARIANCES[0] * n / grand_total), trials)
        fit[VARIANCE] = _VARIANCES[best]
        fit[OFFSET] = trials[best, 1]
        fit[CURVATURE] = trials[best, 2]
        for i in range(n_bins):
            d, squared_error = compute_posterior(fit, bins[_COUNT, i], bins[_LOG_SIZE, i])
            snr[gene, 0] += bins[_WEIGHT, i] * d * d / squared_error / n_cells
    return parameters, snr

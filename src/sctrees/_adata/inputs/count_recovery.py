"""Recover counts from values that `normalize_total` scaled, with or without `log1p`.

A cell's scaled values are integer multiples of one unit, within the precision at which they were stored.
"""

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import Floats, Ints, i64

_MAX_LOWEST_COUNT = 50  # the search for a cell's lowest non-zero count stops here
_MAX_SIZE_RATIO = 20  # the search for a library size stops at this multiple of the remaining counts
_MAX_EXPONENT = 100  # natural log; keeps `expm1` finite for values that were never log-transformed
_FLOAT32_ERROR = 4e-7  # relative; a few float32 roundings, from normalization and storage
_LOG1P_ERROR = 2e-7  # absolute; the rounding of 1 + x in float32
_ROUNDING_SAMPLE_SIZE = 4096  # values that are tested for rounding to a fixed number of decimals
_TARGET_TOLERANCE = 0.002  # relative; totals or units that differ by less are equal
_MAX_NARROWING_PASSES = 3  # each pass resolves larger counts than the previous one


def invert_log1p(stored: Floats, log_factor: float | None) -> Floats:
    """Invert `log1p`, whose base has the natural logarithm `log_factor`; None means that it was not applied."""
    values = stored.astype(float)
    return values if log_factor is None else np.expm1(np.minimum(values * log_factor, _MAX_EXPONENT))


def find_units(indptr: Ints, stored: Floats, log_factor: float | None) -> Floats:
    """Return (3, n_rows): each CSR row's unit (NaN if it has none), the unit's relative error, and the lowest count."""
    error = _FLOAT32_ERROR * stored.astype(float)
    sample = stored[:_ROUNDING_SAMPLE_SIZE].astype(float)
    for decimals in (3, 4, 5):  # as in text exports
        if np.allclose(sample, sample.round(decimals), rtol=1.3e-7, atol=0):  # about one float32 epsilon
            error += 0.5 * 10.0**-decimals
            break
    values = invert_log1p(stored, log_factor)
    if log_factor is not None:
        error = (error * log_factor + _LOG1P_ERROR) * (1 + values)
    result = np.ones((3, len(indptr) - 1))
    _find_row_units(indptr.astype(np.int64), values, error, result)
    return result


def infer_library_sizes(totals: Floats, unit: Floats, relative_error: Floats) -> Floats:
    """Return the cells' totals before genes were dropped, if their units determine them, and otherwise `totals`.

    If all cells were scaled to one target, each size is that target over the unit, and an integer. Batches that were
    normalized separately have several targets, which must not be mistaken for a difference in all their genes.
    """
    scaled = np.sort(totals * unit)
    below_target = scaled[scaled < (1 - _TARGET_TOLERANCE) * scaled[-1]]
    run_length = len(scaled) // 20 + 5  # this many totals within 0.01% of each other indicate a second target
    has_second_target = (below_target[run_length:] < 1.0001 * below_target[:-run_length]).any()
    if not len(below_target) or np.ptp(unit) < _TARGET_TOLERANCE * unit.max() or has_second_target:
        return totals
    min_size = int(scaled[-1] / unit.max())
    max_size = int(0.25 / np.median(relative_error))  # above it, a size's error exceeds a quarter of a count
    if min_size > max_size:
        return scaled[-1] / unit
    order = np.argsort(-unit)
    max_size = min(max_size, _MAX_SIZE_RATIO * min_size)
    step, _ = _find_unit(1 / unit[order], (relative_error / unit)[order], min_size, max_size)
    return np.rint(1 / unit / step) if step > 0 else totals


@fastmath_kernel
def _narrow_unit_interval(values: Floats, error: Floats, low: float, high: float) -> float:
    """Narrow the unit's interval by each value whose count is unambiguous, and return its midpoint.

    `values` and `error` are float64 (n,). Return NaN if a value matches no count.
    """
    for _ in range(_MAX_NARROWING_PASSES):
        all_resolved = True
        for i in range(len(values)):
            min_count = np.ceil((values[i] - error[i]) / high)
            max_count = np.floor((values[i] + error[i]) / low)
            if min_count > max_count:
                return np.nan
            if min_count == max_count and max_count > 0:
                low = max(low, (values[i] - error[i]) / max_count)
                high = min(high, (values[i] + error[i]) / max_count)
            else:
                all_resolved = False
        if all_resolved:
            break
    return (low + high) / 2


@fastmath_kernel
def _find_unit(values: Floats, error: Floats, min_count: int, max_count: int) -> tuple[float, int]:
    """Return the unit of float64 `values` (n,), or NaN, and the count of the lowest value, within the given bounds."""
    lowest = 0
    for i in range(len(values)):
        lowest = i if values[i] < values[lowest] else lowest
    for count in range(max(min_count, 1), max_count + 1):
        low = (values[lowest] - error[lowest]) / count
        high = (values[lowest] + error[lowest]) / count
        unit = _narrow_unit_interval(values, error, low, high)
        if unit > 0:
            return unit, count
    return np.nan, 0


@fastmath_kernel
def _find_row_units(indptr: Ints, values: Floats, error: Floats, result: Floats) -> None:
    """Write the result of `find_units` to `result`, float64 (3, n_rows), which must be initialized to 1."""
    for row in range(result.shape[1]):
        start = indptr[row]
        stop = indptr[row + 1]
        if stop > start:
            result[0, row], result[2, row] = _find_unit(
                values[start:stop], error[start:stop], i64(1), i64(_MAX_LOWEST_COUNT)
            )
            for i in range(start, stop):
                result[1, row] = min(result[1, row], error[i] / values[i])

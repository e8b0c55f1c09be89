"""A stratified test that expression depends on the arm among cells of equal pseudotime.

A Bayes factor depends on the noise model and bounds no error rate. This test assumes no noise distribution.
"""

import numpy as np
from scipy.special import ndtr
from scipy.stats import rankdata

from sctrees._base.types import Floats
from sctrees._methods.bgp.covariates import Covariates
from sctrees._numerics.aggregation import sum_by_group

_STRATUM_SIZE = 10  # cells per stratum, within which time is treated as constant
_TREND_DEGREE = 5  # of the Legendre polynomial that removes the trend common to both arms
_TYPICAL_DISPERSION = 0.3  # of counts; it weights the times, so it affects the power but not the level
_WEIGHT_TIMES = np.linspace(0, 1, 101)


def compute_arm_pvalues(y: Floats, cells: Covariates) -> Floats:
    """Return a conservative p-value for each gene of `y` (n_cells, n_genes).

    Unlabeled cells are excluded. The label and the detrended expression are centered within strata of consecutive cells
    of one batch, and their products are summed with several time weights (Bonferroni corrected). The variance is the
    larger of the within-stratum permutation variance and the empirical one: each alone is too small for some sparse
    genes when the arms differ in size.
    """
    is_labeled = cells.label != 0
    time = cells.time[is_labeled]
    sign = cells.label[is_labeled, None].astype(float)
    batch = cells.batch[is_labeled]
    if cells.size_factor is None:
        y = y[is_labeled]
    else:
        # Counts are not log-transformed, since the mean of a logarithm depends on the library size.
        y = y / cells.size_factor[:, None]
        mean = cells.smooth_over_time(y, _WEIGHT_TIMES)[np.searchsorted(_WEIGHT_TIMES, time)]
        y = y[is_labeled] / (1 + _TYPICAL_DISPERSION * mean)
    rank = rankdata(2 * batch + time, "min") - rankdata(batch, "min")
    _, stratum, stratum_size = np.unique(
        batch * len(time) + rank // _STRATUM_SIZE, return_inverse=True, return_counts=True
    )
    stratum = np.argsort(np.argsort(np.bincount(stratum, time) / stratum_size, kind="stable"))[stratum]
    stratum_size = np.bincount(stratum)[:, None]
    trend = np.polynomial.legendre.legvander(2 * time - 1, min(_TREND_DEGREE, len(time) // _STRATUM_SIZE))
    residual = y - trend @ (np.linalg.pinv(trend) @ y)
    residual, sign = (values - (sum_by_group(values, stratum) / stratum_size)[stratum] for values in (residual, sign))

    information = sum_by_group(sign**2, stratum)
    degrees_of_freedom = np.maximum(stratum_size - 1, 1)
    permutation_variance = information * sum_by_group(residual**2, stratum) / degrees_of_freedom
    empirical_variance = sum_by_group((sign * residual) ** 2, stratum) * stratum_size / degrees_of_freedom
    weights = _build_time_weights((np.cumsum(information) - information[:, 0] / 2) / max(information.sum(), 1e-9))
    variance = np.maximum(weights**2 @ permutation_variance, weights**2 @ empirical_variance) + 1e-9
    z = np.abs(weights @ sum_by_group(sign * residual, stratum)) / np.sqrt(variance)
    return np.minimum(2 * len(weights) * ndtr(-z.max(axis=0)), 1)


def _build_time_weights(position: Floats) -> Floats:
    """Return the (n_shapes, n_strata) alternatives for the gap between the arms: constant, ramp or transient."""
    ramps = [np.maximum(position - start, 0) for start in (0, 0.4, 0.7, 0.85)]
    transients = [np.maximum(1 - 4 * np.abs(position - peak), 0) for peak in (0.15, 0.4, 0.65)]
    return np.array([np.ones_like(position), *ramps, *transients])

"""Sanity for one gene, cell by cell and over the whole grid of variances, in the paper's notation."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import digamma, wrightomega

VARIANCES = np.geomspace(0.001, 50, 160)


def _find_mode(k, size, v):
    """Return q, y, the log fold changes d, and R, for the counts `k`, the library sizes and the prior variance `v`."""
    n = k.sum()
    q = brentq(lambda q: wrightomega(v * k + np.log(v * n * size) - q).sum() - v * n, -100, 200)
    y = wrightomega(v * k + np.log(v * n * size) - q)
    return q, y, v * k - y, 1 - (y * y / (1 + y)).sum() / (v * n)


def fit_variance(k, size):
    def compute_log_evidence(v):
        q, y, d, r = _find_mode(k, size, v)
        return (k * d - d * d / (2 * v) - np.log1p(y) / 2).sum() - k.sum() * q - np.log(r) / 2 - np.log(v)

    return max(VARIANCES, key=compute_log_evidence)


def compute_posterior(k, size, v):
    """Return the mean log quotient, the log fold changes and their errors."""
    q, y, d, r = _find_mode(k, size, v)
    n = k.sum()
    error = np.sqrt(v / (1 + y) * (1 + y * y / ((1 + y) * v * n * r)))
    for c in np.flatnonzero(k == 0):
        error[c] = brentq(
            lambda e, c=c: e * (2 * d[c] + e) / (2 * v) + n * np.log1p(y[c] * np.expm1(e) / (v * n)) - 0.5, 0, 30
        )
    return digamma(n) - q, d, error

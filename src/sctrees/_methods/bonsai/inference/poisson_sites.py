"""Expectation propagation (EP) for Poisson counts on a tree.

Belief propagation needs a normal likelihood, or site, for each cell. Sanity's is fitted at the cell's own estimate, so
it cannot tell how far below that a run of zeros lies. EP refits each site where the other cells put the cell (its
cavity), so that the posterior has the mean and variance that the Poisson likelihood would give.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import Floats, Ints, f32
from sctrees._numerics.fast_math import fast_exp, fast_log

_DAMPING = 0.8  # the fraction of a site that one update replaces; all sites are updated at once
# Precisions, in units of the gene's prior precision.
_MIN_CAVITY_PRECISION = 0.05
_MIN_SITE_PRECISION = 1e-5
_MIN_EXPONENT = -30  # keeps the rate at the mode positive in float32
_NODES, _WEIGHTS = (tuple(values[4:].astype(np.float32)) for values in hermegauss(7))  # the positive half
_CENTRAL_WEIGHT = np.float32(hermegauss(7)[1][3])


class PoissonCounts(NamedTuple):
    """Counts whose rate is exp(log_library_size + center + x), for a centered value x. All arrays are float32."""

    counts: Floats  # (n_cells, n_genes)
    log_library_size: Floats  # (n_cells,)
    center: Floats  # (n_genes,)


@fastmath_kernel
def update_sites(
    row: Ints, mean: Floats, variance: Floats, prior_sd: Floats, data: PoissonCounts, sites: Floats
) -> None:
    """Refit `sites`, the means and variances float32 (2, n_cells, n_genes) of the nodes with a `row`, in place.

    `mean` and `variance` (n_nodes, n_genes) are the posteriors under those sites, in units of `prior_sd` (n_genes,).
    They are overwritten.
    """
    for node in range(len(row)):
        cell = row[node]
        if cell < 0:
            continue
        m = mean[node]
        s = variance[node]
        site_mean = sites[0, cell]
        site_variance = sites[1, cell]
        counts = data.counts[cell]
        log_size = data.log_library_size[cell]
        # The posteriors are overwritten by the new sites first: a loop that writes to few arrays vectorizes.
        for g in range(len(m)):
            prior_precision = f32(1) / (prior_sd[g] * prior_sd[g])
            precision = f32(1) / site_variance[g]
            information = site_mean[g] * precision
            cavity_variance = f32(1) / max(
                prior_precision / s[g] - precision, f32(_MIN_CAVITY_PRECISION) * prior_precision
            )
            cavity_mean = cavity_variance * (m[g] / (prior_sd[g] * s[g]) - information)
            log_rate = log_size + data.center[g]
            tilted_mean, tilted_variance = _compute_tilted_moments(counts[g], cavity_mean + log_rate, cavity_variance)
            new_precision = f32(1) / tilted_variance - f32(1) / cavity_variance
            new_precision = max(new_precision, f32(_MIN_SITE_PRECISION) * prior_precision)
            tilted_mean -= log_rate
            new_information = tilted_mean * new_precision + (tilted_mean - cavity_mean) / cavity_variance
            s[g] = f32(1) / (precision + f32(_DAMPING) * (new_precision - precision))
            m[g] = (information + f32(_DAMPING) * (new_information - information)) * s[g]
        for g in range(len(m)):
            site_mean[g] = m[g]
            site_variance[g] = s[g]


@fastmath_kernel
def _compute_tilted_moments(count: float, mean: float, variance: float) -> tuple[Any, Any]:
    """Return the mean and variance of Poisson(count | exp(x)) N(x | mean, variance), by quadrature around its mode."""
    # At the mode, y = variance exp(x) solves y + log y = a.
    log_variance = fast_log(variance)
    a = max(log_variance + mean + variance * count, f32(_MIN_EXPONENT))
    y = fast_exp(min(a, f32(1)))
    y = y / (f32(1) + y) if a < f32(1) else a - fast_log(max(a, f32(1)))
    y *= (f32(1) + a - fast_log(y)) / (f32(1) + y)
    y *= (f32(1) + a - fast_log(y)) / (f32(1) + y)
    width = np.sqrt(variance / (f32(1) + y))
    rate = y / variance
    a0, a1, a2 = _sum_node_pair(width * _NODES[0], _WEIGHTS[0], rate)
    b0, b1, b2 = _sum_node_pair(width * _NODES[1], _WEIGHTS[1], rate)
    c0, c1, c2 = _sum_node_pair(width * _NODES[2], _WEIGHTS[2], rate)
    total = _CENTRAL_WEIGHT + a0 + b0 + c0
    shift = (a1 + b1 + c1) / total
    return fast_log(y) - log_variance + shift, (a2 + b2 + c2) / total - shift * shift


@fastmath_kernel
def _sum_node_pair(offset: float, weight: float, rate: float) -> tuple[float, float, float]:
    """Return the terms of the moments 0 to 2 for the nodes at plus and minus `offset` from the mode."""
    growth = fast_exp(offset)
    even = f32(1) + f32(0.5) * offset * offset
    # The logarithm of the density over its Laplace approximation; the series avoids cancellation at large counts.
    is_small = offset < f32(0.1)
    cubic = offset * offset * offset / f32(6)
    above = weight * fast_exp(-rate * (cubic if is_small else growth - offset - even))
    below = weight * fast_exp(-rate * (-cubic if is_small else f32(1) / growth + offset - even))
    return above + below, offset * (above - below), offset * offset * (above + below)

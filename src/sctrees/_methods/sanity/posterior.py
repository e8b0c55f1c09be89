"""A cell's posterior for a fitted gene.

A gene has four parameters: the prior variance v; the offset log(v n) - q; its total count n; and the curvature term
R. With y = omega(v k + log N + offset), the log fold change of a cell with count k and library size N is d = v k - y.
"""

import math

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import Floats, Ints
from sctrees._methods.sanity.histogram import LibrarySizeGrid
from sctrees._methods.sanity.omega import wright_omega

VARIANCE, OFFSET, TOTAL, CURVATURE = range(4)  # indices of a gene's parameters

_MAX_NEWTON_STEPS = 50  # a safeguard; the iteration converges quadratically
_NEWTON_TOLERANCE = 1e-5  # relative; far below the interpolation error of the grid


@fastmath_kernel
def compute_posterior(parameters: Floats, count: float, log_size: float) -> tuple[float, float]:
    """Return d and its squared error, for a gene's float64 `parameters` (4,). Without counts, return the prior."""
    v = parameters[VARIANCE]
    n = parameters[TOTAL]
    if n == 0:
        return 0.0, v
    y = wright_omega(v * count + log_size + parameters[OFFSET])
    if count > 0:
        return v * count - y, v / (1 + y) * (1 + y * y / ((1 + y) * v * n * parameters[CURVATURE]))
    # For a count of 0 the posterior is skewed; its error is the increase e that lowers the log posterior by 1/2:
    # e (e - 2 y) / 2v + n log(1 + y (exp(e) - 1) / (v n)) = 1/2
    fraction = y / (v * n)
    e = min(math.sqrt(v / (1 + y)), math.log(2 + 2 * v / y))
    for _ in range(_MAX_NEWTON_STEPS):
        growth = fraction * math.expm1(e)
        residual = e * (e - 2 * y) / (2 * v) + n * math.log1p(growth) - 0.5
        step = residual / ((e - y) / v + n * (growth + fraction) / (1 + growth))
        e -= step
        if abs(step) < _NEWTON_TOLERANCE * e:
            break
    return -y, e * e


@fastmath_kernel
def tabulate_zero_counts(parameters: Floats, log_size: Floats, table: Floats) -> None:
    """Write the posterior for a count of 0 to `table`, float32 (2, n_nodes, n_genes). `parameters` is (n_genes, 4)."""
    for gene in range(len(parameters)):
        for node in range(len(log_size)):
            table[0, node, gene], table[1, node, gene] = compute_posterior(parameters[gene], 0.0, log_size[node])


@fastmath_kernel
def fill_posteriors(
    parameters: Floats,
    zero_table: Floats,
    grid: LibrarySizeGrid,
    log_size: Floats,
    csr: tuple[Ints, Ints, Ints],
    out: Floats,
    first_row: int,
) -> None:
    """Write d and its squared error for a block of cells to `out`, float32 (2, n_cells, n_genes), from `first_row`.

    `csr` is the block's (indptr, indices, data). Counts of 0 are interpolated in `zero_table`; the others are exact.
    """
    indptr, indices, counts = csr
    for cell in range(len(log_size)):
        node = grid.first_node[cell]
        w0 = np.float32(grid.weights[cell, 0])
        w2 = np.float32(grid.weights[cell, 2])
        for moment in range(2):
            low = zero_table[moment, node]
            middle = zero_table[moment, node + 1]
            high = zero_table[moment, node + 2]
            row = out[moment, first_row + cell]
            for gene in range(len(parameters)):
                row[gene] = middle[gene] + w0 * (low[gene] - middle[gene]) + w2 * (high[gene] - middle[gene])
        for i in range(indptr[cell], indptr[cell + 1]):
            gene = indices[i]
            d, squared_error = compute_posterior(parameters[gene], float(counts[i]), log_size[cell])
            out[0, first_row + cell, gene] = d
            out[1, first_row + cell, gene] = squared_error

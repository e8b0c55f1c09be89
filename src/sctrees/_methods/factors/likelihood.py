"""The likelihood of a count under the Poisson log-normal model, by Laplace's approximation.

A count k is Poisson with mean exp(eta + u), where u ~ N(0, r) is the gene's own variation. With the Wright omega
function, w = omega(r k + log r + eta), the mode of u is r k - w and

    log p(k | eta, r) = k (eta + u) - w / r - u^2 / 2r - log(1 + w) / 2 - log k!

This is Sanity's model, with a linear predictor eta that differs between cells.
"""

from typing import Any

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import Floats, f32
from sctrees._numerics.fast_math import fast_exp, fast_log


@fastmath_kernel
def _approximate_omega(x: Any) -> Any:
    """Return w with w + log w = x, in float32, by Winitzki's approximation and one Newton step."""
    exponential = fast_exp(x)
    # Outside this range, log(1 + exp(x)) equals its asymptote to the accuracy that the Newton step needs.
    softplus = x if x > f32(20) else (fast_log(f32(1) + exponential) if exponential > f32(1e-3) else exponential)
    w = softplus * (f32(1) - fast_log(f32(1) + softplus) / (f32(2) + softplus))
    return w * (f32(1) + max(x, f32(-60)) - fast_log(w)) / (f32(1) + w)


@fastmath_kernel
def compute_derivatives(counts: Floats, variance: Floats, shifted_predictor: Floats, information: Floats) -> None:
    """Compute the derivatives of log p by eta, for float32 `counts` (n_cells, n_genes) and `variance` r (n_genes,).

    `shifted_predictor` holds eta + log r, and is overwritten by the gradient. `information` receives the negative
    second derivative w / (r (1 + w)), which omits that of the small term log(1 + w) / 2.
    """
    for cell in range(len(counts)):
        k = counts[cell]
        predictor = shifted_predictor[cell]
        curvature = information[cell]
        for gene in range(len(variance)):
            w = _approximate_omega(variance[gene] * k[gene] + predictor[gene])
            shrinkage = f32(1) / (f32(1) + w)
            predictor[gene] = k[gene] - w / variance[gene] - f32(0.5) * w * shrinkage * shrinkage
            curvature[gene] = w * shrinkage / variance[gene]


@fastmath_kernel
def accumulate_variance_derivatives(gradient: Floats, information: Floats, variance: Floats, sums: Floats) -> None:
    """Add twice the derivative of log p by r to `sums[0]`, and twice its Fisher information to `sums[1]`."""
    for cell in range(len(gradient)):
        for gene in range(len(variance)):
            h = information[cell, gene]
            shrinkage = f32(1) - h * variance[gene]
            residual = gradient[cell, gene] + f32(0.5) * h * variance[gene] * shrinkage  # u / r
            sums[0, gene] += residual * residual - h * (f32(1) + shrinkage * variance[gene] * residual)
            sums[1, gene] += h * h

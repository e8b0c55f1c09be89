"""Penalized least squares for all vertices and curvatures, with each point's position on the tree fixed."""

from typing import NamedTuple

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import Floats, Ints
from sctrees._methods.sts.skeleton import count_basis_functions, evaluate_basis

EDGE_PENALTY = 0.01
"""The paper's lambda_2, on each edge's squared length."""
# The mean squared residuals of t (t - 1) and t (t - 1) (t - 1/2) after a linear fit on [0, 1].
_CURVATURE_INFORMATION = (1 / 180, 1 / 2800)


class Targets(NamedTuple):
    """Weighted points, each assigned to the parameter `t` on an `edge`."""

    edge: Ints
    t: Floats
    weight: Floats
    points: Floats  # float32 (n_dims, n_points)


@fastmath_kernel
def update_coefficients(
    edges: Ints, coefficients: Floats, targets: Targets, lasso: tuple[float, float], n_sweeps: int, workspace: Floats
) -> None:
    """Minimize sum w |x - f(t)|^2 + lambda_2 sum |y_a - y_b|^2 + sum phi |curvature| by coordinate descent.

    `coefficients` (n_coefficients, n_dims) is updated in place. phi is `lasso[0]`, plus the penalty that shrinks a
    curvature by one standard error at the noise scale `lasso[1]`. `workspace` is float64
    (n_coefficients, n_coefficients + n_dims + 1).
    """
    n_coefficients, n_dims = coefficients.shape
    _build_normal_equations(edges, coefficients, targets, workspace)
    for _ in range(n_sweeps):
        for row in range(n_coefficients):
            threshold = 0.0
            if row > len(edges):
                information = workspace[row, -1] * _CURVATURE_INFORMATION[(row - len(edges) - 1) % 2]
                threshold = lasso[0] / 2 + lasso[1] * np.sqrt(information)
            for d in range(n_dims):
                partial_residual = workspace[row, n_coefficients + d] + workspace[row, row] * coefficients[row, d]
                for other in range(n_coefficients):
                    partial_residual -= workspace[row, other] * coefficients[other, d]
                coefficients[row, d] = (
                    np.sign(partial_residual)
                    * max(abs(partial_residual) - threshold, 0.0)
                    / (workspace[row, row] + 1e-9)
                )


@fastmath_kernel
def _build_normal_equations(edges: Ints, coefficients: Floats, targets: Targets, workspace: Floats) -> None:
    """Write the columns of `workspace`: the Gram matrix, the right-hand sides, and each row's total point weight."""
    n_coefficients, n_dims = coefficients.shape
    for row in range(n_coefficients):
        for column in range(workspace.shape[1]):
            workspace[row, column] = 0
    for e in range(len(edges)):
        for j in range(2):
            workspace[edges[e, j], edges[e, j]] += EDGE_PENALTY
            workspace[edges[e, j], edges[e, 1 - j]] -= EDGE_PENALTY
    for row in range(len(edges) + 1, n_coefficients):
        workspace[row, row] = EDGE_PENALTY  # bounds the curvature of an edge with one or two points
    for i in range(len(targets.t)):
        rows, factors = evaluate_basis(edges, targets.edge[i], targets.t[i])
        for j in range(count_basis_functions(edges, coefficients)):
            row = rows[j]
            weighted = targets.weight[i] * factors[j]
            for k in range(count_basis_functions(edges, coefficients)):
                workspace[row, rows[k]] += weighted * factors[k]
            for d in range(n_dims):
                workspace[row, n_coefficients + d] += weighted * targets.points[d, i]
            workspace[row, -1] += targets.weight[i]

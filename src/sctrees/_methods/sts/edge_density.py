"""A fast approximation of the density: one closed-form term per edge, without knots, evaluated at the centroids."""

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import Floats, f32
from sctrees._methods.sts.skeleton import accumulate_offsets

DENSITY, PRECISION, POSITION = range(3)
"""The rows of an edge density: its value, the precision weight q = 1 / (1 + d^2 / nu sigma^2), and the unclipped t."""


@fastmath_kernel
def get_degrees_of_freedom(n_dims: int) -> int:
    """Return the nu at which Student's density normal to an edge is q^8, or q^16 above 9 dimensions."""
    return (17 if n_dims <= 9 else 33) - n_dims


@fastmath_kernel
def compute_edge_density(
    centroids: Floats, start: Floats, stop: Floats, density_params: tuple[float, float, float], edge_density: Floats
) -> None:
    """Write the density of the edge from `start` to `stop` to `edge_density`, float32 (3, n_centroids).

    `centroids` is float32 (n_dims, n_centroids). `density_params` is sigma, the within-cluster variance, and the
    fraction of cells per unit length. The factor that depends only on sigma is omitted. Along the edge, the density is
    the difference of two sigmoids, so the densities of consecutive edges sum to a constant.
    """
    sigma, within_cluster_variance, linear_density = density_params
    density = edge_density[DENSITY]
    precision = edge_density[PRECISION]
    position = edge_density[POSITION]
    for i in range(len(position)):
        position[i] = 0
        precision[i] = 0
    length = np.sqrt(f32(accumulate_offsets(centroids, start, stop, position, precision)))
    nu = get_degrees_of_freedom(len(centroids))
    sigmoid_variance = f32(1.5 * sigma * sigma)
    nu_variance = f32(nu * sigma * sigma)
    is_power_16 = nu + len(centroids) > 17
    for i in range(len(position)):
        from_start = position[i] / length
        from_stop = from_start - length
        window = from_start / np.sqrt(from_start * from_start + sigmoid_variance) - from_stop / np.sqrt(
            from_stop * from_stop + sigmoid_variance
        )
        overshoot = max(max(-from_start, from_stop) - f32(sigma), f32(0))
        q = max(
            nu_variance
            / (
                nu_variance
                + max(precision[i] - from_start * from_start, f32(0))
                + f32(within_cluster_variance)
                + overshoot * overshoot
            ),
            f32(0.03),
        )
        precision[i] = q
        position[i] = from_start / length
        for _ in range(3):
            q *= q
        density[i] = f32(linear_density / 2) * max(window, f32(1e-4)) * (q * q if is_power_16 else q)

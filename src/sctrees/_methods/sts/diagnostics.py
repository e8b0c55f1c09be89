"""Test BIC's assumption that the noise around the tree is isotropic and has one variance.

Otherwise BIC overfits the noise with a zigzag tree. That resembles a true tree with sharp turns, but its last vertices
improve the score little, and the cells do not follow its density.
"""

from collections.abc import Mapping

import numpy as np
from scipy.special import chdtrc

from sctrees._base.types import Floats
from sctrees._methods.sts.density import DEGREES_OF_FREEDOM, Fit
from sctrees._methods.sts.skeleton import Skeleton, project_points, to_kernel_layout

_MAX_ANISOTROPY = 1.3  # isotropic noise gives 1
_MIN_LAST_GAIN = 0.015  # nats per cell, gained by the last vertex of a true tree
_MIN_LAST_TWO_GAIN = 0.2  # nats per cell, gained by its last two vertices
_MIN_P_VALUE = 0.1  # of the goodness-of-fit test
_HIGH_SIGMA = 0.13  # RMS radii: above this, enough edges can fit any distribution
_POSITION_QUANTILES = np.arange(1, 10) / 10  # the bin boundaries of the test, along the tree
_DISTANCE_QUANTILES = np.array([1 / 3, 0.8])  # and in distance from it


def is_noise_isotropic(
    fit: Fit, scores: Mapping[int, float], points: Floats, min_sigma: float, rng: np.random.Generator
) -> bool:
    """Return whether BIC's noise model holds, from the best `fit` to `points` (n_dims, n_cells) and all `scores`."""
    n_vertices = fit.skeleton.n_vertices
    n_dims, n_cells = points.shape
    if estimate_anisotropy(fit.skeleton, points, min_sigma) > _MAX_ANISOTROPY:
        return False
    last_gain, last_two_gain = (
        (scores.get(n_vertices - k, np.inf) - scores[n_vertices]) / (2 * n_cells) for k in (1, 2)
    )
    # Curved edges converge slowly, so a redundant vertex gains a little even under the true model.
    if last_two_gain > _MIN_LAST_TWO_GAIN and (last_gain > _MIN_LAST_GAIN or fit.skeleton.curvature.size):
        return True
    # A zigzag tree can fit any distribution in a plane, or at high sigma. The test then has no power.
    can_overfit = n_vertices > 3 * (n_dims - 1) and (n_dims <= 2 or fit.sigma > _HIGH_SIGMA)
    return not can_overfit and compute_fit_p_value(fit, points, rng) > _MIN_P_VALUE


def compute_fit_p_value(fit: Fit, points: Floats, rng: np.random.Generator) -> float:
    """Return the p-value of a chi-squared test of `points` against points simulated uniformly along the tree."""
    tree = fit.skeleton
    nu = DEGREES_OF_FREEDOM[fit.nu_index]
    n_dims, n_cells = points.shape
    lengths = tree.compute_lengths()
    n_simulated = 10 * n_cells
    noise = fit.sigma * rng.standard_normal((n_simulated, n_dims)) / np.sqrt(rng.chisquare(nu, (n_simulated, 1)) / nu)
    simulated = (
        tree.evaluate_points(rng.choice(len(lengths), n_simulated, p=lengths / lengths.sum()), rng.random(n_simulated))
        + noise
    )
    projection = project_points(tree, np.hstack([points, to_kernel_layout(simulated)]))
    position_bin, distance_bin = (
        np.searchsorted(np.quantile(values, levels), values)
        for values, levels in [
            (projection.edge + projection.t.clip(0, 1), _POSITION_QUANTILES),
            (projection.squared_distance, _DISTANCE_QUANTILES),
        ]
    )
    _, group, pooled = np.unique(
        position_bin * (len(_DISTANCE_QUANTILES) + 1) + distance_bin, return_inverse=True, return_counts=True
    )
    observed_fraction = n_cells / len(group)
    observed = np.bincount(group[:n_cells], minlength=len(pooled))
    return chdtrc(
        len(pooled) - 1,
        ((observed - observed_fraction * pooled) ** 2 / (observed_fraction * (1 - observed_fraction) * pooled)).sum(),
    )


def estimate_anisotropy(skeleton: Skeleton, points: Floats, min_sigma: float) -> float:
    """Return 1 if the residuals have one variance in all normal directions of all edges; 2 if they span half of them.

    It is an unbiased estimate of (p - 1) mean tr(S^2) / (mean tr S)^2 over the edges' scatter matrices S.
    """
    projection = project_points(skeleton, points)
    n_normal_dims = max(len(points) - 1, 1)
    residual = points.T - skeleton.evaluate_points(projection.edge, projection.t.clip(0, 1))
    squared = (residual**2).sum(axis=1) + 1e-30
    winsorized = np.minimum(squared, np.quantile(squared, 0.9))
    residual *= np.sqrt(winsorized / squared)[:, None]
    total = 0.0
    for edge in np.flatnonzero(np.bincount(projection.edge) > 1):
        edge_residual = residual[projection.edge == edge]
        total += (((edge_residual.T @ edge_residual) ** 2).sum() - (winsorized[projection.edge == edge] ** 2).sum()) / (
            len(edge_residual) - 1
        )
    variance = winsorized.mean() / n_normal_dims
    return 1 + (total / (len(winsorized) * n_normal_dims) - variance**2) / max(variance, min_sigma**2) ** 2

"""The tree as a mixture density, fitted by expectation maximization (EM).

A cell is a position on the tree plus Student's t noise. Positions are discretized as knots, spaced so that their
components overlap. The mixture weights have a Dirichlet prior whose mean is uniform in arc length and whose
concentration is estimated, so a region of high or low cell density does not require another vertex.
"""

import math
from typing import NamedTuple

import numpy as np

from sctrees._base.jit import fastmath_kernel, kernel
from sctrees._base.types import Floats, Ints, f32, i64
from sctrees._methods.sts.least_squares import Targets, update_coefficients
from sctrees._methods.sts.skeleton import Skeleton, evaluate_curves

DEGREES_OF_FREEDOM = (3, 7, 15, 63)
MAX_NU_INDEX = len(DEGREES_OF_FREEDOM) - 1
_KNOT_SPACING = 2.0  # in units of sigma: the widest at which adjacent components have one mode
_MAX_KNOTS = 300  # bounds the cost of an E step; the two end knots of each edge are additional
_CONCENTRATION_BOUNDS = (0.1, 1000.0)  # pseudocounts per knot
_OUTLIER_FRACTION = 1e-3  # the weight of a uniform background component that extends over two RMS radii
_OVERRELAXATION = 0.7  # M steps added to each M step: EM undershoots, and any value below 1 converges
_BLOCK_SIZE = 256  # points per block of the E step, so that the buffer stays in cache


class Fit(NamedTuple):
    """A skeleton and its noise parameters."""

    skeleton: Skeleton
    sigma: float
    nu_index: int = MAX_NU_INDEX  # the index into DEGREES_OF_FREEDOM
    log_evidence: float = -np.inf  # the log-likelihood per cell, with the knots' weights integrated out


class Noise(NamedTuple):
    """Student's t noise with scale `sigma` and `nu` degrees of freedom."""

    sigma: float
    nu: float


class _SufficientStatistics(NamedTuple):
    """Per knot, the sums over cells of the responsibility r, of r q and of r q x; q = 1 / (1 + d^2 / nu sigma^2)."""

    responsibility: Floats
    precision: Floats
    moment: Floats  # float32 (n_dims, n_knots)


def refine_fit(fit: Fit, points: Floats, n_iterations: int, min_sigma: float) -> Fit:
    """Return `fit` after `n_iterations` of EM on `points`, float32 (n_dims, n_points)."""
    edges = fit.skeleton.edges
    coefficients = fit.skeleton.coefficients.copy()
    power = (DEGREES_OF_FREEDOM[fit.nu_index] + len(points) + 1) // 2
    sigma = max(float(fit.sigma), min_sigma)
    log_evidence, sigma = _run_em(
        edges, coefficients, fit.skeleton.compute_lengths(), points, sigma, power, min_sigma, n_iterations
    )
    return Fit(Skeleton(edges, coefficients), sigma, fit.nu_index, log_evidence / points.shape[1])


@kernel
def _run_em(
    edges: Ints,
    coefficients: Floats,
    lengths: Floats,
    points: Floats,
    sigma: float,
    power: int,
    min_sigma: float,
    n_iterations: int,
) -> tuple[float, float]:
    """Update `coefficients` in place; return the log evidence and sigma. `power` is (nu + n_dims) / 2."""
    edge, t, shifted_t = _generate_knots(lengths, sigma)
    n_dims = len(points)
    n_knots = len(t)
    nu = 2 * power - n_dims
    knots = np.empty((n_knots, n_dims))
    shifted_knots = np.empty((n_knots, n_dims))
    uniform_weight = np.empty(n_knots)
    weight = np.empty(n_knots)
    count = np.zeros(n_knots)
    statistics = _SufficientStatistics(count, np.empty(n_knots), np.empty((n_dims, n_knots), np.float32))
    buffer = np.empty((2 * n_knots + 2, _BLOCK_SIZE), np.float32)
    workspace = np.empty((len(coefficients), len(coefficients) + n_dims + 1))
    previous = np.empty(coefficients.shape)
    log_evidence = 0.0
    for iteration in range(n_iterations + 1):
        evaluate_curves(edges, coefficients, edge, t, knots)
        evaluate_curves(edges, coefficients, edge, shifted_t, shifted_knots)
        _compute_uniform_weights(knots, shifted_knots, uniform_weight)
        _update_weights(
            count, uniform_weight, _estimate_concentration(count, uniform_weight) if iteration else np.inf, weight
        )
        nu_variance = nu * sigma * sigma
        log_peak = math.lgamma(power) - math.lgamma(nu / 2) - n_dims / 2 * np.log(np.pi * nu_variance)
        outlier_density = _OUTLIER_FRACTION * np.exp(-n_dims / 2 * np.log(2 * np.pi * np.e * 4 / n_dims) - log_peak)
        is_last = iteration == n_iterations
        log_sum = _run_e_step(
            points, knots, weight, (nu_variance, power, outlier_density), statistics, buffer, is_last, iteration > 0
        )
        if is_last:
            log_evidence = points.shape[1] * log_peak + log_sum
            break
        n_cells = 1e-30
        precision = 1e-30
        for j in range(n_knots):
            n_cells = n_cells + count[j]
            precision = precision + statistics.precision[j]
        sigma = max(np.sqrt(nu_variance * max(n_cells / precision - 1, 0.0) / n_dims), min_sigma)
        if iteration:  # the first E step used the prior weights
            for j in range(n_knots):
                for d in range(n_dims):
                    statistics.moment[d, j] /= statistics.precision[j] + 1e-30
                statistics.precision[j] *= n_cells / precision
            _run_overrelaxed_m_step(
                edges,
                coefficients,
                Targets(edge, t, statistics.precision, statistics.moment),
                sigma,
                previous,
                workspace,
            )
    for j in range(n_knots):
        log_evidence -= count[j] * np.log(weight[j])
    return log_evidence + _compute_count_log_probability(count, uniform_weight), sigma


@kernel
def _generate_knots(lengths: Floats, sigma: float) -> tuple[Ints, Floats, Floats]:
    """Return each knot's edge, its t, and t shifted by 1e-4 of its width, each (n_knots,).

    Both ends of an edge are knots, because cells often accumulate at a vertex.
    """
    total_length = 0.0
    capacity = _MAX_KNOTS + 2 * len(lengths) + 1
    n_total = 0
    for length in lengths:
        total_length += length
    edge = np.empty(capacity, np.int64)
    t = np.empty(capacity)
    shifted_t = np.empty(capacity)
    for e in range(len(lengths)):
        n_edge_knots = 2 + int(lengths[e] / max(_KNOT_SPACING * sigma, total_length / _MAX_KNOTS))
        for j in range(n_edge_knots):
            width = (1 if 0 < j < n_edge_knots - 1 else 0.5) / (n_edge_knots - 1)
            edge[n_total] = e
            t[n_total] = j / (n_edge_knots - 1)
            shifted_t[n_total] = j / (n_edge_knots - 1) + 1e-4 * width
            n_total += 1
    return edge[:n_total], t[:n_total], shifted_t[:n_total]


@fastmath_kernel
def _run_overrelaxed_m_step(
    edges: Ints, coefficients: Floats, targets: Targets, sigma: float, previous: Floats, workspace: Floats
) -> None:
    """Update `coefficients` in place by `1 + _OVERRELAXATION` times the M step. `previous` has their shape."""
    for row in range(len(coefficients)):
        for d in range(coefficients.shape[1]):
            previous[row, d] = coefficients[row, d]
    update_coefficients(
        edges, coefficients, targets, (0.0, sigma), i64(4 if len(coefficients) == len(edges) + 1 else 20), workspace
    )
    for row in range(len(coefficients)):
        for d in range(coefficients.shape[1]):
            if coefficients[row, d] != 0:
                coefficients[row, d] += _OVERRELAXATION * (coefficients[row, d] - previous[row, d])


@fastmath_kernel
def _compute_uniform_weights(knots: Floats, shifted_knots: Floats, uniform_weight: Floats) -> None:
    """Write each knot's fraction of the tree's arc length to `uniform_weight` (n_knots,)."""
    total = 0.0
    for j in range(len(knots)):
        squared = 1e-20
        for d in range(knots.shape[1]):
            squared += (shifted_knots[j, d] - knots[j, d]) * (shifted_knots[j, d] - knots[j, d])
        uniform_weight[j] = np.sqrt(squared)
        total += uniform_weight[j]
    for j in range(len(knots)):
        uniform_weight[j] /= total


@fastmath_kernel
def _estimate_concentration(count: Floats, uniform_weight: Floats) -> float:
    """Estimate the Dirichlet concentration A by moments: n cells have the overdispersion (n + A) / (1 + A)."""
    n_cells = 1e-30
    chi2 = 0.0
    for j in range(len(count)):
        n_cells += count[j]
    for j in range(len(count)):
        chi2 += (
            (count[j] - n_cells * uniform_weight[j])
            * (count[j] - n_cells * uniform_weight[j])
            / (n_cells * uniform_weight[j])
        )
    overdispersion = max(chi2 / (len(count) - 1) - 1, 1e-9)
    min_per_knot, max_per_knot = _CONCENTRATION_BOUNDS
    return min(max((n_cells - 1) / overdispersion - 1, min_per_knot * len(count)), max_per_knot * len(count))


@fastmath_kernel
def _compute_count_log_probability(count: Floats, uniform_weight: Floats) -> float:
    """Return the Dirichlet-multinomial log probability of `count` (n_knots,)."""
    concentration = _estimate_concentration(count, uniform_weight)
    n_cells = 0.0
    total = 0.0
    for j in range(len(count)):
        total += math.lgamma(concentration * uniform_weight[j] + count[j]) - math.lgamma(
            concentration * uniform_weight[j]
        )
        n_cells += count[j]
    return total + math.lgamma(concentration) - math.lgamma(concentration + n_cells)


@fastmath_kernel
def _update_weights(count: Floats, uniform_weight: Floats, concentration: float, weight: Floats) -> None:
    """Write the posterior mean, proportional to `count / concentration + uniform_weight`, to `weight` (n_knots,)."""
    total = 0.0
    for j in range(len(uniform_weight)):
        weight[j] = uniform_weight[j] + count[j] / concentration
        total += weight[j]
    for j in range(len(uniform_weight)):
        weight[j] /= total


@fastmath_kernel
def _run_e_step(
    points: Floats,
    knots: Floats,
    weight: Floats,
    noise: tuple[float, int, float],
    statistics: _SufficientStatistics,
    buffer: Floats,
    is_last: bool,
    needs_moments: bool,
) -> float:
    """Overwrite `statistics`. If `is_last`, return the sum over points of log(outlier_density + sum weight q^power).

    `points` is float32 (n_dims, n_points), `knots` is (n_knots, n_dims), and `buffer` is a float32 workspace of shape
    (2 n_knots + 2, _BLOCK_SIZE). `noise` is (nu sigma^2, power, outlier_density).
    """
    nu_variance, power, outlier_density = noise
    n_knots, n_dims = knots.shape
    density = buffer[-1]
    squared = buffer[-2]
    log_sum = 0.0
    for j in range(n_knots):
        statistics.responsibility[j] = 0
        statistics.precision[j] = 0
        for d in range(n_dims):
            statistics.moment[d, j] = 0
    for start in range(0, points.shape[1], _BLOCK_SIZE):
        n_block_points = min(_BLOCK_SIZE, points.shape[1] - start)
        for i in range(n_block_points):
            density[i] = max(outlier_density, 1e-24)
            squared[i] = 0
        for j in range(n_knots):
            for d in range(n_dims):
                x = points[d, start:]
                coordinate = f32(knots[j, d])
                for i in range(n_block_points):
                    squared[i] += (x[i] - coordinate) * (x[i] - coordinate)
            _evaluate_student_t(
                squared[:n_block_points],
                f32(nu_variance),
                power,
                f32(weight[j]),
                buffer[2 * j],
                buffer[2 * j + 1],
                density,
            )
        for i in range(n_block_points if is_last else 0):
            log_sum += np.log(density[i])
        for i in range(n_block_points):
            density[i] = f32(1) / density[i]
        for j in range(n_knots):
            q = buffer[2 * j]
            component = buffer[2 * j + 1]
            count = f32(0)
            precision = f32(0)
            for i in range(n_block_points):
                count += component[i] * density[i]
                q[i] *= component[i] * density[i]
                precision += q[i]
            if count > 1e-4:
                statistics.responsibility[j] += count
                statistics.precision[j] += precision
                for d in range(n_dims if needs_moments and not is_last else 0):
                    x = points[d, start:]
                    moment = f32(0)
                    for i in range(n_block_points):
                        moment += q[i] * x[i]
                    statistics.moment[d, j] += moment
    return log_sum


@fastmath_kernel
def _evaluate_student_t(
    squared: Floats, nu_variance: float, power: int, weight: float, q: Floats, component: Floats, density: Floats
) -> None:
    """Set q = 1 / (1 + squared / nu_variance) and component = weight q^power; add it to `density`; zero `squared`.

    All arrays are float32 vectors. Exponentiation by squaring, for `power` < 64, vectorizes. The lower bound on q
    prevents subnormal numbers.
    """
    min_q = f32(1e-27 ** (1 / power))
    for i in range(len(squared)):
        base = max(nu_variance / (nu_variance + squared[i]), min_q)
        value = f32(1)
        for bit in range(5, -1, -1):
            value *= value * (base if power >> bit & 1 else f32(1))
        q[i] = base
        component[i] = weight * value
        squared[i] = 0
        density[i] += weight * value

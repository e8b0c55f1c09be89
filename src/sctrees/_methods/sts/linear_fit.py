"""Fit a batch of trees with straight edges and one size to the centroids.

A step assigns the centroids to edges and updates the vertices by least squares. The paper uses hard assignment to the
nearest edge. That biases parallel edges apart, so later steps use soft assignment in proportion to the edge densities.
"""

from typing import NamedTuple

import numpy as np

from sctrees._base.jit import fastmath_kernel, kernel
from sctrees._base.types import Floats, Ints, f32, i64
from sctrees._methods.sts.edge_density import DENSITY, POSITION, PRECISION, compute_edge_density, get_degrees_of_freedom
from sctrees._methods.sts.least_squares import Targets, update_coefficients
from sctrees._methods.sts.preprocessing import Centroids
from sctrees._methods.sts.skeleton import compute_distance, find_nearest_segments, score_acute_angles
from sctrees._numerics.fast_math import compute_mean_log

_TOLERANCE = 0.005  # nats per cell: a smaller change in one step ends the fit
_MAX_DEFICIT = 0.2  # nats per cell: a tree that is worse than an earlier one at the same step by more is abandoned
_UNIFORM_FRACTION = 0.75  # of the mixture weights is proportional to length, the rest to the previous responsibilities
# Columns of an edge's sums over centroids, with parameters t and weights w. Pairs of sum w x and sum w t x follow.
_RESPONSIBILITY, _COUNT, _T, _TT, _W, _WT, _WTT, _WX = range(8)


class TreeBatch(NamedTuple):
    """Trees with straight edges and one number of vertices."""

    edges: Ints  # (n_trees, n_edges, 2)
    vertices: Floats  # (n_trees, n_vertices, n_dims)


class StepSettings(NamedTuple):
    """The numbers of hard and soft assignment steps, and the penalties in nats per cell."""

    n_hard_steps: int
    n_soft_steps: int
    min_sigma: float
    length_penalty: float = 0.0
    turn_penalty: float = 0.0


def fit_linear_trees(trees: TreeBatch, centroids: Centroids, steps: StepSettings) -> tuple[Floats, Floats]:
    """Fit `trees` in place. Return each tree's sigma and cost, its penalties minus its log-likelihood per cell."""
    return _fit_batch(
        *trees, centroids.points, centroids.weights, centroids.n_cells, centroids.within_cluster_variance, (*steps,)
    )


@kernel
def _fit_batch(
    all_edges: Ints,
    all_vertices: Floats,
    centroids: Floats,
    weights: Floats,
    n_cells: int,
    within_cluster_variance: float,
    steps: tuple[int, int, float, float, float],
) -> tuple[Floats, Floats]:
    """Update `all_vertices` (n_trees, n_vertices, n_dims) in place; return the sigmas and costs, each (n_trees,)."""
    n_trees, n_vertices, n_dims = all_vertices.shape
    n_hard_steps, n_soft_steps, min_sigma, length_penalty, turn_penalty = steps
    edge_densities = np.empty((n_vertices - 1, 3, len(weights)), np.float32)
    centroid_workspace = np.empty((5, len(weights)), np.float32)
    sums = np.empty((n_vertices - 1, _WX + 2 * n_dims))
    workspace = np.empty((n_vertices, n_vertices + n_dims + 1))
    n_targets = 2 * (n_vertices - 1)
    targets = Targets(
        np.empty(n_targets, np.int64),
        np.empty(n_targets),
        np.empty(n_targets),
        np.empty((n_dims, n_targets), np.float32),
    )
    sigmas = np.empty(n_trees)
    costs = np.empty(n_trees)
    min_cost_by_step = np.full(n_hard_steps + n_soft_steps, np.inf)
    for k in range(n_trees):
        edges = all_edges[k]
        vertices = all_vertices[k]
        sigma = 1.0
        cost = np.inf
        variance = 1.0
        for step in range(len(min_cost_by_step)):
            length = 1e-9
            previous_cost = np.inf if step == n_hard_steps else cost
            for e in range(n_vertices - 1):
                length += compute_distance(vertices, edges[e, 0], edges[e, 1])
            if step < n_hard_steps:
                mse = _assign_hard(edges, vertices, centroids, weights, edge_densities, centroid_workspace)
                variance = (mse + within_cluster_variance) / max(n_dims - 1, 1)
            sigma = max(np.sqrt(variance), min_sigma)
            cost = max(n_dims - 1, 1) * np.log(sigma) + length_penalty * length
            if step >= n_hard_steps:
                cost -= _assign_soft(
                    edges,
                    vertices,
                    centroids,
                    weights,
                    (sigma, within_cluster_variance, length),
                    sums,
                    edge_densities,
                    centroid_workspace[2],
                )
                cost += turn_penalty * score_acute_angles(edges, vertices) - (n_dims == 1) * np.log(sigma)
            min_cost_by_step[step] = min(min_cost_by_step[step], cost)
            is_final_phase = step >= n_hard_steps or not n_soft_steps
            if step == len(min_cost_by_step) - 1 or (
                is_final_phase
                and (abs(previous_cost - cost) < _TOLERANCE or cost > min_cost_by_step[step] + _MAX_DEFICIT)
            ):
                break
            precision = 1e-30
            for e in range(n_vertices - 1):
                a = vertices[edges[e, 0]]
                b = vertices[edges[e, 1]]
                is_tip = _find_tip_ends(edges, e)
                _compute_edge_sums(edge_densities[e], is_tip, centroids, weights, centroid_workspace, sums[e])
                _write_targets(e, sums[e], _move_tips(a, b, is_tip, sums[e]), n_cells, targets)
                precision += sums[e, _W]
            update_coefficients(edges, vertices, targets, (0.0, 0.0), i64(3), workspace)
            if step >= n_hard_steps:
                variance = (
                    sigma * sigma * get_degrees_of_freedom(n_dims) * max(1 / precision - 1, 0.0) / max(n_dims - 1, 1)
                )
        sigmas[k] = sigma
        costs[k] = cost
    return sigmas, costs


@fastmath_kernel
def _assign_hard(
    edges: Ints,
    vertices: Floats,
    centroids: Floats,
    weights: Floats,
    edge_densities: Floats,
    centroid_workspace: Floats,
) -> float:
    """Assign each centroid to its nearest edge, and return the mean squared distance.

    Write indicators to `edge_densities`, float32 (n_edges, 3, n_centroids), and their sum to `centroid_workspace[2]`.
    """
    find_nearest_segments(centroids, edges, vertices, centroid_workspace)
    nearest = centroid_workspace[0]
    t = centroid_workspace[1]
    squared = centroid_workspace[2]
    total = f32(0)
    for e in range(len(edges)):
        density = edge_densities[e, DENSITY]
        precision = edge_densities[e, PRECISION]
        position = edge_densities[e, POSITION]
        for i in range(len(weights)):
            density[i] = nearest[i] == f32(e)
            precision[i] = 1
            position[i] = t[i]
    for i in range(len(weights)):
        total += weights[i] * max(squared[i], f32(0))
        squared[i] = 1
    return total


@fastmath_kernel
def _assign_soft(
    edges: Ints,
    vertices: Floats,
    centroids: Floats,
    weights: Floats,
    density_params: tuple[float, float, float],
    sums: Floats,
    edge_densities: Floats,
    density: Floats,
) -> float:
    """Write `edge_densities` (n_edges, 3, n_centroids) and their sum `density`, and return its weighted mean log.

    `density_params` is sigma, the within-cluster variance and the tree's length.
    """
    sigma, within_cluster_variance, length = density_params
    for i in range(len(density)):
        density[i] = 1e-20
    for e in range(len(edges)):
        a = edges[e, 0]
        b = edges[e, 1]
        component = edge_densities[e, DENSITY]
        linear_density = _UNIFORM_FRACTION / length + (1 - _UNIFORM_FRACTION) * sums[e, _RESPONSIBILITY] / (
            compute_distance(vertices, a, b) + 1e-4
        )
        compute_edge_density(
            centroids, vertices[a], vertices[b], (sigma, within_cluster_variance, linear_density), edge_densities[e]
        )
        for i in range(len(density)):
            density[i] += component[i]
    return compute_mean_log(density, weights)


@fastmath_kernel
def _find_tip_ends(edges: Ints, edge: int) -> tuple[bool, bool]:
    """Return whether each end of `edge` is a tip."""
    start_degree = stop_degree = 0
    for e in range(len(edges)):
        for end in range(2):
            start_degree += edges[e, end] == edges[edge, 0]
            stop_degree += edges[e, end] == edges[edge, 1]
    return start_degree == 1, stop_degree == 1


@fastmath_kernel
def _compute_edge_sums(
    edge_density: Floats,
    is_tip: tuple[bool, bool],
    centroids: Floats,
    weights: Floats,
    centroid_workspace: Floats,
    sums: Floats,
) -> None:
    """Write one edge's `sums`, given the total density in `centroid_workspace[2]`; its rows 3 and 4 are overwritten.

    t is clipped at an internal vertex, and at one edge length beyond a tip.
    """
    component = edge_density[DENSITY]
    precision = edge_density[PRECISION]
    position = edge_density[POSITION]
    density = centroid_workspace[2]
    w = centroid_workspace[3]
    wt = centroid_workspace[4]
    min_t = -f32(is_tip[0])
    max_t = f32(1 + is_tip[1])
    responsibility = count = sum_t = sum_tt = sum_w = sum_wt = sum_wtt = f32(0)
    for i in range(len(weights)):
        weight = component[i] / density[i]
        t = min(max(position[i], min_t), max_t)
        responsibility = responsibility + weight * weights[i]
        weight = weight * precision[i]
        count = count + weight
        sum_t = sum_t + weight * t
        sum_tt = sum_tt + weight * t * t
        weight *= weights[i]
        sum_w = sum_w + weight
        sum_wt = sum_wt + weight * t
        sum_wtt = sum_wtt + weight * t * t
        w[i] = weight
        wt[i] = weight * t
    sums[_RESPONSIBILITY] = responsibility
    sums[_COUNT] = count
    sums[_T] = sum_t
    sums[_TT] = sum_tt
    sums[_W] = sum_w
    sums[_WT] = sum_wt
    sums[_WTT] = sum_wtt
    for d in range(len(centroids)):
        x = centroids[d]
        sum_wx = f32(0)
        sum_wtx = f32(0)
        for i in range(len(x)):
            sum_wx = sum_wx + w[i] * x[i]
            sum_wtx = sum_wtx + wt[i] * x[i]
        sums[_WX + 2 * d] = sum_wx
        sums[_WX + 2 * d + 1] = sum_wtx


@fastmath_kernel
def _move_tips(a: Floats, b: Floats, is_tip: tuple[bool, bool], sums: Floats) -> tuple[float, float]:
    """Move the ends `a` and `b` that are tips to the range of the edge's centroids, in place; return their old t.

    Least squares alone never retracts a tip, and extends it only slowly.
    """
    start = 0.0
    stop = 1.0
    if sums[_COUNT] > 1:
        mean = sums[_T] / sums[_COUNT]
        half_width = np.sqrt(3 * max(sums[_TT] / sums[_COUNT] - mean * mean, 0.0))  # of the uniform distribution
        start = min(max(mean - half_width, -1.0), 0.4) if is_tip[0] else start
        stop = max(min(mean + half_width, 2.0), 0.6) if is_tip[1] else stop
    for d in range(len(a)):
        origin = a[d]
        a[d] = origin + start * (b[d] - origin)
        b[d] = origin + stop * (b[d] - origin)
    return start, stop


@fastmath_kernel
def _write_targets(edge: int, sums: Floats, ends: tuple[float, float], n_cells: int, targets: Targets) -> None:
    """Write two `targets` for `edge` that have the same least-squares sufficient statistics as all its centroids."""
    w = sums[_W] + 1e-30
    mean = sums[_WT] / w
    deviation = np.sqrt(max(sums[_WTT] / w - mean * mean, 1e-5))
    for side in range(2):
        j = 2 * edge + side
        sign = 2 * side - 1
        targets.edge[j] = edge
        targets.weight[j] = n_cells * w / 2
        targets.t[j] = (mean + sign * deviation - ends[0]) / (ends[1] - ends[0])
        for d in range(len(targets.points)):
            x = sums[_WX + 2 * d] / w
            tx = sums[_WX + 2 * d + 1] / w
            targets.points[d, j] = x + sign * (tx - mean * x) / deviation

"""Adjust a skeleton's terminal edges to the range of their cells."""

import numpy as np

from sctrees._base.types import Floats, Ints
from sctrees._methods.sts.skeleton import Skeleton, project_points

_COVERAGE = 0.99  # of the cells on a terminal edge project inside it, so that outliers do not extend it
_MAX_EXTENSION = 0.5  # edge lengths


def prune_empty_tips(skeleton: Skeleton, edge: Ints) -> Skeleton:
    """Repeatedly remove the terminal edges without cells, given each cell's `edge`."""
    is_empty = np.bincount(edge, minlength=len(skeleton.edges)) == 0
    while not (is_kept := ~(is_empty & (skeleton.degree[skeleton.edges] == 1).any(axis=1))).all():
        vertices, edges = np.unique(skeleton.edges[is_kept], return_inverse=True)
        coefficients = np.vstack([skeleton.vertices[vertices], *skeleton.curvature[is_kept]])
        skeleton = Skeleton(edges.reshape(-1, 2), coefficients)
        is_empty = is_empty[is_kept]
    return skeleton


def fit_tips(skeleton: Skeleton, points: Floats) -> Skeleton:
    """Retract each tip to its last cell, or extend it until few `points` (n_dims, n_points) project beyond it."""
    projection = project_points(skeleton, points)
    is_tip = skeleton.degree[skeleton.edges] == 1
    for edge in np.flatnonzero(is_tip.any(axis=1) & (np.bincount(projection.edge, minlength=len(is_tip)) > 0)).tolist():
        t = np.sort(projection.t[projection.edge == edge]).clip(-_MAX_EXTENSION, 1 + _MAX_EXTENSION)
        n_excluded = int((1 - _COVERAGE) * len(t))
        start = min(t[n_excluded], max(t[0], 0)) if is_tip[edge, 0] else 0
        stop = max(t[-1 - n_excluded], min(t[-1], 1)) if is_tip[edge, 1] else 1
        if stop > start:
            skeleton = reparameterize_edge(skeleton, edge, start, stop)
    return skeleton


def reparameterize_edge(skeleton: Skeleton, edge: int, start: float, stop: float) -> Skeleton:
    """Replace `edge` by the section of the same curve from t = `start` to t = `stop`."""
    result = Skeleton(skeleton.edges, skeleton.coefficients.copy())
    result.vertices[skeleton.edges[edge]] = skeleton.evaluate_points(
        np.array([edge, edge]), np.array([start, stop], float)
    )
    if skeleton.curvature.size:
        alpha, beta = skeleton.curvature[edge]
        width = stop - start
        result.curvature[edge] = width**2 * (alpha + 1.5 * (start + stop - 1) * beta), width**3 * beta
    return result

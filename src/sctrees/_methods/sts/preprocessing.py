"""Subsample the cells, remove outliers, standardize the coordinates, and cluster the cells into centroids."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from sctrees._base.jit import kernel
from sctrees._base.types import Floats, Ints, f32
from sctrees._methods.sts.skeleton import Skeleton, to_kernel_layout
from sctrees._numerics.pca import compute_principal_axes

_MAX_DIMS = 20  # principal axes that the search uses, which bounds its cost
_OUTLIER_NEIGHBORS = 10  # the k of the kNN distance; a group of up to k cells can be outliers
_OUTLIER_RATIO = 3.0  # of an outlier's kNN distance to the 90th percentile
_MIN_OUTLIER_DISTANCE = 0.25  # median radii, so that a sparse region between dense ones is kept
_N_CENTROIDS = 192  # points that candidates are fitted to, which bounds the cost of a step


class Frame(NamedTuple):
    """Principal axes, scaled so that the cells' root mean square (RMS) radius is 1."""

    center: Floats
    axes: Floats  # (n_axes, n_dims), orthonormal
    scale: float

    def transform_points(self, points: Floats) -> Floats:
        """Transform `points` (n_points, n_dims) to this frame, as float32 (n_axes, n_points)."""
        return to_kernel_layout(np.clip((points - self.center) @ self.axes.T / self.scale, -1e9, 1e9))

    def transform_skeleton(self, skeleton: Skeleton) -> Skeleton:
        """Transform `skeleton` to this frame."""
        coefficients = skeleton.coefficients.copy()
        coefficients[: skeleton.n_vertices] -= self.center
        return Skeleton(skeleton.edges, coefficients @ self.axes.T / self.scale)

    def inverse_transform_skeleton(self, skeleton: Skeleton) -> Skeleton:
        """Transform `skeleton` from this frame to the coordinates of the input."""
        coefficients = skeleton.coefficients @ self.axes * self.scale
        coefficients[: skeleton.n_vertices] += self.center
        return Skeleton(skeleton.edges, coefficients)


class Centroids(NamedTuple):
    """Weighted cluster means that summarize the cells."""

    points: Floats  # float32 (n_dims, n_centroids)
    weights: Floats  # float32 (n_centroids,): the fraction of the cells in each cluster
    n_cells: int
    within_cluster_variance: float  # summed over the n_dims - 1 directions normal to an edge


def sample_distinct(points: Floats, max_points: int, rng: np.random.Generator) -> Floats:
    """Return at most `max_points` distinct points in random order. Duplicates carry no information on the shape."""
    points = points[rng.choice(len(points), min(len(points), 2 * max_points), replace=False)]
    rows = np.ascontiguousarray(points + 0.0).view(f"V{points.itemsize * points.shape[1]}").ravel()
    first_indices = np.sort(np.unique(rows, return_index=True)[1])
    return points[first_indices[:max_points]]


def remove_outliers(points: Floats) -> Floats:
    """Return the points whose kNN distance is not unusually large."""
    if len(points) <= 2 * _OUTLIER_NEIGHBORS:
        return points
    reduced = points if points.shape[1] <= _MAX_DIMS else points @ _compute_oriented_axes(points)[0].T
    knn_distance = KDTree(reduced).query(reduced, [_OUTLIER_NEIGHBORS + 1], eps=0.1)[0][:, 0]
    radius = np.median(np.linalg.norm(reduced - np.median(reduced, axis=0), axis=1))
    return points[knn_distance <= max(_OUTLIER_RATIO * np.quantile(knn_distance, 0.9), _MIN_OUTLIER_DISTANCE * radius)]


def fit_principal_frame(points: Floats) -> Frame:
    """Return the frame of the leading principal axes that have a nonzero variance."""
    axes, singular_values = _compute_oriented_axes(points)
    is_kept = singular_values > 1e-6 * singular_values[0]
    return Frame(
        points.mean(axis=0), axes[is_kept], float(np.sqrt((singular_values[is_kept] ** 2).sum() / len(points)))
    )


def fit_spanning_frame(skeleton: Skeleton) -> Frame:
    """Return a frame that spans `skeleton`, so that projection on the skeleton gives the same result in it."""
    return fit_principal_frame(skeleton.compute_polylines().reshape(-1, skeleton.coefficients.shape[1]))


def _compute_oriented_axes(points: Floats) -> tuple[Floats, Floats]:
    """Return the leading axes, oriented toward the first point, and their singular values."""
    centered = points - points.mean(axis=0)
    axes: Floats
    singular_values: Floats
    if min(points.shape) <= 10 * _MAX_DIMS:
        _, singular_values, axes = np.linalg.svd(centered, full_matrices=False)
    else:
        axes, singular_values = compute_principal_axes(centered, _MAX_DIMS, seed=0)
    axes = axes[:_MAX_DIMS]
    return axes * np.where(axes @ centered[0] < 0, -1, 1)[:, None], singular_values[:_MAX_DIMS]


def compute_centroids(points: Floats, rng: np.random.Generator) -> Centroids:
    """Cluster `points` (n_dims, n_points) around k-means++ seeds, which favor sparse regions."""
    cluster = np.unique(
        _assign_kmeans_plus_plus(points, rng.random(min(_N_CENTROIDS, points.shape[1]))), return_inverse=True
    )[1]
    cluster_size = np.bincount(cluster).astype(float)
    means = np.array([np.bincount(cluster, row) for row in points]) / cluster_size
    within_cluster_variance = float(((points - means[:, cluster]) ** 2).mean()) * (len(points) - 1)
    return Centroids(
        means.astype(np.float32),
        (cluster_size / len(cluster)).astype(np.float32),
        len(cluster),
        within_cluster_variance,
    )


@kernel
def _assign_kmeans_plus_plus(points: Floats, uniform: Floats) -> Ints:
    """Return the index of each point's nearest k-means++ seed, int64 (n_points,). `uniform` has one draw per seed."""
    n_points = points.shape[1]
    cluster = np.zeros(n_points, np.int64)
    min_squared = np.full(n_points, f32(1e6))
    squared = np.zeros(n_points, np.float32)
    total = 1e6 * n_points
    for k in range(len(uniform)):
        seed = 0
        remaining = uniform[k] * total - min_squared[0]
        while remaining > 0 and seed < n_points - 1:
            seed += 1
            remaining -= min_squared[seed]
        for d in range(len(points)):
            x = points[d]
            coordinate = points[d, seed]
            for i in range(n_points):
                squared[i] += (x[i] - coordinate) * (x[i] - coordinate)
        total = 0.0
        for i in range(n_points):
            if squared[i] < min_squared[i]:
                cluster[i] = k
                min_squared[i] = squared[i]
            total += min_squared[i]
            squared[i] = 0
    return cluster

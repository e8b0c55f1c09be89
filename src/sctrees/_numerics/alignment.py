"""Align batches of points by mutual nearest neighbors (MNN), with shifts that may differ between populations.

A batch gets one global shift, and each of its k-means clusters a local one. No step compares the means of whole
batches, so their compositions may differ. Two tests keep biological variation out of the local shifts: a shift must
exceed the cluster's own spread, and must not run along the axes that separate the populations within a batch.
"""

from functools import reduce

import numpy as np
from scipy.special import softmax

from sctrees._base.jit import fastmath_kernel
from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Bools, Floats, Ints
from sctrees._numerics.neighbors import find_knn
from sctrees._numerics.top_k import update_top_k

_N_NEIGHBORS = 10
# Shifts are estimated from samples of these sizes, so the time per batch is bounded.
_MAX_QUERY_POINTS = 1500
_MAX_REFERENCE_POINTS = 2500
_MIN_REFERENCE_POINTS = 800
_REFERENCE_RATIO = 8  # reference points per point of a small batch
_MAX_TRANSFER_POINTS = 20_000
_BLOCK_POINTS = 8192
_BLOCK_QUERIES = 128
_MAX_ITERATIONS = 8  # of each stage
_TOLERANCE = 1e-3  # the squared step at convergence, over the squared distance within a pair
_POINTS_PER_CLUSTER = 30
_MAX_CLUSTERS = 40
_N_LLOYD_ITERATIONS = 4
_BANDWIDTH = 0.25  # of the soft assignment to clusters, over the median squared distance to the nearest centroid
_PRIOR_PAIRS = 3.0  # a cluster with this weight of pairs takes half of its step
# The squared shift, over the variance within clusters in its direction, at which half of it is applied.
_GLOBAL_THRESHOLD = 0.5
_LOCAL_THRESHOLD = 2.0
# An axis separates populations if its variance exceeds this fraction of the squared global shift.
_AXIS_THRESHOLD = 0.02
# The fraction of a local shift along such axes was below 0.25 for one population, and above 0.4 between two.
_MAX_AXIAL_FRACTION = 0.3
_EPSILON = 1e-12  # relative to the variance of the points, which are scaled to 1


def align_batches(points: Floats, batch: Ints, workers: Workers) -> Floats:
    """Return `points` (n_points, n_dimensions) with the populations that the batches share superimposed.

    Each batch is aligned to the union of the earlier ones, from the most to the least diverse. The mean of all points
    is preserved. `batch` holds codes from 0.
    """
    groups = _split_by_batch(batch)
    if len(groups) < 2 or not points.size:
        return points
    groups.sort(key=lambda rows: -points[rows].var(axis=0, dtype=float).sum() * min(len(rows), _MAX_QUERY_POINTS))
    priority = np.random.default_rng(0).permutation(len(points))
    aligned = points.copy()
    reference = groups[0]
    for rows in groups[1:]:
        reference = reference[np.argsort(priority[reference])[:_MAX_REFERENCE_POINTS]]
        n_reference = max(_REFERENCE_RATIO * len(rows), _MIN_REFERENCE_POINTS)
        aligned[rows] += estimate_shifts(points[rows], aligned[reference[:n_reference]], workers)
        reference = np.r_[reference, rows]
    aligned -= (aligned - points).mean(axis=0, dtype=float)
    return aligned


def estimate_shifts(query: Floats, reference: Floats, workers: Workers) -> Floats:
    """Return the shift of each point of the batch `query` towards `reference`, in the shape of `query`.

    A population that `reference` lacks gets the global shift alone.
    """
    reference = _sample_rows(reference, _MAX_REFERENCE_POINTS)
    center = reference.mean(axis=0, dtype=float)
    sample = _sample_rows(query, _MAX_QUERY_POINTS)
    scale = np.sqrt(np.vstack([sample, reference]).var(axis=0, dtype=float).sum()) or 1.0

    def standardize_points(points: Floats) -> Floats:
        return ((points - center) / scale).astype(np.float32)

    batch = _ClusteredBatch(standardize_points(sample), standardize_points(reference), workers)
    global_shift = batch.fit_global_shift()
    cluster_shifts = scale * (global_shift + batch.fit_local_shifts(global_shift))

    def interpolate_block(rows: slice) -> Floats:
        return (batch.assign_points(standardize_points(query[rows])) @ cluster_shifts).astype(query.dtype)

    return np.vstack(list(workers.map(interpolate_block, split_range(len(query), _BLOCK_POINTS))))


def estimate_batch_shifts(query: Floats, batch: Ints, reference: Floats, workers: Workers) -> Floats:
    """Return the result of `estimate_shifts` for each `batch` of `query`."""
    shifts = np.empty_like(query)
    for rows in _split_by_batch(batch):
        shifts[rows] = estimate_shifts(query[rows], reference, workers)
    return shifts


def transfer_shifts(query: Floats, points: Floats, aligned: Floats, workers: Workers) -> Floats:
    """Return, for each `query` point, the mean shift that took its nearest `points` to `aligned`."""
    sample, shifts = np.hsplit(_sample_rows(np.c_[points, aligned - points], _MAX_TRANSFER_POINTS), 2)
    neighbors, _ = find_knn(query, sample, min(_N_NEIGHBORS, len(sample)), workers)
    return reduce(np.add, (shifts[column] for column in neighbors.T)) / np.float32(neighbors.shape[1])


class _ClusteredBatch:
    """The points of one batch, their k-means clusters, and the reference that they are aligned to."""

    def __init__(self, points: Floats, reference: Floats, workers: Workers) -> None:
        self.points = points
        self.reference = reference
        self.targets = np.c_[reference, np.vecdot(reference, reference)].T.copy()  # for distances in one product
        self.workers = workers
        n_clusters = int(np.clip(len(points) // _POINTS_PER_CLUSTER, 1, _MAX_CLUSTERS))
        self.centroids, assignment = _fit_kmeans(points, n_clusters)
        self.residuals = points - self.centroids[assignment]
        self.spread = float(np.median((self.residuals**2).sum(axis=1))) + _EPSILON
        self.membership = self.assign_points(points)

    def assign_points(self, points: Floats) -> Floats:
        """Return the soft assignment (n_points, n_clusters) of unshifted points."""
        closeness = _compute_closeness(points, self.centroids)
        return softmax(closeness.astype(float) / (_BANDWIDTH * self.spread), axis=1)

    def fit_global_shift(self) -> Floats:
        """Return the robust mean difference within pairs, which are found again after each step."""
        shift: Floats = np.zeros(self.points.shape[1])
        for _ in range(_MAX_ITERATIONS):
            _, difference, squared = self._find_pairs(shift)
            pair_distance = np.median(squared) + _EPSILON
            updated = shift + np.average(difference, axis=0, weights=(1 + squared / pair_distance) ** -2)
            updated = self._shrink_shifts(updated[None], np.ones((len(self.points), 1)), _GLOBAL_THRESHOLD)[0]
            step = updated - shift
            shift = updated
            if step @ step < _TOLERANCE * pair_distance:
                break
        return shift

    def fit_local_shifts(self, global_shift: Floats) -> Floats:
        """Return the shift of each cluster in addition to `global_shift`."""
        shifts: Floats = np.zeros(self.centroids.shape)
        # A population may respond more or less strongly than the average, so this direction needs no test.
        dual = global_shift / (global_shift @ global_shift + 0.1 * self.spread)
        for _ in range(_MAX_ITERATIONS):
            rows, difference, squared = self._find_pairs(global_shift + self.membership @ shifts)
            pair_distance = np.median(squared) + _EPSILON
            weights = self.membership[rows] / np.sqrt(np.bincount(rows)[rows, None])
            target = shifts + weights.T @ difference / (weights.sum(axis=0)[:, None] + _PRIOR_PAIRS)
            parallel = np.outer(target @ dual, global_shift)
            updated = parallel + self._shrink_shifts(target - parallel, self.membership, _LOCAL_THRESHOLD)
            step = updated - shifts
            shifts = updated
            if (step**2).sum(axis=1).max() < _TOLERANCE * pair_distance:
                break
        # A population without a counterpart has been drawn onto another one, along an axis between populations.
        prior = np.outer(global_shift, global_shift)
        prior += (_AXIS_THRESHOLD * prior.trace() + _EPSILON) * np.eye(len(prior))
        off_axis = shifts
        for points in (self.points, self.reference):
            off_axis = off_axis @ np.linalg.solve(prior + _estimate_signal_covariance(points), prior)
        axial_fraction = ((shifts - off_axis) ** 2).sum(axis=1) / ((shifts**2).sum(axis=1) + pair_distance)
        return shifts / (1 + (axial_fraction[:, None] / _MAX_AXIAL_FRACTION) ** 8)

    def _find_pairs(self, shifts: Floats) -> tuple[Ints, Floats, Floats]:
        """Return the MNN pairs of the shifted points: each one's row, difference vector and squared distance."""
        points = (self.points + shifts).astype(np.float32)
        queries = np.hstack([-2 * points, np.ones((len(points), 1), np.float32)])
        forward = np.zeros((len(points), min(_N_NEIGHBORS, len(self.reference))), np.int32)
        nearest = np.full(forward.shape, np.inf, np.float32)
        self.workers.run(
            lambda rows: update_top_k(queries[rows] @ self.targets, 0, forward[rows], nearest[rows]),
            split_range(len(points), _BLOCK_QUERIES),
        )
        candidates, inverse = np.unique(forward, return_inverse=True)
        backward = self.reference[candidates] @ (-2 * points.T)
        backward += (norms := np.vecdot(points, points))
        is_mutual = np.empty(forward.shape, bool)
        _mark_mutual(backward, inverse, is_mutual)
        is_mutual[(nearest[:, 0] + norms).argmin(), 0] = True  # rounding among duplicates could leave no pair
        rows = is_mutual.nonzero()[0]
        difference = self.reference[forward[is_mutual]] - points[rows]
        return rows, difference, np.vecdot(difference, difference)

    def _shrink_shifts(self, shifts: Floats, membership: Floats, threshold: float) -> Floats:
        """Suppress the `shifts` that lie within the spread of their members, as a difference in density would."""
        spread = ((self.residuals @ shifts.T) ** 2 * membership).sum(axis=0) / (membership.sum(axis=0) + _EPSILON)
        ratio = (shifts**2).sum(axis=1) ** 2 / (spread + _EPSILON**2)
        return shifts * (ratio**2 / (ratio**2 + threshold**2))[:, None]


@fastmath_kernel
def _mark_mutual(distances: Floats, neighbors: Ints, is_mutual: Bools) -> None:
    """Set whether each point is among the nearest of its `neighbors`, which are rows of `distances` (m, n_points)."""
    for point in range(len(neighbors)):
        for rank in range(neighbors.shape[1]):
            row = distances[neighbors[point, rank]]
            limit = row[point]
            n_closer = 0
            for other in range(len(row)):
                n_closer += row[other] < limit
            is_mutual[point, rank] = n_closer < _N_NEIGHBORS


def _split_by_batch(batch: Ints) -> list[Ints]:
    """Return the rows of each batch that has any."""
    return [rows for rows in np.split(np.argsort(batch, kind="stable"), np.bincount(batch).cumsum()) if len(rows)]


def _sample_rows(points: Floats, max_rows: int) -> Floats:
    return points if len(points) <= max_rows else np.random.default_rng(0).choice(points, max_rows, replace=False)


def _fit_kmeans(points: Floats, n_clusters: int) -> tuple[Floats, Ints]:
    """Return at most `n_clusters` centroids and each point's index into them, by Lloyd's algorithm from k-means++."""
    rng = np.random.default_rng(0)
    seeds = [0]
    squared = np.full(len(points), np.inf)
    for _ in range(n_clusters - 1):
        squared = np.minimum(squared, ((points - points[seeds[-1]]) ** 2).sum(axis=1) + _EPSILON)
        seeds.append(rng.choice(len(points), p=squared / squared.sum()))
    centroids = points[seeds]
    for _ in range(_N_LLOYD_ITERATIONS):
        is_member = np.eye(len(centroids), dtype=np.float32)[:, _compute_closeness(points, centroids).argmax(axis=1)]
        is_member = is_member[is_member.any(axis=1)]
        centroids = is_member @ points / is_member.sum(axis=1, keepdims=True)
    return centroids, is_member.argmax(axis=0)


def _compute_closeness(points: Floats, centroids: Floats) -> Floats:
    """Return the negated squared distances (n_points, n_centroids), up to a constant for each point."""
    return 2 * points @ centroids.T - np.vecdot(centroids, centroids)


def _estimate_signal_covariance(points: Floats) -> Floats:
    """Return the covariance of `points`, less most of its isotropic noise, which the median eigenvalue estimates."""
    centered = points - points.mean(axis=0, dtype=float)
    variance, axes = np.linalg.eigh(centered.T @ centered / len(points))
    variance = np.maximum(variance, 0)
    return (axes * (variance - 0.9 * np.minimum(variance, np.median(variance)))) @ axes.T

"""A tree embedded in space, and the projection of points on it."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from sctrees._base.jit import fastmath_kernel, kernel
from sctrees._base.types import Floats, Ints, f32

_SEGMENTS_PER_CURVE = 32  # line segments in the polyline that approximates a curved edge


class Skeleton(NamedTuple):
    """Edge (a, b) is the curve y_a (1 - t) + y_b t + alpha t (t - 1) + beta t (t - 1) (t - 1/2), for t from 0 to 1."""

    edges: Ints  # (n_edges, 2)
    coefficients: Floats  # (n_coefficients, n_dims): the vertices y, then alpha and beta of each curved edge

    @property
    def n_vertices(self) -> int:
        """The number of vertices."""
        return len(self.edges) + 1

    @property
    def vertices(self) -> Floats:
        """The vertex coordinates, (n_vertices, n_dims)."""
        return self.coefficients[: self.n_vertices]

    @property
    def curvature(self) -> Floats:
        """The coefficients alpha and beta, (n_edges, 2, n_dims); (n_edges, 0, n_dims) if edges are straight."""
        return self.coefficients[self.n_vertices :].reshape(len(self.edges), -1, self.coefficients.shape[1])

    @property
    def degree(self) -> Ints:
        """The number of edges at each vertex."""
        return np.bincount(self.edges.ravel())

    def to_straight(self) -> Skeleton:
        """Return the skeleton with the same vertices and no curvature coefficients."""
        return Skeleton(self.edges, self.vertices)

    def to_curved(self) -> Skeleton:
        """Return the skeleton with the same vertices and curvature coefficients of zero."""
        return Skeleton(
            self.edges, np.vstack([self.vertices, np.zeros((2 * len(self.edges), self.coefficients.shape[1]))])
        )

    def evaluate_points(self, edge: Ints, t: Floats) -> Floats:
        """Return the coordinates (n_points, n_dims) at the parameter `t` on each `edge`."""
        points = np.empty((len(t), self.coefficients.shape[1]))
        evaluate_curves(self.edges, self.coefficients, edge, t, points)
        return points

    def compute_polylines(self) -> Floats:
        """Return each edge as a polyline at equal steps of t, (n_edges, n_corners, n_dims)."""
        t = np.linspace(0, 1, 1 + (_SEGMENTS_PER_CURVE if self.curvature.size else 1))
        edge = np.arange(len(self.edges))
        return self.evaluate_points(np.repeat(edge, len(t)), np.tile(t, len(edge))).reshape(len(edge), len(t), -1)

    def compute_lengths(self) -> Floats:
        """Return the arc length of each edge."""
        if len(self.coefficients) > self.n_vertices:
            return self.compute_arc_lengths()[:, -1]
        return np.sqrt(((self.coefficients[self.edges[:, 0]] - self.coefficients[self.edges[:, 1]]) ** 2).sum(axis=1))

    def score_acute_angles(self) -> float:
        """Return the sum of the squared cosines of the acute angles between adjacent edges."""
        return score_acute_angles(self.edges, self.coefficients)

    def compute_mean_detour(self, points: Floats) -> float:
        """Return the mean excess of the distance along the tree between two `points` over the straight one.

        Each point is divided among the ends of its nearest edge.
        """
        nearest = np.empty((5, points.shape[1]), np.float32)
        find_nearest_segments(points, self.edges, self.coefficients, nearest)
        t = nearest[1].clip(0, 1)
        ends = self.edges[nearest[0].astype(int)].T.ravel()
        weight = np.bincount(ends, np.concatenate([1 - t, t]), self.n_vertices) / len(t)
        detour = compute_path_lengths(self.edges, self.compute_lengths()) - cdist(self.vertices, self.vertices)
        return float(weight @ detour @ weight)

    def compute_arc_lengths(self) -> Floats:
        """Return the arc length from each edge's first vertex to each polyline corner, (n_edges, n_corners)."""
        corners = self.compute_polylines()
        return np.linalg.norm(np.diff(corners, axis=1, prepend=corners[:, :1]), axis=2).cumsum(axis=1)


class Projection(NamedTuple):
    """The nearest position on a skeleton for each point. Every field has the shape (n_points,)."""

    edge: Ints
    t: Floats  # the curve parameter; outside [0, 1] for a point beyond an end of the edge
    arc_length: Floats  # from the edge's first vertex
    squared_distance: Floats


def to_kernel_layout(points: Floats) -> Floats:
    """Convert `points` (n_points, n_dims) to float32 (n_dims, n_points), so that loops over points vectorize."""
    return np.array(points.T, dtype=np.float32, order="C")


def project_points(skeleton: Skeleton, points: Floats) -> Projection:
    """Project `points`, float32 (n_dims, n_points), on the skeleton."""
    corners = skeleton.compute_polylines()
    arc_lengths = skeleton.compute_arc_lengths()
    n_edges, n_corners, n_dims = corners.shape
    segment_start = np.arange(n_edges * n_corners).reshape(n_edges, n_corners)[:, :-1].ravel()
    result = np.empty((5, points.shape[1]), np.float32)
    find_nearest_segments(points, np.c_[segment_start, segment_start + 1], corners.reshape(-1, n_dims), result)
    edge, segment = np.divmod(result[0].astype(np.int64), n_corners - 1)
    fraction = np.clip(result[1].astype(float), 0, 1)
    arc_length = (1 - fraction) * arc_lengths[edge, segment] + fraction * arc_lengths[edge, segment + 1]
    is_end_segment = np.where(result[1] < 0, segment == 0, segment == n_corners - 2)
    t = (segment + np.where(is_end_segment, result[1], fraction)) / (n_corners - 1)
    return Projection(edge, t, arc_length, np.maximum(result[2].astype(float), 0))


@fastmath_kernel
def compute_distance(vertices: Floats, a: int, b: int) -> float:
    """Return the Euclidean distance between rows `a` and `b` of `vertices`."""
    squared = 0.0
    for d in range(vertices.shape[1]):
        squared += (vertices[a, d] - vertices[b, d]) * (vertices[a, d] - vertices[b, d])
    return np.sqrt(squared)


@fastmath_kernel
def score_acute_angles(edges: Ints, vertices: Floats) -> float:
    """Return the sum of the squared cosines of the acute angles between adjacent `edges` (n_edges, 2)."""
    total = 0.0
    for e in range(len(edges)):
        for f in range(e):
            for ends in range(4):
                i = ends // 2
                j = ends % 2
                corner = edges[e, i]
                a = edges[e, 1 - i]
                b = edges[f, 1 - j]
                if corner == edges[f, j]:
                    p = compute_distance(vertices, corner, a)
                    q = compute_distance(vertices, corner, b)
                    opposite_length = compute_distance(vertices, a, b)
                    cosine = max(p * p + q * q - opposite_length * opposite_length, 0.0) / (2 * p * q + 1e-12)
                    total += cosine * cosine
    return total


@fastmath_kernel
def accumulate_offsets(points: Floats, start: Floats, stop: Floats, dot: Floats, squared_norm: Floats) -> float:
    """Add <x - start, stop - start> to `dot` and |x - start|^2 to `squared_norm`; return |stop - start|^2.

    `points` is float32 (n_dims, n_points). `dot` and `squared_norm`, float32 (n_points,), are updated in place.
    """
    squared_length = f32(1e-20)
    for d in range(len(points)):
        x = points[d]
        origin = f32(start[d])
        step = f32(stop[d]) - origin
        squared_length += step * step
        for i in range(len(x)):
            offset = x[i] - origin
            dot[i] += offset * step
            squared_norm[i] += offset * offset
    return squared_length


@fastmath_kernel
def find_nearest_segments(points: Floats, segments: Ints, corners: Floats, result: Floats) -> None:
    """Project `points` (n_dims, n_points) on `segments` (n_segments, 2), which index the rows of `corners`.

    Write three rows of `result`, float32 (5, n_points): the index of the nearest segment (a, b), the unclipped
    t = <x - a, b - a> / |b - a|^2, and the squared distance at t clipped to [0, 1]. The other rows are workspace.
    """
    segment = result[0]
    best_t = result[1]
    min_squared = result[2]
    dot = result[3]
    squared_norm = result[4]
    n_points = points.shape[1]
    for i in range(n_points):
        min_squared[i] = np.inf
        dot[i] = 0
        squared_norm[i] = 0
    for s in range(len(segments)):
        squared_length = accumulate_offsets(points, corners[segments[s, 0]], corners[segments[s, 1]], dot, squared_norm)
        for i in range(n_points):
            t = dot[i] / squared_length
            clipped = min(max(t, f32(0)), f32(1))
            squared_distance = squared_norm[i] - clipped * (f32(2) * dot[i] - clipped * squared_length)
            if squared_distance < min_squared[i]:
                segment[i] = f32(s)
                best_t[i] = t
                min_squared[i] = squared_distance
            dot[i] = 0
            squared_norm[i] = 0


@kernel
def compute_path_lengths(edges: Ints, lengths: Floats) -> Floats:
    """Return the distances (n_vertices, n_vertices) along a tree with `edges` of `lengths`, by Floyd-Warshall."""
    n_vertices = len(edges) + 1
    distance = np.full((n_vertices, n_vertices), np.inf)
    for e in range(len(edges)):
        distance[edges[e, 0], edges[e, 1]] = distance[edges[e, 1], edges[e, 0]] = lengths[e]
    for k in range(n_vertices):
        distance[k, k] = 0
        for i in range(n_vertices):
            for j in range(n_vertices):
                distance[i, j] = min(distance[i, j], distance[i, k] + distance[k, j])
    return distance


@fastmath_kernel
def evaluate_basis(
    edges: Ints, edge: int, t: float
) -> tuple[tuple[int, int, int, int], tuple[float, float, float, float]]:
    """Return an edge's rows of `coefficients` and its basis functions at `t`. A straight edge uses the first two."""
    alpha = len(edges) + 1 + 2 * edge
    return (edges[edge, 0], edges[edge, 1], alpha, alpha + 1), (1 - t, t, t * (t - 1), t * (t - 1) * (t - 0.5))


@fastmath_kernel
def count_basis_functions(edges: Ints, coefficients: Floats) -> int:
    """Return the number of basis functions per edge: 4 if edges are curved, else 2."""
    return 4 if len(coefficients) > len(edges) + 1 else 2


@fastmath_kernel
def evaluate_curves(edges: Ints, coefficients: Floats, edge: Ints, t: Floats, points: Floats) -> None:
    """Write the coordinates at the parameter `t` on each `edge` to `points` (n_points, n_dims)."""
    for i in range(len(t)):
        rows, factors = evaluate_basis(edges, edge[i], t[i])
        for d in range(coefficients.shape[1]):
            total = 0.0
            for j in range(count_basis_functions(edges, coefficients)):
                total += factors[j] * coefficients[rows[j], d]
            points[i, d] = total

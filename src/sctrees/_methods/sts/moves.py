"""Proposals of trees with straight edges: add vertices, or move an edge."""

import numpy as np

from sctrees._base.jit import fastmath_kernel, kernel
from sctrees._base.types import Floats, Ints, f32
from sctrees._methods.sts.linear_fit import TreeBatch
from sctrees._methods.sts.pool import Pool
from sctrees._methods.sts.skeleton import Skeleton, compute_distance, find_nearest_segments

_RESIDUAL_EXPONENT = 1.0  # the paper's lambda_3
_SPLIT_PROBABILITY = 0.45  # that one new vertex splits an edge; otherwise it is a tip
_GUIDED_PROBABILITY = 0.5  # that the move is guided by a residual; otherwise its target is uniform


def sample_segments(n_trees: int, std: Floats, rng: np.random.Generator) -> TreeBatch:
    """Return one-edge trees: the first principal axis, then edges whose ends are normal with `std` (n_dims,)."""
    endpoints = rng.normal(0, std, (n_trees, 2, len(std)))
    endpoints[0] = np.sqrt(3) * np.outer([-1, 1], std * (np.arange(len(std)) == 0))
    return TreeBatch(np.tile([0, 1], (n_trees, 1, 1)), endpoints)


def grow_trees(pool: Pool, n_vertices: int, centroids: Floats, n_trees: int, rng: np.random.Generator) -> TreeBatch:
    """Add one or two vertices to trees drawn from `pool`, with a bias to the best, so that they have `n_vertices`.

    The paper's moves attach a tip to a random vertex, or split a random edge. Most of those fail in a large tree, so
    each move has a guided form that uses the vertex or edge nearest to a centroid with a high residual. Adding two
    vertices splits an edge and attaches a tip there in one move, because the split alone does not improve the fit.
    """
    parents = (len(pool.edges) * rng.random(n_trees) ** 3).astype(int)
    batch = TreeBatch(np.empty((n_trees, n_vertices - 1, 2), np.int64), np.empty((n_trees, n_vertices, len(centroids))))
    n_old = pool.n_vertices
    batch.edges[:, : n_old - 1] = pool.edges[parents]
    batch.vertices[:, :n_old] = pool.vertices[parents]
    _add_vertices(*batch, n_old, centroids, rng.random((n_trees, 4)))
    return batch


@kernel
def _add_vertices(all_edges: Ints, all_vertices: Floats, n_old: int, centroids: Floats, uniform: Floats) -> None:
    """Fill the rows of `all_edges` and `all_vertices` after the first `n_old` vertices; `uniform` is (n_trees, 4)."""
    nearest = np.empty((5, centroids.shape[1]), np.float32)
    for k in range(len(all_edges)):
        edges = all_edges[k]
        vertices = all_vertices[k]
        last = all_vertices.shape[1] - 1
        find_nearest_segments(centroids, edges[: n_old - 1], vertices, nearest)
        centroid = _sample_by_residual(nearest[2], uniform[k, 0])
        for d in range(len(centroids)):
            vertices[last, d] = centroids[d, centroid]
        adds_branch = last > n_old
        is_split = adds_branch or uniform[k, 1] < _SPLIT_PROBABILITY
        is_guided = adds_branch or uniform[k, 2] < _GUIDED_PROBABILITY
        n_candidates = n_old - 1 if is_split else n_old
        target = int(uniform[k, 3] * n_candidates)
        min_detour = np.inf
        for j in range(n_candidates if is_guided else 0):
            a, b = (edges[j, 0], edges[j, 1]) if is_split else (j, j)
            detour = (
                compute_distance(vertices, a, last)
                + compute_distance(vertices, last, b)
                - compute_distance(vertices, a, b)
            )
            if detour < min_detour:
                target = j
                min_detour = detour
        if is_split:
            a = edges[target, 0]
            b = edges[target, 1]
            edges[target, 1] = n_old
            edges[n_old - 1, 0] = b
            edges[n_old - 1, 1] = n_old
            for d in range(len(centroids) if adds_branch or not is_guided else 0):
                vertices[n_old, d] = (vertices[a, d] + vertices[b, d]) / 2
        if adds_branch or not is_split:
            edges[last - 1, 0] = n_old if adds_branch else target
            edges[last - 1, 1] = last


@fastmath_kernel
def _sample_by_residual(residual: Floats, uniform: float) -> int:
    """Sample a centroid with weight r exp(lambda_3 r), where r is its squared residual relative to the maximum.

    `residual`, float32 (n_centroids,), is overwritten with the cumulative weights.
    """
    max_residual = f32(1e-30)
    total = f32(0)
    for i in range(len(residual)):
        max_residual = max(max_residual, residual[i])
    for i in range(len(residual)):
        total += max(residual[i], f32(0)) * np.exp(f32(_RESIDUAL_EXPONENT) * residual[i] / max_residual)
        residual[i] = total
    centroid = 0
    while residual[centroid] < uniform * total:
        centroid += 1
    return centroid


def enumerate_edge_slides(tree: Skeleton) -> TreeBatch:
    """Return every tree that results from moving one end of an edge to an adjacent vertex."""
    endpoints = tree.edges.ravel()
    moved, adjacent = np.nonzero((endpoints[:, None] == endpoints) > np.eye(len(endpoints), dtype=bool))
    edges = np.where(np.arange(len(endpoints)) == moved[:, None], endpoints[adjacent ^ 1, None], endpoints)
    return TreeBatch(edges.reshape(len(moved), -1, 2), np.repeat(tree.vertices[None], len(moved), axis=0))

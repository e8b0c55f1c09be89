"""Local search over spanning trees of fixed vertices, by edge contraction and edge exchange.

Where branches cross or are parallel, growth finds the correct vertices with wrong edges, which no local move repairs.
The edge density of every pair of vertices is precomputed, so evaluating an exchange is cheap.
"""

import numpy as np

from sctrees._base.jit import fastmath_kernel, kernel
from sctrees._base.types import NULL, Floats, Ints, f32
from sctrees._methods.sts.density import Fit
from sctrees._methods.sts.edge_density import DENSITY, compute_edge_density
from sctrees._methods.sts.linear_fit import TreeBatch
from sctrees._methods.sts.preprocessing import Centroids
from sctrees._methods.sts.skeleton import compute_distance
from sctrees._numerics.fast_math import compute_mean_log

_MIN_SUPPORT_RATIO = 0.6  # of a new edge's support by cells to the lowest support of an existing edge
_MIN_GAIN = 1e-3  # nats per cell, for an exchange to be accepted


def exchange_edges(fit: Fit, n_vertices: int, centroids: Centroids, rng: np.random.Generator) -> TreeBatch:
    """Contract the tree to `n_vertices`, exchange edges until none improves it, and return the distinct results.

    The first contraction is enumerated; any further ones are random.
    """
    tree = fit.skeleton
    n_contractions = tree.n_vertices - n_vertices
    n_trees = tree.edges.size if n_contractions else 1
    edges = np.repeat(tree.edges[None], n_trees, axis=0)
    uniform = rng.random((n_trees, n_contractions))
    uniform[:, :1] = (np.arange(n_trees)[:, None] + 0.5) / n_trees
    _contract_and_exchange(
        edges,
        tree.vertices,
        (fit.sigma, centroids.within_cluster_variance, 1.0),
        centroids.points,
        centroids.weights,
        uniform,
    )
    edge_codes = np.sort(np.sort(edges[:, : n_vertices - 1]) @ [tree.n_vertices, 1])
    edges = edges[list({code.tobytes(): k for k, code in enumerate(edge_codes)}.values()), : n_vertices - 1]
    tree_index = np.arange(len(edges))[:, None, None]
    is_kept = np.zeros((len(edges), tree.n_vertices), bool)
    is_kept[tree_index, edges] = True
    return TreeBatch(
        (is_kept.cumsum(axis=1) - 1)[tree_index, edges], tree.vertices[is_kept.nonzero()[1].reshape(-1, n_vertices)]
    )


@kernel
def _contract_and_exchange(
    all_edges: Ints,
    vertices: Floats,
    density_params: tuple[float, float, float],
    points: Floats,
    weights: Floats,
    uniform: Floats,
) -> None:
    """Edit `all_edges` (n_trees, n_edges, 2) in place; `uniform` (n_trees, n_contractions) selects the contractions.

    Each contraction invalidates the last remaining row of a tree's edges.
    """
    n_vertices = len(vertices)
    edge_densities = np.zeros((n_vertices, n_vertices, len(weights)), np.float32)
    workspace = np.zeros((3, len(weights)), np.float32)
    for a in range(n_vertices):
        for b in range(a):
            compute_edge_density(points, vertices[a], vertices[b], density_params, workspace)
            for i in range(len(weights)):
                edge_densities[a, b, i] = workspace[DENSITY, i]
    density = workspace[2]
    support = np.zeros((n_vertices, n_vertices))
    parent_edge = np.empty(n_vertices, np.int64)
    length = _sum_edge_densities(all_edges[0], vertices, edge_densities, density)
    for a in range(n_vertices):
        for b in range(a):
            support[a, b] = (
                _compute_support(edge_densities[a, b], density, weights)
                * length
                / (compute_distance(vertices, a, b) + 1e-9)
            )
    min_support = 1.0
    for e in range(n_vertices - 1):
        a = all_edges[0, e, 0]
        b = all_edges[0, e, 1]
        min_support = min(min_support, support[max(a, b), min(a, b)])
    for k in range(len(all_edges)):
        edges = all_edges[k]
        for u in uniform[k]:
            _contract_edge(edges, int(u * edges.size))
            edges = edges[:-1]
        for _ in range(n_vertices):
            if not _apply_best_exchange(
                edges,
                vertices,
                edge_densities,
                support,
                _MIN_SUPPORT_RATIO * min_support,
                weights,
                workspace,
                parent_edge,
            ):
                break


@fastmath_kernel
def _sum_edge_densities(edges: Ints, vertices: Floats, edge_densities: Floats, density: Floats) -> float:
    """Write the unnormalized density of the tree to `density`, float32 (n_centroids,), and return the tree's length."""
    length = 1e-9
    for i in range(len(density)):
        density[i] = 1e-20
    for e in range(len(edges)):
        a = max(edges[e, 0], edges[e, 1])
        b = min(edges[e, 0], edges[e, 1])
        edge_density = edge_densities[a, b]
        length = length + compute_distance(vertices, a, b)
        for i in range(len(density)):
            density[i] += edge_density[i]
    return length


@fastmath_kernel
def _compute_support(edge_density: Floats, density: Floats, weights: Floats) -> float:
    """Return the derivative of an edge's total responsibility with respect to its mixture weight, at weight 0."""
    total = f32(0)
    for i in range(len(edge_density)):
        total += weights[i] * edge_density[i] / density[i]
    return total


@fastmath_kernel
def _contract_edge(edges: Ints, endpoint: int) -> None:
    """Merge the vertex `edges.flat[endpoint]` into the other end of its edge, and overwrite that edge with the last."""
    edge = endpoint // 2
    removed = edges[edge, endpoint % 2]
    kept = edges[edge, 1 - endpoint % 2]
    edges[edge, 0] = edges[-1, 0]
    edges[edge, 1] = edges[-1, 1]
    for e in range(len(edges)):
        for side in range(2):
            if edges[e, side] == removed:
                edges[e, side] = kept


@fastmath_kernel
def _apply_best_exchange(
    edges: Ints,
    vertices: Floats,
    edge_densities: Floats,
    support: Floats,
    min_support: float,
    weights: Floats,
    workspace: Floats,
    parent_edge: Ints,
) -> bool:
    """Replace one of `edges`, in place, by the best new edge whose cycle contains it. Return whether one improved."""
    trial_density = workspace[0]
    density = workspace[2]
    length = _sum_edge_densities(edges, vertices, edge_densities, density)
    best_score = compute_mean_log(density, weights) - np.log(length) + _MIN_GAIN
    best_exchange = (NULL, 0, 0)
    for a in range(len(vertices)):
        _find_parent_edges(edges, a, parent_edge)
        for b in range(a):
            if (
                support[a, b] < min_support
                or parent_edge[b] < 0
                or a in (edges[parent_edge[b], 0], edges[parent_edge[b], 1])
            ):
                continue
            v = b
            length_with_edge = length + compute_distance(vertices, a, b)
            while v != a:
                e = parent_edge[v]
                next_v = edges[e, 0] + edges[e, 1] - v
                added = edge_densities[a, b]
                removed = edge_densities[max(v, next_v), min(v, next_v)]
                for i in range(len(trial_density)):
                    trial_density[i] = density[i] - removed[i] + added[i]
                score = compute_mean_log(trial_density, weights) - np.log(
                    length_with_edge - compute_distance(vertices, v, next_v)
                )
                if score > best_score:
                    best_score = score
                    best_exchange = (e, a, b)
                v = next_v
    if best_exchange[0] >= 0:
        edges[best_exchange[0], 0], edges[best_exchange[0], 1] = best_exchange[1:]
    return best_exchange[0] >= 0


@fastmath_kernel
def _find_parent_edges(edges: Ints, root: int, parent_edge: Ints) -> None:
    """Write each vertex's first edge on the path to `root` to `parent_edge`; NULL for `root` and isolated vertices."""
    for v in range(len(parent_edge)):
        parent_edge[v] = NULL
    changed = True
    while changed:
        changed = False
        for e in range(len(edges)):
            for side in range(2):
                parent = edges[e, side]
                child = edges[e, 1 - side]
                if (parent == root or parent_edge[parent] >= 0) and child != root and parent_edge[child] < 0:
                    parent_edge[child] = e
                    changed = True

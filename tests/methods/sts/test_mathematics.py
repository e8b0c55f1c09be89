"""The kernels against the paper's equations, written out."""

import numpy as np
import pytest
from scipy import integrate, optimize, stats
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from sctrees._methods.sts import moves
from sctrees._methods.sts.criteria import PenalizedSquares
from sctrees._methods.sts.density import Fit, refine_fit
from sctrees._methods.sts.diagnostics import compute_fit_p_value, estimate_anisotropy
from sctrees._methods.sts.edge_density import DENSITY, compute_edge_density
from sctrees._methods.sts.edge_exchange import exchange_edges
from sctrees._methods.sts.least_squares import Targets, update_coefficients
from sctrees._methods.sts.linear_fit import StepSettings, TreeBatch, fit_linear_trees
from sctrees._methods.sts.pool import Pool, compute_tree_distance, select_diverse
from sctrees._methods.sts.preprocessing import compute_centroids
from sctrees._methods.sts.skeleton import Skeleton, project_points, to_kernel_layout
from sctrees._methods.sts.tips import prune_empty_tips, reparameterize_edge
from sctrees._numerics.fast_math import compute_mean_log

EDGES = np.array([[0, 1], [2, 1], [1, 3]])


def sample_skeleton(seed, curved):
    return Skeleton(EDGES, np.random.default_rng(seed).standard_normal((10 if curved else 4, 3)))


def evaluate_curve(tree, edge, t):
    """Evaluate the formula of appendix B.1."""
    t = np.asarray(t)[..., None]
    a, b = tree.coefficients[tree.edges[edge]]
    alpha, beta = tree.curvature[edge] if tree.curvature.size else (0, 0)
    return a + t * (b - a) + alpha * t * (t - 1) + beta * t * (t - 1) * (t - 0.5)


@pytest.mark.parametrize("curved", [False, True])
def test_projection_and_arc_length(curved):
    tree = sample_skeleton(0, curved)
    points = np.random.default_rng(1).standard_normal((50, 3))
    dense = np.array([evaluate_curve(tree, edge, np.linspace(0, 1, 2001)) for edge in range(3)])
    nearest = np.linalg.norm(dense.reshape(-1, 1, 3) - points, axis=2).min(axis=0)
    projection = project_points(tree, to_kernel_layout(points))
    np.testing.assert_allclose(np.sqrt(projection.squared_distance), nearest, atol=2e-3)
    projected = tree.evaluate_points(projection.edge, projection.t.clip(0, 1))
    np.testing.assert_allclose(np.linalg.norm(projected - points, axis=1), nearest, atol=2e-3)
    arc_lengths = np.linalg.norm(np.diff(dense, axis=1, prepend=dense[:, :1]), axis=2).cumsum(axis=1)
    np.testing.assert_allclose(
        projection.arc_length,
        arc_lengths[projection.edge, np.round(2000 * projection.t.clip(0, 1)).astype(int)],
        atol=3e-3,
    )


@pytest.mark.parametrize("curved", [False, True])
def test_update_minimizes_the_penalized_objective(curved):
    rng = np.random.default_rng(2)
    tree = sample_skeleton(3, curved)
    lasso = 0.5
    edge = np.repeat(np.arange(3), 40)
    t = rng.random(120)
    points = to_kernel_layout(tree.evaluate_points(edge, t) + 0.2 * rng.standard_normal((120, 3)))

    def compute_objective(flat):
        trial = Skeleton(EDGES, flat.reshape(-1, 3))
        rss = sum(((points.T[edge == e] - evaluate_curve(trial, e, t[edge == e])) ** 2).sum() for e in range(3))
        shrinkage = (trial.to_straight().compute_lengths() ** 2).sum() + (trial.curvature**2).sum()
        return rss + 0.01 * shrinkage + lasso * np.abs(trial.curvature).sum()

    coefficients = np.zeros_like(tree.coefficients)
    workspace = np.empty((len(coefficients), len(coefficients) + 4))
    update_coefficients(EDGES, coefficients, Targets(edge, t, np.ones(120), points), (lasso, 0.0), 500, workspace)
    assert (
        compute_objective(coefficients.ravel())
        <= optimize.minimize(compute_objective, tree.coefficients.ravel(), options={"maxiter": 60}).fun + 1e-6
    )
    assert (coefficients == 0).any() == curved


def test_paper_score_matches_its_formula():
    tree = sample_skeleton(4, False)
    points = np.random.default_rng(5).standard_normal((30, 3))
    dense = np.vstack([evaluate_curve(tree, edge, np.linspace(0, 1, 2001)) for edge in range(3)])
    rss = ((dense[:, None] - points) ** 2).sum(axis=2).min(axis=0).sum()
    expected = rss + 4 * np.log(30) + 0.01 * (tree.compute_lengths() ** 2).sum()
    assert PenalizedSquares(to_kernel_layout(points), 30).compute_score(Fit(tree, 1.0)) == pytest.approx(
        expected, rel=1e-4
    )


def test_log_evidence_matches_the_integral_along_an_edge():
    rng = np.random.default_rng(6)
    line = Skeleton(np.array([[0, 1]]), np.array([[-1.5, 0], [1.5, 0]]))
    points = np.c_[rng.uniform(-1.5, 1.5, 400), np.zeros(400)] + 0.1 * rng.standard_normal((400, 2))
    along = np.linspace(-1.5, 1.5, 301)
    noise = stats.multivariate_t(np.zeros(2), 0.01 * np.eye(2), df=64)
    density = integrate.trapezoid(noise.pdf(points[:, None] - np.c_[along, 0 * along]), along) / 3
    fit = refine_fit(Fit(line, 0.1), to_kernel_layout(points), 0, 0.02)
    assert fit.log_evidence == pytest.approx(np.log(density).mean(), abs=0.02)


def test_anisotropy_counts_the_directions_that_noise_spans():
    rng = np.random.default_rng(7)
    line = Skeleton(np.array([[0, 1]]), np.array([[-2.0, 0, 0], [2, 0, 0]]))
    points = np.c_[rng.uniform(-2, 2, 2000), 0.1 * rng.standard_normal((2000, 2))]
    assert estimate_anisotropy(line, to_kernel_layout(points), 0.02) == pytest.approx(1, abs=0.05)
    assert estimate_anisotropy(line, to_kernel_layout(points * [1, 1, 0]), 0.02) == pytest.approx(2, abs=0.05)


def test_tree_distance_ignores_numbering_and_the_pool_keeps_dissimilar_trees():
    tree = sample_skeleton(8, False)
    order = np.array([2, 0, 3, 1])
    renumbered = Skeleton(np.argsort(order)[EDGES[::-1, ::-1]], tree.coefficients[order])
    other = sample_skeleton(9, False)
    assert compute_tree_distance(*tree, *renumbered, np.inf, np.empty((4, 4))) == 0
    shifted = compute_tree_distance(*tree, EDGES, tree.coefficients + np.array([0.01, 0, 0]), np.inf, np.empty((4, 4)))
    assert shifted == pytest.approx(0.01 * (4 + 3 * np.sqrt(2)))
    assert select_diverse(build_pool(tree, renumbered, other), np.array([2, 1, 3]), 10).tolist() == [1, 2]


def build_pool(*trees):
    return Pool(*map(np.array, zip(*trees, strict=True)), np.ones(len(trees)), np.ones(len(trees)))


def sample_cells(tree, n_cells, noise, rng):
    edge = rng.choice(len(tree.edges), n_cells, p=tree.compute_lengths() / tree.compute_lengths().sum())
    return to_kernel_layout(
        tree.evaluate_points(edge, rng.random(n_cells))
        + noise * rng.standard_normal((n_cells, tree.coefficients.shape[1]))
    )


def test_every_move_gives_a_tree():
    rng = np.random.default_rng(10)
    tree = sample_skeleton(11, False)
    centroids = compute_centroids(to_kernel_layout(rng.standard_normal((50, 3))), rng)
    by_size = {size: exchange_edges(Fit(tree, 0.5), size, centroids, rng) for size in (2, 3, 4)}
    by_size |= {size: moves.grow_trees(build_pool(tree), size, centroids.points, 40, rng) for size in (5, 6)}
    for size, trees in by_size.items():
        assert (trees.edges.shape[1] + 1, trees.vertices.shape[1]) == (size, size)
        for edges in trees.edges:
            graph = coo_matrix((np.ones(size - 1), edges.T), shape=(size, size))
            assert connected_components(graph, directed=False)[0] == 1
    assert {(edges == 4).sum() for edges in by_size[5].edges} == {1, 2}


def test_edge_exchange_removes_a_false_fork_where_edges_cross():
    rng = np.random.default_rng(13)
    corners = np.array([[-1.0, -1], [1, 1], [1, -1], [-1, 1], [0, 0]])
    expected = Skeleton(np.array([[0, 1], [1, 2], [2, 3]]), corners[:4])
    miswired = Skeleton(np.array([[0, 4], [3, 4], [4, 1], [1, 2]]), corners)
    trees = exchange_edges(Fit(miswired, 0.05), 4, compute_centroids(sample_cells(expected, 1000, 0.05, rng), rng), rng)

    def get_segments(edges, vertices):
        return {frozenset(map(tuple, ends)) for ends in vertices[edges]}

    assert get_segments(*expected) in list(map(get_segments, *trees, strict=True))


def test_hard_assignment_steps_minimize_squares():
    rng = np.random.default_rng(14)
    ends = np.array([[-1.0, 0, 0], [0, 1, 0], [1, 1, 1], [2, 0, 0]])
    path = np.array([[0, 1], [1, 2], [2, 3]])
    centroids = compute_centroids(sample_cells(Skeleton(path, ends), 150, 0.02, rng), rng)
    trees = TreeBatch(path[None], ends[None] + rng.normal(0, 0.15, (1, 4, 3)))
    sigma, _ = fit_linear_trees(trees, centroids, StepSettings(15, 0, 1e-6))
    np.testing.assert_allclose(trees.vertices[0], ends, atol=0.1)
    squared = project_points(Skeleton(path, trees.vertices[0]), centroids.points).squared_distance
    assert sigma[0] == pytest.approx(np.sqrt(squared @ centroids.weights / 2), rel=1e-3)


def test_edge_density_integrates_to_one_and_mean_log_is_accurate():
    grid = to_kernel_layout(np.stack(np.meshgrid(*[np.arange(-3, 3, 0.02)] * 2), axis=-1).reshape(-1, 2))
    edge_density = np.empty((3, grid.shape[1]), np.float32)
    compute_edge_density(grid, np.array([-1.2, -0.9]), np.array([1.2, 0.9]), (0.1, 0.0, 1 / 3), edge_density)
    assert edge_density[DENSITY].sum() * 0.02**2 * stats.t(15, scale=0.1).pdf(0) == pytest.approx(1, abs=0.02)
    values = np.exp(np.random.default_rng(15).normal(0, 10, (200, 1))).astype(np.float32).clip(1e-19)
    np.testing.assert_allclose(
        [compute_mean_log(v, np.ones(1, np.float32)) for v in values], np.log(values[:, 0]), atol=1e-3
    )


def test_fit_p_value_is_uniform_under_the_model_and_small_otherwise():
    rng = np.random.default_rng(16)
    tree = sample_skeleton(17, False)
    p_values = [compute_fit_p_value(Fit(tree, 0.1), sample_cells(tree, 300, 0.1015, rng), rng) for _ in range(100)]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01
    widths = np.hstack(
        [sample_cells(Skeleton(EDGES[[e]], tree.coefficients), 200, 0.05 * (e + 1), rng) for e in range(3)]
    )
    assert compute_fit_p_value(Fit(tree, 0.1), widths, rng) < 1e-6


def test_reparameterized_edge_is_the_same_curve():
    tree = sample_skeleton(12, True)
    t = np.linspace(0, 1, 9)
    np.testing.assert_allclose(
        evaluate_curve(reparameterize_edge(tree, 1, -0.2, 0.7), 1, t), evaluate_curve(tree, 1, 0.9 * t - 0.2)
    )


def test_only_edges_that_lead_to_no_cells_are_pruned():
    path = Skeleton(np.array([[0, 1], [1, 2], [2, 3], [3, 4], [4, 5]]), np.arange(6.0)[:, None])
    assert prune_empty_tips(path, np.array([0, 2])).vertices.ravel().tolist() == [0, 1, 2, 3]

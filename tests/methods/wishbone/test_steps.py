"""Each step against its equations, or against a tree whose distances are exact."""

import numpy as np
import pytest
from reference import wishbone as reference

from sctrees._base.parallel import Workers
from sctrees._methods.wishbone import perspectives
from sctrees._methods.wishbone.branch_point import find_branch_point
from sctrees._methods.wishbone.graph import build_knn_graph
from sctrees._methods.wishbone.scale import normalize_pseudotime
from sctrees._methods.wishbone.waypoints import sample_waypoints


def simulate_exact_fork(n_cells, seed=0):
    """Return times, branches and distances on a Y that forks at 0.4."""
    rng = np.random.default_rng(seed)
    time = rng.random(n_cells)
    branch = np.where(time < 0.4, 0, rng.integers(1, 3, n_cells))
    distance = np.where(branch[:, None] * branch == 2, time[:, None] + time - 0.8, np.abs(time[:, None] - time))
    return time, branch, distance


@pytest.mark.parametrize("shape", ["cloud", "ring", "islands"])
def test_path_lengths_match_dijkstra(shape):
    rng = np.random.default_rng(0)
    points = rng.standard_normal((300, 2))
    angle = rng.uniform(0, 2 * np.pi, 300)
    points += {"cloud": 0, "ring": 20 * np.c_[np.cos(angle), np.sin(angle)], "islands": 15 * (angle // 2)[:, None]}[
        shape
    ]
    graph = build_knn_graph(points, 0, 6, Workers(1))
    sources = np.arange(0, 300, 4)
    actual = graph.compute_distances(sources, Workers(1))
    for column in 0, 40, 74:
        np.testing.assert_allclose(actual[:, column], reference.compute_path_lengths(graph, sources[column]), rtol=1e-4)


def test_disagreements_find_an_exact_fork():
    time, branch, distance = simulate_exact_fork(200)
    fork = find_branch_point(distance, time)
    assert fork.time == pytest.approx(0.4)
    np.testing.assert_allclose(fork.side[branch == 0], 0, atol=1e-9)
    assert {tuple(np.unique(np.sign(fork.side[branch == arm]))) for arm in (1, 2)} == {(1,), (-1,)}
    assert (fork.side.min(), fork.side.max()) == (-1, 1)


def test_update_matches_the_equations():
    time, branch, distance = simulate_exact_fork(200)
    waypoints = np.arange(60)
    rng = np.random.default_rng(1)
    side = np.where(branch == 1, 1, -1) * (time - 0.3)
    noisy_time = time + 0.03 * rng.standard_normal(200)
    distance = (distance[:, waypoints] + 0.01).astype(np.float32)
    bandwidth = perspectives._BANDWIDTH * distance[waypoints].std()
    actual = np.column_stack(
        perspectives.update_trajectory(distance, waypoints, noisy_time, side[waypoints], Workers(1))
    )
    arguments = noisy_time[waypoints], side[waypoints], bandwidth, perspectives._CROSS_ARM_DECAY
    expected = [
        reference.update_trajectory(distance[cell].astype(float), noisy_time[cell], *arguments)
        for cell in range(60, 200)
    ]
    np.testing.assert_allclose(actual[60:], expected, atol=1e-4)


def test_update_denoises_the_ordering():
    time, _, distance = simulate_exact_fork(1000)
    noisy_time = time + 0.01 * np.random.default_rng(1).standard_normal(1000)
    waypoints = np.arange(250)
    side = find_branch_point(distance[:250, :250], noisy_time[:250]).side
    refined = perspectives.update_trajectory(
        distance[:, waypoints].astype(np.float32), waypoints, noisy_time, side, Workers(1)
    )[0]
    assert np.std(refined - time) < 0.7 * np.std(noisy_time - time)


def test_waypoints_avoid_outliers():
    rng = np.random.default_rng(0)
    points = np.c_[np.linspace(0, 10, 600), 0.02 * rng.standard_normal(600)]
    points[::10, 1] += rng.choice([-0.2, 0.2], 60)
    waypoints = sample_waypoints(build_knn_graph(points, 1, 15, Workers(1)), points[:, 0], 200, rng)
    assert np.abs(points[waypoints, 1]).max() < 0.1
    assert np.diff(np.sort(points[waypoints, 0]), prepend=0, append=10).max() < 0.5


def test_rescaling_keeps_the_order_and_compresses_an_outlier():
    time, branch, _ = simulate_exact_fork(1000)
    time[time.argmax()] = 10
    scaled, fork = normalize_pseudotime(time, branch, 0.4)
    for b in range(3):
        np.testing.assert_array_equal(np.argsort(scaled[branch == b]), np.argsort(time[branch == b]))
    assert scaled[branch == 0].max() <= fork < scaled[branch > 0].min()
    assert fork > 0.35

"""The alignment of batches of points, against known shifts."""

import numpy as np
import pytest

from sctrees._base.parallel import Workers
from sctrees._numerics.alignment import align_batches


def simulate_populations(population, rng):
    return rng.standard_normal((len(population), 20)) + 3 * rng.standard_normal((population.max() + 1, 20))[population]


def compute_error(aligned, expected):
    """Return the mean squared error per dimension, apart from a shift of all points."""
    return (aligned - expected).var(axis=0).mean()


def test_shifts_may_differ_between_populations():
    rng = np.random.default_rng(0)
    population, batch = rng.integers(4, size=800), np.arange(800) % 2
    points = simulate_populations(population, rng)
    shift = batch[:, None] * (rng.standard_normal(20) + 0.8 * rng.standard_normal((4, 20))[population])
    residual = align_batches(points + shift, batch, Workers(1)) - points
    for code in range(4):
        first, second = (residual[(population == code) & (batch == side)].mean(axis=0) for side in (0, 1))
        assert np.mean((first - second) ** 2) < 0.1  # one shift for all populations would leave 0.48


def test_populations_of_one_batch_are_not_merged():
    rng = np.random.default_rng(1)
    batch = np.arange(600) % 2
    points = simulate_populations(rng.integers(2, size=600) + batch, rng)  # only population 1 is shared
    assert compute_error(align_batches(points + 2 * batch[:, None], batch, Workers(1)), points) < 0.03


def test_unequal_compositions_alone_cause_no_shift():
    rng = np.random.default_rng(2)
    population = rng.integers(4, size=900)
    batch = np.array([rng.choice(3, p=p) for p in rng.dirichlet(np.full(3, 0.5), 4)[population]])
    points = simulate_populations(population, rng)
    assert compute_error(align_batches(points, batch, Workers(1)), points) < 0.03  # of the noise variance


def test_many_batches_in_two_groups_are_joined_for_any_thread_count():
    rng = np.random.default_rng(3)
    batch = np.arange(3000) % 50
    points = simulate_populations(rng.integers(3, size=3000), rng)
    shifted = points + 2 * (batch[:, None] % 2) + 0.5 * rng.standard_normal((50, 20))[batch]
    with Workers(1) as one, Workers(3) as three:
        aligned = align_batches(shifted, batch, one)
        np.testing.assert_array_equal(aligned, align_batches(shifted, batch, three))
    assert compute_error(aligned, points) < 0.08


@pytest.mark.parametrize("points", [np.zeros((40, 3)), np.arange(4.0)[:, None], np.repeat(np.eye(2), 40, axis=0)])
@pytest.mark.filterwarnings("error")
def test_degenerate_points_stay_finite(points):
    assert np.isfinite(align_batches(points, np.arange(len(points)) % 2, Workers(1))).all()

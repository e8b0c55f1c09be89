"""The maximum-likelihood tree search."""

import numpy as np
import pytest
from reference import bonsai as reference
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

import sctrees as sct
from sctrees._base.parallel import Workers
from sctrees._methods.bonsai.search.ward import find_ward_neighbors


def simulate_measurements(n_cells, n_features, seed):
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=(n_cells, n_features))
    for cell in range(1, n_cells):
        truth[cell] = 0.6 * truth[cell] + truth[rng.integers(cell)]
    sd = rng.uniform(0.1, 1, truth.shape)
    return truth + sd * rng.normal(size=truth.shape), sd


@pytest.mark.parametrize(("n_cells", "strategy"), [(2, "full"), (3, "full"), (25, "full"), (25, "backbone")])
def test_likelihood_is_a_multivariate_normal_at_any_root(fit_values, n_cells, strategy):
    mean, sd = simulate_measurements(n_cells, 43, 0)
    adata = fit_values(100 * mean + 7, 100 * sd, strategy=strategy)
    for root in (None, "0", str(n_cells - 1)):
        if root:
            sct.tl.reroot(adata, root)
        expected = reference.compute_log_likelihood(sct.get.tree(adata), 100 * mean, (100 * sd) ** 2)
        assert adata.uns["bonsai"]["log_likelihood"] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize(("n_cells", "seed"), [(4, 0), (4, 1), (5, 0), (5, 1), (5, 2), (6, 0), (6, 1), (7, 0)])
def test_search_finds_the_best_of_all_topologies(fit_values, n_cells, seed):
    mean, sd = simulate_measurements(n_cells, 24, seed)
    trees = reference.enumerate_topologies(n_cells)
    assert len(trees) == np.prod(np.arange(1, 2 * n_cells - 4, 2))
    with threadpool_limits(1):
        best = max(reference.maximize_log_likelihood(paths, mean, sd**2) for paths in trees)
    assert fit_values(mean, sd).uns["bonsai"]["log_likelihood"] == pytest.approx(best, abs=0.05)


def test_an_infinite_error_marks_a_missing_value(fit_values):
    mean, sd = simulate_measurements(20, 40, 1)
    is_missing = np.random.default_rng(0).random(mean.shape) < 0.2
    sd[is_missing] = np.inf
    with_nan = fit_values(np.where(is_missing, np.nan, mean), sd)
    with_outliers = fit_values(np.where(is_missing, 1e6, mean), sd)
    assert with_nan.uns["bonsai"]["newick"] == with_outliers.uns["bonsai"]["newick"]
    # Each large standard deviation e adds -log(e) to the reference log-likelihood.
    expected = reference.compute_log_likelihood(sct.get.tree(with_nan), mean, np.where(is_missing, 1e3, sd) ** 2)
    expected += is_missing.sum() * np.log(1e3)
    assert with_nan.uns["bonsai"]["log_likelihood"] == pytest.approx(expected, abs=0.05)


def test_simulated_tree_is_recovered(counts, split_recall):
    sct.tl.bonsai(counts)
    assert split_recall(counts, "truth") > 0.85


@pytest.mark.parametrize("init", ["greedy", "clade", "truth", "newick"])
def test_every_initialization_recovers_the_tree(counts, split_recall, init):
    truth = sct.get.tree(counts, "truth")
    sct.tl.bonsai(counts, init={"truth": truth, "newick": truth.to_newick()}.get(init, init))
    assert split_recall(counts, "truth") > 0.85


def test_more_effort_or_a_good_initial_tree_does_not_lower_the_likelihood(fit_values):
    gains = []
    for seed in range(6):  # whether one data set gains depends on the CPU's rounding
        mean = np.random.default_rng(seed).normal(size=(150, 12))
        sd = np.full((150, 12), 0.4)
        high_effort = fit_values(mean, sd, effort=6)
        results = fit_values(mean, sd), high_effort, fit_values(mean, sd, init=sct.get.tree(high_effort))
        default, improved, restarted = (adata.uns["bonsai"]["log_likelihood"] for adata in results)
        assert default <= improved < restarted + 0.5
        gains.append(improved - default)
    assert max(gains) > 1


@pytest.mark.parametrize("seed", range(3))
def test_tbr_corrects_a_misrooted_clade(fit_values, seed):
    """Cells lie on a ring. The best tree cuts it at the longest step, and `init` at the second longest."""
    rng = np.random.default_rng(seed)
    step = np.r_[4.0, np.ones(11), 2.5, np.ones(27)]
    increments = rng.normal(size=(40, 800)) * np.sqrt(step)[:, None]
    ring = np.cumsum(increments - np.outer(step / step.sum(), increments.sum(axis=0)), axis=0)
    mean = ring + 0.5 * rng.normal(size=ring.shape)
    newick = "(" * 39 + "12," + "),".join(str(cell % 40) for cell in range(13, 52)) + ");"
    tree = sct.get.tree(fit_values(mean, np.full(mean.shape, 0.1), init=newick))
    paths = reference.build_path_matrix(tree.parent, tree.node_of_rows(40))
    splits = {tuple(np.flatnonzero(side == side[0])) for side in paths}
    assert splits >= {tuple(range(n)) for n in range(2, 39)}


def test_cells_missing_from_the_initial_tree_are_added(counts):
    with pytest.warns(UserWarning, match="100 cells are not in `init`"):
        sct.tl.bonsai(counts, init=sct.get.tree(counts[:100], "truth"))
    assert len(sct.get.tree(counts).leaves) == 200


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"init": "clades"}, "not 'ward'"),
        ({"init": "(a,b);"}, "No leaf"),
        ({"effort": 0}, "effort"),
        ({"strategy": "fast"}, "strategy"),
        ({"init": "greedy", "strategy": "backbone"}, "full search"),
        ({"min_snr": 1e9}, "hold no tree"),
    ],
)
def test_invalid_arguments_raise_and_store_nothing(counts, options, message):
    with pytest.raises((KeyError, ValueError), match=message):
        sct.tl.bonsai(counts, **options)
    assert "bonsai" not in counts.uns


@pytest.mark.parametrize("strategy", ["full", "backbone"])
@pytest.mark.parametrize("sd", [0.0, 0.3])
def test_identical_cells_remain_leaves_with_equal_coordinates(fit_values, sd, strategy):
    mean = np.random.default_rng(0).normal(size=(4, 30)).repeat(10, axis=0)
    adata = fit_values(mean, np.full(mean.shape, sd), strategy=strategy)
    assert len(sct.Tree.from_newick(adata.uns["bonsai"]["newick"]).leaves) == 40
    assert np.ptp(adata.obsm["X_bonsai"].reshape(4, 10, 2), axis=1).max() < 1e-4
    sct.tl.cut_tree(adata, 4)
    assert adata.obs["bonsai_cluster"].value_counts().tolist() == [10] * 4


def test_ward_neighbors_are_exact_across_blocks():
    rng = np.random.default_rng(0)
    points = rng.standard_normal((900, 20), np.float32)
    size = rng.integers(1, 5, 900).astype(float)
    expected_costs = cdist(points, points, "sqeuclidean") / (1 / size[:, None] + 1 / size) + np.diag(
        np.full(900, np.inf)
    )
    indices, costs = find_ward_neighbors(points, size, 12, Workers(1))
    np.testing.assert_allclose(costs, np.sort(expected_costs)[:, :12], rtol=1e-4)
    np.testing.assert_allclose(costs, np.take_along_axis(expected_costs, indices, axis=1), rtol=1e-4)

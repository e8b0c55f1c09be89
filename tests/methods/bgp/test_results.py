"""Order, ranks, the network and the plots, from posteriors with fixed values."""

import numpy as np
import pytest
from matplotlib import pyplot as plt
from matplotlib.patches import FancyArrowPatch

import sctrees as sct
from sctrees._adata.methods.arms import read_arms
from sctrees._adata.methods.bgp import TimeGrids, build_bgp_slots
from sctrees._adata.methods.bgp_expression import Expression, ExpressionSource
from sctrees._adata.storage.results import store_result
from sctrees._methods.bgp.binning import TimeScale
from sctrees._methods.bgp.covariates import Covariates
from sctrees._methods.bgp.summary import GeneFits

TIMES = np.array([0, 0.25, 0.5, 0.75])
POSTERIOR = np.array([[1, 0, 0, 0], [0, 0.6, 0.4, 0], [0, 0.02, 0.28, 0.7], [0.25] * 4])


@pytest.fixture
def adata():
    """Three branching genes, one that does not branch, and one without a fit."""
    adata = sct.datasets.branching_genes(50, [2] * 5)
    adata.var_names = ["a", "b$x^$", "c", "flat", "unfitted"]
    fits = GeneFits.create_empty(np.zeros(4, int), 4, 1)
    fits.posterior[:] = POSTERIOR
    fits.log_bayes_factor[:] = (9, 8, 7, 50)
    fits.arm_pvalue[:] = (0, 0.01, 0.03, 0.5)
    fits.curves[:] = 1
    fits.gap[:] = (1, -1, 1, 1)
    fits.noise[:] = 1
    (arms,) = read_arms(adata, "pseudotime", "branch", None, None, None).values()
    cells = Covariates(arms.time, arms.label, np.zeros(50, int))
    grids = TimeGrids(TimeScale(0, 1), TIMES, None)
    expression = Expression(ExpressionSource(), "gaussian", adata.var_names, np.arange(4), None)
    slots = build_bgp_slots(adata, "bgp", arms, cells, grids, expression, fits, None, confidence=0.9, fdr=0.05)
    store_result(adata, "bgp", tool="bgp", params={"confidence": 0.9, "share_assignments": False}, **slots)
    return adata


def test_means_intervals_and_calls(adata):
    expected = [[0, 0, 0.125], [0.35, 0.125, 0.625], [0.67, 0.375, 1], [0.375, 0, 1], [np.nan] * 3]
    np.testing.assert_allclose(adata.var[["bgp_time", "bgp_time_low", "bgp_time_high"]], expected)
    np.testing.assert_allclose(adata.var["bgp_arm_pvalue_adj"], [0, 0.02, 0.04, 0.5, np.nan])
    assert list(adata.var["bgp_higher_arm"].dropna()) == ["A", "B", "A"]


def test_order_is_equations_4_and_5(adata):
    draws = np.array([np.random.default_rng(i).choice(TIMES, 20000, p=p) for i, p in enumerate(POSTERIOR[:3])])
    np.testing.assert_allclose(sct.get.bgp_order(adata), (draws[:, None] < draws).mean(axis=2), atol=0.01)
    np.testing.assert_allclose(sct.get.bgp_before(adata, 0.5), (draws < 0.5).mean(axis=1), atol=0.01)


def test_network_and_ranks(adata):
    assert sct.get.bgp_network(adata).to_numpy().tolist() == [["a", "b$x^$", 1], ["a", "c", 1]]
    assert sct.get.bgp_network(adata, confidence=0.8)["probability"].iloc[2] == pytest.approx(0.6 * 0.98 + 0.4 * 0.7)
    ranks = sct.get.bgp_ranks(adata[:, ::-1])
    assert (list(ranks.index), ranks.to_numpy().tolist()) == (["a", "b$x^$", "c"], [[1, 1, 1], [2, 2, 3], [3, 2, 3]])


def test_equal_arms_leave_the_assignments_at_their_prior(adata):
    expected = adata.obs["branch"].map({"trunk": 0.5, "A": 0.9, "B": 0.1}).astype(float)
    np.testing.assert_allclose(sct.get.bgp_assignments(adata, "a")["a"], expected)


def test_plots_show_the_results(adata):
    gene = sct.pl.bgp_gene(adata, "b$x^$", ax=plt.subplots()[1])
    np.testing.assert_allclose([bar.get_height() for bar in gene.child_axes[0].patches], POSTERIOR[1])
    assert len(gene.collections[0].get_offsets()) == adata.n_obs
    times = sct.pl.bgp_times(adata, ["c", "a"], show=False)
    assert [label.get_text() for label in times.get_yticklabels()] == ["a", "c"]
    assert [list(line[:, 0]) for line in times.collections[0].get_segments()] == [[0, 0.125], [0.375, 1]]
    network = sct.pl.bgp_network(adata, show=False)
    assert sum(isinstance(patch, FancyArrowPatch) for patch in network.patches) == 2
    one_arm = sct.pl.bgp_gene(adata[adata.obs["branch"] == "B"], "a", show=False)
    for ax in (gene, times, network, one_arm):
        ax.figure.canvas.draw()


def test_no_branching_gene(adata):
    adata = adata[:, 3:]
    for get in (sct.get.bgp_order, sct.get.bgp_ranks, sct.get.bgp_network, sct.get.bgp_curves, sct.get.bgp_assignments):
        assert get(adata).empty
    for plot in (sct.pl.bgp_times, sct.pl.bgp_network):
        assert plot(adata, show=False).texts[0].get_text() == "No gene is called branching"


def test_a_gene_without_a_fit_is_named(adata):
    with pytest.raises(ValueError, match="'unfitted' has no fit, with status 'not selected'"):
        sct.pl.bgp_gene(adata, "unfitted")

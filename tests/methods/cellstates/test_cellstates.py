"""Cell states, their hierarchy, and trees of them."""

import numpy as np
import pytest
import scanpy as sc
from anndata import AnnData
from reference import cellstates as reference
from scipy.optimize import minimize_scalar
from sklearn.metrics import adjusted_rand_score

import sctrees as sct
from sctrees._methods.cellstates import hierarchy


def get_codes(adata, column="cellstates"):
    return adata.obs[column].cat.codes.to_numpy()


def compute_best_score(counts, label):
    pooled = np.array([counts[label == k].sum(axis=0) for k in np.unique(label)])
    states = np.unique(label)
    return -minimize_scalar(
        lambda x: -reference.score_partition(pooled, states, np.exp(x)), bounds=(0, 15), method="bounded"
    ).fun


@pytest.mark.parametrize("seed", range(8))
def test_finds_the_best_of_all_partitions(seed):
    adata = sct.datasets.cell_states(6, 30, 3, depth=100, rng=seed)
    sct.tl.cellstates(adata, prior_scale=80)
    counts = adata.X.toarray()
    best = max(reference.score_partition(counts, label, 80) for label in reference.enumerate_partitions(6))
    assert reference.score_partition(counts, get_codes(adata), 80) == pytest.approx(best, abs=1e-6)
    assert adata.uns["cellstates"]["log_likelihood"] == pytest.approx(best, abs=1e-6)


def test_recovers_simulated_states_and_their_best_scale(yardstick):
    counts, truth = yardstick.cell_states()
    adata = sct.tl.cellstates(AnnData(counts), copy=True)
    assert adjusted_rand_score(truth, get_codes(adata)) == 1
    assert adata.uns["cellstates"]["log_likelihood"] == pytest.approx(compute_best_score(counts, truth), abs=0.01)
    assert (np.diff(np.bincount(get_codes(adata))) <= 0).all()


@pytest.mark.parametrize("shape", [(20, 200), (300, 2000), (400, 100)])
def test_noise_is_one_state(shape):
    adata = sct.tl.cellstates(sct.datasets.cell_states(*shape, 1), copy=True)
    assert list(adata.obs["cellstates"].cat.categories) == ["0"]
    assert sct.pl.tree(adata, key="cellstates", show=False).has_data()


def test_scores_above_the_published_partition_of_baron(read_shared):
    adata = sct.tl.cellstates(read_shared("baron_pancreas"), copy=True)
    counts = adata.X.toarray()
    entry = adata.uns["cellstates"]
    assert entry["log_likelihood"] == pytest.approx(compute_best_score(counts, get_codes(adata)), abs=1)
    assert entry["log_likelihood"] > compute_best_score(counts, adata.obs["cellstates_cluster"].to_numpy())


def test_the_hierarchy_merges_the_pair_with_the_smallest_loss():
    adata = sct.tl.cellstates(sct.datasets.counts_on_tree(30, 300), copy=True)
    tree = sct.Tree.from_newick(adata.uns["cellstates"]["newick"])
    clades = [tree.label[node : node + tree.size[node]] for node in np.flatnonzero(~tree.is_leaf)]
    expected = reference.merge_greedily(adata.X.toarray(), get_codes(adata), adata.uns["cellstates"]["prior_scale"])
    assert len(expected) > 20
    assert {frozenset(int(name) for name in clade if name) for clade in clades} == expected
    sct.tl.cut_tree(adata, 3, key="cellstates")
    assert adata.obs.groupby("cellstates", observed=True)["cellstates_cluster"].nunique().max() == 1


def test_few_candidates_give_a_complete_and_similar_hierarchy(monkeypatch):
    def compute_clades():
        tree = sct.get.tree(sct.tl.cellstates(sct.datasets.counts_on_tree(60, 300), copy=True), "cellstates")
        return {frozenset(tree.row[node : node + tree.size[node]]) for node in np.flatnonzero(~tree.is_leaf)}

    exact = compute_clades()
    monkeypatch.setattr(hierarchy, "_MAX_EXHAUSTIVE_STATES", 1)
    monkeypatch.setattr(hierarchy, "_MIN_CANDIDATES", 4)
    approximate = compute_clades()
    assert len(approximate) == len(exact)
    assert len(approximate & exact) > 0.7 * len(exact)


def test_normalized_values_and_an_empty_cell():
    adata = sct.datasets.cell_states(60, 1000, 3)
    adata.X = adata.X.multiply(np.arange(60)[:, None] != 7).tocsr()
    with pytest.warns(UserWarning, match="zero counts"):
        sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    with pytest.warns(UserWarning, match="1 of 60 cells have no counts"):
        sct.tl.cellstates(adata)
    assert list(np.flatnonzero(adata.obs["cellstates"].isna())) == [7]
    assert adjusted_rand_score(np.delete(get_codes(adata), 7), np.delete(get_codes(adata, "true_state"), 7)) == 1
    sct.tl.bonsai_states(adata)
    assert list(np.flatnonzero(adata.obs["bonsai_states_pseudotime"].isna())) == [7]


def test_invalid_input_raises():
    adata = sct.datasets.cell_states(20, 100, 1)
    with pytest.raises(ValueError, match="`prior_scale`"):
        sct.tl.cellstates(adata, prior_scale=0)
    with pytest.raises(KeyError, match=r"Run `sctrees\.tl\.cellstates` first"):
        sct.tl.bonsai_states(adata)
    with pytest.raises(ValueError, match="at least 2 groups"):
        sct.tl.bonsai_states(adata, "true_state")
    with pytest.raises(ValueError, match="`layer=`"):
        sct.tl.cellstates(AnnData(np.random.default_rng(0).standard_normal((20, 10))))


@pytest.fixture(scope="module")
def shallow():
    """Twenty-five shallow cells from each of 16 states that lie on a tree."""
    states = sct.datasets.counts_on_tree(16, 3000, depth=1e6)
    fraction = states.X.toarray() / states.X.sum(axis=1).A
    state = np.arange(400) % 16
    adata = AnnData(np.random.default_rng(0).poisson(500 * fraction[state]), {"state": states.obs_names[state]})
    sct.tl.cellstates(adata)
    sct.tl.bonsai_states(adata)
    return adata, states


def test_the_tree_of_pooled_states_is_the_true_one(shallow, yardstick):
    adata, states = shallow
    assert adjusted_rand_score(adata.obs["state"], get_codes(adata)) == 1
    inferred, _ = yardstick.read_newick(adata.uns["bonsai_states"]["newick"], adata.obs["cellstates"][:16])
    true, _ = yardstick.read_newick(states.uns["truth"]["newick"], states.obs_names)
    assert yardstick.splits_found(inferred, true, 16) == 1


@pytest.mark.parametrize("key", ["cellstates", "bonsai_states"])
def test_markers_and_support_work_on_trees_of_states(shallow, key):
    adata = shallow[0].copy()
    states = shallow[1]
    sct.tl.markers(adata, {"state": "cell0"}, key=key)
    best = sct.get.markers(adata, n_genes=10)["gene"].astype(int)
    assert (states.layers["true_log_fold_change"][:, best].argmax(axis=0) == 0).all()
    sct.tl.support(adata, key=key)
    assert (adata.uns[key]["support"] >= 0.95).sum() >= 8

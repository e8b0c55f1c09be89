"""Branch support from the likelihoods of SPR alternatives, on trees of the paper's model."""

import numpy as np
import pytest
from anndata import AnnData, read_h5ad

import sctrees as sct
from sctrees._base.errors import InputError
from sctrees._methods.bonsai.inference import support


def find_supported_branches(adata, key="bonsai", **options):
    sct.tl.support(adata, key=key, method="likelihood", **options)
    tree = sct.get.tree(adata, key)
    return tree, adata.uns[key]["support"][tree.origin] >= 0.95


def hash_splits(tree):
    """Return a hash of the bipartition of the cells that each branch defines."""
    leaf_hashes = np.r_[np.random.default_rng(0).integers(2**40, size=len(tree.leaves)), 0]
    clade_sums = tree.sum_below(leaf_hashes[tree.row])
    return np.minimum(clade_sums, clade_sums[0] - clade_sums)


@pytest.mark.parametrize(
    ("options", "min_supported_fraction"), [({}, 0.5), ({"rank": 30}, 0.1), ({"rank": 5}, 0.03), ({"depth": 500}, 0.02)]
)
def test_supported_branches_are_true(options, min_supported_fraction):
    is_true = []
    for seed in range(8):  # one misplaced clade invalidates several nested branches, so few trees are too noisy
        adata = sct.tl.bonsai(sct.datasets.counts_on_tree(300, 2000, rng=seed, **options), model="paper", copy=True)
        tree, is_supported = find_supported_branches(adata)
        is_true += list(np.isin(hash_splits(tree), hash_splits(sct.get.tree(adata, "truth")))[is_supported])
    assert len(is_true) > min_supported_fraction * 2400
    assert np.mean(is_true) >= 0.95


@pytest.mark.parametrize("shape", [(30, 50), (300, 5), (300, 500)])
def test_noise_has_no_support(shape):
    adata = sct.tl.bonsai(AnnData(np.random.default_rng(0).standard_normal(shape)), copy=True)
    assert not find_supported_branches(adata)[1].any()


@pytest.mark.parametrize("model", ["factors", "paper"])
def test_shuffled_counts_give_nearly_a_star(model):
    adata = sct.datasets.counts_on_tree(300, 2000)
    adata.X = np.random.default_rng(0).permuted(adata.X.toarray(), axis=0)
    sct.tl.bonsai(adata, model=model)
    tree, is_supported = find_supported_branches(adata)
    assert not is_supported.any()
    assert tree.length[~tree.is_leaf].sum() < 0.1 * tree.length.sum()


def test_distinct_states_are_supported_and_nothing_within_them():
    adata = sct.tl.bonsai(sct.datasets.cell_states(300, 2000, 6), model="paper", copy=True)
    tree, is_supported = find_supported_branches(adata)
    clade_sums = tree.sum_below(np.r_[np.eye(6)[adata.obs["true_state"].cat.codes], np.zeros((1, 6))][tree.row])
    state_fraction = clade_sums[is_supported] / clade_sums[0]
    assert np.isin(state_fraction, [0, 1]).all()
    assert np.isin(state_fraction.sum(axis=1), [1, 5]).sum() >= 6


def test_pbmc_lineages_are_supported(read_shared):
    adata = sct.tl.bonsai(read_shared("pbmc3k"), model="paper", copy=True)
    tree, is_supported = find_supported_branches(adata)
    for lineage in ["CD14+ Mono", "FCGR3A+ Mono", "DC"], ["Naive CD4 T", "Memory CD4 T", "CD8 T", "NK"]:
        n_in_lineage = tree.sum_below(np.r_[adata.obs["cell_type"].isin(lineage), False][tree.row])
        assert (2 * n_in_lineage / (n_in_lineage[0] + tree.n_leaves))[is_supported].max() > 0.95


def test_support_ignores_length_units_and_rejects_a_wrong_tree():
    adata = sct.datasets.counts_on_tree(100, 2000)
    tree, is_supported = find_supported_branches(adata, "truth")
    assert is_supported.sum() > 50
    scaled = sct.Tree.from_parents(tree.parent, 1000 * tree.length, label=tree.label)
    sct.tl.store_tree(adata, scaled, key_added="scaled")
    assert np.array_equal(find_supported_branches(adata, "scaled")[1], is_supported)
    adata.X = adata.X[np.random.default_rng(0).permutation(100)]
    assert find_supported_branches(adata, "truth")[1].sum() <= 1


def test_chunked_support_matches_unchunked(monkeypatch):
    adata = sct.tl.bonsai(sct.datasets.counts_on_tree(600, 1500), model="paper", copy=True)
    tree, expected = find_supported_branches(adata)
    is_tested = np.isfinite(adata.uns["bonsai"]["support"])
    for name, value in {"_CHUNK_CELLS": 150, "_CONTEXT_CELLS": 60, "_BACKGROUND_CELLS": 30}.items():
        monkeypatch.setattr(support, name, value)
    _, in_chunks = find_supported_branches(adata)
    assert np.array_equal(np.isfinite(adata.uns["bonsai"]["support"]), is_tested)
    assert np.mean(in_chunks == expected) > 0.97
    assert np.isin(hash_splits(tree), hash_splits(sct.get.tree(adata, "truth")))[in_chunks].mean() >= 0.95


def test_support_is_independent_of_threads_and_round_trips_for_a_subset(measured, tmp_path):
    values = [sct.tl.support(measured, n_jobs=n, copy=True).uns["bonsai"]["support"] for n in (1, 3)]
    assert np.isfinite(values[0]).any()
    np.testing.assert_array_equal(*values)
    view = measured[::2]
    with pytest.warns(UserWarning, match="view"):
        sct.tl.support(view)
    assert "support" not in measured.uns["bonsai"]
    view.write_h5ad(tmp_path / "half.h5ad")
    tree = sct.get.tree(view)
    stored = read_h5ad(tmp_path / "half.h5ad").uns["bonsai"]["support"]
    assert np.array_equal(np.isfinite(stored[tree.origin]), (tree.n_leaves > 1) & (tree.n_leaves < 19))


@pytest.mark.parametrize("n_cells", [2, 3])
def test_tiny_trees_have_no_branch_to_test(measured, n_cells):
    assert np.isnan(sct.tl.support(measured[:n_cells], copy=True).uns["bonsai"]["support"]).all()


def test_invalid_tolerance_raises(measured):
    with pytest.raises(InputError, match="`tolerance`"):
        sct.tl.support(measured, tolerance=0.5)

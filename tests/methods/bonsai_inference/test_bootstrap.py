"""Transfer bootstrap support."""

import numpy as np
import pytest
from anndata import AnnData

import sctrees as sct
from sctrees.errors import InputError


def compute_clade_members(adata, key):
    tree = sct.get.tree(adata, key)
    return tree, tree.sum_below(np.eye(adata.n_obs + 1, adata.n_obs)[tree.row])


def find_supported_clades(adata, **options):
    """Return the smaller side of each supported branch, as rows of 0 and 1."""
    sct.tl.support(adata, **options)
    entry = adata.uns["bonsai"]
    assert (entry["support_method"], entry["support_threshold"]) == ("bootstrap", 0.7)
    tree, members = compute_clade_members(adata, "bonsai")
    members = members[entry["support"][tree.origin] >= 0.7]
    return np.where(2 * members.sum(axis=1, keepdims=True) > adata.n_obs, 1 - members, members)


def compute_best_jaccard(sets, candidates):
    candidates = np.r_[candidates, 1 - candidates]
    overlap = sets @ candidates.T
    return (overlap / (sets.sum(axis=1)[:, None] + candidates.sum(axis=1) - overlap)).max(axis=1)


@pytest.mark.parametrize("rank", [None, 5])
def test_supported_clades_match_true_ones(rank):
    jaccard = []
    for seed in range(3):  # one misplaced clade invalidates several nested ones, so a single tree is too noisy
        adata = sct.tl.bonsai(sct.datasets.counts_on_tree(300, 2000, rank=rank, rng=seed), copy=True)
        jaccard += list(compute_best_jaccard(find_supported_clades(adata), compute_clade_members(adata, "truth")[1]))
    assert len(jaccard) > 150
    assert np.mean(np.array(jaccard) >= 0.8) >= 0.95


def test_shuffled_genes_give_no_supported_clade():
    adata = AnnData(np.random.default_rng(0).permuted(sct.datasets.counts_on_tree(300, 2000).X.toarray(), axis=0))
    assert len(find_supported_clades(sct.tl.bonsai(adata, copy=True))) == 0


def test_pbmc_types_are_supported(read_with_tree):
    adata = read_with_tree("pbmc3k")
    types = [["B"], ["NK"], ["CD14+ Mono"], ["FCGR3A+ Mono"], ["CD14+ Mono", "FCGR3A+ Mono"]]
    members = np.array([adata.obs["cell_type"].isin(names) for names in types], float)
    assert compute_best_jaccard(members, find_supported_clades(adata, n_replicates=4)).min() > 0.8


def test_a_tree_of_an_embedding_is_tested_against_the_counts():
    adata = sct.datasets.cell_states(150, 1000, 4)
    states = np.eye(4)[adata.obs["true_state"].cat.codes]
    noise = np.random.default_rng(0).normal(0, 0.01, states.shape)
    adata.obsm["X_true"] = states + noise
    adata.obsm["X_shuffled"] = np.random.default_rng(0).permutation(states) + noise
    sct.tl.bonsai(adata, use_rep="X_true")
    assert compute_best_jaccard(states.T, find_supported_clades(adata, n_replicates=4)).min() == 1
    sct.tl.bonsai(adata, use_rep="X_shuffled")
    assert len(find_supported_clades(adata, n_replicates=4)) == 0


def test_tolerance_selects_the_likelihood_and_replaces_the_fields():
    adata = sct.tl.bonsai(sct.datasets.counts_on_tree(60, 300), copy=True)
    results = [sct.tl.support(adata, n_replicates=2, n_jobs=n, copy=True) for n in (1, 3)]
    np.testing.assert_array_equal(*(result.uns["bonsai"]["support"] for result in results))
    sct.tl.support(results[0], tolerance=0.1)
    fields = {name: value for name, value in results[0].uns["bonsai"].items() if name.startswith("support_")}
    assert fields == {"support_method": "likelihood", "support_threshold": 0.95, "support_tolerance": 0.1}
    with pytest.raises(InputError, match="`tolerance`"):
        sct.tl.support(adata, method="bootstrap", tolerance=0.1)

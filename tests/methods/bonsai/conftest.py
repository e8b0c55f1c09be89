import numpy as np
import pytest
from anndata import AnnData

import sctrees as sct


@pytest.fixture(scope="session")
def _simulated_counts():
    return sct.datasets.counts_on_tree(200, 2500, rng=3)


@pytest.fixture
def counts(_simulated_counts):
    return _simulated_counts.copy()


@pytest.fixture
def fit_values():
    """Return a function that builds a tree from means and standard deviations, without scaling or filtering."""

    def fit_tree(mean, sd, **options):
        adata = AnnData(mean, layers={"sd": sd})
        sct.tl.bonsai(adata, error_layer="sd", scale=False, min_snr=0, **options)
        return adata

    return fit_tree


@pytest.fixture
def split_recall():
    """Return a function that computes the fraction of one stored tree's splits that another has."""

    def hash_splits(adata, key):
        tree = sct.get.tree(adata, key)
        leaf_hashes = np.r_[np.random.default_rng(0).integers(2**32, size=adata.n_obs), 0]
        clade_hashes = tree.sum_below(leaf_hashes[tree.row])
        return set(
            np.minimum(clade_hashes, clade_hashes[0] - clade_hashes)[
                (tree.n_leaves > 1) & (tree.n_leaves < adata.n_obs - 1)
            ]
        )

    def compute_recall(adata, expected_key, key="bonsai"):
        expected = hash_splits(adata, expected_key)
        return len(expected & hash_splits(adata, key)) / len(expected)

    return compute_recall

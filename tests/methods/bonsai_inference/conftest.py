from functools import cache

import numpy as np
import pytest
from anndata import AnnData

import sctrees as sct


@pytest.fixture(scope="session")
def read_with_tree(read_shared):
    """`read_with_tree("pbmc3k")` returns a copy of a public data set with its Bonsai tree."""
    build_tree = cache(lambda name: sct.tl.bonsai(read_shared(name), copy=True))
    return lambda name: build_tree(name).copy()


@pytest.fixture
def measured():
    """Means with error bars, one of them missing, on a tree with unit diffusion."""
    rng = np.random.default_rng(0)
    truth = sct.datasets.counts_on_tree(40, 12).layers["true_log_fold_change"] + 5.0 * np.arange(12)
    error = rng.uniform(0.1, 0.8, truth.shape)
    adata = AnnData(rng.normal(truth, error), layers={"error": error})
    adata.layers["error"][3, 0] = np.inf
    adata.obs["group"] = np.array(["a", "b", "c"])[np.argsort(np.argsort(truth[:, 1])) // 14]
    sct.tl.bonsai(adata, error_layer="error", scale=False, min_snr=0)
    return adata

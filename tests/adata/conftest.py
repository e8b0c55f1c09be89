import numpy as np
import pytest
from anndata import AnnData
from scipy import sparse

import sctrees as sct


@pytest.fixture(scope="session")
def simulated_counts():
    simulated = sct.datasets.counts_on_tree(100, 400)
    return AnnData(sparse.csr_matrix(simulated.X, dtype=np.float32), simulated.obs[["clade"]], simulated.var[[]])


@pytest.fixture(scope="session")
def fitted_tree(simulated_counts):
    return sct.tl.bonsai(simulated_counts, n_jobs=1, copy=True)


@pytest.fixture
def counts(simulated_counts):
    return simulated_counts.copy()


@pytest.fixture
def adata(fitted_tree):
    return fitted_tree.copy()

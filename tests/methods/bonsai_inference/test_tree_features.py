"""Support and distortion read what the tree was built from, whatever was done to the data since."""

import numpy as np
import pytest
import scanpy as sc
from numpy.testing import assert_allclose

import sctrees as sct
from sctrees._adata.methods.bonsai.sources import InputOptions
from sctrees._adata.methods.bonsai.tree_features import compute_tree_features
from sctrees._base.parallel import Workers


@pytest.fixture(scope="module")
def simulated():
    adata = sct.tl.bonsai(sct.datasets.counts_on_tree(200, 1000), copy=True)
    adata.X = adata.X.astype(np.float32)
    return adata


def evaluate_tree(adata):
    adata = sct.tl.support(sct.tl.distortion(adata, copy=True), copy=True)
    return np.r_[adata.uns["bonsai"]["support"], adata.obs["bonsai_distortion_r"]]


def test_a_subset_keeps_the_genes_and_variances_of_its_tree(simulated):
    clade = simulated[simulated.obs["clade"] == simulated.obs["clade"].mode()[0]]
    features = compute_tree_features(clade, "bonsai", InputOptions(), Workers(1))
    entry = simulated.uns["bonsai"]
    is_expressed = np.ravel(clade[:, entry["features"]].X.sum(axis=0)) > 0
    assert list(features.names) == list(entry["features"][is_expressed])
    assert_allclose(features.variance, entry["feature_variance"][is_expressed])


@pytest.mark.parametrize("later_step", ["genes dropped", "genes renamed", "sanity of a few genes", "sanity by batch"])
def test_later_steps_change_nothing(simulated, later_step):
    adata = simulated.copy()
    if later_step == "genes dropped":
        adata.layers["counts"] = adata.X.copy()
        sc.pp.normalize_total(adata)
        sc.pp.log1p(adata)
        adata.raw = adata
        adata = sc.pp.pca(sc.pp.scale(adata[:, :300].copy(), zero_center=False, copy=True), 5, copy=True)
    elif later_step == "genes renamed":
        adata.var_names = "new " + adata.var_names
    elif later_step == "sanity of a few genes":
        sct.pp.sanity(adata, mask_var=list(adata.var_names[:50]))
    else:
        sct.pp.sanity(adata, batch_key="clade")
    assert_allclose(evaluate_tree(adata), evaluate_tree(simulated), atol=1e-3)


def test_the_wording_of_the_source_is_irrelevant(simulated, measured):
    counts = sct.pp.sanity(simulated, mask_var=list(simulated.var_names[:50]), copy=True)
    for original, adata in ((simulated, counts), (measured, measured.copy())):
        adata.uns["bonsai"]["params"]["source"] = "reworded"
        assert_allclose(evaluate_tree(adata), evaluate_tree(original), atol=1e-3)


def test_lost_genes_are_reported_and_lost_counts_raise(simulated):
    with pytest.warns(UserWarning, match="lacks or repeats"):
        sct.tl.support(simulated[:, :500], copy=True)
    adata = simulated.copy()
    adata.X = adata.layers["true_log_fold_change"]
    sc.pp.pca(adata, 20)
    for tool in (sct.tl.support, sct.tl.distortion):
        with pytest.raises(ValueError, match=r"counts in X.*no longer holds.*use_rep"):
            tool(adata)
        tool(adata, use_rep="X_pca")

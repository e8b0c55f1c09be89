"""Genes at the nodes of a tree."""

import numpy as np
import pytest
import scanpy as sc
from anndata import AnnData
from numpy.testing import assert_allclose
from reference.posteriors import compute_joint_posterior
from trees.shapes import build_caterpillar_tree

import sctrees as sct
from sctrees._adata.methods.bonsai import expression, posteriors


@pytest.fixture(scope="module")
def simulated():
    return sct.tl.bonsai(sct.datasets.counts_on_tree(200, 1000), copy=True)


@pytest.mark.parametrize("gene", [0, 7])
def test_matches_the_joint_normal(measured, gene):
    tree = sct.get.tree(measured)
    result = sct.get.posteriors(measured, str(gene))
    mean, covariance = compute_joint_posterior(tree, measured.X[:, gene], measured.layers["error"][:, gene])
    variance = np.diag(covariance)
    child = np.arange(1, tree.n_nodes)
    parent = tree.parent[1:]
    assert_allclose(result.X[:, 0], mean, atol=1e-4)
    assert_allclose(result.layers["error"][:, 0] ** 2, variance, atol=1e-5)
    assert_allclose(result.layers["change"][1:, 0], mean[child] - mean[parent], atol=1e-4)
    change_variance = variance[child] + variance[parent] - 2 * covariance[child, parent]
    assert_allclose(result.layers["change_error"][1:, 0] ** 2, change_variance, atol=1e-5)
    assert np.isnan(result.layers["change"][0, 0])


@pytest.mark.parametrize("key", ["bonsai", "truth"])
def test_posteriors_improve_on_sanity_and_are_calibrated(simulated, key):
    genes = simulated.var_names[simulated.var["bonsai_used"]]
    cells = sct.get.posteriors(simulated, genes, key=key)[simulated.obs_names]
    sanity = sct.pp.sanity(simulated, copy=True)[:, genes]
    residuals = np.array([cells.X, sanity.layers["sanity"]]) - np.array(sanity.layers["true_log_fold_change"])
    residuals -= residuals.mean(axis=1, keepdims=True)
    residuals -= np.median(residuals, axis=2, keepdims=True)  # the truth is not normalized within a cell
    assert residuals[0].std() < 0.85 * residuals[1].std()
    assert 0.92 < np.mean(np.abs(residuals[0]) < 2 * cells.layers["error"]) < 0.97


def test_a_clade_without_counts_is_low_and_large_counts_are_exact():
    rate = np.repeat([[1e6, 3e6, 1], [1e6, 3e6, 0]], 100, axis=0) * np.exp(
        np.random.default_rng(0).normal(0, 0.3, (200, 3))
    )
    counts = np.random.default_rng(0).poisson(rate)
    adata = AnnData(counts)
    clades = (f"({','.join(f'{name}:0.01' for name in names)}):1" for names in np.split(adata.obs_names.to_numpy(), 2))
    sct.tl.store_tree(adata, f"({','.join(clades)});", key_added="bonsai")
    cells = sct.get.posteriors(adata, ["0", "2"])[adata.obs_names]
    expected_counts = np.exp(cells.X) * counts.sum(axis=1, keepdims=True)
    assert_allclose(expected_counts[:, 0], counts[:, 0], rtol=1e-3)
    assert_allclose(cells.layers["error"][:, 0], counts[:, 0] ** -0.5, rtol=0.02)
    assert expected_counts[100:, 1].mean() < 0.05  # 100 counts of 0 rule out a higher rate


def test_any_gene_from_any_form_of_the_counts(simulated):
    unused = simulated.var_names[~simulated.var["bonsai_used"] & (simulated.X.sum(axis=0).A1 > 50)][:3]
    expected = sct.get.posteriors(simulated, unused)
    assert np.isfinite(expected.X).all()
    adata = sct.pp.sanity(simulated, mask_var="bonsai_used", copy=True)
    assert_allclose(sct.get.posteriors(adata, unused).X, expected.X, atol=1e-3)
    adata = simulated.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    adata.raw = adata
    assert_allclose(sct.get.posteriors(adata[:, adata.var["bonsai_used"]], unused).X, expected.X, atol=1e-3)


def test_reading_in_chunks_changes_nothing(simulated, measured, monkeypatch):
    cases = [(simulated, simulated.var_names[simulated.var["bonsai_used"]][:150]), (measured, measured.var_names)]
    unchunked = [sct.get.posteriors(*case).X for case in cases]
    monkeypatch.setattr(expression, "_MAX_CHUNK_VALUES", 1)
    monkeypatch.setattr(posteriors, "_MAX_CHUNK_VALUES", 200 * 64)
    for case, expected in zip(cases, unchunked, strict=True):
        assert_allclose(sct.get.posteriors(*case).X, expected, atol=1e-4)


def test_nodes_are_selected(measured):
    all_nodes = sct.get.posteriors(measured, ["2", "1"])
    assert_allclose(sct.get.posteriors(measured, ["2", "1"], [5, 0]).X, all_nodes.X[[5, 0]])
    assert list(sct.get.posteriors(measured, "1", "17").obs_names) == ["17"]
    assert list(sct.get.posteriors(measured, "1", list(measured.obs_names)).obs["n_cells"]) == [40]
    with pytest.raises(KeyError, match="`nodes=999` is not a node"):
        sct.get.posteriors(measured, "1", [0, 999])


def test_a_subset_uses_only_its_own_cells(measured):
    subset = measured[::-2].copy()
    mean, _ = compute_joint_posterior(sct.get.tree(subset), subset.X[:, 4], subset.layers["error"][:, 4])
    assert_allclose(sct.get.posteriors(subset, "4").X[:, 0], mean, atol=1e-3)


def test_invalid_genes_raise_or_warn(simulated):
    with pytest.raises(KeyError, match="'unknown'"):
        sct.get.posteriors(simulated, ["gene1", "unknown"])
    with pytest.raises(ValueError, match="each once"):
        sct.get.posteriors(simulated, ["gene1", "gene1"])
    adata = simulated.copy()
    adata.X = adata.X.multiply(adata.var_names != "gene1").tocsr()
    with pytest.warns(UserWarning, match="'gene1': no counts"):
        result = sct.get.posteriors(adata, ["gene1", adata.uns["bonsai"]["features"][-1]], key="truth")
    assert list(np.isnan(result.X).all(axis=0)) == [True, False]


def test_a_caterpillar_of_100_000_leaves():
    tree = build_caterpillar_tree(100_000)
    depth = tree.by_row(tree.depth, 100_000)
    adata = AnnData(np.c_[depth, np.random.default_rng(0).standard_normal(100_000)], {"deep": depth > 50_000})
    adata.obs_names = [f"c{i}" for i in range(100_000)]
    adata.layers["values"] = adata.X  # unnamed, such large values would be refused as raw intensities
    sct.tl.store_tree(adata, tree, key_added="bonsai")
    assert_allclose(sct.get.posteriors(adata, "0", layer="values")[adata.obs_names].X[:, 0], depth, atol=5)
    sct.tl.markers(adata, {"deep": True}, layer="values")
    assert_allclose(sct.get.markers(adata)["score"], [1, 0.5], atol=0.01)

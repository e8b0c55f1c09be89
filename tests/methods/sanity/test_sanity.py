"""Sanity, the recovery of counts, and the selection of Bonsai's input."""

import numpy as np
import pytest
import scanpy as sc
from anndata import AnnData, concat
from reference import sanity as reference
from scipy import sparse

import sctrees as sct


@pytest.fixture
def counts():
    return sct.datasets.counts_on_tree(200, 2500, rng=3)


def compute_splits(adata, key):
    """Return a hash of each non-trivial split of a stored tree."""
    tree = sct.get.tree(adata, key)
    hashes = np.r_[np.random.default_rng(0).integers(2**32, size=adata.n_obs), 0]
    sums = tree.sum_below(hashes[tree.row])
    return set(np.minimum(sums, sums[0] - sums)[(tree.n_leaves > 1) & (tree.n_leaves < adata.n_obs - 1)])


def test_equals_the_literal_equations(counts):
    sct.pp.sanity(counts)
    values = counts.X.toarray().astype(float)
    by_total = np.argsort(values.sum(axis=0))
    by_total = by_total[values.sum(axis=0)[by_total] > 0]
    for gene in by_total[np.linspace(0, len(by_total) - 1, 8).astype(int)]:
        k = values[:, gene]
        size = values.sum(axis=1)
        v = counts.var["sanity_variance"].iloc[gene]
        assert abs(np.log(v / reference.fit_variance(k, size))) < 1.01 * np.log(
            reference.VARIANCES[1] / reference.VARIANCES[0]
        )
        mean, change, error = reference.compute_posterior(k, size, v)
        assert np.abs((counts.layers["sanity"][:, gene] - change) / error).max() < 0.01
        assert np.abs(counts.layers["sanity_error"][:, gene] / error - 1).max() < 0.01
        assert counts.var["sanity_mean"].iloc[gene] == pytest.approx(mean, abs=0.005)
        assert counts.var["sanity_snr"].iloc[gene] == pytest.approx(np.mean((change / error) ** 2), rel=0.02)


def test_a_mask_changes_no_value_and_stays_sparse(counts):
    mask = np.arange(counts.n_vars) % 50 == 0
    subset = sct.pp.sanity(counts, mask_var=mask, copy=True)
    sct.pp.sanity(counts)
    assert sparse.issparse(subset.layers["sanity"])
    assert subset.layers["sanity"][:, ~mask].nnz == 0
    np.testing.assert_allclose(subset.layers["sanity"][:, mask].toarray(), counts.layers["sanity"][:, mask], atol=1e-6)


@pytest.mark.parametrize(("target", "base"), [(None, None), (1e4, None), (1e6, 2)])
def test_counts_and_library_sizes_are_recovered_after_genes_are_dropped(counts, target, base):
    expected = sct.pp.sanity(counts, copy=True)[:, ::2]
    counts.X = counts.X.astype(np.float32)
    sc.pp.normalize_total(counts, target_sum=target)
    sc.pp.log1p(counts, base=base)
    result = sct.pp.sanity(counts[:, ::2], copy=True)
    assert "recovered" in result.uns["sanity"]["params"]["source"]
    np.testing.assert_array_equal(result.obs["sanity_library_size"], expected.obs["sanity_library_size"])
    is_informative = (expected.var["sanity_snr"] > 1).to_numpy()
    assert np.abs(result.layers["sanity"] - expected.layers["sanity"])[:, is_informative].mean() < 0.003


@pytest.mark.parametrize(("targets", "step"), [((None, None), 1), ((None, None), 2), ((1e4, 1e6), 1)])
@pytest.mark.parametrize("keep_counts", [False, True])
def test_batches_that_were_normalized_separately_keep_their_own_totals(counts, targets, step, keep_counts):
    deep, shallow = (AnnData(counts.X[half::2].astype(np.float32)) for half in (0, 1))
    shallow.X.data = np.random.default_rng(0).binomial(shallow.X.data.astype(int), 0.4).astype(np.float32)
    for batch, target in zip((deep, shallow), targets, strict=True):
        batch.layers["counts"] = batch.X.copy()
        sc.pp.normalize_total(batch, target_sum=target)
        sc.pp.log1p(batch)
    concatenated = concat([deep, shallow], index_unique="-")[:, ::step].copy()
    totals = np.ravel((concatenated.layers["counts"] if keep_counts else concatenated.layers.pop("counts")).sum(axis=1))
    sct.pp.sanity(concatenated, mask_var=["0"])
    np.testing.assert_array_equal(concatenated.obs["sanity_library_size"], totals)


def test_a_layer_takes_its_totals_only_from_the_same_counts(counts):
    totals = np.ravel(counts.X.sum(axis=1))
    counts.layers["counts"] = counts.X
    counts.X = counts.X.astype(np.float32)
    counts.raw = counts.copy()
    counts.layers["even"] = sc.pp.downsample_counts(counts, int(totals.min()), copy=True).X
    sc.pp.normalize_total(counts)
    sct.pp.sanity(counts, layer="even", mask_var=["gene0"])
    assert (counts.obs["sanity_library_size"] == totals.min()).all()
    gene_subset = sc.pp.scale(counts[:, :300], zero_center=False, copy=True)
    np.testing.assert_array_equal(sct.pp.sanity(gene_subset, copy=True).obs["sanity_library_size"], totals)


def test_scaled_values_raise_but_bonsai_uses_them_as_points(counts):
    scaled = AnnData(np.log1p(counts.X.toarray()[:, :200]) - 0.3)
    with pytest.raises(ValueError, match="layer="):
        sct.pp.sanity(scaled)
    sct.tl.bonsai(scaled)
    assert scaled.uns["bonsai"]["params"]["source"] == "points in X, without error bars"
    before = sct.tl.support(scaled, copy=True).uns["bonsai"]["support"]
    sc.pp.pca(scaled, 10)
    np.testing.assert_array_equal(sct.tl.support(scaled, copy=True).uns["bonsai"]["support"], before)
    sct.tl.bonsai(scaled)
    assert "X_pca" in scaled.uns["bonsai"]["params"]["source"]
    assert not scaled.uns["bonsai"]["params"]["scale"]


def test_bonsai_uses_sanity_only_for_the_same_cells(counts):
    sct.tl.bonsai(counts, model="paper", key_added="direct")
    default_newick = sct.tl.bonsai(counts, copy=True).uns["bonsai"]["newick"]
    sct.pp.sanity(counts)
    assert sct.tl.bonsai(counts, copy=True).uns["bonsai"]["newick"] == default_newick
    sct.tl.bonsai(counts, model="paper")
    assert "result of Sanity" in counts.uns["bonsai"]["params"]["source"]
    assert counts.uns["bonsai"]["input_kind"] == "sanity"
    assert counts.uns["direct"]["input_kind"] == "counts"
    expected = compute_splits(counts, "direct")
    assert len(expected & compute_splits(counts, "bonsai")) > 0.97 * len(expected)
    assert "counts in X" in sct.tl.bonsai(counts[:80], model="paper", copy=True).uns["bonsai"]["params"]["source"]


def test_bonsai_uses_sanity_for_a_subset_without_counts(counts):
    counts.layers["spliced"] = counts.X.copy()
    sct.pp.sanity(counts, layer="spliced")
    del counts.layers["spliced"]
    assert "result of Sanity" in sct.tl.bonsai(counts[:40], copy=True).uns["bonsai"]["params"]["source"]


def test_half_precision_is_read_and_a_nan_is_found(counts):
    values = counts.X.toarray().clip(0, 2048).astype(np.float16)
    half, integer = (sct.pp.sanity(AnnData(X), copy=True).layers["sanity"] for X in (values, values.astype(int)))
    np.testing.assert_array_equal(half, integer)
    values = np.vstack([values, values])
    values[300, 7] = np.nan
    with pytest.raises(ValueError, match=r"first in row 300\."):
        sct.pp.sanity(AnnData(values))


def test_empty_cells_antibodies_and_unexpressed_genes_are_excluded(counts):
    values = counts.X.toarray()
    values[5] = 0
    values[:, 1] = 0
    values[:, 0] = np.arange(200) * 100
    adata = AnnData(values, var={"feature_types": ["Antibody Capture"] + ["Gene Expression"] * 2499})
    with pytest.warns(UserWarning, match="1 of 200 cells"):
        sct.tl.bonsai(adata)
    assert np.flatnonzero(adata.obs["bonsai_node"].isna()).tolist() == [5]
    assert not adata.var["bonsai_used"][:2].any()


def test_batches_may_lack_a_gene_but_need_two_cells(counts):
    values = counts.X.toarray()
    gene = np.argmax((values > 0).sum(axis=0))
    values[::2, gene] = 0
    adata = AnnData(values, {"batch": ["a", "b"] * 100, "singleton": ["x"] * 199 + ["only"]})
    sct.pp.sanity(adata, batch_key="batch")
    sct.tl.bonsai(adata)
    assert not adata.layers["sanity"][::2, gene].any()
    assert np.isfinite(adata.obsm["X_bonsai"]).all()
    with pytest.raises(ValueError, match="only"):
        sct.pp.sanity(adata, batch_key="singleton")


def test_pbmc_from_scanpy_to_a_plot_of_a_reloaded_subset(read_shared, tmp_path):
    adata = read_shared("pbmc3k")
    library_size = np.ravel(adata.X.sum(axis=1))
    adata.X = adata.X.astype(np.float32)
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    recovered = sct.pp.sanity(adata, mask_var=adata.var_names == "LYZ", copy=True).obs["sanity_library_size"]
    np.testing.assert_array_equal(recovered, library_size)
    sct.tl.bonsai(adata)
    adata.write_h5ad(tmp_path / "a.h5ad")
    subset = sc.read_h5ad(tmp_path / "a.h5ad")[::-3]
    tree = sct.get.tree(subset)
    np.testing.assert_allclose(tree.by_row(tree.depth, subset.n_obs), subset.obs["bonsai_pseudotime"])
    leaf_types = subset.obs["cell_type"].to_numpy()[tree.row[tree.leaves]]
    assert np.mean(leaf_types[1:] == leaf_types[:-1]) > 0.7  # 0.17 in a random order
    assert sct.pl.tree(subset, color="cell_type", show=False).collections

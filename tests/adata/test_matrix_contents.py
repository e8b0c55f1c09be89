"""What a matrix holds, and which of its genes are used."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata import AnnData
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import sctrees as sct
from sctrees._adata.inputs.count_search import find_counts
from sctrees._adata.inputs.values import validate_values
from sctrees._adata.methods.bonsai.sources import InputOptions, select_source
from sctrees._base.errors import RawIntensitiesError
from sctrees._base.parallel import Workers

UMI_DATA_SETS = [
    "pbmc3k",
    "baron_pancreas",
    "pancreas_endocrinogenesis",
    "paul_myeloid",
    "mixology_3_lines",
    "mixology_cell_mixtures",
    "kang_pbmc_ifnb",
    "kang_pbmc_samples",
]


def read_counts(adata):
    return find_counts(adata, None, Workers(1))


def select_default_source(adata, **options):
    return select_source(adata, InputOptions(**options), Workers(1))


def normalize(adata):
    adata = adata.copy()
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    return adata


def subtract_ambient(values, rng):
    return np.maximum(values - 0.08 * np.outer(values.sum(axis=1), values.sum(axis=0)) / values.sum(), 0)


def shrink_counts(values, rng):
    return values * rng.uniform(0.8, 1, values.shape)


def split_ambiguous_reads(values, rng):
    return values + 0.5 * rng.poisson(0.05 * values)


@pytest.mark.parametrize("correct", [subtract_ambient, shrink_counts, split_ambiguous_reads])
@pytest.mark.parametrize("depth", [1, 0.05])
def test_fractional_counts_are_rounded(counts, correct, depth):
    rng = np.random.default_rng(0)
    values = correct(rng.binomial(counts.X.toarray().astype(int), depth), rng)
    adata = AnnData(sparse.csr_matrix(values))
    assert_array_equal(read_counts(adata).read_all(Workers(1)).toarray(), np.rint(values))
    assert_array_equal(adata.X.toarray(), values)
    normalized = normalize(adata)
    assert read_counts(normalized) is None
    normalized.layers["counts"] = adata.X
    assert_array_equal(read_counts(normalized).library_size, np.rint(values).sum(axis=1))


def test_other_non_negative_values_are_not_counts(counts):
    rng = np.random.default_rng(0)
    fractional = AnnData(shrink_counts(counts.X.toarray(), rng))
    scaled = normalize(counts)
    sc.pp.scale(scaled, zero_center=False)
    for values in (scaled.X, np.log1p(fractional.X), rng.normal(50, 5, counts.shape)):
        assert select_default_source(AnnData(values)).kind == "values"
    sc.pp.normalize_total(fractional, target_sum=1e6)
    with pytest.raises(ValueError, match="TPM"):
        select_default_source(fractional)


@pytest.mark.parametrize("n_normalized", [2, 50, 97])
def test_raw_cells_among_normalized_ones_are_refused(counts, n_normalized):
    merged = anndata.concat([normalize(counts[:n_normalized]), counts[n_normalized:]])
    merged.obsm["X_pca"] = np.random.default_rng(0).normal(size=(merged.n_obs, 5))
    for tool in (sct.tl.bonsai, sct.pp.sanity, sct.tl.cellstates, lambda adata: validate_values(adata, None)):
        with pytest.raises(ValueError, match=f"mixes {100 - n_normalized} cells of raw counts"):
            tool(merged)
    assert select_default_source(merged, use_rep="X").kind == "values"


def test_fractional_counts_among_normalized_cells_are_refused(counts):
    corrected = counts[50:].copy()
    corrected.X.data *= np.random.default_rng(0).uniform(0.9, 1, corrected.X.nnz)
    with pytest.raises(ValueError, match="mixes 50 cells of raw counts"):
        select_default_source(anndata.concat([normalize(counts[:50]), corrected]))


def test_a_layer_that_some_concatenated_cells_lack_is_not_used(counts):
    first = normalize(counts[:50])
    first.layers["counts"] = counts.X[:50]
    result = read_counts(anndata.concat([first, normalize(counts[50:])], join="outer"))
    assert (result.read_all(Workers(1)) != counts.X).nnz == 0


@pytest.mark.parametrize("tool", [sct.tl.wishbone, sct.tl.sts, lambda adata, _: sct.tl.bonsai(adata)])
@pytest.mark.parametrize("key", ["X_pca", "X_diffmap"])
def test_a_default_embedding_of_unfit_values_is_refused(counts, tool, key):
    mixed = anndata.concat([normalize(counts[:50]), counts[50:]])
    intensities = AnnData(np.random.default_rng(0).lognormal(6, 1.5, (100, 12)), counts.obs)
    for adata, message in ((mixed, "mixes 50 cells"), (intensities, "raw intensities")):
        adata.obsm[key] = adata.obsm["X_pca"] = sc.pp.pca(adata.to_df().to_numpy(float), 3)
        with pytest.raises(ValueError, match=message):
            tool(adata, "cell0")


@pytest.mark.parametrize("undetected", [np.nan, 27.5])
def test_ct_values_without_a_frequent_limit_are_refused(undetected):
    cycles = np.random.default_rng(0).uniform(14, 32, (60, 48))
    cycles[:9, 0] = undetected
    with pytest.raises(ValueError, match=r"Ct values.*fmax\(32 - X"):
        select_default_source(AnnData(cycles))
    validate_values(AnnData(np.fmax(32 - cycles, 0)), None)


@pytest.mark.parametrize(("limit", "decimals"), [(28, 2), (40, 0), (999, 2)])
def test_ct_values_are_refused_until_they_are_converted(limit, decimals):
    cycles = np.random.default_rng(0).uniform(12, 34, (60, 48)).round(decimals)
    adata = AnnData(np.where(cycles < 28, cycles, limit))
    with pytest.raises(ValueError, match=f"Ct values.*{limit} means not detected"):
        select_default_source(adata)
    adata.obs["time"] = np.arange(60.0)
    with pytest.raises(ValueError, match="Ct values"):
        sct.get.trends(adata, pseudotime="time")
    assert select_default_source(adata, use_rep="X").kind == "values"
    validate_values(AnnData(np.maximum(28 - cycles, 0)), None)


def test_published_ct_values_are_refused_and_transformed_markers_are_not(read_shared):
    with pytest.raises(ValueError, match="Ct values"):
        select_default_source(read_shared("guo_embryo_qpcr"))
    for name in ("thymus_mass_cytometry", "bgp_synthetic", "bgp_haematopoiesis"):
        validate_values(read_shared(name), None)


@pytest.mark.parametrize("decimals", [0, 2])
def test_raw_intensities_are_refused(decimals):
    rng = np.random.default_rng(0)
    adata = AnnData(rng.lognormal(6, 1.5, (300, 12)).round(decimals))
    with pytest.raises(RawIntensitiesError, match="arcsinh"):
        select_default_source(adata)
    with pytest.raises(RawIntensitiesError):
        select_default_source(AnnData(5 * np.sinh(sct.datasets.bifurcation().X + 2)))
    assert select_default_source(sct.pp.arcsinh(adata, 150, copy=True)).kind == "values"
    assert select_default_source(AnnData(rng.normal(1000, 500, (300, 12)))).kind == "values"


def build_gene_subset(counts, slot, is_kept):
    """Return the genes `is_kept`, with their counts in `slot`, and all genes in `raw`."""
    adata = normalize(counts)
    adata.raw = adata
    if slot == "layer":
        adata.layers["counts"] = counts.X
    elif slot == "X":
        adata.X = counts.X
    adata = adata[:, is_kept].copy()
    if slot in ("layer", "raw"):
        sc.pp.scale(adata, zero_center=False)
    return adata


@pytest.mark.parametrize("slot", ["layer", "X", "normalized X", "raw"])
@pytest.mark.parametrize("subset", ["highly variable", "filtered", "filtered highly variable"])
def test_genes_do_not_depend_on_the_slot(counts, slot, subset):
    index = np.arange(counts.n_vars)
    counts.var["highly_variable"] = index % 2 == 0
    is_kept = ((index >= 40) | ("filtered" not in subset)) & ((index % 2 == 0) | ("variable" not in subset))
    result = read_counts(build_gene_subset(counts, slot, is_kept))
    expected = counts if subset == "highly variable" else counts[:, is_kept]
    assert list(result.names) == list(expected.var_names)
    assert (result.read_all(Workers(1)) != expected.X).nnz == 0
    assert_array_equal(result.library_size, np.ravel(counts.X.sum(axis=1)))
    assert ("highly variable" in result.description) == (subset == "highly variable")


@pytest.mark.parametrize("slot", ["layer", "raw"])
@pytest.mark.parametrize("removed", ["^$", "^RP[SL]|^MT-", r"^RPL\d+$", "^flagged"])
def test_families_that_were_removed_before_choosing_variable_genes_stay_out(counts, slot, removed):
    special = [f"{prefix}{number}" for prefix in ("RPL", "RPS6KA", "MT-ND", "flagged") for number in range(1, 5)]
    counts.var_names = [*special, *counts.var_names[len(special) :]]
    counts.var["excluded"] = counts.var_names.str.startswith("flagged")
    is_kept = ~counts.var_names.str.contains(removed)
    adata = build_gene_subset(counts, slot, is_kept & (np.arange(counts.n_vars) % 2 == 0))
    adata.var["highly_variable"] = True
    assert list(read_counts(adata).names) == list(counts.var_names[is_kept])


def test_raw_does_not_replace_corrected_counts(counts):
    counts.var["highly_variable"] = np.arange(counts.n_vars) % 2 == 0
    adata = build_gene_subset(counts, "layer", counts.var["highly_variable"])
    adata.layers["counts"] = (adata.layers["counts"] / 2).floor()
    assert (read_counts(adata).read_all(Workers(1)) != adata.layers["counts"]).nnz == 0


def test_removed_genes_are_no_markers(adata):
    subset = build_gene_subset(adata, "raw", np.arange(adata.n_vars) >= 200)
    sct.tl.markers(subset, "clade")
    assert set(sct.get.markers(subset)["gene"]) <= set(subset.var_names)


@pytest.mark.parametrize("conversion", ["Seurat", "renamed"])
def test_raw_is_matched_through_a_column_of_names(counts, conversion):
    adata = build_gene_subset(counts, "raw", np.arange(counts.n_vars)[::-2])
    if conversion == "Seurat":
        adata.raw = AnnData(adata.raw.X, var=pd.DataFrame({"_index": counts.var_names}).rename(index=str))
    else:
        adata.var["gene_ids"] = adata.var_names
        adata.var_names = adata.var_names.str.upper()
    result = read_counts(adata)
    assert list(result.names) == list(adata.var_names[::-1])
    assert (result.read_all(Workers(1)) != counts.X[:, 1::2]).nnz == 0
    sct.tl.bonsai(adata)
    sct.tl.markers(adata, "clade")
    assert set(sct.get.markers(adata)["gene"]) <= set(adata.var_names)


def test_the_preview_key_of_the_pca_is_found():
    points = np.random.default_rng(0).normal(size=(30, 8))
    trees = [sct.tl.bonsai(AnnData(points, obsm={key: points[:, :3]}), copy=True) for key in ("X_pca", "pca")]
    assert trees[0].uns["bonsai"]["newick"] == trees[1].uns["bonsai"]["newick"]


def test_named_antibodies_are_used_with_their_own_depth(counts):
    rng = np.random.default_rng(0)
    log_change = rng.normal(0, 1, (counts.n_obs, 20))
    proteins = rng.poisson(100 * np.exp(log_change) * rng.lognormal(0, 1, (counts.n_obs, 1)))
    types = ["Gene Expression"] * counts.n_vars + ["Antibody Capture"] * 20
    adata = AnnData(sparse.hstack([counts.X, proteins], "csr"), var={"feature_types": types})
    assert sct.pp.sanity(adata, copy=True).var["sanity_snr"][-20:].isna().all()
    sct.pp.sanity(adata, mask_var=list(adata.var_names[-20:]))
    assert np.corrcoef(adata.layers["sanity"][:, -20:].toarray().ravel(), log_change.ravel())[0, 1] > 0.93
    del adata.uns["sanity"]
    sct.tl.bonsai(adata, mask_var=list(adata.var_names))
    assert adata.var["bonsai_used"][-20:].all()
    assert sct.tl.distortion(adata, copy=True).obs["bonsai_distortion_r"].median() > 0.7


def amplify_counts(molecules, rng, depth_sd=0.0):
    """Give each molecule a geometric number of reads, of mean 20 and so of Fano factor 41."""
    return rng.poisson(rng.gamma(molecules, 20 * rng.lognormal(0, depth_sd, (len(molecules), 1))))


@pytest.mark.parametrize("depth_sd", [0, 0.6])
def test_amplified_noise_is_no_signal(depth_sd):
    rng = np.random.default_rng(0)
    reads = amplify_counts(rng.poisson(rng.lognormal(0, 1.5, 400) * rng.lognormal(0, 0.3, (200, 1))), rng, depth_sd)
    adata = AnnData(reads, {"group": ["all"] * 200})
    assert read_counts(adata).amplification == pytest.approx(41, rel=0.15)
    assert (sct.pp.sanity(adata, copy=True).var["sanity_snr"] >= 1).sum() <= 4
    assert sct.tl.cellstates(adata, copy=True).obs["cellstates"].nunique() == 1
    assert_array_equal(sct.get.pseudobulk(adata, "group").X[0], reads.sum(axis=0))
    assert_allclose(read_counts(adata).as_stored().library_size, reads.sum(axis=1))


def test_amplified_states_are_recovered():
    adata = sct.datasets.cell_states(150, n_states=3)
    adata.X = amplify_counts(sparse.csr_array(adata.X).toarray(), np.random.default_rng(0))
    sct.tl.cellstates(adata)
    assert len(adata.obs[["cellstates", "true_state"]].drop_duplicates()) == adata.obs["cellstates"].nunique() == 3


@pytest.mark.parametrize("name", UMI_DATA_SETS)
def test_umi_counts_are_not_divided(read_shared, name):
    assert read_counts(read_shared(name)).amplification == 1


def test_genes_that_are_on_or_off_are_not_taken_for_reads():
    rng = np.random.default_rng(0)
    rates = np.where(rng.random((5, 300)) < 0.3, 20, 0.01)
    assert read_counts(AnnData(rng.poisson(rates[np.arange(200) % 5]))).amplification == 1


@pytest.mark.parametrize("backed", [None, "r"])
@pytest.mark.parametrize(("array", "index", "value"), [("indices", 5, 2**30), ("indices", 9, -1), ("indptr", 3, 0)])
def test_damaged_sparse_indices_are_refused(counts, tmp_path, backed, array, index, value):
    getattr(counts.X, array)[index] = value
    counts.write_h5ad(tmp_path / "damaged.h5ad")
    with pytest.raises(ValueError, match=f"damaged: its `{array}`"):
        sct.pp.sanity(anndata.read_h5ad(tmp_path / "damaged.h5ad", backed=backed))

"""Lazy objects, Series, labels of any type, and sets of cells."""

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import sctrees as sct
from sctrees._adata.inputs.selection import find_cells, read_var_mask
from sctrees._adata.trees.serialization import export_newick


@pytest.mark.needs("xarray", "dask")
def test_lazy_objects_give_the_same_results(adata, tmp_path):
    sct.tl.markers(adata, "clade", mask_var=["gene0", "gene1"])
    adata.raw = adata
    adata[:, :300].copy().write_h5ad(tmp_path / "tree.h5ad")
    lazy, loaded = (read(tmp_path / "tree.h5ad") for read in (anndata.experimental.read_lazy, anndata.read_h5ad))
    assert sct.get.tree(lazy).to_newick() == sct.get.tree(adata).to_newick()
    pd.testing.assert_frame_equal(sct.get.markers(lazy), sct.get.markers(loaded))
    assert_array_equal(sct.get.pseudobulk(lazy, "clade").X, sct.get.pseudobulk(loaded, "clade").X)
    for target in (lazy, loaded):
        sct.tl.distortion(target)
        sct.tl.bonsai(target, key_added="new")
    assert_array_equal(lazy.obs["bonsai_distortion_r"], loaded.obs["bonsai_distortion_r"])
    assert lazy.uns["new"]["newick"] == loaded.uns["new"]["newick"]


def test_series_are_aligned_by_their_index(counts):
    is_first = pd.Series(np.arange(counts.n_obs) < 3, counts.obs_names)
    for cells in (is_first[::-1], is_first.reset_index(drop=True), pd.Series(counts.obs_names[:3], dtype="category")):
        assert list(find_cells(counts, cells, "root")) == [0, 1, 2]
    assert list(find_cells(counts[1:], is_first, "root")) == [0, 1]
    with pytest.raises(ValueError, match="lacks or repeats"):
        find_cells(counts, is_first.rename(str.upper), "root")
    mask = pd.Series(np.arange(counts.n_vars) < 3, counts.var_names)
    for genes in (mask[::-1], pd.Series(counts.var_names[:3])):
        assert_array_equal(read_var_mask(counts, genes), mask)
    by_series = sct.get.pseudobulk(counts, counts.obs["clade"][::-1])
    assert_array_equal(by_series.X, sct.get.pseudobulk(counts, "clade").X)


def test_a_series_as_batch_key_is_stored_for_later_calls(counts):
    batch = pd.Series(["a", "b"] * 50, counts.obs_names, name="clade")  # not the column of that name
    expected = counts.copy()
    expected.obs["batch"] = batch
    sct.pp.sanity(expected, batch_key="batch")
    for values, name in ((batch[::-1], "clade_2"), (batch.to_numpy(), "batch_key")):
        result = sct.pp.sanity(counts, batch_key=values, copy=True)
        assert_array_equal(result.layers["sanity"], expected.layers["sanity"])
        assert result.uns["sanity"]["params"]["batch_key"] == name
        assert list(result.obs[name]) == list(batch)
        assert result.obs["clade"].equals(counts.obs["clade"])
    with pytest.raises(ValueError, match="only one usable cell"):
        sct.pp.sanity(counts, batch_key=pd.Series(["a"] + ["b"] * 99))
    assert list(counts.obs) == ["clade"]


def test_a_series_gives_the_trends_and_colors_of_a_column(adata):
    values = adata.obs["bonsai_pseudotime"].rank().rename("rank")
    expected = adata.copy()
    expected.obs["rank"] = values
    view = adata[:]
    pd.testing.assert_frame_equal(
        sct.get.trends(view, "gene0", values[::-1]), sct.get.trends(expected, "gene0", "rank")
    )
    actual_axes = sct.pl.tree(adata, [values[::-1], adata.obs["clade"]], show=False)
    for actual, axes in zip(actual_axes, sct.pl.tree(expected, ["rank", "clade"], show=False), strict=True):
        assert actual.get_title() == axes.get_title()
        assert_array_equal(actual.collections[-1].get_facecolor(), axes.collections[-1].get_facecolor())
    assert len(sct.pl.tree(adata, pd.Series(["gene0", "clade"]), show=False)) == 2
    assert view.is_view
    assert "rank" not in adata.obs


def test_a_series_of_cofactors_is_matched_by_name():
    adata = anndata.AnnData(np.ones((3, 2)), var=pd.DataFrame(index=["CD4", "CD8"]))
    sct.pp.arcsinh(adata, pd.Series({"CD8": 150, "CD4": 5}))
    assert list(adata.var["arcsinh_cofactor"]) == [5, 150]


@pytest.mark.parametrize("dtype", [np.int32, float, str, "category"])
@pytest.mark.parametrize("label", [1, "1", ["1"]])
def test_numbers_match_their_text(counts, dtype, label):
    counts.obs["cluster"] = pd.Series(np.arange(counts.n_obs) % 50, counts.obs_names).astype(dtype)
    assert list(find_cells(counts, {"cluster": label}, "root")) == [1, 51]


def test_cells_are_exactly_those_cells_and_a_clade_is_asked_for(adata):
    tree = sct.get.tree(adata)
    node = np.flatnonzero((tree.n_leaves > 5) & (tree.n_leaves < 50))[0]
    rows = tree.row[tree.leaves[tree.first_leaf[node] :][: tree.n_leaves[node]]]
    ends = list(adata.obs_names[rows[[0, -1]]])
    sums = sct.get.pseudobulk(adata, {"cells": ends, "clade": sct.get.clade(adata, ends)})
    assert_array_equal(sums.X, np.vstack([adata[ends].X.sum(axis=0), adata[rows].X.sum(axis=0)]))
    assert list(sums.obs["n_cells"]) == [2, len(rows)]
    with pytest.raises(ValueError, match=r"not a clade.*get\.clade"):
        sct.get.posteriors(adata, ["gene0"], nodes=ends)


def test_exported_newick_has_the_support():
    adata = anndata.AnnData(np.zeros((6, 1)), pd.DataFrame(index=list("abcdef")))
    sct.tl.store_tree(adata, "((a:1,b:1):1,(c:1,d:1)named:1,(e:1,f:1):1);")
    adata.uns["tree"]["support"] = np.array([np.nan, 0.98765, np.nan, np.nan, 0.5, np.nan, np.nan, 1, np.nan, np.nan])
    expected = "((a:1.0,b:1.0)0.988:1.0,(c:1.0,d:1.0)named:1.0[&support=0.5],(e:1.0,f:1.0)1:1.0);"
    assert sct.get.tree(adata, "tree").to_newick() == export_newick(adata, "tree") == expected
    sct.tl.store_tree(adata, sct.get.tree(adata, "tree"), key_added="copy")
    assert adata.uns["copy"]["newick"] == adata.uns["tree"]["newick"]

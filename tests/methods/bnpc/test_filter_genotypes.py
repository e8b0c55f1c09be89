import logging

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import sctrees as sct

N = np.nan
FILTERED = [[N, 1, 0], [2, N, 0], [0, 0, N], [1, 1, 0]]


def build_panel(percent=True):
    """Build a panel in which cell a has a call of low depth, b of low quality and c of low allele frequency.

    Cell e and mutation z are mostly missing.
    """
    calls = np.array([[1, 1, 0, 3], [2, 0, 0, 3], [0, 0, 1, 3], [1, 1, 0, 1], [3, 3, 0, 0]], np.int8)
    depth = np.full((5, 4), 10)
    quality = np.full((5, 4), 30)
    frequency = np.where(calls % 3, 20, 0)
    depth[0, 0] = 9
    quality[0, 0] = 0
    quality[1, 1] = 29
    frequency[2, 2] = 19
    layers = {"DP": depth, "GQ": quality, "AF": (frequency / (1 if percent else 100)).astype(np.float32)}
    return anndata.AnnData(calls, pd.DataFrame(index=list("abcde")), pd.DataFrame(index=list("wxyz")), layers=layers)


@pytest.mark.parametrize("percent", [True, False])
def test_masks_removes_and_reports(percent, caplog, tmp_path):
    with caplog.at_level(logging.INFO, "sctrees"):
        sct.pp.filter_genotypes(adata := build_panel(percent))
    adata.write_h5ad(tmp_path / "out.h5ad")
    adata = anndata.read_h5ad(tmp_path / "out.h5ad")
    np.testing.assert_array_equal(adata.X, FILTERED)
    np.testing.assert_array_equal(adata.layers["filter_genotypes_before"], build_panel().X[:4, :3])
    report = adata.uns["filter_genotypes"]
    assert report["masked_calls"] == {"depth": 1, "quality": 1, "frequency": 1}
    assert (list(report["removed_cells"]), list(report["removed_mutations"])) == (["e"], ["z"])
    assert "1 of 5 cells and 1 of 4 mutations removed" in caplog.text


@pytest.mark.filterwarnings("ignore::anndata.ImplicitModificationWarning")
@pytest.mark.parametrize("storage", ["sparse", "view", "backed", "layer"])
def test_any_storage_gives_the_same_result_without_modifying_the_source(storage, tmp_path):
    source = build_panel()
    if storage == "sparse":
        source.X = sparse.csr_matrix(source.X)
        source.layers["DP"] = sparse.csc_matrix(source.layers["DP"])
        result = sct.pp.filter_genotypes(source, copy=True).X
    elif storage == "view":
        sct.pp.filter_genotypes(view := source[:5])
        result = view.X
    elif storage == "backed":
        source.write_h5ad(tmp_path / "in.h5ad")
        source = anndata.read_h5ad(tmp_path / "in.h5ad", backed="r")
        with pytest.raises(ValueError, match="copy=True"):
            sct.pp.filter_genotypes(source)
        result = sct.pp.filter_genotypes(source, copy=True).X
    else:
        source.layers["NGT"] = source.X.copy()
        result = sct.pp.filter_genotypes(source, layer="NGT", copy=True).layers["NGT"]
    np.testing.assert_array_equal(result, FILTERED)
    np.testing.assert_array_equal(sparse.csr_matrix(source.X[:]).toarray(), build_panel().X)
    assert "filter_genotypes" not in source.uns


def test_a_second_pass_removes_rare_mutations_and_keeps_the_first_calls():
    sct.pp.filter_genotypes(adata := build_panel())
    sct.pp.filter_genotypes(adata, min_mutated=0.1)
    assert list(adata.uns["filter_genotypes"]["rare_mutations"]) == ["y"]
    np.testing.assert_array_equal(adata.layers["filter_genotypes_before"], build_panel().X[:4, :2])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"min_depth": 1000}, ValueError, "No mutation would be left"),
        ({"min_frequency": 20}, ValueError, "min_frequency. must be a fraction"),
        ({"min_quality": 20}, KeyError, "quality_layer='GQ'"),
        ({"depth_layer": "reads"}, KeyError, "depth_layer='reads'"),
    ],
)
def test_errors_leave_adata_unchanged(options, error, message):
    adata = build_panel()
    del adata.layers["GQ"]
    with pytest.raises(error, match=message):
        sct.pp.filter_genotypes(adata, **options)
    np.testing.assert_array_equal(adata.X, build_panel().X)
    assert not adata.uns


def test_total_reads_serve_as_depth(read_shared):
    adata = read_shared("morita_aml59_tapestri")
    n_low_depth = (~np.isnan(adata.X) & (adata.layers["total"] < 20)).sum()
    sct.pp.filter_genotypes(adata, min_depth=20, min_frequency=0.4, max_missing_per_mutation=1)
    assert adata.uns["filter_genotypes"]["masked_calls"]["depth"] == n_low_depth
    assert (adata.layers["mutant"] >= 0.4 * adata.layers["total"] - 1e-9)[adata.X > 0].all()
    assert adata.uns["filter_genotypes"]["masked_calls"]["frequency"] > 0
    assert (adata.layers["total"][~np.isnan(adata.X)] >= 20).all()


def test_sparse_data_lose_only_what_is_much_sparser_than_the_median():
    adata = sct.datasets.clones(400, 400, 3, missing=0.83)
    adata.X[20:, 0] = adata.X[0, 20:] = N
    sct.pp.filter_genotypes(adata)
    report = adata.uns["filter_genotypes"]
    assert (list(report["removed_cells"]), list(report["removed_mutations"])) == (["cell0"], ["mutation0"])


def test_driver_that_is_called_in_under_half_the_cells_is_kept(read_shared):
    sct.pp.filter_genotypes(adata := read_shared("morita_aml59_tapestri"))
    assert "RUNX1 p.D198N" in set(adata.var["name"])

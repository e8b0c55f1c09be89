"""Compare files as their authors published them with copies that were converted independently."""

import re

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from numpy.testing import assert_allclose, assert_array_equal

import sctrees as sct
from sctrees._base.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore:.* names are not unique")


@pytest.mark.parametrize("name", ["", ".h5", "/matrix.mtx.gz"])
def test_cell_ranger(published_directory, name):
    adata = sct.io.read(f"{published_directory}/10x_v3/filtered_feature_bc_matrix{name}")
    expected = sc.read_10x_mtx(published_directory / "10x_v3/filtered_feature_bc_matrix")
    assert adata.shape == (1107, 507)
    assert adata.X.format == "csr"
    assert (adata.X != expected.X).nnz == 0
    assert list(adata.obs_names) == list(expected.obs_names)
    assert list(adata.var["gene_ids"].items()) == list(expected.var["gene_ids"].items())


def test_sanity_input_with_labels(published_directory, read_shared):
    adata = sct.io.read(published_directory / "baron/Gene_table.txt.gz")
    expected = read_shared("baron_pancreas")
    assert (adata.X != expected.X).nnz == 0
    assert list(adata.var_names) == list(expected.var_names)
    labels = sct.io.read_annotations(published_directory / "baron/Celltype.txt", adata)
    assert list(labels["Celltype"]) == list(expected.obs["cell_type"])


def test_tables_written_by_r(published_directory):
    counts_path, metadata_path = (
        published_directory / f"mixology/sc_dropseq.{part}.csv.gz" for part in ("count", "metadata")
    )
    adata = sct.io.read(counts_path)
    pd.testing.assert_frame_equal(adata.to_df(), pd.read_csv(counts_path).T, check_dtype=False)
    table = sct.io.read_annotations(metadata_path, adata[::-1])
    expected = pd.read_csv(metadata_path)[::-1]
    pd.testing.assert_frame_equal(table.astype(expected.dtypes), expected)


@pytest.mark.needs("flowio")
def test_mass_cytometry_without_begindata(published_directory, read_shared):
    adata = sct.io.read(published_directory / "wishbone/sample_masscyt.fcs")
    expected = read_shared("thymus_mass_cytometry")
    assert list(adata.var_names) == list(expected.var_names)
    assert_allclose(adata.X, expected.X, rtol=1e-6)
    waypoints = sct.io.read(published_directory / "wishbone/masscyt_waypoints.csv").to_df()["0"]
    assert len(waypoints) == 249
    assert set(waypoints) == set(np.flatnonzero(expected.obs["example_waypoint"]))


@pytest.mark.needs("flowio")
def test_flow_cytometry(published_directory, tmp_path):
    adata = sct.io.read(published_directory / "flow/68983.fcs")
    assert adata.shape == (19225, 10)
    assert list(adata.obs) == ["Time", "FSC-A", "FSC-H", "FSC-W", "SSC-A", "SSC-H", "SSC-W", "l|d"]
    gates = sct.io.read_annotations(published_directory / "flow/gatingResult.csv", adata)["gatingResult"]
    medians = adata.to_df().groupby(gates, observed=True).median()
    assert medians[["CD19", "CD4", "CD8"]].idxmax().tolist() == ["B cells", "CD4 T cells", "CD8 T cells"]
    adata.write_h5ad(tmp_path / "flow.h5ad")
    assert anndata.read_h5ad(tmp_path / "flow.h5ad").uns["fcs"]["compensated"]


@pytest.mark.needs("python_calamine")
def test_workbook(published_directory, read_shared):
    adata = sct.io.read(published_directory / "guo/mmc4.xls")
    expected = read_shared("guo_embryo_qpcr")
    assert_allclose(adata.X, expected.X, rtol=1e-6)
    assert list(adata.var_names) == list(expected.var_names)
    assert list(adata.obs_names[adata.obs_names.duplicated()]) == ["64C 4.1"]


def test_bgp_tables(published_directory, read_shared):
    adata = sct.io.read(published_directory / "bgp/hematoData.csv")
    expected = read_shared("bgp_haematopoiesis")
    assert_allclose(adata.X, expected.X, rtol=1e-6)
    monocle = sct.io.read_annotations(published_directory / "bgp/hematoMonocle.csv", adata)
    assert list(monocle) == ["State", "StretchedPseudotime", "DDRTreeDim1", "DDRTreeDim2"]
    assert_allclose(monocle["StretchedPseudotime"], expected.obs["pseudotime"], atol=1e-6)
    adata = sct.io.read(published_directory / "bgp/synthetic20.csv")
    expected = read_shared("bgp_synthetic")
    assert_allclose(adata.X, expected.X, rtol=1e-6)
    assert_allclose(adata.obs["Time"], expected.obs["pseudotime"], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "converted_name"),
    [
        ("gawad/pat_4_cluster_dat", "gawad_all_p4"),
        ("scphylo/colorectal2.h5ad", "leung_crc2"),
        ("tapestri/AML-59-001_variants.csv", "morita_aml59_tapestri"),
    ],
)
def test_mutations(published_directory, read_shared, name, converted_name):
    assert_array_equal(
        np.minimum(sct.io.read_mutations(published_directory / name).X, 1), read_shared(converted_name).X
    )


@pytest.mark.parametrize(
    ("name", "first_mutation"),
    [("bnpc/data.csv", "0"), ("scite/dataHou78.csv", "IGSF3"), ("scite/dataNavin.csv", "PIK3CA")],
)
def test_unlabeled_matrices_have_mutations_in_rows(published_directory, name, first_mutation):
    adata = sct.io.read_mutations(published_directory / name)
    assert_array_equal(np.nan_to_num(adata.X, nan=3), np.loadtxt(published_directory / name).T)
    assert adata.var_names[0] == first_mutation


def test_scg_has_cells_in_rows(published_directory):
    expected = pd.read_csv(published_directory / "scg/snv.tsv.gz", sep="\t", index_col=0).rename_axis(None)
    actual = sct.io.read_mutations(published_directory / "scg/snv.tsv.gz").to_df().fillna(3)
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False)


def test_compass_depths(published_directory, read_shared):
    adata = sct.io.read_mutations(published_directory / "tapestri/AML-59-001_variants.csv")
    expected = read_shared("morita_aml59_tapestri")
    assert_array_equal(adata.layers["DP"], expected.layers["total"])
    assert_allclose(adata.layers["AF"] * adata.layers["DP"] / 100, expected.layers["mutant"], rtol=1e-5)


@pytest.mark.parametrize("name", ["bnpc/data_params.txt", "gene_sets/wikipathways-20180810-gmt-Homo_sapiens.gmt"])
def test_non_matrix_files_raise(published_directory, name):
    with pytest.raises(InputError, match=f"Cannot read .*{name}"):
        sct.io.read(published_directory / name)


@pytest.mark.needs("gseapy")
def test_gene_sets_by_entrez_id(published_directory, read_shared):
    path = published_directory / "gene_sets/wikipathways-20180810-gmt-Homo_sapiens.gmt"
    name, _, *genes = path.read_text().splitlines()[0].split("\t")
    adata = sct.tl.wishbone(
        read_shared("paul_myeloid")[::5].copy(), {"cell_type": "Multipotent progenitors"}, copy=True
    )
    adata.var["entrez"] = [*genes, *adata.var_names[len(genes) :]]
    table = sct.get.component_enrichment(adata, path, [1], gene_symbols="entrez", n_permutations=10)
    assert name in set(table["gene_set"])


def test_compass_calls_from_read_counts_agree_with_the_published_genotypes(published_directory, write_file):
    path = published_directory / "tapestri/AML-59-001_variants.csv"
    expected = sct.io.read_mutations(path)
    actual = sct.io.read_mutations(write_file(re.sub(r"(\d+:\d+):\d", r"\1", path.read_text())))
    assert_array_equal(actual.layers["DP"], expected.layers["DP"])
    is_called = ~np.isnan(expected.X)
    assert_array_equal(actual.X[is_called] > 0, expected.X[is_called] > 0)

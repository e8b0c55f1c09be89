import gzip
from contextlib import nullcontext
from unittest.mock import Mock

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from anndata import AnnData
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy import sparse

import sctrees as sct
from sctrees._base.errors import InputError

MATRIX = "%%MatrixMarket matrix coordinate integer general\n3 2 3\n1 1 4\n2 2 5\n3 1 1\n"


@pytest.mark.parametrize("name", ["a.h5ad", "a.zarr"])
def test_h5ad_and_zarr(tmp_path, name):
    adata = AnnData(np.arange(6.0).reshape(2, 3), pd.DataFrame({"n": [5, 6]}, index=["a", "b"]))
    (adata.write_zarr if name == "a.zarr" else adata.write_h5ad)(tmp_path / name)
    assert sct.io.read(tmp_path / name).obs["n"].to_dict() == {"a": 5, "b": 6}
    assert_array_equal(sct.io.read(tmp_path / name, transpose=True).X, adata.X.T)


def test_invalid_files_raise(tmp_path, write_file):
    AnnData(np.ones((50, 50))).write_h5ad(tmp_path / "complete.h5ad")
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["weights"] = [1]
    (tmp_path / "empty.zarr").mkdir()
    write_file("(a,b);", "not_of_bonsai.nwk")
    for path, message in {
        write_file((tmp_path / "complete.h5ad").read_bytes()[:5000], "partial.h5ad"): "truncated",
        write_file("a,b\n1,2\n", "text.h5"): "not in the format that its suffix indicates",
        write_file("x", "seurat.rds"): "export it as h5ad",
        tmp_path / "other.h5": "contains .'weights'",
        tmp_path / "empty.zarr": "not an AnnData",
        tmp_path: "0 .mtx files",
    }.items():
        with pytest.raises(InputError, match=f"Cannot read .*{path.name}: .*{message}"):
            sct.io.read(path)
    with pytest.raises(FileNotFoundError, match="absent"):
        sct.io.read(tmp_path / "absent.csv")
    with pytest.raises(InputError, match="`annotation_columns` applies only to tables"):
        sct.io.read(tmp_path / "complete.h5ad", annotation_columns="cells.csv")


def test_programming_error_in_a_reader_keeps_its_type(write_file, monkeypatch):
    monkeypatch.setattr("sctrees.io._read.convert_table", Mock(side_effect=ValueError("shape mismatch")))
    with pytest.raises(ValueError, match=r"^shape mismatch$") as raised:
        sct.io.read(write_file("gene,c1,c2\nMpo,1,2\n"))
    assert raised.type is ValueError


def test_h5ad_larger_than_memory_raises(tmp_path):
    AnnData(np.ones((2, 2))).write_h5ad(tmp_path / "huge.h5ad")
    with h5py.File(tmp_path / "huge.h5ad", "a") as file:
        file.create_dataset("layers/empty", (10**7, 10**7), "f4", chunks=(10, 10))
    with pytest.raises(MemoryError, match="backed"):
        sct.io.read(tmp_path / "huge.h5ad")


@pytest.mark.parametrize("suffix", ["h5ad", "zarr"])
@pytest.mark.parametrize("slot", ["X", "raw/X", "layers/counts", "obsp/graph"])
@pytest.mark.parametrize(
    ("array", "index", "value"), [("indices", 1, 3), ("indices", 1, -1), ("indptr", 1, 7), ("indptr", 3, 0)]
)
def test_malformed_sparse_indices_raise(tmp_path, suffix, slot, array, index, value):
    matrix = sparse.csr_matrix(np.ones((3, 3)))
    adata = AnnData(matrix, layers={"counts": matrix.tocsc()}, obsp={"graph": matrix})
    adata.raw = adata
    path = tmp_path / f"a.{suffix}"
    getattr(adata, f"write_{suffix}")(path)
    with h5py.File(path, "r+") if suffix == "h5ad" else nullcontext(zarr.open_group(path, mode="r+")) as file:
        file[f"{slot}/{array}"][index] = value
    with pytest.raises(InputError, match=f"a.{suffix}: The sparse matrix {slot.partition('/')[0]}.* is damaged"):
        sct.io.read(path)


def test_zarr_larger_than_memory_raises(tmp_path):
    zarr.create_array(tmp_path / "huge.zarr", name="X", shape=(10**7, 10**7), dtype="f4")
    with pytest.raises(MemoryError, match="read_lazy"):
        sct.io.read(tmp_path / "huge.zarr")


def test_missing_compression_plugin_is_not_called_corruption(tmp_path):
    with h5py.File(tmp_path / "a.h5ad", "w") as file:
        file.create_dataset("X", (2, 2), "f4", compression=32015, allow_unknown_filter=True)
    with pytest.raises(InputError, match=r"cannot decode the compression of /X\. Install hdf5plugin"):
        sct.io.read(tmp_path / "a.h5ad")


@pytest.mark.needs("loompy")
def test_loom(tmp_path):
    import loompy

    counts = np.arange(6).reshape(3, 2)
    cells = {"CellID": np.array(["a", "b"]), "type": np.array(["naïve", "β"]), "X_umap": np.eye(2)}
    loompy.create(str(tmp_path / "a.loom"), {"": counts, "spliced": 2 * counts}, {"Gene": np.array(list("XYZ"))}, cells)
    adata = sct.io.read(tmp_path / "a.loom")
    assert (adata.obs["type"].to_dict(), list(adata.var_names)) == ({"a": "naïve", "b": "β"}, ["X", "Y", "Z"])
    assert_array_equal(adata.X.toarray(), counts.T)
    assert_array_equal(adata.layers["spliced"].toarray(), 2 * counts.T)
    assert_array_equal(adata.obsm["X_umap"], np.eye(2))


@pytest.mark.needs("mudata")
def test_mudata(tmp_path):
    import mudata

    proteins = AnnData(pd.DataFrame({"CD4": [1.0, 2, 3]}, list("abc")))
    container = mudata.MuData({"prot": proteins, "rna": AnnData(pd.DataFrame({"MPO": [4.0, 5]}, list("ca")))})
    container.obs["type"] = container.obs_names.str.upper()
    container.write(tmp_path / "a.h5mu")
    adata = sct.io.read(tmp_path / "a.h5mu")
    assert (adata.to_df()["MPO"].to_dict(), adata.obs["type"].to_dict()) == ({"c": 4, "a": 5}, {"c": "C", "a": "A"})
    assert list(sct.io.read(tmp_path / "a.h5mu", modality="prot").var_names) == ["CD4"]
    with pytest.raises(InputError, match="modalities: 'prot', 'rna'"):
        sct.io.read(tmp_path / "a.h5mu", modality="atac")


@pytest.mark.parametrize(
    "names",
    [
        "GSE1_counts.mtx GSE1_barcodes.tsv GSE1_genes.tsv",
        "GSM1_matrix_day0.mtx GSM1_barcodes_day0.tsv GSM1_features_day0.tsv",
        "GSM1_T_cells.matrix.mtx GSM1_T_cells.barcodes.txt GSE9_features.tsv",
        "GSM1-raw_umi.mtx GSM1-cell_barcodes.csv GSM1-gene_names.csv",
    ],
)
def test_geo_file_names(write_file, names):
    matrix_name, cells_name, genes_name = names.split()
    for other_name in ("GSM2_barcodes.tsv", "GSM1_barcodes_day1.tsv", "GSM11_barcodes.tsv", "barcodes.tsv"):
        write_file("wrong\nsample\n", other_name)
    write_file('"","x"\n"1","a"\n"2","b"\n' if cells_name.endswith("csv") else "a\nb\n", cells_name)
    write_file("X\nY\nZ\n", genes_name)
    adata = sct.io.read(write_file(MATRIX, matrix_name))
    assert (list(adata.obs_names), list(adata.var_names)) == (["a", "b"], ["X", "Y", "Z"])


def test_matrix_market(write_file):
    path = write_file(gzip.compress(MATRIX.encode()), "GSM1_matrix.mtx.gz")
    with pytest.warns(UserWarning, match="no barcodes.tsv beside"):
        default = sct.io.read(path)
    with pytest.warns(UserWarning, match="no barcodes.tsv beside"):
        transposed = sct.io.read(path, transpose=True)
    assert default.X.toarray().tolist() == transposed.X.T.toarray().tolist() == [[4, 0, 1], [0, 5, 0]]
    write_file("\ufeffa\r\nb \r\n", "GSM1_barcodes.tsv")
    write_file("E1\tX\tGene Expression\nE2\tX\tGene Expression\nE3\tNA\tAntibody Capture\n\t\t\n", "GSM1_features.tsv")
    adata = sct.io.read(path.parent)
    assert (list(adata.obs_names), list(adata.var_names)) == (["a", "b"], ["X", "X-1", "NA"])
    assert adata.var["feature_types"].iloc[2] == "Antibody Capture"
    write_file("a\n", "GSM1_barcodes.tsv")
    with pytest.raises(InputError, match=r"3 by 2, but .* 1 cells"):
        sct.io.read(path)
    write_file("", "GSM1_barcodes.tsv")
    with pytest.raises(InputError, match=r"GSM1_barcodes\.tsv: .*not a list of names"):
        sct.io.read(path)


@pytest.mark.filterwarnings("ignore:There is no features")
@pytest.mark.parametrize("transpose", [None, True])
def test_name_lists_determine_orientation(write_file, transpose):
    write_file("a\nb\nc\n", "barcodes.tsv")
    assert list(sct.io.read(write_file(MATRIX, "matrix.mtx"), transpose=transpose).obs_names) == ["a", "b", "c"]


def test_truncated_or_oversized_matrix_market_raises(write_file):
    with pytest.raises(InputError, match="truncated"):
        sct.io.read(write_file(MATRIX[:-6], "m.mtx"))
    for shape in ("3 300000000", "300000000 2"):
        with pytest.raises(InputError, match=r"m\.mtx: it declares .*300,000,000 .* only 3 values"):
            sct.io.read(write_file(MATRIX.replace("3 2 3", f"{shape} 3"), "m.mtx"))
    with pytest.raises(MemoryError, match="GB"):
        sct.io.read(write_file(MATRIX.replace("3 2 3", f"{10**7} {10**7} {10**13}"), "m.mtx"))


def test_tapestri_layers_are_used_by_filter_genotypes(tmp_path):
    with h5py.File(tmp_path / "run.dna.h5", "w") as file:
        assay = file.create_group("assays/dna_variants")
        assay["layers/NGT"] = np.array([[0, 1], [2, 3], [1, 1]], np.int8)
        assay["layers/DP"] = [[50, 50], [50, 0], [5, 50]]
        assay["layers/GQ"] = [[10, 99], [99, 0], [99, 99]]
        assay["layers/AF"] = [[0, 50.0], [100, 0], [50, 5]]
        assay["ra/barcode"] = [b"AAC", b"AAG", b"AAT"]
        assay["ra/sample_name"] = [b"s", b"s", b"t"]
        assay["ca/id"] = np.array(["chr1:5:A/T", "chr2:7:G/C"], "S")
        assay["ca/POS"] = [5, 7]
    adata = sct.io.read_mutations(tmp_path / "run.dna.h5")
    assert_array_equal(adata.X, [[0, 1], [2, np.nan], [1, 1]])
    assert adata.obs["sample_name"].to_dict() == {"AAC": "s", "AAG": "s", "AAT": "t"}
    assert adata.var["POS"].to_dict() == {"chr1:5:A/T": 5, "chr2:7:G/C": 7}
    sct.pp.filter_genotypes(adata, max_missing_per_cell=1, max_missing_per_mutation=1)
    assert adata.uns["filter_genotypes"]["masked_calls"] == {"depth": 1, "quality": 1, "frequency": 1}


def test_mutation_tables(write_file):
    path = write_file(",c1,c2,c3\nm1,0,?,2\nm2,,1,3\n")
    assert_array_equal(sct.io.read_mutations(path).X.T, [[0, np.nan, 2], [np.nan, 1, np.nan]])
    assert list(sct.io.read_mutations(path, mutation_names=write_file("TP53\nKRAS", "n.txt")).var_names) == [
        "TP53",
        "KRAS",
    ]
    with pytest.raises(InputError, match="2 names for 3 mutations"):
        sct.io.read_mutations(path, transpose=True, mutation_names=path.with_name("n.txt"))
    with pytest.raises(InputError, match=" 7 for cell 'b' and mutation 'm1'"):
        sct.io.read_mutations(write_file("mutation,a,b\nm1,0,7\n"))
    assert list(sct.io.read_mutations(write_file("cell,x,y\nnone,,\nboth,1,1\n")).obs_names) == ["none", "both"]
    with pytest.raises(InputError, match="line 3 contains '4:'"):
        sct.io.read_mutations(write_file("NAME,FREQ,0,1\nx,0,1:2:1,3:0:0\ny,0,1:2:1,4:"))


def test_compass_without_genotypes(write_file):
    text = "CHR,REF,ALT,REGION,NAME,FREQ,0,1,2\n1,G,C,R1,M1,0,40:1,20:22,0:0\n2,A,T,R2,M2,0,18:9,0:35,30:0\n"
    adata = sct.io.read_mutations(write_file(text))
    assert_array_equal(adata.X, [[0, 1], [1, 2], [np.nan, 0]])
    assert_array_equal(adata.layers["DP"], [[41, 27], [42, 35], [0, 30]])


@given(
    st.lists(st.tuples(st.integers(0, 99), st.floats(0, 1e9), st.text("ab_ ':,;()[]\"é\n")), min_size=2, max_size=20)
)
def test_newick_round_trip(tmp_path_factory, nodes):
    parent_seeds, length, label = zip(*nodes, strict=True)
    tree = sct.Tree.from_parents([seed % i if i else -1 for i, seed in enumerate(parent_seeds)], length, label=label)
    path = tmp_path_factory.getbasetemp() / "tree.nwk.gz"
    path.write_bytes(gzip.compress(f"[a comment]\r\n{tree.to_newick()}\r\n".encode("utf-8-sig")))
    actual = sct.io.read_newick(path)
    for field in ("parent", "length", "label"):
        assert_array_equal(getattr(actual, field), getattr(tree, field))


@pytest.mark.parametrize(("text", "message"), [("((a:1,b:2):1,c", "truncated"), ("#NEXUS\n", "NEXUS"), ("", "no tree")])
def test_newick_errors(write_file, text, message):
    with pytest.raises(InputError, match=rf"tree\.nwk: .*{message}"):
        sct.io.read_newick(write_file(text, "tree.nwk"))

import csv
import gzip
import lzma

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import sctrees as sct
from sctrees._base.errors import InputError

CANONICAL = "gene,c 1,cé,c3\nMpo,0,12,3\nKlf1,1,0,0\nNA,2345,7,0\n"
COUNTS = [[0, 1, 2345], [12, 0, 7], [3, 0, 0]]
EQUIVALENT_TABLES = {
    "clean": CANONICAL,
    "windows": "\ufeff" + CANONICAL.replace("\n", "\r\n"),
    "old mac": CANONICAL.replace("\n", "\r"),
    "semicolons": "sep=;\n" + CANONICAL.replace(",", ";"),
    "bars": CANONICAL.replace(",", "|"),
    "spaces after commas": CANONICAL.replace(",", ", "),
    "aligned": 'gene "c 1"  cé  c3\nMpo   0  12   3\nKlf1  1   0   0\nNA 2345   7   0',
    "short header": CANONICAL.removeprefix("gene,"),
    "short header, padded": CANONICAL.removeprefix("gene,").replace("c3", "c3,"),
    "empty corner": CANONICAL.removeprefix("gene"),
    "empty rows": CANONICAL.replace("\n", "\n,,,\n\n"),
    "empty columns": "".join(f",{line},,\n" for line in CANONICAL.splitlines()),
    "title": "Counts of batch 2\n\n" + CANONICAL,
    "padded title": "Table S1,,,\nExported,2024,,\n,,,\n" + CANONICAL,
    "title with commas": "Counts, filtered, final\n" + CANONICAL,
    "comments": "# made by a pipeline, v2\n#" + CANONICAL,
    "row numbers first": ",gene,c 1,cé,c3\n1,Mpo,0,12,3\n2,Klf1,1,0,0\n3,NA,2345,7,0\n",
    "names last": "c 1,cé,c3,gene\n0,12,3,Mpo\n1,0,0,Klf1\n2345,7,0,NA\n",
    "title below a short header": CANONICAL.removeprefix("gene,").replace("c3\n", "c3\nTable S1,,,\n"),
    "subheading": CANONICAL.replace("Klf1", '"Erythroid, late",,,\nKlf1'),
    "unassigned reads": CANONICAL + "__no_feature,900,800,700\n__ambiguous,9,8,7\n",
    "totals": CANONICAL + "Total,2346,19,3\n",
    "floats": CANONICAL.replace("12", "12.0").replace("2345", "2.345e3"),
    "thousands": CANONICAL.replace("2345", '"2,345.0"'),
    "line break in a heading": CANONICAL.replace("gene", '"gene\nname"'),
}


@pytest.mark.parametrize("text", EQUIVALENT_TABLES.values(), ids=EQUIVALENT_TABLES)
def test_dialects_give_the_same_result(write_file, text):
    adata = sct.io.read(write_file(text))
    assert (list(adata.obs_names), list(adata.var_names)) == (["c 1", "cé", "c3"], ["Mpo", "Klf1", "NA"])
    assert adata.X.toarray().tolist() == COUNTS


@pytest.mark.parametrize(("name", "compress"), [("t.CSV.GZ", gzip.compress), ("t.xz", lzma.compress)])
def test_complete_and_truncated_compressed_tables(write_file, name, compress):
    compressed = compress(CANONICAL.encode())
    assert sct.io.read(write_file(compressed, name)).X.toarray().tolist() == COUNTS
    with pytest.raises(InputError, match=f"{name}: it is truncated"):
        sct.io.read(write_file(compressed[:-12], name))


@pytest.mark.needs("python_calamine", "openpyxl")
def test_workbook_with_a_legend_and_a_title(tmp_path, write_file):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as workbook:
        pd.DataFrame([["See the next sheet"]]).to_excel(workbook, sheet_name="Legend", header=False, index=False)
        pd.DataFrame(COUNTS, ["Mpo", "Klf1", "Irf8"], [101, 102, 107]).to_excel(
            workbook, sheet_name="S1", startrow=2, startcol=1
        )
        workbook.sheets["S1"]["A1"] = "Table S1"
    adata = sct.io.read(tmp_path / "book.xlsx")
    assert (list(adata.obs_names), adata.X.T.toarray().tolist()) == (["101", "102", "107"], COUNTS)
    with pytest.raises(InputError, match="truncated"):
        sct.io.read(write_file((tmp_path / "book.xlsx").read_bytes()[:900], "partial.xlsx"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "it is empty"),
        ("gene,c1,c2\n", "no rows"),
        (CANONICAL[:-4], r"line 4 .* 3 fields"),
        (CANONICAL + "C", r"line 5 .* 1 field"),
        (CANONICAL.replace("1,0,0", "1,0,0,5"), r"line 3 .* 5 fields"),
        (CANONICAL.replace("12", "l2"), "line 2, column 'cé' contains 'l2'"),
        (CANONICAL + CANONICAL, "line 5, column 'c 1'"),
        (CANONICAL + '"C,1,2', "line 5 is never closed"),
        ("c1,c2,c3\nA,1,2,3,4\nB,1,2,3,4\n", "header on line 1 has 3 fields"),
        ("gene;a;b\nA;1,234;0\nB;2;3\n", "line 2, column 'a' contains '1,234'.*`decimal=`"),
        ("gene;a;b\nA;1.234;0\nB;2;3\n", "'1.234'.*`decimal=`"),
        ("gene\ta\tb\nA\t1.234\t0\nB\t2\t3\n", "'1.234'.*`decimal=`"),
        ("x\n\t#", "header on line 1 has 1 fields"),
        ("gene,c1,c2\nA,,\nB,,\n", "no values"),
        ("gene,cell,count\nMpo,c1,3\nMpo,c2,1\nKlf1,c1,2\nKlf1,c3,2\n", "Save it in wide format"),
        (",c1,c2,c3\n,T,B,B\nMpo,1,2,3\nKlf1,4,5,6\n", "line 2, column 'c1' contains 'T'"),
        (CANONICAL.encode("cp1252"), "CSV UTF-8"),
        (CANONICAL.encode("utf-16"), "CSV UTF-8"),
        (gzip.compress(CANONICAL.encode()), "compressed"),
        ("<!DOCTYPE html>\n<html>\n<p>Not found</p>\n</html>\n", "no numeric column"),
    ],
)
def test_errors_name_the_file_and_the_cause(write_file, content, message):
    with pytest.raises(InputError, match=f"Cannot read .*table.csv: .*{message}"):
        sct.io.read(write_file(content))


def test_decimal_marks(write_file):
    assert sct.io.read(write_file("gene;a;b\nA;1,234;0,5\nB;1.000,5;3\n")).X.tolist() == [[1.234, 1000.5], [0.5, 3]]
    assert list(sct.io.read(write_file("gene;a\nA,b.1;0,5\nB;1,5\n")).var_names) == ["A,b.1", "B"]
    path = write_file("gene;a;b\nA;1,234;0\n")
    assert [sct.io.read(path, decimal=mark).X[0, 0] for mark in ",."] == [1.234, 1234]


def test_missing_values_and_dates_are_reported(write_file):
    with pytest.warns(UserWarning, match="2 values .* 'Mpo' in 'cé'"):
        assert np.isnan(sct.io.read(write_file(CANONICAL.replace("12", "NA").replace(",7,", ",,"))).X[1, [0, 2]]).all()
    with pytest.warns(UserWarning, match="dates: '1-Mar'"):
        sct.io.read(write_file(CANONICAL.replace("Klf1", "1-Mar")))


@pytest.mark.parametrize(
    ("text", "n_cells"),
    [
        (",W29956,W30018,W30161\nCar2,1,2,3\nApoe,4,5,6\n", 3),
        (",CAR2,APOE,MPO\nW29956,1,2,3\nW30018,4,5,6\n", 2),
        (",Liver,Heart,Brain\nENSG00000141510,1,2,3\nENSG00000012048,4,5,6\n", 3),
        (",Tumor_1,Tumor_2,Normal_1\nDNMT3A p.R882H,1,2,3\nIDH1_R132C,4,5,6\n", 3),
        (",Time,Y0,Y1,Y2\n0,0.5,1,2,3\n1,0.7,4,5,6\n", 2),
        ("entrez,a,b,c\n7157,1,2,3\n672,4,5,6\n", 3),
        (",a,b,c\nAAACCCAAGGAGAGTA-1,1,2,3\nAAACGCTTCAGCCCAG-1,4,5,6\n", 2),
        (",a,GAPDH,c\nx,1,2,3\ny,4,5,6\n", 2),
        ("## BD Rhapsody\nCell_Index,ADA,AIM2,B\n731245,1,2,3\n52311,4,5,6\n", 2),
        (",nCount_RNA,percent.mt,a,b,c\nx,6,0.5,1,2,3\ny,15,2,4,5,6\n", 2),
        ("cell_id,a,b,c\nx,1,2,3\ny,4,5,6\n", 2),
        ("CD3,CD8a,CD19\n1,2,3\n4,5,6\n", 2),
    ],
)
def test_orientation(write_file, text, n_cells, caplog):
    values = sct.io.read(write_file(text)).X.toarray()
    assert (values if n_cells == 2 else values.T).tolist() == [[1, 2, 3], [4, 5, 6]]
    assert f"{n_cells} cells" in caplog.text
    assert [sct.io.read(write_file(text), transpose=flag).n_obs for flag in (True, False)] == [2, 3]


@pytest.mark.parametrize(
    "text",
    ["1,2,3\n4,5,6\n", ",0,1,2\n0,1,2,3\n1,4,5,6\n", ",s1,s2,s3\n7157,1,2,3\n672,4,5,6\n", "W1,W2,W3\n1,2,3\n4,5,6\n"],
)
def test_ambiguous_orientation_raises(write_file, text):
    with pytest.raises(InputError, match=r"its 2 rows .* or its 3 columns .*`transpose=True`"):
        sct.io.read(write_file(text))
    assert sct.io.read(write_file(text), transpose=False).X.T.toarray().tolist() == [[1, 2, 3], [4, 5, 6]]


def test_annotation_columns(write_file):
    path = write_file("Geneid\tChr\tLength\tGC\ta\tb\nA\t1\t900\t0.4\t1\t2\nB\tX\t80\t0.5\t0\t3\nC\t2\t70\t0.5\t0\t0\n")
    adata = sct.io.read(path, annotation_columns="GC")
    assert adata.X.toarray().tolist() == [[1, 0, 0], [2, 3, 0]]
    assert adata.var.to_dict("list") == {"Chr": ["1", "X", "2"], "Length": [900, 80, 70], "GC": [0.4, 0.5, 0.5]}
    with pytest.raises(InputError, match="`annotation_columns` names 'gc'"):
        sct.io.read(path, annotation_columns=["gc"])


def test_an_empty_column_of_names_gives_positions(write_file):
    assert list(sct.io.read(write_file("gene,c1,c2\n,1,2\n,3,4\n")).var_names) == ["0", "1"]


def test_a_missing_value_in_the_first_row_does_not_make_it_the_header(write_file):
    path = write_file(",type,age\nAAAC-1,T,NA\nAAAG-1,B,1.5\nAAAT-1,B,2\n")
    table = sct.io.read_annotations(path, AnnData(obs=pd.DataFrame(index=["AAAC-1", "AAAG-1", "AAAT-1"])))
    assert (list(table), list(table["type"])) == (["type", "age"], ["T", "B", "B"])


def test_annotation_rows(write_file):
    adata = sct.io.read(write_file(CANONICAL + "seurat_clusters,2,0,2\n"))
    assert (adata.X.toarray().tolist(), adata.obs["seurat_clusters"].tolist()) == (COUNTS, [2, 0, 2])


def test_integer_and_float_blocks_are_combined(tmp_path):
    values = np.random.default_rng(0).poisson(0.1, (1100, 1000)).astype(object)
    values[-1, -1] = 0.5
    pd.DataFrame(values).add_prefix("c").to_csv(tmp_path / "wide.csv")
    assert_array_equal(sct.io.read(tmp_path / "wide.csv", transpose=True).X, values.astype(float))


name_strategy = st.from_regex(r"""[b-dé]([a-d0-9 ,;:|'"()#é]{0,6}[a-d0-9)"])?""", fullmatch=True)


@settings(max_examples=200, phases=[Phase.generate])
@given(
    cells=st.lists(name_strategy, min_size=2, max_size=6, unique=True),
    genes=st.lists(name_strategy, min_size=1, max_size=6, unique=True),
    delimiter=st.sampled_from(",;\t "),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC, csv.QUOTE_ALL]),
    index_label=st.sampled_from(["", "id", False]),
    line_terminator=st.sampled_from(["\n", "\r\n"]),
    is_integral=st.booleans(),
    cells_in_rows=st.booleans(),
    seed=st.integers(0, 99),
)
def test_round_trip(
    tmp_path_factory, cells, genes, delimiter, quoting, index_label, line_terminator, is_integral, cells_in_rows, seed
):
    rng = np.random.default_rng(seed)
    shape = (len(cells), len(genes))
    table = pd.DataFrame(rng.poisson(3, shape) if is_integral else rng.normal(0, 1000, shape), cells, genes)
    path = tmp_path_factory.getbasetemp() / "round_trip.txt"
    decimal = "," if delimiter == ";" else "."
    (table if cells_in_rows else table.T).to_csv(
        path, sep=delimiter, quoting=quoting, index_label=index_label, lineterminator=line_terminator, decimal=decimal
    )
    actual = sct.io.read(path, transpose=cells_in_rows).to_df()
    pd.testing.assert_frame_equal(actual, table, check_dtype=False, check_exact=True)

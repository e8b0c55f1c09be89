import pandas as pd
import pytest
from anndata import AnnData

import sctrees as sct
from sctrees._base.errors import InputError


def make_adata(*names):
    return AnnData(obs=pd.DataFrame(index=list(names)))


@pytest.mark.parametrize(
    "text",
    [
        "cell,type,age\nc,B cell,3\na,B cell,1.5\nb,None,2\nother,T,9\n",
        "\ufeffMy cells;;\r\n;;\r\ncell;type;age\r\nb;None;2\r\na;B cell;1,5\r\nc;B cell;3\r\n",
        '"type" "age"\n"a" "B cell" 1.5\n"b" "None" 2\n"c" "B cell" 3\n',
        '"","type","cell","age"\n"1","None","b",2\n"2","B cell","a",1.5\n"3","B cell","c",3\n',
        "type\tage\nB cell\t1.5\nNone\t2\nB cell\t3\n",
    ],
)
def test_rows_are_matched_by_name_or_position(write_file, text):
    table = sct.io.read_annotations(write_file(text), make_adata("a", "b", "c"))
    assert table.to_dict("list") == {"type": ["B cell", "None", "B cell"], "age": [1.5, 2, 3]}
    assert table["type"].dtype == "category"


@pytest.mark.parametrize("header", ["", "labels\n"])
def test_list_of_labels(write_file, header):
    table = sct.io.read_annotations(
        write_file(f"{header}B cell\nT cell\nB cell\n", "labels.txt"), make_adata("a", "b", "c")
    )
    assert table.to_dict("list") == {"labels": ["B cell", "T cell", "B cell"]}


def test_r_row_numbers_are_not_cell_names(write_file):
    table = sct.io.read_annotations(write_file(",type\n1,x\n2,y\n3,z\n"), make_adata("0", "1", "2"))
    assert list(table["type"]) == ["x", "y", "z"]


def test_header_does_not_mask_a_missing_row(write_file):
    with pytest.raises(InputError, match="29 rows for 30 cells"):
        sct.io.read_annotations(
            write_file("final_v2\nB\n\n" + "T\nB\n" * 14), make_adata(*(f"c{i}" for i in range(30)))
        )


def test_cluster_numbers_are_categorical(write_file):
    table = sct.io.read_annotations(write_file("cell,leiden,age\na,10,10\nb,NA,2\nc,2,2\n"), make_adata("a", "b", "c"))
    assert (list(table["leiden"].cat.categories), table["leiden"].cat.codes.tolist()) == ([2, 10], [1, -1, 0])
    assert table["age"].dtype == "int64"


def test_slashes_in_headings_are_replaced(write_file):
    assert list(sct.io.read_annotations(write_file("cell,CD4/CD8\na,2\nb,1\n"), make_adata("a", "b"))) == ["CD4|CD8"]


def test_cell_without_a_row_gets_missing_values(write_file):
    with pytest.warns(UserWarning, match="1 of 3 cells .* 'b'"):
        table = sct.io.read_annotations(
            write_file("cell,ok,plate\nc,TRUE,007\na,FALSE,010\n"), make_adata("a", "b", "c")
        )
    assert table.isna().sum(axis=1).tolist() == [0, 2, 0]
    assert table.loc["c"].tolist() == [True, "007"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x\ny\nx\ny\n", "4 rows for 3 cells"),
        ("cell_type\nx\ny\n", "2 rows for 3 cells"),
        ("cell,type\na-1,x\nb-1,y\nc-1,x\n", "column 1 contains 'a-1'"),
        ("type,barcode\nx,c.1\nx,a.1\ny,b.1\n", "column 2 contains 'c.1'"),
        (",type\n2,x\n0,y\n1,x\n", "column 1 contains '2'"),
        ("cell,type\na,x\na,y\nc,x\n", "'a' has more than one row"),
    ],
)
def test_mismatched_rows_raise(write_file, text, message):
    with pytest.raises(InputError, match=message):
        sct.io.read_annotations(write_file(text), make_adata("a", "b", "c"))


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("title", ["", "My cells\n"])
@pytest.mark.parametrize("heading", ["Graph-based", "cluster name"])
@pytest.mark.parametrize("label", ["Cluster {}", "day {} 2 3", "T;{}", "T,{}", "T|{}"])
def test_numbers_in_labels_do_not_determine_the_delimiter(write_file, delimiter, title, heading, label):
    barcodes = [f"AAAC{i}-1" for i in range(9)]
    labels = [label.format(i % 3) for i in range(9)]
    text = pd.DataFrame({"Barcode": barcodes, heading: labels})[::-1].to_csv(sep=delimiter, index=False)
    assert sct.io.read_annotations(write_file(title + text), make_adata(*barcodes)).to_dict("list") == {heading: labels}


def test_list_of_numbered_labels(write_file):
    path = write_file("Cluster 1\nCluster 2\nCluster 1\n", "labels.txt")
    assert list(sct.io.read_annotations(path, make_adata(*"abc"))["labels"]) == ["Cluster 1", "Cluster 2", "Cluster 1"]

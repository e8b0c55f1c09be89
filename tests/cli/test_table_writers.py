"""Text fields are read back as text, and Taxonium matches every cell."""

import csv
import re

import numpy as np
import pandas as pd
from hypothesis import example, given
from hypothesis import strategies as st

from sctrees._tree.tree import Tree
from sctrees.cli._table_writers import write_csv, write_taxonium

SPECIAL_NAMES = [
    "a:b",
    "a_b",
    "a,b",
    "it's",
    '"=1"',
    "(a)[b]",
    "é;ß",
    "=1+1",
    " @x",
    "a\tb",
    "a\nb",
    "",
    "duplicate",
    "duplicate",
]


def test_formulas_are_escaped_and_numbers_are_not(tmp_path):
    text = ["=1+1", " +x", "-x", "@x", 'é,"a"\n', None]
    table = pd.DataFrame({"=head": text, "kind": pd.Categorical(text), "value": -np.arange(1.0, 7)})
    write_csv(table, tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        header, *rows = csv.reader(file, quoting=csv.QUOTE_NONNUMERIC)
    expected = ["'=1+1", "' +x", "'-x", "'@x", 'é,"a"\n', ""]
    assert header == ["'=head", "kind", "value"]
    assert rows == [[field, field, -1.0 - i] for i, field in enumerate(expected)]
    assert table.iloc[0, 0] == "=1+1"


@example(SPECIAL_NAMES)
@example(["007", "1.50", "1E3", "12"])
@example(["NA", "None", "nan", "x "])
@given(st.lists(st.text("ab1_-=+@ ,:;()[]'\"\t\n\r\\é", max_size=4), min_size=2, max_size=8))
def test_taxonium_matches_every_leaf(tmp_path_factory, names):
    directory = tmp_path_factory.mktemp("taxonium")
    n_cells = len(names)
    tree = Tree.from_parents([-1] + [0] * n_cells, np.arange(n_cells + 1), row=np.arange(-1, n_cells))
    cells = pd.DataFrame({"cell": [*names, "unplaced"], "length": np.arange(1, n_cells + 2)}, [*names, "unplaced"])
    write_taxonium(tree, cells, directory / "a.nwk", directory / "a.tsv")

    # Parse as Taxonium does: quoting is not supported, and apostrophes are dropped from the tree's names.
    nodes = re.findall(r"[(,]([^,:)\[]*):([\d.]+)", (directory / "a.nwk").read_bytes().decode())
    header, *rows = (line.split("\t") for line in (directory / "a.tsv").read_bytes().decode().split("\n")[:-1])
    assert header == ["strain", "cell", "length"]
    assert {name.replace("'", ""): float(length) for name, length in nodes} == {row[0]: float(row[2]) for row in rows}
    # Parse as its converter does.
    assert pd.read_table(directory / "a.tsv")["strain"].astype(str).tolist() == [row[0] for row in rows]
    assert len({row[0] for row in rows}) == n_cells
    assert not [field for row in rows for field in row if re.match(r'\s*[=+\-@"]', field)]
    for name, row in zip(names, rows, strict=True):
        if re.fullmatch(r"[ab_é][\w-]*|1+", name) and names.count(name) == 1:
            assert row[0] == name

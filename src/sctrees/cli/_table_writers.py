"""Write tables whose text fields are read back as text by spreadsheets and by Taxonium."""

import csv
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from sctrees._tree.tree import Tree

_FORMULA_PREFIX = re.compile(r"\s*[=+\-@]|[\t\r]")
# Taxonium does not support quoting: it ends a name at Newick's punctuation, and drops apostrophes and spaces.
_UNSAFE_IN_NAME = re.compile(r"""^[=+\-@]+|[\s(),:;\[\]'"\x00-\x1f]|^$""")
# Its converter reads the table with pandas, which parses these names as missing values, booleans or numbers.
_COERCED_NAME = re.compile(
    r"(?i:n/?a|#n/?a.*|<na>|nan|null|none|true|false|inf(inity)?)|(?!(0|[1-9]\d{0,14})$)\.?\d[\d.]*([eE][+-]?\d+)?"
)
_TSV_REPLACEMENTS = str.maketrans({"\t": " ", "\n": " ", "\r": " ", '"': "'"})


def insert_index_column(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return `table` with its index also as the first column. Underscores are appended until `name` is unique."""
    while name in table:
        name += "_"
    return table.rename_axis(index=name).reset_index().set_axis(table.index)


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write the columns without the index, with the byte-order mark by which Excel recognizes UTF-8."""
    _map_text(table, _escape_formula).to_csv(path, index=False, quoting=csv.QUOTE_NONNUMERIC, encoding="utf-8-sig")


def write_taxonium(tree: Tree, cells: pd.DataFrame, newick_path: Path, metadata_path: Path) -> None:
    """Write `tree` and the rows of `cells` that are its leaves, under unique names that Taxonium can match."""
    rows = np.sort(tree.row[tree.leaves])
    names = np.array(list(map(_sanitize_name, cells.index)), object)
    # Unchanged names come first, so that only changed ones get a suffix.
    order = rows[np.argsort(names[rows] != cells.index[rows], kind="stable")]
    names[order] = make_index_unique(pd.Index(names[order], dtype=object))
    newick_path.write_text(tree.named(names).to_newick() + "\n", encoding="utf-8")
    metadata = _map_text(cells.iloc[rows], lambda text: _escape_formula(text.translate(_TSV_REPLACEMENTS)))
    metadata = insert_index_column(metadata.set_axis(names[rows]), "strain")  # the key column of Taxonium's converter
    metadata.to_csv(metadata_path, sep="\t", index=False, quoting=csv.QUOTE_NONE, lineterminator="\n")


def _sanitize_name(name: str) -> str:
    return f"_{name}" if _COERCED_NAME.fullmatch(name) else _UNSAFE_IN_NAME.sub("_", name)


def _escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text` as a formula."""
    return f"'{text}" if _FORMULA_PREFIX.match(text) else text


def _map_text(table: pd.DataFrame, transform: Callable[[str], str]) -> pd.DataFrame:
    """Return a copy of `table` with `transform` applied to the column names and to every string."""
    result = table.reset_index(drop=True)
    for j, dtype in enumerate(table.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            codes, unique_values = pd.factorize(table.iloc[:, j])
            transformed = [transform(value) if isinstance(value, str) else value for value in unique_values]
            result.isetitem(j, np.array([*transformed, None], object)[codes])
    return result.set_axis([transform(str(name)) for name in table.columns], axis=1)

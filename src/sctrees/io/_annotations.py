"""`io.read_annotations`."""

import re

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.validation import format_names
from sctrees._base.errors import InputError
from sctrees._base.log import logger, warn
from sctrees.io._files import FilePath, report_read_errors, strip_compression_suffix
from sctrees.io._tables.columns import infer_column_types
from sctrees.io._tables.headers import INDEX_HEADING
from sctrees.io._tables.numbers import is_number, is_text
from sctrees.io._tables.orientation import CELL_NAME
from sctrees.io._tables.sheets import Sheet, open_sheet
from sctrees.io._tables.table import TYPE_SAMPLE_SIZE, is_default_index

_LABEL_HEADING = re.compile(r"x|(cell[ _.]?)?(type|label|cluster|state|annotation|group)s?|batch|sample", re.IGNORECASE)
# Mean rows per distinct value from which a column is categorical, so that a value seen only once suggests a heading.
_MIN_ROWS_PER_CATEGORY = 10


def read_annotations(path: FilePath, adata: AnnData) -> pd.DataFrame:
    """Read labels or other annotations of cells from a table, for `adata.obs = adata.obs.join(...)`.

    Rows are matched to cells by name if a column contains the cells' names, and otherwise by position. The log says
    which. Without a header, the columns are named after the file.

    Parameters
    ----------
    path
        A text table or workbook with one row for each cell, or a list with one label on each line.
    adata
        The cells that the file describes. It is not modified.

    Returns
    -------
    A table with the index of `adata.obs`, whose columns are numeric, boolean or categorical. A cell that has no row
    in the file gets missing values.

    Notes
    -----
    Matching by position needs one row for each cell, and a column of names that match no cell is an error. Integers
    under a heading such as `cluster`, `leiden` or `batch` become categories.

    Examples
    --------
    >>> adata = sct.datasets.counts_on_tree(100)
    >>> adata.obs.pop("clade").to_csv("clades.csv")
    >>> adata.obs = adata.obs.join(sct.io.read_annotations("clades.csv", adata))
    """
    cell_names = adata.obs_names
    with report_read_errors(path) as input_path, open_sheet(input_path, is_numeric=False) as sheet:
        table = _read_fields(sheet)
        name_column = _find_name_column(table, cell_names)
        headings = dict.fromkeys(map(int, table.columns), "")
        if _has_header(table, name_column, cell_names):
            headings = dict(zip(headings, table.iloc[0], strict=True))
            table = table.iloc[1:]
        if table.shape[1] > 1 and table.columns[0] != name_column and is_default_index(pd.Index(table.iloc[:, 0])):
            table = table.iloc[:, 1:]
        row_names = None if name_column is None else pd.Index(table[name_column].tolist())
        table = table.loc[:, table.columns != name_column]
        if row_names is None and not is_default_index(cell_names):
            _validate_no_other_names(table, headings, cell_names)
        stem = strip_compression_suffix(input_path).stem
        defaults = [stem] if table.shape[1] == 1 else [f"{stem}_{j + 1}" for j in range(table.shape[1])]
        column_names = [headings[int(j)] or default for j, default in zip(table.columns, defaults, strict=True)]
        table = table.set_axis(column_names, axis=1)
        if row_names is None:
            table = _align_by_position(table, cell_names)
        else:
            table = _align_by_name(table, row_names, cell_names)
    logger.info(
        "Matched the rows of %s to the cells by %s", input_path.name, "position" if row_names is None else "name"
    )
    return table


def _read_fields(sheet: Sheet) -> pd.DataFrame:
    """Read all rows as text, header included. Non-empty columns are kept, labeled by their index in the file."""
    first_row = sheet.sample_rows[0]
    has_short_header = len(first_row) == sheet.n_columns - 1  # R omits the heading of the row names
    blocks = [np.array([["", *first_row]], object)] if has_short_header else []
    blocks += map(sheet.split_fields, sheet.iterate_blocks(int(has_short_header)))
    table = pd.DataFrame(np.concatenate(blocks), dtype=object).map(str.strip)
    table = table.loc[:, (table != "").any()]
    if table.shape[1] > 1 and table.iloc[0, 0] and not table.iloc[0, -1] and (table.iloc[1:, -1] != "").all():
        table.iloc[0] = np.roll(table.iloc[0], 1)  # R's short header, padded on the right by a spreadsheet
    return table


def _find_name_column(table: pd.DataFrame, cell_names: pd.Index) -> int | None:
    """Return the label of the column that contains `cell_names`, if any.

    Row numbers qualify only if they are exactly the cells' names, since R counts from 1 and Python from 0.
    """
    if table.shape[1] < 2:
        return None
    for j in map(int, table.columns):
        column = table[j]
        body = pd.Index(column.iloc[1:])
        if not body.isin(cell_names).any():
            continue
        if is_default_index(body) or is_default_index(pd.Index(column)):
            if cell_names.isin(column).all() and len(column) - len(cell_names) in (0, 1):
                return j
        elif (j == table.columns[0] and 2 * body.nunique() > len(body)) or all(map(is_text, body[:TYPE_SAMPLE_SIZE])):
            return j
    return None


def _has_header(table: pd.DataFrame, name_column: int | None, cell_names: pd.Index) -> bool:
    first_row = table.iloc[0]
    if name_column is not None and first_row[name_column] in cell_names:
        return False
    # For each column that starts with text: that text, and the fields below it.
    candidates = [(column.iloc[0], column.iloc[1:]) for _, column in table.items() if is_text(column.iloc[0])]
    if not first_row.iloc[0] or any(all(map(is_number, body.iloc[:TYPE_SAMPLE_SIZE])) for _, body in candidates):
        return True
    if any((body == text).any() for text, body in candidates):
        return False
    # A label that occurs only in the first row is more probably the header of a list that lacks a row.
    has_unique_label = any(_MIN_ROWS_PER_CATEGORY * body.nunique() <= len(body) for _, body in candidates)
    return (
        has_unique_label
        or name_column is not None
        or len(table) != len(cell_names)
        or any(map(_LABEL_HEADING.fullmatch, first_row))
    )


def _validate_no_other_names(table: pd.DataFrame, headings: dict[int, str], cell_names: pd.Index) -> None:
    """Raise if the rows have names other than `cell_names`, since their order may then differ from the cells'."""
    if table.shape[1] < 2:
        return
    for j in map(int, table.columns):
        column = table[j]
        sample = column.iloc[:TYPE_SAMPLE_SIZE]
        lacks_heading = any(headings.values()) and not headings[j]
        is_leading_index = j == min(headings) and (all(map(is_text, sample)) or lacks_heading)
        has_names = is_leading_index or INDEX_HEADING.fullmatch(headings[j]) or all(map(CELL_NAME.search, sample))
        if has_names and column.is_unique and not is_default_index(pd.Index(column)):
            raise InputError(
                f"its column {j + 1} contains {format_names(column, 2)}, but the cells are named "
                f"{format_names(cell_names, 2)}. Make the names agree, or remove the column to match rows by position."
            )


def _align_by_position(table: pd.DataFrame, cell_names: pd.Index) -> pd.DataFrame:
    if len(table) != len(cell_names):
        raise InputError(
            f"it has {len(table):,} rows for {len(cell_names):,} cells, and no column with their names "
            f"({format_names(cell_names, 2)}). It is truncated, describes other cells, or lacks a header."
        )
    return infer_column_types(table).set_axis(cell_names)


def _align_by_name(table: pd.DataFrame, row_names: pd.Index, cell_names: pd.Index) -> pd.DataFrame:
    is_matched = row_names.isin(cell_names)
    table = infer_column_types(table[is_matched])
    row_names = row_names[is_matched]
    if row_names.equals(cell_names):
        return table.set_axis(cell_names)
    if len(duplicates := row_names[row_names.duplicated()]):
        raise InputError(f"{format_names(duplicates.unique(), 3)} has more than one row. Keep one row for each cell.")
    if len(missing := cell_names[~cell_names.isin(row_names)]):
        warn(
            f"{len(missing):,} of {len(cell_names):,} cells have no row and get missing values: "
            f"{format_names(missing, 3)}."
        )
        table = table.astype(dict.fromkeys(table.select_dtypes(bool), "boolean"))
    return table.set_axis(row_names).reindex(cell_names)

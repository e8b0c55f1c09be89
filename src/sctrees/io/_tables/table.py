"""Read a numeric table with its names and annotation columns, in the file's orientation."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike
from scipy import sparse

from sctrees._adata.inputs.validation import format_names
from sctrees._base.errors import InputError
from sctrees._base.log import logger
from sctrees._base.types import Bools
from sctrees.io._tables.headers import find_header, infer_column_roles
from sctrees.io._tables.numbers import infer_decimal_mark, is_text
from sctrees.io._tables.parsing import TableParser
from sctrees.io._tables.sheets import Line, open_sheet

TYPE_SAMPLE_SIZE = 100  # leading fields that decide whether a column is text
_MIN_DISTINCT_FRACTION = 0.9  # of a column of row names; below 1 because some gene symbols repeat

_DEFAULT_NAME = re.compile(r"[VX]?\d+")
_TOTAL_NAME = re.compile(r"(grand )?(total|sum)s?:?", re.IGNORECASE)
# The rows in which HTSeq and STAR count the reads that they assigned to no gene.
_UNASSIGNED_NAME = re.compile(
    r"X?__(no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    r"|N_(unmapped|multimapping|noFeature|ambiguous)"
)


@dataclass
class Table:
    """A matrix and its labels. Names are None if the file has none."""

    values: Any  # int32 CSR if all are integers, otherwise dense
    row_names: pd.Index | None
    column_names: pd.Index | None
    index_heading: str  # the heading of the column of row names
    annotations: pd.DataFrame  # the columns that are not measurements, as text


def read_table(
    path: Path,
    decimal: str | None,
    annotation_columns: str | Sequence[str] = (),
    float_dtype: DTypeLike = np.float64,
    skip_subheadings: bool = False,
) -> Table:
    """Read a table in blocks of rows, so that a count matrix is never dense as a whole.

    A row with one text field and otherwise empty fields is skipped if `skip_subheadings`, or else has missing values.
    """
    annotation_columns = [annotation_columns] if isinstance(annotation_columns, str) else annotation_columns
    with open_sheet(path, is_numeric=True) as sheet:
        header = find_header(sheet)
        n_header_rows = int(header is not None)
        headings = np.array(header or [""] * sheet.n_columns, object)
        sample = np.array([row for row in sheet.sample_rows[n_header_rows:] if len(row) == sheet.n_columns], object)
        if not len(sample):
            raise InputError("it has a header but no rows of numbers. It is truncated, or not a table.")
        is_numeric, name_column = infer_column_roles(headings, sample, annotation_columns)
        if not is_numeric.any():
            line = sheet.sample_lines[n_header_rows]
            raise InputError(
                f"it has no numeric column; line {line.number} is {line.text.strip()[:40]!r}. "
                "Read cell labels with `io.read_annotations`, and mutation calls with `io.read_mutations`."
            )
        decimal = decimal or infer_decimal_mark(pd.unique(sample[:, is_numeric].ravel()))
        blocks = sheet.iterate_blocks(n_header_rows)
        if skip_subheadings:
            blocks = (_drop_subheadings(block, sheet.delimiter) for block in blocks)
        values, texts = TableParser(sheet, is_numeric, headings, decimal).parse_blocks(blocks, float_dtype)
    row_names = None if name_column is None else pd.Index(texts[name_column].tolist())
    texts = texts.loc[:, texts.columns != name_column]
    index_heading = "" if name_column is None else headings[name_column]
    annotations = texts.loc[:, (texts != "").any()].rename(columns=lambda j: headings[j] or f"column_{j + 1}")
    column_names = pd.Index(headings[is_numeric].tolist()) if header else None
    if values.shape[1] == 1 and row_names is not None and 2 * row_names.nunique() <= len(row_names):
        raise InputError(
            f"it has one numeric column, and its row names repeat ({format_names(row_names[row_names.duplicated()], 1)}"
            "), as in long format. Save it in wide format, with one column for each cell."
        )
    return _drop_margins(_promote_row_names(Table(values, row_names, column_names, index_heading, annotations)))


def _drop_subheadings(lines: list[Line], delimiter: str) -> list[Line]:
    escaped = re.escape(delimiter)
    single_field = re.compile(rf'{escaped}*+("[^"]*+"|[^{escaped}]++)(?:{escaped} *+(?:"")?){{2,}}\s*')
    subheadings = {
        line.number: match[1] for line in lines if (match := single_field.fullmatch(line.text)) and is_text(match[1])
    }
    if subheadings:
        logger.info("Skipped the rows that have no values: %s", format_names(subheadings.values(), 3))
    return [line for line in lines if line.number not in subheadings]


def _promote_row_names(table: Table) -> Table:
    """Use the first annotation column of distinct texts as row names, if the table has none or only row numbers."""
    if is_default_index(table.row_names):
        for j, (heading, texts) in enumerate(table.annotations.items()):
            is_distinct = texts.nunique() > _MIN_DISTINCT_FRACTION * len(texts)
            if is_distinct and any(map(is_text, texts.iloc[:TYPE_SAMPLE_SIZE])):
                annotations = table.annotations.iloc[:, np.arange(table.annotations.shape[1]) != j]
                row_names = pd.Index(texts.tolist())
                return replace(table, row_names=row_names, index_heading=str(heading), annotations=annotations)
    return table


def _drop_margins(table: Table) -> Table:
    """Remove totals, and rows with neither a name nor a value, in place."""
    if table.row_names is not None:
        is_blank = table.row_names == ""
        is_blank[is_blank] = False if sparse.issparse(table.values) else np.isnan(table.values[is_blank]).all(axis=1)
        if not (is_kept := ~is_blank & ~_find_totals(table.row_names)).all():
            table.values = table.values[is_kept]
            table.row_names = table.row_names[is_kept]
            table.annotations = table.annotations[is_kept]
    if table.column_names is not None and not (is_kept := ~_find_totals(table.column_names)).all():
        table.values = table.values[:, is_kept]
        table.column_names = table.column_names[is_kept]
    return table


def _find_totals(names: pd.Index) -> Bools:
    """Return the mask of the totals of unassigned reads and of a trailing grand total, and log their names."""
    is_total = np.array([bool(_UNASSIGNED_NAME.fullmatch(name)) for name in names.tolist()])
    is_total[-1] |= bool(_TOTAL_NAME.fullmatch(names[-1]))
    if is_total.any():
        logger.info("Excluded the totals %s", format_names(names[is_total]))
    return is_total


def is_default_index(names: pd.Index | None) -> bool:
    """Return whether `names` are absent, empty, or the consecutive numbers that R and pandas write by default."""
    if names is None or not any(names):
        return True
    if not all(map(_DEFAULT_NAME.fullmatch, names)):
        return False
    numbers = np.array([float(name.lstrip("VX")) for name in names])
    return bool(numbers[0] <= 1 and (np.diff(numbers) == 1).all())

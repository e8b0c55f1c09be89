"""Infer from a table's first rows whether it has a header, and the role of each column."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from sctrees._adata.inputs.validation import format_names
from sctrees._base.errors import InputError
from sctrees._base.types import Bools, Strings
from sctrees.io._tables.columns import CATEGORY_HEADING
from sctrees.io._tables.numbers import is_number, is_text
from sctrees.io._tables.sheets import Sheet

# Headings of the column of row names.
INDEX_HEADING = re.compile(
    r"#?\s*(gene|feature|cell|barcode|sample|mutation|variant|entrez(gene)?|row|index|symbol|name|id|unnamed: 0)s?"
    r"[ _.]?(id|index|name|symbol|barcode)?s?",
    re.IGNORECASE,
)
# Headings of numeric columns that are annotations, not measurements.
CELL_ANNOTATION_HEADING = re.compile(
    rf"{CATEGORY_HEADING.pattern}|(.*pseudo)?times?|n(count|feature)_\w+|percent[._]\w+|n_(counts|genes)"
    r"|(total|pct)_counts\w*",
    re.IGNORECASE,
)
FEATURE_ANNOTATION_HEADING = re.compile(r"start|end|length|chr(om(osome)?)?|(?-i:POS)|position|entrez.*", re.IGNORECASE)
_ANNOTATION_HEADING = re.compile(
    f"{CELL_ANNOTATION_HEADING.pattern}|{FEATURE_ANNOTATION_HEADING.pattern}", re.IGNORECASE
)
# Columns from which a first row of consecutive integers is a header; a shorter run may well be data.
_MIN_NUMBERED_COLUMNS = 6


def find_header(sheet: Sheet) -> list[str] | None:
    """Return the first row, with one heading for each column, or None if it is data."""
    n_columns = sheet.n_columns
    first_row = sheet.sample_rows[0]
    body = [row for row in sheet.sample_rows[1:] if len(row) == n_columns]
    while len(first_row) > n_columns and not first_row[-1]:
        first_row = first_row[:-1]
    if not body:
        return first_row if any(map(is_text, first_row[1:])) else None
    sample = np.array(body, object)
    is_text_column = _find_text_columns(sample)
    is_filled = (sample != "").any(axis=0)
    # The columns start:stop exclude the empty ones on both sides.
    start = int(np.argmax(is_filled))
    stop = len(is_filled) - int(np.argmax(is_filled[::-1]))
    header_stop = max(j for j, field in enumerate(first_row) if field) + 1
    is_numeric_row = not any(map(is_text, first_row))
    is_consecutive = [field for field in first_row[start + 1 :] if field] in (
        [str(j) for j in range(origin, origin + stop - start - 1)] for origin in (0, 1)
    )
    # One heading may span several leading columns of text, as in Sanity's tables of Cell Ranger's features.
    n_label_columns = int(np.argmin(is_text_column))
    if n_label_columns > 2 and len(first_row) == n_columns - n_label_columns + 1:
        return [first_row[0], *[""] * (n_label_columns - 1), *first_row[1:]]
    # R omits the heading of the row names, and a spreadsheet then pads the header on the right.
    has_first_heading = start < len(first_row) and bool(first_row[start])
    is_short = header_stop == stop - 1 and has_first_heading and (is_text_column[start] or len(first_row) < n_columns)
    if is_short and (
        is_text_column[start] if is_numeric_row else any(map(is_text, first_row[start + 1 :] or first_row))
    ):
        return [*first_row[:start], "", *first_row[start:header_stop], *[""] * (n_columns - stop)]
    if header_stop == stop:
        first_row = first_row + [""] * (n_columns - len(first_row))
    above_numbers = [
        field for field, has_text in zip(first_row, is_text_column, strict=False) if field and not has_text
    ]
    if not above_numbers or 2 * sum(map(is_text, above_numbers)) >= len(above_numbers):
        if len(first_row) != n_columns:
            raise InputError(
                f"the header on line {sheet.sample_lines[0].number} has {len(first_row):,} fields, but the rows below "
                f"it have {n_columns:,}. Give every column one heading."
            )
        return first_row
    if len(first_row) != n_columns:
        return None
    # The headings may be numbers.
    is_distinct = len(set(above_numbers)) == len(above_numbers)
    has_empty_corner = not has_first_heading and sample[:, start].all() and (is_text_column[start] or is_consecutive)
    is_labeled = INDEX_HEADING.fullmatch(first_row[start]) or (is_consecutive and stop - start >= _MIN_NUMBERED_COLUMNS)
    return first_row if is_distinct and (has_empty_corner or is_labeled) else None


def infer_column_roles(
    headings: Strings, sample: Strings, annotation_columns: Sequence[str]
) -> tuple[Bools, int | None]:
    """Return the mask of measurement columns, and the index of the column of row names if there is one."""
    if missing := [name for name in annotation_columns if name not in headings]:
        raise InputError(f"`annotation_columns` names {format_names(missing)}, which the table's header lacks.")
    has_header = any(headings)
    is_used = (headings != "") | (sample != "").any(axis=0)
    start = int(np.argmax(is_used))
    # Without a header, an empty column between others is kept, so that the later ones keep their indices.
    is_used[start : len(is_used) - np.argmax(is_used[::-1])] |= not has_header
    is_annotation = np.array(
        [heading in annotation_columns or bool(_ANNOTATION_HEADING.fullmatch(heading)) for heading in headings]
    )
    is_text_column = _find_text_columns(sample)
    has_index_heading = has_header and (not headings[start] or INDEX_HEADING.fullmatch(headings[start]))
    has_row_names = bool(has_index_heading or (is_text_column[start] and not is_annotation[start]))
    is_annotation[start] |= has_row_names
    return is_used & ~is_annotation & ~is_text_column, start if has_row_names else None


def _find_text_columns(sample: Strings) -> Bools:
    """Return the mask of columns with more text than numbers. The parser reports isolated text among numbers."""
    codes, unique_fields = pd.factorize(sample.ravel())
    votes = np.array([is_text(field) - is_number(field) for field in unique_fields])[codes].reshape(sample.shape)
    is_text_column = votes.sum(axis=0) > 0
    # Distinct values in the first column are row names even if most are numbers.
    is_text_column[0] |= (votes[:, 0] > 0).any() and len(set(sample[:, 0])) == len(sample)
    return is_text_column

"""Iterate over the rows of a text table or workbook, without its title and blank lines."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sctrees._base.errors import InputError
from sctrees._base.log import logger
from sctrees._base.types import Strings
from sctrees.io._files import get_suffix, open_text
from sctrees.io._tables.dialect import count_title_rows, infer_delimiter, select_body, split_line
from sctrees.io._tables.workbooks import WORKBOOK_SUFFIXES, read_workbook_as_text

_BLANK_LINE = re.compile(r'[\s,;|"\x1a]*')
_FIELDS_PER_BLOCK = 2**20  # 8 MB as float64, the most that is dense at one time
_MIN_SAMPLE_LINES = 12  # from which the delimiter, the header and the roles of the columns are inferred
_MAX_SAMPLE_CHARACTERS = 200_000  # of up to 100 further lines, which keeps wide tables fast
_MAX_CONTINUATION_LINES = 20  # of one quoted field; more indicates an unclosed quote


class Line(NamedTuple):
    """The text of a row, and the 1-based number of its first line in the file."""

    number: int
    text: str


@dataclass
class Sheet:
    """A table whose first rows are buffered. `iterate_blocks` consumes the others, so it can be called only once."""

    delimiter: str
    sample_lines: list[Line]  # starting below the title
    sample_rows: list[list[str]]  # the stripped fields of `sample_lines`
    remaining_lines: Iterator[Line]
    n_columns: int
    default_decimal: str | None  # the decimal mark to assume if no value determines it

    def iterate_blocks(self, n_skipped: int) -> Iterator[list[Line]]:
        """Yield all but the first `n_skipped` rows, in blocks of about `_FIELDS_PER_BLOCK` fields."""
        lines = chain(self.sample_lines[n_skipped:], self.remaining_lines)
        while block := list(islice(lines, max(_FIELDS_PER_BLOCK // self.n_columns, 1))):
            yield block

    def split_fields(self, block: list[Line]) -> Strings:
        """Return the fields of `block`, shape (len(block), n_columns). Raise if a row has another length."""
        fields = np.empty((len(block), self.n_columns), object)
        for i, line in enumerate(block):
            row = split_line(line.text, self.delimiter)
            if len(row) < self.n_columns or any(field.strip() for field in row[self.n_columns :]):
                raise InputError(
                    f"line {line.number:,} ({line.text.strip()[:30]!r}) has {len(row):,} field{'s' * (len(row) > 1)}, "
                    f"but the other rows have {self.n_columns:,}. The file is truncated, or this line is not a row."
                )
            fields[i] = row[: self.n_columns]
        return fields


@contextmanager
def open_sheet(path: Path, *, is_numeric: bool) -> Iterator[Sheet]:
    """Open a table, and infer its delimiter and its first row. `is_numeric` is whether it is a matrix of numbers."""
    is_workbook = get_suffix(path) in WORKBOOK_SUFFIXES
    with read_workbook_as_text(path) if is_workbook else open_text(path) as file:
        lines = (Line(number, text) for number, text in enumerate(file, 1) if not _BLANK_LINE.fullmatch(text))
        first_lines = list(islice(lines, _MIN_SAMPLE_LINES))
        if not first_lines:
            raise InputError("it is empty.")
        if any("\0" in line.text for line in first_lines):
            raise InputError("it contains binary data or UTF-16 text. If it is a table, save it again as 'CSV UTF-8'.")
        first_lines += islice(lines, min(100, _MAX_SAMPLE_CHARACTERS // len(first_lines[-1].text)))
        delimiter = "\t" if is_workbook else infer_delimiter([line.text for line in first_lines], is_numeric)
        remaining_lines = _join_quoted_lines(chain(first_lines, lines), delimiter)
        sample_lines = list(islice(remaining_lines, len(first_lines)))
        sample_rows = [[field.strip() for field in split_line(line.text, delimiter)] for line in sample_lines]
        body = select_body(sample_rows)
        start = count_title_rows(sample_rows, body)
        if start:
            logger.info("Skipped the title above line %d of %s", sample_lines[start].number, path.name)
        # Locales in which 1.234 is an integer delimit their fields by semicolons or tabs.
        default_decimal = None if delimiter in ";\t" and not is_workbook else "."
        yield Sheet(
            delimiter, sample_lines[start:], sample_rows[start:], remaining_lines, len(body[0]), default_decimal
        )


def _join_quoted_lines(lines: Iterator[Line], delimiter: str) -> Iterator[Line]:
    """Join the lines of each row that has a line break inside a quoted field."""
    unclosed_field = re.compile(rf'(?:^|{re.escape(delimiter)})"(?:[^"]|"")*+$')
    for number, text in lines:
        if '"' in text and text.count('"') % 2 and unclosed_field.search(text):
            for continuation in islice(lines, _MAX_CONTINUATION_LINES):
                text += continuation.text
                if continuation.text.count('"') % 2:
                    break
            else:
                raise InputError(f"a quote on line {number:,} is never closed. The file is truncated or corrupt.")
        yield Line(number, text)

"""Parse the lines of a table into a matrix, one block at a time."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import DTypeLike
from scipy import sparse

from sctrees._base.errors import InputError
from sctrees._base.memory import require_memory
from sctrees._base.types import Bools, Floats, Ints, Strings
from sctrees.io._tables.numbers import InvalidNumberError, infer_decimal_mark, parse_number
from sctrees.io._tables.sheets import Line, Sheet

_MEMORY_HINT = "Split the table, or convert it to h5ad on a larger machine and open that in backed mode."
_BYTES_PER_NONZERO = 8  # an int32 value and an int32 column index
_BYTES_PER_DENSE_VALUE = 16  # a float64 in its block and in the concatenation


@dataclass
class TableParser:
    """Splits lines into the numbers of the columns `is_numeric` and the text of the other columns."""

    sheet: Sheet
    is_numeric: Bools
    headings: Strings
    decimal: str | None  # if None, set by the first block that determines it

    def parse_blocks(self, blocks: Iterable[list[Line]], float_dtype: DTypeLike) -> tuple[Any, pd.DataFrame]:
        """Return the matrix, and the text columns labeled by their index in the file.

        The matrix is int32 CSR if all values are integers, and otherwise a dense array of `float_dtype`.
        """
        value_blocks = []
        text_blocks = []
        n_bytes = 0
        for lines in filter(None, blocks):
            values, texts = self._parse_block(lines)
            block = _compress_block(values, float_dtype)
            value_blocks.append(block)
            text_blocks.append(texts)
            n_bytes += block.nbytes if isinstance(block, np.ndarray) else _BYTES_PER_NONZERO * block.nnz
            require_memory(n_bytes, f"Concatenating the first {lines[-1].number:,} lines of this table", _MEMORY_HINT)
        if not value_blocks:
            raise InputError("its rows have names but no values.")
        text_columns = pd.DataFrame(np.concatenate(text_blocks), columns=np.flatnonzero(~self.is_numeric), dtype=object)
        return _stack_blocks(value_blocks, float_dtype), text_columns.map(str.strip)

    def _parse_block(self, lines: list[Line]) -> tuple[Floats | Ints, Strings]:
        """Try the fast path for integers, then that for floats, then the general parser."""
        has_decimal_point = (self.decimal or self.sheet.default_decimal) == "."
        for dtype in (np.int32, float) if has_decimal_point else (np.int32,):
            with suppress(ValueError):
                return self._parse_with_numpy([line.text for line in lines], dtype)
        return self._parse_by_field(lines)

    def _parse_with_numpy(self, texts: list[str], dtype: type) -> tuple[Floats | Ints, Strings]:
        """Parse with `np.loadtxt`, which is fast at any width but raises `ValueError` on all but plain numbers."""
        runs = enumerate(groupby(self.is_numeric.tolist()))
        record_dtype = [(f"f{i}", dtype if is_numeric else object, (len(list(run)),)) for i, (is_numeric, run) in runs]
        delimiter = None if self.sheet.delimiter == " " else self.sheet.delimiter
        records = np.loadtxt(texts, record_dtype, comments=None, delimiter=delimiter, quotechar='"', ndmin=1)
        numeric_runs = [records[name] for name, run_dtype, _ in record_dtype if run_dtype is not object]
        text_runs = [records[name] for name, run_dtype, _ in record_dtype if run_dtype is object]
        return np.hstack(numeric_runs), np.hstack([np.empty((len(texts), 0), object), *text_runs])

    def _parse_by_field(self, lines: list[Line]) -> tuple[Floats, Strings]:
        """Parse each distinct field once. An error names the line and column of its first occurrence."""
        fields = self.sheet.split_fields(lines)
        flat_codes, padded_fields = pd.factorize(fields[:, self.is_numeric].ravel())
        codes = flat_codes.reshape(len(lines), -1)
        unique_fields = [field.strip() for field in padded_fields]
        self.decimal = self.decimal or infer_decimal_mark(unique_fields)
        numbers = np.empty(len(unique_fields))
        for code, field in enumerate(unique_fields):
            decimal = self.decimal or (None if "," in field else self.sheet.default_decimal)
            try:
                numbers[code] = parse_number(field, decimal)
            except InvalidNumberError as error:
                row, numeric_index = np.argwhere(codes == code)[0]
                column = int(np.flatnonzero(self.is_numeric)[numeric_index])
                location = f"line {lines[row].number:,}, column {self.headings[column] or column + 1!r}"
                raise InputError(f"{location} contains {field[:40]!r}, {error}") from None
        return numbers[codes], fields[:, ~self.is_numeric]


def _compress_block(values: Floats | Ints, float_dtype: DTypeLike) -> Floats | sparse.csr_matrix:
    """Return `values` as CSR if all are integers within int32, and otherwise as `float_dtype`."""
    if values.dtype.kind == "f" and not ((np.abs(values) < 2**31) & (values == np.rint(values))).all():
        return values.astype(float_dtype, copy=False)
    n_rows, n_columns = values.shape
    nonzero = np.flatnonzero(values != 0)
    indptr = np.searchsorted(nonzero, n_columns * np.arange(n_rows + 1))
    data = values.ravel()[nonzero].astype(np.int32)
    return sparse.csr_matrix((data, nonzero % n_columns, indptr), (n_rows, n_columns))


def _stack_blocks(blocks: list[Any], float_dtype: DTypeLike) -> Any:
    if all(map(sparse.issparse, blocks)):
        return sparse.vstack(blocks, format="csr")
    n_values = sum(block.shape[0] for block in blocks) * blocks[0].shape[1]
    require_memory(_BYTES_PER_DENSE_VALUE * n_values, "This table", _MEMORY_HINT)
    return np.concatenate(
        [block if isinstance(block, np.ndarray) else block.toarray() for block in blocks], dtype=float_dtype
    )

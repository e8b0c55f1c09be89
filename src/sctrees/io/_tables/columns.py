"""Convert columns of text fields to the dtypes of `obs` and `var`."""

import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from sctrees.io._tables.numbers import InvalidNumberError, infer_decimal_mark, is_text, parse_number

# Headings of columns whose integers are category labels.
CATEGORY_HEADING = re.compile(r"(.*(cluster|clone|leiden|louvain)|(monocle)?state|batch|label)s?(_?id)?", re.IGNORECASE)
# Among labels, only these mean a missing value; `None` or `-` may be a label.
_MISSING_LABELS = ("", "NA", "N/A", "#N/A", "NaN", "nan")
_MAX_EXACT_INTEGER = 2**53  # float64 represents every integer below it


def sanitize_key(heading: str) -> str:
    """Replace slashes, which HDF5 would interpret as group separators."""
    return heading.replace("/", "|")


def infer_column_types(table: pd.DataFrame) -> pd.DataFrame:
    """Convert each column of text fields to numbers, booleans or categories."""
    factorized = [pd.factorize(column.str.replace("\xa0", " ").str.strip()) for _, column in table.items()]
    decimal = infer_decimal_mark(field for _, unique_fields in factorized for field in unique_fields)
    columns = {}
    for j, (codes, unique_fields) in enumerate(factorized):
        values = _convert_fields(list(unique_fields), decimal)
        is_integral = values.dtype.kind in "if" and (np.nan_to_num(values) % 1 == 0).all()
        if is_integral and CATEGORY_HEADING.fullmatch(table.columns[j]):
            values = pd.Categorical(values)
            values = values.rename_categories(values.categories.astype(np.int64))  # type: ignore[arg-type]  # the stub omits Index
        columns[j] = values[codes]
    return pd.DataFrame(columns, index=table.index).set_axis(table.columns.map(sanitize_key), axis=1)


def _convert_fields(fields: list[str], decimal: str | None) -> Any:
    """Return an array or a `Categorical`. Zero-padded codes such as 007 and ambiguous numbers remain text."""
    if not any(is_text(field) or re.match(r"0\d", field) for field in fields):
        with suppress(InvalidNumberError):
            numbers = np.array([parse_number(field, decimal or (None if "," in field else ".")) for field in fields])
            is_integral = ((np.abs(numbers) < _MAX_EXACT_INTEGER) & (numbers == np.rint(numbers))).all()
            return numbers.astype(np.int64) if is_integral else numbers
    if {field.lower() for field in fields} <= {"true", "false"}:
        return np.array([field.lower() == "true" for field in fields], bool)
    return pd.Categorical([None if field in _MISSING_LABELS else field for field in fields])

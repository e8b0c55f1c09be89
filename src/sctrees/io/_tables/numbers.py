"""Recognize and parse numbers in the locales of spreadsheets and R."""

import re
from collections.abc import Iterable

from sctrees._base.errors import InputError

_MISSING_MARKERS = frozenset({"", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "?", "-", "."})
_SEPARATORS = {".": ",'\u2019 \xa0\u202f", ",": ".'\u2019 \xa0\u202f"}  # of thousands, for each decimal mark
_TEMPLATE = r"[+\-\u2212]?((([1-9]\d?\d?([{1}]\d\d\d)+|\d+)([{0}]\d+|(?=[{0}])\.)?|[{0}]\d+)(e[+-]?\d+)?|inf(inity)?)"
_PATTERNS = {mark: re.compile(_TEMPLATE.format(mark, others), re.IGNORECASE) for mark, others in _SEPARATORS.items()}
_TRANSLATIONS = {mark: str.maketrans(f"{mark}\u2212", ".-", others) for mark, others in _SEPARATORS.items()}


class InvalidNumberError(InputError):
    """A field is not an unambiguous number. The message is a relative clause that follows the quoted field."""


def is_number(field: str) -> bool:
    """Return whether `field` is a number with either decimal mark."""
    return bool(_PATTERNS["."].fullmatch(field) or _PATTERNS[","].fullmatch(field))


def is_text(field: str) -> bool:
    """Return whether `field` is neither a number nor a missing-value marker."""
    return field.lower() not in _MISSING_MARKERS and not is_number(field)


def infer_decimal_mark(fields: Iterable[str]) -> str | None:
    """Return the decimal mark of the first field that is a number with only one of them, as 0,5 is and 1,234 is not."""
    candidates = (
        [m for m in ".," if _PATTERNS[m].fullmatch(field)] for field in fields if "," in field or "." in field
    )
    return next((marks[0] for marks in candidates if len(marks) == 1), None)


def parse_number(field: str, decimal: str | None) -> float:
    """Parse `field` with the decimal mark `decimal`, or None if that is unknown. Return NaN for a missing value."""
    if field.lower() in _MISSING_MARKERS:
        return float("nan")
    values = {float(field.translate(_TRANSLATIONS[m])) for m in decimal or ".," if _PATTERNS[m].fullmatch(field)}
    if len(values) == 1:
        return values.pop()
    raise InvalidNumberError(
        "which may have a decimal mark or a thousands separator. Pass the decimal mark as `decimal=`, or save the "
        "table without thousands separators."
        if values
        else "which is not a number in this table's format. Correct it, or remove the row or column."
    )

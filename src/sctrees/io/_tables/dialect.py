"""Find the delimiter that gives a table's rows one width, and the first row that has that width."""

import csv
import re
from collections import Counter
from itertools import takewhile

from sctrees.io._tables.numbers import is_number, is_text

_NO_DELIMITER = "\x1f"  # occurs in no table, so each line is one field
_COMMENTS = ("#", "sep=")


def split_line(text: str, delimiter: str) -> list[str]:
    """Split a line into fields. The delimiter `" "` stands for any run of whitespace."""
    if '"' not in text:
        return text.split() if delimiter == " " else text.rstrip("\n").split(delimiter)
    return next(csv.reader([text.strip(" \n")], delimiter=delimiter, skipinitialspace=True))


def select_body(rows: list[list[str]]) -> list[list[str]]:
    """Return the rows of the most frequent width, below the first third, which may be the title and the header."""
    rows = [row for row in rows[(len(rows) + 1) // 3 :] if not row[0].startswith("#")] or rows[-1:]
    _, width = max((frequency, width) for width, frequency in Counter(map(len, rows)).items())
    return [row for row in rows if len(row) == width]


def infer_delimiter(texts: list[str], is_numeric: bool) -> str:
    """Return a tab if it splits the body, or else the one of `;,| ` that gives the most numbers, or the most rows.

    In a table of labels, numbers are no evidence, and spaces delimit only if the first words are distinct names.
    """
    unquoted = [re.sub(r'"[^"]*"', "0", text) for text in texts]
    is_label_list = not is_numeric and len({text.split()[0] for text in texts}) < len(texts)
    scores = {}
    for delimiter in "\t;,| ":
        body = select_body(rows := [split_line(text, delimiter) for text in unquoted])
        n_numbers = max(sum(is_number(field.strip()) for field in row[-100:]) for row in body[:5])
        if len(body[0]) > 1 and not (delimiter == " " and is_label_list and 2 * n_numbers <= len(body[0][-100:])):
            n_rows = sum(len(row) > 1 for row in rows) * (delimiter != " ")
            scores[delimiter] = (delimiter == "\t", is_numeric * n_numbers, n_rows)
    return max(scores, key=scores.__getitem__, default=_NO_DELIMITER)


def count_title_rows(rows: list[list[str]], body: list[list[str]]) -> int:
    """Count the rows above the first that spans the table or, of several such rows of text, the one with most names."""
    n_used = sum(map(any, zip(*body, strict=True)))
    n_filled = [sum(map(bool, row)) for row in rows]
    min_filled = [n_used if row[0].startswith(_COMMENTS) else min(n_used - 1, n_used // 2 + 2) for row in rows]
    spanning = [i for i, row in enumerate(rows) if n_filled[i] >= min_filled[i] and not any(row[len(body[0]) :])]
    leading = list(takewhile(lambda i: n_filled[i] < n_used or not any(map(is_number, rows[i])), spanning))
    headers = [i for i in leading if all(map(is_text, filter(None, rows[i])))]
    if headers and (len(leading) < len(spanning) or n_used == 2):
        return max(headers, key=lambda i: (len({*rows[i][1:], ""}), not rows[i][0].startswith(_COMMENTS)))
    first = min(spanning, default=0)
    # A row of several fields directly above the numbers is a header of the wrong width, not a title.
    above = rows[first - 1] if first and not leading else [""]
    return first - (1 < len(above) != len(body[0]) and not above[0].startswith(_COMMENTS))

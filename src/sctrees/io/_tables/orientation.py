"""Infer from a table's names whether its rows are cells or features."""

import re
from collections.abc import Iterable

import pandas as pd

from sctrees._adata.inputs.validation import format_names
from sctrees._base.errors import InputError
from sctrees.io._tables.headers import CELL_ANNOTATION_HEADING, FEATURE_ANNOTATION_HEADING
from sctrees.io._tables.table import Table

CELL_NAME = re.compile(r"[ACGT]{6}|(?i:cell|barcode|^c\d+$)")
_FEATURE_NAME = re.compile(
    r"^(ENS[A-Z]*G\d{6}|FBgn\d|WBGene\d|AT\dG\d{5}|CD\d+[a-z]?$|(?i:g(ene)?|mut(ation)?|feature|pc)[ _-]?\d+$)"
    r"|(^|\W)(chr\w{1,2}[:_-]|(\d\d?|[XY]):)\d{5}"
)
_COMMON_FEATURES = ["actb", "gapdh", "malat1", "b2m", "cd4", "cd45", "tp53"]
_GENE_SYMBOL = re.compile(r"([A-Z][A-Za-z]{1,7})(\d[A-Za-z\d]{0,6})?(?![A-Za-z\d]|[ _]\d+$)")
_CELL_INDEX_HEADING = re.compile(r"cell|barcode", re.IGNORECASE)
_FEATURE_INDEX_HEADING = re.compile(r"gene|feature|mutation|variant|symbol|entrez|probe", re.IGNORECASE)
_MAX_SAMPLED_NAMES = 200  # evenly spaced; enough for a majority vote


def infer_cells_in_rows(table: Table) -> bool:
    """Return whether the rows are cells.

    Raise if the names are ambiguous, since a transposed matrix would give a plausible but wrong tree.
    """
    score = _score_as_cell_names(table.row_names) - _score_as_cell_names(table.column_names)
    score += 2 * bool(_CELL_INDEX_HEADING.search(table.index_heading))
    score -= 2 * bool(_FEATURE_INDEX_HEADING.search(table.index_heading))
    score += any(map(CELL_ANNOTATION_HEADING.fullmatch, table.annotations.columns))
    score -= any(map(FEATURE_ANNOTATION_HEADING.fullmatch, table.annotations.columns))
    n_rows, n_columns = table.values.shape
    if not score and n_columns > 1:
        row_examples, column_examples = (
            "no names" if names is None else format_names(names, 2) for names in (table.row_names, table.column_names)
        )
        raise InputError(
            f"its names do not determine whether its {n_rows:,} rows ({row_examples}) or its "
            f"{n_columns:,} columns ({column_examples}) are the cells. "
            "Pass `transpose=True` if the rows are, or `transpose=False` if the columns are."
        )
    return score >= 0


def _score_as_cell_names(names: pd.Index | None) -> int:
    """Return 2 for cell names, -2 for feature names, -1 for probable gene symbols, and otherwise 0."""
    if names is None:
        return 0
    sample = names[:: len(names) // _MAX_SAMPLED_NAMES + 1]

    def is_majority(matches: Iterable[object]) -> bool:
        return 2 * sum(map(bool, matches)) > len(sample)

    if is_majority(map(_FEATURE_NAME.search, sample)) or names.str.lower().isin(_COMMON_FEATURES).any():
        return -2
    if is_majority(map(CELL_NAME.search, sample)):
        return 2
    # Cell names such as W29956 and W30018 differ in their digits, whereas gene symbols differ in their letters.
    prefixes = {symbol[1] for symbol in map(_GENE_SYMBOL.match, sample) if symbol}
    return -int(len(prefixes) > 1 and is_majority(prefixes))

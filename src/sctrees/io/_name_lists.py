"""Find and read the lists of cells and features that accompany a matrix without names."""

import re
from pathlib import Path

import pandas as pd
from anndata.utils import make_index_unique

from sctrees._adata.inputs.validation import format_names
from sctrees._base.errors import InputError
from sctrees.io._files import convert_parse_errors, get_suffix, open_text, report_read_errors, strip_compression_suffix
from sctrees.io._tables.headers import INDEX_HEADING
from sctrees.io._tables.table import is_default_index

# The words that identify a list in its file name, in order of preference.
CELL_LIST_WORDS = (r"(cell ?)?barcodes?", r"cells?( ?(id|name|list)s?)?|col(umn)?s?( ?names)?")
FEATURE_LIST_WORDS = (r"features?( ?(id|name)s?)?", r"genes?( ?(id|name|symbol|list)s?)?|rows?( ?names)?")
_LIST_SUFFIXES = (".tsv", ".txt", ".csv")  # in order of preference
_SERIES_ACCESSION = re.compile(r"gse\d+")


def find_name_list(matrix_path: Path, list_words: tuple[str, ...]) -> Path | None:
    """Return the list beside the matrix whose name shares the most words with the matrix's, and has no others.

    GEO adds the sample's name anywhere, as in `GSM1_matrix_day0.mtx.gz` and `GSM1_barcodes_day0.tsv.gz`. A list that
    all samples share may have the accession of the series instead.
    """
    matrix_words = _split_file_name(matrix_path)
    paths_by_rank: dict[tuple[int, ...], list[Path]] = {}
    for path in sorted(matrix_path.parent.iterdir()):
        if get_suffix(path) not in _LIST_SUFFIXES or path.name.startswith("."):
            continue
        name = " ".join(w for w in _split_file_name(path) if w in matrix_words or not _SERIES_ACCESSION.fullmatch(w))
        for preference, pattern in enumerate(list_words):
            for match in re.finditer(rf"\b({pattern})\b", name):
                sample_words = f"{name[: match.start()]} {name[match.end() :]}".split()
                remaining_words = iter(matrix_words)
                if all(word in remaining_words for word in sample_words):  # a subsequence
                    rank = (-len(sample_words), preference, _LIST_SUFFIXES.index(get_suffix(path)))
                    paths_by_rank.setdefault(rank, []).append(path)
    if not paths_by_rank:
        return None
    paths = paths_by_rank[min(paths_by_rank)]
    if len(set(map(strip_compression_suffix, paths))) > 1:
        raise InputError(f"each of {format_names(path.name for path in paths)} could be its list of names. Keep one.")
    return paths[0]


def _split_file_name(path: Path) -> list[str]:
    return re.findall(r"[^\W_]+", strip_compression_suffix(path).stem.lower())


def read_name_list(path: Path, expected_lengths: tuple[int, ...]) -> pd.DataFrame:
    """Return the fields of each name, without a header or R's row numbers."""
    with report_read_errors(path), open_text(path) as file, convert_parse_errors("a list of names", ValueError):
        first_line = file.readline()
        file.seek(0)
        delimiter = next((candidate for candidate in "\t,;" if candidate in first_line), "\t")
        table = pd.read_csv(file, sep=delimiter, header=None, dtype=str, na_filter=False)
    table = table.apply(lambda column: column.str.strip())
    table = table.loc[(table != "").any(axis=1), (table != "").any()]
    is_one_longer = len(table) - 1 in expected_lengths
    if is_one_longer and any(field == "x" or INDEX_HEADING.fullmatch(field) for field in table.iloc[0]):
        table = table.iloc[1:]
    if table.shape[1] > 1 and is_default_index(pd.Index(table.iloc[:, 0])):
        table = table.iloc[:, 1:]
    return table


def build_var(features: pd.DataFrame) -> pd.DataFrame:
    """Convert names, or Cell Ranger's ID, symbol and type, to `var` with the columns of `scanpy.read_10x_mtx`."""
    fields = [column.tolist() for _, column in features.items()]
    if len(fields) == 1:
        return pd.DataFrame(index=fields[0])
    columns = dict(zip(("gene_ids", "feature_types"), fields[::2], strict=False))
    return pd.DataFrame(columns, index=make_index_unique(pd.Index(fields[1])))

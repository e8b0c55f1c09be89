"""Open input files, and add the path to the errors that their content causes."""

import bz2
import csv
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from sctrees._base.errors import InputError, SctreesError

type FilePath = str | PathLike[str]

_OPENER_BY_SUFFIX: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


class UnreadableFileError(InputError):
    """A file has invalid content. The message includes its path."""


@contextmanager
def report_read_errors(path: FilePath) -> Iterator[Path]:
    """Yield `path` with `~` expanded, and convert errors in its content to `UnreadableFileError`.

    If blocks are nested, the error names the innermost path. Programming errors propagate unchanged.
    """
    expanded_path = Path(path).expanduser()
    if not expanded_path.exists():
        raise FileNotFoundError(f"Cannot read {path}: there is no such file or directory.")
    try:
        yield expanded_path
    except UnreadableFileError, PermissionError, FileNotFoundError:
        raise
    except UnicodeDecodeError as error:
        raise UnreadableFileError(
            f"Cannot read {path}: it is not UTF-8 text. If it is a table, save it again as 'CSV UTF-8'; "
            "if it is compressed or has another format, add that format's suffix to its name."
        ) from error
    except IsADirectoryError as error:
        raise UnreadableFileError(f"Cannot read {path}: it is a directory. Pass the path of a file.") from error
    except (EOFError, OSError, zlib.error, lzma.LZMAError, csv.Error) as error:
        reason = _describe_parse_error(error, "in the format that its suffix indicates")
        raise UnreadableFileError(f"Cannot read {path}: {reason}") from error
    except InputError as error:
        raise UnreadableFileError(f"Cannot read {path}: {error}") from error


@contextmanager
def convert_parse_errors(expected_format: str, *error_types: type[Exception]) -> Iterator[None]:
    """Convert the `error_types` with which a library rejects a file to `InputError`.

    Enclose only the calls that parse the file, so that programming errors elsewhere keep their type.
    """
    try:
        yield
    except SctreesError, UnicodeDecodeError:
        raise
    except error_types as error:
        raise InputError(_describe_parse_error(error, expected_format)) from error


def _describe_parse_error(error: Exception, expected_format: str) -> str:
    detail = " ".join(str(error).split())
    return f"it is truncated, corrupt or not {expected_format} ({detail}). Copy or export it again."


def strip_compression_suffix(path: Path) -> Path:
    """Return `path` without a trailing `.gz`, `.bz2` or `.xz`."""
    return path.with_suffix("") if path.suffix.lower() in _OPENER_BY_SUFFIX else path


def get_suffix(path: Path) -> str:
    """Return the format's suffix in lower case: `".csv"` for `Counts.CSV.gz`."""
    return strip_compression_suffix(path).suffix.lower()


def open_text(path: Path) -> TextIO:
    """Open a plain or compressed UTF-8 file, with any line endings and an optional byte-order mark."""
    return _OPENER_BY_SUFFIX.get(path.suffix.lower(), open)(path, "rt", encoding="utf-8-sig")


def find_file(directory: Path, *names: str) -> Path | None:
    """Return the first of `names` that exists in `directory`, plain or compressed."""
    candidates = (directory / f"{name}{suffix}" for name in names for suffix in ("", *_OPENER_BY_SUFFIX))
    return next(filter(Path.is_file, candidates), None)


def read_names(path: FilePath, n_expected: int, axis_label: str) -> list[str]:
    """Read one name from each non-empty line. `axis_label` says in the error message what the names refer to."""
    with report_read_errors(path) as names_path, open_text(names_path) as file:
        names = [name for line in file if (name := line.strip())]
        if len(names) != n_expected:
            raise InputError(
                f"it has {len(names):,} names for {n_expected:,} {axis_label}. "
                "It is truncated, or belongs to another matrix."
            )
    return names

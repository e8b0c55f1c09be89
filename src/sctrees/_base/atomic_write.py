"""Write a file completely or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sctrees._base.errors import InputError


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary file beside `path`, which replaces `path` if the block succeeds and is removed otherwise.

    An unwritable `path` raises on entry, so enter the context before the computation starts.
    """
    target = Path(path).expanduser().resolve()  # a symbolic link keeps pointing at the file
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the directory {target.parent} does not exist.")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is a directory or a device. Pass the path of a file.")
    temporary_path = target.with_name(f".{secrets.token_hex(6)}{target.suffix}")
    try:
        temporary_path.touch(exist_ok=False)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from None
    try:
        if target.exists():
            shutil.copymode(target, temporary_path)
        yield temporary_path
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)

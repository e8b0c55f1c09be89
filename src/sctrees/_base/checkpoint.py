"""Save finished blocks of work in a directory, so that a killed run resumes to the same result.

A run makes the same calls in the same order each time, so a call index and a block index identify a block.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from sctrees._base.atomic_write import write_atomically
from sctrees._base.errors import InputError
from sctrees._base.parallel import Workers

type Arrays = tuple[Any, ...]

_DIGEST_FILE_NAME = "sctrees-checkpoint.txt"


class Checkpoint:
    """A directory that belongs to the one run that `identity` describes. Without a directory, nothing is saved."""

    def __init__(self, directory: str | os.PathLike[str] | None = None, identity: Iterable[Any] = ()) -> None:
        self.directory = None if directory is None else Path(directory).expanduser()
        self._call_indices = count()
        if self.directory is None:
            return
        digest = hashlib.sha256()
        for part in identity:
            digest.update(np.ascontiguousarray(part).data if isinstance(part, np.ndarray) else repr(part).encode())
        self.directory.mkdir(parents=True, exist_ok=True)
        if not (digest_path := self.directory / _DIGEST_FILE_NAME).exists():
            if any(not path.name.startswith(".") for path in self.directory.iterdir()):
                raise InputError(f"`checkpoint`: {directory} holds other files. Pass a new or empty directory.")
            with write_atomically(digest_path) as temporary_path:
                temporary_path.write_text(digest.hexdigest())
        if digest_path.read_text() != digest.hexdigest():
            raise InputError(
                f"`checkpoint`: {directory} is from a run with other data, other parameters or another version of "
                "sctrees. Pass a new directory, or delete this one."
            )

    def call_function(self, function: Callable[[], Arrays]) -> Arrays:
        """Return `function()`, or its saved result."""
        return next(self.map(Workers(1), lambda _: function(), [0], int, None))

    def map[Block](
        self,
        workers: Workers,
        function: Callable[[Any], Arrays],
        blocks: Sequence[Block],
        prepare: Callable[[Block], Any],
        label: str | None,
    ) -> Iterator[Arrays]:
        """Yield `function(prepare(block))`, or its saved result, in order. Only `function` runs on a cluster."""
        call_index = next(self._call_indices)
        paths = [self.directory and self.directory / f"{call_index}-{i}.npz" for i in range(len(blocks))]
        is_saved = [path is not None and path.exists() for path in paths]
        pending = [block for block, saved in zip(blocks, is_saved, strict=True) if not saved]
        if workers.client is None:
            results = workers.map(lambda block: function(prepare(block)), pending, label)
        else:
            results = workers.distribute(function, workers.map(prepare, pending), label, len(pending))
        yield from map(partial(_load_or_save_block, results), paths, is_saved, strict=True)
        yield from results  # it is empty by now, but exhausting it closes the progress bar


def _load_or_save_block(results: Iterator[Arrays], path: Path | None, is_saved: bool) -> Arrays:
    if path and is_saved:
        with np.load(path) as arrays:
            return tuple(arrays.values())
    result = next(results)
    if path:
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, *result)
            file.flush()
            os.fsync(file.fileno())
    return result

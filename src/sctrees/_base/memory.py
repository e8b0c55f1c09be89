"""Check that a computation fits in memory before it starts."""

from pathlib import Path

import psutil

from sctrees._base.errors import InsufficientMemoryError


def get_available_memory() -> int:
    """Return the bytes that this process can still allocate, within a container's limit if it has one."""
    free = psutil.virtual_memory().available
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and (text := limit.read_text().strip()).isdigit():
        free = min(free, int(text) - psutil.Process().memory_info().rss)
    return int(free)


def require_memory(n_bytes: float, description: str, hint: str) -> None:
    """Raise `InsufficientMemoryError` unless `n_bytes` are available. `hint` tells the user how to need fewer."""
    if n_bytes > (free := get_available_memory()):
        raise InsufficientMemoryError(
            f"{description} needs {n_bytes / 1e9:.1f} GB, but {free / 1e9:.1f} GB is free. {hint}"
        )

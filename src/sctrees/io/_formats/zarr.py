"""Read an AnnData from a zarr store."""

from pathlib import Path

import anndata
import zarr
from anndata import AnnData

from sctrees._base.memory import require_memory
from sctrees.io._files import convert_parse_errors


def read_zarr(path: Path) -> AnnData:
    """Read the store in the directory `path` into memory."""
    with convert_parse_errors(
        "an AnnData zarr store", ValueError, KeyError, TypeError, RuntimeError, FileNotFoundError
    ):
        members = zarr.open_group(path, mode="r").members(max_depth=None)
        n_bytes = sum(item.size * item.dtype.itemsize for _, item in members if isinstance(item, zarr.Array))
        require_memory(n_bytes, f"Reading {path.name}", "Open it with anndata.experimental.read_lazy(path).")
        return anndata.read_zarr(path)

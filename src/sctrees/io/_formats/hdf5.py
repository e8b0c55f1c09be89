"""Read the HDF5 files of anndata, MuData, loom, Cell Ranger and Tapestri."""

import warnings
from collections.abc import Iterator
from pathlib import Path

import anndata
import h5py
from anndata import AnnData

from sctrees._base.errors import InputError
from sctrees._base.memory import require_memory
from sctrees.io._files import convert_parse_errors
from sctrees.io._formats.loom import read_loom
from sctrees.io._formats.mudata import read_mudata
from sctrees.io._formats.tapestri import VARIANTS_GROUP, read_tapestri


def read_hdf5(path: Path, modality: str | None = None) -> AnnData:
    """Select the reader by the file's groups, since the suffix does not identify the producer."""
    with h5py.File(path, "r") as file:
        if VARIANTS_GROUP in file:
            with convert_parse_errors("a complete Tapestri file", KeyError, ValueError):
                return read_tapestri(file[VARIANTS_GROUP])
        with convert_parse_errors("a complete HDF5 file", KeyError):
            datasets = list(_iterate_datasets(file))
        _validate_filters(datasets)
        if "row_attrs" in file and "col_attrs" in file:  # dense in the file, but read in blocks
            return read_loom(path, file)
        n_bytes = sum(dataset.nbytes for dataset in datasets if dataset.shape)
        require_memory(n_bytes, f"Reading {path.name}", "Open it with anndata.read_h5ad(path, backed='r').")
        if "mod" in file:
            return read_mudata(path, modality)
        if "obs" in file and "var" in file:
            with convert_parse_errors("a complete h5ad file", KeyError, ValueError, TypeError):
                return anndata.read_h5ad(path)
        if any(isinstance(group, h5py.Group) and "barcodes" in group for group in file.values()):
            return _read_cell_ranger(path)
        raise InputError(f"it is not an h5ad, h5mu, loom, Cell Ranger or Tapestri file; it contains {list(file)[:8]}.")


def _iterate_datasets(group: h5py.Group) -> Iterator[h5py.Dataset]:
    for item in group.values():
        yield from _iterate_datasets(item) if isinstance(item, h5py.Group) else [item]


def _validate_filters(datasets: list[h5py.Dataset]) -> None:
    """Raise if a dataset needs a compression plugin that is not loaded, which HDF5 would report as a read error."""
    for dataset in datasets:
        properties = dataset.id.get_create_plist()
        if not all(h5py.h5z.filter_avail(properties.get_filter(i)[0]) for i in range(properties.get_nfilters())):
            raise InputError(
                f"h5py cannot decode the compression of {dataset.name}. Install hdf5plugin and import it first, "
                "or save the file again with gzip compression."
            )


def _read_cell_ranger(path: Path) -> AnnData:
    import scanpy  # slow to import, and no other reader needs it

    with (
        convert_parse_errors("a complete Cell Ranger file", KeyError, ValueError, TypeError),
        warnings.catch_warnings(action="ignore", category=UserWarning),  # of duplicate names, which are resolved below
    ):
        adata = scanpy.io.read_10x_h5(path, gex_only=False)
    adata.var_names_make_unique()
    return adata

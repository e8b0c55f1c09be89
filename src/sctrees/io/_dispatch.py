"""Select the reader for a path, among the formats that `io.read` and `io.read_mutations` both accept."""

from pathlib import Path

from anndata import AnnData

from sctrees._base.errors import InputError
from sctrees.io._files import get_suffix
from sctrees.io._formats.fcs import FCS_SUFFIXES
from sctrees.io._formats.hdf5 import read_hdf5
from sctrees.io._formats.matrix_market import find_matrix_file, read_matrix_market
from sctrees.io._formats.vcf import VCF_SUFFIXES
from sctrees.io._formats.zarr import read_zarr
from sctrees.io._matrices import apply_transpose, validate_sparse_matrices

_CONTAINER_SUFFIXES = (".h5ad", ".h5", ".hdf5", ".h5mu", ".loom", ".zarr")
_UNSUPPORTED_SUFFIXES = (
    *(".rds", ".rda", ".rdata", ".h5seurat", ".bam", ".vcf", ".bcf", ".parquet"),
    *(".zip", ".tar", ".tgz"),
)


def is_table(path: Path) -> bool:
    """Return whether `path` is read as a table, which is any file without the suffix of another format."""
    return not path.is_dir() and get_suffix(path) not in (
        ".mtx",
        *FCS_SUFFIXES,
        *_CONTAINER_SUFFIXES,
        *_UNSUPPORTED_SUFFIXES,
    )


def validate_table_options(path: Path, **options: object) -> None:
    """Raise if one of `options` is set although `path` is not a table, since it would have no effect."""
    if not is_table(path) and (set_options := [name for name, value in options.items() if value]):
        raise InputError(f"`{set_options[0]}` applies only to tables, and this is not a table. Omit it.")


def read_matrix(path: Path, transpose: bool | None, modality: str | None = None) -> AnnData:
    """Read an HDF5 file, a zarr store, or a Matrix Market file or its directory."""
    suffix = get_suffix(path)
    if suffix in _CONTAINER_SUFFIXES:
        if suffix != path.suffix.lower():
            raise InputError(f"a compressed {suffix} file cannot be read. Decompress it first.")
        adata = read_zarr(path) if suffix == ".zarr" else read_hdf5(path, modality)
        validate_sparse_matrices(adata)
        return apply_transpose(adata, transpose)
    if path.is_dir() or suffix == ".mtx":
        return read_matrix_market(find_matrix_file(path) if path.is_dir() else path, transpose)
    if suffix in VCF_SUFFIXES:
        raise InputError("this file holds genotypes. Read it with `sctrees.io.read_mutations`.")
    raise InputError(f"{suffix} files are not supported. Extract it, or export it as h5ad, Matrix Market or a table.")

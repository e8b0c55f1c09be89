"""`io.read`."""

from collections.abc import Sequence

import numpy as np
from anndata import AnnData

from sctrees._base.errors import InputError
from sctrees._base.log import warn
from sctrees.io._dispatch import is_table, read_matrix, validate_table_options
from sctrees.io._files import FilePath, get_suffix, report_read_errors
from sctrees.io._formats.bonsai import find_tree_directories, read_bonsai
from sctrees.io._formats.fcs import FCS_SUFFIXES, read_fcs
from sctrees.io._formats.sanity import find_sanity_files, read_sanity
from sctrees.io._matrices import apply_transpose, convert_table, report_shape
from sctrees.io._tables.table import read_table


def read(
    path: FilePath,
    *,
    transpose: bool | None = None,
    annotation_columns: str | Sequence[str] = (),
    decimal: str | None = None,
    compensate: bool = True,
    dataset: int | None = None,
    modality: str | None = None,
) -> AnnData:
    """Read counts or other measurements of cells, and log the shape and the first names.

    The suffix determines the format: `.h5ad`, `.zarr`, `.h5mu`, `.loom`, `.h5` (Cell Ranger), `.mtx`, `.fcs`, `.lmd`,
    a workbook (`.xlsx`, `.xls`, `.ods`), or a directory from Cell Ranger, Sanity or Bonsai. Any other file is a text
    table, plain or compressed (`.gz`, `.bz2`, `.xz`), delimited by tabs, commas, semicolons, vertical bars or spaces.

    Parameters
    ----------
    path
        The file or directory.
    transpose
        Whether the matrix is transposed relative to its format's convention. Tables and Matrix Market files usually
        have features in rows, so True means that their rows are cells. By default a table's orientation is inferred
        from its names, and it is an error if they are ambiguous.
    annotation_columns
        Numeric columns of a table that describe its rows and are not measurements. They are stored in `obs` or `var`,
        as are text columns and those with names such as `cluster`, `time` or `length`.
    decimal
        A table's decimal mark, `"."` or `","`. Required only if every number is ambiguous, as 1,234 is.
    compensate
        Apply an FCS file's spillover matrix, if it has one.
    dataset
        The index of the data set, for an FCS file that has several. For a Coulter `.lmd` file, by default 0.
    modality
        The modality of an `.h5mu` file. By default the only one, or else the one named `rna` or `gex`.

    Returns
    -------
    Cells by features. A table of integers gives a sparse `X`, and any other a dense one with NaN for missing values.
    For an FCS file, `X` contains the markers, and `obs` contains time, scatter and the other channels.

    Notes
    -----
    **Tables.** The delimiter is the one that splits most rows to one width and gives the most numbers; among labels, a
    space is the last choice. Of a workbook, the largest sheet is read. Repeated names are kept.

    - Ignored: a byte-order mark, quotes, and empty rows or columns.
    - Skipped and logged: a title or `#` comments above the header, a row with only a name, a last row or column named
      `Total` or `Sum`, and counters such as HTSeq's `__no_feature` and STAR's `N_unmapped`.
    - A header that is one field short, as R writes it, makes the first column the rows' names. Absent names are
      indices.
    - Among the features' rows, one named like `cluster` or `time` goes to `obs`. A `/` in an annotation's heading
      becomes `|`, which h5ad can store.
    - Empty fields, `NA`, `#N/A` and `?` become NaN, and names such as `1-Mar` are kept, each with a warning.
    - Errors: a word among the numbers, a row of another length, two headers unless the upper one only groups the names,
      a row for each feature and cell, and an encoding other than UTF-8.

    **Orientation.** Barcodes, names such as `c1`, the headings `cell_id` and `barcode`, and columns such as `cluster`
    indicate cells. Ensembl IDs, loci, gene symbols, the headings `gene`, `symbol` and `mutation`, and columns such as
    `chr` indicate features. A single column is one feature.

    **Matrix Market** (plain, `.gz` or `.bz2`). Names come from `barcodes.tsv` and `features.tsv` or `genes.tsv` beside
    it. These may be `.txt` or `.csv`, and may carry the sample's name as on GEO. If their lengths fit only the other
    orientation, that is used. Repeated symbols get `-1`, `-2` and so on. Antibody and guide rows are kept, and marked
    in `var["feature_types"]`. In any format, sparse indices that are out of range are an error.

    **FCS.** Markers are named by their stain, or else by their channel. Other channels are recognized under the
    vendors' spellings, such as `HDR-T` and `Zombie NIR`. Gains and logarithmic amplification are undone.
    `var["channel"]` has the detectors, and `uns["fcs"]` the keywords and whether the values were compensated. A `.lmd`
    file has its events twice; the first data set has the stains and the compensation of the acquisition.

    Examples
    --------
    >>> sct.datasets.counts_on_tree(100, 50).to_df().to_csv("counts.csv")
    >>> sct.io.read("counts.csv").shape
    (100, 50)
    """
    if decimal not in (None, ".", ","):
        raise InputError(f"`decimal` must be '.' or ',', not {decimal!r}.")
    with report_read_errors(path) as input_path:
        validate_table_options(input_path, annotation_columns=annotation_columns, decimal=decimal)
        is_fcs = get_suffix(input_path) in FCS_SUFFIXES
        if dataset is not None and not is_fcs:
            raise InputError("`dataset` applies only to FCS files. Omit it.")
        if modality is not None and get_suffix(input_path) != ".h5mu":
            raise InputError("`modality` applies only to h5mu files. Omit it.")
        if input_path.is_dir() and not any(input_path.glob("*.mtx*")):
            if find_tree_directories(input_path):
                return apply_transpose(read_bonsai(input_path), transpose)
            if find_sanity_files(input_path):
                return apply_transpose(read_sanity(input_path), transpose)
        if is_fcs:
            adata = apply_transpose(read_fcs(input_path, compensate, dataset), transpose)
        elif is_table(input_path):
            table = read_table(input_path, decimal, annotation_columns, skip_subheadings=True)
            adata = convert_table(table, transpose)
        else:
            adata = read_matrix(input_path, transpose, modality)
        report_shape(adata, input_path, "markers" if is_fcs else "features")
    if is_table(input_path):
        _warn_missing_values(adata, input_path.name)
    return adata


def _warn_missing_values(adata: AnnData, file_name: str) -> None:
    if isinstance(adata.X, np.ndarray) and (is_missing := np.isnan(adata.X)).any():
        cell, feature = map(int, np.unravel_index(is_missing.argmax(), is_missing.shape))
        warn(
            f"{is_missing.sum():,} values in {file_name} are missing and become NaN; the first is that of "
            f"{adata.var_names[feature]!r} in {adata.obs_names[cell]!r}."
        )

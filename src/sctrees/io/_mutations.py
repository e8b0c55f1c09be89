"""`io.read_mutations`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.genotypes import read_codes
from sctrees._base.log import logger
from sctrees.io._dispatch import is_table, read_matrix, validate_table_options
from sctrees.io._files import FilePath, find_file, get_suffix, read_names, report_read_errors, strip_compression_suffix
from sctrees.io._formats.compass import read_compass
from sctrees.io._formats.vcf import VCF_SUFFIXES, read_vcf
from sctrees.io._matrices import apply_transpose, convert_table, report_shape
from sctrees.io._tables.table import read_table

_CALL_BY_CODE = np.array([0, 1, 2, np.nan], np.float32)


def read_mutations(
    path: FilePath,
    *,
    transpose: bool | None = None,
    annotation_columns: str | Sequence[str] = (),
    mutation_names: FilePath | None = None,
    layer: str | None = None,
) -> AnnData:
    """Read mutation calls for :func:`sctrees.tl.bnpc`, and log the shape and the first names.

    It accepts a Tapestri `.h5` file, a VCF or BCF file with a sample for each cell (with the extra `vcf`), COMPASS's
    `_variants.csv`, the matrices of BnpC, SCITE and SCG, and any table or AnnData that :func:`read` accepts.
    A call is 0 (absent), 1 or 2 (present), or 3, `NA`, `?` or empty (missing).

    Parameters
    ----------
    path
        The file.
    transpose
        Whether the matrix is transposed relative to its format's convention. Tables usually have mutations in rows,
        so True means that their rows are cells. By default a table's orientation is inferred from its names, and it is
        an error if they are ambiguous. A matrix without any names has mutations in rows, as for BnpC and SCITE.
    annotation_columns
        Numeric columns of a table that describe its rows and are not calls. They are stored in `obs` or `var`, as are
        text columns and those with names such as `cluster` or `clone`.
    mutation_names
        A file with one name on each line. By default SCITE's `.geneNames` file beside the matrix, if there is one.
    layer
        The layer of an AnnData that contains the calls and receives the result; by default `X`.

    Returns
    -------
    Cells by mutations.

    `X`
        0, 1 or 2 as in the file, and NaN where the call is missing.
    `layers["DP"]`, `layers["GQ"]`, `layers["AF"]`
        Depth, genotype quality and the percentage of mutant reads, for :func:`sctrees.pp.filter_genotypes`.
        Tapestri provides all three, and COMPASS provides `DP` and `AF`.
    `layers["mutant"]`, `layers["total"]`
        From a VCF file, the read counts in its field `AD`. Each alternative allele is a mutation.
    `obsm["protein"]`
        The antibody counts of a Tapestri file, which :func:`sctrees.pl.genotypes` shows by clone.

    Notes
    -----
    Tapestri files, SCG's table and h5ad files have cells in rows. In a table, a row with only a name has missing calls.
    Where a COMPASS table has only `ref:alt`, a call is the most likely genotype at 1% read errors, and missing without
    reads.

    In a VCF file, a mutation is named as `1:10:A/T`. `GT` gives the calls and `GQ` its layer. The INFO field `POP_AF`
    or `gnomAD_AF` becomes `var["population_frequency"]`, which marks germline variants. No record is filtered;
    `var["filter"]` has its status.

    Examples
    --------
    >>> sct.datasets.clones(100, 12, 3).to_df().to_csv("calls.csv")
    >>> sct.io.read_mutations("calls.csv").shape
    (100, 12)
    """
    with report_read_errors(path) as input_path:
        validate_table_options(input_path, annotation_columns=annotation_columns)
        if get_suffix(input_path) in VCF_SUFFIXES:
            adata = apply_transpose(read_vcf(input_path), transpose)
        elif not is_table(input_path):
            adata = read_matrix(input_path, transpose)
        elif (variants := read_compass(input_path)) is not None:
            adata = apply_transpose(variants, transpose)
        else:
            table = read_table(input_path, ".", annotation_columns)
            has_names = table.row_names is not None or table.column_names is not None
            adata = convert_table(table, transpose if has_names else bool(transpose))
            stem = strip_compression_suffix(input_path).stem
            mutation_names = mutation_names or find_file(input_path.parent, f"{stem}.geneNames")
        if mutation_names is not None:
            adata.var_names = pd.Index(read_names(mutation_names, adata.n_vars, f"mutations in {input_path.name}"))
        if is_table(input_path):
            codes = read_codes(adata, layer, None, "list the columns that are not calls in `annotation_columns`")
        else:
            codes = read_codes(adata, layer)
        calls = _CALL_BY_CODE[codes]
        if layer is None:
            adata.X = calls
        else:
            adata.layers[layer] = calls
        report_shape(adata, input_path, "mutations")
    missing_percent = 100 * np.isnan(calls).mean()
    logger.info("1 and 2 count as present, and 3 as missing; %.0f%% of the calls are missing", missing_percent)
    return adata

"""`io.read_sanity`."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.methods.bonsai.sources import digest_library_sizes
from sctrees._adata.storage.results import store_result
from sctrees._base.errors import InputError
from sctrees._base.log import warn
from sctrees._base.types import Floats
from sctrees.io._files import FilePath, convert_parse_errors, find_file, open_text, read_names, report_read_errors
from sctrees.io._matrices import build_index, report_shape
from sctrees.io._name_lists import build_var
from sctrees.io._tables.table import Table, read_table


class SanityFiles(NamedTuple):
    """The stems of the files that one version or mode of Sanity writes, each as `.txt` or `.npy`."""

    values: str
    errors: str
    means: str = ""
    variances: str = ""


_MEASUREMENT_FILES = SanityFiles(
    "ltqs_measurement_approx", "ltqs_measurement_approx_error_bars", "gene_means", "gene_variances"
)
_VMAX_FILES = SanityFiles("delta_vmax", "d_delta_vmax", "mu_vmax", "variance_vmax")
_EXTENDED_FILES = SanityFiles("delta", "d_delta", "mu", "variance")
_DEFAULT_FILES = SanityFiles("log_transcription_quotients", "ltq_error_bars")
_DEFAULT_VMAX_FILES = SanityFiles("log_transcription_quotients_vmax", "ltq_error_bars_vmax")
_MIN_TOTAL_WEIGHT = 1e-300  # avoids 0 / 0 for a gene whose error bars are all infinite


def read_sanity(path: FilePath) -> AnnData:
    """Read the output directory of the original Sanity program, as input for :func:`sctrees.tl.bonsai`.

    Parameters
    ----------
    path
        The directory, preferably of a run made for Bonsai: with `--bonsai-output-mode`, with `-e 1` from version 2, or
        with `-max_v true` before that. Other runs give approximate error bars, and a warning.

    Returns
    -------
    Cells by genes, with the log transcription quotients in `X` and the slots of :func:`sctrees.pp.sanity`.
    The library sizes are NaN, since Sanity does not write them.

    Notes
    -----
    The first of these that the directory contains is read, as `.txt` or `.npy`:

    - `ltqs_measurement_approx` (`--bonsai-output-mode`, from version 3), with its error bars as written.
    - `delta_vmax` (`-e 1 -max_v true`, before version 2). The prior is divided out of it and of the following.
    - `log_transcription_quotients_vmax` (`-max_v true`). The genes' variances are estimated from the values.
    - `delta` (`-e 1` or `--bonsai-output-mode`). It is approximate before version 2.
    - `log_transcription_quotients` (no option), with estimated variances. It is approximate.

    Any run with `-v_m MARG` is approximate too. `ltqs_posterior` is not read; the original Bonsai refuses it as well.

    Examples
    --------
    >>> adata = sct.io.read_sanity("sanity_output")  # doctest: +SKIP
    >>> sct.tl.bonsai(adata)  # doctest: +SKIP
    """
    with report_read_errors(path) as directory:
        if (files := find_sanity_files(directory)) is None:
            raise InputError(f"it is not a directory with Sanity's output, such as {_DEFAULT_FILES.values}.txt.")
        table = _read_gene_table(directory, files.values)
        values = table.values
        n_genes, n_cells = values.shape
        error = _read_gene_table(directory, files.errors, values.shape).values
        has_valid_errors = (error > 0).all() and (files is _MEASUREMENT_FILES or np.isfinite(error).all())
        if not (np.isfinite(values).all() and has_valid_errors):
            raise InputError("some values are missing, or some error bars are not positive. The run did not finish.")
        if not files.means:
            mean = values.mean(axis=1, dtype=float)
            values -= mean[:, None]
            # The maximum-likelihood prior variance is the posterior mean square.
            variance = np.mean(values**2 + error**2, axis=1, dtype=float)
        else:
            mean = _read_gene_table(directory, files.means, (n_genes, 1)).values[:, 0].astype(float)
            variance = _read_gene_table(directory, files.variances, (n_genes, 1)).values[:, 0].astype(float)
        if files is _MEASUREMENT_FILES:
            _apply_prior(values, error, variance)
        if _is_variance_marginalized(directory, files):
            warn(
                f"The run of Sanity in {directory} marginalizes over each gene's prior variance, so the error bars "
                "that Bonsai derives are approximate. If you have the counts, pass them to `tl.bonsai` instead."
            )
        gene_names = _read_axis_names(directory, "geneID.txt", table.row_names, n_genes, "genes")
        # For Matrix Market input, Sanity labels each gene with its whole line of Cell Ranger's features.tsv.
        gene_fields = pd.concat([pd.Series(gene_names).str.split("\t", expand=True), table.annotations], axis=1)
        cell_names = _read_axis_names(directory, "cellID.txt", table.column_names, n_cells, "cells")
        snr = np.mean((values / error) ** 2, axis=1, dtype=float)
        log_fold_change = np.ascontiguousarray(values.T)
        adata = AnnData(
            log_fold_change + mean.astype(np.float32), pd.DataFrame(index=cell_names), build_var(gene_fields.fillna(""))
        )
        library_size = np.full(n_cells, np.nan)
        store_result(
            adata,
            "sanity",
            tool="sanity",
            params={"source": f"{files.values} of the original Sanity"},
            uns={"cells": digest_library_sizes(library_size)},
            obs={"sanity_library_size": library_size},
            var={"sanity_mean": mean, "sanity_variance": variance, "sanity_snr": snr},
            varm={"sanity_batch_variance": variance[:, None]},
            layers={"sanity": log_fold_change, "sanity_error": np.ascontiguousarray(error.T)},
        )
        report_shape(adata, directory, "genes")
    return adata


def find_sanity_files(directory: Path) -> SanityFiles | None:
    """Return the set of output files in `directory` that suits Bonsai best, or None if there is none."""
    candidates = (_MEASUREMENT_FILES, _VMAX_FILES, _DEFAULT_VMAX_FILES, _EXTENDED_FILES, _DEFAULT_FILES)
    return next((files for files in candidates if _find_array_file(directory, files.values)), None)


def _find_array_file(directory: Path, stem: str) -> Path | None:
    return find_file(directory, f"{stem}.npy", f"{stem}.txt")


def _read_gene_table(directory: Path, stem: str, expected_shape: tuple[int, ...] | None = None) -> Table:
    """Read a dense float32 table with one row for each gene."""
    if (path := _find_array_file(directory, stem)) is None:
        raise InputError(f"it lacks {stem}.txt, which Sanity writes with the other files. Copy the whole directory.")
    with report_read_errors(path):
        if path.suffix == ".npy":
            with convert_parse_errors("a numeric NumPy array", ValueError, TypeError):
                values = np.load(path).astype(np.float32, copy=False)
                values = values.reshape(len(values), -1)
            table = Table(values, None, None, "", pd.DataFrame())
        else:
            table = read_table(path, ".", float_dtype=np.float32)
        if not isinstance(table.values, np.ndarray):
            table.values = table.values.toarray().astype(np.float32)
        if expected_shape not in (None, table.values.shape):
            raise InputError(
                f"its shape is {table.values.shape}, not {expected_shape}. It is truncated, or belongs to another run."
            )
    return table


def _read_axis_names(
    directory: Path, file_name: str, names_in_table: pd.Index | None, length: int, axis_label: str
) -> pd.Index:
    """Return `names_in_table`, or else the names in `file_name`, or else the indices."""
    path = find_file(directory, file_name) if names_in_table is None else None
    return build_index(read_names(path, length, axis_label) if path else names_in_table, length)


def _apply_prior(values: Floats, error: Floats, variance: Floats) -> None:
    """Convert measurements and errors (n_genes, n_cells) in place to posterior log fold changes that sum to 0."""
    for gene, prior_variance in enumerate(variance):
        weight = prior_variance / (prior_variance + error[gene].astype(float) ** 2)
        values[gene] = weight * (values[gene] - weight @ values[gene] / max(weight.sum(), _MIN_TOTAL_WEIGHT))
        error[gene] = np.sqrt(prior_variance * (1 - weight))


def _is_variance_marginalized(directory: Path, files: SanityFiles) -> bool:
    """Return whether the run marginalized over the prior variance.

    Versions before 2 do not record their command, and always marginalize in delta.txt.
    """
    if files is _DEFAULT_FILES or (command_path := find_file(directory, "sanity_command.txt")) is None:
        return files in (_DEFAULT_FILES, _EXTENDED_FILES)
    with open_text(command_path) as file:
        return bool(re.search(r"\bMARG\b", file.read()))

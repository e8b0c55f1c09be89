"""Recognize what a matrix of non-integers holds, and reject the kinds that no method can use as they are."""

from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from sctrees._adata.inputs.count_recovery import find_units
from sctrees._adata.inputs.matrices import (
    find_embedding,
    format_slot_name,
    get_matrix,
    read_csr,
    read_embedding,
    select_evenly,
    split_rows,
    to_row_major,
)
from sctrees._base.errors import InputError, RawIntensitiesError
from sctrees._base.types import Bools, Ints

MAX_MARKER_COUNT = 100  # a matrix with more features is taken to contain genes, not cytometry markers
_MAX_LOG_VALUE = 20  # log2 of a million: no log-normalized or arcsinh-transformed value exceeds it
_MAX_UNLABELED_INTENSITY = 200  # the 99% quantile above which skewed markers from any source are raw intensities
_MAX_PANEL_COUNT = 2000  # the same for integers, which may be the counts of a small panel of genes
_MIN_EVENTS = 200  # fewer rows of large integers are pooled counts rather than cytometry
_MIN_SKEW_RATIO = 2.0  # of the upper to the lower tail of the values; 1 for a symmetric distribution
_CT_RANGE = (3, 45)  # cycles; qPCR runs stop at 45 at the latest
_MIN_CT_LIMIT = 24  # cycles; the lowest limit of detection in use
_TYPICAL_CT = (10, 20)  # cycles; nearly all of a single cell's values exceed the first, and most the second
_MIN_ROW_VALUES = 10  # fewer non-zero values can all be integers by chance
_SAMPLE_ROWS = 512


def validate_values(adata: AnnData, layer: str | None, columns: Ints | None = None, allow_linear: bool = False) -> None:
    """Raise unless `columns` of `X` or `layer` can be used as they are. Call it when the user has named no input.

    With `allow_linear`, normalized values need not be log-transformed.
    """
    stored = to_row_major(get_matrix(adata, layer))
    sample = validate_same_processing(stored, format_slot_name(layer))
    sample = sample if columns is None else sample[:, columns]
    name = f"adata.{format_slot_name(layer)}"
    override = "To use the values unchanged, name them with `layer=` or `use_rep='X'`."
    _validate_not_ct(sample, name, override)
    if allow_linear or not sample.nnz or not np.isfinite(sample.data).all():  # the reader reports the last two
        return
    if sample.shape[1] <= MAX_MARKER_COUNT:
        _validate_not_intensities(adata, sample, _MAX_UNLABELED_INTENSITY, name, override)
    elif sample.max() > _MAX_LOG_VALUE and _is_sampled_expression(sample):
        raise InputError(
            f"{name} holds normalized expression, such as TPM, that is not log-transformed. Run `scanpy.pp.log1p`, or "
            f"put the counts in layers['counts']. {override}"
        )


def validate_embedding_source(adata: AnnData) -> None:
    """Raise if `X` is unfit for a PCA. Call it when a stored embedding is used that the user has not named."""
    if adata.X is None or not adata.n_vars:
        return
    stored = get_matrix(adata, None)
    if _count_raw_rows(sample := read_row_sample(stored)):
        validate_same_processing(to_row_major(stored), "X")
    key = find_embedding(adata, "X_pca")
    if key and adata.n_vars <= MAX_MARKER_COUNT and np.abs(read_embedding(adata, key)).max() > _MAX_UNLABELED_INTENSITY:
        override = f"Then compute the PCA again. To use it as it is, pass `use_rep={key!r}`."
        _validate_not_intensities(adata, sample, _MAX_UNLABELED_INTENSITY, "adata.X", override)


def validate_integers_are_counts(adata: AnnData) -> None:
    """Raise if the integers in `X` are Ct values or cytometry intensities."""
    sample = read_row_sample(to_row_major(get_matrix(adata, None)))
    override = "If they are counts, put them in layers['counts']. To use them as points, pass `use_rep='X'`."
    _validate_not_ct(sample, "adata.X", override)
    if adata.n_vars <= MAX_MARKER_COUNT and (adata.n_obs >= _MIN_EVENTS or "fcs" in adata.uns):
        _validate_not_intensities(adata, sample, _MAX_PANEL_COUNT, "adata.X", override)


def validate_same_processing(stored: Any, slot_name: str) -> sparse.csr_array:
    """Raise if some rows hold raw counts and others transformed values. Return a sample of the rows."""
    if n_raw_rows := _count_raw_rows(stored):
        raise InputError(
            f"adata.{slot_name} mixes {n_raw_rows:,} cells of raw counts with cells of normalized values, as after "
            "`concat` of differently processed objects. Concatenate the raw counts, or normalize all cells alike."
        )
    return read_row_sample(stored)


def _count_raw_rows(stored: Any) -> int:
    """Return the number of rows of raw counts if other rows are transformed, and else 0. Fractions give an estimate."""
    n_integer_rows, sample = _separate_integer_rows(stored)
    if not sample.shape[0] or not np.isfinite(sample.data).all():
        return 0
    if not is_fractional_counts(sample):
        return n_integer_rows if n_integer_rows > 1 else 0
    if sample.shape[1] <= MAX_MARKER_COUNT:  # so few values can be logarithms of multiples by chance
        return 0
    is_logarithmic = _is_log_normalized(sample)
    return round(stored.shape[0] * np.mean(~is_logarithmic)) if is_logarithmic.sum() > 1 else 0


def _is_log_normalized(sample: sparse.csr_array) -> Bools:
    """Return the mask of the rows that are the `log1p` of several multiples of their lowest and most frequent value."""
    unit, _, lowest_count = find_units(sample.indptr, sample.data.clip(max=_MAX_LOG_VALUE), 1.0)
    frequencies = (np.unique(row, return_counts=True)[1] for row in np.split(sample.data, sample.indptr[1:-1]))
    has_singletons = [len(counts) > 3 and counts[0] > counts[1:].max() for counts in frequencies]
    return (unit > 0) & (lowest_count == 1) & has_singletons


def has_fractional_counts(stored: Any, is_gene: Bools) -> bool:
    """Return whether the columns `is_gene` hold counts that were corrected or estimated, as by SoupX or alevin."""
    genes = np.flatnonzero(is_gene)
    if not is_fractional_counts(read_row_sample(stored)[:, genes]):
        return False
    # Raw counts in most rows would otherwise hide log-normalized values in the others.
    sample = _separate_integer_rows(stored)[1][:, genes]
    return not sample.shape[0] or (is_fractional_counts(sample) and int(_is_log_normalized(sample).sum()) <= 1)


def is_fractional_counts(sample: sparse.csr_array) -> bool:
    """Return whether rows are on the scale of counts, and differ in their library sizes."""
    if not _is_sampled_expression(sample):
        return False
    totals = sample.sum(axis=1)
    is_normalized = len(totals) > 1 and np.ptp(np.quantile(totals, [0.1, 0.9])) < 0.01 * np.median(totals)
    # Corrections of shallow data leave most values at, or just below, their integer.
    is_near_integers = np.mean(np.ceil(sample.data) - sample.data < 0.25) > 0.75
    return not is_normalized and bool(sample.max() > _MAX_LOG_VALUE or is_near_integers)


def read_row_sample(stored: Any, n_rows: int = _SAMPLE_ROWS) -> sparse.csr_array:
    """Read at most `n_rows` evenly spaced rows, the same ones from memory and from a file."""
    return read_csr(stored, select_evenly(stored.shape[0], n_rows))


def _separate_integer_rows(stored: Any) -> tuple[int, sparse.csr_array]:
    """Return the number of rows that hold varied counts only, and a sample of the rows that hold fractions."""
    blocks = split_rows(stored.shape[0], stored)
    n_integer_rows = 0
    samples = []
    for rows in blocks:
        block = read_csr(stored, rows)
        has_fractions = abs(block - block.rint()).sum(axis=1) > 0
        integers = block[~has_fractions & ((block < 0).sum(axis=1) == 0)]  # clipped z-scores are no counts
        n_values = np.diff(integers.indptr)
        is_varied = integers.max(axis=1).toarray() * n_values > integers.sum(axis=1) if integers.shape[0] else False
        n_integer_rows += int(((n_values >= _MIN_ROW_VALUES) & is_varied).sum())
        samples.append(read_row_sample(block[has_fractions], _SAMPLE_ROWS // len(blocks) + 1))
    return n_integer_rows, sparse.vstack(samples, format="csr")


def _is_sampled_expression(sample: sparse.csr_array) -> bool:
    """Return whether values are non-negative with zeros, and higher in the genes that are detected more often.

    After `scanpy.pp.scale(zero_center=False)`, they are lower in those genes.
    """
    n_detected = np.bincount(sample.indices, minlength=sample.shape[1])
    is_detected = n_detected > 0
    has_zeros = n_detected.sum() < 0.99 * sample.shape[0] * is_detected.sum()
    if not has_zeros or not 0 <= sample.data.min() <= sample.data.max() < np.inf:
        return False
    n_detected = n_detected[is_detected]
    log_magnitude = np.log(sample.sum(axis=0)[is_detected] / n_detected)
    return bool((n_detected - n_detected.mean()) @ log_magnitude > 0)


def _validate_not_ct(sample: sparse.csr_array, name: str, override: str) -> None:
    """Raise if the values are cycle numbers: below a frequent value that means "not detected", or all late."""
    if not sample.nnz or sample.nnz < 0.99 * sample.shape[0] * sample.shape[1]:
        return
    values, frequencies = np.unique(sample.data, return_counts=True)
    limit = values[frequencies.argmax()]
    has_limit = limit >= _MIN_CT_LIMIT and frequencies.max() > 0.02 * sample.nnz and np.mean(sample.data > limit) < 0.02
    detected = sample.data[sample.data < limit if has_limit else np.isfinite(sample.data)]
    if not len(detected):
        return
    low, median, high = np.quantile(detected, [0.01, 0.5, 0.99], method="nearest")
    is_late = low >= _TYPICAL_CT[0] and median >= _TYPICAL_CT[1] and (detected % 1 > 0).any()
    if (
        _CT_RANGE[0] <= low
        and high <= _CT_RANGE[1]
        and (has_limit or (is_late and sample.shape[1] <= MAX_MARKER_COUNT))
    ):
        undetected = f" and {limit:g} means not detected" if has_limit else ""
        cycles = min(limit, _CT_RANGE[1]) if has_limit else np.ceil(high)
        raise InputError(
            f"{name} holds raw qPCR Ct values, in which a lower value means more expression{undetected}. "
            f"Convert them, as with `numpy.fmax({cycles:g} - X, 0)`. {override}"
        )


def _validate_not_intensities(adata: AnnData, sample: sparse.csr_array, limit: float, name: str, override: str) -> None:
    """Raise if events from an FCS file exceed any transformed value, or if others are skewed and exceed `limit`."""
    bottom, median, top = np.quantile(sample.toarray(), [0.01, 0.5, 0.99])
    is_skewed = top - median > _MIN_SKEW_RATIO * (median - bottom)
    if ("fcs" in adata.uns and top > _MAX_LOG_VALUE) or (is_skewed and top > limit):
        raise RawIntensitiesError(
            f"The values in {name} reach {top:,.0f} and look like raw intensities. Run `sctrees.pp.arcsinh` first, or "
            f"for expression `scanpy.pp.log1p`. {override}"
        )

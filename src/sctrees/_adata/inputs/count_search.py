"""Find the slot of an AnnData that holds UMI counts, as they are or normalized."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.count_recovery import find_units, infer_library_sizes
from sctrees._adata.inputs.counts import Counts, recover_counts
from sctrees._adata.inputs.genes import find_restored_genes, get_raw_names, is_expression, match_names
from sctrees._adata.inputs.matrices import (
    format_slot_name,
    get_matrix,
    get_raw_matrix,
    read_csr,
    select_evenly,
    split_rows,
    to_row_major,
)
from sctrees._adata.inputs.validation import load_annotations
from sctrees._adata.inputs.values import (
    MAX_MARKER_COUNT,
    has_fractional_counts,
    validate_same_processing,
)
from sctrees._base.errors import InputError
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Bools, Floats

MAX_COUNT = 2**28  # leaves headroom for sums of counts in int32
_PROBE_ROWS = slice(0, 32)  # tested first, so that most other matrices are rejected without a full pass
_TOTAL_TOLERANCE = 0.02  # relative; two slots whose cell totals agree within it contain the same counts
_MIN_AGREEING_FRACTION = 0.99  # of those totals; the unit of a cell with very few counts can be a multiple
_SAMPLE_CELLS = 1024  # in which two slots are compared


def require_counts(adata: AnnData, layer: str | None, workers: Workers) -> Counts:
    """Return the result of `find_counts`, or raise an `InputError` that explains why there is none."""
    if (counts := find_counts(adata, layer, workers)) is not None:
        return counts
    stored = to_row_major(get_matrix(adata, layer))
    for rows in split_rows(adata.n_obs, stored):
        block = read_csr(stored, rows).tocoo()
        if len(invalid_rows := block.row[~np.isfinite(block.data)]):
            raise InputError(
                f"adata.{format_slot_name(layer)} holds NaN or infinite values, the first in row "
                f"{rows.start + invalid_rows[0]}. Remove those cells or features."
            )
    validate_same_processing(stored, format_slot_name(layer))
    slots = "layers['counts'], X or raw" if layer is None else format_slot_name(layer)
    raise InputError(
        f"This needs UMI counts, but the values in {slots} are neither integers nor normalized counts that can be "
        "recovered. Name the layer that contains the counts with `layer=`."
    )


def find_counts(adata: AnnData, layer: str | None, workers: Workers) -> Counts | None:
    """Return the result of `find_stored_counts`, as molecules if those are read counts without UMIs."""
    counts = _find_all_counts(adata, layer, workers)
    return counts and _drop_removed_genes(adata, layer, counts.correct_amplification())


def find_stored_counts(adata: AnnData, layer: str | None, workers: Workers) -> Counts | None:
    """Find raw or recoverable counts in `layer`; by default in `layers["counts"]`, `X` or `raw`.

    Whichever slot has them, the genes are those of `var`, and by default also those of `find_restored_genes`.
    """
    counts = _find_all_counts(adata, layer, workers)
    return counts and _drop_removed_genes(adata, layer, counts)


def _drop_removed_genes(adata: AnnData, layer: str | None, counts: Counts) -> Counts:
    is_kept = counts.var_index != NULL
    if counts.slot == "raw" and layer is None and (is_restored := find_restored_genes(adata)) is not None:
        is_kept |= is_restored[counts.genes]
    return counts.take_genes(is_kept)


def _find_all_counts(adata: AnnData, layer: str | None, workers: Workers) -> Counts | None:
    if not adata.n_obs or not adata.n_vars:
        raise InputError(f"adata is empty: it has {adata.n_obs} cells and {adata.n_vars} features.")
    load_annotations(adata)
    slots = list(_iterate_slots(adata, layer))
    readers = (_read_unnormalized, _read_normalized)
    candidates = (read(adata, slot, workers) for read in readers for slot in slots)
    usable = (counts for counts in candidates if counts and (layer is not None or not _lacks_cells(adata, counts)))
    if (counts := next(usable, None)) is None:
        return None
    restores_genes = layer is None and find_restored_genes(adata) is not None
    if counts.slot != "raw" and (complete := _find_complete_counts(adata, counts, restores_genes, workers)):
        if restores_genes and complete.slot == "raw":
            counts = complete
        else:
            library_size = np.zeros(adata.n_obs)
            for source in (counts, complete):
                library_size[source.cells] = source.library_size
            counts = replace(counts, cells=np.flatnonzero(library_size), library_size=library_size[library_size > 0])
    return counts


def _lacks_cells(adata: AnnData, counts: Counts) -> bool:
    """Return whether a layer is empty in cells that differ in `X`, as after an outer `concat` of objects without it."""
    empty = np.setdiff1d(np.arange(adata.n_obs), counts.cells)[:_SAMPLE_CELLS]
    if counts.slot != format_slot_name("counts") or adata.X is None or len(empty) < 2:
        return False
    values = read_csr(get_matrix(adata, None), empty)[:, is_expression(cast(pd.DataFrame, adata.var))]
    return bool((values[1:] - values[:-1]).count_nonzero())


def compute_library_sizes(stored: Any, var: pd.DataFrame) -> Floats | None:
    """Return each cell's total over the expression features, or None unless the stored values are raw counts."""
    stored = to_row_major(stored)
    is_gene = is_expression(var)
    totals = _sum_if_counts(stored, is_gene, Workers(1))
    if totals is None and len(var) > MAX_MARKER_COUNT and has_fractional_counts(stored, is_gene):
        return _sum_if_counts(stored, is_gene, Workers(1), allow_fractions=True)
    return totals


class _Slot(NamedTuple):
    """A matrix that may contain counts."""

    name: str
    stored: Any
    var: pd.DataFrame
    is_layer: bool = False


def _iterate_slots(adata: AnnData, layer: str | None) -> Iterator[_Slot]:
    var = cast(pd.DataFrame, adata.var)
    if layer is not None or "counts" in adata.layers:
        name = "counts" if layer is None else layer
        yield _Slot(format_slot_name(name), to_row_major(get_matrix(adata, name)), var, is_layer=True)
    if layer is None and adata.X is not None:
        yield _Slot("X", to_row_major(get_matrix(adata, None)), var)
    if layer is None and adata.raw is not None:
        yield _Slot("raw", to_row_major(get_raw_matrix(adata)), adata.raw.var.set_axis(get_raw_names(adata)))


def _read_unnormalized(adata: AnnData, slot: _Slot, workers: Workers) -> Counts | None:
    """Return the counts in `slot`, if it has integers or fractional counts."""
    is_gene = is_expression(slot.var)
    if (totals := _sum_if_counts(slot.stored, is_gene, workers)) is not None:
        return _build_counts(adata, slot, totals)
    has_genes = len(slot.var) > MAX_MARKER_COUNT or slot.name == format_slot_name("counts")
    if not has_genes or not has_fractional_counts(slot.stored, is_gene) or _infer_normalization(adata, slot, workers):
        return None
    totals = _sum_if_counts(slot.stored, is_gene, workers, allow_fractions=True)
    return None if totals is None else _build_counts(adata, slot, totals, is_fractional=True)


def _read_normalized(adata: AnnData, slot: _Slot, workers: Workers) -> Counts | None:
    """Return the counts that can be recovered from `slot`."""
    if (normalization := _infer_normalization(adata, slot, workers)) is None:
        return None
    library_size = normalization.infer_library_sizes() if is_expression(slot.var).all() else normalization.total
    return _build_counts(adata, slot, library_size, normalization.unit, normalization.log_factor)


def _find_complete_counts(adata: AnnData, counts: Counts, prefer_raw: bool, workers: Workers) -> Counts | None:
    """Find the same counts in another slot that knows more genes: `raw` has them, or `X` was normalized with them."""
    is_raw_layer = counts.slot != "X" and counts.unit is None
    slots = [
        slot
        for slot in _iterate_slots(adata, None)
        if (slot.name == "X" and is_raw_layer) or (slot.name == "raw" and len(slot.var) > adata.n_vars)
    ]
    rows = select_evenly(adata.n_obs, _SAMPLE_CELLS)
    for slot in reversed(slots) if prefer_raw else slots:
        other = _read_unnormalized(adata, slot, workers) if slot.name == "raw" else None
        other = other or _read_normalized(adata, slot, workers)
        if other is not None:
            totals, other_totals = (c.read_sample(rows) @ (c.var_index != NULL).astype(float) for c in (counts, other))
            if np.isclose(other_totals, totals, rtol=_TOTAL_TOLERANCE).mean() >= _MIN_AGREEING_FRACTION:
                return other
    return None


def _is_finite_and_nonnegative(values: Floats) -> bool:
    return bool(values.min(initial=0) >= 0 and values.max(initial=0) < np.inf)


def _sum_if_counts(stored: Any, is_gene: Bools, workers: Workers, allow_fractions: bool = False) -> Floats | None:
    """Return each row's sum over the columns `is_gene`, or None unless all values are non-negative integers.

    With `allow_fractions`, other non-negative values are rounded.
    """

    def sum_block(rows: slice) -> Floats | None:
        block = read_csr(stored, rows)
        values = block.data
        if not _is_finite_and_nonnegative(values):
            return None
        if allow_fractions:
            block = block.rint()
        elif values.dtype.kind == "f" and (values != np.rint(values)).any():
            return None
        if float(values.max(initial=0)) > MAX_COUNT:
            raise InputError(f"Found a count of {values.max():.3g}; the limit is {MAX_COUNT:,}.")
        return block @ is_gene.astype(float)

    if sum_block(_PROBE_ROWS) is None:
        return None
    blocks = split_rows(stored.shape[0], stored)
    totals = [total for total in workers.map(sum_block, blocks, "Checking counts") if total is not None]
    return np.concatenate(totals) if len(totals) == len(blocks) else None


class _Normalization(NamedTuple):
    """How counts were normalized. The arrays have the shape (n_obs,)."""

    unit: Floats
    relative_error: Floats  # of `unit`
    total: Floats  # the recovered counts of the expression features
    log_factor: float | None

    def infer_library_sizes(self) -> Floats:
        sizes = self.total.copy()
        nonempty = self.total > 0
        sizes[nonempty] = infer_library_sizes(self.total[nonempty], self.unit[nonempty], self.relative_error[nonempty])
        return sizes


def _infer_normalization(adata: AnnData, slot: _Slot, workers: Workers) -> _Normalization | None:
    """Return None unless `slot` contains normalized counts."""
    is_gene = is_expression(slot.var).astype(float)

    def analyze_block(log_factor: float | None, rows: slice) -> Floats:
        block = read_csr(slot.stored, rows)
        if not _is_finite_and_nonnegative(block.data):
            return np.full((4, block.shape[0]), np.nan)
        unit, error, lowest_count = find_units(block.indptr, block.data, log_factor)
        block.data = recover_counts(block, unit, log_factor)
        lowest_count = np.where(np.diff(block.indptr) > 2, lowest_count, 0)
        return np.array([unit, error, block @ is_gene, lowest_count])

    base = adata.uns.get("log1p", {}).get("base")
    for log_factor in dict.fromkeys((np.log(base) if base else 1.0, None, np.log(2))):
        if not (analyze_block(log_factor, _PROBE_ROWS)[0] > 0).all():
            continue
        blocks = split_rows(slot.stored.shape[0], slot.stored)
        results = workers.map(partial(analyze_block, log_factor), blocks, "Recovering counts")
        unit, error, total, lowest_count = np.hstack(list(results))
        # Any one or two values have a common unit; real cells have several genes, some with a count of 1.
        if (unit > 0).all() and (lowest_count == 1).sum() > (total > 0).sum() / 2 and total.max() < MAX_COUNT:
            return _Normalization(unit, error, total, log_factor)
    return None


def _build_counts(
    adata: AnnData,
    slot: _Slot,
    library_size: Floats,
    unit: Floats | None = None,
    log_factor: float | None = None,
    is_fractional: bool = False,
) -> Counts:
    cells = np.flatnonzero(library_size > 0)
    names = slot.var.index
    var_index = match_names(adata.var_names, names)
    columns = np.arange(len(names))
    features = Counts(
        slot.name, slot.stored, unit, log_factor, cells, columns, names, var_index, library_size[cells], is_fractional
    )
    is_gene = is_expression(slot.var)
    is_protein = ~is_gene & (var_index != NULL)
    return replace(features.take_genes(is_gene), proteins=features.take_genes(is_protein) if is_protein.any() else None)

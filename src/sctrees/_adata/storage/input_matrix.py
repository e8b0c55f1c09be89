"""Record the matrix that a result was computed from, and detect whether it still holds the same measurements.

Only a sample of the cells is read, so the cost does not grow with their number.
"""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.count_search import find_stored_counts
from sctrees._adata.inputs.genes import get_raw_names
from sctrees._adata.inputs.matrices import get_matrix, get_raw_matrix, read_csr, select_evenly
from sctrees._adata.storage.fingerprints import (
    Fingerprint,
    IdentifiedMatrix,
    InputMatrix,
    build_fingerprint,
    find_changed_cells,
    find_sampled_columns,
    read_gene_ids,
    read_raw_ids,
    read_var_ids,
)
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Ints

_MAX_CELLS = 1024  # a change to 0.5% of the cells reaches one of them with a probability of 99%
_MIN_TRANSFORMED_FRACTION = 0.9  # of the cells; a change to fewer is an edit


def compute_input_fingerprint(adata: AnnData, source: InputMatrix) -> Fingerprint | None:
    """Return the fingerprint of `source` in a sample of the cells, or None if adata has no such matrix."""
    rows = select_evenly(adata.n_obs, _MAX_CELLS)
    if (matrix := _read_counts(adata, None, source, rows)) is None:
        source = source._replace(reads_counts=False)
        matrix = _read_values(adata, None, source, rows)
    if matrix is None:
        return None
    fingerprint = build_fingerprint(adata, matrix, Workers(1), source)
    fingerprint.checksums[np.isin(np.arange(adata.n_obs), rows, invert=True)] = np.nan
    return fingerprint


def has_changed_matrix(adata: AnnData, key: str, fingerprint: Fingerprint, *, is_exact: bool = False) -> bool:
    """Return whether the matrix of the result `key` contradicts its `fingerprint`. One that was deleted does not.

    Counts must be equal if they can be found or recovered. Other values may have been transformed, unless `is_exact`.
    """
    source = fingerprint.source
    recorded = np.flatnonzero(~np.isnan(fingerprint.checksums[:, 0]))
    if source is None or not len(recorded):
        return False
    rows = recorded[select_evenly(len(recorded), _MAX_CELLS)]
    is_sampled = np.isin(np.arange(adata.n_obs), rows)
    fingerprint = fingerprint._replace(checksums=np.where(is_sampled[:, None], fingerprint.checksums, np.nan))
    if counts := _read_counts(adata, key, source, rows):
        return bool(find_changed_cells(fingerprint, counts, Workers(1)).any())
    if (values := _read_values(adata, key, source, rows)) is None:
        return False
    is_changed = find_changed_cells(fingerprint, values, Workers(1))
    if not is_changed.any() or is_exact or source.is_exact:
        return bool(is_changed.any())
    columns = find_sampled_columns(fingerprint, values)[rows]
    has_value = columns != NULL
    if is_changed.sum() < _MIN_TRANSFORMED_FRACTION * has_value.sum():
        return True
    sampled = values.read(slice(None))[has_value][:, columns[has_value]].toarray()
    return has_value.any() and not _is_transformation(sampled, fingerprint.checksums[rows[has_value], 3] == 1)


def _is_transformation(values: Any, was_above_mean: Any) -> bool:
    """Return whether the cells keep their side of a feature's mean, as after normalization, scaling or imputation.

    Column i of the square `values` is the feature that was sampled in cell i, so the diagonal holds the cells' own
    values, and the rest gives the agreement by chance. Cohen's kappa must be significant, or compatible with 0.5.
    """
    agrees = (values > values.mean(axis=0)) == was_above_mean
    chance = agrees.mean()
    error = np.sqrt(chance * (1 - chance) / len(values))
    return bool(agrees.diagonal().mean() - chance >= min(3 * error, (1 - chance) / 2 - 2 * error))


def _get_stored(adata: AnnData, source: InputMatrix) -> Any:
    """Return the matrix that `source` names, or None if it is absent or has no features."""
    if source.use_raw:
        return None if adata.raw is None else get_raw_matrix(adata)
    is_present = adata.X is not None if source.layer is None else source.layer in adata.layers
    return get_matrix(adata, source.layer) if is_present and adata.n_vars else None


def _read_values(adata: AnnData, key: str | None, source: InputMatrix, rows: Ints) -> IdentifiedMatrix | None:
    if (stored := _get_stored(adata, source)) is None:
        return None
    values = read_csr(stored, rows).astype(np.float32)
    np.nan_to_num(values.data, copy=False, nan=3, posinf=np.inf, neginf=-np.inf)  # the two codes of a missing call
    ids = (read_raw_ids if source.use_raw else read_var_ids)(adata, key)
    return IdentifiedMatrix(values.__getitem__, [slice(None)], rows, ids)


def _read_counts(adata: AnnData, key: str | None, source: InputMatrix, rows: Ints) -> IdentifiedMatrix | None:
    """Return the counts of `rows`, if `source` reads counts and `find_counts` would find them."""
    is_named = source.layer is not None or source.use_raw
    if not source.reads_counts or not adata.n_vars or (is_named and _get_stored(adata, source) is None):
        return None

    def read_slot(slot: InputMatrix) -> Any:
        return None if (stored := _get_stored(adata, slot)) is None else read_csr(stored, rows)

    raw = None
    if adata.raw is not None:
        raw = {"X": read_slot(InputMatrix(use_raw=True)), "var": adata.raw.var.set_axis(get_raw_names(adata))}
    layer = source.layer or "counts"
    layers = {layer: read_slot(InputMatrix(layer))} if layer in adata.layers else {}
    slots = {"X": read_slot(InputMatrix()), "var": adata.var, "layers": layers, "raw": raw}
    obs = pd.DataFrame(index=rows.astype(str))
    sample = AnnData(obs=obs, uns={"log1p": adata.uns.get("log1p", {})}, **(raw if raw and source.use_raw else slots))
    if (counts := find_stored_counts(sample, source.layer, Workers(1))) is None or not len(counts.cells):
        return None
    ids = read_raw_ids(adata, key)[counts.genes] if source.use_raw else read_gene_ids(adata, key, counts)
    return IdentifiedMatrix(counts.read_block, counts.blocks, rows[counts.cells], ids, counts.unit is not None)

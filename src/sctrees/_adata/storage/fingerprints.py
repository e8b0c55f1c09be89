"""Fingerprints of the matrix that a result was computed from. They follow the cells and features through any edit.

`obsm["<key>_checksums"]` has a row for each cell: a checksum of all its values, the feature and bits of one of its
non-zero values, and whether that exceeds the feature's mean. The checksum is compared while all features remain, and
the single value after some were dropped. A cell that was not recorded has NaN.
`varm["<key>_feature_ids"]` identifies each feature by a hash of its original name, and `uns[key]["feature_ids"]` lists
those that the checksums cover. All are below 2**52, so that they survive the conversion to floats by an outer `concat`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from sctrees._adata.inputs.counts import Counts
from sctrees._adata.inputs.genes import get_raw_names, match_names, number_occurrences
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Bools, Floats, Ints

_DROPPED_BITS = np.uint64(12)  # float64 represents the remaining 52 bits exactly
_MAX_MISRECOVERED_FRACTION = 0.01  # of cells; among few genes, a cell's counts can have a common factor


class InputMatrix(NamedTuple):
    """The matrix that a tool reads, for `store_result`."""

    layer: str | None = None
    reads_counts: bool = False  # the counts that `find_counts` finds, if there are any, and not the stored values
    use_raw: bool = False
    is_exact: bool = False  # a transformation of the values is a change too


class IdentifiedMatrix(NamedTuple):
    """A matrix that is read in blocks of cells, with an identifier for each column."""

    read: Callable[[slice], sparse.csr_array]  # takes a slice of `cells`
    blocks: list[slice]
    cells: Ints  # rows of adata; the others are zero
    feature_ids: Ints
    is_recovered: bool = False  # from normalized values


class Fingerprint(NamedTuple):
    """What `store_result` records of a matrix."""

    checksums: Floats  # (n_obs, 4)
    feature_ids: Ints  # of the columns of the matrix
    var_ids: Ints  # (n_vars,)
    source: InputMatrix | None  # None for an embedding

    def build_slots(self, key: str) -> dict[str, dict[str, Any]]:
        """Return the entries of `uns[key]`, `obsm` and `varm`."""
        fields = {name: value for name, value in (self.source or InputMatrix())._asdict().items() if value is not None}
        return {
            "uns": {"feature_ids": self.feature_ids} | ({} if self.source is None else {"input_matrix": fields}),
            "obsm": {f"{key}_checksums": self.checksums},
            "varm": {f"{key}_feature_ids": self.var_ids[:, None]},
        }


def hash_names(names: pd.Index) -> Ints:
    """Return an identifier for each of `names`. Repeated names get distinct ones."""
    names = pd.Index(names, dtype=object)
    hashes = pd.util.hash_array(names.to_numpy(), categorize=False)
    if names.has_duplicates:
        hashes += pd.util.hash_array(number_occurrences(names).get_level_values(1).to_numpy(np.uint64))  # 0 for 0
    return (hashes >> _DROPPED_BITS).astype(np.int64)


def read_var_ids(adata: AnnData, key: str | None) -> Ints:
    """Return the identifiers of the features of `var` in the result `key`, or else those of their present names."""
    return _read_ids(adata.varm, key, adata.var_names)


def read_raw_ids(adata: AnnData, key: str | None) -> Ints:
    """Return the identifiers of the features of `raw`, like `read_var_ids`."""
    assert adata.raw is not None
    names = get_raw_names(adata)
    var_index = match_names(adata.var_names, names)
    return np.where(var_index == NULL, _read_ids(adata.raw.varm, key, names), read_var_ids(adata, key)[var_index])


def read_gene_ids(adata: AnnData, key: str | None, counts: Counts) -> Ints:
    """Return the identifiers of the genes of `counts`, like `read_var_ids`."""
    if (counts.var_index == NULL).any():
        return read_raw_ids(adata, key)[counts.genes]
    return read_var_ids(adata, key)[counts.var_index]


def _read_ids(varm: Any, key: str | None, names: pd.Index) -> Ints:
    if key is None or f"{key}_feature_ids" not in varm:
        return hash_names(names)
    return np.nan_to_num(np.asarray(varm[f"{key}_feature_ids"])[:, 0], nan=NULL).astype(np.int64)


def read_fingerprint(adata: AnnData, key: str) -> Fingerprint | None:
    """Return the fingerprint of the result `key`, or None if it has none, as in format 1."""
    if f"{key}_checksums" not in adata.obsm or "feature_ids" not in (entry := adata.uns.get(key, {})):
        return None
    checksums = np.asarray(adata.obsm[f"{key}_checksums"], float)
    source = InputMatrix(**entry["input_matrix"]) if "input_matrix" in entry else None
    return Fingerprint(checksums, np.asarray(entry["feature_ids"]), read_var_ids(adata, key), source)


def build_fingerprint(
    adata: AnnData, matrix: IdentifiedMatrix, workers: Workers, source: InputMatrix | None
) -> Fingerprint:
    """Compute the fingerprint of `matrix`, whose identifiers are those of the present names."""
    weights = _compute_weights(matrix.feature_ids)

    def summarize_block(block: slice) -> tuple[Floats, Floats]:
        """Return each cell's checksum and its sampled column, bits and value; and the sum of each column."""
        values = matrix.read(block)
        bits = _convert_to_bits(values)
        checksum = (bits @ weights) >> _DROPPED_BITS
        rows = np.flatnonzero(n_values := np.diff(bits.indptr))
        position = bits.indptr[rows] + checksum[rows].astype(np.int64) % n_values[rows]  # pseudorandom
        summary = np.c_[checksum, np.tile([NULL, 0.0, 0.0], (len(checksum), 1))]
        summary[rows, 1:] = np.c_[bits.indices[position], bits.data[position], values.data[position]]
        return summary, np.ones(len(checksum), np.float32) @ values

    summaries, sums = zip(*workers.map(summarize_block, matrix.blocks), strict=True)
    checksum, column, bits, value = np.vstack(summaries).T
    columns = column.astype(int)
    is_above_mean = value * len(value) > np.sum(sums, axis=0)[columns]
    checksums = np.zeros((adata.n_obs, 4))
    checksums[matrix.cells] = np.c_[checksum, np.r_[matrix.feature_ids, 0][columns], bits, is_above_mean]
    return Fingerprint(checksums, matrix.feature_ids, read_var_ids(adata, None), source)


def find_sampled_columns(fingerprint: Fingerprint, matrix: IdentifiedMatrix) -> Ints:
    """Return the column of `matrix` in which each cell's single value was recorded, or `NULL`."""
    ids = pd.Index(matrix.feature_ids)
    columns = np.flatnonzero(~ids.duplicated())
    return np.r_[columns, NULL][ids[columns].get_indexer(pd.Index(fingerprint.checksums[:, 1]))]


def find_changed_cells(fingerprint: Fingerprint, matrix: IdentifiedMatrix, workers: Workers) -> Bools:
    """Return the mask of the cells whose values in `matrix` differ from those that `fingerprint` records."""
    ids = pd.Index(matrix.feature_ids)
    columns = np.flatnonzero(ids.isin(fingerprint.feature_ids) & ~ids.duplicated())
    if has_all_features := len(columns) == len(fingerprint.feature_ids):
        weights = np.zeros(len(ids), np.uint64)
        weights[columns] = _compute_weights(matrix.feature_ids[columns])
        expected = fingerprint.checksums[:, 0]

        def summarize_block(block: slice) -> Any:
            return (_convert_to_bits(matrix.read(block)) @ weights) >> _DROPPED_BITS
    else:
        sampled_column = find_sampled_columns(fingerprint, matrix)
        expected = np.where(sampled_column == NULL, np.nan, fingerprint.checksums[:, 2])

        def summarize_block(block: slice) -> Any:
            bits = _convert_to_bits(matrix.read(block))
            return bits[np.arange(bits.shape[0]), sampled_column[matrix.cells[block]]]

    actual = np.zeros(len(expected))
    actual[matrix.cells] = np.concatenate([[], *workers.map(summarize_block, matrix.blocks)])
    is_changed = (actual != expected) & ~np.isnan(expected)
    is_misrecovered = is_changed.sum() <= _MAX_MISRECOVERED_FRACTION * len(matrix.cells)
    return is_changed & (has_all_features or not matrix.is_recovered or not is_misrecovered)


def _compute_weights(feature_ids: Ints) -> Any:
    return pd.util.hash_array(feature_ids.astype(np.uint64)) | np.uint64(1)


def _convert_to_bits(values: sparse.csr_array) -> sparse.csr_array:
    """Return the bits of the values as float32, in uint64. Their weighted sum wraps, so it is exact in any order."""
    bits = values.data.astype(np.float32, copy=False).view(np.uint32).astype(np.uint64)
    return sparse.csr_array((bits, values.indices, values.indptr), shape=values.shape)

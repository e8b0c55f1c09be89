"""Select the slot of an AnnData that Bonsai reads. No model is fitted here."""

import hashlib
from dataclasses import dataclass, replace
from typing import Literal, cast

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from sctrees._adata.inputs.annotations import BatchKey
from sctrees._adata.inputs.count_search import find_counts
from sctrees._adata.inputs.counts import Counts
from sctrees._adata.inputs.genes import is_expression
from sctrees._adata.inputs.matrices import (
    find_embedding,
    format_slot_name,
    get_matrix,
    read_csr,
    read_embedding,
    split_rows,
    to_row_major,
)
from sctrees._adata.inputs.selection import find_unique_indices
from sctrees._adata.inputs.validation import require_cells
from sctrees._adata.inputs.values import (
    validate_embedding_source,
    validate_integers_are_counts,
    validate_values,
)
from sctrees._adata.storage.fingerprints import (
    Fingerprint,
    IdentifiedMatrix,
    InputMatrix,
    build_fingerprint,
    find_changed_cells,
    read_fingerprint,
    read_gene_ids,
    read_var_ids,
)
from sctrees._adata.storage.migrations import Entry
from sctrees._adata.storage.provenance import find_changed_input
from sctrees._adata.storage.results import find_entry
from sctrees._base.errors import InputError
from sctrees._base.log import logger
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Bools, Floats, Ints

type InputKind = Literal["counts", "sanity", "values", "embedding"]
type FeatureKind = Literal["counts", "values", "embedding"]


@dataclass(frozen=True)
class InputOptions:
    """The arguments of `tl.bonsai` that determine its input."""

    layer: str | None = None
    error_layer: str | None = None
    use_rep: str | None = None
    batch_key: BatchKey = None
    mask: Bools | None = None  # over adata.var
    prefer_counts: bool = False  # to a stored result of Sanity, whose `batch_key` is then not inherited

    @property
    def names_slot(self) -> bool:
        """Whether the input is named, rather than left to `select_source`."""
        return bool(self.layer or self.error_layer or self.use_rep)


@dataclass(frozen=True)
class Source:
    """The input that `select_source` chose."""

    kind: InputKind
    batch_key: BatchKey
    layer: str | None = None  # of values, or the key of Sanity's result
    error_layer: str | None = None
    use_rep: str | None = None  # selects the same points again, whatever is later added to adata
    counts: Counts | None = None  # set if and only if `kind` is "counts"

    @property
    def feature_kind(self) -> FeatureKind:
        """The kind of the features. A result of Sanity is equivalent to the counts that it was fitted to."""
        return "counts" if self.kind == "sanity" else self.kind

    @property
    def description(self) -> str:
        """The input in words, for messages only."""
        slot = format_slot_name(self.layer)
        if self.counts is not None:
            return self.counts.description
        if self.kind == "sanity":
            return f"result of Sanity in {slot}"
        if self.kind == "embedding":
            return f"points in obsm[{self.use_rep!r}], without error bars"
        if self.error_layer is None:
            return f"points in {slot}, without error bars"
        return f"means in {slot} with error bars in {format_slot_name(self.error_layer)}"


def select_source(adata: AnnData, options: InputOptions, workers: Workers) -> Source:
    """Select what `options` names; by default Sanity's result, counts, recovered counts, `X_pca` or `X`."""
    require_cells(adata.n_obs, 2, "Bonsai")
    layer = options.layer
    if options.use_rep is not None:
        if layer or options.error_layer or (options.use_rep != "X" and options.mask is not None):
            raise InputError("`use_rep` cannot be combined with `layer`, `error_layer` or `mask_var`.")
        return Source("values" if options.use_rep == "X" else "embedding", options.batch_key, use_rep=options.use_rep)
    if layer is not None and options.error_layer in (None, f"{layer}_error") and (entry := _find_sanity(adata, layer)):
        source = Source("sanity", entry["params"].get("batch_key"), layer)
        if options.batch_key not in (None, source.batch_key):
            raise InputError(
                f"The {source.description} was not fitted with `batch_key={options.batch_key!r}`. "
                "Run `pp.sanity` with it."
            )
        return source
    if options.error_layer is not None:
        return Source("values", options.batch_key, layer, options.error_layer)

    batch_key = resolve_batch_key(adata, options)
    sanity = _find_sanity(adata, "sanity") if layer is None else None
    if sanity is not None and sanity["params"].get("batch_key") != batch_key:
        sanity = None
    counts = find_source_counts(adata, layer, workers)
    if sanity is not None and counts is None:  # even if fitted to other cells, better than points without error bars
        return Source("sanity", batch_key, "sanity")
    if counts is not None:
        source = Source("counts", batch_key, counts=counts)
        if sanity is not None and not options.prefer_counts and _has_same_cells(adata, sanity):
            fingerprint = read_fingerprint(adata, "sanity")
            has_new_counts = fingerprint and count_changed_cells(adata, "sanity", fingerprint, source, workers)
            if not has_new_counts and not find_changed_input(adata, "sanity", sanity):
                return Source("sanity", batch_key, "sanity")
            logger.info("the counts or batches have changed since `pp.sanity`, so its result is not used")
        if counts.slot == "X" and counts.unit is None and not options.prefer_counts:
            validate_integers_are_counts(adata)
        return source
    if layer is not None:
        return Source("values", options.batch_key, layer)
    if options.mask is None and (pca_key := find_embedding(adata, "X_pca")):
        validate_embedding_source(adata)
        return Source("embedding", options.batch_key, use_rep=pca_key)
    mask = is_expression(cast(pd.DataFrame, adata.var)) if options.mask is None else options.mask
    validate_values(adata, None, np.flatnonzero(mask))
    return Source("values", options.batch_key, use_rep="X")


def compute_fingerprint(adata: AnnData, source: Source, var_index: Ints, workers: Workers) -> Fingerprint | None:
    """Return the fingerprint of `source`, for `store_result`. Of values, it covers the features `var_index`."""
    if (primary := _find_primary_source(adata, source, workers)) is None:
        return None
    matrix = None if primary.kind == "embedding" else InputMatrix(primary.layer)
    if primary.counts is not None:
        layers = {format_slot_name(name): name for name in adata.layers if name != "counts"}
        matrix = InputMatrix(layers.get(primary.counts.slot), reads_counts=True)
    return build_fingerprint(adata, _identify_matrix(adata, None, primary, var_index), workers, matrix)


def count_changed_cells(adata: AnnData, key: str, fingerprint: Fingerprint, source: Source, workers: Workers) -> int:
    """Return the number of cells whose values in `source` differ from the `fingerprint` of the result `key`."""
    if (primary := _find_primary_source(adata, source, workers)) is None:
        return 0
    matrix = _identify_matrix(adata, key, primary, np.arange(adata.n_vars))
    return int(find_changed_cells(fingerprint, matrix, workers).sum())


def restore_gene_order(adata: AnnData, key: str, source: Source) -> Source:
    """Return `source` with its counts in the order that the result `key` read them, so that a seed means the same."""
    if source.counts is None or (fingerprint := read_fingerprint(adata, key)) is None:
        return source
    position = find_unique_indices(
        pd.Index(fingerprint.feature_ids), pd.Index(read_gene_ids(adata, key, source.counts))
    )
    order = np.arange(len(position))
    recorded = np.flatnonzero(position != NULL)
    order[recorded] = recorded[np.argsort(position[recorded])]
    return replace(source, counts=source.counts.take_genes(order))


def _find_primary_source(adata: AnnData, source: Source, workers: Workers) -> Source | None:
    """Return `source`, but for a result of Sanity the counts that it stands for, or None if they are gone."""
    if source.kind != "sanity":
        return source
    counts = find_source_counts(adata, source.layer, workers)
    return None if counts is None else Source("counts", source.batch_key, counts=counts)


def _identify_matrix(adata: AnnData, key: str | None, source: Source, var_index: Ints) -> IdentifiedMatrix:
    """Return the values of `source`, with the identifiers that their features have in the result `key`."""
    if source.counts is not None:
        counts = source.counts.as_stored()
        ids = read_gene_ids(adata, key, counts)
        return IdentifiedMatrix(counts.read_block, counts.blocks, counts.cells, ids, counts.unit is not None)
    if source.kind == "embedding":
        matrices = [read_embedding(adata, str(source.use_rep))]
        var_index = np.arange(matrices[0].shape[1])
        ids = var_index + 1
    else:
        layers = [source.layer] if source.error_layer is None else [source.layer, source.error_layer]
        matrices = [to_row_major(get_matrix(adata, layer)) for layer in layers]
        ids = np.concatenate([read_var_ids(adata, key)[var_index] + offset for offset in range(len(layers))])

    def read_block(rows: slice) -> sparse.csr_array:
        return sparse.hstack([read_csr(stored, rows)[:, var_index] for stored in matrices], format="csr")

    return IdentifiedMatrix(read_block, split_rows(adata.n_obs, matrices[0]), np.arange(adata.n_obs), ids)


def resolve_batch_key(adata: AnnData, options: InputOptions) -> BatchKey:
    """Return `options.batch_key`, or else that of the default result of Sanity, where it applies."""
    if options.batch_key:
        return options.batch_key
    sanity = None if options.prefer_counts or options.names_slot else _find_sanity(adata, "sanity")
    return None if sanity is None else sanity["params"].get("batch_key")


def find_source_counts(adata: AnnData, layer: str | None, workers: Workers) -> Counts | None:
    """Find the counts in `layer`, or those that the result of Sanity was fitted to, or any."""
    if sanity := _find_sanity(adata, layer or "sanity"):
        layer = sanity["params"].get("layer")
        if layer is not None and layer not in adata.layers:
            return None
    return find_counts(adata, layer, workers)


def digest_library_sizes(library_size: Floats) -> str:
    """Return a digest that identifies the cells that Sanity was fitted to, in any order and under any names."""
    return "c" + hashlib.sha256(np.sort(library_size).astype(float).tobytes()).hexdigest()[:12]


def _has_same_cells(adata: AnnData, sanity: Entry) -> bool:
    return bool(sanity["cells"] == digest_library_sizes(adata.obs["sanity_library_size"].to_numpy()))


def _find_sanity(adata: AnnData, key: str) -> Entry | None:
    """Return the entry of the result of Sanity under `key`, if all its slots are present."""
    has_slots = (
        key in adata.layers
        and f"{key}_error" in adata.layers
        and f"{key}_batch_variance" in adata.varm
        and f"{key}_library_size" in adata.obs
        and f"{key}_snr" in adata.var
    )
    entry = find_entry(adata, key) if has_slots else None
    return entry if entry is not None and entry["tool"] == "sanity" else None

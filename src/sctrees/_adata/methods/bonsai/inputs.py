"""Read and validate a source. The results are arrays and block readers, which `features` uses without the AnnData."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.annotations import BatchKey, read_batches
from sctrees._adata.inputs.counts import Counts
from sctrees._adata.inputs.genes import is_expression
from sctrees._adata.inputs.matrices import format_slot_name, get_matrix, read_dense, read_embedding, read_error_bars
from sctrees._adata.inputs.selection import find_indices
from sctrees._adata.inputs.validation import get_obs_column, require_cells, require_finite
from sctrees._adata.methods.bonsai.sources import Source
from sctrees._adata.storage.results import read_entry
from sctrees._base.memory import require_memory
from sctrees._base.types import NULL, Bools, Floats, Ints

_BYTES_PER_DENSE_VALUE = 40.0  # the means, the errors, and the temporaries of centering them


class Batches(NamedTuple):
    """The batch of each cell that has data."""

    codes: Ints  # (n_cells,): indices into `names`
    names: list[str]

    def pool_cells(self) -> Batches:
        """Return the same cells as one batch."""
        return Batches(np.zeros_like(self.codes), ["all"])


@dataclass(frozen=True)
class CountInput:
    """UMI counts, which are read on demand."""

    source: Source
    batches: Batches
    counts: Counts

    @property
    def cells(self) -> Ints:
        """The rows of adata that have counts."""
        return self.counts.cells


@dataclass(frozen=True)
class SanityInput:
    """A stored result of Sanity, whose layers are read on demand. The per-gene arrays cover all of adata.var."""

    source: Source
    batches: Batches
    cells: Ints  # (n_cells,): rows of adata
    names: pd.Index
    mean: Floats
    variance: Floats
    snr: Floats  # 0 outside the mask
    batch_variance: Floats  # (n_vars, n_batches)
    read_posteriors: Callable[[Ints], Floats]  # genes -> new float32 (2, n_cells, n_genes): means and errors


@dataclass(frozen=True)
class ValueInput:
    """Dense values or an embedding, with or without error bars."""

    source: Source
    batches: Batches
    cells: Ints  # (n_cells,): rows of adata
    names: pd.Index
    var_index: Ints  # (n_features,): indices into adata.var; NULL for an embedding
    mean: Floats  # (n_cells, n_features), finite
    error: Floats | None  # standard deviations; infinity marks a missing value


type Input = CountInput | SanityInput | ValueInput


def read_input(adata: AnnData, source: Source, mask: Bools | None) -> Input:
    """Read the features of `source` that a `mask` over adata.var selects."""
    if source.counts is not None:
        counts = source.counts if mask is None else source.counts.apply_var_mask(mask, is_explicit=True)
        return read_count_input(adata, counts, source.batch_key, "Bonsai")
    if source.kind == "sanity":
        return _read_sanity_input(adata, source, mask)
    return _read_value_input(adata, source, mask)


def read_count_input(adata: AnnData, counts: Counts, batch_key: BatchKey, tool: str) -> CountInput:
    """Validate `counts` of `adata` and read their batches. `tool` is the subject of an error message."""
    require_cells(len(counts.cells), 2, tool)
    batches = Batches(*read_batches(adata, batch_key, counts.cells))
    return CountInput(Source("counts", batch_key, counts=counts), batches, counts)


def build_component_names(use_rep: str, n_components: int) -> pd.Index:
    """Return the feature names of the columns of an embedding."""
    return pd.Index([f"{use_rep}_{i + 1}" for i in range(n_components)])


def _read_sanity_input(adata: AnnData, source: Source, mask: Bools | None) -> SanityInput:
    key = str(source.layer)
    cells = np.flatnonzero(adata.obs[f"{key}_library_size"].to_numpy() != 0)  # NaN if read from files
    if source.batch_key is None:
        batches = Batches(*read_batches(adata, None, cells))
    else:
        names = [str(name) for name in read_entry(adata, key)["batches"]]
        labels = get_obs_column(adata, str(source.batch_key), "batch_key").astype(str).to_numpy()[cells]
        codes = find_indices(pd.Index(names), list(labels), "batch_key", f"the batches of the {source.description}")
        batches = Batches(codes, names)
    layers = {name: adata.layers[name] for name in (key, f"{key}_error")}

    def read_posteriors(genes: Ints) -> Floats:
        return np.stack([read_dense(stored, name, genes, np.float32)[cells] for name, stored in layers.items()])

    mean, variance, snr = (adata.var[f"{key}_{name}"].to_numpy(float) for name in ("mean", "variance", "snr"))
    if mask is not None:
        snr = np.where(mask, snr, 0)
    batch_variance = np.asarray(adata.varm[f"{key}_batch_variance"])
    return SanityInput(source, batches, cells, adata.var_names, mean, variance, snr, batch_variance, read_posteriors)


def _read_value_input(adata: AnnData, source: Source, mask: Bools | None) -> ValueInput:
    error = None
    if source.kind == "embedding":
        mean = read_embedding(adata, str(source.use_rep))
        names = build_component_names(str(source.use_rep), mean.shape[1])
        var_index = np.full(len(names), NULL)
    else:
        slot = format_slot_name(source.layer)
        var_index = np.flatnonzero(is_expression(cast(pd.DataFrame, adata.var)) if mask is None else mask)
        names = adata.var_names[var_index]
        n_bytes = _BYTES_PER_DENSE_VALUE * adata.n_obs * len(var_index)
        require_memory(n_bytes, f"Reading {slot} densely", "Choose features with `mask_var`.")
        mean = read_dense(get_matrix(adata, source.layer), slot, var_index, None)
        if source.error_layer is None:
            require_finite(mean, f"adata.{slot}")
        else:
            error = read_error_bars(adata, source.error_layer, var_index)
    cells = np.arange(len(mean))
    if error is not None:
        if error.max() == np.inf:
            cells = np.flatnonzero((error < np.inf).any(axis=1))
            mean = np.where(error < np.inf, mean, 0)[cells]
            error = error[cells]
        require_cells(len(cells), 2, "Bonsai")
        require_finite(mean, f"The matrix of {source.description}")
    batches = Batches(*read_batches(adata, source.batch_key, cells))
    return ValueInput(source, batches, cells, names, var_index, mean, error)

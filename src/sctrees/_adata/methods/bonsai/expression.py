"""Read the expression that markers and posteriors report. Unlike a tree's features, it is never batch-corrected."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.genes import is_expression
from sctrees._adata.methods.bonsai.inputs import Input, ValueInput, read_input
from sctrees._adata.methods.bonsai.sources import InputOptions, Source, find_source_counts, select_source
from sctrees._adata.methods.bonsai.tree_features import read_bonsai_params, validate_tree_input, wrap_raw
from sctrees._base.errors import InputError
from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Bools

_MAX_CHUNK_VALUES = 2**25  # dense values per chunk of features: a few hundred MB
_MIN_CHUNK_FEATURES = 8


class Expression(NamedTuple):
    """Some features of all cells that have data."""

    data: Input
    is_logarithmic: bool  # whether differences of means are natural log fold changes


def iterate_expression(
    adata: AnnData, key: str, overrides: InputOptions, var_mask: Bools, raw_mask: Bools | None, workers: Workers
) -> Iterator[Expression]:
    """Yield the features of a mask over `var` and of one over `raw.var`: counts as a whole, dense values in chunks.

    The slot is the one that `overrides` names, or else the input of the tree `key`, unless that is an embedding.
    """
    params = read_bonsai_params(adata, key)
    options = replace(overrides, batch_key=None, prefer_counts=True)
    if not overrides.names_slot:
        validate_tree_input(adata, key, workers)
        use_rep = "X" if params.get("use_rep") == "X" else None
        options = replace(options, layer=params.get("layer"), error_layer=params.get("error_layer"), use_rep=use_rep)
    yield from _iterate_slot(adata, options, var_mask, workers)
    if raw_mask is not None and raw_mask.any():
        yield from _iterate_slot(wrap_raw(adata, None), InputOptions(), raw_mask, workers)


def _iterate_slot(adata: AnnData, options: InputOptions, mask: Bools, workers: Workers) -> Iterator[Expression]:
    if not mask.any():
        return
    is_gene = is_expression(cast(pd.DataFrame, adata.var))
    source = _select_uncorrected_source(adata, replace(options, mask=is_gene), workers)
    if source.feature_kind != "counts":
        yield from (Expression(data, False) for data in _read_chunks(adata, source, mask))
        return
    if source.kind == "sanity":
        yield from (Expression(data, True) for data in _read_chunks(adata, source, mask & is_gene))
    elif (mask & is_gene).any():
        yield Expression(read_input(adata, source, mask & is_gene), True)
    # Antibodies and guides are not part of the RNA library, and a panel is too small to be its own.
    layer = options.layer or ("counts" if "counts" in adata.layers else None)
    for data in _read_chunks(adata, Source("values", None, layer), mask & ~is_gene):
        values = cast(ValueInput, data).mean
        has_counts = bool(values.min() >= 0 and (values == np.rint(values)).all())
        yield Expression(replace(cast(ValueInput, data), mean=np.log1p(values)) if has_counts else data, has_counts)


def _select_uncorrected_source(adata: AnnData, options: InputOptions, workers: Workers) -> Source:
    """Return `select_source`, but with the counts in place of a result of Sanity, which shrinks and centers them."""
    source = select_source(adata, options, workers)
    if source.kind == "sanity" and (counts := find_source_counts(adata, source.layer, workers)):
        return Source("counts", None, counts=counts)
    if source.batch_key is not None:
        raise InputError(
            f"The {source.description} is centered within each batch of {source.batch_key!r}, so it has lost the "
            "differences between batches. Restore the counts, or name uncorrected values with `layer=`."
        )
    return source


def _read_chunks(adata: AnnData, source: Source, mask: Bools) -> Iterator[Input]:
    features = np.flatnonzero(mask)
    for chunk in split_range(len(features), max(_MAX_CHUNK_VALUES // adata.n_obs, _MIN_CHUNK_FEATURES)):
        yield read_input(adata, source, np.isin(np.arange(adata.n_vars), features[chunk]))

"""Measure query cells in the same way as the cells of a reference tree."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.annotations import BatchKey, read_batches
from sctrees._adata.inputs.count_search import require_counts
from sctrees._adata.inputs.counts import Counts
from sctrees._adata.inputs.matrices import (
    find_embedding,
    get_matrix,
    read_dense,
    read_embedding,
    read_error_bars,
    read_rows,
)
from sctrees._adata.inputs.selection import find_unique_indices
from sctrees._adata.inputs.validation import format_names, require_cells, require_finite
from sctrees._adata.methods.bonsai.batches import is_centered_tree
from sctrees._adata.methods.bonsai.features import Features, build_sanity_features
from sctrees._adata.methods.bonsai.inputs import build_component_names, read_count_input
from sctrees._adata.methods.bonsai.sources import find_source_counts
from sctrees._adata.methods.bonsai.tree_features import TreeInput, locate_tree_input
from sctrees._adata.storage.results import read_entry
from sctrees._base.errors import ExcludedDataWarning, InputError, NotFoundError
from sctrees._base.log import logger, warn
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Floats, Ints
from sctrees._methods.bonsai.model.measurements import DenseMeasurements, FeatureMeasurements
from sctrees._methods.sanity.model import FittedCounts, SanityFit, fit_sanity

_VALUE_CLASSES = "whole numbers, like counts", "fractions that are never negative", "partly negative, as after scaling"
_SAMPLE_SIZE = 2000  # cells whose values are compared; bounds the cost of the check
_MAX_MAGNITUDE_RATIO = 10  # by which a query cell's largest value may lie outside the reference's range


class MatchedQuery(NamedTuple):
    """A reference and a query, measured on the features of the tree that both have."""

    reference_features: Features
    measurements: FeatureMeasurements  # of the query; its batches are centered if the reference's were
    cells: Ints  # the rows of the query that have data
    batch: Ints  # of those cells
    counts: Counts | None = None  # the query's, of all genes that the reference has too
    reference_counts: Counts | None = None


def measure_query(
    query: AnnData, reference: AnnData, key: str, layer: str | None, batch_key: BatchKey, workers: Workers
) -> MatchedQuery:
    """Measure `query` on the features of the tree `key` of `reference`. `layer` and `batch_key` refer to `query`."""
    tree_input = locate_tree_input(reference, key, workers)
    if is_centered_tree(reference, key) and not batch_key:
        warn(
            f"The reference was centred by {tree_input.options.batch_key!r}; the query is taken for an average batch. "
            "If its batches have the reference's cell composition, name them with `batch_key=`."
        )
    measure = _measure_counts if read_entry(reference, key)["feature_kind"] == "counts" else _measure_values
    return measure(query, tree_input, layer, batch_key, workers)


def _find_common_features(tree_names: pd.Index, query_names: pd.Index) -> Ints:
    """Return the indices of the `tree_names` that occur exactly once in `query_names`; at least half must."""
    is_common = find_unique_indices(query_names, tree_names) != NULL
    if 2 * is_common.sum() < len(tree_names):
        raise InputError(
            f"The query has only {is_common.sum():,} of the tree's {len(tree_names):,} features. It lacks or repeats "
            f"{format_names(tree_names[~is_common], 3)}; its own are {format_names(query_names, 3)}."
        )
    if n_missing := (~is_common).sum():
        warn(
            f"The query lacks or repeats {n_missing:,} of the tree's {len(tree_names):,} features.", ExcludedDataWarning
        )
    return np.flatnonzero(is_common)


def _compute_common_features(tree_input: TreeInput, query_names: pd.Index, workers: Workers) -> Features:
    features = tree_input.compute_features(workers)
    return features.take_features(_find_common_features(features.names, query_names))


def _refit_genes(tree_input: TreeInput, counts: Counts, names: pd.Index, workers: Workers) -> Features:
    """Fit the tree's genes `names` to the reference's `counts`."""
    counts = counts.take_genes(counts.names.isin(names))
    data = read_count_input(tree_input.data, counts, tree_input.options.batch_key, "The reference")
    is_centered = is_centered_tree(tree_input.adata, tree_input.key)
    fitted = data if is_centered else replace(data, batches=data.batches.pool_cells())
    matrix = counts.read_all(workers)
    fit = fit_sanity(matrix.__getitem__, counts.blocks, counts.library_size, fitted.batches.codes, workers)
    expressed = np.flatnonzero(fit.totals.any(axis=0))
    features = build_sanity_features(fitted, fit, expressed, matrix[:, expressed])
    features = replace(features, batches=data.batches, is_centered=is_centered)
    return tree_input.restore_alignment(tree_input.restore_variance(features), workers)


def _measure_counts(
    query: AnnData, tree_input: TreeInput, layer: str | None, batch_key: BatchKey, workers: Workers
) -> MatchedQuery:
    counts = require_counts(query, layer, workers)
    require_cells(len(counts.cells), 1, "Placing")
    logger.info("placing the %s", counts.description)
    if reference_counts := find_source_counts(tree_input.data, tree_input.options.layer, workers):
        names = reference_counts.names[tree_input.find_features(reference_counts.names)]
        names = names[_find_common_features(names, counts.names)]
        reference_counts = reference_counts.restrict_library(counts.names, workers)
        features = _refit_genes(tree_input, reference_counts, names, workers)
        counts = counts.restrict_library(reference_counts.names, workers)
        require_cells(len(counts.cells), 1, "Placing")
    else:
        features = _compute_common_features(tree_input, counts.names, workers)
    batch, _ = read_batches(query, batch_key, counts.cells)
    matrix = counts.take_genes(find_unique_indices(counts.names, features.names)).read_all(workers)
    fitted_batch = np.zeros_like(batch)
    is_centered = is_centered_tree(tree_input.adata, tree_input.key)
    if is_centered and batch_key:
        fitted_batch = batch
        fit = fit_sanity(matrix.__getitem__, counts.blocks, counts.library_size, batch, workers)
    elif isinstance(fitted := features.unaligned_measurements, FittedCounts) and not is_centered:
        fit = fitted.fit
    else:
        fit = SanityFit.from_moments(features.center, features.variance)
    measurements = FittedCounts(matrix, counts.library_size, fitted_batch, fit)
    return MatchedQuery(features, measurements, counts.cells, batch, counts, reference_counts)


def _measure_values(
    query: AnnData, tree_input: TreeInput, layer: str | None, batch_key: BatchKey, workers: Workers
) -> MatchedQuery:
    options = tree_input.options
    reference = tree_input.data
    if options.use_rep is None or options.use_rep == "X":
        stored = get_matrix(query, layer or options.layer)
        names = query.var_names
    else:
        stored = _read_query_embedding(query, reference, options.use_rep)
        names = build_component_names(options.use_rep, stored.shape[1])
    features = _compute_common_features(tree_input, names, workers)
    columns = find_unique_indices(names, features.names)
    mean = read_dense(stored, "the query", columns)
    require_cells(len(mean), 1, "Placing")
    if features.kind == "values":
        sample = read_rows(get_matrix(reference, options.layer), _subsample_rows(reference.n_obs))
        _validate_same_scale(mean[_subsample_rows(len(mean))], read_dense(sample, "the reference", features.var_index))
    error = read_error_bars(query, options.error_layer, columns) if options.error_layer else np.zeros_like(mean)
    is_observed = error < np.inf
    mean = require_finite(np.where(is_observed, mean - features.center, 0), "The query")
    cells = np.flatnonzero(is_observed.any(axis=1))
    require_cells(len(cells), 1, "Placing")
    batch, _ = read_batches(query, batch_key, cells)
    if batch_key and is_centered_tree(tree_input.adata, tree_input.key):
        batch_means = pd.DataFrame(np.where(is_observed, mean, np.nan)[cells]).groupby(batch).transform("mean")
        mean[cells] -= batch_means.fillna(0).to_numpy()
    moments = np.array([mean[cells] / features.unit, (error[cells] / features.unit) ** 2], np.float32)
    return MatchedQuery(features, DenseMeasurements(moments), cells, batch)


def _read_query_embedding(query: AnnData, reference: AnnData, use_rep: str) -> Floats:
    if (name := find_embedding(query, use_rep)) is None:
        raise NotFoundError(
            f"The tree was built from obsm[{use_rep!r}], which the query lacks. Project the query into that space, "
            "or build the tree from counts."
        )
    if use_rep in ("pca", "X_pca"):
        _validate_same_pca(query, reference)
    return read_embedding(query, name)


def _subsample_rows(n_rows: int) -> slice:
    return slice(None, None, n_rows // _SAMPLE_SIZE + 1)


def _classify_rows(values: Floats) -> tuple[Ints, Floats]:
    """Return each non-zero row's index into `_VALUE_CLASSES` and its largest absolute value."""
    values = np.nan_to_num(values, posinf=0, neginf=0)
    values = values[values.any(axis=1)]
    return np.where((values < 0).any(axis=1), 2, (values % 1 != 0).any(axis=1)), np.abs(values).max(axis=1)


def _describe_rows(classes: Ints, magnitude: Floats) -> str:
    return f"{_VALUE_CLASSES[np.bincount(classes).argmax()]}, up to about {np.median(magnitude):.3g}"


def _validate_same_scale(query: Floats, reference: Floats) -> None:
    """Raise if most rows of `query` have values of a class or magnitude that no row of `reference` has."""
    classes, magnitude = _classify_rows(query)
    reference_classes, reference_magnitude = _classify_rows(reference)
    is_similar = (
        np.isin(classes, reference_classes)
        & (magnitude > reference_magnitude.min() / _MAX_MAGNITUDE_RATIO)
        & (magnitude < reference_magnitude.max() * _MAX_MAGNITUDE_RATIO)
    )
    if 2 * is_similar.sum() < len(is_similar):
        raise InputError(
            f"The query's values are {_describe_rows(classes, magnitude)}; those of the tree are "
            f"{_describe_rows(reference_classes, reference_magnitude)}. Process the query as the reference was, "
            "name such a layer with `layer=`, or build the tree from counts."
        )


def _validate_same_pca(query: AnnData, reference: AnnData) -> None:
    """Raise if `query` had a separate PCA. Unlike the loadings, `uns["pca"]` is unchanged by dropping genes."""
    variance, reference_variance = (adata.uns.get("pca", {}).get("variance") for adata in (query, reference))
    if variance is not None and reference_variance is not None and not np.array_equal(variance, reference_variance):
        raise InputError(
            "The query's `X_pca` comes from a PCA of its own, so it is not in the reference's space. Remove its "
            "uns['pca'] and project it, as `scanpy.tl.ingest(query, reference, embedding_method='pca')` does."
        )

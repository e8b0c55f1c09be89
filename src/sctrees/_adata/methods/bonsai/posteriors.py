"""Compute the posteriors of genes at the nodes of a stored tree."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.annotations import read_groups
from sctrees._adata.inputs.genes import get_raw_names
from sctrees._adata.inputs.selection import find_indices
from sctrees._adata.inputs.validation import format_names
from sctrees._adata.methods.bonsai.expression import Expression, iterate_expression
from sctrees._adata.methods.bonsai.features import Features, NoSignalError, compute_features
from sctrees._adata.methods.bonsai.inputs import CountInput
from sctrees._adata.methods.bonsai.sources import InputOptions
from sctrees._adata.methods.bonsai.tree_features import get_measurement_rows, is_tree_source, read_bonsai_params
from sctrees._adata.trees.serialization import read_stored_tree
from sctrees._base.errors import ExcludedDataWarning, InputError
from sctrees._base.log import warn
from sctrees._base.memory import require_memory
from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Floats, Ints
from sctrees._methods.bonsai.inference.poisson_sites import PoissonCounts
from sctrees._methods.bonsai.inference.posteriors import BatchedModel, NodePosteriors, compute_leaf_variance
from sctrees._methods.sanity.model import FittedCounts
from sctrees._tree.tree import Tree

_BYTES_PER_POSTERIOR = 16.0  # four float32 values per node and gene
_MAX_CHUNK_VALUES = 2**29  # cells times genes whose sparse counts are in memory together
_BLOCK_VALUES = 2**23  # nodes times features in one thread's workspace, which takes 128 MB


class GenePosteriors(NamedTuple):
    """Arrays (n_nodes, n_genes) in the data's units: for counts, the log of a gene's fraction of a cell's counts."""

    mean: Floats
    error: Floats
    change: Floats  # along the branch above the node
    change_error: Floats
    center: Floats  # (n_genes,): the mean over cells


def compute_gene_posteriors(
    adata: AnnData, key: str, tree: Tree, genes: Sequence[str], nodes: Ints, overrides: InputOptions, workers: Workers
) -> GenePosteriors:
    """Return the posteriors of `genes` of `var` or `raw` at `nodes` of `tree`, which is `read_tree(adata, key)`.

    A constant gene gets NaN.
    """
    names = pd.Index(list(genes), dtype=object)
    if names.has_duplicates or not len(names):
        raise InputError(f"`genes` must name one or more genes, each once; found {format_names(names)}.")
    raw_mask = None
    raw_names = names[:0]
    if adata.raw is not None:
        all_raw_names = get_raw_names(adata)
        raw_mask = all_raw_names.isin(names) & ~all_raw_names.isin(adata.var_names)
        raw_names = names.intersection(all_raw_names[raw_mask])
        find_indices(all_raw_names, list(raw_names), "genes", "adata.raw.var_names")
    find_indices(adata.var_names, list(names.difference(raw_names)), "genes", "adata.var_names or adata.raw")
    n_bytes = _BYTES_PER_POSTERIOR * len(nodes) * len(names)
    require_memory(n_bytes, "The table of posteriors", "Request fewer `genes` or `nodes`.")

    def select_nodes(posteriors: NodePosteriors) -> Floats:
        change, change_variance = (values[nodes] for values in posteriors.compute_changes(tree.parent))
        return np.array([posteriors.mean[nodes], np.sqrt(posteriors.variance[nodes]), change, np.sqrt(change_variance)])

    values = np.full((4, len(nodes), len(names)), np.nan, np.float32)
    center = np.full(len(names), np.nan)
    expression = iterate_expression(adata, key, overrides, adata.var_names.isin(names), raw_mask, workers)
    for features in _fit_in_chunks(expression, workers):
        columns = names.get_indexer(features.names)
        center[columns] = features.center
        for block, result in map_posteriors(
            adata, key, tree, features, overrides, select_nodes, workers, use_poisson=True
        ):
            values[:, :, columns[block]] = result * np.sqrt(features.variance[block])
    if len(omitted := names[np.isnan(center)]):
        warn(
            f"{format_names(omitted)}: no counts or no variation; the posterior is NaN.",
            ExcludedDataWarning,
        )
    values[0] += center
    return GenePosteriors(values[0], values[1], values[2], values[3], center)


def _fit_in_chunks(expression: Iterator[Expression], workers: Workers) -> Iterator[Features]:
    """Yield the features that vary."""
    for data, _ in expression:
        chunks = [data]
        if isinstance(data, CountInput):
            genes = np.arange(len(data.counts.names))
            blocks = split_range(len(genes), _MAX_CHUNK_VALUES // len(data.cells))
            chunks = [replace(data, counts=data.counts.take_genes(genes[block])) for block in blocks]
        for chunk in chunks:
            with suppress(NoSignalError):
                yield compute_features(chunk, 0.0, workers)


def map_posteriors[Result](
    adata: AnnData,
    key: str,
    tree: Tree,
    features: Features,
    overrides: InputOptions,
    function: Callable[[NodePosteriors], Result],
    workers: Workers,
    *,
    use_poisson: bool,
) -> Iterator[tuple[slice, Result]]:
    """Apply `function` to the posteriors of each block of features, so that no node-by-gene matrix is allocated.

    With `use_poisson`, counts get their own likelihood and fitted rates, instead of the paper's normal approximation.
    """
    batch = _read_batches(adata, key, overrides)[features.cells]
    model = BatchedModel(tree, get_measurement_rows(tree, features, adata.n_obs), batch)
    use_poisson = use_poisson and isinstance(features.measurements, FittedCounts)
    diffusion = None if use_poisson else _compute_diffusion(adata, key, tree, features)
    block_size = 2 ** int(np.log2(_BLOCK_VALUES / tree.n_nodes).clip(3, 7))  # 8 to 128, to fill SIMD vectors
    get_block = features.measurements.create_feature_slicer(block_size)
    variance = features.variance / features.unit**2

    def process_block(block: slice) -> tuple[slice, Result]:
        measurements = get_block(block)
        moments = measurements.compute_moments(Workers(1))
        counts = None
        if use_poisson and isinstance(measurements, FittedCounts):
            arrays = measurements.counts.toarray(), np.log(measurements.library_size), features.center[block]
            counts = PoissonCounts(*(array.astype(np.float32) for array in arrays))
        block_diffusion = None if diffusion is None else diffusion[block]
        return block, function(model.compute_posteriors(moments, variance[block], block_diffusion, counts))

    return workers.map(process_block, split_range(len(features.names), block_size), "Posteriors")


def _read_batches(adata: AnnData, key: str, overrides: InputOptions) -> Ints:
    """Return each row's combination of the columns `overrides.batch_key`, or else of those that the tree aligned."""
    batch_key = overrides.batch_key or read_bonsai_params(adata, key).get("batch_key", ())
    codes = [read_groups(adata, column, "batch_key")[0] for column in np.atleast_1d(batch_key).tolist()]
    return np.unique(codes, axis=1, return_inverse=True)[1].ravel() if codes else np.zeros(adata.n_obs, np.int64)


def _compute_diffusion(adata: AnnData, key: str, tree: Tree, features: Features) -> Floats | None:
    """Return each feature's variance per unit of branch length, or None if the tree was built from another input."""
    if not is_tree_source(adata, key, features.source):
        return None
    scale = read_bonsai_params(adata, key)["scale"]
    diffusion = features.build_scaling(scale).diffusion
    if not scale:
        return diffusion
    # The variances are those of the present cells, which may span less of the tree than all cells did.
    leaf_variance = compute_leaf_variance(tree)
    if leaf_variance <= 0:
        return None
    return diffusion * compute_leaf_variance(read_stored_tree(adata, key)[0]) / leaf_variance

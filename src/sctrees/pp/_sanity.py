"""`pp.sanity`."""

from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from sctrees._adata.inputs.annotations import list_batch_columns
from sctrees._adata.inputs.count_search import require_counts
from sctrees._adata.inputs.counts import Counts
from sctrees._adata.inputs.selection import MaskVar, read_var_mask
from sctrees._adata.inputs.validation import warn_excluded_cells
from sctrees._adata.methods.bonsai.inputs import read_count_input
from sctrees._adata.methods.bonsai.sources import compute_fingerprint, digest_library_sizes
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.storage.results import expand_to_axis, store_result, validate_target
from sctrees._adata.trees.serialization import validate_not_tree_key
from sctrees._base.docs import fill_shared_docs
from sctrees._base.log import logger
from sctrees._base.memory import require_memory
from sctrees._base.parallel import Workers
from sctrees._base.types import Floats
from sctrees._methods.sanity.model import FittedCounts, fit_sanity

# Bytes per cell and fitted gene: two float32 layers, or two sparse layers and the temporaries of building them.
_DENSE_BYTES = 8
_SPARSE_BYTES = 32


@accept_series("batch_key")
@fill_shared_docs
def sanity(
    adata: AnnData,
    *,
    layer: str | None = None,
    batch_key: str | None = None,
    mask_var: MaskVar = None,
    key_added: str = "sanity",
    n_jobs: int | None = None,
    client: Any = None,
    copy: bool = False,
) -> AnnData | None:
    """Estimate log fold changes, with error bars, from UMI counts (Sanity; Breda et al., 2021).

    :func:`sctrees.tl.bonsai` does this itself, for the informative genes only. Call it to obtain the values.

    Parameters
    ----------
    {adata}
    {counts_layer}
    batch_key
        A column of `obs`. Each batch is centered on its own mean, which suits only batches of equal composition.
        :func:`sctrees.tl.bonsai` inherits the column, and aligns the batches from the counts instead.
    {mask_var}
        The layers are then sparse, and contain only those genes. Library sizes still come from all genes.
    {key_added}
    {n_jobs}
    {client}
    {copy}

    Returns
    -------
    The copy, or None. A cell without counts gets NaN. A gene that was not fitted gets NaN in `var`, and is absent
    from the sparse layers; one without counts gets no mean or variance.

    `layers["sanity"]`, `layers["sanity_error"]`
        The natural log fold change from the gene's mean, and its error bar.
    `var["sanity_mean"]`, `var["sanity_variance"]`, `var["sanity_snr"]`
        The mean log fraction of a cell's counts, the variance of the log fold changes, and their
        signal-to-noise ratio.
    `varm["sanity_batch_variance"]`, `obs["sanity_library_size"]`, `uns["sanity"]`
        The variance in each batch, the library sizes, and the parameters.

    Examples
    --------
    >>> adata = sct.datasets.counts_on_tree(200)
    >>> sct.pp.sanity(adata)
    >>> informative = adata[:, adata.var["sanity_snr"] >= 1]
    """
    validate_target(adata, key_added, copy=copy)
    validate_not_tree_key(adata, key_added)
    with Workers(n_jobs, client) as workers:
        counts = require_counts(adata, layer, workers).apply_var_mask(
            read_var_mask(adata, mask_var), mask_var is not None
        )
        data = read_count_input(adata, counts, batch_key, "Sanity")
        require_memory(
            (_DENSE_BYTES if len(counts.genes) == adata.n_vars else _SPARSE_BYTES) * adata.n_obs * len(counts.genes),
            "Storing Sanity's two layers",
            "Choose genes with `mask_var`, or call `tl.bonsai` directly, which needs no layers.",
        )
        warn_excluded_cells(adata, counts.cells, "counts")
        logger.info("Sanity reads the %s", counts.description)
        fingerprint = compute_fingerprint(adata, data.source, counts.var_index, workers)
        matrix = counts.read_all(workers)
        fit = fit_sanity(matrix.__getitem__, counts.blocks, counts.library_size, data.batches.codes, workers)
        change, error = FittedCounts(matrix, counts.library_size, data.batches.codes, fit).compute_posteriors(workers)
        workers.run(lambda rows: np.sqrt(error[rows], out=error[rows]), counts.blocks)

    library_size = expand_to_axis(counts.library_size, counts.cells, adata.n_obs, 0.0)
    gene_statistics = {"mean": fit.mean, "variance": fit.variance, "snr": fit.snr}
    return store_result(
        adata,
        key_added,
        tool="sanity",
        params={"layer": layer, "batch_key": batch_key, "mask_var": mask_var, "source": counts.description},
        uns={"cells": digest_library_sizes(library_size), "batches": np.array(data.batches.names, object)},
        obs={f"{key_added}_library_size": library_size},
        var={
            f"{key_added}_{name}": expand_to_axis(values, counts.var_index, adata.n_vars)
            for name, values in gene_statistics.items()
        },
        varm={f"{key_added}_batch_variance": expand_to_axis(fit.batch_variance.T, counts.var_index, adata.n_vars)},
        layers={
            key_added: _build_layer(change, counts, adata.shape),
            f"{key_added}_error": _build_layer(error, counts, adata.shape),
        },
        columns=list_batch_columns(batch_key),
        fingerprint=fingerprint,
        copy=copy,
    )


def _build_layer(values: Floats, counts: Counts, shape: tuple[int, int]) -> Floats | sparse.csr_matrix:
    """Expand `values` to adata's `shape`. The result is dense if every gene was fitted, and otherwise sparse."""
    n_obs, n_vars = shape
    if len(counts.cells) < n_obs:
        values = expand_to_axis(values, counts.cells, n_obs, np.float32("nan"))
    if np.array_equal(counts.var_index, np.arange(n_vars)):
        return values
    order = np.argsort(counts.var_index)
    indices = np.tile(counts.var_index[order], n_obs)
    indptr = len(order) * np.arange(n_obs + 1)
    return sparse.csr_matrix((values[:, order].ravel(), indices, indptr), shape=shape)

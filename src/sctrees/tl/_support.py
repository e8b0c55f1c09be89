"""`tl.support`."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.validation import require_choice, require_integer
from sctrees._adata.methods.bonsai.bootstrap import BOOTSTRAP_THRESHOLD, compute_bootstrap_support
from sctrees._adata.methods.bonsai.features import Features, compute_features
from sctrees._adata.methods.bonsai.inputs import read_input
from sctrees._adata.methods.bonsai.sources import InputOptions, Source, find_source_counts, restore_gene_order
from sctrees._adata.methods.bonsai.tree_features import (
    build_tree_scaling,
    compute_tree_features,
    find_current_names,
    get_measurement_rows,
    is_tree_source,
    locate_tree_input,
    read_bonsai_params,
)
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.storage.results import expand_to_axis, read_entry, store_result, validate_target
from sctrees._adata.trees.serialization import read_stored_tree, read_tree
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.log import logger
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Seed
from sctrees._methods.bonsai.inference.support import SUPPORT_THRESHOLD, compute_branch_support

_DEFAULT_TOLERANCE = 0.02
_MIN_BOOTSTRAP_FEATURES = 20  # each of fewer features may be the only one that shows a clade


@accept_series("batch_key")
@fill_shared_docs
def support(
    adata: AnnData,
    *,
    key: str = "bonsai",
    method: Literal["bootstrap", "likelihood"] | None = None,
    n_replicates: int = 10,
    tolerance: float | None = None,
    layer: str | None = None,
    error_layer: str | None = None,
    batch_key: str | None = None,
    use_rep: str | None = None,
    n_jobs: int | None = None,
    rng: Seed = 0,
    copy: bool = False,
) -> AnnData | None:
    """Compute the support of each branch of a tree, from 0 to 1. :func:`sctrees.pl.tree` shows the result.

    By default this is the transfer bootstrap (Lemoine et al., 2018): the fraction of a clade's cells that stay together
    in trees of random halves of the genes. A tree of an embedding is tested against the counts, if there are any,
    without the variation that the embedding has removed, such as batch effects.

    Parameters
    ----------
    {adata}
    {key}
    method
        `"bootstrap"` calls a branch supported at 0.7. `"likelihood"` asks whether any cell or clade fits nearly as well
        on the other side of a branch, which is far stricter, and calls it supported at 0.95. It is the default only
        with `tolerance`, for an embedding without counts, and for fewer than 20 features.
    n_replicates
        The number of bootstrap trees.
    tolerance
        For `"likelihood"`, the fraction of a clade's cells that may be ambiguous; by default 0.02.
    {measurements}
    use_rep
        An entry of `obsm` to read instead.
    {n_jobs}
    {rng}
    {copy}

    Returns
    -------
    The copy, or None.

    `uns["bonsai"]["support"]`
        A value for the branch above each stored node; NaN where one side has fewer than two cells. For the nodes of
        `tree = sctrees.get.tree(adata)`, take it at `tree.origin`.
    `uns["bonsai"]["support_method"]`, `["support_threshold"]`, and `["support_replicates"]` or `["support_tolerance"]`
        The method, the value from which it calls a branch supported, and its parameter.

    Notes
    -----
    Under `"likelihood"`, correlated genes are shrunk to count once. A branch's margin is the least log-likelihood lost
    by a subtree's move across it; moves that together take at most `tolerance` of the smaller side are ignored, so that
    one doublet does not cost a clade its support. Since the search chose each clade among many, the margin is charged
    prior odds of 1 to 1 + n_cells / 10. Above 16,000 cells, 12,000 are tested at a time, among 4,000 others.

    Like :func:`distortion` and :func:`place`, it keeps to the tree's own genes and their variances, and finds in `raw`
    those that `var` has lost.

    Examples
    --------
    >>> adata = sct.datasets.counts_on_tree(200)
    >>> sct.tl.bonsai(adata)
    >>> sct.tl.support(adata)
    """
    validate_target(adata, key, copy=copy)
    require_integer(n_replicates, "n_replicates")
    if method is not None:
        require_choice(method, "method", ("bootstrap", "likelihood"))
    if tolerance is not None:
        if method == "bootstrap" or not 0 <= tolerance < 0.5:
            raise InputError(
                f'`tolerance` is a fraction of a clade\'s cells, from 0 to below 0.5, for `method="likelihood"`; '
                f"not {tolerance!r} with {method=}."
            )
        method = "likelihood"
    tree = read_tree(adata, key)
    params = read_bonsai_params(adata, key)
    overrides = InputOptions(layer, error_layer, use_rep, batch_key)
    fields: dict[str, Any]
    with Workers(n_jobs) as workers:
        features = None if method == "likelihood" else _read_all_counts(adata, key, overrides, workers)
        use_factors = features is not None or not params or overrides.names_slot
        features = features or compute_tree_features(adata, key, overrides, workers)
        can_resample = features.kind != "embedding" and len(features.names) >= _MIN_BOOTSTRAP_FEATURES
        if method == "bootstrap" and len(features.names) < 2:
            raise InputError('`method="bootstrap"` needs at least 2 informative features. Pass `method="likelihood"`.')
        if method == "bootstrap" or (method is None and can_resample):
            scale = params["scale"] if is_tree_source(adata, key, features.source) else features.default_scale
            generator = np.random.default_rng(rng)
            is_embedding_tree = read_entry(adata, key).get("feature_kind") == "embedding"
            values = compute_bootstrap_support(
                tree,
                features,
                use_factors,
                scale,
                n_replicates,
                generator,
                workers,
                is_embedding_tree=is_embedding_tree,
            )
            fields = {"method": "bootstrap", "threshold": BOOTSTRAP_THRESHOLD, "replicates": n_replicates}
        else:
            tolerance = _DEFAULT_TOLERANCE if tolerance is None else tolerance
            scaling = build_tree_scaling(adata, key, features)
            rows = get_measurement_rows(tree, features, adata.n_obs)
            values = compute_branch_support(tree, rows, features.measurements, scaling, tolerance, workers)
            fields = {"method": "likelihood", "threshold": SUPPORT_THRESHOLD, "tolerance": tolerance}
    n_supported = (values >= fields["threshold"]).sum()
    logger.info("%s of %s inner branches are supported", f"{n_supported:,}", f"{(values >= 0).sum():,}")
    is_stored = tree.origin != NULL
    stored_support = expand_to_axis(values[is_stored], tree.origin[is_stored], read_stored_tree(adata, key)[0].n_nodes)
    entry = read_entry(adata, key)
    uns = {name: value for name, value in entry.items() if not name.startswith("support_")}
    uns |= {"support": stored_support} | {f"support_{name}": value for name, value in fields.items()}
    return store_result(adata, key, tool=entry["tool"], params=entry["params"], uns=uns, copy=copy)


def _read_all_counts(adata: AnnData, key: str, overrides: InputOptions, workers: Workers) -> Features | None:
    """Return the features of the counts, with the weak genes, for a tree with count factors or of an embedding."""
    entry = read_entry(adata, key)
    params = read_bonsai_params(adata, key)
    if overrides.names_slot or not (params.get("model") == "factors" or entry.get("feature_kind") == "embedding"):
        return None
    mask = None
    if entry["feature_kind"] == "embedding":
        options = InputOptions(batch_key=overrides.batch_key or params.get("batch_key"))
    else:
        tree_input = locate_tree_input(adata, key, workers, overrides.batch_key)
        adata = tree_input.data
        options = tree_input.options
        tree_input.find_features(adata.var_names)  # reports the genes that were dropped
        if "mask_var" in params:
            factor_genes = pd.Index(entry.get("factors", {}).get("genes", []), dtype=object)
            mask = adata.var_names.isin([*tree_input.variance.index, *find_current_names(adata, key, factor_genes)])
    if not (counts := find_source_counts(adata, options.layer, workers)):
        return None
    source = Source("counts", options.batch_key, counts=counts)
    if entry["feature_kind"] == "counts":
        source = restore_gene_order(adata, key, source)
    return compute_features(read_input(adata, source, mask), params["min_snr"], workers)

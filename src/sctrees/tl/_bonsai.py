"""`tl.bonsai`."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.metadata import version
from os import PathLike
from typing import Any, Literal

import numpy as np
from anndata import AnnData

from sctrees._adata.inputs.annotations import BatchKey, list_batch_columns
from sctrees._adata.inputs.selection import MaskVar, read_var_mask
from sctrees._adata.inputs.validation import require_choice, require_integer, warn_excluded_cells
from sctrees._adata.methods.bonsai.batches import align_features, build_alignment_slots
from sctrees._adata.methods.bonsai.factors import CountFactors, build_factor_slots
from sctrees._adata.methods.bonsai.features import Features, compute_features
from sctrees._adata.methods.bonsai.initialization import read_initialization, restrict_initialization
from sctrees._adata.methods.bonsai.inputs import read_input
from sctrees._adata.methods.bonsai.search import fit_feature_factors, search_features
from sctrees._adata.methods.bonsai.sources import (
    InputOptions,
    Source,
    compute_fingerprint,
    find_source_counts,
    select_source,
)
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.storage.results import read_entry, store_result, validate_target
from sctrees._adata.trees.external import TreeSource
from sctrees._adata.trees.serialization import build_cell_tree_slots
from sctrees._base.checkpoint import Checkpoint
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.log import logger, warn
from sctrees._base.parallel import Workers
from sctrees._base.types import Bools, Seed
from sctrees._methods.bonsai.build import SearchPlan, needs_backbone
from sctrees._methods.bonsai.factor_tree import FactorTree
from sctrees._methods.bonsai.search.local_search import SearchSettings
from sctrees._tree.tree import Tree

_MIN_FEATURES = 20  # with fewer, the tree is poorly resolved


@accept_series("batch_key")
@fill_shared_docs
def bonsai(
    adata: AnnData,
    *,
    model: Literal["factors", "paper"] = "factors",
    layer: str | None = None,
    error_layer: str | None = None,
    use_rep: str | None = None,
    mask_var: MaskVar = None,
    batch_key: BatchKey = None,
    min_snr: float = 1.0,
    scale: bool | None = None,
    init: TreeSource = "ward",
    effort: int = 1,
    strategy: Literal["auto", "full", "backbone"] = "auto",
    checkpoint: str | PathLike[str] | None = None,
    key_added: str = "bonsai",
    n_jobs: int | None = None,
    client: Any = None,
    rng: Seed = 0,
    copy: bool = False,
) -> AnnData | None:
    """Find the most likely tree of the cells (Bonsai; de Groot et al., 2026).

    Distances along its branches follow the squared distances between the cells, at all scales.
    Unless the arguments name the input, it takes the first of these that it finds, and logs which:

    1. counts in `layers["counts"]`, `X` or `raw`;
    2. counts recovered from `normalize_total` and `log1p`, in `X` or `raw`;
    3. the result of :func:`sctrees.pp.sanity`, which under `model="paper"` comes first;
    4. `obsm["X_pca"]`, or else `X`, as points without error bars.

    Parameters
    ----------
    {adata}
    model
        For counts, `"factors"` adds a count factor model, which uses the genes that are too weak by themselves, and
        learns which genes drift together. `"paper"` is the published likelihood, which all other inputs get.
    layer
        The layer to read: counts, normalized counts, or any other values.
    error_layer
        Error bars (standard deviations) for the values in `layer` or `X`. Infinity marks a missing value.
    use_rep
        An entry of `obsm`, or `"X"`, to take as points without error bars.
    {mask_var}
        `highly_variable` counts only if named here.
    {batch_key}
        Under `model="paper"`, each batch is instead centered on its own mean, which suits only equal compositions.
    min_snr
        Use the features whose signal-to-noise ratio is at least this.
    scale
        Let each feature diffuse in proportion to its variance. By default yes, except for an embedding.
    init
        Where the search starts: `"ward"`, for Ward's linkage; `"greedy"`, for the paper's merging from a star; a
        column of `obs`, whose groups start as clades; or a tree of the cells (a `Tree`, Newick text or a path).
        Any but the first needs the full search.
    effort
        Above 1, perturb the tree `effort - 1` times with the paper's random nearest-neighbor interchanges (NNI),
        and keep the best result.
    strategy
        `"full"` searches the whole tree at once. `"backbone"` grows it in stages, a region at a time, in
        bounded memory. `"auto"` takes that above 30,000 cells, or from 8,000 if there are many features.
    checkpoint
        A directory for intermediate results. After an interruption, the same call resumes from it, to the same result.
        `rng` must then be an integer.
    {key_added}
    {n_jobs}
    {client}
    {rng}
    {copy}

    Returns
    -------
    The copy, or None. A cell without data is left off the tree and gets missing values.

    `uns["bonsai"]`
        `newick`, `log_likelihood`, the names of the `features` used, their `feature_variance` and
        `feature_kind`, the `input_kind` (`"counts"`, `"sanity"`, `"values"` or `"embedding"`), and `params`.
    `obs["bonsai_node"]`, `obs["bonsai_tree_id"]`
        Each cell's leaf and the tree's digest, which :func:`sctrees.get.tree` reads.
    `obs["bonsai_pseudotime"]`
        The distance from the root.
    `obsm["X_bonsai"]`
        The leaf's position in the equal-angle layout.
    `obsm["X_bonsai_factors"]`, `obsm["bonsai_factors_error"]`, `uns["bonsai"]["factors"]`
        The count factors, usable as `use_rep`, their error bars and their model; see :func:`sctrees.get.modules`.
    `obsm["X_bonsai_pca"]`
        Principal components of the log expression that the factors predict, for use wherever `X_pca` serves.
    `uns["bonsai"]["heritability"]`, `["factor_weight"]`, `["n_programs"]`
        How well single genes resolve close relatives, the weight that this gave the factors, and the number of
        directions of correlated drift.
    `obsm["bonsai_batch_shift"]`, `uns["bonsai"]["batch_loadings"]`
        With `batch_key`, the shift that aligned each cell, which the factors include, and its effect on each feature.
    `var["bonsai_used"]`
        Whether the feature was used.

    Notes
    -----
    With `batch_key`, the count factors, or 50 principal components of other input, are aligned one batch at a time,
    from the most diverse. A batch gets one shift from mutual nearest neighbors, and each of up to 40 clusters in it
    another, unless that lies within the cluster's spread or runs along an axis that separates populations. The genes
    get the shift times their loadings, so the tree uses at most the 2,000 genes of the factors.

    Examples
    --------
    >>> adata = sct.datasets.counts_on_tree(200)
    >>> sct.tl.bonsai(adata)
    >>> tree = sct.get.tree(adata)
    """
    validate_target(adata, key_added, copy=copy)
    require_choice(model, "model", ("factors", "paper"))
    require_integer(effort, "effort")
    require_choice(strategy, "strategy", ("auto", "full", "backbone"))
    if checkpoint is not None and (rng is None or isinstance(rng, np.random.Generator)):
        raise InputError("With `checkpoint`, `rng` must be a whole number, so that the same call can resume the run.")
    initialization = read_initialization(adata, init)
    if initialization != "ward" and strategy == "backbone":
        raise InputError("`init` needs the full search. Omit `init` or `strategy`.")
    batch_columns = list_batch_columns(batch_key)
    batch_key = batch_columns[0] if len(batch_columns) == 1 else batch_columns or None
    mask = None if mask_var is None else read_var_mask(adata, mask_var)
    with Workers(n_jobs, client) as workers:
        source = select_source(adata, InputOptions(layer, error_layer, use_rep, batch_key, mask), workers)
        if model == "factors" and source.kind == "sanity" and layer is None:
            source, mask = _replace_sanity_by_counts(adata, source, mask, workers)
        data = read_input(adata, source, mask)
        warn_excluded_cells(adata, data.cells, "counts or data")

        features = compute_features(data, min_snr, workers, center=model == "paper")
        del data  # it may hold a dense copy of the values, which the search does not need
        fingerprint = compute_fingerprint(adata, features.source, features.var_index, workers)
        _report_features(features, adata.n_vars, min_snr, model)
        seed = int(np.random.default_rng(rng).integers(2**63))
        factors = fit_feature_factors(features, seed, workers) if model == "factors" else None
        features = align_features(features, factors, workers)
        scale = features.default_scale if scale is None else scale
        use_backbone = strategy == "backbone" or (
            strategy == "auto" and initialization == "ward" and needs_backbone(*features.measurements.shape)
        )
        plan = SearchPlan(
            seed, use_backbone, restrict_initialization(initialization, features.cells), SearchSettings(effort)
        )
        plan = replace(plan, checkpoint=Checkpoint(checkpoint, _identify_run(features, factors, scale, plan)))
        result = search_features(features, factors, scale, plan, workers)

    slots = build_cell_tree_slots(adata, key_added, result.tree)
    slots["uns"] |= {
        "log_likelihood": float(result.log_likelihood),
        "features": features.names.to_numpy(object),
        "feature_variance": features.variance,
        "feature_kind": features.kind,
        "input_kind": source.kind,
    }
    if factors is not None and isinstance(result, FactorTree):
        for slot, entries in build_factor_slots(key_added, factors, features.cells, adata.n_obs).items():
            slots[slot] |= entries
        slots["uns"] |= {name: getattr(result, name) for name in ("heritability", "factor_weight", "n_programs")}
    for slot, entries in build_alignment_slots(key_added, features, adata.n_obs).items():
        slots[slot] |= entries
    slots["var"] = {f"{key_added}_used": np.isin(np.arange(adata.n_vars), features.var_index)}
    params = {
        "source": features.description,
        "model": "paper" if factors is None else "factors",
        "layer": layer,
        "error_layer": error_layer,
        "use_rep": source.use_rep,
        "mask_var": mask_var,
        "batch_key": source.batch_key,
        "min_snr": min_snr,
        "scale": scale,
        "init": init if isinstance(init, str) and ";" not in init else "a tree",
        "effort": effort,
        "strategy": "backbone" if use_backbone else "full",
        "rng": rng,
    }
    return store_result(adata, key_added, tool="bonsai", params=params, fingerprint=fingerprint, copy=copy, **slots)


def _report_features(features: Features, n_vars: int, min_snr: float, model: str) -> None:
    """Log the input, and warn if the tree rests on the few of the `n_vars` features that passed `min_snr`."""
    n_cells, n_features = features.measurements.shape
    logger.info("Bonsai reads the %s: %s cells, %s features", features.description, f"{n_cells:,}", f"{n_features:,}")
    has_factors = model == "factors" and features.all_genes is not None  # they use the weak genes too
    if n_features < min(_MIN_FEATURES, n_vars // 2) and features.kind != "embedding" and not has_factors:
        warn(f"Only {n_features} features pass `min_snr={min_snr}`, so the tree will be poorly resolved.")


def _replace_sanity_by_counts(
    adata: AnnData, source: Source, mask: Bools | None, workers: Workers
) -> tuple[Source, Bools | None]:
    """Return the counts and genes that Sanity was fitted to, if they are still present: the factors need them."""
    if not (counts := find_source_counts(adata, None, workers)):
        return source, mask
    if "mask_var" in read_entry(adata, "sanity")["params"]:
        mask = adata.var["sanity_variance"].notna().to_numpy() & (True if mask is None else mask)
    return Source("counts", source.batch_key, counts=counts), mask


def _identify_run(features: Features, factors: CountFactors | None, scale: bool, plan: SearchPlan) -> Iterator[Any]:
    """Yield everything that determines the result, for the checkpoint's digest."""
    yield from (version("sctrees"), plan.use_backbone, plan.settings, plan.seed, scale, features.variance)
    yield from (plan.start.parent, plan.start.row) if isinstance(plan.start, Tree) else (plan.start,)
    yield from features.measurements.get_identifying_arrays()
    yield None if factors is None else factors.scores

"""`tl.place`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.annotations import BatchKey, list_batch_columns, read_groups, read_pseudotime
from sctrees._adata.inputs.colors import MISSING_COLOR, get_color_mapping
from sctrees._adata.inputs.validation import format_names, warn_excluded_cells
from sctrees._adata.methods.bonsai.queries import measure_query
from sctrees._adata.methods.bonsai.query_novelty import compute_query_novelty
from sctrees._adata.methods.bonsai.query_projection import project_query
from sctrees._adata.methods.bonsai.tree_features import get_measurement_rows
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.storage.fingerprints import InputMatrix
from sctrees._adata.storage.results import expand_to_axis, read_entry, store_result, validate_target
from sctrees._adata.trees.serialization import build_group_tree_slots, read_tree
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.log import logger
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Floats
from sctrees._methods.bonsai.inference.label_transfer import place_queries
from sctrees._tree.editing import prune_tree

_RESERVED_COLUMNS = ("node", "offset", "tree_id", "pseudotime", "distance", "confidence", "novelty", "unknown")
_UNKNOWN_LABEL = "unknown"


@accept_series("labels", data="reference")
@accept_series("batch_key", data="query")
@fill_shared_docs
def place(
    query: AnnData,
    reference: AnnData,
    labels: str | Sequence[str] = (),
    *,
    key: str = "bonsai",
    layer: str | None = None,
    batch_key: BatchKey = None,
    max_novelty: float | None = 1.0,
    key_added: str = "placed",
    n_jobs: int | None = None,
    client: Any = None,
    copy: bool = False,
) -> AnnData | None:
    """Place new cells on a fixed Bonsai tree (phylogenetic placement), and transfer its labels.

    The query is measured as the reference was: counts go through the reference's fit of Sanity and its factor model,
    so without `batch_key` a cell's position does not depend on the other new cells. Library sizes come from the genes
    that both have. A cell is labeled `"unknown"` if the reference has nothing like it, in any of those genes.
    An embedding must be in the reference's space, and other values must be processed as the reference's were.

    Parameters
    ----------
    query
        The new cells. Features are matched by name.
    reference
        The cells whose tree :func:`sctrees.tl.bonsai` built, or some of them, with the data it was built from.
    labels
        Columns of `reference.obs` to transfer.
    {key}
    layer
        The query's layer to read. By default, counts are sought as in :func:`sctrees.tl.bonsai`.
    batch_key
        One or more columns of `query.obs`. Each batch is aligned to the reference, whatever its composition.
        If the reference's batches were centered (`model="paper"`), the query's are centered instead.
    max_novelty
        Label a cell `"unknown"` if its novelty exceeds this. None skips the test.
    {key_added}
    {n_jobs}
    {client}
    {copy}

    Returns
    -------
    The copy, or None. All is written to the query; a cell without data gets missing values.

    `uns["placed"]`, `obs["placed_node"]`, `obs["placed_offset"]`, `obs["placed_tree_id"]`
        The reference's tree and each cell's point on it. `sctrees.pl.tree(query, key="placed")` draws them.
    `obs["placed_pseudotime"]`, `obs["placed_distance"]`
        The distance from the root to that point, and from there to the cell. If :func:`reroot` has measured the
        reference's pseudotime between neighbors, the former is its mean near that point.
    `obs["placed_novelty"]`, `obs["placed_unknown"]`
        How far the cell and its neighbors in the query lie from the reference, and whether that exceeds `max_novelty`.
    `obs["placed_confidence"]`
        The chosen branch's fraction of the candidates' likelihood (the likelihood weight ratio).
    `obs["placed_<label>"]`, `obs["placed_<label>_probability"]`
        The most frequent label near the candidates, and its probability; `"unknown"` and NaN for an unknown cell.

    Notes
    -----
    The genes that mark a new type are not among the tree's features. So novelty comes from new count factors, fitted to
    both data sets: each cell's difference from its nearest reference cells is averaged over its neighbors in the query,
    which cancels noise and keeps the offset of a new population.
    The comparison is in predicted expression, and allows for the part of a batch effect that its alignment leaves.

    If the reference was aligned, a cell without `batch_key` gets the shift of the reference cells that it resembles. A
    label's probability is that of a random walk from the candidate branches. `placed_distance` compares only within one
    reference and set of genes.

    Examples
    --------
    >>> adata = sct.datasets.counts_on_tree(200)
    >>> reference, query = adata[:150].copy(), adata[150:].copy()
    >>> sct.tl.bonsai(reference)
    >>> sct.tl.place(query, reference, "clade")
    """
    validate_target(query, key_added, copy=copy)
    if max_novelty is not None and not max_novelty > 0:
        raise InputError(f"`max_novelty` must be a positive number or None, not {max_novelty!r}.")
    batch_columns = list_batch_columns(batch_key)
    tree = read_tree(reference, key)
    if read_entry(reference, key)["tool"] != "bonsai":
        raise InputError(f"reference.uns[{key!r}] is not a tree from `sctrees.tl.bonsai`, so it cannot score cells.")
    labels = [labels] if isinstance(labels, str) else list(dict.fromkeys(labels))
    suffixes = pd.Index([*_RESERVED_COLUMNS, *labels, *(f"{name}_probability" for name in labels)])
    if len(conflicts := suffixes[suffixes.duplicated()]):
        raise InputError(
            f"`labels`: two results would be stored as obs['{key_added}_{conflicts[0]}']. "
            "Copy the reference's column to another name."
        )
    annotations = {name: read_groups(reference, name, "labels") for name in labels}
    if empty := [name for name, (codes, _) in annotations.items() if (codes[tree.row[tree.leaves]] == NULL).all()]:
        raise InputError(f"`labels`: no cell on the tree has a value in {format_names(empty)}.")
    with Workers(n_jobs, client) as workers:
        matched = measure_query(query, reference, key, layer, batch_columns or None, workers)
        features = matched.reference_features
        cells = matched.cells
        warn_excluded_cells(query, cells, "counts or data")
        tree = prune_tree(tree, get_measurement_rows(tree, features, reference.n_obs) != NULL)
        measured_tree = replace(tree, row=get_measurement_rows(tree, features, reference.n_obs))
        projected = project_query(matched, reference, key, bool(batch_columns), workers)
        placements = place_queries(measured_tree, *projected, workers)
        novelty: Floats = np.zeros(len(cells))
        if max_novelty is not None:
            nearest_rows = placements.sample_nearest_rows(measured_tree)
            novelty = compute_query_novelty(matched, nearest_rows, bool(batch_columns), workers)
    is_unknown = novelty > (max_novelty or np.inf)
    if is_unknown.any():
        logger.info("the reference has nothing like %s of %s cells", f"{is_unknown.sum():,}", f"{len(cells):,}")

    def expand_to_query(values: Any, fill: float = np.nan) -> Any:
        return expand_to_axis(values, cells, query.n_obs, fill)

    node = placements.node[:, 0]
    unlabeled_tree = replace(tree, label=np.full(tree.n_nodes, "", object))  # or plots would show the reference's names
    slots = build_group_tree_slots(
        key_added, unlabeled_tree, expand_to_query(node, NULL), expand_to_query(placements.distal_length)
    )
    obs = {
        "pseudotime": expand_to_query(tree.depth[node] - placements.distal_length),
        "distance": expand_to_query(placements.pendant_length),
        "confidence": expand_to_query(placements.confidence),
    }
    if "branches" in read_entry(reference, key):  # its pseudotime is not the depth
        time = np.r_[read_pseudotime(reference, f"{key}_pseudotime"), np.nan][tree.row]
        obs["pseudotime"] = expand_to_query(placements.predict_values(tree, time))
    if max_novelty is not None:
        obs |= {"novelty": expand_to_query(novelty), "unknown": expand_to_query(is_unknown, False)}
    for name, (codes, categories) in annotations.items():
        probabilities = placements.predict_label_probabilities(tree, np.r_[codes, NULL][tree.row], len(categories))
        names = pd.Index([*categories, *([_UNKNOWN_LABEL] if is_unknown.any() else [])]).unique()
        predicted = np.where(is_unknown, (names == _UNKNOWN_LABEL).argmax(), probabilities.argmax(axis=1))
        obs[name] = pd.Categorical.from_codes(expand_to_query(predicted, NULL), names)
        obs[f"{name}_probability"] = expand_to_query(np.where(is_unknown, np.nan, probabilities.max(axis=1)))
    slots["obs"] = {f"{key_added}_{name}": values for name, values in obs.items()} | slots["obs"]
    params = {"key": key, "labels": labels or None, "layer": layer, "batch_key": batch_key, "max_novelty": max_novelty}
    result = store_result(
        query, key_added, tool="place", params=params, matrix=InputMatrix(layer, reads_counts=True), copy=copy, **slots
    )
    for name in labels:
        colors = get_color_mapping(reference, name)
        (query if result is None else result).uns[f"{key_added}_{name}_colors"] = [
            colors.get(label, MISSING_COLOR) for label in obs[name].categories
        ]
    return result

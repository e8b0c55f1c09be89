"""Align the batches of Bonsai's features, and store and read their shifts."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.ndimage import uniform_filter1d

from sctrees._adata.inputs.selection import find_unique_indices
from sctrees._adata.inputs.validation import get_required
from sctrees._adata.methods.bonsai.factors import CountFactors
from sctrees._adata.methods.bonsai.features import Features
from sctrees._adata.storage.results import expand_to_axis, read_entry
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Floats, Ints
from sctrees._methods.bonsai.model.shifted import PrincipalComponents, ShiftedMeasurements
from sctrees._numerics.alignment import align_batches


def align_features(features: Features, factors: CountFactors | None, workers: Workers) -> Features:
    """Return `features` with their batches aligned, unless they are already aligned or centered.

    Genes follow the shifts of the `factors`, and are dropped if they have no loadings. Without factors, the shifts
    are estimated in the principal components of the features.
    """
    if isinstance(features.measurements, ShiftedMeasurements):
        return features
    if factors is not None and factors.shift is not None:
        genes = find_unique_indices(factors.genes, features.names)
        if len(modeled := np.flatnonzero(genes != NULL)):
            return shift_features(
                features.take_features(modeled), factors.shift, factors.model.loadings[genes[modeled]]
            )
    if not features.has_batches:
        return features
    components = PrincipalComponents.fit_sample(
        features.measurements, features.build_scaling(features.default_scale), workers
    )
    points = components.project_cells(features.measurements, workers)
    shift = align_batches(points, features.batches.codes, workers) - points
    return shift_features(features, shift, components.loadings)


def remove_mixed_variation(factors: CountFactors, order: Ints) -> CountFactors:
    """Shrink the directions of `factors` in which neighboring cells differ; `order` lists the rows along a tree.

    An embedding that corrects for batches mixes them, so this removes their effects without their labels. One linear
    map serves all cells, and so cannot copy the tree's clades into the scores.
    """
    centered = factors.scores - factors.scores.mean(axis=0)
    points = centered[order]
    n_neighbors = 2 + 2 * int(len(points) ** 0.5 / 4)
    window_sum = (n_neighbors + 1) * uniform_filter1d(points, n_neighbors + 1, axis=0, mode="wrap")
    neighbor_mean = (window_sum - points) / n_neighbors
    shift = centered @ np.linalg.lstsq(points, neighbor_mean)[0] - centered
    return replace(
        factors, scores=factors.scores + shift, shift=shift + (0 if factors.shift is None else factors.shift)
    )


def shift_features(features: Features, shift: Floats, loadings: Floats) -> Features:
    """Return `features` with `shift @ loadings.T` added, in the units of their measurements."""
    return replace(features, measurements=ShiftedMeasurements(features.measurements, shift, loadings))


def build_alignment_slots(key: str, features: Features, n_obs: int) -> dict[str, dict[str, Any]]:
    """Return the `uns` and `obsm` entries of aligned `features`; none for others."""
    if not isinstance(measurements := features.measurements, ShiftedMeasurements):
        return {}
    return {
        "uns": {"batch_loadings": measurements.loadings * features.unit[:, None]},
        "obsm": {f"{key}_batch_shift": expand_to_axis(measurements.shift, features.cells, n_obs, np.float32(0))},
    }


def is_centered_tree(adata: AnnData, key: str) -> bool:
    """Return whether the tree `key` was built from batches that were each centered, as in the paper."""
    entry = read_entry(adata, key)
    if entry["tool"] != "bonsai" or "batch_loadings" in entry:
        return False
    return "batch_key" in entry["params"] and entry["params"].get("model") != "factors"


def read_batch_shift(adata: AnnData, key: str) -> Floats | None:
    """Return the shifts (n_obs, n_components) of the tree `key`; None if its batches were not aligned."""
    if "batch_loadings" not in read_entry(adata, key):
        return None
    return np.asarray(get_required(adata.obsm, f"{key}_batch_shift", "key", "obsm"), np.float32)


def apply_stored_shifts(adata: AnnData, key: str, features: Features, tree_names: pd.Index) -> Features:
    """Apply the stored shifts of the tree `key`, whose features are now called `tree_names`, to some of those."""
    if (shift := read_batch_shift(adata, key)) is None:
        return features
    loadings = read_entry(adata, key)["batch_loadings"][find_unique_indices(tree_names, features.names)]
    return shift_features(features, shift[features.cells], (loadings / features.unit[:, None]).astype(np.float32))

"""Bring a query into the space of a reference tree: its count factors, and the shifts of its batches."""

from dataclasses import replace

import numpy as np
from anndata import AnnData

from sctrees._adata.inputs.counts import Counts
from sctrees._adata.inputs.selection import find_unique_indices
from sctrees._adata.methods.bonsai.factors import CountFactors, read_count_factors, score_cells
from sctrees._adata.methods.bonsai.queries import MatchedQuery
from sctrees._adata.methods.bonsai.tree_features import build_tree_scaling, find_current_names
from sctrees._adata.storage.results import read_entry
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Floats
from sctrees._methods.bonsai.model.combined import CombinedMeasurements, combine_features, to_exact_moments
from sctrees._methods.bonsai.model.measurements import Measurements, Scaling
from sctrees._methods.bonsai.model.shifted import PrincipalComponents, ShiftedMeasurements
from sctrees._methods.factors.model import densify_counts
from sctrees._numerics.alignment import estimate_batch_shifts, transfer_shifts

_CALIBRATION_CELLS = 256
_N_CALIBRATION_STEPS = 4


def project_query(
    matched: MatchedQuery, reference: AnnData, key: str, is_batch: bool, workers: Workers
) -> tuple[Measurements, Measurements, Scaling]:
    """Return the reference's and the query's measurements of all features of the tree `key`, and their scaling.

    If `is_batch`, each batch of the query is aligned to the reference. Otherwise, a query cell gets the shift of
    the reference cells that it resembles, if those were aligned.
    """
    features = matched.reference_features
    cells = features.measurements
    queries: Measurements = matched.measurements
    scaling = build_tree_scaling(reference, key, features)
    must_shift = not features.is_centered and (is_batch or isinstance(cells, ShiftedMeasurements))

    def compute_shifts(query_points: Floats, points: Floats, stored_shift: Floats | float) -> Floats:
        if is_batch:
            return estimate_batch_shifts(query_points, matched.batch, points, workers)
        return transfer_shifts(query_points, points - stored_shift, points, workers)

    factors = read_count_factors(reference, key, features.cells)
    if factors is not None:
        factors = replace(factors, genes=find_current_names(reference, key, factors.genes))
    if factors is None or matched.counts is None or not factors.genes.isin(matched.counts.names).any():
        if must_shift:
            components = PrincipalComponents.fit_sample(cells, features.build_scaling(features.default_scale), workers)
            points = components.project_cells(cells, workers)
            stored_shift = points - components.project_cells(features.unaligned_measurements, workers)
            shift = compute_shifts(components.project_cells(queries, workers), points, stored_shift)
            queries = ShiftedMeasurements(matched.measurements, shift, components.loadings)
        return cells, queries, scaling

    if isinstance(cells, ShiftedMeasurements):
        factors = replace(factors, shift=cells.shift)
    scores = _score_query(factors, matched.counts, _estimate_library_scale(factors, matched.reference_counts), workers)
    if must_shift:
        shift = compute_shifts(scores, factors.scores, 0.0 if factors.shift is None else factors.shift)
        scores = scores + shift
        loadings = np.r_[factors.model.loadings, np.zeros_like(shift[:1])]  # NULL selects the row of zeros
        queries = ShiftedMeasurements(
            matched.measurements, shift, loadings[find_unique_indices(factors.genes, features.names)]
        )
    entry = read_entry(reference, key)
    # The stored variance keeps the units of the tree, even if the reference is now a subset.
    variance = np.asarray(entry["factors"]["observed_variance"])
    combined, combined_scaling = combine_features(cells, scaling, factors.scores, entry["factor_weight"], variance)
    query_factors = to_exact_moments(scores[:, : combined.factors.shape[2]])
    return combined, CombinedMeasurements(queries, query_factors), combined_scaling


def _score_query(factors: CountFactors, counts: Counts, library_scale: float, workers: Workers) -> Floats:
    """Return the scores of the cells of `counts` under the stored model, from those of its genes that they have."""
    indices = find_unique_indices(counts.names, factors.genes)
    counts = counts.take_genes(indices[indices != NULL])
    model = factors.model.take_genes(np.flatnonzero(indices != NULL))
    return score_cells(
        model, workers.map(counts.read_block, counts.blocks), library_scale * counts.library_size, workers
    )[0]


def _estimate_library_scale(factors: CountFactors, counts: Counts | None) -> float:
    """Return the library sizes that the model was fitted with, over those of the reference's `counts`.

    These cover only the genes that the query shares. The ratio is that at which the stored scores fit best.
    """
    if counts is None:
        return 1.0
    indices = find_unique_indices(counts.names, factors.genes)
    model = factors.model.take_genes(np.flatnonzero(indices != NULL))
    rows = slice(0, min(_CALIBRATION_CELLS, counts.blocks[0].stop))
    sample = densify_counts(counts.take_genes(indices[indices != NULL]).read_block(rows))
    scores = factors.scores[rows] - (0 if factors.shift is None else factors.shift[rows])
    scale = 1.0
    for _ in range(_N_CALIBRATION_STEPS):
        gradient, information = model.compute_derivatives(sample, scale * counts.library_size[rows], scores)
        scale *= float(np.exp(np.clip(gradient.sum() / (information.sum() + 1e-30), -1, 1)))
    return scale

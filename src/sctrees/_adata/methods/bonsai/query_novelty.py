"""Find the query cells that a reference has nothing like. No AnnData is read here."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from sctrees._adata.inputs.counts import Counts
from sctrees._adata.inputs.selection import find_unique_indices
from sctrees._adata.methods.bonsai.factors import score_cells, select_factor_genes
from sctrees._adata.methods.bonsai.queries import MatchedQuery
from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import NULL, Bools, Floats, Ints
from sctrees._methods.bonsai.inference.novelty import score_novelty
from sctrees._methods.bonsai.model.measurements import DenseMeasurements
from sctrees._methods.bonsai.model.shifted import PrincipalComponents
from sctrees._methods.factors.embedding import embed_expression
from sctrees._methods.factors.fit import fit_factors
from sctrees._methods.sanity.model import fit_sanity
from sctrees._numerics.alignment import align_batches, estimate_batch_shifts

_MAX_FITTED_CELLS = 2500  # of the reference, and of the query
_BLOCK_CELLS = 1024
# A query with less than this fraction of the reference's variance holds one population, or a few related ones.
_MIN_DIVERSITY = 0.5


class _JointSpace(NamedTuple):
    """Coordinates in which a batch effect is a shift, and their map to those in which cells are compared."""

    reference: Floats
    query: Floats
    embed_points: Callable[[Floats], Floats]


def compute_query_novelty(matched: MatchedQuery, nearest_rows: Ints, is_batch: bool, workers: Workers) -> Floats:
    """Return the novelty of each query cell. `nearest_rows` are the rows of the reference's features near the query.

    A shift of the whole query is taken for a batch effect if `is_batch`, or if several populations share it.
    """
    features = matched.reference_features
    is_compared = _sample_cells(len(features.cells))
    is_compared[nearest_rows] = True
    fitted = _fit_joint_factors(matched, is_compared, workers) or _fit_joint_components(matched, is_compared, workers)
    reference, query, embed_points = fitted
    aligned = query
    if is_batch or query.var(axis=0).sum() > _MIN_DIVERSITY * reference.var(axis=0).sum():
        reference = align_batches(reference, features.batches.codes[is_compared], workers)
        aligned = query + estimate_batch_shifts(query, matched.batch, reference, workers)
    query, aligned, reference = np.split(embed_points(np.r_[query, aligned, reference]), [len(query), 2 * len(query)])
    return score_novelty(aligned, reference, ((aligned - query) ** 2).sum(axis=1), workers)


def _sample_cells(n_cells: int) -> Bools:
    return np.random.default_rng(0).permutation(n_cells) < _MAX_FITTED_CELLS


def _fit_joint_components(matched: MatchedQuery, is_compared: Bools, workers: Workers) -> _JointSpace:
    """Return principal components of the tree's features, fitted to the reference and the query together."""
    features = matched.reference_features
    reference = features.unaligned_measurements.take_cells(np.flatnonzero(is_compared))
    samples = (
        cells.take_cells(np.flatnonzero(_sample_cells(cells.shape[0]))) for cells in (reference, matched.measurements)
    )
    moments = np.concatenate([sample.compute_moments(workers) for sample in samples], axis=1)
    components = PrincipalComponents.fit_sample(
        DenseMeasurements(moments), features.build_scaling(features.default_scale), workers
    )
    return _JointSpace(
        components.project_cells(reference, workers),
        components.project_cells(matched.measurements, workers),
        np.asarray,
    )


def _fit_joint_factors(matched: MatchedQuery, is_compared: Bools, workers: Workers) -> _JointSpace | None:
    """Return count factors of the reference and the query together; None without counts or factors.

    The genes are selected anew, since those that mark a new type do not vary in the reference.
    """
    if matched.reference_counts is None or matched.counts is None:
        return None
    indices = find_unique_indices(matched.counts.names, matched.reference_counts.names)
    reference = matched.reference_counts.take_genes(indices != NULL)
    query = matched.counts.take_genes(indices[indices != NULL])
    samples = [(counts, _sample_cells(len(counts.cells))) for counts in (reference, query)]
    matrix = sparse.csr_array(sparse.vstack([block for sample in samples for block in _read_rows(*sample, workers)]))
    library_size = np.concatenate([counts.library_size[is_sampled] for counts, is_sampled in samples])
    blocks = split_range(len(library_size), _BLOCK_CELLS)
    fit = fit_sanity(matrix.__getitem__, blocks, library_size, np.zeros(len(library_size), np.int64), workers)
    if not len(genes := select_factor_genes(fit)):
        return None
    model, _ = fit_factors(matrix[:, genes], library_size, fit.mean[genes], fit.variance[genes], 0, workers)
    if not model.n_factors:
        return None

    def score_rows(counts: Counts, is_selected: Bools) -> Floats:
        matrices = _read_rows(counts.take_genes(genes), is_selected, workers)
        return score_cells(model, matrices, counts.library_size[is_selected], workers)[0]

    embed_points = partial(embed_expression, model, library_size=float(np.median(library_size)), workers=workers)
    return _JointSpace(
        score_rows(reference, is_compared), score_rows(query, np.ones(len(query.cells), bool)), embed_points
    )


def _read_rows(counts: Counts, is_selected: Bools, workers: Workers) -> Iterator[sparse.csr_array]:
    return workers.map(lambda rows: counts.read_block(rows)[is_selected[rows]], counts.blocks)

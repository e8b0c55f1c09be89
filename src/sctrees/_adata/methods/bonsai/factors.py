"""Fit count factors to Bonsai's input, and store and read them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from sctrees._adata.inputs.counts import Counts
from sctrees._adata.inputs.matrices import read_rows
from sctrees._adata.inputs.validation import get_required
from sctrees._adata.storage.results import expand_to_axis, read_entry
from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Floats, Ints
from sctrees._methods.factors.embedding import embed_expression
from sctrees._methods.factors.fit import fit_factors
from sctrees._methods.factors.model import CountBlock, FactorModel, project_cells
from sctrees._methods.sanity.model import SanityFit

_MAX_GENES = 2000
_MIN_GENE_COUNTS = 5  # in all cells together
# The model is fitted to this many cells, or to a twentieth of a larger atlas, whose rare types need more.
_SAMPLE_RANGE = 5000, 40_000
_TASK_CELLS = 512


@dataclass(frozen=True)
class CountFactors:
    """A factor model of some genes, and the scores of the cells that have counts."""

    model: FactorModel
    genes: pd.Index
    scores: Floats  # float32 (n_cells, n_factors): the posterior means
    variance: Floats  # of the posteriors
    shift: Floats | None = None  # the part of `scores` that the alignment of batches added
    library_size: float = np.nan  # the median, at which the cells are embedded
    embedding: Floats | None = None  # the shape is that of `scores`

    def embed_scores(self, workers: Workers) -> Self:
        """Return the factors with the `embedding` of their present scores."""
        return replace(self, embedding=embed_expression(self.model, self.scores, self.library_size, workers))


def select_factor_genes(fit: SanityFit) -> Ints:
    """Return the ascending indices of the genes with the highest signal-to-noise ratio, however low it is."""
    is_detected = fit.totals.sum(axis=0) >= _MIN_GENE_COUNTS
    ranking = np.argsort(-np.where(is_detected, fit.snr, -1), kind="stable")
    return np.sort(ranking[: min(_MAX_GENES, is_detected.sum())])


def fit_count_factors(counts: Counts, fit: SanityFit, genes: Ints, seed: int, workers: Workers) -> CountFactors:
    """Fit the factor model to some `genes` of `counts` and of their Sanity `fit`, and score every cell."""
    counts = counts.take_genes(genes)
    fit = fit.take_genes(genes)
    n_cells = len(counts.cells)
    is_sampled = np.random.default_rng(seed).permutation(n_cells) < np.clip(n_cells // 20, *_SAMPLE_RANGE)
    blocks = workers.map(lambda rows: counts.read_block(rows)[is_sampled[rows]], counts.blocks, "Reading counts")
    sample = sparse.csr_array(sparse.vstack(list(blocks), format="csr"))
    model, scores = fit_factors(sample, counts.library_size[is_sampled], fit.mean, fit.variance, seed, workers)
    initial_scores = expand_to_axis(scores, np.flatnonzero(is_sampled), n_cells, np.float32(0))
    matrices = [sample] if is_sampled.all() else workers.map(counts.read_block, counts.blocks)
    scores, variance = score_cells(model, iter(matrices), counts.library_size, workers, initial_scores)
    return CountFactors(model, counts.names, scores, variance, library_size=float(np.median(counts.library_size)))


def score_cells(
    model: FactorModel,
    matrices: Iterator[sparse.csr_array],
    library_size: Floats,
    workers: Workers,
    initial_scores: Floats | None = None,
) -> Floats:
    """Return the moments of the scores of the cells in `matrices`, which are consecutive blocks of counts."""
    scores = np.zeros((len(library_size), model.n_factors), np.float32) if initial_scores is None else initial_scores

    def iterate_tasks() -> Iterator[CountBlock]:
        start = 0
        for matrix in matrices:
            for rows in split_range(matrix.shape[0], _TASK_CELLS):
                yield read_rows(matrix, rows), library_size[start:][rows], scores[start:][rows]
            start += matrix.shape[0]

    if not model.n_factors:
        return np.zeros((2, len(library_size), 0), np.float32)
    return project_cells(model, iterate_tasks(), -(-len(library_size) // _TASK_CELLS), workers)


def build_factor_slots(key: str, factors: CountFactors, cells: Ints, n_obs: int) -> dict[str, dict[str, Any]]:
    """Return the `uns` and `obsm` entries of `factors`, whose scores are those of the rows `cells`."""
    model = factors.model
    if not model.n_factors:
        return {"uns": {}, "obsm": {}}
    assert factors.embedding is not None
    scores, variance, embedding = (
        expand_to_axis(values, cells, n_obs, np.float32("nan"))
        for values in (factors.scores, factors.variance, factors.embedding)
    )
    stored_model = {
        "genes": factors.genes.to_numpy(object),
        "loadings": model.loadings,
        "intercept": model.intercept,
        "residual_variance": model.residual_variance,
        "variance": model.score_variance,
        "observed_variance": factors.scores.var(axis=0),
    }
    obsm = {f"X_{key}_factors": scores, f"{key}_factors_error": np.sqrt(variance), f"X_{key}_pca": embedding}
    return {"uns": {"factors": stored_model}, "obsm": obsm}


def read_count_factors(adata: AnnData, key: str, cells: Ints) -> CountFactors | None:
    """Return the factors of the tree `key`, with the scores of the rows `cells`; None if it has no factors."""
    if (stored := read_entry(adata, key).get("factors")) is None:
        return None
    fields = "intercept", "loadings", "residual_variance", "variance"
    model = FactorModel(*(np.array(stored[field], np.float32, order="C") for field in fields))
    scores, error = (
        np.asarray(get_required(adata.obsm, name, "key", "obsm"), np.float32)[cells]
        for name in (f"X_{key}_factors", f"{key}_factors_error")
    )
    return CountFactors(model, pd.Index(stored["genes"]), scores, error**2)

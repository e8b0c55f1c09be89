"""The factor model's parameters, and the posterior of any cell's scores under them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Floats, Ints
from sctrees._methods.factors.likelihood import compute_derivatives
from sctrees._methods.factors.symmetric import get_diagonal_indices, pack_outer_products, solve_positive_definite

BLOCK_CELLS = 256  # a dense block of 2,000 genes then takes 2 MB per array
_MAX_SCORE_STEP = 3.0  # in prior standard deviations; the quadratic model does not hold further
_MAX_NEWTON_STEPS = 20  # most cells need two; a rare type lies many standard deviations from the prior mean
_STEP_TOLERANCE = 1.0  # root mean square, in error bars; the next Newton step would be far smaller

type CountBlock = tuple[sparse.csr_array, Floats, Floats]
"""The counts (n_cells, n_genes), the library sizes and the initial scores of some cells."""


class ScoreUpdate(NamedTuple):
    """The result of one Newton step. The layouts are those of `solve_positive_definite`."""

    scores: Floats
    squared_step: Floats  # the mean over the factors, in error bars
    precision: Floats  # the triangles of the posterior precisions
    covariance_factors: Floats


@dataclass(frozen=True)
class FactorModel:
    """log expression = log library size + intercept + scores @ loadings.T + residual. All arrays are float32."""

    intercept: Floats  # (n_genes,)
    loadings: Floats  # (n_genes, n_factors)
    residual_variance: Floats  # (n_genes,)
    score_variance: Floats  # (n_factors,): of the scores' normal prior

    @property
    def n_factors(self) -> int:
        """The number of factors."""
        return self.loadings.shape[1]

    def take_genes(self, genes: Ints) -> Self:
        """Return the model of some of the genes."""
        return replace(
            self,
            intercept=self.intercept[genes],
            loadings=self.loadings[genes],
            residual_variance=self.residual_variance[genes],
        )

    def compute_derivatives(self, counts: Floats, library_size: Floats, scores: Floats) -> tuple[Floats, Floats]:
        """Return the gradient and information of each of the dense `counts` with respect to its linear predictor."""
        design = np.c_[scores, np.ones(len(scores)), np.log(library_size)].astype(np.float32)
        gradient = design @ self._shifted_coefficients
        information = np.empty_like(gradient)
        compute_derivatives(counts, self.residual_variance, gradient, information)
        return gradient, information

    def update_scores(self, counts: Floats, library_size: Floats, scores: Floats) -> ScoreUpdate:
        """Take one Newton step from `scores` toward their posterior mode."""
        gradient, information = self.compute_derivatives(counts, library_size, scores)
        gradient = gradient @ self.loadings - scores / self.score_variance
        precision = self._loading_products @ information.T
        precision[get_diagonal_indices(self.n_factors)] += 1 / self.score_variance[:, None]
        step, covariance_factors = solve_positive_definite(precision, gradient)
        length = np.sqrt((step**2 / self.score_variance).sum(axis=1, keepdims=True))
        updated = scores + step / np.maximum(1, length / _MAX_SCORE_STEP)
        return ScoreUpdate(updated, (step * gradient).mean(axis=1), precision, covariance_factors)

    @cached_property
    def _loading_products(self) -> Floats:
        return pack_outer_products(self.loadings)

    @cached_property
    def _shifted_coefficients(self) -> Floats:
        shifted_intercept = self.intercept + np.log(self.residual_variance)
        return np.vstack([self.loadings.T, shifted_intercept, np.ones_like(shifted_intercept)])


def densify_counts(counts: sparse.csr_array) -> Floats:
    """Return a block of counts as a dense float32 array."""
    return counts.astype(np.float32, copy=False).toarray()


def _project_block(model: FactorModel, block: CountBlock) -> Floats:
    counts, library_size, initial_scores = block
    moments = np.stack([initial_scores, initial_scores])
    for rows in split_range(len(library_size), BLOCK_CELLS):
        dense = densify_counts(counts[rows])
        scores, variance = moments[:, rows]
        active = np.arange(len(dense))
        for _ in range(_MAX_NEWTON_STEPS):
            update = model.update_scores(dense[active], library_size[rows][active], scores[active])
            scores[active] = update.scores
            variance[active] = np.einsum("ijn,ijn->nj", update.covariance_factors, update.covariance_factors)
            if not len(active := active[update.squared_step >= _STEP_TOLERANCE**2]):
                break
    return moments


def project_cells(model: FactorModel, blocks: Iterable[CountBlock], n_blocks: int, workers: Workers) -> Floats:
    """Return the posterior means and variances (2, n_cells, n_factors) of the scores of the cells in `blocks`."""
    return np.concatenate(list(workers.distribute(partial(_project_block, model), blocks, "Factors", n_blocks)), axis=1)

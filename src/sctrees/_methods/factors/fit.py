"""Fit the factor model by Laplace EM, from the principal components of the residuals of a model without factors."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Floats
from sctrees._methods.factors.likelihood import accumulate_variance_derivatives
from sctrees._methods.factors.model import BLOCK_CELLS, FactorModel, densify_counts
from sctrees._methods.factors.symmetric import (
    get_diagonal_indices,
    pack_outer_products,
    solve_positive_definite,
    unpack_triangle,
)
from sctrees._numerics.pca import compute_principal_axes

MAX_FACTORS = 40  # the time grows with its square
_FACTORS_PER_COMPONENT = 2  # the likelihood resolves weaker directions than the PCA does, and shrinks any surplus
_EM_ITERATIONS = 3  # eight find no better neighbors
_MAX_PCA_CELLS = 4000
_BLOCK_GENES = 256
_SKETCH_SEED = 0  # of the randomized SVD and the permutation, so that the fit depends on the sampled cells alone
# Sanity gives a variance near 0 to a gene that shows no variation by itself, which would fix its loadings at 0.
_ADDED_VARIANCE = 0.2
_INITIAL_RESIDUAL_FRACTION = 0.6  # of a gene's variance; typical of the fitted values
_MIN_RESIDUAL_VARIANCE = 0.01
_INFORMATION_EXPONENT = 0.25  # between 0, which best separates types, and 0.5, which best predicts held-out counts
_INTERCEPT_PRECISION = 1e-3  # a nearly flat prior, which keeps the Hessian invertible


def fit_factors(
    counts: sparse.csr_array, library_size: Floats, mean: Floats, variance: Floats, seed: int, workers: Workers
) -> tuple[FactorModel, Floats]:
    """Fit the model to `counts` (n_cells, n_genes), given each gene's `mean` log fraction and `variance` from Sanity.

    The number of factors, possibly 0, follows from that of the principal components above those of permuted genes.
    The factors are in the metric of log expression, by descending variance. Also return approximate scores.
    """
    fit = _LaplaceEm(counts, library_size, mean, variance + _ADDED_VARIANCE, workers)
    fit.initialize_factors(np.random.default_rng(seed))
    if not fit.model.n_factors:
        return fit.model, fit.scores
    for iteration in range(_EM_ITERATIONS):
        if iteration:
            fit.update_cells()
        information = fit.update_genes(update_variance=iteration > 0)
    return _rotate_to_gene_metric(fit.model, fit.scores, information)


class _LaplaceEm:
    """The state of the fit. Scores have the prior N(0, I); loadings have N(0, gene_variance / loading_precision)."""

    def __init__(
        self, counts: sparse.csr_array, library_size: Floats, mean: Floats, variance: Floats, workers: Workers
    ) -> None:
        counts = counts.astype(np.float32)
        self.blocks = [(rows, counts[rows]) for rows in split_range(len(library_size), BLOCK_CELLS)]
        self.library_size = library_size
        self.workers = workers
        self.gene_variance = variance.astype(np.float32)
        no_loadings = np.zeros((len(mean), 0), np.float32)
        self.model = FactorModel(mean.astype(np.float32), no_loadings, self.gene_variance, np.ones(0, np.float32))
        self.scores: Floats = np.zeros((len(library_size), 0), np.float32)

    def initialize_factors(self, rng: np.random.Generator) -> None:
        """Start from the principal components of the standardized residuals, by Horn's parallel analysis."""

        def compute_residuals(block: tuple[slice, sparse.csr_array]) -> Floats:
            rows, counts = block
            return self.model.compute_derivatives(densify_counts(counts), self.library_size[rows], self.scores[rows])[0]

        is_sampled = rng.permutation(len(self.scores)) < _MAX_PCA_CELLS
        sample = np.vstack(list(self.workers.map(lambda b: compute_residuals(b)[is_sampled[b[0]]], self.blocks)))
        center = sample.mean(axis=0)
        sample -= center
        prior_deviation = np.sqrt(self.gene_variance)
        sample *= prior_deviation  # a residual is its gradient times its prior variance

        def compute_components(is_permuted: bool) -> tuple[Floats, Floats]:
            if is_permuted:
                return compute_principal_axes(_shift_columns(sample), 1, _SKETCH_SEED, n_iterations=4)
            return compute_principal_axes(sample, MAX_FACTORS, _SKETCH_SEED, n_iterations=2)

        (axes, singular_values), (_, (null_value,)) = self.workers.map(compute_components, [False, True])
        n_factors = min(
            _FACTORS_PER_COMPONENT * int((singular_values > null_value).sum()), len(axes), min(sample.shape) // 2
        )
        axes = axes[:n_factors].T
        spread = singular_values[:n_factors] / np.float32(np.sqrt(len(sample)))
        if is_sampled.all():
            self.scores = sample @ (axes / spread)
        else:
            projection = axes / spread * prior_deviation[:, None]
            blocks = self.workers.map(lambda block: (compute_residuals(block) - center) @ projection, self.blocks)
            self.scores = np.vstack(list(blocks))
        loadings = axes * spread * prior_deviation[:, None]
        self.model = FactorModel(
            self.model.intercept, loadings, _INITIAL_RESIDUAL_FRACTION * self.gene_variance, np.ones_like(spread)
        )
        self.score_covariance: Floats = np.zeros((n_factors, n_factors), np.float32)
        self.loading_precision: Floats = np.full(n_factors, n_factors, np.float32)

    def update_genes(self, *, update_variance: bool) -> Floats:
        """Take a Newton step for each gene's parameters. Return each gene's mean information per cell."""
        model = self.model
        k = model.n_factors

        def sum_block(block: tuple[slice, sparse.csr_array]) -> tuple[Floats, Floats, Floats]:
            rows, counts = block
            gradient, information = model.compute_derivatives(
                densify_counts(counts), self.library_size[rows], self.scores[rows]
            )
            design = np.c_[self.scores[rows], np.ones(len(gradient), np.float32)]
            variance_sums = np.zeros((2, gradient.shape[1]), np.float32)
            accumulate_variance_derivatives(gradient, information, model.residual_variance, variance_sums)
            return gradient.T @ design, pack_outer_products(design) @ information, variance_sums

        results = self.workers.map(sum_block, self.blocks)
        gradient, triangles, (variance_gradient, variance_information) = totals = next(results)
        for result in results:
            for total, term in zip(totals, result, strict=True):
                total += term

        information = triangles[-1].copy()
        coefficients = np.c_[model.loadings, model.intercept]
        prior = np.c_[
            self.loading_precision / self.gene_variance[:, None], np.full(len(gradient), _INTERCEPT_PRECISION)
        ]
        leverage = model.loadings @ self.score_covariance
        gradient -= prior * coefficients
        gradient[:, :k] -= information[:, None] * leverage
        triangles[: -k - 1] += self.score_covariance[np.tril_indices(k)][:, None] * information
        triangles[get_diagonal_indices(k + 1)] += prior.T
        posterior_variance = 1 / triangles[get_diagonal_indices(k + 1)].T

        def solve_block(genes: slice) -> None:
            step, _ = solve_positive_definite(triangles[:, genes], gradient[genes])
            coefficients[genes] += step / np.maximum(1, np.linalg.norm(step, axis=1, keepdims=True))

        self.workers.run(solve_block, split_range(len(gradient), _BLOCK_GENES))
        second_moment = (coefficients**2 + posterior_variance)[:, :k]
        self.loading_precision = 1 / (second_moment / self.gene_variance[:, None]).mean(axis=0)
        variance = model.residual_variance
        if update_variance:
            # The scores' uncertainty is added back, or a gene that dominates a factor would explain itself.
            step = variance_gradient / (variance_information + 1e-30) + (leverage * model.loadings).sum(axis=1)
            variance = (variance + step.clip(-0.7 * variance, variance)).clip(
                _MIN_RESIDUAL_VARIANCE, 1.5 * self.gene_variance
            )
        self.model = FactorModel(coefficients[:, k].copy(), coefficients[:, :k].copy(), variance, model.score_variance)
        return information / len(self.scores)

    def update_cells(self) -> None:
        """Take a Newton step for each cell's scores, then standardize them again (parameter expansion)."""
        model = self.model

        def update_block(block: tuple[slice, sparse.csr_array]) -> tuple[Floats, Floats]:
            rows, counts = block
            update = model.update_scores(densify_counts(counts), self.library_size[rows], self.scores[rows])
            self.scores[rows] = update.scores
            factors = update.covariance_factors
            return unpack_triangle(update.precision.sum(axis=1)), (factors @ factors.mT).sum(axis=0)

        precision, covariance = np.sum(list(self.workers.map(update_block, self.blocks)), axis=0, dtype=float)
        covariance /= len(self.scores)
        center = self.scores.mean(axis=0)
        self.scores -= center
        cholesky = np.linalg.cholesky(self.scores.T @ self.scores / len(self.scores) + covariance)
        # Order the factors by information, as the precisions of their loadings are.
        rotation = np.linalg.eigh(cholesky.T @ precision @ cholesky)[1][:, ::-1]
        transform = (np.linalg.inv(cholesky).T @ rotation).astype(np.float32)
        self.scores = self.scores @ transform
        self.score_covariance = (transform.T @ covariance @ transform).astype(np.float32)
        self.loading_precision = np.sort(self.loading_precision)
        loadings = (model.loadings @ cholesky @ rotation).astype(np.float32)
        self.model = replace(model, intercept=model.intercept + model.loadings @ center, loadings=loadings)


def _shift_columns(values: Floats) -> Floats:
    """Return `values` with its rows shuffled and each column rotated at random, which decorrelates the columns."""
    rng = np.random.default_rng(_SKETCH_SEED)
    columns = np.ascontiguousarray(values[rng.permutation(len(values))].T)
    for column, shift in zip(columns, rng.integers(len(values), size=len(columns)), strict=True):
        column[:] = np.roll(column, shift)
    return columns.T


def _rotate_to_gene_metric(model: FactorModel, scores: Floats, information: Floats) -> tuple[FactorModel, Floats]:
    """Return the same model and `scores` in a basis whose squared distances are those of the predicted log expression.

    The distance is a sum over the genes, weighted by a low power of their `information`: the fold changes of a
    gene that is rarely detected are large but uncertain. Each factor's largest loading is positive.
    """
    weight = information**_INFORMATION_EXPONENT
    variance, rotation = np.linalg.eigh((model.loadings.T * (weight / weight.mean())) @ model.loadings)
    variance = np.maximum(variance[::-1], 1e-6 * variance[-1])
    loadings = model.loadings @ rotation[:, ::-1] / np.sqrt(variance)
    signs = np.sign(loadings[np.abs(loadings).argmax(axis=0), np.arange(model.n_factors)])
    scores = scores @ (rotation[:, ::-1] * np.sqrt(variance) * signs)
    return replace(model, loadings=loadings * signs, score_variance=variance), scores

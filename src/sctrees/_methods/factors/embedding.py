"""Embed cells by the expression that their factor scores predict.

A distance between scores counts a gene's fold change in every cell alike. Here it counts only where the gene is
detected, so the markers of one type do not separate the cells of another.
"""

from functools import partial

import numpy as np

from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Floats
from sctrees._methods.factors.model import BLOCK_CELLS, FactorModel

_TASK_CELLS = 2048
_MAX_FITTED_CELLS = 50_000


def embed_expression(model: FactorModel, scores: Floats, library_size: float, workers: Workers) -> Floats:
    """Return principal components of log(1 + expected counts) at one `library_size`, with the shape of `scores`.

    The axes span the covariances of those values with the scores, as after one power iteration.
    """
    if not model.n_factors:
        return scores
    log_mean = model.intercept + model.residual_variance / 2 + np.float32(np.log(library_size))
    coefficients = np.vstack([model.loadings.T, log_mean])
    sample = scores[:: -(-len(scores) // _MAX_FITTED_CELLS)]
    center = sample.mean(axis=0)

    def sum_products(rows: slice) -> Floats:
        return _predict_expression(coefficients, sample[rows]).T @ (sample[rows] - center)

    axes = np.linalg.qr(sum(workers.map(sum_products, split_range(len(sample), BLOCK_CELLS))))[0]
    tasks = (scores[rows] for rows in split_range(len(scores), _TASK_CELLS))
    points = np.vstack(list(workers.distribute(partial(_project_expression, coefficients, axes), tasks)))
    points -= points.mean(axis=0)
    return points @ np.linalg.eigh(points.T @ points)[1][:, ::-1]


def _predict_expression(coefficients: Floats, scores: Floats) -> Floats:
    values = np.c_[scores, np.ones(len(scores), np.float32)] @ coefficients
    np.exp(np.minimum(values, 60, out=values), out=values)
    values += 1  # `log1p` and `logaddexp` are not vectorized
    return np.log(values, out=values)


def _project_expression(coefficients: Floats, axes: Floats, scores: Floats) -> Floats:
    blocks = split_range(len(scores), BLOCK_CELLS)
    return np.vstack([_predict_expression(coefficients, scores[rows]) @ axes for rows in blocks])

"""Measure how well the genes resolve a cell's closest relatives.

Under Brownian motion on a tree, a cell's nearest neighbor shares most of the variation that distinguishes the cell
from its wider neighborhood. In most real data it shares little: that variation is private to each cell, and only the
factors that many genes have in common show which cells are related.
"""

import numpy as np

from sctrees._base.parallel import Workers
from sctrees._base.types import Floats, Ints
from sctrees._numerics.neighbors import find_knn

_NEIGHBORHOOD_RANKS = (10, 11, 12)  # of the neighbors that represent the wider neighborhood
_MIN_GENES = 4  # two for each half


def estimate_heritability(points: Floats, reliability: Floats, workers: Workers, batch: Ints | None = None) -> float:
    """Return the fraction of the local variation that a cell shares with its nearest neighbor.

    `points` (n_cells, n_genes) holds standardized posterior means, and `reliability` their shrinkage factors, which
    correct for counting noise. Neighbors are found with half of the genes and compared in the other half.
    Too few cells or genes for this comparison give 1. Cells of one `batch` share its residual effect, so their
    neighbors are then sought in the other batches.
    """
    if len(points) <= 2 * max(_NEIGHBORHOOD_RANKS) or points.shape[1] < _MIN_GENES:
        return 1.0
    points = points - points.mean(axis=0)
    estimates = []
    for half in (0, 1):
        training = points[:, half::2]
        training = training / (np.linalg.norm(training, axis=1, keepdims=True) + np.float32(1e-12))
        neighbors = _find_neighbors(training, batch, workers)
        held_out = np.ascontiguousarray(points[:, 1 - half :: 2])
        nearest, *wider = (
            _compute_correlation(held_out[neighbors[:, 0]], held_out[neighbors[:, rank]])
            for rank in (1, *_NEIGHBORHOOD_RANKS)
        )
        weights = reliability[:, 1 - half :: 2]
        identical = (weights**2).sum() / weights.sum()  # the correlation of two measurements of one cell
        estimates.append((nearest - np.mean(wider)) / max(identical - np.mean(wider), 1e-3))
    return float(np.clip(np.mean(estimates), 0, 1))


def _find_neighbors(points: Floats, batch: Ints | None, workers: Workers) -> Ints:
    """Return rows of a point's index followed by those of its nearest neighbors. `points` have unit length."""
    k = max(_NEIGHBORHOOD_RANKS)
    if batch is None or (batch == batch[0]).all():
        return find_knn(points, points, 1 + k, workers)[0]
    rows = np.flatnonzero(batch != np.bincount(batch).argmax())  # the largest batch may have few cells outside it
    similarity = np.where(batch[rows, None] == batch, -np.inf, points[rows] @ points.T)
    return np.c_[rows, np.argsort(-similarity, axis=1)[:, :k]]


def _compute_correlation(a: Floats, b: Floats) -> float:
    return float(np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-30))

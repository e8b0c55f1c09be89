"""The order in which genes branch, from their posteriors (n_genes, n_candidates)."""

import numpy as np

from sctrees._base.types import Floats, Ints


def compute_order_probabilities(posterior: Floats) -> Floats:
    """Return P(the row's gene branches strictly before the column's): equation 5, summed exactly."""
    probability = (posterior.cumsum(axis=1) - posterior) @ posterior.T
    np.fill_diagonal(probability, 0)
    return np.clip(probability, 0, 1, out=probability)


def sample_ranks(posterior: Floats, n_samples: int, rng: np.random.Generator) -> Ints:
    """Sample 1-based ranks (n_samples, n_genes). Ties within a candidate time are broken at random."""
    candidates = [rng.choice(len(row), n_samples, p=row) for row in posterior]
    times = np.reshape(candidates, (len(posterior), n_samples)).T + rng.random((n_samples, len(posterior)))
    return times.argsort(axis=1).argsort(axis=1) + 1

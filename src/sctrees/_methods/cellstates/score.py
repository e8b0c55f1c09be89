"""The Dirichlet-multinomial score of a partition.

With a_g = A x (gene g's fraction of all counts), a state with summed counts n_g and total n scores
lgamma(A) - lgamma(A + n) + sum[lgamma(a_g + n_g) - lgamma(a_g)].
"""

import numpy as np
from scipy import sparse
from scipy.optimize import minimize_scalar
from scipy.special import gammaln

from sctrees._base.types import Floats

_COUNT_BITS = 40  # of a key that packs a class of genes and a count into an int64
_MAX_SCALE_RATIO = 1e3  # the bound on A, as a multiple of all counts; for a single state, A would be infinite
_LOG_SCALE_TOLERANCE = 1e-4  # the score is flat at its maximum


def compute_state_scores(pooled: sparse.csr_array, prior: Floats) -> Floats:
    """Return the score of each row of the `pooled` counts (n_states, n_genes), for the pseudocounts a_g in `prior`."""
    terms = gammaln(prior[pooled.indices] + pooled.data) - gammaln(prior)[pooled.indices]
    scale = prior.sum()
    return np.add.reduceat(terms, pooled.indptr[:-1]) + gammaln(scale) - gammaln(scale + pooled.sum(axis=1))


def fit_prior_scale(pooled: sparse.csr_array) -> tuple[float, float]:
    """Return the A that maximizes the score of the `pooled` counts (n_states, n_genes), and that score."""
    gene_totals = pooled.sum(axis=0)
    state_totals = pooled.sum(axis=1)
    # Genes with equal totals have equal priors, so few terms are distinct.
    totals, gene_class = np.unique(gene_totals, return_inverse=True)
    keys, multiplicity = np.unique(gene_class[pooled.indices] << _COUNT_BITS | pooled.data, return_counts=True)
    fraction = totals[keys >> _COUNT_BITS] / gene_totals.sum()
    count = keys & (2**_COUNT_BITS - 1)

    def compute_loss(log_scale: float) -> float:
        scale = np.exp(log_scale)
        gene_terms = gammaln(scale * fraction + count) - gammaln(scale * fraction)
        return -np.sum(multiplicity * gene_terms) - np.sum(gammaln(scale) - gammaln(scale + state_totals))

    bounds = -1, np.log(_MAX_SCALE_RATIO * gene_totals.sum())
    result = minimize_scalar(compute_loss, bounds=bounds, method="bounded", options={"xatol": _LOG_SCALE_TOLERANCE})
    return float(np.exp(result.x)), float(-result.fun)

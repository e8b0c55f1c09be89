"""The beta-binomial likelihood of read counts."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import betaln, log_softmax, logsumexp

from sctrees._base.types import Floats, Ints
from sctrees._methods.bnpc.model import MISSING

_MAX_FITTED_CALLS = 10_000  # three parameters need no more
_MIN_LOG_LIKELIHOOD = -30.0  # relative to the best call; keeps float32 products above zero
# The error rate of a read, and the precisions of the beta distributions for one amplified allele and for both.
_START = (0.005, 100.0, 10.0)
_BOUNDS = ((1e-4, 0.05), (10.0, 1e4), (2.0, 1e3))
# Without reads, a call of 1 does not exclude a homozygous one.
_LIKELIHOOD_OF_CALL = np.array([[1, 1e-9, 1e-9], [1e-9, 1, 1], [1e-9, 1e-9, 1]], np.float32)


class Reads(NamedTuple):
    """Read counts (n_cells, n_variants)."""

    mutant: Ints
    total: Ints


def _compute_log_likelihood(mutant: Ints, total: Ints, parameters: Floats) -> Floats:
    """Return log P(reads | reference allele, both or mutant allele amplified) (n, 3), less the binomial coefficient."""
    error, single_precision, both_precision = parameters
    precision = np.array([single_precision, both_precision, single_precision])
    first = np.array([error, 0.5, 1 - error]) * precision
    second = precision - first
    return betaln(mutant[:, None] + first, (total - mutant)[:, None] + second) - betaln(first, second)


def _find_distinct(mutant: Ints, total: Ints) -> tuple[Ints, Ints, Ints]:
    """Return the distinct pairs of counts, and the index of each pair among them."""
    pairs, index = np.unique(total.astype(np.int64) << 32 | mutant, return_inverse=True)
    return pairs & 0xFFFFFFFF, pairs >> 32, index


def fit_read_model(mutant: Ints, total: Ints) -> Floats:
    """Return the maximum-likelihood parameters of the mixture of three beta-binomials for the given counts."""
    stride = len(total) // _MAX_FITTED_CALLS + 1
    mutant, total, index = _find_distinct(mutant[::stride], total[::stride])
    frequency = np.bincount(index) / max(len(index), 1)

    def compute_loss(x: Floats) -> float:
        log_joint = _compute_log_likelihood(mutant, total, np.exp(x[:3])) + log_softmax(np.r_[0, x[3:]])
        return -float(frequency @ logsumexp(log_joint, axis=1))

    bounds = [*np.log(_BOUNDS), (-10, 10), (-10, 10)]
    return np.exp(minimize(compute_loss, np.r_[np.log(_START), 0, -2], bounds=bounds, tol=1e-6).x[:3])


def compute_read_likelihood(codes: Ints, reads: Reads, parameters: Floats) -> Floats:
    """Return the relative likelihood of each latent call, float32 (n_observed, 3). Without reads, `codes` decides."""
    is_observed = codes != MISSING
    mutant, total, index = _find_distinct(reads.mutant[is_observed], reads.total[is_observed])
    log_likelihood = _compute_log_likelihood(mutant, total, parameters)
    relative = (log_likelihood - log_likelihood.max(axis=1, keepdims=True)).clip(_MIN_LOG_LIKELIHOOD)
    likelihood = np.exp(relative).astype(np.float32)[index]
    has_no_reads = (total == 0)[index]
    likelihood[has_no_reads] = _LIKELIHOOD_OF_CALL[codes[is_observed][has_no_reads]]
    return likelihood

"""The data, the priors, and the likelihood of a clone's counts of zeros and ones.

A clone's genotype at a mutation is one of a few levels theta: the probability that a cell carries it.
A call is then 1 with probability theta (1 - false negative) + (1 - theta) false positive.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp, roots_jacobi

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import Floats, Ints, i64

MISSING = 3
"""The code of a missing call."""
BETA_SHAPE = 0.25
"""The shape of the symmetric Beta prior: on theta in the paper, and on each mutation's prevalence by default."""
MIN_LOG_WEIGHT = -25.0
"""Weights whose log is this far below the largest (a ratio of 1e-11) are treated as 0."""
_PAPER_LEVELS = 12  # quadrature nodes for theta under the paper's prior: exact for clones of up to 21 cells


class Calls(NamedTuple):
    """0, 1 or `MISSING` as int8, in both memory layouts, because the sampler iterates along each axis."""

    by_cell: Ints  # [cell, mutation]
    by_mutation: Ints  # [mutation, cell]

    @classmethod
    def from_codes(cls, codes: Ints) -> Self:
        """Build both layouts from `codes` (n_cells, n_mutations)."""
        return cls(np.ascontiguousarray(codes), np.ascontiguousarray(codes.T))


class ProbabilityTables(NamedTuple):
    """The model's probabilities at fixed error rates and prevalences."""

    call: Floats  # [level, call, mutation]: the probability of a 0 and of a 1
    log_call: Floats
    log_prior: Floats  # [level, mutation]

    def compute_log_joint(self, counts: Ints) -> Floats:
        """Return log P(level, calls) (n_clones, n_levels, n_mutations) from `counts` (n_clones, 2, n_mutations)."""
        return self.log_prior + counts[:, None, 0] * self.log_call[:, 0] + counts[:, None, 1] * self.log_call[:, 1]

    def compute_log_evidence(self, counts: Ints) -> Floats:
        """Return log P(calls) of each clone, with its genotype marginalized."""
        return logsumexp(self.compute_log_joint(counts), axis=1).sum(axis=1)


@dataclass(frozen=True)
class Model:
    """The model's options. A rate or concentration of None is learned."""

    paper_prior: bool = False
    false_positive: float | None = None
    false_negative: float | None = None
    concentration: float | None = None


def compute_beta_quadrature(n_levels: int = _PAPER_LEVELS) -> tuple[Floats, Floats]:
    """Return Gauss-Lobatto nodes and weights for the Beta prior; exact for clones of up to 2 n_levels - 3 cells."""
    roots, weights = roots_jacobi(n_levels - 2, BETA_SHAPE, BETA_SHAPE)
    theta = (roots + 1) / 2
    mean_product = BETA_SHAPE / (2 * (2 * BETA_SHAPE + 1))  # of theta (1 - theta)
    inner = weights / weights.sum() * mean_product / (theta * (1 - theta))
    end = (1 - inner.sum()) / 2
    return np.r_[0, theta, 1], np.r_[end, inner, end]


def build_tables(theta: Floats, prior: Floats, false_positive: Floats, false_negative: Floats) -> ProbabilityTables:
    """Build the tables from the levels `theta`, their `prior` (n_levels, n_mutations) and per-mutation error rates."""
    probability_of_one = theta[:, None] * (1 - false_negative) + (1 - theta[:, None]) * false_positive
    call = np.stack([1 - probability_of_one, probability_of_one], axis=1)
    return ProbabilityTables(call, np.log(call), np.log(prior))


@fastmath_kernel
def add_calls(counts: Ints, calls: Ints, sign: int) -> None:
    """Add `sign` (+1 or -1) times one cell's int8 `calls` (n_mutations,) to `counts` (2, n_mutations), in place."""
    zeros = counts[0]
    ones = counts[1]
    for j in range(len(calls)):
        zeros[j] += sign * (calls[j] == 0)
        ones[j] += sign * (calls[j] == 1)


@fastmath_kernel
def _accumulate_calls(by_cell: Ints, label: Ints, counts: Ints) -> None:
    """Add each cell whose `label` is not `NULL` to `counts`, int32 (n_clones, 2, n_mutations), in place."""
    for cell in range(len(label)):
        if label[cell] >= 0:
            add_calls(counts[label[cell]], by_cell[cell], i64(1))


def count_clone_calls(by_cell: Ints, label: Ints) -> Ints:
    """Return each clone's numbers of zeros and ones, int32 (n_clones, 2, n_mutations)."""
    counts = np.zeros((label.max() + 1, 2, by_cell.shape[1]), np.int32)
    _accumulate_calls(by_cell, label.astype(np.int32), counts)
    return counts


@fastmath_kernel
def compute_level_posterior(counts: Ints, tables: ProbabilityTables, weight: Floats) -> float:
    """Write one clone's posterior over the levels to `weight`, float64 (n_levels + 1, n_mutations).

    The weights are relative to the most probable level, and the last row is their sum. `counts` is (2, n_mutations).
    Return the joint log probability of the calls and the most probable genotype.
    """
    n_levels = len(weight) - 1
    zeros = counts[0]
    ones = counts[1]
    maximum = weight[-1]
    for level in range(n_levels):
        row = weight[level]
        prior = tables.log_prior[level]
        log_zero = tables.log_call[level, 0]
        log_one = tables.log_call[level, 1]
        for j in range(len(row)):
            row[j] = prior[j] + zeros[j] * log_zero[j] + ones[j] * log_one[j]
        for j in range(len(row)):
            maximum[j] = row[j] if level == 0 or row[j] > maximum[j] else maximum[j]
    log_probability = 0.0
    for j in range(len(maximum)):
        log_probability += maximum[j]
    for level in range(n_levels):
        row = weight[level]
        for j in range(len(row)):
            row[j] = _approximate_exp(row[j] - maximum[j])
    for level in range(n_levels):
        row = weight[level]
        for j in range(len(row)):
            maximum[j] = maximum[j] + row[j] if level else row[j]
    return log_probability


@fastmath_kernel
def _approximate_exp(x: float) -> float:
    """Approximate exp(x) for x <= 0 as exp(x / 256)^256, which vectorizes; to about 1e-8, and 0 if negligible."""
    t = x / 256
    power = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t / 720)))))
    for _ in range(8):
        power *= power
    return power if x > MIN_LOG_WEIGHT else 0.0


@fastmath_kernel
def sample_categorical(weight: Floats, target: float) -> int:
    """Return the index at which the cumulative sum of `weight` exceeds `target`; never one of weight zero.

    With `target` uniform from 0 to the total weight, this is inverse transform sampling.
    """
    last = 0
    for index in range(len(weight)):
        if weight[index] > 0:
            last = index
            target -= weight[index]
            if target < 0:
                break
    return last

"""The collapsed evidence lower bound (ELBO) of a block of genes with Gaussian noise, maximized by closed-form updates.

A cell's value is `center(t) + s gap(t) + noise`, where its side s is +1 or -1. The ELBO is the paper's equation 21 in
these terms. It depends on the assignments only through sums over the cells of each bin.
"""

from typing import Any, NamedTuple

import numpy as np

from sctrees._methods.bgp.backend import tf
from sctrees._methods.bgp.design import SIGNAL_PRIOR
from sctrees._methods.bgp.kernel import Basis

type Tensor = Any

NOISE_PRIOR = (0.1, 1e-4)  # shape and scale of the weak inverse gamma prior on the noise of a standardized gene
_MAX_MOMENTUM = 0.9  # fraction of the previous update; below 1, so that extrapolation decays


class GeneStatistics(NamedTuple):
    """The ELBO's sufficient statistics: (n_genes,) for the first, (n_genes, n_bins) for the others."""

    sum_y_squared: Tensor  # y'y
    sum_y: Tensor  # sum of y
    learned: Tensor  # 1 where the assignments are learned, 0 where they are fixed
    fixed_side: Tensor  # sum of s over cells with fixed assignments
    fixed_side_y: Tensor  # sum of s y over cells with fixed assignments
    side_squared: Tensor  # sum of s^2
    prior_normalizer: Tensor  # sum of log cosh(prior) over the cells whose assignments may be learned


class LearnedCells(NamedTuple):
    """The cells whose assignments may be learned."""

    bin: Tensor
    y: Tensor  # [cell, gene]
    prior: Tensor  # (n_cells, n_genes): half the prior log odds of side +1


class ModelState(NamedTuple):
    """The parameters. q(s) has the form of its optimum, whose mean is tanh(prior + slope y - offset)."""

    slope: Tensor  # [gene, bin]
    offset: Tensor  # [gene, bin]
    log_signal: Tensor  # log variance of the kernel [gene]
    log_noise: Tensor  # log variance of the noise [gene]


class Optimum(NamedTuple):
    """The result of `maximize_elbo`. The last four fields are those of `ModelFits`."""

    state: ModelState
    update: ModelState  # the closed-form update of `state`
    elbo: Tensor
    log_prior: Tensor
    sites: Tensor
    converged: Tensor


def _compute_weighted_gram(left: Tensor, weight: Tensor, right: Tensor) -> Tensor:
    """Return left diag(weight) right' for each gene's row of `weight`."""
    return tf.tensordot(left * weight[:, None], right, [[2], [1]])


def _compute_quadratic_diagonal(left: Tensor, covariance: Tensor, right: Tensor) -> Tensor:
    """Return diag(left' covariance right) for each gene's `covariance`."""
    return tf.reduce_sum(tf.tensordot(covariance, right, 1) * left, 1)


def _dot_rows(a: Tensor, b: Tensor) -> Tensor:
    return tf.reduce_sum(a * b, -1)


def _sum_assignments(cells: LearnedCells, genes: GeneStatistics, state: ModelState) -> tuple[Tensor, Tensor, Tensor]:
    """Return the sums of E[s] and of E[s] y in each bin (n_genes, n_bins), and KL(q(s) || prior) (n_genes,)."""

    def gather_to_cells(values: Tensor) -> Tensor:
        return tf.gather(tf.transpose(values), cells.bin)

    def sum_to_bins(values: Tensor) -> Tensor:
        return genes.learned * tf.transpose(tf.math.unsorted_segment_sum(values, cells.bin, tf.shape(genes.sum_y)[1]))

    half_log_odds = cells.prior + gather_to_cells(state.slope) * cells.y - gather_to_cells(state.offset)
    mean = tf.tanh(half_log_odds)
    log_cosh = tf.abs(half_log_odds) - tf.math.log(1 + tf.abs(mean))
    side = sum_to_bins(mean)
    side_y = sum_to_bins(mean * cells.y)
    kl_divergence = state.slope * side_y - state.offset * side - sum_to_bins(log_cosh) + genes.prior_normalizer
    return genes.fixed_side + side, genes.fixed_side_y + side_y, tf.reduce_sum(kl_divergence, 1)


def _evaluate_elbo(
    basis: Basis, bin_size: Tensor, gap_gram: Tensor, cells: LearnedCells, genes: GeneStatistics, state: ModelState
) -> tuple[Tensor, ModelState]:
    """Return the ELBO and the closed-form update of `state`. `bin_size` (n_bins,) counts the cells in each bin.

    With r = noise / signal, the weights have the precision P / noise, where P = Psi A Psi' + r I. The center's
    block of P is diagonal, so only the gap's Schur complement is factorized. `gap_gram` is the gap's block of
    Psi A Psi', which the assignments do not change.
    """
    side, side_y, kl_divergence = _sum_assignments(cells, genes, state)
    signal = tf.exp(state.log_signal)
    noise = tf.exp(state.log_noise)
    noise_ratio = noise / signal
    n_cells = tf.reduce_sum(bin_size)
    n_features = tf.cast(tf.shape(basis.center)[0] + tf.shape(basis.gap)[0], tf.float64)
    identity = tf.eye(tf.shape(basis.gap)[0], batch_shape=tf.shape(noise_ratio), dtype=tf.float64)

    center_block = _dot_rows(basis.center**2, bin_size) + noise_ratio[:, None]
    cross_block = _compute_weighted_gram(basis.gap, side, basis.center)
    gap_block = gap_gram + noise_ratio[:, None, None] * identity
    coupling = cross_block / center_block[:, None]
    cholesky = tf.linalg.cholesky(gap_block - tf.matmul(coupling, cross_block, transpose_b=True))
    inverse_cholesky = tf.linalg.triangular_solve(cholesky, identity)
    gap_inverse = tf.matmul(inverse_cholesky, inverse_cholesky, transpose_a=True)
    cross_inverse = -tf.matmul(gap_inverse, coupling)

    center_projection = tf.matmul(genes.sum_y, basis.center, transpose_b=True)
    gap_projection = tf.matmul(side_y, basis.gap, transpose_b=True)
    gap = _dot_rows(gap_inverse, (gap_projection - _dot_rows(coupling, center_projection[:, None]))[:, None])
    center = center_projection / center_block - tf.reduce_sum(coupling * gap[:, :, None], 1)

    quadratic_form = genes.sum_y_squared - _dot_rows(center, center_projection) - _dot_rows(gap, gap_projection)
    trace_term = signal * (
        _dot_rows(basis.center_residual, bin_size) + _dot_rows(basis.gap_residual, genes.side_squared)
    )
    log_det = tf.reduce_sum(tf.math.log(center_block), 1) + 2 * tf.reduce_sum(
        tf.math.log(tf.linalg.diag_part(cholesky)), 1
    )
    log_det -= n_features * tf.math.log(noise_ratio)
    elbo = (
        -(n_cells * tf.math.log(2 * np.pi * noise) + (quadratic_form + trace_term) / noise + log_det) / 2
        - kl_divergence
    )

    # MacKay's fixed-point updates of the variances, from the number of well-determined weights.
    trace = tf.reduce_sum(1 / center_block - tf.reduce_sum(coupling * cross_inverse, 1), 1)
    n_determined = n_features - noise_ratio * (trace + tf.linalg.trace(gap_inverse))
    weight_norm_squared = _dot_rows(center, center) + _dot_rows(gap, gap)
    residual = tf.maximum(quadratic_form - noise_ratio * weight_norm_squared, 0) + trace_term + noise * n_determined
    new_noise = (residual + 2 * NOISE_PRIOR[1]) / (n_cells + 2 * NOISE_PRIOR[0])
    new_signal = (weight_norm_squared + 2 * SIGNAL_PRIOR[1]) / (n_determined + trace_term / noise + 2 * SIGNAL_PRIOR[0])

    cross_covariance = noise[:, None, None] * cross_inverse
    gap_curve = gap @ basis.gap
    product = gap_curve * (center @ basis.center) + _compute_quadratic_diagonal(
        basis.gap, cross_covariance, basis.center
    )
    precision = 1 / new_noise[:, None]
    return elbo, ModelState(precision * gap_curve, precision * product, tf.math.log(new_signal), tf.math.log(new_noise))


def _compute_log_prior(state: ModelState) -> Tensor:
    """Return the log prior density of the variances (n_genes,), up to a constant."""
    pairs = (SIGNAL_PRIOR, state.log_signal), (NOISE_PRIOR, state.log_noise)
    return sum(-shape * value - scale * tf.exp(-value) for (shape, scale), value in pairs)


def _make_tensor_spec(rank: int, dtype: Any = tf.float64) -> Any:
    return tf.TensorSpec([None] * rank, dtype)


# With unspecified dimensions, `maximize_elbo` is traced once per process.
_SIGNATURE = (
    Basis(*map(_make_tensor_spec, (2, 2, 1, 1))),
    _make_tensor_spec(1),
    LearnedCells(_make_tensor_spec(1, tf.int64), _make_tensor_spec(2), _make_tensor_spec(2)),
    GeneStatistics(_make_tensor_spec(1), *[_make_tensor_spec(2)] * 6),
    ModelState(*map(_make_tensor_spec, (2, 2, 1, 1))),
    _make_tensor_spec(0),
    _make_tensor_spec(0, tf.int32),
)


@tf.function(input_signature=_SIGNATURE, autograph=False)
def maximize_elbo(
    basis: Basis,
    bin_size: Tensor,
    cells: LearnedCells,
    genes: GeneStatistics,
    start: ModelState,
    tolerance: Tensor,
    max_steps: Tensor,
) -> Optimum:
    """Maximize the ELBO plus the log prior.

    The updates are extrapolated with momentum, which is reset after a step without gain. Each gene has its own stopping
    criterion, so its result does not depend on the other genes.
    """
    n_bins = tf.shape(bin_size)[0]
    gap_gram = _compute_weighted_gram(basis.gap, genes.side_squared, basis.gap)

    def pack_state(state: ModelState) -> Tensor:
        return tf.concat([state.slope, state.offset, state.log_signal[:, None], state.log_noise[:, None]], 1)

    def unpack_state(packed: Tensor) -> ModelState:
        return ModelState(packed[:, :n_bins], packed[:, n_bins:-2], packed[:, -2], packed[:, -1])

    def take_step(active: Tensor, trial: Tensor, momentum: Tensor, *progress: Tensor) -> tuple[Tensor, ...]:
        best, update, objective, last_gain = (tf.gather(values, active) for values in progress)
        active_cells = LearnedCells(
            cells.bin, tf.gather(cells.y, active, axis=1), tf.gather(cells.prior, active, axis=1)
        )
        active_genes = GeneStatistics(*(tf.gather(values, active) for values in genes))
        state = unpack_state(trial)
        elbo, next_state = _evaluate_elbo(
            basis, bin_size, tf.gather(gap_gram, active), active_cells, active_genes, state
        )
        new_objective = elbo + _compute_log_prior(state)
        new_update = pack_state(next_state)
        gain = new_objective - objective
        has_gained = gain > 0
        new_progress = (
            tf.where(has_gained[:, None], trial, best),
            tf.where(has_gained[:, None], new_update, update),
            tf.where(has_gained, new_objective, objective),
            tf.where(has_gained, gain, tf.where(momentum > 0, last_gain, 0)),
        )
        still_active = tf.where(new_progress[3] > tolerance)[:, 0]
        trial = tf.where(has_gained[:, None], new_update + momentum[:, None] * (new_update - update), update)
        momentum = tf.where(has_gained, momentum + (_MAX_MOMENTUM - momentum) / 4, 0)
        progress = tuple(
            tf.tensor_scatter_nd_update(old, active[:, None], new)
            for old, new in zip(progress, new_progress, strict=True)
        )
        return *(tf.gather(values, still_active) for values in (active, trial, momentum)), *progress

    packed = pack_state(start)
    zero = tf.zeros_like(genes.sum_y_squared)
    initial = (tf.range(tf.shape(zero)[0]), packed, zero, packed, packed, zero - np.inf, zero)
    *_, best, update, objective, gain = tf.while_loop(
        lambda active, *_: tf.size(active) > 0,
        take_step,
        initial,
        tuple(tf.TensorShape([None] * len(values.shape)) for values in initial),
        maximum_iterations=max_steps,
    )
    state = unpack_state(best)
    side, side_y, _ = _sum_assignments(cells, genes, state)
    sums = tf.stack([bin_size + tf.zeros_like(side), side, genes.side_squared, genes.sum_y, side_y], 1)
    log_prior = _compute_log_prior(state)
    sites = sums * tf.exp(-state.log_noise)[:, None, None]
    return Optimum(state, unpack_state(update), objective - log_prior, log_prior, sites, gain <= tolerance)

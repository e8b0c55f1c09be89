"""Maximize the ELBO of a gene's counts at each candidate time and length scale, by natural gradient steps.

A cell's count is negative binomial with the mean `exp(offset + center(t) + side gap(t))`. Cells of equal bin and side
form a group, whose log likelihood is a function of one latent value. It is tabulated once, so a step's cost does not
depend on the number of cells.
"""

from math import exp, floor, lgamma, log, log1p, sqrt
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from sctrees._base.jit import fastmath_kernel, kernel
from sctrees._base.types import Floats, Ints
from sctrees._methods.bgp.design import MAX_STEPS, SIGNAL_PRIOR, TOLERANCE, Design, ModelFits
from sctrees._methods.bgp.kernel import Basis

N_QUADRATURE_POINTS = 9
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(N_QUADRATURE_POINTS)
_WEIGHTS /= _WEIGHTS.sum()
_SPACING = 0.125  # of the table, in log rate; cubic interpolation then has a relative error of about 1e-6
_HALF_WIDTH = 112  # points on each side of 0; the log likelihood is extrapolated linearly beyond them
_LOG_DISPERSION_BOUNDS = (-7.0, 5.0)
_N_DISPERSION_ROUNDS = 2  # alternations between the curves and the dispersion
_NEGLIGIBLE_NATS = 10.0  # a fit this far below the best has no posterior mass
_RELATIVE_TOLERANCE = 0.02  # of a fit's distance beyond `_NEGLIGIBLE_NATS`


class _Likelihood(NamedTuple):
    """The log likelihood of the groups' latent values f: `constant + sum(total f - table(f))`."""

    bin: Ints  # [group]
    side: Floats  # [group]
    total: Floats  # [group]: the sum of the counts
    table: Floats  # [group, 2, point]: the sum of (y + r) softplus(f + offset - log r), and its derivative
    constant: float


def fit_counts(design: Design, counts: Floats, offset: Floats, side: Floats) -> ModelFits:
    """Fit each gene. The arguments have the shape (n_cells, n_genes), and `side` has few distinct values."""
    columns = (np.ascontiguousarray(values.T) for values in (counts, offset, side))
    fits = [_fit_gene(design, *gene) for gene in zip(*columns, strict=True)]
    return ModelFits(*(np.stack(part, axis=2) for part in zip(*fits, strict=True)))


def _fit_gene(design: Design, counts: Floats, offset: Floats, side: Floats) -> ModelFits:
    n_bins = len(design.bins.time)
    keys, group = np.unique(side + 4 * design.bins.bin_of_cell, return_inverse=True)
    group_bin = np.rint(keys / 4).astype(np.int64)
    group_side = keys - 4 * group_bin
    total = np.bincount(group, counts)
    distinct, multiplicity = np.unique(counts, return_counts=True)

    def build_likelihood(dispersion: float) -> _Likelihood:
        shifted = offset + log(dispersion)
        constant = _sum_log_coefficients(distinct, multiplicity, 1 / dispersion) + float(counts @ shifted)
        table = _tabulate_softplus(counts + 1 / dispersion, shifted, group, len(keys))
        return _Likelihood(group_bin, group_side, total, table, constant)

    def estimate_dispersion(marginals: Floats) -> float:
        """Maximize the expected log likelihood, by two-point quadrature."""
        mean, sd = marginals[:, group]
        rates = np.exp([offset + mean - sd, offset + mean + sd])

        def compute_loss(log_dispersion: float) -> float:
            dispersion = exp(log_dispersion)
            coefficients = _sum_log_coefficients(distinct, multiplicity, 1 / dispersion)
            softplus = np.log1p(dispersion * rates).mean(axis=0)
            return float((counts + 1 / dispersion) @ softplus) - coefficients - total.sum() * log_dispersion

        return exp(minimize_scalar(compute_loss, bounds=_LOG_DISPERSION_BOUNDS, options={"xatol": 0.01}).x)

    # The state is each group's Gaussian site, as its precision and its precision times its mean, then the log signal.
    precision = 1 / (1 / (total + 0.5) + 1 / np.bincount(group))
    state = np.r_[precision, precision * np.log((total + 0.5) / (np.bincount(group, np.exp(offset)) + 0.5)), 0.0]
    # The dispersion comes from the most flexible model, and is the same for all candidates.
    likelihood = build_likelihood(1.0)
    for _ in range(_N_DISPERSION_ROUNDS):
        state, marginals, *_ = _maximize_elbo(design.bases[0][-1], likelihood, state, -np.inf)
        dispersion = estimate_dispersion(marginals)
        likelihood = build_likelihood(dispersion)

    shape = len(design.bases), len(design.bases[0])
    states = np.empty((*shape, len(state)))
    elbo, log_prior, converged = np.empty((3, *shape))
    best = -np.inf
    for scale in reversed(range(shape[1])):
        for time in range(shape[0]):
            start = states[time - 1, scale] if time else state
            fit = _maximize_elbo(design.bases[time][scale], likelihood, start, best)
            states[time, scale], _, elbo[time, scale], log_prior[time, scale], converged[time, scale] = fit
            best = max(best, elbo[time, scale] + log_prior[time, scale])

    precision, shift = np.split(states[..., :-1], 2, axis=-1)
    terms = np.stack([precision, precision * group_side, precision * group_side**2, shift, shift * group_side], -2)
    sites = np.add.reduceat(terms, np.searchsorted(group_bin, np.arange(n_bins)), axis=-1)
    signal = np.exp(states[..., -1])
    assignment = np.full((*shape, 2, 1), np.nan)
    return ModelFits(elbo, log_prior, signal, np.full(shape, dispersion), converged > 0, sites, assignment)


@kernel
def _sum_log_coefficients(counts: Floats, multiplicity: Ints, r: float) -> float:
    """Return the sum of log(Gamma(y + r) / (Gamma(r) y!)) over distinct `counts` y."""
    total = 0.0
    for i in range(len(counts)):
        total += multiplicity[i] * (lgamma(counts[i] + r) - lgamma(r) - lgamma(counts[i] + 1))
    return total


@kernel
def _tabulate_softplus(weight: Floats, offset: Floats, group: Ints, n_groups: int) -> Floats:
    """Return each group's sum of `weight` softplus(f + `offset`) and its derivative, (n_groups, 2, n_points).

    Each weight is spread over four points of the grid by Lagrange interpolation, which makes the sum a convolution.
    """
    first = floor(offset.min() / _SPACING) - 1
    n_offsets = floor(offset.max() / _SPACING) + 3 - first
    histogram = np.zeros((n_groups, n_offsets))
    for cell in range(len(weight)):
        position = offset[cell] / _SPACING
        t = position - floor(position)
        row = histogram[group[cell], floor(position) - first - 1 :]
        row[0] -= weight[cell] * t * (t - 1) * (t - 2) / 6
        row[1] += weight[cell] * (t + 1) * (t - 1) * (t - 2) / 2
        row[2] -= weight[cell] * (t + 1) * t * (t - 2) / 2
        row[3] += weight[cell] * (t + 1) * t * (t - 1) / 6
    n_points = 2 * _HALF_WIDTH + 1
    softplus = np.empty((2, n_points + n_offsets))
    for i in range(n_points + n_offsets):
        x = (first - _HALF_WIDTH + i) * _SPACING
        softplus[0, i] = max(x, 0.0) + log1p(exp(-abs(x)))
        softplus[1, i] = exp(x - softplus[0, i])
    table = np.zeros((n_groups, 2, n_points))
    for g in range(n_groups):
        for j in range(n_offsets):
            if histogram[g, j] != 0:
                for order in range(2):
                    _add_scaled(table[g, order], histogram[g, j], softplus[order, j:])
    return table


@kernel
def _maximize_elbo(
    basis: Basis, likelihood: _Likelihood, start: Floats, best: float
) -> tuple[Floats, Floats, float, float, bool]:
    """Return the state, the groups' means and SDs, the ELBO, the signal's log prior, and whether the fit converged.

    A step that loses is halved. The tolerance is wider for a fit far below `best`, the highest objective so far.
    """
    n_center = len(basis.center)
    n_groups = len(likelihood.bin)
    features = np.empty((n_center + len(basis.gap), n_groups))
    residual = np.empty(n_groups)
    for g in range(n_groups):
        index = likelihood.bin[g]
        side = likelihood.side[g]
        residual[g] = basis.center_residual[index] + side**2 * basis.gap_residual[index]
        for i in range(len(features)):
            features[i, g] = basis.center[i, index] if i < n_center else side * basis.gap[i - n_center, index]

    state = trial = update = start
    marginals: Floats = np.zeros((2, n_groups))
    elbo = log_prior = -np.inf
    step_size = 1.0
    for _ in range(MAX_STEPS):
        new_elbo, new_marginals, new_update = _evaluate_elbo(features, residual, likelihood, trial)
        new_log_prior = -SIGNAL_PRIOR[0] * trial[-1] - SIGNAL_PRIOR[1] * exp(-trial[-1])
        gain = new_elbo + new_log_prior - elbo - log_prior
        if gain > 0:
            state, marginals, update, elbo, log_prior = trial, new_marginals, new_update, new_elbo, new_log_prior
        deficit = max(best - _NEGLIGIBLE_NATS - elbo - log_prior, 0.0)
        if abs(gain) < TOLERANCE + _RELATIVE_TOLERANCE * deficit:
            return state, marginals, elbo, log_prior, True
        step_size = min(1.5 * step_size, 1.0) if gain > 0 else step_size / 2
        trial = state.copy()
        for i in range(len(trial)):
            trial[i] += step_size * (update[i] - state[i])
    return state, marginals, elbo, log_prior, False


@kernel
def _evaluate_elbo(
    features: Floats, residual: Floats, likelihood: _Likelihood, state: Floats
) -> tuple[float, Floats, Floats]:
    """Return the ELBO, the groups' means and SDs (2, n_groups), and the state after a full natural gradient step."""
    n_features, n_groups = features.shape
    signal = exp(state[-1])
    weighted = np.empty_like(features)
    for i in range(n_features):
        for g in range(n_groups):
            weighted[i, g] = features[i, g] * state[g]
    root = np.zeros((n_features, n_features))  # the weights have the covariance root' root
    log_det = _invert_cholesky(np.dot(weighted, features.T), 1 / signal, root)
    whitened = np.dot(root, features)
    projection = np.dot(whitened, state[n_groups : 2 * n_groups])
    weights = np.dot(projection, root)
    mean = np.dot(projection, whitened)
    variance = np.zeros(n_groups)
    for i in range(n_features):
        for g in range(n_groups):
            variance[g] += whitened[i, g] ** 2
    norm_squared = _compute_dot_product(weights, weights, n_features)
    trace = _compute_dot_product(root.ravel(), root.ravel(), root.size)
    elbo = likelihood.constant - ((trace + norm_squared) / signal + n_features * (state[-1] - 1) + log_det) / 2

    marginals = np.empty((2, n_groups))
    update = np.empty_like(state)
    trace_term = 0.0
    for g in range(n_groups):
        sd = sqrt(variance[g] + signal * residual[g])
        value, slope, curvature = _integrate_table(likelihood.table[g], mean[g], sd)
        elbo += likelihood.total[g] * mean[g] - value
        marginals[0, g] = mean[g]
        marginals[1, g] = sd
        update[g] = curvature
        update[n_groups + g] = likelihood.total[g] - slope + curvature * mean[g]
        trace_term += curvature * signal * residual[g]
    # MacKay's fixed-point update, from the number of well-determined weights.
    n_determined = n_features - trace / signal
    update[-1] = log((norm_squared + 2 * SIGNAL_PRIOR[1]) / (n_determined + trace_term + 2 * SIGNAL_PRIOR[0]))
    return elbo, marginals, update


@fastmath_kernel
def _integrate_table(table: Floats, mean: float, sd: float) -> tuple[float, float, float]:
    """Return the Gaussian expectations of the tabulated function and its first two derivatives.

    The table is interpolated by cubic Hermite splines, and the second derivative follows from Stein's lemma.
    """
    value = slope = curvature = 0.0
    for point in range(N_QUADRATURE_POINTS):
        position = (mean + sd * _NODES[point]) / _SPACING + _HALF_WIDTH
        clipped = min(max(0.0, position), 2 * _HALF_WIDTH - 1e-9)
        i = int(clipped)
        t = clipped - i
        left = table[1, i] * _SPACING
        rise = table[0, i + 1] - table[0, i]
        cubic = left + table[1, i + 1] * _SPACING - 2 * rise
        quadratic = rise - left - cubic
        derivative = left + t * (2 * quadratic + 3 * t * cubic)
        height = table[0, i] + t * (left + t * (quadratic + t * cubic)) + (position - clipped) * derivative
        value += _WEIGHTS[point] * height
        slope += _WEIGHTS[point] * derivative
        curvature += _WEIGHTS[point] * _NODES[point] * derivative
    return value, slope / _SPACING, max(curvature / (sd * _SPACING), 0.0)


@fastmath_kernel
def _invert_cholesky(matrix: Floats, ridge: float, inverse: Floats) -> float:
    """Add the inverse Cholesky factor of `matrix` + `ridge` I to the zeros in `inverse`; return the log determinant.

    `matrix` is overwritten.
    """
    log_det = 0.0
    for i in range(len(matrix)):
        for j in range(i):
            matrix[i, j] = (matrix[i, j] - _compute_dot_product(matrix[i], matrix[j], j)) * inverse[j, j]
        pivot = matrix[i, i] + ridge - _compute_dot_product(matrix[i], matrix[i], i)
        log_det += log(pivot)
        inverse[i, i] = 1 / sqrt(pivot)
        for j in range(i):
            _add_scaled(inverse[i, : j + 1], -matrix[i, j] * inverse[i, i], inverse[j])
    return log_det


@fastmath_kernel
def _compute_dot_product(a: Floats, b: Floats, length: int) -> float:
    total = 0.0
    for i in range(length):
        total += a[i] * b[i]
    return total


@fastmath_kernel
def _add_scaled(target: Floats, factor: float, source: Floats) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]

"""The posterior of the branching time under the simulator's own model, whose mean has the lowest possible error."""

import numpy as np
from scipy.special import softmax
from sklearn.gaussian_process.kernels import Matern

_KERNEL = 2 * Matern(1.2, nu=1.5)  # as in `datasets.branching_genes`
_N_BINS = 50
_BIN_TIMES = (np.arange(_N_BINS) + 0.5) / _N_BINS
_LEVEL_VARIANCE = 100  # the simulator rescales each gene, which hides its constant
_N_NEWTON_STEPS = 3
_N_DRAWS = 1000


def compute_oracle_posterior(adata, candidates):
    """Return the posterior (n_genes, n_candidates) for the genes of `simulate_umi_counts`, by Laplace's method.

    It knows the kernel, that arms never cross, the dispersions, and each cell's depth and arm, also in the trunk.
    """
    draws = np.random.default_rng(0).normal(size=(2 * _N_BINS, _N_DRAWS))
    priors = [_build_prior_root(time) for time in candidates]
    log_normalizers = [
        _estimate_log_noncrossing(root @ draws[: root.shape[1]], t) for root, t in zip(priors, candidates, strict=True)
    ]
    group = (adata.obs["pseudotime"] * _N_BINS).astype(int) + _N_BINS * adata.obs["true_arm"].cat.codes
    group = group.to_numpy()
    depth = adata.obs["true_depth"].to_numpy()
    evidence = np.empty((adata.n_vars, len(candidates)))
    for gene, (y, dispersion) in enumerate(zip(adata.X.T.astype(float), adata.var["true_dispersion"], strict=True)):
        offset = depth * (y.sum() + 0.5) / depth.sum()
        f = np.zeros(2 * _N_BINS)
        for index, (root, time) in enumerate(zip(priors, candidates, strict=True)):
            for _ in range(_N_NEWTON_STEPS if index else 5 * _N_NEWTON_STEPS):
                mean = offset * np.exp(f[group])
                slope = np.bincount(group, (y - mean) / (1 + dispersion * mean), len(f))
                curvature = np.bincount(group, mean * (1 + dispersion * y) / (1 + dispersion * mean) ** 2, len(f))
                precision = np.eye(root.shape[1]) + root.T * curvature @ root
                weights = np.linalg.solve(precision, root.T @ (slope + curvature * f))
                f = f + np.clip(root @ weights - f, -1, 1)
            mean = offset * np.exp(f[group])
            cholesky = np.linalg.cholesky(precision)
            curves = f[:, None] + np.linalg.solve(cholesky, root.T).T @ draws[: len(weights)]
            evidence[gene, index] = (
                np.sum(y * f[group] - (y + 1 / dispersion) * np.log1p(dispersion * mean))
                - weights @ weights / 2
                - np.log(cholesky.diagonal()).sum()
                + _estimate_log_noncrossing(curves, time)
            )
    return softmax(evidence - log_normalizers, axis=1)


def _build_prior_root(branching_time):
    """Return a square root of the covariance of both arms at the bins, without its negligible directions."""
    time = np.tile(_BIN_TIMES, 2)[:, None]
    function = np.where(time[:, 0] > branching_time, np.repeat([1, 2], _N_BINS), 0)
    to_knot = _KERNEL(time, [[branching_time]])
    through_knot = to_knot @ to_knot.T / _KERNEL([[0]])
    covariance = np.where(function[:, None] == function, _KERNEL(time), through_knot) + _LEVEL_VARIANCE
    variances, directions = np.linalg.eigh(covariance)
    return (directions * np.sqrt(variances.clip(0)))[:, variances > 1e-4]


def _estimate_log_noncrossing(curves, branching_time):
    """Return the log of the fraction of `curves` (2 * n_bins, n_draws) whose arms do not cross."""
    gap = (curves[:_N_BINS] - curves[_N_BINS:])[branching_time < _BIN_TIMES]
    return np.log(((gap.min(axis=0) * gap.max(axis=0) > 0).sum() + 0.5) / _N_DRAWS)

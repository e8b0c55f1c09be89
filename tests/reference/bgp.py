"""BGP's equations as the paper writes them: three latent functions, and dense matrices of side 3N."""

import numpy as np


def compute_matern(s, t, length_scale):
    r = np.sqrt(3) * np.abs(np.subtract.outer(s, t)) / length_scale
    return (1 + r) * np.exp(-r)


def build_covariance(time, branching_time, length_scale, signal):
    """Return equation 7, for the trunk and both arms at every time."""
    k = compute_matern(time, branching_time, length_scale)
    within = compute_matern(time, time, length_scale)
    between = np.outer(k, k)
    return signal * np.block([[within if i == j else between for j in range(3)] for i in range(3)])


def build_assignments(time, branching_time, first_arm):
    """Return Phi, or the prior Pi, of shape (N, 3N)."""
    is_after_branching = time > branching_time
    return np.hstack(
        [
            np.diag(p)
            for p in (1.0 - is_after_branching, is_after_branching * first_arm, is_after_branching * (1 - first_arm))
        ]
    )


def compute_collapsed_elbo(y, K, phi, prior, noise):
    """Return equation 21. K is singular, so log|K| + log|A / s2 + K^-1| is computed as one determinant."""
    A = np.diag(phi.sum(axis=0))
    inner = np.eye(len(K)) + K @ A / noise
    is_positive = phi > 0
    return (
        -len(y) / 2 * np.log(2 * np.pi * noise)
        - y @ y / (2 * noise)
        - np.linalg.slogdet(inner)[1] / 2
        + y @ phi @ np.linalg.solve(inner, K) @ phi.T @ y / (2 * noise**2)
        - (phi[is_positive] * np.log(phi[is_positive] / prior[is_positive])).sum()
    )


def compute_latent_posterior(y, K, phi, noise):
    """Return the mean and variance of q(F), each (3, N)."""
    posterior = np.linalg.solve(np.eye(len(K)) + K @ np.diag(phi.sum(axis=0)) / noise, K)
    return (posterior @ phi.T @ y / noise).reshape(3, -1), np.diag(posterior).reshape(3, -1)

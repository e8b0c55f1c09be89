"""Bonsai's likelihood as one multivariate normal, and an exhaustive search over the topologies of a few cells."""

import numpy as np
from scipy.optimize import minimize


def build_path_matrix(parent, leaves):
    """Return the (n_nodes, n_cells) indicator of the branches on the path from the root to each cell."""
    paths = np.zeros((len(parent), len(leaves)))
    for cell, node in enumerate(leaves):
        while node >= 0:
            paths[node, cell] = 1
            node = parent[node]
    return paths


def compute_log_likelihood(tree, mean, variance):
    """Return the log density of the differences from cell 0: the likelihood with a flat prior on the root."""
    n = len(mean)
    paths = build_path_matrix(tree.parent, tree.node_of_rows(n))
    contrast = np.c_[-np.ones(n - 1), np.eye(n - 1)]
    covariance = (paths.T * tree.length) @ paths + variance.T[:, :, None] * np.eye(n)
    covariance = contrast @ covariance @ contrast.T
    x = (contrast @ mean).T[:, :, None]
    return -(np.linalg.slogdet(covariance)[1].sum() + (x * np.linalg.solve(covariance, x)).sum()) / 2


def enumerate_topologies(n):
    """Return each unrooted binary tree of `n` cells as its path matrix (n_branches, n_cells), rooted at cell 0."""
    trees = [[frozenset([1])]]
    for cell in range(2, n):
        trees = [
            [*(clade | {cell} if target <= clade else clade for clade in tree), target, frozenset([cell])]
            for tree in trees
            for target in tree
        ]
    return [np.array([[cell in clade for cell in range(n)] for clade in tree], float) for tree in trees]


def maximize_log_likelihood(paths, mean, variance):
    """Return the maximum over branch lengths, for a path matrix that is rooted at cell 0."""
    paths = paths[:, 1:]
    x = (mean[1:] - mean[0]).T[:, :, None]
    noise = variance[1:].T[:, :, None] * np.eye(len(mean) - 1) + variance[0][:, None, None]

    def compute_cost_and_gradient(length):
        covariance = (paths.T * length) @ paths + noise
        inverse = np.linalg.inv(covariance)
        z = inverse @ x
        gradient = ((paths @ (inverse - z @ z.transpose(0, 2, 1)).sum(axis=0)) * paths).sum(axis=1)
        return (np.linalg.slogdet(covariance)[1].sum() + (x * z).sum()) / 2, gradient / 2

    n_branches = len(paths)
    return -minimize(compute_cost_and_gradient, np.full(n_branches, 0.3), jac=True, bounds=[(0, None)] * n_branches).fun

"""A feature on a tree as one multivariate normal, and the marker score as the paper defines it."""

import numpy as np
from scipy.special import ndtr


def compute_joint_posterior(tree, mean, error):
    """Return the mean and covariance over all nodes, for unit diffusion and a flat prior at the root."""
    precision = np.zeros((tree.n_nodes, tree.n_nodes))
    information = np.zeros(tree.n_nodes)
    for node in range(1, tree.n_nodes):
        pair = [node, tree.parent[node]]
        precision[np.ix_(pair, pair)] += np.array([[1, -1], [-1, 1]]) / max(tree.length[node], 1e-9)
        if (row := tree.row[node]) >= 0:
            precision[node, node] += error[row] ** -2
            information[node] += mean[row] * error[row] ** -2
    covariance = np.linalg.inv(precision)
    return covariance @ information, covariance


def compute_marker_score(mean, variance, group, others):
    return ndtr((mean[group, None] - mean[others]) / np.sqrt(variance[group, None] + variance[others])).mean()

"""The Cellstates score as the paper defines it, and exhaustive searches."""

from itertools import combinations

import numpy as np
from scipy.special import gammaln


def score_state(counts, cells, scale):
    is_expressed = counts.sum(axis=0) > 0
    prior = scale * counts.sum(axis=0)[is_expressed] / counts.sum()
    pooled = counts[list(cells)].sum(axis=0)[is_expressed]
    return gammaln(scale) - gammaln(scale + pooled.sum()) + np.sum(gammaln(prior + pooled) - gammaln(prior))


def score_partition(counts, label, scale):
    return sum(score_state(counts, np.flatnonzero(label == k), scale) for k in np.unique(label))


def enumerate_partitions(n_cells):
    labels = [[0]]
    for _ in range(n_cells - 1):
        labels = [[*label, k] for label in labels for k in range(max(label) + 2)]
    return np.array(labels)


def merge_greedily(counts, label, scale):
    """Return the sets of states that result from always merging the pair with the smallest loss."""

    def score_group(states):
        return score_state(counts, np.flatnonzero(np.isin(label, list(states))), scale)

    groups = {frozenset([k]) for k in np.unique(label)}
    clades = set()
    while len(groups) > 1:
        a, b = max(
            combinations(groups, 2), key=lambda pair: score_group(pair[0] | pair[1]) - sum(map(score_group, pair))
        )
        groups = groups - {a, b} | {a | b}
        clades.add(a | b)
    return clades

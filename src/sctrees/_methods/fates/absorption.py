"""Absorption probabilities of a random walk between neighboring cells that drifts forward in pseudotime.

The walk is solved on a sample of waypoints, so its step length, and with it the result, does not depend on the number
of cells. Every cell then takes one step to its nearest waypoints.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.special import expit

from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Floats, Ints
from sctrees._numerics.neighbors import find_knn

_N_WAYPOINTS = 1200
_MIN_STRATUM_WAYPOINTS = 40  # so that a rare branch or fate is resolved
_MAX_EXTENDED_FRACTION = 0.02  # of all cells, for one fate
_DRIFT = 2.0  # log odds of a step, per root mean square time difference to the neighbors
_ROOT_FRACTION = 0.05  # of the cells, the earliest, whose mean is the value at the root
_LEAK = 1e-12  # probability per step of a uniformly random fate, which keeps the system regular in a dead end
_N_EM_ITERATIONS = 50  # for the fates' shares; the error shrinks by the fraction of undecided cells in each


def compute_absorption(
    points: Floats, time: Floats, fate: Ints, stratum: Ints, n_neighbors: int, workers: Workers
) -> Floats:
    """Return the probability (n_cells, n_fates) that each cell reaches each fate.

    `fate` numbers the absorbing cells from 0, and is `NULL` elsewhere. Each `stratum` gets waypoints of its own.
    """
    waypoints = _select_waypoints(time, np.where(fate == NULL, stratum, stratum.max() + 1 + fate))
    points = (points - points.mean(axis=0)).astype(np.float32)
    neighbors, _ = find_knn(points, points[waypoints], min(n_neighbors, len(waypoints)), workers)
    graph = _connect_waypoints(points[waypoints], neighbors[waypoints])
    indicator = (fate[:, None] == np.arange(fate.max() + 1)).astype(float)

    survival = sparse.diags_array((fate[waypoints] == NULL) * (1 - _LEAK))
    system = sparse.eye_array(len(waypoints)) - survival @ _build_transitions(graph, time[waypoints], time[waypoints])
    absorbed = splu(sparse.csc_array(system)).solve(indicator[waypoints] + _LEAK).clip(0)

    steps = _build_transitions(_build_adjacency(neighbors, len(waypoints)), time, time[waypoints])
    return _match_shares(compute_enrichment(np.where((fate == NULL)[:, None], steps @ absorbed, indicator), time))


def extend_fates(points: Floats, fate: Ints, n_neighbors: int, workers: Workers) -> Ints:
    """Extend each fate to `n_neighbors` cells with the nearest free ones, as the walk would pass a single cell."""
    size = min(n_neighbors, int(_MAX_EXTENDED_FRACTION * len(fate)))
    extended = fate.copy()
    for code in np.flatnonzero(np.bincount(fate[fate != NULL]) < size):
        distances = find_knn(points, points[fate == code], 1, workers)[1][:, 0]
        nearest = np.argsort(distances, kind="stable")[:size]
        extended[nearest[extended[nearest] == NULL]] = code
    return extended


def compute_enrichment(probabilities: Floats, time: Floats) -> Floats:
    """Divide each column of `probabilities` by its value at the root."""
    return probabilities / (probabilities[time <= np.quantile(time, _ROOT_FRACTION)].mean(axis=0) + _LEAK)


def _match_shares(enrichment: Floats) -> Floats:
    """Apply Bayes' rule to likelihood ratios (n_cells, n_fates), with the fates' shares of the cells as the prior.

    The walk's own prior, its probabilities at the root, depends on a few edges at each fork. The shares are fitted by
    expectation maximization (EM).
    """
    shares = np.ones(enrichment.shape[1])
    for _ in range(_N_EM_ITERATIONS):
        shares *= (1 / (enrichment @ shares)) @ enrichment / len(enrichment)
    return enrichment * shares / (enrichment @ shares)[:, None]


def _select_waypoints(time: Floats, stratum: Ints) -> Ints:
    """Return evenly spaced cells of each stratum, in the order of `time`."""
    order = np.argsort(time, kind="stable")
    ranks = []
    for code in np.unique(stratum):
        members = np.flatnonzero(stratum[order] == code)
        quota = max(_MIN_STRATUM_WAYPOINTS, len(members) * _N_WAYPOINTS // len(time))
        ranks.append(members[np.linspace(0, len(members) - 1, min(quota, len(members))).round().astype(int)])
    return order[np.sort(np.concatenate(ranks))]


def _build_adjacency(neighbors: Ints, n_columns: int) -> sparse.csr_array:
    starts = np.arange(0, neighbors.size + 1, neighbors.shape[1])
    return sparse.csr_array((np.ones(neighbors.size), neighbors.ravel(), starts), (len(neighbors), n_columns))


def _connect_waypoints(points: Floats, neighbors: Ints) -> sparse.csr_array:
    """Return the symmetric kNN graph. An edge from each waypoint to its nearest earlier one makes it connected."""
    distances = (points**2).sum(axis=1) - 2 * points @ points.T
    nearest_earlier = np.where(np.tri(len(points), k=-1, dtype=bool), distances, np.inf).argmin(axis=1)
    graph = _build_adjacency(np.c_[neighbors, nearest_earlier], len(points))
    return sparse.csr_array(graph + graph.T)


def _build_transitions(graph: sparse.csr_array, row_time: Floats, column_time: Floats) -> sparse.csr_array:
    """Return the row-stochastic matrix on the edges of `graph` in which later neighbors are more likely."""
    degree = np.diff(graph.indptr)
    advance = column_time[graph.indices] - row_time.repeat(degree)
    scale = np.sqrt(np.add.reduceat(advance**2, graph.indptr[:-1]) / degree) + 1e-300
    weights = expit(_DRIFT * advance / scale.repeat(degree))
    weights /= np.add.reduceat(weights, graph.indptr[:-1]).repeat(degree)
    return sparse.csr_array((weights, graph.indices, graph.indptr), graph.shape)

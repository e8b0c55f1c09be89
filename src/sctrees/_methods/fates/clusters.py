"""Order the clusters of a tree of cells along the paths from a root to fates.

The depth of a cell includes its leaf's own branch, and detours where the tree crosses a wide stage. A wide stage also
has several long clades. So the tree gives the clusters, but their order and the cells' times come from the kNN graph.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra

from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Floats, Ints
from sctrees._numerics.aggregation import build_indicator_matrix
from sctrees._numerics.knn_graph import build_diffusion_operator, build_knn_graph, compute_snn_weights
from sctrees._numerics.medoid import find_central_point
from sctrees._tree.tree import Tree

_END_QUANTILE = 0.9  # of the times of a cluster's cells: where it ends, regardless of outliers
_MIN_EDGE_WEIGHT = 1e-6  # of an edge without shared neighbors, so that it still links two clusters


def order_clusters(points: Floats, cluster: Ints, root_cells: Ints, workers: Workers) -> tuple[Floats, Tree]:
    """Return each cell's geodesic distance from `root_cells`, and a tree of the clusters with the cells as its leaves.

    `points` (n_cells, n_dims) are in the order of the leaves of the tree that `cluster` was cut from. A cluster's
    parent is the earlier one that it has the most edges to, and its length is how far it extends beyond those edges.
    """
    neighbors, squared = build_knn_graph(points, workers)
    operator = build_diffusion_operator(neighbors, squared)
    smoothed = operator @ (operator @ points)
    graph = _connect_components(neighbors, compute_snn_weights(neighbors, workers) + _MIN_EDGE_WEIGHT)
    first, second = graph.coords
    length = np.sqrt(sum((column[first] - column[second]) ** 2 for column in smoothed.T))
    root = find_central_point(root_cells, smoothed)
    time = dijkstra(sparse.csr_array((length, (first, second)), graph.shape), directed=False, indices=root)

    symmetric = sparse.csr_array(graph + graph.T)
    parent, _ = _measure_clusters(symmetric, time, cluster, root)
    cluster = _split_dead_ends(symmetric, time, cluster, parent)
    parent, extent = _measure_clusters(symmetric, time, cluster, root)
    row = np.r_[np.full(len(parent), NULL), : len(points)]
    return time, Tree.from_parents(np.r_[parent, cluster], np.r_[extent, np.zeros(len(points))], row=row)


def _measure_clusters(graph: sparse.csr_array, time: Floats, cluster: Ints, root: int) -> tuple[Ints, Floats]:
    """Return each cluster's parent, and how far in `time` it extends beyond the edges of `graph` to that parent."""
    members = build_indicator_matrix(cluster)
    weight = (members @ graph @ members.T).toarray()
    timed_weight = (members @ sparse.diags_array(time) @ graph @ members.T).toarray()
    median, end = np.transpose([np.quantile(time[rows], [0.5, _END_QUANTILE]) for rows in members.tolil().rows])
    parent = _link_clusters(weight, median, cluster[root])
    border = parent, np.arange(len(parent))
    return parent, (end - timed_weight[border] / np.maximum(weight[border], _MIN_EDGE_WEIGHT)).clip(0)


def _split_dead_ends(graph: sparse.csr_array, time: Floats, cluster: Ints, parent: Ints) -> Ints:
    """Split each cluster after its last edge to a child, since it may hold both a fork and one of its arms."""
    first, second = graph.nonzero()
    exits = first[parent[cluster[second]] == cluster[first]]
    last_exit = np.full(len(parent), -np.inf)
    np.maximum.at(last_exit, cluster[exits], time[exits])
    return np.unique(cluster + len(parent) * (time > last_exit[cluster]), return_inverse=True)[1]


def _connect_components(neighbors: Ints, weights: Floats) -> sparse.coo_array:
    """Return the directed kNN graph, plus an edge between successive cells that are in different components of it."""
    rows = np.arange(len(neighbors)).repeat(neighbors.shape[1])
    graph = sparse.coo_array((weights.ravel(), (rows, neighbors.ravel())), (len(neighbors), len(neighbors)))
    gaps = np.flatnonzero(np.diff(connected_components(graph, directed=False)[1]))
    bridges = sparse.coo_array((np.full(len(gaps), _MIN_EDGE_WEIGHT), (gaps, gaps + 1)), graph.shape)
    return sparse.coo_array(graph + bridges)


def _link_clusters(weight: Floats, time: Floats, root: int) -> Ints:
    """Return each cluster's parent: its linked neighbor of the greatest `weight`, linking in order of `time`."""
    parent = np.full(len(time), NULL)
    is_linked = np.arange(len(time)) == root
    while not is_linked.all():
        child = np.where(weight[is_linked].any(axis=0) & ~is_linked, time, np.inf).argmin()
        parent[child] = (weight[child] * is_linked).argmax()
        is_linked[child] = True
    return parent

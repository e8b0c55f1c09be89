"""Cut a tree between several roots, so that each lineage runs away from its own root."""

import numpy as np
from scipy.sparse.csgraph import connected_components

from sctrees._base.types import NULL, Bools, Floats, Ints
from sctrees._methods.sts.cell_graph import CellGraph, RootedTree, compute_min_gap
from sctrees._tree.tree import Tree

_MAX_ROOT_CELLS = 300  # of a group are clustered, which bounds the cost
_MIN_SEPARATION = 0.2  # of the tree's diameter, between the cells of two roots
_MIN_ROOT_FRACTION = 0.1  # of a group: a smaller cluster is taken to be mislabeled
_MIN_ROOT_CELLS = 5  # the same, unless they are a third of the group
_LATEST_QUANTILE = 0.8  # of the sampling times between two roots: the cells above it locate the lineages' ends


def split_root_group(graph: CellGraph, group: Ints, sigma: float) -> list[Ints]:
    """Return the clusters of `group` that are far apart on the tree, by DBSCAN; `[group]` if there are not several."""
    cells = group[:: 1 + len(group) // _MAX_ROOT_CELLS]
    if len(cells) < 2:
        return [group]
    edge = graph.edge[cells]
    arc_length = graph.arc_length[cells]
    to_ends = np.c_[arc_length, graph.lengths[edge] - arc_length]
    distance = (graph.measure_cell_distances(cells)[graph.edges[edge]] + to_ends[..., None]).min(axis=1)
    distance = np.where(edge[:, None] == edge, np.abs(arc_length[:, None] - arc_length), distance)
    radius = max(_MIN_SEPARATION * float(graph.compute_path_lengths().max()), 3 * sigma)
    min_size = min(max(_MIN_ROOT_FRACTION * len(cells), _MIN_ROOT_CELLS), len(cells) / 3)
    core = np.flatnonzero((distance < radius / 2).sum(axis=1) >= min_size)
    n_clusters, cluster = connected_components(distance[np.ix_(core, core)] < radius)
    return [cells[core[cluster == index]] for index in range(n_clusters)] if n_clusters > 1 else [group]


def build_forest(
    graph: CellGraph, roots: list[int], root_cells: Ints, sampling_time: Floats, sigma: float
) -> RootedTree:
    """Return one tree for each of the distinct vertices `roots`, below a virtual root."""
    n_vertices = len(graph.vertices)
    for _ in roots[1:]:
        distance = graph.compute_path_lengths()[np.ix_(roots, roots)] + np.diag(np.full(len(roots), np.inf))
        first, second = np.unravel_index(distance.argmin(), distance.shape)
        graph = _cut_path(graph, roots[first], roots[second], sampling_time)
    virtual = len(graph.vertices)
    graph = graph.add_edges(
        np.c_[np.full(len(roots), virtual), roots], np.zeros(len(roots)), np.full_like(graph.vertices[:1], np.nan)
    )
    rooted = graph.orient_edges(virtual)
    return _trim_tips(rooted, rooted.tree.origin >= n_vertices, root_cells, 2 * sigma)


def _cut_path(graph: CellGraph, first: int, second: int, sampling_time: Floats) -> CellGraph:
    """Disconnect two roots at the gap or fork that is nearest to the end of their lineages, or else at that end.

    The end is at the latest cells of the path, or else halfway. What follows a fork belongs to the farther root, so
    that it is later than both lineages. An edge of infinite length between the roots keeps the graph a tree.
    """
    from_first, from_second = graph.compute_path_lengths()[[first, second]]
    length = from_first[second]
    is_on_path = np.isclose(from_first + from_second, length, rtol=1e-9, atol=0)
    path_edges = np.flatnonzero(is_on_path[graph.edges].all(axis=1))
    cells = np.flatnonzero(np.isin(graph.edge, path_edges))
    position = graph.measure_cell_distances(cells)[first]
    time = sampling_time[cells]
    end = length / 2
    if len(np.unique(time[np.isfinite(time)])) > 1:
        end = np.median(position[(time >= np.nanquantile(time, _LATEST_QUANTILE)) & (time > np.nanmin(time))])
    bounds = np.sort(np.r_[0, position, length])
    gaps = (bounds[1:] + bounds[:-1])[np.diff(bounds) > compute_min_gap(length, len(cells))] / 2
    is_fork = is_on_path & (np.bincount(graph.edges[np.isfinite(graph.lengths)].ravel()) > 2)
    is_fork[[first, second]] = False
    candidates = np.r_[gaps, from_first[is_fork]]
    cut = (
        candidates[np.abs(candidates - end).argmin()] if len(candidates) else np.clip(end, 0.01 * length, 0.99 * length)
    )

    spans = from_first[graph.edges[path_edges]]
    edge = path_edges[((spans.min(axis=1) <= cut) & (cut <= spans.max(axis=1))).argmax()]
    graph, vertex = graph.split_edge(edge, abs(cut - from_first[graph.edges[edge, 0]]))
    from_nearer_root = graph.compute_path_lengths()[first if cut < length / 2 else second]
    incident, side = np.nonzero(graph.edges == vertex)
    detached = from_nearer_root[graph.edges[incident, 1 - side]].argmin()
    graph = graph.add_edges(np.array([[first, second]]), np.array([np.inf]), graph.vertices[[vertex]])
    graph.edges[incident[detached], side[detached]] = len(graph.vertices) - 1
    return graph


def _trim_tips(rooted: RootedTree, is_cut: Bools, root_cells: Ints, min_length: float) -> RootedTree:
    """End each tip that `is_cut` marks at its last cell. Remove its branch if the cells are within `min_length`.

    Also remove a side branch that holds mostly `root_cells`: it is the start of a lineage, behind its root.
    """
    tree = rooted.tree
    node = rooted.node.copy()
    offset = rooted.offset.copy()
    length = tree.length.copy()
    vertices = rooted.vertices.copy()
    for first, last in rooted.list_branches():
        if not (tree.is_leaf[last] and len(cells := rooted.find_cells(first, last))):
            continue
        fork = tree.parent[first]
        is_short = is_cut[last] and rooted.pseudotime[cells[-1]] < tree.depth[fork] + min_length
        if fork and (is_short or np.isin(cells, root_cells).mean() > 0.5):
            node[cells] = fork
            offset[cells] = 0
        elif is_cut[last] and length[tip := node[cells[-1]]]:
            excess = offset[cells[-1]]
            vertices[tip] += (vertices[tree.parent[tip]] - vertices[tip]) * excess / length[tip]
            length[tip] -= excess
            offset[node == tip] -= excess
    is_kept = (tree.sum_below(np.bincount(node, minlength=tree.n_nodes)) > 0) | (tree.parent <= 0)
    index = np.r_[is_kept.cumsum() - 1, NULL]
    trimmed = Tree.from_parents(index[tree.parent[is_kept]], length[is_kept])
    return RootedTree(trimmed, vertices[is_kept][trimmed.origin], np.argsort(trimmed.origin)[index[node]], offset)

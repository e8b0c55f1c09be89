"""Place the cells on a fitted skeleton, given the roots, the known tips and the sampling times."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.stats import rankdata

from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Floats, Ints
from sctrees._methods.sts.cell_graph import CellGraph, RootedTree
from sctrees._methods.sts.density import Noise
from sctrees._methods.sts.forest import build_forest, split_root_group
from sctrees._methods.sts.known_tips import attach_tip
from sctrees._methods.sts.rooting import RootedSkeleton, root_skeleton
from sctrees._methods.sts.skeleton import Skeleton
from sctrees._numerics.medoid import find_central_point

_MAX_TIME_CORRELATION = -0.3  # Spearman's, of a branch that runs against the sampling times
_MIN_TIME_Z_SCORE = 3.0  # of that correlation, so that a short branch is not reversed by chance
_MAX_RETURN_RATIO = 0.8  # of the distances from the root to a tip and to the farthest node before it
_CORNERS_PER_CURVE = 33  # as in a skeleton's polylines


@dataclass(frozen=True)
class Constraints:
    """What is known about the cells."""

    root_groups: list[Ints]
    tip: Ints  # each cell's known tip, or NULL
    sampling_time: Floats  # NaN if unknown

    def select_cells(self, cells: Ints) -> Self:
        """Return the constraints on the ascending `cells`, without the root groups that have none of them."""
        groups = (np.flatnonzero(np.isin(cells, group)) for group in self.root_groups)
        return type(self)([group for group in groups if len(group)], self.tip[cells], self.sampling_time[cells])


@dataclass(frozen=True)
class Placement:
    """The labeled tree with all cells."""

    rooted: RootedTree
    projections: Floats  # (n_cells, n_dims)
    curves: Floats  # (n_edges, n_corners, n_dims)
    n_pruned_edges: int


def place_cells(
    skeleton: Skeleton, noise: Noise, points: Floats, constraints: Constraints, workers: Workers
) -> Placement:
    """Root `skeleton`, which was fitted to the cells without a known tip, and attach the known tips.

    Each cluster of root cells is a root, as is the tip of a branch that leads back to the earliest sampling times.
    """
    core = np.flatnonzero(constraints.tip == NULL)
    core_points = points if len(core) == len(points) else points[core]

    def fit_root(tree: Skeleton, group: Ints) -> RootedSkeleton:
        indices = np.searchsorted(core, group)
        return root_skeleton(tree, core_points, find_central_point(indices, core_points), indices, noise, workers)

    fitted = fit_root(skeleton, constraints.root_groups[0])
    projections = np.empty_like(points)
    projections[core] = fitted.projections
    edge = np.full(len(points), NULL)
    arc_length = np.zeros(len(points))
    edge[core] = fitted.node - 1
    arc_length[core] = fitted.offset
    graph = replace(fitted.to_graph(), edge=edge, arc_length=arc_length)
    groups = [part for group in constraints.root_groups for part in split_root_group(graph, group, noise.sigma)]
    for index in range(constraints.tip.max() + 1):
        cells = np.flatnonzero(constraints.tip == index)
        graph = attach_tip(graph, projections, points, cells, core, noise.sigma, workers)

    roots = [0]
    if len(groups) > 1:
        roots = []
        for group in groups:
            location = fit_root(fitted.skeleton, group).vertices[0]
            cell = core[((projections[core] - location) ** 2).sum(axis=1).argmin()]
            graph, root = graph.split_edge(graph.edge[cell], graph.arc_length[cell], projections[cell], noise.sigma)
            roots += [root] * (root not in roots)
    rooted = _orient_graph(graph, roots, constraints, noise)
    if early_tips := _find_early_tips(rooted, graph, constraints):
        roots += early_tips
        rooted = _orient_graph(graph, roots, constraints, noise)
    is_edited = len(roots) > 1 or len(core) < len(points)
    curves = _interpolate_curves(rooted, projections) if is_edited else fitted.skeleton.compute_polylines()
    return Placement(rooted.label_nodes(), projections, curves, skeleton.n_vertices - fitted.skeleton.n_vertices)


def find_reversed_branches(rooted: RootedTree, sampling_time: Floats) -> dict[int, Ints]:
    """Return the ordered cells of each branch along which `sampling_time` decreases, by the branch's last node."""
    result = {}
    for first, last in rooted.list_branches() if np.isfinite(sampling_time).any() else ():
        cells = rooted.find_cells(first, last)
        if len(np.unique(time := sampling_time[cells := cells[np.isfinite(sampling_time[cells])]])) > 1:
            correlation = np.corrcoef(rankdata(time), np.arange(len(cells)))[0, 1]
            if correlation < min(_MAX_TIME_CORRELATION, -_MIN_TIME_Z_SCORE / np.sqrt(len(cells))):
                result[last] = cells
    return result


def find_returning_tips(rooted: RootedTree) -> Ints:
    """Return the tips that are much nearer to their root than an earlier node is, as a second progenitor would be."""
    tree = rooted.tree
    root = rooted.roots[(np.searchsorted(rooted.roots, np.arange(tree.n_nodes), "right") - 1).clip(0)]
    distance = np.linalg.norm(rooted.vertices - rooted.vertices[root], axis=1)
    max_distance = np.nan_to_num(distance)
    for node in range(1, tree.n_nodes):
        max_distance[node] = max(max_distance[node], max_distance[tree.parent[node]])
    return np.flatnonzero(tree.is_leaf & (distance < _MAX_RETURN_RATIO * max_distance))


def _orient_graph(graph: CellGraph, roots: list[int], constraints: Constraints, noise: Noise) -> RootedTree:
    if len(roots) == 1:
        return graph.orient_edges(roots[0])
    return build_forest(graph, roots, np.concatenate(constraints.root_groups), constraints.sampling_time, noise.sigma)


def _find_early_tips(rooted: RootedTree, graph: CellGraph, constraints: Constraints) -> list[int]:
    """Return the tips of `graph` whose cells were sampled significantly earlier than the cells before them.

    A tip counts only if its cells are earlier than the median cell.
    """
    time = constraints.sampling_time
    if np.isnan(time).all():
        return []
    degree = np.bincount(graph.edges.ravel())
    tips = []
    for last, cells in find_reversed_branches(rooted, time).items():
        vertices = np.flatnonzero((graph.vertices == rooted.vertices[last]).all(axis=1) & (degree == 1))
        is_early = np.median(time[cells[-1 - len(cells) // 10 :]]) < np.nanmedian(time)
        if len(vertices) and is_early and constraints.tip[cells[-1]] == NULL:
            tips.append(int(vertices[0]))
    return tips


def _interpolate_curves(rooted: RootedTree, projections: Floats) -> Floats:
    """Return each edge as a polyline through its ends and the `projections` of its cells."""
    tree = rooted.tree
    curves = []
    for node in np.setdiff1d(np.arange(1, tree.n_nodes), rooted.roots):
        cells = rooted.find_cells(node, node)
        cells = cells[rooted.offset[cells] > 0]
        position = np.r_[0, tree.length[node] - rooted.offset[cells], tree.length[node]]
        corners = np.vstack([rooted.vertices[tree.parent[node]], projections[cells], rooted.vertices[node]])
        grid = np.linspace(0, tree.length[node], _CORNERS_PER_CURVE)
        curves.append(np.transpose([np.interp(grid, position, column) for column in corners.T]))
    return np.array(curves)

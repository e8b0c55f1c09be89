"""Give each known terminal population a branch of its own, on a tree that was fitted to the other cells."""

from dataclasses import replace

import numpy as np

from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Floats, Ints
from sctrees._methods.sts.cell_graph import CellGraph
from sctrees._methods.sts.rooting import project_in_blocks
from sctrees._methods.sts.skeleton import Skeleton, to_kernel_layout
from sctrees._methods.sts.tips import fit_tips

_MIN_TIP_FRACTION = 0.03  # of all cells: a smaller population would leave the end of its lineage in the other cells
_CELLS_PER_EDGE = 30  # of a known tip's branch, so that each vertex is a precise mean
_MAX_EDGES = 3  # of that branch: enough to follow one bend


def expand_tips(points: Floats, tip: Ints, root_cells: Ints) -> Ints:
    """Return `tip`, each cell's known tip or `NULL`, with the small populations extended to their nearest cells."""
    tip = tip.copy()
    for index in range(tip.max() + 1):
        if (n_missing := int(_MIN_TIP_FRACTION * len(tip)) - (tip == index).sum()) > 0:
            candidates = np.setdiff1d(np.flatnonzero(tip == NULL), root_cells)
            squared = ((points[candidates] - np.median(points[tip == index], axis=0)) ** 2).sum(axis=1)
            tip[candidates[np.argsort(squared, kind="stable")[:n_missing]]] = index
    return tip


def attach_tip(
    graph: CellGraph, projections: Floats, points: Floats, cells: Ints, anchors: Ints, sigma: float, workers: Workers
) -> CellGraph:
    """Add a branch for `cells`, from the nearest position of one of the cells `anchors`. Update their `projections`."""

    def find_anchor(members: Ints) -> int:
        return int(anchors[((projections[anchors] - points[members].mean(axis=0)) ** 2).sum(axis=1).argmin()])

    order = np.argsort(((points[cells] - projections[find_anchor(cells)]) ** 2).sum(axis=1), kind="stable")
    sections = np.array_split(cells[order], np.clip(len(cells) // _CELLS_PER_EDGE, 1, _MAX_EDGES))
    anchor = find_anchor(sections[0])
    graph, start = graph.split_edge(graph.edge[anchor], graph.arc_length[anchor], projections[anchor], 2 * sigma)
    steps = np.arange(len(sections))
    corners = np.vstack([graph.vertices[start], *(points[section].mean(axis=0) for section in sections)])
    branch = Skeleton(np.c_[steps, steps + 1], corners)
    corners[-1] = fit_tips(branch, to_kernel_layout(points[cells])).vertices[-1]
    projection = project_in_blocks(branch, points[cells], workers)
    projections[cells] = branch.evaluate_points(projection.edge, projection.t.clip(0, 1))
    edge = graph.edge.copy()
    arc_length = graph.arc_length.copy()
    edge[cells] = len(graph.edges) + projection.edge
    arc_length[cells] = projection.arc_length
    vertex = np.r_[start, len(graph.vertices) + steps]
    graph = graph.add_edges(vertex[branch.edges], branch.compute_lengths(), corners[1:])
    return replace(graph, edge=edge, arc_length=arc_length)

"""Lay out a tree and its cells in a plane: in lanes along pseudotime, or in another embedding of the cells."""

import numpy as np
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import dijkstra

from sctrees._base.types import Bools, Floats, Ints
from sctrees._tree.layout.algorithms import compute_dendrogram_layout
from sctrees._tree.tree import Tree

_N_STEPS = 120  # segments along the whole tree, enough to draw a smooth line
_BANDWIDTH = 2.5  # of the Gaussian kernel, in those steps
_LANE_WIDTH = 0.12  # of the distance between two tips' lanes, per standard deviation of the residuals
_RAMP_FRACTION = 0.4  # of a branch is used to move from its parent's lane to its own


def compute_lane_layout(
    tree: Tree, node: Ints, offset: Floats, residuals: Floats, is_virtual: Bools
) -> tuple[Floats, Floats, Floats]:
    """Return the cells (n_cells, 2), nodes (n_nodes, 2) and branches (n_branches, 3, 2), with pseudotime as x.

    A cell is displaced from its branch by the first principal component of that branch's `residuals`.
    """
    vertices = compute_dendrogram_layout(tree)
    vertices[is_virtual] = np.nan
    points = np.c_[np.maximum(tree.depth[node] - offset, 0), vertices[node, 1]]
    displacement = np.zeros(len(node))
    curves = []
    ends = np.flatnonzero(tree.n_children[1:] != 1) + 1
    for first, last in zip(np.r_[1, ends[:-1] + 1], ends, strict=True):
        start = vertices[first if is_virtual[tree.parent[first]] else tree.parent[first]]
        stop = vertices[last]
        curves.append(curve := np.array([start, [start[0] + _RAMP_FRACTION * (stop[0] - start[0]), stop[1]], stop]))
        cells = (node >= first) & (node <= last)
        points[cells, 1] = np.interp(points[cells, 0], *curve.T)
        displacement[cells] = residuals[cells] @ np.linalg.eigh(residuals[cells].T @ residuals[cells])[1][:, -1]
    points[:, 1] += np.tanh(2 * _LANE_WIDTH * displacement / (displacement.std() or 1)) / 2
    return points, vertices, np.array(curves)


def embed_tree(tree: Tree, node: Ints, offset: Floats, position: Floats, is_virtual: Bools) -> tuple[Floats, Floats]:
    """Return the nodes (n_nodes, 2) and branch segments (n_segments, 2, 2) as local means of the cells' `position`.

    The kernel uses the distance along the tree, so a branch that is near only in the embedding has no weight. A subtree
    without cells, as after subsetting, is NaN, as is a virtual root.
    """
    step = tree.length.sum() / _N_STEPS
    n_segments = np.r_[0, np.ceil(tree.length[1:] / step).astype(int).clip(1)]
    node_grid_index = n_segments.cumsum()
    branch = np.repeat(np.arange(tree.n_nodes), n_segments)
    segment_length = tree.length / n_segments.clip(1)
    lower = np.arange(1, len(branch) + 1)
    upper = np.where(lower - 1 == node_grid_index[branch - 1], node_grid_index[tree.parent[branch]], lower - 1)
    is_virtual_edge = is_virtual[branch] | is_virtual[tree.parent[branch]]
    weight = np.where(is_virtual_edge, tree.length.sum(), segment_length[branch] + 1e-9 * step)
    graph = csr_matrix((weight, (lower, upper)), shape=(len(lower) + 1,) * 2)

    grid_index = node_grid_index[node] - np.minimum(
        np.round(offset / (segment_length[node] + 1e-9 * step)), n_segments[node] - 1
    )
    sums = np.array([np.bincount(grid_index.astype(int), x, len(lower) + 1) for x in (None, *position.T)]).T
    has_cells = sums[:, 0] > 0
    scaled_distance = dijkstra(graph, directed=False)[:, has_cells] / (_BANDWIDTH * step)
    smoothed = np.exp((scaled_distance.min(axis=1, keepdims=True) ** 2 - scaled_distance**2) / 2) @ sums[has_cells]
    coordinates = smoothed[:, 1:] / smoothed[:, :1]
    coordinates[1:][tree.sum_below(np.bincount(node, minlength=tree.n_nodes))[branch] == 0] = np.nan
    coordinates[node_grid_index[is_virtual]] = np.nan
    return coordinates[node_grid_index], np.stack([coordinates[upper], coordinates[lower]], axis=1)

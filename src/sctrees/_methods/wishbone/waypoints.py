"""Select the start point and the waypoints of the trajectory."""

import numpy as np

from sctrees._base.types import Bools, Floats, Ints
from sctrees._methods.wishbone.graph import Graph
from sctrees._methods.wishbone.scale import rescale_pseudotime

_MAX_FRACTION_BEHIND_ROOT = 0.05  # of all cells: up to this, cells behind the root are not a lineage of their own
_MAX_LENGTH_BEHIND_CELL = 0.3  # of the longest path: up to this, cells behind one root cell are its own population


def find_start_point(graph: Graph, root: int, root_distance: Floats, in_root_group: Bools) -> int:
    """Return `root`, or the farthest point behind it if few points but its own group lie there.

    The root is seldom the earliest cell. In distance from it, the earlier cells would be interleaved with later ones.
    A single cell does not delimit its population, so it suffices then that the point is near.
    """
    end_distance = graph.compute_distances_from(int(root_distance.argmax()))
    distance_behind = end_distance - end_distance[root]
    is_behind = distance_behind > root_distance / 2
    start = int(np.argmax(distance_behind * is_behind))
    has_few_cells = (is_behind & ~in_root_group).mean() <= _MAX_FRACTION_BEHIND_ROOT
    is_near = root_distance[start] <= _MAX_LENGTH_BEHIND_CELL * root_distance.max()
    return start if is_behind.any() and (has_few_cells or (is_near and in_root_group.sum() == 1)) else root


def sample_waypoints(graph: Graph, time: Floats, n_waypoints: int, rng: np.random.Generator) -> Ints:
    """Sample one point per equal interval of pseudotime, and replace it by the neighbor nearest their median."""
    order = np.argsort(time, kind="stable")
    position = rescale_pseudotime(time)[order]
    sampled = order[
        np.searchsorted(position, (np.arange(n_waypoints) + rng.random(n_waypoints)) / n_waypoints * position[-1])
    ]
    neighbors = graph.neighbors[sampled]
    offset = graph.points[neighbors] - np.median(graph.points[neighbors], axis=1, keepdims=True)
    # Among very few cells, every neighborhood would have the same median.
    refined = neighbors[np.arange(n_waypoints), (offset**2).sum(axis=2).argmin(axis=1)]
    return refined if len(time) > 10 * neighbors.shape[1] else sampled

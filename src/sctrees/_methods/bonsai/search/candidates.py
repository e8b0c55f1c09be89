"""Select distant edges as candidate targets for the SPR move of a subtree.

Two heuristics find different moves: the k nearest neighbors (kNN) of one cell of the subtree, and landmarks. To first
order, the gain from grafting a subtree with mean m at a point with posterior mean M is -sum[w (m - M)^2] / 2, where
w is the precision across the current edge of the subtree. For many subtrees and points, this is one matrix product.
"""

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.parallel import split_range
from sctrees._base.types import NULL, Bools, Floats, Ints, f32
from sctrees._methods.bonsai.model.euler_tour import EulerTour
from sctrees._methods.bonsai.model.half_edge_tree import HalfEdgeTree, get_leaf_half_edge, get_node, is_leaf
from sctrees._methods.bonsai.model.messages import combine_messages
from sctrees._numerics.top_k import update_top_k

_WINDOW_SIZE = 1024  # landmarks per subtree, adjacent in the tour; keeps a round linear in the number of cells
_BLOCK_VALUES = 2**18  # enough work per block to amortize its dispatch
_LEAF_EDGE_FRACTION = 0.3  # position of the landmark on a leaf's edge, from the parent, near which most grafts attach


def sample_neighbor_edges(tour: EulerTour, half_edges: Ints, neighbors: Ints, rng: np.random.Generator) -> Ints:
    """Return the half-edges (n_subtrees, k) of the kNN of a random leaf of the subtree at each of `half_edges`."""
    leaf_steps = np.flatnonzero(is_leaf(tour.order))
    first = np.searchsorted(leaf_steps, tour.tour_index[half_edges], "right")
    last = np.searchsorted(leaf_steps, tour.tour_index[tour.tree.twin[half_edges]], "right")
    sampled = (first + rng.integers((last - first) % len(leaf_steps))) % len(leaf_steps)
    return get_leaf_half_edge(neighbors[get_node(tour.order[leaf_steps[sampled]])])


class Landmarks:
    """The posterior mean at one point on each of `half_edges`, which are in tour order. Messages must be current."""

    def __init__(self, tour: EulerTour, half_edges: Ints) -> None:
        self.tour = tour
        self.half_edges = half_edges
        self.steps = tour.tour_index[half_edges]
        self.points = np.empty((len(half_edges), *tour.tree.message.shape[1:]), np.float32)
        blocks = split_range(len(half_edges), _BLOCK_VALUES // self.points.shape[2])
        tour.workers.run(lambda block: _compute_points(tour.tree, half_edges[block], self.points[block]), blocks)

    def find_candidates(self, half_edges: Ints, k: int) -> Ints:
        """Return the best edges (n_subtrees, k) outside the subtree at each half-edge, best first, padded with NULL."""
        tree = self.tour.tree
        first_step = self.tour.tour_index[half_edges]
        last_step = self.tour.tour_index[tree.twin[half_edges]]
        middle = int(np.searchsorted(self.steps, first_step[len(half_edges) // 2]))
        start = max(0, min(middle - _WINDOW_SIZE // 2, len(self.half_edges) - _WINDOW_SIZE))
        window = slice(start, start + _WINDOW_SIZE)
        weights = np.empty((len(half_edges), *self.points.shape[1:]), np.float32)
        _compute_weights(tree, half_edges, weights)
        costs = compute_landmark_costs(weights, self.points[window])
        first, last = np.searchsorted(self.steps[window], [first_step, last_step])
        _mask_ranges(costs, first, last, first_step > last_step)
        return np.r_[self.half_edges[window], NULL][select_lowest_costs(costs, k)]


def select_resolved_edges(tour: EulerTour) -> Ints:
    """Return the downward half-edges of all edges except those inside polytomies, in tour order."""
    order = tour.order
    return order[tour.is_downward & ((tour.tree.length[order] > 0) | is_leaf(tour.tree.twin[order]))]


def compute_landmark_costs(weights: Floats, points: Floats) -> Floats:
    """Return sum[w (m - M)^2], up to a constant in each row, from `weights` (-2 w m, w) and `points` (M, M^2)."""
    width = 2 * weights.shape[2]
    return weights.reshape(-1, width) @ points.reshape(-1, width).T


def select_lowest_costs(costs: Floats, k: int) -> Ints:
    """Return the columns (n_rows, k) of each row's lowest finite costs, lowest first, padded with NULL."""
    columns = np.full((len(costs), k), NULL)
    update_top_k(costs, 0, columns, np.full(columns.shape, np.inf, np.float32))
    return columns


@fastmath_kernel
def _compute_points(tree: HalfEdgeTree, half_edges: Ints, points: Floats) -> None:
    """Write M and M^2 to `points`, float32 (n_half_edges, 2, n_features)."""
    for i in range(len(half_edges)):
        half_edge = half_edges[i]
        twin = tree.twin[half_edge]
        point = points[i]
        offset = tree.length[half_edge] * (_LEAF_EDGE_FRACTION if is_leaf(twin) else 0.5)
        combine_messages(tree.message[half_edge], offset, tree.message[twin], tree.length[half_edge] - offset, point)
        for g in range(point.shape[1]):
            point[1, g] = point[0, g] * point[0, g]


@fastmath_kernel
def _compute_weights(tree: HalfEdgeTree, half_edges: Ints, weights: Floats) -> None:
    """Write -2 w m and w to `weights`, float32 (n_half_edges, 2, n_features)."""
    for i in range(len(half_edges)):
        complement = tree.message[half_edges[i]]
        subtree = tree.message[tree.twin[half_edges[i]]]
        t = f32(tree.length[half_edges[i]])
        for g in range(weights.shape[2]):
            w = f32(1) / (subtree[1, g] + complement[1, g] + t)
            weights[i, 0, g] = f32(-2) * w * subtree[0, g]
            weights[i, 1, g] = w


@fastmath_kernel
def _mask_ranges(costs: Floats, start: Ints, stop: Ints, wraps: Bools) -> None:
    """Set `costs[i, start[i]:stop[i]]` to infinity. The range wraps around the last column if `wraps[i]`."""
    for row in range(len(costs)):
        for j in range(start[row], stop[row] + costs.shape[1] * wraps[row]):
            costs[row, j % costs.shape[1]] = np.inf

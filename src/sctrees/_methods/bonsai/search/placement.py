"""Phylogenetic placement: find the most likely branches of a fixed tree for query cells.

Routing landmarks, which cover the whole tree, assign each cell to a few regions. There, a landmark on every branch
selects the candidates on which the three new branch lengths are optimized.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from sctrees._base.checkpoint import Checkpoint
from sctrees._base.jit import fastmath_kernel
from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import NULL, Floats, Ints
from sctrees._methods.bonsai.model.euler_tour import EulerTour
from sctrees._methods.bonsai.model.grafting import optimize_graft
from sctrees._methods.bonsai.model.half_edge_tree import HalfEdgeTree, link_half_edges, map_nodes_to_half_edges
from sctrees._methods.bonsai.model.measurements import Measurements, Scaling
from sctrees._methods.bonsai.model.messages import optimize_length
from sctrees._methods.bonsai.search.candidates import (
    Landmarks,
    compute_landmark_costs,
    select_lowest_costs,
    select_resolved_edges,
)
from sctrees._methods.bonsai.search.regions import Region, Regions, build_region_tour, select_region_roots
from sctrees._tree.tree import Tree

_REGION_SIZE = 256  # to twice as many leaves; bounds the landmarks with which a cell is compared in a region
_N_ROUTING_LANDMARKS = 1024  # approximate; bounds the cost of routing a cell
_MIN_LANDMARK_SPACING = 8  # leaves per routing landmark
_N_ROUTES = 3  # a cell is placed in the regions of this many nearest routing landmarks
_TASK_CELLS = 2048  # amortizes sending a region to a worker
_BLOCK_CELLS = 256  # per matrix product, which then stays in the L2 cache
_MAX_LOSS = 10  # log-likelihood; a candidate this far below the best is only approximately optimized


class Placements(NamedTuple):
    """The best branches of each query cell, best first. All arrays are (n_cells, n_candidates)."""

    log_likelihood: Floats  # comparable within a row; -inf where there are too few candidates
    node: Ints  # the child node of the branch
    branch_fraction: Floats  # the distance from `node` to the attachment point, over the branch length
    pendant_length: Floats


def place_cells(
    tree: Tree,
    cells: Measurements,
    queries: Measurements,
    rows: Ints,
    scaling: Scaling,
    n_candidates: int,
    workers: Workers,
    checkpoint: Checkpoint,
    *,
    refit: bool = False,
) -> Placements:
    """Place the `rows` of `queries` on an anchored `tree` of `cells`, whose lengths are in search units.

    Grafting optimizes the length of the branch, so a length that no longer fits `cells` would favor that branch for
    every query. With `refit`, each graft is compared with the branch at its optimal length.
    """
    regions = Regions(tree, cells, scaling, _REGION_SIZE)
    landmark_nodes, points = _compute_routing_landmarks(regions, workers)
    # The initial pendant length: somewhat above that of a leaf, and positive even if all cells coincide.
    pendant_length = 1.5 * float(np.mean(tree.length[tree.leaves])) + 0.01

    routed = checkpoint.map(
        workers,
        partial(_route_cells, points, scaling, pendant_length),
        split_range(len(rows), _TASK_CELLS),
        lambda block: queries.take_cells(rows[block]),
        "Routing cells",
    )
    nearest_landmarks = np.concatenate([indices for (indices,) in routed])
    routes = np.sort(np.r_[regions.region_of_node[landmark_nodes], NULL][nearest_landmarks], axis=1)
    routes[:, 1:][routes[:, 1:] == routes[:, :-1]] = NULL

    offsets = np.cumsum(np.bincount(routes.ravel() + 1, minlength=len(regions) + 1))
    cells_by_region = np.split(np.argsort(routes.ravel(), kind="stable") // _N_ROUTES, offsets)[1:-1]
    tasks = [
        (region, indices[block])
        for region, indices in enumerate(cells_by_region)
        for block in split_range(len(indices), _TASK_CELLS)
    ]
    results = checkpoint.map(
        workers,
        partial(_place_in_region, pendant_length, n_candidates, refit),
        tasks,
        lambda task: (regions[task[0]], queries.take_cells(rows[task[1]])),
        "Placing cells",
    )
    best = np.full((len(Placements._fields), len(rows), n_candidates), -np.inf)
    for (_, indices), (result,) in zip(tasks, results, strict=True):
        merged = np.concatenate([best[:, indices], result], axis=2)
        order = np.argsort(-merged[:1], axis=2, kind="stable")[:, :, :n_candidates]
        best[:, indices] = np.take_along_axis(merged, order, axis=2)
    return Placements(best[0], best[1].clip(2).astype(np.int64), best[2].clip(0), best[3].clip(0))


def _compute_routing_landmarks(regions: Regions, workers: Workers) -> tuple[Ints, Floats]:
    """Return evenly spaced nodes and the landmarks on their branches. This computes the boundary messages."""
    spacing = int(np.clip(len(regions.tree.leaves) // _N_ROUTING_LANDMARKS, _MIN_LANDMARK_SPACING, _REGION_SIZE // 4))
    has_landmark = select_region_roots(regions.tree, spacing) | regions.is_root
    return np.flatnonzero(has_landmark), regions.compute_boundary_messages(workers, has_landmark, _compute_landmarks)[1]


def _compute_landmarks(tour: EulerTour, upward: Ints) -> Floats:
    return Landmarks(tour, tour.tree.twin[upward]).points


def _find_nearest_landmarks(leaves: Floats, pendant_length: float, points: Floats, k: int) -> Ints:
    precision = 1 / (leaves[:, 1] + np.float32(pendant_length))
    weights = np.stack([-2 * precision * leaves[:, 0], precision], axis=1)
    return select_lowest_costs(compute_landmark_costs(weights, points), k)


def _route_cells(points: Floats, scaling: Scaling, pendant_length: float, queries: Measurements) -> tuple[Ints]:
    """Return the indices (n_queries, _N_ROUTES) of the nearest routing landmarks."""
    leaves = scaling.compute_leaf_messages(queries, Workers(1))
    blocks = split_range(len(leaves), _BLOCK_CELLS)
    indices = [_find_nearest_landmarks(leaves[block], pendant_length, points, _N_ROUTES) for block in blocks]
    return (np.concatenate(indices),)


def _place_in_region(
    pendant_length: float, n_candidates: int, refit: bool, task: tuple[Region, Measurements]
) -> tuple[Floats]:
    """Return the fields of `Placements` in one region, unsorted, as one array (4, n_queries, n_candidates)."""
    region, queries = task
    tour = build_region_tour(region.tree, region.compute_leaf_messages())
    landmarks = Landmarks(tour, select_resolved_edges(tour))
    if refit:
        _refit_lengths(tour.tree, landmarks.half_edges)
    node_of_half_edge = np.full(len(tour.tree.twin), NULL)
    node_of_half_edge[map_nodes_to_half_edges(region.tree)[2:]] = region.tree.origin[2:]
    leaves = region.scaling.compute_leaf_messages(queries, Workers(1))
    result = np.full((len(Placements._fields), len(leaves), n_candidates), -np.inf)
    for block in split_range(len(leaves), _BLOCK_CELLS):
        nearest_landmarks = _find_nearest_landmarks(leaves[block], pendant_length, landmarks.points, n_candidates)
        candidates = np.r_[tour.tree.twin[landmarks.half_edges], NULL][nearest_landmarks]
        _optimize_placements(tour.tree, leaves[block], pendant_length, candidates, result, block.start)
        result[1, block] = node_of_half_edge[candidates]
    return (result,)


@fastmath_kernel
def _refit_lengths(tree: HalfEdgeTree, half_edges: Ints) -> None:
    """Optimize the length of each of `half_edges` in place. No message is updated, so the edges are independent."""
    for half_edge in half_edges:
        length = tree.length[half_edge]
        for _ in range(3):  # each call stops within one standard error
            length = optimize_length(tree.message[half_edge], tree.message[tree.twin[half_edge]], length)[0]
        link_half_edges(tree, half_edge, tree.twin[half_edge], length)


@fastmath_kernel
def _optimize_placements(
    tree: HalfEdgeTree, leaves: Floats, initial_length: float, candidates: Ints, result: Floats, first_row: int
) -> None:
    """Graft each of `leaves` onto its `candidates` (n_leaves, n_candidates): upward half-edges, padded with NULL.

    Write all fields of `Placements` except `node` to `result[:, first_row:]`.
    """
    for i in range(len(leaves)):
        best_gain = -np.inf
        pendant_length = initial_length
        for k in range(candidates.shape[1]):
            half_edge = candidates[i, k]
            if half_edge == NULL:
                break
            length = tree.length[half_edge]
            child = tree.message[half_edge]
            parent = tree.message[tree.twin[half_edge]]
            lengths = length / 2, length / 2, pendant_length
            gain, lengths, _ = optimize_graft(child, parent, leaves[i], length, lengths, best_gain - _MAX_LOSS)
            distal_length, proximal_length, pendant_length = lengths
            best_gain = max(best_gain, gain)
            result[0, first_row + i, k] = gain
            result[2, first_row + i, k] = distal_length / (distal_length + proximal_length + 1e-300)
            result[3, first_row + i, k] = pendant_length

"""Euler tours that update messages and optimize branch lengths.

A tour from leaf 0 visits each half-edge once and recomputes its message, so both messages of the edge being visited
are current. Small clades are processed in parallel, after the trunk: the part of the tree that connects them.
"""

from collections.abc import Sequence

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Ints, i64
from sctrees._methods.bonsai.model.half_edge_tree import (
    HalfEdgeTree,
    get_next_half_edge,
    is_leaf,
    link_half_edges,
    update_message,
)
from sctrees._methods.bonsai.model.messages import optimize_length

_RELAXATION = 1.2  # factor of successive over-relaxation, which accelerates the convergence of branch lengths
_MAX_SWEEPS = 100  # a safeguard against a tolerance that is never reached
_MIN_BLOCK_WORK = 2**19  # half-edges times features; a smaller block costs more to dispatch than it saves
_MAX_BLOCKS = 16  # more blocks would enlarge the trunk, which is serial


class EulerTour:
    """The order in which a tour visits the half-edges of one topology."""

    def __init__(self, tree: HalfEdgeTree, workers: Workers) -> None:
        self.tree = tree
        self.workers = workers
        n_steps = 2 * tree.n_edges
        self.order = np.empty(n_steps, np.int64)  # the half-edge of each step
        self.tour_index = np.full(len(tree.twin), NULL)  # the step of each half-edge
        _trace_tour(tree.twin, self.order, self.tour_index)
        twin_step = self.tour_index[tree.twin[self.order]]
        self.is_downward = twin_step > np.arange(n_steps)  # by step
        is_internal = ~is_leaf(self.order)
        self.upward = self.order[is_internal & ~self.is_downward]  # one half-edge of each internal node

        n_blocks = int(np.clip(n_steps * tree.message.shape[2] // _MIN_BLOCK_WORK, 1, _MAX_BLOCKS))
        clade = np.zeros(n_steps, np.int64)
        _label_clades(twin_step, n_steps // (2 * n_blocks), clade)
        self._trunk_steps = np.flatnonzero(is_internal & (clade == 0))
        clade_steps = np.flatnonzero(is_internal & (clade > 0))
        block = clade[clade_steps] * n_blocks // n_steps
        self._clade_blocks = np.split(clade_steps, np.flatnonzero(np.diff(block)) + 1)

    def count_subtree_leaves(self, half_edges: Ints) -> Ints:
        """Return the number of leaves of the subtree at each half-edge."""
        n_steps = (self.tour_index[self.tree.twin[half_edges]] - self.tour_index[half_edges]) % len(self.order)
        return (n_steps + 3) // 4  # k leaves have 2k - 1 edges, so the twin follows after 4k - 3 steps

    def run_upward_pass(self) -> None:
        """Compute the upward messages."""
        self._sweep_clades([steps[~self.is_downward[steps]] for steps in self._clade_blocks], 0.0)
        self._update_trunk(downward=False)

    def run_downward_pass(self) -> None:
        """Compute the downward messages. The upward messages must be current."""
        self._update_trunk(downward=True)
        self._sweep_clades([steps[self.is_downward[steps]] for steps in self._clade_blocks], 0.0)

    def optimize_lengths(self, tolerance: float = np.inf) -> None:
        """Optimize each branch length in turn, until a sweep gains less log-likelihood than `tolerance`.

        The upward messages must be current, and remain so.
        """
        for _ in range(_MAX_SWEEPS):
            gain = _sweep_half_edges(self.tree, self.order[self._trunk_steps], _RELAXATION)
            gain += self._sweep_clades(self._clade_blocks, _RELAXATION)
            self._update_trunk(downward=False)
            if gain < tolerance:
                break

    def _update_trunk(self, *, downward: bool) -> None:
        steps = self._trunk_steps[self.is_downward[self._trunk_steps] == downward]
        _sweep_half_edges(self.tree, self.order[steps], 0.0)

    def _sweep_clades(self, blocks: Sequence[Ints], relaxation: float) -> float:
        map_blocks = self.workers.map if len(blocks) > 1 else map
        return sum(map_blocks(lambda steps: _sweep_half_edges(self.tree, self.order[steps], relaxation), blocks))


@fastmath_kernel
def is_in_subtree(tree: HalfEdgeTree, tour_index: Ints, half_edge: int, query: int) -> bool:
    """Return whether the half-edge `query` is in the subtree at `half_edge`, or is `half_edge` or its twin."""
    first_step = tour_index[half_edge]
    last_step = tour_index[tree.twin[half_edge]]
    if first_step < last_step:
        return first_step <= tour_index[query] <= last_step
    return not last_step < tour_index[query] < first_step


@fastmath_kernel
def _trace_tour(twin: Ints, order: Ints, tour_index: Ints) -> None:
    """Write the half-edge of each step to `order`, and the step of each half-edge to `tour_index`."""
    half_edge = i64(0)
    for step in range(len(order)):
        order[step] = half_edge
        tour_index[half_edge] = step
        half_edge = get_next_half_edge(twin[half_edge])


@fastmath_kernel
def _label_clades(twin_step: Ints, max_steps: int, clade: Ints) -> None:
    """Write to `clade` (n_steps,) the first step of the maximal clade of at most `max_steps` around each step."""
    step = 0
    while step < len(twin_step):
        if 0 < twin_step[step] - step <= max_steps:
            for inner_step in range(step + 1, twin_step[step] + 1):
                clade[inner_step] = step + 1
            step = twin_step[step]
        step += 1


@fastmath_kernel
def _sweep_half_edges(tree: HalfEdgeTree, half_edges: Ints, relaxation: float) -> float:
    """Update the messages of `half_edges` in place and, unless `relaxation` is 0, their lengths; return the gain."""
    total_gain = 0.0
    for half_edge in half_edges:
        update_message(tree, half_edge)
        if relaxation:
            twin = tree.twin[half_edge]
            previous = tree.length[half_edge]
            optimum, gain = optimize_length(tree.message[half_edge], tree.message[twin], previous)
            # Over-relaxation must not reduce a positive optimum to zero.
            link_half_edges(tree, half_edge, twin, max(optimum / 2, previous + relaxation * (optimum - previous)))
            total_gain += gain
    return total_gain

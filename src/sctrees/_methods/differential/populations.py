"""Divide a tree's cells into populations, by Ward's criterion on the path lengths.

Path lengths are the squared distances of a Euclidean space with one axis per branch, so a set of cells has a centroid
and a sum of squares. Each cut is the one that lowers the sum of squares most. A population is thus a connected part
of the tree: a clade without any number of its subclades.
"""

import heapq
from dataclasses import dataclass

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import NULL, Floats, Ints
from sctrees._tree.tree import Tree


@dataclass
class Population:
    """The clade of `root` without the clades of `excluded`."""

    root: int
    excluded: list[int]
    outer_gain: float  # the decrease in the sum of squares from the cut that created it
    inner_gain: float  # the same from its own best cut; 0 if it has none


def list_populations(tree: Tree, node_cells: Floats, min_cells: float, n_cuts: int) -> list[Population]:
    """Return both sides of each of at most `n_cuts` successive cuts, which leave `min_cells` cells on each side."""
    end = np.arange(tree.n_nodes) + tree.size
    length = tree.length.clip(0)
    buffers = np.empty((3, tree.n_nodes))
    populations: list[Population] = []
    heap: list[tuple[float, int, int, Ints]] = []

    def push_population(nodes: Ints, excluded: list[int], outer_gain: float) -> None:
        node, gain = _find_best_cut(nodes, tree.parent, length, node_cells, min_cells, buffers)
        if node != NULL:
            heapq.heappush(heap, (-gain, len(populations), node, nodes))
        populations.append(Population(nodes[0], excluded, outer_gain, gain))

    push_population(np.arange(tree.n_nodes), [], np.inf)
    while heap and len(populations) <= 2 * n_cuts:
        _, index, node, nodes = heapq.heappop(heap)
        divided = populations[index]
        start, stop = nodes.searchsorted([node, end[node]])
        below = [other for other in divided.excluded if node < other < end[node]]
        push_population(nodes[start:stop], below, divided.inner_gain)
        others = [other for other in divided.excluded if other not in below]
        push_population(np.concatenate([nodes[:start], nodes[stop:]]), [*others, node], divided.inner_gain)
    return populations[1:]


@fastmath_kernel
def _find_best_cut(
    nodes: Ints, parent: Ints, length: Floats, node_cells: Floats, min_cells: float, buffers: Floats
) -> tuple[int, float]:
    """Return the node, or NULL, whose branch best divides the connected, ascending `nodes`, and the gain of that cut.

    On a branch's axis, a centroid is at the square root of the length times the fraction of the cells below it.
    """
    n_below, squares_below, correction = buffers[0], buffers[1], buffers[2]
    for node in nodes:
        n_below[node] = node_cells[node]
        squares_below[node] = correction[node] = 0
    for node in nodes[:0:-1]:
        n_below[parent[node]] += n_below[node]
        squares_below[parent[node]] += squares_below[node] + length[node] * n_below[node] ** 2
    total = n_below[nodes[0]]
    best_node, best_gain = NULL, 0.0
    for node in nodes[1:]:
        inside = n_below[node]
        outside = total - inside
        # On the path to the root, the centroids differ by the outer cells that are not below a branch.
        correction[node] = correction[parent[node]] + length[node] * (outside**2 - inside**2)
        if min(inside, outside) >= min_cells:
            squares_outside = squares_below[nodes[0]] - squares_below[node] + correction[node]
            gain = (squares_below[node] / inside**2 + squares_outside / outside**2) * inside * outside / total
            if gain > best_gain:
                best_node, best_gain = node, gain
    return best_node, best_gain

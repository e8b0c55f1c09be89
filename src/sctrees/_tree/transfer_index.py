"""The transfer index (Lemoine et al., 2018): how many leaves must change sides for another tree to have a split.

All splits take O(n log^3 n) time on any tree shape, as in Truszkowski et al. (2019). The leaves of a clade are marked
incrementally along the heavy paths of the first tree. A segment tree over the heavy paths of the second holds, for
each of its clades, the number of leaves minus twice the number of marked ones.
"""

from typing import NamedTuple

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import NULL, Floats, Ints, i64
from sctrees._tree.heavy_paths import find_path_heads
from sctrees._tree.tree import Tree

_MIN, _MAX, _ADDED = range(3)  # the columns of the segment tree; the first two include the third


class _MarkedTree(NamedTuple):
    parent: Ints
    head: Ints  # of each node's heavy path
    position: Ints  # of each node's leaf in `segments`; consecutive along a heavy path
    segments: Ints  # int32 (2 * capacity, 3): a binary heap, whose root is row 1


def compute_transfer_support(tree: Tree, other: Tree, n_rows: int) -> Floats:
    """Return 1 - transfer index / (p - 1) for the branch of each node of `tree`, whose smaller side has p leaves.

    Leaves are matched by their rows, below `n_rows`. Only those in both trees count. Where p < 2 the result is NaN.
    """
    counterpart = np.r_[other.node_of_rows(n_rows), NULL][tree.row]
    is_shared = counterpart != NULL
    n_before = np.r_[0, np.cumsum(is_shared)]
    start = n_before[:-1]
    stop = n_before[np.arange(tree.n_nodes) + tree.size]
    leaves = counterpart[is_shared]

    head = find_path_heads(other)
    capacity = 1 << other.n_nodes.bit_length()
    position = capacity + np.argsort(np.argsort(head, kind="stable"))
    segments = np.zeros((2 * capacity, 3), np.int32)  # padding is the empty clade, which is never the closest
    segments[position, :_ADDED] = other.sum_below(np.bincount(leaves, minlength=other.n_nodes))[:, None]
    index = np.zeros(tree.n_nodes)
    marked = _MarkedTree(other.parent, head, position, segments)
    _fill_transfer_index(tree.parent, find_path_heads(tree), tree.leaves.copy(), start, stop, leaves, marked, index)
    smaller_side = np.minimum(stop - start, len(leaves) - (stop - start))
    return np.where(smaller_side > 1, 1 - index / np.maximum(smaller_side - 1, 1), np.nan)


@fastmath_kernel
def _fill_transfer_index(
    parent: Ints, head: Ints, path_ends: Ints, start: Ints, stop: Ints, leaves: Ints, other: _MarkedTree, index: Floats
) -> None:
    """Write the `index` of each internal node, whose clade is `leaves[start[node] : stop[node]]` in `other`."""
    for row in range(len(other.segments) // 2 - 1, 0, -1):
        _update_segment(other.segments, row)
    for node in path_ends:
        first = last = start[node]
        while node != head[node]:
            node = parent[node]
            _mark_leaves(other, leaves[start[node] : first], i64(-2))
            _mark_leaves(other, leaves[last : stop[node]], i64(-2))
            first = start[node]
            last = stop[node]
            size = last - first
            index[node] = min(size + other.segments[1, _MIN], len(leaves) - size - other.segments[1, _MAX])
        _mark_leaves(other, leaves[first:last], i64(2))


@fastmath_kernel
def _mark_leaves(tree: _MarkedTree, leaves: Ints, change: int) -> None:
    """Add `change` to the value of every ancestor of each of `leaves`, itself included."""
    for node in leaves:
        while node != NULL:
            _add_to_range(tree.segments, tree.position[tree.head[node]], tree.position[node], change)
            node = tree.parent[tree.head[node]]


@fastmath_kernel
def _add_to_range(segments: Ints, first: int, last: int, change: int) -> None:
    low = first
    high = last + 1
    while first > 1:
        if low < high and low & 1:
            for column in range(3):
                segments[low, column] += change
            low += 1
        if low < high and high & 1:
            high -= 1
            for column in range(3):
                segments[high, column] += change
        low >>= 1
        high >>= 1
        first >>= 1
        last >>= 1
        _update_segment(segments, first)
        if last != first:
            _update_segment(segments, last)


@fastmath_kernel
def _update_segment(segments: Ints, row: int) -> None:
    segments[row, _MIN] = min(segments[2 * row, _MIN], segments[2 * row + 1, _MIN]) + segments[row, _ADDED]
    segments[row, _MAX] = max(segments[2 * row, _MAX], segments[2 * row + 1, _MAX]) + segments[row, _ADDED]

"""The unrooted binary tree that the search modifies, with a message for each direction of each edge.

Encoding
--------
An edge consists of two half-edges, which are each other's twin. A half-edge belongs to one node and points away
from it. Leaves and internal nodes are numbered separately, both from 0:

- leaf i has the half-edge 4i;
- internal node j has the half-edges 4j + 1, 4j + 2 and 4j + 3.

A tree of n leaves has n - 2 internal nodes, so 6 of its 4n indices are unused. Only this module depends on the
encoding.

The message of a half-edge describes the part of the tree on the side of its own node. "The subtree at" a half-edge
is the part that it points to, which the message of its twin describes. A half-edge points upward if it points toward
leaf 0. A polytomy is represented by edges of length zero.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import NULL, Bools, Floats, Ints
from sctrees._methods.bonsai.model.grafting import Triple, optimize_graft
from sctrees._methods.bonsai.model.messages import combine_messages, compute_edge_log_likelihood, optimize_length
from sctrees._tree.tree import Tree

BYTES_PER_VALUE = 48
"""Memory per cell and feature during a search: four messages, the input message, its point and the landmarks."""


class HalfEdgeTree(NamedTuple):
    """Mutable arrays, indexed by half-edge."""

    twin: Ints  # int64; NULL at the unused indices
    length: Floats  # float64; equal for twins
    message: Floats  # float32 (n_half_edges, 2, n_features)

    @property
    def n_leaves(self) -> int:
        """The number of leaves."""
        return len(self.twin) // 4

    @property
    def n_edges(self) -> int:
        """The number of edges."""
        return 2 * self.n_leaves - 3


def _inline_in_kernels[Function: Callable[..., Any]](function: Function) -> Function:
    """Let kernels call `function` on scalars. It remains a Python function, which also accepts arrays."""
    return register_jitable(forceinline=True, no_cfunc_wrapper=True)(function)


@_inline_in_kernels
def is_leaf(half_edge: int | Ints) -> Any:
    """Return whether `half_edge` belongs to a leaf."""
    return half_edge & 3 == 0


@_inline_in_kernels
def get_node[Index: (int, Ints)](half_edge: Index) -> Index:
    """Return the index of the node of `half_edge`, among the leaves or among the internal nodes."""
    return half_edge >> 2


@_inline_in_kernels
def get_leaf_half_edge[Index: (int, Ints)](leaf: Index) -> Index:
    """Return the half-edge of `leaf`."""
    return 4 * leaf


@_inline_in_kernels
def get_next_half_edge[Index: (int, Ints)](half_edge: Index) -> Index:
    """Return the next half-edge of the same node, cyclically. That of a leaf is its own successor."""
    return half_edge + (half_edge & 3 != 0) - 3 * (half_edge & 3 == 3)


@_inline_in_kernels
def get_other_half_edges[Index: (int, Ints)](half_edge: Index) -> tuple[Index, Index]:
    """Return the other two half-edges of an internal node, in cyclic order."""
    second = get_next_half_edge(half_edge)
    return second, get_next_half_edge(second)


@_inline_in_kernels
def get_children[Index: (int, Ints)](tree: HalfEdgeTree, half_edge: Index) -> tuple[Any, Any]:
    """Return the two half-edges whose messages combine into that of the internal `half_edge`."""
    left, right = get_other_half_edges(half_edge)
    return tree.twin[left], tree.twin[right]


def expand_to_nodes(mask: Bools) -> Bools:
    """Return a mask of half-edges in which each internal node has all three set if any is set in `mask`."""
    by_node = mask.reshape(-1, 4).copy()
    by_node[:, 1:] = by_node[:, 1:].any(axis=1, keepdims=True)
    return by_node.ravel()


def set_leaf_messages(tree: HalfEdgeTree, leaves: Floats) -> None:
    """Copy `leaves` (n_leaves, 2, n_features) into `tree`. The messages of internal nodes become stale."""
    tree.message[::4] = leaves


@fastmath_kernel
def link_half_edges(tree: HalfEdgeTree, a: int, b: int, length: float) -> None:
    """Make `a` and `b` twins with the given `length`, in place."""
    tree.twin[a] = b
    tree.twin[b] = a
    tree.length[a] = tree.length[b] = length


@fastmath_kernel
def insert_node(tree: HalfEdgeTree, half_edge: int, a: int, b: int, lengths: Triple) -> None:
    """Insert the node of `half_edge` between the half-edges `a` and `b`, in place.

    `lengths` are those of `a`, `b` and `half_edge`. No message is updated.
    """
    left, right = get_other_half_edges(half_edge)
    link_half_edges(tree, left, a, lengths[0])
    link_half_edges(tree, right, b, lengths[1])
    link_half_edges(tree, half_edge, tree.twin[half_edge], lengths[2])


@fastmath_kernel
def update_message(tree: HalfEdgeTree, half_edge: int) -> None:
    """Recompute the message of the internal `half_edge` from those of its children, in place."""
    a, b = get_children(tree, half_edge)
    combine_messages(tree.message[a], tree.length[a], tree.message[b], tree.length[b], tree.message[half_edge])


@fastmath_kernel
def evaluate_pruning(tree: HalfEdgeTree, half_edge: int) -> tuple[int, int, float, tuple[float, Triple, float]]:
    """Evaluate pruning the subtree at `half_edge`; `tree` is unchanged.

    Return the two half-edges of the edge that would remain, its optimal length, and the result of `optimize_graft`
    for regrafting the subtree onto that edge.
    """
    a, b = get_children(tree, half_edge)
    merged_length, _ = optimize_length(tree.message[a], tree.message[b], tree.length[a] + tree.length[b])
    lengths = tree.length[a], tree.length[b], tree.length[half_edge]
    subtree = tree.message[tree.twin[half_edge]]
    return (
        a,
        b,
        merged_length,
        optimize_graft(tree.message[a], tree.message[b], subtree, merged_length, lengths, -np.inf),
    )


@fastmath_kernel
def compute_log_likelihood(tree: HalfEdgeTree, upward: Ints) -> float:
    """Return the log-likelihood, by Felsenstein's pruning algorithm.

    `upward` (n_leaves - 2,) lists the upward half-edges of the internal nodes. Their messages must be current.
    """
    total = compute_edge_log_likelihood(tree.message[0], tree.message[tree.twin[0]], tree.length[0])
    for half_edge in upward:
        a, b = get_children(tree, half_edge)
        total += compute_edge_log_likelihood(tree.message[a], tree.message[b], tree.length[a] + tree.length[b])
    return total


def map_nodes_to_half_edges(rooted: Tree) -> Ints:
    """Return the half-edge from each node of a strictly binary tree to its parent; negative for the root."""
    half_edges = get_leaf_half_edge(rooted.row)
    internal = np.flatnonzero(~rooted.is_leaf)[1:]
    half_edges[internal] = 4 * np.arange(len(internal)) + 1
    return half_edges


def build_half_edge_tree(rooted: Tree, leaves: Floats) -> HalfEdgeTree:
    """Convert a strictly binary tree whose rows index `leaves` (n_leaves, 2, n_features).

    The messages of internal nodes are uninitialized.
    """
    size = 4 * len(leaves)
    to_parent = map_nodes_to_half_edges(rooted)
    child = np.flatnonzero(rooted.parent > 0)
    from_parent = to_parent[rooted.parent[child]] + np.where(rooted.parent[child] == child - 1, 1, 2)
    left, right = np.flatnonzero(rooted.parent == 0)
    a = np.r_[to_parent[child], to_parent[left]]
    b = np.r_[from_parent, to_parent[right]]
    tree = HalfEdgeTree(np.full(size, NULL), np.zeros(size), np.empty((size, *leaves.shape[1:]), np.float32))
    tree.twin[a] = b
    tree.twin[b] = a
    tree.length[a] = tree.length[b] = np.r_[rooted.length[child], rooted.length[left] + rooted.length[right]]
    set_leaf_messages(tree, leaves)
    return tree


def build_rooted_tree(tree: HalfEdgeTree, upward: Ints) -> Tree:
    """Return the strictly binary `Tree` rooted on the edge of leaf 0. `upward` is as in `compute_log_likelihood`."""
    n = tree.n_leaves
    to_parent = np.r_[get_leaf_half_edge(np.arange(n)), np.sort(upward)]
    parent = np.r_[n + get_node(tree.twin[to_parent]), NULL]
    length = np.r_[tree.length[to_parent], 0]
    parent[0] = parent[np.flatnonzero(to_parent == tree.twin[0])] = 2 * n - 2
    length[0] = 0
    return Tree.from_parents(parent, length, row=np.r_[np.arange(n), np.full(n - 1, NULL)])

"""Traversals of a parent array. They are iterative, so a caterpillar tree of any depth cannot overflow the stack."""

import numpy as np

from sctrees._base.jit import fastmath_kernel, kernel
from sctrees._base.types import NULL, Bools, Floats, Ints


@kernel
def compute_preorder(parent: Ints, sibling_order: Ints, root: int) -> Ints:
    """Return the nodes that are reachable from `root`, in preorder.

    `parent` is int64 (n_nodes,). Siblings are visited in their order in the permutation `sibling_order` (n_nodes,).
    """
    first_child = np.full(len(parent), NULL)
    next_sibling = np.full(len(parent), NULL)
    for i in range(len(sibling_order) - 1, -1, -1):
        node = sibling_order[i]
        if parent[node] >= 0:
            next_sibling[node] = first_child[parent[node]]
            first_child[parent[node]] = node
    preorder = np.full(len(parent), NULL)
    node = root
    n_visited = 0
    while node >= 0:
        preorder[n_visited] = node
        n_visited += 1
        if first_child[node] >= 0:
            node = first_child[node]
            continue
        while node != root and next_sibling[node] < 0:
            node = parent[node]
        node = next_sibling[node]
    return preorder[:n_visited]


@fastmath_kernel
def accumulate_subtrees(parent: Ints, values: Floats) -> None:
    """Replace `values` (n_nodes, k) by their sums over each subtree, in place. Nodes are in preorder."""
    for node in range(len(parent) - 1, 0, -1):
        for k in range(values.shape[1]):
            values[parent[node], k] += values[node, k]


@fastmath_kernel
def accumulate_paths(parent: Ints, values: Floats) -> None:
    """Replace `values` (n_nodes, k) by their sums along the path from the root, in place. Nodes are in preorder."""
    for node in range(1, len(parent)):
        for k in range(values.shape[1]):
            values[node, k] += values[parent[node], k]


@fastmath_kernel
def compress_paths(parent: Ints, is_kept: Bools, length: Floats) -> None:
    """Set `parent` to each node's nearest kept ancestor, and `length` to the distance from it, in place.

    All arrays are (n_nodes,), in preorder.
    """
    for node in range(1, len(parent)):
        ancestor = parent[node]
        if not is_kept[ancestor]:
            parent[node] = parent[ancestor]
            length[node] += length[ancestor]

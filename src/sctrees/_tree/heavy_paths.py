"""Heavy-path decomposition (Sleator and Tarjan, 1983): any path to the root meets at most log2(n) heavy paths."""

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import NULL, Ints
from sctrees._tree.tree import Tree


def find_path_heads(tree: Tree) -> Ints:
    """Return the top node of each node's heavy path, which always continues into the child with the most nodes."""
    head = np.zeros(tree.n_nodes, np.int64)
    _fill_heads(tree.parent, tree.size.astype(np.int64), np.full(tree.n_nodes, NULL), head)
    return head


def find_pairwise_mrca(tree: Tree, a: Ints, b: Ints) -> Ints:
    """Return the most recent common ancestor (MRCA) of each pair of nodes `a[i]` and `b[i]`."""
    mrca = np.empty(len(a), np.int32)
    _fill_mrca(tree.parent, find_path_heads(tree), a.astype(np.int32), b.astype(np.int32), mrca)
    return mrca


@fastmath_kernel
def _fill_heads(parent: Ints, size: Ints, heavy_child: Ints, head: Ints) -> None:
    for node in range(1, len(parent)):
        if heavy_child[parent[node]] == NULL or size[node] > size[heavy_child[parent[node]]]:
            heavy_child[parent[node]] = node
    for node in range(1, len(parent)):
        head[node] = head[parent[node]] if heavy_child[parent[node]] == node else node


@fastmath_kernel
def _fill_mrca(parent: Ints, head: Ints, a: Ints, b: Ints, mrca: Ints) -> None:
    for i in range(len(a)):
        u = np.int64(a[i])
        v = np.int64(b[i])
        while head[u] != head[v]:  # in preorder, the later head is not an ancestor of the other node
            if head[u] > head[v]:
                u = parent[head[u]]
            else:
                v = parent[head[v]]
        mrca[i] = min(u, v)

"""Agglomerative clustering of the states: repeatedly merge the pair with the smallest loss of score."""

import heapq

import numpy as np

from sctrees._base.log import create_progress_bar
from sctrees._base.types import NULL, Ints
from sctrees._methods.cellstates.embedding import compute_centroids
from sctrees._methods.cellstates.moves import allocate_factors, build_state_table, compute_merge_losses
from sctrees._methods.cellstates.search import Partition
from sctrees._tree.tree import Tree

_MAX_EXHAUSTIVE_STATES = 256  # up to this many states, every pair is scored
_MIN_CANDIDATES = 24  # per state beyond that; they are the nearest by Ward's criterion


def build_hierarchy(partition: Partition) -> Tree:
    """Return a tree whose `origin` at a leaf is its state. A merge's height is the square root of its loss."""
    states = build_state_table(partition.pooled, partition.prior, 1)
    n_states, n_genes = partition.pooled.shape
    n_nodes = 2 * n_states - 1
    n_candidates = max(_MAX_EXHAUSTIVE_STATES**2 // n_states, _MIN_CANDIDATES)
    centroid = compute_centroids(partition.points, partition.label)
    size = np.bincount(partition.label).astype(float)
    genes = np.arange(n_genes, dtype=np.int32)
    workspace = allocate_factors(n_genes)
    node = np.arange(n_states)  # the node that each row of `states` represents, or NULL
    parent = np.full(n_nodes, NULL)
    height = np.zeros(n_nodes)
    heap: list[tuple[float, int, int, int, int]] = []  # the loss, two rows, and their nodes at the time

    def push_candidates(row: int) -> None:
        # Each pair is pushed once, from the later node: initially the smaller state, which is faster to score.
        others: Ints = np.flatnonzero((node != NULL) & (node < node[row]))
        ward_cost = ((centroid[others] - centroid[row]) ** 2).sum(axis=1) / (1 / size[others] + 1 / size[row])
        others = others[np.argsort(ward_cost, kind="stable")[:n_candidates]]
        losses = np.empty(len(others))
        compute_merge_losses(states, row, others, genes, workspace, losses)
        for loss, other in zip(losses.tolist(), others.tolist(), strict=True):
            heapq.heappush(heap, (loss, row, other, node[row], node[other]))

    with create_progress_bar("Merging states", n_states - 1, "merge") as progress_bar:
        new_node = n_states
        while new_node < n_nodes:
            if not heap:
                for row in np.flatnonzero(node != NULL).tolist():
                    push_candidates(row)
            loss, a, b, *children = heapq.heappop(heap)
            if [node[a], node[b]] != children:
                continue
            parent[children] = new_node
            height[new_node] = max(np.sqrt(max(loss, 0)), *height[children])
            states.counts[a] += states.counts[b]
            states.total[a] += states.total[b]
            centroid[a] += (centroid[b] - centroid[a]) * size[b] / (size[a] + size[b])
            size[a] += size[b]
            node[a] = new_node
            node[b] = NULL
            push_candidates(a)
            new_node += 1
            progress_bar.update()
    label = np.r_[np.arange(n_states).astype(str), np.full(n_states - 1, "")]
    return Tree.from_parents(parent, height[parent] - height, label=label)

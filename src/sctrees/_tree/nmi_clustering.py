"""Find the clustering of a tree that maximizes the normalized mutual information (NMI) with an annotation.

With f(x) = x log x, n_cl cells of label l in cluster c, and w = 1 - NMI / 2, a move raises the NMI exactly
when it raises the objective, the sum over clusters of sum_l f(n_cl) - w f(n_c). The objective changes only in the
clusters that the move affects, so one pass over the tree can try a split or a merge at every branch.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import xlogy

from sctrees._base.jit import fastmath_kernel
from sctrees._base.memory import require_memory
from sctrees._base.types import Bools, Floats, Ints
from sctrees._tree.traversal import accumulate_subtrees, compress_paths
from sctrees._tree.tree import Tree

_TEMPERATURES = np.geomspace(3, 0.2, 200)  # the annealing schedule, in units of the objective
_MIN_GAIN = 1e-6  # in units of the objective; above its rounding error, so that hill climbing terminates
_THRESHOLD_DECAY = 0.7  # a sweep of hill climbing accepts gains above this fraction of the last one's best rejected
_NMI_TOLERANCE = 1e-12  # a smaller increase is rounding error
_BYTES_PER_TABLE_ENTRY = 9.0  # a float64 and a boolean


class _CountIndex(NamedTuple):
    """The sparse (CSR) structure of the cell counts by node and label; most clades contain few labels.

    A node has one entry for all cells of its clade, followed by one for each label among them.
    """

    indptr: Ints  # uint32 (n_nodes + 1,): the first entry of each node
    parent_entry: Ints  # uint32 (n_entries,): the parent's entry for the same label
    node_counts: Ints  # int32 (n_entries,): the cells at the node itself

    @classmethod
    def from_cells(cls, parent: Ints, cell_nodes: Ints, cell_labels: Ints) -> Self:
        """Build the index from the node and the label of each cell."""
        n_columns = int(cell_labels.max()) + 2
        require_memory(
            _BYTES_PER_TABLE_ENTRY * len(parent) * n_columns,
            f"Matching {n_columns - 1:,} labels",
            "Use a coarser annotation.",
        )
        table = np.zeros((len(parent), n_columns))
        table[cell_nodes, 0] = table[cell_nodes, cell_labels + 1] = 1
        parent.flags.writeable = False  # like `Tree.parent`, so that the kernel is compiled for one signature
        accumulate_subtrees(parent, table)
        keys = np.flatnonzero(table)
        cell_entries = np.searchsorted(keys, np.r_[cell_nodes * n_columns, cell_nodes * n_columns + cell_labels + 1])
        return cls(
            np.searchsorted(keys, np.arange(len(parent) + 1) * n_columns).astype(np.uint32),
            np.searchsorted(keys, parent[keys // n_columns] * n_columns + keys % n_columns).astype(np.uint32),
            np.bincount(cell_entries, minlength=len(keys)).astype(np.int32),
        )


@fastmath_kernel
def _accumulate_cluster_counts(index: _CountIndex, is_cut: Bools, counts: Ints, root_entry: Ints) -> None:
    """Sum `counts`, int32 (n_entries,), over the subtrees within each cluster, in place.

    Write to `root_entry`, uint32 (n_entries,), the entry for the same label at the root of each entry's cluster.
    """
    indptr, parent_entry, _ = index
    for node in range(len(is_cut)):
        for entry in range(indptr[node], indptr[node + 1]):
            root_entry[entry] = entry if is_cut[node] or node == 0 else root_entry[parent_entry[entry]]
    for node in range(len(is_cut) - 1, 0, -1):
        if not is_cut[node]:
            for entry in range(indptr[node], indptr[node + 1]):
                counts[parent_entry[entry]] += counts[entry]


@fastmath_kernel
def _sweep_branches(
    index: _CountIndex,
    root_entry: Ints,
    is_cut: Bools,
    counts: Ints,
    thresholds: Floats,
    xlogx: Floats,
    size_weight: float,
    min_cells: int,
) -> float:
    """Toggle `is_cut` (n_nodes,), bottom-up and in place, wherever the gain exceeds `thresholds` (n_nodes,).

    `counts`, int32 (2, n_entries), contains `index.node_counts` and the result of `_accumulate_cluster_counts`, and
    is overwritten. Return the largest rejected gain.
    """
    indptr, parent_entry, _ = index
    subtree_counts = counts[0]
    cluster_counts = counts[1]
    max_rejected_gain = 0.0
    for node in range(len(is_cut) - 1, 0, -1):
        start = indptr[node]
        stop = indptr[node + 1]
        was_cut = is_cut[node]
        split_gain = 0.0
        smaller_size = 0
        for entry in range(start, stop):
            n_inside = subtree_counts[entry]
            n_outside = cluster_counts[root_entry[parent_entry[entry]]] - (0 if was_cut else n_inside)
            split_gain += xlogx[n_inside] + xlogx[n_outside] - xlogx[n_inside + n_outside]
            if entry == start:
                split_gain = -size_weight * split_gain
                smaller_size = min(n_inside, n_outside)
        if was_cut:
            is_cut[node] = -split_gain <= thresholds[node]
        elif smaller_size >= min_cells:
            is_cut[node] = split_gain > thresholds[node]
        if is_cut[node] != was_cut:
            for entry in range(start, stop):
                change = subtree_counts[entry] if was_cut else -subtree_counts[entry]
                cluster_counts[root_entry[parent_entry[entry]]] += change
        elif was_cut or smaller_size >= min_cells:
            max_rejected_gain = max(max_rejected_gain, -split_gain if was_cut else split_gain)
        if not is_cut[node]:
            for entry in range(start, stop):
                subtree_counts[parent_entry[entry]] += subtree_counts[entry]
    return max_rejected_gain


class _NmiSearch:
    """The state of the local search: the current cuts and the best ones so far, each with their NMI."""

    def __init__(self, parent: Ints, cell_nodes: Ints, cell_labels: Ints, min_cells: int) -> None:
        self.index = _CountIndex.from_cells(parent, cell_nodes, cell_labels)
        self.min_cells = min_cells
        possible_counts = np.arange(len(cell_labels) + 1.0)
        self.xlogx = xlogy(possible_counts, possible_counts)
        self.label_entropy = self.xlogx[-1] - self.xlogx[np.bincount(cell_labels)].sum()  # times the number of cells
        self.counts = np.empty((2, len(self.index.node_counts)), np.int32)
        self.root_entry = np.empty_like(self.index.parent_entry)
        self.best_nmi = -1.0
        self.set_cuts(np.zeros(len(parent), bool))

    def set_cuts(self, is_cut: Bools) -> None:
        """Make `is_cut` the current state, and recompute its counts and NMI."""
        self.is_cut = is_cut.copy()
        self.counts[:] = self.index.node_counts
        counts = self.counts[1]
        _accumulate_cluster_counts(self.index, self.is_cut, counts, self.root_entry)
        xlogx = self.xlogx
        cluster_roots = np.r_[0, np.flatnonzero(is_cut)]
        size_term = xlogx[counts[self.index.indptr[cluster_roots]]].sum()
        joint_term = xlogx[counts[self.root_entry == np.arange(len(counts), dtype=np.uint32)]].sum() - size_term
        self.nmi = float(2 - 2 * (xlogx[-1] - joint_term) / (xlogx[-1] - size_term + self.label_entropy))
        if self.nmi > self.best_nmi + _NMI_TOLERANCE:
            self.best_nmi = self.nmi
            self.best_is_cut = self.is_cut.copy()

    def run_sweep(self, threshold: float | Floats) -> float:
        """Apply each move whose gain exceeds `threshold`, and return the largest rejected gain."""
        thresholds = np.full(len(self.is_cut), threshold, float)
        size_weight = 1 - self.nmi / 2
        max_rejected_gain = _sweep_branches(
            self.index, self.root_entry, self.is_cut, self.counts, thresholds, self.xlogx, size_weight, self.min_cells
        )
        self.set_cuts(self.is_cut)
        return max_rejected_gain

    def run_hill_climbing(self) -> None:
        """Sweep with a decreasing threshold, so that large gains come first, until no move raises the NMI."""
        threshold = np.inf
        while True:
            previous_is_cut = self.is_cut.copy()
            threshold = max(_THRESHOLD_DECAY * self.run_sweep(threshold), _MIN_GAIN)
            if threshold == _MIN_GAIN and np.array_equal(previous_is_cut, self.is_cut):
                return


def find_max_nmi_cuts(tree: Tree, labels: Ints, min_cells: int, rng: np.random.Generator) -> tuple[Ints, float]:
    """Find the nodes whose branches to cut, and the NMI of that clustering.

    `labels` (n_nodes,) is `NULL` for unlabeled nodes, and contains at least two other values. As in the Bonsai paper,
    simulated annealing over splits and merges is followed by hill climbing. Every cluster has at least `min_cells`
    labeled cells, and leaves at distance zero are never separated.
    """
    cells = np.flatnonzero(labels >= 0)
    n_labeled = tree.sum_below(labels >= 0).astype(np.int64)
    first_cell = np.searchsorted(cells, np.arange(tree.n_nodes))
    n_changes = np.r_[0, np.cumsum(np.diff(labels[cells]) != 0), 0]
    is_mixed = n_changes[first_cell] != n_changes[first_cell + n_labeled - 1]
    # Splitting a clade of one label never raises the NMI, so only the branch above it is a candidate.
    is_candidate = (tree.length > 0) & (n_labeled >= min_cells) & is_mixed[tree.parent]
    is_candidate[0] = True
    candidates = np.flatnonzero(is_candidate)
    candidate_index = np.cumsum(is_candidate) - 1
    ancestor = tree.parent.copy()
    compress_paths(ancestor, is_candidate, tree.length.copy())
    cell_nodes = np.where(is_candidate, candidate_index, candidate_index[ancestor])[cells]

    search = _NmiSearch(candidate_index[ancestor[candidates]], cell_nodes, labels[cells], min_cells)
    search.run_hill_climbing()
    for temperature in _TEMPERATURES:
        search.run_sweep(rng.logistic(0, temperature, len(candidates)))
    search.run_hill_climbing()
    search.set_cuts(search.best_is_cut)
    search.run_hill_climbing()
    return candidates[search.best_is_cut], max(search.best_nmi, 0.0)

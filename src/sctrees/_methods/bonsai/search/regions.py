"""Partition a large tree into regions that are processed separately.

The tree is strictly binary and anchored: node 1, the anchor, is a cell's leaf and a child of the root, and node 2 is
the root of all other cells. Within a region, the part of the tree across each boundary branch is one additional leaf,
which holds the message of that part.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Bools, Floats, Ints
from sctrees._methods.bonsai.model.euler_tour import EulerTour
from sctrees._methods.bonsai.model.half_edge_tree import (
    build_half_edge_tree,
    compute_log_likelihood,
    get_leaf_half_edge,
    map_nodes_to_half_edges,
)
from sctrees._methods.bonsai.model.measurements import MISSING_VARIANCE, Measurements, Scaling, count_missing
from sctrees._methods.bonsai.model.messages import compute_edge_log_likelihood
from sctrees._tree.tree import Tree


@dataclass(frozen=True)
class Region:
    """The input of one task. The rows of `tree` are the parent region, then the cells, then the child regions."""

    tree: Tree  # its origins are nodes of the whole tree
    cells: Measurements
    boundary_messages: Floats  # float32 (1 + n_child_regions, 2, n_features)
    scaling: Scaling

    def compute_leaf_messages(self) -> Floats:
        """Return the messages of all leaves."""
        cell_messages = self.scaling.compute_leaf_messages(self.cells, Workers(1))
        return np.concatenate([self.boundary_messages[:1], cell_messages, self.boundary_messages[1:]])


class RegionSummary(NamedTuple):
    """What the other regions and the caller need from one region."""

    boundary_messages: Floats  # those that leave the region, in the order of `Region.boundary_messages`
    log_likelihood: float  # without the branch to the parent region, which that one counts
    parent_branch_log_likelihood: float
    n_missing: Ints
    extracted: Floats


type Extractor = Callable[[EulerTour, Ints], Floats]
"""Returns a row for each of the given upward half-edges of a region's tour. It must pickle."""


def get_messages(tour: EulerTour, half_edges: Ints) -> Floats:
    """Return the messages of `half_edges`; an `Extractor`."""
    return tour.tree.message[half_edges]


def _summarize_region(extract: Extractor, task: tuple[Region, Ints]) -> RegionSummary:
    region, selected_nodes = task
    leaves = region.compute_leaf_messages()
    tour = build_region_tour(region.tree, leaves)
    twin, length, message = tour.tree
    cell_stop = 1 + region.cells.shape[0]
    parent_branch = compute_edge_log_likelihood(message[0], message[twin[0]], length[0])
    return RegionSummary(
        message[twin[get_leaf_half_edge(np.r_[0, cell_stop : len(leaves)])]],
        compute_log_likelihood(tour.tree, tour.upward) - parent_branch,
        parent_branch,
        count_missing(leaves[1:cell_stop]),
        extract(tour, map_nodes_to_half_edges(region.tree)[selected_nodes]),
    )


def build_region_tour(tree: Tree, leaves: Floats) -> EulerTour:
    """Return the tour of a region's tree, with all messages current."""
    tour = EulerTour(build_half_edge_tree(tree, leaves), Workers(1))
    tour.run_upward_pass()
    tour.run_downward_pass()
    return tour


def select_region_roots(tree: Tree, size: int) -> Bools:
    """Select node 2 and nodes with `size` to 2 * `size` leaves, where a selected descendant counts as one leaf."""
    is_selected = np.zeros(tree.n_nodes, bool)
    _mark_region_roots(tree.parent, tree.is_leaf.astype(np.int64), size, is_selected)
    is_selected[:3] = [False, False, True]
    return is_selected


class Regions:
    """The regions of a tree whose rows index `cells`. Call `compute_boundary_messages` before indexing."""

    def __init__(self, tree: Tree, cells: Measurements, scaling: Scaling, size: int) -> None:
        self.tree = tree
        self.cells = cells
        self.scaling = scaling
        self.is_root = select_region_roots(tree, size)
        self.roots = np.flatnonzero(self.is_root)
        self.region_of_node = np.maximum(np.cumsum(self.is_root) - 1, 0)
        _propagate_regions(tree.parent, self.is_root, self.region_of_node)
        # A node is a member of its parent's region, in which the root of a child region is a leaf.
        parent_region = self.region_of_node[tree.parent[3:]]
        offsets = np.cumsum(np.bincount(parent_region, minlength=len(self.roots)))
        self._members = np.split(3 + np.argsort(parent_region, kind="stable"), offsets[:-1])
        self.anchor = scaling.compute_leaf_messages(cells.take_cells(tree.row[1:2]), Workers(1))
        self._upward = np.zeros((len(self.roots), *self.anchor.shape[1:]), np.float32)
        self._downward = np.zeros_like(self._upward)
        self._downward[0] = self.anchor[0]
        self._downward[1:, 1] = MISSING_VARIANCE

    def __len__(self) -> int:
        return len(self.roots)

    def __getitem__(self, index: int) -> Region:
        tree = self.tree
        nodes = np.r_[self.roots[index], self._members[index]]
        cells, child_roots = self._get_leaf_nodes(index)
        row = np.full(len(nodes), NULL)
        row[np.searchsorted(nodes, np.r_[cells, child_roots])] = 1 + np.arange(len(cells) + len(child_roots))
        region_tree = Tree(
            parent=np.r_[NULL, 0, 0, 2 + np.searchsorted(nodes, tree.parent[nodes[1:]])],
            length=np.r_[0, 0, tree.length[nodes]],
            label=np.full(len(nodes) + 2, "", object),
            row=np.r_[NULL, 0, row],
            origin=np.r_[NULL, NULL, nodes],
        )
        messages = np.concatenate([self._downward[index, None], self._upward[self.region_of_node[child_roots]]])
        return Region(region_tree, self.cells.take_cells(tree.row[cells]), messages, self.scaling)

    def _get_leaf_nodes(self, index: int) -> tuple[Ints, Ints]:
        """Return the nodes of a region's cells, and the roots of its child regions."""
        members = self._members[index]
        nodes = np.r_[self.roots[index], members]
        return nodes[self.tree.row[nodes] != NULL], members[self.is_root[members]]

    def compute_boundary_messages(
        self, workers: Workers, is_selected: Bools | None = None, extract: Extractor = get_messages
    ) -> tuple[float, Floats]:
        """Compute both messages of each boundary branch; return the log-likelihood, and a row per selected node.

        Upward messages are exact: the regions of one height run in parallel, after their children. A downward message
        omits the regions above the parent, whose influence is small.
        """
        mask = np.zeros(self.tree.n_nodes, bool) if is_selected is None else is_selected
        output_row = np.cumsum(mask) - 1
        extracted = np.empty((mask.sum(), *self.anchor.shape[1:]), np.float32)
        height = np.zeros(len(self), np.int64)
        for index in range(len(self) - 1, 0, -1):
            parent = self.region_of_node[self.tree.parent[self.roots[index]]]
            height[parent] = max(height[parent], height[index] + 1)

        def get_selected_nodes(index: int) -> tuple[Ints, Ints]:
            """Return the selected nodes of a region, as indices into the whole tree and into the region's."""
            nodes = np.r_[self.roots[index], self._members[index]]
            indices = np.flatnonzero(mask[nodes] & (self.region_of_node[nodes] == index))
            return nodes[indices], 2 + indices

        log_likelihood = 0.0
        n_missing = count_missing(self.anchor)
        for level in range(height[0] + 1):
            indices = np.flatnonzero(height == level).tolist()
            tasks = ((self[index], get_selected_nodes(index)[1]) for index in indices)
            run_tasks = workers.distribute if len(indices) > 1 else workers.map  # a cluster would only add latency
            label = None if level else "Computing messages"
            summaries = run_tasks(partial(_summarize_region, extract), tasks, label, len(indices))
            for index, summary in zip(indices, summaries, strict=True):
                self._upward[index] = summary.boundary_messages[0]
                self._downward[self.region_of_node[self._get_leaf_nodes(index)[1]]] = summary.boundary_messages[1:]
                log_likelihood += summary.log_likelihood + (index == 0) * summary.parent_branch_log_likelihood
                n_missing += summary.n_missing
                extracted[output_row[get_selected_nodes(index)[0]]] = summary.extracted
        offset = self.scaling.compute_log_likelihood_offset(n_missing, len(self.tree.leaves))
        return log_likelihood + offset, extracted

    def merge_trees(self, trees: Iterable[tuple[Ints, Floats, Ints]]) -> Tree:
        """Return the whole tree, from the parents, lengths and rows of a new anchored tree for each region."""
        parents = [np.array([NULL, 0])]
        lengths: list[Floats] = [np.zeros(2)]
        rows = [self.tree.row[:2]]
        n_nodes = 2
        parent_node = np.zeros(len(self), np.int64)
        length_in_parent = np.full(len(self), np.nan)  # of each boundary branch, as optimized by the parent region
        for index, (parent, length, row) in enumerate(trees):
            cells, child_roots = self._get_leaf_nodes(index)
            is_child_region = row > len(cells)
            is_kept = ~is_child_region & (np.arange(len(row)) > 1)
            new_index = n_nodes + np.cumsum(is_kept) - 1
            new_index[0] = parent_node[index]
            children = self.region_of_node[child_roots[row[is_child_region] - len(cells) - 1]]
            parent_node[children] = new_index[parent[is_child_region]]
            length_in_parent[children] = length[is_child_region]
            parents.append(new_index[parent[is_kept]])
            lengths.append(length[is_kept])
            lengths[-1][0] = np.nanmean([length[2], length_in_parent[index]])
            rows.append(np.r_[NULL, self.tree.row[cells]][np.maximum(row[is_kept], 0)])
            n_nodes += int(is_kept.sum())
        return Tree.from_parents(np.concatenate(parents), np.concatenate(lengths), row=np.concatenate(rows))


@fastmath_kernel
def _mark_region_roots(parent: Ints, n_leaves: Ints, size: int, is_root: Bools) -> None:
    """Write `is_root` (n_nodes,). `n_leaves` starts as 1 at the leaves and 0 elsewhere, and is accumulated in place."""
    for node in range(len(parent) - 1, 0, -1):
        is_root[node] = n_leaves[node] >= size
        n_leaves[parent[node]] += 1 if is_root[node] else n_leaves[node]


@fastmath_kernel
def _propagate_regions(parent: Ints, is_root: Bools, region: Ints) -> None:
    """Copy `region` (n_nodes,) from each region's root to its descendants, in place."""
    for node in range(1, len(parent)):
        if not is_root[node]:
            region[node] = region[parent[node]]

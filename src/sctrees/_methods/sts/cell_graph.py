"""A tree with cells along its edges: unrooted and editable, or rooted."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from sctrees._base.types import NULL, Floats, Ints
from sctrees._methods.sts.skeleton import compute_path_lengths
from sctrees._tree.tree import Tree

_MIN_GAP = 0.1  # of the tree's length
_MIN_GAP_SPACINGS = 15  # mean spacings of the cells: a gap this long has the probability exp(-15) by chance
_TOLERANCE = 1e-5  # relative; projections are computed in float32


def compute_min_gap(length: float, n_cells: int) -> float:
    """Return the shortest interval without cells that is long and significant, among `n_cells` along `length`."""
    return length * max(_MIN_GAP, _MIN_GAP_SPACINGS / max(n_cells, 1))


@dataclass(frozen=True)
class RootedTree:
    """A rooted tree and its cells. Several roots are the children of a virtual node 0, at a distance of 0."""

    tree: Tree
    vertices: Floats  # (n_nodes, n_dims); NaN for a virtual node
    node: Ints  # below each cell
    offset: Floats  # the cell's distance above that node

    @property
    def pseudotime(self) -> Floats:
        """Each cell's distance from its root, along the tree."""
        return np.maximum(self.tree.depth[self.node] - self.offset, 0)

    @property
    def roots(self) -> Ints:
        """The nodes at which pseudotime starts."""
        return np.flatnonzero(self.tree.parent == (0 if np.isnan(self.vertices[0, 0]) else NULL))

    def list_branches(self) -> list[tuple[int, int]]:
        """Return the first and the last node of each maximal path without forks, in preorder."""
        ends = np.flatnonzero(self.tree.n_children[1:] != 1) + 1
        return list(zip(np.r_[1, ends[:-1] + 1].tolist(), ends.tolist(), strict=True))

    def find_cells(self, first_node: int, last_node: int) -> Ints:
        """Return the cells above the nodes from `first_node` to `last_node`, by ascending pseudotime."""
        cells = np.flatnonzero((self.node >= first_node) & (self.node <= last_node))
        return cells[np.argsort(self.pseudotime[cells], kind="stable")]

    def count_cells_at_tips(self) -> Ints:
        """Return the number of cells that project exactly on each node; 0 unless the node is a tip."""
        tree = self.tree
        tolerance = _TOLERANCE * self.tree.length.sum()
        count = np.bincount(self.node[self.offset < tolerance], minlength=tree.n_nodes) * tree.is_leaf
        count[0] = (self.pseudotime < tolerance).sum() * (tree.n_children[0] == 1)
        return count

    def find_gaps(self) -> Floats:
        """Return the longest interval without cells on each node's edge; 0 unless it is long and significant."""
        starts = np.r_[0, self.tree.length.cumsum()]  # of the concatenated edges
        positions = np.sort(np.r_[starts, starts[self.node] + self.offset])
        gap_indices = np.flatnonzero(np.diff(positions) > compute_min_gap(starts[-1], len(self.node)))
        max_gap = np.zeros(self.tree.n_nodes)
        np.maximum.at(
            max_gap,
            np.searchsorted(starts, positions[gap_indices], "right") - 1,
            positions[gap_indices + 1] - positions[gap_indices],
        )
        return max_gap

    def label_nodes(self) -> Self:
        """Label the tips and the forks in preorder. A root that is a tip is "tip 0", or "root 1" among several."""
        tree = self.tree
        is_root = np.isin(np.arange(tree.n_nodes), self.roots)
        degree = np.where(np.isnan(self.vertices[:, 0]), 0, tree.n_children + ~is_root)
        label = np.full(tree.n_nodes, "", object)
        kinds = {"tip": tree.is_leaf, "fork": (degree > 2) | (is_root & (degree > 1) & (tree.parent == 0))}
        kinds["root"] = is_root & (degree == 1)
        for kind, nodes in kinds.items():
            label[nodes] = [f"{kind} {number + 1}" for number in range(nodes.sum())]
        label[0] = "tip 0" if degree[0] == 1 else label[0]
        return replace(self, tree=replace(tree, label=label))

    def to_graph(self) -> CellGraph:
        """Return the unrooted tree, whose vertices are the nodes."""
        edges = np.c_[np.arange(1, self.tree.n_nodes), self.tree.parent[1:]]
        return CellGraph(edges, self.tree.length[1:], self.vertices, self.node - 1, self.offset)


@dataclass(frozen=True)
class CellGraph:
    """An unrooted tree and its cells."""

    edges: Ints  # (n_edges, 2)
    lengths: Floats  # (n_edges,), along the curves
    vertices: Floats  # (n_edges + 1, n_dims)
    edge: Ints  # of each cell
    arc_length: Floats  # of each cell, from its edge's first vertex

    def compute_path_lengths(self) -> Floats:
        """Return the distances (n_vertices, n_vertices) along the tree."""
        return compute_path_lengths(self.edges, self.lengths.copy())

    def measure_cell_distances(self, cells: Ints) -> Floats:
        """Return the distances (n_vertices, len(cells)) along the tree."""
        edge = self.edge[cells]
        arc_length = self.arc_length[cells]
        to_ends = np.c_[arc_length, self.lengths[edge] - arc_length]
        return (self.compute_path_lengths()[:, self.edges[edge]] + to_ends).min(axis=2)

    def split_edge(
        self, edge: int, arc_length: float, point: Floats | None = None, tolerance: float = 0.0
    ) -> tuple[Self, int]:
        """Return a graph with a vertex at `arc_length` on `edge`, and that vertex; an end if within `tolerance`.

        A new vertex has the coordinates `point`, which by default are on the edge's chord.
        """
        length = self.lengths[edge]
        start, stop = self.edges[edge]
        if min(arc_length, length - arc_length) <= max(tolerance, _TOLERANCE * length):
            return self, int(stop if arc_length > length / 2 else start)
        if point is None:
            point = self.vertices[start] + (self.vertices[stop] - self.vertices[start]) * arc_length / length
        vertex = len(self.vertices)
        is_past = (self.edge == edge) & (self.arc_length > arc_length)
        graph = type(self)(
            np.vstack([self.edges, [vertex, stop]]),
            np.r_[self.lengths, length - arc_length],
            np.vstack([self.vertices, point]),
            np.where(is_past, len(self.edges), self.edge),
            self.arc_length - arc_length * is_past,
        )
        graph.edges[edge, 1] = vertex
        graph.lengths[edge] = arc_length
        return graph, vertex

    def add_edges(self, edges: Ints, lengths: Floats, vertices: Floats) -> Self:
        """Return the graph with further edges and vertices."""
        return replace(
            self,
            edges=np.vstack([self.edges, edges]),
            lengths=np.r_[self.lengths, lengths],
            vertices=np.vstack([self.vertices, vertices]),
        )

    def orient_edges(self, root: int) -> RootedTree:
        """Return the tree rooted at the vertex `root`, without the edges of infinite length. `origin` is the vertex."""
        n_nodes = len(self.vertices)
        edges = self.edges
        is_finite = np.isfinite(self.lengths)
        graph = sparse.csr_matrix((np.ones(is_finite.sum()), tuple(edges[is_finite].T)), shape=(n_nodes, n_nodes))
        parent = np.maximum(breadth_first_order(graph, root, directed=False)[1], NULL)
        points_down = parent[edges[:, 1]] == edges[:, 0]
        lower = np.where(points_down, edges[:, 1], edges[:, 0])
        length = np.zeros(n_nodes)
        length[lower[is_finite]] = self.lengths[is_finite]
        tree = Tree.from_parents(parent, length)
        cell_edge_length = self.lengths[self.edge]
        offset = np.where(points_down[self.edge], cell_edge_length - self.arc_length, self.arc_length)
        node = np.argsort(tree.origin)[lower[self.edge]]
        return RootedTree(tree, self.vertices[tree.origin], node, offset.clip(0, cell_edge_length))

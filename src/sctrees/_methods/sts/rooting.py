"""Convert a skeleton to a rooted tree with the cells positioned along its branches."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Floats, Ints
from sctrees._methods.sts.cell_graph import CellGraph, RootedTree
from sctrees._methods.sts.density import Noise
from sctrees._methods.sts.preprocessing import fit_spanning_frame
from sctrees._methods.sts.skeleton import Projection, Skeleton, project_points
from sctrees._methods.sts.tips import prune_empty_tips, reparameterize_edge

_MAX_FRACTION_BEHIND_ROOT = 0.05  # of all cells: up to this, cells behind the root are noise rather than a lineage
_MAX_LENGTH_BEHIND_CELL = 0.3  # of the longest path: up to this, cells behind one root cell are its own population
_MIN_BRIDGE_GAP = 0.6  # the empty fraction of an edge at which it is a bridge
_MAX_BRIDGE_RATIO = 1.1  # of the length of an alternative bridge to that of the fitted one
_TIP_ODDS = 460.0  # prior odds that a root cell belongs to a tip; 3.5 sigma under normal noise
_MAX_FRACTION_AT_ROOT = 0.02  # of all cells may be tied at pseudotime 0


@dataclass(frozen=True)
class RootedSkeleton(RootedTree):
    """A rooted tree whose `origin` indexes the vertices of a skeleton; a root inside an edge is last."""

    skeleton: Skeleton
    projection: Projection

    @property
    def projections(self) -> Floats:
        """The coordinates of the cells' projections, (n_cells, n_dims)."""
        return self.skeleton.evaluate_points(self.projection.edge, self.projection.t.clip(0, 1))


def root_skeleton(
    skeleton: Skeleton, points: Floats, root: int, root_group: Ints, noise: Noise, workers: Workers
) -> RootedSkeleton:
    """Project `points` (n_cells, n_dims), prune empty tips, and root the tree at the cell `root` of `root_group`.

    The root is that cell's projection, or a tip or fork that is indistinguishable from it under `noise`.
    """
    rooted = _project_and_root(skeleton, points, root, root_group, noise, workers)
    bridged = _reattach_bridges(rooted)
    return (
        rooted if bridged is rooted.skeleton else _project_and_root(bridged, points, root, root_group, noise, workers)
    )


def _reattach_bridges(rooted: RootedSkeleton) -> Skeleton:
    """Reattach each bridge, an edge across a gap, whose endpoints the cells do not determine.

    Among edges of similar length, choose the one that starts earliest and ends nearest to the cells of the subtree.
    """
    skeleton = rooted.skeleton
    tree = rooted.tree
    is_vertex = tree.origin < skeleton.n_vertices
    node_index = np.arange(tree.n_nodes)
    bridges = np.flatnonzero((rooted.find_gaps() > _MIN_BRIDGE_GAP * tree.length) & is_vertex[tree.parent])
    if not len(bridges):
        return skeleton
    euclidean = cdist(rooted.vertices, rooted.vertices)
    n_cells = np.bincount(rooted.node, minlength=tree.n_nodes)
    path_length = rooted.to_graph().compute_path_lengths()
    for node in bridges:
        parent = tree.parent[node]
        in_subtree = (node_index >= node) & (node_index < node + tree.size[node])
        is_descendant = in_subtree & (node_index != node)
        mean_path_to_cells = (
            (path_length + path_length[:, tree.parent])
            @ (n_cells * is_descendant)
            / max(2 * n_cells[is_descendant].sum(), 1)
        )
        is_allowed = (
            (is_vertex & ~in_subtree)[:, None] & in_subtree & (euclidean <= _MAX_BRIDGE_RATIO * euclidean[parent, node])
        )
        start, end = np.unravel_index(
            np.where(is_allowed, tree.depth[:, None] + mean_path_to_cells, np.inf).argmin(), euclidean.shape
        )
        if (start, end) != (parent, node):
            is_bridge = np.isin(skeleton.edges, tree.origin[[parent, node]]).sum(axis=1) == 2
            edges = np.where(is_bridge[:, None], tree.origin[[start, end]], skeleton.edges)
            skeleton = Skeleton(edges, skeleton.coefficients.copy())
            skeleton.curvature[is_bridge] = 0
    return skeleton


def _project_and_root(
    skeleton: Skeleton, points: Floats, root: int, root_group: Ints, noise: Noise, workers: Workers
) -> RootedSkeleton:
    projection = project_in_blocks(skeleton, points, workers)
    if len((pruned := prune_empty_tips(skeleton, projection.edge)).edges) < len(skeleton.edges):
        skeleton = pruned
        projection = project_in_blocks(pruned, points, workers)
    edge, arc_length = _locate_root(skeleton, projection, points, root, noise)
    rooted = _build_rooted_skeleton(skeleton, projection, edge, arc_length)
    tree = rooted.tree
    if (tip := _find_tip_behind_root(rooted, root_group, noise.sigma)) is not None:
        vertex = tree.origin[tip]
        can_trim_edge = (
            len(root_group) == 1
            and edge == projection.edge[root]
            and (rooted.node == tip).mean() <= _MAX_FRACTION_AT_ROOT
        )
        if can_trim_edge and tree.parent[tip] == 0:  # start the edge at the cell
            t = np.clip(projection.t[root], 0, 1)
            skeleton = reparameterize_edge(skeleton, edge, *((t, 1) if skeleton.edges[edge, 0] == vertex else (0, t)))
            projection = project_in_blocks(skeleton, points, workers)
    else:
        fork_depth = np.where(skeleton.degree.take(tree.origin, mode="clip") > 2, tree.depth, np.inf)
        fork_depth[0] = np.inf
        if tree.n_children[0] != 2 or fork_depth.min() > noise.sigma:
            return rooted
        vertex = tree.origin[fork_depth.argmin()]
    edge, end = np.argwhere(skeleton.edges == vertex)[0]
    return _build_rooted_skeleton(skeleton, projection, edge, np.inf if end else 0)


def project_in_blocks(skeleton: Skeleton, points: Floats, workers: Workers) -> Projection:
    """Project `points` (n_cells, n_dims) in the frame that the tree spans, so float32 suits any scale and offset."""
    frame = fit_spanning_frame(skeleton)
    transformed = frame.transform_skeleton(skeleton)
    blocks = split_range(len(points), 1 + 2**16 // points.shape[1])
    projections = workers.map(
        lambda rows: project_points(transformed, frame.transform_points(points[rows])), blocks, "Projecting"
    )
    edge, t, arc_length, squared = (np.concatenate(field) for field in zip(*projections, strict=True))
    return Projection(edge, t, arc_length * frame.scale, squared * frame.scale**2)


def _locate_root(
    skeleton: Skeleton, projection: Projection, points: Floats, root: int, noise: Noise
) -> tuple[int, float]:
    """Return the root's edge and arc length. Prefer a tip that is about as near as the nearest edge."""
    tips = np.flatnonzero(skeleton.degree == 1)
    squared = ((skeleton.vertices[tips] - points[root]) ** 2).sum(axis=1)
    edge, end = np.argwhere(skeleton.edges == tips[squared.argmin()])[0]
    projected = skeleton.evaluate_points(projection.edge[[root]], projection.t[[root]].clip(0, 1))[0]
    squared_residual = ((projected - points[root]) ** 2).sum()
    tip_margin = (squared_residual + noise.nu * noise.sigma**2) * (_TIP_ODDS ** (2 / (noise.nu + 3)) - 1)
    if edge != projection.edge[root] and squared.min() < squared_residual + min(
        tip_margin, skeleton.compute_lengths()[edge] ** 2 / 4
    ):
        return edge, np.inf if end else 0
    return projection.edge[root], projection.arc_length[root]


def _find_tip_behind_root(rooted: RootedSkeleton, root_group: Ints, sigma: float) -> int | None:
    """Return the tip at the near end of the root's branch, if few cells but `root_group` and noise lie toward it.

    A single cell does not delimit its population, so it suffices then that the tip is near.
    """
    tree = rooted.tree
    if tree.n_children[0] != 2:
        return None
    children = np.flatnonzero(tree.parent == 0)
    ends = np.flatnonzero(tree.n_children != 1)[1:]
    ends = ends[np.searchsorted(ends, children)]
    child = children[tree.depth[ends].argmin()]
    end = ends[tree.depth[ends].argmin()]
    is_behind = (rooted.node >= child) & (rooted.node <= end)
    is_other_lineage = is_behind & (rooted.pseudotime > 2 * sigma)
    is_other_lineage[root_group] = False
    has_few_cells = is_other_lineage.sum() <= max(
        _MAX_FRACTION_BEHIND_ROOT * len(is_behind), is_behind[root_group].sum()
    )
    is_root_population = len(root_group) == 1 and tree.depth[end] <= _MAX_LENGTH_BEHIND_CELL * tree.depth.max()
    return int(end) if tree.is_leaf[end] and (has_few_cells or is_root_population) else None


def _build_rooted_skeleton(
    skeleton: Skeleton, projection: Projection, root_edge: int, root_arc_length: float
) -> RootedSkeleton:
    graph = CellGraph(
        skeleton.edges, skeleton.compute_lengths(), skeleton.vertices, projection.edge, projection.arc_length
    )
    arc_lengths = skeleton.compute_arc_lengths()[root_edge]
    t = np.interp([root_arc_length], arc_lengths, np.linspace(0, 1, len(arc_lengths)))
    graph, root = graph.split_edge(root_edge, root_arc_length, skeleton.evaluate_points(np.array([root_edge]), t)[0])
    rooted = graph.orient_edges(root)
    return RootedSkeleton(rooted.tree, rooted.vertices, rooted.node, rooted.offset, skeleton, projection)

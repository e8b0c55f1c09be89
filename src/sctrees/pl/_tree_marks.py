"""The marks that represent a tree and its cells: branches, dots, pies, fans and strips."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from matplotlib.colors import to_rgba
from matplotlib.path import Path
from matplotlib.transforms import IdentityTransform
from scipy.spatial import KDTree

from sctrees._base.types import NULL, Bools, Floats, Ints
from sctrees._tree.layout.collapse import is_uniform
from sctrees.pl._colors import Coloring, compute_category_fractions, scatter_cells
from sctrees.pl._figure import escape_mathtext, find_visible
from sctrees.pl._tree_geometry import TreeGeometry

SUPPORTED_COLOR = "black"
BRANCH_COLOR = "#9a9a9a"
TRUNCATED_STYLE = (0, (3, 3))
_BRANCH_TINT = 0.6  # the weight of a category's color against white, so that the cells stand out
_WIDTH_LEVELS = 8  # per factor of e; line widths are quantized so that many segments share one style
_SUPPORTED_EXTRA_LEVELS = 3  # makes a supported branch about 1.5 times as wide
_SEGMENTS_PER_PATH = 500  # one path per segment is slow to create, and one path for all is slow to render
_MAX_VECTOR_SEGMENTS = 20_000  # more are rasterized, to keep vector files small

_POINTS_PER_INCH = 72
# The sizes of pies are squared diameters, in points squared.
_MIN_PIE_SIZE = 14  # still visible
_LARGEST_PIE_SIZE_RANGE = (150, 1200)
_TOTAL_PIE_SIZE = 24_000  # the largest pie is at most this divided by the number of pies

_RAY_VERTICES = 12  # of a fan's side, if the projection curves it
_MAX_ARC_VERTICES = 24  # of the outer edge of a fan's slice

# Positions of strips are fractions of the tree's depth.
STRIP_START = 1.03
STRIP_WIDTH = 0.06  # with the gap to the next strip
_STRIP_GAP = 0.12  # as a fraction of STRIP_WIDTH
_MIN_STRIP_QUADS = 720  # half a degree each, so that a circular strip is smooth
_MAX_STRIP_QUADS = 8192  # more than a figure has pixels along a strip


def draw_branches(ax: Axes, geometry: TreeGeometry, coloring: Coloring, is_supported: Bools) -> None:
    """Draw the branches, wider for more descendant cells. A clade of one category gets a tint of its color."""
    data = geometry.data
    tree = data.tree
    n_descendants = tree.sum_below(data.n_cells)
    width = np.clip(20 / np.sqrt(len(tree.leaves)), 0.15, 1) + 1.5 * np.sqrt(n_descendants / n_descendants[0])  # points
    rgba = np.tile(to_rgba(BRANCH_COLOR), (tree.n_nodes, 1))
    color_index = np.zeros(tree.n_nodes, np.int64)  # 0 for BRANCH_COLOR, 1 for missing values, then the categories
    if coloring.codes is not None and data.cells_on == "leaves" and not data.collapsed:
        leaf_rows = tree.row[tree.leaves]
        has_one_category = is_uniform(tree, coloring.codes[leaf_rows])
        first_rows = leaf_rows[tree.first_leaf[has_one_category]]
        rgba[has_one_category] = 1 - _BRANCH_TINT * (1 - coloring.rgba[first_rows])
        color_index[has_one_category] = 2 + coloring.codes[first_rows]
    segments, nodes = geometry.compute_segments()
    is_branch = ~pd.Index(nodes).duplicated()  # a duplicate is a vertical connector
    is_highlighted = is_supported[nodes] & is_branch
    width_level = np.rint(np.log(width[nodes]) * _WIDTH_LEVELS).astype(np.int64)
    width_level += _SUPPORTED_EXTRA_LEVELS * is_highlighted
    is_dashed = np.zeros(len(nodes), bool) if data.is_truncated is None else data.is_truncated[nodes] & is_branch
    # Segments of one style are drawn as one path: thin ones first, supported ones last. No level is near 1000.
    style = (1000 * (2 * is_highlighted + is_dashed) + width_level) * (color_index.max() + 1) + color_index[nodes]
    order = np.argsort(style, kind="stable")
    order = order[find_visible(segments[order])]
    if not len(order):
        return
    vertices, offsets = geometry.project_segments(segments[order])
    path_starts = np.union1d(1 + np.flatnonzero(np.diff(style[order])), np.arange(0, len(order), _SEGMENTS_PER_PATH))
    first_segments = order[path_starts]
    branches = LineCollection(
        np.split(vertices, offsets[path_starts[1:]]),
        colors=np.where(is_highlighted[first_segments, None], to_rgba(SUPPORTED_COLOR), rgba[nodes[first_segments]]),
        linewidths=np.exp(width_level[first_segments] / _WIDTH_LEVELS),
        linestyles=[TRUNCATED_STYLE if dashed else "-" for dashed in is_dashed[first_segments]],
        capstyle="round",
        snap=False,
        zorder=1,
        rasterized=len(order) > _MAX_VECTOR_SEGMENTS,
    )
    ax.add_collection(branches, autolim=False)
    ax.update_datalim([np.nanmin(vertices, axis=0), np.nanmax(vertices, axis=0)])


def draw_cells(ax: Axes, geometry: TreeGeometry, coloring: Coloring, size: float | None) -> None:
    """Draw the cells as dots, and collapsed clades as fans."""
    data = geometry.data
    points = geometry.project(geometry.compute_cell_positions())
    is_collapsed = np.isin(data.cell_nodes, list(data.collapsed))
    if is_collapsed.any():
        _draw_fans(ax, geometry, coloring, is_collapsed)
        points[is_collapsed] = np.nan
        size = size or float(np.clip(8000 / len(data.tree.leaves), 0.5, 16))  # points squared; smaller beside fans
    scatter_cells(ax, points, coloring, size)


def draw_pies(ax: Axes, geometry: TreeGeometry, coloring: Coloring, size: float | None) -> Floats:
    """Draw a pie at each node, with an area of `size` per cell. Return each node's radius in points.

    The limits of `ax` must be final.
    """
    n_cells = geometry.data.n_cells
    position = geometry.project(geometry.position)
    size = size or _compute_pie_cell_size(ax, position[n_cells > 0], n_cells[n_cells > 0])
    squared_radius = np.maximum(n_cells * size, _MIN_PIE_SIZE) / 4
    nodes, spans, rgba = compute_category_fractions(coloring, geometry.data.cell_nodes)
    order = np.argsort(-n_cells[nodes], kind="stable")
    wedges = [
        Path.wedge(90 - 360 * stop, 90 - 360 * start) if stop - start < 1 else Path.unit_circle()
        for start, stop in spans[order]
    ]
    pies = PathCollection(
        wedges,
        squared_radius[nodes[order]],
        offsets=position[nodes[order]],
        offset_transform=ax.transData,
        transform=IdentityTransform(),
        facecolors=rgba[order],
        edgecolors="white",
        linewidths=0.3,
        clip_on=False,
        zorder=2,
    )
    ax.add_collection(pies, autolim=False)
    return np.sqrt(squared_radius)


def _compute_pie_cell_size(ax: Axes, position: Floats, n_cells: Ints) -> float:
    """Compute the largest size per cell at which no two pies overlap, within `_LARGEST_PIE_SIZE_RANGE`."""
    min_size = _LARGEST_PIE_SIZE_RANGE[0]
    max_size = min(_LARGEST_PIE_SIZE_RANGE[1], _TOTAL_PIE_SIZE / len(n_cells))
    if max_size <= min_size:
        return float(min_size / n_cells.max())
    ax.apply_aspect()
    points = ax.transData.transform(position) * _POINTS_PER_INCH / ax.figure.dpi
    first, second = KDTree(points).query_pairs(max_size**0.5, output_type="ndarray").T
    max_diameter_sum = 2 * np.hypot(*(points[first] - points[second]).T)
    # The diameters of each pair, relative to the largest pie's.
    smaller, larger = np.sqrt(np.sort([n_cells[first], n_cells[second]], axis=0) / n_cells.max())
    limits = np.minimum(max_diameter_sum / (smaller + larger), (max_diameter_sum - _MIN_PIE_SIZE**0.5) / larger)
    max_diameter = limits.min(initial=np.inf).clip(0)
    return float(np.clip(max_diameter**2, min_size, max_size) / n_cells.max())


def _draw_fans(ax: Axes, geometry: TreeGeometry, coloring: Coloring, is_collapsed: Bools) -> None:
    """Draw each collapsed clade as a fan that extends to its mean depth, with one slice per category."""
    tree = geometry.data.tree
    position = geometry.position
    roots, spans, rgba = compute_category_fractions(coloring, np.where(is_collapsed, geometry.data.cell_nodes, NULL))
    ray_fractions = np.linspace(0, 1, 2 if geometry.project is np.asarray else _RAY_VERTICES)[:, None]
    polygons = []
    for root, (start, stop) in zip(roots, spans, strict=True):
        leaves = position[root + 1 : root + tree.size[root]]
        leaf_indices = np.linspace(start, stop, min(len(leaves), _MAX_ARC_VERTICES)) * (len(leaves) - 1)
        arc = np.column_stack([np.interp(leaf_indices, np.arange(len(leaves)), axis) for axis in leaves.T])
        first_ray, last_ray = (position[root] + ray_fractions * (end - position[root]) for end in arc[[0, -1]])
        polygons.append(geometry.project(np.r_[first_ray, arc, last_ray[::-1]]))
    ax.add_collection(PolyCollection(polygons, facecolors=rgba, edgecolors=rgba, linewidths=0.3, zorder=2))


def draw_strips(ax: Axes, geometry: TreeGeometry, colorings: Sequence[Coloring]) -> None:
    """Draw a labeled color strip beside the leaves for each of `colorings`."""
    tree = geometry.data.tree
    leaf_rows = tree.row[tree.leaves]
    quads_per_leaf = -(-_MIN_STRIP_QUADS // len(leaf_rows))
    y_edges = np.linspace(-0.5, len(leaf_rows) - 0.5, min(len(leaf_rows) * quads_per_leaf, _MAX_STRIP_QUADS) + 1)
    quad_rows = leaf_rows[np.rint((y_edges[:-1] + y_edges[1:]) / 2).astype(np.int64)]
    x_edges = geometry.depth * (STRIP_START + STRIP_WIDTH * np.arange(len(colorings) + 1))
    is_circular = geometry.layout == "circular"
    for coloring, (left, right) in zip(colorings, pairwise(x_edges), strict=True):
        right -= _STRIP_GAP * (right - left)
        corners = np.c_[np.tile([left, right], len(y_edges)), y_edges.repeat(2)]
        x, y = geometry.project(corners).T.reshape(2, -1, 2)
        ax.pcolormesh(x, y, coloring.rgba[quad_rows, None], rasterized=True)
        label_position = geometry.project(np.array([[(left + right) / 2, -0.5]]))[0]
        ax.annotate(
            escape_mathtext(coloring.name),
            tuple(label_position),
            (0, -3 if is_circular else 3),
            textcoords="offset points",
            rotation=90,
            ha="center",
            va="top" if is_circular else "bottom",
            fontsize="x-small",
        )

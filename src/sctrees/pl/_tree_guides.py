"""The guides of a tree plot: labels, axis limits, the scale bar, and the key for the root and support markers."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.patches import Circle
from matplotlib.transforms import ScaledTranslation
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from sctrees._base.types import Bools, Floats, Ints
from sctrees.pl._figure import MAX_VECTOR_MARKERS, escape_mathtext
from sctrees.pl._labels import draw_separated_labels
from sctrees.pl._tree_geometry import TreeGeometry
from sctrees.pl._tree_marks import BRANCH_COLOR, STRIP_START, STRIP_WIDTH, SUPPORTED_COLOR, TRUNCATED_STYLE

_MAX_LABELS = 50  # by default; more would overlap in a panel of the default size
_MAX_MOVABLE_LABELS = 200  # more cannot be separated, and are written along their branches
_POINTS_PER_BRANCH = 8  # that labels avoid
_MAX_SMALL_FONT_LABELS = 25  # more are drawn in a smaller font
_MAX_UNFILTERED_CLADES = 5  # so few collapsed clades are all labeled, however small
_MAX_DOT_RADIUS = 2.5  # in points
_LABEL_PADDING = 2  # in points, between a marker and its label
_CHARACTER_WIDTH = 0.0125  # as a fraction of the axes' width
_MAX_LABEL_MARGIN = 0.4  # as a fraction of the axes' width, so that the tree keeps most of it
_MAX_MOVABLE_MARGIN = 0.1  # movable labels also use the gaps between clades
_MIN_MARKED_FRACTION = 0.005  # of the leaves; the marker of a smaller clade would hide it
_MAX_NESTED_FRACTION = 0.9  # of its parent's leaves; a larger clade repeats the parent's support
_AXIS_HEIGHT = 0.4  # in inches, with its tick labels and its label


def select_labels(geometry: TreeGeometry, labels: bool | None) -> dict[int, str]:
    """Return the text of each node that is labeled. With `labels=None`, only as many as are legible."""
    if labels is False:
        return {}
    data = geometry.data
    tree = data.tree
    n_cells = data.n_cells
    texts = {}
    if labels or len(tree.leaves) <= _MAX_LABELS:
        is_labeled = (tree.label != "") & ~geometry.is_hidden & (tree.is_leaf | (data.cells_on != "leaves"))
        for node in np.flatnonzero(is_labeled).tolist():
            has_count = data.cells_on == "groups" and n_cells[node] > 0
            texts[node] = f"{tree.label[node]} ({n_cells[node]:,})" if has_count else tree.label[node]
    for root, name in data.collapsed.items():
        is_large = tree.n_leaves[root] * _MAX_LABELS >= len(tree.leaves)
        if labels or len(data.collapsed) <= _MAX_UNFILTERED_CLADES or is_large:
            texts[root] = f"{name} ({n_cells[root]:,})"
    return texts


def draw_labels(
    ax: Axes, geometry: TreeGeometry, texts: dict[int, str], pie_radii: Floats | None, n_strips: int
) -> None:
    """Draw the labels of a rooted layout's tips beyond their markers and strips, and all others where they fit."""
    tree = geometry.data.tree
    padding = _LABEL_PADDING + (np.full(tree.n_nodes, _MAX_DOT_RADIUS) if pie_radii is None else pie_radii)
    fontsize = "x-small" if len(texts) > _MAX_SMALL_FONT_LABELS else "small"
    movable = []
    for node, text in texts.items():
        is_tip = tree.is_leaf[node] or node in geometry.data.collapsed
        point, angle = _compute_label_anchor(geometry, node, n_strips)
        if (is_tip and geometry.is_rooted) or len(texts) > _MAX_MOVABLE_LABELS:
            points_left = abs(angle) > np.pi / 2
            ax.annotate(
                escape_mathtext(text),
                tuple(point),
                (padding[node] * np.cos(angle), padding[node] * np.sin(angle)),
                textcoords="offset points",
                rotation=np.degrees(angle) + 180 * points_left,
                rotation_mode="anchor",
                ha="right" if points_left else "left",
                va="center",
                fontsize=fontsize,
            )
        else:
            movable.append((text, point, padding[node], angle if is_tip else np.pi / 2))
    if movable:
        labels, anchors, radii, directions = zip(*movable, strict=True)
        ends = geometry.branch_start, geometry.position
        obstacles = geometry.project(np.linspace(*ends, _POINTS_PER_BRANCH).reshape(-1, 2))
        draw_separated_labels(
            ax, labels, np.array(anchors), np.array(radii), np.array(directions), obstacles, fontsize=fontsize
        )


def _compute_label_anchor(geometry: TreeGeometry, node: int, n_strips: int) -> tuple[Floats, float]:
    """Compute the plot coordinates of the label of `node`, and the direction of its branch there, in radians."""
    anchor = geometry.position[node]
    start = geometry.branch_start[node]
    if node in geometry.data.collapsed:
        leaves = geometry.position[node + 1 : node + geometry.data.tree.size[node]]
        start = anchor
        anchor = (leaves[len(leaves) // 2] + leaves[(len(leaves) - 1) // 2]) / 2
    if geometry.is_rooted:
        x = geometry.depth * (STRIP_START + STRIP_WIDTH * n_strips) if n_strips else anchor[0]
        anchor = np.array([x, anchor[1]])
        start = anchor - [geometry.depth, 0]
    # The projection may curve the branch, so its direction is a finite difference.
    point, next_point = geometry.project(np.array([anchor, anchor + 0.01 * (anchor - start)]))
    dx, dy = next_point - point
    return point, np.arctan2(dy, dx)


def configure_axes(ax: Axes, geometry: TreeGeometry, texts: dict[int, str], *, scale_bar: bool) -> None:
    """Set the limits, with a margin for the labels `texts`, and show the scale as an axis or a scale bar."""
    padding = 3 if geometry.data.cells_on == "groups" else 1  # in characters
    max_characters = max((len(text) + padding for text in texts.values()), default=0)
    are_movable = not geometry.is_rooted and len(texts) <= _MAX_MOVABLE_LABELS
    margin = min(_CHARACTER_WIDTH * max_characters, _MAX_MOVABLE_MARGIN if are_movable else _MAX_LABEL_MARGIN)
    ax.grid(visible=False)
    if geometry.focus is not None:
        ax.add_patch(Circle((0, 0), 1, fill=False, color=BRANCH_COLOR, linewidth=0.6))
    lower, upper = ax.dataLim.get_points()
    if geometry.layout == "dendrogram":
        n_rows = geometry.n_rows
        max_x = max(upper[0], geometry.depth)
        ax.set(xlim=(-0.02 * max_x, max_x * 1.02 / (1 - margin)), ylim=(1.01 * n_rows - 0.5, -0.01 * n_rows - 0.5))
        ticks = ax.get_xticks()
        ax.set(xticks=ticks[(ticks >= 0) & (ticks <= geometry.depth)], yticks=[], xlabel="Distance from the root")
        ax.spines[["left", "top", "right"]].set_visible(False)
        ax.spines["bottom"].set(bounds=(0, geometry.depth), visible=scale_bar)
        ax.xaxis.set_visible(scale_bar)
        return
    extent = max(upper - lower) or 1.0
    pad_x, pad_y = extent * (0.02 + margin) + np.maximum(extent / 2 - (upper - lower), 0) / 2  # at most 2:1
    ax.set(xlim=(lower[0] - pad_x, upper[0] + pad_x), ylim=(lower[1] - pad_y, upper[1] + pad_y), aspect="equal")
    ax.set_axis_off()
    if scale_bar:
        _draw_scale_bar(ax, geometry, extent)


def _draw_scale_bar(ax: Axes, geometry: TreeGeometry, extent: float) -> None:
    """Draw a bar of up to a fifth of the plot's `extent`, below the plot."""
    if geometry.focus is None:
        bar_length = _round_to_nice_number(extent / 5)
        scale = geometry.data.pendant_scale
        text = f"{bar_length:g}" + (f" ({bar_length / scale:.2g} on leaf branches)" if scale < 1 else "")
    else:
        # Lengths shrink toward the boundary of the disk, so the bar is valid at the center only.
        step = 1e-6 * geometry.depth
        magnification = geometry.project(geometry.focus + np.array([[step, 0]]))[0, 0] / step
        branch_length = _round_to_nice_number(0.4 / magnification)
        bar_length = branch_length * magnification
        text = f"{branch_length:g} at the center"
    bar = AnchoredSizeBar(
        ax.transData,
        bar_length,
        text,
        "upper left",
        frameon=False,
        sep=3,
        bbox_to_anchor=(0.02, 0),
        bbox_transform=ax.transAxes,
        fontproperties=FontProperties(size="small"),
    )
    ax.add_artist(bar).set_clip_on(False)


def _round_to_nice_number(length: float) -> float:
    """Round down to 1, 2 or 5 times a power of ten."""
    power = 10 ** np.floor(np.log10(length))
    return float(max(mantissa for mantissa in (1, 2, 5) if mantissa * power <= length * (1 + 1e-9)) * power)


def _select_marked_branches(geometry: TreeGeometry, is_supported: Bools) -> Ints:
    """Return the supported branches to mark: the longest of each series of nested clades with nearly the same cells."""
    tree = geometry.data.tree
    n_below = tree.n_leaves
    is_large = np.minimum(n_below, n_below[0] - n_below) >= _MIN_MARKED_FRACTION * n_below[0]
    is_repeat = is_supported[tree.parent] & (n_below > _MAX_NESTED_FRACTION * n_below[tree.parent])
    series = np.arange(tree.n_nodes)
    nodes = np.flatnonzero(is_supported & is_large)
    for node in nodes[is_repeat[nodes]]:
        series[node] = series[tree.parent[node]]
    return pd.Series(tree.length[nodes], nodes).groupby(series[nodes]).idxmax().to_numpy(np.int64)


def mark_root_and_support(ax: Axes, geometry: TreeGeometry, is_supported: Bools, threshold: float | None) -> None:
    """Mark the root of an unrooted layout and the main supported branches, with a key below the plot."""
    handles: list[Line2D] = []
    if not geometry.is_rooted:
        x, y = geometry.project(geometry.position[:1]).T
        handles += ax.plot(x, y, "o", ms=4, mfc="white", mec="black", mew=0.8, zorder=3, label="root")
    if threshold is not None and np.isfinite(geometry.data.support).any():
        nodes = _select_marked_branches(geometry, is_supported)
        x, y = geometry.project((geometry.branch_start[nodes] + geometry.position[nodes]) / 2).T
        style: dict[str, Any] = {"color": SUPPORTED_COLOR, "marker": "D", "mew": 0}
        ax.plot(x, y, ls="", ms=min(4, 25 / np.sqrt(len(x) + 1)), rasterized=len(x) > MAX_VECTOR_MARKERS, **style)
        handles.append(Line2D([], [], ms=4, label=f"support ≥ {threshold:g}", **style))
    if np.any(geometry.data.is_truncated):
        handles.append(Line2D([], [], color=BRANCH_COLOR, linestyle=TRUNCATED_STYLE, linewidth=0.8, label="shortened"))
    if handles:
        labels = [str(handle.get_label()) for handle in handles]
        legend = Legend(
            ax,
            handles,
            labels,
            loc="upper right",
            ncols=3,
            columnspacing=1,
            frameon=False,
            fontsize="small",
            handletextpad=0.3,
        )
        below_axis = ScaledTranslation(0, -_AXIS_HEIGHT * (geometry.layout == "dendrogram"), ax.figure.dpi_scale_trans)
        legend.set_bbox_to_anchor((1, 0), ax.transAxes + below_axis)
        ax.add_artist(legend).set_clip_on(False)

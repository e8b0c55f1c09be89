"""Labels that avoid one another, and the cells."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.collections import LineCollection
from matplotlib.text import Annotation
from matplotlib.transforms import IdentityTransform

from sctrees._base.types import Floats
from sctrees.pl._figure import escape_mathtext

LABEL_BBOX = {"boxstyle": "round,pad=0.12", "color": "white", "alpha": 0.75, "linewidth": 0}

_N_DIRECTIONS = 16
_GAPS = np.array([0, 0.5, 1, 2, 3, 4.5, 6, 9])  # between a label and its marker, in line heights
_MIN_LEADER_GAP = 1  # a label that is further away gets a leader line
_MAX_OBSTACLES = 2000  # points; an even sample stands for more
# The cost of a position, relative to a gap of one line height.
_OVERLAP_COST = 100  # per other label that it overlaps, or for leaving the axes
_OCCLUSION_COST = 1.2  # per square root of the number of points that it hides
_DIRECTION_COST = 0.3  # per radian from the preferred direction


def draw_separated_labels(
    ax: Axes,
    texts: Sequence[str],
    anchors: Floats,
    radii: Floats | float = 0.0,
    directions: Floats | float = np.pi / 2,
    obstacles: Floats | None = None,
    **style: Any,
) -> list[Annotation]:
    """Write `texts` near `anchors` (n, 2), so that they overlap no other text of `ax` and hide few `obstacles` (m, 2).

    Points are in data coordinates. Each label keeps `radii` points from its anchor, and prefers the angle `directions`.
    Earlier labels have priority. The positions are chosen whenever the figure is drawn, so they suit its final size.
    """
    style = {"fontsize": "small", "bbox": LABEL_BBOX, "ha": "center", "va": "center", "in_layout": False, **style}
    labels = [
        ax.annotate(escape_mathtext(text), tuple(anchor), (0, 0), textcoords="offset points", zorder=4, **style)
        for text, anchor in zip(texts, anchors, strict=True)
    ]
    obstacles = np.zeros((0, 2)) if obstacles is None else obstacles[:: 1 + len(obstacles) // _MAX_OBSTACLES]
    if labels:
        radii, directions, _ = np.broadcast_arrays(radii, directions, anchors[:, 0])
        ax.add_artist(_LabelLayout(ax, labels, radii, directions, obstacles))
    return labels


class _LabelLayout(Artist):
    """Moves `labels` just before they are drawn, each to the best of a fixed set of offsets, and draws leader lines."""

    zorder = 3.5

    def __init__(
        self, ax: Axes, labels: list[Annotation], radii: Floats, directions: Floats, obstacles: Floats
    ) -> None:
        super().__init__()
        self.set_in_layout(False)
        self._ax = ax
        self._labels = labels
        self._radii = radii
        self._directions = directions
        self._obstacles = obstacles

    def draw(self, renderer: RendererBase) -> None:
        """Position the labels. All coordinates are in pixels; a box is its center and its half size."""
        ax = self._ax
        pixels_per_point = np.asarray(renderer.points_to_pixels(1.0)).item()
        anchors = ax.transData.transform([label.xy for label in self._labels])
        obstacles = ax.transData.transform(self._obstacles)
        radii = self._radii * pixels_per_point
        fixed = [text.get_window_extent(renderer) for text in ax.texts if text not in self._labels]
        boxes = [(box.get_points().mean(axis=0), np.array(box.size) / 2) for box in fixed]
        boxes += [(anchor, np.full(2, 0.7 * radius)) for anchor, radius in zip(anchors, radii, strict=True) if radius]
        gap, turn = (grid.ravel() for grid in np.meshgrid(_GAPS, np.arange(_N_DIRECTIONS) * 2 * np.pi / _N_DIRECTIONS))
        base_cost = gap + _DIRECTION_COST * np.minimum(turn, 2 * np.pi - turn)
        leaders = []
        for label, anchor, radius, direction in zip(self._labels, anchors, radii, self._directions, strict=True):
            half_size = np.array(label.get_window_extent(renderer).size) / 2 + pixels_per_point
            unit = np.c_[np.cos(direction + turn), np.sin(direction + turn)]
            contacts = anchor + unit * (radius + 2 * half_size[1] * gap)[:, None]
            centers = contacts + half_size * np.clip(2 * unit, -1, 1)
            n_overlaps = ((centers - half_size < ax.bbox.min) | (centers + half_size > ax.bbox.max)).any(axis=1) / 2
            if boxes:
                other_centers, other_sizes = np.array(boxes).transpose(1, 0, 2)
                n_overlaps += (
                    (np.abs(centers[:, None] - other_centers) < half_size + other_sizes).all(axis=2).sum(axis=1)
                )
            n_hidden = (np.abs(centers[:, None] - obstacles) < half_size).all(axis=2).sum(axis=1)
            best = np.argmin(base_cost + _OVERLAP_COST * n_overlaps + _OCCLUSION_COST * np.sqrt(n_hidden))
            label.xyann = tuple((centers[best] - anchor) / pixels_per_point)
            boxes.append((centers[best], half_size))
            if gap[best] >= _MIN_LEADER_GAP:
                leaders.append([anchor + unit[best] * radius, contacts[best]])
        lines = LineCollection(leaders, colors="#333333", linewidths=0.5, transform=IdentityTransform())
        lines.set_figure(ax.figure)
        lines.draw(renderer)

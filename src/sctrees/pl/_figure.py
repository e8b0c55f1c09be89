"""Create, style and show figures, in the same way for every plot."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from sctrees._base.errors import InputError
from sctrees._base.types import Floats, Ints

MAX_PANELS = 48  # a larger grid is illegible and slow to lay out
MAX_VECTOR_MARKERS = 5000  # more are rasterized, to keep vector files small
_MAX_LEGEND_ENTRIES = 24  # fill two columns
_LEGEND_ROWS = 13  # fit beside a small panel
_MAX_UNCULLED_MARKS = 50_000  # so many are drawn quickly without culling
_CULLING_RESOLUTION = 1500  # pixels per side: 5 inches at 300 dpi


def get_or_create_axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    """Return `ax`, or the axes of a new figure of `size` inches."""
    return ax if ax is not None else plt.subplots(figsize=size, layout="constrained")[1]


def create_grid(
    n_panels: int, ncols: int, size: tuple[float, float], extra: tuple[float, float] = (0, 0)
) -> list[Axes]:
    """Create a figure with a grid of panels of `size` inches, and `extra` inches for shared elements."""
    nrows = -(-n_panels // ncols)
    ncols = min(ncols, n_panels)
    figure = plt.figure(figsize=(size[0] * ncols + extra[0], size[1] * nrows + extra[1]), layout="constrained")
    return [figure.add_subplot(nrows, ncols, index + 1) for index in range(n_panels)]


def create_panels(n_panels: int, ncols: int, size: tuple[float, float], ax: Axes | None) -> list[Axes]:
    """Create a grid with one inch for a legend. A single panel is `ax`, or else larger than `size`."""
    if n_panels == 1:
        return [get_or_create_axes(ax, (size[0] + 2, size[1] + 0.9))]
    return create_grid(n_panels, ncols, size, (1, 0))


def draw_side_legend(ax: Axes, entries: list[tuple[str, Line2D]]) -> None:
    """Draw a legend of (label, handle) `entries` to the upper right of `ax`."""
    if (n_omitted := len(entries) - _MAX_LEGEND_ENTRIES) > 0:
        entries = [*entries[:_MAX_LEGEND_ENTRIES], (f"and {n_omitted} more", Line2D([], [], ls=""))]
    if entries:
        handles = [handle for _, handle in entries]
        labels = [escape_mathtext(label) for label, _ in entries]
        position: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        ncols = 1 + len(entries) // _LEGEND_ROWS
        ax.legend(handles, labels, ncols=ncols, frameon=False, fontsize="small", labelspacing=0.3, **position)


def resolve_titles(title: str | Sequence[str] | None, defaults: Sequence[str]) -> list[str]:
    """Return each panel's title, for `Axes.set_title`: from the argument `title`, or else its default."""
    titles = list(defaults) if title is None else [title] if isinstance(title, str) else list(title)
    if len(titles) != len(defaults):
        raise InputError(f"`title` must have one entry for each of the {len(defaults)} panels, not {len(titles)}.")
    return [escape_mathtext(text) for text in titles]


def style_axes(ax: Axes, *, left: bool = True) -> None:
    """Hide all spines but the bottom one and, if `left`, the left one. Hide the grid that scanpy's style draws."""
    ax.spines[["top", "right"] if left else ["top", "right", "left"]].set_visible(False)
    ax.grid(visible=False)


def show_or_return[T](result: T, show: bool | None, ax: object = None) -> T | None:
    """Show the figure and return None, or return `result`. By default, show it unless the caller passed an `ax`."""
    if ax is None if show is None else show:
        plt.show()
        return None
    return result


def find_visible(marks: Floats) -> Ints:
    """Find the indices of the points (n, 2) or segments (n, 2, 2) that no later one covers at print resolution.

    Up to `_MAX_UNCULLED_MARKS`, return all indices.
    """
    if len(marks) <= _MAX_UNCULLED_MARKS:
        return np.arange(len(marks))
    points = marks.reshape(-1, 2)
    extent = np.maximum(np.ptp(points, axis=0), 1e-300)
    pixels = ((marks - points.min(axis=0)) * (_CULLING_RESOLUTION - 1) / extent).astype(np.int64)
    pixels = pixels.reshape(len(marks), -1)
    keys = pixels @ _CULLING_RESOLUTION ** np.arange(pixels.shape[1])
    return np.flatnonzero(~pd.Index(keys).duplicated("last"))


def escape_mathtext(text: object) -> str:
    """Escape dollar signs, so that matplotlib does not parse `text` as mathtext."""
    return str(text).replace("$", r"\$")

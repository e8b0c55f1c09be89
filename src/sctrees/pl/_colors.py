"""Color cells by an `obs` column or a gene, with a legend or a colorbar beside the plot."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize, to_rgba_array
from matplotlib.legend import Legend
from matplotlib.legend_handler import HandlerTuple
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy.spatial.distance import cdist

from sctrees._adata.inputs.colors import (
    DEFAULT_COLOR,
    MISSING_COLOR,
    Palette,
    get_category_colors,
    is_categorical,
    resolve_palette,
)
from sctrees._adata.inputs.plot_values import GeneSource
from sctrees._adata.inputs.selection import find_indices
from sctrees._adata.inputs.validation import require_choice
from sctrees._base.errors import InputError
from sctrees._base.types import NULL, Floats, Ints
from sctrees.pl._figure import MAX_VECTOR_MARKERS, escape_mathtext, find_visible
from sctrees.pl._labels import draw_separated_labels

type ColorLimit = float | str | None
"""A value, or a percentile such as `"p99"`."""

_DEFAULT_COUNT_PERCENTILE = 99  # of a gene's nonzero normalized counts, so that one cell does not set the scale
_MAX_LEGEND_ROWS = 24  # fit beside a small panel
_MAX_LEGEND_CATEGORIES = 2 * _MAX_LEGEND_ROWS - 1  # two columns, with one entry that counts the other categories
_MAX_COMBINED_LEGEND_ROWS = 38  # fit beside a tree
_DENSITY_SAMPLE_SIZE = 200  # cells of a category, among which its label is anchored
_LABEL_MARGIN = 0.03  # added to the axes for labels on the data, as a fraction of their range
_LABEL_BRIGHTNESS = 0.35  # the maximum for text, which is then legible on white
_GRADIENT_STEPS = 12  # patches that represent a colormap in a legend
_LEGEND_STYLE: dict[str, Any] = {
    "loc": "center left",
    "bbox_to_anchor": (1, 0.5),
    "frameon": False,
    "fontsize": "small",
    "labelspacing": 0.3,
}
# In points squared. The total is constant, so that the overplotting is similar for any number of cells.
_TOTAL_MARKER_SIZE = 16000
_MARKER_SIZE_RANGE = (0.5, 24)


@dataclass(frozen=True)
class Coloring:
    """A color for each cell, and the mapping from values to colors."""

    rgba: Floats  # (n_obs, 4)
    order: Ints  # the drawing order: missing values first, high values last
    name: str | None = None
    codes: Ints | None = None  # each cell's category, or NULL
    legend: dict[str, str] | None = None  # the color of each legend entry
    scale: ScalarMappable | None = None  # for numeric values
    values: Floats | None = None  # the numeric values, with NaN for missing ones
    unit: str = ""  # of the values, if they were transformed
    categories: Sequence[str] = ()  # the names of the `codes`

    @property
    def title(self) -> str:
        """The name, with its unit."""
        return f"{self.name} ({self.unit})" if self.unit else str(self.name)

    def draw_legend(self, ax: Axes, legend_loc: str | None = "right margin", points: Floats | None = None) -> None:
        """Draw the colorbar or the legend. `legend_loc="on data"` needs the cells' `points` (n_obs, 2) in `ax`."""
        title = escape_mathtext(self.title)
        if self.scale is not None:
            colorbar = ax.figure.colorbar(self.scale, ax=ax, label=title, shrink=0.4, aspect=15, pad=0.02)
            colorbar.ax.spines["outline"].set_visible(False)
        elif legend_loc == "on data" and points is not None:
            self._label_categories(ax, points)
        elif self.legend and legend_loc not in (None, "none"):
            ax.legend(
                [Line2D([], [], color=color, marker="o", linestyle="") for color in self.legend.values()],
                [escape_mathtext(label) for label in self.legend],
                title=title,
                ncols=1 + (len(self.legend) > _MAX_LEGEND_ROWS),
                alignment="left",
                handletextpad=0.1,
                **_get_legend_style(legend_loc),
            )

    def _label_categories(self, ax: Axes, points: Floats) -> None:
        """Name each category of the legend beside the cell where it is densest, the largest first."""
        if self.codes is None:
            return
        is_drawn = np.isfinite(points).all(axis=1)
        codes = pd.Series(self.codes[is_drawn & (self.codes != NULL)]).value_counts().index
        codes = codes[[self.categories[code] in (self.legend or ()) for code in codes]]
        rows = [_find_densest_cell(np.flatnonzero(is_drawn & (self.codes == code)), points) for code in codes]
        outward = np.arctan2(*(points[rows] - np.median(points[is_drawn], axis=0)).T[::-1])
        texts = [self.categories[code] for code in codes]
        for set_limits, (low, high) in ((ax.set_xlim, ax.get_xlim()), (ax.set_ylim, ax.get_ylim())):
            set_limits(low - _LABEL_MARGIN * (high - low), high + _LABEL_MARGIN * (high - low))
        labels = draw_separated_labels(ax, texts, points[rows], 0, outward, points[is_drawn], fontweight="bold")
        for label, rgb in zip(labels, self.rgba[rows, :3], strict=True):
            label.set_color(rgb * _LABEL_BRIGHTNESS / max(rgb.mean(), _LABEL_BRIGHTNESS))


def _find_densest_cell(rows: Ints, points: Floats) -> int:
    """Return the one of a sample of `rows` whose nearest third of that sample is closest."""
    rows = rows[:: 1 + len(rows) // _DENSITY_SAMPLE_SIZE]
    return int(rows[np.quantile(cdist(points[rows], points[rows]), 1 / 3, axis=1).argmin()])


def validate_legend_loc(legend_loc: str | None) -> None:
    """Raise unless `legend_loc` is one of scanpy's locations."""
    if legend_loc is not None:
        require_choice(legend_loc, "legend_loc", ["right margin", "on data", "none", *Legend.codes])


def _get_legend_style(legend_loc: str | None) -> dict[str, Any]:
    return _LEGEND_STYLE | ({"loc": legend_loc, "bbox_to_anchor": None} if legend_loc in Legend.codes else {})


def draw_combined_legend(ax: Axes, colorings: Sequence[Coloring], legend_loc: str | None = "right margin") -> None:
    """Draw one legend with a section for each of `colorings`. A colormap is shown as a small gradient."""
    if legend_loc in (None, "none"):
        return
    entries: list[tuple[Any, str]] = []
    heading_indices = []
    for coloring in {coloring.name: coloring for coloring in colorings if coloring.name is not None}.values():
        heading_indices.append(len(entries))
        entries.append((Patch(color="none"), coloring.title))
        if coloring.scale is None:
            entries += [(Patch(color=color), label) for label, color in (coloring.legend or {}).items()]
        else:
            colors = coloring.scale.cmap(np.linspace(0, 1, _GRADIENT_STEPS))
            vmin, vmax = coloring.scale.get_clim()
            entries.append((tuple(Patch(color=color, linewidth=0.3) for color in colors), f"{vmin:.3g} to {vmax:.3g}"))
    legend = ax.legend(
        [handle for handle, _ in entries],
        [escape_mathtext(label) for _, label in entries],
        handler_map={tuple: HandlerTuple(None, pad=0)},
        ncols=1 + len(entries) // _MAX_COMBINED_LEGEND_ROWS,
        handlelength=1.6,
        **_get_legend_style(legend_loc),
    )
    for index in heading_indices:
        legend.get_texts()[index].set_fontweight("bold")


def compute_category_fractions(coloring: Coloring, groups: Ints) -> tuple[Ints, Floats, Floats]:
    """Divide each group of cells into slices: one per category, or one in the color of the mean numeric value.

    `groups` (n_obs,) is `NULL` for cells to exclude. Return each slice's group, its span (n_slices, 2) within
    [0, 1], and its color.
    """
    rows = np.flatnonzero(groups >= 0)
    codes = np.zeros(len(rows), np.int64) if coloring.codes is None else coloring.codes[rows] + 1
    slice_keys = groups[rows] * (codes.max(initial=0) + 1) + codes
    _, first_indices, slice_sizes = np.unique(slice_keys, return_index=True, return_counts=True)
    slice_groups = groups[rows[first_indices]]
    group_sizes = np.bincount(groups[rows])
    stops = np.cumsum(slice_sizes) - (np.cumsum(group_sizes) - group_sizes)[slice_groups]
    if coloring.scale is None:
        rgba = coloring.rgba[rows[first_indices]]
    else:
        rgba = coloring.scale.to_rgba(pd.Series(coloring.values).groupby(groups).mean()[slice_groups].to_numpy())
    return slice_groups, np.c_[stops - slice_sizes, stops] / group_sizes[slice_groups, None], rgba


def build_coloring(
    adata: AnnData,
    color: str | None,
    *,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    palette: Palette = None,
    groups: str | Sequence[str] | None = None,
    cmap: str = "viridis",
    vmin: ColorLimit = None,
    vmax: ColorLimit = None,
    used_colors: Collection[str] = (),
    argument: str = "color",
) -> Coloring:
    """Build the colors for the `color` argument of a plot. Missing values, and categories outside `groups`, are gray.

    The default palette avoids `used_colors`, those of other columns in the same panel.
    """
    if color is None:
        return Coloring(np.tile(to_rgba_array(DEFAULT_COLOR), (adata.n_obs, 1)), np.arange(adata.n_obs))
    values, is_normalized = GeneSource(layer, use_raw, gene_symbols).read_column(adata, color, argument)
    if is_categorical(values):
        column = pd.Categorical(values)
        categories = [str(category) for category in column.categories]
        colors = resolve_palette(palette, categories, get_category_colors(adata, color, len(categories), used_colors))
        return _build_categorical_coloring(color, column.codes.astype(np.int64), categories, colors, groups)
    numbers = np.ma.masked_invalid(values.to_numpy(float, na_value=np.nan))
    if is_normalized and vmax is None and numbers.any():
        vmax = float(np.percentile(numbers[numbers > 0].compressed(), _DEFAULT_COUNT_PERCENTILE))
    norm = Normalize(
        _resolve_limit(vmin, "vmin", numbers.compressed()), _resolve_limit(vmax, "vmax", numbers.compressed())
    )
    norm.autoscale_None(numbers if numbers.count() else [0, 1])
    scale = ScalarMappable(norm, colormaps[cmap].with_extremes(bad=MISSING_COLOR))
    order = np.argsort(numbers.filled(-np.inf), kind="stable")
    unit = "log normalized" if is_normalized else ""
    return Coloring(scale.to_rgba(numbers), order, color, scale=scale, values=numbers.filled(np.nan), unit=unit)


def _resolve_limit(limit: ColorLimit, argument: str, values: Floats) -> float | None:
    if not isinstance(limit, str):
        return limit
    if not re.fullmatch(r"p(100|\d{1,2}(\.\d+)?)", limit):
        raise InputError(f"`{argument}` must be a number or a percentile such as 'p99', not {limit!r}.")
    return float(np.percentile(values, float(limit[1:]))) if len(values) else None


def _build_categorical_coloring(
    name: str, codes: Ints, categories: list[str], palette: list[str], groups: str | Sequence[str] | None
) -> Coloring:
    """Build the colors of categories, with a legend of the largest ones."""
    if groups is not None:
        selected = [str(group) for group in np.atleast_1d(groups)]
        is_selected = np.isin(codes, find_indices(pd.Index(categories), selected, "groups", f"adata.obs[{name!r}]"))
        codes = np.where(is_selected, codes, NULL)
    category_sizes = np.bincount(codes[codes >= 0], minlength=len(palette))
    n_nonempty = np.count_nonzero(category_sizes)
    listed = np.sort(np.argsort(-category_sizes, kind="stable")[: min(_MAX_LEGEND_CATEGORIES, n_nonempty)])
    legend = {categories[code]: palette[code] for code in listed}
    if n_unlisted := n_nonempty - len(listed):
        legend[f"and {n_unlisted} smaller"] = "none"
    if (codes < 0).any():
        label = "missing" if groups is None else "other"
        legend[f"({label})" if label in legend else label] = MISSING_COLOR
    rgba = to_rgba_array([*palette, MISSING_COLOR])[codes]
    return Coloring(rgba, np.argsort(codes >= 0, kind="stable"), name, codes, legend, categories=categories)


def scatter_cells(ax: Axes, points: Floats, coloring: Coloring, size: float | None = None) -> None:
    """Draw the cells whose `points` (n_obs, 2) are finite. The default `size` decreases with their number."""
    order = coloring.order[np.isfinite(points[coloring.order]).all(axis=1)]
    order = order[find_visible(points[order])]
    if size is None:
        size = float(np.clip(_TOTAL_MARKER_SIZE / max(len(order), 1), *_MARKER_SIZE_RANGE))
    x, y = points[order].T
    rasterized = len(order) > MAX_VECTOR_MARKERS
    ax.scatter(x, y, c=coloring.rgba[order], s=size, linewidths=0, zorder=2, rasterized=rasterized)

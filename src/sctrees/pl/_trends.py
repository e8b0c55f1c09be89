"""`pl.trends`."""

from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.legend import Legend
from matplotlib.lines import Line2D

from sctrees._adata.inputs.colors import MISSING_COLOR, Palette, get_category_colors, get_color_mapping, resolve_palette
from sctrees._adata.inputs.matrices import read_dense
from sctrees._adata.inputs.selection import find_indices
from sctrees._adata.inputs.validation import format_names, require_integer
from sctrees._adata.methods.trends import FeatureSource, Genes, Trends, read_trends
from sctrees._adata.series_arguments import accept_series
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.types import Floats
from sctrees._methods.trends.smoothing import compute_value_range
from sctrees._methods.trends.splines import BAND_HALF_WIDTH, DEFAULT_DF, SplineSmoother
from sctrees.pl._colors import validate_legend_loc
from sctrees.pl._figure import (
    MAX_PANELS,
    create_panels,
    draw_side_legend,
    escape_mathtext,
    get_or_create_axes,
    resolve_titles,
    show_or_return,
    style_axes,
)
from sctrees.pl._labels import draw_separated_labels

_MAX_POINTS = 5000  # cells per panel; more would only overplot
_LINE_STYLES: list[Any] = ["-", "--", ":", "-.", (0, (6, 1, 1, 1, 1, 1))]


@accept_series("pseudotime", "branch", "groupby")
@fill_shared_docs
def trends(
    adata: AnnData,
    genes: Genes = None,
    pseudotime: str | None = None,
    branch: str | None = "auto",
    *,
    key: str | None = None,
    groupby: str | None = None,
    overlay: bool = False,
    spread: bool | None = None,
    bands: bool = False,
    cells: bool = False,
    palette: Palette = None,
    groups: str | Sequence[str] | None = None,
    legend_loc: str | None = "right margin",
    title: str | Sequence[str] | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    n_bins: int = 150,
    bandwidth: float | None = None,
    ncols: int = 4,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | list[Axes] | None:
    """Draw the mean of features along each path of a trajectory, one panel a feature.

    Parameters
    ----------
    {adata}
    {trend_inputs}
    key
        A result of STS, Wishbone or Bonsai, with a curve for the path to each fate. By default the one that
        `pseudotime` belongs to, the only one stored, or else `"wishbone"`.
    groupby
        A column of `obs`, such as the replicate. Each group gets a color, and each path a style of line.
    overlay
        Draw all features in one panel, each scaled from 0 to 1. Several features on one `ax` are drawn so.
    spread
        Shade one standard deviation of the cells on each side; by default, unless curves overlap in a panel.
    bands
        Draw the splines of :func:`sctrees.tl.test_trends` instead, with pointwise 95% confidence bands.
    cells
        Draw the cells too, at most 5,000 of them.
    {category_style}
    {title}
    {trend_smoothing}
    use_raw, gene_symbols
        Whether to read `raw`, and the column of `var` that holds the names of the genes, as in scanpy.
    ncols
        The number of panels in a row.
    {ax}
    {show}

    Returns
    -------
    The axes, or a list of them for several panels, unless the figure is shown.

    Examples
    --------
    >>> adata = sct.datasets.bifurcation()
    >>> sct.tl.wishbone(adata, {"early": True})
    >>> axes = sct.pl.trends(adata, ["marker0", "marker1"], bands=True, show=False)
    """
    require_integer(ncols, "ncols")
    validate_legend_loc(legend_loc)
    source = FeatureSource(layer, use_raw, gene_symbols)
    result = read_trends(
        adata, genes, pseudotime, branch, key=key, groupby=groupby, source=source, n_bins=n_bins, bandwidth=bandwidth
    )
    names = result.features
    branches = list(dict.fromkeys(name for curves in result.curves.values() for name in curves))
    overlay = overlay or (ax is not None and len(names) > 1)
    if overlay and (groupby or cells):
        raise InputError(
            "`groupby` and `cells` cannot be combined with `overlay`, or with several features on one `ax`."
        )
    if len(names) > MAX_PANELS:
        raise InputError(
            f"At most {MAX_PANELS} features can be drawn, but `genes` selects {len(names):,}. Use `pl.trend_heatmap`."
        )
    by_branch = not overlay and groupby is None
    keys = names if overlay else branches if by_branch else list(result.curves)
    color = _get_colors(adata, None if overlay else groupby or result.paths.column, keys, palette, groups)
    line_style: dict[str, Any] = {
        name: "-" if by_branch else _LINE_STYLES[i % len(_LINE_STYLES)] for i, name in enumerate(branches)
    }
    if spread is None:
        spread = bands or (by_branch and (not result.is_by_path or len(branches) == 1))
    lines = [_build_line(result, group, name, bands) for group, curves in result.curves.items() for name in curves]
    minimum, span = compute_value_range(result.curves["all"].values()) if overlay else (0, 1)
    titles = resolve_titles(title, [""] * (1 if overlay else len(names)))

    panels = [get_or_create_axes(ax, (7, 3.6))] if overlay else create_panels(len(names), ncols, (3.1, 2.3), ax)
    for index, panel in enumerate(panels):
        peaks: dict[str, tuple[float, float]] = {}
        for line, feature in product(lines, range(len(names)) if overlay else [index]):
            label = names[feature] if overlay else line.branch if by_branch else line.group
            mean = ((line.mean - minimum) / span)[:, feature]
            style: dict[str, Any] = {"color": color.get(label, MISSING_COLOR), "zorder": 1.5 + (label in color)}
            panel.plot(line.time, mean, ls=line_style[line.branch], marker="." if len(mean) == 1 else "", **style)
            if spread:
                width = (line.half_width / span)[:, feature]
                panel.fill_between(line.time, mean - width, mean + width, alpha=0.18, linewidth=0, **style)
            if label in color:
                peak = np.nanargmax(mean) if overlay else -1
                peaks[label] = line.time[peak], mean[peak]
        if cells:
            _draw_cells(panel, result, index, color if by_branch else {})
        ylabel = "Scaled mean" if overlay else escape_mathtext(names[index])
        panel.set(xlabel=escape_mathtext(result.paths.pseudotime), ylabel=ylabel, title=titles[index])
        style_axes(panel)
        if legend_loc == "on data":
            for text, label in zip(
                draw_separated_labels(panel, list(peaks), np.array([*peaks.values()])), peaks, strict=True
            ):
                text.set_color(color[label])

    is_color_named = (len(keys) > 1 or overlay) and legend_loc != "on data"
    entries = [(label, Line2D([], [], color=value)) for label, value in color.items() if is_color_named]
    if not by_branch and len(branches) > 1:
        entries += [(name, Line2D([], [], color="#333333", linestyle=line_style[name])) for name in branches]
    _draw_legend(panels[min(ncols, len(panels)) - 1], entries, legend_loc)
    return show_or_return(panels[0] if len(panels) == 1 else panels, show, ax)


class _Line(NamedTuple):
    """One curve of every feature."""

    group: str
    branch: str
    time: Floats
    mean: Floats  # (n_times, n_features)
    half_width: Floats  # of the shading


def _build_line(result: Trends, group: str, branch: str, bands: bool) -> _Line:
    curves = result.curves[group][branch]
    if not bands or len(curves.time) == 1:
        return _Line(group, branch, curves.time, curves.mean, curves.sd)
    weights = result.compute_weights(group, branch)
    rows = np.flatnonzero(weights)
    smoother = SplineSmoother.from_cells(result.paths.time[result.cells[rows]], weights[rows], DEFAULT_DF)
    mean, error, _ = smoother.fit_curves(result.values[rows])
    return _Line(group, branch, smoother.grid, mean, BAND_HALF_WIDTH * error)


def _get_colors(
    adata: AnnData, column: str | None, names: list[str], palette: Palette, groups: str | Sequence[str] | None
) -> dict[str, str]:
    """Return the color of each of `names` that `groups` selects. They are categories of `column`, if there is one."""
    if column is None:
        defaults = get_category_colors(adata, "", len(names))
    else:
        defaults = list(map(get_color_mapping(adata, column).__getitem__, names))
    colors = dict(zip(names, resolve_palette(palette, names, defaults), strict=True))
    if groups is None:
        return colors
    selected = find_indices(pd.Index(names), groups, "groups", f"the curves ({format_names(names)})")
    return {names[index]: colors[names[index]] for index in selected}


def _draw_cells(ax: Axes, result: Trends, feature: int, color: dict[str, str]) -> None:
    sample = np.random.default_rng(0).permutation(len(result.cells))[:_MAX_POINTS]
    rows = result.cells[sample]
    values = read_dense(result.values, "a feature", np.array([feature]))[sample, 0]
    colors = to_rgba_array([color.get(name, MISSING_COLOR) for name in result.paths.names], alpha=0.35)
    size = float(np.clip(4000 / len(sample), 2, 16))
    ax.scatter(result.paths.time[rows], values, size, colors[result.paths.branch[rows]], linewidths=0)


def _draw_legend(ax: Axes, entries: list[tuple[str, Line2D]], legend_loc: str | None) -> None:
    if legend_loc not in (None, "none"):
        draw_side_legend(ax, entries)
    if legend_loc in Legend.codes and (legend := ax.get_legend()):
        legend.set_bbox_to_anchor(None)
        legend.set_loc(Legend.codes[legend_loc])

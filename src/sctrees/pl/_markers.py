"""`pl.markers`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from sctrees._adata.inputs.colors import DEFAULT_COLOR, Palette, get_color_mapping, resolve_palette
from sctrees._adata.inputs.plot_values import GeneSource
from sctrees._adata.inputs.validation import require_integer
from sctrees._adata.methods.markers import read_markers
from sctrees._adata.storage.results import read_entry
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees.pl._figure import (
    MAX_PANELS,
    escape_mathtext,
    get_or_create_axes,
    resolve_titles,
    show_or_return,
    style_axes,
)

# Dimensions in inches. Those that contain text are for a 10-point font.
_PANEL_WIDTH = 1.7
_ROW_HEIGHT = 0.18
_SCORE_WIDTH = 0.7
_VERTICAL_MARGIN = 0.35  # for a title, or for tick labels
_AXIS_LABEL_HEIGHT = 0.25
_POINTS_PER_INCH = 72


@fill_shared_docs
def markers(
    adata: AnnData,
    group: str | Sequence[str] | None = None,
    *,
    n_genes: int = 8,
    key: str = "markers",
    gene_symbols: str | None = None,
    palette: Palette = None,
    title: str | Sequence[str] | None = None,
    ncols: int = 4,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | list[Axes] | None:
    """Draw the best markers from :func:`sctrees.tl.markers`: their fold change with two standard errors.

    Beside each gene are the percentages of cells with counts, in the group and in the reference. Each group gets a
    panel. A single group shows its last genes too, which are higher in the reference.

    Parameters
    ----------
    {adata}
    group
        One or more of the groups; by default all.
    n_genes
        The number of genes to show for each group.
    {key}
    gene_symbols
        The column of `var` whose names to show.
    palette
        The colors of the groups, as in :func:`sctrees.pl.tree`.
    {title}
    ncols
        The number of panels in a row.
    ax
        The axes to draw a single group on; by default, a new figure.
    {show}

    Returns
    -------
    The axes, or a list of them for several groups, unless the figure is shown.

    Examples
    --------
    >>> adata = sct.tl.markers(sct.datasets.counts_on_tree(200), "clade", key="truth", copy=True)
    >>> panels = sct.pl.markers(adata, n_genes=5, show=False)
    """
    tables = {str(name): table for name, table in read_markers(adata, key, group).groupby("group", observed=True)}
    require_integer(n_genes, "n_genes")
    require_integer(ncols, "ncols")
    if len(tables) > (max_panels := MAX_PANELS if ax is None else 1):
        raise InputError(
            f"There are {len(tables)} groups, but at most {max_panels} can be drawn. Choose with `group=`."
        )
    params = read_entry(adata, key)["params"]
    titles = resolve_titles(title, list(tables))
    defaults = get_color_mapping(adata, column) if (column := params.get("groupby")) in adata.obs else {}
    colors = resolve_palette(palette, list(tables), [defaults.get(name, DEFAULT_COLOR) for name in tables])
    is_single = len(tables) == 1
    for name, table in tables.items():
        rank = np.arange(len(table))
        shown = table[(rank < n_genes) | (is_single & (rank[::-1] < n_genes))]
        tables[name] = shown.assign(gene=GeneSource(gene_symbols=gene_symbols).get_symbols(adata, list(shown["gene"])))
    reference = "the rest" if params["reference"] == "rest" else params["reference"]
    is_fold_change = all("log2_fold_change" in t and t["log2_fold_change"].notna().all() for t in tables.values())
    axis_label = escape_mathtext(f"{'log₂ fold change' if is_fold_change else 'Difference'} from {reference}")
    if is_single:
        panels = [get_or_create_axes(ax, (3.6, 1.1 + 0.38 * n_genes))]
        panels[0].set_xlabel(axis_label)
    else:
        genes = [str(gene) for table in tables.values() for gene in table["gene"]]
        panels = _create_panels(len(tables), ncols, n_genes, genes)
        panels[0].figure.supxlabel(axis_label, y=0.002, fontsize="medium")
    for panel, table, color, text in zip(panels, tables.values(), colors, titles, strict=True):
        _draw_markers(panel, table, np.log(2) if is_fold_change else 1, color)
        panel.set_title(text, fontsize="medium", y=1)
    return show_or_return(panels[0] if is_single else panels, show, ax)


def _create_panels(n_panels: int, ncols: int, n_genes: int, genes: list[str]) -> list[Axes]:
    """Create a grid of axes with explicit margins. A layout engine would spend seconds measuring the labels."""
    nrows = -(-n_panels // ncols)
    ncols = min(ncols, n_panels)
    font = FontProperties(size="small", style="italic")
    font_scale = plt.rcParams["font.size"] / 10
    label_width = max(text_to_path.get_text_width_height_descent(gene, font, ismath=False)[0] for gene in genes)
    left = label_width / _POINTS_PER_INCH + 0.2
    right = _SCORE_WIDTH * font_scale
    top = bottom = _VERTICAL_MARGIN * font_scale
    footer = _AXIS_LABEL_HEIGHT * font_scale
    panel_height = font_scale * (0.05 + _ROW_HEIGHT * n_genes)
    width = ncols * (left + _PANEL_WIDTH + right)
    height = nrows * (top + panel_height + bottom) + footer
    figure = plt.figure(figsize=(width, height), layout="none")
    margins = left / width, (bottom + footer) / height, 1 - right / width, 1 - top / height
    figure.subplots_adjust(*margins, wspace=(left + right) / _PANEL_WIDTH, hspace=(top + bottom) / panel_height)
    return [figure.add_subplot(nrows, ncols, i + 1) for i in range(n_panels)]


def _draw_markers(ax: Axes, table: pd.DataFrame, unit: float, color: str) -> None:
    y = np.arange(len(table))
    ax.tick_params(labelsize="small", left=False)
    ax.axvline(0, color="#8c8c8c", linewidth=0.6)
    x, error = table[["difference", "error"]].to_numpy().T / unit
    ax.errorbar(x, y, xerr=2 * error, fmt="o", color=color, ecolor="#333333", ms=4, lw=1)
    ax.set_yticks(y, [escape_mathtext(gene) for gene in table["gene"]], fontstyle="italic")
    ax.set_ylim(len(y) - 0.4, -0.6)
    ax.locator_params("x", nbins=4)
    style_axes(ax, left=False)
    score_style: dict[str, Any] = {"transform": ax.get_yaxis_transform(), "fontsize": "x-small", "color": "#555555"}
    heading = "score"
    texts = [f"{score:.3f}" for score in table["score"]]
    if "fraction_group" in table and table["fraction_group"].notna().all():
        heading = "% in | out"
        texts = [f"{a:.0f} | {b:.0f}" for a, b in 100 * table[["fraction_group", "fraction_reference"]].to_numpy()]
    ax.text(1.03, -0.6, heading, score_style, va="bottom")
    for row, text in enumerate(texts):
        ax.text(1.03, row, text, score_style, va="center")

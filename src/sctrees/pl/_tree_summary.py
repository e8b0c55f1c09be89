"""The parts of a dendrogram with one row per group: the groups' names, the support values, and a dot plot of genes."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import BboxTransformTo, ScaledTranslation

from sctrees._adata.inputs.plot_values import GeneSource
from sctrees._adata.inputs.validation import require_integer
from sctrees._adata.methods.bonsai.marker_table import compute_marker_table
from sctrees._adata.methods.bonsai.sources import InputOptions
from sctrees._adata.trees.plot_data import TreePlotData
from sctrees._adata.trees.serialization import read_tree
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Floats, Ints
from sctrees.pl._figure import create_grid, escape_mathtext
from sctrees.pl._labels import draw_separated_labels
from sctrees.pl._tree_geometry import TreeGeometry

# Sizes in inches.
_TREE_WIDTH = 3.8
_CHARACTER_WIDTH = 0.075
_ROW_HEIGHT = 0.32
_VERTICAL_MARGIN = 1.3  # for the axis and the key
_COLUMN_WIDTH = 0.19
_DOT_KEY_WIDTH = 1.2
_MIN_DOT_PLOT_HEIGHT = 3.6  # fits its key
_MAX_DOT_SIZE = 150  # points squared, for a gene that every cell of a group expresses
MAX_PIE_SIZE = 280  # points squared; fits a row
_MIN_WRITTEN_SUPPORT = 0.5
_KEY_PERCENTAGES = (10, 25, 50, 100)
_GUIDE_COLOR = "#d4d4d4"


class Dots(NamedTuple):
    """The content of a dot plot. The arrays are (n_rows, n_genes), with the rows in the order of the leaves."""

    genes: list[str]
    fraction: Floats  # of the cells, with a value above 0
    mean: Floats  # scaled to 0 to 1 for each gene


def compute_dots(
    adata: AnnData, key: str, data: TreePlotData, genes: int | str | Sequence[str], source: GeneSource
) -> Dots:
    """Summarize `genes` in each group. A number stands for so many top markers of each group."""
    if isinstance(genes, Integral):
        require_integer(genes, "genes")
        identifiers = _select_markers(adata, key, data, int(genes), source)
        values = replace(source, gene_symbols=None).read_genes(adata, identifiers, "genes")[0]
        names = source.get_symbols(adata, identifiers)
    else:
        names = np.array(genes, object, ndmin=1).tolist()
        values = source.read_genes(adata, names, "genes")[0]
    fraction, mean = (
        pd.DataFrame(table).groupby(data.cell_nodes).mean().drop(NULL, errors="ignore").to_numpy()
        for table in (values > 0, values)
    )
    mean = mean - mean.min(axis=0)
    return Dots(names, fraction, mean / np.maximum(mean.max(axis=0), 1e-300))


def _select_markers(adata: AnnData, key: str, data: TreePlotData, n_genes: int, source: GeneSource) -> list[str]:
    """Return the top markers of each group, in the order of the rows. A shared one is listed for its first group."""
    groups: dict[str, Ints] = {
        data.tree.label[leaf]: np.flatnonzero(data.cell_nodes == leaf) for leaf in data.tree.leaves
    }
    mask = np.ones(adata.n_vars, bool) if source.layer is not None or source.use_raw is False else None
    options = InputOptions(source.layer)
    with Workers() as workers:
        table = compute_marker_table(
            adata, key, read_tree(adata, key), groups, None, workers, mask, options, with_score=False
        )
    return list(dict.fromkeys(table.groupby("group", observed=True).head(n_genes)["gene"]))


def create_summary_panels(geometry: TreeGeometry, n_panels: int, ncols: int, dots: Dots | None) -> list[Axes]:
    """Create a figure with `n_panels` dendrograms; or with one, followed by the axes of `dots`."""
    label_width = _CHARACTER_WIDTH * (max(map(len, geometry.data.tree.label)) + len(" (1,000)"))
    height = _VERTICAL_MARGIN + _ROW_HEIGHT * geometry.n_rows
    if dots is None:
        return create_grid(n_panels, ncols, (_TREE_WIDTH + 1 + label_width, height))
    widths = [_TREE_WIDTH, _COLUMN_WIDTH * (len(dots.genes) + 0.4)]
    size = sum(widths) + label_width + _DOT_KEY_WIDTH, max(height, _MIN_DOT_PLOT_HEIGHT)
    return list(plt.subplots(1, 2, figsize=size, width_ratios=widths, layout="constrained")[1])


def draw_table(ax: Axes, geometry: TreeGeometry, labels: dict[int, str], *, show_support: bool) -> None:
    """Name the rows at the right edge, and write the support of each branch that has some."""
    leaves = geometry.data.tree.leaves
    x, y = geometry.position[leaves].T
    names = ax.secondary_yaxis("right")
    names.set_yticks(y, [escape_mathtext(labels.get(leaf, "")) for leaf in leaves], fontsize="small")
    names.tick_params(length=0, pad=8)
    names.spines["right"].set_visible(False)
    for row_x, row_y in zip(x, y, strict=True):
        ax.add_line(Line2D([row_x, 1.02 * geometry.depth], [row_y] * 2, color=_GUIDE_COLOR, ls=":", lw=0.8, zorder=0))
    support = geometry.data.support
    if show_support and len(nodes := np.flatnonzero(support >= _MIN_WRITTEN_SUPPORT)):
        midpoints = (geometry.branch_start[nodes] + geometry.position[nodes]) / 2
        segments = geometry.compute_segments()[0]
        branches = np.linspace(segments[:, 0], segments[:, 1], 12).reshape(-1, 2)
        angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
        radii = np.sqrt(geometry.data.n_cells[leaves] / geometry.data.n_cells.max() * MAX_PIE_SIZE) / 2 / 72  # inches
        circle = np.c_[np.cos(angles) * geometry.depth / _TREE_WIDTH, np.sin(angles) / _ROW_HEIGHT]
        pies = (geometry.position[leaves, None] + radii[:, None, None] * circle).reshape(-1, 2)
        texts = [f"{value:.2f}" for value in support[nodes]]
        draw_separated_labels(
            ax, texts, midpoints, 2, obstacles=np.r_[branches, pies], fontsize="x-small", color="#333333", bbox=None
        )


def draw_dots(ax: Axes, tree_ax: Axes, geometry: TreeGeometry, dots: Dots) -> None:
    """Draw the dot plot, with its rows beside those of the dendrogram in `tree_ax`, and its key."""
    x, y = np.meshgrid(np.arange(len(dots.genes)), geometry.position[geometry.data.tree.leaves, 1])
    style: dict[str, Any] = {"edgecolors": "#555555", "linewidths": 0.3}
    points = ax.scatter(x, y, _MAX_DOT_SIZE * dots.fraction, dots.mean, cmap="Reds", vmin=0, vmax=1, **style)
    ax.set_xticks(x[0], map(escape_mathtext, dots.genes), rotation=90, fontsize="small", fontstyle="italic")
    ax.set(xlim=(-0.7, len(dots.genes) - 0.3), ylim=tree_ax.get_ylim(), yticks=[])
    ax.tick_params(length=0)
    ax.grid(visible=False)
    ax.spines[:].set_color(_GUIDE_COLOR)
    sizes = np.sqrt(_MAX_DOT_SIZE * np.array(_KEY_PERCENTAGES) / 100)
    ax.legend(
        [Line2D([], [], marker="o", ls="", color="#777777", ms=size, mew=0) for size in sizes],
        [f"{percentage}%" for percentage in _KEY_PERCENTAGES],
        title="Cells above 0",
        title_fontsize="small",
        fontsize="small",
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
    )
    figure = cast("Figure", ax.figure)
    corner = ScaledTranslation(1, 0, BboxTransformTo(ax.bbox))
    colorbar_ax = ax.inset_axes((0.15, 0.05, 0.8, 0.1), transform=figure.dpi_scale_trans + corner)
    figure.colorbar(points, colorbar_ax, orientation="horizontal", ticks=[0, 1]).outline.set_visible(False)
    colorbar_ax.set_title("Scaled mean", fontsize="small")
    colorbar_ax.tick_params(labelsize="small", length=0)

"""`pl.genotypes`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.colors import CenteredNorm, to_rgba_array

from sctrees._adata.inputs.colors import Palette
from sctrees._adata.inputs.genotypes import read_codes
from sctrees._adata.inputs.validation import get_required
from sctrees._adata.methods.bnpc import read_clones, read_mutation_names, read_proteins
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.storage.results import read_entry
from sctrees._base.docs import fill_shared_docs
from sctrees._base.types import Floats, Ints
from sctrees._tree.tree import Tree
from sctrees.pl._clone_styles import build_clone_styles
from sctrees.pl._colors import Coloring, build_coloring, draw_combined_legend
from sctrees.pl._figure import escape_mathtext, get_or_create_axes, show_or_return, style_axes

_CALL_COLORS = {"absent": "#fbf6ee", "present": "#b2182b", "homozygous": "#4a0a14", "missing": "#a9b3bf"}
_OTHER_BLOCKS = ["doublets", "foreign", "no calls"]
_MAX_PIXELS = 500  # about the heatmap's height on screen; more cells are averaged
_MAX_LABELS = 80  # mutations; more tick labels would overlap
_MAX_FONT_SIZE = 8.5  # in points
# Fractions of the axes' width.
_TREE_WIDTH = 0.16
_STRIP_WIDTH = 0.022
_LABEL_WIDTH = 0.06
_PROTEIN_WIDTH = 0.016  # of each, up to `_MAX_PROTEINS`
_MAX_PROTEINS = 20


@accept_series("color")
@fill_shared_docs
def genotypes(
    adata: AnnData,
    color: str | Sequence[str] | None = None,
    *,
    key: str = "bnpc",
    mutations: str | None = None,
    proteins: bool = True,
    palette: Palette = None,
    title: str | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Draw the calls of the cells (rows) beside the clone tree, with the mutations in the order of their origin.

    Missing calls are gray. Germline variants come last, and so do doublets, other individuals and cells without calls.
    Above 500 cells, a row is the mean color of neighboring cells.

    Parameters
    ----------
    {adata}
    color
        Columns of `obs` to draw as strips beside that of the clones. Within a clone, cells are sorted by them.
    {key}
    mutations
        The column of `var` that names the mutations; by default `var_names`.
    proteins
        If `obsm["protein"]` is a table of antibody counts, show each clone's mean centered log ratio, relative to all
        cells, for the 20 proteins that differ most.
    palette
        The clones' colors: a colormap's name, a list or a mapping. Each other strip gets different ones.
    title
        The title.
    {ax}
    {show}

    Returns
    -------
    The axes, unless the figure is shown. Their `child_axes` are the tree, the strips, the heatmap and any
    proteins.

    Examples
    --------
    >>> adata = sct.datasets.clones(100, 12, 3)
    >>> sct.tl.bnpc(adata)
    >>> ax = sct.pl.genotypes(adata, "sample", show=False)
    """
    clones = read_clones(adata, key)
    names = [color] if isinstance(color, str) else list(color or ())
    tree = clones.tree
    strips = [build_coloring(adata, f"{key}_clone", palette=palette)]
    for name in dict.fromkeys(name for name in names if name != f"{key}_clone"):
        used_colors = {color for strip in strips for color in (strip.legend or {}).values()}
        strips.append(build_coloring(adata, name, used_colors=sorted(used_colors - {"none"})))
    node = np.array([list(tree.label).index(name) for name in clones.table.index])
    # Blocks of rows: one per node in preorder, then those of `_OTHER_BLOCKS`.
    flags = [np.asarray(adata.obs.get(f"{key}_{name}", False), bool) for name in ("doublet", "foreign")]
    block = np.where(clones.label >= 0, node[clones.label], tree.n_nodes + np.select(flags, [0, 1], 2))
    rows = np.lexsort([*(np.argsort(s.order) if s.codes is None else s.codes for s in strips[:0:-1]), block])
    size = np.bincount(block, minlength=tree.n_nodes + len(_OTHER_BLOCKS))
    present = np.asarray(get_required(adata.varm, f"{key}_genotypes", "key", "varm")) == 1
    is_germline = np.broadcast_to(np.asarray(adata.var.get(f"{key}_germline", False), bool), adata.n_vars)
    columns = np.lexsort([-present.sum(axis=1), np.where(present, node, tree.n_nodes).min(axis=1), is_germline])
    codes = read_codes(adata, read_entry(adata, key)["params"].get("layer"), columns)

    panel = get_or_create_axes(ax, (11, 7))
    center = np.cumsum(size) - size / 2
    panel.set_axis_off()
    _draw_tree(
        tree_panel := panel.inset_axes((0, 0, _TREE_WIDTH - 0.004, 1)),
        tree,
        size[: tree.n_nodes],
        center[: tree.n_nodes],
    )
    tree_panel.set_ylim(len(rows), 0)
    for i, strip in enumerate(strips):
        strip_panel = panel.inset_axes(
            (_TREE_WIDTH + i * _STRIP_WIDTH, 0, 0.85 * _STRIP_WIDTH, 1), yticks=[], frame_on=False
        )
        strip_panel.imshow(strip.rgba[rows, None], aspect="auto", interpolation="nearest")
        strip_panel.set_xticks([0], [escape_mathtext(strip.name) if i else "clone"], rotation=90, fontsize="small")
        strip_panel.grid(visible=False)
    start = _TREE_WIDTH + len(strips) * _STRIP_WIDTH
    levels = read_proteins(adata) if proteins else None
    protein_width = 0 if levels is None else _PROTEIN_WIDTH * min(levels.shape[1], _MAX_PROTEINS) + 0.01
    heatmap = panel.inset_axes((start, 0, 1 - start - _LABEL_WIDTH - protein_width, 1))
    _draw_calls(heatmap, codes[rows], list(read_mutation_names(adata, mutations).iloc[columns]))
    heatmap.hlines(np.cumsum(size)[size > 0][:-1], -0.5, len(columns) - 0.5, color="#222222", linewidth=0.4)
    if is_germline.any():
        heatmap.axvline(boundary := (~is_germline).sum() - 0.5, color="#222222", linewidth=1)
        heatmap.text(boundary, 1, " germline", transform=heatmap.get_xaxis_transform(), va="bottom", fontsize="x-small")
    labels = np.r_[tree.label, _OTHER_BLOCKS]
    labels[node] = [escape_mathtext(name) for name in build_clone_styles(adata, key, palette)["name"]]
    fits_label = size >= len(rows) / 70
    heatmap.set_yticks(center[fits_label], labels[fits_label], fontsize="x-small")
    heatmap.tick_params(labelleft=False, labelright=True, length=0)
    call_legend = {name: color for name, color in _CALL_COLORS.items() if name != "homozygous" or (codes == 2).any()}
    legends = [replace(strips[0], name="Call", legend=call_legend), *strips[1:]]
    if levels is not None:
        scale = _draw_proteins(
            panel.inset_axes((1.01 - protein_width, 0, protein_width - 0.01, 1)), levels, block, size
        )
        legends.append(Coloring(np.empty((0, 4)), np.empty(0, int), "Protein (CLR)", scale=scale))
    draw_combined_legend(panel, legends)
    panel.set_title(title or "")
    return show_or_return(panel, show, ax)


def _draw_proteins(ax: Axes, levels: pd.DataFrame, block: Ints, size: Ints) -> ScalarMappable:
    """Draw the mean of `levels` in each block of rows, less that of all cells."""
    means = (levels - levels.mean()).groupby(block).mean()
    weight = size[means.index]
    means = means.iloc[:, np.sort(np.argsort(-(weight @ means.fillna(0).to_numpy() ** 2))[:_MAX_PROTEINS])]
    edges = np.arange(means.shape[1] + 1) - 0.5, np.r_[0, np.cumsum(weight)]
    mesh = ax.pcolormesh(*edges, means.to_numpy(), cmap="PuOr_r", norm=CenteredNorm())
    ax.set(ylim=(size.sum(), 0), yticks=[])
    ax.set_xticks(range(means.shape[1]), [escape_mathtext(name) for name in means], rotation=90, fontsize="x-small")
    ax.grid(visible=False)
    return mesh


def _draw_calls(ax: Axes, codes: Ints, names: list[str]) -> None:
    n_cells, n_mutations = codes.shape
    palette = to_rgba_array(list(_CALL_COLORS.values()))
    edges = np.linspace(0, n_cells, min(n_cells, _MAX_PIXELS) + 1).round().astype(int)
    image = np.array([palette[cells].mean(axis=0) for cells in np.split(codes, edges[1:-1])])
    interpolation = "nearest" if n_mutations <= _MAX_PIXELS else "antialiased"
    ax.imshow(
        image.clip(0, 1), aspect="auto", interpolation=interpolation, extent=(-0.5, n_mutations - 0.5, n_cells, 0)
    )
    if n_mutations <= _MAX_LABELS:
        column_width = 72 * ax.bbox.width / ax.figure.dpi / n_mutations  # in points
        fontsize = min(0.85 * column_width, _MAX_FONT_SIZE)
        ax.set_xticks(range(n_mutations), [escape_mathtext(name) for name in names], rotation=90, fontsize=fontsize)
    else:
        ax.set(xticks=[], xlabel=f"{n_mutations:,} mutations")
    ax.grid(visible=False)


def _draw_tree(ax: Axes, tree: Tree, size: Ints, center: Floats) -> None:
    """Draw each clone at the height of its cells, with a dotted line to them."""
    y = center.copy()
    has_cells = tree.sum_below(size) > 0
    for node in np.flatnonzero(has_cells & (size == 0))[::-1]:
        y[node] = y[has_cells & (tree.parent == node)].mean()
    x = tree.depth
    x_max = max(float(tree.depth.max()), 1) * 1.05
    branches = [
        [(x[parent], y[parent]), (x[parent], y[i]), (x[i], y[i])]
        for i, parent in enumerate(tree.parent)
        if i and has_cells[i]
    ]
    ax.add_collection(LineCollection(branches, colors="#222222", linewidths=0.9))
    ax.hlines(y[size > 0], x[size > 0], x_max, color="#aaaaaa", linewidth=0.5, linestyle=":", zorder=0)
    ax.scatter(x[size > 0], y[size > 0], s=10, color="#222222", clip_on=False)
    ax.set(xlim=(-0.03 * x_max, x_max), yticks=[], xlabel="Changes")
    ax.locator_params("x", integer=True, nbins=4)
    style_axes(ax, left=False)

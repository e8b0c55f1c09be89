"""`pl.tree`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple, cast

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sctrees._adata.inputs.colors import Palette
from sctrees._adata.inputs.plot_values import GeneSource
from sctrees._adata.inputs.validation import require_integer
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.storage.results import read_entry
from sctrees._adata.trees.clades import Clade, Clades, find_named_node, find_rows_on_tree
from sctrees._adata.trees.plot_data import read_plot_data, read_summary_data
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.types import Floats
from sctrees.pl import _tree_guides as guides
from sctrees.pl import _tree_marks as marks
from sctrees.pl import _tree_summary as summary
from sctrees.pl._colors import Coloring, ColorLimit, build_coloring, draw_combined_legend, validate_legend_loc
from sctrees.pl._edge_mutations import draw_edge_mutations
from sctrees.pl._figure import create_grid, resolve_titles, show_or_return
from sctrees.pl._tree_geometry import PANEL_ASPECT, TreeGeometry

_LEGACY_SUPPORT_THRESHOLD = 0.95  # of results that store none
# Sizes in inches.
_PANEL_HEIGHT = 6
_KEY_HEIGHT = 0.4  # with the scale bar, below the tree
_MIN_DENDROGRAM_HEIGHT = 3
_MAX_PIE_DENDROGRAM_HEIGHT = 9  # pies need taller rows than dots
_DENDROGRAM_MARGIN = 1.8  # for the axis and the key
_DENDROGRAM_ROW_HEIGHT = 0.45
_MUTATION_ROW_HEIGHT = 1.2  # with several lines of text on each edge


@accept_series("color", "groupby", "strips")
@fill_shared_docs
def tree(
    adata: AnnData,
    color: str | Sequence[str] | None = None,
    *,
    key: str = "bonsai",
    groupby: str | None = None,
    genes: int | str | Sequence[str] = (),
    layout: str | None = None,
    strips: str | Sequence[str] = (),
    collapse: Clades | None = None,
    support: float | Literal["auto"] | None = "auto",
    shorten: bool = True,
    labels: bool | None = None,
    mutations: bool | str | None = None,
    scale_bar: bool = True,
    focus: Clade | None = None,
    zoom: float = 1.0,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    palette: Palette = None,
    groups: str | Sequence[str] | None = None,
    legend_loc: str | None = "right margin",
    cmap: str = "viridis",
    vmin: ColorLimit = None,
    vmax: ColorLimit = None,
    size: float | None = None,
    title: str | Sequence[str] | None = None,
    ncols: int = 3,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | list[Axes] | None:
    """Draw a stored tree with its cells. Only distances along the branches are meaningful.

    Cells are dots, at their leaves or along an STS tree's branches. A clone, state or group is a pie whose area is
    proportional to its number of cells; it shows the fractions of categories, or the mean of numeric values.

    Parameters
    ----------
    {adata}
    color
        A column of `obs`, or a gene. A list gives a panel for each.
    {key}
    groupby
        A column of `obs`. Draw a summary with one node per category, which joins the tree where most of its cells do.
        A branch has the support of the clade of cells that matches its groups, if one does; from 0.5 it is written.
    genes
        With `groupby`, the genes of a dot plot beside the summary; or a number of top markers for each group.
    layout
        `"equal_daylight"`, `"equal_angle"`, `"hyperbolic"` (equal daylight on the hyperbolic disk), `"dendrogram"` or
        `"circular"`. By default, equal daylight for a tree of cells; a dendrogram for others and with `strips`.
    strips
        Columns of `obs`, or genes, to show as bands beside the leaves of a dendrogram or circular layout.
    collapse
        A column of `obs`: each clade whose cells share one value is drawn as a fan. Or a mapping from names to clades:
        each a node's index or label, or exactly the cells of a clade.
    support
        After :func:`sctrees.tl.support`, branches with at least this support are black. By default, the threshold
        that it stored; None disables it.
    shorten
        In a tree of 100 cells or more, shorten the few branches that would set the scale, and draw them dashed. If
        the leaf branches would hide the others, shrink them by a factor that the scale bar states. False draws every
        branch to scale.
    labels
        Write the names of cells, clones and collapsed clades. By default, only if they are few enough to be legible.
    mutations
        Name the mutations on the edges of a clone tree: by this column of `var`, or if True by `var_names`. By default,
        only if the edges are few.
    scale_bar
        Show the scale of the branch lengths.
    focus
        The center of the hyperbolic disk: a node, a cell or a group of cells. By default, the root.
    zoom
        How strongly the hyperbolic disk magnifies its center.
    {gene_source}
    {category_style}
    cmap, vmin, vmax
        The colormap for numeric values, and its limits for `color`: numbers, or percentiles such as `"p99"`.
    size
        A cell's size in points squared; by default it depends on their number, and avoids overlapping pies.
    {title}
    ncols
        The number of panels in a row.
    {ax}
    {show}

    Returns
    -------
    The axes, or a list of them for a list of colors or with `genes`; None if the figure is shown.

    Examples
    --------
    >>> adata = sct.datasets.counts_on_tree()
    >>> ax = sct.pl.tree(adata, "clade", key="truth", layout="circular", strips="gene0", show=False)
    >>> axes = sct.pl.tree(adata, key="truth", groupby="clade", genes=3, show=False)
    """
    validate_legend_loc(legend_loc)
    require_integer(ncols, "ncols")
    if support not in (None, "auto") and (isinstance(support, bool | str) or not 0 <= support <= 1):
        raise InputError(f"`support` must be a threshold from 0 to 1, 'auto' or None; not {support!r}.")
    if not 0 < zoom < np.inf:
        raise InputError(f"`zoom` must be a positive number, not {zoom!r}.")
    if layout != "hyperbolic" and (focus is not None or zoom != 1):
        raise InputError(f"`focus` and `zoom` need `layout='hyperbolic'`, not {layout!r}.")
    strip_names = np.array(strips, object, ndmin=1).tolist()
    if groupby is not None and (strip_names or collapse is not None):
        raise InputError(
            "`groupby` draws groups instead of cells, so it cannot be combined with `strips` or `collapse`."
        )
    color_names = np.array(color, object, ndmin=1).tolist() or [None]
    if ax is not None and len(color_names) > 1:
        raise InputError(f"`ax` is one panel, but `color` names {len(color_names)}. Omit `ax`, or pass one `color`.")
    titles = resolve_titles(title, [""] * len(color_names))
    if groupby is None:
        data = read_plot_data(adata, key, collapse, as_leaves=bool(strip_names))
    else:
        data = read_summary_data(adata, key, groupby)
    has_mutations = groupby is None and "mutations" in read_entry(adata, key)
    if mutations and not has_mutations:
        raise InputError("`mutations` needs a tree from `sctrees.tl.bnpc`, and no `groupby`.")
    names_mutations = has_mutations and mutations is not False
    layout = layout or ("equal_daylight" if data.cells_on == "leaves" and not strip_names else "dendrogram")
    has_table = groupby is not None and layout == "dendrogram"
    if (has_dots := np.size(genes) > 0) and not (has_table and ax is None and len(color_names) == 1):
        raise InputError("`genes` needs `groupby`, the layout 'dendrogram', at most one `color`, and no `ax`.")

    read_coloring = partial(build_coloring, adata, layer=layer, use_raw=use_raw, gene_symbols=gene_symbols, cmap=cmap)
    colorings = [
        read_coloring(name or groupby, palette=palette, groups=groups, vmin=vmin, vmax=vmax) for name in color_names
    ]
    strip_colorings = _build_strip_colorings(read_coloring, strip_names, colorings)
    geometry = TreeGeometry.from_layout(data, layout, has_strips=bool(strip_names), shorten=shorten)
    if layout == "hyperbolic":
        geometry = geometry.apply_focus(_locate_focus(adata, geometry, focus), zoom)
    if support == "auto":
        support = float(read_entry(adata, key).get("support_threshold", _LEGACY_SUPPORT_THRESHOLD))
    dots = summary.compute_dots(adata, key, data, genes, GeneSource(layer, use_raw, gene_symbols)) if has_dots else None

    if ax is not None:
        panels = [ax]
    elif has_table:
        panels = summary.create_summary_panels(geometry, len(colorings), ncols, dots)
    else:
        panels = _create_tree_panels(geometry, len(colorings), ncols, names_mutations=names_mutations)
    if has_table:
        size = size or summary.MAX_PIE_SIZE / data.n_cells.max()
    node_labels = guides.select_labels(geometry, True if groupby is not None and labels is None else labels)
    for panel, coloring, text in zip(panels, colorings, titles, strict=False):
        panel.set_title(text)
        is_labeled = groupby is not None and coloring.name == groupby and bool(node_labels)
        if has_table:
            summary.draw_table(panel, geometry, node_labels, show_support=support is not None)
        style = _PanelStyle(support, size, scale_bar, None if is_labeled else legend_loc)
        _draw_panel(panel, geometry, coloring, strip_colorings, {} if has_table else node_labels, style)
        if names_mutations:
            midpoints = geometry.project((geometry.branch_start + geometry.position) / 2)
            midpoints[geometry.is_hidden] = np.nan
            draw_edge_mutations(panel, adata, key, mutations, data.tree.label, midpoints)
    if dots is not None:
        summary.draw_dots(panels[1], panels[0], geometry, dots)
    if ax is None:
        _widen_for_legends(panels[: len(colorings)], ncols)
    is_single = (color is None or isinstance(color, str)) and dots is None
    return show_or_return(panels[0] if is_single else panels, show, ax)


class _PanelStyle(NamedTuple):
    """The arguments of `tree` that every panel shares."""

    support: float | None
    size: float | None
    scale_bar: bool
    legend_loc: str | None


def _draw_panel(
    ax: Axes,
    geometry: TreeGeometry,
    coloring: Coloring,
    strips: list[Coloring],
    labels: dict[int, str],
    style: _PanelStyle,
) -> None:
    is_supported = geometry.data.support >= (np.inf if style.support is None else style.support)
    has_pies = geometry.data.cells_on == "groups"
    marks.draw_branches(ax, geometry, coloring, is_supported)
    if not has_pies:
        marks.draw_cells(ax, geometry, coloring, style.size)
    if strips:
        marks.draw_strips(ax, geometry, strips)
        draw_combined_legend(ax, [coloring, *strips], style.legend_loc)
    guides.mark_root_and_support(ax, geometry, is_supported, style.support)
    guides.configure_axes(ax, geometry, labels, scale_bar=style.scale_bar)
    if not strips:
        coloring.draw_legend(ax, style.legend_loc, geometry.project(geometry.compute_cell_positions()))
    pie_radii = marks.draw_pies(ax, geometry, coloring, style.size) if has_pies else None
    guides.draw_labels(ax, geometry, labels, pie_radii, len(strips))


def _build_strip_colorings(
    read_coloring: Callable[..., Coloring], names: list[str], colorings: list[Coloring]
) -> list[Coloring]:
    """Build the strips' colors. A strip of a column that colors the cells has their colors; any other has its own."""
    by_name = {coloring.name: coloring for coloring in colorings}
    for name in names:
        if name not in by_name:
            used_colors = {color for coloring in by_name.values() for color in (coloring.legend or {}).values()}
            by_name[name] = read_coloring(name, used_colors=sorted(used_colors - {"none"}), argument="strips")
    return [by_name[name] for name in names]


def _locate_focus(adata: AnnData, geometry: TreeGeometry, focus: Clade | None) -> Floats:
    """Return the layout coordinates of the node `focus`, or the median ones of the cells that it selects."""
    node = 0 if focus is None else find_named_node(adata, geometry.data.tree, focus, "focus")
    if node is not None:
        return geometry.position[node]
    rows = find_rows_on_tree(adata, geometry.data.cell_nodes, focus, "focus")
    return np.median(geometry.compute_cell_positions()[rows], axis=0)


def _create_tree_panels(geometry: TreeGeometry, n_panels: int, ncols: int, *, names_mutations: bool) -> list[Axes]:
    """Create a figure. The height of a dendrogram depends on its number of rows."""
    height: float = _PANEL_HEIGHT
    if geometry.layout == "dendrogram":
        max_height = _MAX_PIE_DENDROGRAM_HEIGHT if geometry.data.cells_on == "groups" else _PANEL_HEIGHT
        height = (
            _DENDROGRAM_MARGIN + (_MUTATION_ROW_HEIGHT if names_mutations else _DENDROGRAM_ROW_HEIGHT) * geometry.n_rows
        )
        height = np.clip(height, _MIN_DENDROGRAM_HEIGHT, max_height)
    return create_grid(n_panels, ncols, (PANEL_ASPECT * (_PANEL_HEIGHT - _KEY_HEIGHT), height))


def _widen_for_legends(panels: list[Axes], ncols: int) -> None:
    """Widen the figure by the width of its legends, so that long names do not shrink the panels."""
    figure = cast("Figure", panels[0].figure)
    max_width = max((legend.get_window_extent().width for ax in panels if (legend := ax.get_legend())), default=0)
    for ax in panels:
        ax.set_anchor("E")  # centered axes of a fixed aspect would make the layout cut off the legend
    figure.set_figwidth(figure.get_figwidth() + min(len(panels), ncols) * max_width / figure.dpi)

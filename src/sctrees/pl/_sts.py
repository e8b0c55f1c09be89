"""`pl.sts` and `pl.sts_scores`."""

from collections.abc import Sequence

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patheffects import withStroke
from matplotlib.ticker import MaxNLocator

from sctrees._adata.inputs.colors import DEFAULT_COLOR, Palette
from sctrees._adata.inputs.diffusion import is_scanpy_diffmap
from sctrees._adata.inputs.matrices import read_embedding
from sctrees._adata.methods.sts import read_sts_entry
from sctrees._adata.methods.sts_inputs import read_stored_coordinates
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.storage.results import expand_to_axis
from sctrees._adata.trees.serialization import read_stored_tree
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.types import Floats, Ints
from sctrees._methods.sts.overlay import compute_lane_layout, embed_tree
from sctrees._tree.tree import Tree
from sctrees.pl._colors import build_coloring, scatter_cells, validate_legend_loc
from sctrees.pl._figure import escape_mathtext, get_or_create_axes, show_or_return, style_axes

_TREE_COLOR = "#1a1a1a"


@accept_series("color")
@fill_shared_docs
def sts(
    adata: AnnData,
    color: str | None = "auto",
    *,
    basis: str | None = None,
    dimensions: tuple[int, int] | None = None,
    labels: bool = True,
    key: str = "sts",
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    palette: Palette = None,
    groups: str | Sequence[str] | None = None,
    legend_loc: str | None = "right margin",
    title: str | None = None,
    cmap: str = "viridis",
    size: float | None = None,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Draw an STS tree with its cells: along pseudotime with one lane per branch, or in any embedding.

    Parameters
    ----------
    {adata}
    color
        A column of `obs`, or a gene; by default, the branches.
    basis
        An entry of `obsm`, such as `"umap"`; there the tree runs through the local means of its cells. By default,
        each cell is at its pseudotime, beside its branch by its residual, so that every fork is visible.
    dimensions
        Two columns of `basis`, counted from 0; by default the first two. Without `basis`, columns of the coordinates
        that were fitted, in which the tree is exact.
    labels
        Write the names of the tips and forks, and the forks' support if it was measured. A root is a star.
    {key}
    {gene_source}
    {category_style}
    {title}
    cmap
        The colormap for numeric values.
    size
        The marker area in square points; by default it depends on the number of cells.
    {ax}
    {show}

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> adata = sct.datasets.embedded_tree()
    >>> sct.tl.sts(adata, {"early": True}, use_rep="X")
    >>> ax = sct.pl.sts(adata, "true_pseudotime", show=False)
    """
    entry = read_sts_entry(adata, key)
    tree, node = read_stored_tree(adata, key)
    validate_legend_loc(legend_loc)
    colors = build_coloring(
        adata,
        f"{key}_branch" if color == "auto" else color,
        layer=layer,
        use_raw=use_raw,
        gene_symbols=gene_symbols,
        palette=palette,
        groups=groups,
        cmap=cmap,
    )
    is_virtual = np.isnan(entry["vertices"][:, 0])
    axes = get_or_create_axes(ax, (7.5, 6) if color else (6, 6))
    if is_lane_view := basis is None and dimensions is None:
        cells = np.flatnonzero(node >= 0)
        residuals = (np.asarray(adata.obsm[f"X_{key}_input"]) - np.asarray(adata.obsm[f"X_{key}"]))[cells]
        offset = adata.obs[f"{key}_offset"].to_numpy(float)[cells]
        points, vertices, curves = compute_lane_layout(tree, node[cells], offset, residuals, is_virtual)
        position = expand_to_axis(points, cells, adata.n_obs)
        axes.set(xlabel="Pseudotime", yticks=[])
        style_axes(axes, left=False)
    else:
        dimensions = dimensions or (0, 1)
        position, vertices, curves = _compute_embedded_layout(adata, key, tree, node, basis, dimensions)
        name = escape_mathtext(basis or entry["params"].get("use_rep", "Fitted coordinate")).removeprefix("X_")
        axes.set(xlabel=f"{name} {dimensions[0] + 1}", ylabel=f"{name} {dimensions[1] + 1}", xticks=[], yticks=[])

    scatter_cells(axes, position, colors, size)
    axes.add_collection(LineCollection(list(curves), colors=_TREE_COLOR, linewidths=1.8, capstyle="round", zorder=3))
    labeled_nodes = np.flatnonzero((tree.label != "") & np.isfinite(vertices[:, 0]))
    axes.scatter(
        vertices[labeled_nodes, 0], vertices[labeled_nodes, 1], s=36, c=_TREE_COLOR, edgecolors="white", zorder=4
    )
    roots = np.flatnonzero(tree.parent == 0) if is_virtual[0] else [0]
    axes.scatter(vertices[roots, 0], vertices[roots, 1], s=260, c=_TREE_COLOR, marker="*", edgecolors="white", zorder=5)
    support = entry.get("support", np.full(tree.n_nodes, np.nan))
    outline = [withStroke(linewidth=3.5, foreground="white")]
    for index in labeled_nodes if labels else ():
        name = escape_mathtext(tree.label[index]) + ("" if np.isnan(support[index]) else f" ({support[index]:.0%})")
        is_before = is_lane_view and tree.n_children[index] > 1 and tree.depth[index] > 0
        shift, alignment = ((-4, 8), "right") if is_before else ((6, 6), "left")
        axes.annotate(
            name, vertices[index], shift, textcoords="offset points", ha=alignment, path_effects=outline, zorder=6
        )
    axes.margins(0.08)
    if is_lane_view:
        axes.set_xlim(np.array([-0.04, 1.2]) * tree.depth.max())  # with space for the tips' names
    axes.set_title(escape_mathtext(title or ""))
    colors.draw_legend(axes, legend_loc, position)
    return show_or_return(axes, show, ax)


def _compute_embedded_layout(
    adata: AnnData, key: str, tree: Tree, node: Ints, basis: str | None, dimensions: tuple[int, int]
) -> tuple[Floats, Floats, Floats]:
    """Return the cells (n_obs, 2), the nodes and the curves in two `dimensions` of `basis`."""
    entry = read_sts_entry(adata, key)
    space = read_stored_coordinates(adata, key)
    coordinates = space.points if basis is None else read_embedding(adata, basis, "basis")[space.cells]
    if is_scanpy_diffmap(adata, basis):
        coordinates = coordinates[:, 1:]  # as in scanpy, whose first component is the steady state
    is_exact = np.array_equal(coordinates[:, : space.points.shape[1]], space.points)
    position = expand_to_axis(_select_dimensions(coordinates, dimensions), space.cells, adata.n_obs)
    if is_exact and max(dimensions) < max(space.points.shape[1], 2):
        vertices, curves = (_select_dimensions(entry[name], dimensions) for name in ("vertices", "curves"))
        return position, vertices, curves
    cells = np.flatnonzero((node >= 0) & np.isfinite(position[:, 0]))
    offset = adata.obs[f"{key}_offset"].to_numpy(float)[cells]
    is_virtual = np.isnan(entry["vertices"][:, 0])
    return position, *embed_tree(tree, node[cells], offset, position[cells], is_virtual)


def _select_dimensions(points: Floats, dimensions: tuple[int, int]) -> Floats:
    """Return two coordinates of the last axis of `points`. One-dimensional points get a second coordinate of 0."""
    if (n_dims := points.shape[-1]) == 1:
        points = np.concatenate([points, np.zeros_like(points)], axis=-1)
    if len(dimensions) != 2 or not all(column in range(points.shape[-1]) for column in dimensions):
        raise InputError(f"`dimensions` must be two integers from 0 to {n_dims - 1}, not {dimensions!r}.")
    return points[..., list(dimensions)]


@fill_shared_docs
def sts_scores(adata: AnnData, *, key: str = "sts", ax: Axes | None = None, show: bool | None = None) -> Axes | None:
    """Plot the score of the best STS tree of each size, with its number of tips. Lower is better.

    Parameters
    ----------
    {adata}
    {key}
    {ax}
    {show}

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> adata = sct.datasets.embedded_tree()
    >>> sct.tl.sts(adata, {"early": True}, use_rep="X")
    >>> ax = sct.pl.sts_scores(adata, show=False)
    """
    entry = read_sts_entry(adata, key)
    sizes, tip_counts, score = (entry["scores"][name].to_numpy() for name in ("n_vertices", "n_tips", "score"))
    excess = score - score.min()
    is_selected = sizes == entry["n_vertices"]
    axes = get_or_create_axes(ax, (5.5, 3.8))
    axes.plot(sizes, excess, "o-", color=DEFAULT_COLOR, label="best of its size, with its number of tips")
    axes.plot(
        sizes[is_selected], excess[is_selected], "o", color="#d1495b", markersize=13, fillstyle="none", label="in use"
    )
    for size, height, n_tips in zip(sizes, excess, tip_counts, strict=True):
        axes.annotate(str(n_tips), (size, height), (5, 8), textcoords="offset points", fontsize="small")
    axes.set_yscale("symlog", linthresh=10)
    axes.set(
        xlabel="Vertices", ylabel=f"Score above the best ({entry['criterion']})", ylim=(-2, 10 * excess.max() + 10)
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    style_axes(axes)
    axes.legend(frameon=False, fontsize="small", loc="upper right")
    return show_or_return(axes, show, ax)

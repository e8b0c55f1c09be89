"""`pl.wishbone`."""

from collections.abc import Sequence

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from sctrees._adata.inputs.colors import Palette
from sctrees._adata.inputs.validation import get_obs_column
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.storage.results import read_result
from sctrees._base.docs import fill_shared_docs
from sctrees.pl._colors import build_coloring, scatter_cells, validate_legend_loc
from sctrees.pl._figure import escape_mathtext, get_or_create_axes, show_or_return, style_axes


@accept_series("color")
@fill_shared_docs
def wishbone(
    adata: AnnData,
    color: str | None = "auto",
    *,
    key: str = "wishbone",
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    palette: Palette = None,
    groups: str | Sequence[str] | None = None,
    legend_loc: str | None = "right margin",
    title: str | None = None,
    size: float | None = None,
    cmap: str = "viridis",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Draw the wishbone: each cell's branch association score against its pseudotime.

    The root and the branch point are marked. Without a fork, the cells lie on one line.

    Parameters
    ----------
    {adata}
    color
        A column of `obs`, or a gene; by default, the branch.
    {key}
    {gene_source}
    {category_style}
    {title}
    size
        The marker area in square points; by default it depends on the number of cells.
    cmap
        The colormap for numeric values.
    {ax}
    {show}

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> adata = sct.datasets.bifurcation(500)
    >>> sct.tl.wishbone(adata, {"early": True})
    >>> ax = sct.pl.wishbone(adata, "true_branch", show=False)
    """
    entry = read_result(adata, key, "wishbone")
    points = np.column_stack([get_obs_column(adata, f"{key}_{name}", "key") for name in ("pseudotime", "score")])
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
    axes = get_or_create_axes(ax, (6.4, 4))
    scatter_cells(axes, points, colors, size)
    if np.isfinite(branch_point := entry["branch_point"]):
        axes.axvline(branch_point, color="#8c8c8c", linestyle="--", linewidth=0.8, zorder=1)
        axes.plot(branch_point, 0, "D", color="black", markersize=7, markeredgecolor="white", zorder=3)
        axes.text(branch_point, 1.09, "branch point", ha="center", va="bottom", fontsize="small")
    for row in np.flatnonzero(adata.obs_names == entry["root"])[:1]:
        axes.plot(*points[row], "*", color="black", markersize=15, markeredgecolor="white", zorder=4)
        axes.annotate("root", points[row], (0, 10), textcoords="offset points", ha="center", fontsize="small")
    axes.set(xlabel="Pseudotime", ylabel="Branch association score", xlim=(-0.04, 1.04), ylim=(-1.08, 1.08))
    axes.set_title(escape_mathtext(title or ""), pad=18)
    style_axes(axes)
    colors.draw_legend(axes, legend_loc, points)
    return show_or_return(axes, show, ax)

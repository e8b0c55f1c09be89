"""`pl.bgp_gene`, `pl.bgp_times` and `pl.bgp_network`."""

from typing import Any

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from sctrees._adata.inputs.colors import MISSING_COLOR, get_category_colors
from sctrees._adata.inputs.validation import require_integer
from sctrees._adata.methods.bgp import BgpResult, Genes, read_bgp_result
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.types import Floats, Ints
from sctrees._methods.bgp.binning import estimate_split_time
from sctrees._methods.bgp.summary import CURVE_TIMES
from sctrees.pl._colors import Coloring, scatter_cells
from sctrees.pl._figure import draw_side_legend, escape_mathtext, get_or_create_axes, show_or_return, style_axes

_LINE_COLOR = "#333333"
_MAX_LABELS = 50  # genes; more tick labels would overlap
_MAX_NODES = 60  # genes; a network of more is illegible
_ARROW_STYLE: dict[str, Any] = {
    "arrowstyle": "-|>",
    "connectionstyle": "arc3,rad=0.3",
    "mutation_scale": 9,
    "shrinkA": 5,
    "shrinkB": 5,
    "color": "#777777",
    "linewidth": 0.7,
}


@fill_shared_docs
def bgp_gene(
    adata: AnnData, gene: str, *, key: str = "bgp", ax: Axes | None = None, show: bool | None = None
) -> Axes | None:
    """Draw a gene's fit from :func:`sctrees.tl.bgp`, with the posterior of its branching time beneath.

    Cells are colored by their assignment, and gray before the gene branches. Bands span two standard deviations.
    The curves diverge at the most probable time, and the vertical line marks the posterior mean.
    Values are corrected for library size and batch as in the fit.

    Parameters
    ----------
    {adata}
    gene
        The gene's name.
    {key}
    {ax}
    {show}

    Returns
    -------
    The axes of the fit, unless the figure is shown. The posterior is in their `child_axes`.

    Examples
    --------
    >>> adata = sct.datasets.branching_genes(300, [0.3, 0.5, 0.8], mean_count=5)
    >>> sct.tl.bgp(adata, "pseudotime", "branch")
    >>> ax = sct.pl.bgp_gene(adata, "gene0", show=False)
    """
    result = read_bgp_result(adata, key)
    gene_indices = result.find_genes([gene], "gene")
    time = result.cell_time
    label = result.cell_label
    colors = _get_arm_colors(result)
    mode = result.get_mode(gene_indices)[0]
    mean, low, high, log_bayes_factor, is_branching = (
        result.get_var(name, gene_indices)[0]
        for name in ("time", "time_low", "time_high", "log_bayes_factor", "branching")
    )
    panel = get_or_create_axes(ax, (5.6, 4.4))
    colormap = LinearSegmentedColormap.from_list("arms", [colors[1], MISSING_COLOR, colors[0]])
    rgba = colormap.with_extremes(bad=MISSING_COLOR)(result.compute_assignments(gene_indices)[:, 0])
    rgba[:, 3] = 0.6
    y, offset = result.read_observations(gene_indices)
    is_log_rate = result.likelihood == "negative_binomial"
    expression = np.log1p(y / np.exp(offset)) if is_log_rate else y - offset
    scatter_cells(panel, np.c_[time, expression], Coloring(rgba, np.arange(adata.n_obs)))

    grid = result.scale.from_unit(CURVE_TIMES)
    curves = result.get_curves(gene_indices)[0]
    for arm, side in enumerate((1, -1)):
        # An arm is drawn only as far as it has cells.
        end = min(time[label == side].max(initial=mode), grid[-1])
        _draw_curve(panel, np.linspace(mode, end, 100), grid, curves[arm::2], colors[arm], is_log_rate)
    _draw_curve(panel, np.linspace(min(grid[0], mode), mode, 100), grid, curves[::2], _LINE_COLOR, is_log_rate)
    if is_branching:
        panel.axvspan(low, high, color=_LINE_COLOR, alpha=0.08, linewidth=0)
        panel.axvline(mean, color=_LINE_COLOR, linewidth=1)
    _draw_legend(panel, result, colors, "arm ")
    description = f"branches at {mean:.3g} ({low:.3g} to {high:.3g})" if is_branching else "not called branching"
    panel.set_title(
        f"{escape_mathtext(gene)}: {description}\nlog Bayes factor {log_bayes_factor:,.1f}", fontsize="medium"
    )
    panel.set_ylabel("Expression" if result.size_factor is None else "log(1 + normalized count)")
    panel.tick_params(labelbottom=False)

    posterior_panel = panel.inset_axes((0, -0.3, 1, 0.25), sharex=panel)
    width = 0.8 * np.diff(result.times).min(initial=np.ptp(grid) / 20)
    posterior_panel.bar(result.times, result.get_posterior(gene_indices)[0], width, color=_LINE_COLOR)
    posterior_panel.set(xlabel="Pseudotime", ylabel="Posterior")
    style_axes(panel)
    style_axes(posterior_panel)
    return show_or_return(panel, show, ax)


@fill_shared_docs
def bgp_times(
    adata: AnnData, genes: Genes = None, *, key: str = "bgp", ax: Axes | None = None, show: bool | None = None
) -> Axes | None:
    """Draw the genes' branching times with their 95% intervals, earliest first, colored by the higher arm.

    Up to 50 genes are labeled.

    Parameters
    ----------
    {adata}
    {bgp_genes}
    {key}
    {ax}
    {show}

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> adata = sct.datasets.branching_genes(300, [0.3, 0.5, 0.8], mean_count=5)
    >>> sct.tl.bgp(adata, "pseudotime", "branch")
    >>> ax = sct.pl.bgp_times(adata, show=False)
    """
    result = read_bgp_result(adata, key)
    gene_indices = _sort_by_time(result, result.find_genes(genes))
    has_labels = len(gene_indices) <= _MAX_LABELS
    colors = _get_arm_colors(result)
    panel = get_or_create_axes(ax, (5.6, 1.6 + 0.17 * len(gene_indices) if has_labels else 5))
    row = np.arange(1, len(gene_indices) + 1)
    color = _get_gene_colors(result, gene_indices, colors)
    low = result.get_var("time_low", gene_indices)
    high = result.get_var("time_high", gene_indices)
    panel.hlines(row, low, high, color, linewidth=min(3, 250 / max(len(gene_indices), 1)), alpha=0.45)
    panel.scatter(result.get_var("time", gene_indices), row, 22 if has_labels else 8, color, linewidths=0, zorder=3)
    if has_labels:
        panel.set_yticks(
            row,
            [escape_mathtext(name) for name in result.gene_names[gene_indices]],
            fontstyle="italic",
            fontsize="small",
        )
    else:
        panel.set_ylabel("Genes")
    _style_gene_axes(panel, result, len(gene_indices), colors)
    panel.update_datalim([(result.scale.start, 1), (result.scale.end, 1)])
    panel.autoscale_view(scaley=False)
    return show_or_return(panel, show, ax)


@fill_shared_docs
def bgp_network(
    adata: AnnData,
    genes: Genes = None,
    *,
    n_genes: int = 10,
    confidence: float = 0.95,
    key: str = "bgp",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Draw the branch-order network: genes at their branching times, and arrows from earlier genes to later ones.

    Parameters
    ----------
    {adata}
    genes
        Up to 60 names; by default the strongest of the genes called branching.
    n_genes
        The number of genes to draw if `genes` is None.
    confidence
        The minimum probability of an arrow.
    {key}
    {ax}
    {show}

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> adata = sct.datasets.branching_genes(300, [0.3, 0.5, 0.8], mean_count=5)
    >>> sct.tl.bgp(adata, "pseudotime", "branch")
    >>> ax = sct.pl.bgp_network(adata, show=False)
    """
    result = read_bgp_result(adata, key)
    require_integer(n_genes, "n_genes")
    gene_indices = _sort_by_time(result, result.find_genes(genes)[: n_genes if genes is None else None])
    if len(gene_indices) > _MAX_NODES:
        raise InputError(
            f"At most {_MAX_NODES} genes can be drawn, but `genes` or `n_genes` selects {len(gene_indices):,}. "
            "Select fewer, or use `sctrees.get.bgp_network`."
        )
    earlier, later, _ = result.compute_order_edges(gene_indices, confidence)
    panel = get_or_create_axes(ax, (6.4, 1.6 + 0.3 * len(gene_indices)))
    colors = _get_arm_colors(result)
    positions = np.c_[result.get_var("time", gene_indices), np.arange(1, len(gene_indices) + 1)]
    panel.scatter(positions[:, 0], positions[:, 1], 60, _get_gene_colors(result, gene_indices, colors), zorder=3)
    # Genes lie along a diagonal: labels go above it, and arrows curve below it.
    for name, position in zip(result.gene_names[gene_indices], positions, strict=True):
        panel.annotate(
            escape_mathtext(name), position, (6, 3), textcoords="offset points", fontsize="small", fontstyle="italic"
        )
    for start, end in zip(positions[earlier], positions[later], strict=True):
        panel.add_artist(FancyArrowPatch(start, end, **_ARROW_STYLE))  # `add_patch` would widen the axes
    panel.margins(x=0.15)
    panel.set_yticks([])
    _style_gene_axes(panel, result, len(gene_indices), colors)
    panel.spines["left"].set_visible(False)
    return show_or_return(panel, show, ax)


def _draw_curve(ax: Axes, time: Floats, grid: Floats, mean_and_variance: Floats, color: str, is_log_rate: bool) -> None:
    mean, variance = (np.interp(time, grid, values) for values in mean_and_variance)
    half_width = 2 * np.sqrt(variance.clip(0))
    band = np.array([mean - half_width, mean, mean + half_width])
    low, mean, high = np.logaddexp(0, band) if is_log_rate else band
    ax.fill_between(time, low, high, color=color, alpha=0.25, linewidth=0, zorder=3)
    ax.plot(time, mean, color="white", linewidth=3.2, zorder=4)
    ax.plot(time, mean, color=color, linewidth=1.8, zorder=4)


def _get_arm_colors(result: BgpResult) -> list[str]:
    """Return the colors that scanpy assigns to the arms in `obs["bgp_arm"]`."""
    column = f"{result.key}_arm"
    names = ["trunk", *result.arm_names]
    categories = list(result.adata.obs[column].astype("category").cat.categories)
    names = categories if set(result.arm_names) <= set(categories) else names
    palette = get_category_colors(result.adata, column, len(names))
    return [palette[names.index(name)] for name in result.arm_names]


def _get_gene_colors(result: BgpResult, genes: Ints, colors: list[str]) -> list[str]:
    color_by_arm = dict(zip(result.arm_names, colors, strict=True))
    return [color_by_arm.get(arm, MISSING_COLOR) for arm in result.get_var("higher_arm", genes)]


def _sort_by_time(result: BgpResult, genes: Ints) -> Ints:
    return genes[np.argsort(result.get_var("time", genes), kind="stable")]


def _style_gene_axes(ax: Axes, result: BgpResult, n_genes: int, colors: list[str]) -> None:
    """Set the limits, label and legend of a plot with one row per gene."""
    if not n_genes:
        ax.text(0.5, 0.5, "No gene is called branching", ha="center", transform=ax.transAxes)
    ax.set(xlabel="Branching time", ylim=(1.01 * n_genes + 0.8, 0.2 - 0.01 * n_genes))
    _draw_legend(ax, result, colors, "higher on ")
    style_axes(ax)


def _draw_legend(ax: Axes, result: BgpResult, colors: list[str], prefix: str) -> None:
    """Mark the time at which the arm labels begin, and draw the legend."""
    handles = [Line2D([], [], color=color, marker="o", linestyle="") for color in colors]
    entries = [(prefix + name, handle) for name, handle in zip(result.arm_names, handles, strict=True)]
    if (label := result.cell_label).any():
        split = estimate_split_time(result.cell_time, label)
        entries.append(("labels begin", ax.axvline(split, color="#777777", linestyle="--", linewidth=0.8, zorder=1)))
    draw_side_legend(ax, entries)

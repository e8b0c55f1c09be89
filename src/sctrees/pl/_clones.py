"""`pl.clone_fractions` and `pl.bnpc_traces`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from anndata import AnnData
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import to_rgba_array
from matplotlib.ticker import MaxNLocator

from sctrees._adata.inputs.colors import Palette
from sctrees._adata.methods.bnpc import build_fraction_table, read_clone_entry
from sctrees._adata.series_arguments import accept_series
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.types import Floats, Seed
from sctrees.pl._clone_styles import build_clone_styles, label_groups
from sctrees.pl._colors import build_coloring
from sctrees.pl._figure import escape_mathtext, get_or_create_axes, show_or_return, style_axes

_TRACE_TITLES = {
    "log_likelihood": "Log-likelihood",
    "n_clones": "Clones",
    "false_negative": "False negatives",
    "false_positive": "False positives",
    "concentration": "Concentration",
    "n_losses": "Losses",
}


@accept_series("groupby")
@fill_shared_docs
def clone_fractions(
    adata: AnnData,
    groupby: str | None = None,
    *,
    key: str = "bnpc",
    stacked: bool = False,
    palette: Palette = None,
    title: str | None = None,
    confidence: float = 0.95,
    rng: Seed = 0,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Draw each clone's fraction of each sample or time point, from :func:`sctrees.get.clone_fractions`.

    Parameters
    ----------
    {adata}
    groupby
        The column of `obs` that names the samples or time points, drawn in the order of its categories.
    {key}
    stacked
        Draw one bar per group, without intervals. This suits many clones or groups.
    palette
        The clones' colors: a colormap's name, a list or a mapping.
    title
        The title.
    confidence
        The probability mass of the intervals.
    {rng}
    {ax}
    {show}

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> adata = sct.datasets.clones(100, 12, 3)
    >>> sct.tl.bnpc(adata)
    >>> ax = sct.pl.clone_fractions(adata, "sample", show=False)
    """
    table = build_fraction_table(adata, groupby, key, confidence, rng)
    styles = build_clone_styles(adata, key, palette)
    totals = table.groupby("group", sort=False)["n_cells"].sum()
    fraction, low, high = table[["fraction", "low", "high"]].to_numpy().T.reshape(3, len(totals), -1)  # [group, clone]
    x = np.arange(len(totals), dtype=float)
    n_clones = fraction.shape[1]
    rgba = to_rgba_array(list(styles["color"]))
    n_bars = len(totals) * (3 if stacked else n_clones + 1)
    panel = get_or_create_axes(ax, (float(np.clip(2.5 + 0.18 * n_bars, 5, 16)), 4.5))
    if stacked:
        _draw_bars(panel, x[:, None], 0.8, fraction.cumsum(axis=1) - fraction, fraction, rgba).set(
            edgecolor="white", linewidth=0.3
        )
    else:
        width = 0.85 / n_clones
        center = x[:, None] + (np.arange(n_clones) - (n_clones - 1) / 2) * width
        _draw_bars(panel, center, width, 0, fraction, rgba)
        panel.vlines(center, low, high, color="#222222", linewidth=min(0.8, 300 / n_bars))
    label_groups(panel, totals)
    interval = "" if stacked else f", with {100 * confidence:g}% interval"
    panel.set(
        xlabel=escape_mathtext(groupby or ""), ylabel=f"Fraction of cells{interval}", ylim=(0, 1 if stacked else None)
    )
    panel.set_title(title or "")
    style_axes(panel)
    legend = dict(styles.loc[styles["is_listed"], ["name", "color"]].to_numpy())
    replace(build_coloring(adata, None), name="Clone", legend=legend).draw_legend(panel)
    return show_or_return(panel, show, ax)


def _draw_bars(
    ax: Axes, center: Floats, width: float, bottom: Floats | float, height: Floats, rgba: Floats
) -> PolyCollection:
    """Draw bars (n_groups, n_clones) as one collection, because `Axes.bar` takes a millisecond per bar."""
    left, right, low, high = np.broadcast_arrays(center - width / 2, center + width / 2, bottom, bottom + height)
    corners = np.array([(left, low), (right, low), (right, high), (left, high)]).reshape(4, 2, -1).transpose(2, 0, 1)
    ax.add_collection(bars := PolyCollection(list(corners), facecolors=rgba, linewidths=0))
    ax.autoscale_view()
    return bars


@fill_shared_docs
def bnpc_traces(
    adata: AnnData, *, key: str = "bnpc", ax: Sequence[Axes] | None = None, show: bool | None = None
) -> list[Axes] | None:
    """Draw the trace of each MCMC chain. Chains that have converged overlap after the shaded burn-in.

    Parameters
    ----------
    {adata}
    {key}
    ax
        Five axes to draw on; by default, a new figure.
    {show}

    Returns
    -------
    The axes of the log-likelihood, the number of clones, the two error rates, and the number of losses or (for a
    mixture model) the concentration; None if the figure is shown.

    Examples
    --------
    >>> adata = sct.datasets.clones(100, 12, 3)
    >>> sct.tl.bnpc(adata)
    >>> axes = sct.pl.bnpc_traces(adata, show=False)
    """
    entry = read_clone_entry(adata, key)
    titles = {name: title for name, title in _TRACE_TITLES.items() if name in entry["trace"]}
    if ax is not None and (isinstance(ax, Axes) or len(ax) != len(titles)):
        raise InputError(f"`ax` must be a list of {len(titles)} axes, one for each trace.")
    axes = plt.subplots(len(titles), sharex=True, figsize=(7, 8), layout="constrained")[1] if ax is None else ax
    panels = list(axes)
    for panel, (name, title) in zip(panels, titles.items(), strict=True):
        trace = np.asarray(entry["trace"][name])
        panel.plot(np.arange(1, trace.shape[1] + 1), trace.T, linewidth=0.7, alpha=0.8)
        panel.axvspan(0, entry["burn_in"], color="#eeeeee", zorder=0)
        after_burn_in = trace[:, entry["burn_in"] :]  # the burn-in would dominate the axis limits
        margin = 0.3 * np.ptp(after_burn_in) or 0.1 * abs(after_burn_in.max()) or 1
        panel.set(
            ylabel=title, xlim=(0, trace.shape[1]), ylim=(after_burn_in.min() - margin, after_burn_in.max() + margin)
        )
        panel.set_title(f"Gelman-Rubin {entry['gelman_rubin'][name]:.3f}", loc="right", fontsize="small")
        style_axes(panel)
    panels[0].set_title("Converged" if entry["converged"] else "Not converged", loc="left")
    for panel, name in zip(panels, titles, strict=True):
        if name in ("n_clones", "n_losses"):
            panel.yaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    panels[-1].set_xlabel("Step")
    return show_or_return(panels, show, ax)

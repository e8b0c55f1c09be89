"""`pl.abundance` and `pl.sample_fractions`."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from sctrees._adata.inputs.annotations import read_groups
from sctrees._adata.inputs.colors import get_color_mapping
from sctrees._adata.inputs.selection import find_indices
from sctrees._adata.inputs.validation import get_obs_column, require_integer
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.storage.results import read_result
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees.pl._figure import MAX_PANELS, create_grid, escape_mathtext, resolve_titles, show_or_return, style_axes
from sctrees.pl._tree import tree

_PANEL_SIZE = 2.6, 2.8  # inches
_JITTER = 0.3  # the width over which a condition's samples are spread, relative to the distance between conditions


@fill_shared_docs
def abundance(
    adata: AnnData, *, key: str = "abundance", ax: Axes | None = None, show: bool | None = None, **options: Any
) -> Axes | None:
    """Draw the tree with the clades of :func:`sctrees.tl.differential_abundance` colored by their log2 fold change.

    Red clades grow, blue ones shrink, and gray cells are unchanged.

    Parameters
    ----------
    {adata}
    {key}
    {ax}
    {show}
    options
        Further arguments of :func:`sctrees.pl.tree`, such as `layout` and `strips`.

    Returns
    -------
    The axes; None if the figure is shown.

    Examples
    --------
    >>> adata = sct.tl.bonsai(sct.datasets.treated_samples(), batch_key="sample", copy=True)
    >>> sct.tl.differential_abundance(adata, "sample", "condition")
    >>> ax = sct.pl.abundance(adata, show=False)
    """
    entry = read_result(adata, key, "differential_abundance")
    effects = np.abs(entry["table"]["log_fold_change"].to_numpy())
    limit = effects.max() if len(effects) else 1.0
    title = f"{entry['comparison']}: {len(effects) or 'no'} changed clade{'' if len(effects) == 1 else 's'}"
    options = {"cmap": "coolwarm", "vmin": -limit, "vmax": limit, "title": title, "support": None} | options
    axes = tree(adata, f"{key}_log_fold_change", key=entry["params"]["key"], ax=ax, show=show, **options)
    return cast("Axes | None", axes)


@accept_series("groupby", "pair_by")
@fill_shared_docs
def sample_fractions(
    adata: AnnData,
    clade: str | Sequence[str] | None = None,
    *,
    groupby: str | None = None,
    pair_by: str | None = None,
    key: str = "abundance",
    title: str | Sequence[str] | None = None,
    ncols: int = 4,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | list[Axes] | None:
    """Plot the fraction of each sample's cells that a clade has, by condition.

    The samples and conditions are those of :func:`sctrees.tl.differential_abundance`.

    Parameters
    ----------
    {adata}
    clade
        One or more names from its table, or categories of `groupby`. By default, all of them.
    groupby
        A column of `obs`, such as the cell type, to plot instead of the changed clades.
    pair_by
        A column of `obs`, such as the donor. Lines join the samples that share a value.
    {key}
    {title}
    ncols
        The number of panels in a row.
    {ax}
    {show}

    Returns
    -------
    The axes, or a list of them for several clades; None if the figure is shown.

    Examples
    --------
    >>> adata = sct.tl.bonsai(sct.datasets.treated_samples(), batch_key="sample", copy=True)
    >>> sct.tl.differential_abundance(adata, "sample", "condition")
    >>> axes = sct.pl.sample_fractions(adata, groupby="cell_type", pair_by="donor", show=False)
    """
    require_integer(ncols, "ncols")
    entry = read_result(adata, key, "differential_abundance")
    table = entry["table"].set_index("clade")
    column = groupby or f"{key}_clade"
    codes, names = read_groups(adata, column, "groupby")
    selected = [name for name in names if groupby or name in table.index]
    if clade is not None:
        selected = [str(name) for name in np.atleast_1d(clade)]
    if not selected:
        raise InputError("No clade changes in abundance. Name a column of `obs` to plot with `groupby`.")
    if len(selected) > (max_panels := MAX_PANELS if ax is None else 1):
        raise InputError(f"There are {len(selected)} clades for at most {max_panels} panels. Choose with `clade`.")
    indices = find_indices(pd.Index(names), selected, "clade", f"obs[{column!r}]")

    rows = np.flatnonzero(codes >= 0)
    sample = get_obs_column(adata, entry["params"]["sample_key"], "sample_key").to_numpy()[rows]
    fractions = pd.crosstab(sample, codes[rows], normalize="index")
    first_rows = pd.Series(rows).groupby(sample).first()[fractions.index].to_numpy()
    condition_key = entry["params"]["condition_key"]
    condition, condition_names = read_groups(adata, condition_key, "condition_key")
    pair = None if pair_by is None else read_groups(adata, pair_by, "pair_by")[0][first_rows]
    is_numeric = "contrast" not in entry["params"]
    colors: Any = "C0"
    if is_numeric:
        x = adata.obs[condition_key].to_numpy(float)[first_rows]
    else:
        level = pd.Series(condition[first_rows])
        rank = level.groupby(level).rank(method="first") - 0.5
        x = (level + _JITTER * (rank / level.map(level.value_counts()) - 0.5)).to_numpy()
        palette = get_color_mapping(adata, condition_key)
        colors = [palette[condition_names[code]] for code in level]

    default_titles = [
        f"{name}\nlog2 FC {table.loc[name, 'log_fold_change']:.1f}, q = {table.loc[name, 'q_value']:.1g}"
        if groupby is None and name in table.index
        else name
        for name in selected
    ]
    titles = resolve_titles(title, default_titles)
    panels = [ax] if ax is not None else create_grid(len(selected), ncols, _PANEL_SIZE)
    for panel, text, index in zip(panels, titles, indices, strict=True):
        y = fractions[index].to_numpy()
        for members in () if pair is None else pd.Series(x)[pair >= 0].sort_values().groupby(pd.Series(pair)):
            panel.plot(members[1], y[members[1].index], color="0.75", linewidth=0.8, zorder=1)
        panel.scatter(x, y, c=colors, zorder=2, clip_on=False)
        if not is_numeric:
            panel.set_xticks(range(len(condition_names)), map(escape_mathtext, condition_names))
            panel.set_xlim(-0.5, len(condition_names) - 0.5)
        panel.set_title(text, fontsize="medium")
        panel.set(xlabel=escape_mathtext(condition_key), ylabel="fraction of the sample", ylim=(0, None))
        panel.yaxis.set_major_formatter(PercentFormatter(1))
        style_axes(panel)
    return show_or_return(panels[0] if len(panels) == 1 else panels, show, ax)

"""`pl.volcano`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib.axes import Axes

from sctrees._adata.inputs.selection import find_indices
from sctrees._adata.inputs.validation import require_integer
from sctrees._adata.methods.differential import read_expression_table
from sctrees._adata.storage.results import read_entry
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees.pl._figure import (
    MAX_PANELS,
    MAX_VECTOR_MARKERS,
    create_grid,
    escape_mathtext,
    resolve_titles,
    show_or_return,
    style_axes,
)
from sctrees.pl._labels import draw_separated_labels

_PANEL_SIZE = 4.0, 3.6  # inches
_COLORS = np.array(["#3b4cc0", "#bbbbbb", "#b40426"])  # lower, not significant, higher; as in `pl.abundance`
_MIN_P_VALUE = 1e-300


@fill_shared_docs
def volcano(
    adata: AnnData,
    group: str | Sequence[str] | None = None,
    *,
    genes: int | str | Sequence[str] = 8,
    key: str = "expression",
    title: str | Sequence[str] | None = None,
    ncols: int = 3,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | list[Axes] | None:
    """Plot the p-values of :func:`sctrees.tl.differential_expression` against the fold changes.

    Significant genes are red if they rise, and blue if they fall.

    Parameters
    ----------
    {adata}
    group
        One or more of the groups; by default all, in a panel each.
    genes
        The genes to name, or the number of the most significant ones.
    {key}
    {title}
    ncols
        The number of panels in a row.
    {ax}
    {show}

    Returns
    -------
    The axes, or a list of them for several groups; None if the figure is shown.

    Examples
    --------
    >>> adata = sct.datasets.treated_samples(n_genes=100)
    >>> sct.tl.differential_expression(adata, "sample", "condition", "cell_type")
    >>> ax = sct.pl.volcano(adata, "type 1", show=False)
    """
    require_integer(ncols, "ncols")
    table = read_expression_table(adata, key, group)
    entry = read_entry(adata, key)
    if not 0 < (n_groups := table["group"].nunique()) <= (max_panels := MAX_PANELS if ax is None else 1):
        raise InputError(f"There are {n_groups} groups for 1 to {max_panels} panels. Choose with `group`.")
    named = None if isinstance(genes, int | np.integer) else [str(gene) for gene in np.atleast_1d(genes)]
    find_indices(pd.Index(table["gene"].unique()), named or [], "genes", "the genes that were tested")
    counts = (table["q_value"] <= entry["params"]["alpha"]).groupby(table["group"], observed=True).sum()
    titles = resolve_titles(title, [f"{name}: {count:,} significant" for name, count in counts.items()])
    panels = [ax] if ax is not None else create_grid(n_groups, ncols, _PANEL_SIZE)
    for panel, text, (_, tests) in zip(panels, titles, table.groupby("group", observed=True), strict=True):
        tests = tests[tests["p_value"].notna()]
        points = np.c_[tests["log_fold_change"], -np.log10(tests["p_value"].clip(_MIN_P_VALUE))]
        is_significant = (tests["q_value"] <= entry["params"]["alpha"]).to_numpy()
        colors = _COLORS[1 + is_significant * np.sign(points[:, 0]).astype(int)]
        x, y = points[::-1].T  # the most significant genes are drawn last
        panel.scatter(x, y, c=colors[::-1], s=8, linewidths=0, rasterized=len(points) > MAX_VECTOR_MARKERS)
        panel.margins(0.12)
        panel.set_title(text, fontsize="medium")
        panel.set(xlabel=f"log2 fold change, {escape_mathtext(entry['comparison'])}", ylabel="-log10 p-value")
        panel.set_ylim(bottom=0)
        style_axes(panel)
        is_named = is_significant & (is_significant.cumsum() <= genes) if named is None else tests["gene"].isin(named)
        draw_separated_labels(panel, list(tests["gene"][is_named]), points[is_named], radii=2, obstacles=points)
    return show_or_return(panels[0] if len(panels) == 1 else panels, show, ax)

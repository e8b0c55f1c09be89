"""`pl.fishplot`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from sctrees._adata.inputs.colors import Palette
from sctrees._adata.inputs.validation import format_names
from sctrees._adata.methods.bnpc import build_fraction_table, describe_edges, read_clones
from sctrees._adata.series_arguments import accept_series
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.types import Bools, Floats, Seed
from sctrees._tree.tree import Tree
from sctrees.pl._clone_styles import build_clone_styles, label_groups
from sctrees.pl._colors import build_coloring
from sctrees.pl._figure import escape_mathtext, get_or_create_axes, show_or_return, style_axes

_POINTS_PER_INTERVAL = 80
_CHARACTER_WIDTH = 0.07  # in the legend, in inches
_MIN_PRESENT_CELLS = 0.5  # a clade with fewer expected cells in a sample has not yet emerged


@accept_series("groupby")
@fill_shared_docs
def fishplot(
    adata: AnnData,
    groupby: str,
    *,
    key: str = "bnpc",
    order: Sequence[str] | None = None,
    mutations: bool | str = True,
    palette: Palette = None,
    title: str | None = None,
    rng: Seed = 0,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Draw the clones' fractions over ordered samples, with each clone inside its ancestor.

    The fractions at the samples are those of :func:`sctrees.get.clone_fractions`. The curves between them, and the
    points at which clones emerge, are only a guide.

    Parameters
    ----------
    {adata}
    groupby
        The column of `obs` that names the samples or time points.
    {key}
    order
        The samples to draw, from left to right. By default all, in the order of their categories.
    mutations
        Name each clone's own mutations in the legend: by this column of `var`, or if True by `var_names`.
    palette
        The clones' colors: a colormap's name, a list or a mapping.
    title
        The title.
    {rng}
    {ax}
    {show}

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> adata = sct.datasets.clones(200, 8, 4, unevenness=1.5)
    >>> sct.tl.bnpc(adata)
    >>> ax = sct.pl.fishplot(adata, "sample", show=False)
    """
    table = build_fraction_table(adata, groupby, key, 0.95, rng)
    n_cells = table.groupby("group", sort=False)["n_cells"].sum()
    samples = list(n_cells.index) if order is None else [str(name) for name in order]
    if not samples or not set(samples) <= set(n_cells.index):
        raise InputError(f"`order` must list samples that have clones ({format_names(n_cells.index)}), not {order!r}.")
    tree = read_clones(adata, key).tree
    fraction = table.pivot(index="clone", columns="group", values="fraction").reindex(tree.label, fill_value=0)[samples]
    is_present = tree.sum_below(fraction * n_cells[samples]) >= _MIN_PRESENT_CELLS
    x, own = _interpolate_fractions(tree, fraction.to_numpy(), is_present)
    bottom, height = _nest_bands(tree, own)

    styles = build_clone_styles(adata, key, palette)
    edges = describe_edges(adata, key, None if mutations is True else mutations) if mutations else {}
    legend_width = _CHARACTER_WIDTH * max(map(len, edges.values()), default=0)
    panel = get_or_create_axes(ax, (float(np.clip(4 + 0.8 * len(samples), 7, 14)) + legend_width, 4.5))
    legend = {}
    for node, name in enumerate(tree.label):
        if name in styles.index and height[node].any():
            label, color, is_listed = styles.loc[name]
            band = bottom[node], bottom[node] + height[node]
            panel.fill_between(x, *band, facecolor=color, edgecolor="white", linewidth=0.3, label=label)
            if is_listed:
                legend[f"{label}: {edges[name]}".replace("\n", ", ") if name in edges else label] = color
    panel.vlines(range(len(samples)), 0, 1, color="#222222", linewidth=0.6, linestyle=":")
    label_groups(panel, n_cells[samples])
    panel.set(xlim=(-1, x[-1] + 0.02), ylim=(0, 1), xlabel=escape_mathtext(groupby), ylabel="Fraction of cells")
    panel.set_title(title or "")
    style_axes(panel)
    replace(build_coloring(adata, None), name="Clone", legend=legend).draw_legend(panel)
    return show_or_return(panel, show, ax)


def _interpolate_fractions(tree: Tree, fraction: Floats, is_present: Bools) -> tuple[Floats, Floats]:
    """Return positions, from -1 with a sample at each integer, and each node's own fraction (n_nodes, n_positions).

    Nodes that emerge in the same interval do so in the order of their descent.
    """
    n_samples = fraction.shape[1]
    x = np.linspace(-1, n_samples - 1, n_samples * _POINTS_PER_INTERVAL + 1)
    first_sample = is_present.argmax(axis=1)
    rank = np.zeros(tree.n_nodes)
    for node, parent in enumerate(tree.parent[1:], 1):
        rank[node] = rank[parent] + 1 if first_sample[node] == first_sample[parent] else 0
    knots = np.c_[np.zeros(tree.n_nodes), fraction]
    interval = np.minimum(np.floor(x).astype(int) + 1, n_samples - 1)
    delay = np.where(interval == first_sample[:, None], (0.8 * rank / (rank.max() + 1))[:, None], 0)
    progress = ((x + 1 - interval - delay) / (1 - delay)).clip(0, 1)
    weight = progress**2 * (3 - 2 * progress)
    own = knots[:, interval] * (1 - weight) + knots[:, interval + 1] * weight
    return x, own / np.where(x < 0, 1, own.sum(axis=0).clip(1e-12))


def _nest_bands(tree: Tree, own: Floats) -> tuple[Floats, Floats]:
    """Return the bottom and the height of each clade. A node's own cells are divided evenly around its children."""
    height = tree.sum_below(own)
    gap = own / (tree.n_children + 1)[:, None]
    bottom = np.empty_like(height)
    bottom[0] = (1 - height[0]) / 2
    filled = np.zeros_like(height)
    for node, parent in enumerate(tree.parent[1:], 1):
        bottom[node] = bottom[parent] + filled[parent] + gap[parent]
        filled[parent] += gap[parent] + height[node]
    return bottom, height

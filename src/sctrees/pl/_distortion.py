"""`pl.distortion`."""

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba

from sctrees._adata.inputs.colors import Palette, resolve_palette
from sctrees._adata.inputs.validation import get_obs_column
from sctrees._adata.storage.results import read_entry
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError, NotFoundError
from sctrees.pl._figure import escape_mathtext, get_or_create_axes, show_or_return, style_axes

_BINS_PER_UNIT = 50  # of correlation


@fill_shared_docs
def distortion(
    adata: AnnData,
    *,
    key: str = "bonsai_distortion",
    palette: Palette = None,
    title: str = "",
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | None:
    """Draw histograms of how well the tree and each embedding preserve each cell's distances.

    Parameters
    ----------
    {adata}
    {key}
    palette
        The colors of the tree and the embeddings: a colormap's name, a list or a mapping.
    title
        The title.
    {ax}
    {show}

    Returns
    -------
    The axes, unless the figure is shown.

    Examples
    --------
    >>> adata = sct.tl.distortion(sct.tl.bonsai(sct.datasets.counts_on_tree(200), copy=True), copy=True)
    >>> ax = sct.pl.distortion(adata, show=False)
    """
    entry = read_entry(adata, key, "`sctrees.tl.distortion`")
    if entry["tool"] != "distortion":
        raise NotFoundError(f"adata.uns[{key!r}] is not from `sctrees.tl.distortion`. Try `key='{key}_distortion'`.")
    values = [get_obs_column(adata, column, "key").dropna().to_numpy() for column in entry["columns"]]
    if not len(values[0]):
        raise InputError(f"None of these cells has a value in adata.obs[{entry['columns'][0]!r}].")
    bins = np.arange(min(0, np.floor(_BINS_PER_UNIT * np.min(values))), _BINS_PER_UNIT + 1) / _BINS_PER_UNIT
    colors = resolve_palette(palette, list(entry["names"]), [f"C{i}" for i in range(len(values))])
    axes = get_or_create_axes(ax, (5.5, 3.4))
    for i, (name, r) in enumerate(zip(entry["names"], values, strict=True)):
        label = f"{escape_mathtext(name.removeprefix('X_'))}{'' if i else ' tree'}, median {np.median(r):.2f}"
        fill_color = to_rgba(colors[i], 0.35)
        axes.hist(r, list(bins), histtype="stepfilled", facecolor=fill_color, edgecolor=colors[i], label=label)
    axes.set(xlabel="Correlation with the distances in the data", ylabel="Cells", xlim=bins[[0, -1]])
    axes.set_title(escape_mathtext(title))
    style_axes(axes)
    axes.legend(frameon=False)
    return show_or_return(axes, show, ax)

"""`pl.trend_heatmap`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from sctrees._adata.inputs.colors import MISSING_COLOR
from sctrees._adata.inputs.validation import require_integer
from sctrees._adata.methods.trends import FeatureSource, Genes, read_trends
from sctrees._adata.series_arguments import accept_series
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.types import Floats, Ints
from sctrees._methods.trends.smoothing import compute_explained_fraction, compute_value_range, concatenate_curves
from sctrees.pl._figure import MAX_PANELS, create_panels, escape_mathtext, resolve_titles, show_or_return

_MAX_LABELS = 80  # features; more tick labels would overlap
_N_STAGES = 4  # equal parts of pseudotime, over which the default features are spread
_MAX_ROWS = 2000  # about the height of a printed figure in pixels


@accept_series("pseudotime", "branch")
@fill_shared_docs
def trend_heatmap(
    adata: AnnData,
    genes: Genes = None,
    pseudotime: str | None = None,
    branch: str | None = "auto",
    *,
    key: str | None = None,
    arms: str | Sequence[str] | None = None,
    n_genes: int | None = 40,
    derivative: bool = False,
    sort: bool = True,
    cmap: str | None = None,
    title: str | Sequence[str] | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    n_bins: int = 150,
    bandwidth: float | None = None,
    ncols: int = 4,
    ax: Axes | None = None,
    show: bool | None = None,
) -> Axes | list[Axes] | None:
    """Draw trends as rows of color, each scaled from 0 to 1, in a panel for the path to each fate.

    Parameters
    ----------
    {adata}
    {trend_inputs}
    key
        A result of STS, Wishbone or Bonsai, with a curve for the path to each fate. By default the one that
        `pseudotime` belongs to, the only one stored, or else `"wishbone"`.
    arms
        The branches at which the paths end; by default, all that no other follows. One `ax` shows one path.
    n_genes
        Without `genes`, draw only so many: those with the clearest and largest trends, spread over the paths and
        stages at which they peak. None draws all.
    derivative
        Draw the slopes of those rows instead, to show where each feature rises and falls.
    sort
        Order the features by the path and time of their peak, instead of as given.
    cmap
        The color map; by default `"viridis"`, or `"RdBu_r"` for slopes.
    {title}
    {trend_smoothing}
    use_raw, gene_symbols
        Whether to read `raw`, and the column of `var` that holds the names of the genes, as in scanpy.
    ncols
        The number of panels in a row.
    {ax}
    {show}

    Returns
    -------
    The axes, or a list of them for several paths, unless the figure is shown.

    Examples
    --------
    >>> adata = sct.datasets.bifurcation()
    >>> sct.tl.wishbone(adata, {"early": True})
    >>> axes = sct.pl.trend_heatmap(adata, show=False)
    """
    require_integer(ncols, "ncols")
    if n_genes is not None:
        require_integer(n_genes, "n_genes")
    source = FeatureSource(layer, use_raw, gene_symbols)
    result = read_trends(
        adata,
        genes,
        pseudotime,
        branch,
        key=key,
        by_path=True,
        ends=arms,
        source=source,
        n_bins=n_bins,
        bandwidth=bandwidth,
    )
    paths = result.paths
    curves = result.curves["all"]
    if not 1 <= len(curves) <= (max_panels := MAX_PANELS if ax is None else 1):
        raise InputError(
            f"There are {len(curves)} paths, but 1 to {max_panels} can be drawn. Select them with `arms=`."
        )
    titles = resolve_titles(title, [name if len(paths.names) > 1 else "" for name in curves])
    all_curves = concatenate_curves(curves.values())
    minimum, span = compute_value_range([all_curves])
    peak = np.nanargmax(all_curves.mean, axis=0)
    peak_time = all_curves.time[peak]
    peak_branch = np.concatenate([paths.locate_times(paths.names.index(n), c.time) for n, c in curves.items()])[peak]
    order: Ints = np.arange(len(result.features))
    if genes is None and n_genes is not None:
        stage = np.digitize(peak_time, np.histogram_bin_edges(all_curves.time, _N_STAGES)[1:-1])
        strength = np.max([compute_explained_fraction([path]) for path in curves.values()], axis=0)
        order = _select_features(strength * np.nan_to_num(span, posinf=0), _N_STAGES * peak_branch + stage, n_genes)
    if sort:
        branch_rank = np.lexsort((np.arange(len(paths.names)), paths.spans[:, 0])).argsort()
        order = order[np.lexsort((peak_time[order], branch_rank[peak_branch[order]]))]
    n_features = len(order)

    rows = [(path.derivative if derivative else path.mean - minimum) / span for path in curves.values()]
    rows = [path_rows[:, order] for path_rows in rows]
    limit = np.nanquantile(np.abs(np.vstack(rows)), 0.99) or 1.0 if derivative else 1.0
    colormap = colormaps[cmap or ("RdBu_r" if derivative else "viridis")].with_extremes(bad=MISSING_COLOR)
    norm = Normalize(-limit if derivative else 0, limit)

    panels = create_panels(
        len(curves), ncols, (3.8, 1.1 + 0.19 * (n_features if n_features <= _MAX_LABELS else 30)), ax
    )
    for i, (panel, (name, path)) in enumerate(zip(panels, curves.items(), strict=True)):
        time_edges = np.r_[path.time[0], (path.time[1:] + path.time[:-1]) / 2, path.time[-1]]
        colors, row_edges = _downsample_rows(rows[i].T)
        panel.grid(visible=False)
        panel.pcolormesh(time_edges, row_edges - 0.5, colors, norm=norm, cmap=colormap, rasterized=True)
        for fork_time in paths.spans[paths.get_path(paths.names.index(name))[:-1], 1]:
            panel.axvline(fork_time, color="black", linestyle="--", linewidth=0.8)
        labeled = order if n_features <= _MAX_LABELS and i % ncols == 0 else order[:0]
        panel.set_yticks(
            np.arange(len(labeled)), [escape_mathtext(result.features[f]) for f in labeled], fontsize="small"
        )
        panel.set(
            xlabel=escape_mathtext(paths.pseudotime),
            xlim=(all_curves.time.min(), all_curves.time.max()),
            ylim=(n_features - 0.5, -0.5),
        )
        panel.set_title(titles[i], fontsize="medium")
        panel.spines[:].set_visible(False)
    mappable = ScalarMappable(norm, colormap)
    label = "Scaled slope" if derivative else "Scaled mean"
    panels[0].figure.colorbar(mappable, ax=panels, label=label, aspect=20, pad=0.02).ax.spines[:].set_visible(False)
    return show_or_return(panels[0] if len(panels) == 1 else panels, show, ax)


def _select_features(strength: Floats, stratum: Ints, n_features: int) -> Ints:
    """Return the strongest features, in ascending order of index. Each is discounted by its rank in its `stratum`."""
    rank = pd.Series(-strength).groupby(stratum).rank(method="first").to_numpy()
    return np.sort(np.argsort(-strength / rank, kind="stable")[:n_features])


def _downsample_rows(rows: Floats) -> tuple[Floats, Ints]:
    """Average adjacent rows into at most `_MAX_ROWS` bins. Return the means and the bins' edges."""
    row_edges = np.linspace(0, len(rows), min(len(rows), _MAX_ROWS) + 1).round().astype(int)
    return np.add.reduceat(rows, row_edges[:-1]) / np.diff(row_edges)[:, None], row_edges

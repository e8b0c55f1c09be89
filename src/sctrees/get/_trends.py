"""`get.trends`."""

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.methods.trends import FeatureSource, Genes, read_trends
from sctrees._adata.series_arguments import accept_series
from sctrees._base.docs import fill_shared_docs
from sctrees._methods.trends.smoothing import concatenate_curves


@accept_series("pseudotime", "branch", "groupby")
@fill_shared_docs
def trends(
    adata: AnnData,
    genes: Genes = None,
    pseudotime: str | None = None,
    branch: str | None = "auto",
    *,
    key: str | None = None,
    groupby: str | None = None,
    layer: str | None = None,
    use_raw: bool | None = None,
    gene_symbols: str | None = None,
    n_bins: int = 150,
    bandwidth: float | None = None,
) -> pd.DataFrame:
    """Return the mean, standard deviation and derivative of features along each path of a trajectory.

    Parameters
    ----------
    {adata}
    {trend_inputs}
    key
        A result of STS, Wishbone or Bonsai, with a curve for the path to each fate. By default the one that
        `pseudotime` belongs to, the only one stored, or else `"wishbone"`.
    groupby
        A column of `obs`, such as the replicate. Each group gets its own trends.
    {trend_smoothing}
    use_raw, gene_symbols
        Whether to read `raw`, and the column of `var` that holds the names of the genes, as in scanpy.

    Returns
    -------
    A table with a row for each `feature` and `time` on each curve, and `group` if there are groups. For a stored
    trajectory, a curve runs from the root to a `fate`, and `branch` is where it is at that time. For a column of
    labels, each `branch` has a curve of its own cells.

    `mean` and `sd` are weighted over the cells near that time, `n_cells` is the sum of their weights, and `derivative`
    is the change of the mean per unit of pseudotime. Where no cell is within three bandwidths, the values are NaN.

    Notes
    -----
    A curve is a Gaussian-weighted mean of the cells on a path, each weighted by its probability of that fate; without
    probabilities, a cell's fates count equally.

    In a column of labels, a label follows the one that ends nearest to its start, among those whose 90th percentile of
    time is below its 10th.

    Examples
    --------
    >>> adata = sct.datasets.bifurcation()
    >>> sct.tl.wishbone(adata, {"early": True})
    >>> table = sct.get.trends(adata, "marker0").query("fate == 'A'")
    """
    source = FeatureSource(layer, use_raw, gene_symbols)
    result = read_trends(
        adata, genes, pseudotime, branch, key=key, groupby=groupby, source=source, n_bins=n_bins, bandwidth=bandwidth
    )
    paths = result.paths
    codes, features = pd.factorize(pd.Index(result.features))
    tables = []
    for group_index, by_branch in enumerate(result.curves.values()):
        curves = concatenate_curves(by_branch.values())
        times = {paths.names.index(name): curve.time for name, curve in by_branch.items()}
        ends = np.repeat(list(times), [len(time) for time in times.values()])
        branches = np.concatenate([paths.locate_times(*item) for item in times.items()]) if result.is_by_path else ends
        columns = {
            "group": pd.Categorical.from_codes(np.full(curves.mean.size, group_index), pd.Index(list(result.curves))),
            "feature": pd.Categorical.from_codes(codes.repeat(len(curves.time)), features),
            "fate": pd.Categorical.from_codes(np.tile(ends, len(codes)), pd.Index(paths.names)),
            "branch": pd.Categorical.from_codes(np.tile(branches, len(codes)), pd.Index(paths.names)),
            "time": np.tile(curves.time, len(codes)),
            **{name: getattr(curves, name).T.ravel() for name in ("mean", "sd", "derivative")},
            "n_cells": np.tile(curves.n_cells, len(codes)),
        }
        tables.append(pd.DataFrame(columns, copy=False))
    table = pd.concat(tables, ignore_index=True)
    table["fate"] = table["fate"].cat.remove_unused_categories()
    return table.drop(columns=["group"] * (groupby is None) + ["fate"] * (not result.is_by_path))

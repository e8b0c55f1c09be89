"""`get.trend_tests`."""

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.selection import find_indices
from sctrees._adata.inputs.validation import format_names
from sctrees._adata.methods.trend_tests import read_test_entry
from sctrees._adata.methods.trends import Genes
from sctrees._base.docs import fill_shared_docs
from sctrees._methods.trends.splines import BAND_HALF_WIDTH


@fill_shared_docs
def trend_tests(
    adata: AnnData, fate: str | None = None, *, genes: Genes = None, curves: bool = False, key: str | None = None
) -> pd.DataFrame:
    """Return the tests of :func:`sctrees.tl.test_trends`, or its curves with their confidence bands.

    Parameters
    ----------
    {adata}
    fate
        Keep only the path to this fate.
    genes
        Keep only these features.
    curves
        Return the curves instead of the tests.
    key
        The trajectory that was tested, or the `key_added` of the test; by default, the only test stored.

    Returns
    -------
    A row for each `feature` and `fate`; for each fate, in descending order of `r_squared`.

    `p_value`, `p_adjusted`
        Of no change along the path; adjusted by Benjamini-Hochberg over the features of that path.
    `r_squared`, `change`, `peak_time`
        The fraction of the variance that the curve explains, its end minus its start, and the time of its maximum.
    `module`
        The group of similar curves on that path, numbered from 1 by peak time; missing if `p_adjusted` is above 0.05.
    `condition_p_value`, `condition_p_adjusted`
        With a `condition`: of equal trends. NaN for a feature that is nonzero in fewer than 10 cells.

    With `curves`, a row for each `feature`, `fate` and `time`, with the `module`, the `mean`, and the `low` and `high`
    ends of its pointwise 95% confidence band.

    Examples
    --------
    >>> adata = sct.datasets.bifurcation()
    >>> sct.tl.test_trends(adata, pseudotime="true_pseudotime")
    >>> band = sct.get.trend_tests(adata, "left", genes="marker0", curves=True)
    """
    entry = read_test_entry(adata, key)
    table = entry["table"].reset_index(drop=True)
    n_fates, n_times, n_features = entry["mean"].shape
    fates = pd.Index(table["fate"][::n_features].astype(str))
    fate_index = np.arange(n_fates)
    feature_index = np.arange(n_features)
    if fate is not None:
        fate_index = find_indices(fates, fate, "fate", f"the tested fates ({format_names(fates)})")
    if genes is not None:
        feature_index = find_indices(pd.Index(table["feature"][:n_features]), genes, "genes", "the tested features")
    table = table.iloc[np.add.outer(n_features * fate_index, feature_index).ravel()]
    table = table.assign(**{name: table[name].cat.remove_unused_categories() for name in ("feature", "fate")})
    if not curves:
        return table.sort_values(["fate", "r_squared"], ascending=[True, False], ignore_index=True)
    mean, error = (entry[name][fate_index][..., feature_index].swapaxes(1, 2).ravel() for name in ("mean", "error"))
    return (
        table.loc[table.index.repeat(n_times), ["feature", "fate", "module"]]
        .reset_index(drop=True)
        .assign(
            time=entry["time"][fate_index].repeat(len(feature_index), axis=0).ravel(),
            mean=mean,
            low=mean - BAND_HALF_WIDTH * error,
            high=mean + BAND_HALF_WIDTH * error,
        )
    )

"""`get.clone_fractions`."""

import pandas as pd
from anndata import AnnData

from sctrees._adata.methods.bnpc import build_fraction_table
from sctrees._adata.series_arguments import accept_series
from sctrees._base.docs import fill_shared_docs
from sctrees._base.types import Seed


@accept_series("groupby")
@fill_shared_docs
def clone_fractions(
    adata: AnnData, groupby: str | None = None, *, key: str = "bnpc", confidence: float = 0.95, rng: Seed = 0
) -> pd.DataFrame:
    """Return each clone's fraction of each sample or time point, with a credible interval.

    The interval reflects the number of cells and the uncertainty of their clones. Doublets and cells without
    calls are excluded.

    Parameters
    ----------
    {adata}
    groupby
        The column of `obs` that names the samples or time points. By default all cells are one group.
    {key}
    confidence
        The probability mass of the interval.
    {rng}

    Returns
    -------
    A row for each `group` and `clone`, with its `fraction` and the interval from `low` to `high`. The fraction counts
    an uncertain cell in part for each clone that it may belong to. `n_cells` counts the cells for which it is the most
    probable clone given the group's own fractions, whereas `obs["bnpc_clone"]` assumes those of all cells.

    Examples
    --------
    >>> adata = sct.datasets.clones(100, 12, 3)
    >>> sct.tl.bnpc(adata)
    >>> table = sct.get.clone_fractions(adata, "sample")
    """
    return build_fraction_table(adata, groupby, key, confidence, rng)

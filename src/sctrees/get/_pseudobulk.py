"""`get.pseudobulk`."""

from anndata import AnnData

from sctrees._adata.methods.pseudobulk import sum_counts
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.trees.clades import Clades
from sctrees._base.docs import fill_shared_docs
from sctrees._base.parallel import Workers


@accept_series("groupby")
@fill_shared_docs
def pseudobulk(
    adata: AnnData,
    clades: Clades | None = None,
    *,
    groupby: str | None = None,
    key: str = "bonsai",
    layer: str | None = None,
    n_jobs: int | None = None,
) -> AnnData:
    """Sum the UMI counts of each clade, for tools such as PyDESeq2 and edgeR.

    Parameters
    ----------
    {adata}
    clades
        A column of `obs`; by default `"<key>_cluster"`, from :func:`sctrees.tl.cut_tree`. Or a mapping from names to
        groups, which may overlap: each a clade, by its node's index or label (see :func:`sctrees.get.clade`), or
        exactly the cells given by names, a mask, or a mapping such as `{"cell_type": "B"}`.
    groupby
        A column of `obs`, such as the donor. Each clade then gets a row for each sample that has cells in it.
    {key}
    {counts_layer}
    {n_jobs}

    Returns
    -------
    Integer counts in `X`, with `obs` columns `clade`, `n_cells` and, with `groupby`, `sample`.

    Examples
    --------
    >>> adata = sct.datasets.counts_on_tree(100)
    >>> sct.tl.cut_tree(adata, 4, key="truth")
    >>> sct.get.pseudobulk(adata, key="truth").n_obs
    4
    """
    with Workers(n_jobs) as workers:
        return sum_counts(adata, clades, groupby, key, layer, workers)

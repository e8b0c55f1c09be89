"""`get.markers`."""

from collections.abc import Sequence

import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.validation import require_integer
from sctrees._adata.methods.markers import read_markers
from sctrees._base.docs import fill_shared_docs


@fill_shared_docs
def markers(
    adata: AnnData, group: str | Sequence[str] | None = None, *, n_genes: int | None = None, key: str = "markers"
) -> pd.DataFrame:
    """Return the result of :func:`sctrees.tl.markers`: a row per group and gene, the best marker first.

    Parameters
    ----------
    {adata}
    group
        One or more of the groups; by default all.
    n_genes
        The number of genes to keep for each group; by default all.
    {key}

    Returns
    -------
    A table with the columns `group`, `gene` and:

    `rank_score`
        The order of the rows: `difference` times the separation, `|2 auc - 1|`. It is 0 if their signs disagree.
        For values that have error bars or can be negative, it is in standard deviations of the feature.
    `log2_fold_change`
        Of the mean normalized counts; NaN for other values.
    `fraction_group`, `fraction_reference`
        The fractions of cells with counts; NaN for those same values.
    `auc`, `p_value`
        The probability that a random cell of the group exceeds one of the reference, and Wilcoxon's test of that.
        The test takes cells as replicates, and is not valid for clusters that were found in the same data.
    `difference`, `error`
        The group's mean minus the reference's (for counts, a natural log fold change), and its standard error.
    `mean`
        The group's mean (for counts, the log of the gene's mean fraction of a cell's counts).
    `score`
        The score of de Groot et al. (2026): `auc` for the cells' posteriors on the tree, in their normal approximation.
        On a tree of more than 5,000 cells, it is estimated from a sample.

    Examples
    --------
    >>> adata = sct.tl.markers(sct.datasets.counts_on_tree(200), "clade", key="truth", copy=True)
    >>> table = sct.get.markers(adata, "clade 1", n_genes=5)
    """
    table = read_markers(adata, key, group)
    if n_genes is not None:
        require_integer(n_genes, "n_genes")
        table = table.groupby("group", observed=True).head(n_genes)
    return table.reset_index(drop=True).astype({"gene": str})

"""`get.differential_abundance` and `get.differential_expression`."""

from collections.abc import Sequence

import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.validation import require_integer
from sctrees._adata.methods.differential import read_expression_table
from sctrees._adata.storage.results import read_result
from sctrees._base.docs import fill_shared_docs


@fill_shared_docs
def differential_abundance(adata: AnnData, *, key: str = "abundance") -> pd.DataFrame:
    """Return the result of :func:`sctrees.tl.differential_abundance`: a row per changed clade, strongest first.

    Parameters
    ----------
    {adata}
    {key}

    Returns
    -------
    A table, which is empty if nothing changes, with the columns:

    `clade`, `n_cells`
        The clade's name in `obs["abundance_clade"]`, and its number of cells.
    `node`, `excluded_nodes`
        The clade's root in the tree as it was tested, and the roots of the subclades that are left out, as text with
        spaces between them.
    `log_fold_change`, `error`
        The log2 fold change relative to the unchanged cells, and its standard error.
    `p_value`, `q_value`
        For this clade alone, and the false discovery rate, which allows for the search of the whole tree.

    Examples
    --------
    >>> adata = sct.tl.bonsai(sct.datasets.treated_samples(), batch_key="sample", copy=True)
    >>> sct.tl.differential_abundance(adata, "sample", "condition")
    >>> table = sct.get.differential_abundance(adata)
    """
    return read_result(adata, key, "differential_abundance")["table"].reset_index(drop=True)


@fill_shared_docs
def differential_expression(
    adata: AnnData, group: str | Sequence[str] | None = None, *, n_genes: int | None = None, key: str = "expression"
) -> pd.DataFrame:
    """Return the result of :func:`sctrees.tl.differential_expression`: a row per group and gene, strongest first.

    Parameters
    ----------
    {adata}
    group
        One or more of the groups; by default all.
    n_genes
        The number of genes to keep for each group; by default all that have 10 counts in it.
    {key}

    Returns
    -------
    A table with the columns `group`, `gene` and:

    `mean`
        The mean normalized count of a sample.
    `log_fold_change`, `error`
        The log2 fold change, not shrunk, and its standard error.
    `statistic`, `p_value`, `q_value`
        Wald's test, and the false discovery rate within the group. DESeq2 gives NaN for a gene with an outlying
        sample, and no `q_value` for one that is too weakly expressed to be significant.

    Examples
    --------
    >>> adata = sct.datasets.treated_samples(n_genes=100)
    >>> sct.tl.differential_expression(adata, "sample", "condition", "cell_type")
    >>> table = sct.get.differential_expression(adata, n_genes=5)
    """
    table = read_expression_table(adata, key, group)
    if n_genes is None:
        return table
    require_integer(n_genes, "n_genes")
    return table.groupby("group", observed=True).head(n_genes).reset_index(drop=True)

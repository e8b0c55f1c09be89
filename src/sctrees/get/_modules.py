"""`get.modules`."""

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.validation import require_integer
from sctrees._adata.methods.bonsai.tree_features import find_current_names
from sctrees._adata.storage.results import read_result
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import NotFoundError


@fill_shared_docs
def modules(adata: AnnData, n_genes: int = 20, *, key: str = "bonsai") -> pd.DataFrame:
    """List the genes that rise and fall most with each count factor of :func:`sctrees.tl.bonsai`.

    Parameters
    ----------
    {adata}
    n_genes
        The number of genes in each direction of each factor.
    {key}

    Returns
    -------
    A row for each gene of each module, strongest first.

    `factor`, `direction`
        The module: the column of `obsm["X_bonsai_factors"]`, counted from 1, and `"up"` or `"down"`.
    `gene`, `log_fold_change`
        The gene, and the change in its natural log expression per standard deviation of the factor.

    Examples
    --------
    >>> adata = sct.datasets.counts_on_tree(200)
    >>> sct.tl.bonsai(adata)
    >>> module = sct.get.modules(adata).query("factor == 1 and direction == 'up'")
    """
    require_integer(n_genes, "n_genes")
    if (stored := read_result(adata, key, "bonsai").get("factors")) is None:
        raise NotFoundError(
            f"The tree `key={key!r}` has no count factors. Run `sctrees.tl.bonsai` on counts with its default `model`."
        )
    stored_names = pd.Index(stored["genes"], dtype=object)
    names = find_current_names(adata, key, stored_names)
    names = names.where(names.isin(adata.var_names), stored_names).rename("gene")
    effects = pd.DataFrame(stored["loadings"] * np.sqrt(stored["variance"]), names)
    table = effects.rename(columns=lambda index: index + 1).melt(
        var_name="factor", value_name="log_fold_change", ignore_index=False
    )
    table = table.reset_index().astype({"factor": int})
    table["direction"] = np.where(table["log_fold_change"] > 0, "up", "down")
    table = (
        table.sort_values("log_fold_change", key=abs, ascending=False).groupby(["factor", "direction"]).head(n_genes)
    )
    table = table.sort_values(["factor", "direction"], ascending=[True, False], ignore_index=True)
    return table[["factor", "direction", "gene", "log_fold_change"]]

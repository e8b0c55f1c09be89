"""`get.bgp_model`."""

from typing import Any

import numpy as np
from anndata import AnnData

from sctrees._adata.methods.bgp import read_bgp_result
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.parallel import Workers


@fill_shared_docs
def bgp_model(adata: AnnData, gene: str, *, key: str = "bgp") -> Any:
    """Return a gene's fitted GPflow model, at its most probable branching time.

    Needs the `bgp` extra. The fit is repeated for this gene, so `adata` must have the cells and values that
    :func:`sctrees.tl.bgp` saw.

    Parameters
    ----------
    {adata}
    gene
        The gene's name.
    {key}

    Returns
    -------
    A :class:`sctrees.gp.BranchingGP`. Its `predict_f` takes rows (pseudotime, side), with the side +1 on the first arm
    and -1 on the second, and gives the curves of :func:`sctrees.get.bgp_curves`. Its `elbo()` is `var["bgp_elbo"]`.
    In its `data`, each cell has the mean time of its bin.

    Examples
    --------
    >>> adata = sct.datasets.branching_genes(300, [0.4], mean_count=5)
    >>> sct.tl.bgp(adata, "pseudotime", "branch")
    >>> model = sct.get.bgp_model(adata, "gene0")
    >>> mean, variance = model.predict_f(np.array([[0.9, 1.0], [0.9, -1.0]]))
    """
    result = read_bgp_result(adata, key)
    gene_indices = result.find_genes([gene], "gene")
    if "n_cells" not in result.entry:
        raise InputError(f"adata.uns[{key!r}] was written by an earlier sctrees, with another model. Rerun `tl.bgp`.")
    rows = np.flatnonzero(~np.isnan(result.cell_time))
    if len(rows) != result.entry["n_cells"]:
        raise InputError(
            f"adata.uns[{key!r}] was fitted to {result.entry['n_cells']:,} cells, but {len(rows):,} are present. "
            "Pass the complete data, or rerun `tl.bgp`."
        )
    cells = result.read_covariates(rows)
    values = result.read_values(gene_indices)[rows]
    shared_log_odds = result.read_shared_log_odds(gene_indices, rows)

    from sctrees._methods.bgp.design import Design  # loads TensorFlow
    from sctrees._methods.bgp.model import fit_model

    scale = result.scale
    inducing = scale.to_unit(np.asarray(result.entry["inducing"])) if "inducing" in result.entry else None
    with Workers(1):
        confidence = result.entry["params"]["confidence"]
        design = Design.from_cells(cells, result.likelihood, confidence, scale.to_unit(result.times), inducing)
        model, elbo = fit_model(design, values, shared_log_odds, scale)
    if not np.isclose(elbo, result.get_var("elbo", gene_indices)[0], rtol=1e-4, atol=0.1):
        raise InputError(f"The values of {gene!r} in {result.source.description} have changed. Rerun `tl.bgp`.")
    return model

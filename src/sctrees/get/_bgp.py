"""Quantities derived from the result of `tl.bgp`. They do not need GPflow."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.validation import require_integer
from sctrees._adata.methods.bgp import Genes, read_bgp_result
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.memory import require_memory
from sctrees._base.types import Seed
from sctrees._methods.bgp.order import sample_ranks
from sctrees._methods.bgp.summary import CURVE_TIMES


@fill_shared_docs
def bgp_curves(adata: AnnData, genes: Genes = None, *, key: str = "bgp") -> pd.DataFrame:
    """Return the fitted arms at each gene's most probable branching time. Before it, both equal the trunk.

    Parameters
    ----------
    {adata}
    {bgp_genes}
    {key}

    Returns
    -------
    A row for each `gene`, `arm` and `pseudotime`, with the curve's posterior `mean` and `sd`. With the negative
    binomial likelihood, a curve is the logarithm of the expected count in a cell of median library size.

    Examples
    --------
    >>> adata = sct.datasets.branching_genes(300, [0.3, 0.5, 0.8], mean_count=5)
    >>> sct.tl.bgp(adata, "pseudotime", "branch")
    >>> curves = sct.get.bgp_curves(adata, "gene0")
    """
    result = read_bgp_result(adata, key)
    gene_indices = result.find_genes(genes)
    curves = result.get_curves(gene_indices)
    levels: list[Any] = [result.gene_names[gene_indices], result.arm_names, result.scale.from_unit(CURVE_TIMES)]
    table = pd.MultiIndex.from_product(levels, names=["gene", "arm", "pseudotime"]).to_frame(index=False)
    return table.assign(mean=curves[:, :2].ravel(), sd=np.sqrt(curves[:, 2:].clip(0)).ravel())


@fill_shared_docs
def bgp_assignments(adata: AnnData, genes: Genes = None, *, key: str = "bgp") -> pd.DataFrame:
    """Return each cell's probability of following the first arm, `uns["bgp"]["arms"][0]`, in each gene.

    Parameters
    ----------
    {adata}
    {bgp_genes}
    {key}

    Returns
    -------
    Cells by genes. NaN for cells before the gene's most probable branching time, and for excluded cells.

    Examples
    --------
    >>> adata = sct.datasets.branching_genes(300, [0.3, 0.5, 0.8], mean_count=5)
    >>> sct.tl.bgp(adata, "pseudotime", "branch")
    >>> first_arm = sct.get.bgp_assignments(adata, "gene0")
    """
    result = read_bgp_result(adata, key)
    gene_indices = result.find_genes(genes)
    return pd.DataFrame(result.compute_assignments(gene_indices), adata.obs_names, result.gene_names[gene_indices])


@fill_shared_docs
def bgp_before(adata: AnnData, time: float, genes: Genes = None, *, key: str = "bgp") -> pd.Series:
    """Return the probability that each gene branches before `time`, given that it branches.

    Parameters
    ----------
    {adata}
    time
        On the scale of the pseudotime.
    {bgp_genes}
    {key}

    Returns
    -------
    One probability for each gene.

    Examples
    --------
    >>> adata = sct.datasets.branching_genes(300, [0.3, 0.5, 0.8], mean_count=5)
    >>> sct.tl.bgp(adata, "pseudotime", "branch")
    >>> is_early = sct.get.bgp_before(adata, 0.6) > 0.95
    """
    result = read_bgp_result(adata, key)
    gene_indices = result.find_genes(genes)
    if isinstance(time, str) or np.isnan(time):
        raise InputError(f"`time` must be a number, not {time!r}. To compare genes, use `sctrees.get.bgp_order`.")
    return pd.Series(
        (result.get_posterior(gene_indices) @ (result.times < time)).clip(0, 1), result.gene_names[gene_indices]
    )


@fill_shared_docs
def bgp_order(adata: AnnData, genes: Genes = None, *, key: str = "bgp") -> pd.DataFrame:
    """Return the probability that one gene branches before another.

    Parameters
    ----------
    {adata}
    {bgp_genes}
    {key}

    Returns
    -------
    Genes by genes: `.loc[a, b]` is for `a` strictly before `b`. One minus it and `.loc[b, a]` is the
    probability that both branch at the same candidate time.

    Examples
    --------
    >>> adata = sct.datasets.branching_genes(300, [0.3, 0.5, 0.8], mean_count=5)
    >>> sct.tl.bgp(adata, "pseudotime", "branch")
    >>> order = sct.get.bgp_order(adata, ["gene0", "gene2"])
    """
    result = read_bgp_result(adata, key)
    gene_indices = result.find_genes(genes)
    return pd.DataFrame(
        result.compute_order(gene_indices), result.gene_names[gene_indices], result.gene_names[gene_indices]
    )


@fill_shared_docs
def bgp_network(adata: AnnData, genes: Genes = None, *, confidence: float = 0.95, key: str = "bgp") -> pd.DataFrame:
    """Return the branch-order network: the pairs of genes whose order has at least the probability `confidence`.

    Parameters
    ----------
    {adata}
    {bgp_genes}
    confidence
        The minimum probability of an edge.
    {key}

    Returns
    -------
    A row for each edge: the `earlier` gene, the `later` one, and the `probability` of that order.

    Examples
    --------
    >>> adata = sct.datasets.branching_genes(300, [0.3, 0.5, 0.8], mean_count=5)
    >>> sct.tl.bgp(adata, "pseudotime", "branch")
    >>> edges = sct.get.bgp_network(adata, confidence=0.9)
    """
    result = read_bgp_result(adata, key)
    gene_indices = result.find_genes(genes)
    names = result.gene_names[gene_indices]
    earlier, later, probability = result.compute_order_edges(gene_indices, confidence)
    return pd.DataFrame({"earlier": names[earlier], "later": names[later], "probability": probability})


@fill_shared_docs
def bgp_ranks(
    adata: AnnData, genes: Genes = None, *, n_samples: int = 1000, key: str = "bgp", rng: Seed = 0
) -> pd.DataFrame:
    """Return each gene's rank by branching time among `genes`, from 1 for the earliest.

    Parameters
    ----------
    {adata}
    {bgp_genes}
    n_samples
        The number of orders to draw from the posteriors.
    {key}
    {rng}

    Returns
    -------
    The median `rank`, and the bounds `low` and `high` of its 95% interval; earliest genes first.

    Examples
    --------
    >>> adata = sct.datasets.branching_genes(300, [0.3, 0.5, 0.8], mean_count=5)
    >>> sct.tl.bgp(adata, "pseudotime", "branch")
    >>> ranks = sct.get.bgp_ranks(adata)
    """
    result = read_bgp_result(adata, key)
    gene_indices = result.find_genes(genes)
    require_integer(n_samples, "n_samples")
    require_memory(40 * n_samples * len(gene_indices), "Sampling the ranks", "Lower `n_samples`.")
    ranks = sample_ranks(result.get_posterior(gene_indices), n_samples, np.random.default_rng(rng))
    quantiles = np.quantile(ranks, [0.5, 0.025, 0.975], axis=0, method="inverted_cdf").T
    return pd.DataFrame(quantiles, result.gene_names[gene_indices], ["rank", "low", "high"]).sort_values(
        "rank", kind="stable"
    )

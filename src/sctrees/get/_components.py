"""`get.component_genes` and `get.component_enrichment`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from sctrees._adata.inputs.diffusion import read_expression, validate_components
from sctrees._adata.inputs.validation import format_names, get_required, require_cells, require_integer
from sctrees._adata.storage.results import read_result
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.log import create_progress_bar
from sctrees._base.optional import import_optional
from sctrees._base.parallel import Workers
from sctrees._base.types import Seed
from sctrees._methods.diffusion.correlation import compute_window_correlations

_GSEAPY_COLUMNS = {
    "Term": "gene_set",
    "NES": "score",
    "NOM p-val": "p_value",
    "FDR q-val": "fdr",
    "Lead_genes": "genes",
}


@fill_shared_docs
def component_genes(
    adata: AnnData,
    components: Sequence[int] | None = None,
    *,
    key: str = "wishbone",
    layer: str | None = None,
    gene_symbols: str | None = None,
    window: int = 10,
    n_jobs: int | None = None,
) -> pd.DataFrame:
    """Correlate each gene or marker with the diffusion components of :func:`sctrees.tl.wishbone`.

    Parameters
    ----------
    {adata}
    components
        Numbered from 1; by default, all that are stored.
    {key}
    layer
        The layer to read instead of `X`. Counts of more than 100 genes are log-normalized.
    gene_symbols
        A column of `var` to name the rows by, instead of `var_names`.
    window
        Values are first averaged over this many successive cells along the component, to smooth dropouts.
    {n_jobs}

    Returns
    -------
    A table with a row for each feature and a column for each component's number. A constant feature has NaN.

    Examples
    --------
    >>> adata = sct.datasets.bifurcation(500)
    >>> sct.tl.wishbone(adata, {"early": True})
    >>> markers = sct.get.component_genes(adata)[1].nlargest(3)
    """
    read_result(adata, key, "wishbone", layer)
    require_integer(window, "window")
    stored_components = np.asarray(get_required(adata.obsm, f"X_{key}", "key", "obsm"), float)
    numbers = (
        np.arange(stored_components.shape[1]) + 1
        if components is None
        else validate_components(components, stored_components.shape[1])
    )
    names = adata.var_names if gene_symbols is None else get_required(adata.var, gene_symbols, "gene_symbols", "var")
    with Workers(n_jobs) as workers:
        source = read_expression(adata, layer, np.ones(adata.n_vars, bool), workers)
        coordinates = stored_components[source.cells][:, numbers - 1]
        is_mapped = np.isfinite(coordinates).all(axis=1)
        require_cells(int(is_mapped.sum()), window + 2, f"A correlation with `window={window}`")
        blocks = workers.map(
            lambda rows: sparse.csr_array(source.read_block(rows)[is_mapped[rows]]), source.blocks, "Reading"
        )
        result = compute_window_correlations(
            sparse.vstack(list(blocks), "csr"), coordinates[is_mapped], window, workers
        )
    return pd.DataFrame(result, np.asarray(names, str)[source.features], pd.Index(numbers, name="component"))


@fill_shared_docs
def component_enrichment(
    adata: AnnData,
    gene_sets: str | PathLike[str] | Mapping[str, Sequence[str]],
    components: Sequence[int] | None = None,
    *,
    key: str = "wishbone",
    layer: str | None = None,
    gene_symbols: str | None = None,
    set_sizes: tuple[int, int] = (15, 500),
    n_permutations: int = 1000,
    n_jobs: int | None = None,
    rng: Seed = 0,
) -> pd.DataFrame:
    """Find the gene sets enriched along each diffusion component, by GSEA of the ranking by :func:`component_genes`.

    This needs gseapy, from the `gsea` extra. Nothing is downloaded.

    Parameters
    ----------
    {adata}
    gene_sets
        A GMT file, or a mapping from each set's name to its genes. Matching is case-insensitive.
    components
        Numbered from 1; by default, those that the trajectory used.
    {key}
    layer
        The layer to read instead of `X`.
    gene_symbols
        A column of `var` that names the genes as the sets do; by default `var_names`.
    set_sizes
        The minimum and maximum number of measured genes in a set.
    n_permutations
        The number of permutations of the genes.
    {n_jobs}
    {rng}

    Returns
    -------
    A table of `component`, `gene_set`, the normalized enrichment `score` (positive where the set rises with the
    component), `p_value`, `fdr` and the leading `genes`, with each component's strongest sets first.

    Examples
    --------
    >>> adata = sct.datasets.bifurcation(500)
    >>> sct.tl.wishbone(adata, {"early": True})
    >>> table = sct.get.component_enrichment(adata, "reactome.gmt")  # doctest: +SKIP
    """
    gseapy = import_optional("gseapy", "gsea")
    require_integer(n_permutations, "n_permutations")
    requested_sets = gene_sets if isinstance(gene_sets, Mapping) else gseapy.read_gmt(str(Path(gene_sets)))
    numbers = read_result(adata, key, "wishbone", layer)["components"] if components is None else components
    table = component_genes(adata, numbers, key=key, layer=layer, gene_symbols=gene_symbols, n_jobs=n_jobs).dropna()
    table = table[~table.index.str.upper().duplicated()]
    name_by_upper = dict(zip(table.index.str.upper(), table.index, strict=True))
    min_size, max_size = set_sizes
    table.index = table.index.str.upper()
    sets = {
        name: sorted({str(gene).upper() for gene in genes} & name_by_upper.keys())
        for name, genes in requested_sets.items()
    }
    if not (sets := {name: genes for name, genes in sets.items() if min_size <= len(genes) <= max_size}):
        example_genes = format_names(next(iter(requested_sets.values()), ()), 3)
        raise InputError(
            f"No set of `gene_sets` contains {min_size} to {max_size} of the measured genes. The sets name genes like "
            f"{example_genes}, and adata like {format_names(name_by_upper.values(), 3)}. "
            "See `gene_symbols` and `set_sizes`."
        )
    options: dict[str, Any] = {
        "min_size": min_size,
        "max_size": max_size,
        "permutation_num": n_permutations,
        "outdir": None,
    }
    options |= {"threads": Workers(n_jobs).n_jobs, "seed": int(np.random.default_rng(rng).integers(2**31))}
    tables = {}
    with create_progress_bar("Enrichment", table.shape[1], "component") as progress_bar:
        for number, ranking in table.items():
            enrichment = gseapy.prerank(ranking.sort_values(ascending=False), sets, **options).res2d
            tables[number] = enrichment[list(_GSEAPY_COLUMNS)].rename(columns=_GSEAPY_COLUMNS).infer_objects()
            progress_bar.update()
    result = pd.concat(tables, names=["component"]).reset_index("component")
    result["genes"] = [[name_by_upper[gene] for gene in genes.split(";") if gene] for genes in result["genes"]]
    return result.iloc[np.lexsort([-result["score"].abs(), result["component"]])].reset_index(drop=True)

"""`tl.differential_expression`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.design import Design, NoReplicatesError, SampleDesign, read_design, validate_alpha
from sctrees._adata.inputs.validation import format_names, require_integer
from sctrees._adata.methods.pseudobulk import sum_counts
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.storage.fingerprints import InputMatrix
from sctrees._adata.storage.results import store_result, validate_target
from sctrees._adata.trees.clades import Clades
from sctrees._adata.trees.serialization import validate_not_tree_key
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import ExcludedDataWarning, InputError
from sctrees._base.log import logger, warn
from sctrees._base.optional import import_optional
from sctrees._base.parallel import Workers

_MIN_GENE_COUNTS = 10  # in all samples of a group together, as DESeq2 recommends
_COLUMNS = {
    "baseMean": "mean",
    "log2FoldChange": "log_fold_change",
    "lfcSE": "error",
    "stat": "statistic",
    "pvalue": "p_value",
    "padj": "q_value",
}


@accept_series("sample_key", "condition_key", "groupby")
@fill_shared_docs
def differential_expression(
    adata: AnnData,
    sample_key: str,
    condition_key: str,
    groupby: Clades | None = None,
    *,
    design: Design = None,
    contrast: Sequence[Any] | None = None,
    alpha: float = 0.05,
    min_cells: int = 10,
    key: str = "bonsai",
    layer: str | None = None,
    key_added: str = "expression",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Find the genes that differ between conditions in each cluster or clade, with the samples as replicates.

    The raw counts of each sample's cells are summed (pseudobulk) and tested with PyDESeq2 (Muzellec et al., 2023),
    which comes with the `deseq` extra. The alignment of batches never changes these counts.

    Parameters
    ----------
    {adata}
    {study_design}
    groupby
        A column of `obs`; by default `"<key>_cluster"`, from :func:`sctrees.tl.cut_tree`. Or clades by name, as in
        :func:`sctrees.get.pseudobulk`. A group that lacks replicates is left out, with a warning.
    alpha
        The false discovery rate within each group.
    min_cells
        Use a sample for a group only if it has this many cells there.
    {key}
    {counts_layer}
    {key_added}
    {n_jobs}
    {copy}

    Returns
    -------
    The copy, or None.

    `uns["expression"]`
        The `table` of :func:`sctrees.get.differential_expression`, and the `comparison` in words.

    Examples
    --------
    >>> adata = sct.datasets.treated_samples(n_genes=100)
    >>> sct.tl.differential_expression(adata, "sample", "condition", "cell_type", design="~ donor + condition")
    """
    validate_target(adata, key_added, copy=copy)
    validate_not_tree_key(adata, key_added)
    validate_alpha(alpha)
    require_integer(min_cells, "min_cells")
    import_optional("pydeseq2", "deseq")
    study = read_design(adata, sample_key, condition_key, design, contrast)
    tables = {}
    skipped = {}
    with Workers(n_jobs) as workers:
        sums = sum_counts(adata, groupby, sample_key, key, layer, workers, "groupby")
        is_usable = (sums.obs["n_cells"] >= min_cells).to_numpy() & np.asarray(sums.X).any(axis=1)
        for group in sums.obs["clade"].cat.categories:
            samples = sums[is_usable & (sums.obs["clade"] == group).to_numpy()]
            try:
                subset = study.select_samples(study.conditions.index.isin(samples.obs["sample"]))
            except NoReplicatesError as error:
                skipped[group] = error
            else:
                tables[group] = _test_genes(samples, subset, alpha, workers)
    if not tables:
        raise InputError(
            f"No group has enough samples with `min_cells={min_cells}` cells. If the groups follow the conditions, "
            f"build the tree with `batch_key={sample_key!r}`. {next(iter(skipped.values()), '')}"
        )
    if skipped:
        warn(f"Too few samples have `min_cells={min_cells}` cells in {format_names(skipped)}.", ExcludedDataWarning)
    table = pd.concat(tables, names=["group", "gene"]).reset_index()
    table = table.astype({"group": pd.CategoricalDtype(list(tables)), "gene": "category"})
    logger.info("%s tests are significant, %s", f"{(table['q_value'] <= alpha).sum():,}", study.description)
    params = {
        "sample_key": sample_key,
        "condition_key": condition_key,
        "groupby": f"{key}_cluster" if groupby is None else groupby if isinstance(groupby, str) else "clades",
        "design": design,
        "contrast": study.contrast,
        "alpha": alpha,
        "min_cells": min_cells,
        "layer": layer,
    }
    uns = {"table": table, "comparison": study.description}
    return store_result(
        adata,
        key_added,
        tool="differential_expression",
        params=params,
        uns=uns,
        columns=study.columns,
        matrix=InputMatrix(layer, reads_counts=True),
        copy=copy,
    )


def _test_genes(samples: AnnData, study: SampleDesign, alpha: float, workers: Workers) -> pd.DataFrame:
    """Return DESeq2's Wald test of each expressed gene of the pseudobulk `samples`, most significant first."""
    counts = np.asarray(samples.X)
    is_expressed = counts.sum(axis=0) >= _MIN_GENE_COUNTS
    if not is_expressed.any():
        raise InputError(f"No gene has {_MIN_GENE_COUNTS} counts in {samples.obs['clade'].iloc[0]!r}. Drop that group.")
    index = study.conditions.index
    inference = import_optional("pydeseq2.default_inference", "deseq").DefaultInference(n_cpus=workers.n_jobs)
    model = import_optional("pydeseq2.dds", "deseq").DeseqDataSet(
        counts=pd.DataFrame(counts[:, is_expressed], index).rename(columns=str),
        metadata=pd.DataFrame(index=index),
        design=pd.DataFrame(study.matrix, index).rename(columns=str),
        size_factors_fit_type="ratio" if counts.all(axis=0).any() else "poscounts",
        inference=inference,
        quiet=True,
    )
    model.deseq2()
    contrast = np.eye(study.matrix.shape[1])[-1]
    test = import_optional("pydeseq2.ds", "deseq").DeseqStats(model, contrast, alpha, inference=inference, quiet=True)
    test.summary()
    table = test.results_df[list(_COLUMNS)].rename(columns=_COLUMNS).set_axis(samples.var_names[is_expressed])
    # A p-value underflows for strong effects, and is NaN for a gene with an outlying sample.
    return table.iloc[np.lexsort([-table["statistic"].abs(), table["p_value"].isna()])]

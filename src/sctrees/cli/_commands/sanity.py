"""`sctrees sanity`."""

from typing import TYPE_CHECKING, Annotated

import sctrees as sct
from sctrees.cli import _options as options
from sctrees.cli._definition import define_command
from sctrees.cli._options import define_option

if TYPE_CHECKING:
    from anndata import AnnData

    from sctrees.cli._result_writer import ResultWriter

_LAYER_BY_SUFFIX = {"_values.csv": "sanity", "_errors.csv": "sanity_error"}


@define_command("sanity", "_genes.csv", *_LAYER_BY_SUFFIX)
def run_sanity(
    adata: AnnData,
    writer: ResultWriter,
    layer: options.Layer = None,
    mask_var: options.MaskVar = None,
    batch_key: options.BatchKey = None,
    tables: Annotated[bool, define_option("Also write both layers as tables of genes by cells.", "--tables")] = False,
    n_jobs: options.JobCount = None,
) -> None:
    """Convert counts to log fold changes with error bars.

    Writes sanity.h5ad, with the layers sanity and sanity_error, and tables of the cells and genes.
    The bonsai command includes this step.
    """
    sct.pp.sanity(adata, layer=layer, batch_key=batch_key, mask_var=mask_var, n_jobs=n_jobs)
    if tables:
        fitted = adata[:, adata.var["sanity_mean"].notna().to_numpy()]
        for suffix, layer_name in _LAYER_BY_SUFFIX.items():
            writer.write_table(suffix, fitted.to_df(layer_name).T, "gene")
    writer.write_var("_genes.csv", adata, "gene")

"""`sctrees bgp`."""

from typing import TYPE_CHECKING, Annotated, Literal

import sctrees as sct
from sctrees._base.log import logger
from sctrees.cli import _options as options
from sctrees.cli._definition import define_command
from sctrees.cli._options import define_option

if TYPE_CHECKING:
    from anndata import AnnData

    from sctrees.cli._result_writer import ResultWriter

_RESULT_COLUMNS = (
    "branching",
    "log_bayes_factor",
    "arm_pvalue",
    "arm_pvalue_adj",
    "time",
    "time_low",
    "time_high",
    "higher_arm",
    "status",
)
# Limits on the top-ranked genes of each branch point.
_MAX_PLOTTED_FITS = 3  # one row of panels
_MAX_PLOTTED_TIMES = 50  # legible labels in one panel
_MAX_ORDERED_GENES = 200  # the table of pairwise order grows quadratically
# Figure sizes in inches.
_PANEL_WIDTH = 5.6
_FIT_PANEL_HEIGHT = 4.4
_TIME_PANEL_MARGIN = 1.6
_HEIGHT_PER_GENE = 0.17


@define_command("bgp", "_genes.csv", "_order.csv", ".png", "_fits.png")
def run_bgp(
    adata: AnnData,
    writer: ResultWriter,
    pseudotime: Annotated[str | None, define_option("The annotation with the pseudotime.", metavar="COLUMN")] = None,
    branch: Annotated[
        str | None, define_option("The annotation that labels the trunk and arms.", metavar="COLUMN")
    ] = None,
    key: Annotated[
        str | None, define_option("Instead, a result in the h5ad; by default the only one.", metavar="NAME")
    ] = None,
    arms: Annotated[
        list[str] | None,
        define_option(
            "Passed twice, the arms to compare: labels, or COLUMN=VALUE for bonsai.", "--arm", metavar="LABEL"
        ),
    ] = None,
    trunk: Annotated[str | None, define_option("The cells before the split, as COLUMN=VALUE.", metavar="CELLS")] = None,
    layer: options.Layer = None,
    use_raw: Annotated[bool, define_option("Fit all genes of the h5ad's raw.", "--use-raw")] = False,
    mask_var: options.MaskVar = None,
    likelihood: Annotated[
        Literal["auto", "negative_binomial", "gaussian"],
        define_option("The noise model; negative binomial for counts."),
    ] = "auto",
    batch_key: Annotated[
        str | None, define_option("The annotation with the batches, within which arms are compared.", metavar="COLUMN")
    ] = None,
    fdr: Annotated[float, define_option("The false discovery rate of the calls.")] = 0.05,
    confidence: Annotated[float, define_option("The prior probability that a cell's label is correct.")] = 0.99,
    times: Annotated[int, define_option("The number of candidate branching times.")] = 20,
    share_assignments: Annotated[
        bool, define_option("Fit one assignment of cells to arms for all genes.", "--share-assignments")
    ] = False,
    n_jobs: options.JobCount = None,
) -> None:
    """Find which genes branch, and when.

    Pass the h5ad that wishbone, sts or bonsai wrote, or name the columns of any other trajectory. Writes bgp.h5ad,
    tables of the genes' branching times and order, and figures. Needs the bgp extra.
    """
    from sctrees._adata.storage.results import read_entry
    from sctrees.cli._arguments import parse_cells

    arms_are_selections = branch is None
    sct.tl.bgp(
        adata,
        pseudotime,
        branch,
        key=key,
        arms=[parse_cells(adata, arm, "arms") if arms_are_selections and "=" in arm else arm for arm in arms or ()]
        or None,
        trunk=trunk,
        layer=layer,
        use_raw=use_raw,
        mask_var=mask_var,
        likelihood=likelihood,
        batch_key=batch_key,
        fdr=fdr,
        confidence=confidence,
        times=times,
        share_assignments=share_assignments,
        n_jobs=n_jobs,
    )
    result_keys = list(read_entry(adata, "bgp").get("forks", ["bgp"]))  # one for each branch point
    _write_tables(writer, adata, result_keys)
    _write_figures(writer, adata, result_keys)


def _rank_branching_genes(adata: AnnData, key: str) -> list[str]:
    """Return the branching genes by descending Bayes factor. Duplicate names are ambiguous, and are omitted."""
    from sctrees._adata.methods.bgp import read_bgp_result

    result = read_bgp_result(adata, key)
    genes = result.find_genes(None)
    return list(result.gene_names[genes[~result.gene_names.duplicated(keep=False)[genes]]])


def _write_tables(writer: ResultWriter, adata: AnnData, result_keys: list[str]) -> None:
    import pandas as pd

    from sctrees._adata.methods.bgp import read_bgp_result

    gene_tables = []
    order_tables = []
    for key in result_keys:
        result = read_bgp_result(adata, key)
        first_arm, second_arm = result.arm_names
        table = pd.DataFrame({name: result.get_var(name) for name in _RESULT_COLUMNS}, result.gene_names)
        table = table[table["status"] != "not selected"].assign(fork=key, first_arm=first_arm, second_arm=second_arm)
        gene_tables.append(table.sort_values(["branching", "log_bayes_factor"], ascending=False, kind="stable"))
        top_genes = _rank_branching_genes(adata, key)[:_MAX_ORDERED_GENES]
        order_tables.append(sct.get.bgp_network(adata, top_genes, key=key).assign(fork=key))
        logger.info("%s: %s of %s genes branch", key, f"{table['branching'].sum():,}", f"{len(table):,}")
    writer.write_table("_genes.csv", pd.concat(gene_tables), "gene")
    writer.write_table("_order.csv", pd.concat(order_tables))


def _write_figures(writer: ResultWriter, adata: AnnData, result_keys: list[str]) -> None:
    """Plot a panel of branching times and a row of fits for each branch point that has a branching gene."""
    from matplotlib import pyplot as plt

    genes_by_key = {key: genes for key in result_keys if (genes := _rank_branching_genes(adata, key))}
    if not (n_branch_points := len(genes_by_key)):
        return
    n_labels = min(max(map(len, genes_by_key.values())), _MAX_PLOTTED_TIMES)
    times_size = (_PANEL_WIDTH * n_branch_points, _TIME_PANEL_MARGIN + _HEIGHT_PER_GENE * n_labels)
    fits_size = (_PANEL_WIDTH * _MAX_PLOTTED_FITS, _FIT_PANEL_HEIGHT * n_branch_points)
    _, time_axes = plt.subplots(1, n_branch_points, figsize=times_size, squeeze=False, layout="constrained")
    _, fit_axes = plt.subplots(
        n_branch_points, _MAX_PLOTTED_FITS, figsize=fits_size, squeeze=False, layout="constrained"
    )
    for time_ax, fit_row, (key, genes) in zip(time_axes[0], fit_axes, genes_by_key.items(), strict=True):
        sct.pl.bgp_times(adata, genes[:_MAX_PLOTTED_TIMES], key=key, ax=time_ax)
        if len(genes) > _MAX_PLOTTED_TIMES:
            time_ax.set_title(
                f"The {_MAX_PLOTTED_TIMES} strongest of {len(genes):,} branching genes", fontsize="medium"
            )
        for ax, gene in zip(fit_row, genes, strict=False):
            sct.pl.bgp_gene(adata, gene, key=key, ax=ax)
        for ax in fit_row[len(genes) :]:
            ax.set_axis_off()
    writer.write_figure(".png", time_axes)
    writer.write_figure("_fits.png", fit_axes)

"""`sctrees bonsai`."""

import inspect
from annotationlib import Format
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import sctrees as sct
from sctrees._base.errors import InputError
from sctrees._base.log import logger, warn
from sctrees.cli import _options as options
from sctrees.cli._definition import TREE_SUFFIXES, define_command
from sctrees.cli._options import define_option

if TYPE_CHECKING:
    from anndata import AnnData

    from sctrees.cli._result_writer import ResultWriter

_MAX_MARKER_PANELS = 24  # clusters in the figure of markers; more panels would be illegible


@define_command(
    "bonsai", *TREE_SUFFIXES, ".png", "_genes.csv", "_markers.csv", "_markers.png", "_posteriors.h5ad", "_abundance.csv"
)
def run_bonsai(
    adata: AnnData,
    writer: ResultWriter,
    model: Annotated[
        Literal["factors", "paper"], define_option("For counts: add count factors, or use the published likelihood.")
    ] = "factors",
    layer: options.Layer = None,
    error_layer: Annotated[str | None, define_option("A layer of error bars for the values.", metavar="NAME")] = None,
    use_rep: options.UseRep = None,
    mask_var: options.MaskVar = None,
    cofactor: options.Cofactor = None,
    batch_key: Annotated[
        list[str] | None, define_option("Align the batches of these annotations, as A,B.", metavar="COLUMNS")
    ] = None,
    min_snr: Annotated[float, define_option("The minimum signal-to-noise ratio of a gene.")] = 1.0,
    init: Annotated[
        str, define_option("The initial tree: ward, greedy, an annotation or a Newick file.", metavar="START")
    ] = "ward",
    effort: Annotated[int, define_option("Above 1, perturb the tree and repeat the search.")] = 1,
    strategy: Annotated[
        Literal["auto", "full", "backbone"], define_option("Search the whole tree at once, or grow it in regions.")
    ] = "auto",
    checkpoint: Annotated[
        Path | None, define_option("Save checkpoints here, and resume from them.", metavar="DIRECTORY")
    ] = None,
    cellstates: Annotated[
        bool, define_option("Group the cells into states, and build their tree.", "--cellstates")
    ] = False,
    root: Annotated[str | None, define_option("Root the tree at a cell, or at COLUMN=VALUE.", metavar="CELLS")] = None,
    n_clusters: Annotated[
        int | None, define_option("The number of clusters; by default inferred.", metavar="N", min=1)
    ] = None,
    resolution: Annotated[
        float | None, define_option("Above 1, infer more clusters; below 1, fewer.", metavar="X", min=0)
    ] = None,
    support: Annotated[
        bool, define_option("Compute branch support, and mark the supported branches.", "--support")
    ] = False,
    posteriors: Annotated[
        bool, define_option("Write the genes' values and errors at every node.", "--posteriors")
    ] = False,
    genes: Annotated[
        list[str] | None, define_option("Genes for the posteriors, and to add to the page, as A,B,C.", metavar="NAMES")
    ] = None,
    sample_key: Annotated[
        str | None, define_option("Test which clades change in abundance, with these replicates.", metavar="COLUMN")
    ] = None,
    condition_key: Annotated[str | None, define_option("The condition to test.", metavar="COLUMN")] = None,
    design: Annotated[
        str | None, define_option("The test's model, such as '~ donor + condition'.", metavar="FORMULA")
    ] = None,
    color: options.Color = None,
    n_jobs: options.JobCount = None,
    rng: options.Seed = 0,
) -> None:
    """Build the tree of cells from counts.

    Runs Sanity and Bonsai, cuts the tree into clusters, and finds their markers. Writes bonsai.h5ad, a Newick tree,
    tables, a pair of files for Taxonium, figures, and bonsai.html, an explorer that needs no network.
    """
    from sctrees.cli._arguments import apply_cofactor, parse_obs_columns, validate_color

    batch_columns = parse_obs_columns(adata, batch_key or [], "batch_key")
    if (sample_key is None) != (condition_key is None) or (design and not sample_key):
        raise InputError("The test of abundance needs both `sample_key` and `condition_key`.")
    for argument, column in {"sample_key": sample_key, "condition_key": condition_key}.items():
        parse_obs_columns(adata, [column] if column else [], argument)

    # The arguments that `tl.bonsai` has and `tl.bonsai_states` lacks.
    cell_tree_arguments: dict[str, Any] = {
        "model": model,
        "error_layer": error_layer,
        "use_rep": use_rep,
        "batch_key": batch_columns if len(batch_columns) > 1 else next(iter(batch_columns), None),
        "init": init,
        "effort": effort,
        "strategy": strategy,
        "checkpoint": checkpoint,
    }
    if cellstates:
        defaults = inspect.signature(sct.tl.bonsai, annotation_format=Format.FORWARDREF).parameters
        conflicts = [name for name, value in cell_tree_arguments.items() if value != defaults[name].default]
        if support:
            conflicts.append("support")
        if conflicts:
            raise InputError(
                f"`cellstates` builds a tree of pooled counts, and cannot be combined with `{conflicts[0]}`."
            )
    validate_color(adata, color, ("bonsai_cluster", "bonsai_pseudotime", *["cellstates"] * cellstates))
    if (n_clusters or 0) > adata.n_obs:
        raise InputError(f"`n_clusters={n_clusters}` exceeds the {adata.n_obs:,} cells.")
    if resolution is not None and (n_clusters is not None or cellstates or model == "paper" or not resolution):
        raise InputError("`resolution` must be positive, and excludes `n_clusters`, `cellstates` and `model=paper`.")

    apply_cofactor(adata, cofactor, layer)
    common_arguments: dict[str, Any] = {"layer": layer, "n_jobs": n_jobs, "rng": rng}
    if cellstates:
        sct.tl.cellstates(adata, **common_arguments)
        sct.tl.bonsai_states(adata, key_added="bonsai", mask_var=mask_var, min_snr=min_snr, **common_arguments)
    else:
        sct.tl.bonsai(adata, **cell_tree_arguments, mask_var=mask_var, min_snr=min_snr, **common_arguments)
    if root is not None:
        sct.tl.reroot(adata, root)
    if support:
        sct.tl.support(adata, n_jobs=n_jobs)
    sct.tl.cut_tree(adata, n_clusters, resolution=resolution, n_jobs=n_jobs, rng=rng)

    if len(clusters := adata.obs["bonsai_cluster"].cat.categories) > 1:
        with writer.defer_errors("the markers"):
            logger.info("finding the clusters' markers")
            sct.tl.markers(adata, "bonsai_cluster", layer=layer, error_layer=error_layer, n_jobs=n_jobs)
            writer.write_table("_markers.csv", sct.get.markers(adata))
            writer.write_figure("_markers.png", sct.pl.markers(adata, list(clusters[:_MAX_MARKER_PANELS]), show=False))
    if sample_key and condition_key:
        with writer.defer_errors("the test of abundance"):
            sct.tl.differential_abundance(adata, sample_key, condition_key, design=design)
            writer.write_table("_abundance.csv", sct.get.differential_abundance(adata))
    if posteriors:
        with writer.defer_errors("the posteriors"):
            requested_genes = genes or _find_tree_genes(adata)
            node_posteriors = sct.get.posteriors(
                adata, requested_genes, layer=layer, error_layer=error_layer, n_jobs=n_jobs
            )
            writer.write_h5ad("_posteriors.h5ad", node_posteriors)
    colors = list(dict.fromkeys([color or "bonsai_cluster", "bonsai_cluster"]))
    writer.write_figure(".png", sct.pl.tree(adata, colors, show=False))
    writer.write_tree(adata, color, genes)
    writer.write_var("_genes.csv", adata, "gene")


def _find_tree_genes(adata: AnnData) -> list[str]:
    """Return the genes that the tree was built from, or all genes if it was built from an embedding."""
    from sctrees._adata.storage.results import read_entry

    names = adata.var_names
    used = names[names.isin(read_entry(adata, "bonsai")["features"])]
    used = used if len(used) else names
    if (is_duplicate := used.duplicated(keep=False)).any():
        warn(
            f"The posteriors omit {is_duplicate.sum():,} genes with duplicate names, such as {used[is_duplicate][0]!r}."
        )
    return list(used[~is_duplicate])

"""`sctrees bnpc`."""

from typing import TYPE_CHECKING, Annotated, Literal, cast

import sctrees as sct
from sctrees._base.errors import InputError
from sctrees._base.log import warn
from sctrees.cli import _options as options
from sctrees.cli._definition import TREE_SUFFIXES, define_command
from sctrees.cli._options import define_option
from sctrees.cli._readers import read_mutation_calls

if TYPE_CHECKING:
    from anndata import AnnData
    from pandas import DataFrame

    from sctrees.cli._result_writer import ResultWriter

_TABLE_SUFFIXES = ("_clones.csv", "_genotypes.csv", "_mutations.csv", "_changes.csv", "_fractions.csv")
_FIGURE_SUFFIXES = (".png", "_tree.png", "_traces.png", "_fractions.png", "_fish.png")
_TAPESTRI_MIN_MUTATED = 0.01  # fraction of cells; rarer variants in unfiltered Tapestri output are mostly errors


@define_command("bnpc", *TREE_SUFFIXES, *_TABLE_SUFFIXES, *_FIGURE_SUFFIXES, read_input=read_mutation_calls)
def run_bnpc(
    adata: AnnData,
    writer: ResultWriter,
    layer: options.Layer = None,
    mask_var: options.MaskVar = None,
    filter_calls: Annotated[
        bool | None,
        define_option(
            "First mask low-quality calls, then drop the cells and mutations with over half their calls missing. "
            "By default only for Tapestri files.",
            "--filter/--no-filter",
        ),
    ] = None,
    min_mutated: Annotated[
        float | None,
        define_option(
            "Filter, and drop mutations present in less than this fraction of cells; for Tapestri, by default 0.01."
        ),
    ] = None,
    prior: Annotated[
        Literal["tree", "prevalence", "paper"],
        define_option("The model. The last two are mixtures without a tree; the paper's merges similar clones."),
    ] = "tree",
    germline: Annotated[
        str | None,
        define_option(
            "The boolean annotation of germline variants; by default, their population frequency.", metavar="COLUMN"
        ),
    ] = None,
    reads: Annotated[bool, define_option("Use the read counts, if the input has them.")] = True,
    false_positive: Annotated[float | None, define_option("Fix this error rate; by default it is learned.")] = None,
    false_negative: Annotated[float | None, define_option("Fix this error rate; by default it is learned.")] = None,
    doublets: Annotated[bool, define_option("Flag cells that are the union of two clones.")] = True,
    estimator: Annotated[Literal["mpear", "ml", "map"], define_option("The point estimator of the clones.")] = "mpear",
    n_chains: Annotated[int, define_option("The number of MCMC chains.")] = 4,
    n_steps: Annotated[int | None, define_option("MCMC steps in each chain; by default, until convergence.")] = None,
    max_time: Annotated[float | None, define_option("Stop sampling after this many seconds.")] = None,
    groupby: Annotated[
        str | None,
        define_option("The annotation of samples or time points, for the clones' fractions.", metavar="COLUMN"),
    ] = None,
    n_jobs: options.JobCount = None,
    rng: options.Seed = 0,
) -> None:
    """Find clones and their tree in mutation calls.

    A call is 0 (absent), 1 or 2 (present), or 3 (missing). Writes bnpc.h5ad, the clone tree as Newick, tables of the
    cells, clones and genotypes, a pair of files for Taxonium, figures, and the explorer bnpc.html.
    """
    from sctrees._adata.inputs.validation import format_names, get_obs_column
    from sctrees._adata.storage.results import find_entry, read_entry

    if groupby is not None:
        get_obs_column(adata, groupby, "groupby")
    if filter_calls is False and min_mutated is not None:
        raise InputError("`min_mutated` applies the filter, so it cannot be combined with `filter_calls=False`.")
    # Tapestri's pipeline reports every variant that it detects in any cell, and most are errors.
    is_unfiltered = "GQ" in adata.layers and find_entry(adata, "filter_genotypes") is None
    if filter_calls or min_mutated is not None or (is_unfiltered and filter_calls is None):
        if min_mutated is None:
            min_mutated = _TAPESTRI_MIN_MUTATED if is_unfiltered else 0.0
        sct.pp.filter_genotypes(adata, layer=layer, min_mutated=min_mutated)
        if isinstance(mask_var, list) and (removed := [name for name in mask_var if name not in adata.var_names]):
            warn(f"The filter removed {format_names(removed)}, which `mask_var` names.")
            mask_var = [name for name in mask_var if name not in removed]
    sct.tl.bnpc(
        adata,
        layer=layer,
        mask_var=mask_var,
        germline=germline,
        reads=reads,
        prior=prior,
        false_positive=false_positive,
        false_negative=false_negative,
        doublets=doublets,
        estimator=estimator,
        n_chains=n_chains,
        n_steps=n_steps,
        max_time=max_time,
        n_jobs=n_jobs,
        rng=rng,
    )
    entry = read_entry(adata, "bnpc")
    color = groupby or "bnpc_clone"
    writer.write_table("_clones.csv", entry["clones"], "clone")
    writer.write_table("_genotypes.csv", cast("DataFrame", adata.varm["bnpc_genotypes"]).astype("Int8"), "mutation")
    writer.write_var("_mutations.csv", adata, "mutation")
    writer.write_table("_changes.csv", entry["mutations"])
    writer.write_table("_fractions.csv", sct.get.clone_fractions(adata, groupby, rng=rng))
    writer.write_figure(".png", sct.pl.genotypes(adata, groupby, show=False))
    writer.write_figure("_tree.png", sct.pl.tree(adata, color, key="bnpc", show=False))
    writer.write_figure("_traces.png", sct.pl.bnpc_traces(adata, show=False))
    writer.write_figure("_fractions.png", sct.pl.clone_fractions(adata, groupby, rng=rng, show=False))
    if groupby is not None:
        writer.write_figure("_fish.png", sct.pl.fishplot(adata, groupby, rng=rng, show=False))
    writer.write_tree(adata, color)

"""`sctrees sts`."""

from typing import TYPE_CHECKING, Annotated, Literal

import sctrees as sct
from sctrees.cli import _options as options
from sctrees.cli._definition import TREE_SUFFIXES, TREND_SUFFIXES, define_command
from sctrees.cli._options import define_option

if TYPE_CHECKING:
    from anndata import AnnData

    from sctrees.cli._result_writer import ResultWriter


@define_command("sts", *TREE_SUFFIXES, ".png", "_scores.png", *TREND_SUFFIXES)
def run_sts(
    adata: AnnData,
    writer: ResultWriter,
    root: options.Root,
    other_roots: Annotated[
        list[str] | None, define_option("A further root, written like --root.", "--other-root", metavar="CELLS")
    ] = None,
    tips: Annotated[
        list[str] | None,
        define_option("A known terminal population, as COLUMN=VALUE or a cell's name.", "--tip", metavar="CELLS"),
    ] = None,
    time_key: Annotated[
        str | None, define_option("An annotation with the time at which each cell was sampled.", metavar="COLUMN")
    ] = None,
    label_key: Annotated[
        str | None, define_option("The annotation that names the branches; by default the root's.", metavar="COLUMN")
    ] = None,
    batch_key: options.BatchKey = None,
    use_rep: options.UseRep = None,
    cofactor: options.Cofactor = None,
    n_dims: Annotated[
        int | None, define_option("Use only the first dimensions; of a diffusion map, by default 14.")
    ] = None,
    curved: Annotated[bool, define_option("Let edges be cubic curves.", "--curved")] = False,
    criterion: Annotated[
        Literal["auto", "bic", "robust", "paper"], define_option("The criterion that selects the tree's size.")
    ] = "auto",
    n_vertices: Annotated[
        int | None, define_option("Select the best tree of this size, regardless of its score.")
    ] = None,
    max_vertices: Annotated[int, define_option("The maximum number of vertices.")] = 30,
    n_resamples: Annotated[int, define_option("The number of resampled fits, to measure each fork's support.")] = 0,
    genes: options.TrendGenes = None,
    color: options.Color = None,
    n_jobs: options.JobCount = None,
    rng: options.Seed = 0,
) -> None:
    """Order cells along a tree with any number of branch points.

    Fits a principal tree by stochastic tree search. Writes sts.h5ad, a Newick tree, a table of each cell's pseudotime
    and branch, trends, a pair of files for Taxonium, figures, and the explorer sts.html.
    """
    from sctrees.cli._arguments import apply_cofactor, parse_cells, validate_color

    validate_color(adata, color, ("sts_branch", "sts_pseudotime", "sts_distance"))
    apply_cofactor(adata, cofactor, None)
    sct.tl.sts(
        adata,
        [root, *(parse_cells(adata, text, "other_roots") for text in other_roots)] if other_roots else root,
        tips={text.rpartition("=")[2]: parse_cells(adata, text, "tips") for text in tips or ()},
        time_key=time_key,
        label_key=label_key or True,
        batch_key=batch_key,
        use_rep=use_rep,
        n_dims=n_dims,
        curved=curved,
        criterion=criterion,
        n_vertices=n_vertices,
        max_vertices=max_vertices,
        n_resamples=n_resamples,
        n_jobs=n_jobs,
        rng=rng,
    )
    writer.write_figure(".png", sct.pl.sts(adata, color or "sts_branch", show=False))
    writer.write_figure("_scores.png", sct.pl.sts_scores(adata, show=False))
    writer.write_trends(adata, genes, None)
    writer.write_tree(adata, color, genes)

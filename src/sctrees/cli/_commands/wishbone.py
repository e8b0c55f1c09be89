"""`sctrees wishbone`."""

from typing import TYPE_CHECKING, Annotated

import sctrees as sct
from sctrees._base.errors import InputError
from sctrees.cli import _options as options
from sctrees.cli._definition import TREND_SUFFIXES, define_command
from sctrees.cli._options import define_option

if TYPE_CHECKING:
    from anndata import AnnData

    from sctrees.cli._result_writer import ResultWriter


@define_command("wishbone", ".png", *TREND_SUFFIXES)
def run_wishbone(
    adata: AnnData,
    writer: ResultWriter,
    root: options.Root,
    layer: options.Layer = None,
    use_rep: options.UseRep = None,
    cofactor: options.Cofactor = None,
    mask_var: options.MaskVar = None,
    batch_key: options.BatchKey = None,
    components: Annotated[
        str | None,
        define_option("The diffusion components, as 1,2,3. By default the first 14.", metavar="NUMBERS"),
    ] = None,
    branch: Annotated[bool | None, define_option("Whether there is a branch point; by default inferred.")] = None,
    arms: Annotated[
        list[str] | None,
        define_option("Name an arm by a feature that is higher there, as helper=CD4.", "--arm", metavar="NAME=FEATURE"),
    ] = None,
    n_neighbors: Annotated[
        int | None, define_option("The number of neighbors in the kNN graph; by default up to 15.")
    ] = None,
    waypoints: Annotated[int, define_option("The number of cells to sample as waypoints.")] = 250,
    n_resamples: Annotated[
        int, define_option("The number of extra waypoint samples, to measure each cell's stability.")
    ] = 0,
    genes: options.TrendGenes = None,
    color: options.Color = None,
    n_jobs: options.JobCount = None,
    rng: options.Seed = 0,
) -> None:
    """Order cells along a trunk and two arms.

    Writes wishbone.h5ad, a table of each cell's pseudotime and branch, trends along the branches, and figures.
    """
    from sctrees.cli._arguments import apply_cofactor, validate_color

    validate_color(adata, color, ("wishbone_branch", "wishbone_pseudotime", "wishbone_score"))
    apply_cofactor(adata, cofactor, layer)
    sct.tl.wishbone(
        adata,
        root,
        use_rep=use_rep,
        layer=layer,
        mask_var=mask_var,
        batch_key=batch_key,
        components=None if components is None else _parse_components(components),
        branch="auto" if branch is None else branch,
        arms=dict(map(_parse_arm, arms)) if arms else None,
        n_neighbors=n_neighbors,
        waypoints=waypoints,
        n_resamples=n_resamples,
        n_jobs=n_jobs,
        rng=rng,
    )
    writer.write_figure(".png", sct.pl.wishbone(adata, color or "wishbone_branch", layer=layer, show=False))
    writer.write_trends(adata, genes, layer)


def _parse_components(text: str) -> list[int]:
    if not all(part.strip().isdecimal() for part in text.split(",")):
        raise InputError(f"`components` must list integers, such as 1,2,3; not {text!r}.")
    return [int(part) for part in text.split(",")]


def _parse_arm(text: str) -> tuple[str, str]:
    name, _, feature = text.partition("=")
    if not name or not feature:
        raise InputError(f"`arms` must have the form NAME=FEATURE, such as helper=CD4; not {text!r}.")
    return name, feature

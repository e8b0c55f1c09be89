"""Options of several subcommands. Each parameter has the name of the Python argument that it sets.

The aliases are assignments because Typer does not resolve `type` statements.
"""

from typing import Annotated, Any

import typer


def define_option(help_text: str, *flags: str, metavar: str | None = None, **settings: Any) -> Any:
    """Return a `typer.Option`. Without `flags`, Typer derives the flag from the parameter's name."""
    return typer.Option(*flags, help=help_text, metavar=metavar, **settings)


Layer = Annotated[str | None, define_option("The layer of an h5ad to read.", metavar="NAME")]
UseRep = Annotated[str | None, define_option("An embedding in obsm, or X, to use as coordinates.", metavar="NAME")]
MaskVar = Annotated[
    list[str] | None,
    define_option("Use only these features, as A,B,C, or those marked in this column of var.", metavar="NAMES"),
]
BatchKey = Annotated[
    str | None, define_option("Center each batch of this annotation on its own mean.", metavar="COLUMN")
]
Root = Annotated[
    str, define_option("The origin of pseudotime: a cell's name, or COLUMN=VALUE for a group.", metavar="CELLS")
]
Color = Annotated[str | None, define_option("An annotation or a gene to color the cells by.", metavar="NAME")]
TrendGenes = Annotated[
    list[str] | None,
    define_option(
        "The features to fit trends for, as A,B,C. By default all, if there are at most 100.", metavar="NAMES"
    ),
]
Cofactor = Annotated[
    float | None,
    define_option("First apply arcsinh(x / cofactor) to raw intensities: 5 for mass cytometry, about 150 for flow."),
]
JobCount = Annotated[
    int | None, define_option("The number of threads; by default all cores.", "-j", "--n-jobs", metavar="N")
]
Seed = Annotated[
    int, define_option("The random seed. The same seed gives the same result.", "--seed", metavar="N", min=0)
]

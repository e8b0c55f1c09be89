"""Read a subcommand's input. The parameters of these functions become its options."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

import sctrees as sct
from sctrees.cli._options import Layer, define_option

if TYPE_CHECKING:
    from anndata import AnnData

Transpose = Annotated[
    bool | None,
    define_option("Whether a table's rows are cells; by default inferred from its names. Transposes other formats."),
]
AnnotationColumns = Annotated[
    list[str] | None,
    define_option("A numeric column of INPUT that is not a measurement. May be repeated.", metavar="COLUMN"),
]


def read_measurements(
    input_path: Annotated[
        Path,
        typer.Argument(help="An h5ad, zarr, h5mu, loom, 10x, Matrix Market, table or FCS file.", metavar="INPUT"),
    ],
    transpose: Transpose = None,
    annotation_columns: AnnotationColumns = None,
    decimal: Annotated[Literal[".", ","] | None, define_option("A table's decimal mark, if it is ambiguous.")] = None,
    compensate: Annotated[bool, define_option("Apply an FCS file's spillover matrix.")] = True,
    dataset: Annotated[
        int | None, define_option("The data set of an FCS file that has several, from 0.", metavar="N", min=0)
    ] = None,
    modality: Annotated[str | None, define_option("The modality of an h5mu; by default RNA.", metavar="NAME")] = None,
) -> AnnData:
    """Call `io.read`."""
    return sct.io.read(
        input_path,
        transpose=transpose,
        annotation_columns=annotation_columns or (),
        decimal=decimal,
        compensate=compensate,
        dataset=dataset,
        modality=modality,
    )


def read_mutation_calls(
    input_path: Annotated[
        Path,
        typer.Argument(help="An h5ad, a Tapestri h5, or a matrix as for BnpC, SCITE, SCG or COMPASS.", metavar="INPUT"),
    ],
    transpose: Transpose = None,
    annotation_columns: AnnotationColumns = None,
    mutation_names: Annotated[Path | None, define_option("A file with one name on each line.", metavar="FILE")] = None,
    layer: Layer = None,
) -> AnnData:
    """Call `io.read_mutations`."""
    return sct.io.read_mutations(
        input_path,
        transpose=transpose,
        annotation_columns=annotation_columns or (),
        mutation_names=mutation_names,
        layer=layer,
    )

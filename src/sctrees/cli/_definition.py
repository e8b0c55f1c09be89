"""Wrap an analysis in the steps that all subcommands have in common: read the input, and write the results."""

import inspect
import logging
from annotationlib import Format
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from sctrees._base.errors import SctreesError
from sctrees._base.log import logger
from sctrees.cli._options import define_option
from sctrees.cli._output_directory import stage_outputs
from sctrees.cli._readers import read_measurements

if TYPE_CHECKING:
    from anndata import AnnData

type Command = Callable[..., None]

TREE_SUFFIXES = (".nwk", ".html", "_taxonium.nwk", "_taxonium.tsv")
TREND_SUFFIXES = ("_trends.csv", "_trends.png")


class IncompleteOutputError(SctreesError):
    """An optional step failed. The other results were written."""


def define_command(
    name: str, *suffixes: str, read_input: Callable[..., AnnData] = read_measurements
) -> Callable[[Command], Command]:
    """Make the subcommand `name` from `analyze(adata, writer, *options)`.

    Its options are those of `analyze`, those of `read_input`, and the common ones. `analyze` receives its options as
    `_arguments.resolve_options` returns them. `suffixes` lists every file that it may write; the h5ad and the table of
    cells are written after it returns.
    """

    def wrap_analysis(analyze: Command) -> Command:
        reader_parameters = _get_parameters(read_input)
        analysis_parameters = dict(list(_get_parameters(analyze).items())[2:])
        file_names = [name + suffix for suffix in (".h5ad", "_cells.csv", *suffixes)]

        def run_command(
            output_directory: Annotated[
                Path, define_option("The output directory.", "-o", "--out", metavar="DIRECTORY")
            ],
            overwrite: Annotated[
                bool, define_option("Replace this command's earlier results there.", "--overwrite")
            ] = False,
            quiet: Annotated[bool, define_option("Show only warnings and errors.", "-q", "--quiet")] = False,
            annotations: Annotated[
                Path | None,
                define_option("A table of cell labels, matched by name or position.", metavar="FILE", exists=True),
            ] = None,
            obs: Annotated[
                list[str] | None,
                define_option(
                    "Annotations to add to the HTML page, as A,B,C. By default it has only --color and the results.",
                    metavar="COLUMNS",
                ),
            ] = None,
            **options: Any,
        ) -> None:
            logger.setLevel(logging.WARNING if quiet else logging.INFO)
            input_paths = [path for path in (annotations, *options.values()) if isinstance(path, Path)]
            with stage_outputs(output_directory, file_names, input_paths, overwrite) as staging_directory:
                from sctrees.cli._arguments import add_annotations, parse_obs_columns, resolve_options
                from sctrees.cli._result_writer import ResultWriter

                adata = read_input(**{key: options[key] for key in reader_parameters})
                if annotations is not None:
                    add_annotations(adata, annotations)
                writer = ResultWriter(staging_directory, name, obs and parse_obs_columns(adata, obs, "obs", name))
                writer.require_disk_space(adata)
                analyze(adata, writer, **resolve_options(adata, {key: options[key] for key in analysis_parameters}))
                writer.write_data(adata)
            if writer.error_messages:
                raise IncompleteOutputError(" ".join(writer.error_messages))

        # Typer reads the options from the signature, and lists them in its order.
        *common_parameters, annotations_parameter, obs_parameter, _ = _get_parameters(run_command).values()
        page_parameters = {"obs": obs_parameter} if ".html" in suffixes else {}
        other_parameters = (
            analysis_parameters | page_parameters | {"annotations": annotations_parameter} | reader_parameters
        )
        parameters = [
            parameter.replace(kind=parameter.KEYWORD_ONLY)
            for parameter in (*common_parameters, *other_parameters.values())
        ]
        run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        run_command.__name__ = name
        run_command.__doc__ = analyze.__doc__
        return run_command

    return wrap_analysis


def _get_parameters(function: Callable[..., object]) -> dict[str, inspect.Parameter]:
    """Return the parameters by name. Types that are imported only for type checking remain forward references."""
    return dict(inspect.signature(function, annotation_format=Format.FORWARDREF).parameters)

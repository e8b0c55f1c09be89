"""Register the subcommands, and report their errors and warnings on stderr."""

import atexit
import gc
import logging
import re
import signal
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

import sctrees as sct
from sctrees._base.errors import ConvergenceWarning, InputError, SctreesError, SctreesWarning
from sctrees._base.log import logger
from sctrees.cli._commands.bgp import run_bgp
from sctrees.cli._commands.bnpc import run_bnpc
from sctrees.cli._commands.bonsai import run_bonsai
from sctrees.cli._commands.sanity import run_sanity
from sctrees.cli._commands.sts import run_sts
from sctrees.cli._commands.wishbone import run_wishbone

# Reported in one line; a warning is raised if a filter makes it an error. Any other exception keeps its traceback.
_USER_ERRORS = (SctreesError, OSError, SctreesWarning)
_SIGNAL_STATUS_OFFSET = 128  # by shell convention, a process ended by signal n has the status 128 + n
_GC_THRESHOLD = 100_000  # allocations; at the default, collections take a tenth of the time of the imports

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for _command in (run_bonsai, run_sanity, run_wishbone, run_sts, run_bgp, run_bnpc):
    app.command()(_command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"sctrees {sct.__version__}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Infer trees from single-cell data. Each command reads one data set and writes its results to a directory.

    \b
      sctrees bonsai counts.h5ad -o out
      sctrees bonsai --help
    """  # noqa: D301 (the backspace disables line wrapping)


def main(args: Sequence[str] | None = None) -> int:
    """Run the command line `args`, by default `sys.argv[1:]`, and return its exit status."""
    if args is None:  # the process is this command's own
        gc.set_threshold(_GC_THRESHOLD)
        atexit.register(gc.freeze)  # skips the interpreter's final collections, which traverse every imported module
    args = list(sys.argv[1:] if args is None else args) or ["--help"]
    command_name = args[0]
    group: Any = typer.main.get_command(app)
    command = group.commands.get(command_name)
    flag_by_parameter = {param.name: max(param.opts, key=len) for param in command.params} if command else {}

    def print_diagnostic(severity: str, cause: object) -> None:
        message = " ".join(f"{cause} {_find_hint(command_name, cause, flag_by_parameter)}".split())
        print(f"sctrees: {severity}: {_format_as_flags(message, flag_by_parameter)}", file=sys.stderr)

    def rewrite_record(record: logging.LogRecord) -> bool:
        record.msg = _format_as_flags(record.getMessage(), flag_by_parameter)
        record.args = ()
        return True

    logger.addFilter(rewrite_record)
    previous_level = logger.level
    # Batch schedulers end a job with SIGTERM. As `SystemExit`, it lets the staging directory be removed.
    previous_handler = signal.signal(signal.SIGTERM, lambda *_: sys.exit(_SIGNAL_STATUS_OFFSET + signal.SIGTERM))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda warning, *_, **__: print_diagnostic("warning", warning)
            return group.main(args, "sctrees", standalone_mode=False) or 0
    except typer.TyperException as error:
        help_command = f"sctrees {command_name} --help" if command else "sctrees --help"
        print_diagnostic("error", f"{error.format_message()} (see '{help_command}')")
        return error.exit_code
    except _USER_ERRORS as error:
        print_diagnostic("error", error)
        return 1
    finally:
        logger.removeFilter(rewrite_record)
        logger.setLevel(previous_level)
        signal.signal(signal.SIGTERM, previous_handler)


def _find_hint(command_name: str, cause: object, flag_by_parameter: Mapping[str, str]) -> str:
    """Return the command-line equivalent of the Python call that the message of `cause` recommends, if there is one."""
    if isinstance(cause, InputError) and "cofactor" in flag_by_parameter:
        from sctrees._base.errors import RawIntensitiesError  # too slow to import for `--help`

        if isinstance(cause, RawIntensitiesError):
            return "On the command line, pass `cofactor`: 5 for mass cytometry, about 150 for flow."
    if isinstance(cause, ConvergenceWarning) and command_name == "bnpc":
        return "This command plots the traces in bnpc_traces.png."
    return ""


def _format_as_flags(message: str, flag_by_parameter: Mapping[str, str]) -> str:
    """Rewrite the Python arguments that `message` quotes as flags: `min_snr=2` becomes `--min-snr 2`."""

    def format_argument(match: re.Match[str]) -> str:
        parameter, value = match.groups("")
        if (flag := flag_by_parameter.get(parameter)) is None:
            return match[0]
        if value == "False":
            return f"`--no-{flag.removeprefix('--')}`"
        return f"`{flag}`" if value in ("", "True") else f"`{flag} {value}`"

    return re.sub(r"`(\w+)(?:=([^`]*))?`", format_argument, message)

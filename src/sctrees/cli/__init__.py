"""The `sctrees` command. To keep `--help` fast, each subcommand imports the numerical libraries only when it runs."""

from sctrees.cli._main import main

__all__ = ["main"]

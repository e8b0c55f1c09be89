"""Packages that only an extra installs."""

from importlib import import_module
from typing import Any

from sctrees._base.errors import MissingExtraError


def import_optional(module: str, extra: str) -> Any:
    """Import `module`, or raise an error that names the `extra` that provides it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {error.name}, which comes with the `{extra}` extra. "
            f'In your clone of sctrees, run: pip install ".[{extra}]"'
        ) from error

"""Messages and progress bars, on stderr. The level of the `sctrees` logger governs both."""

import logging
import os
import sys
import warnings
from pathlib import Path
from typing import Any

from sctrees._base.errors import SctreesWarning

logger = logging.getLogger("sctrees")
logger.setLevel(logger.level or logging.INFO)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not logging.root.handlers:  # otherwise the application shows the record
            print(f"sctrees: {record.getMessage()}", file=sys.stderr)


logger.addHandler(_StderrHandler())


def warn(message: str, category: type[SctreesWarning] = SctreesWarning) -> None:
    """Issue a warning that is attributed to the first caller outside sctrees."""
    warnings.warn(message, category, skip_file_prefixes=(f"{Path(__file__).parents[1]}{os.sep}",))


def create_progress_bar(label: str | None, total: int | None = None, unit: str = "block") -> Any:
    """Return a tqdm bar that appears after two seconds, in a terminal or a notebook, and never if `label` is None.

    It is text in a notebook too, since the output of a closed widget shows an error after a reload.
    """
    from tqdm import tqdm

    is_interactive = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
    is_hidden = label is None or not is_interactive or not logger.isEnabledFor(logging.INFO)
    # With one position for all bars, tqdm sends no cursor movements, which a notebook would print.
    return tqdm(
        desc=label, total=total, unit=unit, delay=2, mininterval=0.5, leave=False, position=0, disable=is_hidden
    )

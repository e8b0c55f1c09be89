"""The public names of sctrees, as paths such as `tl.bonsai`."""

import inspect
from operator import attrgetter

import pytest

import sctrees as sct

MODULES = ("pp", "tl", "pl", "get", "io", "datasets")
PUBLIC = [f"{module}.{name}" for module in MODULES for name in getattr(sct, module).__all__]
DOCUMENTED = [
    *PUBLIC,
    "Tree",
    "errors",  # one section for its classes, which have no members
    *(pytest.param(f"gp.{name}", marks=pytest.mark.needs("gpflow")) for name in sct.gp.__all__),
]


def get_docstring(path):
    """Return the object's own docstring; `inspect.getdoc` would fall back on that of a base class."""
    return inspect.cleandoc(attrgetter(path)(sct).__doc__)

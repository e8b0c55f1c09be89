"""BGP's GPflow classes. They need the `bgp` extra, and the first use of one imports TensorFlow."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sctrees._methods.bgp.kernel import BranchingKernel
    from sctrees._methods.bgp.model import BranchingGP, NegativeBinomial

__all__ = ["BranchingGP", "BranchingKernel", "NegativeBinomial"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module("sctrees._methods.bgp.model"), name)


def __dir__() -> list[str]:
    return __all__

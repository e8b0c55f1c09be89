"""The errors and warnings of sctrees, for `except` clauses and warning filters.

Examples
--------
>>> import warnings
>>> warnings.simplefilter("error", sct.errors.ConvergenceWarning)
>>> adata = sct.datasets.counts_on_tree(100)
>>> sct.tl.bonsai(adata)
>>> adata.X = sct.datasets.counts_on_tree(100, rng=1).X
>>> try:
...     sct.tl.support(adata)
... except sct.errors.OutdatedResultError:
...     print("Rerun tl.bonsai")
Rerun tl.bonsai
"""

from sctrees._base.errors import (
    ConvergenceWarning,
    ExcludedDataWarning,
    InputError,
    InputTypeError,
    InsufficientMemoryError,
    MissingExtraError,
    NotFoundError,
    OutdatedResultError,
    RawIntensitiesError,
    SctreesError,
    SctreesWarning,
)

__all__ = [
    "ConvergenceWarning",
    "ExcludedDataWarning",
    "InputError",
    "InputTypeError",
    "InsufficientMemoryError",
    "MissingExtraError",
    "NotFoundError",
    "OutdatedResultError",
    "RawIntensitiesError",
    "SctreesError",
    "SctreesWarning",
]

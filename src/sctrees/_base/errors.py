"""The errors and warnings that sctrees raises on purpose. Any other exception is a programming error.

Each error also subclasses the built-in exception for its condition, so `except ValueError` catches an `InputError`.
"""


class SctreesError(Exception):
    """Base class of the errors that a user can correct. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return Exception.__str__(self)  # KeyError would show the repr of the message


class InputError(SctreesError, ValueError):
    """An argument, an AnnData or a file has an invalid value."""


class InputTypeError(SctreesError, TypeError):
    """An argument has an invalid type."""


class NotFoundError(SctreesError, KeyError):
    """A requested column, layer, name or stored result does not exist."""


class InsufficientMemoryError(SctreesError, MemoryError):
    """The computation would need more memory than is available."""


class MissingExtraError(SctreesError, ImportError):
    """A package that only an extra installs is missing."""


class RawIntensitiesError(InputError):
    """Cytometry values have not been arcsinh-transformed."""


class OutdatedResultError(InputError):
    """An input of a stored result has changed since the result was computed."""


class SctreesWarning(UserWarning):
    """Base class of the warnings of sctrees."""


class ExcludedDataWarning(SctreesWarning):
    """Some cells or features are excluded from the result."""


class ConvergenceWarning(SctreesWarning):
    """An iterative algorithm stopped before it converged."""

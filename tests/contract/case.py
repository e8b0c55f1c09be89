from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    """A tool joins the contract with a file in `cases/` that defines `CASE`."""

    tool: Callable
    make_input: Callable  # a small AnnData whose X holds values that float32 represents exactly
    args: tuple = ()  # after adata; must not name cells
    plot: Callable | None = None  # plot(adata), after saving, reloading and subsetting
    read: Callable | None = None  # read(adata), which must refuse once X holds other data
    has_tree: bool = False
    allows_nan: bool = False
    reads_values: bool = True  # False if it looks at a tree alone
    needs: tuple = ()  # optional packages

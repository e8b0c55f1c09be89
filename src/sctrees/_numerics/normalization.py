"""Library-size normalization of counts."""

import numpy as np
from scipy import sparse

from sctrees._base.types import Bools, Floats


def compute_scale_factors(library_size: Floats) -> Floats:
    """Return the factor that scales each cell to the median library size; 0 for a cell without counts."""
    has_counts = library_size > 0
    return np.divide(np.median(library_size[has_counts]), library_size, out=np.zeros(len(has_counts)), where=has_counts)


def normalize_in_place(
    values: Floats | sparse.csr_array, scale_factors: Floats, *, log: bool, genes: Bools | None = None
) -> None:
    """Multiply each row of floating-point `values` by its scale factor, then apply log1p if `log`.

    With the mask `genes`, the other columns are unchanged.
    """
    is_selected = np.True_ if genes is None else genes
    if isinstance(values, np.ndarray):
        data = values
        factors = scale_factors[:, None]
    else:
        data = values.data
        factors = scale_factors.repeat(np.diff(values.indptr))
        is_selected = is_selected if genes is None else genes[values.indices]
    np.multiply(data, factors, out=data, where=is_selected)
    if log:
        np.log1p(data, out=data, where=is_selected)

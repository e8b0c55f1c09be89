"""Sums of rows by group."""

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from sctrees._base.types import Floats, Ints


def build_indicator_matrix(
    group: Ints, dtype: DTypeLike = np.float64, rows: Ints | None = None, shape: tuple[int, int] | None = None
) -> sparse.csr_array:
    """Return the (n_groups, n_rows) matrix with a 1 at each `(group[i], rows[i])`. By default, `rows[i]` is i."""
    rows = np.arange(len(group)) if rows is None else rows
    return sparse.csr_array((np.ones(len(group), dtype), (group, rows)), shape=shape)


def sum_by_group[Matrix: (Floats, sparse.csr_array)](values: Matrix, group: Ints) -> Matrix:
    """Return the sums of the rows of `values` within groups numbered from 0, in the dtype of `values`."""
    return build_indicator_matrix(group, values.dtype) @ values

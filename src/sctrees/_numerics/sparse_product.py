"""Products of sparse weights and sparse values whose result is dense."""

from typing import Any

import numpy as np
from scipy import sparse

from sctrees._base.jit import kernel
from sctrees._base.types import Floats, Ints


def sum_rows(weights: sparse.csr_array, values: Any) -> Floats:
    """Return `weights @ values` as a dense float64 array. `values` is dense or sparse."""
    if isinstance(values, np.ndarray):
        return weights @ values
    sums = np.zeros((weights.shape[0], values.shape[1]))
    add_weighted_rows(weights, values.tocsr(), sums)
    return sums


def add_weighted_rows(weights: sparse.csr_array, values: sparse.csr_array, sums: Any) -> None:
    """Add `weights @ values` to `sums` in place. SciPy's product would first find the structure of a sparse result."""
    factors = weights.indptr.astype(np.int64), weights.indices.astype(np.int64), weights.data.astype(sums.dtype)
    _add_products(factors, (values.indptr.astype(np.int64), values.indices, values.data), sums)


@kernel
def _add_products(weights: tuple[Ints, Ints, Floats], values: tuple[Ints, Ints, Floats], sums: Any) -> None:
    """Add the product of `weights` and `values`, each the `indptr`, `indices` and `data` of a CSR matrix, to `sums`."""
    weight_indptr, rows, factors = weights
    indptr, columns, data = values
    for group in range(len(sums)):
        for i in range(weight_indptr[group], weight_indptr[group + 1]):
            factor = factors[i]
            for j in range(np.uint64(indptr[rows[i]]), np.uint64(indptr[rows[i] + 1])):
                sums[group, np.uint32(columns[j])] += factor * data[j]

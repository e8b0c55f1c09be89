"""Many small symmetric matrices, each stored as its lower triangle, with the matrices along the last axis.

That layout lets one matrix product sum outer products, and SIMD lanes factorize several matrices at once.
"""

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import Floats, Ints, f32

_MIN_RELATIVE_PIVOT = 1e-6  # a smaller one is float32 rounding error


def pack_outer_products(rows: Floats) -> Floats:
    """Return the triangles (n_entries, n_rows) of each row's outer product with itself."""
    i, j = np.tril_indices(rows.shape[1])
    columns = np.ascontiguousarray(rows.T)
    return columns[i] * columns[j]


def get_diagonal_indices(size: int) -> Ints:
    """Return the indices of the diagonal entries in the triangle of a matrix with `size` rows."""
    return np.arange(1, size + 1).cumsum() - 1


def unpack_triangle(triangle: Floats) -> Floats:
    """Return the symmetric matrix of one `triangle` (n_entries,)."""
    size = int((2 * len(triangle)) ** 0.5)
    matrix = np.empty((size, size), triangle.dtype)
    i, j = np.tril_indices(size)
    matrix[i, j] = matrix[j, i] = triangle
    return matrix


def solve_positive_definite(triangles: Floats, vectors: Floats) -> tuple[Floats, Floats]:
    """Solve A x = b for float32 `triangles` of A (n_entries, n) and `vectors` b (n, size).

    Return x (n, size), and W (size, size, n) such that each inverse of A is W.T @ W.
    """
    n, size = vectors.shape
    factors = np.zeros((size, size, n), np.float32)
    _invert_cholesky_factors(np.ascontiguousarray(triangles), factors, np.empty((size, n), np.float32))
    return np.einsum("ijn,in->nj", factors, np.einsum("ijn,jn->in", factors, vectors.T.copy())), factors


@fastmath_kernel
def _invert_cholesky_factors(triangles: Floats, factors: Floats, cholesky_row: Floats) -> None:
    """Write the inverse Cholesky factors to `factors`, which must be zero. `cholesky_row` (size, n) is a workspace."""
    n = triangles.shape[1]
    for i in range(len(factors)):
        start = i * (i + 1) // 2
        diagonal = triangles[start + i]
        pivot = cholesky_row[i]
        for c in range(n):
            pivot[c] = diagonal[c]
        for j in range(i):
            entry = cholesky_row[j]
            for c in range(n):
                entry[c] = 0
            for m in range(j + 1):
                for c in range(n):
                    entry[c] += factors[j, m, c] * triangles[start + m, c]
            for m in range(j + 1):
                for c in range(n):
                    factors[i, m, c] -= factors[j, m, c] * entry[c]
            for c in range(n):
                pivot[c] -= entry[c] * entry[c]
        for c in range(n):
            factors[i, i, c] = 1
            pivot[c] = f32(1) / np.sqrt(max(pivot[c], f32(_MIN_RELATIVE_PIVOT) * diagonal[c]))
        for m in range(i + 1):
            for c in range(n):
                factors[i, m, c] *= pivot[c]

"""Keep the k smallest values of a stream in a sorted array, by insertion."""

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import Floats, Ints

_CHUNK_SIZE = 32  # values that one SIMD comparison screens; most chunks hold none of the k smallest


@fastmath_kernel
def insert_sorted(indices: Ints, smallest: Floats, index: int, value: float) -> bool:
    """Insert `value` into the ascending array `smallest`, and `index` at the same position of `indices`.

    The last entry is dropped. Return False, and change nothing, unless `value` is below it.
    """
    position = len(indices) - 1
    if value >= smallest[position]:
        return False
    while position > 0 and smallest[position - 1] > value:
        smallest[position] = smallest[position - 1]
        indices[position] = indices[position - 1]
        position -= 1
    smallest[position] = value
    indices[position] = index
    return True


@fastmath_kernel
def update_top_k(values: Floats, first_index: int, indices: Ints, smallest: Floats) -> None:
    """Merge each row of `values` (n, m) into the same row of `smallest` and `indices` (n, k), in place.

    Column j of `values` has the index `first_index + j`.
    """
    for i in range(len(values)):
        for start in range(0, values.shape[1], _CHUNK_SIZE):
            chunk = values[i, start : start + _CHUNK_SIZE]
            limit = smallest[i, -1]
            n_smaller = 0
            for j in range(len(chunk)):
                n_smaller += chunk[j] < limit
            for j in range(len(chunk) if n_smaller else 0):
                if chunk[j] < limit:
                    insert_sorted(indices[i], smallest[i], first_index + start + j, chunk[j])
                    limit = smallest[i, -1]

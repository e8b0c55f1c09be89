"""The calls in sparse form, and their counts in each clade.

Each variant's most frequent code is its default, and only the other codes are stored. So a pass over the cells costs
at most the number of observed calls, and far less if most variants are rare or most calls are missing.
"""

from typing import NamedTuple

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.parallel import split_range
from sctrees._base.types import NULL, Floats, Ints, i64
from sctrees._methods.bnpc.model import MISSING

_BLOCK_VALUES = 2_000_000


class Observations(NamedTuple):
    """The calls, by cell. With read counts they are latent (which alleles were amplified), and all are stored."""

    indptr: Ints  # [cell + 1]
    entry: Ints  # [stored call]: 4 * variant + code, as uint32
    default: Ints  # [variant]: the entry of the cells that store none
    read_likelihood: Floats  # [stored call, call] as float32; no rows without read counts
    has_zygosity: bool

    @property
    def n_variants(self) -> int:
        """The number of variants."""
        return len(self.default)


def count_codes(codes: Ints) -> Ints:
    """Return the counts (n_variants, 4) of `codes` (n_cells, n_variants)."""
    return np.stack([(codes == code).sum(axis=0, dtype=np.int32) for code in range(4)], axis=1, dtype=np.int64)


def build_observations(codes: Ints, read_likelihood: Floats | None, *, has_zygosity: bool) -> Observations:
    """Gather the entries of `codes`, int8 (n_cells, n_variants)."""
    n_cells, n_variants = codes.shape
    default = count_codes(codes).argmax(axis=1) if read_likelihood is None else np.full(n_variants, MISSING)
    default = default.astype(np.int8)
    offset = np.arange(0, 4 * n_variants, 4, dtype=np.uint32)
    blocks = [codes[rows] for rows in split_range(n_cells, _BLOCK_VALUES // n_variants)]
    entry = np.concatenate([(offset + block.view(np.uint8)).compress((block != default).ravel()) for block in blocks])
    indptr = np.r_[0, np.cumsum(np.concatenate([(block != default).sum(axis=1) for block in blocks]))]
    likelihood = np.empty((0, 3), np.float32) if read_likelihood is None else read_likelihood
    return Observations(indptr, entry, offset + default.view(np.uint8), likelihood, has_zygosity)


@fastmath_kernel
def find_code(data: Observations, cell: int, variant: int) -> int:
    """Return the code of one cell and variant, by binary search."""
    entries = data.entry[data.indptr[cell] : data.indptr[cell + 1]]
    low = 0
    high = len(entries)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if entries[middle] >> 2 < variant else (low, middle)
    return (entries[low] if low < len(entries) and entries[low] >> 2 == variant else data.default[variant]) & 3


@fastmath_kernel
def clear_counts(row: Ints) -> None:
    """Set `row` to zero."""
    for index in range(len(row)):
        row[index] = 0


@fastmath_kernel
def add_counts(row: Ints, other: Ints, sign: int) -> None:
    """Add `sign` times the counts `other` to `row`."""
    for index in range(len(row)):
        row[index] += sign * other[index]


@fastmath_kernel
def count_defaults(data: Observations, n_cells: int, row: Ints) -> None:
    """Complete `row` (4 n_variants,), the counts of the stored entries of `n_cells` cells."""
    for j in range(len(data.default)):
        row[data.default[j]] = n_cells - row[4 * j] - row[4 * j + 1] - row[4 * j + 2] - row[4 * j + 3]


@fastmath_kernel
def count_clades(data: Observations, label: Ints, parent: Ints, size: Ints, counts: Ints) -> None:
    """Write each clade's entries to `counts`, int32 (n_slots, 4 n_variants). Parents must precede their children."""
    for node in range(len(parent)):
        clear_counts(counts[node])
    for cell in range(len(label)):
        if label[cell] >= 0:
            row = counts[label[cell]]
            for index in data.entry[data.indptr[cell] : data.indptr[cell + 1]]:
                row[index] += 1
    for node in range(len(parent)):
        count_defaults(data, size[node], counts[node])
    for node in range(len(parent) - 1, 0, -1):
        add_counts(counts[parent[node]], counts[node], i64(1))


def count_groups(data: Observations, label: Ints, n_groups: int) -> Ints:
    """Return the counts (n_groups, 4 n_variants) of the entries of the cells with each int32 `label`."""
    counts = np.empty((n_groups + 1, 4 * data.n_variants), np.int32)
    leaf = label + (label >= 0)  # of a star tree
    size = np.bincount(leaf[leaf > 0], minlength=n_groups + 1)
    count_clades(data, leaf, np.r_[NULL, np.zeros(n_groups, np.int64)], size, counts)
    return counts[1:]

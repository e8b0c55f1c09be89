"""Measure how well a tree or an embedding preserves the distances from each cell to a sample of reference cells."""

from collections.abc import Callable, Sequence

import numpy as np

from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Floats, Ints

type DistanceFunction = Callable[[Ints], Floats]
"""Returns the distances (n_cells, n_references) of some cells, as a new array."""

_BLOCK_VALUES = 2**18  # distances per block, which then stays in the L2 cache
_MIN_RELATIVE_NORM = 1e-9  # distances that vary by less than this fraction of their mean are constant


def build_euclidean_distance(get_points: Callable[[Ints], Floats], references: Ints) -> DistanceFunction:
    """Return the distance function of the points (n_cells, n_dimensions) that `get_points` returns for any cells."""
    targets = get_points(references)
    center = targets.mean(axis=0)
    targets = targets - center

    def compute_distances(cells: Ints) -> Floats:
        points = get_points(cells) - center
        squared = points @ (-2 * targets.T) + (points**2).sum(axis=1)[:, None] + (targets**2).sum(axis=1)
        return np.sqrt(np.maximum(squared, 0, out=squared), out=squared)

    return compute_distances


def correlate_distances(
    data: DistanceFunction,
    representations: Sequence[DistanceFunction],
    n_cells: int,
    references: Ints,
    workers: Workers,
) -> Floats:
    """Return Pearson's r (n_representations, n_cells) between a cell's distances in `data` and in each representation.

    A cell's distance to itself is excluded. Where all distances are equal, r is 0.
    """

    def correlate_block(block: slice) -> Floats:
        cells = np.arange(block.start, block.stop)
        is_self = cells[:, None] == references

        def standardize_distances(compute_distances: DistanceFunction) -> Floats:
            values = compute_distances(cells).astype(float, copy=False)
            values[is_self] = 0
            mean = values.sum(axis=1) / (len(references) - is_self.sum(axis=1))
            values -= mean[:, None]
            values[is_self] = 0
            norm = np.sqrt(np.einsum("ij,ij->i", values, values))
            values /= np.where(norm > _MIN_RELATIVE_NORM * mean, norm, np.inf)[:, None]
            return values

        expected = standardize_distances(data)
        return np.array([np.einsum("ij,ij->i", expected, standardize_distances(other)) for other in representations])

    blocks = split_range(n_cells, _BLOCK_VALUES // len(references))
    return np.hstack(list(workers.map(correlate_block, blocks, "Comparing distances"))).clip(-1, 1)

"""Exact k-nearest-neighbor (kNN) search in Euclidean space."""

import numpy as np
from scipy.spatial import KDTree

from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Floats, Ints
from sctrees._numerics.top_k import update_top_k

_BLOCK_VALUES = 2**18  # distances per block, which then stays in the L2 cache
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def find_knn(
    queries: Floats, references: Floats, k: int, workers: Workers, label: str | None = None
) -> tuple[Ints, Floats]:
    """Return the indices of each query's `k` nearest `references` and the squared distances, both (n_queries, k).

    Rows are sorted by distance. The search is brute force, by matrix products. `label` names a progress bar.
    """
    indices = np.zeros((len(queries), k), np.int32)
    squared = np.full((len(queries), k), np.inf, np.result_type(queries, references))
    # A low-discrepancy order keeps the insertions few, even if the references are sorted along a trajectory.
    order = np.argsort(np.arange(len(references)) * _GOLDEN_RATIO % 1).astype(np.int32)
    # With a 1 appended to a query q, one product gives |r|^2 - 2 q.r for each reference r.
    coefficients = np.vstack([-2 * references[order].T, (references[order] ** 2).sum(axis=1)])

    def search_block(rows: slice) -> None:
        block = np.ones((len(indices[rows]), len(coefficients)), squared.dtype)
        block[:, :-1] = queries[rows]
        update_top_k(block @ coefficients, 0, indices[rows], squared[rows])

    workers.run(search_block, split_range(len(queries), max(_BLOCK_VALUES // len(references), 64)), label)
    return order[indices], np.maximum(squared + (queries**2).sum(axis=1)[:, None], 0)


def find_knn_kdtree(
    points: Floats, k: int, workers: Workers, label: str | None = None, eps: float = 0.0
) -> tuple[Ints, Floats]:
    """Return the indices of each point's `k` nearest points, itself included, and the distances, both (n_points, k).

    A k-d tree is faster than `find_knn` in few dimensions. Distances may be too long by a factor of `1 + eps`.
    """
    tree = KDTree(points, 32, balanced_tree=False)
    ranks = range(1, min(k, len(points)) + 1)
    blocks = split_range(len(points), 2048)
    distances, indices = zip(
        *workers.map(lambda rows: tree.query(points[rows], ranks, eps), blocks, label), strict=True
    )
    return np.vstack(indices), np.vstack(distances)

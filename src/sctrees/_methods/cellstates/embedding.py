"""A PCA embedding of the cells. It only proposes moves, which the score then accepts or rejects."""

import numpy as np
from scipy import sparse

from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Floats, Ints
from sctrees._numerics.aggregation import build_indicator_matrix, sum_by_group
from sctrees._numerics.normalization import compute_scale_factors, normalize_in_place
from sctrees._numerics.pca import compute_principal_axes

# The embedding only has to rank neighbors approximately, so these limits bound its cost.
_SAMPLE_SIZE = 4000  # cells from which the genes and the axes are estimated
_N_GENES = 2000
_N_COMPONENTS = 40
_N_POWER_ITERATIONS = 3
_BLOCK_CELLS = 4096  # per task of the projection
_EMPTY_CENTROID = 1e9  # the coordinate of an empty group, which is then no point's neighbor


def compute_embedding(counts: sparse.csr_array, rng: np.random.Generator, workers: Workers) -> Floats:
    """Return float32 (n_cells, n_components): a PCA of the log-normalized counts of the most overdispersed genes."""
    size = counts.sum(axis=1)
    sample = np.sort(rng.permutation(len(size))[:_SAMPLE_SIZE])
    sample_counts = counts[sample].astype(np.float32)
    totals = sample_counts.sum(axis=0)
    chi_squared = (1 / size[sample]) @ sample_counts.power(2) * size[sample].sum() / np.maximum(totals, 1) - totals
    genes = np.sort(np.argsort(-chi_squared, kind="stable")[:_N_GENES])
    scale_factors = compute_scale_factors(size).astype(np.float32)

    def normalize_rows(rows: Ints | slice) -> sparse.csr_array:
        values = counts[rows][:, genes].astype(np.float32)
        normalize_in_place(values, scale_factors[rows], log=True)
        return values

    centered = normalize_rows(sample).toarray()
    center = centered.mean(axis=0)
    centered -= center
    seed = int(rng.integers(2**31))
    axes = compute_principal_axes(centered, _N_COMPONENTS, seed, _N_POWER_ITERATIONS)[0].T.copy()
    blocks = split_range(len(size), _BLOCK_CELLS)
    return np.concatenate(list(workers.map(lambda rows: normalize_rows(rows) @ axes - center @ axes, blocks)))


def compute_centroids(points: Floats, label: Ints) -> Floats:
    """Return the mean point of each label. An unused label gets a distant point."""
    size = np.bincount(label).astype(points.dtype)[:, None]
    return np.where(size > 0, sum_by_group(points, label) / np.maximum(size, 1), _EMPTY_CENTROID)


def bisect_groups(points: Floats, label: Ints, n_iterations: int, rng: np.random.Generator) -> Ints:
    """Return 0 or 1 for each cell: its side of a hyperplane through the centroid of its label.

    The normal is initialized randomly, and each power iteration rotates it toward the group's first principal axis.
    """
    offset = points - compute_centroids(points, label)[label]
    indicator = build_indicator_matrix(label, points.dtype)
    projection = rng.standard_normal(len(points), np.float32)
    for _ in range(n_iterations):
        axis = indicator @ (offset * projection[:, None])
        axis /= np.linalg.norm(axis, axis=1, keepdims=True) + 1e-30
        projection = np.einsum("ij,ij->i", offset, axis[label])
    return (projection > 0).astype(np.int64)

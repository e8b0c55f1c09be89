"""A landmark diffusion map: a random walk from a cell to a nearby landmark, and on to a cell near that landmark.

With Z the cells' weights on the landmarks, the walk's eigenvectors are Z times those of a walk among the landmarks.
So every cell contributes to the map, but only an (n_landmarks, n_landmarks) matrix is decomposed.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import eigsh

from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Floats, Ints
from sctrees._numerics.neighbors import find_knn

_MAX_LANDMARKS = 6000  # bounds the size of the eigenproblem
_NEIGHBORHOOD_CELLS = 15  # that a cell's nearest landmarks should represent: scanpy's default number of neighbors
_MIN_NEIGHBORS = 8  # landmarks per cell, to keep the graph connected
_MAX_RADII = 10.0  # a cell has no weight on a landmark that is farther than this many of the landmark's kNN radii
_PROGRESS_LABEL = "Diffusion map"


@dataclass(frozen=True)
class DiffusionMap:
    """The nontrivial diffusion components of a connected set of `cells`. Column 0 is component 1."""

    cells: Ints
    components: Floats  # (n_cells, n_components), each with unit variance
    eigenvalues: Floats  # descending
    features: Ints = field(default_factory=lambda: np.empty(0, int))  # the input columns, if known
    expression: Floats | None = None  # (n_cells, n_dims): the points that the map was computed from, if known


def compute_diffusion_map(
    points: Floats, n_components: int, root_rows: Ints, workers: Workers, rng: np.random.Generator
) -> DiffusionMap:
    """Return the diffusion map of the connected component of `points` that contains most of `root_rows`."""
    # Duplicate cells would be each other's only neighbors.
    distinct, distinct_index = np.unique(points, axis=0, return_inverse=True)
    distinct = distinct - np.median(distinct, axis=0)
    weights = _compute_landmark_weights(distinct, _sample_landmarks(distinct, workers, rng), workers)
    affinity = (weights.T @ weights).tocsr()
    landmark_label = connected_components(affinity, directed=False)[1]
    nonempty_rows = np.flatnonzero(np.diff(weights.indptr))
    cell_label = np.full(len(distinct), NULL)
    cell_label[nonempty_rows] = landmark_label[weights.indices[weights.indptr[nonempty_rows]]]
    cell_label = cell_label[distinct_index]
    root_label = np.bincount(cell_label[root_rows] + 1).argmax() - 1
    cells = np.flatnonzero(cell_label == root_label)
    connected_landmarks = np.flatnonzero(landmark_label == root_label)
    if len(connected_landmarks) < 3:
        return DiffusionMap(cells, np.empty((len(cells), 0)), np.empty(0))
    eigenvalues, vectors = _compute_eigenpairs(affinity[connected_landmarks][:, connected_landmarks], n_components, rng)
    components = (weights[:, connected_landmarks] @ vectors)[distinct_index[cells]]
    return replace(standardize_components(cells, components, eigenvalues), expression=points[cells])


def merge_diffusion_maps(maps: list[DiffusionMap], n_components: int) -> DiffusionMap:
    """Return one map of disjoint sets of cells: `n_components` of each, and an indicator of each but the first."""
    cells = np.concatenate([part.cells for part in maps])
    order = np.argsort(cells)
    indicators = linalg.block_diag(*(np.ones((len(part.cells), 1)) for part in maps))[:, 1:]
    components = np.c_[indicators, linalg.block_diag(*(part.components[:, :n_components] for part in maps))]
    eigenvalues = np.concatenate([np.ones(len(maps) - 1), *(part.eigenvalues[:n_components] for part in maps)])
    expression = [part.expression for part in maps if part.expression is not None]
    merged = standardize_components(cells[order], components[order], eigenvalues)
    return replace(merged, expression=np.vstack(expression)[order] if expression else None)


def standardize_components(cells: Ints, components: Floats, eigenvalues: Floats) -> DiffusionMap:
    """Return the map with each component scaled to unit variance."""
    return DiffusionMap(cells, components / np.maximum(components.std(axis=0), 1e-300), eigenvalues)


def _sample_landmarks(points: Floats, workers: Workers, rng: np.random.Generator) -> Ints:
    """Sample landmarks with a bias to sparse regions, so that a rare stage keeps its internal order."""
    if len(points) <= _MAX_LANDMARKS:
        return np.arange(len(points))
    squared = find_knn(points, rng.choice(points, 500, replace=False), 5, workers, _PROGRESS_LABEL)[1][:, -1]
    return np.sort(np.argsort(rng.exponential(size=len(points)) / (squared**2 + 1e-300))[:_MAX_LANDMARKS])


def _compute_landmark_weights(points: Floats, landmarks: Ints, workers: Workers) -> sparse.csr_array:
    """Return Z (n_cells, n_landmarks). A row sums to 1, or is empty if the cell is far from all landmarks."""
    # If a landmark represents several cells, use fewer neighbors; more would oversmooth a rare stage.
    n_neighbors = min(np.sqrt(len(landmarks)), max(_NEIGHBORHOOD_CELLS * len(landmarks) / len(points), _MIN_NEIGHBORS))
    k = min(max(int(n_neighbors), _MIN_NEIGHBORS) + 1, len(landmarks))
    indices, squared = find_knn(points, points[landmarks], k, workers, _PROGRESS_LABEL)
    # Weights fall to zero at the last neighbor, so they change smoothly from cell to cell.
    # They are capped at the second's, or a landmark would have almost all its weight on itself.
    radius = squared[:, -1]
    weight = (1 + 1e-6) * radius[:, None] - np.maximum(squared, squared[:, min(1, k - 1), None])
    # With more cells per landmark, the kernel can be narrower without disconnecting the graph.
    # Above an exponent of 2, pairs of outliers get their own components.
    weight = weight ** min(len(points) / len(landmarks), 2) + 1e-300
    weight[squared > _MAX_RADII**2 * np.maximum(radius[landmarks], np.median(radius))[indices]] = 0
    weight /= np.maximum(weight.sum(axis=1, keepdims=True), 1e-300)
    indptr = np.arange(0, weight.size + 1, k)
    weights = sparse.csr_array((weight.ravel(), indices.ravel(), indptr), shape=(len(points), len(landmarks)))
    weights.eliminate_zeros()
    return weights


def _compute_eigenpairs(
    affinity: sparse.csr_array, n_components: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """Return the walk's `n_components` largest nontrivial eigenvalues and their right eigenvectors."""
    scale = sparse.diags_array(affinity.sum(axis=1) ** -0.5)
    symmetric = scale @ affinity @ scale
    size = symmetric.shape[0]
    if size <= max(300, 4 * n_components):
        values, vectors = linalg.eigh(symmetric.toarray())
    else:
        values, vectors = eigsh(
            symmetric, n_components + 1, which="LA", v0=rng.random(size), ncv=3 * n_components + 10, tol=1e-6
        )
    order = np.argsort(-values)[1 : n_components + 1]
    vectors = scale @ vectors[:, order]
    return values[order], vectors * np.where((vectors**3).sum(axis=0) < 0, -1, 1)

"""Find and shrink gene programs: directions in which many features change together.

Bonsai assumes an independent Brownian motion for each feature, so it counts a program of 100 correlated genes as 100
observations. Felsenstein's independent contrasts show such directions without the correlations that the tree causes.
"""

import numpy as np

from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Floats, Ints
from sctrees._methods.bonsai.model.half_edge_tree import HalfEdgeTree, get_children

# These three limits bound the run time.
_MAX_CONTRASTS = 2000
_MAX_PROGRAMS = 32
_MAX_LAGS = 32
_LAG_STRIDE = 37  # contrasts; a prime that pairs distant ones, since adjacent ones share cells
_N_OVERSAMPLES = 8  # extra vectors of the subspace iteration, which make the last program accurate
_N_POWER_ITERATIONS = 4
_MIN_EIGENVALUE_RATIO = 1.2  # a program's eigenvalue over the Marchenko-Pastur bound for independent features
_BASE_VARIANCE = 0.3  # in search units; added to the noise so that exact values do not dominate a regression
_RIDGE = 1e-6  # relative to the mean diagonal of the Gram matrix, which it keeps invertible
_BLOCK_CELLS = 512  # bounds the memory of the Gram matrices


def compute_contrasts(tree: HalfEdgeTree, upward: Ints) -> tuple[Floats, Floats]:
    """Return the contrasts of sibling clades as unit vectors (n_contrasts, n_columns), and mean column weights."""
    a, b = get_children(tree, upward[:: -(-len(upward) // _MAX_CONTRASTS)])
    length = (tree.length[a] + tree.length[b]).astype(np.float32)[:, None]
    weight = (tree.message[a, 1] + tree.message[b, 1] + length) ** -0.5
    contrasts = (tree.message[a, 0] - tree.message[b, 0]) * weight
    contrasts /= np.linalg.norm(contrasts, axis=1, keepdims=True) + 1e-30
    return contrasts, (weight / np.linalg.norm(weight, axis=1, keepdims=True)).mean(axis=0)


def estimate_variance_inflation(contrasts: Floats, n_features: int) -> float:
    """Return the variance of the inner products of `contrasts`, relative to that for independent features.

    This is the number of features per effectively independent one, and at least 1.
    """
    n = len(contrasts)
    shifts = [lag * _LAG_STRIDE % n or 1 for lag in range(1, min(n, _MAX_LAGS + 1))]
    cosines = [np.einsum("ij,ij->i", contrasts, np.roll(contrasts, shift, axis=0)) for shift in shifts]
    return max(1.0, n_features * float(np.mean(np.square(cosines)))) if cosines else 1.0


def find_programs(contrasts: Floats, weight: Floats, n_features: int) -> tuple[Floats, Floats]:
    """Return the loadings (n_programs, n_columns), and the fraction to remove so that each counts as one feature."""
    n = len(contrasts)
    shape = contrasts.shape[1], _MAX_PROGRAMS + _N_OVERSAMPLES
    basis: Floats = np.random.default_rng(0).standard_normal(shape, np.float32)
    for _ in range(_N_POWER_ITERATIONS):
        basis = np.linalg.qr(contrasts.T @ (contrasts @ basis))[0]
    _, singular_values, rotation = np.linalg.svd(contrasts @ basis, full_matrices=False)
    eigenvalues = singular_values[:_MAX_PROGRAMS].astype(float) ** 2 / n
    min_ratio = _MIN_EIGENVALUE_RATIO * (1 + np.sqrt(n_features / n)) ** 2
    noise_level = 1 / n_features
    rank = 0
    while rank < min(len(eigenvalues), n_features // 2, n // 2) and eigenvalues[rank] > min_ratio * noise_level:
        rank += 1
        # The residual has fewer degrees of freedom among the contrasts as well as among the features.
        noise_level = max(1 - eigenvalues[:rank].sum(), 1e-6) / (n_features - rank) * n / (n - rank)
    return rotation[:rank] @ basis.T / weight, (1 - np.sqrt(noise_level / eigenvalues[:rank])).astype(np.float32)


def regress_on_programs(leaves: Floats, loadings: Floats, workers: Workers) -> Floats:
    """Return the activity (n_cells, n_programs) of the programs in `leaves`, by weighted least squares."""
    k = len(loadings)
    products = (loadings[:, None] * loadings).reshape(k * k, -1).T

    def regress_block(rows: slice) -> Floats:
        weight = 1 / (_BASE_VARIANCE + leaves[rows, 1])
        gram = (weight @ products).reshape(-1, k, k).astype(float)
        gram += _RIDGE * np.einsum("ijj->i", gram)[:, None, None] * np.eye(k) / k
        return np.linalg.solve(gram, ((leaves[rows, 0] * weight) @ loadings.T)[:, :, None])[:, :, 0]

    return np.vstack(list(workers.map(regress_block, split_range(len(leaves), _BLOCK_CELLS))), dtype=np.float32)

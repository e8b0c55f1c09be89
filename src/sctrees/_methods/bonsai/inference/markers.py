"""The marker scores of de Groot et al. (2026) in linear time.

The paper's score is the mean over pairs of Phi((m_a - m_b) / sqrt(s_a + s_b)): the probability that a cell of one set
exceeds a cell of the other. That is the integral of F_b dF_a, where F is the cumulative distribution function (CDF) of
the mixture of a set's posteriors, so each cell is visited once, to add its term to F on a grid of quantiles.
"""

import numpy as np
from scipy.special import ndtri

from sctrees._base.jit import fastmath_kernel
from sctrees._base.types import Floats, Ints, f32
from sctrees._methods.bonsai.inference.contrasts import Design
from sctrees._methods.bonsai.inference.posteriors import NodePosteriors

_CHUNK_SIZE = 512  # leaves that are transposed at a time, which then stay in the cache
_CHUNK_PADDING = 16  # float32 values; keeps the rows of the transposed chunk in different cache sets
_VECTOR_PADDING = 64  # leaves; a multiple of it fills the unrolled SIMD loop
_N_DRAWS = 512  # from the posteriors, to estimate the quantiles of the grid
_N_GRID_POINTS = 32  # keeps the quadrature error of a score below 0.005
_GRID_MARGIN = 3.1  # standard deviations; beyond them, Phi is within 0.001 of 0 or 1
_CDF_RANGE = 3.2  # standard deviations over which the polynomial approximates Phi
# Stratified normal deviates, permuted by a stride near the golden section of their number.
_DEVIATES = ndtri((np.arange(_N_DRAWS) * 317 % _N_DRAWS + 0.5) / _N_DRAWS).astype(np.float32)[:, None]
# Chebyshev spacing: the quantiles are densest in the tails, which determine the scores of markers.
_RANKS = np.rint((1 - np.cos(np.linspace(0, np.pi, _N_GRID_POINTS))) / 2 * (_N_DRAWS - 1)).astype(int)


class PairwiseScorer:
    """Scores the nodes' groups in `design`. Its leaves are a sample of groups of `sizes` (n_groups + 1,) cells."""

    def __init__(self, design: Design, sizes: Ints) -> None:
        self._design = design
        self._sizes = sizes[:, None, None].astype(float)
        self._members = [np.flatnonzero(design.group == k) for k in range(len(sizes))]
        n_sampled = np.array([len(leaves) for leaves in self._members])
        weight = sizes / n_sampled.clip(1)
        self._weights = weight[:, None, None]
        baseline = np.flatnonzero(design.in_baseline)
        cumulative = np.cumsum(weight[design.group[baseline]])
        self._drawn_leaves = baseline[cumulative.searchsorted((np.arange(_N_DRAWS) + 0.5) / _N_DRAWS * cumulative[-1])]

    def score_features(self, nodes: NodePosteriors) -> Floats:
        """Return the scores (n_groups, n_features) of a block of features."""
        grid = self._build_grid(nodes)
        cdf_sums = np.zeros((len(self._members), *grid.shape), np.float32)
        workspace = np.empty((2, grid.shape[1], _CHUNK_SIZE + _CHUNK_PADDING), np.float32)
        for leaves, group_sums in zip(self._members, cdf_sums, strict=True):
            _accumulate_cdf(leaves, nodes, grid, group_sums, workspace)
        cdf = 0.5 + self._design.split_sides(cdf_sums * self._weights) / self._design.split_sides(self._sizes)
        group_cdf, other_cdf = np.pad(cdf, [(0, 0), (0, 0), (1, 1), (0, 0)], constant_values=(0, 1))
        return ((np.diff(group_cdf, axis=1) * (other_cdf[:, 1:] + other_cdf[:, :-1])).sum(axis=1) / 2).clip(0, 1)

    def _build_grid(self, nodes: NodePosteriors) -> Floats:
        """Return approximate quantiles of the baseline's mixture, float32 (n_points, n_features)."""
        mean = nodes.mean[self._drawn_leaves]
        error = np.sqrt(nodes.variance[self._drawn_leaves])
        grid = np.sort((mean + _DEVIATES * error).T.copy())[:, _RANKS].T.copy()
        grid[0] = (mean - _GRID_MARGIN * error).min(axis=0)
        grid[-1] = (mean + _GRID_MARGIN * error).max(axis=0)
        return grid


@fastmath_kernel
def _accumulate_cdf(leaves: Ints, nodes: NodePosteriors, grid: Floats, cdf_sums: Floats, workspace: Floats) -> None:
    """Add each leaf's Phi((grid - m) / sqrt(s)) - 1/2 to `cdf_sums`, float32 (n_points, n_features).

    Chunks of leaves are transposed into `workspace`, float32 (2, n_features, at least _CHUNK_SIZE), so that the sums
    stay in registers.
    """
    for start in range(0, len(leaves), _CHUNK_SIZE):
        n = min(_CHUNK_SIZE, len(leaves) - start)
        n_padded = n + -n % _VECTOR_PADDING  # an inverse width of 0 adds nothing
        for i in range(n):
            m = nodes.mean[leaves[start + i]]
            s = nodes.variance[leaves[start + i]]
            for g in range(len(m)):
                workspace[0, g, i] = m[g]
                workspace[1, g, i] = s[g]
        for g in range(grid.shape[1]):
            m = workspace[0, g]
            inverse_width = workspace[1, g]
            for i in range(n):
                inverse_width[i] = f32(1 / _CDF_RANGE) / np.sqrt(inverse_width[i])
            for i in range(n, n_padded):
                m[i] = inverse_width[i] = 0
            for point in range(len(grid)):
                x = grid[point, g]
                cdf = f32(0)
                for i in range(n_padded):
                    # An odd polynomial in z / _CDF_RANGE, within 0.001 of Phi(z) - 1/2.
                    u = (x - m[i]) * inverse_width[i]
                    u = u if u < f32(1) else f32(1)
                    u = u if u > f32(-1) else f32(-1)
                    uu = u * u
                    high_terms = f32(-2.6685) + uu * (f32(1.358583) + uu * f32(-0.287122))
                    cdf += u * (f32(1.27479) + uu * (f32(-2.129074) + uu * (f32(2.951323) + uu * high_terms)))
                cdf_sums[point, g] += cdf

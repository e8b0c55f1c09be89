"""Model selection criteria. Each ranks candidate trees, refines the best one and scores it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from sctrees._base.types import Floats
from sctrees._methods.sts.density import DEGREES_OF_FREEDOM, Fit, refine_fit
from sctrees._methods.sts.least_squares import EDGE_PENALTY, Targets, update_coefficients
from sctrees._methods.sts.linear_fit import StepSettings
from sctrees._methods.sts.skeleton import Skeleton, project_points
from sctrees._methods.sts.tips import fit_tips

_CURVATURE_PENALTY = 0.01  # the paper's phi_1
_HARD_STEPS = 1  # per candidate, with each centroid assigned to its nearest edge; they initialize the soft steps
_SOFT_STEPS = 6  # per candidate, with each centroid divided among the edges by density
_SCREENING_CELLS = 512  # the subsample on which candidates are ranked
_MIN_CELLS_PER_VERTEX = 50  # below this, the subsample can rank a tree but would degrade its fit
_MAX_DEFICIT = 0.03  # nats per cell: a tree that is worse than the best by more is not run to convergence
_MIN_SCORE_MARGIN = 30  # BIC units: the lower bound of that deficit, for small samples
_SCORE_TOLERANCE = 3  # BIC units: a smaller improvement ends the iteration
_CONVERGED_MSE_RATIO = 0.9999  # between successive least-squares iterations
_MAX_ITERATIONS = 50  # of projection and least squares, which bounds the cost of a slow descent
_N_SWEEPS = 50  # of coordinate descent per iteration
_LOW_SIGMA = 0.05  # RMS radii: below this, EM converges slowly


class Criterion(Protocol):
    """A model selection criterion. Lower scores are better."""

    @property
    def max_sizes_without_improvement(self) -> int:
        """The number of sizes beyond the best one that the search tries."""

    @property
    def expects_clusters(self) -> bool:
        """Whether the criterion is intended for cells that form clusters."""

    @property
    def steps(self) -> StepSettings:
        """The settings with which candidate trees are fitted and ranked."""

    def refine_best(self, fits: list[Fit], best_score: float) -> Fit:
        """Fit the best of `fits` to all points, with more iterations if its score is near `best_score`."""

    def run_to_convergence(self, fit: Fit, best_score: float) -> Fit:
        """Iterate to convergence, if the score of `fit` is near `best_score`."""

    def compute_score(self, fit: Fit) -> float:
        """Return a score that is comparable between tree sizes."""


@dataclass(frozen=True)
class Bic:
    """The BIC of the tree's density, plus penalties in nats per cell. `points` must be in random order."""

    points: Floats  # (n_dims, n_cells)
    min_sigma: float = 0.02
    vertex_penalty: float = 0.0
    min_fork_gain: float = 0.0  # which includes the BIC's own penalty on a vertex
    length_penalty: float = 0.0
    turn_penalty: float = 0.0
    detour_penalty: float = 0.0
    estimates_nu: bool = True
    max_sizes_without_improvement: int = 2
    expects_clusters: bool = False

    @property
    def steps(self) -> StepSettings:
        """Soft assignment by edge density, with the same penalties."""
        return StepSettings(_HARD_STEPS, _SOFT_STEPS, self.min_sigma, self.length_penalty, self.turn_penalty)

    def refine_best(self, fits: list[Fit], best_score: float) -> Fit:
        """Rank `fits` on a subsample and fit the best to all points. If it beats `best_score`, also select nu."""
        subsample = self._screening_points
        fits = [self._fit_tips(fit) if fit.sigma < _LOW_SIGMA else fit for fit in fits]
        if subsample.shape[1] < min(self.points.shape[1], _MIN_CELLS_PER_VERTEX * fits[0].skeleton.n_vertices):
            # The subsample can rank large trees, but fitting to it would degrade them.
            best_fit = min(fits, key=lambda fit: self.compute_score(refine_fit(fit, subsample, 1, self.min_sigma)))
            fit = refine_fit(best_fit, self.points, 6, self.min_sigma)
        else:
            fit = refine_fit(self._refine_and_rank(fits, subsample, 4)[0], self.points, 3, self.min_sigma)
        if self.estimates_nu and self.compute_score(fit) < best_score:
            variants = [fit._replace(nu_index=nu_index) for nu_index in range(len(DEGREES_OF_FREEDOM))]
            if (nu_index := self._refine_and_rank(variants, subsample, 1)[0].nu_index) != fit.nu_index:
                fit = refine_fit(variants[nu_index], self.points, 3, self.min_sigma)
        # EM converges slowly at low noise or on a curve, and an unconverged tree would lose to a larger one.
        return (
            self.run_to_convergence(fit, best_score) if fit.sigma < _LOW_SIGMA or fit.skeleton.curvature.size else fit
        )

    def run_to_convergence(self, fit: Fit, best_score: float) -> Fit:
        """Run more EM iterations. EM moves tips slowly, so each round also tries `fit_tips`."""
        if self.compute_score(fit) > best_score + max(2 * self.points.shape[1] * _MAX_DEFICIT, _MIN_SCORE_MARGIN):
            return fit
        for _ in range(5):
            previous_score = self.compute_score(fit)
            fit = self._refine_and_rank([fit, self._fit_tips(fit)], self.points, 6)[0]
            if self.compute_score(fit) > previous_score - _SCORE_TOLERANCE:
                break
        return fit

    def compute_score(self, fit: Fit) -> float:
        """Return -2 log evidence + n_parameters log n + 2 log n_vertices! + 2 n penalties."""
        n_points = self.points.shape[1]
        tree = fit.skeleton
        penalty = self.vertex_penalty * tree.n_vertices
        if self.length_penalty or self.turn_penalty or self.detour_penalty:
            penalty += (
                self.length_penalty * float(tree.compute_lengths().sum())
                + self.turn_penalty * tree.score_acute_angles()
                + self.detour_penalty * tree.compute_mean_detour(self._screening_points)
            )
        # In one or two dimensions, a vertex has fewer coordinates but the search has as many candidates.
        n_coordinates = max(len(self.points), 3)
        fork_penalty = max(self.min_fork_gain - n_coordinates * np.log(n_points) / (2 * n_points), 0)
        penalty += fork_penalty * (tree.degree - 2).clip(0).sum()
        n_parameters = n_coordinates * tree.n_vertices + np.count_nonzero(tree.curvature)
        log_n_topologies = math.lgamma(tree.n_vertices + 1)  # corrects for selecting among the topologies
        return 2 * n_points * (penalty - fit.log_evidence) + n_parameters * np.log(n_points) + 2 * log_n_topologies

    @cached_property
    def _screening_points(self) -> Floats:
        return np.ascontiguousarray(self.points[:, :_SCREENING_CELLS])

    def _fit_tips(self, fit: Fit) -> Fit:
        return fit._replace(skeleton=fit_tips(fit.skeleton, self.points))

    def _refine_and_rank(self, fits: list[Fit], points: Floats, n_iterations: int) -> list[Fit]:
        return sorted((refine_fit(fit, points, n_iterations, self.min_sigma) for fit in fits), key=self.compute_score)


def create_robust_bic(points: Floats, noise: float) -> Bic:
    """Return a BIC for heteroscedastic or anisotropic noise, which plain BIC would overfit with a zigzag tree.

    It ignores detail below 0.13 RMS radii, and below the `noise` that denoising has removed from `points`. Its
    penalties are per cell, so they do not vanish in large samples. That on the detours between cells prefers a fork
    to a path that enters one cell type and leaves it for the next, which has about the same likelihood. That on forks
    outweighs the gain from covering a wide stage, or a sparse tail beside it, with a second tip.
    """
    return Bic(
        points,
        min_sigma=max(0.13, 1.2 * noise),
        vertex_penalty=0.02,
        min_fork_gain=0.12,
        length_penalty=0.05,
        turn_penalty=0.1,
        detour_penalty=0.25,
        estimates_nu=False,
        max_sizes_without_improvement=3,
        expects_clusters=True,
    )


@dataclass(frozen=True)
class PenalizedSquares:
    """The paper's S2: RSS + lambda_1 vertices + lambda_2 squared lengths + phi_1 |curvatures|.

    lambda_1 = p log(n) times the cells' variance, which is log(n) in a frame of radius 1.
    """

    points: Floats  # (n_dims, n_cells)
    n_cells: int  # in the data that `points` was sampled from
    max_sizes_without_improvement: int = 1
    expects_clusters: bool = False

    @property
    def steps(self) -> StepSettings:
        """Hard assignment and least squares only."""
        return StepSettings(n_hard_steps=15, n_soft_steps=0, min_sigma=1e-6)

    def refine_best(self, fits: list[Fit], best_score: float) -> Fit:
        """Alternate projection and least squares on each of `fits`, and return the best."""
        return min(map(self._minimize_squares, fits), key=self.compute_score)

    def run_to_convergence(self, fit: Fit, best_score: float) -> Fit:
        """Return `fit`, which `refine_best` has already run to convergence."""
        return fit

    def compute_score(self, fit: Fit) -> float:
        """Return S2."""
        tree = fit.skeleton
        rss = self.n_cells * project_points(tree, self.points).squared_distance.mean()
        shrinkage = EDGE_PENALTY * (tree.to_straight().compute_lengths() ** 2).sum()
        return rss + np.log(self.n_cells) * tree.n_vertices + shrinkage + _CURVATURE_PENALTY * abs(tree.curvature).sum()

    def _minimize_squares(self, fit: Fit) -> Fit:
        tree = Skeleton(fit.skeleton.edges, fit.skeleton.coefficients.copy())
        n_dims, n_points = self.points.shape
        workspace = np.empty((len(tree.coefficients), len(tree.coefficients) + n_dims + 1))
        previous_mse = np.inf
        for _ in range(_MAX_ITERATIONS):
            projection = project_points(tree, self.points)
            if (mse := float(projection.squared_distance.mean())) >= _CONVERGED_MSE_RATIO * previous_mse:
                break
            targets = Targets(
                projection.edge, projection.t.clip(0, 1), np.full(n_points, self.n_cells / n_points), self.points
            )
            update_coefficients(tree.edges, tree.coefficients, targets, (_CURVATURE_PENALTY, 0.0), _N_SWEEPS, workspace)
            previous_mse = mse
        return Fit(tree, np.sqrt(mse / max(n_dims - 1, 1)))

"""The branching kernel, and its inducing-point (Nyström) features."""

from typing import Any, NamedTuple, Self

import numpy as np

from sctrees._base.types import Floats
from sctrees._methods.bgp.backend import gpflow, tf


class BranchingKernel(gpflow.kernels.Kernel):
    """A trunk and two arms that meet at `branching_time` and are otherwise independent (the paper's equation 7).

    An input is a row (time, side), whose latent value is `center(time) + side * gap(time)`. The side is +1 on the first
    arm and -1 on the second; 0 is midway between them. The gap is zero up to the branching time.

    Parameters
    ----------
    base
        A GPflow kernel over time.
    branching_time
        The time at which the arms diverge.
    split_time
        The time at which the arm labels begin. All earlier branching times give the center the same prior, so that the
        trend of unlabeled cells is no evidence for any of them. By default the kernel is exactly equation 7.

    Examples
    --------
    >>> import gpflow
    >>> kernel = sct.gp.BranchingKernel(gpflow.kernels.Matern32(), branching_time=0.4)
    >>> covariance = kernel(np.array([[0.2, 1.0], [0.8, 1.0], [0.8, -1.0]]))
    """

    def __init__(self, base: Any, branching_time: float, split_time: float = -np.inf) -> None:
        super().__init__()
        self.base = base
        self.branching_time = gpflow.Parameter(branching_time, trainable=False)
        self.split_time = split_time

    def K(self, X: Any, X2: Any = None) -> Any:
        """Return the covariance between the rows of `X` and those of `X2`."""
        X2 = X if X2 is None else X2
        center, gap = self.compute_components(X[:, :1], X2[:, :1])
        return center + X[:, 1:2] * tf.transpose(X2[:, 1:2]) * gap

    def K_diag(self, X: Any) -> Any:
        """Return the variance of each row of `X`."""
        center, gap = self.compute_component_variances(X[:, :1])
        return center + X[:, 1] ** 2 * gap

    def compute_components(self, time: Any, time2: Any) -> tuple[Any, Any]:
        """Return the covariances of the center and of the gap, which are independent, for two columns of times."""
        knots = self._build_knots()
        base = self.base.K(tf.concat([time, knots], 0), tf.concat([time2, knots], 0))
        covariance = base[:-2, :-2]
        center_residual, gap_residual = (covariance - base[:-2, i, None] * base[i, :-2] / base[i, i] for i in (-2, -1))
        is_after, is_after2 = (tf.cast(t > tf.transpose(knots), tf.float64) for t in (time, time2))
        both_after = is_after[:, None] * is_after2
        # Given the value at the knot, the trunk is independent of the arms, and their mean has half the variance.
        removed = is_after[:, :1] + is_after2[:, 0] - 1.5 * both_after[..., 0]
        return covariance - removed * center_residual, both_after[..., 1] * gap_residual / 2

    def compute_component_variances(self, time: Any) -> tuple[Any, Any]:
        """Return the diagonals of `compute_components(time, time)`."""
        knots = self._build_knots()
        variance = self.base.K_diag(time)
        residual = variance[:, None] - self.base.K(time, knots) ** 2 / self.base.K_diag(knots)
        half_residual = tf.where(time > tf.transpose(knots), residual / 2, 0)
        return variance - half_residual[:, 0], half_residual[:, 1]

    def _build_knots(self) -> Any:
        """Return the column of the times at which the center and the gap change their covariance."""
        time = tf.convert_to_tensor(self.branching_time)
        return tf.stack([tf.maximum(time, self.split_time), time])[:, None]


class Basis(NamedTuple):
    """The center and the gap at one branching time and length scale, for a kernel of unit variance.

    Each is Psi' v, with Psi = Kuu^(-1/2) Kuf and standard normal v, plus a residual that the inducing points do not
    explain.
    """

    center: Floats  # Psi [feature, time]
    gap: Floats  # Psi [feature, time], zero up to the branching time
    center_residual: Floats  # diag(Kff - Psi' Psi) [time]
    gap_residual: Floats

    def take_times(self, times: slice) -> Self:
        """Select some of the times."""
        return type(self)(*(np.ascontiguousarray(part[..., times]) for part in self))


class BasisBuilder:
    """Evaluates the features of a Matern 3/2 branching kernel at `times`.

    The center's are rotated so that Psi diag(`weights`) Psi' is diagonal.
    """

    def __init__(self, split_time: float, times: Floats, weights: Floats) -> None:
        self._kernel = kernel = BranchingKernel(gpflow.kernels.Matern32(), 0.0, split_time)
        self._weights = weights

        def evaluate_kernel(inducing: Any) -> tuple[Any, ...]:
            covariances = kernel.compute_components(inducing, tf.concat([inducing, times[:, None]], 0))
            return *covariances, *kernel.compute_component_variances(times[:, None])

        # Eager execution of these many small operations would take longer than tracing them.
        signature = tf.TensorSpec([None, 1], tf.float64)
        self._evaluate_kernel = tf.function(evaluate_kernel, autograph=False).get_concrete_function(signature)

    def build_basis(self, branching_time: float, length_scale: float, inducing: Floats) -> Basis:
        """Return the features for the `inducing` times."""
        self._kernel.branching_time.unconstrained_variable.assign(branching_time)
        self._kernel.base.lengthscales.assign(length_scale)
        *covariances, center_variance, gap_variance = map(
            np.asarray, self._evaluate_kernel(tf.constant(inducing[:, None]))
        )
        center, gap = map(_whiten_features, covariances)
        return Basis(
            np.linalg.eigh((center * self._weights) @ center.T)[1].T @ center,
            gap if len(gap) else np.zeros((1, len(self._weights))),
            np.maximum(center_variance - (center**2).sum(axis=0), 0),
            np.maximum(gap_variance - (gap**2).sum(axis=0), 0),
        )


def compute_weight_posterior(
    center: Floats, gap: Floats, sites: Floats, variance: Floats | float
) -> tuple[Floats, Floats]:
    """Return the mean and covariance of weights with the prior `variance`, given Gaussian `sites` (..., 5, n_bins).

    `center` and `gap` (n_features, n_bins) map the weights to the bins. A bin's site has the log density
    `-(p0 c^2 + 2 p1 c g + p2 g^2) / 2 + p3 c + p4 g` for the center c and the gap g.
    """
    p0, p1, p2, p3, p4 = np.moveaxis(sites[..., None, :], -3, 0)
    precision = (center * p0 + gap * p1) @ center.T + (center * p1 + gap * p2) @ gap.T
    covariance = np.linalg.inv(precision + np.multiply.outer(1 / variance, np.eye(len(center))))
    return ((p3 @ center.T + p4 @ gap.T) @ covariance)[..., 0, :], covariance


def _whiten_features(covariance: Floats) -> Floats:
    """Return Kuu^(-1/2) Kuf from `covariance` = [Kuu, Kuf], without the null space of Kuu."""
    n_inducing = len(covariance)
    eigenvalues, eigenvectors = np.linalg.eigh(covariance[:, :n_inducing])
    is_positive = eigenvalues > 1e-12
    return (eigenvectors[:, is_positive] / np.sqrt(eigenvalues[is_positive])).T @ covariance[:, n_inducing:]

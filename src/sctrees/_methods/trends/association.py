"""Test whether features depend on the order of the cells along one path."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import linalg, special, stats

from sctrees._base.types import Floats

_N_PROBES = 256  # cells at which the fitted values are evaluated for the skewness correction
_TOLERANCE = 1e-9  # relative; a smaller singular value or sum of squares is rounding error


@dataclass(frozen=True)
class AssociationTest:
    """An F test of cosines of the rank of time, given covariates. Ranks keep every cell's leverage small."""

    nuisance: Floats  # (n_cells, n_covariates): orthonormal, and spans the constant
    basis: Floats  # (n_cells, df): orthonormal, and orthogonal to `nuisance`
    probes: Floats  # evenly spaced rows of `basis`

    @classmethod
    def from_cells(cls, time: Floats, covariates: Floats, df: int) -> Self:
        """Build the test of `df` cosines, given `covariates` (n_cells, k)."""
        nuisance = linalg.orth(np.c_[np.ones(len(time)), covariates], _TOLERANCE)
        cosines = np.cos(np.pi * np.outer((stats.rankdata(time) - 0.5) / len(time), np.arange(1, df + 1)))
        basis, singular_values, _ = np.linalg.svd(cosines - nuisance @ (nuisance.T @ cosines), full_matrices=False)
        basis = basis[:, singular_values > _TOLERANCE * len(time)]
        return cls(nuisance, basis, basis[np.argsort(time, kind="stable")[:: max(len(time) // _N_PROBES, 1)]])

    @property
    def residual_df(self) -> int:
        """The residual degrees of freedom."""
        return len(self.basis) - self.nuisance.shape[1] - self.basis.shape[1]

    def compute_p_values(self, values: Any) -> Floats:
        """Return the p-value of each column of `values` (n_cells, n_features)."""
        n_cells, df = self.basis.shape
        scores, nuisance_scores = np.split(np.c_[self.basis, self.nuisance].T @ values, [df])
        squares = values**2
        mean, second, third = (part.sum(axis=0) / n_cells for part in (values, squares, squares * values))
        total = n_cells * second - (nuisance_scores**2).sum(axis=0)
        total = np.where(total > _TOLERANCE * n_cells * second, total, np.inf)
        r_squared = ((scores**2).sum(axis=0) / total).clip(max=1)
        variance = np.where(np.isfinite(total), second - mean**2, np.inf)
        tilt = (third - 3 * mean * second + 2 * mean**3) / variance**2 * (self.probes @ scores)
        corrected = r_squared * _compute_deviance_ratio(tilt)
        return special.betaincc(df / 2, self.residual_df / 2, corrected)


def _compute_deviance_ratio(tilt: Floats) -> Floats:
    """Return the ratio of the deviance to the sum of squares, at most 1, for each column of fitted values.

    The F test is liberal for a skewed feature, such as a gene seen in five cells. The deviance of the shifted, scaled
    Poisson distribution with its skewness is not. `tilt` is the standardized fitted value times that skewness.
    """
    rate = (1 + tilt).clip(0)
    deviance = 2 * (special.xlogy(rate, rate) - rate + 1).sum(axis=0)
    squares = (tilt**2).sum(axis=0)
    return np.divide(deviance, squares, out=np.ones_like(squares), where=squares > _TOLERANCE).clip(max=1)

"""Genes and count factors as one set of features."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sctrees._base.parallel import Workers
from sctrees._base.types import Floats, Ints
from sctrees._methods.bonsai.model.measurements import Measurements, Scaling


@dataclass(frozen=True)
class CombinedMeasurements:
    """`Measurements` of the genes, less `activity @ programs` if given, followed by the factors."""

    genes: Measurements
    factors: Floats  # float32 (2, n_cells, n_factors): means and variances
    activity: Floats | None = None  # float32 (n_cells, n_programs)
    programs: Floats | None = None  # float32 (n_programs, n_genes)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of cells and of features."""
        return self.genes.shape[0], self.genes.shape[1] + self.factors.shape[2]

    def take_cells(self, cells: Ints | slice) -> Self:
        """Return the measurements of `cells`."""
        activity = None if self.activity is None else self.activity[cells]
        return replace(self, genes=self.genes.take_cells(cells), factors=self.factors[:, cells], activity=activity)

    def compute_moments(self, workers: Workers) -> Floats:
        """Return the means and variances."""
        moments = np.concatenate([self.genes.compute_moments(workers), self.factors], axis=2)
        if self.activity is not None and self.programs is not None:
            moments[0, :, : self.genes.shape[1]] -= self.activity @ self.programs
        return moments

    def get_identifying_arrays(self) -> tuple[Any, ...]:
        """Return the arrays that identify these measurements."""
        return *self.genes.get_identifying_arrays(), self.factors, self.activity, self.programs


def combine_features(
    genes: Measurements, scaling: Scaling, scores: Floats, factor_weight: float, factor_variance: Floats | None = None
) -> tuple[CombinedMeasurements, Scaling]:
    """Append the factor `scores` to `genes`, so that together they vary `factor_weight` times as much as the genes.

    The scores are posterior means, which their error bars have already shrunk, so they enter as exact values. They
    share one diffusion rate, since they are in one metric. The unit of length stays that of `scaling`.
    """
    cells = CombinedMeasurements(genes, to_exact_moments(scores if factor_weight else scores[:, :0]))
    if not factor_weight:
        return cells, scaling
    factor_variance = scores.var(axis=0) if factor_variance is None else factor_variance
    factor_diffusion = factor_variance.sum() / (factor_weight * len(scaling.variance) * scaling.unit)
    variance = np.r_[scaling.variance, factor_variance]
    diffusion = np.r_[scaling.diffusion, np.full(len(factor_variance), factor_diffusion)]
    return cells, Scaling(variance, diffusion * np.mean(variance / diffusion) / scaling.unit)


def to_exact_moments(values: Floats) -> Floats:
    """Return `values` (n_cells, n_features) as means with zero variances."""
    return np.stack([values, np.zeros_like(values)])

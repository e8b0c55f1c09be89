"""Measurements whose batches are aligned, and the principal components in which such shifts are estimated."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Floats, Ints
from sctrees._methods.bonsai.model.measurements import FeatureMeasurements, Measurements, Scaling
from sctrees._numerics.pca import compute_principal_axes

_MAX_COMPONENTS = 50  # so the usual embeddings are only rotated
_MAX_PCA_CELLS = 4000
_BLOCK_CELLS = 2048


@dataclass(frozen=True)
class ShiftedMeasurements:
    """`FeatureMeasurements` with `shift @ loadings.T` added to their means."""

    unshifted: FeatureMeasurements
    shift: Floats  # float32 (n_cells, n_components)
    loadings: Floats  # float32 (n_features, n_components)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of cells and of features."""
        return self.unshifted.shape

    def take_cells(self, cells: Ints | slice) -> Self:
        """Return the measurements of `cells`."""
        return replace(self, unshifted=self.unshifted.take_cells(cells), shift=self.shift[cells])

    def compute_moments(self, workers: Workers) -> Floats:
        """Return the means and variances."""
        mean, variance = self.unshifted.compute_moments(workers)
        return np.stack([mean + self.shift @ self.loadings.T, variance])

    def get_identifying_arrays(self) -> tuple[Any, ...]:
        """Return the arrays that identify these measurements."""
        return *self.unshifted.get_identifying_arrays(), self.shift, self.loadings

    def take_features(self, features: Ints) -> Self:
        """Return the measurements of `features`."""
        return replace(self, unshifted=self.unshifted.take_features(features), loadings=self.loadings[features])

    def create_feature_slicer(self, size: int) -> Callable[[slice], Self]:
        """Return a function that extracts a block of features."""
        get_block: Callable[[slice], Any] = self.unshifted.create_feature_slicer(size)
        return lambda block: replace(self, unshifted=get_block(block), loadings=self.loadings[block])


@dataclass(frozen=True)
class PrincipalComponents:
    """A projection of the posterior means of measurements, in the metric of a tree."""

    scaling: Scaling
    axes: Floats  # float32 (n_components, n_features)

    @classmethod
    def fit_sample(cls, cells: Measurements, scaling: Scaling, workers: Workers) -> Self:
        """Return the leading components of a sample of `cells`."""
        rows = np.sort(np.random.default_rng(0).permutation(cells.shape[0])[:_MAX_PCA_CELLS])
        points = scaling.compute_posterior_means(scaling.compute_leaf_messages(cells.take_cells(rows), workers))
        return cls(scaling, compute_principal_axes(points - points.mean(axis=0), _MAX_COMPONENTS, 0, 4)[0])

    @property
    def loadings(self) -> Floats:
        """The change of each measurement per unit of each component, float32 (n_features, n_components)."""
        return (self.axes * np.sqrt(self.scaling.diffusion * self.scaling.unit)).T.astype(np.float32)

    def project_cells(self, cells: Measurements, workers: Workers) -> Floats:
        """Return the components (n_cells, n_components) of `cells`."""

        def project_block(rows: slice) -> Floats:
            leaves = self.scaling.compute_leaf_messages(cells.take_cells(rows), Workers(1))
            return self.scaling.compute_posterior_means(leaves) @ self.axes.T

        return np.vstack(list(workers.map(project_block, split_range(cells.shape[0], _BLOCK_CELLS))))

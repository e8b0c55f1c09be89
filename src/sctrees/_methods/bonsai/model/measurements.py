"""The Gaussian likelihoods of the cells, and their scaling to the units of the search."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Floats, Ints

# Variances are clipped to this range, relative to that of the data, so that their products fit float32.
MIN_VARIANCE = 1e-8
MISSING_VARIANCE = 1e8

_SIMD_WIDTH = 16  # float32 values; messages are padded to a multiple, so that kernels need no remainder loop
_BLOCK_VALUES = 2**17  # values per block, which then stays in the L2 cache


class Measurements(Protocol):
    """Gaussian likelihoods of centered features, materialized only for the requested cells."""

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of cells and of features."""

    def take_cells(self, cells: Ints | slice) -> Self:
        """Return the measurements of `cells`."""

    def compute_moments(self, workers: Workers) -> Floats:
        """Return read-only means and variances, float32 (2, n_cells, n_features). A missing value has variance inf."""

    def get_identifying_arrays(self) -> tuple[Any, ...]:
        """Return the arrays that identify these measurements, for hashing."""


class FeatureMeasurements(Measurements, Protocol):
    """`Measurements` whose features can be selected too."""

    def take_features(self, features: Ints) -> Self:
        """Return the measurements of `features`."""

    def create_feature_slicer(self, size: int) -> Callable[[slice], Measurements]:
        """Return a function that extracts a block of `split_range(n_features, size)` without reading the others."""


@dataclass(frozen=True)
class DenseMeasurements:
    """`Measurements` that are stored as one dense array."""

    values: Floats  # float32 (2, n_cells, n_features)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of cells and of features."""
        return self.values.shape[1], self.values.shape[2]

    def take_cells(self, cells: Ints | slice) -> Self:
        """Return the measurements of `cells`."""
        return type(self)(self.values[:, cells])

    def compute_moments(self, workers: Workers) -> Floats:
        """Return the means and variances."""
        return self.values

    def get_identifying_arrays(self) -> tuple[Any, ...]:
        """Return the arrays that identify these measurements."""
        return (self.values,)

    def take_features(self, features: Ints) -> Self:
        """Return the measurements of `features`."""
        return type(self)(self.values[:, :, features])

    def create_feature_slicer(self, size: int) -> Callable[[slice], Self]:
        """Return a function that extracts a block of features."""
        return lambda block: type(self)(self.values[:, :, block])


@dataclass(frozen=True)
class Scaling:
    """The units of the Brownian motion: along a branch of length t, feature g gains the variance t * diffusion[g]."""

    variance: Floats  # of each feature's true values
    diffusion: Floats

    @property
    def unit(self) -> float:
        """The branch length that is 1 in search units, in which the mean variance of the features is 1."""
        return float(np.mean(self.variance / self.diffusion))

    def compute_leaf_messages(self, cells: Measurements, workers: Workers) -> Floats:
        """Return the leaf messages in search units, float32 (n_cells, 2, n_columns), padded with missing values."""
        n_cells, n_features = cells.shape
        mean, variance = cells.compute_moments(workers)
        factor = (1 / (self.diffusion * self.unit)).astype(np.float32)
        leaves = np.empty((n_cells, 2, n_features + -n_features % _SIMD_WIDTH), np.float32)

        def scale_block(rows: slice) -> None:
            leaves[rows, 0, n_features:] = 0
            leaves[rows, 1, n_features:] = MISSING_VARIANCE
            np.multiply(mean[rows], np.sqrt(factor), out=leaves[rows, 0, :n_features])
            np.clip(variance[rows] * factor, MIN_VARIANCE, MISSING_VARIANCE, out=leaves[rows, 1, :n_features])

        workers.run(scale_block, split_range(n_cells, _BLOCK_VALUES // n_features))
        return leaves

    def compute_log_likelihood_offset(self, n_missing: Ints, n_cells: int) -> float:
        """Return the log-likelihood of the model minus that of the search. `n_missing` is from `count_missing`."""
        is_empty = n_missing == n_cells
        offset = (n_missing - is_empty).sum() * np.log(MISSING_VARIANCE) + is_empty.sum() * np.log(n_cells)
        return float(offset - (n_cells - 1 - n_missing[~is_empty]).sum() * np.log(self.unit)) / 2

    def compute_posterior_means(self, leaves: Floats) -> Floats:
        """Return the posterior means, float32 (n_cells, n_features), for algorithms that ignore standard errors."""
        return leaves[:, 0, : len(self.variance)] * self.compute_reliability(leaves)

    def compute_reliability(self, leaves: Floats) -> Floats:
        """Return the fraction of each measurement's variance that is signal, float32 (n_cells, n_features)."""
        prior_variance = (self.variance / (self.diffusion * self.unit)).astype(np.float32)
        return prior_variance / (prior_variance + leaves[:, 1, : len(prior_variance)])


def count_missing(leaves: Floats) -> Ints:
    """Return the number of missing values in each column of `leaves` (n_cells, 2, n_columns)."""
    return (leaves[:, 1] >= MISSING_VARIANCE).sum(axis=0)

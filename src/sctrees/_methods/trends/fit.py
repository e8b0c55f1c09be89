"""Fit and test the trends of all features along one path."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from sctrees._base.errors import InputError
from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Floats, Ints
from sctrees._methods.trends.association import AssociationTest
from sctrees._methods.trends.conditions import ConditionTest
from sctrees._methods.trends.splines import SplineSmoother

_BLOCK_VALUES = 2**20  # per block of features, zeros included
_MIN_BLOCK_FEATURES = 64  # so that the work per block outweighs that of indexing its cells
_MAX_SPARSE_DENSITY = 0.25  # above it, dense products are faster


@dataclass(frozen=True)
class Samples:
    """The replicates of a study."""

    sample: Ints  # (n_cells,)
    condition: Ints | None  # (n_samples,)


@dataclass(frozen=True)
class PathFit:
    """The results along one path."""

    time: Floats  # (n_times,)
    mean: Floats  # (n_times, n_features)
    error: Floats
    p_value: Floats  # (n_features,)
    r_squared: Floats
    condition_p_value: Floats | None


def fit_path(
    values: Any,
    linearize: Callable[[Any], Any],
    time: Floats,
    weights: Floats,
    samples: Samples | None,
    df: int,
    workers: Workers,
) -> PathFit:
    """Fit `values` (n_cells, n_features), dense or CSC, in the cells of positive `weights`.

    The tests apply to `linearize(values)`. They count those cells equally, as weights would give the few cells
    of a rare fate too much leverage.
    """
    cells = np.flatnonzero(weights > 0)
    time = time[cells]
    if not np.ptp(time):
        raise InputError("The cells of a path are all at one time. Choose other `fates` or another `branch`.")
    covariates = np.empty((len(cells), 0))
    smoother = SplineSmoother.from_cells(time, weights[cells], df)
    comparison = None
    if samples is not None:
        covariates = samples.sample[cells, None] == np.unique(samples.sample[cells])
        if samples.condition is not None:
            comparison = ConditionTest.from_cells(smoother, time, samples.sample[cells], samples.condition)
    association = AssociationTest.from_cells(time, covariates, df)

    if association.residual_df < 1 or not association.basis.size:
        raise InputError(
            f"A path's {len(cells):,} cells are too few for `df={df}`, or their times do not vary within a sample."
        )

    def fit_block(features: slice) -> list[Floats]:
        block = _read_block(values, cells, features)
        linear = linearize(block)
        return [
            *smoother.fit_curves(block),
            association.compute_p_values(linear),
            *([comparison.summarize_samples(linear)] if comparison else []),
        ]

    blocks = split_range(values.shape[1], max(_BLOCK_VALUES // len(cells), _MIN_BLOCK_FEATURES))
    mean, error, r_squared, p_value, *residuals = (
        np.concatenate(parts, axis=-1) for parts in zip(*workers.map(fit_block, blocks), strict=True)
    )
    return PathFit(
        smoother.grid, mean, error, p_value, r_squared, comparison.compute_p_values(*residuals) if comparison else None
    )


def _read_block(values: Any, cells: Ints, features: slice) -> Any:
    """Return a block in the format that suits its density, so that rounding does not depend on how it was stored."""
    block: Any = values[cells, features] if isinstance(values, np.ndarray) else values[:, features].tocsr()[cells]
    if (block != 0).sum() <= _MAX_SPARSE_DENSITY * np.prod(block.shape):
        return sparse.csr_array(block)
    return np.ascontiguousarray(block if isinstance(block, np.ndarray) else block.toarray())

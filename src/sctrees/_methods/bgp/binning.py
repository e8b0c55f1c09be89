"""Scale pseudotime to the unit interval ("unit time") and bin it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from sctrees._base.types import Bools, Floats, Ints
from sctrees._numerics.aggregation import sum_by_group

NO_BRANCHING_TIME = 2.0
"""A branching time after all cells: the model in which the gene does not branch."""

_RELATIVE_LEAD_SD = 0.4  # in lengths of the arms, so that a longer trunk does not make genes earlier
_MIN_LEAD_SD = 0.1  # in unit time; short arms often mean that the labels begin late


@dataclass(frozen=True)
class TimeScale:
    """The affine map that takes the pseudotimes `start` and `end` to 0 and 1."""

    start: float
    end: float

    @classmethod
    def from_times(cls, time: Floats) -> Self:
        """Use the range of `time` without far outliers, which would compress all other cells into a few bins."""
        low, high = np.quantile(time, [0.01, 0.99])
        margin = (high - low) / 5 or np.inf
        return cls(float(max(time.min(), low - margin)), float(min(time.max(), high + margin)))

    @property
    def span(self) -> float:
        """The pseudotime that corresponds to one unit."""
        return self.end - self.start

    def to_unit(self, time: Floats) -> Floats:
        """Convert pseudotime to unit time."""
        return (time - self.start) / self.span

    def from_unit(self, unit_time: Floats) -> Floats:
        """Convert unit time to pseudotime."""
        return self.start + unit_time * self.span


@dataclass(frozen=True)
class Bins:
    """Cells of nearly equal time, which the latent functions treat as one input."""

    bin_of_cell: Ints
    time: Floats  # the mean of each bin's cells
    size: Floats
    is_labeled: Bools

    @classmethod
    def from_times(cls, unit_time: Floats, is_labeled: Bools, n_bins: int | None) -> Self:
        """Return the non-empty ones of `n_bins` equal-width bins; if `n_bins` is None, one per distinct time.

        Labeled and unlabeled cells are never in the same bin.
        """
        position = unit_time if n_bins is None else np.minimum(np.floor(unit_time * n_bins), n_bins - 1)
        keys, bin_of_cell, size = np.unique(
            np.c_[position, is_labeled], axis=0, return_inverse=True, return_counts=True
        )
        return cls(
            bin_of_cell.ravel(), np.bincount(bin_of_cell.ravel(), unit_time) / size, size.astype(float), keys[:, 1] > 0
        )

    def sum_by_bin(self, values: Floats | Bools) -> Floats:
        """Sum `values` (n_cells, n_genes) within the bins, as float64 (n_genes, n_bins)."""
        return sum_by_group(values.astype(float, copy=False), self.bin_of_cell).T


def estimate_split_time(time: Floats, label: Ints) -> float:
    """Return the time at which both arms have begun: the later of their 2% quantiles, which ignore outliers."""
    return max(float(np.quantile(time[label == arm], 0.02, method="lower")) for arm in np.unique(label[label != 0]))


def compute_lead_sd(split_time: float) -> float:
    """Return the SD of the half-normal prior on how long before the split a gene branches, in unit time."""
    return max(_RELATIVE_LEAD_SD * (1 - split_time), _MIN_LEAD_SD)


def space_times(n_times: int, split_time: float, *, endpoint: bool) -> Floats:
    """Return evenly spaced unit times from 0. At most a third precede the times that the prior favors."""
    first_likely = split_time - 2 * compute_lead_sd(split_time)
    return np.interp(np.linspace(0, 1, n_times, endpoint=endpoint), [0, 1 / 3, 1], [0, max(first_likely, 1 / 3), 1])

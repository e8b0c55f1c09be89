"""Rescale pseudotime.

Diffusion distances are long in sparse regions and short in dense ones: unscaled, 1% of the cells of a thymus occupy
half of the axis. Each increment between successive cells is therefore replaced by its square root. An interval then
has the geometric mean of its length and its number of cells, and an outlier contributes little.
"""

import numpy as np

from sctrees._base.types import Floats, Ints

_MAX_ARM_STRETCH = 1.25  # the precision with which diffusion distances compare the lengths of two arms


def rescale_pseudotime(time: Floats, start: float | None = None) -> Floats:
    """Return the cumulative sum of the square roots of the increments of `time`, from `start` or the minimum."""
    order = np.argsort(time, kind="stable")
    result = np.empty(len(time))
    result[order] = np.cumsum(np.sqrt(np.diff(time[order], prepend=time[order[:1]] if start is None else start)))
    return result


def normalize_pseudotime(time: Floats, branch: Ints, branch_point: float) -> tuple[Floats, float]:
    """Return times in [0, 1] that keep the order within the trunk (0) and each arm (1, 2), and the branch point."""
    result = np.zeros(len(time))
    result[branch == 0] = rescale_pseudotime(time[branch == 0])
    trunk_length = result.max()
    arms = {arm: rescale_pseudotime(time[branch == arm], branch_point) for arm in (1, 2) if (branch == arm).any()}
    max_arm_length = max((float(times.max()) for times in arms.values()), default=0.0)
    for arm, times in arms.items():
        result[branch == arm] = trunk_length + times * min(_MAX_ARM_STRETCH, max_arm_length / float(times.max()))
    total_length = result.max() or 1.0
    return result / total_length, trunk_length / total_length if arms else np.nan

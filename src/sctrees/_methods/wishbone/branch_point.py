"""Locate the branch point from the disagreement between the waypoints' perspectives (equations 5 to 8)."""

from dataclasses import dataclass

import numpy as np

from sctrees._base.types import Floats, Ints

EXCLUDED = -1  # the role of a waypoint that is not evidence for a fork
_N_TIP_WAYPOINTS = 5  # the latest waypoints of each arm, over which the branch point is a median
_GAP_QUANTILE = 0.25  # of the distances between the arms; it ignores the waypoints of a third lineage between them


@dataclass(frozen=True)
class BranchPoint:
    """The best split of the waypoints into two arms, which may not be significant."""

    side: Floats  # of each waypoint: near 0 on the trunk, and up to 1 and -1 along the arms
    time: float  # on the scale of the waypoints' times
    length: float  # of the shorter arm, on that scale
    gap: float  # between the outer halves of the arms, in units of the spacing of their waypoints


def find_branch_point(distance: Floats, time: Floats, role: Ints | None = None) -> BranchPoint | None:
    """Split the waypoints, from their pairwise `distance` and `time`. Return None if no perspectives disagree.

    `role` is `EXCLUDED` for a waypoint that is ignored, and 1 or 2 for one that is known to be on that arm.
    """
    role = np.zeros(len(time), int) if role is None else role
    distance = (distance + distance.T).astype(float) / 2
    disagreement = np.abs(distance - np.abs(time[:, None] - time))
    disagreement *= np.outer(role != EXCLUDED, role != EXCLUDED)
    if (role == 1).any() and (role == 2).any():  # one power iteration from the known arms
        eigenvector = disagreement[:, role == 2].mean(axis=1) - disagreement[:, role == 1].mean(axis=1)
    else:
        # Q is large between the arms and zero elsewhere, so its most negative eigenvalue has them on opposite sides.
        # The factor Q / (D + Q) favors pairs of equal time. Without it, a small loop outweighs a short fork, because it
        # disagrees with all later waypoints. One power iteration on Q extends the split to the longer arm's end.
        eigenvector = disagreement @ np.linalg.eigh(disagreement**2 / (distance + disagreement + 1e-300))[1][:, 0]
    if eigenvector.min() >= 0 or eigenvector.max() <= 0:
        return None
    side = eigenvector / np.where(eigenvector > 0, eigenvector.max(), -eigenvector.min())
    arms = [np.flatnonzero(sign * side > 0.5) for sign in (1, -1)]
    first_tips, second_tips = (arm[np.argsort(-time[arm], kind="stable")[:_N_TIP_WAYPOINTS]] for arm in arms)
    # The time of the most recent common ancestor (MRCA) of the two tips.
    branch_time = float(
        np.median(time[first_tips, None] + time[second_tips] - distance[np.ix_(first_tips, second_tips)]) / 2
    )
    length = float(min(np.median(time[first_tips]), np.median(time[second_tips]))) - branch_time
    distal = [np.flatnonzero((sign * side > 0) & (time > branch_time + length / 2)) for sign in (1, -1)]
    if min(map(len, distal)) < 3:
        return BranchPoint(side, branch_time, length, 0.0)
    spacing = max(np.median(np.sort(distance[np.ix_(arm, arm)], axis=1)[:, 1]) for arm in distal)
    cross_distance = distance[np.ix_(*distal)]
    gap = np.quantile(np.r_[cross_distance.min(axis=0), cross_distance.min(axis=1)], _GAP_QUANTILE)
    return BranchPoint(side, branch_time, length, float(gap / spacing))

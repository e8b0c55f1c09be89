"""Each cell's time and branch association score, as weighted means over waypoints (equations 2 to 4, 9, 11, 12)."""

import numpy as np

from sctrees._base.jit import fastmath_kernel
from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Floats, Ints

_BANDWIDTH = 0.06  # of the standard deviation of the distances between waypoints
_CROSS_ARM_DECAY = 20.0  # a waypoint on the other arm has its weight multiplied by exp(-20 |score|)


def update_trajectory(
    distance: Floats, waypoints: Ints, time: Floats, side: Floats, workers: Workers
) -> tuple[Floats, Floats]:
    """Return new times and scores, from `distance` (n_cells, n_waypoints), `time` and each waypoint's `side`."""
    bandwidth = _BANDWIDTH * float(distance[waypoints].std()) or 1.0
    new_time = np.empty(len(time))
    score = np.empty(len(time))
    waypoint_time = time[waypoints]

    def update_block(rows: slice) -> None:
        weight = np.empty(len(waypoints))
        _average_perspectives(
            distance[rows], time[rows], waypoint_time, side, bandwidth, weight, new_time[rows], score[rows]
        )

    workers.run(update_block, split_range(len(time), 4096))
    return new_time, score


@fastmath_kernel
def _average_perspectives(
    distance: Floats,
    time: Floats,
    waypoint_time: Floats,
    side: Floats,
    bandwidth: float,
    weight: Floats,
    new_time: Floats,
    score: Floats,
) -> None:
    """Write score = sum W side and new_time = sum W' (waypoint_time +- D), each (n_cells,).

    W is Gaussian in the distance D, and W' is W reduced on the other arm. `weight` (n_waypoints,) is a workspace.
    """
    for cell in range(len(time)):
        min_distance = np.inf
        for w in range(len(side)):
            min_distance = min(min_distance, distance[cell, w])
        total_weight = weighted_side = 0.0
        for w in range(len(side)):
            exponent = (distance[cell, w] ** 2 - min_distance**2) / (2 * bandwidth**2)
            weight[w] = np.exp(-exponent) if exponent < 16 else 0.0
            total_weight += weight[w]
            weighted_side += weight[w] * side[w]
        score[cell] = weighted_side / total_weight
        cross_arm_factor = np.exp(-_CROSS_ARM_DECAY * abs(score[cell]))
        total_weight = weighted_time = 0.0
        for w in range(len(side)):
            adjusted_weight = weight[w] * (cross_arm_factor if side[w] * weighted_side < 0 else 1.0)
            total_weight += adjusted_weight
            weighted_time += adjusted_weight * (
                waypoint_time[w] + np.sign(time[cell] - waypoint_time[w]) * distance[cell, w]
            )
        new_time[cell] = weighted_time / total_weight

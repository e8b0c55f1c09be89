"""Felsenstein's equal-daylight step: rotate the subtrees around a node until the angular gaps between them are equal.

In every kernel, `position` is float64 (2, n_nodes), the other arrays are (n_nodes,), and angles are in radians.
"""

import math

import numpy as np

from sctrees._base.jit import fastmath_kernel, kernel
from sctrees._base.types import Floats, Ints


@fastmath_kernel
def _compute_pseudoangles(
    position: Floats, start: int, stop: int, x: float, y: float, reference_angle: float, out: Floats
) -> None:
    """Write to `out[start:stop]` the direction of each of these nodes from (x, y), relative to `reference_angle`.

    A pseudoangle is monotonic in the angle, ranges from -2 to 2, and needs no arctangent.
    """
    cos = math.cos(reference_angle)
    sin = math.sin(reference_angle)
    xs = position[0, start:stop]
    ys = position[1, start:stop]
    pseudoangle = out[start:stop]
    for i in range(len(xs)):
        parallel = (xs[i] - x) * cos + (ys[i] - y) * sin
        perpendicular = (ys[i] - y) * cos - (xs[i] - x) * sin
        l1_norm = abs(parallel) + abs(perpendicular)
        pseudoangle[i] = math.copysign(1 - parallel / l1_norm, perpendicular) if l1_norm > 0 else 0.0


@fastmath_kernel
def _convert_to_radians(pseudoangle: float) -> float:
    parallel = 1 - abs(pseudoangle)
    return math.atan2(math.copysign(1 - abs(parallel), pseudoangle), parallel)


@fastmath_kernel
def _compute_angular_range(parent: Ints, pseudoangle: Floats, start: int, stop: int) -> tuple[float, float]:
    """Return the minimum and maximum angle of the nodes `start:stop`: the full circle if a branch crosses ±pi."""
    minimum = maximum = max_difference = 0.0
    for node in range(start, stop):
        minimum = min(minimum, pseudoangle[node])
        maximum = max(maximum, pseudoangle[node])
        max_difference = max(max_difference, abs(pseudoangle[node] - pseudoangle[max(parent[node], 0)]))
    if max_difference >= 2:
        return -math.pi, math.pi
    return _convert_to_radians(minimum), _convert_to_radians(maximum)


@fastmath_kernel
def _rotate_nodes(position: Floats, angle: Floats, start: int, stop: int, x: float, y: float, rotation: float) -> None:
    """Rotate the nodes `start:stop` around (x, y), and update `position` and `angle` in place."""
    cos = math.cos(rotation)
    sin = math.sin(rotation)
    for node in range(start, stop):
        dx = position[0, node] - x
        dy = position[1, node] - y
        position[0, node] = x + dx * cos - dy * sin
        position[1, node] = y + dx * sin + dy * cos
        angle[node] += rotation


@kernel
def equalize_daylight(parent: Ints, size: Ints, pivots: Ints, position: Floats, angle: Floats) -> None:
    """Equalize the gaps around each of the nodes `pivots`, and update `position` and the branches' `angle` in place.

    Subtrees rotate only if their angular ranges leave a gap, so no branch crossing is introduced.
    """
    n_nodes = len(parent)
    pseudoangle = np.zeros(n_nodes)
    min_angle = np.zeros(n_nodes)
    max_angle = np.zeros(n_nodes)
    for pivot in pivots:
        x = position[0, pivot]
        y = position[1, pivot]
        subtree_stop = pivot + size[pivot]
        pseudoangle[pivot] = 0
        boundary_angle = 0.0
        daylight = 2 * math.pi
        n_gaps = 0
        if pivot > 0:
            parent_direction = angle[pivot] + math.pi
            root = pivot - pivot  # for a literal 0, numba would compile the callees a second time
            _compute_pseudoangles(position, root, pivot, x, y, parent_direction, pseudoangle)
            _compute_pseudoangles(position, subtree_stop, n_nodes, x, y, parent_direction, pseudoangle)
            min_before, max_before = _compute_angular_range(parent, pseudoangle, root, pivot)
            min_after, max_after = _compute_angular_range(parent, pseudoangle, subtree_stop, n_nodes)
            boundary_angle = parent_direction + max(max_before, max_after)
            daylight -= max(max_before, max_after) - min(min_before, min_after)
            n_gaps += 1
        child = pivot + 1
        while child < subtree_stop and daylight > 0:
            _compute_pseudoangles(position, child, child + size[child], x, y, angle[child], pseudoangle)
            min_angle[child], max_angle[child] = _compute_angular_range(parent, pseudoangle, child, child + size[child])
            daylight -= max_angle[child] - min_angle[child]
            n_gaps += 1
            child += size[child]
        child = pivot + 1
        while child < subtree_stop and daylight > 0:
            boundary_angle += daylight / n_gaps
            rotation = boundary_angle - min_angle[child] - angle[child]
            _rotate_nodes(position, angle, child, child + size[child], x, y, rotation)
            boundary_angle += max_angle[child] - min_angle[child]
            child += size[child]

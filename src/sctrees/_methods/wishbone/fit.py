"""Fit a trajectory to denoised coordinates."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sctrees._base.memory import require_memory
from sctrees._base.parallel import Workers
from sctrees._base.types import Bools, Floats, Ints
from sctrees._methods.wishbone.branch_point import EXCLUDED, find_branch_point
from sctrees._methods.wishbone.graph import build_knn_graph
from sctrees._methods.wishbone.perspectives import update_trajectory
from sctrees._methods.wishbone.scale import normalize_pseudotime
from sctrees._methods.wishbone.waypoints import find_start_point, sample_waypoints

_CONVERGED_CORRELATION = 0.9999  # between the times of successive iterations
_MAX_ITERATIONS = 25  # bounds the cost if the times oscillate
_MIN_PARTICIPATION = 10  # cells: a component with a lower participation ratio describes outliers
_MIN_ARM_LENGTH = 0.1  # in pseudotime
_MIN_ARM_GAP = 2.5  # in spacings of the waypoints, for arms whose cells are not neighbors
_GAP_PER_MIXING = 100.0  # one further spacing for each 1% of neighbors on the other arm, as in a split cloud or a loop
_MIN_ARM_NOISE_RATIO = 3.5  # standard deviations: noise alone rarely displaces cells this far
_N_MARKED_WAYPOINTS = 8  # of the cells that mark an arm, evenly spaced in their later half


@dataclass(frozen=True)
class Trajectory:
    """The result for each cell, and the evidence for a fork."""

    time: Floats
    branch: Ints  # 0 trunk, 1 and 2 arms
    score: Floats  # positive on arm 1
    branch_point: float  # NaN without a fork
    waypoints: Ints
    shorter_arm: float = 0.0
    gap: float = 0.0
    mixing: float = 0.0  # the fraction of the neighbors of the shorter arm's later half that are on the other arm
    is_lineage: bool = False  # whether the shorter arm is longer than noise would make it, and leaves the root group

    @property
    def has_clear_fork(self) -> bool:
        """Whether both arms are long, and far apart."""
        is_separated = self.gap >= _MIN_ARM_GAP + _GAP_PER_MIXING * self.mixing
        return self.shorter_arm >= _MIN_ARM_LENGTH and self.is_lineage and is_separated

    def separates_groups(self, groups: Sequence[Ints]) -> bool:
        """Return whether the two `groups` of cells have the majority of their cells past the fork on different arms."""
        first, second = (np.bincount(self.branch[cells], minlength=3) @ [0, 1, -1] for cells in groups)
        return bool(first * second < 0)

    def swap_arms(self) -> Self:
        """Return the trajectory with arms 1 and 2 exchanged."""
        return replace(self, branch=np.array([0, 2, 1])[self.branch], score=-self.score)


def is_delocalized(components: Floats) -> Bools:
    """Return False for each component that is localized on a few outliers, whose values would dominate distances."""
    participation_ratio = (components**2).sum(axis=0) ** 2 / ((components**2) ** 2).sum(axis=0)
    return participation_ratio >= min(_MIN_PARTICIPATION, len(components) / 50, participation_ratio.max())


class Wishbone:
    """The kNN graph of the cells, which is reused for every sample of waypoints."""

    def __init__(
        self, points: Floats, noise: float, root: int, root_group: Ints, n_neighbors: int, workers: Workers
    ) -> None:
        self._noise = noise
        # Duplicate cells share one node.
        distinct, self._cell_of_node, self._node_of_cell = np.unique(
            points, axis=0, return_index=True, return_inverse=True
        )
        self._workers = workers
        root = int(self._node_of_cell[root])
        self._graph = build_knn_graph(distinct, root, n_neighbors, workers)
        self._in_root_group = np.isin(np.arange(len(distinct)), self._node_of_cell[root_group])
        root_distance = self._graph.compute_distances_from(root)
        self._start = find_start_point(self._graph, root, root_distance, self._in_root_group)
        self._initial_time = (
            root_distance if self._start == root else self._graph.compute_distances_from(self._start)
        ).astype(float)

    def sample_waypoints(self, n_waypoints: int, rng: np.random.Generator) -> Ints:
        """Return the indices of at most `n_waypoints` cells."""
        return self._cell_of_node[
            sample_waypoints(self._graph, self._initial_time, min(n_waypoints, 4 * len(self._cell_of_node)), rng)
        ]

    def fit_trajectory(self, waypoint_cells: Ints, branch: bool | None, arm_cells: Sequence[Ints] = ()) -> Trajectory:
        """Order the cells. If `branch` is None, keep the fork only if `has_clear_fork`.

        If the most pronounced fork does not separate two groups of `arm_cells`, use the fork between them.
        """
        result = self._fit_waypoints(waypoint_cells, branch, [])
        if len(arm_cells) == 2 and branch is not False and not result.separates_groups(arm_cells):
            return self._fit_waypoints(waypoint_cells, branch, list(map(self._select_late_nodes, arm_cells)))
        return result

    def _select_late_nodes(self, cells: Ints) -> Ints:
        nodes = self._node_of_cell[cells]
        ranks = np.linspace(len(nodes) // 2, len(nodes) - 1, _N_MARKED_WAYPOINTS).astype(int)
        return nodes[np.argsort(self._initial_time[nodes], kind="stable")[ranks]]

    def _fit_waypoints(self, waypoint_cells: Ints, branch: bool | None, arm_nodes: list[Ints]) -> Trajectory:
        waypoints = np.unique(np.concatenate([self._node_of_cell[waypoint_cells], [self._start], *arm_nodes]))
        waypoints = waypoints[np.argsort(self._initial_time[waypoints], kind="stable")]
        n_bytes = 4 * len(waypoints) * (len(self._cell_of_node) + 10 * len(waypoints))
        require_memory(n_bytes, f"Wishbone with {len(waypoints):,} waypoints", "Use fewer `waypoints`.")
        distance = self._graph.compute_distances(waypoints, self._workers)
        role = np.where(self._in_root_group[waypoints], EXCLUDED, 0)
        for arm, nodes in enumerate(arm_nodes, start=1):
            role[np.isin(waypoints, nodes)] = arm
        result = self._refine_trajectory(distance, waypoints, role, forked=branch is not False)
        if branch is None and not result.has_clear_fork:
            unbranched = self._refine_trajectory(distance, waypoints, role, forked=False)
            return replace(unbranched, shorter_arm=result.shorter_arm, gap=result.gap, mixing=result.mixing)
        return result.swap_arms() if (result.branch == 2).sum() > (result.branch == 1).sum() else result

    def measure_stability(
        self, result: Trajectory, samples: Iterable[Ints], branch: bool | None, arm_cells: Sequence[Ints]
    ) -> tuple[Floats, Floats, Floats]:
        """Fit other `samples` of waypoints, and compare them with `result`.

        Return the fraction of fits that assign each cell the same branch, the root mean square difference of its time,
        and the fits' branch points.
        """
        n_agreeing = np.zeros(len(result.time))
        squared_error = np.zeros(len(result.time))
        branch_points = []
        for waypoints in samples:
            other = self.fit_trajectory(waypoints, branch, arm_cells)
            n_agreeing += max(other.branch == result.branch, other.swap_arms().branch == result.branch, key=np.sum)
            squared_error += (other.time - result.time) ** 2
            branch_points.append(other.branch_point)
        return n_agreeing / len(branch_points), np.sqrt(squared_error / len(branch_points)), np.array(branch_points)

    def _refine_trajectory(self, distance: Floats, waypoints: Ints, role: Ints, *, forked: bool) -> Trajectory:
        """Alternate between locating the branch point and updating the times, to convergence (equations 13, 14)."""
        time = self._initial_time
        waypoint_distance = distance[waypoints]
        for _ in range(_MAX_ITERATIONS):
            fork = find_branch_point(waypoint_distance, time[waypoints], role) if forked else None
            side = fork.side if fork else np.zeros(len(waypoints))
            previous_time = time
            time, score = update_trajectory(distance, waypoints, time, side, self._workers)
            if not np.ptp(time) or np.corrcoef(previous_time, time)[0, 1] > _CONVERGED_CORRELATION:
                break
        fork = find_branch_point(waypoint_distance, time[waypoints], role) if fork else None
        branch_time = max(fork.time, time.min()) if fork else np.inf
        branch = np.where(time <= branch_time, 0, np.where(score > 0, 1, 2))
        time, branch_point = normalize_pseudotime(time, branch, branch_time)
        node = self._node_of_cell
        result = Trajectory(time[node], branch[node], score[node], branch_point, self._cell_of_node[waypoints])
        if not fork or len(np.unique(branch[branch > 0])) < 2:
            return result
        shorter = min((1, 2), key=lambda arm: time[branch == arm].max())
        is_late = (branch == shorter) & (time >= np.median(time[branch == shorter]))
        return replace(
            result,
            shorter_arm=float(time[is_late].max() - branch_point),
            gap=fork.gap,
            mixing=float((branch[self._graph.neighbors[is_late, 1:]] == 3 - shorter).mean()),
            is_lineage=fork.length >= _MIN_ARM_NOISE_RATIO * self._noise and self._in_root_group[is_late].mean() < 0.5,
        )

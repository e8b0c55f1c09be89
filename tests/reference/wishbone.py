"""Wishbone's equations, one cell or one point in time at a time."""

import numpy as np
from scipy.sparse.csgraph import dijkstra


def compute_path_lengths(graph, source):
    """Return the length of each minimum-cost path, by following its predecessors (equation 1)."""
    predecessor = dijkstra(graph.cost, indices=source, return_predecessors=True)[1]

    def measure_path(point):
        total = 0.0
        while point != source:
            total += np.linalg.norm(graph.points[point] - graph.points[predecessor[point]])
            point = predecessor[point]
        return total

    return np.array([measure_path(point) for point in range(len(predecessor))])


def update_trajectory(distance, time, waypoint_time, side, bandwidth, cross_arm_decay):
    """Return one cell's new time and its score (equations 2, 3, 9, 11 and 12)."""
    perspective = np.where(time > waypoint_time, waypoint_time + distance, waypoint_time - distance)
    weight = np.exp(-(distance**2) / (2 * bandwidth**2))
    score = np.average(side, weights=weight)
    adjusted_weight = np.where(np.sign(side) == np.sign(score), weight, weight * np.exp(-cross_arm_decay * abs(score)))
    return np.average(perspective, weights=adjusted_weight), score


def compute_trend(values, time, query_time, bandwidth):
    """Return the weighted mean and standard deviation at `query_time` (equations 15 and 16)."""
    weight = np.exp(-((time - query_time) ** 2) / (2 * bandwidth**2))
    mean = np.average(values, weights=weight)
    return mean, np.sqrt(np.average((values - mean) ** 2, weights=weight))

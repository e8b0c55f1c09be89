"""Fit branch lengths to pairwise distances by non-negative least squares, without a matrix of all pairs."""

from dataclasses import replace

import numpy as np

from sctrees._base.types import Floats
from sctrees._tree.tree import Tree

_N_ITERATIONS = 50  # the long branches converge first; the short ones, which distances hardly determine, stay close


def add_squared_distances(tree: Tree, points: Floats) -> Tree:
    """Lengthen the branches so that path lengths approach their present value plus the squared distances of `points`.

    `points` is (n_rows, n_dimensions). The multiplicative updates of Daube-Witherspoon and Muehllehner (1986) need only
    the summed distance across each branch, and keep each length positive or zero.
    """
    n_inside = tree.n_leaves.astype(float)
    n_outside = n_inside[0] - n_inside
    squared_sum = np.zeros(tree.n_nodes)
    squared_norm = np.zeros(tree.n_nodes)
    for coordinate in (points - points.mean(axis=0)).T:
        values = np.where(tree.is_leaf, coordinate[tree.row], 0)
        squared_sum += tree.sum_below(values) ** 2
        squared_norm += values**2
    inside_norm = tree.sum_below(squared_norm)

    def sum_crossing_paths(length: Floats) -> Floats:
        including_branch = tree.sum_below(length * n_inside)
        to_inside = including_branch - length * n_inside
        to_all = including_branch[0] + tree.sum_above(length * (n_outside - n_inside))
        return n_outside * to_inside + n_inside * (to_all - to_inside)

    target = n_outside * inside_norm + n_inside * (inside_norm[0] - inside_norm) + 2 * squared_sum
    target += sum_crossing_paths(tree.length)
    length = tree.length
    for _ in range(_N_ITERATIONS):
        length = length * target / np.maximum(sum_crossing_paths(length), np.finfo(float).eps * target.max())
    return replace(tree, length=length)

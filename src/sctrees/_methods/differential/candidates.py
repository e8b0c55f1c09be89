"""The sets of cells that the abundance test scans, and the cost of testing them all.

Most of the error budget goes to the few populations that the branch lengths define. The rest goes to a scan of all
clades, and of clades without one subclade, such as a stage of a trajectory or an ancestral clone. If each node's
heaviest child comes last, those are intervals of the nodes in preorder.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from sctrees._base.types import Bools, Floats, Ints
from sctrees._methods.differential.populations import list_populations
from sctrees._tree.tree import Tree

_MIN_CELLS = 10
_MIN_FRACTION = 1 / 2000  # of all cells; with the next constant, it bounds the number of candidates at any size
_MAX_PATH_STEPS = 48  # a heavy path's boundaries are thinned to a grid with this many steps
_SEGMENT_WEIGHT = 0.25  # the prior weight of a clade without a subclade, relative to a whole clade
_POPULATION_WEIGHT = 0.75  # the populations' share of the prior
_CUTS_PER_ROOT_CELL = 0.5  # times the square root of the number of cells
_N_SIMULATIONS = 400
_CALIBRATION_LEVEL = 0.1  # a lower quantile would need more simulations


@dataclass(frozen=True)
class Candidates:
    """Connected sets of nodes, with at most half of the cells each. The arrays are (n_candidates,).

    The nodes are grouped into segments, and each candidate is a union of ranges of segments.
    """

    segment: Ints  # (n_nodes,)
    ranges: sparse.csr_array  # (n_candidates, n_segments): -1 at the segment before a range, and 1 at its last one
    weight: Floats  # the prior, which does not depend on the samples
    is_population: Bools

    def sum_segments(self, values: Floats) -> Floats:
        """Return each candidate's sum of `values`, which has a row per segment."""
        return self.ranges @ values.cumsum(axis=0)

    def get_segment_mask(self, index: int) -> Bools:
        """Return whether each segment is in the candidate `index`."""
        return self.ranges[[index]].toarray()[0, ::-1].cumsum()[::-1] > 0

    def estimate_multiplicity(self, segment_cells: Floats) -> Floats:
        """Return the factors that adjust the p-values for the whole scan, by a simulation of independent cells.

        Nested candidates are so correlated that Bonferroni's factors would be several times too large.
        """
        fraction = (segment_cells / segment_cells.sum()).astype(np.float32)[:, None]
        noise = np.sqrt(fraction) * np.random.default_rng(0).standard_normal(
            (len(fraction), _N_SIMULATIONS), np.float32
        )
        size = self.sum_segments(fraction)
        squared = self.sum_segments(noise - fraction * noise.sum(axis=0)) ** 2 / (size * (1 - size))
        best = (squared + 2 * np.log(self.weight, dtype=np.float32)[:, None]).argmax(axis=0)
        smallest = 2 * ndtr(-np.sqrt(squared[best, np.arange(_N_SIMULATIONS)])) / self.weight[best]
        return np.maximum(_CALIBRATION_LEVEL / np.quantile(smallest, _CALIBRATION_LEVEL) / self.weight, 1)


def list_candidates(tree: Tree, node_cells: Floats) -> Candidates:
    """Return the candidates of `tree`, which has `node_cells` cells at each node."""
    tree = Tree.from_parents(tree.parent, tree.length, sort_by=tree.sum_below(node_cells))
    node_cells = node_cells[tree.origin]
    cumulative = np.r_[0, node_cells.cumsum()]
    end = np.arange(tree.n_nodes) + tree.size
    min_cells = max(_MIN_CELLS, _MIN_FRACTION * cumulative[-1])
    start, stop = _list_intervals(tree, cumulative, end, min_cells)
    populations = list_populations(tree, node_cells, min_cells, int(_CUTS_PER_ROOT_CELL * cumulative[-1] ** 0.5))

    # Each candidate is a sum of intervals with signs.
    clades = [
        (len(start) + index, node, 1 if node == population.root else -1)
        for index, population in enumerate(populations)
        for node in (population.root, *population.excluded)
    ]
    owner, root, sign = np.array(clades, np.int64).reshape(-1, 3).T
    owner, sign = np.r_[np.arange(len(start)), owner], np.r_[np.ones(len(start)), sign].astype(np.float32)
    boundaries, columns = np.unique(np.r_[start, root, stop, end[root], tree.n_nodes], return_inverse=True)
    shape = len(start) + len(populations), len(boundaries)
    ranges = sparse.csr_array((np.r_[-sign, sign], (np.tile(owner, 2), columns[:-1])), shape)
    n_cells = ranges @ cumulative[boundaries]

    # Weights by size give each scale the same total. A cell type is far from the rest and has no good cut of its own.
    by_size = np.where(stop == end[start], 1, _SEGMENT_WEIGHT) * n_cells[: len(start)]
    outer_gain, inner_gain = np.reshape([(item.outer_gain, item.inner_gain) for item in populations], (-1, 2)).T
    min_gain = outer_gain.min(initial=np.inf)
    weight = np.r_[by_size, 0.01 + np.log(outer_gain / np.maximum(inner_gain, min_gain)).clip(0)]
    tested = np.flatnonzero(2 * n_cells <= cumulative[-1])
    weight, is_population = weight[tested], tested >= len(start)
    for is_member, share in ((is_population, _POPULATION_WEIGHT), (~is_population, 1 - _POPULATION_WEIGHT)):
        weight[is_member] *= share / (weight[is_member].sum() or 1)
    segment = np.empty(tree.n_nodes, np.int64)
    segment[tree.origin] = boundaries.searchsorted(np.arange(tree.n_nodes), side="right")
    return Candidates(segment, ranges[tested], weight, is_population)


def _list_intervals(tree: Tree, cumulative: Floats, end: Ints, min_cells: float) -> tuple[Ints, Ints]:
    """Return the starts and stops of the clades, and of the parts of heavy paths, that have `min_cells` cells.

    `cumulative` (n_nodes + 1,) has the number of cells before each node, and `end` the stop of each node's clade.
    """
    clade_cells = cumulative[end] - cumulative[:-1]
    nodes = np.flatnonzero(clade_cells >= min_cells)
    nodes = nodes[np.argsort(end[nodes], kind="stable")]  # the clades along one heavy path end at the same node
    _, first, path, path_length = np.unique(end[nodes], return_index=True, return_inverse=True, return_counts=True)
    # Both ends of every step that crosses the grid are kept, so each large side clade stays a boundary.
    crosses = np.diff(clade_cells[nodes] * _MAX_PATH_STEPS // clade_cells[nodes[first]][path], prepend=-1, append=-1)
    kept = nodes[(crosses[:-1] != 0) | (crosses[1:] != 0) | (path_length[path] <= _MAX_PATH_STEPS)]
    # The cells at a fork, such as an ancestral clone, can end an interval without any of the fork's subclades.
    forks = kept[(np.diff(cumulative)[kept] > 0) & (tree.n_children[kept] > 1)]
    stop = np.r_[kept, forks + 1]
    offset = end[np.r_[kept, forks]] * tree.n_nodes
    low, high = (offset[: len(kept)] + kept).searchsorted([offset, offset + stop])
    n_starts = high - low
    start = np.r_[nodes, kept[np.arange(n_starts.sum()) + (high - n_starts.cumsum()).repeat(n_starts)]]
    stop = np.r_[end[nodes], stop.repeat(n_starts)]
    # Nodes without cells give several intervals the same cells. The first is kept, so clades take precedence.
    _, distinct = np.unique(cumulative[start] * (cumulative[-1] + 1) + cumulative[stop], return_index=True)
    distinct = distinct[(cumulative[stop] - cumulative[start])[distinct] >= min_cells]
    return start[distinct], stop[distinct]

"""The fraction of the trees of resampled cells in which each fork recurs."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np

from sctrees._base.types import NULL, Floats, Ints
from sctrees._methods.sts.cell_graph import RootedTree

_MIN_SUBTREE_FRACTION = 2 / 3  # of an arm's late cells define its subtree in another tree


def measure_fork_support(rooted: RootedTree, resamples: Iterable[tuple[Ints, RootedTree]]) -> Floats:
    """Return the support (n_nodes,) of each fork, and NaN elsewhere, from trees of subsets of the cells.

    A fork recurs if, for each pair of its arms, the later halves of their cells are in disjoint subtrees.
    """
    tree = rooted.tree
    forks = np.flatnonzero((tree.n_children > 1) & np.isfinite(rooted.vertices[:, 0]))
    late_cells = {}
    for child in np.flatnonzero(np.isin(tree.parent, forks)).tolist():
        cells = rooted.find_cells(child, child + tree.size[child] - 1)
        late_cells[child] = cells[len(cells) // 2 :]
    recurrences = []
    for cells, other in resamples:
        node = np.full(len(rooted.node), NULL)
        node[cells] = other.node
        subtree = {child: _find_subtree(other, node[late]) for child, late in late_cells.items()}
        arm_pairs = (combinations(np.flatnonzero(tree.parent == fork).tolist(), 2) for fork in forks)
        recurrences.append([all(subtree[a].isdisjoint(subtree[b]) for a, b in pairs) for pairs in arm_pairs])
    support = np.full(tree.n_nodes, np.nan)
    support[forks] = np.mean(recurrences, axis=0)
    return support


def _find_subtree(rooted: RootedTree, nodes: Ints) -> set[int]:
    """Return the smallest subtree that holds most of the cells above `nodes`; the whole tree if all are `NULL`."""
    count = rooted.tree.sum_below(np.bincount(nodes[nodes != NULL], minlength=rooted.tree.n_nodes))
    top = np.flatnonzero(count > _MIN_SUBTREE_FRACTION * count[0]).max(initial=0)
    return set(range(top, top + rooted.tree.size[top]))

"""Make separate populations clades.

The likelihood attaches a distant population to whichever cells of another lie slightly nearer to it, and Ward's
linkage can join a small population to a part of a large one. Either would suggest a lineage between separate types.
"""

from collections.abc import Iterator
from itertools import takewhile

import numpy as np

from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Ints
from sctrees._numerics.knn_graph import compute_snn_weights
from sctrees._tree.clustering import label_clusters
from sctrees._tree.editing import ladderize_tree, prune_tree, reroot_tree, resolve_polytomies
from sctrees._tree.graph_clustering import iterate_graph_cuts
from sctrees._tree.tree import Tree

# Normalized cuts. Doublets link separate types by less than the first; a sparse stage of a continuum has over 0.01.
_MAX_SEPARATE_CUT = 0.005
_MIN_INTERNAL_CUT = 0.01  # no population has a lower one inside it
_MAX_STRAY_CELLS = 50  # a smaller type has no cut that low, so it counts as part of a population
_MIN_LENGTH = 1e-6  # in search units; makes the new root a node of its own


def separate_populations(tree: Tree, neighbors: Ints, workers: Workers) -> Tree:
    """Move each separate population that is attached inside another to the base of that one.

    Populations are the parts of `tree` that few edges of the kNN graph `neighbors` (n_cells, k) connect.
    `tree` is anchored, and so is the result, whose new branches have no length.
    """
    weights = compute_snn_weights(neighbors, workers)

    def iterate_cuts(tree: Tree) -> Iterator[tuple[int, float]]:
        rows = tree.row[tree.leaves]
        cuts = iterate_graph_cuts(tree, np.argsort(rows)[neighbors[rows]], weights[rows])
        return takewhile(lambda cut: cut[1] < _MIN_INTERNAL_CUT, cuts)

    first_node, first_cost = next(iterate_cuts(tree), (NULL, np.inf))
    if first_cost >= _MAX_SEPARATE_CUT:
        return tree
    rooted = reroot_tree(tree, first_node, tree.length[first_node] / 2 + _MIN_LENGTH)  # so each population has a base
    costs = dict(iterate_cuts(rooted)) | dict.fromkeys(np.flatnonzero(rooted.parent == 0).tolist(), np.inf)
    roots = np.array(list(costs))
    is_separate = np.array(list(costs.values())) < _MAX_SEPARATE_CUT
    population = label_clusters(rooted, roots)
    bases = _find_bases(rooted, roots, population)
    host = population[rooted.parent[roots]] - 1
    is_moved = is_separate & (bases[host] < roots) & (roots < (bases + rooted.size[bases])[host])
    # The populations move to a new node above the base of their host.
    new_nodes = rooted.n_nodes + np.arange(len(roots))
    parent = rooted.parent.copy()
    parent[roots[is_moved]] = new_nodes[host[is_moved]]
    parent = np.r_[parent, parent[bases]]
    parent[bases] = new_nodes
    length = np.r_[rooted.length.clip(0), np.zeros(len(roots))]
    moved = rooted.rebuilt(parent, length, np.r_[: rooted.n_nodes, np.full(len(roots), NULL)])
    binary = resolve_polytomies(prune_tree(moved, moved.row != NULL))
    return ladderize_tree(reroot_tree(binary, binary.node_of_rows(len(neighbors))[tree.row[1]]))


def _find_bases(tree: Tree, roots: Ints, population: Ints) -> Ints:
    """Return the lowest node of each population that has nearly all of it below; a few stray cells may lie above."""
    size = np.bincount(population, tree.is_leaf, len(roots) + 1)
    n_members = tree.n_leaves - tree.sum_below(np.bincount(tree.parent[roots], size[1:], tree.n_nodes))
    nodes = np.flatnonzero((n_members > 0) & (n_members >= size[population] - _MAX_STRAY_CELLS))
    bases = np.r_[0, roots]
    np.maximum.at(bases, population[nodes], nodes)
    return bases[1:]

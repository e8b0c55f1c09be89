"""Derive a tree of branches from fate probabilities."""

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from sctrees._base.types import NULL, Floats, Ints
from sctrees._methods.fates.absorption import compute_enrichment
from sctrees._tree.tree import Tree

_MIN_RELATIVE_ODDS = 1 / 3  # a fate is closed to a cell if its odds against another have fallen by more than this
_MAX_UNDECIDED_QUANTILE = 0.25  # of the times of the cells after a fork


def build_hierarchy(probabilities: Floats, time: Floats, fate: Ints) -> tuple[Tree, Ints]:
    """Return a binary tree of branches, whose leaves have the fates as their `row`, and each cell's node.

    Fates that are open to more of the same cells diverge later. A cell is on the last branch that leads to all the
    fates that are open to it. Odds are relative to those at the root, so that a rare fate is open there too.
    `fate` numbers the terminal cells. A cell that leads to a fate that is not among these gets the node `NULL`: it is
    later than all terminal cells of its branch, or still undecided when the arms of its fork are well under way.
    """
    n_fates = probabilities.shape[1]
    enrichment = compute_enrichment(probabilities, time)
    is_open = enrichment >= _MIN_RELATIVE_ODDS * enrichment.max(axis=1, keepdims=True)
    parent = np.full(2 * n_fates - 1, NULL)
    if n_fates > 1:
        n_shared = is_open.T.astype(float) @ is_open
        merges = linkage(squareform(len(time) - n_shared, checks=False), "average")
        parent[merges[:, :2].astype(int)] = n_fates + np.arange(n_fates - 1)[:, None]
    tree = Tree.from_parents(parent, np.ones(len(parent)), row=np.r_[:n_fates, np.full(n_fates - 1, NULL)])
    leads_to = tree.sum_below(tree.row[:, None] == np.arange(n_fates))
    covers = is_open @ leads_to.T == is_open.sum(axis=1, keepdims=True)
    node = (covers * tree.depth).argmax(axis=1)
    max_time = [
        time[fate == tree.row[branch]].max()
        if tree.is_leaf[branch]
        else np.quantile(time[(node > branch) & (node < branch + tree.size[branch])], _MAX_UNDECIDED_QUANTILE)
        for branch in range(tree.n_nodes)
    ]
    return tree, np.where(time <= np.take(max_time, node), node, NULL)

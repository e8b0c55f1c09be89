"""The maximum parsimony tree of the clones' genotypes, rooted at the genotype without mutations.

Average linkage on shared mutations recovers a perfect phylogeny. If the genotypes conflict, nearest-neighbor
interchanges (NNI) improve the tree, scored by Sankoff's algorithm.
"""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform
from scipy.special import logit

from sctrees._base.types import NULL, Bools, Floats, Ints
from sctrees._tree.editing import keep_nodes
from sctrees._tree.tree import Tree

_LOSS_COST = 0.99  # relative to 1 for a gain: losing an allele is more probable than mutating one site twice
_CONFIDENT_PROBABILITY = 0.95  # contradicting a genotype entry of this probability costs as much as a gain


@dataclass(frozen=True)
class CloneTree:
    """A tree whose branch lengths count gains and losses. A clone may be an internal node, or the root."""

    tree: Tree
    node: Ints  # [clone]
    change: Ints  # [node, mutation]: 1 for a gain on the branch above, -1 for a loss
    becomes_homozygous: Bools | None = None  # [node, mutation]; None if zygosity is not modeled
    support: Floats | None = None  # [node]: of the branch above; None if the tree was not sampled


def build_clone_tree(probability: Floats) -> CloneTree:
    """Build the tree from the `probability` of presence (n_clones, n_mutations).

    The changes on a clone's path sum to its genotype, except where flipping an uncertain entry avoids a conflict.
    """
    present = probability > 0.5
    disagrees = np.stack([present, ~present], axis=1)  # [clone, state, mutation]
    weight = np.abs(logit(probability.clip(1e-4, 1 - 1e-4).astype(float)))[:, None] / logit(_CONFIDENT_PROBABILITY)
    tree = _optimize_by_nni(_build_linkage_tree(probability), disagrees * weight)
    exact = _reconstruct_changes(tree, np.where(disagrees, np.inf, 0))
    lenient = _reconstruct_changes(tree, np.where(disagrees, np.where(weight < 1, weight, np.inf), 0))
    change = np.where((np.count_nonzero(exact, axis=0) > 1) & lenient.any(axis=0), lenient, exact)

    # Contract each edge without changes, unless two clones would then be on one node.
    length = np.count_nonzero(change, axis=1)
    representative = np.arange(tree.n_nodes)
    occupied = set()
    for node in range(1, tree.n_nodes):
        if not length[node] and not (tree.is_leaf[node] and representative[tree.parent[node]] in occupied):
            representative[node] = representative[tree.parent[node]]
        if tree.is_leaf[node]:
            occupied.add(representative[node])
    kept = representative == np.arange(tree.n_nodes)
    clone_node = (np.cumsum(kept) - 1)[representative[tree.node_of_rows(len(probability))]]
    return CloneTree(keep_nodes(Tree.from_parents(tree.parent, length), kept), clone_node, change[kept])


def _build_binary_tree(parent: Ints, row: Ints) -> Tree:
    return Tree.from_parents(parent, np.zeros(len(parent)), row=row)


def _build_linkage_tree(probability: Floats) -> Tree:
    """Return the average-linkage binary tree, with the clones as the rows of its leaves and a unary root."""
    n_clones = len(probability)
    parent = np.r_[np.full(2 * n_clones - 1, 2 * n_clones - 1), NULL]
    if n_clones > 1:
        shared = probability @ probability.T
        merges = linkage(squareform(shared.max() - shared, checks=False), "average")[:, :2].astype(int)
        parent[merges] = n_clones + np.arange(n_clones - 1)[:, None]
    return _build_binary_tree(parent, np.r_[np.arange(n_clones), np.full(n_clones, NULL)])


def _propagate_cost_up(cost: Floats) -> Floats:
    """Return the minimum cost (..., 2, n_mutations) at the parent end of an edge from that at its child end."""
    return np.minimum(cost, cost[..., ::-1, :] + np.array([[1], [_LOSS_COST]]))


def _propagate_cost_down(cost: Floats) -> Floats:
    """Return the minimum cost (..., 2, n_mutations) at the child end of an edge from that at its parent end."""
    return np.minimum(cost, cost[..., ::-1, :] + np.array([[_LOSS_COST], [1]]))


def _compute_subtree_costs(tree: Tree, leaf_cost: Floats) -> Floats:
    """Run Sankoff's upward pass: return the minimum cost of each node's subtree (n_nodes, 2, n_mutations)."""
    subtree_cost = np.zeros((tree.n_nodes, *leaf_cost.shape[1:]))
    subtree_cost[tree.leaves] = leaf_cost[tree.row[tree.leaves]]
    for node in range(tree.n_nodes - 1, 0, -1):
        subtree_cost[tree.parent[node]] += _propagate_cost_up(subtree_cost[node])
    return subtree_cost


def _reconstruct_changes(tree: Tree, leaf_cost: Floats) -> Ints:
    """Run Sankoff's traceback: return the most parsimonious gains and losses (n_nodes, n_mutations)."""
    subtree_cost = _compute_subtree_costs(tree, leaf_cost)
    state = np.zeros(subtree_cost[:, 0].shape, np.int8)
    for node in range(1, tree.n_nodes):
        absent, present = subtree_cost[node]
        state[node] = np.where(state[tree.parent[node]], present <= absent + _LOSS_COST, present + 1 < absent)
    return state - state[tree.parent.clip(0)]


def _optimize_by_nni(tree: Tree, leaf_cost: Floats) -> Tree:
    """Apply the best NNI, which swaps a node with its parent's sibling, until none lowers the cost."""
    while True:
        parent = tree.parent
        nodes = np.arange(tree.n_nodes)
        sibling = np.bincount(parent[1:], nodes[1:], tree.n_nodes).astype(int)[parent] - nodes
        clade = _propagate_cost_up(_compute_subtree_costs(tree, leaf_cost))
        outside = np.zeros_like(clade)
        outside[1, 1] = 1
        for node in nodes[2:]:
            outside[node] = _propagate_cost_down(outside[parent[node]] + clade[sibling[node]])
        movable = nodes[parent > 1]
        uncle = sibling[parent[movable]]
        swapped = (
            outside[parent[parent[movable]]]
            + clade[movable]
            + _propagate_cost_up(clade[sibling[movable]] + clade[uncle])
        )
        cost = swapped.min(axis=1).sum(axis=1)
        if not (cost < clade[1, 0].sum() - 1e-3).any():
            return tree
        pair = np.array([movable[cost.argmin()], uncle[cost.argmin()]])
        parent = parent.copy()
        parent[pair] = parent[pair[::-1]]
        tree = _build_binary_tree(parent, tree.row)


def find_unions(genotype: Bools) -> Ints:
    """Return for each clone two others whose union is its genotype (n_clones, 2), or `NULL`."""
    pair = np.full((len(genotype), 2), NULL)
    for clone, mutations in enumerate(genotype):
        subsets = np.flatnonzero(~(genotype & ~mutations).any(axis=1) & (genotype != mutations).any(axis=1))
        uncovered = (mutations & ~genotype[subsets]).astype(np.float32)
        if len(covering := np.argwhere(uncovered @ uncovered.T == 0)):
            pair[clone] = subsets[covering[0]]
    return pair

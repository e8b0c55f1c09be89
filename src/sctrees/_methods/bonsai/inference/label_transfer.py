"""Place query cells on a fixed rooted tree, and transfer its labels to them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from sctrees._base.checkpoint import Checkpoint
from sctrees._base.jit import fastmath_kernel
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Floats, Ints
from sctrees._methods.bonsai.model.measurements import Measurements, Scaling
from sctrees._methods.bonsai.search.placement import place_cells
from sctrees._tree.editing import resolve_polytomies
from sctrees._tree.tree import Tree

_N_CANDIDATES = 32  # branches per query, over which confidence and label probabilities are computed
_N_VALUE_LEVELS = 32  # to which a continuous value is rounded before it is averaged
_N_NEAREST_LEAVES = 8
_MAX_SAMPLED_QUERIES = 2500
_ANCHOR_LENGTH = 1e6  # in search units; long enough for the anchor to have no influence
_TEMPERATURE = 8  # divides the log-likelihood, which overstates the best branch because genes are correlated


@dataclass(frozen=True)
class QueryPlacements:
    """The candidate branches of each query, best first, and its attachment to the best one."""

    node: Ints  # (n_queries, n_candidates): the child node of the branch
    log_likelihood: Floats  # (n_queries, n_candidates)
    distal_length: Floats  # (n_queries,): the distal length, from the child node to the attachment point
    pendant_length: Floats  # (n_queries,): the pendant length

    @property
    def confidence(self) -> Floats:
        """The likelihood weight ratio of the best branch: its fraction of the likelihood of all candidates."""
        return (softmax(self.log_likelihood, axis=1) * (self.node == self.node[:, :1])).sum(axis=1)

    def sample_nearest_rows(self, tree: Tree) -> Ints:
        """Return the rows of a leaf below each candidate branch, for a bounded sample of the queries."""
        nodes = np.random.default_rng(0).permutation(self.node[:, :_N_NEAREST_LEAVES])[:_MAX_SAMPLED_QUERIES]
        return np.unique(tree.row[tree.leaves[np.searchsorted(tree.leaves, nodes)]])  # nodes are in preorder

    def predict_values(self, tree: Tree, values: Floats) -> Floats:
        """Return the mean (n_queries,) of the nearby `values`, which are indexed by node, and NaN if unknown."""
        levels = np.linspace(np.nanmin(values), np.nanmax(values), _N_VALUE_LEVELS)
        label = np.where(np.isfinite(values), np.searchsorted((levels[1:] + levels[:-1]) / 2, values), -1)
        return self.predict_label_probabilities(tree, label, _N_VALUE_LEVELS) @ levels

    def predict_label_probabilities(self, tree: Tree, label: Ints, n_labels: int) -> Floats:
        """Return the label probabilities (n_queries, n_labels). `label` is indexed by node, and NULL if unknown."""
        has_label = label >= 0
        downward, upward = np.zeros((2, tree.n_nodes, n_labels), np.float32)
        downward[has_label, label[has_label]] = 1
        _propagate_labels(tree.parent, tree.n_children, downward, upward)
        weights = softmax(self.log_likelihood / _TEMPERATURE, axis=1).T
        votes = sum(
            weight[:, None] * (downward[node] + upward[node]) for node, weight in zip(self.node.T, weights, strict=True)
        )
        # Far from every labeled cell the votes underflow, and the label frequencies apply.
        votes += 1e-30 * np.bincount(label[has_label], minlength=n_labels)
        return votes / np.sum(votes, axis=1, keepdims=True)


@fastmath_kernel
def _propagate_labels(parent: Ints, n_children: Ints, downward: Floats, upward: Floats) -> None:
    """Compute the probability that a non-backtracking random walk from each branch ends at each label.

    `downward` and `upward`, float32 (n_nodes, n_labels), are for the two initial directions and are updated in place.
    On entry, `downward` holds the one-hot labels and `upward` is zero.
    """
    for node in range(len(parent) - 1, 0, -1):
        for k in range(downward.shape[1]):
            downward[parent[node], k] += downward[node, k] / n_children[parent[node]]
    for node in range(1, len(parent)):
        parent_node = parent[node]
        for k in range(downward.shape[1]):
            siblings = max(0.0, downward[parent_node, k] * n_children[parent_node] - downward[node, k])
            upward[node, k] = (siblings + upward[parent_node, k]) / max(1, n_children[parent_node] - (parent_node == 0))


def place_queries(
    tree: Tree, cells: Measurements, queries: Measurements, scaling: Scaling, workers: Workers
) -> QueryPlacements:
    """Place `queries` on `tree`, every leaf of which has a row in `cells`."""
    binary = resolve_polytomies(Tree.from_parents(tree.parent, tree.length / scaling.unit, row=tree.row))
    # `place_cells` needs an anchored tree. The anchor is a distant copy of an arbitrary cell.
    anchored = Tree.from_parents(
        np.r_[NULL, 0, 0, 2 + binary.parent[1:]],
        np.r_[0, 0, _ANCHOR_LENGTH, binary.length[1:]],
        row=np.r_[NULL, tree.row.max(), binary.row],
    )
    rows = np.arange(queries.shape[0])
    placements = place_cells(anchored, cells, queries, rows, scaling, _N_CANDIDATES, workers, Checkpoint(), refit=True)
    log_likelihood = np.where(placements.node > 2, placements.log_likelihood, -np.inf)  # not the anchor's branch
    order = np.argsort(-log_likelihood, axis=1, kind="stable")
    node = np.r_[0, 0, binary.origin][np.take_along_axis(placements.node, order, axis=1)].clip(0)
    distal_length = placements.branch_fraction[rows, order[:, 0]] * tree.length[node[:, 0]]
    pendant_length = np.multiply(placements.pendant_length[rows, order[:, 0]], scaling.unit)
    return QueryPlacements(node, np.take_along_axis(log_likelihood, order, axis=1), distal_length, pendant_length)

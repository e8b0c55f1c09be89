"""Branch support from the likelihoods of SPR alternatives.

A branch is wrong if any subtree belongs on its other side, so its margin is the smallest loss of log-likelihood among
the SPR moves across it. Two corrections keep that margin from being too large. Correlated gene programs are shrunk
first. And since the search selected each clade among a number of alternatives that grows with the n cells, a clade
has prior odds of 1 to 1 + n / 10, which leaves almost no support in pure noise.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.special import expit, logit

from sctrees._base.memory import require_memory
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Bools, Floats, Ints
from sctrees._methods.bonsai.inference.posteriors import compute_leaf_variance
from sctrees._methods.bonsai.inference.spr_alternatives import SprAlternatives, find_spr_alternatives
from sctrees._methods.bonsai.model.decorrelation import (
    compute_contrasts,
    estimate_variance_inflation,
    find_programs,
    regress_on_programs,
)
from sctrees._methods.bonsai.model.euler_tour import EulerTour
from sctrees._methods.bonsai.model.half_edge_tree import (
    BYTES_PER_VALUE,
    build_half_edge_tree,
    map_nodes_to_half_edges,
    set_leaf_messages,
)
from sctrees._methods.bonsai.model.measurements import Measurements, Scaling
from sctrees._methods.bonsai.search.ward import find_ward_neighbors
from sctrees._tree.editing import prune_tree, resolve_polytomies
from sctrees._tree.tree import Tree

SUPPORT_THRESHOLD = 0.95
"""A branch with at least this support is called supported."""

# The numbers of cells that are in memory together.
_CHUNK_CELLS = 12_000  # whose branches are tested
_CONTEXT_CELLS = 3000  # the fewest branches away from the chunk
_BACKGROUND_CELLS = 1000  # evenly spaced over the whole tree

_KNN_WINDOW = 4096  # cells, adjacent in the tree, among which neighbors are searched; keeps the run time linear
_N_NEIGHBORS = 12  # as in the tree search
# Log-likelihood per cell at which branch lengths have converged, before and after programs are shrunk.
_INITIAL_LENGTH_TOLERANCE = 0.1
_FINAL_LENGTH_TOLERANCE = 0.01


def compute_branch_support(
    tree: Tree, cell: Ints, cells: Measurements, scaling: Scaling, tolerance: float, workers: Workers
) -> Floats:
    """Return the support of each node's branch; NaN where one side has fewer than two cells.

    `cell` is each node's row in `cells`, or NULL. Branch lengths are reoptimized, so their unit does not matter.
    Ambiguous moves are ignored if together they move at most the fraction `tolerance` of the smaller side.
    A large tree is tested in chunks, each among the surrounding cells, so that memory is bounded.
    """
    measured = np.flatnonzero(cell >= 0)
    penalty = np.log1p(len(measured) / 10)
    if len(measured) <= _CHUNK_CELLS + _CONTEXT_CELLS + _BACKGROUND_CELLS:
        return _compute_support_in_memory(tree, cell, cells, scaling, tolerance, penalty, workers)
    n_nodes = tree.n_nodes
    adjacency = sparse.csr_array((np.ones(n_nodes - 1), (np.arange(1, n_nodes), tree.parent[1:])), (n_nodes, n_nodes))
    background = measured[:: len(measured) // _BACKGROUND_CELLS]
    support = np.empty(n_nodes)
    for chunk in np.split(np.arange(n_nodes), measured[_CHUNK_CELLS::_CHUNK_CELLS]):
        distance = dijkstra(adjacency, directed=False, indices=chunk, min_only=True)[measured]
        nearest = measured[np.argsort(distance, kind="stable")[: np.sum(distance == 0) + _CONTEXT_CELLS]]
        included = np.r_[background, nearest]
        subset = np.full(n_nodes, NULL)
        subset[included] = cell[included]
        support[chunk] = _compute_support_in_memory(tree, subset, cells, scaling, tolerance, penalty, workers)[chunk]
    return support


def _compute_support_in_memory(
    tree: Tree, cell: Ints, cells: Measurements, scaling: Scaling, tolerance: float, penalty: float, workers: Workers
) -> Floats:
    """Test all branches at once. `penalty` is the negative log prior odds of a clade."""
    is_measured = cell >= 0
    n_cells = int(is_measured.sum())
    clade_size = tree.sum_below(is_measured)
    support = np.full(tree.n_nodes, np.nan)
    tested = np.flatnonzero((clade_size > 1) & (clade_size < n_cells - 1))
    if len(tested) == 0:
        return support
    n_bytes = BYTES_PER_VALUE * n_cells * cells.shape[1]
    require_memory(n_bytes, "Testing the branches", "Build the tree from fewer genes.")
    binary = _build_binary_tree(tree, is_measured)
    leaves = scaling.compute_leaf_messages(cells.take_cells(cell[is_measured]), workers)
    alternatives = _compute_log_odds(binary, leaves, scaling, penalty, workers)
    # A node that pruning removed has the same split as the next retained node in preorder.
    retained = np.flatnonzero(binary.origin >= 0)
    retained = retained[np.argsort(binary.origin[retained])]
    nodes = retained[np.searchsorted(binary.origin[retained], tested)]
    min_loss, min_unambiguous_loss, n_ambiguous_cells = (values[nodes] for values in alternatives)
    is_tolerated = n_ambiguous_cells <= tolerance * np.minimum(clade_size, n_cells - clade_size)[tested]
    support[tested] = expit(np.where(is_tolerated, min_unambiguous_loss, min_loss))
    return support


def _build_binary_tree(tree: Tree, is_measured: Bools) -> Tree:
    """Return the tree of the measured leaves, numbered in order, with polytomies resolved by zero-length branches."""
    row = np.where(is_measured, np.cumsum(is_measured) - 1, NULL)
    tree = resolve_polytomies(prune_tree(Tree.from_parents(tree.parent, tree.length.clip(0), row=row), is_measured))
    return replace(tree, length=tree.length / (compute_leaf_variance(tree) or 1))


def _compute_log_odds(
    binary: Tree, leaves: Floats, scaling: Scaling, penalty: float, workers: Workers
) -> SprAlternatives:
    """Return the alternatives indexed by internal node, with losses converted to log odds in favor of its branch."""
    n_cells = len(leaves)
    n_features = len(scaling.variance)
    tree = build_half_edge_tree(binary, leaves)
    tour = EulerTour(tree, workers)
    tour.run_upward_pass()
    tour.optimize_lengths(_INITIAL_LENGTH_TOLERANCE * n_cells)
    loadings, shrinkage = find_programs(*compute_contrasts(tree, tour.upward), n_features)
    if len(loadings):
        leaves[:, 0] -= (regress_on_programs(leaves, loadings, workers) * shrinkage) @ loadings
        set_leaf_messages(tree, leaves)
        tour.run_upward_pass()
    tour.optimize_lengths(_FINAL_LENGTH_TOLERANCE * n_cells)
    inflation = estimate_variance_inflation(compute_contrasts(tree, tour.upward)[0], n_features)
    tour.run_downward_pass()
    neighbors = [
        window[
            find_ward_neighbors(
                scaling.compute_posterior_means(leaves[window]), np.ones(len(window)), _N_NEIGHBORS, workers
            )[0]
        ]
        for window in np.array_split(np.arange(n_cells), -(-n_cells // _KNN_WINDOW))
    ]
    max_loss = inflation * (penalty + logit(SUPPORT_THRESHOLD))
    alternatives = find_spr_alternatives(tour, np.concatenate(neighbors), max_loss)

    half_edges = np.where(binary.is_leaf, 0, map_nodes_to_half_edges(binary).clip(0))
    min_loss, min_unambiguous_loss, n_ambiguous_cells = (values[half_edges] for values in alternatives)
    return SprAlternatives(
        min_loss / inflation - penalty, min_unambiguous_loss / inflation - penalty, n_ambiguous_cells
    )

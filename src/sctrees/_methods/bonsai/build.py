"""Build the rooted maximum-likelihood tree of a set of measurements."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from sctrees._base.checkpoint import Checkpoint
from sctrees._base.log import logger
from sctrees._base.memory import require_memory
from sctrees._base.parallel import Workers
from sctrees._base.types import Floats, Ints
from sctrees._methods.bonsai.model.euler_tour import EulerTour
from sctrees._methods.bonsai.model.half_edge_tree import BYTES_PER_VALUE, compute_log_likelihood
from sctrees._methods.bonsai.model.measurements import Measurements, Scaling, count_missing
from sctrees._methods.bonsai.search import backbone
from sctrees._methods.bonsai.search.local_search import (
    SearchSettings,
    Start,
    deserialize_tree,
    optimize_tree_lengths,
    search_tree,
    serialize_tree,
)
from sctrees._tree.clustering import root_at_first_cut
from sctrees._tree.editing import collapse_zero_branches, ladderize_tree
from sctrees._tree.tree import Tree

_BYTES_PER_CELL = 1000  # trees, placements and Newick text
_MIN_LOGGED_BYTES = 2e8  # a smaller memory estimate is not reported
_MIN_BACKBONE_CELLS = 8  # the first stage takes a quarter of the cells and needs two

# The full search is too slow above the first cell count. Above the second, its memory limits cells * features.
_MAX_FULL_SEARCH_CELLS = 30_000
_MAX_UNCONDITIONAL_CELLS = 8_000
_MAX_FULL_SEARCH_VALUES = 5e7


@dataclass(frozen=True)
class BonsaiTree:
    """A tree whose rows index the measured cells."""

    tree: Tree
    log_likelihood: float  # without the terms that are equal for all trees


def needs_backbone(n_cells: int, n_features: int) -> bool:
    """Return whether the full search would be too slow or too large.

    The result does not depend on the hardware, so one seed gives one tree.
    """
    return n_cells > _MAX_FULL_SEARCH_CELLS or (
        n_cells > _MAX_UNCONDITIONAL_CELLS and n_cells * n_features > _MAX_FULL_SEARCH_VALUES
    )


@dataclass(frozen=True)
class SearchPlan:
    """The arguments of a search that do not depend on the model."""

    seed: int
    use_backbone: bool
    start: Start = "ward"
    settings: SearchSettings = field(default_factory=SearchSettings)
    checkpoint: Checkpoint = field(default_factory=Checkpoint)


def build_tree(cells: Measurements, scaling: Scaling, plan: SearchPlan, workers: Workers) -> BonsaiTree:
    """Search for the maximum-likelihood tree under the model of de Groot et al."""
    tree, log_likelihood = search_topology(cells, scaling, plan, workers)
    return BonsaiTree(finish_tree(tree, scaling), log_likelihood)


def search_topology(cells: Measurements, scaling: Scaling, plan: SearchPlan, workers: Workers) -> tuple[Tree, float]:
    """Return a strictly binary tree of `cells`, in search units, and its log-likelihood."""
    n_cells, n_features = cells.shape
    n_resident_cells = n_cells
    if plan.use_backbone:
        n_resident_cells = min(n_cells, backbone.MAX_COARSE_LEAVES + 3 * backbone.REGION_SIZE * workers.n_jobs)
    n_bytes = BYTES_PER_VALUE * n_resident_cells * n_features + _BYTES_PER_CELL * n_cells
    require_memory(n_bytes, "The tree search", "Raise `min_snr`, choose genes with `mask_var`, or lower `n_jobs`.")
    if n_bytes > _MIN_LOGGED_BYTES:
        logger.info("the search will take about %.1f GB more", n_bytes / 1e9)
    if plan.use_backbone and n_cells >= _MIN_BACKBONE_CELLS:
        return backbone.grow_tree(cells, scaling, workers, plan.seed, plan.settings, plan.checkpoint)

    def search_leaves(leaves: Floats) -> EulerTour:
        rng = np.random.default_rng(plan.seed)
        return search_tree(leaves, scaling, workers, rng, plan.settings, plan.start, "Bonsai")

    return _run_in_memory(search_leaves, cells, scaling, plan.checkpoint, workers)


def refit_lengths(
    tree: Tree, cells: Measurements, scaling: Scaling, plan: SearchPlan, workers: Workers
) -> tuple[Tree, float]:
    """Return a `tree` from `search_topology` with its branch lengths optimized for `cells`, and its log-likelihood."""
    if plan.use_backbone and cells.shape[0] >= _MIN_BACKBONE_CELLS:
        return backbone.refit_region_lengths(tree, cells, scaling, workers, plan.checkpoint)
    return _run_in_memory(
        lambda leaves: optimize_tree_lengths(leaves, workers, tree), cells, scaling, plan.checkpoint, workers
    )


def finish_tree(tree: Tree, scaling: Scaling) -> Tree:
    """Convert a tree from search units, collapse its zero-length branches, and root it as de Groot et al. do."""
    tree = collapse_zero_branches(replace(tree, length=tree.length * scaling.unit))
    return ladderize_tree(collapse_zero_branches(root_at_first_cut(tree)))


def _run_in_memory(
    optimize: Callable[[Floats], EulerTour],
    cells: Measurements,
    scaling: Scaling,
    checkpoint: Checkpoint,
    workers: Workers,
) -> tuple[Tree, float]:
    def compute_arrays() -> tuple[Ints, Floats, Ints, Floats]:
        leaves = scaling.compute_leaf_messages(cells, workers)
        tour = optimize(leaves)
        offset = scaling.compute_log_likelihood_offset(count_missing(leaves), len(leaves))
        return *serialize_tree(tour), np.array(compute_log_likelihood(tour.tree, tour.upward) + offset)

    *arrays, log_likelihood = checkpoint.call_function(compute_arrays)
    return deserialize_tree(arrays), float(log_likelihood)

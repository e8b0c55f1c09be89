"""The backbone strategy: grow the tree of a subsample in stages, with one region in memory per worker.

Each stage places more cells on the tree, partitions it into regions, and searches each region from scratch. A search
of a coarse tree, in which each small clade is one leaf, then moves subtrees between regions. A last pass over new
regions refines their positions.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import pairwise

import numpy as np

from sctrees._base.checkpoint import Checkpoint
from sctrees._base.log import logger
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Floats, Ints
from sctrees._methods.bonsai.model.measurements import Measurements, Scaling
from sctrees._methods.bonsai.search.local_search import (
    SearchSettings,
    deserialize_tree,
    optimize_tree_lengths,
    refine_tree,
    search_tree,
    serialize_tree,
)
from sctrees._methods.bonsai.search.placement import Placements, place_cells
from sctrees._methods.bonsai.search.regions import Region, Regions
from sctrees._tree.editing import attach_leaves, keep_nodes
from sctrees._tree.tree import Tree

REGION_SIZE = 1024
"""A region has between this many leaves and twice as many, which bounds the memory of a worker."""

MAX_COARSE_LEAVES = 12_000
"""The size limit of the coarse tree, which is in memory as a whole."""

_MAX_GROWTH_FACTOR = 8  # of the number of cells, from one stage to the next
_N_PLACEMENT_CANDIDATES = 3  # few suffice, since each region is searched afterward
# Positive lower bounds give each attached cell its own node, strictly inside a branch.
_MIN_LENGTH = 1e-9
_MIN_BRANCH_FRACTION = 1e-6


def grow_tree(
    cells: Measurements, scaling: Scaling, workers: Workers, seed: int, settings: SearchSettings, checkpoint: Checkpoint
) -> tuple[Tree, float]:
    """Return an anchored tree (see `regions`) of all `cells`, in search units, and its log-likelihood."""
    n_cells = cells.shape[0]
    rng = np.random.default_rng(seed)
    order = rng.permutation(n_cells)
    n_initial = min(2 * REGION_SIZE, max(2, n_cells // 4))
    n_stages = int(np.ceil(np.log(n_cells / n_initial) / np.log(_MAX_GROWTH_FACTOR)))
    stage_sizes = np.geomspace(n_initial, n_cells, n_stages + 1).round().astype(int)
    initial_rows = np.sort(order[:n_initial])

    def partition_tree(tree: Tree) -> Regions:
        return Regions(tree, cells, scaling, REGION_SIZE)

    def search_subsample() -> tuple[Ints, Floats, Ints]:
        leaves = scaling.compute_leaf_messages(cells.take_cells(initial_rows), workers)
        return serialize_tree(search_tree(leaves, scaling, workers, rng, settings))

    tree = _remap_rows(deserialize_tree(checkpoint.call_function(search_subsample)), initial_rows)
    for previous_size, size in pairwise(stage_sizes):
        logger.info("growing the tree from %s to %s cells", f"{previous_size:,}", f"{size:,}")
        rows = np.sort(order[previous_size:size])
        placements = place_cells(tree, cells, cells, rows, scaling, _N_PLACEMENT_CANDIDATES, workers, checkpoint)
        tree = _attach_cells(tree, rows, placements)
        tree = _update_regions(partition_tree(tree), partial(_search_region, seed, settings), workers, checkpoint)
        tree = _search_coarse_tree(partition_tree(tree), seed, settings, workers, checkpoint)
        tree = _update_regions(partition_tree(tree), partial(_refine_region, seed, settings), workers, checkpoint)
    return tree, partition_tree(tree).compute_boundary_messages(workers)[0]


def _remap_rows(tree: Tree, rows: Ints) -> Tree:
    """Return `tree` with each row i replaced by `rows[i]`."""
    return replace(tree, row=np.r_[rows, NULL][tree.row])


def _search_coarse_tree(
    regions: Regions, seed: int, settings: SearchSettings, workers: Workers, checkpoint: Checkpoint
) -> Tree:
    """Refine the whole tree, with its smallest clades collapsed so that it fits in memory."""
    tree = regions.tree
    # Entry k is the number of internal nodes that remain if clades of up to k leaves are collapsed.
    n_remaining = len(tree.leaves) - 1 - np.cumsum(np.bincount(tree.n_leaves[~tree.is_leaf]))
    is_collapsed = tree.n_leaves <= np.argmax(n_remaining <= min(MAX_COARSE_LEAVES, len(tree.leaves) // 2))
    is_collapsed[:3] = [False, True, False]
    is_coarse_node = np.r_[True, ~is_collapsed[tree.parent[1:]]]
    is_coarse_leaf = is_coarse_node & is_collapsed
    row = np.where(is_coarse_leaf, np.cumsum(is_coarse_leaf) - 1, NULL)
    is_in_region = np.arange(tree.n_nodes) > 1  # the anchor is in none

    def refine_coarse_tree() -> tuple[Ints, Floats, Ints]:
        leaves = np.r_[regions.anchor, regions.compute_boundary_messages(workers, is_coarse_leaf & is_in_region)[1]]
        start = keep_nodes(replace(tree, row=row), is_coarse_node)
        coarse_settings = replace(settings, cells_per_leaf=len(tree.leaves) / len(leaves))
        rng = np.random.default_rng(seed)
        return serialize_tree(refine_tree(leaves, regions.scaling, workers, rng, coarse_settings, start))

    coarse = deserialize_tree(checkpoint.call_function(refine_coarse_tree))
    return _expand_clades(coarse, tree, np.flatnonzero(is_coarse_leaf), np.flatnonzero(~is_coarse_node))


def _expand_clades(coarse: Tree, tree: Tree, clade_roots: Ints, descendants: Ints) -> Tree:
    """Replace the leaves of `coarse` by the clades of `tree`, which consist of `clade_roots` and `descendants`."""
    new_index = np.empty(tree.n_nodes, np.int64)
    new_index[clade_roots] = coarse.node_of_rows(len(clade_roots))
    new_index[descendants] = coarse.n_nodes + np.arange(len(descendants))
    parent = np.r_[coarse.parent, new_index[tree.parent[descendants]]]
    length = np.r_[coarse.length, tree.length[descendants]]
    row = np.r_[_remap_rows(coarse, tree.row[clade_roots]).row, tree.row[descendants]]
    return Tree.from_parents(parent, length, row=row)


def _attach_cells(tree: Tree, rows: Ints, placements: Placements) -> Tree:
    """Add each of `rows` as a leaf at its best placement, below a new internal node."""
    tree = replace(tree, length=np.maximum(tree.length, _MIN_LENGTH), origin=np.arange(tree.n_nodes))
    node = placements.node[:, 0]
    fraction = np.maximum(placements.branch_fraction[:, 0], _MIN_BRANCH_FRACTION)
    extended = attach_leaves(tree, node, tree.length[node] * fraction)
    is_new = extended.row != NULL
    row = np.where(is_new, rows[extended.row], np.r_[tree.row, NULL][extended.origin])
    length = np.where(is_new, placements.pendant_length[extended.row, 0], extended.length)
    return replace(extended, row=row, length=length)


def refit_region_lengths(
    tree: Tree, cells: Measurements, scaling: Scaling, workers: Workers, checkpoint: Checkpoint
) -> tuple[Tree, float]:
    """Return the anchored `tree` with its branch lengths optimized for `cells`, and its log-likelihood."""
    tree = _update_regions(Regions(tree, cells, scaling, REGION_SIZE), _refit_region, workers, checkpoint)
    return tree, Regions(tree, cells, scaling, REGION_SIZE).compute_boundary_messages(workers)[0]


def _update_regions(
    regions: Regions, task: Callable[[Region], tuple[Ints, Floats, Ints]], workers: Workers, checkpoint: Checkpoint
) -> Tree:
    """Replace the tree of every region by the result of `task`, and merge them."""
    regions.compute_boundary_messages(workers)
    results = checkpoint.map(workers, task, range(len(regions)), regions.__getitem__, "Searching regions")
    return regions.merge_trees(results)


def _search_region(seed: int, settings: SearchSettings, region: Region) -> tuple[Ints, Floats, Ints]:
    rng = np.random.default_rng([seed, region.tree.origin[2]])
    return serialize_tree(search_tree(region.compute_leaf_messages(), region.scaling, Workers(1), rng, settings))


def _refine_region(seed: int, settings: SearchSettings, region: Region) -> tuple[Ints, Floats, Ints]:
    rng = np.random.default_rng([seed, region.tree.origin[2]])
    leaves = region.compute_leaf_messages()
    return serialize_tree(refine_tree(leaves, region.scaling, Workers(1), rng, settings, region.tree))


def _refit_region(region: Region) -> tuple[Ints, Floats, Ints]:
    return serialize_tree(optimize_tree_lengths(region.compute_leaf_messages(), Workers(1), region.tree))

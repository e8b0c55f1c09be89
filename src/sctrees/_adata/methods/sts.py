"""Fit STS to the cells' coordinates, and build and read its slots."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.annotations import read_groups
from sctrees._adata.inputs.diffusion import warn_disconnected_cells
from sctrees._adata.inputs.validation import format_names
from sctrees._adata.methods.sts_inputs import CellCoordinates
from sctrees._adata.methods.sts_inputs import read_stored_coordinates as read_stored_coordinates
from sctrees._adata.storage.migrations import Entry
from sctrees._adata.storage.results import expand_to_axis, read_result
from sctrees._adata.trees.branches import build_branch_column, find_branch_ends
from sctrees._adata.trees.serialization import build_group_tree_slots
from sctrees._base.log import logger, warn
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Ints
from sctrees._methods.sts.cell_graph import RootedTree
from sctrees._methods.sts.density import Noise
from sctrees._methods.sts.fit import FitSeries, fit_series
from sctrees._methods.sts.placement import (
    Constraints,
    Placement,
    find_returning_tips,
    find_reversed_branches,
    place_cells,
)
from sctrees._methods.sts.search import SearchSettings
from sctrees._methods.sts.skeleton import Skeleton

_MAX_TIED_FRACTION = 0.05  # of all cells may project on one tip without a warning
_MAX_TIED_CELLS = 10  # the lower bound of that limit, for small data sets
_RESAMPLE_FRACTION = 0.8  # of the cells, without replacement: duplicates would be each other's neighbors
_MAX_RESAMPLE_CELLS = 4000  # as many as the search uses


def read_sts_entry(adata: AnnData, key: str) -> Entry:
    """Return the entry that `tl.sts` wrote under `key`."""
    return read_result(adata, key, "sts")


def fit_resamples(
    space: CellCoordinates,
    constraints: Constraints,
    criterion: Any,
    settings: SearchSettings,
    n_resamples: int,
    workers: Workers,
    rng: np.random.Generator,
) -> Iterator[tuple[Ints, RootedTree]]:
    """Yield subsets of the cells and their best trees. Known tips are ignored, since their forks would always recur."""
    n_cells = min(int(np.ceil(_RESAMPLE_FRACTION * len(space.cells))), _MAX_RESAMPLE_CELLS)
    for _ in range(n_resamples):
        subset = space.resample_cells(n_cells, workers, rng)
        series = fit_series(subset.points, subset.noise, criterion, settings, workers, rng)
        known = replace(constraints.select_cells(subset.cells), tip=np.full(len(subset.cells), NULL))
        root_groups = [_find_substitutes(space, subset.cells, group) for group in constraints.root_groups]
        best = int(series.scores.argmin())
        known = replace(known, root_groups=root_groups)
        yield (
            subset.cells,
            place_cells(series.skeletons[best], series.noises[best], subset.points, known, workers).rooted,
        )


def _find_substitutes(space: CellCoordinates, cells: Ints, group: Ints) -> Ints:
    """Return the indices into `cells` of those in `group`, or else of the one that is nearest to it."""
    if len(indices := np.flatnonzero(np.isin(cells, group))):
        return indices
    return ((space.points[cells] - space.points[group[0]]) ** 2).sum(axis=1).argmin(keepdims=True)


def serialize_series(series: FitSeries) -> dict[str, Any]:
    """Return the stored fields: `criterion`, the `scores` table, and the concatenated `trees`."""
    trees = series.skeletons
    table = {
        "n_vertices": [tree.n_vertices for tree in trees],
        "n_tips": [(tree.degree == 1).sum() for tree in trees],
        "score": series.scores,
        "sigma": [noise.sigma for noise in series.noises],
        "nu": [noise.nu for noise in series.noises],
    }
    return {
        "criterion": series.criterion,
        "scores": pd.DataFrame(table, [str(tree.n_vertices) for tree in trees]),
        "trees": {
            "edges": np.vstack([tree.edges for tree in trees]),
            "terms": np.vstack([tree.coefficients for tree in trees]),
        },
    }


def deserialize_series(entry: Entry) -> FitSeries:
    """Invert `serialize_series`."""
    table = entry["scores"]
    trees = entry["trees"]
    n_edges = table["n_vertices"].to_numpy() - 1
    n_coefficients = 1 + n_edges * (3 if entry["params"]["curved"] else 1)
    edges = np.split(trees["edges"], n_edges.cumsum()[:-1])
    coefficients = np.split(trees["terms"], n_coefficients.cumsum()[:-1])
    noises = list(map(Noise, table["sigma"], table["nu"], strict=True))
    return FitSeries(
        list(map(Skeleton, edges, coefficients, strict=True)), table["score"].to_numpy(), noises, entry["criterion"]
    )


def name_nodes(
    adata: AnnData, rooted: RootedTree, cells: Ints, label_key: str | None, tip: Ints, tip_names: list[str]
) -> RootedTree:
    """Name each branch for its known tip, or else for the mode of `obs[label_key]` in its last third.

    A name that several branches have is numbered, except on a known tip or on the only tip that has it.
    """
    tree = rooted.tree
    ends = find_branch_ends(tree)[rooted.node]
    known = {int(ends[tip == index][0]): name for index, name in enumerate(tip_names)}
    names = {}
    if label_key is not None:
        codes, labels = read_groups(adata, label_key, "label_key")
        for first, last in rooted.list_branches():
            branch_codes = codes[cells[rooted.find_cells(first, last)]]
            if len(branch_codes := branch_codes[branch_codes != NULL]):
                names[last] = labels[np.bincount(branch_codes[2 * len(branch_codes) // 3 :]).argmax()]
    names |= known
    label = tree.label.copy()
    label[list(names)] = ""
    tip_counts = Counter(name for node, name in names.items() if tree.is_leaf[node])
    counts = Counter(names.values())
    for node, name in sorted(names.items(), key=lambda item: (item[0] not in known, item[0])):
        is_plain = node in known or counts[name] == 1 or (tree.is_leaf[node] and tip_counts[name] == 1)
        candidates = [name] * bool(is_plain) + [f"{name} ({number})" for number in range(1, tree.n_nodes + 1)]
        label[node] = next(candidate for candidate in candidates if candidate not in label)
    return replace(rooted, tree=replace(tree, label=label))


def log_label_order(adata: AnnData, rooted: RootedTree, cells: Ints, label_key: str) -> None:
    """Log the labels of `obs[label_key]` along the path to each tip. A label is on the branch of most of its cells."""
    tree = rooted.tree
    codes, labels = read_groups(adata, label_key, "label_key")
    table = pd.DataFrame({"end": find_branch_ends(tree)[rooted.node], "time": rooted.pseudotime}, codes[cells])
    groups = table.drop(NULL, errors="ignore").groupby(level=0)
    end = groups["end"].agg(lambda ends: ends.mode()[0])[groups["time"].median().sort_values().index]
    lines = (
        " > ".join(labels[code] for code in end.index[(end <= tip) & (tip < end + tree.size[end])])
        for tip in tree.leaves
    )
    logger.info(
        "The paths run through:\n  %s\nIf one passes through a terminal type, name the terminal types in `tips`. "
        "If one ends at a progenitor, add that to `root`.",
        "\n  ".join(dict.fromkeys(lines)),
    )


def build_sts_slots(
    adata: AnnData,
    key: str,
    space: CellCoordinates,
    series: FitSeries,
    size_index: int,
    placement: Placement,
    constraints: Constraints,
    tip_names: list[str],
) -> dict[str, Any]:
    """Return the slots for `store_result`. `constraints` are those on all cells, as the user gave them."""

    def expand_to_obs(values: Any, fill: float = np.nan) -> Any:
        return expand_to_axis(values, space.cells, adata.n_obs, fill)

    rooted = placement.rooted
    node = expand_to_obs(rooted.node, NULL)
    projections = placement.projections
    slots = build_group_tree_slots(key, rooted.tree, node, expand_to_obs(rooted.offset))
    slots["uns"] |= serialize_series(series)
    slots["uns"] |= {"n_vertices": size_index + 2, "vertices": rooted.vertices, "curves": placement.curves}
    slots["obs"] |= {
        f"{key}_pseudotime": expand_to_obs(rooted.pseudotime),
        f"{key}_branch": build_branch_column(rooted.tree, node),
        f"{key}_distance": expand_to_obs(np.linalg.norm(space.points - projections, axis=1)),
        f"{key}_root": np.isin(np.arange(adata.n_obs), np.concatenate(constraints.root_groups)),
    }
    if tip_names:
        slots["obs"][f"{key}_tip"] = pd.Categorical.from_codes(constraints.tip, pd.Index(tip_names))
    return {**slots, "obsm": {f"X_{key}": expand_to_obs(projections), f"X_{key}_input": expand_to_obs(space.points)}}


def warn_fit_problems(placement: Placement, constraints: Constraints, n_vertices: int, n_cells: int) -> None:
    """Warn of each way in which the tree fails to describe the cells."""
    rooted = placement.rooted
    tree = rooted.tree
    n_tied = rooted.count_cells_at_tips()
    warn_disconnected_cells(len(rooted.node), n_cells)
    if placement.n_pruned_edges:
        warn(f"{placement.n_pruned_edges} of the tree's {n_vertices - 1} edges led to no cells and were pruned.")
    if len(tips := np.flatnonzero(n_tied > max(_MAX_TIED_FRACTION * len(rooted.node), _MAX_TIED_CELLS))):
        names = format_names(tree.label[tips])
        warn(
            f"{n_tied[tips].sum():,} cells project on {names} and have the same pseudotime: the tree cannot order them."
        )
    if len(gaps := np.flatnonzero(rooted.find_gaps())):
        names = format_names(build_branch_column(tree, gaps).unique())
        warn(
            f"The branch to {names} crosses a gap without cells, so its attachment point and direction are uncertain. "
            "If that lineage has a progenitor of its own, add it to `root`, which takes a list."
        )
    tips = np.setdiff1d(find_returning_tips(rooted), find_branch_ends(tree)[rooted.node[constraints.tip != NULL]])
    if len(tips) and np.isnan(constraints.sampling_time).all():
        warn(
            f"The branch to {format_names(tree.label[tips])} leads back toward the root, so it may run backwards. "
            "If it ends at a second progenitor, add that to `root`, which takes a list, or pass `time_key`."
        )
    if ends := list(find_reversed_branches(rooted, constraints.sampling_time)):
        warn(
            f"The sampling times decrease along the branch to {format_names(tree.label[ends])}. Check `root`, which "
            "takes a list of several, and name the terminal populations in `tips`."
        )

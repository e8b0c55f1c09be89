"""Read the inputs of `tl.fate_probabilities`, and build its result."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.special import entr

from sctrees._adata.inputs.annotations import read_groups
from sctrees._adata.inputs.colors import MISSING_COLOR, get_color_mapping
from sctrees._adata.inputs.matrices import find_embedding, read_dense
from sctrees._adata.inputs.selection import Cells, find_cells
from sctrees._adata.inputs.validation import format_names, get_required, require_cells, require_finite
from sctrees._adata.methods.trajectories import format_fate_column
from sctrees._adata.storage.results import expand_to_axis, read_entry
from sctrees._adata.trees.paths import Paths
from sctrees._adata.trees.serialization import read_tree
from sctrees._base.errors import InputError, InputTypeError
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Floats, Ints
from sctrees._methods.fates.absorption import compute_absorption, extend_fates
from sctrees._methods.fates.backbone import embed_tree
from sctrees._methods.fates.hierarchy import build_hierarchy

type Fates = str | Mapping[str, Cells] | None
"""A column of `obs`, some labels of one, or cells by the name of their fate."""


def find_terminal_cells(paths: Paths) -> tuple[Ints, list[str]]:
    """Return each cell's fate if it is in the last third of that fate's branch, or `NULL`, and the fates' names."""
    terminal = np.full(len(paths.time), NULL)
    for index, fate in enumerate(paths.fates):
        if not len(cells := np.flatnonzero(paths.branch == fate)):
            raise InputError(f"No cell is on the branch {paths.names[fate]!r}. Name the fates with `fates=`.")
        terminal[cells[paths.time[cells] >= np.quantile(paths.time[cells], 2 / 3)]] = index
    return terminal, paths.fate_names


def _get_label_column(adata: AnnData, fates: Fates) -> str | None:
    """Return the column of `obs` whose labels `fates` names, or None."""
    if isinstance(fates, Mapping):
        return next((column for column in fates if len(fates) == 1 and column in adata.obs), None)
    return fates


def read_named_cells(adata: AnnData, groups: Mapping[str, Cells], argument: str) -> tuple[Ints, list[str]]:
    """Return each cell's index into the names of the disjoint `groups`, or `NULL`, and those names.

    `groups` maps names to cells, or one column of `obs` to some of its labels.
    """
    if not isinstance(groups, Mapping):
        raise InputTypeError(
            f'`{argument}` must be a mapping such as {{"cell_type": ["Alpha", "Beta"]}}, not {groups!r}.'
        )
    selections: Mapping[Any, Any] = groups
    if column := _get_label_column(adata, groups):
        labels: Any = groups[column] if pd.api.types.is_list_like(groups[column]) else [groups[column]]
        selections = {label: {column: label} for label in labels}
    names = [str(name) for name in selections]
    codes = np.full(adata.n_obs, NULL)
    for index, cells in enumerate(selections.values()):
        rows = find_cells(adata, cells, argument)
        if (other := codes[rows].max()) != NULL:
            raise InputError(f"`{argument}`: {format_names([names[other], names[index]])} have cells in common.")
        codes[rows] = index
    return codes, names


def _read_named_fates(adata: AnnData, fates: str | Mapping[str, Cells], paths: Paths) -> tuple[Ints, list[str]]:
    """Return the index into the names of `fates` of each cell that has a time, or `NULL`, and those names."""
    if isinstance(fates, str):
        fates = {fates: read_groups(adata, fates, "fates")[1]}
    terminal, names = read_named_cells(adata, fates, "fates")
    if len(set(map(format_fate_column, names))) < len(names):
        raise InputError(f"`fates` must have distinct names, not {format_names(names)}.")
    terminal[~np.isfinite(paths.time)] = NULL
    if absent := [name for index, name in enumerate(names) if index not in terminal]:
        raise InputError(f"`fates`: no cell of {format_names(absent)} has a pseudotime.")
    if not names or (terminal != NULL)[np.isfinite(paths.time)].all():
        raise InputError('`fates` must select the terminal cells only, as in {"cell_type": ["Alpha", "Beta"]}.')
    return terminal, names


def read_points(adata: AnnData, key: str, use_rep: str | None, cells: Ints) -> Floats:
    """Return the coordinates of `cells` in `use_rep`; by default, in the space that the trajectory was fitted in."""
    entry = read_entry(adata, key)
    if use_rep is None and entry["tool"] == "wishbone" and f"X_{key}_input" not in adata.obsm:  # an earlier release's
        used = np.asarray(entry["components"]) - 1
        return np.asarray(get_required(adata.obsm, f"X_{key}", "key", "obsm"), float)[cells][:, used]
    candidates = (f"X_{key}_input", f"X_{key}_pca", f"X_{key}_factors", entry["params"].get("use_rep"), "pca")
    if (name := use_rep or next((name for name in candidates if name and find_embedding(adata, name)), None)) is None:
        return embed_tree(read_tree(adata, key), adata.n_obs)[cells]
    name = find_embedding(adata, name) or name
    points = read_dense(np.asarray(get_required(adata.obsm, name, "use_rep", "obsm")), name)
    return require_finite(points[cells].reshape(len(cells), -1), f"adata.obsm[{name!r}]")


def fit_fates(
    adata: AnnData, paths: Paths, fates: Fates, use_rep: str | None, n_neighbors: int, workers: Workers
) -> tuple[Paths, pd.DataFrame]:
    """Return the paths to `fates`, which by default are `paths`, and the probabilities (n_obs, n_fates)."""
    cells = np.flatnonzero(np.isfinite(paths.time))
    require_cells(len(cells), 2, "`tl.fate_probabilities`")
    terminal, names = find_terminal_cells(paths) if fates is None else _read_named_fates(adata, fates, paths)
    points = read_points(adata, str(paths.key), use_rep, cells)
    terminal = extend_fates(points, terminal[cells], n_neighbors, workers)
    probabilities = compute_absorption(points, paths.time[cells], terminal, paths.branch[cells], n_neighbors, workers)
    if fates is not None:
        paths = derive_branches(paths, cells, probabilities, terminal, names)
    return paths, pd.DataFrame(expand_to_axis(probabilities, cells, adata.n_obs), adata.obs_names, names)


def derive_branches(paths: Paths, cells: Ints, probabilities: Floats, terminal: Ints, names: list[str]) -> Paths:
    """Replace the branches of `paths` by those that the `probabilities` of the fates `names` imply for `cells`."""
    tree, node = build_hierarchy(probabilities, paths.time[cells], terminal)
    fork_names = (f"fork {number}" for number in count(1) if f"fork {number}" not in names)
    return replace(
        paths,
        branch=expand_to_axis(node, cells, len(paths.time), NULL),
        names=[next(fork_names) if fate == NULL else names[fate] for fate in tree.row],
        parent=np.array(tree.parent),
        root_name="root",
        fitted_end=None,
        support=None,
    )


def store_fate_colors(adata: AnnData, key: str, fates: Fates, paths: Paths) -> None:
    """Give the fates of the result `key` the colors of their labels, if `fates` names a column of `obs`."""
    if (column := _get_label_column(adata, fates)) is not None:
        colors = get_color_mapping(adata, column)
        adata.uns[f"{key}_branch_colors"] = np.array([colors.get(name, MISSING_COLOR) for name in paths.names], object)


def store_label_colors(adata: AnnData, key: str, column: str | None) -> None:
    """Give the branches of `key` the colors of the labels of `obs[column]`, if every branch is named for one."""
    if column is not None:
        colors = get_color_mapping(adata, column)
        names = adata.obs[f"{key}_branch"].cat.categories
        if names.isin(list(colors)).all():
            adata.uns[f"{key}_branch_colors"] = np.array([colors[name] for name in names], object)


def build_fate_slots(key: str, paths: Paths, probabilities: pd.DataFrame) -> dict[str, Any]:
    """Build the slots, for `store_result`, from which `read_fitted_paths` restores `paths`."""
    uns = {"branches": np.array(paths.names, object), "parent": paths.parent, "root_name": paths.root_name}
    uns |= {"end": paths.fitted_end, "fork_support": paths.support}
    return {
        "uns": {name: value for name, value in uns.items() if value is not None},
        "obs": {
            f"{key}_entropy": entr(probabilities.to_numpy()).sum(axis=1),
            f"{key}_branch": pd.Categorical.from_codes(paths.branch, pd.Index(paths.names)),
            f"{key}_pseudotime": paths.time,
        },
        "obsm": {key: probabilities.rename(columns=format_fate_column)},
    }

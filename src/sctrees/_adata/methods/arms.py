"""Find a trunk and two arms: in `obs` columns, in a stored trajectory, or on a tree of cells."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.annotations import read_groups, read_pseudotime, validate_single_run
from sctrees._adata.inputs.selection import Cells, find_cells
from sctrees._adata.inputs.validation import format_names
from sctrees._adata.methods.trajectories import is_trajectory, read_paths, resolve_key
from sctrees._adata.storage.results import find_entry, read_entry
from sctrees._adata.trees.clades import find_group
from sctrees._adata.trees.serialization import read_tree
from sctrees._base.errors import InputError, NotFoundError
from sctrees._base.types import Bools, Floats, Ints


@dataclass(frozen=True)
class Arms:
    """The cells of one fork that have a time."""

    names: tuple[str, str]
    rows: Ints
    time: Floats
    label: Ints  # +1 on the first arm, -1 on the second, 0 on the trunk

    @classmethod
    def from_masks(cls, time: Floats, trunk: Bools, arms: Sequence[Bools], names: Sequence[str]) -> Self:
        """Select the cells that have a time from the masks `trunk` and `arms`, each over all cells."""
        first, second = (arm & ~np.isnan(time) for arm in arms)
        if n_common := (first & second).sum():
            raise InputError(f"The arms {format_names(names)} have {n_common:,} cells in common. Pass disjoint `arms`.")
        for name, arm in zip(names, (first, second), strict=True):
            if not arm.any():
                raise InputError(f"The arm {name!r} has no cells with a pseudotime. BGP needs cells on two arms.")
        rows = np.flatnonzero(first | second | (trunk & ~np.isnan(time)))
        are_distinct = len({*names, "trunk"}) == 3
        pair = (names[0], names[1]) if are_distinct else (f"{names[0]} (1)", f"{names[1]} (2)")
        return cls(pair, rows, time[rows], (first.astype(int) - second)[rows])

    @property
    def n_overlapping_cells(self) -> int:
        """The number of an arm's cells within the other arm's time range; the smaller of the two counts."""
        first = self.time[self.label > 0]
        second = self.time[self.label < 0]
        return min(int(((a >= b.min()) & (a <= b.max())).sum()) for a, b in ((first, second), (second, first)))

    @property
    def problem(self) -> str | None:
        """The reason why the arms cannot be compared, or None."""
        first = self.time[self.label > 0]
        second = self.time[self.label < 0]
        names = format_names(self.names)
        if max(first.min(), second.min()) > min(first.max(), second.max()):
            spans = " and ".join(f"{time.min():.3g} to {time.max():.3g}" for time in (first, second))
            return (
                f"The arms {names} do not overlap in pseudotime: they span {spans}. BGP compares cells of equal time. "
                "Check the root and that neither arm is the trunk, or give each arm its earlier cells too."
            )
        if np.ptp(self.time) == 0:
            return f"All cells of the arms {names} have the same pseudotime."
        return None


def resolve_trajectory(
    adata: AnnData, pseudotime: str | None, branch: str | None, key: str | None
) -> tuple[str | None, str | None]:
    """Return `pseudotime` and `key`, where the former may name a result, and the latter defaults to the only one."""
    if key is None and branch is None and pseudotime is not None and find_entry(adata, pseudotime) is not None:
        return None, resolve_key(adata, pseudotime)
    if key is None and pseudotime is not None and branch is not None:
        return pseudotime, None
    if key is None and (pseudotime is not None or not any(is_trajectory(adata, name) for name in adata.uns)):
        raise InputError("Name the `pseudotime` and `branch` columns of obs, or the `key` of a stored trajectory.")
    return pseudotime, resolve_key(adata, key)


def read_arms(
    adata: AnnData, pseudotime: str | None, branch: str | None, key: str | None, arms: Any, trunk: Cells | None
) -> dict[str, Arms]:
    """Return the forks that the arguments of `tl.bgp` describe, by name."""
    if arms is not None and (not isinstance(arms, Sequence | np.ndarray) or isinstance(arms, str) or len(arms) != 2):
        raise InputError(f"`arms` must be a pair, such as ('A', 'B'), not {arms!r}.")
    pseudotime, key = resolve_trajectory(adata, pseudotime, branch, key)
    time_column = pseudotime or f"{key}_pseudotime"
    for column in (time_column, branch):
        validate_single_run(adata, column)
    time = read_pseudotime(adata, time_column)
    trunk_mask = None if trunk is None else _build_cell_mask(adata, find_cells(adata, trunk, "trunk"))
    if key is None or branch is not None:
        return {"": _read_labeled_arms(adata, time, str(branch), arms, trunk_mask)}

    paths = read_paths(adata, key)
    if arms is None:
        forks = paths.list_forks()
        # After subsetting, some forks may have lost an arm. If all have, the first raises the error.
        forks = [fork for fork in forks if all((arm & ~np.isnan(time)).any() for arm in fork.arms)] or forks
        if not forks:
            raise InputError(
                f"The result {key!r} has no fork, and BGP needs two arms. Name the fates with "
                "`sctrees.tl.fate_probabilities`, pass `arms=` with clades, or name the columns "
                "`pseudotime` and `branch`."
            )
    elif all(isinstance(arm, str) and arm in paths.names for arm in arms):
        forks = [paths.find_fork(*arms)]
    elif read_entry(adata, key).get("cells_on") not in (None, "branches"):
        return {"": _read_clade_arms(adata, time, key, arms, trunk_mask)}
    else:
        raise NotFoundError(
            f"`arms={tuple(arms)!r}` must be two branches of {key!r}, which has {format_names(paths.names)}. "
            "For labels in a column of obs, also pass `branch=`."
        )
    n_pairs = Counter(fork.name for fork in forks)
    return {
        "_".join([fork.name, *(fork.arm_names if n_pairs[fork.name] > 1 else ())]): Arms.from_masks(
            time, fork.trunk if trunk_mask is None else trunk_mask, fork.arms, fork.arm_names
        )
        for fork in forks
    }


def _read_clade_arms(adata: AnnData, time: Floats, key: str, arms: Any, trunk: Bools | None) -> Arms:
    tree = read_tree(adata, key)
    names, rows = zip(*(find_group(adata, tree, arm, "arms") for arm in arms), strict=True)
    clades = [_build_cell_mask(adata, clade) for clade in rows]
    if trunk is None:
        trunk = time < _compute_time_quantile(time[clades[0] | clades[1]], 0.05)
    return Arms.from_masks(time, trunk, clades, names)


def _read_labeled_arms(adata: AnnData, time: Floats, column: str, arms: Any, trunk: Bools | None) -> Arms:
    codes, labels = read_groups(adata, column, "branch")
    median = np.array([_compute_time_quantile(time[codes == code], 0.5) for code in range(len(labels))])
    earliest = np.argsort(median, kind="stable")[: len(labels) - 2]
    if is_inferred := arms is None:
        if len(labels) not in (2, 3):
            raise InputError(
                f"`branch={column!r}` contains {format_names(labels)}, not a trunk and two arms. Name two with `arms=`."
            )
        arms = np.delete(labels, earliest)
    groups = [[str(label) for label in (arm if pd.api.types.is_list_like(arm) else [arm])] for arm in arms]
    if missing := [label for group in groups for label in group if label not in labels]:
        raise InputError(f"The arm {format_names(missing)} has no cells: {column!r} contains {format_names(labels)}.")
    masks = [np.isin(codes, [labels.index(label) for label in group]) for group in groups]
    if trunk is None:
        early = (
            earliest
            if is_inferred
            else np.flatnonzero(median < _compute_time_quantile(time[masks[0] | masks[1]], 0.25))
        )
        trunk = (codes < 0) | np.isin(codes, early)
    return Arms.from_masks(time, trunk, masks, [" + ".join(group) for group in groups])


def _build_cell_mask(adata: AnnData, rows: Ints) -> Bools:
    return np.isin(np.arange(adata.n_obs), rows)


def _compute_time_quantile(time: Floats, q: float) -> float:
    """Return the quantile `q` of the times that are not NaN; infinity if all are."""
    return np.inf if np.isnan(time).all() else float(np.nanquantile(time, q))

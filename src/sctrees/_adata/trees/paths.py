"""The paths from a root to fates, which Bonsai, STS, Wishbone and columns of `obs` all describe."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd

from sctrees._adata.inputs.selection import find_indices
from sctrees._adata.inputs.validation import format_names
from sctrees._base.errors import InputError
from sctrees._base.types import NULL, Bools, Floats, Ints


@dataclass(frozen=True)
class Fork:
    """Two arms that diverge at one fork. The masks are (n_obs,)."""

    name: str
    trunk: Bools
    """The cells on the path from the root to the fork."""
    arms: tuple[Bools, Bools]
    arm_names: tuple[str, str]


@dataclass(frozen=True)
class Paths:
    """A pseudotime and a tree of branches. A fate is a branch without children, and a fork is named as its branch."""

    key: str | None
    """The stored trajectory, or None for columns of `obs`."""
    pseudotime: str
    """The column of `obs` that `time` comes from."""
    column: str | None
    """The column of `obs` that holds the branches, if there is one."""
    time: Floats
    """(n_obs,); NaN for a cell without a time."""
    branch: Ints
    """(n_obs,): an index into `names`, or `NULL` for a cell that is on no path."""
    names: list[str]
    parent: Ints
    """(n_branches,); `NULL` for a branch that starts at the root."""
    root_name: str = "root"
    fitted_end: Floats | None = None
    """(n_branches,): the time at which each branch ends, if the method fitted it."""
    support: Floats | None = None
    """(n_branches,): the support of the fork at which each branch ends, if the method measured it."""
    probabilities: Floats | None = None
    """(n_obs, n_fates), from `tl.fate_probabilities`."""

    @cached_property
    def is_ancestor(self) -> Bools:
        """(n_branches, n_branches): whether the row is on the path from the root to the column, which it includes."""
        result = np.zeros((len(self.names) + 1, len(self.names)), bool)
        ancestor = np.arange(len(self.names))
        while (ancestor != NULL).any():
            result[ancestor, np.arange(len(self.names))] = True
            ancestor = np.r_[self.parent, NULL][ancestor]
        return result[:-1]

    @cached_property
    def fates(self) -> Ints:
        """The branches that no other follows."""
        return np.setdiff1d(np.arange(len(self.names)), self.parent)

    @property
    def fate_names(self) -> list[str]:
        """The names of `fates`."""
        return [self.names[fate] for fate in self.fates]

    @cached_property
    def spans(self) -> Floats:
        """(n_branches, 2): the time at which each branch starts and ends.

        Unless it was fitted, a fork has as many cells of its subtree before it as its own branch holds.
        """
        spans = np.empty((len(self.names), 2))
        for branch in np.argsort(self.is_ancestor.sum(axis=0), kind="stable"):
            times = np.sort(self.time[self.select_cells(self.is_ancestor[branch])])
            if (parent := self.parent[branch]) != NULL:
                start = spans[parent, 1]
            else:
                start = 0.0 if self.fitted_end is not None or not len(times) else times[0]
            if self.fitted_end is not None:
                spans[branch] = start, self.fitted_end[branch]
            else:
                spans[branch] = start, times[: (self.branch == branch).sum()].max(initial=start)
        return spans

    def select_cells(self, is_selected: Bools) -> Bools:
        """Return the mask (n_obs,) of the cells on the branches of the mask `is_selected`."""
        return np.r_[is_selected, False][self.branch]

    def get_path(self, end: int) -> Ints:
        """Return the branches from the root to `end`, in that order."""
        path = np.flatnonzero(self.is_ancestor[:, end])
        return path[np.argsort(self.is_ancestor[:, path].sum(axis=0))]

    def find_last_branches(self, cells: Ints) -> Ints:
        """Return the branches that hold some of `cells`, and after which no other does."""
        occupied = np.unique(self.branch[cells])
        return occupied[self.is_ancestor[np.ix_(occupied, occupied)].sum(axis=1) == 1]

    def locate_times(self, end: int, times: Floats) -> Ints:
        """Return the branch that the path to `end` is on at each of `times`."""
        path = self.get_path(end)
        return path[np.searchsorted(self.spans[path[:-1], 1], times)]

    def compute_weights(self, end: int) -> Floats:
        """Return each cell's weight (n_obs,) on the path to the branch `end`; 0 for a cell off that path.

        It is the probability of the fates that follow `end`. Without `probabilities`, all fates count equally.
        """
        follows = self.is_ancestor[:, self.fates]
        if self.probabilities is None:
            weights = np.r_[follows[end].sum() / follows.sum(axis=1), 0][self.branch]
        else:
            weights = self.probabilities[:, follows[end]].sum(axis=1)
        return np.where(self.select_cells(self.is_ancestor[:, end]), weights, 0)

    def find_branches(self, names: str | Sequence[str], argument: str) -> Ints:
        """Return the index of each of `names`."""
        return find_indices(pd.Index(self.names), names, argument, f"the branches ({format_names(self.names)})")

    def find_fork(self, first: str, second: str, argument: str = "arms") -> Fork:
        """Return the fork at which the paths to two branches diverge, however far before them.

        An arm has the cells from the fork to that branch and all that follow it, but not those that leave on the way.
        """
        ends = self.find_branches([first, second], argument)
        is_shared = self.is_ancestor[:, ends].all(axis=1)
        if is_shared[ends].any():
            raise InputError(
                f"`{argument}`: {first!r} and {second!r} do not diverge, as one is on the path to the other. "
                f"The fates are {format_names(self.fate_names)}."
            )
        trunk = self.get_path(ends[0])[: is_shared.sum()]
        arms = [self.select_cells((self.is_ancestor[:, end] | self.is_ancestor[end]) & ~is_shared) for end in ends]
        name = self.names[trunk[-1]] if len(trunk) else self.root_name
        return Fork(name, self.select_cells(is_shared), (arms[0], arms[1]), (first, second))

    def list_forks(self) -> list[Fork]:
        """Return the forks in the order of `names`, with one `Fork` for each pair of arms of a multifurcation."""
        return [
            self.find_fork(self.names[first], self.names[second])
            for parent in np.unique(self.parent)
            for first, second in combinations(np.flatnonzero(self.parent == parent), 2)
        ]

"""What every model takes and returns."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from sctrees._base.types import NULL, Bools, Floats, Ints
from sctrees._methods.bnpc.mcmc import Posterior, StoppingRule
from sctrees._methods.bnpc.model import Model
from sctrees._methods.bnpc.phylogeny import CloneTree


class FitOptions(NamedTuple):
    """The options of `tl.bnpc`."""

    model: Model
    n_chains: int
    stopping: StoppingRule
    estimator: str
    detect_doublets: bool


class Rate(NamedTuple):
    """An error rate."""

    mean: float
    by_mutation: Floats


@dataclass(frozen=True)
class CloneFit:
    """Clones and their tree. The arrays by cell cover `cells`, except for `is_foreign`."""

    cells: Ints  # the rows that were fitted
    label: Ints  # [cell]; NULL for a doublet
    membership: Floats  # [cell, clone]; a row sums to the probability that the cell is a singlet
    doublet_probability: Floats  # [cell]
    pair: Ints  # [cell, 2]: a doublet's two clones
    doublet_rate: float
    genotype: Floats  # [clone, mutation]: 0, 1 or 2 (homozygous); NaN for a mutation without calls
    presence: Floats  # [clone, mutation]: the probability of 1 or 2
    phylogeny: CloneTree
    is_used: Bools  # [mutation]
    is_germline: Bools  # [mutation]
    is_foreign: Bools  # [row]: whether the cell is from another individual
    false_positive: Rate
    false_negative: Rate
    concentration: float
    posterior: Posterior[Any]

    def sort_by_size(self) -> Self:
        """Return the same fit with the clones from the largest to the smallest."""
        order = np.argsort(-np.bincount(self.label[self.label >= 0], minlength=len(self.genotype)), kind="stable")
        rank = np.r_[np.argsort(order), NULL]
        return replace(
            self,
            label=rank[self.label],
            membership=self.membership[:, order],
            pair=np.sort(rank[self.pair], axis=1),
            genotype=self.genotype[order],
            presence=self.presence[order],
            phylogeny=replace(self.phylogeny, node=self.phylogeny.node[order]),
        )

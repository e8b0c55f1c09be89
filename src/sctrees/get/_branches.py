"""`get.branches` and `get.arms`."""

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.validation import format_names
from sctrees._adata.methods.trajectories import read_paths
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import NotFoundError
from sctrees._base.types import NULL


@fill_shared_docs
def branches(adata: AnnData, key: str | None = None) -> pd.DataFrame:
    """List the branches of a trajectory, and thus its forks, their arms and its fates.

    Parameters
    ----------
    {adata}
    key
        A result of STS, Wishbone or Bonsai. By default the only one stored, or else `"sts"`.

    Returns
    -------
    One row for each branch, in preorder, indexed by the name of the fork or tip at which it ends.
    `parent` is where it starts, so a fork's arms are the rows that have it as their parent. `start` and `end` are
    pseudotimes, `n_cells` counts the cells of `adata` on it, and `is_tip` is whether it ends at a fate.
    If STS was run with `n_resamples`, `support` is that of the fork at which it ends.

    Notes
    -----
    In a Bonsai tree that count factors shaped, each default cluster follows the earlier one that it shares the most
    neighbors with. The last ones are the fates, and so is a part of a cluster that continues well beyond where its
    successors leave it. In other trees of cells, a fate is a clade that ends a branch longer than the median leaf's. A
    fate has at least 8 cells and 2% of all, ends beyond a quarter of the longest path, and has an arm of at least 6% of
    that path.

    Examples
    --------
    >>> adata = sct.datasets.bifurcation()
    >>> sct.tl.wishbone(adata, {"early": True})
    >>> list(sct.get.branches(adata).query("is_tip").index)
    ['A', 'B']
    """
    paths = read_paths(adata, key, "sts")
    columns = {
        "parent": [[*paths.names, paths.root_name][parent] for parent in paths.parent],
        "start": paths.spans[:, 0],
        "end": paths.spans[:, 1],
        "n_cells": np.bincount(paths.branch[paths.branch != NULL], minlength=len(paths.names)),
        "is_tip": np.isin(np.arange(len(paths.names)), paths.fates),
    }
    if paths.support is not None:
        columns["support"] = paths.support
    return pd.DataFrame(columns, pd.Index(paths.names, name="branch"))


@fill_shared_docs
def arms(adata: AnnData, fork: str | None = None, *, key: str | None = None) -> pd.Series:
    """Label the cells by their side of one fork.

    Parameters
    ----------
    {adata}
    fork
        A `parent` in :func:`branches`; by default, the first fork.
    key
        A result of STS, Wishbone or Bonsai. By default the only one stored, or else `"sts"`.

    Returns
    -------
    For each cell, `"trunk"` on the path from the root to the fork, or the name of its arm, which includes all later
    branches. Other cells have missing values.

    Examples
    --------
    >>> adata = sct.datasets.bifurcation()
    >>> sct.tl.wishbone(adata, {"early": True})
    >>> adata.obs["arm"] = sct.get.arms(adata)
    """
    paths = read_paths(adata, key, "sts")
    if not (forks := paths.list_forks()):
        raise NotFoundError(f"adata.uns[{paths.key!r}] is one path: it has no fork.")
    fork = forks[0].name if fork is None else fork
    if not (arm_pairs := [pair for pair in forks if pair.name == fork]):
        available = format_names(dict.fromkeys(pair.name for pair in forks))
        raise NotFoundError(f"`fork={fork!r}` is not a fork of adata.uns[{paths.key!r}], which has {available}.")
    arm_masks = {name: mask for pair in arm_pairs for name, mask in zip(pair.arm_names, pair.arms, strict=True)}
    categories = ["before the fork" if "trunk" in arm_masks else "trunk", *arm_masks]
    codes = np.select([arm_pairs[0].trunk, *arm_masks.values()], list(range(len(categories))), NULL)
    return pd.Series(pd.Categorical.from_codes(codes, pd.Index(categories)), adata.obs_names, name=fork)

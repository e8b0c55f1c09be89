"""`tl.name_branches`."""

from collections.abc import Mapping

import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.validation import format_names
from sctrees._adata.methods.branch_names import find_majority_names, store_branch_names
from sctrees._adata.methods.trajectories import read_paths
from sctrees._adata.storage.results import validate_target
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError, NotFoundError


@fill_shared_docs
def name_branches(
    adata: AnnData, names: str | Mapping[str, str], *, key: str | None = None, copy: bool = False
) -> AnnData | None:
    """Name the fates and forks of a trajectory, and with them the branches that end there.

    Parameters
    ----------
    {adata}
    names
        A mapping such as `{"tip 1": "erythroid"}`; or a column of `obs`, whose most frequent value in the
        last third of each branch names it. Where one value would name several branches, they are numbered,
        except for a single fate among them. Wishbone's `"trunk"` keeps its name.
    key
        A result of STS, Wishbone or Bonsai. By default the only one stored, or else `"sts"`.
    {copy}

    Returns
    -------
    The copy, or None. It updates the labels in `uns[key]["newick"]`, `obs["<key>_branch"]` and
    `obs["<key>_tree_id"]`, and the result of :func:`fate_probabilities`, as far as these exist.

    Examples
    --------
    >>> adata = sct.datasets.bifurcation()
    >>> sct.tl.wishbone(adata, {"early": True})
    >>> sct.tl.name_branches(adata, "true_branch")
    """
    validate_target(adata, "sts" if key is None else key, copy=copy)
    paths = read_paths(adata, key, "sts")
    available = [paths.root_name, *paths.names]
    if isinstance(names, str):
        names = find_majority_names(adata, names, paths)
    elif not isinstance(names, Mapping) or not all(isinstance(name, str) and name for name in names.values()):
        raise InputError('`names` must be a column of adata.obs, or map names to new ones: {"tip 1": "erythroid"}.')
    if unknown := [name for name in names if name not in available]:
        raise NotFoundError(
            f"`names`: the tree has no {format_names(unknown)}. Its tips and forks are {format_names(available)}."
        )
    if (new_names := pd.Index([names.get(name, name) for name in available])).has_duplicates:
        duplicates = format_names(new_names[new_names.duplicated()].unique())
        raise InputError(f"`names` would assign {duplicates} to two branches. Make the names unique.")
    return store_branch_names(adata, str(paths.key), names, copy=copy)

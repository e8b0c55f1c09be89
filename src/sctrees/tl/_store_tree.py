"""`tl.store_tree`."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.annotations import read_groups
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.storage.results import find_entry, store_result, validate_target
from sctrees._adata.storage.stale_outputs import read_output_digests
from sctrees._adata.trees.external import (
    TreeSource,
    build_external_tree_slots,
    find_nodes_by_name,
    read_external_tree,
    warn_missing_cells,
)
from sctrees._adata.trees.serialization import build_group_tree_slots
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.types import NULL


@accept_series("groupby")
@fill_shared_docs
def store_tree(
    adata: AnnData, tree: TreeSource, *, groupby: str | None = None, key_added: str = "tree", copy: bool = False
) -> AnnData | None:
    """Store an external tree, for use with every function that takes a `key`.

    Parameters
    ----------
    {adata}
    tree
        A :class:`~sctrees.Tree`, Newick text, or the path of a Newick file. Its labels name the cells. A cell may
        be an internal node, unless its name is a number. Leaves that match no cell are removed.
    groupby
        A column of `obs`, if the labels name its groups, such as clones, rather than single cells.
    {key_added}
    {copy}

    Returns
    -------
    The copy, or None. A cell that is not on the tree gets missing values.

    `uns["tree"]`
        `newick` and `params`.
    `obs["tree_node"]`, `obs["tree_tree_id"]`
        The mapping of each cell to its node.
    `obs["tree_pseudotime"]`
        The distance from the root.
    `obsm["X_tree"]`
        The position in the equal-angle layout, unless `groupby` is given.

    Examples
    --------
    >>> adata = sct.datasets.cell_states(n_states=3)
    >>> sct.tl.store_tree(adata, "((state 1:1,state 2:1):2,state 3:3);", groupby="true_state")
    """
    validate_target(adata, key_added, copy=copy)
    external_tree = read_external_tree(tree, "tree")
    if groupby is None:
        slots = build_external_tree_slots(adata, key_added, external_tree, "tree")
    else:
        codes, group_names = read_groups(adata, groupby, "groupby")
        group_nodes = find_nodes_by_name(external_tree, pd.Index(group_names), "tree", f"adata.obs[{groupby!r}]")
        cell_nodes = np.r_[group_nodes, NULL][codes]
        slots = build_group_tree_slots(key_added, external_tree, cell_nodes)
        slots["obs"][f"{key_added}_pseudotime"] = np.r_[external_tree.depth, np.nan][cell_nodes]
        warn_missing_cells(adata, cell_nodes)
    _validate_slots_are_free(adata, key_added, slots)
    return store_result(adata, key_added, tool="store_tree", params={"groupby": groupby}, copy=copy, **slots)


def _validate_slots_are_free(adata: AnnData, key: str, slots: dict[str, Any]) -> None:
    """Raise if `slots` would replace data that is not part of a result under `key`."""
    owned = set(read_output_digests(adata.uns.get(key)))
    if key not in adata.uns and f"{key}_tree_id" in adata.obs:
        return  # a result whose entry `concat` has dropped
    locations = [(slot, name) for slot in ("obs", "obsm") for name in slots.get(slot, ())]
    locations += [] if find_entry(adata, key) else [("uns", key)]
    if used := [f"{s}[{name!r}]" for s, name in locations if name in getattr(adata, s) and (s, name) not in owned]:
        raise InputError(
            f"`key_added={key!r}` would replace {', '.join(used)}, which sctrees did not write. Choose another name."
        )

"""`tl.bonsai_states`."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from sctrees._adata.inputs.annotations import read_groups, validate_single_run
from sctrees._adata.inputs.count_search import require_counts
from sctrees._adata.inputs.selection import MaskVar, read_var_mask
from sctrees._adata.methods.pseudobulk import sum_group_counts
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.storage.fingerprints import InputMatrix
from sctrees._adata.storage.results import (
    expand_to_axis,
    read_entry,
    store_result,
    validate_input_matrix,
    validate_target,
)
from sctrees._adata.trees.serialization import build_group_tree_slots, read_stored_tree
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError, NotFoundError
from sctrees._base.log import logger
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Seed
from sctrees.tl._bonsai import bonsai


@accept_series("groupby")
@fill_shared_docs
def bonsai_states(
    adata: AnnData,
    groupby: str = "cellstates",
    *,
    layer: str | None = None,
    mask_var: MaskVar = None,
    min_snr: float = 1.0,
    key_added: str = "bonsai_states",
    n_jobs: int | None = None,
    rng: Seed = 0,
    copy: bool = False,
) -> AnnData | None:
    """Find the Bonsai tree of cell states, from the summed counts of each state's cells.

    Pooled counts are far less noisy than a cell's, and the tree has few leaves.

    Parameters
    ----------
    {adata}
    groupby
        The column of `obs` that contains the states: those of :func:`sctrees.tl.cellstates`, or any other groups.
    {counts_layer}
    mask_var, min_snr
        Which genes to use, as in :func:`sctrees.tl.bonsai`.
    {key_added}
    {n_jobs}
    {rng}
    {copy}

    Returns
    -------
    The copy, or None. A cell without a state gets missing values.

    `uns["bonsai_states"]`
        `newick`, with the states' names on its leaves; `log_likelihood`, the `features` used, and `params`.
    `obs["bonsai_states_node"]`, `obs["bonsai_states_tree_id"]`
        The leaf of each cell's state, and the tree's digest.
    `obs["bonsai_states_pseudotime"]`
        The distance of that leaf from the root.

    Examples
    --------
    >>> adata = sct.datasets.cell_states(200)
    >>> sct.tl.cellstates(adata)
    >>> sct.tl.bonsai_states(adata)
    >>> tree = sct.get.tree(adata, "bonsai_states")
    """
    validate_target(adata, key_added, copy=copy)
    if isinstance(groupby, str) and groupby == "cellstates" and groupby not in adata.obs:
        raise NotFoundError("adata.obs has no 'cellstates'. Run `sctrees.tl.cellstates` first, or pass `groupby`.")
    group, names = read_groups(adata, groupby, "groupby")
    validate_single_run(adata, groupby)
    validate_input_matrix(adata, groupby, layer)
    mask = None if mask_var is None else read_var_mask(adata, mask_var)
    with Workers(n_jobs) as workers:
        counts = require_counts(adata, layer, workers)
        logger.info("Bonsai sums the %s", counts.description)
        labeled = np.flatnonzero(group[counts.cells] != NULL)
        nonempty_groups, state = np.unique(group[counts.cells[labeled]], return_inverse=True)
        if len(nonempty_groups) < 2:
            raise InputError(
                f"A tree needs at least 2 groups with counts, but `groupby={groupby!r}` has {len(nonempty_groups)}."
            )
        pooled = sparse.csr_array(sum_group_counts(counts, state, counts.cells[labeled], workers))
    state_obs = pd.DataFrame(index=[names[i] for i in nonempty_groups])
    states = AnnData(pooled, state_obs, pd.DataFrame(index=counts.names), layers={"counts": pooled})
    gene_mask = None if mask is None else np.r_[mask, False][counts.var_index]
    bonsai(states, model="paper", mask_var=gene_mask, min_snr=min_snr, n_jobs=n_jobs, rng=rng)

    tree, leaf = read_stored_tree(states, "bonsai")
    entry = read_entry(states, "bonsai")
    node = expand_to_axis(leaf, nonempty_groups, len(names) + 1, NULL)[group]
    slots = build_group_tree_slots(key_added, tree, node)
    slots["obs"][f"{key_added}_pseudotime"] = np.r_[tree.depth, np.nan][node]
    slots["uns"] |= {"log_likelihood": entry["log_likelihood"], "features": entry["features"]}
    params = {
        "source": counts.description,
        "groupby": groupby,
        "layer": layer,
        "mask_var": mask_var,
        "min_snr": min_snr,
        "rng": rng,
    }
    return store_result(
        adata,
        key_added,
        tool="bonsai_states",
        params=params,
        matrix=InputMatrix(layer, reads_counts=True),
        copy=copy,
        **slots,
    )

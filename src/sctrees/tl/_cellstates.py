"""`tl.cellstates`."""

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.count_search import require_counts
from sctrees._adata.inputs.validation import require_cells, warn_excluded_cells
from sctrees._adata.storage.fingerprints import InputMatrix
from sctrees._adata.storage.results import expand_to_axis, store_result, validate_target
from sctrees._adata.trees.serialization import build_group_tree_slots
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.log import logger
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Seed
from sctrees._methods.cellstates.hierarchy import build_hierarchy
from sctrees._methods.cellstates.search import find_states

# In counts. Outside this range, the products of factors or the differences of lgamma lose their precision.
_MIN_PRIOR_SCALE = 1e-3
_MAX_PRIOR_SCALE = 1e12


@fill_shared_docs
def cellstates(
    adata: AnnData,
    *,
    layer: str | None = None,
    prior_scale: float | None = None,
    key_added: str = "cellstates",
    n_jobs: int | None = None,
    rng: Seed = 0,
    copy: bool = False,
) -> AnnData | None:
    """Group the cells whose counts differ by sampling noise alone (Cellstates; Grobecker et al., 2024).

    There is no resolution to choose. The states are merged into a hierarchy, which :func:`sctrees.pl.tree` draws and
    :func:`sctrees.tl.cut_tree` cuts with `key="cellstates"`.

    Parameters
    ----------
    {adata}
    {counts_layer}
    prior_scale
        The weight of the Dirichlet prior, in counts. By default it is fitted.
    {key_added}
    {n_jobs}
    {rng}
    {copy}

    Returns
    -------
    The copy, or None. A cell without counts gets missing values.

    `obs["cellstates"]`
        Each cell's state, numbered from the largest.
    `uns["cellstates"]`
        The hierarchy as `newick`, the `log_likelihood`, the `prior_scale`, and `params`.
    `obs["cellstates_node"]`, `obs["cellstates_tree_id"]`
        The leaf of each cell's state, and the tree's digest.

    Notes
    -----
    The score is the Dirichlet-multinomial evidence of the states' summed counts. The published search moves random
    cells. Here a cell or state is tried in its ten nearest states in a PCA, and each round bisects every state and
    climbs again.

    With a fitted prior, some partition of pure noise always scores above one state. So a partition that gains less than
    the cost of its labels, `sum(size * log(n_cells / size))`, is replaced by one state.

    Above 256 states, the hierarchy scores each with its nearest `max(24, 65536 / n_states)` partners only, so some
    joins differ from the exact ones.

    Examples
    --------
    >>> adata = sct.datasets.cell_states(200)
    >>> sct.tl.cellstates(adata)
    >>> sct.tl.bonsai_states(adata)
    """
    validate_target(adata, key_added, copy=copy)
    if prior_scale is not None and not _MIN_PRIOR_SCALE <= prior_scale <= _MAX_PRIOR_SCALE:
        raise InputError(
            f"`prior_scale` must be between {_MIN_PRIOR_SCALE:g} and {_MAX_PRIOR_SCALE:g}, or None to fit it; "
            f"not {prior_scale!r}."
        )
    with Workers(n_jobs) as workers:
        counts = require_counts(adata, layer, workers)
        require_cells(len(counts.cells), 2, "Cellstates")
        warn_excluded_cells(adata, counts.cells, "counts")
        logger.info("Cellstates reads the %s", counts.description)
        partition = find_states(counts.read_all(workers), prior_scale, np.random.default_rng(rng), workers)
        tree = build_hierarchy(partition)

    state = expand_to_axis(partition.label, counts.cells, adata.n_obs, NULL)
    leaf = tree.leaves[np.argsort(tree.origin[tree.leaves])]
    slots = build_group_tree_slots(key_added, tree, np.r_[leaf, NULL][state])
    slots["obs"][key_added] = pd.Categorical.from_codes(state, pd.Index(list(tree.label[leaf])))
    slots["uns"] |= {"log_likelihood": partition.score, "prior_scale": float(partition.prior.sum())}
    params = {"source": counts.description, "layer": layer, "prior_scale": prior_scale, "rng": rng}
    return store_result(
        adata,
        key_added,
        tool="cellstates",
        params=params,
        matrix=InputMatrix(layer, reads_counts=True),
        copy=copy,
        **slots,
    )

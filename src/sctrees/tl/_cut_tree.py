"""`tl.cut_tree`."""

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.annotations import read_groups
from sctrees._adata.inputs.validation import get_obs_column, require_choice, require_integer
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.storage.results import store_result, validate_target
from sctrees._adata.trees.cuts import CutMethod, find_cuts
from sctrees._adata.trees.serialization import read_tree, validate_not_tree_key
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.log import logger
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Ints, Seed
from sctrees._tree.clustering import label_clusters
from sctrees._tree.nmi_clustering import find_max_nmi_cuts
from sctrees._tree.tree import Tree


@accept_series("match")
@fill_shared_docs
def cut_tree(
    adata: AnnData,
    n_clusters: int | None = None,
    *,
    resolution: float | None = None,
    method: CutMethod | None = None,
    use_rep: str | None = None,
    match: str | None = None,
    min_cells: int = 1,
    key: str = "bonsai",
    key_added: str | None = None,
    n_jobs: int | None = None,
    rng: Seed = 0,
    copy: bool = False,
) -> AnnData | None:
    """Cluster the cells by cutting branches of a stored tree.

    By default, the branches are cut that few cells' nearest neighbors lie across. That separates distinct populations
    however small they are, and leaves a large, uniform one whole. With `match`, the cuts maximize the normalized
    mutual information (NMI) with an annotation instead.

    Parameters
    ----------
    {adata}
    n_clusters
        The number of clusters. By default, it follows from `resolution`.
    resolution
        Higher values give more clusters; by default 1.
    method
        `"graph"` takes the lowest normalized cuts of a nearest-neighbor graph, and is the default for a tree with count
        factors or of an embedding. `"distance"` minimizes the sum of the within-cluster distances, up to its elbow
        (de Groot et al., 2026), and never separates cells at distance zero, such as those of a clone.
    use_rep
        An entry of `obsm` in which to find the nearest neighbors, instead of the tree's factors or embedding.
    match
        A column of `obs` to match. Unlabeled cells do not affect the cuts, but are assigned a cluster.
    min_cells
        With `match`, the minimum number of labeled cells in a cluster. At 1, a single cell among cells of another
        label becomes a singleton cluster.
    {key}
    key_added
        The name of the result; by default `"<key>_cluster"`.
    {n_jobs}
    {rng}
    {copy}

    Returns
    -------
    The copy, or None.

    `obs["bonsai_cluster"]`
        The clusters `"0"`, `"1"` and so on, largest first.
    `uns["bonsai_cluster"]`
        `n_clusters`, `params`, and with `match` the `nmi`.

    Notes
    -----
    The graph joins each cell to its 15 nearest neighbors in `obsm["X_<key>_pca"]` or the tree's embedding, weighted by
    the neighbors that they share. Branches are cut while their normalized cut (Shi and Malik, 2000) is below 0.1 times
    `resolution`. For a smaller `n_clusters`, the clusters that differ least by Ward's criterion are merged.

    The elbow of `"distance"` is a rule of thumb that is not in the paper, and gives at most 200 clusters. Clones or
    states are each a cluster only if there are at most four, or if they form no larger groups.

    `match` anneals over cuts and merges as in the paper, but tries every branch in each sweep.

    Examples
    --------
    >>> adata = sct.datasets.counts_on_tree()
    >>> sct.tl.cut_tree(adata, 4, key="truth")
    >>> sct.tl.cut_tree(adata, match="clade", key="truth", key_added="matched")
    """
    key_added = f"{key}_cluster" if key_added is None else key_added
    validate_target(adata, key_added, copy=copy)
    validate_not_tree_key(adata, key_added)
    require_integer(min_cells, "min_cells")
    if n_clusters is not None:
        require_integer(n_clusters, "n_clusters")
    if method is not None:
        require_choice(method, "method", ("graph", "distance"))
    if resolution is not None and (n_clusters is not None or not 0 < resolution < np.inf):
        raise InputError(f"`resolution={resolution!r}` must be positive, and cannot be combined with `n_clusters`.")
    tree = read_tree(adata, key)
    scores = {}
    if match is not None:
        if (n_clusters, resolution, method, use_rep) != (None,) * 4:
            raise InputError(
                "`match` determines the number of clusters. Omit `n_clusters`, `resolution`, `method` and `use_rep`, "
                "or increase `min_cells`."
            )
        labels = _read_node_labels(adata, tree, match)
        cuts, scores["nmi"] = find_max_nmi_cuts(tree, labels, min_cells, np.random.default_rng(rng))
    elif min_cells != 1:
        raise InputError(f"`min_cells={min_cells}` applies only with `match`. Pass `n_clusters` instead.")
    else:
        n_cuts = None if n_clusters is None else n_clusters - 1
        with Workers(n_jobs) as workers:
            cuts, method = find_cuts(
                adata, key, tree, workers, n_cuts=n_cuts, resolution=resolution, method=method, use_rep=use_rep
            )
        if len(cuts) < (n_cuts or 0):
            raise InputError(
                f"`n_clusters={n_clusters}` exceeds the number of distinct positions of cells on the tree. Decrease it."
            )
    if n_clusters is None:
        logger.info("the tree is cut into %s cluster%s", f"{len(cuts) + 1:,}", "s" if len(cuts) else "")

    node_clusters = label_clusters(tree, cuts)
    cluster_sizes = np.bincount(node_clusters[tree.leaves])
    size_rank = np.argsort(np.argsort(-cluster_sizes, kind="stable"))
    codes = np.r_[size_rank[node_clusters], NULL][tree.node_of_rows(adata.n_obs)]
    column = pd.Categorical.from_codes(codes, pd.Index([str(i) for i in range(len(cluster_sizes))]))
    params = {
        "key": key,
        "n_clusters": n_clusters,
        "resolution": resolution,
        "method": method,
        "use_rep": use_rep,
        "match": match,
        "min_cells": min_cells,
        "rng": rng,
    }
    uns = {"n_clusters": len(cluster_sizes), **scores}
    return store_result(adata, key_added, tool="cut_tree", params=params, uns=uns, obs={key_added: column}, copy=copy)


def _read_node_labels(adata: AnnData, tree: Tree, match: str) -> Ints:
    """Return the code in `obs[match]` of each node's cell, or `NULL`."""
    column = get_obs_column(adata, match, "match")
    if pd.api.types.is_float_dtype(column) and (column.dropna() % 1 != 0).any():
        raise InputError(f"`match={match!r}` contains continuous values. Bin them first, as with `pandas.cut`.")
    codes, _ = read_groups(adata, match, "match")
    labels = np.r_[codes, NULL][tree.row]
    if len(np.unique(labels[labels >= 0])) < 2:
        raise InputError(f"`match={match!r}` needs at least two labels among the cells on the tree.")
    return labels

"""`tl.tree_neighbors`."""

from collections.abc import Mapping

import numpy as np
from anndata import AnnData

from sctrees._adata.inputs.validation import require_cells, require_integer
from sctrees._adata.storage.results import find_entry, store_result, validate_target
from sctrees._adata.storage.stale_outputs import back_up_slots
from sctrees._adata.trees.serialization import read_tree, validate_not_tree_key
from sctrees._base.docs import fill_shared_docs
from sctrees._base.memory import require_memory
from sctrees._numerics.connectivities import build_neighbor_graph
from sctrees._tree.distances import find_nearest_leaves

_BYTES_PER_NEIGHBOR = 64.0  # per node, at the peak: the kNN lists, the two sparse matrices and their temporaries


@fill_shared_docs
def tree_neighbors(
    adata: AnnData, n_neighbors: int = 15, *, key: str = "bonsai", key_added: str = "neighbors", copy: bool = False
) -> AnnData | None:
    """Build the kNN graph of the cells by their patristic distance, and store it as `scanpy.pp.neighbors` does.

    Then `sc.tl.leiden`, `sc.tl.umap`, `sc.tl.paga` and similar tools use that graph. The search is exact.

    Parameters
    ----------
    {adata}
    n_neighbors
        The size of a neighborhood. As in scanpy, it counts the cell itself.
    {key}
    key_added
        By default scanpy's tools use this graph, and a graph from another tool is kept as `"previous_neighbors"`.
        To use a graph under another name, pass that to scanpy as `neighbors_key`.
    {copy}

    Returns
    -------
    The copy, or None. A cell that is not on the tree has no neighbors.

    `obsp["distances"]`, `obsp["connectivities"]`
        Path lengths, and UMAP's weights. Another `key_added` is a prefix, as in `"<key_added>_distances"`.
    `uns["neighbors"]`
        Their names, and `params`.

    Examples
    --------
    >>> adata = sct.datasets.counts_on_tree()
    >>> sct.tl.tree_neighbors(adata, key="truth")
    """
    validate_target(adata, key_added, copy=copy)
    validate_not_tree_key(adata, key_added)
    require_integer(n_neighbors, "n_neighbors", 2)
    tree = read_tree(adata, key)
    require_cells(len(tree.leaves), 2, "A kNN graph")
    n_neighbors = min(n_neighbors, len(tree.leaves))
    require_memory(_BYTES_PER_NEIGHBOR * tree.n_nodes * n_neighbors, "The kNN graph", "Decrease `n_neighbors`.")
    neighbors, distances = find_nearest_leaves(tree, n_neighbors - 1)
    rows = tree.row[tree.leaves]
    order = np.argsort(rows)
    graph = build_neighbor_graph(rows[order], tree.row[neighbors[order]], distances[order], adata.n_obs)

    prefix = "" if key_added == "neighbors" else f"{key_added}_"
    # Without `use_rep`, scanpy's UMAP would compute a PCA only to arrange the graph's connected components.
    has_layout = f"X_{key}" in adata.obsm and len(rows) == adata.n_obs
    params = {"key": key, "n_neighbors": n_neighbors, "method": "umap", "use_rep": f"X_{key}" if has_layout else None}
    uns = {f"{name}_key": prefix + name for name in graph}
    obsp = {prefix + name: matrix for name, matrix in graph.items()}
    if copy:
        adata = adata.to_memory(copy=True) if adata.isbacked else adata.copy()
    _back_up_graph(adata, key_added, list(obsp))
    store_result(adata, key_added, tool="tree_neighbors", params=params, uns=uns, obsp=obsp)
    return adata if copy else None


def _back_up_graph(adata: AnnData, key: str, names: list[str]) -> None:
    """Rename `uns[key]` and the matrices `names` of `obsp`, unless `tree_neighbors` wrote them."""
    if (entry := find_entry(adata, key)) is not None and entry["tool"] == "tree_neighbors":
        return
    locations = [("uns", key), *(("obsp", name) for name in names)]
    prefix = back_up_slots(adata, locations, "The graph of another tool is kept")
    if isinstance(previous := adata.uns.get(prefix + key), Mapping):
        renamed = {f"{name.rpartition('_')[2]}_key": prefix + name for name in names if prefix + name in adata.obsp}
        adata.uns[prefix + key] = {**previous, **renamed}

"""Choose the branches at which a stored tree is cut into clusters."""

from itertools import islice, takewhile, tee
from typing import Literal

import numpy as np
from anndata import AnnData

from sctrees._adata.inputs.matrices import find_embedding, read_dense, read_embedding
from sctrees._adata.storage.results import read_entry
from sctrees._base.errors import InputError
from sctrees._base.parallel import Workers
from sctrees._base.types import Floats, Ints
from sctrees._numerics.knn_graph import N_NEIGHBORS, build_knn_graph, compute_snn_weights
from sctrees._tree.clustering import find_elbow_cuts, find_successive_cuts
from sctrees._tree.graph_clustering import iterate_graph_cuts, sort_cuts_by_variance
from sctrees._tree.tree import Tree

type CutMethod = Literal["graph", "distance"]

_MAX_NORMALIZED_CUT = 0.1  # at resolution 1; two halves of a normal cloud in 10 or more dimensions have 0.3 or more


def find_cuts(
    adata: AnnData,
    key: str,
    tree: Tree,
    workers: Workers,
    *,
    n_cuts: int | None = None,
    resolution: float | None = None,
    method: CutMethod | None = None,
    use_rep: str | None = None,
) -> tuple[Ints, CutMethod]:
    """Return the nodes of `tree`, from `read_tree`, whose branches are cut, in order, and the method that chose them.

    By default that is the graph cut if the tree has count factors or was built from an embedding.
    There may be fewer cuts than `n_cuts`.
    """
    points = None if method == "distance" else _read_leaf_points(adata, key, tree, use_rep)
    if points is None:
        if method == "graph" or resolution is not None or use_rep is not None:
            raise InputError(
                f'`resolution` and `use_rep` need `method="graph"`, and that needs the count factors or the embedding '
                f"that the tree `key={key!r}` was built from. Name an embedding with `use_rep`, or pass `n_clusters`."
            )
        return find_elbow_cuts(tree) if n_cuts is None else find_successive_cuts(tree, n_cuts), "distance"
    # Few cells need a smaller neighborhood, or it would span their populations.
    neighbors, _ = build_knn_graph(points, workers, min(N_NEIGHBORS, 2 + int(len(points) ** 0.5)))
    cuts = iterate_graph_cuts(tree, neighbors, compute_snn_weights(neighbors, workers))
    max_cost = _MAX_NORMALIZED_CUT * (resolution or 1)
    below_limit, others = tee(cuts)
    selected = np.array([node for node, _ in takewhile(lambda cut: cut[1] < max_cost, below_limit)], np.int64)
    ordered = sort_cuts_by_variance(tree, selected, points)
    if n_cuts is None or n_cuts <= len(ordered):
        return ordered[:n_cuts], "graph"
    return np.array([*ordered, *(node for node, _ in islice(others, len(ordered), n_cuts))], np.int64), "graph"


def _read_leaf_points(adata: AnnData, key: str, tree: Tree, use_rep: str | None) -> Floats | None:
    rows = tree.row[tree.leaves]
    if use_rep is not None:
        return read_embedding(adata, use_rep)[rows]
    entry = read_entry(adata, key)
    for name in (f"X_{key}_pca", f"X_{key}_factors"):
        if "factors" in entry and name in adata.obsm:
            return read_dense(adata.obsm[name], name, dtype=np.float32)[rows]
    if entry.get("feature_kind") == "embedding" and ("batch_key" not in entry["params"] or "batch_loadings" in entry):
        name = entry["params"]["use_rep"]
        if find_embedding(adata, name) is None:
            return None
        points = read_embedding(adata, name)[rows]
        if "batch_loadings" not in entry:
            return points
        columns = [int(feature.rsplit("_", 1)[1]) - 1 for feature in entry["features"]]
        return points[:, columns] + adata.obsm[f"{key}_batch_shift"][rows] @ entry["batch_loadings"].T
    return None

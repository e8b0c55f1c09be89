"""Derive the paths of a rerooted tree of count factors from its clusters."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.methods.branch_names import find_majority_names
from sctrees._adata.methods.fates import derive_branches, find_terminal_cells, read_points
from sctrees._adata.methods.trajectories import build_tree_paths
from sctrees._adata.storage.results import expand_to_axis, read_entry
from sctrees._adata.trees.cuts import find_cuts
from sctrees._adata.trees.serialization import read_tree
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Ints
from sctrees._methods.fates.absorption import compute_absorption, extend_fates
from sctrees._methods.fates.backbone import extract_backbone
from sctrees._methods.fates.clusters import order_clusters
from sctrees._numerics.knn_graph import N_NEIGHBORS
from sctrees._tree.clustering import label_clusters


def has_cluster_paths(adata: AnnData, key: str) -> bool:
    """Return whether count factors shaped the tree `key`, so that its paths come from its clusters."""
    return read_entry(adata, key).get("factor_weight", 0) > 0 and f"X_{key}_factors" in adata.obsm


def build_cluster_path_slots(adata: AnnData, key: str, root_rows: Ints, label_column: str | None) -> dict[str, Any]:
    """Build the `uns` and `obs` slots of the paths from the cells `root_rows`, named for the labels of a column."""
    tree = read_tree(adata, key)
    rows = tree.row[tree.leaves]
    points = read_points(adata, key, None, rows)
    with Workers(None) as workers:
        cuts, _ = find_cuts(adata, key, tree, workers)
        cluster = label_clusters(tree, cuts)[tree.leaves]
        time, cluster_tree = order_clusters(points, cluster, np.flatnonzero(np.isin(rows, root_rows)), workers)
        backbone, node = extract_backbone(cluster_tree, len(rows))
        cell_nodes = expand_to_axis(node, rows, adata.n_obs, NULL)
        paths = build_tree_paths(key, backbone, cell_nodes, expand_to_axis(time, rows, adata.n_obs))
        # A cluster may begin well after its lineage does, so the clusters give the fates, but not the forks.
        terminal, fate_names = find_terminal_cells(paths)
        terminal = extend_fates(points, terminal[rows], N_NEIGHBORS, workers)
        probabilities = compute_absorption(points, time, terminal, paths.branch[rows], N_NEIGHBORS, workers)
    paths = derive_branches(paths, rows, probabilities, terminal, fate_names)
    if label_column is not None:
        names = find_majority_names(adata, label_column, paths)
        paths = replace(paths, names=[names.get(name, name) for name in paths.names])
    branch = pd.Categorical.from_codes(paths.branch, pd.Index(paths.names))
    return {
        "uns": {"branches": np.array(paths.names, object), "parent": paths.parent},
        "obs": {f"{key}_pseudotime": paths.time, f"{key}_branch": branch},
    }

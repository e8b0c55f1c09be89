"""The payloads that describe a tree. Every per-cell array is in the order of the tree's leaves."""

import numpy as np
from scipy import sparse

from sctrees._base.types import Floats, Ints
from sctrees._explorer.serialization import Payload, round_for_display, round_significand
from sctrees._tree.clustering import label_clusters
from sctrees._tree.editing import keep_nodes
from sctrees._tree.layout.algorithms import LAYOUTS
from sctrees._tree.tree import Tree

RADIAL_LAYOUTS = ("equal_daylight", "equal_angle")
VIEWER_LAYOUTS = (*RADIAL_LAYOUTS, "dendrogram")  # the viewer derives a dendrogram from depths and leaf order
MAX_CLUSTERS = 50  # the range of the cluster slider; labels must fit in uint8
_LENGTH_BITS = 14  # about four decimal digits
_ANGLE_BITS = 16  # more than for lengths, because an error in an angle displaces a whole clade


def build_tree_payload(tree: Tree, support: Floats) -> Payload:
    """Return the topology, branch lengths and `support` (n_nodes,) in preorder, and the labels of internal nodes."""
    labeled_nodes = np.flatnonzero(~tree.is_leaf & (tree.label != ""))
    return {
        "childCount": tree.n_children.astype(np.int32),
        "length": round_significand(tree.length, _LENGTH_BITS),
        # Rounded down to two decimals, so that rounding lifts no branch above the support threshold.
        "support": (np.floor(support * 100 + 1e-6) / 100).astype(np.float32),
        "labels": [[int(node), str(tree.label[node])] for node in labeled_nodes],
    }


def build_layout_payload(tree: Tree, layout: str) -> Payload:
    """Return a radial `layout` as each branch's angle to its parent branch, which compresses better than positions."""
    position = LAYOUTS[layout](tree)
    direction = (position - position[tree.parent]) * tree.length[:, None]
    angle = np.where(tree.length != 0, np.arctan2(direction[:, 1], direction[:, 0]), 0)
    relative_angle = (angle - angle[tree.parent] + np.pi) % (2 * np.pi) - np.pi
    relative_angle[tree.is_leaf & (tree.length == 0)] = 0
    return {"relativeAngle": round_significand(relative_angle, _ANGLE_BITS)}


def build_genes_payload(values: sparse.csc_array) -> Payload:
    """Return `values` (n_leaves, n_genes) in CSC form, with differences of row indices, which compress better."""
    steps = np.diff(values.indices, prepend=0).astype(np.int32)
    starts = values.indptr[:-1][np.diff(values.indptr) > 0]
    steps[starts] = values.indices[starts]
    rounded = values.data
    if (rounded != np.rint(rounded)).any():  # each gene has its own range
        rounded = np.concatenate([round_for_display(gene) for gene in np.split(rounded, values.indptr[1:-1])])
    return {
        "offsets": values.indptr.astype(np.int32),
        "steps": steps,
        "values": np.where(np.isinf(rounded), np.nan, rounded),
    }


def build_clusters_payload(tree: Tree, cuts: Ints) -> Payload:
    """Return each cell's cluster in the `finest` clustering, and `merged[k - 1]`, which maps those to k clusters."""
    cluster_roots = np.r_[0, cuts]
    induced_tree = keep_nodes(tree, np.isin(np.arange(tree.n_nodes), cluster_roots))
    induced_nodes = np.argsort(np.argsort(cluster_roots))
    return {
        "finest": label_clusters(tree, cuts)[tree.leaves].astype(np.uint8),
        "merged": [
            label_clusters(induced_tree, induced_nodes[1 : n_cuts + 1])[induced_nodes].tolist()
            for n_cuts in range(len(cluster_roots))
        ],
    }

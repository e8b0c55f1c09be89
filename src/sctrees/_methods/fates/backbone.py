"""Reduce a rooted tree of cells to the paths that lead to its fates."""

import numpy as np

from sctrees._base.types import NULL, Floats, Ints
from sctrees._tree.tree import Tree

_MIN_FATE_CELLS = 8  # a smaller clade may be doublets or outliers
_MIN_FATE_FRACTION = 0.02  # of all cells
_MIN_FATE_DEPTH = 0.25  # of the longest path; a clade nearer to the root is variation among the progenitors
_MIN_ARM_FRACTION = 0.06  # of the longest path
_N_DIMENSIONS = 64  # of the random projection, which gives distances within about 10%


def extract_backbone(tree: Tree, n_cells: int) -> tuple[Tree, Ints]:
    """Return the subtree that spans the root and the fates, and the node on it of each of `n_cells` rows, or `NULL`.

    Its root is a new node, so that a first branch holds the cells that are attached at the root of `tree`.
    Tips and forks without a unique label are numbered.
    """
    is_candidate = tree.n_leaves >= max(_MIN_FATE_CELLS, _MIN_FATE_FRACTION * len(tree.leaves))
    longest = tree.depth[is_candidate].max(initial=0)
    is_candidate &= tree.depth >= _MIN_FATE_DEPTH * longest
    # An arm that is shorter than a typical leaf's own branch is within the noise of one state.
    min_length = max(_MIN_ARM_FRACTION * longest, np.median(tree.length[tree.leaves]))
    nodes = np.arange(tree.n_nodes)
    is_kept = nodes == 0
    while (distance := tree.sum_above(tree.length * ~is_kept) * is_candidate).max() > min_length:
        tip = distance.argmax()
        is_kept |= (nodes <= tip) & (tip < nodes + tree.size)

    # A cell's node is its nearest kept ancestor: the sum of the steps in the new index telescopes to that.
    new_index = np.cumsum(is_kept)
    parent_index = np.r_[0, new_index[tree.parent[1:]]]
    attachment = tree.sum_above((new_index - parent_index) * is_kept).astype(np.int64)
    parent = np.r_[NULL, parent_index[is_kept]]
    n_children = np.bincount(parent[1:], minlength=len(parent))
    label = np.r_[[""], tree.label[is_kept]]
    _, label_index, label_counts = np.unique(label, return_inverse=True, return_counts=True)
    label[label_counts[label_index] > 1] = ""  # such as support values
    for prefix, is_kind in (("tip", n_children == 0), ("fork", n_children > 1)):
        for number, node in enumerate(np.flatnonzero(is_kind), start=1):
            label[node] = label[node] or f"{prefix} {number}"
    origin = np.r_[NULL, tree.origin[is_kept]]
    backbone = Tree.from_parents(parent, np.r_[0, tree.length[is_kept]], label=label, origin=origin)
    return backbone, np.r_[attachment, NULL][tree.node_of_rows(n_cells)]


def embed_tree(tree: Tree, n_cells: int) -> Floats:
    """Return points (n_cells, n) whose squared distances approximate those between the parents of the cells' leaves."""
    steps = np.random.default_rng(0).standard_normal((tree.n_nodes, _N_DIMENSIONS))
    return tree.by_row(tree.sum_above(np.sqrt(tree.length * ~tree.is_leaf)[:, None] * steps), n_cells)

"""Convert a tree to SciPy's linkage matrix."""

import numpy as np

from sctrees._base.types import Floats
from sctrees._tree.distances import compute_max_subtree_depth
from sctrees._tree.tree import Tree


def build_linkage_matrix(tree: Tree) -> Floats:
    """Return the merges (n_leaves - 1, 4), with leaves indexed by `tree.row`.

    A node's height is the distance to the farthest leaf of its subtree.
    """
    height = compute_max_subtree_depth(tree) - tree.depth
    cluster = tree.row.tolist()
    n_leaves = tree.is_leaf.astype(int).tolist()
    # Each node merges at its parent's height: in ascending order of that height, and siblings in their order.
    parents = tree.parent[1:]
    children = 1 + np.lexsort((-parents, height[parents]))
    merges: list[tuple[int, int, float, int]] = []
    for child, parent in zip(children.tolist(), tree.parent[children].tolist(), strict=True):
        n_leaves[parent] += n_leaves[child]
        if cluster[parent] < 0:
            cluster[parent] = cluster[child]
        else:
            merges.append((cluster[parent], cluster[child], height[parent], n_leaves[parent]))
            cluster[parent] = len(tree.leaves) + len(merges) - 1
    return np.array(merges, dtype=float).reshape(-1, 4)

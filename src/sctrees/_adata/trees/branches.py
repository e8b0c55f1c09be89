"""The branches of a stored tree.

A branch is a maximal path without forks, named after the fork or tip at which it ends. Both are derived from the
tree and its labels on each call, so they are correct after rerooting.
"""

import numpy as np
import pandas as pd

from sctrees._base.types import NULL, Ints
from sctrees._tree.tree import Tree


def find_branch_ends(tree: Tree) -> Ints:
    """Find the first fork or tip at or below each node."""
    branch_ends = np.flatnonzero(tree.n_children != 1)  # in preorder, a unary node is followed by its child
    return branch_ends[np.searchsorted(branch_ends, np.arange(tree.n_nodes))]


def get_node_name(tree: Tree, node: int) -> str:
    """Return the label of `node`, or else "root" or "node <index>"."""
    return str(tree.label[node]) or ("root" if node == 0 else f"node {node}")


def build_branch_column(tree: Tree, cell_nodes: Ints) -> pd.Categorical[str]:
    """Return the branch of each cell, with the categories in preorder. `cell_nodes` is `NULL` for a missing value."""
    branch_ends, codes = np.unique(find_branch_ends(tree), return_inverse=True)
    names = pd.Index([get_node_name(tree, end) for end in branch_ends])
    return pd.Categorical.from_codes(np.r_[codes, NULL][cell_nodes], names).remove_unused_categories()

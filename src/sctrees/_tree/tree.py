"""The tree that every method returns and every plot draws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sctrees._base.errors import InputError
from sctrees._base.types import NULL, Bools, Floats, Ints, Strings
from sctrees._tree.newick import format_newick, parse_newick
from sctrees._tree.traversal import accumulate_paths, accumulate_subtrees, compute_preorder

_SUPPORT_DECIMALS = 3


@dataclass(frozen=True, eq=False, repr=False)
class Tree:
    """A rooted tree as flat, read-only arrays with one entry per node.

    Nodes are indexed in preorder: node 0 is the root, and the clade of node `i` is the range from
    `i` to `i + size[i]`. Build one with :meth:`from_parents` or :meth:`from_newick`.

    Examples
    --------
    >>> import sctrees as sct
    >>> tree = sct.Tree.from_newick("((a:1,b:2):1,c:4);")
    >>> tree.depth[tree.leaves]
    array([2., 3., 4.])
    """

    parent: Ints
    """The index of the parent, or -1 at the root; int64."""
    length: Floats
    """The length of the branch to the parent, or 0 at the root; float64."""
    label: Strings
    """The name of a cell or group, or the empty string."""
    row: Ints
    """The row in the data of the cell at a leaf, or -1 for any other node; int64."""
    origin: Ints
    """The node's index in the tree that this one was pruned or edited from, or -1 for a new node; int64."""
    support: Floats | None = None
    """The support of the branch to the parent, or NaN; None unless :func:`sctrees.get.tree` found one stored."""

    def __post_init__(self) -> None:
        for array in (self.parent, self.length, self.label, self.row, self.origin):
            array.flags.writeable = False

    @classmethod
    def from_parents(
        cls,
        parent: ArrayLike,
        length: ArrayLike,
        *,
        label: ArrayLike | None = None,
        row: ArrayLike | None = None,
        origin: ArrayLike | None = None,
        sort_by: ArrayLike | None = None,
    ) -> Tree:
        """Build a tree from nodes in any order.

        Siblings keep their order, or are sorted by `sort_by`. By default, `origin` is each
        node's index in these arrays.
        """
        parent = np.array(parent, dtype=np.int64)
        n_nodes = len(parent)
        roots = np.flatnonzero(parent < 0)
        if len(roots) != 1:
            raise InputError(f"`parent` must contain exactly one -1, for the root, but it has {len(roots)} roots.")
        if parent.max() >= n_nodes:
            raise InputError(f"`parent` must contain node indices below {n_nodes}, but it contains {parent.max()}.")
        sibling_order = np.arange(n_nodes) if sort_by is None else np.argsort(sort_by, kind="stable")
        preorder = compute_preorder(parent, sibling_order, roots[0])
        if len(preorder) != n_nodes:
            raise InputError("`parent` has a cycle, so it is not a tree.")
        new_index = np.empty(n_nodes, np.int64)
        new_index[preorder] = np.arange(n_nodes)
        return cls(
            parent=np.r_[NULL, new_index[parent[preorder[1:]]]],
            length=np.r_[0.0, np.asarray(length, dtype=float)[preorder[1:]]],
            label=np.full(n_nodes, "", object) if label is None else np.asarray(label, dtype=object)[preorder],
            row=np.full(n_nodes, NULL) if row is None else np.asarray(row, dtype=np.int64)[preorder],
            origin=preorder if origin is None else np.asarray(origin, dtype=np.int64)[preorder],
        )

    @classmethod
    def from_newick(cls, text: str) -> Tree:
        """Parse one Newick tree. Quotes and comments are supported, and underscores are not converted to spaces."""
        parent, length, label = parse_newick(text)
        return cls.from_parents(parent, length, label=label)

    def to_newick(self, comments: list[str] | None = None) -> str:
        """Format the tree as Newick text, with exact branch lengths, and labels quoted where necessary.

        `support` is written as the label of an internal node, as IQ-TREE, ape and iTOL expect, or as the comment
        `[&support=...]` if the node has a label. `comments` contains each node's text, brackets included, to follow
        its branch length.
        """
        label = self.label
        if self.support is not None:
            label = label.copy()
            comments = list(comments or [""] * self.n_nodes)
            for node in np.flatnonzero(np.isfinite(self.support) & ~self.is_leaf):
                text = f"{round(float(self.support[node]), _SUPPORT_DECIMALS):g}"
                if label[node]:
                    comments[node] += f"[&support={text}]"
                else:
                    label[node] = text
        return format_newick(self.parent, self.length, label, comments)

    def __repr__(self) -> str:
        return f"Tree with {len(self.leaves):,} leaves and {self.n_nodes:,} nodes"

    @property
    def n_nodes(self) -> int:
        """The number of nodes, leaves included."""
        return len(self.parent)

    @cached_property
    def n_children(self) -> Ints:
        """The number of children of each node."""
        return np.bincount(self.parent[1:], minlength=self.n_nodes)

    @property
    def is_leaf(self) -> Bools:
        """Whether each node is a leaf."""
        return self.n_children == 0

    @cached_property
    def leaves(self) -> Ints:
        """The indices of the leaves, in preorder, which is the order in which they are drawn."""
        return np.flatnonzero(self.is_leaf)

    @cached_property
    def size(self) -> Ints:
        """The number of nodes in each node's clade, itself included."""
        return self.sum_below(np.ones(self.n_nodes)).astype(np.int64)

    @cached_property
    def n_leaves(self) -> Ints:
        """The number of leaves in each node's clade."""
        return self.sum_below(self.is_leaf).astype(np.int64)

    @cached_property
    def first_leaf(self) -> Ints:
        """The index in :attr:`leaves` at which each node's clade starts."""
        return np.cumsum(self.is_leaf) - self.is_leaf

    @cached_property
    def depth(self) -> Floats:
        """Each node's distance from the root."""
        return self.sum_above(self.length)

    def sum_below(self, values: ArrayLike) -> Floats:
        """Sum per-node values, or rows of values, over each node's clade."""
        return self._accumulate_copy(accumulate_subtrees, values)

    def sum_above(self, values: ArrayLike) -> Floats:
        """Sum per-node values, or rows of values, along the path from the root to each node."""
        return self._accumulate_copy(accumulate_paths, values)

    def _accumulate_copy(self, accumulate: Callable[[Ints, Floats], None], values: ArrayLike) -> Floats:
        sums = np.array(values, dtype=float, order="C")
        accumulate(self.parent, sums.reshape(self.n_nodes, -1))
        return sums

    def node_of_rows(self, n_rows: int) -> Ints:
        """Return the leaf of each row of the data, or -1 for a cell that is not on the tree."""
        node = np.full(n_rows, NULL)
        cell_nodes = np.flatnonzero(self.row >= 0)
        node[self.row[cell_nodes]] = cell_nodes
        return node

    def by_row(self, values: ArrayLike, n_rows: int) -> Floats:
        """Return the per-node `values` at each row's leaf, with NaN for a cell that is not on the tree."""
        node = self.node_of_rows(n_rows)
        row_values = np.asarray(values, dtype=float)[node]
        row_values[node < 0] = np.nan
        return row_values

    def named(self, names: ArrayLike) -> Tree:
        """Return the same tree with each cell's leaf labeled `names[row]`."""
        is_cell = self.row >= 0
        label = self.label.copy()
        label[is_cell] = np.asarray(names, dtype=object)[self.row[is_cell]]
        return replace(self, label=label)

    def rebuilt(self, parent: Ints, length: Floats, nodes: Ints, **options: Any) -> Tree:
        """Build a tree of another topology, whose node `i` has the label, row and origin of node `nodes[i]`.

        An entry of -1 in `nodes` is a new node. `options` are passed to :meth:`from_parents`.
        """
        defaults: dict[str, Any] = {"label": "", "row": NULL, "origin": NULL}
        inherited = {
            name: np.where(nodes < 0, default, getattr(self, name)[nodes]) for name, default in defaults.items()
        }
        return Tree.from_parents(parent, length, **(inherited | options))

"""Name the mutations on the edges of a clone tree."""

import numpy as np
from anndata import AnnData
from matplotlib.axes import Axes

from sctrees._adata.methods.bnpc import describe_edges
from sctrees._base.types import Floats, Strings
from sctrees.pl._labels import draw_separated_labels

_MAX_DEFAULT_EDGES = 20  # more labels would crowd the tree, unless the user asks for them


def draw_edge_mutations(
    ax: Axes, adata: AnnData, key: str, mutations: bool | str | None, node_labels: Strings, midpoints: Floats
) -> None:
    """Write the changes above each node of `node_labels` at its `midpoints` (n_nodes, 2), in data coordinates."""
    text_by_node = describe_edges(adata, key, mutations if isinstance(mutations, str) else None)
    nodes = np.flatnonzero([label in text_by_node for label in node_labels] & np.isfinite(midpoints).all(axis=1))
    if mutations is not None or len(nodes) <= _MAX_DEFAULT_EDGES:
        texts = [text_by_node[label] for label in node_labels[nodes]]
        draw_separated_labels(ax, texts, midpoints[nodes], 2.0, fontsize="x-small", color="#333333")

"""Simulated points around a tree in space."""

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.validation import require_integer
from sctrees._base.docs import fill_shared_docs
from sctrees._base.types import NULL, Seed
from sctrees._methods.sts.skeleton import Skeleton
from sctrees._tree.tree import Tree


@fill_shared_docs
def embedded_tree(
    n_cells: int = 1000,
    n_dims: int = 3,
    n_vertices: int = 5,
    *,
    noise: float = 0.1,
    curvature: float = 0.0,
    rng: Seed = 0,
) -> AnnData:
    """Simulate points uniformly along a random tree, as in the simulations of the STS paper.

    Parameters
    ----------
    n_cells, n_dims
        The shape of `X`.
    n_vertices
        The number of vertices. They are standard normal, and each joins a random earlier one; the first is a tip.
    noise
        The standard deviation of the noise in each dimension.
    curvature
        The standard deviation of each edge's quadratic and cubic terms.
    {rng}

    Returns
    -------
    The points in `X`, with the truth in `obs["true_pseudotime"]`, `obs["true_edge"]` and, as one polyline for each
    edge, `uns["true_curves"]`. `obs["early"]` marks the first cell, to serve as a root.

    Examples
    --------
    >>> sct.datasets.embedded_tree(300).n_obs
    300
    """
    require_integer(n_cells, "n_cells")
    require_integer(n_dims, "n_dims")
    require_integer(n_vertices, "n_vertices", 2)
    generator = np.random.default_rng(rng)
    parent = np.r_[NULL, 0, generator.integers(1, np.arange(2, n_vertices))]
    coefficients = generator.standard_normal((3 * n_vertices - 2, n_dims))
    coefficients[n_vertices:] *= curvature
    skeleton = Skeleton(np.c_[parent[1:], np.arange(1, n_vertices)], coefficients)
    arc_lengths = skeleton.compute_arc_lengths()
    segment_lengths = np.diff(arc_lengths)
    edge, segment = np.divmod(
        generator.choice(segment_lengths.size, n_cells, p=segment_lengths.ravel() / segment_lengths.sum()),
        segment_lengths.shape[1],
    )
    fraction = generator.random(n_cells)
    tree = Tree.from_parents(parent, np.r_[0, arc_lengths[:, -1]])
    time = (
        tree.depth[np.argsort(tree.origin)][parent[edge + 1]]
        + arc_lengths[edge, segment]
        + fraction * segment_lengths[edge, segment]
    )
    points = skeleton.evaluate_points(
        edge, (segment + fraction) / segment_lengths.shape[1]
    ) + noise * generator.standard_normal((n_cells, n_dims))
    obs = {"true_pseudotime": time, "true_edge": pd.Categorical(edge), "early": time == time.min()}
    return AnnData(
        points.astype(np.float32),
        obs=pd.DataFrame(obs, [f"cell{i}" for i in range(n_cells)]),
        uns={"true_curves": skeleton.compute_polylines()},
    )

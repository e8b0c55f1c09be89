"""Simulated counts of cells on a known tree."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from sctrees._adata.inputs.validation import require_integer
from sctrees._adata.storage.results import store_result
from sctrees._adata.trees.serialization import build_cell_tree_slots
from sctrees._base.docs import fill_shared_docs
from sctrees._base.memory import require_memory
from sctrees._base.parallel import split_range
from sctrees._base.types import NULL, Floats, Ints, Seed
from sctrees._tree.traversal import accumulate_paths
from sctrees._tree.tree import Tree

_N_CLADES = 6  # few enough to distinguish by color
_BYTES_PER_VALUE = 32.0  # per cell and gene, at the peak: float64 states of the 2n nodes, and two copies for the cells
_CELLS_PER_BLOCK = 1024  # bounds the dense temporaries
# The spreads of real UMI data, roughly, on the natural log scale.
_MEAN_GENE_VARIANCE = 2.0
_GENE_VARIANCE_RANGE = (0.01, 6)
_LOG_EXPRESSION_SD = 2
_LOG_LIBRARY_SIZE_SD = 0.45


@fill_shared_docs
def counts_on_tree(
    n_cells: int = 500, n_genes: int = 2000, *, rank: int | None = None, depth: float = 5000, rng: Seed = 0
) -> AnnData:
    """Simulate UMI counts of cells whose log expression follows Brownian motion on a random tree.

    Parameters
    ----------
    n_cells
        The number of cells, at least 2.
    n_genes
        The number of genes. About a third are informative at the default depth.
    rank
        If given, most of the variance lies in a subspace of this rank, so that genes are correlated.
    depth
        The median number of counts per cell.
    {rng}

    Returns
    -------
    Sparse counts in `X`, with the ground truth: the tree under the key `"truth"`, its first few clades in
    `obs["clade"]`, `layers["true_log_fold_change"]` and `var["true_variance"]`.

    Examples
    --------
    >>> sct.datasets.counts_on_tree(100, 500).shape
    (100, 500)
    """
    require_integer(n_cells, "n_cells", 2)
    require_integer(n_genes, "n_genes")
    require_memory(_BYTES_PER_VALUE * n_cells * n_genes, "This simulation", "Decrease `n_cells` or `n_genes`.")
    generator = np.random.default_rng(rng)
    tree, clades = _simulate_yule_tree(n_cells, generator)

    states = _simulate_brownian_motion(tree, n_genes, rank, generator)
    variance = generator.exponential(_MEAN_GENE_VARIANCE, n_genes).clip(*_GENE_VARIANCE_RANGE)
    log_fold_change = (states - states.mean(axis=0)) * np.sqrt(variance) / states.std(axis=0)
    del states
    mean_log_expression = generator.normal(-variance / 2, _LOG_EXPRESSION_SD)
    library_size = generator.lognormal(np.log(depth), _LOG_LIBRARY_SIZE_SD, n_cells)
    blocks = []
    for cells in split_range(n_cells, _CELLS_PER_BLOCK):
        expression = np.exp(log_fold_change[cells] + mean_log_expression)
        expected_counts = expression * (library_size[cells] / expression.sum(axis=1))[:, None]
        blocks.append(sparse.csr_matrix(generator.poisson(expected_counts).astype(np.int32)))

    clade_column = pd.Categorical([f"clade {clade + 1}" for clade in clades])
    adata = AnnData(
        sparse.vstack(blocks, format="csr"),
        obs=pd.DataFrame({"clade": clade_column}, [f"cell{i}" for i in range(n_cells)]),
        var=pd.DataFrame({"true_variance": variance}, [f"gene{i}" for i in range(n_genes)]),
        layers={"true_log_fold_change": log_fold_change.astype(np.float32)},
    )
    params = {"rank": rank, "depth": depth, "rng": rng}
    store_result(adata, "truth", tool="simulation", params=params, **build_cell_tree_slots(adata, "truth", tree))
    return adata


def _simulate_yule_tree(n_cells: int, rng: np.random.Generator) -> tuple[Tree, Ints]:
    """Return a tree with a Yule topology and log-uniform branch lengths from 0.5 to 2, and the clade of each cell."""
    n_nodes = 2 * n_cells - 1
    parent = np.full(n_nodes, NULL)
    clade = np.zeros(n_nodes, int)
    tips = [0]
    for n_tips in range(1, n_cells):
        tip_index = rng.integers(n_tips)
        left = 2 * n_tips - 1
        right = 2 * n_tips
        parent[left] = parent[right] = tips[tip_index]
        clade[left] = clade[tips[tip_index]]
        clade[right] = n_tips if n_tips < _N_CLADES else clade[left]
        tips[tip_index] = left
        tips.append(right)
    leaves = rng.permutation(tips)
    row = np.full(n_nodes, NULL)
    row[leaves] = np.arange(n_cells)
    return Tree.from_parents(parent, 2 ** rng.uniform(-1, 1, n_nodes), row=row), clade[leaves]


def _simulate_brownian_motion(tree: Tree, n_genes: int, rank: int | None, rng: np.random.Generator) -> Floats:
    """Return the states (n_cells, n_genes) of the leaves of `tree`."""
    increments = rng.standard_normal((tree.n_nodes, n_genes))
    if rank:
        factor_scales = np.arange(1, rank + 1) ** -0.5
        loadings = rng.standard_normal((rank, n_genes)) * (factor_scales / np.linalg.norm(factor_scales))[:, None]
        increments /= 2  # leaves a fifth of the variance independent between genes
        increments += rng.standard_normal((tree.n_nodes, rank)) @ loadings
    increments *= np.sqrt(tree.length)[:, None]
    accumulate_paths(tree.parent, increments)
    return tree.by_row(increments, len(tree.leaves))

"""Simulated counts of cells in a few known states."""

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from sctrees._adata.inputs.validation import require_integer
from sctrees._base.docs import fill_shared_docs
from sctrees._base.parallel import split_range
from sctrees._base.types import Seed

_CELLS_PER_BLOCK = 1024  # bounds the dense temporaries
# The spreads of real UMI data, roughly, on the natural log scale.
_LOG_EXPRESSION_SD = 1.5
_LOG_LIBRARY_SIZE_SD = 0.3


@fill_shared_docs
def cell_states(
    n_cells: int = 500,
    n_genes: int = 2000,
    n_states: int = 10,
    *,
    depth: float = 2000,
    spread: float = 0.5,
    rng: Seed = 0,
) -> AnnData:
    """Simulate UMI counts of cells that differ within each state by sampling noise alone.

    Parameters
    ----------
    n_cells, n_genes, n_states
        The numbers of cells, genes and states. Each cell's state is sampled uniformly.
    depth
        The median number of counts per cell.
    spread
        The standard deviation, between states, of a gene's natural log expression.
    {rng}

    Returns
    -------
    Sparse counts in `X`, with the ground truth: `obs["true_state"]`, and each gene's fraction of each state's counts
    in `varm["true_shares"]`.

    Examples
    --------
    >>> sct.datasets.cell_states(100, 500, n_states=3).varm["true_shares"].shape
    (500, 3)
    """
    require_integer(n_cells, "n_cells")
    require_integer(n_genes, "n_genes")
    require_integer(n_states, "n_states")
    generator = np.random.default_rng(rng)
    fractions = generator.lognormal(generator.normal(0, _LOG_EXPRESSION_SD, n_genes), spread, (n_states, n_genes))
    fractions /= fractions.sum(axis=1, keepdims=True)
    states = generator.integers(n_states, size=n_cells)
    library_size = generator.lognormal(np.log(depth), _LOG_LIBRARY_SIZE_SD, n_cells)
    blocks = [
        sparse.csr_matrix(generator.poisson(library_size[cells, None] * fractions[states[cells]]).astype(np.int32))
        for cells in split_range(n_cells, _CELLS_PER_BLOCK)
    ]
    state_column = pd.Categorical.from_codes(states, pd.Index([f"state {state + 1}" for state in range(n_states)]))
    return AnnData(
        sparse.vstack(blocks, format="csr"),
        obs=pd.DataFrame({"true_state": state_column}, [f"cell{i}" for i in range(n_cells)]),
        var=pd.DataFrame(index=[f"gene{i}" for i in range(n_genes)]),
        varm={"true_shares": fractions.T},
    )

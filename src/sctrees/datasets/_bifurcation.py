"""Simulated markers of cells along a trunk and two arms."""

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.validation import require_integer
from sctrees._base.docs import fill_shared_docs
from sctrees._base.types import Seed

_BRANCH_TIME = 0.4  # on the pseudotime axis from 0 to 1


@fill_shared_docs
def bifurcation(
    n_cells: int = 2000, n_markers: int = 12, *, noise: float = 0.1, branched: bool = True, rng: Seed = 0
) -> AnnData:
    """Simulate cytometry-like markers that vary along a trunk and, from time 0.4, two arms.

    Parameters
    ----------
    n_cells
        The number of cells.
    n_markers
        The number of markers. Each changes by up to 1.5 along each branch.
    noise
        The standard deviation of the noise on each marker.
    branched
        If False, there is one path.
    {rng}

    Returns
    -------
    Markers in `X`, with the truth in `obs["true_pseudotime"]` and `obs["true_branch"]` (`trunk`, `left`, `right`).
    `obs["early"]` marks the earliest 2% of the cells, to serve as a root.

    Examples
    --------
    >>> sct.datasets.bifurcation(500).shape
    (500, 12)
    """
    require_integer(n_cells, "n_cells")
    require_integer(n_markers, "n_markers")
    generator = np.random.default_rng(rng)
    amplitude = generator.uniform(-1.5, 1.5, (3, n_markers))
    midpoint = generator.uniform(0, 1, (3, n_markers))
    time = generator.random(n_cells)
    branch = np.where(time < _BRANCH_TIME, 0, generator.integers(1, 3, n_cells) if branched else 1)
    markers = 3 + noise * generator.standard_normal((n_cells, n_markers))
    for branch_index in range(3):
        progress = (
            np.minimum(time / _BRANCH_TIME, 1)
            if branch_index == 0
            else (branch == branch_index) * (time - _BRANCH_TIME) / (1 - _BRANCH_TIME)
        )
        markers += (
            amplitude[branch_index]
            * (np.tanh(3 * (progress[:, None] - midpoint[branch_index])) + np.tanh(3 * midpoint[branch_index]))
            / 2
        )
    obs = {
        "true_pseudotime": time,
        "true_branch": pd.Categorical.from_codes(branch * branched, pd.Index(["trunk", "left", "right"])),
        "early": time <= np.quantile(time, 0.02),
    }
    return AnnData(
        markers.astype(np.float32),
        obs=pd.DataFrame(obs, [f"cell{i}" for i in range(n_cells)]),
        var=pd.DataFrame(index=[f"marker{i}" for i in range(n_markers)]),
    )

"""Simulated genes that branch at known times."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from sklearn.gaussian_process.kernels import Matern

from sctrees._adata.inputs.validation import require_integer
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.types import Floats, Seed

# The hyperparameters of the paper's simulation, in unit time.
_KERNEL = Matern(length_scale=1.2, nu=1.5)
_SIGNAL_VARIANCE = 2.0
_GRID = np.linspace(0, 1, 401)  # the times at which curves are sampled; cells are interpolated between them


@fill_shared_docs
def branching_genes(
    n_cells: int = 150,
    times: Sequence[float] | Floats = (0.2,) * 10 + (0.8,) * 20 + (np.inf,) * 10,
    *,
    split: float = 0.25,
    noise: float = 0.03,
    mean_count: float | None = None,
    rng: Seed = 0,
) -> AnnData:
    """Simulate genes from branching Gaussian processes, as in the BGP paper.

    The kernel is Matern 3/2 with variance 2 and length scale 1.2. Draws whose arms cross are rejected.

    Parameters
    ----------
    n_cells
        The number of cells. Their pseudotime is uniform from 0 to 1.
    times
        Each gene's branching time; 1 or more for a gene that does not branch.
    split
        The time up to which cells are labeled as the trunk.
    noise
        The variance of the Gaussian noise.
    mean_count
        If given, the noisy values are log rates, and `X` contains Poisson counts with this mean for each gene.
    {rng}

    Returns
    -------
    Expression in `X`, `obs["pseudotime"]` and `obs["branch"]` (`trunk`, `A`, `B`), with the truth:
    `obs["true_arm"]`, `var["true_time"]`, `var["branches"]` and the noise-free `layers["true_mean"]`.

    Examples
    --------
    >>> sct.datasets.branching_genes(300, [0.3, 0.8, np.inf], mean_count=5).shape
    (300, 3)
    """
    require_integer(n_cells, "n_cells")
    times = np.asarray(times, float)
    if times.ndim != 1 or not (times >= 0).all():
        raise InputError("`times` must contain one branching time of at least 0 for each gene.")
    rng = np.random.default_rng(rng)
    time = rng.random(n_cells)
    arm = rng.integers(2, size=n_cells)
    cholesky = np.linalg.cholesky(_SIGNAL_VARIANCE * _KERNEL(_GRID[:, None]) + 1e-10 * np.eye(len(_GRID)))
    mean = np.empty((n_cells, len(times)), np.float32)
    for gene, branching_time in enumerate(times):
        mean[:, gene] = np.choose(
            arm, [np.interp(time, _GRID, curve) for curve in _sample_arms(cholesky, branching_time, rng)]
        )
    values = mean + np.float32(np.sqrt(noise)) * rng.standard_normal(mean.shape, np.float32)
    if mean_count is not None:
        rate = np.exp(values)
        values = rng.poisson(rate * (mean_count / rate.mean(axis=0))).astype(np.float32)

    obs = {
        "pseudotime": time,
        "branch": pd.Categorical.from_codes(np.where(time < split, 0, arm + 1), pd.Index(["trunk", "A", "B"])),
        "true_arm": pd.Categorical.from_codes(arm, pd.Index(["A", "B"])),
    }
    return AnnData(
        values,
        obs=pd.DataFrame(obs, [f"cell{i}" for i in range(n_cells)]),
        var=pd.DataFrame({"true_time": times, "branches": times < 1}, [f"gene{i}" for i in range(len(times))]),
        layers={"true_mean": mean},
    )


def _sample_arms(cholesky: Floats, branching_time: float, rng: np.random.Generator) -> Floats:
    """Sample two curves on `_GRID` that coincide up to the grid point nearest to `branching_time` and never cross."""
    index = round(min(branching_time, 1) * (len(_GRID) - 1))
    correlation = _KERNEL(_GRID[index:, None], _GRID[index, None, None])[:, 0]
    while True:
        trunk, *draws = rng.standard_normal((3, len(_GRID))) @ cholesky.T
        arms = np.array(
            [np.r_[trunk[:index], draw[index:] + correlation * (trunk[index] - draw[index])] for draw in draws]
        )
        gap = (arms[0] - arms[1])[index + 1 :]
        if (gap > 0).all() or (gap < 0).all():
            return arms

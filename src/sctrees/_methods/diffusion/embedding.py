"""Weight the diffusion components by the expression that they explain.

Diffusion distances are long across sparse transitions and short between adjacent cell types, so a late fork is a small
fraction of a long trunk. The regression of the expression on the components keeps their denoising, and restores the
distances of the expression. It also gives a unit in which a branch can be compared with noise.
"""

from dataclasses import dataclass

import numpy as np

from sctrees._base.types import Floats, Ints
from sctrees._methods.diffusion.landmarks import DiffusionMap

_DIFFUSION_STEPS = 15  # without expression: the diffusion time at which the components of noise have decayed


@dataclass(frozen=True)
class Embedding:
    """Denoised coordinates of the cells."""

    points: Floats  # (n_cells, n_dims), along their principal axes
    noise: float = 0.0  # the standard deviation of the expression around `points` along one axis; 0 if unknown


def embed_cells(diffusion: DiffusionMap, columns: Ints) -> Embedding:
    """Return the expression that the components in `columns` predict after one diffusion step.

    If they explain less than its noise, or there is no expression, return those components scaled by eigenvalue.
    """
    components = diffusion.components - diffusion.components.mean(axis=0)
    eigenvalues = diffusion.eigenvalues[columns]
    if (expression := diffusion.expression) is not None:
        gram = components.T @ components
        expression = expression - expression.mean(axis=0)
        loadings = np.linalg.lstsq(gram, components.T @ expression)[0]
        smoothed = eigenvalues[:, None] * loadings[columns]
        variances, rotation = np.linalg.eigh(gram[np.ix_(columns, columns)])
        axes = np.linalg.svd((rotation * np.sqrt(variances.clip(0))).T @ smoothed, full_matrices=False)[2].T
        points = components[:, columns] @ (smoothed @ axes)
        noise = float(np.sqrt(((expression @ axes - components @ (loadings @ axes)) ** 2).mean()))
        if points.var(axis=0).sum() > noise**2:
            return Embedding(points, noise)
    return Embedding(components[:, columns] * eigenvalues**_DIFFUSION_STEPS)

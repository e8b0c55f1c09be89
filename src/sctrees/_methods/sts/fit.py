"""Fit the best tree of each size, and score the sizes."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from sctrees._base.errors import InputError
from sctrees._base.parallel import Workers
from sctrees._base.types import Floats
from sctrees._methods.sts.criteria import Bic, Criterion, PenalizedSquares, create_robust_bic
from sctrees._methods.sts.density import DEGREES_OF_FREEDOM, Noise
from sctrees._methods.sts.diagnostics import is_noise_isotropic
from sctrees._methods.sts.preprocessing import compute_centroids, fit_principal_frame, remove_outliers, sample_distinct
from sctrees._methods.sts.search import Search, SearchSettings
from sctrees._methods.sts.skeleton import Skeleton
from sctrees._methods.sts.tips import fit_tips

type CriterionName = Literal["auto", "bic", "robust", "paper"]

_MAX_SAMPLE_SIZE = 4000  # cells that the search uses, which bounds its cost
_QUANTIZATION_STEPS = 1024  # per RMS radius


@dataclass(frozen=True)
class FitSeries:
    """The best trees of 2, 3, ... vertices, in the coordinates of the input."""

    skeletons: list[Skeleton]
    scores: Floats
    noises: list[Noise]
    criterion: str


def fit_series(
    points: Floats,
    noise: float,
    criterion: CriterionName,
    settings: SearchSettings,
    workers: Workers,
    rng: np.random.Generator,
) -> FitSeries:
    """Search on a sample of `points` (n_cells, n_dims). "auto" is "bic" if its noise model holds, else "robust".

    `noise` is the standard deviation that denoising has removed from `points`, or 0.
    """
    sample = remove_outliers(sample_distinct(points, _MAX_SAMPLE_SIZE, rng))
    if len(sample) < 2:
        raise InputError("STS needs at least 2 distinct cells, but all are at one point. Choose another `use_rep`.")
    frame = fit_principal_frame(sample)
    # Quantize, so that rounding errors that depend on the units of the data cannot change the search.
    scaled = np.round(frame.transform_points(sample) * _QUANTIZATION_STEPS) / _QUANTIZATION_STEPS
    bic = Bic(scaled)
    centroids = compute_centroids(scaled, rng)
    criteria: dict[str, Criterion] = {
        "bic": bic,
        "robust": create_robust_bic(scaled, noise / frame.scale),
        "paper": PenalizedSquares(scaled, len(points)),
    }

    def run_search(name: str) -> Search:
        return Search(criteria[name], settings, workers, rng, centroids).search_sizes()

    name = "bic" if criterion == "auto" else criterion
    search = run_search(name)
    if criterion == "auto" and not is_noise_isotropic(
        search.best_fits[search.best_size], search.scores, scaled, bic.min_sigma, rng
    ):
        name = "robust"
        search = run_search(name)
    return FitSeries(
        [frame.inverse_transform_skeleton(fit_tips(fit.skeleton, scaled)) for fit in search.best_fits.values()],
        np.array(list(search.scores.values())),
        [Noise(frame.scale * fit.sigma, DEGREES_OF_FREEDOM[fit.nu_index]) for fit in search.best_fits.values()],
        name,
    )

"""The inputs that all genes of a fork have in common, and the fits that either likelihood returns."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from sctrees._base.memory import require_memory
from sctrees._base.types import Bools, Floats
from sctrees._methods.bgp.binning import NO_BRANCHING_TIME, Bins, compute_lead_sd, estimate_split_time
from sctrees._methods.bgp.covariates import Covariates
from sctrees._methods.bgp.kernel import Basis, BasisBuilder, compute_weight_posterior
from sctrees._methods.bgp.summary import CURVE_TIMES, Likelihood

LENGTH_SCALES = (3.0, 1.0, 0.3)  # in unit time: from nearly linear curves to a few turning points
SIGNAL_PRIOR = (0.1, 0.05)  # shape and scale of the weak inverse gamma prior on the kernel's variance
TOLERANCE = 0.005  # nats; a fit has converged when a step gains less
MAX_STEPS = 200
_MAX_LABEL_LEAD = 0.25  # in units of `compute_lead_sd`
_MIN_BINS = 120  # time bins; the posterior then differs negligibly from that without binning


class ModelFits(NamedTuple):
    """The fits, each with the leading axes (n_candidates + 1, n_length_scales, n_genes)."""

    elbo: Floats
    log_prior: Floats  # of the variances, up to a constant
    signal: Floats
    noise: Floats  # the Gaussian's variance, or the negative binomial's dispersion
    converged: Bools
    sites: Floats  # [..., 5, bin]: as in `compute_weight_posterior`
    assignment: Floats  # [..., 2, bin]: the log odds of the first arm gain [0] y - [1]; NaN where the side is fixed


@dataclass(frozen=True)
class Design:
    """The cells, the model's options, and the kernel's features. Times are in unit time."""

    cells: Covariates
    likelihood: Likelihood
    confidence: float
    candidates: Floats
    inducing: Floats
    split_time: float
    bins: Bins
    bases: list[list[Basis]]  # [candidate][length scale], at the bins; the last row is the model without branching
    curve_bases: list[list[Basis]]  # the same at `CURVE_TIMES`

    @classmethod
    def from_cells(
        cls, cells: Covariates, likelihood: Likelihood, confidence: float, candidates: Floats, inducing: Floats | None
    ) -> Self:
        """Build the design. If `inducing` is None, this is the full GP, without binning."""
        split_time = estimate_split_time(cells.time, cells.label)
        # Well before the split, a few stray labels would determine the gap on their own.
        is_stray = cells.time < split_time - _MAX_LABEL_LEAD * compute_lead_sd(split_time)
        cells = replace(cells, label=cells.label * ~is_stray)
        n_bins = None if inducing is None else max(_MIN_BINS, 3 * len(candidates), 3 * len(inducing))
        bins = Bins.from_times(cells.time, cells.label != 0, n_bins)
        inducing = np.union1d(bins.time if inducing is None else inducing, split_time)
        times = np.r_[bins.time, CURVE_TIMES]
        n_bytes = 16 * (len(candidates) + 1) * len(LENGTH_SCALES) * len(inducing) * len(times)
        require_memory(2 * n_bytes, "The model", "Use fewer `inducing` points or candidate `times`.")
        design = cls(cells, likelihood, confidence, candidates, inducing, split_time, bins, [], [])
        builder = BasisBuilder(split_time, times, np.r_[bins.size, np.zeros(len(CURVE_TIMES))])
        for time in (*candidates, NO_BRANCHING_TIME):
            bases = [builder.build_basis(time, scale, design.get_inducing_times(time)) for scale in LENGTH_SCALES]
            design.bases.append([basis.take_times(slice(len(bins.time))) for basis in bases])
            design.curve_bases.append([basis.take_times(slice(len(bins.time), None)) for basis in bases])
        return design

    @property
    def block_size(self) -> int:
        """The number of genes fitted at once: enough to amortize the overhead of a call, in bounded memory."""
        n_features, n_bins = self.bases[0][0].center.shape
        values_per_gene = max(len(self.cells.time), n_features * n_bins, len(self.bases) * n_bins)
        return int(np.clip(2**20 // values_per_gene, 1, 128 if self.likelihood == "gaussian" else 16))

    def get_inducing_times(self, branching_time: float) -> Floats:
        """Return the common inducing times, which favor no candidate, together with `branching_time`."""
        return np.union1d(self.inducing, min(branching_time, 1))

    def compute_posterior(
        self, time_index: int, scale_index: int, sites: Floats, signal: Floats | float
    ) -> tuple[Floats, Floats]:
        """Return the mean and covariance of the center's and then the gap's weights, for one or more genes."""
        return compute_weight_posterior(*_pad_features(self.bases[time_index][scale_index]), sites, signal)

    def predict_curves(self, time_index: int, scale_index: int, sites: Floats, signal: float) -> Floats:
        """Return the two arms' means, then their variances, at `CURVE_TIMES`."""
        basis = self.curve_bases[time_index][scale_index]
        mean, covariance = self.compute_posterior(time_index, scale_index, sites, signal)
        center, gap = _pad_features(basis)
        arms = np.array([center + gap, center - gap])
        variance = (covariance @ arms * arms).sum(axis=1) + signal * (basis.center_residual + basis.gap_residual)
        return np.r_[mean @ arms, variance]


def _pad_features(basis: Basis) -> tuple[Floats, Floats]:
    """Return the features of the center and of the gap as functions of the concatenated weights."""
    return np.r_[basis.center, np.zeros_like(basis.gap)], np.r_[np.zeros_like(basis.center), basis.gap]

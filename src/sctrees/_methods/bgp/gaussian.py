"""Fit a block of genes with Gaussian noise at each candidate time and length scale."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logsumexp, softmax

from sctrees._base.types import Bools, Floats
from sctrees._methods.bgp.backend import tf
from sctrees._methods.bgp.binning import Bins
from sctrees._methods.bgp.design import MAX_STEPS, TOLERANCE, Design, ModelFits
from sctrees._methods.bgp.gaussian_elbo import GeneStatistics, LearnedCells, ModelState, Tensor, maximize_elbo
from sctrees._methods.bgp.kernel import Basis

_INITIALIZATION_STEPS = 3  # with the assignments fixed at the labels
_MAX_DROPOUT = 0.2  # fraction of cells at the gene's minimum
_MIN_EARLY_MASS = 0.01  # posterior probability of a time up to the split, from which the trunk is refitted


def has_high_dropout(dropout: Bools) -> Bools:
    """Return for each gene whether `dropout` (n_cells, n_genes) is frequent enough to be mistaken for an arm."""
    return dropout.sum(axis=0) >= _MAX_DROPOUT * len(dropout)


def fit_gaussian(design: Design, y: Floats, log_odds: Floats, side: Floats, dropout: Bools) -> tuple[ModelFits, Bools]:
    """Return all fits, and for each gene whether the trunk's cells could count as evidence for an early time.

    `y` is standardized, `log_odds` is the prior of the first arm, `side` the value of a fixed assignment, and `dropout`
    marks the gene's minimum. All are (n_cells, n_genes). The arms' assignments are learned if one arm has low dropout,
    and the trunk's if it has. A noisy trunk also resembles two arms, so the other cells must first allow an early time.
    """
    bins = design.bins
    trunk = ~bins.is_labeled & (bins.time <= design.split_time)
    first_arm, second_arm = (has_high_dropout(dropout[design.cells.label == arm]) for arm in (1, -1))
    learned = np.outer(~(first_arm & second_arm), ~trunk)
    fits = _fit_models(design.bases, _BinnedData(bins, y, log_odds / 2, side), learned)

    posterior = softmax(logsumexp((fits.elbo + fits.log_prior)[:-1], axis=1), axis=0)
    n_early = np.searchsorted(design.candidates, design.split_time)
    is_early = (n_early > 0) & (posterior[: n_early + 1].sum(axis=0) >= _MIN_EARLY_MASS)
    is_early &= ~has_high_dropout(dropout[trunk[bins.bin_of_cell]])
    if is_early.any():
        data = _BinnedData(bins, *(values.compress(is_early, axis=1) for values in (y, log_odds / 2, side)))
        refits = _fit_models(design.bases[:n_early], data, learned[is_early] | trunk)
        for old, new in zip(fits, refits, strict=True):
            old[:n_early, :, is_early] = new
    return fits, is_early


def _fit_models(bases: Sequence[Sequence[Basis]], data: _BinnedData, learned: Bools) -> ModelFits:
    """Fit with the assignments learned where `learned` (n_genes, n_bins) is true.

    Each branching time is initialized from the curves at the fixed sides, which prevents label switching between the
    arms. Each length scale is warm-started from the previous one.
    """
    fits = []
    initial = ModelState(*(tf.zeros(learned.shape[:rank], tf.float64) for rank in (2, 2, 1, 1)))
    for bases_at_time in bases:
        fixed_inputs = data.build_elbo_inputs(bases_at_time[0], np.zeros_like(learned))
        state = maximize_elbo(bases_at_time[0], *fixed_inputs, initial, 0.0, _INITIALIZATION_STEPS).update
        inputs = data.build_elbo_inputs(bases_at_time[0], learned)
        is_learned = inputs[2].learned.numpy()[:, None] > 0
        for basis in bases_at_time:
            state, _, elbo, log_prior, sites, converged = maximize_elbo(basis, *inputs, state, TOLERANCE, MAX_STEPS)
            assignment = np.where(is_learned, 2 * np.stack([state.slope, state.offset], 1), np.nan)
            variances = np.exp([state.log_signal, state.log_noise])
            fits.append((elbo, log_prior, *variances, converged, sites, assignment))
    stacked = (np.stack(part) for part in zip(*fits, strict=True))
    return ModelFits(*(part.reshape(len(bases), -1, *part.shape[1:]) for part in stacked))


class _BinnedData:
    """The expression, half the prior log odds and the fixed sides, and their sums in each bin."""

    def __init__(self, bins: Bins, y: Floats, prior: Floats, side: Floats) -> None:
        self.bins = bins
        self.y = y
        self.prior = prior
        self.sum_y_squared = (y**2).sum(axis=0)
        self.sum_y = bins.sum_by_bin(y)
        self.side = bins.sum_by_bin(side)
        self.side_y = bins.sum_by_bin(side * y)
        self.side_squared = bins.sum_by_bin(side**2)
        self.log_cosh = bins.sum_by_bin(np.logaddexp(prior, -prior) - np.log(2))

    def build_elbo_inputs(self, basis: Basis, learned: Bools) -> tuple[Tensor, LearnedCells, GeneStatistics]:
        """Return the bin sizes, cells and gene statistics for the ELBO at one candidate time.

        Before the branching time a cell's side has no effect, so no assignment is learned there.
        """
        learned = learned & (basis.gap.any(axis=0) | (basis.gap_residual > 0))
        rows = np.flatnonzero(learned.sum(axis=0)[self.bins.bin_of_cell])
        cells = LearnedCells(self.bins.bin_of_cell[rows], self.y[rows], self.prior[rows])
        genes = GeneStatistics(
            self.sum_y_squared,
            self.sum_y,
            learned.astype(float),
            self.side * ~learned,
            self.side_y * ~learned,
            np.where(learned, self.bins.size, self.side_squared),
            self.log_cosh * learned,
        )
        return tf.nest.map_structure(tf.convert_to_tensor, (self.bins.size, cells, genes))

"""Compute Bonsai's features, Gaussian likelihoods of centered values, from an input. No AnnData is read here."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from sctrees._adata.inputs.counts import Counts
from sctrees._adata.methods.bonsai.inputs import Batches, CountInput, Input, SanityInput, ValueInput
from sctrees._adata.methods.bonsai.sources import FeatureKind, Source
from sctrees._base.errors import InputError
from sctrees._base.log import logger
from sctrees._base.memory import require_memory
from sctrees._base.parallel import Workers
from sctrees._base.types import Floats, Ints
from sctrees._methods.bonsai.model.measurements import DenseMeasurements, FeatureMeasurements, Scaling
from sctrees._methods.bonsai.model.prior import center_batches
from sctrees._methods.bonsai.model.shifted import ShiftedMeasurements
from sctrees._methods.sanity.model import FittedCounts, SanityFit, fit_sanity, remove_prior

_BYTES_PER_LOADED_COUNT = 16.0  # a value and an index, which stacking the blocks copies
_MAX_UNCHECKED_BLOCKS = 8  # fewer blocks of counts are loaded without estimating their memory


class NoSignalError(InputError):
    """No feature passes the signal-to-noise filter."""


@dataclass(frozen=True)
class Features:
    """The features that passed the filter, measured in the cells that have data."""

    source: Source
    batches: Batches
    cells: Ints  # (n_cells,): rows of adata
    names: pd.Index  # (n_features,), like the arrays below
    var_index: Ints  # indices into adata.var, or NULL
    measurements: FeatureMeasurements
    center: Floats  # the subtracted mean; for counts, of the log fraction of a cell's counts
    variance: Floats
    unit: Floats  # of `measurements`; `center` and `variance` are in the units of the data
    all_genes: tuple[Counts, SanityFit] | None = None  # before the filter, if the input is counts
    is_centered: bool = False  # whether each batch was centered on its own mean, as in the paper

    @property
    def has_batches(self) -> bool:
        """Whether there are several batches whose differences were not removed by centering."""
        return len(self.batches.names) > 1 and not self.is_centered

    @property
    def unaligned_measurements(self) -> FeatureMeasurements:
        """The `measurements` without the shifts that align their batches."""
        return self.measurements.unshifted if isinstance(self.measurements, ShiftedMeasurements) else self.measurements

    @property
    def kind(self) -> FeatureKind:
        """What the features measure."""
        return self.source.feature_kind

    @property
    def description(self) -> str:
        """The input and its noise model in words, for messages only."""
        return self.source.description + (", through Sanity" if self.source.kind == "counts" else "")

    @property
    def default_scale(self) -> bool:
        """The default of `scale`: each feature diffuses in proportion to its variance, except in an embedding."""
        return self.kind != "embedding"

    def take_features(self, indices: Ints) -> Self:
        """Select features by ascending `indices`."""
        if len(indices) == len(self.names):
            return self
        return replace(
            self,
            names=self.names[indices],
            var_index=self.var_index[indices],
            measurements=self.measurements.take_features(indices),
            center=self.center[indices],
            variance=self.variance[indices],
            unit=self.unit[indices],
        )

    def build_scaling(self, scale: bool) -> Scaling:
        """Return the variances and diffusion rates in the units of `measurements`."""
        return Scaling(self.variance / self.unit**2, (self.variance if scale else 1) / self.unit**2)


def compute_features(data: Input, min_snr: float, workers: Workers, *, center: bool = False) -> Features:
    """Fit the noise model of `data`, and keep the varying features whose signal-to-noise ratio reaches `min_snr`.

    With `center`, and in a stored result of Sanity, each batch has its own mean. Otherwise the batches are pooled,
    for `align_features` to align.
    """
    if isinstance(data, SanityInput):
        return replace(_convert_posteriors(data, min_snr), is_centered=data.source.batch_key is not None)
    fitted = data if center else replace(data, batches=data.batches.pool_cells())
    if isinstance(fitted, CountInput):
        features = _fit_counts(fitted, min_snr, workers)
    else:
        features = _center_values(fitted, min_snr, workers)
    return replace(features, batches=data.batches, is_centered=center and data.source.batch_key is not None)


def build_sanity_features(data: CountInput, fit: SanityFit, genes: Ints, matrix: sparse.csr_array) -> Features:
    """Return the features of some `genes` of `data` and of its `fit`. `matrix` contains the counts of those genes."""
    all_genes = data.counts, fit
    counts = data.counts.take_genes(genes)
    fit = fit.take_genes(genes)
    return Features(
        data.source,
        data.batches,
        counts.cells,
        counts.names,
        counts.var_index,
        FittedCounts(matrix, counts.library_size, data.batches.codes, fit),
        center=fit.mean,
        variance=fit.variance,
        unit=np.ones(len(genes)),
        all_genes=all_genes,
    )


def _fit_counts(data: CountInput, min_snr: float, workers: Workers) -> Features:
    """Fit Sanity to the streamed counts of all genes, then load only the informative ones."""
    counts = data.counts
    fit = fit_sanity(counts.read_block, counts.blocks, counts.library_size, data.batches.codes, workers)
    genes = _filter_by_snr(fit.snr, min_snr, data.source)
    selected = counts.take_genes(genes)
    if len(blocks := selected.blocks) > _MAX_UNCHECKED_BLOCKS:
        n_bytes = _BYTES_PER_LOADED_COUNT * selected.read_block(blocks[len(blocks) // 2]).nnz * len(blocks)
        require_memory(n_bytes, "Holding the informative genes' counts", "Raise `min_snr`, or use `mask_var`.")
        logger.info("the counts of %s genes will take about %.1f GB", f"{len(genes):,}", n_bytes / 1e9)
    return build_sanity_features(data, fit, genes, selected.read_all(workers))


def _convert_posteriors(data: SanityInput, min_snr: float) -> Features:
    """Convert the stored posteriors of the informative genes to likelihoods."""
    genes = _filter_by_snr(data.snr, min_snr, data.source)
    moments = data.read_posteriors(genes)
    moments[1] **= 2
    remove_prior(moments, data.batch_variance[genes].T, data.batches.codes)
    return Features(
        data.source,
        data.batches,
        data.cells,
        data.names[genes],
        genes,
        DenseMeasurements(moments),
        center=data.mean[genes],
        variance=data.variance[genes],
        unit=np.ones(len(genes)),
    )


def _center_values(data: ValueInput, min_snr: float, workers: Workers) -> Features:
    moments, unit, center, variance, snr = center_batches(data.mean, data.error, data.batches.codes, workers)
    measurements = DenseMeasurements(moments)
    features = Features(
        data.source, data.batches, data.cells, data.names, data.var_index, measurements, center, variance, unit
    )
    return features.take_features(_filter_by_snr(snr, min_snr, data.source))


def _filter_by_snr(snr: Floats, min_snr: float, source: Source) -> Ints:
    """Return the indices at which `snr` is positive and at least `min_snr`; there must be one."""
    if not (snr > 0).any():
        raise NoSignalError(f"No feature of the {source.description} varies beyond its noise. These data hold no tree.")
    if not len(indices := np.flatnonzero((snr >= min_snr) & (snr > 0))):
        raise NoSignalError(
            f"No feature of the {source.description} varies with a signal to noise of at least `min_snr={min_snr}`; "
            f"the best has {np.nanmax(snr):.2g}. These data hold no tree, unless you lower `min_snr`."
        )
    return indices

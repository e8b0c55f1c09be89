"""Estimate the amplification of read counts without UMIs, as from Smart-seq2.

Each molecule gives a random number r of reads, so the counts are compound Poisson, and their variance is the mean times
the Fano factor E[r^2] / E[r]. Divided by that factor they have Poisson variance, which Sanity and Cellstates assume.
A gene with any reads keeps a count of 1, since it had a molecule.
The factor is proportional to a cell's sequencing depth, which the reads of its rarely detected genes show.

Reads are recognized by having far fewer ones than their zeros imply. The factor is the median gene's variance between
similar cells over its Poisson variance.
"""

from collections.abc import Iterable

import numpy as np
from scipy import sparse
from scipy.special import xlogy

from sctrees._base.parallel import Workers
from sctrees._base.types import Floats, Ints
from sctrees._numerics.neighbors import find_knn_kdtree
from sctrees._numerics.pca import compute_principal_axes

_MAX_SINGLETON_RATIO = 0.35  # at least 0.47 in UMI data, even among the most variable genes; 0.24 for 3 reads each
_MIN_EXPECTED_SINGLETONS = 100  # keeps the sampling error of that ratio below 0.1
_MIN_AMPLIFICATION = 2.0  # the biological variation between neighbors alone gives UMI counts up to this
_MIN_DETECTED_CELLS = 10  # of a gene whose variance is estimated
_MAX_GENES = 2000  # bounds the dense copy
_N_COMPONENTS = 15  # in which each cell's neighbor is found


def lacks_singletons(counts: sparse.csr_array) -> bool:
    """Return whether counts of 1 are much rarer than the zeros imply. For Poisson counts, P(1) = -P(0) log P(0)."""
    n_detected = np.bincount(counts.indices, minlength=counts.shape[1])
    if (n_detected >= _MIN_DETECTED_CELLS).sum() < 2 * _N_COMPONENTS:
        return False
    n_zeros = counts.shape[0] - n_detected
    n_expected = -xlogy(n_zeros, n_zeros / counts.shape[0]).sum()
    return bool(n_expected >= _MIN_EXPECTED_SINGLETONS and (counts.data == 1).sum() < _MAX_SINGLETON_RATIO * n_expected)


def estimate_sequencing_depths(sample: sparse.csr_array, blocks: Iterable[sparse.csr_array]) -> Floats:
    """Return the relative number of reads per molecule of each cell in `blocks`, of which `sample` has some.

    It is the geometric mean of the cell's reads of the rarer half of the genes, relative to those of other cells,
    and is shrunk toward 1 by its sampling variance.
    """
    n_detected = np.bincount(sample.indices, minlength=sample.shape[1])
    is_usable = n_detected >= _MIN_DETECTED_CELLS
    is_rare = is_usable & (n_detected <= np.median(n_detected[is_usable]))
    gene_mean = np.bincount(sample.indices, np.log(sample.data), sample.shape[1]) / n_detected.clip(1)

    def sum_residuals(block: sparse.csr_array) -> Floats:
        rows = np.arange(block.shape[0]).repeat(np.diff(block.indptr))
        residual = np.log(block.data) - gene_mean[block.indices]
        return np.array([np.bincount(rows, is_rare[block.indices] * residual**k, block.shape[0]) for k in range(3)])

    n_values, total, squares = np.hstack([sum_residuals(block) for block in blocks])
    mean = total / n_values.clip(1)
    noise = (squares - total * mean).sum() / (n_values - 1).clip(0).sum().clip(1) / n_values.clip(1)
    signal = max(float(np.average(mean**2 - noise, weights=n_values)), 0.0)
    return np.exp(mean * signal / (signal + noise).clip(1e-12))


def estimate_amplification(counts: sparse.csr_array, library_size: Floats, depth: Floats) -> float:
    """Return the factor that, times each cell's `depth`, divides `counts` to Poisson variance; 1 for UMI counts."""
    genes = np.flatnonzero(np.bincount(counts.indices) >= _MIN_DETECTED_CELLS)
    values = counts[:, genes[:: len(genes) // _MAX_GENES + 1]].toarray() / depth[:, None]
    size = (library_size / depth)[:, None]
    # The neighbors come from one half of the genes and the variances from the other, so the noise selects nothing.
    halves = values[:, ::2], values[:, 1::2]
    factors = [_compute_fano(half, size, _find_neighbors(other / size)) for half, other in (halves, halves[::-1])]
    amplification = float(np.nanmedian(np.hstack(factors)))
    return amplification if amplification >= _MIN_AMPLIFICATION else 1.0


def _find_neighbors(fractions: Floats) -> Ints:
    """Return the index of each cell's nearest other cell."""
    points = np.sqrt(fractions)  # stabilizes the variance
    points -= points.mean(axis=0)
    points = points @ compute_principal_axes(points, _N_COMPONENTS, seed=0)[0].T
    return find_knn_kdtree(points, 2, Workers(1))[0][:, 1]


def _compute_fano(counts: Floats, size: Floats, neighbor: Ints) -> Floats:
    """Return each gene's variance between neighbors over its Poisson variance, or NaN. `size` is (n_cells, 1)."""
    total = counts + counts[neighbor]
    fraction = size / (size + size[neighbor])  # given its total, a pair's counts are binomial
    expected = (total * fraction * (1 - fraction)).sum(axis=0)
    return ((counts - total * fraction) ** 2).sum(axis=0) / np.where(expected > 0, expected, np.nan)

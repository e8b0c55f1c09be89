"""The correlation of each gene with each diffusion component."""

import numpy as np
from scipy import sparse

from sctrees._base.jit import fastmath_kernel
from sctrees._base.parallel import Workers
from sctrees._base.types import Floats, Ints


def compute_window_correlations(values: sparse.csr_array, components: Floats, window: int, workers: Workers) -> Floats:
    """Return Pearson's r (n_genes, n_components) between moving averages of `window` cells along each component.

    It is NaN for a constant gene.
    """
    n_cells, n_genes = values.shape
    n_windows = n_cells - window + 1
    ranks = np.arange(n_cells)
    # The range of the windows that contain each rank.
    first = np.maximum(ranks + 1 - window, 0)
    stop = np.minimum(ranks + 1, n_windows)

    def correlate_component(component: Floats) -> Floats:
        order = np.argsort(component, kind="stable")
        mean = np.convolve(component[order], np.ones(window), "valid")
        cumulative = np.r_[0, np.cumsum(mean - mean.mean())] / (np.linalg.norm(mean - mean.mean()) or np.nan)
        weight = np.empty((2, n_cells))
        squares = np.zeros(n_genes)
        weight[:, order] = stop - first, cumulative[stop] - cumulative[first]
        _accumulate_window_squares(
            values.indptr, values.indices, values.data, order, window, np.zeros(n_genes), squares
        )
        total = weight[0] @ values
        product = weight[1] @ values
        scatter = squares - total**2 / n_windows
        return product / np.sqrt(np.where(scatter > 1e-10 * squares, scatter, np.nan))

    return np.column_stack(list(workers.map(correlate_component, list(components.T), "Correlations")))


@fastmath_kernel
def _accumulate_window_squares(
    indptr: Ints, indices: Ints, data: Floats, order: Ints, window: int, window_sum: Floats, squares: Floats
) -> None:
    """Add the squares of each gene's window sums to `squares` (n_genes,), for the rows of a CSR matrix in `order`.

    `window_sum` (n_genes,) is a zeroed workspace. An update of a sum applies to all remaining windows.
    """
    for rank in range(len(order)):
        n_remaining_windows = len(order) - max(rank, window - 1)
        for updated_rank, sign in ((rank, 1), (rank - window, -1)):
            if updated_rank >= 0:
                for entry in range(np.uint64(indptr[order[updated_rank]]), np.uint64(indptr[order[updated_rank] + 1])):
                    column = np.uint32(indices[entry])
                    delta = sign * data[entry]
                    squares[column] += n_remaining_windows * delta * (2 * window_sum[column] + delta)
                    window_sum[column] += delta

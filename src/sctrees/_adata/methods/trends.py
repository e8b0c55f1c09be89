"""Read some features, and smooth them along paths."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from sctrees._adata.inputs.annotations import read_groups, validate_single_run
from sctrees._adata.inputs.count_search import compute_library_sizes
from sctrees._adata.inputs.genes import is_expression
from sctrees._adata.inputs.matrices import get_matrix, get_raw_matrix, read_dense, read_rows
from sctrees._adata.inputs.plot_values import GeneSource
from sctrees._adata.inputs.selection import find_indices
from sctrees._adata.inputs.validation import format_names, require_finite, require_integer
from sctrees._adata.inputs.values import MAX_MARKER_COUNT, validate_values
from sctrees._adata.methods.trajectories import select_paths
from sctrees._adata.storage.results import validate_input_matrix
from sctrees._adata.trees.paths import Paths
from sctrees._base.errors import InputError
from sctrees._base.log import logger
from sctrees._base.memory import require_memory
from sctrees._base.types import NULL, Floats, Ints
from sctrees._methods.trends.smoothing import Curves, compute_default_bandwidth, smooth_trends
from sctrees._numerics.normalization import compute_scale_factors, normalize_in_place

type Genes = str | Sequence[str] | None
"""Names in `var_names` or numeric columns of `obs`; None for all of `var_names`."""


class FeatureSource(GeneSource):
    """The arguments that locate the features of a trend."""

    def locate_features(self, adata: AnnData, genes: Genes) -> tuple[pd.Index, Any, pd.DataFrame]:
        """Return the features' names, the stored matrix of the genes among them, and its `var` under such names."""
        if genes is None:
            names = pd.Index(self.get_symbols(adata, list(adata.var_names)), dtype=object)
        else:
            names = pd.Index([genes] if isinstance(genes, str) else list(genes), dtype=object)
        if not len(names):
            raise InputError("`genes` names no features.")
        var, is_raw = self._select_var(adata, [name for name in names if name not in adata.obs])
        matrix = get_raw_matrix(adata) if is_raw else get_matrix(adata, self.layer)
        return names, matrix, var.set_axis(self._get_names(var))


@dataclass(frozen=True)
class Features:
    """The values of some features, and the stored matrix that the genes among them came from."""

    names: list[str]
    values: Any  # float64 (n_cells, n_features), dense or CSR
    matrix: Any
    var: pd.DataFrame  # of `matrix`


@dataclass(frozen=True)
class Trends:
    """The curves of each group of cells, and the cells that they came from."""

    features: list[str]
    paths: Paths
    is_by_path: bool  # a curve runs from the root to the end of its branch; otherwise along that branch only
    curves: dict[str, dict[str, Curves]]  # by group, then by branch
    cells: Ints  # rows of adata
    cell_groups: pd.Categorical[str]
    values: Any  # (n_cells, n_features), dense or sparse

    def compute_weights(self, group: str, branch: str) -> Floats:
        """Return the weight of each of `cells` in one curve."""
        end = self.paths.names.index(branch)
        weights = self.paths.compute_weights(end) if self.is_by_path else 1.0 * (self.paths.branch == end)
        return weights[self.cells] * (self.cell_groups == group)


def read_trends(
    adata: AnnData,
    genes: Genes,
    pseudotime: str | None,
    branch: str | None,
    *,
    key: str | None = None,
    groupby: str | None = None,
    by_path: bool = False,
    ends: str | Sequence[str] | None = None,
    source: FeatureSource | None = None,
    n_bins: int = 150,
    bandwidth: float | None = None,
) -> Trends:
    """Compute the trends, excluding cells without a time, branch or group. Without `groupby`, the group is "all".

    Curves follow whole paths if `by_path` or for a stored trajectory. `ends` names the branches that get one.
    """
    require_integer(n_bins, "n_bins", 2)
    group, group_names = (
        (np.zeros(adata.n_obs, np.int64), ["all"]) if groupby is None else read_groups(adata, groupby, "groupby")
    )
    paths = select_paths(adata, key, pseudotime, branch, group, preferred="wishbone")
    validate_single_run(adata, paths.pseudotime, groupby)
    validate_input_matrix(adata, paths.pseudotime, None if source is None else source.layer)
    by_path = by_path or paths.key is not None
    cells = find_path_cells(paths, group)
    if bandwidth is not None and not 1e-6 * np.ptp(paths.time[cells]) < bandwidth < np.inf:
        raise InputError(f"`bandwidth` must be a positive length of pseudotime, not {bandwidth!r}.")
    requested = None if ends is None else paths.find_branches(ends, "arms")
    features = read_features(adata, genes, cells, source or FeatureSource())
    n_curves = len(paths.names) * len(group_names)
    require_memory(8 * len(features.names) * (2000 + 6 * n_bins * n_curves), "These trends", "Name fewer features.")

    cell_groups = pd.Categorical.from_codes(group[cells], pd.Index(group_names))
    trends = Trends(features.names, paths, by_path, {}, cells, cell_groups, features.values)
    time = paths.time[cells]
    squares = features.values**2
    for code in np.unique(group[cells]):
        name = group_names[code]
        rows = np.flatnonzero(group[cells] == code)
        if not (duration := np.ptp(time[rows])):
            raise InputError(f"The cells of {name!r} in `groupby={groupby!r}` are all at one time. Drop them.")
        width = bandwidth or compute_default_bandwidth(time[rows])
        branches = paths.find_last_branches(cells[rows]) if by_path else np.unique(paths.branch[cells[rows]])
        trends.curves[name] = {}
        for end in branches if requested is None else requested:
            weights = trends.compute_weights(name, paths.names[end])
            if len(times := time[weights > 0]):
                n_points = 1 + int(np.ceil((n_bins - 1) * np.ptp(times) / duration - 1e-9))
                grid = np.linspace(times.min(), times.max(), n_points)
                trends.curves[name][paths.names[end]] = smooth_trends(
                    features.values, squares, time, weights, grid, width
                )
    return trends


def find_path_cells(paths: Paths, group: Ints) -> Ints:
    """Return the rows of the cells that are on a path and whose `group` is not `NULL`."""
    cells = np.flatnonzero((paths.branch != NULL) & (group != NULL))
    if not len(cells) or not np.ptp(paths.time[cells]):
        raise InputError(f"Trends need cells at two or more times, but `pseudotime={paths.pseudotime!r}` has fewer.")
    return cells


def read_features(adata: AnnData, genes: Genes, cells: Ints, source: FeatureSource) -> Features:
    """Read `genes` in `cells`."""
    names, matrix, var = source.locate_features(adata, genes)
    is_in_obs = names.isin(adata.obs.columns) & (genes is not None)
    if genes is None and names.equals(var.index):
        values: Any = read_rows(matrix)
    else:
        columns = find_indices(var.index, list(names[~is_in_obs]), "genes", "adata.obs or adata.var_names")
        is_sparse = bool(sparse.issparse(matrix)) and not is_in_obs.any()
        values = matrix[:, columns] if is_sparse else read_dense(matrix, "the features", columns)
    if is_in_obs.any():
        table = pd.concat([source.read_column(adata, name, "genes")[0] for name in names[is_in_obs]], axis=1)
        if len(non_numeric := table.select_dtypes(exclude=["number", "bool"]).columns):
            raise InputError(f"`genes` must be numeric, but {format_names(non_numeric)} is not.")
        values = np.c_[values, table.to_numpy(float, na_value=np.nan)][
            :, np.argsort(np.argsort(is_in_obs, stable=True))
        ]
    values = (values if isinstance(values, np.ndarray) else sparse.csr_array(values))[cells].astype(float, copy=False)
    require_finite(values if isinstance(values, np.ndarray) else values.data, "The table of `genes`")
    is_gene = names.isin(var.index[is_expression(var)])
    if len(var) > MAX_MARKER_COUNT and is_gene.any() and (sizes := compute_library_sizes(matrix, var)) is not None:
        # Without normalization, every gene's trend would follow the library size.
        library_size = sizes[cells].clip(1)
        logger.info("counts are scaled to the median library size, %s", f"{np.median(library_size):,.0f}")
        normalize_in_place(values, compute_scale_factors(library_size), log=False, genes=is_gene)
    elif source.layer is None and matrix is adata.X and is_gene.any():
        validate_values(adata, None, allow_linear=True)
    return Features(list(names), values, matrix, var)

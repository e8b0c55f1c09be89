"""Diffusion components of the cells: scanpy's if it has stored them, and otherwise computed."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from sctrees._adata.inputs.annotations import BatchKey, read_batches
from sctrees._adata.inputs.count_search import find_counts
from sctrees._adata.inputs.genes import is_expression
from sctrees._adata.inputs.matrices import (
    find_embedding,
    format_slot_name,
    get_matrix,
    read_dense,
    read_embedding,
    read_rows,
    to_row_major,
)
from sctrees._adata.inputs.selection import MaskVar, read_var_mask
from sctrees._adata.inputs.validation import require_cells, require_finite
from sctrees._adata.inputs.values import MAX_MARKER_COUNT, validate_embedding_source, validate_values
from sctrees._base.errors import ExcludedDataWarning, InputError
from sctrees._base.log import warn
from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Bools, Floats, Ints, Seed
from sctrees._methods.diffusion.landmarks import DiffusionMap, compute_diffusion_map, standardize_components
from sctrees._numerics.alignment import align_batches
from sctrees._numerics.normalization import compute_scale_factors
from sctrees._numerics.pca import compute_principal_axes

N_COMPONENTS = 14  # all that scanpy computes by default
_N_VARIABLE_GENES = 2000  # the conventional number of highly variable genes
_N_PRINCIPAL_COMPONENTS = 15  # of those genes, from which the diffusion map is computed
_MAX_PCA_CELLS = 10_000  # the sample that the axes are fitted to, which bounds memory
_BLOCK_VALUES = 2**22  # matrix entries per block: 32 MB if dense
_MAX_UNMAPPED_ROOT_FRACTION = 0.1  # of a root group: more cells in another connected component are a root too
_PCA_KEYS = ("X_pca", "pca")
_DIFFMAP_KEYS = ("X_diffmap", "diffmap")  # in `obsm`; scanpy's preview writes the second


@dataclass(frozen=True)
class Expression:
    """Normalized expression values, read in blocks of cells."""

    read_block: Callable[[slice], Any]  # indices into `cells` to float64 (n_cells, n_features); CSR if stored sparse
    cells: Ints  # the rows that have data
    features: Ints
    description: str

    @property
    def blocks(self) -> list[slice]:
        """The slices to pass to `read_block`."""
        return split_range(len(self.cells), _BLOCK_VALUES // len(self.features))


@dataclass(frozen=True)
class _Points:
    """The input of a diffusion map."""

    values: Floats  # (n_cells, n_dims)
    cells: Ints
    features: Ints  # the columns of `X` that contribute
    description: str


def get_diffusion_maps(
    adata: AnnData,
    workers: Workers,
    *,
    root_groups: list[Ints],
    use_rep: str | None = None,
    layer: str | None = None,
    mask_var: MaskVar = None,
    batch_key: BatchKey = None,
    n_components: int = N_COMPONENTS,
    max_pcs: int | None = None,
    rng: Seed = 0,
) -> tuple[list[DiffusionMap], str]:
    """Read or compute the nontrivial diffusion components, and return them with a description of their source.

    Unless the arguments name the input, it is `obsm["X_diffmap"]` (all its components), `obsm["X_pca"]` or `X`.
    There is one map for each connected component that holds a part of `root_groups`, the largest part first.
    With `batch_key`, the map is always computed, from the aligned points. So it is if the input has more than
    `max_pcs` principal components, from the leading ones.
    """
    if use_rep is not None and (layer is not None or mask_var is not None):
        raise InputError("Pass either `use_rep`, or `layer` and `mask_var`, not both.")
    require_cells(adata.n_obs, 3, "A diffusion map")
    if use_rep is None and layer is None and mask_var is None:
        use_rep = next((name for name in ("X_diffmap", "X_pca") if find_embedding(adata, name)), None)
        if use_rep is not None:
            validate_embedding_source(adata)
    generator = np.random.default_rng(rng)
    is_stored = use_rep in _DIFFMAP_KEYS or is_scanpy_diffmap(adata, use_rep)
    if is_stored:
        points = _read_neighbor_points(adata, workers, generator)
        source = "X_diffmap" if use_rep in _DIFFMAP_KEYS else str(use_rep)
    else:
        points = _read_points(adata, use_rep, layer, mask_var, workers, generator)
        source = points.description

    if max_pcs and points.description in _PCA_KEYS and points.values.shape[1] > max_pcs:
        description = f"the first {max_pcs} columns of {points.description}"
        points = replace(points, values=points.values[:, :max_pcs], description=description)
        source = description
        is_stored = False
    if batch_key is not None:
        if not len(points.cells):
            raise InputError("`batch_key` cannot align a diffusion map. Name an embedding such as X_pca in `use_rep`.")
        aligned = align_batches(points.values, read_batches(adata, batch_key, points.cells)[0], workers)
        points = replace(points, values=aligned)
        source = f"{points.description}, aligned"
        is_stored = False

    def map_component(rows: Ints) -> DiffusionMap:
        if is_stored:
            result = _read_scanpy_diffmap(adata, source, rows)
            if np.isin(result.cells, points.cells).all():
                return replace(result, expression=points.values[np.searchsorted(points.cells, result.cells)])
            return result
        if not len(indices := np.flatnonzero(np.isin(points.cells, rows))):
            raise InputError("The cells of `root` have no counts. Choose another root.")
        result = compute_diffusion_map(points.values, n_components, indices, workers, generator)
        return replace(result, cells=points.cells[result.cells], features=points.features)

    maps = [map_component(root_groups[0])]
    if not len(maps[0].eigenvalues):
        raise InputError(
            f"There is no trajectory in {source}: the {len(maps[0].cells):,} cells connected to the root are too few "
            "or identical. Choose another root, or other features."
        )
    is_covered = np.isin(np.arange(adata.n_obs), maps[0].cells)
    if not is_stored:
        is_covered |= ~np.isin(np.arange(adata.n_obs), points.cells)
    for group in root_groups:
        while (~is_covered[group]).mean() > _MAX_UNMAPPED_ROOT_FRACTION:
            part = map_component(group[~is_covered[group]])
            if not len(part.eigenvalues) or is_covered[part.cells].any():
                break
            maps.append(part)
            is_covered[part.cells] = True
    return maps, source


def _read_points(
    adata: AnnData,
    use_rep: str | None,
    layer: str | None,
    mask_var: MaskVar,
    workers: Workers,
    rng: np.random.Generator,
) -> _Points:
    """Read an embedding, or else reduce the features. Values that no argument names are validated."""
    if use_rep not in (None, "X"):
        return _Points(read_embedding(adata, str(use_rep)), np.arange(adata.n_obs), np.empty(0, int), str(use_rep))
    mask = read_var_mask(adata, mask_var)
    values = read_expression(adata, layer, mask, workers, validate=use_rep is None and layer is None)
    points, features = _reduce_dimensions(values, workers, rng)
    return _Points(points, values.cells, features, values.description)


def _read_neighbor_points(adata: AnnData, workers: Workers, rng: np.random.Generator) -> _Points:
    """Read the representation that `sc.pp.neighbors` used, or else `X_pca` or `X`. Without them, it has no cells."""
    names = adata.uns.get("neighbors", {}).get("params", {}).get("use_rep"), "X_pca"
    use_rep = next((name for name in names if isinstance(name, str) and find_embedding(adata, name)), "X")
    if use_rep == "X" and (adata.X is None or not adata.n_vars):
        return _Points(np.empty((0, 0)), np.empty(0, int), np.empty(0, int), "")
    return _read_points(adata, use_rep, None, None, workers, rng)


def find_connected_indices(cells: Ints, rows: Ints, argument: str) -> Ints:
    """Return the indices into `cells`, the rows of a diffusion map, of those that are in `rows`."""
    if not len(indices := np.flatnonzero(np.isin(cells, rows))):
        raise InputError(f"None of the cells of `{argument}` is connected to the trajectory. Choose others.")
    return indices


def warn_disconnected_cells(n_connected: int, n_cells: int) -> None:
    """Warn if the diffusion map excludes cells."""
    if n_disconnected := n_cells - n_connected:
        warn(
            f"{n_disconnected:,} of {n_cells:,} cells are not connected to the root; they get missing values.",
            ExcludedDataWarning,
        )


def validate_components(components: Sequence[int] | Ints, n_available: int) -> Ints:
    """Return the distinct numbers in `components`, which must be from 1 to `n_available`."""
    numbers = np.asarray(components)
    if numbers.ndim != 1 or numbers.dtype.kind not in "iu" or not len(numbers) or numbers.min() < 1:
        raise InputError(f"`components` must list numbers from 1, such as [1, 2, 3], not {components!r}.")
    if numbers.max() > n_available:
        raise InputError(f"`components` includes {numbers.max()}, but there are at most {n_available} components.")
    return np.unique(numbers)


def is_scanpy_diffmap(adata: AnnData, name: str | None) -> bool:
    """Return whether `name` refers to a diffusion map with matching eigenvalues, as `sc.tl.diffmap` writes it."""
    key = None if name is None else find_embedding(adata, name)
    return key is not None and _get_eigenvalues(adata, key).shape == adata.obsm[key].shape[-1:]


def _get_eigenvalues(adata: AnnData, key: str) -> Floats:
    """Return the eigenvalues of `obsm[key]`. scanpy stores them in `uns[key]`, except for its original key."""
    entry = adata.uns.get(key)
    nested = entry.get("evals", ()) if isinstance(entry, Mapping) else ()
    return np.asarray(adata.uns.get("diffmap_evals", ()) if key == "X_diffmap" else nested, float)


def _read_scanpy_diffmap(adata: AnnData, name: str, root_rows: Ints) -> DiffusionMap:
    """Convert scanpy's eigenvectors, which are those of the transition matrix times the trivial first one."""
    vectors = read_embedding(adata, name)
    key = find_embedding(adata, name) or name
    if (eigenvalues := _get_eigenvalues(adata, key)).shape != vectors.shape[1:]:
        raise InputError(
            f"adata.obsm[{key!r}] has no matching eigenvalues in adata.uns. Run sc.tl.diffmap again, "
            "or name another input with `use_rep=`."
        )
    # Each connected component of the graph has an eigenvalue of 1, and its own direction among those eigenvectors.
    is_trivial = eigenvalues >= min(1 - 1e-6, eigenvalues[0])
    norm = np.linalg.norm(vectors[:, is_trivial], axis=1)
    direction = vectors[:, is_trivial] / np.maximum(norm, 1e-300)[:, None]
    representative = root_rows[np.argmax(direction[root_rows] @ direction[root_rows].sum(axis=0))]
    cells = np.flatnonzero(direction @ direction[representative] > 0.5)
    is_supported = ~is_trivial & ((vectors[cells] ** 2).sum(axis=0) > (vectors**2).sum(axis=0) / 2)
    return standardize_components(cells, vectors[cells][:, is_supported] / norm[cells, None], eigenvalues[is_supported])


def read_expression(
    adata: AnnData, layer: str | None, mask: Bools, workers: Workers, *, validate: bool = False
) -> Expression:
    """Return a reader of the features in `mask`. Gene counts are log-normalized; other values are unchanged.

    With `validate`, values that need a transformation first, such as raw intensities, raise an error.
    """
    stored = get_matrix(adata, layer)
    name = format_slot_name(layer)
    counts = find_counts(adata, layer, workers) if adata.n_vars > MAX_MARKER_COUNT else None
    if counts and counts.log_factor is None and counts.slot in (name, format_slot_name("counts")):
        counts = counts.as_stored().apply_var_mask(mask)
        values = sparse.diags_array(compute_scale_factors(counts.library_size)) @ counts.read_all(workers)
        values.data = np.log1p(values.data)
        description = f"log-normalised {counts.description}"  # stored in `params["source"]`
        return Expression(lambda rows: read_rows(values, rows), counts.cells, counts.var_index, description)
    columns = np.flatnonzero(mask & is_expression(cast(pd.DataFrame, adata.var)) if mask.all() else mask)
    if validate:
        validate_values(adata, layer, columns)
    stored = to_row_major(stored)

    def read_block(rows: slice) -> Any:
        block = read_rows(stored, rows)
        if not isinstance(block, np.ndarray) and np.isfinite(block.data).all():
            return sparse.csr_array(block if len(columns) == adata.n_vars else block[:, columns], dtype=float)
        return require_finite(read_dense(block, name, columns), f"adata.{name}")

    return Expression(read_block, np.arange(adata.n_obs), columns, name)


def _reduce_dimensions(values: Expression, workers: Workers, rng: np.random.Generator) -> tuple[Floats, Ints]:
    """Return the points (n_cells, n_dims), and the indices of the features that contribute to them.

    More than `MAX_MARKER_COUNT` features are reduced by PCA of the most variable ones, fitted to a sample of cells.
    """
    read_block = values.read_block
    blocks = values.blocks
    n_cells = len(values.cells)
    if len(values.features) <= MAX_MARKER_COUNT:
        points = read_dense(read_block(slice(None)), values.description)
        return points, values.features[np.ptp(points, axis=0) > 0]

    def sum_moments(rows: slice) -> Floats:
        block = read_block(rows)
        return np.array([block.sum(0), (block**2).sum(0)])

    sums = sum(workers.map(sum_moments, blocks, "Choosing genes"))
    mean, mean_square = np.asarray(sums) / n_cells
    genes = np.sort(np.argsort(mean**2 - mean_square, kind="stable")[:_N_VARIABLE_GENES])
    is_sampled = rng.permutation(n_cells) < _MAX_PCA_CELLS
    parts = workers.map(lambda rows: read_dense(read_block(rows)[is_sampled[rows]], values.description, genes), blocks)
    sample = np.vstack(list(parts)) - mean[genes]
    axes = compute_principal_axes(sample, _N_PRINCIPAL_COMPONENTS, seed=int(rng.integers(2**31)))[0].T
    points = np.vstack(
        list(workers.map(lambda rows: read_block(rows)[:, genes] @ axes, blocks, "Principal components"))
    )
    return points, values.features[genes[np.ptp(sample, axis=0) > 0]]

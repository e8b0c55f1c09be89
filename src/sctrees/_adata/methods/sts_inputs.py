"""Read the coordinates that STS is fitted to, and what is known about the cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.annotations import BatchKey, read_batches
from sctrees._adata.inputs.diffusion import N_COMPONENTS, get_diffusion_maps, is_scanpy_diffmap
from sctrees._adata.inputs.matrices import find_embedding, read_embedding
from sctrees._adata.inputs.selection import Cells, find_cells
from sctrees._adata.inputs.validation import format_names, get_obs_column, get_required
from sctrees._adata.inputs.values import validate_embedding_source
from sctrees._adata.methods.fates import read_named_cells
from sctrees._base.errors import InputError
from sctrees._base.memory import require_memory
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Floats, Ints
from sctrees._methods.diffusion.embedding import embed_cells
from sctrees._methods.diffusion.landmarks import DiffusionMap, compute_diffusion_map, merge_diffusion_maps
from sctrees._methods.sts.known_tips import expand_tips
from sctrees._methods.sts.placement import Constraints
from sctrees._numerics.alignment import align_batches

_MIN_CONNECTED_FRACTION = 0.9  # of a subsample: if its own map has fewer cells, that of all cells is used


@dataclass(frozen=True)
class CellCoordinates:
    """The indices of the cells that have coordinates, and those coordinates."""

    cells: Ints
    points: Floats  # (n_cells, n_dims)
    source: str = ""
    noise: float = 0.0  # that denoising has removed
    diffusion: DiffusionMap | None = None  # that `points` come from

    @classmethod
    def from_diffusion_map(cls, diffusion: DiffusionMap, source: str = "") -> Self:
        """Embed the cells with all components of `diffusion`."""
        embedding = embed_cells(diffusion, np.arange(len(diffusion.eigenvalues)))
        return cls(diffusion.cells, embedding.points, source, embedding.noise, diffusion)

    def resample_cells(self, n_cells: int, workers: Workers, rng: np.random.Generator) -> Self:
        """Return the coordinates of a random subset, whose `cells` index `points`. A diffusion map is recomputed."""
        cells = np.sort(rng.choice(len(self.cells), n_cells, replace=False))
        if self.diffusion is not None and (expression := self.diffusion.expression) is not None:
            n_components = len(self.diffusion.eigenvalues)
            diffusion = compute_diffusion_map(expression[cells], n_components, np.arange(n_cells), workers, rng)
            if len(diffusion.cells) > _MIN_CONNECTED_FRACTION * n_cells and len(diffusion.eigenvalues):
                return self.from_diffusion_map(replace(diffusion, cells=cells[diffusion.cells]))
        return replace(self, cells=cells, points=self.points[cells])


def read_coordinates(
    adata: AnnData,
    use_rep: str | None,
    n_dims: int | None,
    batch_key: BatchKey,
    root_groups: list[Ints],
    workers: Workers,
    rng: np.random.Generator,
) -> CellCoordinates:
    """Return the coordinates that `use_rep` names, or those of a diffusion map."""
    if use_rep is None and find_embedding(adata, "X_diffmap"):
        validate_embedding_source(adata)
        use_rep = "X_diffmap"
    if use_rep is None or is_scanpy_diffmap(adata, use_rep):
        n_dims = n_dims or N_COMPONENTS
        maps, source = get_diffusion_maps(
            adata, workers, use_rep=use_rep, batch_key=batch_key, n_components=n_dims, root_groups=root_groups, rng=rng
        )
        source = source if use_rep and batch_key is None else f"the diffusion map of {source}"
        return CellCoordinates.from_diffusion_map(merge_diffusion_maps(maps, n_dims), source)
    points = read_embedding(adata, use_rep)[:, :n_dims]
    require_memory(4 * points.nbytes, f"Projecting `use_rep={use_rep!r}`", "Use an embedding, or `n_dims=`.")
    cells = np.arange(adata.n_obs)
    return CellCoordinates(cells, align_batches(points, read_batches(adata, batch_key, cells)[0], workers), use_rep)


def read_stored_coordinates(adata: AnnData, key: str) -> CellCoordinates:
    """Return the coordinates that the trees under `key` were fitted to."""
    points = np.asarray(get_required(adata.obsm, f"X_{key}_input", "key", "obsm"), float)
    cells = np.flatnonzero(np.isfinite(points).all(axis=1))
    return CellCoordinates(cells, points[cells])


def read_constraints(
    adata: AnnData, root: Cells | Sequence[Cells] | None, tips: Mapping[str, Cells] | None, time_key: str | None
) -> tuple[Constraints, list[str]]:
    """Return the constraints on all cells, and the names of the known tips."""
    time = np.full(adata.n_obs, np.nan) if time_key is None else _read_sampling_times(adata, time_key)
    if root is None and time_key is None:
        raise InputError('STS needs a `root`, such as {"cell_type": "HSC"}, or sampling times in `time_key`.')
    if root is None:
        root_groups: list[Ints] = [np.flatnonzero(time == np.nanmin(time))]
    else:
        is_list = isinstance(root, list | tuple) and any(map(pd.api.types.is_list_like, root))
        selections: Any = root if is_list else [root]
        root_groups = [find_cells(adata, cells, "root") for cells in selections]
    tip, names = read_named_cells(adata, {} if tips is None else tips, "tips")
    if (shared := tip[np.concatenate(root_groups)].max()) != NULL:
        raise InputError(f"`root` and the tip {names[shared]!r} have cells in common.")
    return Constraints(root_groups, tip, time), names


def select_constraints(constraints: Constraints, tip_names: list[str], space: CellCoordinates) -> Constraints:
    """Return the constraints on the cells of `space`, with small tips extended to their nearest cells."""
    selected = constraints.select_cells(space.cells)
    if len(selected.root_groups) < len(constraints.root_groups):
        raise InputError("None of the cells of a `root` is connected to the trajectory. Choose others.")
    if absent := [name for index, name in enumerate(tip_names) if index not in selected.tip]:
        raise InputError(f"`tips`: no cell of {format_names(absent)} is connected to the root. Leave it out.")
    return replace(selected, tip=expand_tips(space.points, selected.tip, np.concatenate(selected.root_groups)))


def _read_sampling_times(adata: AnnData, time_key: str) -> Floats:
    """Return the values of a numeric column, or the ranks of an ordered categorical one; NaN where missing."""
    column = get_obs_column(adata, time_key, "time_key")
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    if is_categorical and column.cat.ordered:
        column = column.cat.codes.where(column.notna())
    elif not pd.api.types.is_numeric_dtype(column.cat.categories if is_categorical else column):
        raise InputError(
            f"`time_key={time_key!r}` holds {format_names(column.dropna().unique())}, which have no order. Use "
            "numbers, or convert it with `pd.Categorical(column, [earliest, ..., latest], ordered=True)`."
        )
    time = column.to_numpy(float, na_value=np.nan)
    if len(np.unique(time[np.isfinite(time)])) < 2:
        raise InputError(f"`time_key={time_key!r}` must hold at least two different times.")
    return np.where(np.isfinite(time), time, np.nan)

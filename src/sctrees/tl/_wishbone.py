"""`tl.wishbone`."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.annotations import BatchKey, read_cell_values
from sctrees._adata.inputs.diffusion import (
    N_COMPONENTS,
    find_connected_indices,
    get_diffusion_maps,
    validate_components,
    warn_disconnected_cells,
)
from sctrees._adata.inputs.selection import Cells, MaskVar, find_cells
from sctrees._adata.inputs.validation import format_names, require_integer
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.storage.fingerprints import InputMatrix
from sctrees._adata.storage.results import expand_to_axis, store_result, validate_target
from sctrees._adata.trees.serialization import validate_not_tree_key
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import ExcludedDataWarning, InputError
from sctrees._base.log import logger, warn
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Bools, Floats, Ints, Seed
from sctrees._methods.diffusion.embedding import embed_cells
from sctrees._methods.wishbone.fit import Trajectory, Wishbone, is_delocalized
from sctrees._methods.wishbone.graph import choose_neighbor_count
from sctrees._numerics.medoid import find_central_point

_MAX_COMPONENTS = 100  # bounds the cost of the eigendecomposition
# Among few cells, the later principal components are noise, which short-circuits the kNN graph and gives false forks.
_SMALL_SAMPLE_CELLS = 400
_SMALL_SAMPLE_PCS = 20
_MIN_TRUNK_FRACTION = 0.06  # of the cells; a root inside a path has a trunk of its neighborhood only
_MIN_WAYPOINTS = 10  # locating a branch point needs several on each arm


@accept_series("batch_key")
@fill_shared_docs
def wishbone(
    adata: AnnData,
    root: Cells,
    *,
    use_rep: str | None = None,
    layer: str | None = None,
    mask_var: MaskVar = None,
    batch_key: BatchKey = None,
    components: Sequence[int] | None = None,
    branch: bool | Literal["auto"] = "auto",
    arms: Mapping[str, Cells] | None = None,
    n_neighbors: int | None = None,
    waypoints: int | Cells = 250,
    n_resamples: int = 0,
    key_added: str = "wishbone",
    n_jobs: int | None = None,
    rng: Seed = 0,
    copy: bool = False,
) -> AnnData | None:
    """Order cells along a trunk and, if there is a fork, two arms (Setty et al., 2016).

    Unless the arguments name the input, it is `obsm["X_diffmap"]`, or else a diffusion map of `obsm["X_pca"]`, or
    else of `X`. Up to 100 features are used as they are, so run :func:`sctrees.pp.arcsinh` on cytometry first. More
    are reduced to principal components, and counts among them are log-normalized. Below 400 cells, a map of more than
    20 principal components is recomputed from the first 20.

    Parameters
    ----------
    {adata}
    {root}
    use_rep
        An entry of `obsm`, or `"X"`, to compute the diffusion map from.
    layer
        A layer to compute it from.
    {mask_var}
    {batch_key}
    components
        The diffusion components to use, numbered from 1 as the columns of `X_diffmap` are. By default, the first 14.
        Each is weighted by the expression that it explains. One that is localized on a few outliers is excluded.
    branch
        Whether there is a fork. `"auto"` keeps one only if both arms are long and well separated.
    arms
        Names for one arm or both, each with its marker: cells, specified like `root`, or a feature that is higher
        there. For example `{"helper": "CD4", "cytotoxic": "CD8"}`. Two sets of cells also select the fork,
        if there are several. Without a fork, it is an error. By default the arm with more cells is `A`.
    n_neighbors
        The number of neighbors of each cell in the kNN graph. By default 15, and fewer below 600 cells.
    waypoints
        The number of cells to sample as waypoints; or the cells themselves, which are not refined.
    n_resamples
        The number of additional samples of waypoints to fit, to measure each cell's stability.
    {key_added}
    {n_jobs}
    {rng}
    {copy}

    Returns
    -------
    The copy, or None. Cells that are not connected to the root get missing values.

    `obs["wishbone_pseudotime"]`
        From 0 to 1.
    `obs["wishbone_branch"]`
        `trunk`, `A` or `B`. Without a fork, all cells are on the trunk.
    `obs["wishbone_score"]`
        The branch association score: near 0 on the trunk, rising to 1 along `A` and falling to -1 along `B`.
    `obs["wishbone_branch_agreement"]`, `obs["wishbone_pseudotime_sd"]`
        With `n_resamples`: the fraction of resamples that assign the cell the same branch, and the root mean square
        difference of its pseudotime.
    `obsm["X_wishbone"]`
        The diffusion components, used or not. The first column is component 1.
    `obsm["X_wishbone_input"]`
        The coordinates that were fitted.
    `var["wishbone_used"]`
        The features that the diffusion map was computed from; none if it came from `obsm`.
    `uns["wishbone"]`
        `branch_point` (NaN without a fork), the names of the `root` and the `waypoints`, the `components` used, all
        `eigenvalues`, the evidence for a fork (`shorter_arm`, `arm_gap`, `arm_mixing`), `resampled_branch_points`
        and `params`.

    Notes
    -----
    Of more than 100 features, the 2,000 most variable are reduced to 15 principal components. With the same input and
    `rng`, diffusion components 1 to 14 keep their numbers. The first name in `arms` gets the positive scores.

    `branch="auto"` keeps a fork if `shorter_arm` is at least 0.1 in pseudotime and 3.5 standard deviations of the
    noise, with most of its outer half outside `root`; and if `arm_gap`, the distance between the arms' outer halves in
    spacings of waypoints, is at least 2.5, plus 1 for each percent of `arm_mixing`, the neighbors of the shorter arm's
    outer half that are on the other arm. These thresholds were set on simulations and public data.

    The departures from the paper, with its equations' numbers:

    - **Diffusion map.** The walk passes through at most 6,000 landmarks, so its time is linear in the cells. Components
      are replaced by the expression that they predict, since diffusion distances shrink a late fork and have no unit of
      noise.
    - **Paths (1)** are chosen by a cost that is high where cells are sparse, so that doublets are no short circuit.
    - **Start.** Time starts at the last of the cells behind the root if they are at most 5% of all, or, for one root
      cell, within 30% of the longest path. They would otherwise fold over later cells.
    - **Waypoints** come from equal stretches of pseudotime, so that rare stages get some.
    - **Weights (3, 4)** sum to 1 for each cell, and their width is 0.06 of the spread of the distances; the printed one
      depends on units.
    - **Disagreement (5 to 7)** uses the eigenvector of the most negative eigenvalue, which puts the arms on opposite
      sides. Pairs of equal time count most, and the cells of `root` are left out, since cycling progenitors are no arm.
    - **Muting (11)** is `exp(-20 abs(score))`; as printed, it mutes almost nothing.
    - **Scale.** A step between successive cells counts as its square root, or outliers would take most of the axis. The
      shorter arm is stretched by up to a quarter to match the longer.

    Examples
    --------
    >>> import sctrees as sct
    >>> adata = sct.datasets.bifurcation()
    >>> sct.tl.wishbone(adata, {"early": True})
    """
    validate_target(adata, key_added, copy=copy)
    validate_not_tree_key(adata, key_added)
    if not isinstance(branch, bool | np.bool_) and branch != "auto":
        raise InputError(f'`branch` must be True, False or "auto", not {branch!r}.')
    forked = None if branch == "auto" else bool(branch)
    n_neighbors = choose_neighbor_count(adata.n_obs) if n_neighbors is None else n_neighbors
    require_integer(n_neighbors, "n_neighbors", 2)
    require_integer(n_resamples, "n_resamples", 0)
    root_rows = find_cells(adata, root, "root")
    arm_markers = _read_arm_markers(adata, arms, layer)
    if arm_markers and forked is False:
        raise InputError("`arms` names the arms of a fork, but `branch=False` fits one path. Pass only one of them.")
    waypoint_rows, n_waypoints = _parse_waypoints(adata, waypoints)
    requested = None if components is None else validate_components(components, _MAX_COMPONENTS)

    generator = np.random.default_rng(rng)
    with Workers(n_jobs) as workers:
        n_components = N_COMPONENTS if requested is None else max(N_COMPONENTS, int(requested.max()))
        is_small = adata.n_obs < _SMALL_SAMPLE_CELLS
        (diffusion, *_), source = get_diffusion_maps(
            adata,
            workers,
            n_components=n_components,
            max_pcs=_SMALL_SAMPLE_PCS if is_small and use_rep is None and components is None else None,
            root_groups=[root_rows],
            rng=generator,
            use_rep=use_rep,
            layer=layer,
            mask_var=mask_var,
            batch_key=batch_key,
        )
        cells = diffusion.cells
        eigenvalues = diffusion.eigenvalues
        used = _select_components(diffusion.components, eigenvalues, requested)
        embedding = embed_cells(diffusion, used - 1)
        root_group = find_connected_indices(cells, root_rows, "root")
        root_cell = find_central_point(root_group, embedding.points)
        model = Wishbone(embedding.points, embedding.noise, root_cell, root_group, n_neighbors, workers)
        waypoint_cells = (
            model.sample_waypoints(n_waypoints, generator)
            if waypoint_rows is None
            else find_connected_indices(cells, waypoint_rows, "waypoints")
        )
        markers = {name: marker[cells] for name, marker in arm_markers.items()}
        arm_cells = [np.flatnonzero(marker) for marker in markers.values() if marker.dtype == bool and marker.any()]
        result, labels = _name_arms(model.fit_trajectory(waypoint_cells, forked, arm_cells), markers)
        columns = {"pseudotime": result.time, "score": result.score}
        branch_points: Floats = np.empty(0)
        if n_resamples:
            samples = (model.sample_waypoints(n_waypoints, generator) for _ in range(n_resamples))
            columns["branch_agreement"], columns["pseudotime_sd"], branch_points = model.measure_stability(
                result, samples, forked, arm_cells
            )

    _log_result(result, forked, adata.n_obs, f"diffusion components {', '.join(map(str, used))} of {source}")
    if len(root_rows) == 1 and not arm_cells and (result.branch == 0).mean() < _MIN_TRUNK_FRACTION:
        warn(
            "The fork is at the `root` cell. If one arm holds progenitors, such as cycling ones, pass their whole "
            'population as `root`, as in {"cell_type": "HSC"}.'
        )
    obs = {f"{key_added}_{name}": expand_to_axis(values, cells, adata.n_obs) for name, values in columns.items()}
    codes = expand_to_axis(result.branch, cells, adata.n_obs, NULL)
    obs[f"{key_added}_branch"] = pd.Categorical.from_codes(codes, pd.Index(labels)).remove_unused_categories()
    names = adata.obs_names.to_numpy(object)[cells]
    params = {"source": source, "use_rep": use_rep, "layer": layer, "mask_var": mask_var, "components": components}
    params |= {"batch_key": batch_key}
    return store_result(
        adata,
        key_added,
        tool="wishbone",
        params=params | {"branch": branch, "n_neighbors": n_neighbors, "n_resamples": n_resamples, "rng": rng},
        uns={
            "branch_point": float(result.branch_point),
            "root": names[root_cell],
            "waypoints": names[result.waypoints],
            "components": used,
            "eigenvalues": eigenvalues,
            "shorter_arm": result.shorter_arm,
            "arm_gap": result.gap,
            "arm_mixing": result.mixing,
            "resampled_branch_points": branch_points,
        },
        obs=obs,
        obsm={
            f"X_{key_added}{suffix}": expand_to_axis(values, cells, adata.n_obs).astype(np.float32)
            for suffix, values in {"": diffusion.components, "_input": embedding.points}.items()
        },
        var={f"{key_added}_used": np.isin(np.arange(adata.n_vars), diffusion.features)},
        matrix=InputMatrix(layer),
        copy=copy,
    )


def _parse_waypoints(adata: AnnData, waypoints: Any) -> tuple[Ints | None, int]:
    """Return the rows of the waypoints, or None if they are to be sampled, and their number."""
    if isinstance(waypoints, int | float | np.number):
        require_integer(waypoints, "waypoints", _MIN_WAYPOINTS)
        return None, int(waypoints)
    rows = find_cells(adata, waypoints, "waypoints")
    return rows, len(rows)


def _select_components(components: Floats, eigenvalues: Floats, requested: Ints | None) -> Ints:
    """Return the numbers, from 1, of the `requested` or automatically selected components that are delocalized."""
    if requested is None:
        return np.flatnonzero(is_delocalized(components[:, :N_COMPONENTS])) + 1
    is_kept = is_delocalized(components[:, validate_components(requested, len(eigenvalues)) - 1])
    if not is_kept.all():
        warn(
            f"Component {format_names(requested[~is_kept])} is localized on a few outliers and is excluded.",
            ExcludedDataWarning,
        )
    return requested[is_kept]


def _read_arm_markers(adata: AnnData, arms: Mapping[str, Cells] | None, layer: str | None) -> dict[str, Floats | Bools]:
    """Return, for each name in `arms`, a mask of its cells or a value per cell that is higher on that arm."""
    if arms is None:
        return {}
    if (
        not isinstance(arms, Mapping)
        or len(arms) > 2
        or not all(isinstance(name, str) and name != "trunk" for name in arms)
    ):
        raise InputError(
            '`arms` must map one or two names, other than "trunk", to the cells or the feature that mark each arm, '
            'as in {"erythroid": "Gata1"}.'
        )

    def read_marker(selector: Cells) -> Floats | Bools:
        if isinstance(selector, str) and selector not in adata.obs_names:
            if not pd.api.types.is_numeric_dtype(values := read_cell_values(adata, selector, "arms", layer)):
                raise InputError(
                    f"`arms`: {selector!r} must be numeric. Name its cells, as in {{{selector!r}: 'label'}}."
                )
            return values.to_numpy(float, na_value=np.nan)
        return np.isin(np.arange(adata.n_obs), find_cells(adata, selector, "arms"))

    return {name: read_marker(selector) for name, selector in arms.items()}


def _name_arms(result: Trajectory, markers: dict[str, Floats | Bools]) -> tuple[Trajectory, list[str]]:
    """Return the trajectory with arm 1 as the arm of the first marker, and the branch labels."""
    if not markers:
        return result, ["trunk", "A", "B"]
    if not (result.branch == 2).any():
        raise InputError(
            f"`arms` names {format_names(markers)}, but the data show no clear fork: the shorter arm spans "
            f"{result.shorter_arm:.2f} of pseudotime, at a gap of {result.gap:.1f} waypoint spacings. Pass "
            "`branch=True` to fit the fork regardless, or leave out `arms` for one path."
        )
    # Late cells, which have the highest scores, discriminate the arms best.
    weights = [(result.branch == arm) * np.abs(result.score) for arm in (1, 2)]
    direction = [
        np.sign(np.average(values, weights=weights[0]) - np.average(values, weights=weights[1]))
        for values in markers.values()
    ]
    if not np.all(np.abs(direction) == 1) or sum(direction) in (2, -2):
        raise InputError(
            f"`arms` does not distinguish the arms: {format_names(markers)} must each mark a different arm. "
            "Run without `arms` and look at sctrees.pl.wishbone."
        )
    names = list(markers) if len(markers) == 2 else [*markers, "A" if "B" in markers else "B"]
    return result if direction[0] > 0 else result.swap_arms(), ["trunk", *names]


def _log_result(result: Trajectory, forked: bool | None, n_cells: int, source: str) -> None:
    outcome = "no fork" if np.isnan(result.branch_point) else f"a fork at pseudotime {result.branch_point:.2f}"
    logger.info("Wishbone used %s; %s", source, outcome)
    warn_disconnected_cells(len(result.time), n_cells)
    if forked and not result.has_clear_fork:
        warn('The data show no clear fork, so the arms may be spurious. `branch="auto"` gives one path.')

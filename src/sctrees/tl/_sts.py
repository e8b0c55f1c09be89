"""`tl.sts` and `tl.sts_resize`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import get_args

import numpy as np
from anndata import AnnData

from sctrees._adata.inputs.annotations import BatchKey, read_groups
from sctrees._adata.inputs.selection import Cells
from sctrees._adata.inputs.validation import require_cells, require_choice, require_integer
from sctrees._adata.methods.branch_names import find_label_column
from sctrees._adata.methods.fates import store_label_colors
from sctrees._adata.methods.sts import (
    build_sts_slots,
    deserialize_series,
    fit_resamples,
    log_label_order,
    name_nodes,
    read_sts_entry,
    warn_fit_problems,
)
from sctrees._adata.methods.sts_inputs import (
    CellCoordinates,
    read_constraints,
    read_coordinates,
    read_stored_coordinates,
    select_constraints,
)
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.storage.fingerprints import InputMatrix
from sctrees._adata.storage.results import store_result, validate_target
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.log import logger, warn
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Seed
from sctrees._methods.sts.fit import CriterionName, FitSeries, fit_series
from sctrees._methods.sts.placement import Constraints, Placement, place_cells
from sctrees._methods.sts.search import SearchSettings
from sctrees._methods.sts.support import measure_fork_support

_MAX_VERTICES = 100  # edge exchange stores a density for every pair of vertices
_SUPPORT_THRESHOLD = 0.7  # the conventional one for a bootstrap proportion


@accept_series("time_key", "label_key", "batch_key")
@fill_shared_docs
def sts(
    adata: AnnData,
    root: Cells | Sequence[Cells] | None = None,
    *,
    tips: Mapping[str, Cells] | None = None,
    time_key: str | None = None,
    label_key: str | bool = True,
    use_rep: str | None = None,
    n_dims: int | None = None,
    batch_key: BatchKey = None,
    curved: bool = False,
    criterion: CriterionName = "auto",
    n_vertices: int | None = None,
    max_vertices: int = 30,
    pool_size: int = 100,
    n_attempts: int = 100,
    n_resamples: int = 0,
    key_added: str = "sts",
    n_jobs: int | None = None,
    rng: Seed = 0,
    copy: bool = False,
) -> AnnData | None:
    """Fit a principal tree and order the cells along it (stochastic tree search; Genes 14:318, 2023).

    Parameters
    ----------
    {adata}
    root
        A cell's name, a boolean mask, or a mapping such as `{"cell_type": "HSC"}`; or a list of masks and mappings,
        for several roots. A group whose cells lie in distant parts of the tree gives several roots too. By default,
        the earliest cells of `time_key`.
    tips
        Known terminal populations, as `{"cell_type": ["Alpha", "Beta"]}`, or as cells by name, such as
        `{"alpha": mask, "beta": "AAACCTG-1"}`. Each gets a terminal branch of its own. Other tips may be found too.
    time_key
        A numeric or ordered categorical column of `obs` with the time at which each cell was sampled. A branch that
        leads back to early cells gets a root of its own; any other that runs against the times gives a warning.
    label_key
        A column of `obs` whose most frequent value in the last third of each branch names it. True takes the column
        of labels that `root` or `tips` use, if any. Otherwise the names are `tip 1`, `fork 1` and so on.
    use_rep
        An entry of `obsm`, or `"X"`. By default `X_diffmap`; without one, a diffusion map is computed from `X_pca`
        or `X`. Diffusion components are weighted by the expression that they explain.
    n_dims
        Use only the first dimensions; by default, 14 diffusion components or all of another `use_rep`.
    {batch_key}
    curved
        Let edges be cubic curves, under a lasso penalty.
    criterion
        The model selection criterion. `"bic"` assumes isotropic noise of one variance. `"robust"` ignores fine detail
        and penalizes length and acute angles. `"auto"` uses `"bic"` if its assumption holds, else `"robust"`.
        `"paper"` is the paper's penalized sum of squares.
    n_vertices
        Use the best tree of this size, regardless of its score.
    max_vertices
        The largest size to search, unless `n_vertices` is larger; at most 100.
    pool_size, n_attempts
        For each size, the number of candidate trees to keep, and the number to propose.
    n_resamples
        The number of further trees to fit, each to 80% of the cells, to measure the support of each fork.
    {key_added}
    {n_jobs}
    {rng}
    {copy}

    Returns
    -------
    The copy, or None. Cells that a diffusion map does not connect to the root get missing values.

    `obs["sts_pseudotime"]`
        The arc length from the root.
    `obs["sts_branch"]`
        The path between forks that the cell lies on, named for the fork or tip at its far end.
    `obs["sts_distance"]`, `obs["sts_root"]`
        The distance from the tree, and whether the cell is in `root`.
    `obs["sts_tip"]`
        With `tips`: the known tip that the cell is in.
    `obs["sts_node"]`, `obs["sts_offset"]`, `obs["sts_tree_id"]`
        Each cell's position on the tree, which :func:`sctrees.get.tree` reads.
    `obsm["X_sts_input"]`, `obsm["X_sts"]`
        The coordinates that were fitted, and their projections on the tree.
    `uns["sts"]`
        `newick`; the nodes' coordinates, `vertices`; the edges as polylines, `curves`; the selected size, `n_vertices`;
        the `criterion` used; for each size, a row of `scores` and its tree in `trees`; and `params`.
        With `n_resamples`, `support` has the fraction of the resamples in which each node's fork recurs.

    Notes
    -----
    **Input.** The tree is fitted to the regression, on the diffusion components, of the representation that the
    neighbors came from, so a short late fork keeps its size. Without any expression, each component is scaled by its
    eigenvalue to the power 15.

    **Roots.** Pseudotime starts where the central cell of `root` projects, or at a tip or fork within the noise of
    that; for one cell, at a tip behind it within 30% of the longest path. Between several roots, the tree is cut at the
    gap or fork nearest to halfway, or to the latest samples. Cells after a junction continue the longer lineage, and
    the stored tree joins the roots by branches of length 0. An edge across a gap takes, of the ways at most a tenth
    longer than the fitted one, that which reaches the cells beyond earliest. With `tips`, the tree is fitted to the
    other cells, and each population, extended to 3% of the cells, is attached at the nearest point. Edges without cells
    are pruned.

    **Size.** A radius is the cells' root mean squared distance from their center.

    - `"bic"` scores a density: a position on the tree, with learned weights, plus Student's t noise. A tree of k
      vertices also pays 2 log k!. It suits tubes of one width.
    - `"robust"` has noise of at least 0.13 radii and 1.2 times the expression's. It pays 0.02 nats a cell for each
      vertex, 0.05 for each radius of length, 0.25 for each radius of mean detour between cells, and up to 0.1 for each
      sharp turn. A fork must gain 0.12. It suits real cells, whose width varies.
    - `"auto"` is `"robust"` for diffusion maps. Otherwise it keeps BIC's tree if the residuals are isotropic, and
      either its last vertices gain enough or the cells pass a chi-squared test against it; else BIC has folded the tree
      to fill wide arms.

    The search stops two sizes past the best (three for `"robust"`, one for `"paper"`). A fork recurs in a resample,
    which has its own diffusion map, if the late cells of all its arms are in separate subtrees.

    **Departures from the paper.**

    - With projections fixed, vertices and curvatures solve one linear or lasso problem, with no line search.
    - Candidates are fitted to 192 weighted centroids, and only the best to the cells. Except under `"paper"`, nearby
      edges share a centroid, since nearest edges alone push parallel branches apart.
    - A pool takes the candidates in order of merit, without those like a better one. Edges are compared with their
      nearest match only.
    - A branch may also sprout from the middle of an edge. A new tip is drawn with weight r exp(r), for the relative
      squared residual r. Trees near the best size are shrunk, and their edges exchanged.
    - `curved` bends the trees of every size, so one curve can replace several edges. Except under `"paper"`, the lasso
      shrinks each curvature by one standard error.

    Examples
    --------
    >>> import sctrees as sct
    >>> adata = sct.datasets.embedded_tree()
    >>> sct.tl.sts(adata, {"early": True}, use_rep="X")
    """
    validate_target(adata, key_added, copy=copy)
    require_choice(criterion, "criterion", get_args(CriterionName.__value__))
    counts = {"n_dims": n_dims, "pool_size": pool_size, "n_attempts": n_attempts}
    sizes = {"n_vertices": n_vertices, "max_vertices": max_vertices}
    for name, value in (counts | sizes).items():
        if value is not None:
            require_integer(value, name, 2 if name in sizes else 1)
    if (max_size := max(max_vertices, n_vertices or 2)) > _MAX_VERTICES:
        raise InputError(f"`n_vertices` and `max_vertices` can be at most {_MAX_VERTICES}, not {max_size}.")
    require_integer(n_resamples, "n_resamples", 0)
    require_cells(adata.n_obs, 2, "STS")
    constraints, tip_names = read_constraints(adata, root, tips, time_key)
    label_column = find_label_column(adata, label_key, [tips, root])
    generator = np.random.default_rng(rng)
    settings = SearchSettings(bool(curved), n_vertices or 2, max_size, pool_size, n_attempts)
    with Workers(n_jobs) as workers:
        space = read_coordinates(adata, use_rep, n_dims, batch_key, constraints.root_groups, workers, generator)
        known = select_constraints(constraints, tip_names, space)
        # The noise of a diffusion map is never isotropic.
        resolved_criterion = "robust" if criterion == "auto" and space.diffusion is not None else criterion
        points = space.points[known.tip == NULL] if tip_names else space.points
        series = fit_series(points, space.noise, resolved_criterion, settings, workers, generator)
        size_index = int(series.scores.argmin()) if n_vertices is None else n_vertices - 2
        placement = _place_cells(adata, space, series, size_index, known, tip_names, label_column, workers)
        slots = build_sts_slots(adata, key_added, space, series, size_index, placement, constraints, tip_names)
        if n_resamples:
            resamples = fit_resamples(space, known, series.criterion, settings, n_resamples, workers, generator)
            support = measure_fork_support(placement.rooted, resamples)
            slots["uns"] |= {"support": support, "support_threshold": _SUPPORT_THRESHOLD}
    selected_size = size_index + 2
    logger.info("STS used %s; %d vertices, by the criterion %r", space.source, selected_size, series.criterion)
    if n_vertices is None and selected_size == max_vertices > 2:
        warn(f"The best tree is the largest that `max_vertices={max_vertices}` allows; a larger one may fit better.")
    params: dict[str, object] = {
        "source": space.source,
        "use_rep": use_rep,
        "curved": bool(curved),
        "criterion": criterion,
        "rng": rng,
    }
    params |= {"time_key": time_key, "label_key": label_column, "batch_key": batch_key, "n_resamples": n_resamples}
    result = store_result(
        adata, key_added, tool="sts", params=params | counts | sizes, matrix=InputMatrix(), copy=copy, **slots
    )
    store_label_colors(adata if result is None else result, key_added, label_column)
    return result


def _place_cells(
    adata: AnnData,
    space: CellCoordinates,
    series: FitSeries,
    size_index: int,
    known: Constraints,
    tip_names: list[str],
    label_column: str | None,
    workers: Workers,
) -> Placement:
    """Place the cells on one tree of `series`, name its branches, and report on the result."""
    placement = place_cells(series.skeletons[size_index], series.noises[size_index], space.points, known, workers)
    rooted = name_nodes(adata, placement.rooted, space.cells, label_column, known.tip, tip_names)
    placement = replace(placement, rooted=rooted)
    if len(rooted.roots) > 1:
        logger.info("The cells have %d roots; pseudotime starts at each of them", len(rooted.roots))
    if label_column is not None and not tip_names:
        log_label_order(adata, rooted, space.cells, label_column)
    warn_fit_problems(placement, known, size_index + 2, adata.n_obs)
    return placement


@fill_shared_docs
def sts_resize(
    adata: AnnData,
    n_vertices: int,
    *,
    root: Cells | Sequence[Cells] | None = None,
    key: str = "sts",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Move the cells to the stored tree of another size, without a new search.

    Parameters
    ----------
    {adata}
    n_vertices
        One of the sizes in `uns["sts"]["scores"]`, which :func:`sctrees.pl.sts_scores` shows.
    root
        As in :func:`sts`; by default, the cells of the stored root.
    {key}
    {n_jobs}
    {copy}

    Returns
    -------
    The copy, or None. It replaces the slots that :func:`sts` writes, names the branches anew, and removes
    the forks' support.

    Examples
    --------
    >>> adata = sct.datasets.embedded_tree()
    >>> sct.tl.sts(adata, {"early": True}, use_rep="X")
    >>> sct.tl.sts_resize(adata, 4)
    """
    validate_target(adata, key, copy=copy)
    entry = read_sts_entry(adata, key)
    series = deserialize_series(entry)
    require_integer(n_vertices, "n_vertices", 2)
    if n_vertices > (max_size := len(series.skeletons) + 1):
        raise InputError(
            f"The stored trees have 2 to {max_size} vertices. Run `sctrees.tl.sts` with `n_vertices={n_vertices}`."
        )
    stored_names = (entry["params"].get(name, "") for name in ("time_key", "label_key"))
    time_key, label_column = (name if name in adata.obs else None for name in stored_names)
    column = f"{key}_tip"
    tips = {name: {column: name} for name in read_groups(adata, column, "key")[1]} if column in adata.obs else None
    constraints, tip_names = read_constraints(adata, {f"{key}_root": True} if root is None else root, tips, time_key)
    space = read_stored_coordinates(adata, key)
    known = select_constraints(constraints, tip_names, space)
    with Workers(n_jobs) as workers:
        placement = _place_cells(adata, space, series, n_vertices - 2, known, tip_names, label_column, workers)
    slots = build_sts_slots(adata, key, space, series, n_vertices - 2, placement, constraints, tip_names)
    return store_result(adata, key, tool="sts", params=entry["params"], matrix=InputMatrix(), copy=copy, **slots)

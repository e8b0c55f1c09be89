"""`tl.align_replicates`."""

import numpy as np
from anndata import AnnData

from sctrees._adata.inputs.annotations import read_groups
from sctrees._adata.inputs.validation import format_names
from sctrees._adata.methods.trends import FeatureSource, Genes, read_trends
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.storage.fingerprints import InputMatrix
from sctrees._adata.storage.results import store_result, validate_target
from sctrees._adata.trees.serialization import validate_not_tree_key
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError, NotFoundError
from sctrees._base.log import warn
from sctrees._base.parallel import Workers
from sctrees._methods.trends.alignment import find_best_shift

_MIN_CORRELATION = 0.7  # mean correlation with the reference, below which the arms may be swapped


@accept_series("groupby", "pseudotime", "branch")
@fill_shared_docs
def align_replicates(
    adata: AnnData,
    groupby: str,
    pseudotime: str = "wishbone_pseudotime",
    branch: str | None = "auto",
    *,
    genes: Genes = None,
    reference: str | None = None,
    layer: str | None = None,
    key_added: str = "aligned",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Shift each replicate's pseudotime to where its trends correlate best with those of a reference.

    Fit each replicate on its own, give their arms the same names, and join them with `anndata.concat`.

    Parameters
    ----------
    {adata}
    groupby
        The column of `obs` that identifies the replicate.
    {trend_inputs}
    reference
        The replicate that is not shifted; by default the first.
    layer
        The layer to read. By default `raw` if there is one, and otherwise `X`.
    {key_added}
    {n_jobs}
    {copy}

    Returns
    -------
    The copy, or None.

    `obs["aligned_pseudotime"]`, `obs["aligned_branch"]`
        The shifted times, and the branches unchanged (if there are any).
    `uns["aligned"]`
        The `replicates`, the `shift` added to each, and the mean `correlation` of its trends with the reference's.

    Notes
    -----
    The shift maximizes the mean correlation of the 100 clearest trends, over the paths that both have. At least half of
    the shorter path must overlap. A correlation below 0.7 gives a warning.

    Examples
    --------
    >>> adata = sct.datasets.bifurcation()
    >>> adata.obs["replicate"] = ["a", "b"] * (adata.n_obs // 2)
    >>> sct.tl.align_replicates(adata, "replicate", "true_pseudotime")
    """
    validate_target(adata, key_added, copy=copy)
    validate_not_tree_key(adata, key_added)
    with Workers(n_jobs) as workers:
        if branch == "auto":  # not the paths of a stored result, which describe one replicate at most
            column = f"{pseudotime.removesuffix('_pseudotime')}_branch"
            branch = column if column in adata.obs else None
        trends = read_trends(
            adata, genes, pseudotime, branch, groupby=groupby, by_path=True, source=FeatureSource(layer)
        )
        names = list(trends.curves)
        if (reference := names[0] if reference is None else str(reference)) not in names:
            raise NotFoundError(f"`reference={reference!r}` is not one of the replicates: {format_names(names)}.")
        reference_paths = trends.curves[reference]

        def align_replicate(name: str) -> tuple[float, float]:
            if not (
                pairs := [
                    (reference_paths[arm], path) for arm, path in trends.curves[name].items() if arm in reference_paths
                ]
            ):
                raise InputError(
                    f"Replicate {name!r} has none of the arms of {reference!r} ({format_names(reference_paths)}). "
                    "Give them the same names, or pass `branch=None`."
                )
            return (0.0, 1.0) if name == reference else find_best_shift(pairs)

        shift, correlation = np.array(list(workers.map(align_replicate, names))).T
    if poorly_matched := [name for name, value in zip(names, correlation, strict=True) if value < _MIN_CORRELATION]:
        warn(
            f"The trends of {format_names(poorly_matched)} match those of {reference!r} poorly. "
            "Check that corresponding arms have the same names."
        )
    codes, labels = read_groups(adata, groupby, "groupby")
    shift_by_name = dict(zip(names, shift, strict=True))
    cell_shift = np.array([*(shift_by_name.get(label, np.nan) for label in labels), np.nan])[codes]
    obs = {f"{key_added}_pseudotime": trends.paths.time + cell_shift}
    if branch is not None:
        obs[f"{key_added}_branch"] = adata.obs[branch].array.copy()
    params = {"groupby": groupby, "pseudotime": pseudotime, "branch": branch, "reference": reference}
    return store_result(
        adata,
        key_added,
        tool="align_replicates",
        params=params | {"genes": genes, "layer": layer},
        uns={"replicates": np.array(names, object), "shift": shift, "correlation": correlation},
        obs=obs,
        matrix=InputMatrix(layer),
        copy=copy,
    )

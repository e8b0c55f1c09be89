"""`tl.test_trends`."""

# ruff: noqa: PT028  # the function is no test, despite its name

from dataclasses import replace

import numpy as np
from anndata import AnnData

from sctrees._adata.inputs.annotations import validate_single_run
from sctrees._adata.inputs.validation import require_cells, require_integer
from sctrees._adata.methods.trajectories import select_paths
from sctrees._adata.methods.trend_tests import build_test_entry, find_linearization, read_samples
from sctrees._adata.methods.trends import FeatureSource, Genes, find_path_cells, read_features
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.storage.fingerprints import InputMatrix
from sctrees._adata.storage.results import store_result, validate_input_matrix, validate_target
from sctrees._adata.trees.serialization import validate_not_tree_key
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.parallel import Workers
from sctrees._base.types import Seed
from sctrees._methods.trends.fit import fit_path
from sctrees._methods.trends.splines import DEFAULT_DF, MIN_DF


@accept_series("pseudotime", "branch", "condition", "sample_key")
@fill_shared_docs
def test_trends(
    adata: AnnData,
    genes: Genes = None,
    pseudotime: str | None = None,
    branch: str | None = "auto",
    *,
    key: str | None = None,
    condition: str | None = None,
    sample_key: str | None = None,
    df: int = DEFAULT_DF,
    n_modules: int | None = None,
    layer: str | None = None,
    key_added: str | None = None,
    n_jobs: int | None = None,
    rng: Seed = 0,
    copy: bool = False,
) -> AnnData | None:
    """Test which genes change along the path to each fate, fit their curves, and group those into modules.

    Parameters
    ----------
    {adata}
    {trend_inputs}
    key
        A result of STS, Wishbone or Bonsai. By default the one that `pseudotime` belongs to, or the only one stored.
    condition
        A column of `obs`. Also test whether the trends differ between its values, with samples as the replicates.
    sample_key
        The column of `obs` that identifies the sample. Changes along a path are then tested within samples.
    df
        The degrees of freedom of a curve. Raise it to resolve a short stage.
    n_modules
        The number of modules on each path. By default up to 12, as long as another raises the mean
        correlation of the curves with their module by 0.02.
    layer
        The layer to read. By default `raw` if there is one, and otherwise `X`.
    key_added
        The key in `uns`; by default `"<key>_trends"`, or `"trends"` for columns of `obs`.
    {n_jobs}
    {rng}
    {copy}

    Returns
    -------
    The copy, or None. :func:`sctrees.get.trend_tests` reads the result.

    `uns["<key>_trends"]`
        The `table`, the `time`, `mean` and standard `error` of the curves, and `params`.

    Notes
    -----
    The test is an F test of `df` cosines of the rank of pseudotime, corrected for skewness so that rarely detected
    genes hold its level, with Benjamini-Hochberg adjustment within each path. Log-normalized counts are tested without
    the logarithm, whose mean would follow the sequencing depth. Curves are cubic regression splines, with pointwise
    bands from heteroscedasticity-consistent errors, and modules are k-means clusters of their shapes.

    For `condition`, each sample is reduced to its mean difference from the pooled curve, in each quarter of the path
    and over all of it, so more cells at one stage are no difference in trend. The five moderated F tests (Smyth, 2004)
    are combined by Simes' rule.

    Examples
    --------
    >>> adata = sct.datasets.bifurcation()
    >>> sct.tl.wishbone(adata, {"early": True})
    >>> sct.tl.test_trends(adata)
    >>> changing = sct.get.trend_tests(adata, "A").query("p_adjusted < 0.05")
    """
    validate_target(adata, "trends" if key_added is None else key_added, copy=copy)
    require_cells(adata.n_obs, 2, "`tl.test_trends`")
    require_integer(df, "df", MIN_DF)
    if n_modules is not None:
        require_integer(n_modules, "n_modules")
    samples = read_samples(adata, sample_key, condition)
    paths = select_paths(adata, key, pseudotime, branch)
    validate_single_run(adata, paths.pseudotime)
    validate_input_matrix(adata, paths.pseudotime, layer)
    key_added = key_added or ("trends" if paths.key is None else f"{paths.key}_trends")
    validate_not_tree_key(adata, key_added)
    if key_added in (paths.key, f"{paths.key}_fates"):
        raise InputError(f"`key_added={key_added!r}` would replace the trajectory. Choose another name.")
    cells = find_path_cells(paths, np.zeros(adata.n_obs, np.int64) if samples is None else samples.sample)
    samples = samples and replace(samples, sample=samples.sample[cells])
    features = read_features(adata, genes, cells, FeatureSource(layer))
    values = features.values if isinstance(features.values, np.ndarray) else features.values.tocsc()
    with Workers(n_jobs) as workers:
        linearize = find_linearization(adata, features, workers)
        fits = {
            paths.names[end]: fit_path(
                values, linearize, paths.time[cells], paths.compute_weights(end)[cells], samples, df, workers
            )
            for end in paths.find_last_branches(cells)
        }
        entry = build_test_entry(fits, features.names, n_modules, int(np.random.default_rng(rng).integers(2**32)))
    params = {"key": paths.key, "pseudotime": paths.pseudotime, "branch": paths.column, "layer": layer, "rng": rng}
    params |= {"condition": condition, "sample_key": sample_key, "df": df, "n_modules": n_modules}
    return store_result(
        adata, key_added, tool="test_trends", params=params, uns=entry, matrix=InputMatrix(layer), copy=copy
    )


test_trends.__test__ = False  # type: ignore[attr-defined]  # so that pytest does not collect it from a user's imports

"""`tl.distortion`."""

from collections.abc import Callable, Sequence

import numpy as np
from anndata import AnnData

from sctrees._adata.inputs.matrices import read_embedding
from sctrees._adata.inputs.validation import require_cells, require_integer
from sctrees._adata.methods.bonsai.factors import read_count_factors
from sctrees._adata.methods.bonsai.sources import InputOptions
from sctrees._adata.methods.bonsai.tree_features import build_tree_scaling, compute_tree_features
from sctrees._adata.methods.sts import read_stored_coordinates
from sctrees._adata.storage.results import expand_to_axis, read_entry, store_result, validate_target
from sctrees._adata.trees.serialization import list_tree_keys, read_tree, validate_not_tree_key
from sctrees._base.docs import fill_shared_docs
from sctrees._base.memory import require_memory
from sctrees._base.parallel import Workers
from sctrees._base.types import Floats, Ints, Seed
from sctrees._methods.bonsai.model.combined import combine_features
from sctrees._methods.bonsai.model.measurements import Measurements
from sctrees._methods.distortion import DistanceFunction, build_euclidean_distance, correlate_distances
from sctrees._tree.distances import TargetDistances

_MIN_REFERENCES = 4  # leaves three distances per cell; two would always be perfectly correlated


@fill_shared_docs
def distortion(
    adata: AnnData,
    embeddings: str | Sequence[str] | None = None,
    *,
    key: str = "bonsai",
    use_rep: str | None = None,
    n_references: int = 500,
    key_added: str | None = None,
    n_jobs: int | None = None,
    rng: Seed = 0,
    copy: bool = False,
) -> AnnData | None:
    """Correlate each cell's distances along the tree, and in embeddings, with those in the data.

    A correlation of 1 means no distortion. Path lengths stand for squared distances, so their square roots are
    compared; those of an STS tree are taken as they are. Plot the result with :func:`sctrees.pl.distortion`.

    Parameters
    ----------
    {adata}
    embeddings
        Entries of `obsm` to evaluate besides the tree. By default, all with two columns whose names start with `X_`.
    {key}
    use_rep
        An entry of `obsm`, or `"X"`, whose Euclidean distances count as the data's. By default, they come from
        what the tree was built from; for counts, from Sanity's estimates of the genes used, scaled as in Bonsai.
    n_references
        Distances are measured to this many cells, drawn at random.
    key_added
        The name of the result; by default `"<key>_distortion"`.
    {n_jobs}
    {rng}
    {copy}

    Returns
    -------
    The copy, or None.

    `obs["bonsai_distortion_r"]`, `obs["bonsai_distortion_r_umap"]` and so on
        Pearson's correlation, for the tree and for each embedding.
    `uns["bonsai_distortion"]`
        The `names` of the tree and the embeddings, their `columns` in `obs`, their `median` correlations, and `params`.

    Examples
    --------
    >>> adata = sct.datasets.counts_on_tree(100)
    >>> sct.tl.bonsai(adata)
    >>> sct.tl.distortion(adata)
    >>> correlation = adata.obs["bonsai_distortion_r"].median()
    """
    key_added = f"{key}_distortion" if key_added is None else key_added
    validate_target(adata, key_added, copy=copy)
    validate_not_tree_key(adata, key_added)
    require_integer(n_references, "n_references", _MIN_REFERENCES)
    tree = read_tree(adata, key)
    names = (
        _list_2d_embeddings(adata) if embeddings is None else list(dict.fromkeys(np.atleast_1d(embeddings).tolist()))
    )
    coordinates = [read_embedding(adata, name, "embeddings") for name in names]
    is_principal_tree = read_entry(adata, key)["cells_on"] == "branches"
    with Workers(n_jobs) as workers:
        measured_rows, get_points = _read_data_points(adata, key, use_rep, is_principal_tree, workers)
        leaves = tree.leaves[np.isin(tree.row[tree.leaves], measured_rows)]
        require_cells(len(leaves), _MIN_REFERENCES, "The check of distortion")
        rows = tree.row[leaves]
        n_references = min(n_references, len(leaves))
        require_memory(16.0 * n_references**2, "The check of distortion", "Lower `n_references`.")
        references = np.sort(np.random.default_rng(rng).choice(len(leaves), n_references, replace=False))
        compute_path_lengths = TargetDistances(tree, leaves[references])
        exponent = 1 if is_principal_tree else 0.5
        representations: list[DistanceFunction] = [lambda cells: compute_path_lengths(leaves[cells]) ** exponent]
        representations += [build_euclidean_distance(points[rows].__getitem__, references) for points in coordinates]
        data_index = np.searchsorted(measured_rows, rows)
        data = build_euclidean_distance(lambda cells: get_points(data_index[cells]), references)
        r = correlate_distances(data, representations, len(leaves), references, workers)

    columns = [f"{key_added}_r", *(f"{key_added}_r_{name.removeprefix('X_').replace('/', '|')}" for name in names)]
    uns = {"names": np.array([key, *names], object), "columns": np.array(columns, object), "median": np.median(r, 1)}
    obs = {column: expand_to_axis(values, rows, adata.n_obs) for column, values in zip(columns, r, strict=True)}
    params = {"key": key, "use_rep": use_rep, "n_references": n_references, "rng": rng}
    return store_result(adata, key_added, tool="distortion", params=params, uns=uns, obs=obs, copy=copy)


def _list_2d_embeddings(adata: AnnData) -> list[str]:
    """List the embeddings with two columns, except the layouts of trees, whose Euclidean distances are meaningless."""
    layouts = {f"X_{key}{suffix}" for key in list_tree_keys(adata) for suffix in ("", "_input", "_factors")}
    names = (name for name, points in adata.obsm.items() if points.shape[1:] == (2,))
    return [name for name in names if name.startswith("X_") and name not in layouts]


def _read_data_points(
    adata: AnnData, key: str, use_rep: str | None, is_principal_tree: bool, workers: Workers
) -> tuple[Ints, Callable[[Ints], Floats]]:
    """Return the rows that have data, and a function from indices into those rows to their points."""
    if use_rep is not None:
        return np.arange(adata.n_obs), read_embedding(adata, use_rep).__getitem__
    if is_principal_tree:
        space = read_stored_coordinates(adata, key)
        return space.cells, space.points.__getitem__
    features = compute_tree_features(adata, key, InputOptions(), workers)
    scaling = build_tree_scaling(adata, key, features)
    cells: Measurements = features.measurements
    if factors := read_count_factors(adata, key, features.cells):
        cells, scaling = combine_features(cells, scaling, factors.scores, read_entry(adata, key)["factor_weight"])
    return features.cells, lambda rows: scaling.compute_posterior_means(
        scaling.compute_leaf_messages(cells.take_cells(rows), Workers(1))
    )

"""`tl.fate_probabilities`."""

from anndata import AnnData

from sctrees._adata.inputs.annotations import validate_single_run
from sctrees._adata.inputs.validation import require_integer
from sctrees._adata.methods.fates import Fates, build_fate_slots, fit_fates, store_fate_colors
from sctrees._adata.methods.trajectories import read_fitted_paths, resolve_key
from sctrees._adata.storage.results import read_entry, store_result, validate_target
from sctrees._adata.trees.serialization import validate_not_tree_key
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.parallel import Workers


@fill_shared_docs
def fate_probabilities(
    adata: AnnData,
    fates: Fates = None,
    *,
    key: str | None = None,
    use_rep: str | None = None,
    n_neighbors: int = 15,
    key_added: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Estimate each cell's probability of each fate, by a random walk that drifts forward in pseudotime.

    Afterwards, calls with this `key` follow the paths to these fates, and trends weight the cells by the result.

    Parameters
    ----------
    {adata}
    fates
        The terminal cells: labels, as in `{"cell_type": ["Alpha", "Beta"]}`; cells by the name of their fate, as in
        `{"erythroid": mask, "myeloid": "cell 17"}`; or a column of `obs` that is missing for all other cells.
        Branches and forks then come from the probabilities. By default, the last third of each terminal branch.
    key
        A result of STS, Wishbone or Bonsai; by default, the only one stored.
    use_rep
        The entry of `obsm` in which to find neighbors; by default, the space that the trajectory was fitted in.
    n_neighbors
        The number of neighbors to which the walk can step. A fate of fewer cells is extended by the nearest ones.
    key_added
        The key in `uns` and `obsm`, and the prefix in `obs`; by default `"<key>_fates"`. Any other is a trajectory of
        its own: pass it as `key` to use it.
    {n_jobs}
    {copy}

    Returns
    -------
    The copy, or None. Cells without a pseudotime get missing values.

    `obsm["<key>_fates"]`
        A table of cells by fates, whose rows sum to 1. A `/` in a name is written as `|`, so that it can be saved.
    `obs["<key>_fates_entropy"]`
        The entropy of each row, in nats: 0 for a committed cell.
    `obs["<key>_fates_branch"]`, `obs["<key>_fates_pseudotime"]`
        Each cell's position on the paths. The branch is missing for a cell that leads to none of the named `fates`.
    `uns["<key>_fates"]`
        The names of the `branches`, the `parent` of each, and `params`.

    Notes
    -----
    The walk is solved on about 1,200 waypoints, without randomness, and rescaled by Bayes' rule so that the
    probabilities at the root are the fates' fractions of the cells. With named `fates`, a fate is closed to a cell once
    its odds have fallen to a third of those at the root. A cell is on no path if it is later than all terminal cells of
    its fate, or still undecided after a quarter of the cells beyond its fork.

    Examples
    --------
    >>> adata = sct.datasets.bifurcation()
    >>> sct.tl.wishbone(adata, {"early": True})
    >>> sct.tl.fate_probabilities(adata)
    >>> list(adata.obsm["wishbone_fates"])
    ['A', 'B']
    """
    validate_target(adata, "fates" if key_added is None else key_added, copy=copy)
    key = resolve_key(adata, key)
    validate_single_run(adata, f"{key}_pseudotime")
    key_added = key_added or f"{key}_fates"
    validate_not_tree_key(adata, key_added)
    if key_added == key or read_entry(adata, key)["tool"] == "fate_probabilities":
        raise InputError(f"`key={key!r}` must be a result of STS, Wishbone or Bonsai, and differ from `key_added`.")
    require_integer(n_neighbors, "n_neighbors", 2)
    with Workers(n_jobs) as workers:
        paths, probabilities = fit_fates(adata, read_fitted_paths(adata, key), fates, use_rep, n_neighbors, workers)
    params = {"key": key, "use_rep": use_rep, "n_neighbors": n_neighbors, "has_named_fates": fates is not None}
    slots = build_fate_slots(key_added, paths, probabilities)
    result = store_result(adata, key_added, tool="fate_probabilities", params=params, copy=copy, **slots)
    store_fate_colors(adata if result is None else result, key_added, fates, paths)
    return result

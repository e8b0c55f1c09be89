"""`tl.markers`."""

from typing import Any

import numpy as np
from anndata import AnnData

from sctrees._adata.inputs.annotations import read_groups, validate_single_run
from sctrees._adata.inputs.selection import MaskVar, is_obs_column, list_selection_columns, read_var_mask
from sctrees._adata.inputs.validation import get_obs_column
from sctrees._adata.methods.bonsai.marker_table import compute_marker_table
from sctrees._adata.methods.bonsai.sources import InputOptions
from sctrees._adata.methods.markers import build_marker_entry
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.storage.fingerprints import InputMatrix
from sctrees._adata.storage.results import store_result, validate_input_matrix, validate_target
from sctrees._adata.trees.clades import Clade, find_group
from sctrees._adata.trees.serialization import read_tree, validate_not_tree_key
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Ints
from sctrees._tree.tree import Tree


@accept_series("batch_key")
@fill_shared_docs
def markers(
    adata: AnnData,
    groups: Clade,
    reference: Clade | None = None,
    *,
    key: str = "bonsai",
    mask_var: MaskVar = None,
    layer: str | None = None,
    error_layer: str | None = None,
    batch_key: str | None = None,
    key_added: str = "markers",
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Rank the genes that distinguish clades or groups of cells.

    A gene ranks by its log fold change times how well it separates the two sides, so a marker needs both. These are
    taken from the counts, whatever the tree was built from, and are not corrected for batches. scanpy's plots read the
    result too, as in `sc.pl.rank_genes_groups_dotplot(adata, key="markers")`.

    Parameters
    ----------
    {adata}
    groups
        A column of `obs`, for the markers of each of its categories. Or one group: a node's number or label for its
        clade, or exactly the cells given by names, a mask, or a mapping such as `{"cell_type": "B"}`.
    reference
        What to compare with: a category of that column, or a group as above. By default, all other cells,
        those without a category included.
    {key}
    {mask_var}
        By default all are used, including antibodies and the genes in `raw`.
    layer, error_layer
        What to read, as in :func:`sctrees.tl.bonsai`. By default the counts, or else the values behind the tree.
    batch_key
        A column of `obs`. Compare cells only within each of its batches, and average the comparisons. By default,
        all cells are pooled, even if the tree has a `batch_key`.
    {key_added}
    {n_jobs}
    {copy}

    Returns
    -------
    The copy, or None.

    `uns["markers"]`
        The `table` that :func:`sctrees.get.markers` returns and :func:`sctrees.pl.markers` draws, `params`, and the
        arrays that `scanpy.tl.rank_genes_groups` stores.

    Notes
    -----
    For the fold change, half a count is added to the smaller side's total, and the same fraction to the other.
    Antibodies are compared as `log1p` of their raw counts. For an imported tree, the input is what :func:`bonsai` would
    read.

    Examples
    --------
    >>> adata = sct.tl.bonsai(sct.datasets.counts_on_tree(200), copy=True)
    >>> sct.tl.markers(adata, "clade")
    >>> table = sct.get.markers(adata, n_genes=5)
    """
    validate_target(adata, key_added, copy=copy)
    validate_not_tree_key(adata, key_added)
    tree = read_tree(adata, key)
    validate_input_matrix(adata, key, layer or error_layer)
    mask = None if mask_var is None else read_var_mask(adata, mask_var)
    column: Any = groups if is_obs_column(adata, groups) else None
    validate_single_run(adata, getattr(column, "name", column))
    group_rows = _read_single_group(adata, tree, groups) if column is None else _read_categories(adata, column)
    reference_name = "rest"
    reference_rows = None
    if reference is not None and column is not None and str(reference) in group_rows:
        reference_name = str(reference)
        reference_rows = group_rows[reference_name]
    elif reference is not None:
        reference_name, reference_rows = find_group(adata, tree, reference, "reference")
    if column is not None:
        is_eligible = tree.node_of_rows(adata.n_obs) != NULL
        if reference_rows is not None:
            is_eligible[reference_rows] = False
        group_rows = {name: rows[is_eligible[rows]] for name, rows in group_rows.items() if is_eligible[rows].any()}
        if not group_rows:
            raise InputError(f"`groups={column!r}` has no category with cells on the tree, outside the reference.")

    overrides = InputOptions(layer, error_layer, batch_key=batch_key)
    with Workers(n_jobs) as workers:
        table = compute_marker_table(adata, key, tree, group_rows, reference_rows, workers, mask, overrides)
    params = {
        "groupby": getattr(column, "name", column),
        "reference": reference_name,
        "key": key,
        "mask_var": mask_var,
        "layer": layer,
        "error_layer": error_layer,
        "batch_key": batch_key,
        "method": "wilcoxon",  # scanpy's plots need this and `use_raw`
        "use_raw": adata.raw is not None,
    }
    columns = list_selection_columns(groups, reference)
    uns = build_marker_entry(table, adata.var_names if mask is None else adata.var_names[mask])
    return store_result(
        adata,
        key_added,
        tool="markers",
        params=params,
        uns=uns,
        columns=columns,
        matrix=InputMatrix(layer, reads_counts=True),
        copy=copy,
    )


def _read_single_group(adata: AnnData, tree: Tree, group: Clade) -> dict[str, Ints]:
    """Return the name and the rows of a clade or a set of cells."""
    if isinstance(group, str) and group not in adata.obs_names and group not in tree.label:
        get_obs_column(adata, group, "groups")  # raises: an unknown name is most likely a misspelled column
    name, rows = find_group(adata, tree, group, "groups")
    return {name: rows}


def _read_categories(adata: AnnData, column: str) -> dict[str, Ints]:
    """Return the rows of each category of a column of `obs`."""
    codes, names = read_groups(adata, column, "groups")
    if get_obs_column(adata, column, "groups").dtype.kind == "f" and len(names) > adata.n_obs / 2:
        raise InputError(f"`groups={column!r}` holds continuous values. Bin them first, as with `pandas.cut`.")
    return {name: np.flatnonzero(codes == code) for code, name in enumerate(names)}

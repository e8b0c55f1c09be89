"""Read the `Paths` of a stored trajectory, or of columns of `obs`."""

from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.annotations import read_groups, read_pseudotime
from sctrees._adata.inputs.validation import format_names, get_obs_column, get_required
from sctrees._adata.storage.migrations import Entry
from sctrees._adata.storage.results import find_entry, read_entry
from sctrees._adata.trees.branches import find_branch_ends, get_node_name
from sctrees._adata.trees.paths import Paths
from sctrees._adata.trees.serialization import read_stored_tree, read_tree
from sctrees._base.errors import InputError, NotFoundError
from sctrees._base.log import logger, warn
from sctrees._base.types import NULL, Floats, Ints
from sctrees._methods.fates.backbone import extract_backbone
from sctrees._methods.trends.smoothing import infer_branch_parents
from sctrees._tree.tree import Tree

_PRODUCERS = "`sctrees.tl.wishbone`, `sts` or `bonsai`"
_MAX_BRANCHES = 1000  # a column with more labels is probably continuous


def is_trajectory(adata: AnnData, key: str) -> bool:
    """Return whether `uns[key]` is a result that has paths."""
    entry = find_entry(adata, key) if f"{key}_pseudotime" in adata.obs else None
    return entry is not None and ("newick" in entry or entry["tool"] in ("wishbone", "fate_probabilities"))


def _list_trajectories(adata: AnnData) -> list[str]:
    """List the candidates for a default `key`. A simulation's true tree is one only if nothing was fitted."""
    tools = {
        name: entry["tool"] for name in adata.uns if is_trajectory(adata, name) and (entry := find_entry(adata, name))
    }
    keys = [name for name, tool in tools.items() if tool != "fate_probabilities"]
    return [name for name in keys if tools[name] != "simulation"] or keys


def resolve_key(adata: AnnData, key: str | None, preferred: str | None = None) -> str:
    """Return `key`; by default the only stored trajectory, or `preferred` if that is one of several."""
    if key is not None:
        read_entry(adata, key, _PRODUCERS)
        if not is_trajectory(adata, key):
            raise InputError(
                f"`key={key!r}` has no paths. It must be a result of {_PRODUCERS}, with obs['{key}_pseudotime']."
            )
        return key
    keys = _list_trajectories(adata)
    if not keys:
        raise NotFoundError(f"adata.uns holds no trajectory. Run {_PRODUCERS} first.")
    if len(keys) == 1:
        return keys[0]
    if preferred not in keys:
        raise InputError(f"adata.uns holds several trajectories: {format_names(keys)}. Choose one with `key=`.")
    logger.info("of the trajectories %s, `key=%r` is used", format_names(keys), preferred)
    return preferred


def read_paths(adata: AnnData, key: str | None = None, preferred: str | None = None) -> Paths:
    """Read the paths of a trajectory, which lead to the fates of `tl.fate_probabilities` if that has run."""
    key = resolve_key(adata, key, preferred)
    if has_current_fates(adata, key):
        return replace(read_fitted_paths(adata, f"{key}_fates"), key=key, pseudotime=f"{key}_pseudotime")
    if is_trajectory(adata, f"{key}_fates"):
        warn(f"adata.obsm['{key}_fates'] is ignored, as {key!r} has changed. Rerun `sctrees.tl.fate_probabilities`.")
    return read_fitted_paths(adata, key)


def select_paths(
    adata: AnnData,
    key: str | None,
    pseudotime: str | None,
    branch: str | None,
    group: Ints | None = None,
    preferred: str | None = None,
) -> Paths:
    """Read the paths that the arguments of a trend call describe. `group` is as in `read_column_paths`."""
    if key is None and pseudotime is None and not _list_trajectories(adata) and "wishbone_pseudotime" in adata.obs:
        pseudotime = "wishbone_pseudotime"  # `concat` keeps the columns, but drops `uns`
    prefix = str(pseudotime).removesuffix("_pseudotime")
    if key is None and pseudotime is not None:
        if branch != "auto":
            return read_column_paths(adata, pseudotime, branch, group)
        if prefix == pseudotime or not is_trajectory(adata, prefix):
            column = f"{prefix}_branch" if f"{prefix}_branch" in adata.obs else None
            return read_column_paths(adata, pseudotime, column, group)
        key = prefix
    key = resolve_key(adata, key, preferred)
    if branch != "auto":
        return read_column_paths(adata, pseudotime or f"{key}_pseudotime", branch, group)
    paths = read_paths(adata, key)
    if pseudotime in (None, paths.pseudotime):
        return paths
    time = read_pseudotime(adata, str(pseudotime))
    codes = np.where(np.isnan(time), NULL, paths.branch)
    return replace(paths, pseudotime=str(pseudotime), time=time, branch=codes, fitted_end=None)


def has_current_fates(adata: AnnData, key: str) -> bool:
    """Return whether `<key>_fates` holds fate probabilities for the present pseudotime of `key`."""
    return is_trajectory(adata, f"{key}_fates") and np.allclose(
        read_pseudotime(adata, f"{key}_pseudotime"), read_pseudotime(adata, f"{key}_fates_pseudotime"), equal_nan=True
    )


def has_node_paths(entry: Entry) -> bool:
    """Return whether the paths of a result follow the nodes of its tree, rather than a stored list of branches."""
    return "newick" in entry and "branches" not in entry


def read_fitted_paths(adata: AnnData, key: str) -> Paths:
    """Read the paths of the result `key` itself, regardless of `<key>_fates`."""
    entry = read_entry(adata, key)
    column = f"{key}_branch"
    time = read_pseudotime(adata, f"{key}_pseudotime")
    if has_node_paths(entry):
        tree, cell_nodes = read_branch_tree(adata, key)
        paths = build_tree_paths(key, tree, cell_nodes, time)
        if entry["cells_on"] != "branches":
            return paths
        ends = np.unique(find_branch_ends(tree)[1:])
        support = np.asarray(entry["support"])[ends] if "support" in entry else None
        return replace(
            paths, column=column if column in adata.obs else None, fitted_end=tree.depth[ends], support=support
        )
    if "newick" in entry:
        read_stored_tree(adata, key)  # raises if the cells belong to another tree
    if entry["tool"] == "wishbone":
        names = ["trunk", *(name for name in read_groups(adata, column, "key")[1] if name != "trunk")]
        parent = np.r_[NULL, np.zeros(len(names) - 1, int)]
    else:
        names = [str(name) for name in entry["branches"]]
        parent = np.asarray(entry["parent"])
    codes = pd.Index(names).get_indexer(pd.Index(get_obs_column(adata, column, "key").astype(str)))
    paths = Paths(key, f"{key}_pseudotime", column, time, np.where(np.isnan(time), NULL, codes), names, parent)
    if entry["tool"] != "fate_probabilities":
        return paths
    table = get_required(adata.obsm, key, "key", "obsm")
    columns = map(format_fate_column, paths.fate_names)
    probabilities = np.column_stack([get_required(table, name, "fate", f"obsm[{key!r}]") for name in columns])
    fitted = {"root_name": entry["root_name"], "fitted_end": entry.get("end"), "support": entry.get("fork_support")}
    return replace(paths, probabilities=probabilities, **fitted)


def format_fate_column(fate: str) -> str:
    """Return the name of a fate's column in `obsm`. An h5ad file allows no slash there."""
    return fate.replace("/", "|")


def read_branch_tree(adata: AnnData, key: str) -> tuple[Tree, Ints]:
    """Return the tree along whose branches the cells lie, and each cell's node. Of a tree of cells, its backbone."""
    if read_entry(adata, key)["cells_on"] == "branches":
        return read_stored_tree(adata, key)
    return extract_backbone(read_tree(adata, key), adata.n_obs)


def build_tree_paths(key: str, tree: Tree, cell_nodes: Ints, time: Floats) -> Paths:
    """Return the paths along the branches of `tree`, given each cell's node, or `NULL`, and its `time`."""
    node_ends = find_branch_ends(tree)
    ends, first_nodes = np.unique(node_ends[1:], return_index=True)
    node_branch = np.where(node_ends == 0, NULL, np.searchsorted(ends, node_ends))
    start_nodes = tree.parent[first_nodes + 1]
    return Paths(
        key,
        f"{key}_pseudotime",
        None,
        time,
        np.where(np.isnan(time), NULL, np.r_[node_branch, NULL][cell_nodes]),
        [get_node_name(tree, end) for end in ends],
        np.where(start_nodes == 0, NULL, node_branch[start_nodes]),
        get_node_name(tree, 0),
    )


def read_column_paths(adata: AnnData, pseudotime: str, column: str | None, group: Ints | None = None) -> Paths:
    """Read paths from columns of `obs`. Unless a stored tree has these labels, their times give their order.

    `group` is each cell's replicate, or `NULL` to exclude it.
    """
    time = read_pseudotime(adata, pseudotime)
    group = np.zeros(adata.n_obs, np.int64) if group is None else group
    codes, labels = (np.zeros_like(group), ["all"]) if column is None else read_groups(adata, column, "branch")
    is_used = np.isfinite(time) & (codes >= 0) & (group >= 0)
    if not is_used.any():
        raise InputError(f"No cell has both a value of `pseudotime={pseudotime!r}` and a branch.")
    present = np.unique(codes[is_used])
    if len(present) > _MAX_BRANCHES:
        raise InputError(f"`branch={column!r}` has {len(present):,} labels; at most {_MAX_BRANCHES:,} are allowed.")
    codes = np.where(is_used, np.searchsorted(present, codes), NULL)
    names = [labels[i] for i in present]
    if (parent := _read_stored_parents(adata, column, names)) is None:
        # Replicates may fork at different times, so parents are inferred within the one that has the most branches.
        replicates = (is_used & (group == code) for code in np.unique(group[is_used]))
        cells = max(replicates, key=lambda cells: (len(np.unique(codes[cells])), cells.sum()))
        cells |= is_used & ~np.isin(codes, codes[cells])
        parent = infer_branch_parents(time[cells], codes[cells], len(names))
    return Paths(None, pseudotime, column, time, codes, names, parent)


def _read_stored_parents(adata: AnnData, column: str | None, names: list[str]) -> Ints | None:
    """Return the nearest ancestor of each of `names` among them if `column` belongs to a stored tree, else None."""
    key = str(column).removesuffix("_branch")
    if key == column or not is_trajectory(adata, key) or read_entry(adata, key)["tool"] == "wishbone":
        return None
    paths = read_fitted_paths(adata, key)
    if not set(names) <= set(paths.names):
        return None
    index = pd.Index(names).get_indexer(pd.Index(paths.names))
    ancestors = (index[paths.get_path(paths.names.index(name))[:-1]] for name in names)
    return np.array([np.r_[NULL, path[path != NULL]][-1] for path in ancestors])

"""`tl.differential_abundance`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.design import Design, read_design, validate_alpha
from sctrees._adata.series_arguments import accept_series
from sctrees._adata.storage.results import store_result, validate_target
from sctrees._adata.trees.serialization import read_stored_tree, validate_not_tree_key
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.log import logger
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Ints
from sctrees._methods.differential.abundance import find_changed_clades
from sctrees._tree.tree import Tree


@accept_series("sample_key", "condition_key")
@fill_shared_docs
def differential_abundance(
    adata: AnnData,
    sample_key: str,
    condition_key: str,
    *,
    design: Design = None,
    contrast: Sequence[Any] | None = None,
    alpha: float = 0.05,
    key: str = "bonsai",
    key_added: str = "abundance",
    copy: bool = False,
) -> AnnData | None:
    """Find the clades of a tree that grow or shrink between conditions, with the samples as replicates.

    It scans all scales of any stored tree, and reports clades that do not overlap. A clade may be reported without
    some of its subclades, as for a stage of a trajectory or an ancestral clone. Each is compared with the unchanged
    cells, so the growth of one type does not make the others shrink. At least half of the cells must be unchanged.

    Parameters
    ----------
    {adata}
    {study_design}
    alpha
        The false discovery rate among the reported clades.
    {key}
    {key_added}
    {copy}

    Returns
    -------
    The copy, or None.

    `obs["abundance_significant"]`, `obs["abundance_clade"]`
        Whether the cell is in a changed clade, and that clade's name, or else `"unchanged"`.
    `obs["abundance_log_fold_change"]`
        That clade's log2 fold change; 0 for an unchanged cell, and NaN for one that is not on the tree.
    `uns["abundance"]`
        The `table` of :func:`sctrees.get.differential_abundance`, the `comparison` in words, and the `dispersion`:
        the variance of natural log abundance between replicates.

    Notes
    -----
    Candidates are connected parts of the tree with from 10 cells to half of all: a few dozen populations, from cuts by
    Ward's criterion on the path lengths, and all clades with or without one subclade. Each gets a logistic regression
    against the unchanged cells, whose variance includes the differences between replicates. A simulation of the scan
    sets the thresholds; three quarters of the error budget go to the populations, most of it to distinct and
    homogeneous ones. The significant candidate that best explains the cells' conditions is reported, and the scan is
    repeated on the rest.

    Examples
    --------
    >>> adata = sct.datasets.treated_samples()
    >>> sct.tl.bonsai(adata, batch_key="sample")
    >>> sct.tl.differential_abundance(adata, "sample", "condition", design="~ donor + condition")
    """
    validate_target(adata, key_added, copy=copy)
    validate_not_tree_key(adata, key_added)
    validate_alpha(alpha)
    tree, cell_nodes = read_stored_tree(adata, key)
    study = read_design(adata, sample_key, condition_key, design, contrast)
    is_on_tree = cell_nodes != NULL
    study = study.select_samples(np.isin(np.arange(len(study.conditions)), study.sample[is_on_tree]))
    n_samples = len(study.conditions)
    with Workers(1):
        changes = find_changed_clades(tree, cell_nodes[is_on_tree], study.sample[is_on_tree], study.matrix, alpha)
    if changes is None:
        raise InputError(f"No part of the tree `key={key!r}` has from 10 to half of the {is_on_tree.sum():,} cells.")

    clade = np.where(is_on_tree, changes.membership[cell_nodes], NULL)
    names = pd.Index([f"clade {index + 1}" for index in range(len(changes.effect))], dtype=str)
    log_fold_change = changes.effect / np.log(2)
    table = pd.DataFrame(
        {
            "clade": names,
            **_describe_boundaries(tree, changes.membership),
            "n_cells": np.bincount(clade[clade != NULL], minlength=len(names)),
            "log_fold_change": log_fold_change,
            "error": changes.error / np.log(2),
            "p_value": changes.p_value,
            "q_value": changes.q_value,
        }
    )
    logger.info("changed clades, %s, in %s samples: %s", study.description, n_samples, len(names))
    codes = np.where(is_on_tree, clade % (len(names) + 1), NULL)
    obs = {
        f"{key_added}_clade": pd.Categorical.from_codes(codes, pd.Index([*names, "unchanged"])),
        f"{key_added}_log_fold_change": np.r_[log_fold_change, 0, np.nan][codes],
        f"{key_added}_significant": clade != NULL,
    }
    uns = {"table": table, "comparison": study.description, "dispersion": changes.dispersion}
    params = {
        "key": key,
        "sample_key": sample_key,
        "condition_key": condition_key,
        "design": design,
        "contrast": study.contrast,
        "alpha": alpha,
    }
    return store_result(
        adata,
        key_added,
        tool="differential_abundance",
        params=params,
        uns=uns,
        obs=obs,
        columns=study.columns,
        copy=copy,
    )


def _describe_boundaries(tree: Tree, membership: Ints) -> dict[str, Any]:
    """Return the columns of each clade's root and of the roots of its excluded subclades, given each node's clade."""
    clades = range(membership.max() + 1)
    parent_membership = np.r_[NULL, membership[tree.parent[1:]]]
    excluded = (np.flatnonzero((parent_membership == clade) & (membership != clade)) for clade in clades)
    return {
        "node": np.array([np.argmax(membership == clade) for clade in clades], np.int64),
        "excluded_nodes": pd.Index([" ".join(map(str, nodes)) for nodes in excluded], dtype=str),
    }

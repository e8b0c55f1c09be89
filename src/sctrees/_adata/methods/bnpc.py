"""Build the stored result of `tl.bnpc`, and read it."""

from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.annotations import read_groups
from sctrees._adata.inputs.validation import get_required
from sctrees._adata.storage.migrations import Entry
from sctrees._adata.storage.results import expand_to_axis, read_entry, read_result
from sctrees._adata.trees.serialization import build_group_tree_slots, read_stored_tree
from sctrees._base.errors import InputError
from sctrees._base.types import NULL, Ints, Seed, Strings
from sctrees._methods.bnpc.fractions import sample_fractions
from sctrees._methods.bnpc.mcmc import get_burn_in
from sctrees._methods.bnpc.phylogeny import CloneTree, find_unions
from sctrees._methods.bnpc.result import CloneFit
from sctrees._tree.tree import Tree

_MAX_NAMED_CHANGES = 5  # on one edge
_MAX_NAMED_LENGTH = 60  # characters on one edge, unless the first name alone is longer
_PREFIX_BY_CHANGE = {"gained": "", "lost": "loss of ", "homozygous": "LOH of "}
_SUPPORT_THRESHOLD = 0.95  # a posterior probability


def make_clone_names(n_clones: int) -> Strings:
    """Return the names C1, C2 and so on."""
    return np.array([f"C{k + 1}" for k in range(n_clones)], object)


def build_clone_tree_slots(key: str, phylogeny: CloneTree, mutations: pd.Index, label: Ints) -> dict[str, Any]:
    """Build the `uns` and `obs` slots of a clone tree. `label` is each cell's clone."""
    names = np.asarray(mutations, object)
    n_ancestors = np.cumsum(~np.isin(np.arange(1, phylogeny.tree.n_nodes), phylogeny.node))
    node_names = np.array(["", *(f"A{k}" for k in n_ancestors)], object)
    node_names[phylogeny.node] = make_clone_names(len(phylogeny.node))
    changes = {"gained": phylogeny.change > 0, "lost": phylogeny.change < 0}
    if phylogeny.becomes_homozygous is not None:
        changes["homozygous"] = phylogeny.becomes_homozygous

    def format_nhx_comment(node: int) -> str:
        text_by_kind = {
            kind: "|".join(quote(name, "/>+") for name in names[changed[node]]) for kind, changed in changes.items()
        }
        tags = "".join(f":{kind}={text}" for kind, text in text_by_kind.items() if text)
        return f"[&&NHX{tags}]" if tags else ""

    tree = replace(phylogeny.tree, label=node_names)
    comments = [format_nhx_comment(node) for node in range(tree.n_nodes)]
    slots = build_group_tree_slots(key, tree, np.r_[phylogeny.node, NULL][label], comments=comments)
    node, mutation, kind = np.nonzero(np.stack(list(changes.values()), axis=2))
    events = pd.DataFrame(
        {
            "parent": pd.Categorical(np.where(node_names == "", "root", node_names)[tree.parent[node]]),
            "node": pd.Categorical(node_names[node]),
            "mutation": pd.Categorical(names[mutation]),
            "change": pd.Categorical.from_codes(kind, pd.Index(list(changes))),
        }
    )
    if phylogeny.support is not None:
        events["support"] = phylogeny.support[node]
        slots["uns"] |= {"support": phylogeny.support, "support_threshold": _SUPPORT_THRESHOLD}
    is_conflict = (np.count_nonzero(phylogeny.change, axis=0)[mutation] > 1) & (events["change"] != "homozygous")
    conflicts = events[is_conflict].sort_values("mutation", kind="stable")
    slots["uns"] |= {"mutations": events, "conflicts": conflicts.reset_index(drop=True)}
    return slots


def build_bnpc_slots(adata: AnnData, key: str, fit: CloneFit, mutations: Ints) -> dict[str, Any]:
    """Build the slots of a fit to the columns `mutations`, for `store_result`."""
    n_clones = len(fit.genotype)
    cells = fit.cells
    posterior = fit.posterior
    names = make_clone_names(n_clones)
    label = expand_to_axis(fit.label, cells, adata.n_obs, NULL)
    slots = build_clone_tree_slots(key, fit.phylogeny, adata.var_names[mutations], label)
    is_mutated = (fit.genotype > 0) & ~fit.is_germline

    pairs, pair, pair_size = np.unique(fit.pair[fit.label < 0], axis=0, return_inverse=True, return_counts=True)
    pair = expand_to_axis(pair.ravel(), cells[fit.label < 0], adata.n_obs, NULL)
    pair_names = names[pairs[:, 0]] + "+" + names[pairs[:, 1]]
    union = find_unions(is_mutated)
    fraction = fit.membership.sum(axis=0, dtype=float) / fit.membership.sum(dtype=float)
    expected = 2 * len(cells) * fit.doublet_rate * fraction[pairs].prod(axis=1)
    assigned_probability = np.where(fit.label < 0, np.nan, fit.membership[np.arange(len(cells)), fit.label])
    slots["obs"] |= {
        f"{key}_clone": pd.Categorical.from_codes(label, pd.Index(names)),
        f"{key}_probability": expand_to_axis(assigned_probability, cells, adata.n_obs),
        f"{key}_doublet": pair >= 0,
        f"{key}_doublet_probability": expand_to_axis(fit.doublet_probability, cells, adata.n_obs),
        f"{key}_doublet_of": pd.Categorical.from_codes(pair, pair_names),
        f"{key}_foreign": fit.is_foreign,
    }
    clones = {
        "n_cells": np.bincount(label[label >= 0], minlength=n_clones),
        "fraction": fraction,
        "n_mutations": is_mutated.sum(axis=1),
        "union_of": pd.Categorical(np.where(union[:, 0] < 0, "", names[union[:, 0]] + "+" + names[union[:, 1]])),
    }
    slots["uns"] |= {
        "clones": pd.DataFrame(clones, names),
        "doublets": pd.DataFrame({"n_cells": pair_size, "expected": expected}, pair_names),
        "doublet_rate": float(fit.doublet_rate),
        "false_positive": float(fit.false_positive.mean),
        "false_negative": float(fit.false_negative.mean),
        "concentration": fit.concentration,
        "converged": posterior.converged,
        "gelman_rubin": dict(zip(posterior.trace_names, posterior.gelman_rubin.tolist(), strict=True)),
        "n_steps": posterior.trace.shape[1],
        "burn_in": get_burn_in(posterior.trace.shape[1]),
        "trace": {name: posterior.trace[:, :, i].copy() for i, name in enumerate(posterior.trace_names)},
    }
    slots["obsm"] = {
        f"{key}_membership": pd.DataFrame(expand_to_axis(fit.membership, cells, adata.n_obs), adata.obs_names, names)
    }
    slots["var"] = {
        f"{key}_used": np.isin(np.arange(adata.n_vars), mutations[fit.is_used]),
        f"{key}_germline": np.isin(np.arange(adata.n_vars), mutations[fit.is_germline]),
        f"{key}_false_positive": expand_to_axis(fit.false_positive.by_mutation, mutations, adata.n_vars),
        f"{key}_false_negative": expand_to_axis(fit.false_negative.by_mutation, mutations, adata.n_vars),
    }
    tables = {"genotypes": np.minimum(fit.genotype, 1), "genotype_probability": fit.presence, "zygosity": fit.genotype}
    slots["varm"] = {
        f"{key}_{name}": pd.DataFrame(
            expand_to_axis(values.T, mutations, adata.n_vars), adata.var_names, names, np.float32
        )
        for name, values in tables.items()
    }
    return slots


@dataclass(frozen=True)
class StoredClones:
    """A result of `tl.bnpc`, for the cells and mutations now present."""

    table: pd.DataFrame  # one row per clone
    tree: Tree  # whose labels name the clones
    label: Ints  # [cell]: a row of the table, or NULL


def read_clone_entry(adata: AnnData, key: str) -> Entry:
    """Return the entry `key`, which `tl.bnpc` must have written."""
    return read_result(adata, key, "bnpc")


def read_clones(adata: AnnData, key: str) -> StoredClones:
    """Read each cell's clone through its node in the tree, so that cells of another run raise an error."""
    table = read_clone_entry(adata, key)["clones"]
    tree, node = read_stored_tree(adata, key)
    return StoredClones(table, tree, np.r_[table.index.get_indexer(tree.label), NULL][node])


def read_mutation_names(adata: AnnData, column: str | None) -> pd.Series:
    """Return the name of each mutation: its value in `var[column]`, or where that is empty its index."""
    names = adata.var_names.to_series().astype(object)
    if column is not None:
        values = get_required(adata.var, column, "mutations", "var").astype(object)
        names = values.where(values.notna() & (values != ""), names).astype(str)
    return names


def describe_edges(adata: AnnData, key: str, column: str | None) -> dict[str, str]:
    """Return the lines that name the changes above each node. Those that `column` names come first."""
    changes = read_entry(adata, key)["mutations"].astype({"node": str, "mutation": str, "change": str})
    names = read_mutation_names(adata, column).to_dict()
    changes["name"] = [names.get(mutation, mutation) for mutation in changes["mutation"]]
    changes["line"] = changes["change"].map(_PREFIX_BY_CHANGE) + changes["name"]
    changes["priority"] = 2 * (changes["name"] == changes["mutation"]) + (changes["change"] == "gained")
    text_by_node = {}
    for node, lines in changes.sort_values("priority", kind="stable").groupby("node")["line"]:
        n_named = len(lines) if len(lines) <= _MAX_NAMED_CHANGES else _MAX_NAMED_CHANGES - 1
        n_named = int(np.clip((lines.str.len().cumsum() <= _MAX_NAMED_LENGTH).sum(), 1, n_named))
        rest = [f"and {len(lines) - n_named:,} more"] * (len(lines) > n_named)
        text_by_node[str(node)] = "\n".join([*lines[:n_named], *rest])
    return text_by_node


def read_proteins(adata: AnnData) -> pd.DataFrame | None:
    """Return the centered log ratios of the antibody counts in `obsm["protein"]`, if that is a table."""
    if not isinstance(counts := adata.obsm.get("protein"), pd.DataFrame):
        return None
    if (counts < 0).any(axis=None):  # normalized already
        return counts
    log_counts = counts.astype(float).apply(np.log1p)
    return log_counts.sub(log_counts.mean(axis=1), axis=0) if counts.shape[1] > 1 else log_counts


def build_fraction_table(adata: AnnData, groupby: str | None, key: str, confidence: float, rng: Seed) -> pd.DataFrame:
    """Return one row per group and clone, excluding doublets and cells without calls or without a group."""
    if not 0 < confidence < 1:
        raise InputError(f"`confidence` must be between 0 and 1, such as 0.95, not {confidence!r}.")
    clones = read_clones(adata, key)
    names = clones.table.index
    pooled = clones.table["fraction"].to_numpy()
    membership = np.asarray(get_required(adata.obsm, f"{key}_membership", "key", "obsm"))
    group, groups = (np.zeros(adata.n_obs), ["all"]) if groupby is None else read_groups(adata, groupby, "groupby")
    parts = []
    rng = np.random.default_rng(rng)
    for index, name in enumerate(groups):
        if len(cells := np.flatnonzero((group == index) & (clones.label >= 0))):
            # Divide out the prior, the pooled fractions, which would shrink the groups towards each other.
            likelihood = np.where(membership[cells] > 1e-6, membership[cells] / pooled.clip(1e-12), 0)
            fraction, low, high = sample_fractions(likelihood, confidence, rng)
            label = (likelihood * fraction).argmax(axis=1)
            columns = {
                "group": name,
                "clone": names,
                "n_cells": np.bincount(label, minlength=len(names)),
                "fraction": fraction,
                "low": low,
                "high": high,
            }
            parts.append(pd.DataFrame(columns))
    if not parts:
        raise InputError(f"`groupby={groupby!r}` is missing for every cell that has a clone.")
    return pd.concat(parts, ignore_index=True)

"""Keep a user's annotations off an offline page, also where a result of sctrees repeats them."""

import re
from collections.abc import Iterable

import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.colors import is_categorical
from sctrees._adata.storage.results import find_entry
from sctrees._adata.storage.stale_outputs import read_output_digests

# The columns of these tools restate their inputs: a pseudotime, branches or batches.
_COPYING_TOOLS = ("align_replicates", "bgp")
# The names that the tools generate for clusters, clones, states and branches. Any other text came from the user.
_GENERATED_NAME = re.compile(
    r"\d+|[AB]|[AC]\d+(\+C\d+)?|trunk|root|unchanged|(clade|fork|node|root|state|tip) \d+", re.ASCII
)
_DUPLICATE_SUFFIX = re.compile(r" \(\d+\)$")  # distinguishes branches that are named for the same label


def list_result_columns(adata: AnnData) -> set[str]:
    """Return the columns of `obs` that sctrees wrote, except those that copy or predict an annotation."""
    columns = set()
    for key in adata.uns:
        if (entry := find_entry(adata, key)) is None or entry["tool"] in _COPYING_TOOLS:
            continue
        labels = entry["params"].get("labels", ()) if entry["tool"] == "place" else ()
        copies = {f"{key}_tip", *(f"{key}_{label}{suffix}" for label in labels for suffix in ("", "_probability"))}
        columns |= {name for slot, name in read_output_digests(entry) if slot == "obs"} - copies
    return columns


def list_categories(adata: AnnData, columns: Iterable[str]) -> set[str]:
    """Return the values of the categorical ones among `columns` of `obs`."""
    series = (pd.Series(adata.obs[name]) for name in columns)
    return {str(value) for values in series if is_categorical(values) for value in values.dropna().unique()}


def is_listed(name: str, categories: set[str]) -> bool:
    """Return whether `name` is one of `categories`, or the name of a branch that is derived from one."""
    return name in categories or _DUPLICATE_SUFFIX.sub("", name) in categories


def is_shareable(name: str, requested_categories: set[str]) -> bool:
    """Return whether sctrees generated `name`, or the user requested a column that has it."""
    return _GENERATED_NAME.fullmatch(name) is not None or is_listed(name, requested_categories)

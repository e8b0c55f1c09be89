"""Record the result and the `obs` columns that a result was computed from, and detect changes to them.

`uns[key]["id"]` identifies a run. `uns[key]["inputs"]` has the `result` that it read with that one's `result_id`, and
the `columns` that it read. `obsm["<key>_column_checksums"]` has a hash of each cell's value in each of those, so the
record follows the cells through subsetting, reordering and renaming. `fingerprints` does the same for matrices.
"""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.storage.migrations import Entry
from sctrees._adata.storage.stale_outputs import compute_digest
from sctrees._base.types import Floats

_COLUMN_PARAMETERS = ("groupby", "pseudotime", "branch", "sample_key", "condition")


def compute_result_id(uns: Mapping[str, Any], obs: Mapping[str, Any]) -> str:
    """Return an identifier of a run: a digest of its tree, or else of its columns of `obs`."""
    texts = np.atleast_1d(uns["newick"]) if "newick" in uns else [compute_digest(pd.Series(v)) for v in obs.values()]
    return "r" + hashlib.sha256("".join(texts).encode()).hexdigest()[:12]


def get_input_result(entry: Entry) -> str | None:
    """Return the key of the result that `entry` was computed from. That of `tl.place` is in another AnnData."""
    key = entry.get("params", {}).get("key")
    return key if isinstance(key, str) and entry["tool"] != "place" else None


def list_input_columns(adata: AnnData, params: Mapping[str, Any], columns: Iterable[str | None]) -> list[str]:
    """List the columns of `obs` among `columns` and the conventional `params`."""
    names = (*(params.get(name) for name in _COLUMN_PARAMETERS), *columns)
    return list(dict.fromkeys(name for name in names if isinstance(name, str) and name in adata.obs))


def build_input_slots(adata: AnnData, key: str, entry: Entry, columns: list[str]) -> dict[str, dict[str, Any]]:
    """Return the entries of `uns[key]` and `obsm` that record the inputs of a new result."""
    inputs: dict[str, Any] = {}
    slots: dict[str, dict[str, Any]] = {}
    if (result := get_input_result(entry)) in adata.uns and result != key:
        inputs |= {"result": result, "result_id": _get_result_id(adata, str(result))}
    if columns:
        inputs["columns"] = np.array(columns, object)
        slots["obsm"] = {f"{key}_column_checksums": np.column_stack([_hash_column(adata.obs[c]) for c in columns])}
    return slots | {"uns": {"inputs": inputs} if inputs else {}}


def find_changed_input(adata: AnnData, key: str, entry: Entry) -> str | None:
    """Return the name, for a message, of an input of the result `key` that has changed; or None.

    An input that was deleted has not changed: nothing contradicts the result.
    """
    inputs = entry.get("inputs", {})
    if (result := inputs.get("result")) in adata.uns and _get_result_id(adata, result) != inputs["result_id"]:
        return f"uns[{result!r}]"
    if (checksums := adata.obsm.get(f"{entry.get('part_of', key)}_column_checksums")) is not None:
        for name, expected in zip(inputs.get("columns", ()), np.asarray(checksums).T, strict=False):
            if name in adata.obs and not _is_same_column(adata.obs[name], expected):
                return f"obs[{str(name)!r}]"
    return None


def _get_result_id(adata: AnnData, key: str) -> str:
    entry = adata.uns[key]
    return str(entry.get("id", "")) if isinstance(entry, Mapping) else ""


def _hash_column(column: pd.Series) -> Floats:
    """Return a 32-bit hash of each value: of its float32 if it is a float, and otherwise of its text."""
    if pd.api.types.is_float_dtype(column):
        values = column.to_numpy(np.float32, na_value=np.nan)
        return np.where(np.isnan(values), -1.0, values.view(np.uint32))
    codes, labels = pd.factorize(column)
    return np.r_[pd.util.hash_array(np.asarray(labels.astype(str), object)) >> np.uint64(32), -1.0][codes]


def _is_same_column(column: pd.Series, expected: Floats) -> bool:
    """Return whether `column` has the `expected` hashes, or the same groups, some of them under new names."""
    is_recorded = ~np.isnan(expected)
    actual = _hash_column(column)[is_recorded]
    expected = expected[is_recorded]
    if np.array_equal(actual, expected) or pd.api.types.is_float_dtype(column):
        return np.array_equal(actual, expected)
    pairs = pd.DataFrame({"old": expected, "new": actual}).drop_duplicates()
    reuses_name = pairs["new"][pairs["new"] != pairs["old"]].isin(pairs["old"]).any()
    return pairs["old"].is_unique and pairs["new"].is_unique and not reuses_name

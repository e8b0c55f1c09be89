"""Remove the outputs of an earlier run under a key that the new run does not write, but never a user's own data.

`uns[key]["written"]` lists `<digest>/<slot>/<name>` for each column or array of the result. One is removed only if it
still has that digest, since a name alone does not show that the user has not stored something else there.
"""

import hashlib
from collections.abc import Iterable, Mapping
from itertools import count
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._base.log import warn

type Location = tuple[str, str]
"""A slot of an AnnData, and a name in it."""

# Layers and graphs are too large to digest, and every run of a tool writes the same ones.
_TRACKED_SLOTS = ("obs", "var", "obsm", "varm")
_PROVENANCE_SUFFIXES = ("_checksums", "_feature_ids", "_run_id")  # never the user's data


def read_output_digests(entry: Any) -> dict[Location, str]:
    """Return the digest of each output of the result in an entry of `uns`."""
    lines = entry.get("written", ()) if isinstance(entry, Mapping) and "format" in entry else ()
    return {(slot, name): digest for digest, slot, name in (str(line).split("/", 2) for line in lines)}


def record_outputs(adata: AnnData, key: str, locations: Iterable[Location]) -> None:
    """Add the digests of the outputs at `locations` to `uns[key]["written"]`."""
    entry = adata.uns[key]
    added = {
        (slot, name): compute_digest(getattr(adata, slot)[name]) for slot, name in locations if slot in _TRACKED_SLOTS
    }
    if digests := read_output_digests(entry) | added:
        entry["written"] = np.array(["/".join((digest, *location)) for location, digest in digests.items()], object)


def remove_stale_outputs(adata: AnnData, digests: Mapping[Location, str]) -> list[Location]:
    """Delete the outputs that still have their digest. Return the others, which may hold the user's data."""
    modified = []
    for (slot, name), digest in digests.items():
        if name not in (container := getattr(adata, slot)):
            continue
        if not name.endswith(_PROVENANCE_SUFFIXES) and compute_digest(container[name]) != digest:
            modified.append((slot, name))
            continue
        del container[name]
        if slot == "obs":
            adata.uns.pop(f"{name}_colors", None)
    return modified


def _find_free_prefix(adata: AnnData, locations: list[Location]) -> str:
    """Return the first of `previous_`, `previous2_` and so on under which `locations` can be kept."""
    prefixes = (f"previous{number if number > 1 else ''}_" for number in count(1))
    return next(p for p in prefixes if not any(p + name in getattr(adata, slot) for slot, name in locations))


def back_up_slots(adata: AnnData, locations: list[Location], reason: str) -> str:
    """Rename the existing `locations` with a free prefix, warn with the `reason`, and return that prefix."""
    prefix = _find_free_prefix(adata, locations)
    locations = [(slot, name) for slot, name in locations if name in getattr(adata, slot)]
    for slot, name in locations:
        container = getattr(adata, slot)
        container[prefix + name] = container[name]
        del getattr(adata, slot)[name]
    if locations:
        warn(f"{reason}: {', '.join(f'{slot}[{name!r}] is now {prefix + name!r}' for slot, name in locations)}.")
    return prefix


def compute_digest(values: Any) -> str:
    """Return a digest of a column or array that is the same after saving and loading."""
    is_numeric = isinstance(values, pd.Series) and isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf"
    if isinstance(values, pd.Series | pd.DataFrame) and not is_numeric:
        table = pd.DataFrame(values)
        text_dtypes = {name: str for name, dtype in table.dtypes.items() if pd.api.types.is_object_dtype(dtype)}
        values = pd.util.hash_pandas_object(table.astype(text_dtypes) if text_dtypes else table, index=False)
    return hashlib.sha256(np.asarray(values).tobytes()).hexdigest()[:16]

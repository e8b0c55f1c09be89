"""Write a tool's results in one step, and read them back."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from typing import Any, TypeIs

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.annotations import validate_single_run
from sctrees._adata.inputs.matrices import format_slot_name
from sctrees._adata.inputs.validation import format_names, load_annotations
from sctrees._adata.storage.fingerprints import Fingerprint, InputMatrix, read_fingerprint
from sctrees._adata.storage.input_matrix import compute_input_fingerprint, has_changed_matrix
from sctrees._adata.storage.migrations import FORMAT, Entry, migrate_entry
from sctrees._adata.storage.provenance import (
    build_input_slots,
    compute_result_id,
    find_changed_input,
    get_input_result,
    list_input_columns,
)
from sctrees._adata.storage.stale_outputs import (
    Location,
    back_up_slots,
    read_output_digests,
    record_outputs,
    remove_stale_outputs,
)
from sctrees._base.errors import InputError, InputTypeError, NotFoundError, OutdatedResultError
from sctrees._base.log import logger, warn
from sctrees._base.types import Ints


def validate_target(adata: AnnData, key: str, *, copy: bool = False) -> None:
    """Raise, before the computation starts, if `store_result` would fail after it."""
    if not isinstance(adata, AnnData):
        raise InputTypeError(f"`adata` must be an AnnData, not {type(adata).__name__}.")
    if not isinstance(key, str) or not key or "/" in key:
        raise InputError(f"`key_added` must be a name without '/', not {key!r}.")
    if adata.is_view and adata.isbacked and not copy:
        raise InputError("A view of a backed AnnData cannot hold results. Pass `copy=True`, or use `.to_memory()`.")
    load_annotations(adata)


def store_result(
    adata: AnnData,
    key: str,
    *,
    tool: str,
    params: Mapping[str, Any],
    uns: Mapping[str, Any] | None = None,
    parts: Mapping[str, Mapping[str, Any]] | None = None,
    columns: Iterable[str | None] = (),
    matrix: InputMatrix | None = None,
    fingerprint: Fingerprint | None = None,
    copy: bool = False,
    **slots: Mapping[str, Any],
) -> AnnData | None:
    """Replace the result under `key`: `uns[key]`, and entries of `obs`, `var`, `obsm`, `varm`, `obsp` and `layers`.

    What only the previous result had is removed. To amend that result instead, pass its entry as `uns`.
    `parts` holds the `uns` and slots of further keys that belong to this one, and that are removed when it is replaced.
    `tool` is the public name of the producer. Return what the public call returns: the copy, or None.

    The inputs are recorded: the result that `params["key"]` names, the columns of `obs` in `columns` and in the
    conventional `params`, and the `matrix` that the tool read, in a sample of the cells, or its full `fingerprint`.
    """
    if matrix is not None:
        fingerprint = compute_input_fingerprint(adata, matrix)
    if copy:
        adata = adata.to_memory(copy=True) if adata.isbacked else adata.copy()
    previous_parts = [name for name, entry in adata.uns.items() if _is_part(entry, key)]
    previous: dict[Location, str] = {}
    for name in (key, *previous_parts, *(parts or ())):
        previous |= read_output_digests(adata.uns.get(name))
    previous_entry = adata.uns.get(key)
    adata.uns[key] = adata.uns.get(key, {})  # this write turns a view into an object of its own
    if previous_entry is not None and not _is_entry(previous_entry):
        back_up_slots(adata, [("uns", key)], "The result would replace data that sctrees did not write")
    if locations := _find_foreign_slots(adata, key, [slots, *(parts or {}).values()], _is_entry(previous_entry)):
        back_up_slots(adata, locations, "The result would replace data that sctrees did not write")

    slots = {**slots, "uns": {**(uns or {}), "tool": tool}}
    is_new = "tool" not in (uns or {})
    if is_new:
        input_columns = list_input_columns(adata, params, columns) if uns else []  # else there is nothing to read back
        input_columns = [name for name in input_columns if name not in slots.get("obs", ())]
        slots = _add_provenance(adata, key, params, slots, input_columns, fingerprint)
    _write_entry(adata, key, params, slots)
    for name in previous_parts:
        del adata.uns[name]
    for name, part in (parts or {}).items():
        shared = {field: value for field, value in slots["uns"].items() if field in ("tool", "inputs")}
        _write_entry(adata, name, params, {**part, "uns": {**part["uns"], **shared, "part_of": key}})

    current = {location for name in (key, *(parts or ())) for location in read_output_digests(adata.uns[name])}
    inputs = {value for value in params.values() if isinstance(value, str)}  # the new result may need its inputs
    stale = {
        location: digest
        for location, digest in previous.items()
        if location not in current and location[1] not in inputs
    }
    if modified := [name for _, name in remove_stale_outputs(adata, stale)]:
        warn(
            f"Not part of the new result, but kept, as edited or subset since an earlier run: {format_names(modified)}."
        )
    if is_new and not (_is_entry(previous_entry) and previous_entry.get("id") == slots["uns"]["id"]):
        _remove_dependents(adata, key, inputs)
    return adata if copy else None


type _Slots = dict[str, Mapping[str, Any]]


def _find_foreign_slots(adata: AnnData, key: str, outputs: list[Mapping[str, Any]], has_entry: bool) -> list[Location]:
    """Return the existing columns and arrays that `outputs` would replace, except those that sctrees wrote."""
    if not has_entry and {f"{key}_tree_id", f"{key}_run_id", f"{key}_checksums"} & {*adata.obs, *adata.obsm}:
        return []  # a rerun after `concat`, which dropped the list of outputs
    written = {location for entry in adata.uns.values() for location in read_output_digests(entry)}
    slots = ("obs", "var", "obsm", "varm") if has_entry else ("obs", "var", "obsm", "varm", "layers")
    locations = ((slot, name) for output in outputs for slot in slots for name in output.get(slot, ()))
    return [(slot, name) for slot, name in locations if name in getattr(adata, slot) and (slot, name) not in written]


def _add_provenance(
    adata: AnnData,
    key: str,
    params: Mapping[str, Any],
    slots: _Slots,
    columns: list[str],
    fingerprint: Fingerprint | None,
) -> _Slots:
    """Return `slots` with the identifier of the new result and the records of its inputs."""
    result_id = compute_result_id(slots["uns"], slots.get("obs", {}))
    additions = [
        {"uns": {"id": result_id}},
        build_input_slots(adata, key, {**slots["uns"], "params": params}, columns),
        {} if fingerprint is None else fingerprint.build_slots(key),
    ]
    if f"{key}_pseudotime" in slots.get("obs", ()) and "newick" not in slots["uns"]:  # a tree has `<key>_tree_id`
        run_id = pd.Categorical.from_codes(np.zeros(adata.n_obs, int), pd.Index([result_id]))
        additions.append({"obs": {f"{key}_run_id": run_id}})
    for addition in additions:
        slots = slots | {slot: {**slots.get(slot, {}), **entries} for slot, entries in addition.items()}
    return slots


def _remove_dependents(adata: AnnData, key: str, inputs: set[str]) -> None:
    """Remove the columns of `obs`, such as clusters, that were computed from the previous result under `key`.

    No reader could reject those. Results under a name that the user chose, and the `inputs` of the new result, stay.
    """
    entries = {name: find_entry(adata, name) for name in adata.uns if name != key and _is_entry(adata.uns[name])}
    for name, entry in entries.items():
        if entry is None or get_input_result(entry) != key:
            continue
        digests = read_output_digests(entry)
        if not any(slot == "obs" for slot, _ in digests) and entry["tool"] != "tree_neighbors":
            continue
        if name.startswith(f"{key}_") and name not in inputs and digests:
            del adata.uns[name]
            modified = remove_stale_outputs(adata, digests)
            back_up_slots(adata, modified, f"Computed from the previous {key!r}, and edited or subset since")
            logger.info("%r is removed, as it was computed from the previous %r", name, key)
        else:
            warn(
                f"{name!r} was computed from the previous {key!r}. Run `sctrees.tl.{entry['tool']}` again to update it."
            )


def _is_entry(value: Any) -> TypeIs[Entry]:
    return isinstance(value, Mapping) and isinstance(value.get("format"), Integral)


def _is_part(entry: Any, key: str) -> bool:
    return isinstance(entry, Mapping) and "format" in entry and entry.get("part_of") == key


def _write_entry(adata: AnnData, key: str, params: Mapping[str, Any], slots: _Slots) -> None:
    adata.uns[key] = {**slots["uns"], "format": FORMAT, "params": serialize_params(params)}
    locations = [(slot, name) for slot, entries in slots.items() if slot != "uns" for name in entries]
    for slot, name in locations:
        getattr(adata, slot)[name] = slots[slot][name]
    for name in slots.get("obs", ()):
        adata.uns.pop(f"{name}_colors", None)
    record_outputs(adata, key, locations)


def serialize_params(params: Mapping[str, Any]) -> dict[str, Any]:
    """Convert parameters to types that h5ad and zarr can store. None is omitted; other types become their name."""

    def serialize_value(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {
                str(name).replace("/", "|"): serialize_value(item) for name, item in value.items() if item is not None
            }
        if isinstance(value, int) and abs(value) >= 2**63:
            return str(value)
        if isinstance(value, str | int | float | np.number | np.bool_):
            return value
        if isinstance(value, list | tuple | range | np.ndarray | pd.Index | pd.Series):
            array = np.array(list(value))
            return array if array.dtype.kind in "biuf" else array.astype(str).astype(object)
        return type(value).__name__

    return serialize_value(params)


def find_entry(adata: AnnData, key: str) -> Entry | None:
    """Return `uns[key]` in the current format, or None if sctrees did not write it. It must not be modified.

    Every read of a stored result goes through this function, so that earlier formats are migrated.
    """
    load_annotations(adata)
    if not isinstance(key, str) or not _is_entry(entry := adata.uns.get(key)):
        return None
    if entry["format"] > FORMAT:
        raise InputError(f"adata.uns[{key!r}] was written by a newer sctrees (format {entry['format']}). Upgrade.")
    return migrate_entry(entry)


def read_entry(adata: AnnData, key: str, producer: str = "the tool") -> Entry:
    """Return `find_entry(adata, key)`, unless it is outdated. If there is none, the error suggests `producer`."""
    if (entry := find_entry(adata, key)) is None:
        raise NotFoundError(
            f"adata.uns[{key!r}] holds no result. Run {producer} first; also after `concat`, which drops `uns`."
        )
    if changed_input := find_changed_input(adata, key, entry):
        raise OutdatedResultError(
            f"adata.uns[{key!r}] was computed from adata.{changed_input}, which has changed since. "
            f"Run `sctrees.tl.{entry['tool']}` again."
        )
    return entry


def read_result(adata: AnnData, key: str, tool: str, layer: str | None = None) -> Entry:
    """Return `read_entry(adata, key)`, which `tl.<tool>` must have written in one run, from the present matrix.

    `layer` is as in `validate_input_matrix`.
    """
    producer = f"`sctrees.tl.{tool}`"
    if (entry := read_entry(adata, key, producer))["tool"] != tool:
        raise NotFoundError(f"adata.uns[{key!r}] holds no result of {producer}. Pass that call's `key_added` as `key`.")
    validate_single_run(adata, f"{key}_pseudotime")
    validate_input_matrix(adata, key, layer)
    return entry


def validate_input_matrix(adata: AnnData, name: Any, layer: str | None = None, *, is_exact: bool = False) -> None:
    """Raise if the matrix behind a result has changed. `name` is its key, or a column of `obs` that it wrote.

    A column that was computed from another result, such as clusters, stands for that one. Nothing is checked if the
    user names a `layer` to combine the result with. With `is_exact`, a transformation of the values is a change too.
    """
    if layer is not None or not isinstance(name, str):
        return
    owners = (key for key, value in adata.uns.items() if ("obs", name) in read_output_digests(value))
    key = name if find_entry(adata, name) else next(owners, name)
    if (entry := find_entry(adata, key)) is None:
        return
    key = entry.get("part_of", key)
    if (fingerprint := read_fingerprint(adata, key)) is None:
        if name in adata.obs and not find_changed_input(adata, key, entry):
            validate_input_matrix(adata, get_input_result(entry))
    elif (source := fingerprint.source) and has_changed_matrix(adata, key, fingerprint, is_exact=is_exact):
        slot = f"adata.{'raw' if source.use_raw else format_slot_name(source.layer)}"
        raise OutdatedResultError(
            f"The {'counts of adata' if source.reads_counts else f'values in {slot}'} have changed since "
            f"adata.uns[{key!r}] was computed. Restore them or run `sctrees.tl.{entry['tool']}` again. To use the "
            "result with other values on purpose, name them with `layer=` where the call has it."
        )


def expand_to_axis(values: Any, index: Ints, size: int, fill: Any = np.nan) -> Any:
    """Return an array of length `size` with `values` at the positions `index`, and `fill` elsewhere."""
    values = np.asarray(values)
    result = np.full((size, *values.shape[1:]), fill, np.result_type(values, fill))
    result[index] = values
    return result

"""Read the FCS files of flow and mass cytometry."""

import re
import struct
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from sctrees._adata.inputs.validation import format_names
from sctrees._base.errors import InputError
from sctrees._base.log import logger
from sctrees._base.optional import import_optional
from sctrees._base.types import Floats
from sctrees.io._files import convert_parse_errors, get_suffix
from sctrees.io._formats.fcs_channels import is_instrument_channel, is_quality_control_stain
from sctrees.io._tables.columns import sanitize_key

FCS_SUFFIXES = (".fcs", ".lmd")
# The encodings that FlowIO decodes. It returns nothing, or wrong values, for the others that the standard allows.
_DECODABLE_VALUES = {
    "mode": ("L",),
    "datatype": ("I", "F", "D"),
    "byteord": ("1,2,3,4", "4,3,2,1", "1,2", "2,1"),
    r"p\d+b": ("8", "16", "32", "64"),
}
# In bytes, from the FCS standard: the length of the HEADER segment, and its two offsets of the DATA segment.
_HEADER_LENGTH = 58
_DATA_OFFSET_FIELDS = (slice(26, 34), slice(34, 42))


def read_fcs(path: Path, compensate: bool, dataset: int | None) -> AnnData:
    """Return the events, with the markers in `X` and the other channels in `obs`."""
    flow_data, values = _read_events(path, dataset)
    keywords = flow_data.text
    channels = pd.Index([name.strip() for name in flow_data.pnn_labels])
    stains = [name.strip() for name in flow_data.pns_labels]
    names = make_index_unique(pd.Index([stain or channel for stain, channel in zip(stains, channels, strict=True)]))
    spillover = next((keywords[key] for key in ("spillover", "spill") if keywords.get(key, "").strip()), None)
    is_compensated = compensate and spillover is not None and _compensate_spillover(values, channels, spillover)
    is_technical = np.array([is_instrument_channel(channel) for channel in channels])
    names = names.where(~is_technical, channels)
    is_marker = ~is_technical & np.array(
        [not (is_instrument_channel(name) or is_quality_control_stain(name)) for name in names]
    )
    if not is_marker.all():
        logger.info("The channels %s are not markers, and are stored in `obs`", format_names(names[~is_marker]))
    obs = pd.DataFrame(values[:, ~is_marker], columns=names[~is_marker].map(sanitize_key))
    stored_keywords = {sanitize_key(key): value for key, value in keywords.items() if key}
    return AnnData(
        np.ascontiguousarray(values[:, is_marker], np.float32),
        obs.set_axis(obs.index.astype(str)),
        pd.DataFrame({"channel": channels[is_marker]}, index=names[is_marker]),
        {"fcs": {"compensated": is_compensated, "keywords": stored_keywords}},
    )


def _read_events(path: Path, dataset: int | None) -> tuple[Any, Floats]:
    """Return the `flowio.FlowData` of the data set with the index `dataset`, and its values (n_events, n_channels)."""
    flowio = import_optional("flowio", "fcs")
    error_types = (flowio.exceptions.FlowIOException, ValueError, KeyError, IndexError, TypeError, struct.error)
    with convert_parse_errors("an FCS file", *error_types):
        offsets = [0]
        while (step := int(_open_dataset(path, offsets[-1], only_text=True).text.get("nextdata", 0))) > 0:
            offsets.append(offsets[-1] + step)
        # Coulter stores the same events twice: first as they were displayed, with their stains, and then unprocessed.
        if dataset is None and (len(offsets) == 1 or get_suffix(path) == ".lmd"):
            dataset = 0
        if dataset is None or dataset not in range(len(offsets)):
            raise InputError(
                f"it has {len(offsets)} data sets. Select one with `dataset`, from 0 to {len(offsets) - 1}."
            )
        if len(offsets) > 1:
            logger.info("Reading data set %d of the %d in %s, counted from 0", dataset, len(offsets), path.name)
        _validate_encoding(_open_dataset(path, offsets[dataset], only_text=True).text)
        flow_data = _open_dataset(path, offsets[dataset], only_text=False)
        values = flow_data.as_array(preprocess=True)
    if len(values) != flow_data.event_count:
        raise InputError(f"it declares {flow_data.event_count:,} events, but has {len(values):,}. Export it again.")
    return flow_data, values


def _open_dataset(path: Path, offset: int, *, only_text: bool) -> Any:
    """Return the `flowio.FlowData` that starts at the byte `offset`."""
    with path.open("rb") as file:
        file.seek(offset)
        header = file.read(_HEADER_LENGTH)
        if not offset and not header.startswith(b"FCS"):
            raise InputError(f"it is not an FCS file: it starts with {header[:6]!r} instead of 'FCS'.")
        # Some files lack $BEGINDATA, so the header's offsets have priority. They are 0 beyond 99,999,999 bytes.
        has_header_offsets = all(int(header[field].strip() or 0) for field in _DATA_OFFSET_FIELDS)
        return import_optional("flowio", "fcs").FlowData(
            file,
            ignore_offset_error=True,
            use_header_offsets=has_header_offsets,
            only_text=only_text,
            nextdata_offset=offset,
        )


def _validate_encoding(keywords: dict[str, str]) -> None:
    for pattern, decodable in _DECODABLE_VALUES.items():
        for key in filter(re.compile(pattern).fullmatch, keywords):
            value = keywords[key].strip().upper()
            if value not in decodable or (value == "64" and keywords["datatype"].upper() == "I"):
                raise InputError(
                    f"the FlowIO library cannot decode FCS files with ${key.upper()} = {value}, although the standard "
                    "allows it. Export the events as FCS 3.1 with floating-point values."
                )


def _compensate_spillover(values: Floats, channels: pd.Index, spillover: str) -> bool:
    """Multiply `values` in place by the inverse of the matrix in `spillover`; return whether it was applied."""
    count_field, *fields = (field.strip() for field in spillover.split(","))
    with convert_parse_errors("an FCS file with a valid spillover matrix", ValueError, pd.errors.InvalidIndexError):
        n_channels = int(count_field)
        columns = channels.get_indexer(pd.Index(fields[:n_channels]))
        if (columns < 0).any() or len(fields) != n_channels * (n_channels + 1):
            logger.info("The spillover matrix names other channels, as in a compensated export; it is not applied")
            return False
        matrix = np.array(fields[n_channels:], float).reshape(n_channels, n_channels)
        inverse = np.linalg.inv(matrix)
    if np.array_equal(matrix, np.eye(n_channels)):
        return False
    values[:, columns] = values[:, columns] @ inverse
    logger.info("Compensated %d channels with the file's spillover matrix", n_channels)
    return True

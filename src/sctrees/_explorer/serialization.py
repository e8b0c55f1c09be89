"""The binary format of the viewer's payloads. `js/payloads.js` deserializes it."""

import json
import zlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sctrees._base.types import Floats

type Payload = dict[str, Any]
"""JSON values and one-dimensional arrays of uint8, int32 or float32, by name."""

_COMPRESSION_LEVEL = 4  # zlib's scale of 1 to 9; a compromise between writing time and page size
_FLOAT32_BITS = 24  # the significand of float32
_DISPLAY_BITS = 14  # about four decimal digits


def serialize_payload(payload: Payload) -> bytes:
    """Return a JSON header line followed by the arrays, deflated. Each array is byte-shuffled to compress better."""
    arrays = {name: value for name, value in payload.items() if isinstance(value, np.ndarray)}
    header = {
        "values": {name: value for name, value in payload.items() if name not in arrays},
        "arrays": [[name, array.dtype.name, len(array)] for name, array in arrays.items()],
    }
    byte_planes = [np.ascontiguousarray(array)[:, None].view(np.uint8).T.tobytes() for array in arrays.values()]
    header_line = json.dumps(header, separators=(",", ":"), allow_nan=False).encode() + b"\n"
    return zlib.compress(b"".join([header_line, *byte_planes]), _COMPRESSION_LEVEL)


def round_significand(values: ArrayLike, n_bits: int) -> Floats:
    """Return `values` as float32 with `n_bits` significant bits, which compresses well. Infinity becomes NaN."""
    significand, exponent = np.frexp(np.asarray(values, dtype=float))
    with np.errstate(over="ignore"):
        result = np.ldexp(np.rint(significand * 2.0**n_bits), exponent - n_bits).astype(np.float32)
    result[~np.isfinite(result)] = np.nan
    return result


def round_for_display(values: Floats) -> Floats:
    """Return `values` as float32, to about four digits of both magnitude and range. Integers keep full precision."""
    finite = values[np.isfinite(values)].astype(float)
    if (finite == np.rint(finite)).all() or not np.ptp(finite):
        return round_significand(values, _FLOAT32_BITS)
    offset_bits = int(np.log2(max(np.abs(finite).max() / np.ptp(finite), 1)))
    return round_significand(values, min(_FLOAT32_BITS, _DISPLAY_BITS + offset_bits))

"""Read the payloads of an offline page."""

import base64
import json
import re
import zlib
from itertools import pairwise

import numpy as np


def extract_payloads(html):
    return {key: base64.b64decode(encoded) for key, encoded in re.findall(r'octet-stream" id="(.+?)">(.*?)<', html)}


def read_manifest(html):
    return deserialize_payload(extract_payloads(html)["manifest"])


def get_names(items):
    return [item["name"] for item in items]


def deserialize_payload(serialized):
    header, _, data = zlib.decompress(serialized).partition(b"\n")
    header = json.loads(header)
    for name, dtype, length in header["arrays"]:
        itemsize = np.dtype(dtype).itemsize
        planes = np.frombuffer(data, np.uint8, itemsize * length).reshape(itemsize, length)
        header["values"][name] = planes.T.copy().view(dtype).ravel()
        data = data[planes.size :]
    return header["values"]


def read_genes(html):
    """Return the values of each gene that the page holds, in the order of the leaves."""
    payloads = extract_payloads(html)
    n_cells = len(deserialize_payload(payloads["names"])["names"])
    columns = []
    for block in (deserialize_payload(payloads[key]) for key in payloads if key.startswith("genes/")):
        for start, stop in pairwise(block["offsets"]):
            columns.append(np.zeros(n_cells))
            columns[-1][np.cumsum(block["steps"][start:stop])] = block["values"][start:stop]
    manifest = read_manifest(html)
    return dict(zip(manifest["genes"][: manifest["includedGeneCount"]], columns, strict=True))

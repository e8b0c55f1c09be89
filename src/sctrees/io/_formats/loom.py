"""Read the loom files of velocyto, SCENIC and the Human Cell Atlas."""

import html
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from sctrees._base.optional import import_optional
from sctrees.io._files import convert_parse_errors

# The attributes that contain the names, in order of preference.
_CELL_NAME_ATTRIBUTES = ("CellID", "obs_names", "cell_names", "cell_id")
_GENE_NAME_ATTRIBUTES = ("Gene", "var_names", "gene_names", "gene_name", "Accession")


def read_loom(path: Path, file: h5py.File) -> AnnData:
    """Return cells by genes with sparse layers. `file` is `path`, opened."""
    loompy = import_optional("loompy", "loom")
    with convert_parse_errors("a complete loom file", KeyError, ValueError):
        with loompy.connect(str(path), "r", validate=False) as loom:
            layers = {
                name: sparse.csr_matrix(layer.sparse().T, dtype=layer.dtype) for name, layer in loom.layers.items()
            }
        matrix = layers.pop("")
        obs, obsm = _read_attributes(file["col_attrs"], _CELL_NAME_ATTRIBUTES, matrix.shape[0])
        var, varm = _read_attributes(file["row_attrs"], _GENE_NAME_ATTRIBUTES, matrix.shape[1])
        return AnnData(matrix, obs, var, obsm=obsm, varm=varm, layers=layers)


def _read_attributes(
    group: h5py.Group, name_attributes: tuple[str, ...], length: int
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the table of the one-dimensional attributes, and the others. loompy would drop non-ASCII characters."""
    attributes = {
        name: np.vectorize(html.unescape, [object])(item.asstr("utf-8")[:])
        if h5py.check_string_dtype(item.dtype)
        else item[:]
        for name, item in group.items()
    }
    names = next((attributes.pop(name) for name in name_attributes if name in attributes), np.arange(length))
    columns = {name: values for name, values in attributes.items() if values.ndim == 1 and not values.dtype.names}
    matrices = {name: values for name, values in attributes.items() if name not in columns}
    table = pd.DataFrame(columns, pd.Index(names).astype(str))
    return table, {name: pd.DataFrame(m, table.index) if m.ndim == 1 else m for name, m in matrices.items()}

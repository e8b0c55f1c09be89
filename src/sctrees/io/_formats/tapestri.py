"""Read the variants and proteins in the HDF5 file of Mission Bio's Tapestri pipeline."""

import h5py
import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._base.memory import require_memory

VARIANTS_GROUP = "assays/dna_variants"
_PROTEIN_GROUP = "assays/protein_read_counts"
_BYTES_PER_CALL = 6  # the stored int8, its int8 code, and the float32 that `io.read_mutations` returns


def read_tapestri(assay: h5py.Group) -> AnnData:
    """Read the group `VARIANTS_GROUP`, whose layers have the shape (n_barcodes, n_variants)."""
    layers = {name: assay["layers"][name] for name in ("DP", "GQ", "AF") if name in assay["layers"]}
    calls = assay["layers/NGT"]
    n_bytes = _BYTES_PER_CALL * calls.size + sum(layer.nbytes for layer in layers.values())
    require_memory(n_bytes, "Reading this Tapestri file", "Export fewer variants.")
    obs = _read_attributes(assay["ra"], "barcode")
    var = _read_attributes(assay["ca"], "id")
    adata = AnnData(calls[()], obs, var, layers={name: layer[()] for name, layer in layers.items()})
    if _PROTEIN_GROUP in assay.file:
        adata.obsm["protein"] = _read_proteins(assay.file[_PROTEIN_GROUP], obs)
    return adata


def _read_proteins(assay: h5py.Group, obs: pd.DataFrame) -> pd.DataFrame:
    """Return the antibody counts of the cells `obs`, with NaN for those that the assay lacks."""
    cells = _read_attributes(assay["ra"], "barcode")
    counts = pd.DataFrame(
        assay["layers/read_counts"][()].astype(np.float32), columns=_read_attributes(assay["ca"], "id").index
    )
    # Barcodes repeat between the samples of a merged file.
    keys = ["barcode", *({"sample_name"} & set(cells) & set(obs))]
    counts.index, index = (pd.MultiIndex.from_frame(table.reset_index(names="barcode")[keys]) for table in (cells, obs))
    return counts.reindex(index).set_axis(obs.index)


def _read_attributes(group: h5py.Group, index_name: str) -> pd.DataFrame:
    columns = {
        name: item.asstr("utf-8")[()] if h5py.check_string_dtype(item.dtype) else np.asarray(item)
        for name, item in group.items()
        if isinstance(item, h5py.Dataset) and item.shape == group[index_name].shape
    }
    names = columns.pop(index_name).astype(str).tolist()
    return pd.DataFrame(columns, index=names)

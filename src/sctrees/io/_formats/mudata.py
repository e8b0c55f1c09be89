"""Read one modality of a MuData file."""

import re
from pathlib import Path

import numpy as np
from anndata import AnnData

from sctrees._adata.inputs.validation import format_names
from sctrees._base.errors import InputError
from sctrees._base.log import logger
from sctrees._base.optional import import_optional
from sctrees.io._files import convert_parse_errors

_EXPRESSION_MODALITY = re.compile(r"rna|gex|gene[ _]expression", re.IGNORECASE)


def read_mudata(path: Path, modality: str | None) -> AnnData:
    """Return `modality`, by default the only one or the RNA, with the annotations and embeddings that all share."""
    mudata = import_optional("mudata", "mudata")
    with convert_parse_errors("a complete h5mu file", KeyError, ValueError, TypeError):
        container = mudata.read_h5mu(path)
    names = list(container.mod)
    if modality is None:
        modality = names[0] if len(names) == 1 else next(filter(_EXPRESSION_MODALITY.fullmatch, names), None)
    if modality not in names:
        raise InputError(f"`modality` must name one of its modalities: {format_names(names)}.")
    if len(names) > 1:
        logger.info("Reading %r of the modalities %s; `modality` selects another", modality, format_names(names))
    adata = container.mod[modality]
    # `obsmap` has each cell's row in the modality, from 1, and 0 for a cell that the modality lacks.
    rows = np.argsort(container.obsmap[modality].ravel())[-adata.n_obs :]
    for name, column in container.obs.iloc[rows].items():
        if name not in adata.obs and not name.startswith(f"{modality}:"):
            adata.obs[name] = column.array
    for name, values in container.obsm.items():
        if name not in (*names, *adata.obsm) and isinstance(values, np.ndarray):
            adata.obsm[name] = values[rows]
    return adata

"""Read the table of differential expression."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.selection import find_indices
from sctrees._adata.storage.results import read_result


def read_expression_table(adata: AnnData, key: str, group: str | Sequence[str] | None) -> pd.DataFrame:
    """Return a copy of the rows of the groups `group`, or of all groups."""
    table = read_result(adata, key, "differential_expression")["table"]
    if group is not None:
        names = [str(name) for name in np.atleast_1d(group)]
        find_indices(table["group"].cat.categories, names, "group", "the groups that were tested")
        table = table[table["group"].isin(names)]
    return table.reset_index(drop=True).astype({"gene": str})

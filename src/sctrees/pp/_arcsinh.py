"""`pp.arcsinh`."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from anndata import AnnData

from sctrees._adata.inputs.matrices import format_slot_name, get_matrix, read_rows
from sctrees._adata.inputs.selection import MaskVar, find_indices, read_var_mask
from sctrees._adata.inputs.validation import format_names
from sctrees._adata.storage.results import find_entry, store_result, validate_target
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError


@fill_shared_docs
def arcsinh(
    adata: AnnData,
    cofactor: float | Mapping[str, float] = 5.0,
    *,
    layer: str | None = None,
    mask_var: MaskVar = None,
    copy: bool = False,
) -> AnnData | None:
    """Replace cytometry intensities x by `arcsinh(x / cofactor)`. A channel is never transformed twice.

    Parameters
    ----------
    {adata}
    cofactor
        5 suits mass cytometry, and about 150 flow cytometry. A mapping gives each channel its own, and leaves the
        channels that it does not name unchanged.
    layer
        A layer to transform instead of `X`.
    {mask_var}
    {copy}

    Returns
    -------
    The copy, or None.

    `X`, or the layer
        The transformed values, as floats. A sparse matrix stays sparse.
    `var["arcsinh_cofactor"]`, or `var["arcsinh_cofactor_<layer>"]`
        Each channel's cofactor; NaN for those not transformed.

    Examples
    --------
    >>> adata = sct.datasets.bifurcation(200)
    >>> sct.pp.arcsinh(adata, 150)
    """
    validate_target(adata, "arcsinh", copy=copy)
    if adata.isbacked and layer is None and not copy:
        raise InputError("Transforming `X` would overwrite the backed file. Pass `copy=True`, or use `.to_memory()`.")
    is_selected = read_var_mask(adata, mask_var)
    cofactors = np.full(adata.n_vars, np.nan)
    if isinstance(cofactor, Mapping | pd.Series):
        indices = find_indices(adata.var_names, list(cofactor.keys()), "cofactor", "adata.var_names")
        cofactors[indices] = [value for _, value in cofactor.items()]
        is_selected = is_selected & np.isin(np.arange(adata.n_vars), indices)
    else:
        cofactors[:] = cofactor
    if not (np.isfinite(cofactors[is_selected]) & (cofactors[is_selected] > 0)).all():
        raise InputError(f"`cofactor` must be positive, not {cofactor!r}.")
    column = "arcsinh_cofactor" if layer is None else f"arcsinh_cofactor_{layer}"
    previous_cofactors = adata.var[column].to_numpy(float) if column in adata.var else np.full(adata.n_vars, np.nan)
    if len(already_transformed := adata.var_names[is_selected & np.isfinite(previous_cofactors)]):
        raise InputError(
            f"{format_names(already_transformed)} in adata.{format_slot_name(layer)} were already transformed. "
            f"If you have since restored the intensities, delete adata.var[{column!r}]."
        )

    values = read_rows(get_matrix(adata, layer))
    values = values.astype(np.result_type(values.dtype, np.float32))  # a copy: `raw` or a layer may share the original
    if not isinstance(values, np.ndarray):
        entries = values.tocoo()
        is_selected_entry = is_selected[entries.col]
        entries.data[is_selected_entry] = np.arcsinh(
            entries.data[is_selected_entry] / cofactors[entries.col[is_selected_entry]]
        )
        values = entries.asformat(values.format)
    else:
        values[:, is_selected] = np.arcsinh(values[:, is_selected] / cofactors[is_selected])
    var = {column: np.where(is_selected, cofactors, previous_cofactors)}
    result = store_result(
        adata, "arcsinh", tool="arcsinh", params={"layer": layer}, uns=find_entry(adata, "arcsinh"), var=var, copy=copy
    )
    target = adata if result is None else result
    if layer is None:
        target.X = values
    else:
        target.layers[layer] = values
    return result

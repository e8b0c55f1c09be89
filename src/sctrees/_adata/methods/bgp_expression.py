"""Choose the matrix and the genes that BGP fits, and read them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.stats import iqr

from sctrees._adata.inputs.count_recovery import invert_log1p
from sctrees._adata.inputs.count_search import find_counts, require_counts
from sctrees._adata.inputs.counts import Counts
from sctrees._adata.inputs.genes import get_raw_names, match_names
from sctrees._adata.inputs.matrices import format_slot_name, get_matrix, read_csr, read_dense, read_rows, select_evenly
from sctrees._adata.inputs.selection import MaskVar, find_indices, read_var_mask
from sctrees._adata.inputs.validation import format_names
from sctrees._adata.inputs.values import validate_values
from sctrees._base.errors import InputError, NotFoundError
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Floats, Ints
from sctrees._methods.bgp.covariates import Covariates, find_arm_dependent_genes
from sctrees._methods.bgp.summary import Likelihood

_MAX_LOG_EXPRESSION = 30  # a larger non-negative value suggests that the matrix is not log-transformed
_MAX_CONSTANT_SPREAD = 0.05  # interquartile range of logarithms; recovered units and totals are not exact
_MIN_LIBRARY_GENES = 10  # the total of fewer genes reflects their own expression, not the sequencing depth


@dataclass(frozen=True)
class ExpressionSource:
    """The matrix that was fitted, and how its values convert to counts."""

    layer: str | None = None
    use_raw: bool = False
    count_unit: Floats | None = None  # (n_obs,): the value of one count; None unless the values are counts
    log_factor: float | None = None  # as in `invert_log1p`

    @classmethod
    def from_counts(cls, adata: AnnData, counts: Counts, use_raw: bool) -> Self:
        """Describe the matrix that `counts` reads."""
        layer = {format_slot_name(name): name for name in adata.layers}.get(counts.slot)
        unit = np.ones(adata.n_obs) if counts.unit is None else counts.unit
        return cls(layer, use_raw or counts.slot == "raw", unit, counts.log_factor)

    @property
    def description(self) -> str:
        """The name of the matrix, for messages."""
        return "adata.raw" if self.use_raw else f"adata.{format_slot_name(self.layer)}"

    @property
    def fields(self) -> Mapping[str, Any]:
        """The fields that are stored in `uns`."""
        fields = {"layer": self.layer, "use_raw": self.use_raw, "log_factor": self.log_factor}
        return {name: value for name, value in fields.items() if value is not None}

    def holds_counts(self, adata: AnnData) -> bool:
        """Return whether the matrix still converts to whole counts."""
        assert self.count_unit is not None
        rows = select_evenly(adata.n_obs, 32)
        values = read_csr(_get_raw_matrix(adata) if self.use_raw else get_matrix(adata, self.layer), rows).tocoo()
        counts = invert_log1p(values.data, self.log_factor) / self.count_unit[rows][values.row]
        return np.allclose(counts, np.rint(counts), rtol=0.01)

    def read_genes(self, adata: AnnData, names: pd.Index, genes: Ints, rows: Ints) -> Any:
        """Load the `genes` among `names`, dense or as CSC. `names` are `var_names`, then those that only `raw` has."""
        matrix = _get_raw_matrix(adata) if self.use_raw else get_matrix(adata, self.layer)
        columns = match_names(get_raw_names(adata), names)[genes] if self.use_raw else genes
        if (columns == NULL).any():
            raise NotFoundError(f"{format_names(names[genes[columns == NULL]])} is not in adata.raw.var_names.")
        if sparse.issparse(read_rows(matrix, slice(1))):
            values = read_rows(matrix)[:, columns][rows].tocsc()
        else:
            values = read_dense(matrix, self.description, columns, np.result_type(matrix.dtype, np.float32))
            values = values if len(rows) == len(values) else values[rows]
        if self.count_unit is None:
            return values
        counts = sparse.csc_array(values)
        counts.data = np.rint(invert_log1p(counts.data, self.log_factor) / self.count_unit[rows][counts.indices])
        return counts


@dataclass(frozen=True)
class Expression:
    """The genes to fit, and the likelihood that suits their values."""

    source: ExpressionSource
    likelihood: Likelihood
    names: pd.Index  # `var_names`, then the selected genes that only `raw` has
    genes: Ints  # indices into `names`
    counts: Counts | None  # of all genes, for the size factors
    must_be_logarithmic: bool = False  # if the user has named neither the values nor their likelihood

    def load_values(self, adata: AnnData, rows: Ints) -> Any:
        """Load the genes in `rows`, and validate the values."""
        values = self.source.read_genes(adata, self.names, self.genes, rows)
        entries = values if isinstance(values, np.ndarray) else values.data
        description = self.source.description
        if n_nonfinite := (~np.isfinite(entries)).sum():
            raise InputError(
                f"{description} contains {n_nonfinite:,} NaN or infinite values. Exclude those genes with `mask_var=`."
            )
        if self.must_be_logarithmic and entries.max(initial=0) > _MAX_LOG_EXPRESSION and entries.min() >= 0:
            raise InputError(
                f"{description} reaches {entries.max():,.0f}, but holds no counts. Run `scanpy.pp.log1p`, or pass "
                "`likelihood='gaussian'` to fit the values unchanged."
            )
        return values

    def estimate_size_factors(self, rows: Ints, cells: Covariates, workers: Workers) -> Floats | None:
        """Return the library sizes of `rows` over their median, without the genes that differ most between the arms.

        Values that were normalized by other size factors, such as scran's, keep those.
        """
        if self.counts is None:
            return None
        library_size = np.zeros(self.counts.stored.shape[0])
        library_size[self.counts.cells] = self.counts.library_size
        library_size = library_size[rows]
        if self.counts.unit is not None:
            unit = self.counts.unit[rows]
            if (iqr(np.log([unit, unit * library_size.clip(1)]), axis=1) > _MAX_CONSTANT_SPREAD).all():
                return np.median(unit) / unit
        counts = replace(self.counts, cells=rows)
        if len(counts.genes) < _MIN_LIBRARY_GENES and counts.read_block(slice(None)).sum() >= library_size.sum():
            return np.ones(len(rows))
        weights = cells.build_arm_weights(library_size)
        arm_counts = np.sum(
            list(workers.map(lambda block: weights[:, block] @ counts.read_block(block), counts.blocks)), 0
        )
        dependent = counts.take_genes(find_arm_dependent_genes(arm_counts))
        excluded = np.concatenate(
            list(workers.map(lambda block: dependent.read_block(block).sum(axis=1), counts.blocks))
        )
        size = np.maximum(library_size - excluded, 0) + 1
        return size / np.median(size)


def select_expression(
    adata: AnnData, layer: str | None, use_raw: bool, mask_var: MaskVar, likelihood: str, workers: Workers
) -> Expression:
    """Interpret these arguments of `tl.bgp`."""
    if likelihood not in ("auto", "negative_binomial", "gaussian"):
        raise InputError(f"`likelihood` must be 'auto', 'negative_binomial' or 'gaussian', not {likelihood!r}.")
    if use_raw and layer is not None:
        raise InputError(f"Pass either `use_raw=True` or `layer={layer!r}`, not both.")
    names, genes = _select_genes(adata, mask_var, use_raw, allow_raw=layer is None)
    use_raw = use_raw or len(names) > adata.n_vars
    source = ExpressionSource(layer, use_raw)
    # An AnnData of one matrix confines the search for counts to it.
    searched = adata
    if use_raw:
        assert adata.raw is not None
        searched = _wrap_matrix(adata, _get_raw_matrix(adata), adata.raw.var.set_axis(get_raw_names(adata)))
    elif likelihood == "gaussian" and layer is None:
        searched = _wrap_matrix(adata, get_matrix(adata, None), adata.var)
    counts = (require_counts if likelihood == "negative_binomial" else find_counts)(searched, layer, workers)

    if counts is not None and (likelihood != "gaussian" or counts.unit is None):
        counts = counts.as_stored()  # the dispersion absorbs the amplification of reads
        has_counts = match_names(counts.names, names)[genes] != NULL
        if has_counts.any():
            source = ExpressionSource.from_counts(adata, counts, use_raw)
            resolved: Likelihood = "gaussian" if likelihood == "gaussian" else "negative_binomial"
            return Expression(source, resolved, names, genes[has_counts], counts)
    if likelihood == "negative_binomial":
        raise InputError("`likelihood='negative_binomial'` needs gene counts, but `mask_var` selects other features.")
    if layer is None and not use_raw:
        validate_values(adata, None, genes, allow_linear=True)
    return Expression(source, "gaussian", names, genes, None, likelihood == "auto" and layer is None)


def _select_genes(adata: AnnData, mask_var: MaskVar, use_raw: bool, allow_raw: bool) -> tuple[pd.Index, Ints]:
    """Return `var_names` followed by the selected genes that only `raw` has, and the selected indices into these."""
    names = adata.var_names
    is_named = pd.api.types.is_list_like(mask_var) and pd.api.types.infer_dtype(mask_var) == "string"
    if use_raw:
        _get_raw_matrix(adata)
    if adata.raw is None or not ((is_named and allow_raw) or (use_raw and mask_var is None)):
        return names, np.flatnonzero(read_var_mask(adata, mask_var))
    raw_names = get_raw_names(adata)
    all_names = names.append(raw_names[match_names(names, raw_names) == NULL])
    if mask_var is None:
        return all_names, np.flatnonzero(match_names(raw_names, all_names) != NULL)
    genes = np.unique(find_indices(all_names, list(mask_var), "mask_var", "adata.var_names or adata.raw.var_names"))
    in_var = genes[genes < len(names)]
    raw_only = all_names[genes[len(in_var) :]]
    return names.append(raw_only), np.r_[in_var, len(names) + np.arange(len(raw_only))]


def _get_raw_matrix(adata: AnnData) -> Any:
    if adata.raw is None:
        raise InputError("adata.raw is empty, but `use_raw=True` or the stored result refers to it.")
    return adata.raw.X


def _wrap_matrix(adata: AnnData, matrix: Any, var: Any) -> AnnData:
    uns = {"log1p": adata.uns["log1p"]} if "log1p" in adata.uns else None
    return AnnData(read_rows(matrix), var=var, uns=uns)

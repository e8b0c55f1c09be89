"""`pp.filter_genotypes`."""

import numpy as np
from anndata import AnnData

from sctrees._adata.inputs.genotypes import is_percentage, iterate_row_blocks, read_allele_counts, read_codes
from sctrees._adata.inputs.matrices import get_matrix
from sctrees._adata.storage.results import store_result, validate_target
from sctrees._adata.trees.serialization import validate_not_tree_key
from sctrees._base.docs import fill_shared_docs
from sctrees._base.errors import InputError
from sctrees._base.log import logger
from sctrees._base.types import Bools, Floats

# For each criterion: the default layer names, and the default minimum (reads, Phred score, fraction of reads).
_DEFAULTS = {"depth": (("DP", "total"), 10.0), "quality": (("GQ",), 30.0), "frequency": (("AF",), 0.2)}
_MIN_INFORMATIVE_CARRIERS = 20  # such a mutation can define a clone, even on a weak amplicon


@fill_shared_docs
def filter_genotypes(
    adata: AnnData,
    *,
    layer: str | None = None,
    min_depth: float | None = None,
    min_quality: float | None = None,
    min_frequency: float | None = None,
    max_missing_per_mutation: float | None = None,
    max_missing_per_cell: float | None = None,
    min_mutated: float = 0.0,
    depth_layer: str | None = None,
    quality_layer: str | None = None,
    frequency_layer: str | None = None,
    key_added: str = "filter_genotypes",
    copy: bool = False,
) -> AnnData | None:
    """Make weak mutation calls missing, then remove the mutations and the cells that have too few calls.

    A call is 0 (absent), 1 or 2 (present), or 3 or NaN (missing). The log says what was removed.

    Parameters
    ----------
    {adata}
    layer
        The layer that contains the calls; by default `X`.
    min_depth
        The minimum number of reads for a call. By default 10, if there is a layer of depths.
    min_quality
        The minimum genotype quality for a call. By default 30, if there is a layer of qualities.
    min_frequency
        The minimum fraction of mutant reads for a call of 1 or 2. By default 0.2, if there is such a layer, or
        the layers `"mutant"` and `"total"`.
    max_missing_per_mutation
        Remove a mutation that is missing in more than this fraction of the cells. By default 0.5; but if the median
        mutation is missing in more, or if 20 cells carry this one, only if it has under half the median's calls.
    max_missing_per_cell
        Then remove a cell in which more than this fraction of the remaining mutations is missing. The
        default is likewise.
    min_mutated
        Remove a mutation that is present in less than this fraction of the cells.
    depth_layer, quality_layer, frequency_layer
        By default `"DP"` (or else `"total"`), `"GQ"` and `"AF"`. Frequencies are percentages if any exceeds 1.
    {key_added}
    {copy}

    Returns
    -------
    The copy, or None. Cells and mutations are removed in place, as by scanpy's filters.

    `X`, or the layer
        The calls as dense float32, with NaN for those that are missing.
    `layers["filter_genotypes_before"]`
        The calls before any filtering, as the codes 0 to 3.
    `uns["filter_genotypes"]`
        `masked_calls` counts the calls made missing for `depth`, then `quality`, then `frequency`;
        `removed_cells`, `removed_mutations` (too often missing) and `rare_mutations` name the rest; and `params`.

    Examples
    --------
    >>> adata = sct.datasets.clones(100, 12, 3, depth=30)
    >>> sct.pp.filter_genotypes(adata, min_depth=5)
    """
    validate_target(adata, key_added, copy=copy)
    validate_not_tree_key(adata, key_added)
    if adata.isbacked and not copy:
        raise InputError("A backed AnnData cannot be subset in place. Pass `copy=True`, or use `.to_memory()`.")
    fractions = {
        "max_missing_per_mutation": max_missing_per_mutation,
        "max_missing_per_cell": max_missing_per_cell,
        "min_mutated": min_mutated,
    }
    for argument, fraction in (fractions | {"min_frequency": min_frequency or 0}).items():
        if not 0 <= (fraction or 0) <= 1:
            raise InputError(f"`{argument}` must be a fraction from 0 to 1, not {fraction!r}.")
    unfiltered = read_codes(adata, layer)
    if not unfiltered.size:
        raise InputError(f"There are no calls to filter: adata has the shape {adata.shape}.")
    called = unfiltered != 3
    mutant = (unfiltered == 1) | (unfiltered == 2)
    params: dict[str, object] = {"layer": layer, **fractions}
    masked = {}
    for kind, name, minimum in (
        ("depth", depth_layer, min_depth),
        ("quality", quality_layer, min_quality),
        ("frequency", frequency_layer, min_frequency),
    ):
        default_names, default_minimum = _DEFAULTS[kind]
        name = name or next((default for default in default_names if default in adata.layers), None)
        is_derived = kind == "frequency" and not name and {"mutant", "total"} <= set(adata.layers)
        if name or minimum or is_derived:
            minimum = default_minimum if minimum is None else minimum
            if is_derived and (reads := read_allele_counts(adata)):
                is_low = (reads[0] / reads[1].clip(1) < minimum) & (reads[1] > 0)
            else:
                name = name or default_names[0]
                is_low = _find_entries_below(adata, kind, name, minimum)
            is_low &= called & (mutant if kind == "frequency" else True)
            called &= ~is_low
            masked[kind] = int(is_low.sum())
            params |= {f"{kind}_layer": name, f"min_{kind}": minimum}

    n_carriers = (mutant & called).sum(axis=0)
    covered, params["max_missing_per_mutation"] = _find_covered(
        (~called).mean(axis=0), max_missing_per_mutation, is_informative=n_carriers >= _MIN_INFORMATIVE_CARRIERS
    )
    rare = covered & (n_carriers / len(called) < min_mutated)
    if not (mutations := covered & ~rare).any():
        raise InputError(
            f"No mutation would be left: {(~covered).sum():,} fail `max_missing_per_mutation` and {rare.sum():,} fail "
            "`min_mutated`. Relax these, or `min_depth` and `min_quality`."
        )
    cells, params["max_missing_per_cell"] = _find_covered((~called[:, mutations]).mean(axis=1), max_missing_per_cell)
    if not cells.any():
        raise InputError(f"No cell would be left with `max_missing_per_cell={max_missing_per_cell}`. Raise it.")

    report = {
        "masked_calls": masked,
        "removed_cells": adata.obs_names[~cells].to_numpy(object),
        "removed_mutations": adata.var_names[~covered].to_numpy(object),
        "rare_mutations": adata.var_names[rare].to_numpy(object),
    }
    reasons = "".join(f"{n:,} calls masked for {kind}; " for kind, n in masked.items())
    logger.info(
        f"{reasons}{(~cells).sum():,} of {adata.n_obs:,} cells and {(~covered).sum():,} of {adata.n_vars:,} mutations "
        f"removed for missing calls; {rare.sum():,} mutations removed as rare"
    )
    called, unfiltered = (values[cells].compress(mutations, axis=1) for values in (called, unfiltered))
    calls = np.where(called, unfiltered, np.float32("nan"))
    subset = (adata.to_memory() if adata.isbacked else adata)[cells][:, mutations].copy()
    if copy:
        adata = subset
    else:  # anndata has no public way to subset in place; scanpy's filters use this call too
        adata._init_as_actual(subset)
    unfiltered_layer = f"{key_added}_before"
    store_result(
        adata,
        key_added,
        tool="filter_genotypes",
        params=params,
        uns=report,
        layers={unfiltered_layer: adata.layers.get(unfiltered_layer, unfiltered)},
    )
    if layer is None:
        adata.X = calls
    else:
        adata.layers[layer] = calls
    return adata if copy else None


def _find_covered(missing: Floats, limit: float | None, *, is_informative: Bools | bool = False) -> tuple[Bools, float]:
    """Return where the fractions `missing` are within `limit`, and the limit.

    Its default is 0.5, or half the median's calls for sparse data and where `is_informative`.
    """
    if limit is not None:
        return missing <= limit, limit
    median = float(np.median(missing[missing < 1])) if (missing < 1).any() else 0.0
    limit = (1 + median) / 2 if median > 0.5 else 0.5
    return missing <= np.where(is_informative, (1 + median) / 2, limit), limit


def _find_entries_below(adata: AnnData, kind: str, name: str, minimum: float) -> Bools:
    """Return the mask (n_cells, n_mutations) of the entries of the layer `name` below `minimum`; False for NaN."""
    matrix = get_matrix(adata, name, f"{kind}_layer")
    description = f"adata.layers[{name!r}]"
    if kind == "frequency" and is_percentage(matrix, description):
        minimum *= 100
    # Compared in float32, a stored 0.35 is not below 0.35.
    return np.concatenate(
        [values.astype(np.float32) < np.float32(minimum) for _, values in iterate_row_blocks(matrix, description)]
    )

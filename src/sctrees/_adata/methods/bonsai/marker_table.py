"""Compute the table of the markers of sets of cells."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from sctrees._adata.inputs.annotations import BatchKey, read_batches
from sctrees._adata.inputs.counts import Counts
from sctrees._adata.inputs.genes import find_restored_genes
from sctrees._adata.inputs.validation import format_names
from sctrees._adata.methods.bonsai.expression import Expression, iterate_expression
from sctrees._adata.methods.bonsai.features import Features, NoSignalError, build_sanity_features, compute_features
from sctrees._adata.methods.bonsai.inputs import CountInput, Input, ValueInput
from sctrees._adata.methods.bonsai.posteriors import map_posteriors
from sctrees._adata.methods.bonsai.sources import InputOptions
from sctrees._base.errors import InputError
from sctrees._base.memory import require_memory
from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import NULL, Bools, Floats, Ints
from sctrees._methods.bonsai.inference.contrasts import Contrast, Design, contrast_counts, contrast_values, pool_strata
from sctrees._methods.bonsai.inference.markers import PairwiseScorer
from sctrees._methods.sanity.model import fit_sanity
from sctrees._tree.editing import prune_tree
from sctrees._tree.tree import Tree

_BYTES_PER_MARKER_ROW = 500.0  # the table's columns, scanpy's arrays, and the sums behind them
_MAX_SCORED_CELLS = 5000  # the paper's score visits every gene in every cell, so beyond this it uses a sample
_MIN_SCORED_GROUP_CELLS = 50  # keeps the sampling error of a score below 0.04
_SCORE_DECIMALS = 3  # further digits are quadrature error
_BLOCK_VALUES = 2**20  # dense values per task
_BLOCK_CELLS = 1024  # of counts in memory, per read

type _Columns = dict[str, Floats]  # each (n_groups, n_features)


def compute_marker_table(
    adata: AnnData,
    key: str,
    tree: Tree,
    groups: dict[str, Ints],
    reference: Ints | None,
    workers: Workers,
    mask: Bools | None = None,
    overrides: InputOptions | None = None,
    *,
    with_score: bool = True,
) -> pd.DataFrame:
    """Return one row per group and gene, by descending `rank_score`. `tree` is `read_tree(adata, key)`.

    `groups` maps names to disjoint rows of `adata`. Each is compared with the rows of `reference` that are in no
    group, or else with all other cells. Without a `mask` over `var`, the genes of `find_restored_genes` are included.
    The column `score` takes most of the time, and is left out unless `with_score`.
    """
    overrides = overrides or InputOptions()
    design = _build_design(tree, groups, reference, adata.n_obs)
    strata = _find_strata(adata, overrides.batch_key, design, list(groups))
    var_mask = np.ones(adata.n_vars, bool) if mask is None else mask
    raw_mask = find_restored_genes(adata) if mask is None else None
    n_rows = len(groups) * (var_mask.sum() + (0 if raw_mask is None else raw_mask.sum()))
    require_memory(_BYTES_PER_MARKER_ROW * n_rows, "The marker table", "Use fewer groups, or `mask_var`.")
    names = []
    blocks = []
    for expression in iterate_expression(adata, key, overrides, var_mask, raw_mask, workers):
        with suppress(NoSignalError):
            features, columns, is_variable = _compare_groups(expression, design, strata, workers)
            if with_score:
                columns["score"] = _score_pairs(adata, key, tree, design, features, overrides, workers)
            names += list((features.counts if isinstance(features, CountInput) else features).names[is_variable])
            blocks.append({name: values[:, is_variable] for name, values in columns.items()})
    if not names:
        raise InputError("None of the chosen genes varies between cells, so there are no markers.")
    return _sort_markers({name: np.hstack([block[name] for block in blocks]) for name in blocks[0]}, groups, names)


def _build_design(tree: Tree, groups: dict[str, Ints], reference: Ints | None, n_obs: int) -> Design:
    """Return the design over the rows of adata, and raise if a side of a comparison is empty."""
    group = np.full(n_obs, len(groups) if reference is None else NULL)
    if reference is not None:
        group[reference] = len(groups)
    for index, rows in enumerate(groups.values()):
        group[rows] = index
    group[tree.node_of_rows(n_obs) == NULL] = NULL
    sizes = np.bincount(group[group != NULL], minlength=len(groups) + 1)
    if not sizes[:-1].all():
        raise InputError(f"No cell of {format_names(np.array(list(groups))[sizes[:-1] == 0])} is on the tree.")
    if not sizes[-1] and (reference is not None or len(groups) == 1):
        raise InputError("No cells are left to compare with. Choose a smaller group, or another `reference`.")
    return Design(group, len(groups), against_rest=reference is None)


def _find_strata(adata: AnnData, batch_key: BatchKey, design: Design, names: list[str]) -> Ints | None:
    """Return each row's batch, or NULL; and raise if some group shares no batch with its reference."""
    if batch_key is None:
        return None
    rows = np.flatnonzero(design.group != NULL)
    strata = np.full(adata.n_obs, NULL)
    strata[rows] = read_batches(adata, batch_key, rows)[0]
    sizes = np.zeros((design.n_groups + 1, strata.max() + 1))
    np.add.at(sizes, (design.group[rows], strata[rows]), 1)
    if (is_confounded := ~design.split_sides(sizes).all(axis=0).any(axis=1)).any():
        raise InputError(
            f"`batch_key={batch_key!r}` compares within batches, but no batch has both cells of "
            f"{format_names(np.array(names)[is_confounded])} and cells to compare them with. Omit `batch_key`."
        )
    return strata


def _compare_groups(
    expression: Expression, design: Design, strata: Ints | None, workers: Workers
) -> tuple[CountInput | Features, _Columns, Bools]:
    """Return the features, the columns of the table but `score`, and whether each feature varies."""
    data = expression.data
    design = design.take_cells(data.cells)
    cell_strata = None if strata is None else strata[data.cells]
    features: CountInput | Features
    unit: Floats | float = 1.0
    if isinstance(data, CountInput):
        features = data
        contrast = pool_strata(_contrast_counts(data.counts, design, cell_strata, workers))
        is_variable = (contrast.fraction > 0).any(axis=(0, 1))
        contrast = contrast.to_log_scale(float(data.counts.library_size.mean()))
    else:
        features = compute_features(data, 0.0, workers)
        is_variable = np.ones(len(features.names), bool)
        is_detected = _find_detected(data, features)
        contrast = _contrast_features(features, is_detected, design, cell_strata, workers)
        if is_detected is None and not expression.is_logarithmic:
            unit = np.sqrt(features.variance)  # as in the tree, such features may each have their own unit
    difference = contrast.mean[0] - contrast.mean[1]
    columns = {
        "rank_score": contrast.compute_rank_score() / unit,
        "log2_fold_change": difference / (np.log(2) if expression.is_logarithmic else np.nan),
        "fraction_group": contrast.fraction[0],
        "fraction_reference": contrast.fraction[1],
        "auc": contrast.auc,
        "p_value": contrast.compute_p_values(),
        "difference": difference,
        "error": np.sqrt(contrast.mean_variance.sum(axis=0)),
        "mean": contrast.mean[0],
    }
    return features, columns, is_variable


def _split_strata(strata: Ints | None, n_cells: int) -> list[Ints]:
    if strata is None:
        return [np.arange(n_cells)]
    return [np.flatnonzero(strata == code) for code in np.unique(strata[strata != NULL])]


def _contrast_counts(counts: Counts, design: Design, strata: Ints | None, workers: Workers) -> Iterator[Contrast]:
    """Yield the contrast in each stratum. Without strata, the counts are streamed."""
    n_genes = len(counts.names)
    if strata is None:
        yield contrast_counts(counts.read_block, counts.blocks, n_genes, counts.library_size, design, workers)
        return
    matrix = counts.read_all(workers)
    for cells in _split_strata(strata, len(strata)):
        blocks = split_range(len(cells), _BLOCK_CELLS)
        library_size = counts.library_size[cells]
        yield contrast_counts(
            matrix[cells].__getitem__, blocks, n_genes, library_size, design.take_cells(cells), workers
        )


def _find_detected(data: Input, features: Features) -> Bools | None:
    """Return which values (n_cells, n_features) exceed 0, or None unless they are exact and non-negative."""
    if not isinstance(data, ValueInput) or data.error is not None or data.mean.min() < 0:
        return None
    return data.mean[:, np.isin(data.var_index, features.var_index)] > 0


def _contrast_features(
    features: Features, is_detected: Bools | None, design: Design, strata: Ints | None, workers: Workers
) -> Contrast:
    """Compare dense features, in the units of the data. Without `is_detected`, the fractions are NaN."""
    moments = features.measurements.compute_moments(workers)
    variance = (features.variance / features.unit**2).clip(1e-30).astype(np.float32)
    detected = np.ones(moments.shape[1:], bool) if is_detected is None else is_detected
    stratum_cells = _split_strata(strata, len(features.cells))

    def contrast_block(block: slice) -> Contrast:
        reliability = variance[block] / (variance[block] + moments[1, :, block])
        return pool_strata(
            contrast_values(
                moments[0, cells, block], reliability[cells], detected[cells, block], design.take_cells(cells)
            )
            for cells in stratum_cells
        )

    blocks = workers.map(contrast_block, split_range(len(variance), _BLOCK_VALUES // len(features.cells)))
    contrast = Contrast(*(np.concatenate(arrays, axis=-1) for arrays in zip(*blocks, strict=True)))
    return contrast._replace(
        mean=contrast.mean * features.unit + features.center,
        mean_variance=contrast.mean_variance * features.unit**2,
        fraction=contrast.fraction * (np.nan if is_detected is None else 1),
    )


def _score_pairs(
    adata: AnnData,
    key: str,
    tree: Tree,
    design: Design,
    data: CountInput | Features,
    overrides: InputOptions,
    workers: Workers,
) -> Floats:
    """Return the paper's scores (n_groups, n_features), from the posteriors of a sample of the cells."""
    sizes = np.bincount(design.group[design.group != NULL], minlength=design.n_groups + 1)
    is_sampled = np.ones(adata.n_obs + 1, bool)
    if len(tree.leaves) > _MAX_SCORED_CELLS:
        is_sampled = _sample_rows(tree, design)
        tree = prune_tree(tree, is_sampled[tree.row])
    if isinstance(data, CountInput):
        features = _fit_sample(data, is_sampled[data.cells], workers)
        columns = np.flatnonzero(np.isin(data.counts.var_index, features.var_index))
        scores = np.full((design.n_groups, len(data.counts.names)), 0.5)  # for a gene without counts in the sample
    else:
        features = data
        columns = np.arange(len(features.names))
        scores = np.empty((design.n_groups, len(columns)))
    scorer = PairwiseScorer(replace(design, group=np.r_[design.group, NULL][tree.row]), sizes)
    blocks = map_posteriors(adata, key, tree, features, overrides, scorer.score_features, workers, use_poisson=False)
    for block, values in blocks:
        scores[:, columns[block]] = values
    return scores.round(_SCORE_DECIMALS)


def _sample_rows(tree: Tree, design: Design) -> Bools:
    """Return a mask (n_obs + 1,) of the same number of cells from each group, evenly spaced in the tree's order."""
    rows = tree.row[tree.leaves]
    rows = rows[design.group[rows] != NULL]
    members = pd.Series(rows).groupby(design.group[rows])
    quota = max(_MAX_SCORED_CELLS // members.ngroups, _MIN_SCORED_GROUP_CELLS)
    is_sampled = np.zeros(len(design.group) + 1, bool)
    is_sampled[rows] = members.cumcount() * quota % members.transform("size") < quota
    return is_sampled


def _fit_sample(data: CountInput, is_sampled: Bools, workers: Workers) -> Features:
    """Fit Sanity to the cells of the mask `is_sampled` over `data.cells`, and keep the genes that vary in them."""
    counts = data.counts
    blocks = workers.map(lambda block: counts.read_block(block)[np.flatnonzero(is_sampled[block])], counts.blocks)
    matrix = sparse.vstack(list(blocks), format="csr")
    counts = replace(counts, cells=counts.cells[is_sampled], library_size=counts.library_size[is_sampled])
    batches = data.batches._replace(codes=data.batches.codes[is_sampled])
    row_blocks = split_range(len(counts.cells), _BLOCK_CELLS)
    fit = fit_sanity(matrix.__getitem__, row_blocks, counts.library_size, batches.codes, workers)
    genes = np.flatnonzero(fit.snr > 0)
    return build_sanity_features(replace(data, batches=batches, counts=counts), fit, genes, matrix[:, genes])


def _sort_markers(columns: _Columns, groups: dict[str, Ints], genes: list[str]) -> pd.DataFrame:
    group = np.arange(len(groups)).repeat(len(genes))
    gene = np.lexsort((-columns["auc"], -columns["rank_score"])).ravel()
    return pd.DataFrame(
        {
            "group": pd.Categorical.from_codes(group, pd.Index(list(groups))),
            "gene": pd.Categorical(genes)[gene],
            **{name: values[group, gene] for name, values in columns.items()},
        }
    )

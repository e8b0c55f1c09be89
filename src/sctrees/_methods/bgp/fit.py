"""Fit all genes, in blocks."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Floats, Ints
from sctrees._methods.bgp import summary
from sctrees._methods.bgp.arm_test import compute_arm_pvalues
from sctrees._methods.bgp.design import LENGTH_SCALES, Design, ModelFits
from sctrees._methods.bgp.gaussian import fit_gaussian, has_high_dropout
from sctrees._methods.bgp.negative_binomial import fit_counts
from sctrees._methods.bgp.priors import compute_sign_log_factor, compute_time_log_prior
from sctrees._methods.bgp.summary import STATUSES, GeneFits, Votes

_MIN_VARYING_CELLS = 3  # cells that differ from the gene's median; fewer cannot determine a curve
_MAX_VOTING_GENES = 128  # genes that determine shared assignments
_MAX_VOTING_PVALUE = 0.01
_SHARING_ROUNDS = 3  # alternations between these genes' fits and the shared assignments


class GeneBlock(NamedTuple):
    """The expression of the genes that are fitted together."""

    values: Any  # [cell, gene], dense or sparse
    shared_log_odds: Floats | None = None  # [cell, gene]: other genes' log odds of the first arm


class BlockFit(NamedTuple):
    """The summaries of a block of genes, and what defines each gene's model at its most probable time."""

    summary: GeneFits
    best: ModelFits  # [gene], for the latent function in units of `scale` around `location`
    location: Floats  # [gene]
    scale: Floats  # [gene]
    y: Floats  # [cell, gene]: what the likelihood sees
    offset: Floats  # [cell, gene]
    side: Floats  # [cell, gene]: the fixed assignments
    log_odds: Floats  # [cell, gene]: the prior of the learned assignments


def fit_genes(
    values: Any, design: Design, workers: Workers, *, share_assignments: bool
) -> tuple[GeneFits, Votes | None]:
    """Fit each column of `values`. With `share_assignments`, also return the votes on each cell's arm."""
    votes = _estimate_votes(values, design, workers) if share_assignments else None
    return _fit_blocks(values, design, workers, "BGP", votes), votes


def _estimate_votes(values: Any, design: Design, workers: Workers) -> Votes:
    """Estimate the assignments from the genes that depend most on the arm.

    Other genes are excluded, because they would partition the cells by unrelated covariates.
    """
    cells = design.cells
    blocks = (values[:, block] for block in split_range(values.shape[1], design.block_size))
    pvalues = np.concatenate(list(workers.map(lambda y: compute_arm_pvalues(_to_dense(y), cells), blocks)))
    n_voting = min(_MAX_VOTING_GENES, int((pvalues <= _MAX_VOTING_PVALUE).sum()))
    genes = np.sort(np.argsort(pvalues, kind="stable")[:n_voting])
    selected = _to_dense(values[:, genes])
    log_odds = np.zeros_like(selected)
    for _ in range(_SHARING_ROUNDS if n_voting else 0):
        fits = _fit_blocks(selected, design, workers, "Sharing assignments", Votes(np.arange(n_voting), log_odds))
        y, offset = summary.prepare_expression(design.likelihood, selected, cells.size_factor)
        offset = offset + fits.batch_effects.T[cells.batch]
        log_odds = summary.compute_expression_log_odds(
            design.likelihood, y, offset, cells.time, fits.curves, fits.noise
        )
        log_odds[:, ~(fits.log_bayes_factor > 0)] = 0
    return Votes(genes, log_odds)


def _fit_blocks(values: Any, design: Design, workers: Workers, label: str, votes: Votes | None) -> GeneFits:
    def build_block(genes: slice) -> GeneBlock:
        return GeneBlock(values[:, genes], votes and votes.sum_others(np.arange(genes.start, genes.stop)))

    blocks = split_range(values.shape[1], design.block_size)
    result = _create_empty_fits(design, np.zeros(values.shape[1], int))
    fitted = workers.distribute(partial(fit_block, design), map(build_block, blocks), label, len(blocks))
    for genes, fits in zip(blocks, fitted, strict=True):
        result.set_rows(genes, fits)
    return result


def fit_block(design: Design, block: GeneBlock) -> GeneFits:
    """Fit the genes that vary enough, and set the status of the others."""
    values = _to_dense(block.values)
    n_differing = (values != np.median(values, axis=0)).sum(axis=0)
    result = _create_empty_fits(
        design, np.where(n_differing, STATUSES.index("too few cells"), STATUSES.index("constant"))
    )
    if len(genes := np.flatnonzero(n_differing >= _MIN_VARYING_CELLS)):
        shared = None if block.shared_log_odds is None else block.shared_log_odds.take(genes, axis=1)
        result.set_rows(genes, fit_varying_genes(design, values.take(genes, axis=1), shared).summary)
    return result


def fit_varying_genes(design: Design, values: Floats, shared_log_odds: Floats | None) -> BlockFit:
    """Fit `values` (n_cells, n_genes) at all candidates and length scales, and select each gene's most probable fit."""
    cells = design.cells
    n_cells, n_genes = values.shape
    log_odds = np.broadcast_to(summary.compute_label_log_odds(cells.label, design.confidence)[:, None], values.shape)
    side = np.broadcast_to(cells.label[:, None].astype(float), values.shape)
    if shared_log_odds is not None:
        log_odds = log_odds + shared_log_odds
        side = np.rint(2 * np.tanh(log_odds / 2)) / 2  # five levels, so that cells form few groups
    y, offset = summary.prepare_expression(design.likelihood, values, cells.size_factor)

    if design.likelihood == "gaussian":
        effects = cells.estimate_additive_batch_effects(y)
        offset = offset + effects[cells.batch]
        location = (y - offset).mean(axis=0)
        scale = y.std(axis=0)
        level = y - y.min(axis=0)
        fits, trunk_used = fit_gaussian(design, (y - offset - location) / scale, log_odds, side, level == 0)
        level[:, ~has_high_dropout(level == 0)] = 1  # only dropout shows where a gene is not expressed
    else:
        effects = cells.estimate_log_batch_effects(y)
        offset = offset + effects[cells.batch]
        level = y / np.exp(offset)
        location = np.log(level.mean(axis=0))
        scale = np.ones(n_genes)
        fits = fit_counts(design, y, offset + location, side)
        trunk_used = np.zeros(n_genes, bool)

    objective = fits.elbo + fits.log_prior
    objective[:-1] += compute_sign_log_factor(design, fits)
    log_evidence = logsumexp(objective, axis=1)
    log_joint = log_evidence[:-1] + compute_time_log_prior(design, level)
    log_bayes_factor = logsumexp(log_joint, axis=0) - log_evidence[-1]
    mode = log_joint.argmax(axis=0)
    genes = np.arange(n_genes)
    scale_index = objective[mode, :, genes].argmax(axis=1)
    best = ModelFits(*(part[mode, scale_index, genes] for part in fits))
    curves = np.array(
        [design.predict_curves(*fit) for fit in zip(mode, scale_index, best.sites, best.signal, strict=True)]
    )
    curves *= scale[:, None, None] ** np.array([1, 1, 2, 2])[:, None]
    curves[:, :2] += location[:, None, None]

    status = np.where(best.converged, STATUSES.index("ok"), STATUSES.index("not converged"))
    gene_fits = GeneFits(
        np.where(np.isfinite(log_bayes_factor), status, STATUSES.index("failed")),
        log_bayes_factor,
        compute_arm_pvalues(values / (scale if cells.size_factor is None else 1), cells),
        softmax(log_joint, axis=0).T,
        _compute_mean_gap(design, curves),
        np.take(LENGTH_SCALES, scale_index),
        best.signal * scale**2,
        best.noise * scale**2,
        best.elbo - n_cells * np.log(scale),
        trunk_used,
        curves,
        effects.T,
    )
    return BlockFit(gene_fits, best, location, scale, y, offset, side, log_odds)


def _compute_mean_gap(design: Design, curves: Floats) -> Floats:
    """Return the first arm minus the second, averaged where both have cells: elsewhere a curve is unconstrained."""
    bins = design.bins
    n_first, n_second = bins.sum_by_bin(np.c_[design.cells.label > 0, design.cells.label < 0])
    gap = summary.interpolate_curves(bins.time, summary.CURVE_TIMES, curves[:, 0] - curves[:, 1])
    return np.average(gap, axis=1, weights=n_first * n_second / bins.size + 1e-9)


def _create_empty_fits(design: Design, status: Ints) -> GeneFits:
    return GeneFits.create_empty(status, len(design.candidates), design.cells.batch.max() + 1)


def _to_dense(values: Any) -> Floats:
    return np.ascontiguousarray(values if isinstance(values, np.ndarray) else values.toarray(), np.float64)

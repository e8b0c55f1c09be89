"""The default model for counts: a tree of the genes and the count factors, in proportions that the data set.

Where single genes resolve close relatives, the search uses the genes, with the directions of correlated drift shrunk so
that each counts once. Where they do not, it relies on the expression that the factors predict, averaged over
neighboring cells. In both cases, the branch lengths are then fitted to the features as they were measured.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from sctrees._base.parallel import Workers, split_range
from sctrees._base.types import Floats, Ints
from sctrees._methods.bonsai.build import BonsaiTree, SearchPlan, finish_tree, refit_lengths, search_topology
from sctrees._methods.bonsai.model.combined import CombinedMeasurements, combine_features
from sctrees._methods.bonsai.model.decorrelation import compute_contrasts, find_programs, regress_on_programs
from sctrees._methods.bonsai.model.euler_tour import EulerTour
from sctrees._methods.bonsai.model.half_edge_tree import build_half_edge_tree
from sctrees._methods.bonsai.model.heritability import estimate_heritability
from sctrees._methods.bonsai.model.measurements import DenseMeasurements, Measurements, Scaling
from sctrees._methods.bonsai.search.initialization import build_star_tree, resolve_by_ward_linkage
from sctrees._methods.bonsai.search.populations import separate_populations
from sctrees._methods.bonsai.search.ward import find_ward_neighbors
from sctrees._numerics.knn_graph import build_diffusion_operator, build_knn_graph
from sctrees._numerics.neighbors import find_knn
from sctrees._tree.least_squares import add_squared_distances

_SAMPLE_CELLS = 1500  # from which heritability and correlated drift are estimated
_NEIGHBORHOOD_CELLS = 100  # enough that few of them lose a relative at the boundary
_BLOCK_CELLS = 1024
# Most tissues are below this range of heritability, and simulations of Brownian motion above it.
_HERITABILITY_RANGE = 0.3, 0.7
_FACTOR_EMPHASIS = 3.0  # the weight of variance that genes share, relative to that of variance in single genes
_N_DECORRELATION_ROUNDS = 2  # the second takes its contrasts from a tree of the decorrelated genes
_MIN_CORRELATED_VARIANCE = 0.05  # relative to that of independent drift; normalization alone causes some
_MIN_CONTRAST_CELLS = 4  # two contrasts, the fewest that can show a correlation
_N_WARD_NEIGHBORS = 8
# In log-likelihood per feature. The likelihood of an SPR move depends on the few cells beside its two attachment
# points. Without this cost, a whole type moves next to one doublet inside another type. Closing a gap in a continuum
# gains more.
_MOVE_COST = 0.3


class CellFactors(NamedTuple):
    """The count factors of the cells. All arrays are (n_cells, n_factors)."""

    scores: Floats  # the posterior means
    variance: Floats
    embedding: Floats  # of the expression that the scores predict


@dataclass(frozen=True)
class FactorTree(BonsaiTree):
    """A tree, and the weights that the data set."""

    heritability: float
    factor_weight: float  # the argument of `combine_features`; 0 if the factors are not used
    n_programs: int  # directions of correlated drift


def build_factor_tree(
    genes: Measurements,
    gene_scaling: Scaling,
    factors: CellFactors,
    plan: SearchPlan,
    workers: Workers,
    batch: Ints | None = None,
) -> FactorTree:
    """Search for the tree of `genes` and of the count `factors`."""
    scores = factors.scores
    rows = _sample_relatives(scores, np.random.default_rng(plan.seed), workers)
    sample = gene_scaling.compute_leaf_messages(genes.take_cells(rows), workers)
    reliability = gene_scaling.compute_reliability(sample)
    sample_batch = None if batch is None else batch[rows]
    heritability = estimate_heritability(
        gene_scaling.compute_posterior_means(sample), reliability, workers, sample_batch
    )
    gene_fraction = float(np.interp(heritability, _HERITABILITY_RANGE, (0, 1))) if scores.shape[1] else 1.0
    # The factors' share follows the variance that they explain, so weak factors cannot impose their structure.
    relative_variance = scores.var(axis=0).sum() / gene_scaling.variance.sum()
    factor_weight = float(_FACTOR_EMPHASIS * relative_variance * (1 - gene_fraction))
    cells, scaling = combine_features(genes, gene_scaling, scores, factor_weight)
    removed: Floats = np.zeros((genes.shape[0], 0))
    if gene_fraction and len(sample) >= _MIN_CONTRAST_CELLS:
        cells, removed = _decorrelate_genes(cells, gene_scaling, sample, gene_fraction, workers)
    del sample

    search_cells: Measurements = cells
    search_scaling = scaling
    if factor_weight:
        total_variance = scores.var(axis=0).sum()
        points = factors.embedding * np.sqrt(total_variance / factors.embedding.var(axis=0).sum())
        neighbors, squared = build_knn_graph(points, workers)
        averaged = _average_neighbors(points, neighbors, squared)
        search_cells = replace(cells, factors=averaged)
        if not gene_fraction:
            search_cells = DenseMeasurements(averaged)
            search_scaling = Scaling(points.var(axis=0), np.ones(scores.shape[1]))
    move_cost = _MOVE_COST * search_cells.shape[1] * (1 - gene_fraction)
    plan = replace(plan, settings=replace(plan.settings, anneal=False, move_cost=move_cost))
    tree, log_likelihood = search_topology(search_cells, search_scaling, plan, workers)
    if factor_weight:
        tree = separate_populations(tree, neighbors, workers)
        tree, log_likelihood = refit_lengths(tree, cells, scaling, plan, workers)
        # The expected squared distance from a cell includes the error of its scores.
        error = factors.variance.sum(axis=1) / total_variance * factor_weight / (1 + factor_weight)
        tree = replace(tree, length=tree.length + np.r_[error, 0][tree.row])
    if removed.shape[1]:
        tree = add_squared_distances(tree, removed / np.sqrt(genes.shape[1] * (1 + factor_weight)))
    return FactorTree(finish_tree(tree, scaling), log_likelihood, heritability, factor_weight, removed.shape[1])


def _sample_relatives(scores: Floats, rng: np.random.Generator, workers: Workers) -> Ints:
    """Return the ascending rows of a sample in which most cells still have their closest relatives.

    A small fraction of the cells would have lost them, so it is drawn as neighborhoods in the factors.
    """
    rows = rng.permutation(len(scores))
    if len(scores) <= 2 * _SAMPLE_CELLS or not scores.shape[1]:
        return np.sort(rows[:_SAMPLE_CELLS])
    centers = scores[rows[: _SAMPLE_CELLS // _NEIGHBORHOOD_CELLS]]
    return np.unique(find_knn(centers, scores, _NEIGHBORHOOD_CELLS, workers)[0])


def _average_neighbors(points: Floats, neighbors: Ints, squared: Floats) -> Floats:
    """Return the moments of `points` after two diffusion steps. The variation that this removes becomes the error."""
    operator = build_diffusion_operator(neighbors, squared)
    averaged = operator @ (operator @ points)
    return np.stack([averaged, np.full_like(averaged, np.mean((points - averaged) ** 2))])


def _decorrelate_genes(
    cells: CombinedMeasurements, scaling: Scaling, sample: Floats, strength: float, workers: Workers
) -> tuple[CombinedMeasurements, Floats]:
    """Shrink the directions of correlated drift in the genes, as learned from the leaf messages of a `sample`.

    Also return points (n_cells, n_programs) whose squared distances are those that the shrinkage removes.
    """
    n_genes = cells.genes.shape[1]
    decorrelated = sample
    for _ in range(_N_DECORRELATION_ROUNDS):
        points = scaling.compute_posterior_means(decorrelated)
        neighbors = find_ward_neighbors(points, np.ones(len(points)), _N_WARD_NEIGHBORS, workers)
        guide = resolve_by_ward_linkage(build_star_tree(len(points)), points, neighbors, workers)
        tour = EulerTour(build_half_edge_tree(guide, sample), workers)
        tour.run_upward_pass()
        tour.optimize_lengths()
        programs, shrinkage = find_programs(*compute_contrasts(tour.tree, tour.upward), n_genes)
        # A program that is shrunk by the fraction s had 1 / (1 - s)^2 times the variance of one gene.
        if ((1 - shrinkage) ** -2 - 1).sum() < _MIN_CORRELATED_VARIANCE * n_genes:
            return cells, np.zeros((cells.shape[0], 0))
        shrinkage = shrinkage * np.float32(strength)
        sample_activity = regress_on_programs(sample, programs, workers)
        decorrelated = sample.copy()
        decorrelated[:, 0] -= (sample_activity * shrinkage) @ programs

    def regress_block(rows: slice) -> Floats:
        return regress_on_programs(
            scaling.compute_leaf_messages(cells.genes.take_cells(rows), Workers(1)), programs, Workers(1)
        )

    activity = sample_activity
    if len(sample) < cells.shape[0]:
        activity = np.vstack(
            list(workers.map(regress_block, split_range(cells.shape[0], _BLOCK_CELLS), "Correlated drift"))
        )
    programs = programs[:, :n_genes]
    # A program that is shrunk by the fraction s loses the fraction 1 - (1 - s)^2 of its squared distances.
    removed = (activity * np.sqrt(1 - (1 - shrinkage) ** 2)) @ np.linalg.qr(programs.T, mode="r").T
    in_data_units = (programs * np.sqrt(scaling.diffusion * scaling.unit)).astype(np.float32)
    return replace(cells, activity=activity * shrinkage, programs=in_data_units), removed

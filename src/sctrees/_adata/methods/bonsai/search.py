"""Run the tree search on features, under the paper's model or with count factors. No AnnData is read here."""

from dataclasses import replace

import numpy as np

from sctrees._adata.methods.bonsai.batches import align_features
from sctrees._adata.methods.bonsai.factors import CountFactors, fit_count_factors, select_factor_genes
from sctrees._adata.methods.bonsai.features import Features
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL
from sctrees._methods.bonsai.build import BonsaiTree, SearchPlan, build_tree
from sctrees._methods.bonsai.factor_tree import CellFactors, build_factor_tree
from sctrees._numerics.alignment import align_batches


def fit_feature_factors(features: Features, seed: int, workers: Workers) -> CountFactors | None:
    """Fit count factors to the input of `features`, weak genes included, and align its batches; None without counts."""
    if features.all_genes is None:
        return None
    counts, fit = features.all_genes
    factors = fit_count_factors(counts, fit, select_factor_genes(fit), seed, workers)
    if features.has_batches and factors.model.n_factors:
        aligned = align_batches(factors.scores, features.batches.codes, workers)
        factors = replace(factors, scores=aligned, shift=aligned - factors.scores)
    return factors.embed_scores(workers)


def search_features(
    features: Features, factors: CountFactors | None, scale: bool, plan: SearchPlan, workers: Workers
) -> BonsaiTree:
    """Return the tree of `features`, under the paper's model if there are no `factors`. Its rows are those of adata."""
    features = align_features(features, factors, workers)
    scaling = features.build_scaling(scale)
    if factors is None:
        result = build_tree(features.measurements, scaling, plan, workers)
    else:
        batch = features.batches.codes if features.has_batches else None
        assert factors.embedding is not None
        cell_factors = CellFactors(factors.scores, factors.variance, factors.embedding)
        result = build_factor_tree(features.measurements, scaling, cell_factors, plan, workers, batch)
    return replace(result, tree=replace(result.tree, row=np.r_[features.cells, NULL][result.tree.row]))

"""Transfer bootstrap support: how much of each clade recurs in trees of other genes. No AnnData is read here."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from sctrees._adata.methods.bonsai.batches import remove_mixed_variation
from sctrees._adata.methods.bonsai.factors import select_factor_genes
from sctrees._adata.methods.bonsai.features import Features
from sctrees._adata.methods.bonsai.search import fit_feature_factors, search_features
from sctrees._adata.methods.bonsai.tree_features import get_measurement_rows
from sctrees._base.parallel import Workers
from sctrees._base.types import NULL, Floats
from sctrees._methods.bonsai.build import SearchPlan, needs_backbone
from sctrees._methods.bonsai.search.local_search import SearchSettings
from sctrees._tree.transfer_index import compute_transfer_support
from sctrees._tree.tree import Tree

BOOTSTRAP_THRESHOLD = 0.7
"""A branch with at least this transfer bootstrap support is called supported, as Lemoine et al. (2018) suggest."""


def compute_bootstrap_support(
    tree: Tree,
    features: Features,
    use_factors: bool,
    scale: bool,
    n_replicates: int,
    rng: np.random.Generator,
    workers: Workers,
    *,
    is_embedding_tree: bool = False,
) -> Floats:
    """Return the mean transfer support of each node's branch in `n_replicates` trees; NaN where a side has one cell.

    Each replicate repeats the whole analysis, the factor model included, on a random half of the genes. That varies
    the result as much as resampling with replacement does (Felsenstein, 1985), in half the time. An embedding may
    have corrected for batches, so with `is_embedding_tree` the factors lose the variation that the tree ignores.
    """
    n_rows = 1 + max(tree.row.max(), features.cells.max())
    leaf_rows = get_measurement_rows(tree, features, n_rows)[tree.leaves]

    def score_replicate(half: Features) -> Floats:
        seed = int(rng.integers(2**63))
        plan = SearchPlan(seed, needs_backbone(*half.measurements.shape), settings=SearchSettings(anneal=False))
        factors = fit_feature_factors(half, seed, workers) if use_factors else None
        if is_embedding_tree and factors is not None and factors.model.n_factors:
            factors = remove_mixed_variation(factors, leaf_rows[leaf_rows != NULL]).embed_scores(workers)
        return compute_transfer_support(tree, search_features(half, factors, scale, plan, workers).tree, n_rows)

    halves = islice(_iterate_halves(features, rng), n_replicates)
    return (
        sum(Workers(1).map(score_replicate, halves, "Bootstrap", n_replicates), np.zeros(tree.n_nodes)) / n_replicates
    )


def _iterate_halves(features: Features, rng: np.random.Generator) -> Iterator[Features]:
    """Yield random halves of the genes, in complementary pairs, so that every gene is used equally often."""
    if features.all_genes is not None:
        counts, fit = features.all_genes
        is_factor_gene = np.isin(np.arange(len(counts.names)), select_factor_genes(fit))
        is_weak = is_factor_gene & ~counts.names.isin(features.names)
    while True:
        in_first_half = rng.permutation(len(features.names)) % 2 == 0
        weak_half = None if features.all_genes is None else rng.integers(2, size=len(is_weak))
        for side in (0, 1):
            half = features.take_features(np.flatnonzero(in_first_half == side))
            if features.all_genes is not None:
                genes = np.flatnonzero(counts.names.isin(half.names) | (is_weak & (weak_half == side)))
                half = replace(half, all_genes=(counts.take_genes(genes), fit.take_genes(genes)))
            yield half

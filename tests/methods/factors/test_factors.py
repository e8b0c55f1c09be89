"""The count factor model, and the default tree that uses it."""

import numpy as np
import pytest
from anndata import AnnData
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.special import wrightomega
from sklearn.metrics import adjusted_rand_score

import sctrees as sct
from sctrees._base.parallel import Workers
from sctrees._methods.bonsai import factor_tree
from sctrees._methods.factors.likelihood import accumulate_variance_derivatives, compute_derivatives
from sctrees._methods.factors.symmetric import pack_outer_products, solve_positive_definite, unpack_triangle
from sctrees._numerics import knn_graph
from sctrees.errors import InputError, NotFoundError


def compute_log_likelihood(count, predictor, variance):
    """Laplace's approximation, literally, without log k!."""
    w = wrightomega(variance * count + np.log(variance) + predictor)
    residual = variance * count - w
    return count * (predictor + residual) - w / variance - residual**2 / (2 * variance) - np.log1p(w) / 2


def test_derivatives_match_finite_differences():
    rng = np.random.default_rng(0)
    variance = rng.uniform(0.05, 3, 50).astype(np.float32)
    predictor = rng.uniform(-12, 5, (40, 50))
    counts = rng.poisson(np.exp(predictor + rng.normal(0, np.sqrt(variance), predictor.shape))).astype(np.float32)
    gradient = (predictor + np.log(variance)).astype(np.float32)
    information = np.empty_like(gradient)
    compute_derivatives(counts, variance, gradient, information)
    sums = np.zeros((2, 50), np.float32)
    accumulate_variance_derivatives(gradient, information, variance, sums)

    def differentiate_numerically(predictor_step, variance_step):
        upper, lower = (
            compute_log_likelihood(
                counts.astype(float), predictor + sign * predictor_step, variance.astype(float) + sign * variance_step
            )
            for sign in (1, -1)
        )
        return (upper - lower) / (2 * (predictor_step + variance_step))

    assert_allclose(gradient, differentiate_numerically(1e-5, 0), rtol=5e-3, atol=5e-3)
    assert_allclose(sums[0] / 2, differentiate_numerically(0, 1e-6).sum(axis=0), rtol=0.02, atol=0.1)


def test_the_batched_solver_matches_lapack():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(30, 7)).astype(np.float32)
    triangles = pack_outer_products(rows) @ rng.exponential(size=(30, 11)).astype(np.float32)
    matrices = np.array([unpack_triangle(triangle) for triangle in triangles.T])
    vectors = rng.normal(size=(11, 7)).astype(np.float32)
    solutions, factors = solve_positive_definite(triangles, vectors)
    assert_allclose(solutions, np.linalg.solve(matrices, vectors[..., None])[..., 0], atol=1e-5)
    assert_allclose(np.einsum("ijn,ikn->njk", factors, factors), np.linalg.inv(matrices), atol=1e-5)


def simulate_weak_types(n_cells=600, n_genes=1200, seed=0):
    """Five types, one of them rare, that differ a little in many rarely detected genes, beside 60 noisy genes."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(5, n_cells, p=[0.55, 0.15, 0.14, 0.13, 0.03])
    effects = rng.normal(0, 0.6, (5, n_genes))
    log_mean = effects[labels] - 1.5
    log_mean[:, :60] = rng.normal(0.5, 1, (n_cells, 60))
    counts = rng.poisson(np.exp(log_mean + rng.normal(0, 0.3, (n_cells, 1))))
    return AnnData(sparse.csr_matrix(counts)), labels, effects


@pytest.mark.parametrize("strategy", ["full", "backbone"])
def test_weak_genes_give_clusters_that_keep_rare_and_large_types(strategy):
    adata, labels, _ = simulate_weak_types()
    sct.tl.bonsai(adata, strategy=strategy)
    assert adata.uns["bonsai"]["heritability"] < 0.3
    assert adata.var["bonsai_used"].iloc[60:].mean() < 0.1
    sct.tl.cut_tree(adata)
    assert adata.obs["bonsai_cluster"].nunique() == 5
    assert adjusted_rand_score(labels, adata.obs["bonsai_cluster"]) > 0.98
    sct.tl.cut_tree(adata, 4)
    assert adata.obs["bonsai_cluster"].value_counts().min() > 50  # with fewer clusters, the rare type is merged first
    sct.tl.cut_tree(adata, resolution=8)
    assert adata.obs["bonsai_cluster"].nunique() > 5


def test_the_papers_model_misses_the_weak_genes():
    adata, labels, _ = simulate_weak_types()
    sct.tl.bonsai(adata)
    sct.tl.bonsai(adata, model="paper")
    sct.tl.cut_tree(adata, 5)
    assert adjusted_rand_score(labels, adata.obs["bonsai_cluster"]) < 0.5
    assert "X_bonsai_factors" not in adata.obsm
    with pytest.raises(NotFoundError, match="no count factors"):
        sct.get.modules(adata)
    with pytest.raises(InputError, match="`resolution`"):
        sct.tl.cut_tree(adata, resolution=2)


def test_factors_predict_expression_with_calibrated_error_bars():
    adata, labels, effects = simulate_weak_types()
    sct.tl.bonsai(adata)
    scores = adata.obsm["X_bonsai_factors"]
    model = adata.uns["bonsai"]["factors"]
    genes = model["genes"].astype(int)
    expected = (effects[labels] - effects[labels].mean(axis=0))[:, genes[genes >= 60]]
    predicted = scores @ model["loadings"][genes >= 60].T
    assert np.corrcoef(predicted.ravel(), expected.ravel())[0, 1] > 0.85
    # Within a type the true scores are constant, so the leading factors vary by their error alone.
    is_large = labels == 0
    ratio = scores[is_large, :3].std(axis=0) / adata.obsm["bonsai_factors_error"][is_large, :3].mean(axis=0)
    assert_allclose(ratio, 1, atol=0.25)
    module = sct.get.modules(adata, 10).query("factor == 1 and direction == 'up'")
    assert len(module) == 10
    assert (scores[:, 0] @ effects[labels][:, module["gene"].astype(int)] > 0).all()


@pytest.mark.parametrize(("rank", "min_gain"), [(None, -0.015), (5, 0.2)])
def test_learning_correlated_drift_recovers_more_splits(yardstick, rank, min_gain):
    truth = yardstick.counts_on_tree(400, 3000, rank=rank)
    results = {}
    for model in ("factors", "paper"):
        adata = sct.tl.bonsai(AnnData(truth.counts), model=model, copy=True)
        parent, length = yardstick.read_newick(adata.uns["bonsai"]["newick"], adata.obs_names)
        correlation, _ = yardstick.distance_scores(parent, length, truth.log_fold_change)
        results[model] = np.array([yardstick.splits_found(parent, truth.parent, 400), correlation])
    split_gain, correlation_gain = results["factors"] - results["paper"]
    assert split_gain > min_gain
    assert correlation_gain > -0.005


def score_best_clade(adata, is_member):
    tree = sct.get.tree(adata)
    n_inside = tree.sum_below(np.r_[is_member, False][tree.row])
    n_members = is_member.sum()
    inside = 2 * n_inside / (tree.n_leaves + n_members)
    return max(inside.max(), (2 * (n_members - n_inside) / (adata.n_obs - tree.n_leaves + n_members)).max())


def test_a_continuum_has_no_gap(read_shared):
    adata = sct.tl.bonsai(read_shared("pancreas_endocrinogenesis"), copy=True)
    tree = sct.get.tree(adata)
    on_trunk = np.minimum(tree.n_leaves, adata.n_obs - tree.n_leaves) > 50
    assert tree.length[on_trunk].max() < 0.15 * tree.length[on_trunk].sum()


def test_pbmc_lineages_are_clades_and_types_each_get_a_cluster(read_shared):
    adata = sct.tl.bonsai(read_shared("pbmc3k"), copy=True)
    for pattern in ("T$|NK", "^B", "Mono|DC"):
        assert score_best_clade(adata, adata.obs["cell_type"].str.contains(pattern).to_numpy()) > 0.97, pattern
    sct.tl.cut_tree(adata)
    for name in ("B", "NK", "DC", "Platelet", "CD14+ Mono", "FCGR3A+ Mono"):
        is_type = adata.obs["cell_type"] == name
        in_cluster = adata.obs["bonsai_cluster"] == adata.obs["bonsai_cluster"][is_type].mode()[0]
        assert 2 * (is_type & in_cluster).sum() / (is_type.sum() + in_cluster.sum()) > 0.8, name


def test_the_inverted_file_finds_most_exact_neighbors(monkeypatch):
    rng = np.random.default_rng(0)
    points = rng.normal(size=(3000, 10)) + 4 * rng.normal(size=(6, 10))[rng.integers(6, size=3000)]
    exact, _ = knn_graph.build_knn_graph(points, Workers(1))
    monkeypatch.setattr(knn_graph, "_MAX_EXACT_POINTS", 0)
    monkeypatch.setattr(knn_graph, "_LIST_SIZE", 100)
    approximate, _ = knn_graph.build_knn_graph(points, Workers(1))
    assert (approximate[:, :, None] == exact[:, None]).any(axis=2).mean() > 0.95


def test_a_sample_of_neighborhoods_keeps_more_heritability_than_a_random_one(monkeypatch):
    adata = sct.datasets.counts_on_tree(4000, 1000)
    monkeypatch.setattr(factor_tree, "_SAMPLE_CELLS", 300)
    estimates = []
    for neighborhood_size in (30, 1):
        monkeypatch.setattr(factor_tree, "_NEIGHBORHOOD_CELLS", neighborhood_size)
        estimates.append(sct.tl.bonsai(adata, copy=True).uns["bonsai"]["heritability"])
    assert estimates[0] > estimates[1] + 0.07


def test_few_informative_genes_give_a_warning_only_without_factors(recwarn):
    adata = sct.datasets.counts_on_tree(100, 300)
    min_snr = sct.pp.sanity(adata, copy=True).var["sanity_snr"].nlargest(10).min()
    sct.tl.bonsai(adata, min_snr=min_snr)
    assert not [warning for warning in recwarn if "poorly resolved" in str(warning.message)]
    with pytest.warns(sct.errors.SctreesWarning, match="poorly resolved"):
        sct.tl.bonsai(adata, min_snr=min_snr, model="paper")

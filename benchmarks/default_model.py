"""The default tree beside the paper's, PCA and Leiden: python benchmarks/default_model.py [PART ...]

The parts are listed at the end. `real:NAME,NAME` selects data sets, and `speed:CELLS,CELLS` the sizes of simulations.
"""

import sys
import warnings

import numpy as np
import pandas as pd
from anndata import AnnData
from common import print_header, print_row, read_dataset, run_in_subprocess, time_call, yardstick
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import sctrees as sct

import real_data_scores as scores  # isort: skip

SEEDS = 0, 1, 2
LABELS = {
    # The constants were chosen on the first three.
    "pbmc3k": "cell_type",
    "pancreas_endocrinogenesis": "cell_type",
    "baron_pancreas": "cell_type",
    "paul_myeloid": "cell_type",
    "kang_pbmc_samples": "cell_type",
    "kang_pbmc_ifnb": "condition",
    "mixology_3_lines": "cell_line",
    "mixology_cell_mixtures": "mixture",
}


def convert_tree(tree):
    """Return `tree` as yardstick's parents and lengths, in which the cells come first."""
    index = np.where(tree.is_leaf, tree.row, len(tree.leaves) + np.cumsum(~tree.is_leaf) - 1)
    order = np.argsort(index)
    return np.where(tree.parent < 0, -1, index[tree.parent])[order], tree.length[order]


def run_scanpy(counts, is_scaled, seed):
    """Return the neighbor graph of 50 components of scaled variable genes, or of 30 of unscaled ones."""
    import scanpy as sc

    adata = AnnData(counts.astype(np.float32))
    sc.pp.filter_genes(adata, min_cells=3)
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=min(2000, adata.n_vars), subset=True)
    if is_scaled:
        sc.pp.scale(adata, max_value=10)
    sc.pp.pca(adata, 50 if is_scaled else 30, rng=seed)
    sc.pp.neighbors(adata, rng=seed)
    return adata


def run_leiden(adata, seed, resolution=1.0):
    import scanpy as sc

    sc.tl.leiden(adata, resolution, flavor="igraph", n_iterations=2, rng=seed)
    return adata.obs["leiden"].copy()


def run_leiden_at(adata, seed, n_clusters):
    """Bisect the resolution for `n_clusters`."""
    low, high = np.log([0.005, 20])
    for _ in range(10):
        clusters = run_leiden(adata, seed, np.exp(middle := (low + high) / 2))
        if clusters.nunique() == n_clusters:
            break
        low, high = (middle, high) if clusters.nunique() < n_clusters else (low, middle)
    return clusters


def cut_tree(adata, n_clusters=None):
    sct.tl.cut_tree(adata, n_clusters)
    return adata.obs["bonsai_cluster"].copy()


def score_method(method, counts, held_out, labels, seed):
    result = {}
    if method in ("factors", "paper"):
        adata = sct.tl.bonsai(AnnData(counts), model=method, rng=seed, copy=True)
        parent, length = convert_tree(sct.get.tree(adata))
        distances = scores.compute_tree_distances(parent, length, len(labels))
        result["F1"] = scores.score_clades(parent, labels)
        clusters = cut_tree(adata), cut_tree(adata, labels.max() + 1)
        if method == "factors":
            other = cut_tree(sct.tl.bonsai(AnnData(counts), rng=seed + 100, copy=True))
            result["Two seeds"] = adjusted_rand_score(clusters[0], other)
    else:
        adata = run_scanpy(counts, method == "scaled PCA", seed)
        distances = scores.compute_point_distances(adata.obsm["X_pca"])
        clusters = run_leiden(adata, seed), run_leiden_at(adata, seed, labels.max() + 1)
    result["Purity"] = scores.score_purity(distances, labels)
    result["Held-out gain"] = scores.score_held_out(distances, held_out)
    result["ARI"], result["ARI at K"] = (adjusted_rand_score(labels, column) for column in clusters)
    return result | {"Clusters": clusters[0].nunique()}


def benchmark_real_data(*names, methods=("factors", "paper", "scaled PCA", "unscaled PCA")):
    columns = ["Purity", "Held-out gain", "F1", "ARI", "Clusters", "ARI at K", "Two seeds"]
    print_header("Data", "Method", *columns)
    for name in names or LABELS:
        adata = read_dataset(name)
        labels = pd.factorize(adata.obs[LABELS[name]], use_na_sentinel=False)[0]
        splits = [scores.split_counts(adata.X, seed=seed) for seed in SEEDS]
        for method in methods:
            table = pd.DataFrame(score_method(method, *splits[seed], labels, seed) for seed in SEEDS)
            print_row(name, method, *(f"{table[column].mean():.4f}" if column in table else "" for column in columns))


def compute_memberships(parent, n_cells):
    members = np.eye(len(parent), n_cells, dtype=np.float32)
    for node in yardstick.children_first(parent)[:-1]:
        members[parent[node]] += members[node]
    return members


def match_supported_clades(adata, true_parent):
    """Return the best Jaccard index of each supported clade, taken as its smaller side, with a side of a true split."""
    sct.tl.support(adata)
    tree = sct.get.tree(adata)
    is_supported = adata.uns["bonsai"]["support"][tree.origin] >= adata.uns["bonsai"]["support_threshold"]
    clades = tree.sum_below(np.eye(adata.n_obs + 1, adata.n_obs)[tree.row])[is_supported]
    clades = np.where(2 * clades.sum(axis=1, keepdims=True) > adata.n_obs, 1 - clades, clades)
    truth = compute_memberships(true_parent, adata.n_obs)
    truth = np.r_[truth, 1 - truth]
    overlap = clades @ truth.T
    return (overlap / (clades.sum(axis=1)[:, None] + truth.sum(axis=1) - overlap)).max(axis=1)


def benchmark_simulations():
    print_header("Rank", "Model", "True splits", "Distance correlation")
    for rank in (None, 30, 5):
        simulations = [yardstick.counts_on_tree(1000, rank=rank, seed=seed) for seed in SEEDS]
        for model in ("factors", "paper"):
            results = []
            for truth in simulations:
                parent, length = convert_tree(
                    sct.get.tree(sct.tl.bonsai(AnnData(truth.counts), model=model, copy=True))
                )
                correlation, _ = yardstick.distance_scores(parent, length, truth.log_fold_change)
                results.append((yardstick.splits_found(parent, truth.parent, 1000), correlation))
            print_row(rank or "independent", model, *(f"{value:.3f}" for value in np.mean(results, axis=0)))


def benchmark_support():
    print_header("Data", "Supported clades", "At Jaccard 0.8 or more")
    for rank, seed in zip((None, 30, 5), SEEDS, strict=True):
        truth = yardstick.counts_on_tree(1000, rank=rank, seed=seed)
        jaccard = match_supported_clades(sct.tl.bonsai(AnnData(truth.counts), copy=True), truth.parent)
        print_row(f"Rank {rank or 'independent'}", len(jaccard), f"{np.mean(jaccard >= 0.8):.3f}")
    counts = np.random.default_rng(0).permuted(read_dataset("pbmc3k").X.toarray(), axis=0)
    adata = sct.tl.bonsai(AnnData(sparse.csr_matrix(counts)), copy=True)
    sct.tl.support(adata)
    support = adata.uns["bonsai"]["support"]
    print_row("PBMC 3k, genes shuffled", f"{(support >= 0.7).sum()} (highest {np.nanmax(support):.2f})", "")


def run_scanpy_to_umap(counts):
    import scanpy as sc

    adata = run_scanpy(counts, is_scaled=False, seed=0)
    run_leiden(adata, 0)
    sc.tl.umap(adata)


def run_to_clusters(counts, model):
    cut_tree(sct.tl.bonsai(AnnData(counts), model=model, copy=True))


def time_twice(counts, model):
    """Return the seconds of a first and a second call in this process."""
    if model == "scanpy":
        return [time_call(run_scanpy_to_umap, counts)[1] for _ in range(2)]
    return [time_call(run_to_clusters, counts, model)[1] for _ in range(2)]


def benchmark_pipelines(*names):
    print_header("Data", "Pipeline", "First call (s)", "Later call (s)", "Peak memory (GB)")
    for name in names or ("pbmc3k", "baron_pancreas", "paul_myeloid"):
        counts = read_dataset(name).X
        for model in ("factors", "paper", "scanpy"):
            seconds, memory = run_in_subprocess(time_twice, counts, model)
            print_row(name, model, *(f"{value:.2f}" for value in (*seconds, memory)))


def benchmark_speed(*sizes):
    print_header("Cells", "Default (s)", "Paper's model (s)")
    sct.tl.bonsai(sct.datasets.counts_on_tree(300, 1000), strategy="backbone")
    for size in sizes or (1000, 4000, 40_000):
        adata = AnnData(yardstick.counts_on_tree(int(size), 3000, depth=3000).counts)
        print_row(size, *(f"{time_call(sct.tl.bonsai, adata, model=model)[1]:.2f}" for model in ("factors", "paper")))


def benchmark_random_walk():
    print_header("Points", "Tree (s)", "Support (s)")
    for n_points in (500, 500, 5000):  # the first run loads the kernels
        adata = AnnData(np.random.default_rng(0).standard_normal((n_points, 30)).cumsum(axis=0))
        print_row(n_points, *(f"{time_call(tool, adata)[1]:.2f}" for tool in (sct.tl.bonsai, sct.tl.support)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    parts = {
        "real": benchmark_real_data,
        "simulated": benchmark_simulations,
        "support": benchmark_support,
        "pipelines": benchmark_pipelines,
        "speed": benchmark_speed,
        "walk": benchmark_random_walk,
    }
    for request in sys.argv[1:] or parts:
        name, _, arguments = request.partition(":")
        parts[name](*filter(None, arguments.split(",")))

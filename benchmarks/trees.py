"""Compare the tree's distortion with UMAP's, and test the pseudotime of cells at internal nodes.

python benchmarks/trees.py [distortion] [stages]
"""

import sys
import warnings

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from common import print_header, print_row, read_dataset
from scipy.stats import pearsonr, spearmanr

import sctrees as sct


def run_scanpy_workflow(counts):
    """Run scanpy's tutorial: 2,000 variable genes, scaled, 50 components, 15 neighbors."""
    adata = counts.copy()
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000, subset=True)
    adata.X = adata.X.toarray()
    sc.pp.scale(adata, max_value=10)
    sc.pp.pca(adata, 50)
    sc.pp.neighbors(adata)
    sc.tl.umap(adata)
    return adata


def benchmark_distortion():
    print_header("Median correlation", "Tree", "UMAP", "First two components")
    for name in ("pbmc3k", "baron_pancreas", "pancreas_endocrinogenesis"):
        adata = sct.tl.bonsai(read_dataset(name), copy=True)
        baseline = run_scanpy_workflow(read_dataset(name))
        adata.obsm["X_umap"] = baseline.obsm["X_umap"]
        adata.obsm["X_pca"] = baseline.obsm["X_pca"][:, :2]
        sct.tl.distortion(adata, ["X_umap", "X_pca"])
        print_row(name, *(f"{value:.2f}" for value in adata.uns["bonsai_distortion"]["median"]))


def simulate_staged_cells(n_stages, n_genes, seed):
    """Simulate counts of one cell at every node of a binary tree, as in the Bonsai paper's Supplementary Figure 24."""
    rng = np.random.default_rng(seed)
    nodes = np.arange(2**n_stages - 1)
    log_fold_change = rng.standard_normal((len(nodes), n_genes))
    for node in nodes[1:]:
        log_fold_change[node] += log_fold_change[(node - 1) // 2]
    variance = rng.exponential(2.0, n_genes).clip(0.01, 6)
    log_fold_change = (log_fold_change - log_fold_change.mean(axis=0)) / log_fold_change.std(axis=0) * np.sqrt(variance)
    expression = np.exp(log_fold_change + rng.normal(-variance / 2, 2))
    library_size = rng.lognormal(np.log(5000), 0.45, (len(nodes), 1))
    obs = pd.DataFrame({"stage": np.log2(nodes + 1).astype(int)}, [f"cell{i}" for i in nodes])
    return AnnData(rng.poisson(library_size * expression / expression.sum(axis=1, keepdims=True)), obs)


def benchmark_stages():
    print_header("Seed", "Root", "Pearson's r with the stage", "Spearman's")
    for seed in range(3):
        adata = simulate_staged_cells(10, 4000, seed)
        sct.tl.bonsai(adata)
        for root, rooted in (("default", adata), ("first cell", sct.tl.reroot(adata, "cell0", copy=True))):
            pair = rooted.obs["stage"], rooted.obs["bonsai_pseudotime"]
            print_row(seed, root, pearsonr(*pair)[0], spearmanr(*pair)[0])


BENCHMARKS = {"distortion": benchmark_distortion, "stages": benchmark_stages}

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()

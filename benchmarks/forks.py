"""How often STS, Wishbone and Bonsai find a known fork, and none where there is none.

Usage: python benchmarks/forks.py [real] [simulated] [small] [bonsai]
"""

import sys
import warnings

import numpy as np
import pandas as pd
import scanpy as sc
from anndata import AnnData
from common import print_header, print_row, read_dataset, yardstick

import sctrees as sct
from sctrees._adata.methods.trajectories import read_paths

SEEDS = range(100, 110)  # none of them was used to choose a constant
SIMULATION_SEEDS = range(100, 120)
OTHER_THAN_BETA = "Alpha", "Delta", "Epsilon"
warnings.simplefilter("ignore")


def preprocess_counts(adata, *, scale=False, n_components=50):
    adata = adata.copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    if adata.n_vars > 2000:
        sc.pp.highly_variable_genes(adata, n_top_genes=2000, subset=True)
    if scale:
        sc.pp.scale(adata, max_value=10)
    sc.pp.pca(adata, n_components)
    return adata


def build_case(adata, column, root, fates=()):
    """Return the data with scanpy's map, the root, and the masks of two fates; none for data without a fork."""
    sc.pp.neighbors(adata)
    sc.tl.diffmap(adata)
    return adata, (adata.obs[column] == root).to_numpy(), [(adata.obs[column] == fate).to_numpy() for fate in fates]


def load_real_cases():
    pancreas = read_dataset("pancreas_endocrinogenesis")
    paul = read_dataset("paul_myeloid")
    wells = read_dataset("mixology_cell_mixtures")
    wells = wells[wells.obs["on_trajectory"]]
    marrow = read_dataset("bgp_haematopoiesis")
    marrow = AnnData(np.log1p(marrow.X), marrow.obs)
    time = marrow.obs["pseudotime"]
    is_late = time > time.groupby(marrow.obs["state"]).transform("median")
    marrow.obs["stage"] = np.select(
        [time < time.quantile(0.02), is_late], ["root", marrow.obs["state"].astype(str)], ""
    )
    cases = {}
    for name, (excluded, scale) in {
        "Pancreas": ((), False),
        "Pancreas, scaled": ((), True),
        "Beta lineage": (OTHER_THAN_BETA, False),
        "Beta lineage, scaled": (OTHER_THAN_BETA, True),
        "Alpha lineage": (("Beta", "Delta", "Epsilon"), False),
    }.items():
        adata = preprocess_counts(pancreas[~pancreas.obs["cell_type"].isin(excluded)], scale=scale)
        cases[name] = build_case(adata, "cell_type", "Ductal", () if excluded else ("Alpha", "Beta"))
    progenitors = "Multipotent progenitors"
    cases["Paul"] = build_case(preprocess_counts(paul), "cell_type", progenitors, ("Erythrocyte", "Neutrophils"))
    erythroid = preprocess_counts(paul[paul.obs["cell_type"].isin([progenitors, "Erythrocyte"])])
    cases["Erythroid lineage"] = build_case(erythroid, "cell_type", progenitors)
    myeloid = preprocess_counts(paul[paul.obs["slingshot_weight_1"] > 0.99])
    cases["Myeloid lineage"] = build_case(myeloid, "cell_type", progenitors)
    all_wells = preprocess_counts(wells, n_components=20)
    cases["Mixology"] = build_case(all_wells, "mixture", "9_0_0", ("0_9_0", "0_0_9"))
    two_arms = preprocess_counts(wells[wells.obs["n_HCC827"] <= 3], n_components=20)
    cases["Mixology, two arms"] = build_case(two_arms, "mixture", "9_0_0")
    cases["Haematopoiesis"] = build_case(marrow, "stage", "root", ("2", "3"))
    return cases


def sample_pancreas(pancreas, n_cells, seed, *, excluded=()):
    """Return `n_cells` random cells, and the masks of the root and, unless types are `excluded`, of two fates."""
    rows = np.flatnonzero(~pancreas.obs["cell_type"].isin(excluded))
    adata = pancreas[np.random.default_rng(seed).choice(rows, n_cells, replace=False)].copy()
    root, *fates = ((adata.obs["cell_type"] == name).to_numpy() for name in ("Ductal", "Alpha", "Beta"))
    return adata, root, [] if excluded else fates


def simulate_case(n_cells, noise, branched, seed):
    """Simulate markers; or, if `noise` is None, negative binomial counts of 600 genes, half of which change."""
    X, time, branch, _ = yardstick.bifurcation(n_cells, 13 if noise else 300, noise or 0, branched=branched, seed=seed)
    if noise is None:
        rng = np.random.default_rng(seed)
        mean = np.exp(rng.normal(0, 1, 600) + np.c_[0.7 * X, np.zeros_like(X)] + rng.normal(0, 0.3, (n_cells, 1)))
        X = rng.poisson(mean * rng.gamma(10, 0.1, mean.shape))
    return AnnData(X), time <= np.quantile(time, 0.02), [(branch == arm) & (time > 0.8) for arm in (1, 2) if branched]


def is_correct(tool, case, seed):
    """Return whether most cells of two fates are on different terminal branches, or there is one path without any."""
    adata, root, fates = case
    if tool == "bonsai":
        result = sct.tl.reroot(sct.tl.bonsai(adata, rng=seed, n_jobs=1, copy=True), root, copy=True)
    else:
        result = getattr(sct.tl, tool)(adata, root, rng=seed, n_jobs=1, copy=True)
    paths = read_paths(result, tool)
    if not fates:
        return len(paths.fates) == 1
    modes = pd.Index([pd.Series(paths.branch[cells]).mode()[0] for cells in fates])
    return modes.is_unique and modes.isin(paths.fates).all()


def benchmark_real():
    print_header("Correct, of 10", "Fork", "STS, scanpy's map", "own map", "Wishbone, scanpy's map", "own map")
    for name, (adata, root, fates) in load_real_cases().items():
        with_map = AnnData(obs=adata.obs[[]], obsm=dict(adata.obsm), uns={"diffmap_evals": adata.uns["diffmap_evals"]})
        with_map.obsm["X_pca"] = adata.obsm.get("X_pca", adata.X)
        without_map = AnnData(obs=adata.obs[[]], obsm={"X_pca": with_map.obsm["X_pca"]})
        counts = [
            sum(is_correct(tool, (data, root, fates), seed) for seed in SEEDS)
            for tool in ("sts", "wishbone")
            for data in (with_map, without_map)
        ]
        print_row(name, "yes" if fates else "no", *counts)


def benchmark_simulated():
    print_header("Correct, of 20", "STS, with a fork", "without", "Wishbone, with a fork", "without")
    for n_cells, noise in (200, 0.3), (500, 0.1), (500, 0.3), (5000, 0.3), (500, None):
        cases = [[simulate_case(n_cells, noise, fork, seed) for seed in SIMULATION_SEEDS] for fork in (True, False)]
        counts = [sum(is_correct(tool, case, 0) for case in group) for tool in ("sts", "wishbone") for group in cases]
        print_row(f"{n_cells:,} cells, " + (f"noise {noise}" if noise else "counts"), *counts)


def benchmark_small():
    print_header("185 pancreas cells, of 20", "STS, with a fork", "without", "Wishbone, with a fork", "without")
    pancreas = read_dataset("pancreas_endocrinogenesis")
    for scale in False, True:
        samples = [
            [sample_pancreas(pancreas, 185, seed, excluded=excluded) for seed in SIMULATION_SEEDS]
            for excluded in ((), OTHER_THAN_BETA)
        ]
        cases = [[(preprocess_counts(adata, scale=scale), *masks) for adata, *masks in group] for group in samples]
        counts = [sum(is_correct(tool, case, 0) for case in group) for tool in ("sts", "wishbone") for group in cases]
        print_row("Scaled" if scale else "Not scaled", *counts)


def benchmark_bonsai():
    """The default tree hardly depends on the seed, so each run takes another sample of the cells."""
    print_header("Bonsai, correct of 10", "With a fork", "without")
    pancreas = read_dataset("pancreas_endocrinogenesis")
    cases = [
        [sample_pancreas(pancreas, n_cells, seed, excluded=excluded) for seed in SEEDS]
        for n_cells, excluded in ((660, ()), (540, OTHER_THAN_BETA))
    ]
    print_row("90% of the pancreas", *(sum(is_correct("bonsai", case, 0) for case in group) for group in cases))
    cases = [[simulate_case(500, None, fork, seed) for seed in SEEDS] for fork in (True, False)]
    print_row("500 cells, counts", *(sum(is_correct("bonsai", case, 0) for case in group) for group in cases))


if __name__ == "__main__":
    for part in sys.argv[1:] or ["real", "simulated", "small", "bonsai"]:
        globals()[f"benchmark_{part}"]()

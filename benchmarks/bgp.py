"""BGP: `python benchmarks/bgp.py [counts] [calls] [pancreas] [gaussian] [speed] [growth]`."""

import sys
import time
from itertools import combinations, product
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import scanpy as sc
from common import print_header, print_row, read_dataset, run_in_subprocess, time_call
from scipy.special import softmax
from sklearn.gaussian_process.kernels import Matern
from sklearn.metrics import roc_auc_score

import sctrees as sct

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "methods" / "bgp"))
from oracle import compute_oracle_posterior
from simulations import simulate_null_genes, simulate_umi_counts

PAPER_SECONDS = 120  # per gene
LIKELIHOODS = "negative_binomial", "gaussian"
HORMONE_ARMS = "Alpha", "Beta"
SEED = 11  # not used while the model was developed


def compute_dense_gp_times(adata, noise):
    """Return the posterior mean under the unconstrained GP, given its hyperparameters and every cell's true arm."""
    kernel = Matern(1.2, nu=1.5)
    candidates = adata.uns["bgp"]["times"]
    t = adata.obs[["pseudotime"]].to_numpy()
    arm = adata.obs["true_arm"].cat.codes.to_numpy()
    evidence = []
    for branching_time in candidates:
        function = np.where(t[:, 0] > branching_time, arm + 1, 0)
        to_branching_point = kernel(t, [[branching_time]])
        covariance = 2 * np.where(function[:, None] == function, kernel(t), to_branching_point @ to_branching_point.T)
        covariance += noise * np.eye(len(t))
        evidence.append(-np.linalg.slogdet(covariance)[1] - (adata.X * np.linalg.solve(covariance, adata.X)).sum(0))
    return candidates @ softmax(np.array(evidence) / 2, axis=0)


def report_scores(name, adata, exact_noise=None, **options):
    sct.tl.bgp(adata, "pseudotime", "branch", **options)
    var = adata.var
    branches = adata.var["branches"].to_numpy()

    def compute_rmse(times):
        return float(np.sqrt(((times - var["true_time"])[branches] ** 2).mean()))

    print_row(
        name,
        float(roc_auc_score(branches, var["bgp_log_bayes_factor"])),
        f"{var['bgp_branching'][branches].mean():.0%}",
        compute_rmse(var["bgp_time"]),
        compute_rmse(compute_dense_gp_times(adata, exact_noise)) if exact_noise else "",
        f"{var['true_time'].between(var['bgp_time_low'], var['bgp_time_high'])[branches].mean():.0%}",
    )


def report_gaussian_accuracy():
    print_header("Data", "AUC", "Called", "RMSE", "RMSE, dense GP", "Coverage")
    authors = read_dataset("bgp_synthetic")
    rng = np.random.default_rng(0)
    authors.obs["branch"] = authors.obs["state"]
    authors.var["true_time"] = authors.var["true_branching_time"]
    report_scores("`bgp_synthetic`", authors.copy())
    noisy = anndata.concat([authors] * 3, axis=1, merge="first", index_unique="-")
    noisy.X = noisy.X + rng.normal(0, 0.2, noisy.shape)
    report_scores("The same plus noise of SD 0.2", noisy)
    times = ([0.2] * 10 + [0.8] * 20 + [np.inf] * 10) * 3
    report_scores("The paper's recipe, noise of SD 0.2", sct.datasets.branching_genes(150, times, noise=0.04), 0.04)
    times = np.r_[rng.uniform(0, 0.9, 100), [np.inf] * 25]
    report_scores("1,000 cells, any time", sct.datasets.branching_genes(1000, times, noise=0.1), 0.1)
    early = sct.datasets.branching_genes(1000, np.r_[rng.uniform(0, 0.4, 50), [np.inf] * 10], split=0.5, noise=0.1)
    report_scores("1,000 cells, before a split at 0.5", early, 0.1)
    report_scores("The same with `share_assignments`", early, 0.1, share_assignments=True)

    hematopoiesis = read_dataset("bgp_haematopoiesis")
    hematopoiesis.X = np.log1p(hematopoiesis.X)
    print_header("Likelihood", "Gene", "Time", "95% interval", "P(before CAR2)")
    for likelihood in LIKELIHOODS:
        genes = ["PRTN3", "CTSG", "MPO", "ELANE", "CAR2"]
        sct.tl.bgp(hematopoiesis, "pseudotime", "state", mask_var=genes, likelihood=likelihood)
        before = sct.get.bgp_order(hematopoiesis, genes)["CAR2"]
        for gene, fit in hematopoiesis.var.loc[genes].iterrows():
            interval = f"{fit['bgp_time_low']:.3g} to {fit['bgp_time_high']:.3g}"
            print_row(likelihood, gene, f"{fit['bgp_time']:.2f}", interval, f"{before[gene]:.2f}")


def simulate_known_times(n_umis, curves):
    """Simulate 1,000 cells, with 150 genes that branch and 100 that do not."""
    times = np.r_[np.random.default_rng(SEED).uniform(0, 0.9, 150), [np.inf] * 100]
    return simulate_umi_counts(1000, times, n_umis, curves=curves, seed=SEED)


def score_known_times(var):
    """Return the recall, the false calls, the RMSE over all and over called branching genes, and the coverage."""
    called = var.query("bgp_branching")
    branching = var.query("branches").dropna(subset="bgp_time")
    squared_error = (branching["bgp_time"] - branching["true_time"]) ** 2
    return (
        f"{branching['bgp_branching'].mean():.0%}",
        f"{(~called['branches']).sum()} of {len(called)}",
        float(np.sqrt(squared_error.mean())),
        float(np.sqrt(squared_error[branching["bgp_branching"]].mean())),
        f"{branching['true_time'].between(branching['bgp_time_low'], branching['bgp_time_high']).mean():.0%}",
    )


def report_count_accuracy():
    print_header("Curves", "UMIs a cell", "Model", "Called", "False calls", "RMSE", "RMSE, called", "Coverage")
    for curves, n_umis in product(("gp", "ramps"), (500, 5000)):
        adata = simulate_known_times(n_umis, curves)
        for likelihood in LIKELIHOODS:
            sct.tl.bgp(adata, "pseudotime", "branch", mask_var="simulated", likelihood=likelihood)
            print_row(curves, n_umis, likelihood, *score_known_times(adata.var))
        if curves == "gp":
            candidates = np.arange(0.025, 0.9, 0.05)
            branching = adata[:, adata.var["branches"]].copy()
            branching.var["bgp_time"] = compute_oracle_posterior(branching, candidates) @ candidates
            print_row(curves, n_umis, "oracle", "", "", *score_known_times(branching.var)[2:4], "")


def report_false_positives():
    print_header("Genes that do not branch", "Genes", "Log Bayes factor > 0", "p-value at most 0.05", "Called")

    def report_calls(name, adata, **options):
        sct.tl.bgp(adata, "pseudotime", "branch", **options)
        var = adata.var.dropna(subset="bgp_arm_pvalue")
        fractions = (var["bgp_log_bayes_factor"] > 0).mean(), (var["bgp_arm_pvalue"] <= 0.05).mean()
        print_row(name, len(var), *(f"{fraction:.1%}" for fraction in fractions), var["bgp_branching"].sum())

    report_calls("Gaussian noise, and counts fitted as Gaussian", simulate_null_genes(1000, 30, SEED))
    deep = simulate_umi_counts(1000, [np.inf] * 100, 2000, depth_ratio=3, seed=SEED)
    report_calls("One arm three times as deep", deep, mask_var="simulated")

    rng = np.random.default_rng(SEED + 2)  # independent of the simulation's draws
    batched = simulate_umi_counts(1000, [np.inf] * 100, 5000, seed=SEED)
    is_second = rng.random(1000) < np.where(batched.obs["branch"] == "A", 0.85, 0.15)
    batched.obs["batch"] = is_second
    batched.X[is_second] = rng.binomial(batched.X[is_second].astype(int), rng.uniform(0.2, 1, batched.n_vars))
    report_calls("Uneven batches, no `batch_key`", batched, mask_var="simulated")
    report_calls("Uneven batches, `batch_key`", batched, mask_var="simulated", batch_key="batch")

    paul = read_dataset("paul_myeloid")
    paul = paul[paul.obs["slingshot_weight_1"] > 0.5].copy()
    paul.obs["pseudotime"] = paul.obs["slingshot_time_1"]
    paul.obs["branch"] = np.where(rng.random(paul.n_obs) < 0.5, "A", "B")
    report_calls("`paul_myeloid`, one lineage with random arms", paul)


def report_pancreas():
    """Compare the alpha and beta fork between the three trajectories."""
    adata = read_dataset("pancreas_endocrinogenesis")
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000)
    sc.pp.pca(adata)
    sc.pp.neighbors(adata)
    sc.tl.diffmap(adata)
    root = {"cell_type": "Ductal"}
    sct.tl.sts(adata, root)
    sct.tl.wishbone(adata, root, arms={fate: {"cell_type": fate} for fate in HORMONE_ARMS})
    sct.tl.bonsai(adata)
    sct.tl.reroot(adata, root)
    fits = {key: fit_hormone_fork(adata, key, "highly_variable") for key in ("sts", "wishbone", "bonsai")}
    calls = pd.DataFrame({key: fit.var["bgp_branching"] for key, fit in fits.items()})
    report_agreement("Own branches", fits, calls)
    for key in fits:
        sct.tl.fate_probabilities(adata, {"cell_type": ["Alpha", "Beta", "Delta", "Epsilon"]}, key=key)
        fits[key] = fit_hormone_fork(adata, key, calls.any(axis=1))
    report_agreement("Named fates", fits, calls)


def fit_hormone_fork(adata, key, mask_var):
    return sct.tl.bgp(adata, key=key, arms=HORMONE_ARMS, mask_var=mask_var, copy=True)


def report_agreement(name, fits, calls):
    """Print the hormones' times on each trajectory, and compare the times of the genes in `calls`."""
    print_header(name, "Called", "Ductal cells, 95% before", "Arms begin", "Ins2", "Gcg")
    for key, fit in fits.items():
        time = fit.obs["bgp_pseudotime"]
        hormones = fit.var.loc[["Ins2", "Gcg"], ["bgp_time", "bgp_time_low", "bgp_time_high"]].to_numpy()
        print_row(
            key,
            calls[key].sum(),
            float(time[fit.obs["cell_type"] == "Ductal"].quantile(0.95)),
            max(float(time[fit.obs["bgp_arm"] == arm].quantile(0.02)) for arm in HORMONE_ARMS),
            *("{:.3g} ({:.3g} to {:.3g})".format(*row) for row in hormones),
        )
    print_header(name, "Genes called by both", "Correlation of times", "Arm cells in common")
    for pair in combinations(fits, 2):
        is_called = calls[list(pair)].all(axis=1)
        correlation = np.corrcoef([fits[key].var["bgp_time"][is_called] for key in pair])[0, 1]
        first, second = (fits[key].obs["bgp_arm"].astype(str) for key in pair)
        is_on_arm = first.isin(HORMONE_ARMS) | second.isin(HORMONE_ARMS)
        print_row(", ".join(pair), is_called.sum(), float(correlation), f"{(first == second)[is_on_arm].mean():.0%}")


def time_first_call(n_cells, n_genes, likelihood):
    """Time one call, including the import of TensorFlow. 75% of the genes branch.

    The counts have a mean of 1. For the Gaussian model, half of the genes are log counts.
    """
    times = np.random.default_rng(0).uniform(0, 4 / 3, n_genes)
    adata = sct.datasets.branching_genes(n_cells, times, noise=0.1, mean_count=None if likelihood == "gaussian" else 1)
    if likelihood == "gaussian":
        rate = np.exp(adata.X[:, ::2])
        adata.X[:, ::2] = np.log1p(np.random.default_rng(1).poisson(rate / rate.mean(axis=0)))
    start = time.process_time()
    return time_call(sct.tl.bgp, adata, "pseudotime", "branch")[1], time.process_time() - start


def report_speed(sizes=((5000, 2000),)):
    print_header("Likelihood", "Cells", "Genes", "Seconds", "CPU seconds", "Times faster than the paper", "Peak GB")
    for likelihood in LIKELIHOODS:
        for n_cells, n_genes in sizes:
            (seconds, cpu), memory = run_in_subprocess(time_first_call, n_cells, n_genes, likelihood)
            print_row(likelihood, n_cells, n_genes, seconds, cpu, round(PAPER_SECONDS * n_genes / seconds), memory)


def report_scaling():
    report_speed([(n_cells, 256) for n_cells in (500, 50000)])


if __name__ == "__main__":
    sections = {
        "counts": report_count_accuracy,
        "calls": report_false_positives,
        "pancreas": report_pancreas,
        "gaussian": report_gaussian_accuracy,
        "speed": report_speed,
        "growth": report_scaling,
    }
    for name in sys.argv[1:] or sections:
        sections[name]()

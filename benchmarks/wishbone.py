"""Wishbone beside Palantir and scanpy's DPT.

Usage: python benchmarks/wishbone.py [accuracy] [real] [memory] [speed:CELLS ...]
"""

import contextlib
import io
import sys
import warnings

import numpy as np
import pandas as pd
from anndata import AnnData
from common import get_peer_python, print_header, print_row, read_dataset, run_in_subprocess, time_call, yardstick
from scipy.stats import kendalltau

SEEDS = range(5)
THRESHOLDS = (0.001, 0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)  # for Palantir's trunk; the best is reported


def compute_scores(simulation, time, branch):
    """Return Kendall's tau and the branch accuracy, maximized over the two labelings of the arms."""
    _, true_time, true_branch, _ = simulation
    branch_accuracy = max((true_branch == branch).mean(), (true_branch == (3 - branch) % 3).mean())
    return kendalltau(true_time, time)[0], branch_accuracy


def run_in_peer_environment(function, *args):
    return run_in_subprocess(function, *args, python=get_peer_python("palantir", "scanpy", "palantir==1.4.5"))


def run_palantir(simulation):
    """Run Palantir with the last cell of each arm as a terminal state."""
    import palantir

    X, time, branch, root = simulation
    ends = [str(np.argmax(time * (branch == arm))) for arm in (1, 2)]
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        # Its default backend fails on large inputs beside scanpy 1.11 and pynndescent 0.8.
        markers = pd.DataFrame(X).rename(index=str)
        diffusion, map_seconds = time_call(palantir.utils.run_diffusion_maps, markers, kernel_backend="sklearn")
        space = palantir.utils.determine_multiscale_space(diffusion)
        result, seconds = time_call(palantir.core.run_palantir, space, str(root), terminal_states=ends)
    # Palantir has no trunk. A cell is on an arm once its fate has moved far enough from the root's.
    fate = result.branch_probs[ends[0]].to_numpy()
    fate_change = (fate - fate[root]) / np.where(fate > fate[root], 1 - fate[root], fate[root])
    by_threshold = [
        compute_scores(
            simulation, result.pseudotime, np.where(np.abs(fate_change) < threshold, 0, 1 + (fate_change < 0))
        )
        for threshold in THRESHOLDS
    ]
    vectors = np.asarray(diffusion["EigenVectors"])
    values = np.asarray(diffusion["EigenValues"])
    return np.array(by_threshold), map_seconds, seconds, (vectors, values)


def run_dpt(simulation):
    """Run scanpy's DPT, and assign each of its groups to the true branch of most of its cells."""
    import scanpy as sc

    X, _, branch, root = simulation
    adata = AnnData(X, uns={"iroot": root})
    with warnings.catch_warnings(action="ignore"):
        sc.pp.neighbors(adata, use_rep="X")
        sc.tl.diffmap(adata)
        sc.tl.dpt(adata, n_branchings=1)
    groups = pd.Series(branch).groupby(adata.obs["dpt_groups"].to_numpy()).transform(lambda b: b.mode()[0])
    diffusion = adata.obsm["X_diffmap"], adata.uns["diffmap_evals"]
    return compute_scores(simulation, adata.obs["dpt_pseudotime"], groups.to_numpy()), diffusion


def run_wishbone(simulation, diffusion=None):
    """Return the scores and the time in seconds, from the markers or from a peer's diffusion map."""
    import sctrees as sct

    adata = AnnData(simulation[0])
    if diffusion:
        adata.obsm["X_diffmap"], adata.uns["diffmap_evals"] = diffusion
    seconds = time_call(sct.tl.wishbone, adata, str(simulation[3]))[1]
    return compute_scores(simulation, adata.obs["wishbone_pseudotime"], adata.obs["wishbone_branch"].cat.codes), seconds


def run_peers(simulations):
    return [(run_palantir(simulation), run_dpt(simulation)) for simulation in simulations]


def benchmark_accuracy():
    simulations = [yardstick.bifurcation(5000, seed=seed) for seed in SEEDS]
    by_palantir, by_dpt = zip(*run_in_peer_environment(run_peers, simulations)[0], strict=True)
    by_threshold = np.array([result[0] for result in by_palantir])
    results = {
        "Wishbone, from the markers": [run_wishbone(simulation)[0] for simulation in simulations],
        "Wishbone, from scanpy's map": [run_wishbone(s, r[1])[0] for s, r in zip(simulations, by_dpt, strict=True)],
        "Wishbone, from Palantir's map": [
            run_wishbone(s, r[3])[0] for s, r in zip(simulations, by_palantir, strict=True)
        ],
        "Palantir, told the end cells": by_threshold[:, by_threshold[:, :, 1].mean(axis=0).argmax()],
        "scanpy DPT": [result[0] for result in by_dpt],
    }
    print_header("5,000 cells, seeds 0 to 4", "Mean Kendall tau", "Lowest", "Mean branch accuracy", "Lowest")
    for name, values in results.items():
        print_row(name, *(f"{summary(column):.3f}" for column in np.transpose(values) for summary in (np.mean, np.min)))


def benchmark_speed(n_cells):
    simulation = yardstick.bifurcation(int(n_cells))
    (by_threshold, map_seconds, seconds, diffusion), peak = run_in_peer_environment(time_palantir, simulation)
    print_header(f"{int(n_cells):,} cells", "Seconds", "Times faster", "Peak GB", "Kendall tau", "Branch accuracy")
    for start, peer_seconds, diffusion_input in (
        ("the markers", map_seconds + seconds, None),
        ("Palantir's map", seconds, diffusion),
    ):
        print_row(f"Palantir, from {start}", peer_seconds, "", peak, *by_threshold[by_threshold[:, 1].argmax()])
        (quality, wishbone_seconds), wishbone_peak = run_in_subprocess(time_wishbone, simulation, diffusion_input)
        print_row(f"Wishbone, from {start}", wishbone_seconds, peer_seconds / wishbone_seconds, wishbone_peak, *quality)


def time_palantir(simulation):
    run_palantir(yardstick.bifurcation(300))
    return run_palantir(simulation)


def time_wishbone(simulation, diffusion=None):
    run_wishbone(yardstick.bifurcation(300))
    return run_wishbone(simulation, diffusion)


def benchmark_memory():
    print_header("Cells", "Seconds", "Peak GB", "Kendall tau", "Branch accuracy")
    for n_cells in (1000, 250_000):
        (quality, seconds), peak = run_in_subprocess(time_wishbone, yardstick.bifurcation(n_cells))
        print_row(f"{n_cells:,}", seconds, peak, *quality)


def benchmark_real_data():
    import sctrees as sct

    adata = read_dataset("thymus_mass_cytometry")
    gates = "CD4 > 3 and CD8 < 1.5 and CD3 > 2.5", "CD8 > 2.5 and CD4 < 1.5 and CD3 > 2.5", "CD4 > 3 and CD8 > 3"
    cd4, cd8, double_positive = (adata.to_df().eval(gate) for gate in gates)
    times = "CD44 peaks", "CD25 peaks", "CD44 half gone", "CD25 half gone", "Double positives begin", "Fork"
    print_header("Thymus, seed", *times, "CD4 on its arm", "CD8 on its arm")
    for seed in SEEDS:
        sct.tl.wishbone(adata, "cell249", arms={"helper": "CD4", "cytotoxic": "CD8"}, rng=seed)
        trend = sct.get.trends(adata, ["CD44", "CD25"]).query("branch == 'trunk' and fate == 'helper'")
        trend = trend.pivot(index="time", columns="feature", values="mean")
        half_decay_time = (trend < (trend.max() + trend.min()) / 2).idxmax()
        time = adata.obs["wishbone_pseudotime"]
        branch = adata.obs["wishbone_branch"]
        stages = time[double_positive].quantile(0.01), adata.uns["wishbone"]["branch_point"]
        fractions = (branch[cd4] == "helper").mean(), (branch[cd8] == "cytotoxic").mean()
        print_row(seed, *(f"{value:.2f}" for value in (*trend.idxmax(), *half_decay_time, *stages, *fractions)))

    adata = read_dataset("paul_myeloid")
    erythroid, myeloid = (adata.obs["cell_type"].isin(t) for t in (["Erythrocyte"], ["Monocytes", "Neutrophils"]))
    print_header("Paul, seed", "Erythrocytes on their arm", "Monocytes and neutrophils on theirs")
    for seed in SEEDS:
        sct.tl.wishbone(adata, {"cell_type": "Multipotent progenitors"}, arms={"erythroid": erythroid}, rng=seed)
        branch = adata.obs["wishbone_branch"]
        print_row(seed, (branch[erythroid] == "erythroid").mean(), (branch[myeloid] == "B").mean())


if __name__ == "__main__":
    benchmarks = {
        "accuracy": benchmark_accuracy,
        "real": benchmark_real_data,
        "memory": benchmark_memory,
        "speed": benchmark_speed,
    }
    for request in sys.argv[1:] or ["accuracy", "real", "memory", "speed:20000", "speed:100000"]:
        name, *arguments = request.split(":")
        benchmarks[name](*arguments)

"""Fate probabilities beside Palantir and CellRank, and trend tests beside statsmodels.

Usage: python benchmarks/fates.py [brier] [speed] [real] [level] [tests]
"""

import contextlib
import io
import sys
import warnings

import numpy as np
import pandas as pd
from anndata import AnnData
from common import get_peer_python, print_header, print_row, read_dataset, run_in_subprocess, time_call, yardstick
from scipy import sparse

SEEDS = range(10, 15)  # the defaults were chosen on seeds 0 to 2
N_END_CELLS = 30  # per arm, which CellRank and sctrees are given; Palantir takes one
N_GAM_GENES = 20  # whose time is extrapolated
REAL = {
    "pancreas_endocrinogenesis": ("Ductal", {"Alpha": "Gcg", "Beta": "Ins2", "Delta": "Rbp4", "Epsilon": "Ghrl"}),
    "paul_myeloid": ("Multipotent progenitors", {"Erythrocyte": "Car1", "Monocytes": "Irf8", "Neutrophils": "Elane"}),
}


def run_peer(function, *args):
    python = get_peer_python("fates", "palantir==1.4.5", "cellrank==2.3.3", "statsmodels")
    return run_in_subprocess(function, *args, python=python)[0]


def find_end_cells(simulation, n_cells):
    _, time, branch, _ = simulation
    return {str(arm): np.argsort(-time * (branch == arm))[:n_cells].astype(str).tolist() for arm in (1, 2)}


def compute_brier_score(simulation, probability):
    """Return the expected Brier score of the probability of arm 1; a trunk cell's fate is a fair coin."""
    truth = np.array([0.5, 1, 0])[simulation[2]]
    return np.mean((probability - truth) ** 2 + truth * (1 - truth))


def run_sctrees(simulation, is_given_ends):
    """Return the probability of arm 1, the pseudotime, and the seconds of the fates and of Wishbone."""
    import sctrees as sct

    adata = AnnData(simulation[0])
    _, trajectory_seconds = time_call(sct.tl.wishbone, adata, str(simulation[3]))
    ends = find_end_cells(simulation, N_END_CELLS)
    _, seconds = time_call(sct.tl.fate_probabilities, adata, ends if is_given_ends else None)
    table = adata.obsm["wishbone_fates"]
    probability = table[table.loc[ends["1"]].mean().idxmax()].to_numpy()
    return probability, adata.obs["wishbone_pseudotime"].to_numpy(), seconds, trajectory_seconds


def run_palantir(simulation):
    import palantir

    ends = [cells[0] for cells in find_end_cells(simulation, 1).values()]
    diffusion = palantir.utils.run_diffusion_maps(
        pd.DataFrame(simulation[0]).rename(index=str), kernel_backend="sklearn"
    )
    space = palantir.utils.determine_multiscale_space(diffusion)
    result, seconds = time_call(palantir.core.run_palantir, space, str(simulation[3]), terminal_states=ends)
    return result.branch_probs[ends[0]].to_numpy(), seconds


def run_cellrank(simulation, pseudotime):
    """Run CellRank's pseudotime kernel on Wishbone's pseudotime. The time excludes its neighbor graph.

    Without PETSc, its default solver is slower and fails on some seeds.
    """
    import cellrank
    import scanpy

    adata = AnnData(simulation[0], pd.DataFrame({"time": pseudotime}).rename(index=str))
    scanpy.pp.neighbors(adata, use_rep="X", transformer="sklearn")

    def compute_fates(scheme):
        kernel = cellrank.kernels.PseudotimeKernel(adata, "time").compute_transition_matrix(
            scheme, show_progress_bar=False
        )
        estimator = cellrank.estimators.GPCCA(kernel).set_terminal_states(find_end_cells(simulation, N_END_CELLS))
        estimator.compute_fate_probabilities(solver="direct", use_petsc=False, show_progress_bar=False)
        return np.asarray(estimator.fate_probabilities["1"]).ravel()

    try:
        return time_call(compute_fates, "hard")
    except ValueError:  # its default kernel can give a nearly singular system, and so negative probabilities
        print("CellRank's default kernel failed; using the soft one", file=sys.stderr)
        return time_call(compute_fates, "soft")


def run_fate_peers(cases):
    """Run both peers on each (simulation, pseudotime), in one process so that they are imported once."""
    with contextlib.redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
        return [(run_palantir(simulation), run_cellrank(simulation, time)) for simulation, time in cases]


def measure_brier():
    simulations = [yardstick.bifurcation(3000, seed=seed) for seed in SEEDS]
    given = [run_sctrees(simulation, is_given_ends=True) for simulation in simulations]
    peers = run_peer(run_fate_peers, [(simulation, run[1]) for simulation, run in zip(simulations, given, strict=True)])
    print_header("Seed", "sctrees", "sctrees, no end cells", "Palantir", "CellRank", "The true fates")
    for seed, simulation, run, peer_runs in zip(SEEDS, simulations, given, peers, strict=True):
        runs = run, run_sctrees(simulation, is_given_ends=False), *peer_runs, [np.array([0.5, 1, 0])[simulation[2]]]
        print_row(seed, *(compute_brier_score(simulation, run[0]) for run in runs))


def measure_speed():
    simulations = [yardstick.bifurcation(n_cells, seed=SEEDS[0]) for n_cells in (500, 10_000)]  # the first compiles
    runs = [run_sctrees(simulation, is_given_ends=True) for simulation in simulations]
    peers = run_peer(run_fate_peers, [(simulation, run[1]) for simulation, run in zip(simulations, runs, strict=True)])
    print_header("10,000 cells", "Seconds", "Brier score")
    print_row("Wishbone", runs[1][3], "")
    for name, (probability, seconds) in zip(
        ("sctrees", "Palantir", "CellRank"), (runs[1][::2], *peers[1]), strict=True
    ):
        print_row(name, seconds, compute_brier_score(simulations[1], probability))


def read_normalized(name):
    import scanpy

    adata = read_dataset(name)
    scanpy.pp.normalize_total(adata)
    scanpy.pp.log1p(adata)
    scanpy.pp.highly_variable_genes(adata, n_top_genes=min(2000, adata.n_vars))
    scanpy.pp.pca(adata)
    scanpy.pp.neighbors(adata, transformer="sklearn")
    scanpy.tl.diffmap(adata)
    return adata


def measure_real():
    """Hide four fifths of the terminal labels, and count the hidden cells whose most probable fate is their label."""
    import sctrees as sct

    print_header(
        "Data", "Trajectory", "Its own fates", "Hidden labels recovered", "Markers that peak highest on their own path"
    )
    for name, (root, markers) in REAL.items():
        adata = read_normalized(name)
        sct.tl.wishbone(adata, {"cell_type": root})
        sct.tl.sts(adata, {"cell_type": root})
        sct.tl.bonsai(adata)
        sct.tl.reroot(adata, {"cell_type": root})
        label = adata.obs["cell_type"].where(adata.obs["cell_type"].isin(markers))
        is_given = np.random.default_rng(0).random(adata.n_obs) < 0.2
        adata.obs["given"] = label.where(is_given)
        for key in ("wishbone", "sts", "bonsai"):
            sct.tl.name_branches(adata, "cell_type", key=key)
            own_fates = ", ".join(sct.get.branches(adata, key).query("is_tip").index)
            sct.tl.fate_probabilities(adata, "given", key=key)
            is_right = adata.obsm[f"{key}_fates"].idxmax(axis=1) == label.astype(str)
            sct.tl.fate_probabilities(adata, {"cell_type": list(markers)}, key=key)
            peaks = sct.get.trends(adata, list(markers.values()), key=key).pivot_table("mean", "fate", "feature", "max")
            n_right = sum(peaks[gene].idxmax() == fate for fate, gene in markers.items())
            print_row(name, key, own_fates, is_right[label.notna() & ~is_given].mean(), f"{n_right} of {len(markers)}")


def measure_level():
    """Shuffle each gene over the cells; for conditions, also assign the cells to six samples at random."""
    import sctrees as sct

    thresholds = 0.05, 0.01, 0.001
    print_header("Data", "Test", "Tests", *(f"p < {value}" for value in thresholds), "Calls at 5% FDR", "Unshuffled")
    rng = np.random.default_rng(0)
    for name, (root, markers) in REAL.items():
        adata = read_normalized(name)
        sct.tl.wishbone(adata, {"cell_type": root})
        sct.tl.fate_probabilities(adata, {"cell_type": list(markers)})
        adata.obs["sample"] = rng.integers(6, size=adata.n_obs)
        adata.obs["condition"] = adata.obs["sample"] % 2
        options = {"condition": "condition", "sample_key": "sample"}
        sct.tl.test_trends(adata, **options)
        real = sct.get.trend_tests(adata)
        tables = []
        for _ in range(-(-7000 // adata.n_vars)):
            adata.X = sparse.csr_matrix(rng.permuted(adata.X.toarray(), axis=0))
            sct.tl.test_trends(adata, **options)
            tables.append(sct.get.trend_tests(adata))
        table = pd.concat(tables)
        for test, prefix in (("Along a path", ""), ("Between conditions", "condition_")):
            p_values = table[f"{prefix}p_value"].dropna()
            calls = ((part[f"{prefix}p_adjusted"] < 0.05).sum() for part in (table, real))
            print_row(name, test, len(p_values), *((p_values < value).mean() for value in thresholds), *calls)


def time_gam_fits(values, time):
    """Return the mean seconds to fit and test one gene. The spline basis is built once."""
    from statsmodels.gam.api import BSplines, GLMGam

    basis = BSplines(time[:, None], df=[8], degree=[3])

    def fit_gene(column):
        return GLMGam(column, np.ones((len(time), 1)), smoother=basis, alpha=1.0).fit().test_significance(0)

    with warnings.catch_warnings(action="ignore"):
        return np.median([time_call(fit_gene, column)[1] for column in values.T])


def measure_tests():
    """Time 10,000 log-normalized genes in 10,000 cells on one path."""
    import scanpy

    import sctrees as sct

    rng = np.random.default_rng(0)
    time = rng.random(10_000)
    means = rng.lognormal(-2.5, 1.2, 10_000)
    slopes = rng.normal(size=10_000) * (rng.random(10_000) < 0.2)
    blocks = [sparse.csr_matrix(rng.poisson(means * np.exp(np.outer(part, slopes)))) for part in np.split(time, 20)]
    adata = AnnData(sparse.vstack(blocks, dtype=np.float32), pd.DataFrame({"time": time}).rename(index=str))
    scanpy.pp.normalize_total(adata)
    scanpy.pp.log1p(adata)
    sct.tl.test_trends(adata[:200, :500].copy(), pseudotime="time")  # compiles
    print_header(f"{adata.X.nnz / np.prod(adata.shape):.0%} nonzero", "Seconds")
    for n_jobs in (1, None):
        print_row(
            f"sctrees, n_jobs={n_jobs}", time_call(sct.tl.test_trends, adata, pseudotime="time", n_jobs=n_jobs)[1]
        )
    print_row("statsmodels GLMGam", adata.n_vars * run_peer(time_gam_fits, adata.X[:, :N_GAM_GENES].toarray(), time))


if __name__ == "__main__":
    for part in sys.argv[1:] or ["brier", "speed", "real", "level", "tests"]:
        globals()[f"measure_{part}"]()

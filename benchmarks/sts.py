"""STS against scFates and ElPiGraph: python benchmarks/sts.py [order] [size] [curved] [real] [speed]"""

import contextlib
import io
import pickle
import sys
import warnings
from pathlib import Path

import numpy as np
from anndata import AnnData
from common import get_peer_python, print_header, print_row, read_dataset, run_in_subprocess, time_call, yardstick
from scipy.stats import kendalltau

SEEDS = range(20)
NOISES = [(noise, df) for df in (None, 3) for noise in (0.05, 0.1, 0.3)]
PEER_REQUIREMENTS = "scFates==1.2.5", "elpigraph-python==0.3.4", "scanpy<1.13"
warnings.simplefilter("ignore")


def build_adata(points):
    return AnnData(np.zeros((len(points), 1)), obsm={"X_rep": points})


def run_sts(points, root, **options):
    import sctrees as sct

    adata = build_adata(points)
    sct.tl.sts(adata, str(root), use_rep="X_rep", **options)
    return adata


def run_scfates(points, root, n_nodes, sigma):
    import scFates as scf

    scf.settings.verbosity = 0
    adata = build_adata(points)
    scf.tl.tree(adata, n_nodes, use_rep="X_rep", ppt_sigma=sigma, seed=0)
    scf.tl.root(adata, int(((adata.uns["graph"]["F"].T - points[root]) ** 2).sum(axis=1).argmin()))
    scf.tl.pseudotime(adata, seed=0)
    return adata.obs["t"].to_numpy()


def run_elpigraph(points, root, n_nodes, alpha):
    import elpigraph as epg

    graph = epg.computeElasticPrincipalTree(points, n_nodes, alpha=alpha, Do_PCA=False, CenterData=False)[0]
    graph = epg.ExtendLeaves(points, graph, Mode="WeightedCentroid", ControlPar=0.5)
    epg.utils.getPseudotime(points, graph, int(((graph["NodePositions"] - points[root]) ** 2).sum(axis=1).argmin()))
    return graph["pseudotime"]


PEERS = {run_scfates: [(50, 0.1), (30, 0.05)], run_elpigraph: [(30, 0), (20, 0), (20, 0.01)]}


def run_in_peer_environment(function):
    return run_in_subprocess(function, python=get_peer_python("scfates", *PEER_REQUIREMENTS))[0]


def compute_tau(truth, pseudotime):
    return kendalltau(truth, pseudotime, nan_policy="omit")[0]


def measure_peer_taus():
    """Return tau by peer, setting, noise and seed; NaN for a run that fails."""

    def run_peer(peer, setting, noise, df, seed):
        points, time, *_ = yardstick.embedded_tree(500, noise=noise, df=df, seed=seed)
        with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
            return compute_tau(time, peer(points, time.argmin(), *setting))
        return np.nan

    return {
        peer.__name__.removeprefix("run_"): np.array(
            [[[run_peer(peer, s, *noise_params, seed) for seed in SEEDS] for noise_params in NOISES] for s in settings]
        )
        for peer, settings in PEERS.items()
    }


def project_on_polylines(polylines, points):
    """Return each point's nearest polyline, its parameter t on the nearest segment, and its projection."""
    start = polylines[:, :-1].reshape(-1, points.shape[1])
    step = np.diff(polylines, axis=1).reshape(-1, points.shape[1])
    t = (((points[:, None] - start) * step).sum(axis=2) / (step**2).sum(axis=1)).clip(0, 1)
    projected = start + t[..., None] * step
    best = np.arange(len(points)), ((projected - points[:, None]) ** 2).sum(axis=2).argmin(axis=1)
    return best[1] // (polylines.shape[1] - 1), t[best], projected[best]


def compute_true_tree_time(points, nodes, edges, root):
    from scipy.sparse.csgraph import dijkstra

    lengths = np.zeros((len(nodes), len(nodes)))
    lengths[*edges.T] = np.linalg.norm(np.subtract(*nodes[edges.T]), axis=1)
    edge, t, _ = project_on_polylines(nodes[edges], points)
    depth = dijkstra(lengths, directed=False, indices=root)[edges[edge]]
    return (1 - t) * depth[:, 0] + t * depth[:, 1]


def measure_sts_taus(noise, df, seed):
    points, time, *truth = yardstick.embedded_tree(500, noise=noise, df=df, seed=seed)
    return compute_tau(time, compute_true_tree_time(points, *truth)), compute_tau(
        time, run_sts(points, time.argmin()).obs["sts_pseudotime"]
    )


def benchmark_order():
    cache = Path(get_peer_python("scfates", *PEER_REQUIREMENTS)).parents[1] / "taus.pickle"
    if not cache.exists():
        cache.write_bytes(pickle.dumps(run_in_peer_environment(measure_peer_taus)))
    peers = pickle.loads(cache.read_bytes())
    print_header("Noise", "Kind", "True tree", "sctrees", "scFates", "ElPiGraph")
    for i, (noise, df) in enumerate(NOISES):
        taus = [measure_sts_taus(noise, df, seed) for seed in SEEDS]
        best = [np.nanmean(runs[:, i], axis=1).max() for runs in peers.values()]
        print_row(noise, "t3" if df else "normal", *np.mean(taus, axis=0), *best)
    print("\nFailed runs:", {name: int(np.isnan(runs).sum()) for name, runs in peers.items()})


def count_tips(adata):
    return adata.uns["sts"]["scores"].loc[str(adata.uns["sts"]["n_vertices"]), "n_tips"]


def benchmark_size():
    print_header(
        "Points",
        "True tips, of 20",
        "With uneven spread",
        "With the paper's penalty",
        "Lines of 2 vertices",
        "Tau lost",
    )
    for n_points in (100, 500, 20_000):
        counts = np.zeros(4, int)
        tau_losses = []
        for seed in SEEDS:
            points, time, nodes, edges, root = yardstick.embedded_tree(n_points, seed=seed)
            candidates, candidate_time, *_ = yardstick.embedded_tree(3 * n_points, seed=seed)
            weight = np.exp(1.5 * np.sin(2 * candidate_time))  # a 20-fold range
            kept = np.random.default_rng(seed).choice(3 * n_points, n_points, replace=False, p=weight / weight.sum())
            fits = run_sts(points, time.argmin()), run_sts(candidates[kept], 0), run_sts(points, 0, criterion="paper")
            line = run_sts(yardstick.embedded_tree(n_points, n_nodes=2, seed=seed)[0], 0)
            expected_tips = (np.bincount(edges.ravel()) == 1).sum()
            counts += [*(count_tips(fit) == expected_tips for fit in fits), line.uns["sts"]["n_vertices"] == 2]
            best = compute_true_tree_time(points[:5000], nodes, edges, root)
            tau_losses.append(
                compute_tau(time[:5000], best) - compute_tau(time[:5000], fits[0].obs["sts_pseudotime"][:5000])
            )
        print_row(f"{n_points:,}", *counts, f"{np.mean(tau_losses):.3f}")


def benchmark_curved():
    import sctrees as sct

    paper = {(0.01, 0.5): 0.0356, (0.1, 0.0): 0.0823, (0.1, 0.5): 0.0889, (0.1, 2.0): 0.1405}
    print_header(
        "Noise", "Curvature", "Error, paper", "Error, curved", "Error, straight", "Tau, curved", "Tau, straight"
    )
    for (noise, curvature), published in paper.items():
        results = []
        for seed in SEEDS:
            adata = sct.datasets.embedded_tree(500, noise=noise, curvature=curvature, rng=seed)
            time = adata.obs["true_pseudotime"]
            truth = project_on_polylines(adata.uns["true_curves"], adata.X)[2]
            fits = [run_sts(adata.X, time.argmin(), curved=is_curved) for is_curved in (True, False)]
            errors = [np.sqrt(((fit.obsm["X_sts"] - truth) ** 2).sum(axis=1).mean()) for fit in fits]
            results.append([*errors, *(compute_tau(time, fit.obs["sts_pseudotime"]) for fit in fits)])
        print_row(noise, curvature, published, *np.mean(results, axis=0))


def benchmark_real_data():
    import scanpy as sc

    import sctrees as sct

    guo = read_dataset("guo_embryo_qpcr")
    guo = guo[(guo.obs["stage"] != "1C") & ~guo.obs["ct_out_of_range"]].copy()
    guo.X = guo.X - guo[:, ["Actb", "Gapdh"]].X.mean(axis=1, keepdims=True)
    wells = read_dataset("mixology_cell_mixtures")
    wells = wells[wells.obs["on_trajectory"]].copy()
    sc.pp.normalize_total(wells)
    sc.pp.log1p(wells)
    sc.pp.highly_variable_genes(wells, n_top_genes=2000)
    sc.pp.pca(wells, 20)
    late = guo.obs["stage"] == "64C"
    pure = wells.obs["mixture"].isin(["9_0_0", "0_9_0", "0_0_9"])

    def has_three_branches(adata, column, cells):
        branch = adata.obs[cells].groupby(column, observed=True)["sts_branch"].agg(lambda b: b.mode()[0])
        return branch.nunique() == 3

    print_header(
        "Diffusion map", "Guo: tau, median", "least", "TE, PE, EPI apart, of 20", "Mixology: three arms, of 20"
    )
    for name, options in {"sctrees' own": {}, "scanpy's": {}, "scanpy's, 5 components": {"n_dims": 5}}.items():
        if name == "scanpy's":
            for adata in (guo, wells):
                sc.pp.neighbors(adata)
                sc.tl.diffmap(adata)
        taus = []
        lineages = 0
        arms = 0
        for seed in SEEDS:
            sct.tl.sts(guo, {"stage": "2C"}, rng=seed, **options)
            sct.tl.sts(wells, {"mixture": "9_0_0"}, rng=seed, **options)
            taus.append(compute_tau(guo.obs["n_cells_in_embryo"], guo.obs["sts_pseudotime"]))
            lineages += has_three_branches(guo, "lineage", late)
            arms += count_tips(wells) == 3 and has_three_branches(wells, "mixture", pure)
        print_row(name, np.median(taus), min(taus), lineages, arms)
    print_header("Mixology, from", "Three arms, of 20")
    sc.tl.umap(wells)
    for name, rep, n_dims in [("2 PCs", "X_pca", 2), ("3 PCs", "X_pca", 3), ("UMAP", "X_umap", 2)]:
        fits = (sct.tl.sts(wells, {"mixture": "9_0_0"}, use_rep=rep, n_dims=n_dims, rng=s, copy=True) for s in SEEDS)
        print_row(name, sum(count_tips(fit) == 3 and has_three_branches(fit, "mixture", pure) for fit in fits))


def measure_seconds(method, n_points, *setting):
    """Return the time after a warm-up call: the median of 5 seeds at 1,000 points, else one run."""
    runs = [(300, 0), *((n_points, seed) for seed in range(5 if n_points == 1000 else 1))]
    inputs = [yardstick.embedded_tree(n_cells, seed=seed) for n_cells, seed in runs]
    with contextlib.redirect_stdout(io.StringIO()):
        return np.median([time_call(method, points, time.argmin(), *setting)[1] for points, time, *_ in inputs][1:])


def measure_peer_seconds():
    return {
        n_points: [measure_seconds(peer, n_points, *s) for peer, settings in PEERS.items() for s in settings[1:2]]
        for n_points in (1000, 20_000)
    }


def benchmark_speed():
    peers = run_in_peer_environment(measure_peer_seconds)
    print_header("Points", "sctrees", "scFates, 30 nodes", "ElPiGraph, 20 nodes")
    for n_points in (1000, 20_000, 200_000, 2_000_000):
        print_row(f"{n_points:,}", measure_seconds(run_sts, n_points), *peers.get(n_points, [""] * 2))


if __name__ == "__main__":
    benchmarks = {
        "order": benchmark_order,
        "size": benchmark_size,
        "curved": benchmark_curved,
        "real": benchmark_real_data,
        "speed": benchmark_speed,
    }
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()

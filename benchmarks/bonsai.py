"""Compare Bonsai and Sanity with bonsai-rs and sanity-py, each on all cores.

python benchmarks/bonsai.py search [NAME ...] | optima | sanity | memory | pictures | start
"""

import os
import subprocess
import sys
import tempfile

import numpy as np
from common import get_peer_python, print_header, print_row, read_dataset, run_in_subprocess, time_call, yardstick

REAL_DATASETS = [
    "pancreas_endocrinogenesis",
    "paul_myeloid",
    "kang_pbmc_ifnb",
    "mixology_3_lines",
    "mixology_cell_mixtures",
    "pbmc3k",
    "baron_pancreas",
]
SHALLOW_DATASETS = ["pbmc3k/1258/0.45", "paul_myeloid/1200/1", "kang_pbmc_samples/1000/0.6"]  # name/cells/UMI fraction
SIMULATED_DATASETS = ["1000", "1000:30", "5000", "5000:30", "10000::3000"]  # cells[:rank[:genes]]


def get_bonsai_rs_python():
    return get_peer_python("bonsai", "bonsai-rs==0.4.1", "sanity-py==0.1.4", "scipy")


def load_dataset(name):
    """Return the counts, and the ground truth if they are simulated."""
    if name in REAL_DATASETS:
        return read_dataset(name).X, None
    if "/" in name:
        from real_data_scores import split_counts

        name, n_cells, fraction = name.split("/")
        counts = read_dataset(name).X
        rows = np.sort(np.random.default_rng(1).permutation(counts.shape[0])[: int(n_cells)])
        return split_counts(counts[rows], float(fraction))[0], None
    n_cells, rank, genes = (int(part or 0) for part in f"{name}::".split(":")[:3])
    truth = yardstick.counts_on_tree(n_cells, genes or 8000, rank=rank or None)
    return truth.counts, truth


def compute_likelihoods(counts):
    """Return Sanity's means, standard errors and variances for the informative genes, and those genes."""
    from anndata import AnnData

    from sctrees._adata.methods.bonsai.features import compute_features
    from sctrees._adata.methods.bonsai.inputs import read_input
    from sctrees._adata.methods.bonsai.sources import InputOptions, select_source
    from sctrees._base.parallel import Workers

    adata = AnnData(counts)
    with Workers() as workers:
        source = select_source(adata, InputOptions(), workers)
        features = compute_features(read_input(adata, source, None), 1.0, workers)
        mean, variance = features.measurements.compute_moments(workers).astype(float)
    return mean, np.sqrt(variance), features.variance, features.var_index


def read_stored_tree(adata):
    return yardstick.read_newick(adata.uns["bonsai"]["newick"], adata.obs_names)


def time_sctrees_search(mean, sd, variance):
    """Time the whole public call, including validation, layout and Newick serialization."""
    from anndata import AnnData

    import sctrees as sct

    adata = AnnData(mean / np.sqrt(variance), layers={"sd": sd / np.sqrt(variance)})
    _, seconds = time_call(sct.tl.bonsai, adata, error_layer="sd", scale=False, min_snr=0)
    return read_stored_tree(adata), seconds


def time_bonsai_rs_search(mean, sd, variance):
    import bonsai_rs

    result, seconds = time_call(bonsai_rs.bonsai, mean, sd, variances=variance, min_signal_to_noise=0.0)
    parent = np.array(result.tree.parent).astype(int)
    return (np.where(parent < len(parent), parent, -1), np.array(result.tree.branch)), seconds


def benchmark_search(*names):
    time_sctrees_search(*compute_likelihoods(load_dataset("150::1000")[0])[:3])
    time_sctrees_search(*compute_likelihoods(load_dataset(REAL_DATASETS[0])[0])[:3])
    columns = "Data", "Cells x genes", "bonsai-rs (s)", "sctrees (s)", "Speed-up", "Gain in log L"
    print_header(*columns, "True splits, bonsai-rs / sctrees", "Distance correlation, bonsai-rs / sctrees")
    for name in names or REAL_DATASETS + SHALLOW_DATASETS + SIMULATED_DATASETS:
        counts, truth = load_dataset(name)
        *data, genes = compute_likelihoods(counts)
        sctrees_tree, sctrees_seconds = time_sctrees_search(*data)
        (peer_tree, peer_seconds), _ = run_in_subprocess(time_bonsai_rs_search, *data, python=get_bonsai_rs_python())
        gain = yardstick.tree_loglik(*sctrees_tree, *data) - yardstick.tree_loglik(*peer_tree, *data)
        scores = "", ""
        if truth:
            points = compute_true_points(truth, genes)
            n = counts.shape[0]
            splits = (f"{yardstick.splits_found(tree[0], truth.parent, n):.3f}" for tree in (peer_tree, sctrees_tree))
            distances = (f"{yardstick.distance_scores(*tree, points)[0]:.3f}" for tree in (peer_tree, sctrees_tree))
            scores = " / ".join(splits), " / ".join(distances)
        shape = "{:,} x {:,}".format(*data[0].shape)
        print_row(
            name, shape, peer_seconds, sctrees_seconds, round(peer_seconds / sctrees_seconds), f"{gain:+.1f}", *scores
        )


def benchmark_optima():
    """Compare the log-likelihood of the default search with that of a search from the true tree."""
    from anndata import AnnData

    import sctrees as sct

    print_header("Cells", "Rank", "Simulation's seed", "Gain in log L, rng=0", "rng=1")
    sizes = [(2000, 8000, None), (5000, 8000, None), (3000, 8000, None), (5000, 8000, None), (3000, 4000, 30)]
    for seed, (n_cells, genes, rank) in enumerate(4 * sizes + 2 * [(10000, 5000, None)], 20):
        truth = yardstick.counts_on_tree(n_cells, genes, rank=rank, seed=seed)
        mean, sd, variance, _ = compute_likelihoods(truth.counts)
        adata = AnnData(mean / np.sqrt(variance), layers={"sd": sd / np.sqrt(variance)})
        rows = np.r_[:n_cells, np.full(n_cells - 1, -1)]
        true_tree = sct.Tree.from_parents(truth.parent, truth.length, row=rows).named(adata.obs_names)
        scores = []
        for options in ({"init": true_tree}, {"rng": 0}, {"rng": 1}):
            sct.tl.bonsai(adata, error_layer="sd", scale=False, min_snr=0, strategy="full", **options)
            scores.append(adata.uns["bonsai"]["log_likelihood"])
        print_row(n_cells, rank, seed, *(f"{score - scores[0]:+.0f}" for score in scores[1:]))


def compute_true_points(truth, genes):
    return truth.log_fold_change[:, genes].astype(float) / np.sqrt(truth.variance[genes])


def time_bonsai_rs_sanity(counts):
    import bonsai_rs

    return time_call(bonsai_rs.sanity, counts, variance_rule="max_posterior")[1]


def run_sanity_py(counts):
    import pysanity

    fit, seconds = time_call(pysanity.fit, counts.T.toarray())
    return fit.log_fold_change.T, np.sqrt(fit.log_fold_change_error_sq.T), fit.gene_variance, seconds


def time_sctrees_pipeline(counts):
    from anndata import AnnData

    import sctrees as sct

    return time_call(sct.tl.bonsai, AnnData(counts), model="paper")[1]


def time_bonsai_rs_pipeline(counts):
    import bonsai_rs

    fit, sanity_seconds = time_call(bonsai_rs.sanity, counts, variance_rule="max_posterior")
    data = bonsai_rs.from_sanity(fit.log_fold_changes, fit.error_bars, fit.variance)
    return sanity_seconds, sanity_seconds + time_call(bonsai_rs.bonsai, data.means, data.sds, variances=data.variances)[
        1
    ]


def run_sctrees_sanity(counts):
    from anndata import AnnData

    import sctrees as sct

    sct.pp.sanity(AnnData(counts[:50]))
    adata = AnnData(counts)
    return adata, time_call(sct.pp.sanity, adata)[1]


def benchmark_sanity():
    """Compare on 1,000 genes, since sanity-py is slow. Differences are maxima, in its errors or grid steps."""
    print_header("Data", "sanity-py (s)", "bonsai-rs (s)", "sctrees (s)", "Same v", "v", "Fold change", "Error bar")
    for name in ("pancreas_endocrinogenesis", "1000"):
        counts = load_dataset(name)[0]
        expressed = np.flatnonzero(np.ravel(counts.sum(axis=0)) > 0)
        counts = counts[:, np.sort(np.random.default_rng(0).permutation(expressed)[:1000])]
        adata, sctrees_seconds = run_sctrees_sanity(counts)
        (log_fold_change, error, variance, sanity_py_seconds), _ = run_in_subprocess(
            run_sanity_py, counts, python=get_bonsai_rs_python()
        )
        bonsai_rs_seconds, _ = run_in_subprocess(time_bonsai_rs_sanity, counts, python=get_bonsai_rs_python())
        steps = np.abs(np.log(adata.var["sanity_variance"].to_numpy() / variance)) / (np.log(50 / 0.001) / 159)
        is_same_variance = steps < 0.5
        differences = np.abs([adata.layers["sanity"] - log_fold_change, adata.layers["sanity_error"] - error]) / error
        print_row(
            name,
            sanity_py_seconds,
            bonsai_rs_seconds,
            sctrees_seconds,
            float(is_same_variance.mean()),
            round(steps.max()),
            *(difference[:, is_same_variance].max() for difference in differences),
        )


def benchmark_memory(*names):
    """Measure the run from counts to tree, each in a new process. The time of sctrees includes its imports."""
    print_header(
        "Data", "Sanity, bonsai-rs / sctrees (s)", "All, bonsai-rs / sctrees (s)", "Peak, bonsai-rs / sctrees (GB)"
    )
    for name in names or ("1000", "pbmc3k"):
        counts = load_dataset(name)[0]
        counts = counts[:, np.ravel(counts.sum(axis=0)) > 0]
        sctrees_seconds, sctrees_peak = run_in_subprocess(time_sctrees_pipeline, counts)
        (sanity_seconds, peer_seconds), peer_peak = run_in_subprocess(
            time_bonsai_rs_pipeline, counts, python=get_bonsai_rs_python()
        )
        pairs = (
            (sanity_seconds, run_sctrees_sanity(counts)[1]),
            (peer_seconds, sctrees_seconds),
            (peer_peak, sctrees_peak),
        )
        print_row(name, *(f"{a:.3g} / {b:.3g}" for a, b in pairs))


def benchmark_embeddings():
    """Correlate the distances in each embedding with the true ones, as de Groot et al. do."""
    import scanpy as sc
    from scipy.spatial.distance import cdist

    import sctrees as sct

    print_header("Data", "Tree", "PCA, 2 components", "PCA, 50 components", "UMAP")
    for name in SIMULATED_DATASETS[:2]:
        counts, truth = load_dataset(name)
        adata = sc.AnnData(counts.astype(np.float32))
        sc.pp.normalize_total(adata)
        sc.pp.log1p(adata)
        sct.tl.bonsai(adata)
        sc.pp.highly_variable_genes(adata, n_top_genes=2000)
        sc.pp.pca(adata)
        sc.pp.neighbors(adata)
        sc.tl.umap(adata)
        points = compute_true_points(truth, adata.var["bonsai_used"].to_numpy())
        true_distances = cdist(points, points, "sqeuclidean")
        off_diagonal = ~np.eye(len(points), dtype=bool)
        scores = []
        for x in (adata.obsm["X_pca"][:, :2], adata.obsm["X_pca"], adata.obsm["X_umap"]):
            rows = zip(cdist(x, x, "sqeuclidean"), true_distances, off_diagonal, strict=True)
            scores.append(float(np.median([np.corrcoef(a[mask], b[mask])[0, 1] for a, b, mask in rows])))
        print_row(name, yardstick.distance_scores(*read_stored_tree(adata), points)[0], *scores)


FIRST_CALL_SCRIPT = """
import time
start = time.perf_counter()
import scanpy as sc
imported = time.perf_counter()
adata = sc.datasets.pbmc68k_reduced()
loaded = time.perf_counter()
import sctrees as sct
sct.tl.bonsai(adata)
print(imported - start, time.perf_counter() - loaded)
"""


def benchmark_startup():
    print_header("Process", "import scanpy (s)", "import sctrees and a first tree of 700 cells (s)")
    with tempfile.TemporaryDirectory() as cache_directory:
        for label in ("first, compiling", "second", "third"):
            options = {"env": os.environ | {"NUMBA_CACHE_DIR": cache_directory}, "stderr": subprocess.DEVNULL}
            print_row(
                label,
                *map(float, subprocess.check_output([sys.executable, "-c", FIRST_CALL_SCRIPT], **options).split()),
            )


if __name__ == "__main__":
    commands = {
        "search": benchmark_search,
        "optima": benchmark_optima,
        "sanity": benchmark_sanity,
        "memory": benchmark_memory,
        "pictures": benchmark_embeddings,
        "start": benchmark_startup,
    }
    commands[sys.argv[1]](*sys.argv[2:])

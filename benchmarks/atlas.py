"""Bonsai on many cells.

python benchmarks/atlas.py growth DIRECTORY [CELLS ...] | quality [NAME ...] | driver DIRECTORY [CELLS] | labels
"""

import pickle
import sys
import time
from concurrent.futures import Future
from pathlib import Path

import anndata
import h5py
import numpy as np
import pandas as pd
from bonsai import compute_true_points, load_dataset, read_stored_tree
from common import get_peak_memory, print_header, print_row, read_dataset, run_in_subprocess, time_call, yardstick
from scipy import sparse

import sctrees as sct

N_GENES = 3000  # about a third are informative


def simulate_counts(path, n_cells):
    """Simulate the model of `yardstick.counts_on_tree`, and stream the counts to `path` clade by clade."""
    rng = np.random.default_rng(0)
    variance = rng.exponential(2.0, N_GENES).clip(0.01, 6)
    log_baseline = (rng.normal(0, 2, N_GENES) - variance / 2).astype(np.float32)
    scale = np.sqrt(variance / (2.16 * np.log(n_cells) - 3)).astype(np.float32)  # about the mean depth of a leaf

    def generate_blocks():
        stack = [(n_cells, np.zeros(N_GENES, np.float32))]
        cells = []
        while stack:
            size, position = stack.pop()
            position = position + rng.standard_normal(N_GENES, np.float32) * 2 ** rng.uniform(-0.5, 0.5)
            if size > 1:
                left_size = int(rng.integers(1, size))
                stack += [(left_size, position), (size - left_size, position)]
                continue
            cells.append(position)
            if len(cells) == 5000 or not stack:
                expected_counts = np.exp(rng.permutation(cells) * scale + log_baseline)
                expected_counts *= rng.lognormal(np.log(5000), 0.45, (len(cells), 1)) / expected_counts.sum(
                    axis=1, keepdims=True
                )
                block = sparse.csr_matrix(rng.poisson(expected_counts).astype(np.int32))
                cells = []
                block.indptr = block.indptr.astype(np.int64)
                yield block

    stream = generate_blocks()
    anndata.AnnData(next(stream)).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        for block in stream:
            anndata.io.sparse_dataset(file["X"]).append(block)
        anndata.io.write_elem(file, "obs", pd.DataFrame(index=[f"cell{i}" for i in range(n_cells)]))


def warm_up():
    for strategy in ("full", "backbone"):
        sct.tl.bonsai(sct.datasets.counts_on_tree(100, 500), strategy=strategy)


def time_pipeline(path):
    warm_up()
    adata = anndata.read_h5ad(path, backed="r")
    start = time.process_time()
    seconds = time_call(sct.tl.bonsai, adata)[1], time.process_time() - start
    anndata.AnnData(obs=adata.obs, uns=adata.uns, obsm=dict(adata.obsm)).write_h5ad(path.with_suffix(".tree.h5ad"))
    return seconds, adata.var["bonsai_used"].sum(), adata.uns["bonsai"]["params"]["strategy"]


def check_storage_and_plots(path):
    """Write, reload, subset and plot the result, without its counts, in both formats."""
    adata = anndata.read_h5ad(path.with_suffix(".tree.h5ad"))
    adata.write_zarr(path.with_suffix(".zarr"))
    for name, reloaded in (("h5ad", adata), ("zarr", anndata.read_zarr(path.with_suffix(".zarr")))):
        for step in (1, 100):
            subset = reloaded[::step]
            tree = sct.get.tree(subset)
            np.testing.assert_allclose(tree.by_row(tree.depth, subset.n_obs), subset.obs["bonsai_pseudotime"])
            ax = sct.pl.tree(subset, "bonsai_pseudotime", show=False)
            ax.figure.savefig(path.with_suffix(f".{name}.{step}.png"))


def benchmark_scaling(directory, *sizes):
    print_header("Cells", "Genes", "Strategy", "Counts to tree (s)", "CPU (s)", "Exponent of CPU time", "Peak (GB)")
    previous = None
    for n_cells in map(int, sizes or (10_000, 100_000, 1_000_000)):
        if not (path := Path(directory) / f"{n_cells}.h5ad").exists():
            simulate_counts(path, n_cells)
        (seconds, n_genes, strategy), peak = run_in_subprocess(time_pipeline, path)
        exponent = float(np.log(seconds[1] / previous[1]) / np.log(n_cells / previous[0])) if previous else ""
        print_row(f"{n_cells:,}", n_genes, strategy, *seconds, exponent, peak)
        check_storage_and_plots(path)
        previous = n_cells, seconds[1]


def benchmark_quality(*names):
    warm_up()
    print_header("Data", "Strategy", "Seconds", "Gain in log L per cell", "Distance correlation", "True splits")
    for name in names or (f"20000::{N_GENES}", f"20000:30:{N_GENES}"):
        counts, truth = load_dataset(name)
        adata = anndata.AnnData(counts)
        baseline = None
        for strategy in ("full", "backbone"):
            seconds = time_call(sct.tl.bonsai, adata, strategy=strategy)[1]
            score = adata.uns["bonsai"]["log_likelihood"] / adata.n_obs
            tree = read_stored_tree(adata)
            baseline = baseline or score
            correlation = yardstick.distance_scores(
                *tree, compute_true_points(truth, adata.var["bonsai_used"].to_numpy())
            )[0]
            splits = yardstick.splits_found(tree[0], truth.parent, adata.n_obs)
            print_row(name, strategy, seconds, f"{score - baseline:.3f}", f"{correlation:.4f}", splits)


class RecordingClient:
    """A fake Dask client that runs each task in this process, and records its pickled size and CPU time."""

    def __init__(self):
        self.sizes = []
        self.seconds = 0.0
        self.overhead = 0.0

    def nthreads(self):
        return {"local": 1}

    def get_executor(self, pure):
        return self

    def submit(self, function, block):
        start = time.process_time()
        self.sizes.append(len(pickle.dumps((function, block))))
        self.overhead += time.process_time() - start
        start = time.process_time()
        future = Future()
        future.set_result(function(block))
        self.seconds += time.process_time() - start
        return future


def benchmark_driver(directory, n_cells=100_000):
    warm_up()
    adata = anndata.read_h5ad(Path(directory) / f"{n_cells}.h5ad", backed="r")
    recorder = RecordingClient()
    start = time.process_time()
    sct.tl.bonsai(adata, n_jobs=1, client=recorder)
    seconds = time.process_time() - start - recorder.overhead
    print_header("CPU (s)", "Fraction on the driver", "Tasks", "Median / maximum MB per task", "Peak (GB)")
    sizes = f"{np.median(recorder.sizes) / 1e6:.1f} / {max(recorder.sizes) / 1e6:.1f}"
    print_row(seconds, 1 - recorder.seconds / seconds, len(recorder.sizes), sizes, get_peak_memory())


def benchmark_label_transfer():
    import scanpy as sc

    print_header("Data", "Split", "sctrees.tl.place", "scanpy.tl.ingest")
    for name in ("pbmc3k", "baron_pancreas"):
        adata = read_dataset(name)
        adata.X = adata.X.astype(np.float32)
        sc.pp.normalize_total(adata)
        sc.pp.log1p(adata)
        for seed in range(3):
            order = np.random.default_rng(seed).permutation(adata.n_obs)
            reference = adata[order[::2]].copy()
            query = adata[order[1::2]].copy()
            truth = query.obs["cell_type"].astype(str)
            sct.tl.bonsai(reference)
            sct.tl.place(query, reference, "cell_type", max_novelty=None)
            accuracy = float((query.obs["placed_cell_type"].astype(str) == truth).mean())
            sc.pp.highly_variable_genes(reference, n_top_genes=2000, subset=True)
            sc.pp.pca(reference)
            sc.pp.neighbors(reference)
            query = query[:, reference.var_names].copy()
            sc.tl.ingest(query, reference, obs="cell_type", embedding_method="pca")
            print_row(name, seed, accuracy, float((query.obs["cell_type"].astype(str) == truth).mean()))


if __name__ == "__main__":
    commands = {
        "growth": benchmark_scaling,
        "quality": benchmark_quality,
        "driver": benchmark_driver,
        "labels": benchmark_label_transfer,
    }
    commands[sys.argv[1]](*sys.argv[2:])

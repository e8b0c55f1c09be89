"""Read counts without UMIs, fractional counts, and the cost of checking that a result's input is unchanged."""

import argparse
from unittest.mock import patch

import numpy as np
from anndata import AnnData
from common import print_header, print_row, read_dataset, time_call
from scipy import sparse

import sctrees as sct
from sctrees._adata.inputs.count_search import find_counts
from sctrees._adata.methods.bonsai.sources import Source, compute_fingerprint, count_changed_cells
from sctrees._adata.storage.fingerprints import InputMatrix
from sctrees._adata.storage.input_matrix import compute_input_fingerprint, has_changed_matrix
from sctrees._base.parallel import Workers

N_CELLS = 700


def amplify_counts(molecules, rng):
    """Give each molecule a geometric number of reads, whose mean is 20 times a log-normal depth of the cell."""
    reads = sparse.csr_array(molecules, dtype=float, copy=True)
    depth = rng.lognormal(0, 0.5, reads.shape[0]).repeat(np.diff(reads.indptr))
    reads.data = rng.poisson(rng.gamma(reads.data, 20 * depth)).astype(float)
    return reads


def subtract_ambient(counts):
    """Subtract 8% of the mean profile from each cell."""
    values = counts.toarray()
    return sparse.csr_array(np.maximum(values - 0.08 * np.outer(values.sum(1), values.sum(0)) / values.sum(), 0))


def measure_purity(counts, labels):
    """Return the fraction of each cell's ten nearest cells on the tree that have its label."""
    adata = AnnData(counts)
    sct.tl.bonsai(adata, n_jobs=1)
    sct.tl.tree_neighbors(adata, 11)
    graph = adata.obsp["distances"].tocoo()
    return np.mean(labels[graph.row] == labels[graph.col])


def report_accuracy():
    rng = np.random.default_rng(0)
    print_header("Data", "UMIs", "Fractional", "Reads", "Reads taken for UMIs")
    for name in ("pbmc3k", "baron_pancreas", "pancreas_endocrinogenesis", "kang_pbmc_samples"):
        adata = read_dataset(name)
        adata = adata[rng.permutation(adata.n_obs)[:N_CELLS]].copy()
        labels = adata.obs["cell_type"].cat.codes.to_numpy()
        inputs = adata.X, subtract_ambient(adata.X), amplify_counts(adata.X, rng)
        purities = [measure_purity(counts, labels) for counts in inputs]
        with patch("sctrees._adata.inputs.counts.lacks_singletons", return_value=False):
            print_row(name, *purities, measure_purity(inputs[-1], labels))


def report_times():
    pbmc = read_dataset("pbmc3k")
    print_header(
        "Cells",
        "Non-zero values",
        "Finding the counts",
        "Recording",
        "Checking",
        "Sample: recording",
        "Sample: checking",
    )
    for n_copies in (1, 1, 40):  # the first pass warms up
        adata = AnnData(sparse.vstack([pbmc.X] * n_copies, format="csr"), var=pbmc.var)
        with Workers(1) as workers:
            counts, finding = time_call(find_counts, adata, None, workers)
            source = Source("counts", None, counts=counts)
            fingerprint, recording = time_call(compute_fingerprint, adata, source, counts.var_index, workers)
            _, checking = time_call(count_changed_cells, adata, "bonsai", fingerprint, source, workers)
        fingerprint, sample_recording = time_call(compute_input_fingerprint, adata, InputMatrix(reads_counts=True))
        _, sample_checking = time_call(has_changed_matrix, adata, "markers", fingerprint)
        times = finding, recording, checking, sample_recording, sample_checking
        print_row(f"{adata.n_obs:,}", f"{adata.X.nnz:,}", *times)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["accuracy", "times"])
    {"accuracy": report_accuracy, "times": report_times}[parser.parse_args().part]()

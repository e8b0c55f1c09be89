"""Cellstates: score and time, beside the published partition and the truth."""

import numpy as np
from anndata import AnnData
from common import print_header, print_row, read_dataset, time_call, yardstick
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

import sctrees as sct
from sctrees._methods.cellstates.score import fit_prior_scale
from sctrees._numerics.aggregation import sum_by_group


def simulate_states(**options):
    counts, truth = yardstick.cell_states(**options)
    return AnnData(sparse.csr_matrix(counts)), truth


def generate_inputs():
    yield "cell_states()", *simulate_states()
    yield "cell_states(spread=0.2)", *simulate_states(spread=0.2)
    yield "cell_states(20000, n_states=100)", *simulate_states(n_cells=20_000, n_states=100)
    baron = read_dataset("baron_pancreas")
    yield "baron_pancreas", baron, baron.obs["cellstates_cluster"].to_numpy()


if __name__ == "__main__":
    sct.tl.cellstates(sct.datasets.cell_states(60, 300))  # compiles
    print_header(
        "Input", "Cells", "Seconds", "States", "Reference's", "Score above the reference's", "Adjusted Rand index"
    )
    for name, adata, reference in generate_inputs():
        _, seconds = time_call(sct.tl.cellstates, adata, n_jobs=1)
        counts = sparse.csr_array(adata.X, dtype=np.int64)
        label = np.unique(reference, return_inverse=True)[1]
        gain = adata.uns["cellstates"]["log_likelihood"] - fit_prior_scale(sum_by_group(counts, label))[1]
        inferred = adata.obs["cellstates"]
        agreement = adjusted_rand_score(label, inferred)
        print_row(name, f"{adata.n_obs:,}", seconds, inferred.nunique(), label.max() + 1, f"{round(gain):,}", agreement)

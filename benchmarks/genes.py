"""Markers and posteriors. Run `genes.py markers`, `genes.py posteriors` or `genes.py speed 3000 50000`."""

import sys

import numpy as np
import scanpy as sc
from anndata import AnnData
from common import print_header, print_row, read_dataset, time_call, yardstick
from numpy.polynomial.hermite_e import hermegauss
from scipy.stats import poisson

import sctrees as sct

# Textbook markers. The ranking was chosen on the first two data sets.
KNOWN_MARKERS = {
    "pbmc3k": {
        "B": "CD79A MS4A1",
        "CD14+ Mono": "LYZ S100A9",
        "FCGR3A+ Mono": "FCGR3A",
        "NK": "GNLY",
        "Platelet": "PPBP",
        "DC": "FCER1A",
    },
    "pancreas_endocrinogenesis": {"Alpha": "Gcg", "Beta": "Ins2", "Epsilon": "Ghrl", "Ductal": "Sox9"},
    "baron_pancreas": {
        "beta": "INS",
        "alpha": "GCG",
        "delta": "SST",
        "gamma": "PPY",
        "epsilon": "GHRL",
        "acinar": "PRSS1",
        "ductal": "KRT19",
        "endothelial": "PECAM1",
        "activated_stellate": "COL1A1",
        "quiescent_stellate": "RGS5",
        "mast": "TPSAB1",
        "schwann": "SOX10",
    },
    "kang_pbmc_samples": {"CD14+ Monocytes": "S100A8", "FCGR3A+ Monocytes": "FCGR3A"},
}
SIMULATIONS = [{}, {"rank": 30}, {"rank": 10, "depth": 500}]
N_GENES = 100  # whose posteriors are tested


def run_wilcoxon(counts, groupby):
    adata = counts.copy()
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    sc.tl.rank_genes_groups(adata, groupby, method="wilcoxon")
    return adata.uns["rank_genes_groups"]["names"]


def report_markers():
    print_header("Data", "Known markers", "In the top ten", "By the paper's score", "By scanpy's Wilcoxon", "Missed")
    for name, known in KNOWN_MARKERS.items():
        adata = read_dataset(name)
        wilcoxon = run_wilcoxon(adata, "cell_type")
        sct.tl.bonsai(adata)
        sct.tl.markers(adata, "cell_type")
        ranks = {}
        for group, genes in known.items():
            table = sct.get.markers(adata, group)
            by_score = table.sort_values(["score", "difference"], ascending=False)
            for gene in genes.split():
                ranks[gene] = [
                    list(order).index(gene) + 1 for order in (table["gene"], by_score["gene"], wilcoxon[group])
                ]
        missed = ", ".join(f"{gene} ({rank[0]})" for gene, rank in ranks.items() if rank[0] > 10)
        print_row(name, len(ranks), *(np.array(list(ranks.values())) <= 10).sum(axis=0), missed)


def report_condition():
    adata = sct.tl.bonsai(read_dataset("kang_pbmc_ifnb"), batch_key="condition", copy=True)
    is_t_cell = np.ravel(adata[:, "CD3D"].X.toarray() > 0)
    is_stimulated = adata.obs["condition"].str.lower().str.startswith("stim").to_numpy()
    groups = is_t_cell & is_stimulated, is_t_cell & ~is_stimulated
    sct.tl.markers(adata, *groups)
    table = sct.get.markers(adata).set_index("gene")
    cells = np.ravel(sct.get.posteriors(adata, "ISG15")[adata.obs_names].X)
    print_header("ISG15 in CD3D+ cells: rank", "Difference", "Its error", "Difference of the mean posteriors")
    row = table.index.get_loc("ISG15") + 1, *table.loc["ISG15", ["difference", "error"]]
    print_row(*row, float(cells[groups[0]].mean() - cells[groups[1]].mean()))


def estimate_expression(adata, genes):
    """Return the means and errors of the log fractions (n_cells, n_genes), by Sanity and on the tree."""
    sanity = sct.pp.sanity(adata, mask_var=list(genes), copy=True)[:, genes]
    cells = sct.get.posteriors(adata, genes)[adata.obs_names]
    mean = (sanity.to_df("sanity") + sanity.var["sanity_mean"]).to_numpy()
    return {"Sanity": (mean, sanity.to_df("sanity_error").to_numpy()), "Tree": (cells.X, cells.layers["error"])}


def report_simulations():
    print_header("Simulation", "Estimate", "Root mean square error", "Truth within two error bars")
    for options in SIMULATIONS:
        adata = sct.tl.bonsai(sct.datasets.counts_on_tree(600, rng=7, **options), copy=True)
        genes = adata.var_names[adata.var["bonsai_used"]][:N_GENES]
        for name, (mean, error) in estimate_expression(adata, genes).items():
            residual = np.array(mean - adata[:, genes].layers["true_log_fold_change"], float)
            residual -= residual.mean(axis=0)
            residual -= np.median(residual, axis=1, keepdims=True)  # the truth is not normalized within a cell
            print_row(options, name, residual.std(), f"{np.mean(np.abs(residual) < 2 * error):.0%}")


def report_held_out_counts():
    """Predict 30% of the UMIs from the posteriors of the other 70%."""
    nodes, weights = hermegauss(24)
    weights /= weights.sum()
    print_header("Data", "Estimate", "Log probability", "Below the 95% interval", "Above it", "Predicted over observed")
    for name in ("pbmc3k", "baron_pancreas", "paul_myeloid"):
        rng = np.random.default_rng(0)
        adata = sc.pp.sample(read_dataset(name), n=1000, rng=rng, copy=True)
        held_out = adata.X.copy()
        adata.X.data = rng.binomial(adata.X.data, 0.7).astype(np.int32)
        held_out -= adata.X
        sct.tl.bonsai(adata)
        columns = rng.permutation(np.flatnonzero(np.ravel(adata.X.sum(axis=0)) > 200))[:N_GENES]
        counts = held_out[:, columns].toarray()[..., None]
        for estimate, (mean, error) in estimate_expression(adata, adata.var_names[columns]).items():
            rate = np.ravel(held_out.sum(axis=1))[:, None, None] * np.exp(mean[..., None] + error[..., None] * nodes)
            probability = poisson.pmf(counts, rate) @ weights
            quantile = poisson.cdf(counts - 1, rate) @ weights + probability * rng.random(probability.shape)
            tails = (f"{np.mean(tail):.1%}" for tail in (quantile < 0.025, quantile > 0.975))
            print_row(
                name, estimate, f"{np.log(probability).mean():.3f}", *tails, (rate @ weights).sum() / counts.sum()
            )


def time_tools(n_cells, n_genes=4000):
    simulation = yardstick.counts_on_tree(n_cells, n_genes)
    adata = AnnData(simulation.counts)
    labels = np.r_[adata.obs_names, [""] * (len(simulation.parent) - n_cells)]
    sct.tl.store_tree(
        adata, sct.Tree.from_parents(simulation.parent, simulation.length, label=labels), key_added="bonsai"
    )
    adata.obs["group"] = (adata.obs["bonsai_node"].rank() * 8 // (n_cells + 1)).astype(str).astype("category")
    calls = (sct.tl.markers, "group"), (run_wilcoxon, "group"), (sct.get.posteriors, adata.var_names[:10])
    return [time_call(function, adata, argument)[1] for function, argument in calls]


def report_speed(*sizes):
    time_tools(300, 200)  # compiles
    print_header("Cells", "`tl.markers`", "scanpy's Wilcoxon, with normalization", "10 posteriors")
    for n_cells in map(int, sizes):
        print_row(f"{n_cells:,}", *time_tools(n_cells))


REPORTS = {
    "markers": [report_markers, report_condition],
    "posteriors": [report_simulations, report_held_out_counts],
    "speed": [report_speed],
}

if __name__ == "__main__":
    for report in REPORTS[sys.argv[1]]:
        report(*sys.argv[2:])

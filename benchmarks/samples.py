"""Studies with several samples: `python benchmarks/samples.py NAME [ARGUMENTS]`.

NAME is alignment, purity, speed, abundance, scale, support, expression or placement.
Harmony is scanpy's. Milo is pertpy's, with PyDESeq2 as its solver, in its own virtual environment.
"""

import sys
import warnings

import numpy as np
from common import get_peer_python, print_header, print_row, read_dataset, run_in_subprocess, time_call

import real_data_scores as scores  # isort: skip  # `common` puts it on the path

ALPHA = 0.05
MIN_CHANGED_CELLS = 100  # ten per sample


def get_codes(adata, column):
    return adata.obs[column].astype("category").cat.codes.to_numpy(int)


def compute_pca(adata):
    """Return a copy with 30 components of 2,000 variable genes, unscaled."""
    import scanpy as sc

    adata = adata.copy()
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=min(2000, adata.n_vars), subset=True)
    sc.pp.pca(adata, 30)
    return adata


def compute_harmony(adata, batch_key):
    import scanpy as sc

    adata = compute_pca(adata)
    sc.pp.harmony_integrate(adata, f"obs.{batch_key}")
    return np.asarray(adata.obsm[next(key for key in adata.obsm if "harmony" in key)])


def compute_tree_distances(adata, **options):
    """Build a tree, and return its distances and its parents with the cells numbered first."""
    import sctrees as sct

    sct.tl.bonsai(adata, **options)
    tree = sct.get.tree(adata)
    index = np.where(tree.is_leaf, tree.row, adata.n_obs + np.cumsum(~tree.is_leaf) - 1)
    order = np.argsort(index)
    parent = np.where(tree.parent < 0, -1, index[tree.parent])[order]
    return scores.compute_tree_distances(parent, tree.length[order], adata.n_obs), parent


def read_batched(name, label, batch=None):
    """Read a set with the columns `label` and `batch`. Without real batches, it gets three of unequal composition."""
    adata = read_dataset(name)
    adata.obs["label"] = adata.obs[label].astype("category")
    codes = get_codes(adata, batch) if batch else scores.assign_unbalanced_batches(get_codes(adata, "label"))
    if batch is None:
        adata.X = scores.add_batch_effect(adata.X, codes)
    adata.obs["batch"] = codes.astype(str)
    return adata


def score_alignment(adata, is_member):
    """Return (accuracy, mixing) of the tree and of Harmony, and the clade F1 of `is_member`."""
    labels, batches = get_codes(adata, "label"), get_codes(adata, "batch")
    distances, parent = compute_tree_distances(adata, batch_key="batch")
    harmony = scores.compute_point_distances(compute_harmony(adata, "batch"))
    results = [scores.score_integration(values, labels, batches) for values in (distances, harmony)]
    return *np.transpose(results).ravel(), scores.score_clades(parent, is_member.astype(int))


def benchmark_alignment(n_mixology_runs=5):
    print_header("Data", "Cells", "Accuracy", "Harmony's", "Mixing", "Harmony's", "Clade F1")
    for name, label, batch, population in (
        ("mixology_3_lines", "cell_line", "batch", "H2228"),
        ("mixology_cell_mixtures", "mixture", "batch", "^[7-9]"),
        ("kang_pbmc_samples", "cell_type", "condition", "Monocytes"),
        ("pbmc3k", "cell_type", None, "Mono"),
        ("baron_pancreas", "cell_type", None, "alpha"),
        ("paul_myeloid", "cell_type", None, "Erythro"),
    ):
        whole = read_batched(name, label, batch)
        is_member = whole.obs["label"].str.contains(population).to_numpy()
        keeper = whole.obs["batch"][is_member].value_counts().sort_index()[::-1].idxmax()
        is_kept = ~is_member | (whole.obs["batch"] == keeper).to_numpy()
        for variant, rows in (("all", np.ones(whole.n_obs, bool)), (f"{population} in one batch", is_kept)):
            samples = [rows]
            if name.startswith("mixology"):  # small enough to repeat, on random nine tenths of the cells
                samples = rows & (np.random.default_rng(0).random((int(n_mixology_runs), len(rows))) < 0.9)
            results = [score_alignment(whole[sample].copy(), is_member[sample]) for sample in samples]
            print_row(name, variant, *np.mean(results, axis=0))
        if "doublet" in whole.obs:
            rows = ~whole.obs["doublet"].to_numpy()
            print_row(name, "singlets", *score_alignment(whole[rows].copy(), is_member[rows]))


def benchmark_purity(n_seeds=3):
    def score_tree(adata, **options):
        return scores.score_purity(compute_tree_distances(adata, **options)[0], get_codes(adata, "cell_type"))

    print_header("Unequal batches, no batch effect", "Purity", "With `batch_key`")
    for name in ("pbmc3k", "baron_pancreas", "pancreas_endocrinogenesis", "paul_myeloid"):
        adata = read_dataset(name)
        purities = []
        for seed in range(int(n_seeds)):
            adata.obs["batch"] = scores.assign_unbalanced_batches(get_codes(adata, "cell_type"), seed=seed).astype(str)
            purities.append(score_tree(adata, batch_key="batch"))
        print_row(name, score_tree(adata), np.mean(purities))


def build_milo_graph(points):
    """Return the AnnData that Milo starts from: `points` and their neighbor graph."""
    import anndata
    import scanpy as sc

    graph = anndata.AnnData(np.zeros((len(points), 1), np.float32), obsm={"X_pca": points})
    sc.pp.neighbors(graph, n_neighbors=50, use_rep="X_pca", transformer="sklearn")  # five cells per sample
    return graph


def run_milo_test(graph, sample, condition):
    """Return the (n_cells, n_neighborhoods) membership matrix, and whether each neighborhood is significant."""
    import pertpy

    milo = pertpy.tl.Milo()
    adata = graph.copy()
    adata.obs["sample"] = sample.astype(str)
    adata.obs["condition"] = np.array(["a", "b"])[condition]
    data = milo.load(adata)
    milo.make_nhoods(data["rna"], prop=0.1)
    data = milo.count_nhoods(data, sample_col="sample")
    milo.da_nhoods(data, design="~condition", solver="pydeseq2")
    return data["rna"].obsm["nhoods"], (data["milo"].var["SpatialFDR"] <= ALPHA).to_numpy(float)


def flag_milo_cells(studies):
    """Return, for each (points, assignments) in `studies`, the flagged cells of each (sample, condition).

    A cell is flagged if most of its neighborhoods are significant. One in no neighborhood follows its neighbors.
    """

    def flag_run(graph, assignment):
        members, is_significant = run_milo_test(graph, *assignment)
        votes = members @ (2 * is_significant - 1)
        return np.where(np.ravel(members.sum(axis=1)) > 0, votes, graph.obsp["connectivities"] @ np.sign(votes)) > 0

    graphs = (build_milo_graph(points) for points, _ in studies)
    return [[flag_run(graph, run) for run in runs] for graph, (_, runs) in zip(graphs, studies, strict=True)]


def time_milo(studies):
    """Return the median seconds of each (points, assignment, n_repeats) in `studies`, from the graph."""
    seconds = []
    for points, assignment, n_repeats in studies:
        graph = build_milo_graph(points)
        seconds.append(np.median([time_call(run_milo_test, graph, *assignment)[1] for _ in range(n_repeats)]))
    return seconds


def call_milo(function, studies):
    python = get_peer_python("milo", "pertpy==1.4.0", "pydeseq2==0.5.4")  # pertpy fails with 0.7
    return run_in_subprocess(function, studies, python=python)[0]


def flag_cells(adata, sample, condition):
    import sctrees as sct

    adata.obs["sample"], adata.obs["condition"] = sample, condition
    sct.tl.differential_abundance(adata, "sample", "condition")
    return adata.obs["abundance_significant"].to_numpy()


def compute_f1(is_flagged, is_changed):
    return 2 * (is_flagged & is_changed).sum() / (is_flagged.sum() + is_changed.sum())


def compute_f1_ceilings(adata, is_changed):
    """Return the best F1 of any side of a branch, and of any set that the test scans."""
    import sctrees as sct
    from sctrees._methods.differential.candidates import list_candidates

    tree = sct.get.tree(adata)
    nodes = np.c_[np.r_[is_changed, 0][tree.row], tree.is_leaf].astype(float)
    clades = tree.sum_below(nodes)
    candidates = list_candidates(tree, nodes[:, 1])
    segments = np.zeros((candidates.ranges.shape[1], 2))
    np.add.at(segments, candidates.segment, nodes)
    families = np.r_[clades, clades[0] - clades], candidates.sum_segments(segments)
    return [(2 * sets[:, 0] / (sets[:, 1] + is_changed.sum())).max() for sets in families]


def benchmark_abundance(*names, n_null_runs=100, n_seeds=20, n_milo_seeds=2):
    import sctrees as sct

    names = names or ("pbmc3k", "baron_pancreas", "paul_myeloid", "kang_pbmc_samples", "pancreas_endocrinogenesis")
    print_header("Data", "Null runs with a call", "With log SD 0.6", "Best clade", "Best candidate", "F1", "By type")
    studies, expected, own_f1 = [], [], []
    for name in names:
        adata = read_dataset(name)
        batch_key = "condition" if name.startswith("kang") else None
        sct.tl.bonsai(adata, batch_key=batch_key)
        labels = get_codes(adata, "cell_type")
        null_rates = np.mean(
            [
                [flag_cells(adata, *scores.assign_samples(labels, log_sd=sd, seed=seed)).any() for sd in (0.25, 0.6)]
                for seed in range(n_null_runs)
            ],
            axis=0,
        )
        changed = np.flatnonzero(np.bincount(labels) >= MIN_CHANGED_CELLS)
        runs = [
            (labels == label, scores.assign_samples(labels, label, seed=1000 + 100 * seed + label))
            for seed in range(n_seeds)
            for label in changed
        ]
        f1 = np.reshape([compute_f1(flag_cells(adata, *run), is_changed) for is_changed, run in runs], (n_seeds, -1))
        ceilings = np.mean([compute_f1_ceilings(adata, labels == label) for label in changed], axis=0)
        types = adata.obs["cell_type"].astype("category").cat.categories[changed]
        by_type = ", ".join(f"{label} {value:.2f}" for label, value in zip(types, f1.mean(axis=0), strict=True))
        print_row(name, *null_rates, *ceilings, f1.mean(), by_type)
        masks, assignments = zip(*runs[: n_milo_seeds * len(changed)], strict=True)
        points = compute_harmony(adata, batch_key) if batch_key else compute_pca(adata).obsm["X_pca"]
        studies.append((points, assignments))
        expected.append(masks)
        own_f1.append(f1[:n_milo_seeds].mean())

    print_header("Data", "F1 in Milo's runs", "Milo's F1")
    for name, f1, masks, flags in zip(names, own_f1, expected, call_milo(flag_milo_cells, studies), strict=True):
        print_row(name, f1, np.mean(list(map(compute_f1, flags, masks, strict=True))))


def benchmark_expression():
    import sctrees as sct

    adata = read_dataset("kang_pbmc_samples")
    _, seconds = time_call(sct.tl.differential_expression, adata, "sample", "condition", "cell_type", design="donor")
    print_header("Cell type", f"Leading genes and log2 fold changes ({seconds:.0f} s)")
    for group, table in sct.get.differential_expression(adata, n_genes=8).groupby("group"):
        print_row(group, ", ".join(f"{row.gene} {row.log_fold_change:+.1f}" for row in table.itertuples()))


def benchmark_speed():
    import sctrees as sct

    sct.tl.bonsai(sct.datasets.treated_samples(), batch_key="sample")  # compiles
    print_header("Data", "Batches", "Tree (s)", "With `batch_key` (s)")
    for name, adata, key in (
        ("pbmc3k", read_batched("pbmc3k", "cell_type"), "batch"),
        ("kang_pbmc_samples", read_dataset("kang_pbmc_samples"), "sample"),
        ("treated_samples(20_000, 1000, 100)", sct.datasets.treated_samples(20_000, 1000, 100), "sample"),
    ):
        seconds = [time_call(sct.tl.bonsai, adata, batch_key=value, copy=True)[1] for value in (None, key)]
        print_row(name, adata.obs[key].nunique(), *seconds)


def benchmark_scale(tree_path):
    """Time the abundance test on PBMC 3k, and on a `.tree.h5ad` file from `atlas.py growth`."""
    import anndata

    import sctrees as sct

    seconds, studies = [], []
    for adata, n_milo_repeats in (
        (sct.tl.bonsai(read_dataset("pbmc3k"), copy=True), 5),
        (anndata.read_h5ad(tree_path), 1),
    ):
        sct.tl.cut_tree(adata, n_clusters=10, method="distance")
        assignment = scores.assign_samples(get_codes(adata, "bonsai_cluster"), 0)
        seconds.append(np.median([time_call(flag_cells, adata, *assignment)[1] for _ in range(5)]))
        studies.append((adata.obsm["X_bonsai_factors"], assignment, n_milo_repeats))
    print_header("Cells", "From the tree (s)", "Milo, from the graph (s)")
    for (points, *_), own, peer in zip(studies, seconds, call_milo(time_milo, studies), strict=True):
        print_row(len(points), own, peer)


def benchmark_support():
    import sctrees as sct

    print_header("Data", "Supported branches", "With `batch_key`")
    for name, batch in (("kang_pbmc_samples", "condition"), ("pbmc3k", None)):
        adata = read_batched(name, "cell_type", batch)
        adata.obsm["X_harmony"] = compute_harmony(adata, "batch")
        sct.tl.bonsai(adata, use_rep="X_harmony")
        trees = (sct.get.tree(sct.tl.support(adata, batch_key=key, copy=True)) for key in (None, "batch"))
        print_row(name, *((tree.support >= 0.7).sum() for tree in trees))


def benchmark_placement(*names):
    import sctrees as sct

    print_header("Data", "Left out", "Cells", "Unknown", "Other cells unknown", "Accuracy of the known cells")
    for name in names or (
        "pbmc3k",
        "kang_pbmc_samples",
        "baron_pancreas",
        "pancreas_endocrinogenesis",
        "mixology_3_lines",
    ):
        adata = read_dataset(name)
        column = "cell_type" if "cell_type" in adata.obs else "cell_line"
        is_query = np.random.default_rng(0).random(adata.n_obs) < 0.5
        if batch := {"kang_pbmc_samples": "condition", "mixology_3_lines": "batch"}.get(name):
            is_query = get_codes(adata, batch) == 1
        sizes = adata.obs[column][is_query].value_counts()
        for label in ["none", *sizes.index[sizes >= 5]]:
            reference = sct.tl.bonsai(adata[~is_query & (adata.obs[column] != label)].copy(), copy=True)
            obs = sct.tl.place(adata[is_query].copy(), reference, column, copy=True).obs
            is_new, is_unknown = obs[column] == label, obs["placed_unknown"]
            is_right = obs[f"placed_{column}"].astype(str) == obs[column].astype(str)
            rates = is_unknown[is_new].mean(), is_unknown[~is_new].mean(), is_right[~is_new & ~is_unknown].mean()
            print_row(name, label, is_new.sum(), *map(float, rates))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    globals()[f"benchmark_{sys.argv[1]}"](*sys.argv[2:])

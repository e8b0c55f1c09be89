"""BnpC's accuracy, time and memory. Run some parts with `python benchmarks/bnpc.py accuracy histories`."""

import sys
import warnings

import numpy as np
from anndata import AnnData
from common import print_header, print_row, read_dataset, run_in_subprocess, time_call, yardstick
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn.metrics import adjusted_rand_score, v_measure_score

import sctrees as sct

SMALL = (1250, 350, 50)
LARGE = (10_000, 500, 75)
PAPER_SECONDS = {SMALL: 15 * 60, LARGE: 2 * 3600}
WIDE = {"n_cells": 900, "n_mutations": 14_000, "n_clones": 9, "missing": 0.83, "false_negative": (0.05, 0.7)}
REALISTIC = {"false_negative": (0.05, 0.7), "false_positive": 0.005, "doublets": 0.08, "n_germline": 10, "normal": True}
SCENARIOS = {
    "calls": {"n_cells": 1000, "n_mutations": 60, "n_clones": 8},
    "calls, 80% missing": {"n_cells": 1000, "n_mutations": 300, "n_clones": 8, "missing": 0.8},
    "reads": {"n_cells": 1000, "n_mutations": 40, "n_clones": 8, "depth": 20},
    "reads, 80% missing": {"n_cells": 1000, "n_mutations": 200, "n_clones": 8, "depth": 5, "missing": 0.8},
    "panel with reads": {"n_cells": 3000, "n_mutations": 8, "n_clones": 6, "depth": 30},
}
warnings.filterwarnings("ignore", "BnpC did not converge|.*no usable calls")


def simulate_calls(size, kind, seed):
    """Return `yardstick.clones`, or cells resampled from its genotypes with the same error rates.

    Returns the calls, each cell's two clones (the same one twice unless it is a doublet) and the genotypes.
    """
    calls, label, genotype, _ = yardstick.clones(*size, seed=seed)
    partner = label
    rng = np.random.default_rng([seed, 1])
    if kind == "unequal":  # Zipf's law
        fraction = rng.permutation(1 / np.arange(1, len(genotype) + 1))
        label = partner = rng.choice(len(genotype), len(label), p=fraction / fraction.sum())
    elif kind == "8% doublets":
        partner = np.where(rng.random(len(label)) < 0.08, rng.permutation(label), label)
    if kind != "equal":
        called = rng.random(calls.shape) < np.where(genotype[label] | genotype[partner], 0.7, 0.001)
        calls = np.where(np.isnan(calls), np.nan, called)
    return calls, label, partner, genotype


def report_accuracy(sizes=(SMALL, LARGE), kinds=("equal", "unequal", "8% doublets"), seeds=None, **options):
    """Report the scores without the true doublets; a singlet flagged as a doublet counts as misassigned."""
    scores = "V-measure", "Ceiling", "Genotype accuracy", "False negatives"
    print_header(
        "Cells",
        "Clone sizes",
        "Seed",
        "Clones",
        *scores,
        "Doublets found",
        "False doublets",
        "Losses",
        "Steps",
        "Converged",
    )
    for size in sizes:
        for kind in kinds:
            for seed in seeds or range(3 if size == SMALL else 1):
                calls, label, partner, genotype = simulate_calls(size, kind, seed)
                sct.tl.bnpc(adata := AnnData(calls), **options)
                is_singlet = label == partner
                result = adata.uns["bnpc"]
                flagged = adata.obs["bnpc_doublet"].to_numpy()
                union = genotype[label] | genotype[partner]
                detectable = (union != genotype[label]).any(axis=1) & (union != genotype[partner]).any(axis=1)
                clone = adata.obs["bnpc_clone"].cat.codes.to_numpy()[is_singlet]
                print_row(
                    f"{size[0]:,}",
                    kind,
                    seed,
                    f"{len(result['clones'])} of {len(set(label))}",
                    v_measure_score(label[is_singlet], clone),
                    v_measure_score(label[is_singlet], yardstick.oracle_labels(calls[is_singlet], genotype)),
                    f"{(adata.varm['bnpc_genotypes'].to_numpy().T[clone] == genotype[label[is_singlet]]).mean():.4f}",
                    result["false_negative"],
                    f"{flagged[detectable].sum()} of {detectable.sum()}",
                    flagged[is_singlet].sum(),
                    count_features(adata)[2],
                    result["n_steps"],
                    result["converged"],
                )


def label_by_oracle(adata):
    """Give each cell the clone that is most probable under the true genotypes, error rates and clone sizes."""
    dropout = adata.var["true_false_negative"].to_numpy()
    if "total" in adata.layers:  # given that some allele was amplified
        dropout = dropout / (1 + dropout)
    genotype = adata.varm["true_genotypes"].to_numpy().T
    present = np.where(genotype, 1 - dropout, adata.uns["truth"]["params"]["false_positive"])
    log_size = np.log(adata.obs["true_clone"].value_counts(sort=False).to_numpy())
    return ((adata.X > 0) @ np.log(present).T + (adata.X == 0) @ np.log1p(-present).T + log_size).argmax(axis=1)


def find_ancestral_pairs(adata, key):
    """Return the pairs of mutations of which the first is gained on an edge above that of the second."""
    tree = sct.Tree.from_newick(adata.uns[key]["newick"])
    gains = adata.uns[key]["mutations"].query("change == 'gained'").astype({"mutation": str, "node": str})
    node_by_name = {name: node for node, name in enumerate(tree.label)}
    node = gains.groupby("mutation")["node"].first().map(node_by_name).reindex(adata.var_names, fill_value=0).to_numpy()
    return (node[:, None] > 0) & (node[:, None] < node) & (node < (node + tree.size[node])[:, None])


def score_history(adata):
    """Return the clones, V-measure, the oracle's, the share of ancestral pairs found, and the losses (all false)."""
    result = adata.uns["bnpc"]
    is_singlet = ~adata.obs["true_doublet"].to_numpy()
    truth = adata.obs["true_clone"][is_singlet]
    true_pairs = find_ancestral_pairs(adata, "truth")
    return (
        len(result["clones"]),
        v_measure_score(truth, adata.obs["bnpc_clone"].cat.codes[is_singlet]),
        v_measure_score(truth, label_by_oracle(adata)[is_singlet]),
        find_ancestral_pairs(adata, "bnpc")[true_pairs].mean(),
        int((result["mutations"]["change"] != "gained").sum()),
    )


HISTORY_SCORES = "Clones", "V-measure", "Oracle", "Ancestral pairs", "False losses"


def report_histories(scenarios=SCENARIOS, seeds=range(2), **options):
    print_header("Scenario", "Seed", "True clones", *HISTORY_SCORES, "Steps", "Converged", "Seconds")
    for name in scenarios:
        for seed in seeds:
            adata = sct.datasets.clones(**SCENARIOS[name], **REALISTIC, rng=seed)
            _, seconds = time_call(sct.tl.bnpc, adata, **options)
            progress = map(adata.uns["bnpc"].get, ("n_steps", "converged"))
            print_row(name, seed, SCENARIOS[name]["n_clones"], *score_history(adata), *progress, seconds)


def run_wide():
    adata = sct.datasets.clones(**WIDE)
    _, seconds = time_call(sct.tl.bnpc, adata)
    return *score_history(adata), adata.uns["bnpc"]["n_steps"], adata.uns["bnpc"]["converged"], seconds


def report_wide():
    print_header("Cells", "Mutations", *HISTORY_SCORES, "Steps", "Converged", "Seconds", "Peak GB")
    result, peak = run_in_subprocess(run_wide)
    print_row(WIDE["n_cells"], WIDE["n_mutations"], *result, peak)


def report_baselines():
    print_header("Method", "Clones", "V-measure")
    calls, label, _, genotype = simulate_calls(SMALL, "equal", 0)
    filled = np.where(np.isnan(calls), np.nanmean(calls, axis=0), calls)
    labels_by_method = {"Ward, told the number": fcluster(linkage(filled, "ward"), len(genotype), "maxclust")}
    for options in (
        {},
        {"estimator": "ml"},
        {"estimator": "map"},
        {"prior": "prevalence"},
        {"prior": "paper", "n_steps": 120},
    ):
        clone = sct.tl.bnpc(AnnData(calls), copy=True, **options).obs["bnpc_clone"]
        labels_by_method[f"`tl.bnpc({', '.join(f'{key}={value!r}' for key, value in options.items())})`"] = (
            clone.cat.codes
        )
    for method, clone in labels_by_method.items():
        print_row(method, len(set(clone) - {-1}), v_measure_score(label, clone))


def report_speed():
    print_header("Cells", "Mutations", "Seed", "Seconds", "Steps", "Converged", "The paper's seconds", "Times faster")
    sct.tl.bnpc(sct.datasets.clones(50, 10, 2))
    for size, seeds in (((100, 30, 4), 1), (SMALL, 5), (LARGE, 2)):
        for seed in range(seeds):
            _, seconds = time_call(sct.tl.bnpc, adata := AnnData(yardstick.clones(*size, seed=seed)[0]))
            paper = [PAPER_SECONDS[size], round(PAPER_SECONDS[size] / seconds)] if size in PAPER_SECONDS else ["", ""]
            print_row(
                f"{size[0]:,}", size[1], seed, seconds, *map(adata.uns["bnpc"].get, ("n_steps", "converged")), *paper
            )


def run_many_cells():
    adata = sct.datasets.clones(100_000, *LARGE[1:], false_negative=0.3, missing=0.2)
    _, seconds = time_call(sct.tl.bnpc, adata)
    score = v_measure_score(adata.obs["true_clone"], adata.obs["bnpc_clone"].cat.codes)
    return (
        len(adata.uns["bnpc"]["clones"]),
        score,
        adata.uns["bnpc"]["n_steps"],
        adata.uns["bnpc"]["converged"],
        seconds,
    )


def report_memory():
    print_header("Cells", "Mutations", "Clones of 75", "V-measure", "Steps", "Converged", "Seconds", "Peak GB")
    result, peak = run_in_subprocess(run_many_cells)
    print_row("100,000", LARGE[1], *result, peak)


def report_gawad():
    print_header("Gawad patient", "Published clones", "Clones", "Doublets", "Adjusted Rand index", "Mean")
    for patient in (1, 2, 4, 6):
        adata = read_dataset(f"gawad_all_p{patient}")
        runs = []
        for seed in range(5):
            sct.tl.bnpc(adata, rng=seed)
            score = adjusted_rand_score(adata.obs["published_clone"], adata.obs["bnpc_clone"].cat.codes)
            runs.append((len(adata.uns["bnpc"]["clones"]), adata.obs["bnpc_doublet"].sum(), round(score, 2)))
        ranges = (f"{min(values)} to {max(values)}" for values in zip(*runs, strict=True))
        print_row(patient, adata.obs["published_clone"].nunique(), *ranges, np.mean(runs, axis=0)[2])


def report_tapestri():
    """Compare runs with other seeds, and without the germline variants, with the first."""
    print_header(
        "Sample", "Run", "Clones", "Doublets", "Losses", "Adjusted Rand index", "Steps", "Converged", "Seconds"
    )
    for name in ("morita_aml59_tapestri", "morita_aml38_tapestri"):
        adata = read_dataset(name)
        runs = {"seed 0": (adata, 0), "seed 1": (adata, 1), "seed 2": (adata, 2)}
        if (is_somatic := adata.var["population_frequency"] == 0).sum() < adata.n_vars:
            runs["no germline"] = adata[:, is_somatic].copy(), 0
        labels = []
        for run, (data, seed) in runs.items():
            _, seconds = time_call(sct.tl.bnpc, data, rng=seed)
            labels.append(data.obs["bnpc_clone"].cat.codes)
            progress = map(data.uns["bnpc"].get, ("n_steps", "converged"))
            print_row(name, run, *count_features(data), adjusted_rand_score(labels[0], labels[-1]), *progress, seconds)


def count_features(adata):
    result = adata.uns["bnpc"]
    return len(result["clones"]), adata.obs["bnpc_doublet"].sum(), (result["mutations"]["change"] == "lost").sum()


def report_patients():
    """Report two seeds, and the adjusted Rand index of each with the first."""
    print_header("Data", "Seed", "Clones", "Doublets", "Losses", "Smallest clone", "Agreement", "Steps", "Converged")
    names = (
        "mcpherson_hgsoc_p9",
        "mcpherson_hgsoc_p2",
        "leung_crc2",
        "wu_crc0827",
        "wang_breast",
        "hou_mpn",
        "xu_kidney",
    )
    for name in names:
        adata = read_dataset(name)
        labels = []
        for seed in range(2):
            sct.tl.bnpc(adata, rng=seed)
            labels.append(adata.obs["bnpc_clone"].cat.codes)
            result = adata.uns["bnpc"]
            smallest = result["clones"]["n_cells"].min()
            agreement = adjusted_rand_score(labels[0], labels[-1])
            print_row(name, seed, *count_features(adata), smallest, agreement, result["n_steps"], result["converged"])


if __name__ == "__main__":
    sections = {
        "accuracy": report_accuracy,
        "baselines": report_baselines,
        "speed": report_speed,
        "memory": report_memory,
        "histories": report_histories,
        "wide": report_wide,
        "gawad": report_gawad,
        "tapestri": report_tapestri,
        "patients": report_patients,
    }
    for section in sys.argv[1:] or sections:
        sections[section]()

"""Every public call and command on a small and a large input. The readers are in files.py.

python benchmarks/calls.py DIRECTORY [INPUT ...]

The inputs are simulated once, into DIRECTORY, with the results that plots and getters need. Memory is read from /proc.
"""

import argparse
import io
import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from copy import deepcopy
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
from common import get_peak_memory, print_header, print_row
from matplotlib import pyplot as plt
from scipy import sparse

import sctrees as sct
from sctrees._adata.trees.serialization import _parse_newick_cached

SEED = 4711  # nothing was tuned on it
MODULES = "pp", "tl", "pl", "get", "io", "datasets"
CALL_NAMESPACE = {module: getattr(sct, module) for module in MODULES} | {
    "ROOT": {"early": True},
    "GENES": [f"gene{i}" for i in range(20)],
    "SETS": {f"set{i}": [f"gene{j}" for j in range(i, 2000, 40)] for i in range(40)},
}


def add_donors(adata, n_groups=12):
    adata.obs["donor"] = pd.Categorical(np.random.default_rng(SEED).integers(n_groups, size=adata.n_obs).astype(str))
    return adata


def simulate_counts(n_cells, n_genes=5000, n_types=30):
    adata = add_donors(sct.datasets.cell_states(n_cells, n_genes, n_types, spread=0.8, rng=SEED))
    adata.obs["type"] = adata.obs.pop("true_state")
    adata.obsm["X_umap"] = np.random.default_rng(SEED).random((n_cells, 2))
    sct.tl.bonsai(adata)
    sct.tl.cut_tree(adata)
    sct.tl.markers(adata, "type")
    sct.tl.distortion(adata)
    return adata


def create_tree_dataset(parent, label):
    """Create one cell per leaf, with the `label` of its node; 5% of the cells get a permuted label."""
    rng = np.random.default_rng(SEED)
    leaves = np.setdiff1d(np.arange(len(parent)), parent)
    names = np.full(len(parent), "", object)
    names[leaves] = [f"cell{i}" for i in range(len(leaves))]
    label = np.where(rng.random(len(leaves)) < 0.05, rng.permutation(label[leaves]), label[leaves])
    adata = anndata.AnnData(obs=pd.DataFrame({"type": pd.Categorical(label)}, names[leaves]))
    tree = sct.Tree.from_parents(parent, 2 ** rng.uniform(-1, 1, len(parent)), label=names)
    sct.tl.store_tree(adata, tree, key_added="bonsai")
    sct.tl.cut_tree(adata)
    return adata


def simulate_yule_tree(n_cells, n_types=12):
    parent = [-1]
    leaves = [0]
    for i in np.random.default_rng(SEED).integers(np.arange(1, n_cells)).tolist():
        parent += [leaves[i]] * 2
        leaves[i] = len(parent) - 2
        leaves.append(len(parent) - 1)
    clade = np.arange(len(parent))
    for node in range(2 * n_types - 1, len(parent)):
        clade[node] = clade[parent[node]]
    return create_tree_dataset(np.array(parent), clade)


def simulate_caterpillar_tree(n_cells):
    backbone = np.arange(n_cells - 1)
    parent = np.r_[backbone - 1, backbone, backbone[-1]]
    return create_tree_dataset(parent, parent * 12 // n_cells)


def simulate_markers(n_cells, n_donors=12):
    adata = add_donors(sct.datasets.bifurcation(n_cells, 40, rng=SEED), n_donors)
    sct.tl.wishbone(adata, {"early": True})
    sct.tl.sts(adata, {"early": True})
    return adata


def simulate_trajectory(n_cells, n_genes=2000):
    """Simulate sparse counts that are log-linear in the markers of a bifurcation."""
    rng = np.random.default_rng(SEED)
    bifurcation = add_donors(sct.datasets.bifurcation(n_cells, rng=SEED))
    loading = rng.normal(0, 0.25, (bifurcation.n_vars, n_genes))
    baseline = rng.normal(-2, 1.5, n_genes)
    blocks = np.array_split(bifurcation.X - 3, 100)
    matrix = sparse.vstack([sparse.csr_matrix(rng.poisson(np.exp(x @ loading + baseline)), dtype="f") for x in blocks])
    adata = anndata.AnnData(matrix, bifurcation.obs, pd.DataFrame(index=[f"gene{i}" for i in range(n_genes)]))
    sct.tl.wishbone(adata, {"early": True})
    sct.tl.test_trends(adata)
    return adata


def simulate_samples(n_cells, n_genes=3000, n_types=30):
    adata = simulate_counts(n_cells, n_genes, n_types)
    adata.obs["condition"] = (adata.obs["donor"].astype(int) % 2).astype(str)
    sct.tl.differential_abundance(adata, "donor", "condition")
    return adata


def simulate_expression(n_genes):
    adata = simulate_samples(1000, n_genes, 2)
    sct.tl.differential_expression(adata, "donor", "condition", n_jobs=1)
    return adata


def simulate_branching(n_cells, n_genes=16):
    adata = sct.datasets.branching_genes(n_cells, np.linspace(0.1, 1.2, n_genes), rng=SEED)
    sct.tl.bgp(adata, "pseudotime", "branch")
    return adata


def simulate_clones(n_cells, n_mutations=100, n_clones=10, n_samples=4):
    adata = sct.datasets.clones(n_cells, n_mutations, n_clones, doublets=0.03, n_samples=n_samples, rng=SEED)
    adata.layers["DP"] = np.random.default_rng(SEED).poisson(20, adata.shape).astype(np.int16)
    sct.tl.bnpc(adata)
    return adata


TREE_CALLS = """get.tree(a); tl.cut_tree(a); tl.cut_tree(a, match="type"); pl.tree(a, "type")"""
GENE_CALLS = """tl.bonsai(a); tl.markers(a, "type"); get.pseudobulk(a, groupby="donor"); tl.bonsai_states(a, "type")"""
TRAJECTORY_CALLS = """tl.wishbone(a, ROOT); get.trends(a); pl.trend_heatmap(a); get.component_genes(a)"""
BGP_CALLS = """tl.bgp(a, "pseudotime", "branch"); get.bgp_assignments(a); pl.bgp_times(a)"""
CLONE_CALLS = """tl.bnpc(a); pl.genotypes(a, "sample"); pl.tree(a, "sample", key="bnpc")
    get.clone_fractions(a, "sample"); pl.clone_fractions(a, "sample")"""

# Each input: the scaled axis, its two sizes, the simulator, and the calls on its result `a`. Commands read its file.
INPUTS = {
    "counts": ("cells", 2000, 20_000, simulate_counts, f"""{GENE_CALLS}; pp.sanity(a); tl.cellstates(a)
        tl.distortion(a, "X_umap"); pl.distortion(a); get.markers(a); pl.markers(a); get.posteriors(a, GENES)
        tl.place(a[::10].to_memory(copy=True), a, "type"); pl.tree(a, "gene7"); pl.explore(a)
        io.write_html(a, OUT / "a.html")"""),
    "samples": ("cells", 1000, 10_000, simulate_samples, """tl.bonsai(a, batch_key="donor"); get.modules(a)
        tl.differential_abundance(a, "donor", "condition"); get.differential_abundance(a); pl.abundance(a)
        pl.sample_fractions(a, groupby="type"); tl.support(a, n_replicates=2); sctrees bonsai; sctrees sanity"""),
    # PyDESeq2's worker processes would be missing from the CPU time.
    "expression": ("genes", 150, 1500, simulate_expression, """get.differential_expression(a); pl.volcano(a)
        tl.differential_expression(a, "donor", "condition", n_jobs=1)"""),
    "genes": ("genes", 2000, 20_000, lambda n: simulate_counts(1500, n),
        f"{GENE_CALLS}; tl.cellstates(a); pl.explore(a)"),
    "types": ("types", 10, 200, lambda n: simulate_counts(3000, 2000, n), f"{GENE_CALLS}; tl.cellstates(a)"),
    "tree": ("cells", 2000, 100_000, simulate_yule_tree, f"""{TREE_CALLS}; pl.tree(a, "type", layout="hyperbolic")
        pl.tree(a, "type", layout="circular"); pl.tree(a, "type", strips="type"); pl.tree(a, collapse="type")
        tl.store_tree(a, get.tree(a)); tl.reroot(a, "cell7"); tl.ladderize(a); tl.flip(a, 0); tl.tree_neighbors(a)
        get.linkage(a); get.treedata(a); get.clade(a, a.obs_names[:100])"""),
    "comb": ("cells", 2000, 100_000, simulate_caterpillar_tree,
        f"""{TREE_CALLS}; tl.reroot(a, "cell7"); tl.tree_neighbors(a)"""),
    "labels": ("labels", 10, 200, lambda n: simulate_yule_tree(50_000, n), """tl.cut_tree(a, match="type")
        tl.cut_tree(a, 10 * N); pl.tree(a, "type", strips="type")"""),
    "atlas": ("cells", 50_000, 500_000, simulate_yule_tree, TREE_CALLS),
    "markers": ("cells", 2000, 100_000, simulate_markers, """pp.arcsinh(a); tl.wishbone(a, ROOT); pl.wishbone(a)
        tl.sts(a, ROOT); tl.sts_resize(a, 3); tl.name_branches(a, "true_branch"); get.branches(a); get.arms(a, "fork 1")
        pl.sts(a); pl.sts_scores(a); pl.tree(a, "donor", key="sts"); get.trends(a); pl.trends(a, a.var_names[:8])
        pl.trend_heatmap(a); tl.align_replicates(a, "donor")
        sctrees wishbone --root early=True; sctrees sts --root early=True"""),
    "donors": ("donors", 4, 100, lambda n: simulate_markers(20_000, n), """tl.align_replicates(a, "donor")
        get.trends(a, groupby="donor"); pl.trends(a, "marker0", groupby="donor")"""),
    "path": ("cells", 2000, 30_000, simulate_trajectory, f"""{TRAJECTORY_CALLS}; get.component_enrichment(a, SETS)
        tl.fate_probabilities(a); tl.test_trends(a); get.trend_tests(a)"""),
    "path_genes": ("genes", 1000, 20_000, lambda n: simulate_trajectory(3000, n), TRAJECTORY_CALLS),
    "branching": ("cells", 1000, 10_000, simulate_branching, f"""{BGP_CALLS}; pl.bgp_gene(a, "gene3")
        get.bgp_model(a, "gene3"); sctrees bgp --pseudotime pseudotime --branch branch"""),
    "branching_genes": ("genes", 30, 300, lambda n: simulate_branching(500, n), f"""{BGP_CALLS}; get.bgp_curves(a)
        get.bgp_before(a, 0.5); get.bgp_order(a); get.bgp_network(a); get.bgp_ranks(a); pl.bgp_network(a)"""),
    "calls": ("cells", 1000, 10_000, simulate_clones, f"""{CLONE_CALLS}; pp.filter_genotypes(a); pl.bnpc_traces(a)
        pl.fishplot(a, "sample"); sctrees bnpc --groupby sample"""),
    "mutations": ("mutations", 100, 2000, lambda n: simulate_clones(500, n), CLONE_CALLS),
    "clones": ("clones", 5, 50, lambda n: simulate_clones(2000, 200, n, 24), CLONE_CALLS),
    "simulations": ("cells", 2000, 20_000, lambda n: anndata.AnnData(), """datasets.bifurcation(N); datasets.clones(N)
        datasets.branching_genes(N); datasets.embedded_tree(N); datasets.cell_states(N); datasets.counts_on_tree(N)
        datasets.treated_samples(N)"""),
}  # fmt: skip


def validate_coverage():
    public = {f"{module}.{name}" for module in MODULES for name in getattr(sct, module).__all__}
    usage = subprocess.run([sys.executable, "-m", "sctrees", "--help"], capture_output=True, text=True, check=True)
    public |= {f"sctrees {name}" for name in re.findall(r"^  (\w+)  ", usage.stdout, re.MULTILINE)}
    text = Path(__file__).with_name("files.py").read_text() + " ".join(entry[-1] for entry in INPUTS.values())
    if missing := sorted(name for name in public if not re.search(rf"{name}\b", text)):
        sys.exit(f"No benchmark covers {', '.join(missing)}.")


def copy_input(adata, storage):
    """Return a shallow copy of `adata`; no call modifies the matrices."""
    if storage == "backed":
        return anndata.read_h5ad(adata.filename, backed="r")
    slots = {slot: dict(getattr(adata, slot)) for slot in ("obsm", "varm", "layers")}
    adata = anndata.AnnData(adata.X, adata.obs.copy(), adata.var.copy(), deepcopy(adata.uns), **slots)
    return adata[np.arange(adata.n_obs) % 10 != 1] if storage == "view" else adata


def run_call(call, adata, size, output_directory, clock):
    """Return the seconds and the peak GB above the input. The tree cache is cleared, as after loading a file."""
    names = CALL_NAMESPACE | {"a": adata, "N": size, "OUT": Path(output_directory)}
    _parse_newick_cached.cache_clear()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak resident set size
    initial_memory = get_peak_memory()
    start = clock()
    eval(call, names)
    for figure_number in plt.get_fignums():
        plt.figure(figure_number).savefig(io.BytesIO(), dpi=150)
    seconds = clock() - start
    plt.close("all")
    return seconds, max(get_peak_memory() - initial_memory, 0)


def run_command(call, path, output_directory, clock):
    """Return the seconds and the peak GB of the whole process."""
    tokens = call.split()
    start = clock()
    script = (
        "import sys, common, sctrees.cli as c; status = c.main(); print(common.get_peak_memory()); sys.exit(status)"
    )
    arguments = [
        sys.executable,
        "-c",
        script,
        tokens[1],
        path,
        "-o",
        output_directory,
        "--quiet",
        "--overwrite",
        *tokens[2:],
    ]
    peak = subprocess.run(arguments, cwd=Path(__file__).parent, stdout=subprocess.PIPE, check=True).stdout
    return clock() - start, float(peak)


def time_input(name, paths, options):
    axis, *sizes, _, calls = INPUTS[name]
    clock = (lambda: time.process_time() + sum(os.times()[2:4])) if options.cpu else time.perf_counter
    data = [anndata.read_h5ad(path, backed="r" if options.storage == "backed" else None) for path in paths]
    print_row(f"**{name}**", *(f"**{size:,} {axis}**" for size in sizes), "", "")
    for call in filter(re.compile(options.only).search, re.split(r"\s*[;\n]\s*", calls)):
        with tempfile.TemporaryDirectory(dir=paths[0].parent) as output_directory:
            _, (small_seconds, _), (large_seconds, memory) = (
                run_command(call, paths[i], output_directory, clock)
                if call.startswith("sctrees")
                else run_call(call, copy_input(data[i], options.storage), sizes[i], output_directory, clock)
                for i in (0, 0, 1)  # the first run imports and compiles
            )
        exponent = np.log(large_seconds / small_seconds) / np.log(sizes[1] / sizes[0])
        print_row(
            f"`{call}`",
            *(f"{float(f'{s:.2g}'):g}" for s in (small_seconds, large_seconds)),
            f"{exponent:z.1f}",
            f"{memory:.1f}",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("inputs", nargs="*", default=list(INPUTS), help=", ".join(INPUTS))
    parser.add_argument("--prepare", action="store_true", help="only simulate the inputs")
    parser.add_argument("--only", default="", help="a regular expression for the calls to time")
    parser.add_argument("--as", dest="storage", choices=["view", "backed"])
    parser.add_argument("--cpu", action="store_true", help="report CPU time, which is less sensitive to load")
    options = parser.parse_intermixed_args()
    validate_coverage()
    options.directory.mkdir(parents=True, exist_ok=True)
    print_header("Call", "Small, s", "Large, s", "Exponent", "GB")
    for name in options.inputs:
        _, *sizes, simulate, _ = INPUTS[name]
        paths = [options.directory.resolve() / f"{name}_{size}.h5ad" for size in sizes]
        for size, path in zip(sizes, paths, strict=True):
            if not path.exists():
                simulate(size).write_h5ad(path)
        if not options.prepare:
            time_input(name, paths, options)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    plt.switch_backend("Agg")
    main()

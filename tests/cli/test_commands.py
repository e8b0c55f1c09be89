"""Each command writes what the Python API returns."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from explorer.payloads import get_names, read_manifest
from matplotlib.image import imread
from sklearn.metrics import adjusted_rand_score

import sctrees as sct
from sctrees._tree.tree import Tree


def list_output_files():
    return {path.name for path in Path("out").iterdir()}


def read_leaf_names(path):
    tree = Tree.from_newick(Path(path).read_text(encoding="utf-8"))
    return sorted(tree.label[tree.leaves])


def test_bonsai(run_cli):
    adata = sct.datasets.counts_on_tree(40, 90)
    adata.write_h5ad("in.h5ad")
    root = adata.obs_names[7]
    genes = list(adata.var_names[[5, 2]])
    command_line = (
        f"bonsai in.h5ad -o out --root {root} --n-clusters 3 --support --posteriors --genes {','.join(genes)}"
    )
    assert run_cli(command_line)[0] == 0
    suffixes = ".h5ad .nwk .html .png _cells.csv _genes.csv _markers.csv _markers.png _posteriors.h5ad"
    assert list_output_files() == {
        f"bonsai{suffix}" for suffix in [*suffixes.split(), "_taxonium.nwk", "_taxonium.tsv"]
    }

    sct.tl.bonsai(adata)
    sct.tl.reroot(adata, root)
    sct.tl.cut_tree(adata, 3)
    sct.tl.markers(adata, "bonsai_cluster")
    saved = anndata.read_h5ad("out/bonsai.h5ad")
    cells = pd.read_csv("out/bonsai_cells.csv", index_col="cell")
    assert saved.uns["bonsai"]["newick"] == adata.uns["bonsai"]["newick"]
    exported = sct.Tree.from_newick(Path("out/bonsai.nwk").read_text())
    expected = sct.Tree.from_newick(saved.uns["bonsai"]["newick"])
    np.testing.assert_array_equal([exported.parent, exported.length], [expected.parent, expected.length])
    support = saved.uns["bonsai"]["support"]
    has_support = np.isfinite(support)
    np.testing.assert_array_equal(exported.label[~has_support], expected.label[~has_support])
    np.testing.assert_allclose(exported.label[has_support].astype(float), support[has_support], atol=0.005)
    assert cells["bonsai_cluster"].astype(str).to_dict() == adata.obs["bonsai_cluster"].to_dict()
    assert list(pd.read_csv("out/bonsai_markers.csv")["gene"]) == list(sct.get.markers(adata)["gene"])
    np.testing.assert_array_equal(anndata.read_h5ad("out/bonsai_posteriors.h5ad").X, sct.get.posteriors(adata, genes).X)
    assert sorted(pd.read_table("out/bonsai_taxonium.tsv")["strain"]) == read_leaf_names("out/bonsai.nwk")
    assert read_leaf_names("out/bonsai_taxonium.nwk") == read_leaf_names("out/bonsai.nwk")
    assert imread("out/bonsai.png").std() > 0

    # One cluster has no markers, and the files of the earlier run must be removed.
    assert run_cli("bonsai in.h5ad -o out --n-clusters 1 --overwrite")[0] == 0
    assert not {name for name in list_output_files() if "markers" in name or "posteriors" in name}


def test_bonsai_tests_abundance_between_aligned_samples(run_cli):
    adata = sct.datasets.treated_samples(600, 100)
    adata.write_h5ad("in.h5ad")
    command_line = "bonsai in.h5ad -o out --batch-key donor,condition --resolution 2 --sample-key sample"
    assert "needs both `--sample-key` and `--condition-key`" in run_cli(command_line)[1][-1]
    assert run_cli(f"{command_line} --condition-key condition --design", "~ donor + condition")[0] == 0
    saved = anndata.read_h5ad("out/bonsai.h5ad")
    assert list(saved.uns["bonsai"]["params"]["batch_key"]) == ["donor", "condition"]
    assert saved.uns["bonsai_cluster"]["params"]["resolution"] == 2
    expected = sct.get.differential_abundance(saved)["log_fold_change"]
    assert len(expected)
    np.testing.assert_allclose(pd.read_csv("out/bonsai_abundance.csv")["log_fold_change"], expected)
    annotations = read_manifest(Path("out/bonsai.html").read_text(encoding="utf-8"))["annotations"]
    assert get_names(annotations)[0] == "abundance_log_fold_change"


def test_page_has_only_the_named_annotations(run_cli):
    adata = sct.datasets.embedded_tree(60, 3, 4)
    adata.obs = pd.DataFrame({"patient": "A", "site": "B", "day": 1}, adata.obs_names)
    adata.uns.clear()
    adata.write_h5ad("in.h5ad")
    command_line = f"sts in.h5ad -o out --use-rep X --max-vertices 3 --root {adata.obs_names[0]} --obs"
    status, lines = run_cli(command_line, "site,dya")
    assert (status, "`--obs` names 'dya'" in lines[-1]) == (1, True)
    assert run_cli(command_line, "site,day,sts_pseudotime")[0] == 0
    names = get_names(read_manifest(Path("out/sts.html").read_text(encoding="utf-8"))["annotations"])
    assert {name for name in names if not name.startswith("sts_")} == {"site", "day"}
    assert "sts_pseudotime" in names


def test_bonsai_starts_from_a_file_and_keeps_a_checkpoint(run_cli):
    adata = sct.datasets.counts_on_tree(20, 50)
    adata.write_h5ad("in.h5ad")
    Path("start.nwk").write_text(adata.uns["truth"]["newick"])
    assert run_cli("bonsai in.h5ad -o out --init start.nwk --effort 2 --checkpoint checkpoints --n-clusters 1")[0] == 0
    sct.tl.bonsai(adata, init="start.nwk", effort=2)
    assert Path("out/bonsai.nwk").read_text().strip() == adata.uns["bonsai"]["newick"]
    assert any(Path("checkpoints").iterdir())


@pytest.mark.filterwarnings("ignore:.*names are not unique")
def test_special_and_duplicate_names_are_preserved(run_cli):
    adata = sct.datasets.counts_on_tree(20, 50)
    names = ["a:b", "it's", "=1+1", "é,ß", "duplicate", "duplicate"]
    adata.obs_names = [*names, *adata.obs_names[6:]]
    adata.var_names = [*names, *adata.var_names[6:]]
    adata.write_h5ad("in.h5ad")
    assert run_cli("bonsai in.h5ad -o out --posteriors --min-snr 0 --n-clusters 1 --root =1+1")[0] == 0
    assert read_leaf_names("out/bonsai.nwk") == sorted(adata.obs_names)
    assert list(pd.read_csv("out/bonsai_cells.csv")["cell"][:6]) == [
        "a:b",
        "it's",
        "'=1+1",
        "é,ß",
        "duplicate",
        "duplicate",
    ]
    assert sorted(pd.read_table("out/bonsai_taxonium.tsv")["strain"]) == read_leaf_names("out/bonsai_taxonium.nwk")
    assert list(anndata.read_h5ad("out/bonsai_posteriors.h5ad").var_names[:5]) == [*names[:4], "gene6"]


def test_bonsai_of_states(run_cli):
    adata = sct.datasets.cell_states(60, 90, 4, spread=1.0)
    adata.write_h5ad("in.h5ad")
    assert run_cli("bonsai in.h5ad -o out --cellstates --color cellstates --posteriors --n-clusters 2")[0] == 0
    assert read_leaf_names("out/bonsai.nwk") == ["0", "1", "2", "3"]
    assert read_leaf_names("out/bonsai_taxonium.nwk") == sorted(adata.obs_names)
    cells = pd.read_csv("out/bonsai_cells.csv")
    assert adjusted_rand_score(cells["cellstates"], cells["true_state"]) == 1


def test_sanity_of_a_table_with_annotations(run_cli):
    adata = sct.datasets.counts_on_tree(20, 50)
    adata.obs_names = [f"{i:03}" for i in range(20)]
    adata.obs["lane"] = list("ab") * 10
    adata.to_df().astype(int).T.to_csv("in.tsv", sep="\t", index_label="gene")
    adata.obs[["lane"]][::-1].to_csv("lanes.csv", sep=";", encoding="utf-8-sig")
    assert run_cli("sanity in.tsv -o out --annotations lanes.csv --batch-key lane --tables")[0] == 0
    sct.pp.sanity(adata, batch_key="lane")
    for name, layer in {"values": "sanity", "errors": "sanity_error"}.items():
        expected = adata.to_df(layer).T.dropna()
        table = pd.read_csv(f"out/sanity_{name}.csv", index_col="gene")
        assert list(table) == list(adata.obs_names)
        np.testing.assert_allclose(table.loc[expected.index], expected, rtol=1e-6)


def test_wishbone(run_cli):
    adata = sct.datasets.bifurcation(400, 6)
    adata.X = np.sinh(adata.X) * 5
    adata.obs["day"] = (adata.obs["true_pseudotime"] * 20).astype(int)
    adata.write_h5ad("in.h5ad")
    markers = list(adata.var_names[:5])
    command_line = "wishbone in.h5ad -o out --root day=0 --cofactor 5 --branch --components 1,2,3 --seed 4 --mask-var"
    assert run_cli(command_line, ", ".join(markers))[0] == 0
    sct.pp.arcsinh(adata, 5)
    sct.tl.wishbone(adata, {"day": 0}, branch=True, components=[1, 2, 3], mask_var=markers, rng=4)
    cells = pd.read_csv("out/wishbone_cells.csv")
    np.testing.assert_allclose(cells["wishbone_pseudotime"], adata.obs["wishbone_pseudotime"])
    assert list(cells["wishbone_branch"]) == list(adata.obs["wishbone_branch"])
    np.testing.assert_allclose(pd.read_csv("out/wishbone_trends.csv")["mean"], sct.get.trends(adata)["mean"])


def test_sts(run_cli):
    adata = sct.datasets.embedded_tree(200, 3, 4)
    adata.write_h5ad("in.h5ad")
    assert run_cli(f"sts in.h5ad -o out --use-rep X --max-vertices 6 --root {adata.obs_names[0]}")[0] == 0
    sct.tl.sts(adata, adata.obs_names[0], use_rep="X", max_vertices=6)
    assert Path("out/sts.nwk").read_text().strip() == adata.uns["sts"]["newick"]
    np.testing.assert_allclose(pd.read_csv("out/sts_cells.csv")["sts_pseudotime"], adata.obs["sts_pseudotime"])
    assert {"sts.html", "sts.png", "sts_scores.png", "sts_trends.png"} < list_output_files()


@pytest.mark.filterwarnings("ignore:BnpC did not converge")
def test_bnpc(run_cli):
    adata = sct.datasets.clones(80, 12, 3)
    adata.write_h5ad("in.h5ad")
    assert run_cli("bnpc in.h5ad -o out --groupby sample --filter --n-steps 60 --false-positive 0.001")[0] == 0
    sct.pp.filter_genotypes(adata)
    sct.tl.bnpc(adata, n_steps=60, false_positive=0.001)
    assert Path("out/bnpc.nwk").read_text().strip() == adata.uns["bnpc"]["newick"]
    np.testing.assert_array_equal(pd.read_csv("out/bnpc_genotypes.csv", index_col=0), adata.varm["bnpc_genotypes"])
    fractions = pd.read_csv("out/bnpc_fractions.csv")["fraction"]
    np.testing.assert_allclose(fractions, sct.get.clone_fractions(adata, "sample")["fraction"])


@pytest.mark.filterwarnings("ignore:BnpC did not converge")
def test_bnpc_filters_raw_calls_in_a_layer(run_cli):
    adata = sct.datasets.clones(200, 8, 2)
    calls = np.c_[adata.X, np.arange(200) == 0, np.ones(200)]
    quality = np.full(calls.shape, 99)
    quality[:, -1] = 5
    raw = anndata.AnnData(quality, layers={"NGT": calls, "GQ": quality})
    raw.var_names = [*adata.var_names, "rare", "weak"]
    raw.write_h5ad("in.h5ad")
    command_line = "bnpc in.h5ad -o out --layer NGT --n-steps 30 --overwrite --mask-var"
    status, lines = run_cli(command_line, ",".join(raw.var_names[1:]))
    used = pd.read_csv("out/bnpc_mutations.csv", index_col=0)["bnpc_used"]
    assert (status, used.index[-1], used.iloc[0]) == (0, adata.var_names[-1], False)
    assert "sctrees: warning: The filter removed 'rare', 'weak', which `--mask-var` names." in lines


@pytest.mark.needs("gpflow")
def test_bgp_normalizes_library_size(run_cli):
    """One arm is sequenced three times as deep, and only the first gene differs."""
    rng = np.random.default_rng(0)
    time = np.linspace(0, 1, 150)
    arm = np.where(time < 0.3, "trunk", np.tile(["x", "y"], 75))
    rate = np.full((150, 120), 30.0) * np.where(arm == "x", 3, 1)[:, None]
    rate[:, 0] *= np.exp(3 * (arm == "y") * (time - 0.3))
    adata = anndata.AnnData(rng.poisson(rate), {"time": time, "arm": arm})
    adata.var_names = [f"g{i}" for i in range(120)]
    adata.write_h5ad("in.h5ad")
    assert (
        run_cli("bgp in.h5ad -o out --pseudotime time --branch arm --arm y --arm x --mask-var g2,g0 --mask-var g1")[0]
        == 0
    )
    genes = pd.read_csv("out/bgp_genes.csv", index_col="gene")
    assert genes["branching"].to_dict() == {"g0": True, "g1": False, "g2": False}
    assert genes.loc["g0", ["higher_arm", "first_arm"]].tolist() == ["y", "y"]
    np.testing.assert_array_equal(anndata.read_h5ad("out/bgp.h5ad").X, adata.X)
    assert {"bgp.png", "bgp_fits.png"} < list_output_files()

    assert run_cli("bgp in.h5ad -o out --pseudotime time --branch arm --mask-var g1,g2 --overwrite")[0] == 0
    assert list_output_files() == {"bgp.h5ad", "bgp_cells.csv", "bgp_genes.csv", "bgp_order.csv"}

"""Read directories in the layout that the manuals of Sanity and Bonsai describe, filled with results of sctrees."""

import json
import re

import anndata
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import sctrees as sct
from sctrees._base.errors import InputError
from sctrees._tree.distances import TargetDistances


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    rates = np.exp(rng.normal(2, 1, (4, 80)).repeat(8, axis=0) + rng.normal(0, 0.3, (32, 80)))
    adata = anndata.AnnData(rng.poisson(rates))
    adata.obs_names = [f"lib:{i} (a)" for i in range(32)]
    adata.var_names = [f"G{i}" for i in range(80)]
    sct.pp.sanity(adata)
    sct.tl.bonsai(adata)
    return adata


def write_sanity(directory, adata, output_mode):
    directory.mkdir(exist_ok=True)
    log_fold_change = adata.layers["sanity"].T.astype(float)
    error = adata.layers["sanity_error"].T.astype(float)
    mean, variance = (adata.var[[f"sanity_{name}"]].to_numpy() for name in ("mean", "variance"))
    if output_mode == "plain":
        for name, values in {"log_transcription_quotients": mean + log_fold_change, "ltq_error_bars": error}.items():
            table = pd.DataFrame(values, adata.var_names, adata.obs_names)
            table.to_csv(directory / f"{name}.txt", sep="\t", index_label="GeneID")
        return directory
    arrays = {"delta": log_fold_change, "d_delta": error, "mu": mean, "variance": variance}
    if output_mode == "measured":
        gain = variance / (variance - error**2)
        arrays = {
            "ltqs_measurement_approx": mean + gain * log_fold_change,
            "gene_means": mean,
            "gene_variances": variance,
        }
        arrays["ltqs_measurement_approx_error_bars"] = np.sqrt(gain) * error
    for name, values in arrays.items():
        if output_mode in ("npy", "measured"):
            np.save(directory / f"{name}.npy", values)
        else:
            np.savetxt(directory / f"{name}{'_vmax' * (output_mode == 'vmax')}.txt", values, "%.6f", "\t")
    (directory / "cellID.txt").write_text("\n".join(adata.obs_names))
    (directory / "geneID.txt").write_text("\n".join(adata.var_names))
    if output_mode != "vmax":
        (directory / "sanity_command.txt").write_text(
            f"Sanity -e 1 -v_m {'MARG' if output_mode == 'marginal' else 'MAP'}"
        )
    return directory


def compute_cell_distances(adata):
    tree = sct.get.tree(adata)
    leaves = tree.node_of_rows(adata.n_obs)
    return TargetDistances(tree, tree.leaves)(leaves)[:, np.searchsorted(tree.leaves, leaves)]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("output_mode", ["vmax", "text", "npy", "measured"])
def test_bonsai_accepts_sanity_output(tmp_path, fitted, output_mode):
    sct.io.read(write_sanity(tmp_path, fitted, output_mode)).write_h5ad(tmp_path / "saved.h5ad")
    adata = anndata.read_h5ad(tmp_path / "saved.h5ad")
    assert list(adata.obs_names) == list(fitted.obs_names)
    for layer in ("sanity", "sanity_error"):
        assert_allclose(adata.layers[layer], fitted.layers[layer], atol=2e-3)
    assert_allclose(adata.var["sanity_snr"], fitted.var["sanity_snr"], rtol=0.02)
    sct.tl.bonsai(adata)
    assert "result of Sanity" in adata.uns["bonsai"]["params"]["source"]
    assert_allclose(compute_cell_distances(adata), compute_cell_distances(fitted), rtol=0.05, atol=0.02)
    subset = sct.tl.bonsai(adata[:20].copy(), copy=True)
    assert "result of Sanity" in subset.uns["bonsai"]["params"]["source"]


@pytest.mark.parametrize("output_mode", ["plain", "marginal"])
def test_other_runs_of_sanity_are_approximate(tmp_path, fitted, output_mode):
    with pytest.warns(UserWarning, match="approximate"):
        adata = sct.io.read_sanity(write_sanity(tmp_path, fitted, output_mode))
    assert_allclose(adata.var["sanity_variance"], fitted.var["sanity_variance"], rtol=0.15)
    sct.tl.bonsai(adata)
    assert np.corrcoef(compute_cell_distances(adata).ravel(), compute_cell_distances(fitted).ravel())[0, 1] > 0.99


@pytest.mark.filterwarnings("error::UserWarning")
def test_max_v_without_extended_output(tmp_path, fitted):
    for path in list(write_sanity(tmp_path, fitted, "plain").iterdir()):
        path.rename(path.with_stem(f"{path.stem}_vmax"))
    adata = sct.io.read(tmp_path)
    assert_allclose(adata.layers["sanity_error"], fitted.layers["sanity_error"], rtol=1e-5)
    assert_allclose(adata.var["sanity_variance"], fitted.var["sanity_variance"], rtol=0.15)


@pytest.mark.filterwarnings("ignore:The run of Sanity")
@pytest.mark.parametrize("output_mode", ["plain", "vmax"])
@pytest.mark.parametrize("suffix", ["", "\tGene Expression"])
def test_gene_labels_with_several_fields(tmp_path, fitted, output_mode, suffix):
    for path in write_sanity(tmp_path, fitted, output_mode).iterdir():
        path.write_text(re.sub(r"(?m)^G(\d+)", rf"ENSG\1\tG\1{suffix}", path.read_text()))
    adata = sct.io.read_sanity(tmp_path)
    assert (list(adata.obs_names), list(adata.var_names)) == (list(fitted.obs_names), list(fitted.var_names))
    assert adata.var["gene_ids"].iloc[3] == "ENSG3"
    assert_allclose(adata.layers["sanity_error"], fitted.layers["sanity_error"], atol=1e-5)


def test_marginalized_measurements_are_approximate(tmp_path, fitted):
    (write_sanity(tmp_path, fitted, "measured") / "sanity_command.txt").write_text("# method=MARG\n")
    with pytest.warns(UserWarning, match="approximate"):
        sct.io.read_sanity(tmp_path)


def test_incomplete_sanity_output_raises(tmp_path, fitted):
    errors_path = write_sanity(tmp_path, fitted, "vmax") / "d_delta_vmax.txt"
    errors_path.write_text("".join(errors_path.read_text().splitlines(keepends=True)[:50]))
    with pytest.raises(InputError, match=r"d_delta_vmax\.txt: .* truncated"):
        sct.io.read_sanity(tmp_path)
    errors_path.unlink()
    with pytest.raises(InputError, match="lacks d_delta_vmax"):
        sct.io.read_sanity(tmp_path)


@pytest.fixture
def bonsai_directory(tmp_path, fitted):
    directory = tmp_path / "results/final_bonsai_zscore1.0"
    tree = sct.get.tree(fitted)
    directory.mkdir(parents=True)
    vertex_ids = np.random.default_rng(0).permutation(tree.n_nodes)
    names = [label or f"internal_{i}" for i, label in enumerate(tree.label)]
    vertices = pd.DataFrame({"vertInd": vertex_ids, "nodeInd": 0, "vertName": names}).sort_values("vertInd")
    vertices.to_csv(directory / "vertInfo.txt", sep="\t", index=False)
    edges = pd.DataFrame({0: vertex_ids[tree.parent[1:]], 1: vertex_ids[1:], 2: tree.length[1:]})
    edges.to_csv(directory / "edgeInfo.txt", sep="\t", index=False, header=False)
    (directory / "tree.nwk").write_text(tree.to_newick())
    (directory / "metadata.json").write_text(json.dumps({"nCells": 32, "pathToOrigData": "sanity"}))
    return directory


@pytest.mark.parametrize("case", ["sanity", "adata_argument", "tree_only", "newick"])
def test_results_of_bonsai_can_be_explored(tmp_path, fitted, bonsai_directory, case):
    if case == "sanity":
        write_sanity(tmp_path / "sanity", fitted, "vmax")
    if case == "newick":
        (bonsai_directory / "edgeInfo.txt").unlink()
    counts = anndata.AnnData(fitted.to_df())
    adata = (
        sct.io.read_bonsai(bonsai_directory, counts)
        if case == "adata_argument"
        else sct.io.read(bonsai_directory.parent)
    )
    assert not counts.uns
    assert adata.n_vars == (80 if case in ("sanity", "adata_argument") else 0)
    assert_allclose(compute_cell_distances(adata[fitted.obs_names]), compute_cell_distances(fitted))
    assert_allclose(adata.obs["bonsai_pseudotime"][fitted.obs_names], fitted.obs["bonsai_pseudotime"])
    sct.pl.tree(adata, "G3" if adata.n_vars else None, show=False)
    sct.io.write_html(adata, tmp_path / "tree.html")


def test_truncated_or_ambiguous_bonsai_output_raises(bonsai_directory):
    edges = bonsai_directory / "edgeInfo.txt"
    edges.write_text("".join(edges.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(InputError, match=r"edgeInfo\.txt: .* truncated"):
        sct.io.read_bonsai(bonsai_directory)
    (other_directory := bonsai_directory.with_name("final_bonsai_zscore2.0")).mkdir()
    (other_directory / "tree.nwk").write_text("(a,b);")
    with pytest.raises(InputError, match="several results"):
        sct.io.read_bonsai(bonsai_directory.parent)


@pytest.mark.parametrize("file_name", ["edgeInfo.txt", "vertInfo.txt", "metadata.json"])
def test_malformed_bonsai_file_is_named(bonsai_directory, file_name):
    (bonsai_directory / file_name).write_text("not\tthe\texpected\tcontent\n")
    with pytest.raises(InputError, match=f"{file_name}: it is truncated, corrupt or not"):
        sct.io.read_bonsai(bonsai_directory)


def test_malformed_sanity_array_is_named(tmp_path, fitted):
    (write_sanity(tmp_path, fitted, "npy") / "mu.npy").write_text("not an array")
    with pytest.raises(InputError, match=r"mu\.npy: it is truncated, corrupt or not"):
        sct.io.read_sanity(tmp_path)


@pytest.mark.needs("anywidget")
def test_the_notebook_explorer_opens_on_results(tmp_path, fitted, bonsai_directory):
    write_sanity(tmp_path / "sanity", fitted, "npy")
    view = sct.pl.explore(sct.io.read_bonsai(bonsai_directory), "G3")
    view.selection = [fitted.obs_names[2]]
    assert np.flatnonzero(view.selection).tolist() == [2]

"""The payloads of the page and the widget. These tests need no browser."""

import logging
import re
import zlib
from collections import Counter

import anndata
import numpy as np
import pandas as pd
import pytest
from explorer.driver import N_CELLS, create_small_dataset
from explorer.payloads import deserialize_payload, extract_payloads, get_names, read_genes, read_manifest
from scipy import sparse

import sctrees as sct
from sctrees._adata.explorer import page
from sctrees._adata.storage.results import store_result
from sctrees._base.errors import InputError, InputTypeError, NotFoundError
from sctrees._explorer.assets import bundle_script
from sctrees._explorer.serialization import round_for_display


@pytest.fixture
def render_html(tmp_path):
    def write(adata, *args, **options):
        sct.io.write_html(adata, tmp_path / "tree.html", *args, **options)
        return (tmp_path / "tree.html").read_text(encoding="utf-8")

    return write


@pytest.mark.parametrize("entry_point", ["page.js", "notebook.js"])
def test_bundle_has_unique_top_level_names_and_no_imports(entry_point):
    bundle = bundle_script(entry_point)
    counts = Counter(re.findall(r"^(?:async )?(?:function|class|const|let) (\w+)", bundle, re.MULTILINE))
    assert "openViewer" in counts
    assert [name for name, count in counts.items() if count > 1] == []
    assert not re.search(r"^import ", bundle, re.MULTILINE)


def test_page_is_independent_of_matrix_storage(adata, render_html, tmp_path):
    before = adata.copy()
    expected = render_html(adata, "gene3")
    assert list(adata.uns) == list(before.uns)
    pd.testing.assert_frame_equal(adata.obs, before.obs)
    assert render_html(adata[np.arange(N_CELLS)], "gene3") == expected
    adata.write_h5ad(tmp_path / "cells.h5ad")
    assert render_html(anndata.read_h5ad(tmp_path / "cells.h5ad", backed="r"), "gene3") == expected
    for convert in (sparse.csc_array, np.asfortranarray, np.float32):
        adata.X = convert(before.X.toarray())
        assert render_html(adata, "gene3") == expected


def test_genes_come_from_raw_unless_a_layer_is_named(adata, render_html):
    tree = sct.get.tree(adata)
    counts = adata.to_df().iloc[tree.row[tree.leaves]]
    adata.raw = adata[:, 1:].copy()
    adata = adata[:, :5].copy()
    adata.layers["half"] = adata.X / 2
    adata.X = adata.X * -2
    genes = read_genes(render_html(adata, genes=["gene20", "gene0", "gene1"]))
    assert list(genes)[:3] == ["gene20", "gene0", "gene1"]
    np.testing.assert_array_equal(pd.DataFrame(genes)[counts.columns], counts.assign(gene0=-2 * counts["gene0"]))
    np.testing.assert_allclose(read_genes(render_html(adata, layer="half"))["gene1"], counts["gene1"] / 2, rtol=1e-4)


def test_page_contains_only_results_and_requested_columns(adata, render_html, caplog):
    adata.obs["lists"] = [[i] for i in range(N_CELLS)]
    adata.obs["bonsai_patient"] = ["PATIENT-A", "PATIENT-B"] * (N_CELLS // 2)
    sct.tl.cut_tree(adata, 3)
    html = render_html(adata, "id")
    assert get_names(read_manifest(html)["annotations"]) == ["id", "bonsai_cluster", "bonsai_pseudotime"]
    assert not any(re.search(b"(?i)patient", zlib.decompress(payload)) for payload in extract_payloads(html).values())
    assert re.search("omits the annotations .*'bonsai_patient'.* with `obs`", caplog.text)
    annotations = read_manifest(render_html(adata, obs="weight"))["annotations"]
    assert get_names(annotations) == ["bonsai_cluster", "weight", "bonsai_pseudotime"]
    html = render_html(adata, "clade", obs=[], genes=[])
    assert [key for key in extract_payloads(html) if key.startswith(("obs/", "genes/"))] == ["obs/0"]
    assert read_manifest(html)["genes"] == []


def contains_text(html, text):
    return any(text.encode() in zlib.decompress(payload).lower() for payload in extract_payloads(html).values())


@pytest.fixture
def patients(adata):
    adata.obs["patient"] = adata.obs["clade"].cat.rename_categories(lambda name: name.replace("clade", "Patient"))
    return adata


@pytest.mark.parametrize("label", ["patient", "cluster"])
def test_page_omits_placed_labels(patients, render_html, label):
    patients.obs[label] = patients.obs["patient"]
    query = anndata.AnnData(patients.X, var=patients.var[[]])
    sct.tl.bonsai(patients)
    sct.tl.place(query, patients, label, max_novelty=None)
    html = render_html(query, key="placed")
    assert get_names(read_manifest(html)["annotations"]) == [
        "placed_pseudotime",
        "placed_distance",
        "placed_confidence",
    ]
    assert not contains_text(html, "patient")
    assert contains_text(render_html(query, key="placed", obs=f"placed_{label}"), "patient 1")


def test_page_numbers_renamed_clusters(patients, render_html):
    sct.tl.cut_tree(patients, 3)
    patients.obs["bonsai_cluster"] = patients.obs["bonsai_cluster"].cat.rename_categories({"1": "Patient 1"})

    def read_categories(**options):
        return deserialize_payload(extract_payloads(render_html(patients, **options))["obs/0"])["categories"]

    assert read_categories() == ["0", "group 2", "2"]
    assert read_categories(obs="patient") == read_categories(color="bonsai_cluster") == ["0", "Patient 1", "2"]


def test_page_omits_names_of_branches_and_groups(patients, render_html):
    names = patients.obs["patient"].cat.categories
    sct.tl.store_tree(patients, "(" + ",".join(f"'{name}':1" for name in names) + ");", groupby="patient")
    sct.tl.sts(patients, ["cell0"], use_rep="X_umap", n_vertices=4, label_key="patient")
    for key in ("tree", "sts"):
        assert contains_text(render_html(patients, "patient", key=key), "patient 1")
    del patients.obs["patient"]
    patients.obs["lists"] = [[i] for i in range(N_CELLS)]
    for key in ("tree", "sts"):
        assert not contains_text(render_html(patients, key=key), "patient")
    tree_payload = extract_payloads(render_html(patients, "sts_branch", key="sts"))["tree"]
    assert b"Patient" in zlib.decompress(tree_payload)


def test_page_omits_copied_columns_and_tables_in_obsm(adata, render_html):
    store_result(adata, "bgp", tool="bgp", params={}, obs={"bgp_batch": np.arange(N_CELLS) % 2})
    adata.obsm["clinical"] = pd.DataFrame({"age": adata.obs["weight"], "dose": 1.0})
    manifest = read_manifest(render_html(adata))
    assert get_names(manifest["annotations"]) == ["bonsai_pseudotime"]
    assert get_names(manifest["embeddings"]) == ["umap"]


def test_named_genes_and_top_markers_fill_the_size_limit(render_html, monkeypatch, caplog):
    monkeypatch.setattr(page, "_BLOCK_VALUES", 10 * N_CELLS)
    monkeypatch.setattr(page, "_BATCH_VALUES", 45 * N_CELLS)
    adata = create_small_dataset(600)
    html = render_html(adata, "clade", genes="gene599")
    all_genes = read_genes(html)
    assert len(all_genes) == 600
    max_bytes = sum(map(len, extract_payloads(html).values())) // 2
    monkeypatch.setattr(page, "MAX_PAYLOAD_BYTES", max_bytes)
    with caplog.at_level(logging.INFO, "sctrees"):
        html = render_html(adata, "clade", genes="gene599")
    genes = read_genes(html)
    assert 0.9 * max_bytes < sum(map(len, extract_payloads(html).values())) <= max_bytes
    assert f"holds {len(genes)} of 600 genes" in caplog.text
    assert all(np.array_equal(values, all_genes[name]) for name, values in genes.items())
    sct.tl.markers(adata, "clade")
    top_markers = {sct.get.markers(adata, clade)["gene"].iloc[0] for clade in adata.obs["clade"].cat.categories}
    assert {"gene599", *top_markers} <= set(list(genes)[:7])
    assert len(read_genes(render_html(adata, genes=adata.var_names))) == 600


def test_page_is_written_when_marker_computation_fails(render_html, monkeypatch):
    monkeypatch.setattr(page, "_BYTES_PER_VALUE", 10**9)
    adata = create_small_dataset(120)
    adata.X = np.where(adata.X.toarray() > 3, 1, np.nan)
    assert list(read_genes(render_html(adata))) == list(adata.var_names)


def test_basis_false_excludes_embeddings(adata, render_html):
    adata.obsm["spatial"] = adata.obsm["X_umap"]
    assert get_names(read_manifest(render_html(adata))["embeddings"]) == ["umap", "spatial"]
    assert not [key for key in extract_payloads(render_html(adata, basis=False)) if key.startswith("obsm/")]


def test_a_diffusion_map_is_shown_without_its_steady_state(adata, render_html):
    adata.obsm["X_diffmap"] = np.c_[np.ones(N_CELLS), adata.obsm["X_umap"]]
    payloads = extract_payloads(render_html(adata))
    assert payloads["obsm/1"] == payloads["obsm/0"]


def test_rounding_preserves_four_digits():
    for values in (np.array([0, 1, 1234567.0]), 1000 + np.linspace(0, 1, 50), np.geomspace(1e-9, 1e3, 50)):
        np.testing.assert_allclose(round_for_display(values), values, rtol=1e-4)
        assert np.abs(round_for_display(values) - values).max() < 2e-4 * np.ptp(values)
    assert round_for_display(np.array([1234567.0]))[0] == 1234567


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"color": "absent"}, NotFoundError, "`color` names 'absent'"),
        ({"color": ["clade"]}, InputTypeError, "one column"),
        ({"size": "clade"}, InputError, "is categorical"),
        ({"layout": "spiral"}, InputError, "equal_daylight"),
        ({"basis": "tsne"}, NotFoundError, "X_umap"),
        ({"basis": "line"}, InputError, "two or more numeric columns"),
        ({"layer": "absent"}, NotFoundError, "layers"),
        ({"genes": ["gene1", "absent"]}, NotFoundError, "`genes` names 'absent'"),
        ({"genes": ["duplicate"]}, InputError, "ambiguous"),
        ({"obs": ["absent"]}, NotFoundError, "`obs` names 'absent'"),
        ({"key": "absent"}, NotFoundError, "tl.bonsai"),
    ],
)
def test_invalid_input_preserves_the_existing_file(adata, tmp_path, options, error, message):
    adata.obsm["line"] = np.zeros((N_CELLS, 1))
    adata.var_names = [*adata.var_names[:-2], "duplicate", "duplicate"]
    (tmp_path / "tree.html").write_text("old")
    with pytest.raises(error, match=message):
        sct.io.write_html(adata, tmp_path / "tree.html", **options)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("tree.html", "old")]


def test_invalid_paths_raise(adata, tmp_path):
    (tmp_path / "directory.html").mkdir()
    for name, error, message in [
        ("cells.h5ad", InputError, ".html"),
        ("no/tree.html", FileNotFoundError, "does not exist"),
        ("directory.html", InputError, "is a directory"),
    ]:
        with pytest.raises(error, match=message):
            sct.io.write_html(adata, tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["directory.html"]


@pytest.mark.needs("anywidget")
def test_selection_from_python(adata):
    adata.obs.loc["cell2", "bonsai_node"] = pd.NA
    viewer = sct.pl.explore(adata)
    notifications = []
    viewer.observe(lambda change: notifications.append(list(adata.obs_names[change["new"]])), "selection")
    for cells in (["cell2", "cell9", "cell4"], None, {"id": "cell7"}, np.zeros(N_CELLS, bool), "cell5"):
        viewer.selection = cells
    assert notifications == [["cell4", "cell9"], [], ["cell7"], [], ["cell5"]]
    viewer.to_obs("saved")
    assert list(adata.obs_names[adata.obs["saved"]]) == ["cell5"]
    for invalid_mask in ([True], [False]):
        with pytest.raises(InputError, match="60 booleans"):
            viewer.selection = invalid_mask
    adata.obs_names = adata.obs_names[::-1]
    with pytest.raises(InputError, match="have changed"):
        viewer.to_obs("saved")


@pytest.mark.needs("anywidget")
def test_selection_synchronizes_after_adata_is_modified_in_place(adata):
    viewer = sct.pl.explore(adata)
    leaves = sct.get.tree(adata).leaves
    first, second = sct.get.tree(adata).row[leaves[:2]]
    adata.var_names = adata.var_names.str.upper()
    viewer._handle_custom_msg({"id": 1, "request": "select"}, [b"\1" + bytes(7)])
    viewer.to_obs("saved")
    assert list(np.flatnonzero(adata.obs["saved"])) == [first]
    adata.obs_names = adata.obs_names.str.upper()
    viewer._handle_custom_msg({"id": 2, "request": "select"}, [b"\2" + bytes(7)])
    assert list(np.flatnonzero(viewer.selection)) == [second]
    viewer.selection = pd.Series([pd.NA, True] + [False] * (N_CELLS - 2), dtype="boolean")
    assert list(np.flatnonzero(viewer.selection)) == [1]


@pytest.mark.needs("anywidget")
def test_boolean_series_is_aligned_by_its_index(adata):
    viewer = sct.pl.explore(adata)
    viewer.selection = (adata.obs["weight"] < 0.5)[::-1]
    assert list(np.flatnonzero(viewer.selection)) == [0, 1]


@pytest.mark.needs("anywidget")
def test_to_obs_replaces_only_selections(adata, tmp_path):
    adata.obs["is_doublet"] = True
    before = adata.obs.copy()
    viewer = sct.pl.explore(adata)
    for name in ("clade", "is_doublet", "gene3", "_index", "a/b", "."):
        with pytest.raises(InputError, match="name"):
            viewer.to_obs(name)
    pd.testing.assert_frame_equal(adata.obs, before)
    viewer.to_obs("saved")
    adata.write_h5ad(tmp_path / "saved.h5ad")
    adata = anndata.read_h5ad(tmp_path / "saved.h5ad")
    viewer = sct.pl.explore(adata)
    viewer.selection = "cell5"
    viewer.to_obs("saved")
    viewer.to_obs("is_doublet", overwrite=True)
    assert adata.obs[["saved", "is_doublet"]].sum().tolist() == [1, 1]

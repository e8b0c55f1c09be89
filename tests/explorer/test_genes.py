"""Genes, color scales and markers in the offline page."""

import numpy as np
import pytest
import scanpy as sc
from explorer.driver import N_CELLS, create_small_dataset
from matplotlib import colormaps
from matplotlib.colors import to_rgb

import sctrees as sct
from sctrees._adata.explorer import page as page_content

pytestmark = pytest.mark.needs("playwright")


def read_colors(viewer):
    """Return the RGB of each cell, from the grid in the embedding pane."""
    dots = viewer.get_dots(1).sort_values(["cy", "cx"], ascending=[False, True])
    return np.array([to_rgb(color) for color in dots["fill"]])


def test_counts_are_normalized_and_the_scale_can_be_changed(open_viewer):
    adata = create_small_dataset(120)
    expected = sc.pp.log1p(sc.pp.normalize_total(adata, copy=True), copy=True).to_df()["gene7"]
    viewer = open_viewer(adata, "gene7", basis=True)
    assert viewer.read_text("Legend").startswith("gene7 (normalised log)")
    np.testing.assert_allclose(viewer.read_scale_limits(), [expected.min(), expected.max()], rtol=1e-3)
    viewer.select_option("Scale", "As stored").search("gene8")
    counts = adata.to_df()["gene8"]
    assert viewer.read_scale_limits() == [counts.min(), counts.max()]
    limit = int(counts.median()) + 1
    viewer.type_text("Scale maximum", str(limit))
    viewer.get_control("Scale maximum").press("Enter")
    fraction = ((counts - counts.min()) / (limit - counts.min())).clip(0, 1)
    np.testing.assert_allclose(read_colors(viewer.wait_until_idle()), colormaps["viridis"](fraction)[:, :3], atol=0.02)
    assert f"≥ {limit}" in viewer.download_svg().itertext()


def test_one_cell_does_not_set_the_scale(open_viewer):
    adata = sct.datasets.counts_on_tree(300, 2)
    adata.X = np.c_[np.r_[1000, np.arange(299) % 4], np.ones(300)]
    assert open_viewer(adata, "gene0", key="truth").read_scale_limits() == [0, 3]


def test_search_finds_symbols_and_says_how_to_add_an_omitted_gene(open_viewer, adata, monkeypatch):
    adata.var["feature_name"] = [f"SYM{i}X" for i in range(adata.n_vars)]
    monkeypatch.setattr(page_content, "_BLOCK_VALUES", N_CELLS)
    monkeypatch.setattr(page_content, "MAX_PAYLOAD_BYTES", 0)
    viewer = open_viewer(genes="gene3")
    assert viewer.search("sym3x").read_text("Legend").startswith("SYM3X (gene3)")
    assert 'genes=["gene4"], or with --genes gene4' in viewer.search("sym4x").read_status()


def test_markers_are_those_of_the_tool_and_visible_in_a_small_window(open_viewer, page):
    adata = create_small_dataset(120)
    page.set_viewport_size({"width": 800, "height": 500})
    viewer = open_viewer(adata, "clade").highlight_category("clade 2").click_button("Find markers")
    box = viewer.get_control("Higher in A").bounding_box()
    sidebar = page.locator(".sct-sidebar").bounding_box()
    assert sidebar["y"] <= box["y"] < box["y"] + box["height"] <= sidebar["y"] + sidebar["height"] < 500
    table = viewer.download_table("Save scores").set_index("gene")
    sct.tl.markers(adata, "clade")
    expected = sct.get.markers(adata, "clade 2").set_index("gene")[table.columns]
    table = table.loc[list(expected.index)]
    np.testing.assert_allclose(table["log2_fold_change"], expected["log2_fold_change"], atol=1e-3)
    np.testing.assert_allclose(table, expected, atol=0.02)  # the tool computes its AUC from histograms
    assert "Higher in A" not in viewer.highlight_category("clade 1").read_text("Markers")


def test_selection_stays_visible_under_a_gene(open_viewer, adata):
    viewer = open_viewer(color="clade").highlight_category("clade 2").click_button("Find markers")
    viewer.get_control("Higher in A").get_by_role("button").first.click()
    halos = viewer.wait_until_idle().download_svg().find("{*}svg/{*}g[@class='selection']")
    assert len(halos) == (adata.obs["clade"] == "clade 2").sum()
    assert (viewer.take_screenshot() == [0xF5, 0x9B, 0xE0]).all(axis=-1).sum() > 10 * len(halos)


def test_changed_clades_are_colored_by_direction(open_viewer, adata):
    clade = adata.obs["clade"]
    change = 2.0 * (clade == "clade 1") - 1.0 * (clade == "clade 2")
    adata.obs["abundance_log_fold_change"] = change
    adata.obs["abundance_significant"] = change != 0
    adata.uns["abundance"] = {
        "format": adata.uns["bonsai"]["format"],
        "tool": "differential_abundance",
        "params": {"key": "bonsai"},
    }
    viewer = open_viewer(color=None, basis=True)
    assert viewer.read_scale_limits() == [-2, 2]
    np.testing.assert_allclose(read_colors(viewer), colormaps["coolwarm"](0.5 + change / 4)[:, :3], atol=0.02)
    assert len(viewer.get_branches()) == 3

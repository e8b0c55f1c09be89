"""Colors, sizes, clusters, selections and markers in the offline page, with typical and unusual inputs."""

import anndata
import numpy as np
import pandas as pd
import pytest
from explorer.driver import N_CELLS, assert_same_geometry
from matplotlib import colormaps
from matplotlib.colors import to_rgb
from matplotlib.path import Path
from scipy.stats import mannwhitneyu

import sctrees as sct
from sctrees._adata.inputs.colors import MISSING_COLOR, get_category_colors
from sctrees._adata.storage.results import store_result
from sctrees._adata.trees.serialization import build_cell_tree_slots, build_group_tree_slots
from sctrees._tree.tree import Tree

pytestmark = pytest.mark.needs("playwright")

MARKUP = '</script><img src=x onerror="document.title=1">'


def get_dots_at(viewer, positions):
    return viewer.get_dots().set_index(["cx", "cy"]).loc[list(map(tuple, positions))]


def get_clade_cells(adata, clade):
    return set(adata.obs_names[adata.obs["clade"] == clade])


def test_color_and_size(open_viewer, adata):
    viewer = open_viewer(layout="dendrogram")
    positions = viewer.get_positions()
    palette = np.array(get_category_colors(adata, "clade", 6))
    assert list(get_dots_at(viewer.select_option("Colour", "clade"), positions)["fill"]) == list(
        palette[adata.obs["clade"].cat.codes]
    )

    counts = adata[:, "gene12"].X.toarray().ravel()
    actual = [to_rgb(color) for color in get_dots_at(viewer.search("GENE12"), positions)["fill"]]
    np.testing.assert_allclose(actual, colormaps["viridis"]((counts - counts.min()) / np.ptp(counts))[:, :3], atol=0.02)
    assert viewer.read_scale_limits() == [counts.min(), counts.max()]

    area = get_dots_at(viewer.select_option("Size", "weight"), positions)["r"] ** 2
    assert np.corrcoef(area, adata.obs["weight"])[0, 1] > 0.999
    assert get_dots_at(viewer.select_option("Size", "None"), positions)["r"].nunique() == 1


def test_legend_highlights_and_shift_adds(open_viewer, adata):
    viewer = open_viewer(color="clade")
    colors = set(viewer.get_dots()["fill"])
    dots = viewer.highlight_category("clade 2").get_dots()
    n = len(get_clade_cells(adata, "clade 2"))
    assert list(dots["fill"].isin(colors)) == [False] * (N_CELLS - n) + [True] * n
    assert viewer.highlight_category("clade 3", modifiers=["Shift"]).get_selected_cells() == get_clade_cells(
        adata, "clade 2"
    ) | get_clade_cells(adata, "clade 3")
    assert viewer.search("clade 1").get_selected_cells() == get_clade_cells(adata, "clade 1")
    assert set(viewer.highlight_category("clade 1").get_dots()["fill"]) == colors


def test_cluster_slider_gives_the_clusters_of_cut_tree(open_viewer, adata):
    viewer = open_viewer(layout="dendrogram")
    positions = viewer.get_positions()
    for n in (2, 7, 50):
        viewer.get_control("Clusters").fill(str(n))
        expected = sct.tl.cut_tree(adata, n, copy=True).obs["bonsai_cluster"]
        actual = get_dots_at(viewer.wait_until_idle(), positions)["fill"]
        np.testing.assert_array_equal(pd.factorize(actual)[0], pd.factorize(expected)[0])
        assert viewer.highlight_category("1").get_selected_cells() == set(adata.obs_names[expected == "1"])
        viewer.click_button("Clear")


def test_labels_are_positioned_at_their_cells(open_viewer, adata):
    adata.obs["side"] = ["left"] * 25 + ["right"] * 25 + ["scattered"] * 10
    adata.obsm["X_umap"] = np.c_[[0] * 25 + [1] * 25 + [0, 1] * 5, np.zeros(N_CELLS)]
    viewer = open_viewer(basis=True)
    positions = viewer.get_positions(1)
    labels = viewer.select_option("Colour", "side").get_labels(1)
    assert list(labels) == ["left", "right"]
    np.testing.assert_allclose(list(labels.values()), positions[[0, 25]], atol=15)
    viewer.get_control("Labels").uncheck()
    assert viewer.wait_until_idle().get_labels(1) == {}


def test_search_centers_on_a_cell(open_viewer):
    viewer = open_viewer(color=None)
    assert viewer.search("cell1").get_selected_cells() == {"cell1"}
    np.testing.assert_allclose(
        viewer.click_button("Clear").select_option("Colour", "id").get_positions()[1], viewer.get_size() / 2, atol=0.02
    )
    viewer.get_control("Search").fill("(absent")
    assert "Nothing found" in viewer.root.get_by_role("listbox").inner_text()


def test_branches_are_colored_by_support(open_viewer, adata):
    assert open_viewer().get_control("Support").is_disabled()
    tree = sct.get.tree(adata)
    support = np.where(tree.is_leaf, np.nan, np.resize([0.95, 0.9499, 0.2], tree.n_nodes))
    adata.uns["bonsai"]["support"] = support
    viewer = open_viewer()
    viewer.get_control("Support").check()
    branches = viewer.wait_until_idle().get_branches()
    assert [len(branches[color]) for color in ("#111111", "#f0a8a0")] == [
        (support[1:] >= 0.95).sum(),
        (support[1:] < 0.95).sum(),
    ]
    longest = max(branches["#111111"], key=lambda endpoints: np.linalg.norm(endpoints[0] - endpoints[1]))
    assert "Support: 0.95" in viewer.read_tooltip(longest.mean(axis=0), "Clade")


@pytest.mark.parametrize("pane", [0, 1])
def test_lasso_in_either_pane_highlights_in_both(open_viewer, adata, pane):
    viewer = open_viewer(basis="umap")
    assert_same_geometry(viewer.get_positions(1), adata.obsm["X_umap"])
    polygon = np.rint(viewer.get_size(pane) * [(0.04, 0.2), (0.9, 0.15), (0.45, 0.5), (0.8, 0.85), (0.1, 0.8)])
    inside = Path(polygon).contains_points(viewer.get_positions(pane))
    assert 5 < inside.sum() < 55
    assert viewer.click_button("Lasso").drag_pointer(polygon, pane).get_selected_cells() == set(adata.obs_names[inside])
    np.testing.assert_array_equal(np.isfinite(viewer.get_positions(1 - pane)[:, 0]), inside)
    assert len(viewer.select_option("Embedding", "None").download_svg().findall("{*}svg")) == 1


def test_lasso_excludes_cells_outside_the_viewport(open_viewer, adata):
    viewer = open_viewer(basis="umap")
    center = viewer.get_size() / 2
    x, y = (center + 1.6**2 * (viewer.get_positions() - center)).T
    viewer.click_button("+").click_button("+")
    in_view = np.isfinite(viewer.get_positions()[:, 0])
    (width, height) = viewer.get_size()
    in_view &= viewer.get_positions()[:, 0] <= width
    assert ((x > width) & (x < width + 400) & (y > 0) & (y < height)).any()  # inside the polygon, outside the viewport
    polygon = [(1, 1), (1, -9), (width + 400, -9), (width + 400, height + 9), (1, height + 9)]
    assert viewer.click_button("Lasso").drag_pointer(polygon).get_selected_cells() <= set(adata.obs_names[in_view])


def test_library_size_does_not_create_markers(open_viewer, adata):
    """Every cell has the same fractions of 120 genes; only an antibody distinguishes the deeply sequenced cells."""
    adata.obs["deep"] = deep = np.arange(N_CELLS) < 20
    counts = np.outer(np.where(deep, 4, 1), np.arange(1, 122))
    var = pd.DataFrame({"feature_types": ["Gene Expression"] * 120 + ["Antibody Capture"]}, list(map(str, range(121))))
    viewer = open_viewer(anndata.AnnData(counts, adata.obs, var, adata.uns), "deep", genes=["0", "77", "120"])
    scores = viewer.search("True").click_button("Find markers").download_table("Save scores")
    assert scores.set_index("gene")["auc"].loc[[0, 77, 120]].tolist() == [0.5, 0.5, 1]
    assert "A (True: 20 cells)" in viewer.read_text("Markers")


def test_offline_marker_scores_equal_the_auc(open_viewer, adata):
    viewer = open_viewer(color="clade")
    counts = adata.to_df()
    clade = adata.obs["clade"]

    def assert_scores(a, b):
        table = viewer.click_button("Find markers").download_table("Save scores").set_index("gene")
        expected = mannwhitneyu(counts[a], counts[b]).statistic / a.sum() / b.sum()
        np.testing.assert_allclose(table.loc[adata.var_names, "auc"], expected, atol=1e-4)
        return table.index[0]

    viewer.highlight_category("clade 1")
    assert_scores(clade == "clade 1", clade != "clade 1")
    viewer.click_button("Set A").click_button("Set B").click_button("Find markers")
    assert "must differ" in viewer.root.get_by_role("status").last.inner_text()
    viewer.highlight_category("clade 2").click_button("Set B")
    top_gene = assert_scores(clade == "clade 1", clade == "clade 2")
    viewer.get_control("Higher in A").get_by_role("button").first.click()
    assert viewer.wait_until_idle().read_text("Legend").split()[0] == top_gene


def test_markup_and_formulas_are_escaped(open_viewer, adata):
    names = [MARKUP, "=1+1", "-2", "@a", 'a,"b"\nc', "é ß\x01", "duplicate", "duplicate"]
    adata.obs_names = names + list(adata.obs_names[len(names) :])
    adata.var_names = [MARKUP + "gene", *adata.var_names[1:]]
    adata.obs[MARKUP] = pd.Categorical([MARKUP] * 8 + ["=cmd\x02"] * (N_CELLS - 8))
    viewer = open_viewer(color=MARKUP, layout="dendrogram")
    assert viewer.read_text("Legend").count(MARKUP) == 2
    assert list(viewer.download_svg().itertext()).count(MARKUP) == 2
    assert viewer.download_file("PNG").startswith(b"\x89PNG")

    table = viewer.highlight_category(MARKUP).download_table().sort_values("row")
    assert list(table["cell"]) == [MARKUP, "'=1+1", "'-2", "'@a", *names[4:]]
    assert set(viewer.highlight_category("=cmd\x02").download_table()[MARKUP]) == {"'=cmd\x02"}
    viewer.click_button("Find markers").search(MARKUP + "gene")
    assert viewer.search("duplicate").read_tooltip(viewer.get_size() / 2, MARKUP).startswith("duplicate")
    assert viewer.page.locator("img").count() == 0
    assert viewer.page.title() == "tree"


def test_missing_values_and_many_categories(open_viewer):
    adata = sct.datasets.counts_on_tree(220, 2)
    adata.obs["many"] = pd.Categorical([f"type {i}" for i in range(200)] + [None] * 20)
    adata.obs["number"] = [np.nan, np.inf, *range(218)]
    adata.obsm["X_umap"] = np.c_[adata.obs["number"], adata.obs["number"]]
    viewer = open_viewer(adata, "many", key="truth", basis=True)
    image = viewer.download_svg()
    assert set(adata.obs["many"].cat.categories) < set(image.itertext())
    for column in image.findall("{*}g[@class='legend']"):
        assert 17 * len(column) < float(image.get("height"))
    assert list(viewer.get_dots()["fill"] == MISSING_COLOR) == [True] * 20 + [False] * 200
    assert len(viewer.get_dots(1)) == 218
    legend = viewer.get_control("Legend").bounding_box()
    canvas = viewer.get_canvas(1).bounding_box()
    assert legend["x"] >= canvas["x"] + canvas["width"]
    assert legend["height"] < canvas["height"]
    assert viewer.highlight_category("missing").get_selected_cells() == set(adata.obs_names[200:])
    assert (
        viewer.click_button("Clear").select_option("Colour", "number").get_dots()["fill"] == MISSING_COLOR
    ).sum() == 2


@pytest.mark.parametrize("n_cells", [1, 2, 3])
def test_edits_on_a_small_reordered_subset(open_viewer, adata, n_cells):
    viewer = open_viewer(adata[[40, 5, 22][:n_cells]], basis=True)
    for layout in ("Equal angle", "Dendrogram"):
        viewer.select_option("Layout", layout).highlight_category("cell40").click_button("Reroot").click_button(
            "Flip"
        ).click_button("Zoom to").click_button("Fit")
        assert viewer.get_selected_cells() == {"cell40"}
        assert len(viewer.click_button("Clear").get_dots().drop_duplicates(["cx", "cy"])) == n_cells


def test_a_tree_of_clones(open_viewer):
    adata = anndata.AnnData(np.eye(9))
    clones = Tree.from_newick("(('clone b':1)'clone a':2,'clone c':1);")
    store_result(
        adata,
        "clones",
        tool="simulation",
        params={},
        **build_group_tree_slots("clones", clones, np.array([1, 1, 1, 2, 2, 3, 3, 3, -1])),
    )
    viewer = open_viewer(adata, None, key="clones")
    assert viewer.get_control("Layout").input_value() == "dendrogram"
    assert viewer.root.get_by_role("status").last.inner_text().startswith("8 cells, and 1 not on the tree.")
    assert set(viewer.get_labels()) == {"clone a", "clone b", "clone c"}
    clone_pixels = viewer.select_option("Layout", "Equal angle").get_dots().drop_duplicates()[["cx", "cy"]].to_numpy()
    assert sorted(sorted(viewer.click_pixel(pixel).get_selected_cells()) for pixel in clone_pixels) == [
        ["0", "1", "2"],
        ["3", "4"],
        ["5", "6", "7"],
    ]


def test_a_tree_from_bnpc_shows_its_calls(open_viewer):
    genotypes = np.repeat([[1, 0, 1], [0, 1, 1]], 12, axis=0).repeat(34, axis=1)
    calls = np.where(np.random.default_rng(0).random(genotypes.shape) < 0.2, 3, genotypes)
    adata = anndata.AnnData(np.zeros(calls.shape), layers={"calls": calls})
    sct.tl.bnpc(adata, layer="calls")
    viewer = open_viewer(adata, "101", key="bnpc")
    assert (viewer.get_dots()["fill"] == MISSING_COLOR).sum() == (calls[:, 101] == 3).sum() > 0
    n_missing = (calls[:, 101] == 3).sum()
    assert viewer.read_text("Legend").split() == ["101", "present", str(24 - n_missing), "missing", str(n_missing)]
    assert viewer.select_option("Colour", "40").get_dots()["fill"].nunique() == 3
    viewer = open_viewer(adata, None, key="bnpc")
    assert viewer.read_text("Legend").startswith("bnpc_clone")
    viewer.select_option("Colour", "bnpc_clone").highlight_category(adata.obs["bnpc_clone"].iloc[0])
    scores = viewer.click_button("Find markers").download_table("Save scores").sort_values("gene")["auc"]
    np.testing.assert_array_equal(scores, np.repeat([1, 0, 0.5], 34))


def test_a_tree_from_sts_keeps_its_pseudotime(open_viewer):
    adata = sct.datasets.bifurcation(150)
    sct.tl.sts(adata, {"early": True}, n_vertices=5)
    viewer = open_viewer(adata, "true_branch", key="sts")
    assert len(viewer.get_dots()) == 150
    table = viewer.highlight_category("left").download_table().set_index("cell")
    assert set(table.index) == set(adata.obs_names[adata.obs["true_branch"] == "left"])
    assert np.corrcoef(table["distance_from_root"], adata.obs.loc[table.index, "sts_pseudotime"])[0, 1] > 0.9999


def test_large_caterpillar_tree_is_subsampled_but_keeps_an_isolated_cell(page, open_viewer):
    n = 140_000
    backbone = np.arange(n)
    length = np.r_[np.full(n, 1 / n), np.full(n, 0.01)]
    length[n + 77_777] = 1
    tree = Tree.from_parents(np.r_[backbone - 1, backbone], length, row=np.r_[np.full(n, -1), backbone])
    adata = anndata.AnnData(shape=(n, 0))
    store_result(adata, "bonsai", tool="simulation", params={}, **build_cell_tree_slots(adata, "bonsai", tree))
    page.add_init_script("WebGL2RenderingContext.prototype.drawArrays = (_, __, count) => (window.marks = count / 6)")
    viewer = open_viewer(adata, None, layout="dendrogram")
    assert 50_000 < page.evaluate("marks") < 2.5 * n  # full detail is 5 n: a dot per cell, two lines per branch
    x = viewer.get_size()[0] - 24 - 90
    height = viewer.get_size()[1] - 48
    rank = np.flatnonzero(tree.row[tree.leaves] == 77_777)[0]
    assert viewer.read_tooltip((x, 24 + height * rank / (n - 1)), "77777")
    viewer.move_pointer((50, 50)).down()
    viewer.move_pointer((90, 90))
    page.evaluate("new Promise(requestAnimationFrame)")
    assert 10_000 < page.evaluate("marks") < 40_000

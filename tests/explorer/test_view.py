"""Layouts, navigation and editing, checked against the layouts and edits of `sctrees._tree`."""

import io

import numpy as np
import pytest
from explorer.driver import N_CELLS, assert_same_geometry
from matplotlib.colors import to_hex
from PIL import Image
from scipy.spatial.distance import pdist

import sctrees as sct
from sctrees._adata.trees.clades import get_clade_rows
from sctrees._tree.editing import reroot_tree
from sctrees._tree.layout.algorithms import LAYOUTS, compute_dendrogram_layout, project_to_hyperbolic_disk

pytestmark = pytest.mark.needs("playwright")


@pytest.fixture
def tree(adata):
    return sct.get.tree(adata)


@pytest.fixture
def clade(tree):
    """A node with about a sixth of the cells, whose parent is not the root."""
    return int(np.argmin(np.abs(tree.n_leaves - 10) + 100 * (tree.parent <= 0)))


def fit_node_pixels(viewer, tree, position):
    leaves = tree.by_row(position, N_CELLS)
    pixels = viewer.get_positions()
    return np.c_[*(np.polyval(np.polyfit(leaves[:, k], pixels[:, k], 1), position[:, k]) for k in (0, 1))]


def get_branch_pixel(viewer, tree, node):
    """Return the pixel at the midpoint of the parent branch of `node` in the dendrogram."""
    nodes = fit_node_pixels(viewer, tree, compute_dendrogram_layout(tree))
    return (nodes[node, 0] + nodes[tree.parent[node], 0]) / 2, nodes[node, 1]


def test_layouts_match_python(open_viewer, tree):
    viewer = open_viewer()
    for layout in ("equal_daylight", "equal_angle", "dendrogram"):
        viewer.select_option("Layout", layout.replace("_", " ").capitalize())
        expected = tree.by_row(LAYOUTS[layout](tree), N_CELLS)
        if layout == "dendrogram":  # `pl.tree` counts its leaves from the top
            expected = expected * [1, -1]
        assert_same_geometry(viewer.get_positions(), expected, stretched=layout == "dendrogram")


@pytest.mark.parametrize("disk", [False, True])
def test_canvas_and_png_match_the_svg(open_viewer, disk):
    viewer = open_viewer(disk=disk)
    dots = viewer.get_dots()
    x = dots["cx"].to_numpy()
    y = dots["cy"].to_numpy()
    is_isolated = (np.hypot(x - x[:, None], y - y[:, None]) < 7).sum(axis=1) == 1
    assert is_isolated.sum() > 15
    png = np.asarray(Image.open(io.BytesIO(viewer.download_file("PNG"))).convert("RGB"))
    for image in (viewer.take_screenshot(), png[1::3, 1::3]):
        colors = [to_hex(color / 255) for color in image[y.astype(int), x.astype(int)][is_isolated]]
        assert colors == list(dots["fill"][is_isolated])
    midpoints = np.concatenate(list(viewer.get_branches().values())).mean(axis=1).astype(int)
    assert (viewer.take_screenshot()[midpoints[:, 1], midpoints[:, 0]].min(axis=1) < 250).all()


def test_disk_is_the_hyperbolic_projection_of_the_flat_layout(open_viewer, tree):
    viewer = open_viewer(layout="equal_angle")
    viewer.get_control("Disk").check()
    flat = tree.by_row(LAYOUTS["equal_angle"](tree), N_CELLS)
    disk_position = (
        (viewer.wait_until_idle().get_positions() - viewer.get_size() / 2) * [1, -1] / (viewer.get_size().min() / 2 - 6)
    )
    radius = np.hypot(*disk_position.T)
    zoom = np.median(2 * radius / (1 - radius**2) / np.hypot(*flat.T))
    np.testing.assert_allclose(disk_position, project_to_hyperbolic_disk(flat, zoom), atol=1e-3)

    viewer.get_control("Curvature").fill("0.8")
    pixels = viewer.wait_until_idle().get_positions()
    is_visible = ~np.isnan(pixels[:, 0])
    assert_same_geometry(pixels[is_visible], project_to_hyperbolic_disk(flat, zoom * 0.8**0.5)[is_visible])


def test_drag_wheel_keys_and_buttons(open_viewer):
    viewer = open_viewer()
    start = viewer.get_positions()
    center = viewer.get_size() / 2
    dragged = viewer.drag_pointer([(30, 30), (40, 40), (50, 20)]).get_positions()
    np.testing.assert_allclose(dragged - start, [[20, -10]] * N_CELLS, atol=0.02)
    viewer.get_canvas().press("ArrowLeft")
    np.testing.assert_allclose(viewer.wait_until_idle().get_positions() - dragged, [[60, 0]] * N_CELLS, atol=0.02)
    np.testing.assert_allclose(
        viewer.click_button("Fit").click_button("\N{MINUS SIGN}").get_positions() - center,
        (start - center) / 1.6,
        atol=0.02,
    )
    np.testing.assert_allclose(viewer.click_button("+").get_positions(), start, atol=0.02)
    viewer.scroll((200, 100), 200)
    np.testing.assert_allclose(viewer.get_positions() - [200, 100], (start - [200, 100]) / 1.6, atol=0.02)


@pytest.mark.parametrize("disk", [False, True])
def test_double_click_centers_and_selects_nothing(open_viewer, browser, disk):
    if browser.browser_type.name == "firefox":
        pytest.skip("Playwright sends this Firefox two single clicks, on any page")
    viewer = open_viewer(disk=disk)
    box = viewer.get_canvas().bounding_box()
    viewer.page.mouse.dblclick(*(viewer.get_positions()[7] + [box["x"], box["y"]]))
    np.testing.assert_allclose(viewer.wait_until_idle().get_positions()[7], viewer.get_size() / 2, atol=1.5)


def test_click_hover_widen_and_zoom_to_a_clade(open_viewer, adata, tree, clade):
    viewer = open_viewer(layout="dendrogram")
    cell_pixel = viewer.get_positions()[3]
    pixel = get_branch_pixel(viewer, tree, clade)
    assert f"Distance from the root: {adata.obs['bonsai_pseudotime'].iloc[3]:.3g}" in viewer.read_tooltip(
        cell_pixel, "cell3"
    )
    assert f"Branch length: {tree.length[clade]:.3g}" in viewer.read_tooltip(
        pixel, f"Clade, {tree.n_leaves[clade]} cells"
    )
    assert viewer.click_pixel(cell_pixel).get_selected_cells() == {"cell3"}
    members = set(adata.obs_names[get_clade_rows(tree, clade)])
    assert viewer.click_pixel(pixel).get_selected_cells() == members
    viewer.click_button("Zoom to")
    assert {text for text in viewer.download_svg().find("{*}svg").itertext() if text.startswith("cell")} == members
    assert viewer.click_button("Widen").get_selected_cells() == set(
        adata.obs_names[get_clade_rows(tree, tree.parent[clade])]
    )
    assert viewer.click_button("Widen").click_button("Narrow").click_button("Narrow").get_selected_cells() == members
    viewer.click_pixel((3, 3))
    assert "selected" not in viewer.read_text("Selection")


def test_reroot_and_reset(open_viewer, tree, clade):
    viewer = open_viewer(layout="dendrogram")
    start = viewer.get_positions()
    viewer.click_pixel(get_branch_pixel(viewer, tree, clade)).click_button("Reroot").click_button("Widen")
    rerooted = reroot_tree(tree, clade, tree.length[clade] / 2)
    table = viewer.download_table().set_index("cell")
    np.testing.assert_allclose(
        table.loc[rerooted.label[rerooted.leaves], "distance_from_root"], rerooted.depth[rerooted.leaves], rtol=1e-3
    )
    assert (
        np.corrcoef(viewer.click_button("Clear").get_positions()[:, 0], rerooted.by_row(rerooted.depth, N_CELLS))[0, 1]
        > 0.99999
    )
    order = list(tree.label[tree.leaves])
    assert list(table.index) == order[tree.first_leaf[clade] :] + order[: tree.first_leaf[clade]]
    # Rerooting does not change an unrooted layout.
    assert_same_geometry(
        viewer.select_option("Layout", "Equal angle").get_positions(),
        tree.by_row(LAYOUTS["equal_angle"](tree), N_CELLS),
    )
    np.testing.assert_array_equal(viewer.click_button("Reset").get_positions(), start)


def test_flip_mirrors_a_clade_in_every_layout(open_viewer, tree, clade):
    viewer = open_viewer(layout="dendrogram")
    before = viewer.get_positions()
    rows = get_clade_rows(tree, clade)
    after = (
        viewer.click_pixel(get_branch_pixel(viewer, tree, clade))
        .click_button("Flip")
        .click_button("Clear")
        .get_positions()
    )
    before[rows, 1] = before[rows, 1].min() + before[rows, 1].max() - before[rows, 1]
    np.testing.assert_allclose(after, before, atol=0.02)

    pixels = viewer.select_option("Layout", "Equal angle").get_positions()
    flat = tree.by_row(LAYOUTS["equal_angle"](tree), N_CELLS)
    others = np.setdiff1d(np.arange(N_CELLS), rows)
    assert_same_geometry(pixels[others], flat[others])
    scale = pdist(pixels[others]).sum() / pdist(flat[others]).sum()
    np.testing.assert_allclose(pdist(pixels[rows]), scale * pdist(flat[rows]), atol=0.05)
    orientation = [np.linalg.det(points[rows[1:3]] - points[rows[0]]) for points in (pixels * [1, -1], flat)]
    assert np.prod(orientation) < 0


def test_two_flips_restore_the_layout_that_python_computed(open_viewer):
    viewer = open_viewer()
    before = pdist(viewer.get_positions())
    viewer.search("cell3").click_button("Widen").click_button("Widen").click_button("Flip").click_button("Flip")
    viewer.click_button("Clear").click_button("Fit")
    np.testing.assert_allclose(pdist(viewer.get_positions()), before, atol=1)


def count_crossings(segments):
    """Count the pairs of segments (n, 2, 2) in which each has its ends clearly on both sides of the other."""
    start = segments[:, 0]
    direction = segments[:, 1] - start
    normal = direction[:, ::-1] * [1, -1] / np.linalg.norm(direction, axis=1, keepdims=True).clip(1e-9)
    offset = np.einsum("ik,ijek->ije", normal, segments[None] - start[:, None, None])
    straddles = (offset.min(axis=-1) < -0.05) & (offset.max(axis=-1) > 0.05)
    return (straddles & straddles.T).sum() // 2


def test_flips_add_no_crossings_in_the_default_layout(open_viewer):
    viewer = open_viewer(color="clade")
    for name in ("clade 1", "clade 2", "clade 3", "clade 4"):
        before = viewer.get_dots()
        viewer.highlight_category(name).click_button("Widen").click_button("Flip").click_button("Clear")
        assert count_crossings(np.concatenate(list(viewer.get_branches().values()))) == 0
        assert not viewer.get_dots().equals(before)


def test_lost_webgl_context_is_recreated(open_viewer):
    viewer = open_viewer()
    before = viewer.take_screenshot()
    viewer.get_canvas().evaluate(
        "canvas => canvas.getContext('webgl2').getExtension('WEBGL_lose_context').loseContext()"
    )
    viewer.move_pointer((2, 2))
    np.testing.assert_array_equal(viewer.wait_until_idle().take_screenshot(), before)


def test_missing_webgl2_shows_an_error(page, open_viewer):
    page.add_init_script("HTMLCanvasElement.prototype.getContext = () => null")
    assert "needs WebGL2" in open_viewer().root.get_by_role("alert").inner_text()

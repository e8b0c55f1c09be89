from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from matplotlib import colormaps
from matplotlib import pyplot as plt
from matplotlib.collections import LineCollection, PathCollection, PolyCollection, QuadMesh
from matplotlib.colors import to_hex
from matplotlib.text import Text
from scipy.spatial.distance import pdist
from trees.shapes import (
    build_caterpillar_tree,
    build_random_tree,
    create_adata,
    create_clone_adata,
    create_trajectory_adata,
    create_tree_adata,
)

import sctrees as sct
from sctrees._base.errors import SctreesError

LAYOUTS = ["equal_daylight", "equal_angle", "hyperbolic", "dendrogram", "circular"]


@pytest.fixture
def five_cells():
    adata = create_tree_adata("((a:1,b:2):1,(c:1,(d:1,e:3):1):2);")
    adata.obs["kind"] = pd.Categorical(["x", None, "y", "y", "y"])
    adata.uns["kind_colors"] = ["#ff0000", "#0000ff"]
    adata.X = np.arange(5.0)[:, None]
    adata.var_names = ["gene"]
    return adata


def plot_tree(adata, *args, **options):
    return sct.pl.tree(adata, *args, show=False, **options)


def find_collection(ax, collection_type):
    return next(collection for collection in ax.collections if isinstance(collection, collection_type))


def get_texts(artist):
    return [text.get_text() for text in artist.texts]


def measure_branch_length(ax, color=None):
    """Sum the lengths of the drawn branches, optionally of one `color` only."""
    lines = find_collection(ax, LineCollection)
    paths = [path for path, c in zip(lines.get_paths(), lines.get_colors(), strict=True) if color in (None, to_hex(c))]
    return sum(np.nansum(np.hypot(*np.diff(path.vertices, axis=0).T)) for path in paths)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "create",
    [
        lambda: create_tree_adata(build_random_tree(150, 0, 0.2)),
        create_clone_adata,
        create_trajectory_adata,
        lambda: create_tree_adata("(a:0,b:0);"),
        lambda: create_clone_adata()[:1],
    ],
)
def test_every_kind_of_tree_fits_in_every_layout(create, layout):
    ax = plot_tree(create(), layout=layout)
    points = (ax.transData - ax.transAxes).transform(find_collection(ax, PathCollection).get_offsets())
    assert len(points)
    assert ((points >= 0) & (points <= 1)).all()


def test_cells_have_the_expected_positions_and_colors(five_cells):
    ax = plot_tree(five_cells, "kind", layout="dendrogram")
    dots = find_collection(ax, PathCollection)
    actual = {tuple(point): to_hex(c) for point, c in zip(dots.get_offsets(), dots.get_facecolors(), strict=True)}
    assert actual == {(2, 0): "#ff0000", (3, 1): "#c8c8c8", (3, 2): "#0000ff", (4, 3): "#0000ff", (6, 4): "#0000ff"}
    assert get_texts(ax.get_legend()) == ["x", "y", "missing"]
    assert get_texts(ax) == list("abcde")
    assert not get_texts(plot_tree(five_cells, labels=False))


def test_branches_and_scale_bar_are_to_scale(five_cells):
    ax = plot_tree(five_cells)
    assert measure_branch_length(ax) == pytest.approx(12)
    (bar,) = (artist for artist in ax.artists if hasattr(artist, "size_bar"))
    assert bar.size_bar.get_children()[0].get_width() == float(bar.txt_label.get_text())
    assert not any(hasattr(artist, "size_bar") for artist in plot_tree(five_cells, scale_bar=False).artists)


def test_circular_connectors_are_arcs():
    assert measure_branch_length(plot_tree(create_tree_adata("((a:1,b:1):2);"), layout="circular")) == pytest.approx(
        4 + 2 * np.pi, rel=1e-3
    )


@pytest.mark.parametrize(("threshold", "length"), [(0.95, 2), (0.5, 3), (None, 0)])
def test_supported_branches_are_black(five_cells, threshold, length):
    five_cells.uns["bonsai"]["support"] = np.array([np.nan, 0.6, np.nan, np.nan, 0.99, np.nan, 0.1, np.nan, np.nan])
    assert measure_branch_length(plot_tree(five_cells, support=threshold), "#000000") == pytest.approx(length)


def test_strips_follow_the_order_of_the_leaves(five_cells):
    sct.tl.flip(five_cells, 0)
    ax = plot_tree(five_cells, strips=["kind", "gene"])
    kind, gene = (mesh.get_array()[72::144, 0] for mesh in ax.collections if isinstance(mesh, QuadMesh))
    assert list(map(to_hex, kind)) == ["#0000ff", "#0000ff", "#0000ff", "#ff0000", "#c8c8c8"]
    np.testing.assert_allclose(gene, colormaps["viridis"](np.array([2, 3, 4, 0, 1]) / 4))
    assert get_texts(ax.get_legend()) == ["kind", "x", "y", "missing", "gene", "0 to 4"]


@pytest.mark.parametrize("collapse", ["kind", {"y": ["c", "d", "e"], "nested": ["d", "e"]}])
def test_a_collapsed_clade_is_a_fan_to_its_mean_depth(five_cells, collapse):
    ax = plot_tree(five_cells, "gene", collapse=collapse, layout="dendrogram")
    (fan,) = find_collection(ax, PolyCollection).get_paths()
    assert fan.get_extents().intervalx.tolist() == pytest.approx([2, 13 / 3])
    np.testing.assert_allclose(find_collection(ax, PolyCollection).get_facecolors()[0], colormaps["viridis"](3 / 4))
    assert len(find_collection(ax, PathCollection).get_offsets()) == 2
    assert get_texts(ax) == ["a", "b", "y (3)"]


def test_the_focus_is_the_center_of_the_disk(five_cells):
    def compute_radii(**options):
        return np.hypot(
            *find_collection(plot_tree(five_cells, layout="hyperbolic", **options), PathCollection).get_offsets().T
        )

    assert compute_radii(focus="d")[3] == 0
    assert (compute_radii(zoom=3) > compute_radii()).all()


def test_clones_are_pies_of_their_cells():
    adata = create_clone_adata()
    adata.obs["first"] = np.arange(40) < 5
    ax = plot_tree(adata, "first")
    pies = find_collection(ax, PathCollection)
    assert pies.get_offsets()[:, 0].tolist() == [4, 4, 7, 6, 7]
    np.testing.assert_allclose(pies.get_sizes() / pies.get_sizes()[-1], [20, 20, 12, 6, 1])
    np.testing.assert_allclose(pies.get_paths()[1].get_extents().extents, [-1, 0, 0, 1], atol=1e-6)
    assert sorted(get_texts(ax)) == ["A (20)", "B (12)", "C (6)", "D (1)", "normal"]


@pytest.mark.parametrize(("layout", "short_length"), [("dendrogram", 0.1), ("circular", 4), ("equal_daylight", 4)])
def test_pies_do_not_overlap(layout, short_length):
    adata = create_adata([f"c{i}" for i in range(400)], clone=np.repeat(list("ABCD"), 100))
    sct.tl.store_tree(adata, f"(((C:{short_length})B:{short_length})A:20,D:30);", groupby="clone", key_added="bonsai")
    ax = plot_tree(adata, layout=layout)
    ax.figure.draw_without_rendering()
    pies = find_collection(ax, PathCollection)
    distances = pdist(ax.transData.transform(pies.get_offsets())) * 72 / ax.figure.dpi
    assert distances.min() >= 2 * np.sqrt(pies.get_sizes().max())
    assert len(set(pies.get_sizes())) == 1


def test_cells_on_branches_lie_at_their_pseudotime():
    adata = create_trajectory_adata()[::-2]
    tree = sct.get.tree(adata)
    actual = find_collection(plot_tree(adata), PathCollection).get_offsets()
    np.testing.assert_allclose(actual[:, 0], tree.by_row(tree.depth, adata.n_obs), atol=1e-12)


def test_names_are_not_mathtext_and_a_long_legend_is_outside_the_plot(tmp_path):
    adata = create_tree_adata(build_random_tree(450, 0))
    adata.obs["$k^$"] = [f"$_{i % 200}^$" for i in range(adata.n_obs)]
    ax = plot_tree(adata, "$k^$")
    ax.figure.savefig(tmp_path / "tree.pdf")
    assert ax.get_legend().get_window_extent().x0 >= ax.get_window_extent().x1
    assert get_texts(ax.get_legend())[-1] == "and 153 smaller"


def test_panels_share_a_figure_and_ax_is_returned(five_cells):
    first, second = plot_tree(five_cells, ["kind", "gene"], vmax=8)
    assert first.figure is second.figure
    np.testing.assert_allclose(find_collection(second, PathCollection).get_facecolors()[-1], colormaps["viridis"](0.5))
    ax = plt.subplots()[1]
    assert sct.pl.tree(five_cells, ax=ax) is ax


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"layout": "radial"}, "'circular'"),
        ({"color": "absent"}, "`color` names 'absent'"),
        ({"strips": "absent"}, "`strips` names 'absent'"),
        ({"strips": "kind", "layout": "equal_angle"}, "`strips` needs"),
        ({"collapse": ["a", "b"]}, "`collapse` must be"),
        ({"focus": "a"}, "hyperbolic"),
        ({"zoom": 0, "layout": "hyperbolic"}, "positive"),
        ({"support": 95}, "from 0 to 1"),
        ({"color": "kind", "groups": "z"}, "`groups` names 'z'"),
        ({"color": "kind", "palette": "unknown"}, "`palette` must be"),
        ({"color": "gene", "vmax": "99"}, "percentile"),
        ({"color": "gene", "use_raw": True}, "needs `adata.raw`"),
        ({"legend_loc": "outside"}, "'on data'"),
        ({"color": ["kind", "gene"], "title": "one"}, "each of the 2 panels"),
        ({"genes": "gene"}, "`genes` needs `groupby`"),
        ({"groupby": "kind", "genes": "absent"}, "`genes` names 'absent'"),
        ({"groupby": "kind", "strips": "kind"}, "cannot be combined"),
    ],
)
def test_invalid_arguments_leave_no_figure(five_cells, options, message):
    with pytest.raises(SctreesError, match=message):
        plot_tree(five_cells, **options)
    assert not plt.get_fignums()


def get_dot_colors(ax):
    """Return the cells' colors in a dendrogram, from top to bottom."""
    dots = find_collection(ax, PathCollection)
    return [to_hex(color) for color in dots.get_facecolors()[np.argsort(dots.get_offsets()[:, 1])]]


def count_label_overlaps(ax):
    ax.figure.draw_without_rendering()
    return sum(a.overlaps(b) for a, b in combinations([Text.get_window_extent(text) for text in ax.texts], 2))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"palette": ["lime", "black"]}, ["#00ff00", "#000000"]),
        ({"palette": {"y": "black"}}, ["#ff0000", "#000000"]),
        ({"palette": "Set1"}, ["#e41a1c", "#377eb8"]),
        ({"groups": "y"}, ["#c8c8c8", "#0000ff"]),
    ],
)
def test_palette_and_groups_set_the_colors(five_cells, options, expected):
    assert get_dot_colors(plot_tree(five_cells, "kind", layout="dendrogram", **options))[:3:2] == expected


def test_titles_columns_and_legend_locations(five_cells):
    panels = plot_tree(five_cells, ["kind", "gene"], title=["$a", "b"], ncols=1, legend_loc=None)
    assert [ax.get_title() for ax in panels] == [r"\$a", "b"]
    assert panels[0].get_subplotspec().get_geometry()[:2] == (2, 1)
    assert panels[0].get_legend() is None
    assert get_texts(plot_tree(five_cells, "kind", legend_loc="on data", labels=False)) == ["y", "x"]


def test_genes_are_found_by_symbol_in_raw_or_in_x(five_cells):
    five_cells.var["symbol"] = ["CD4"]
    five_cells.raw = five_cells.copy()
    five_cells.X = five_cells.X[::-1].copy()
    raw, current = (
        get_dot_colors(plot_tree(five_cells, "CD4", gene_symbols="symbol", use_raw=use_raw, layout="dendrogram"))
        for use_raw in (None, False)
    )
    assert raw == current[::-1] == [to_hex(color) for color in colormaps["viridis"](np.arange(5) / 4)]


def test_raw_counts_are_shown_log_normalized(five_cells):
    counts = np.ones((5, 200)) * np.array([[1], [1], [1], [10], [100]])  # only the library sizes differ
    counts[0, 0] = 0
    adata = AnnData(counts, five_cells.obs, uns=five_cells.uns)
    assert get_dot_colors(plot_tree(adata, "0", layout="dendrogram")) == ["#440154", *["#fde725"] * 4]


def test_strips_and_leaves_have_distinct_palettes(five_cells):
    five_cells.obs["first"] = five_cells.obs["second"] = list("ppqqr")
    five_cells.uns["second_colors"] = ["#ff0000", "#0000ff", "#00ff00"]  # as scanpy stores one palette for each column
    ax = plot_tree(five_cells, "kind", strips=["first", "second"])
    strips = [set(map(to_hex, mesh.get_array()[:, 0])) for mesh in ax.collections if isinstance(mesh, QuadMesh)]
    assert len(strips[0] | strips[1] | {"#ff0000", "#0000ff"}) == 8


def test_labels_do_not_collide():
    adata = create_tree_adata(build_random_tree(40, 0, 0.2))
    assert count_label_overlaps(plot_tree(adata)) == 0
    adata = create_tree_adata(build_random_tree(400, 0))
    adata.obs["type"] = [f"cell type {i % 20}" for i in range(adata.n_obs)]
    ax = plot_tree(adata, "type", legend_loc="on data")
    assert (len(ax.texts), count_label_overlaps(ax)) == (20, 0)


@pytest.mark.parametrize("layout", ["equal_daylight", "dendrogram"])
def test_outliers_do_not_set_the_scale(layout):
    clades = (f"({','.join(f'c{clade}_{i}:0.2' for i in range(50))}):1" for clade in range(4))
    adata = create_tree_adata(f"({','.join(clades)},(x:1,y:1):50);")

    def measure_extent(**options):
        ax = plot_tree(adata, layout=layout, **options)
        n_dashed = sum(dashes is not None for _, dashes in find_collection(ax, LineCollection).get_linestyles())
        return np.ptp(ax.get_xlim()), n_dashed > 0

    assert measure_extent() < (4, False)
    assert measure_extent()[1]
    assert measure_extent(shorten=False) > (25, False)


def test_long_leaf_branches_shrink_and_the_scale_bar_says_so():
    clades = (f"({','.join(f'c{clade}_{i}:1.5' for i in range(50))}):1" for clade in range(4))
    ax = plot_tree(create_tree_adata(f"({','.join(clades)});"))
    assert measure_branch_length(ax) == pytest.approx(4 + 200 * 1.5 * 0.2)
    (bar,) = (artist for artist in ax.artists if hasattr(artist, "size_bar"))
    assert bar.txt_label.get_text().endswith("on leaf branches)")


@pytest.fixture
def three_types():
    """The clades a, b and c of 10 cells each, with one cell of "c" among those of "a"."""
    a, b, c = (f"({','.join(f'{clade}{i}:1' for i in range(10))})" for clade in "abc")
    adata = create_tree_adata(f"(({a}:1,{b}:2):3,{c}:4);")
    adata.obs["type"] = ["c" if name == "a0" else name[0] for name in adata.obs_names]
    tree = sct.get.tree(adata)
    support = np.full(tree.n_nodes, np.nan)
    support[tree.origin[~tree.is_leaf][1:]] = [0.9, 0.8, 0.6, 0.9]
    adata.uns["bonsai"] |= {"support": support, "support_threshold": 0.7}
    values = np.array([adata.obs["type"] == "b", (adata.obs["type"] == "a") * 0.5, np.arange(30) % 2]).T
    return AnnData(values, adata.obs, pd.DataFrame(index=["in_b", "in_a", "other"]), adata.uns)


def test_the_summary_has_one_node_per_group_with_its_support(three_types):
    ax = plot_tree(three_types, groupby="type")
    assert sorted(find_collection(ax, PathCollection).get_offsets().tolist()) == [[5, 0], [5, 2], [6, 1]]
    assert [label.get_text() for label in ax.child_axes[0].get_yticklabels()] == ["a (9)", "b (10)", "c (11)"]
    assert get_texts(ax) == ["0.90", "0.80", "0.60", "0.90"]
    assert measure_branch_length(ax, "#000000") == pytest.approx(3 + 2 + 5)
    assert get_texts(plot_tree(three_types, groupby="type", layout="equal_angle")) == ["a (9)", "b (10)", "c (11)"]


def test_nested_supported_clades_with_nearly_the_same_cells_share_one_marker():
    adata = create_tree_adata(build_caterpillar_tree(400))
    tree = sct.get.tree(adata)
    is_supported = np.isin(tree.n_leaves, [50, 200, 201, 202])
    adata.uns["bonsai"]["support"] = np.where(is_supported, 1.0, 0.0)[np.argsort(tree.origin)]
    (markers,) = (line for line in plot_tree(adata).lines if line.get_marker() == "D")
    assert len(markers.get_xdata()) == 2


def test_a_small_group_does_not_inherit_the_support_of_its_sister():
    a, c = (f"({','.join(f'{clade}{i}:1' for i in range(20))})" for clade in "ac")
    adata = create_tree_adata(f"(({a}:1,b0:2):3,{c}:4,d0:1);")
    adata.obs["type"] = adata.obs_names.str[0]
    tree = sct.get.tree(adata)
    adata.uns["bonsai"]["support"] = np.where(tree.n_leaves == 20, 1.0, 0.1)[np.argsort(tree.origin)]
    assert get_texts(plot_tree(adata, groupby="type")) == ["1.00", "1.00"]


def test_a_group_that_is_no_clade_has_no_support(three_types):
    three_types.obs["type"] = np.where(three_types.obs_names.str.contains("a[0-3]"), "b", three_types.obs["type"])
    assert get_texts(plot_tree(three_types, groupby="type")) == ["0.90", "0.90"]


@pytest.mark.parametrize(("genes", "expected"), [(["in_b", "in_a"], ["in_b", "in_a"]), (1, ["in_a", "in_b", "other"])])
def test_the_dot_plot_is_aligned_with_the_summary(three_types, genes, expected):
    tree_ax, dot_ax = plot_tree(three_types, groupby="type", genes=genes)
    assert [label.get_text() for label in dot_ax.get_xticklabels()] == expected
    assert dot_ax.get_ylim() == tree_ax.get_ylim()
    dots = find_collection(dot_ax, PathCollection)
    is_full = (dots.get_sizes() == dots.get_sizes().max()) & (dots.get_array() == 1)
    assert {(expected[int(x)], y) for x, y in dots.get_offsets()[is_full]} == {("in_a", 0), ("in_b", 1)}


def test_every_operation_handles_a_caterpillar_tree_of_100_000_leaves():
    n_leaves = 100_000
    adata = create_tree_adata(build_caterpillar_tree(n_leaves))
    tree = sct.get.tree(adata)
    assert adata.obs["bonsai_pseudotime"].max() == n_leaves - 1
    sct.tl.cut_tree(adata, 2)
    assert adata.obs["bonsai_cluster"].value_counts().tolist() == [n_leaves // 2, n_leaves // 2]
    sct.tl.cut_tree(adata, match="bonsai_cluster", min_cells=n_leaves // 3, key_added="matched")
    assert adata.uns["matched"]["nmi"] == pytest.approx(1)
    assert sct.get.linkage(adata)[-1, 2:].tolist() == [n_leaves - 1, n_leaves]
    sct.tl.tree_neighbors(adata, 3)
    assert adata.obsp["distances"].max() == 4
    sct.tl.reroot(adata, tree.label[np.argmax(tree.depth)])
    sct.tl.ladderize(adata)
    assert adata.obs["bonsai_pseudotime"].max() == n_leaves
    for options in ({}, {"layout": "circular", "strips": "matched"}, {"collapse": "matched"}):
        ax = plot_tree(adata, "matched", **options)
        ax.figure.canvas.draw()
        pixels = np.asarray(ax.figure.canvas.buffer_rgba())[:, :600, :3]
        assert all(
            np.isclose(pixels, color, atol=2).all(axis=2).sum() > 100 for color in ([31, 119, 180], [255, 127, 14])
        )


def test_category_named_missing_is_listed_beside_missing_values(five_cells):
    five_cells.obs["kind"] = five_cells.obs["kind"].astype("category").cat.rename_categories({"y": "missing"})
    assert get_texts(plot_tree(five_cells, "kind").get_legend()) == ["x", "missing", "(missing)"]

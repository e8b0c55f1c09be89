import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from anndata import AnnData
from scipy.stats import kendalltau

import sctrees as sct
from sctrees._base.errors import InputError, NotFoundError
from sctrees._base.parallel import Workers
from sctrees._methods.sts.density import Noise
from sctrees._methods.sts.rooting import root_skeleton
from sctrees._methods.sts.skeleton import Skeleton

ENDS = np.array([[-2.0, 0, 0], [1.5, 1.5, 0], [1, -1.5, 1]])
EARLY = {"early": True}


def simulate_fork(n_cells=600, noise=0.08, seed=0, skew=1):
    """Simulate three arms from the origin; time starts at the end of the first."""
    rng = np.random.default_rng(seed)
    arm = rng.integers(3, size=n_cells)
    fraction = rng.random(n_cells) ** skew
    time = 2 + np.where(arm == 0, -1, 1) * fraction * np.linalg.norm(ENDS, axis=1)[arm]
    obs = {"time": time, "arm": pd.Categorical.from_codes(arm, ["stem", "up", "down"]), "early": time == time.min()}
    points = fraction[:, None] * ENDS[arm] + noise * rng.standard_normal((n_cells, 3))
    return AnnData(points, obs=pd.DataFrame(obs, [f"c{i}" for i in range(n_cells)]))


def run_sts(adata, root=EARLY, **options):
    adata = adata if isinstance(adata, AnnData) else AnnData(adata)
    return sct.tl.sts(adata, root, **{"use_rep": "X", "copy": True} | options)


def count_tips(adata):
    table = sct.get.branches(adata)
    return table["is_tip"].sum() + ((table["start"] == 0).sum() == 1)


def compute_tau(adata, truth="time"):
    return kendalltau(adata.obs[truth], adata.obs["sts_pseudotime"])[0]


@pytest.fixture(scope="module")
def result():
    return run_sts(simulate_fork())


def test_a_fork_is_found(result):
    entry = result.uns["sts"]
    assert (entry["n_vertices"], entry["criterion"]) == (4, "bic")
    assert np.linalg.norm(entry["vertices"][:, None] - np.vstack([ENDS, [0, 0, 0]]), axis=2).min(axis=0).max() < 0.25
    assert (result.obs["sts_pseudotime"] - result.obs["time"]).std() < 0.1
    assert pd.crosstab(result.obs["arm"], result.obs["sts_branch"]).max(axis=1).sum() > 0.93 * result.n_obs
    np.testing.assert_allclose(result.obs["sts_distance"], np.linalg.norm(result.X - result.obsm["X_sts"], axis=1))
    tree = sct.get.tree(result, "sts")
    np.testing.assert_allclose(tree.by_row(tree.depth, result.n_obs), result.obs["sts_pseudotime"], atol=1e-9)


@pytest.mark.parametrize("skew", [1, 3])
def test_size_is_correct_for_many_cells_at_any_skew(skew):
    assert run_sts(simulate_fork(100_000, skew=skew)).uns["sts"]["n_vertices"] == 4


@pytest.mark.filterwarnings("ignore:The branch")
@pytest.mark.parametrize("skew", [1, 3])
def test_size_is_correct_for_few_cells_at_any_skew(skew):
    fits = [run_sts(simulate_fork(100, skew=skew, seed=seed)) for seed in range(20)]
    assert sum(count_tips(fit) == 3 for fit in fits) >= 16
    assert np.median([fit.uns["sts"]["n_vertices"] for fit in fits]) == 4


@pytest.mark.filterwarnings("ignore:The branch")
def test_random_trees(yardstick):
    n_correct = 0
    taus = []
    for seed in range(200, 220):
        points, time, _, edges, _ = yardstick.embedded_tree(500, seed=seed)
        adata = run_sts(points, str(time.argmin()))
        n_correct += count_tips(adata) == (np.bincount(edges.ravel()) == 1).sum()
        taus.append(kendalltau(time, adata.obs["sts_pseudotime"])[0])
    assert n_correct >= 16
    assert np.mean(taus) > 0.87


@pytest.mark.parametrize(("size", "seed"), [(15, 1), (25, 2)])
def test_a_large_tree_has_no_redundant_vertices(yardstick, size, seed):
    points, time, *_ = yardstick.embedded_tree(5000, 10, size, seed=seed)
    assert run_sts(points, str(time.argmin())).uns["sts"]["n_vertices"] == size


@pytest.mark.parametrize("curved", [False, True])
@pytest.mark.parametrize(("n_dims", "noise"), [(1, 0), (2, 0), (3, 0.005), (3, 0.1), (60, 0.02)])
def test_a_line_has_two_vertices_and_can_be_drawn(n_dims, noise, curved):
    adata = run_sts(sct.datasets.embedded_tree(300, n_dims, 2, noise=noise, rng=3), curved=curved)
    assert adata.uns["sts"]["n_vertices"] == 2
    assert compute_tau(adata, "true_pseudotime") > 0.9
    assert list(sct.get.branches(adata).index) == list(adata.obs["sts_branch"].cat.categories) == ["tip 1"]
    if not curved:
        assert sct.pl.sts(adata, show=False).has_data()
        assert sct.pl.sts_scores(adata, show=False).has_data()


@pytest.mark.parametrize(("unit", "offset"), [(1e-8, 0), (1e7, -3e8), (1, 1e6)])
def test_units_and_offset_do_not_matter(result, unit, offset):
    adata = simulate_fork()
    adata.X = unit * adata.X + offset
    adata = run_sts(adata)
    np.testing.assert_allclose(adata.obs["sts_pseudotime"] / unit, result.obs["sts_pseudotime"], atol=1e-3)
    assert adata.obs["sts_branch"].equals(result.obs["sts_branch"])


@pytest.mark.parametrize("criterion", ["auto", "robust", "paper"])
@pytest.mark.parametrize("distance", [3, 1e4])
def test_outliers_grow_no_branch(criterion, distance):
    adata = simulate_fork()
    adata.X[:5] = distance * np.array([0, 0.5, -1]) + 0.05 * adata.X[:5]
    adata.X[5:8] = distance * np.array([[0, 2, 2], [-1, -2, 0], [2, 0, -2]])
    adata = run_sts(adata, criterion=criterion)
    assert adata.uns["sts"]["n_vertices"] == 4
    assert compute_tau(adata[8:]) > 0.9
    assert adata.obs["sts_distance"].iloc[:8].min() > 2


def test_anisotropic_noise_is_not_overfitted():
    adata = simulate_fork(3000, noise=0.02)
    adata.X[:, 2] += np.random.default_rng(1).normal(0, 0.2, 3000)
    adata = run_sts(adata)
    assert (adata.uns["sts"]["criterion"], count_tips(adata)) == ("robust", 3)
    assert compute_tau(adata) > 0.9


@pytest.mark.parametrize("seed", range(4))
def test_heteroscedastic_noise_in_a_plane_is_not_overfitted(seed):
    adata = simulate_fork(1000, noise=0, seed=seed)[:, :2].copy()
    width = np.array([0.12, 0.25, 0.38])[adata.obs["arm"].cat.codes]
    adata.X += width[:, None] * np.random.default_rng(seed).standard_normal((1000, 2))
    adata = run_sts(adata)
    assert count_tips(adata) == 3
    assert get_modal_branches(adata, "arm").nunique() == 3
    assert compute_tau(adata) > 0.75


def test_an_outlying_root_cell_maps_to_its_tip_under_heavy_tails():
    rng = np.random.default_rng(0)
    time = np.r_[0, rng.uniform(0, 2, 999)]  # out along a V and back
    points = np.c_[2 * abs(time - 1), 0.4 * (time - 1), 0 * time] + 0.1 * rng.standard_t(3, (1000, 3))
    points[0] = 1.75, 0.05, 0.5
    adata = run_sts(points, "0")
    assert adata.uns["sts"]["scores"].loc["3", "nu"] <= 7
    assert len(sct.get.branches(adata)) == 1


def test_duplicate_cells_keep_the_order_and_ties_are_reported():
    adata = simulate_fork()
    adata = adata[np.r_[:600, [adata.obs["time"].argmax()] * 2000]].copy()
    adata.X[600:] *= 1.3
    with pytest.warns(UserWarning, match=r"2,0\d\d cells project on 'tip"):
        adata = run_sts(adata)
    assert count_tips(adata) == 3
    assert compute_tau(adata[:600]) > 0.9


def test_an_edge_without_cells_is_pruned(result):
    subset = result[
        (result.obs["arm"] != "up")
        & (result.obs["sts_branch"] != result.obs["sts_branch"][result.obs["arm"] == "up"].mode()[0])
    ]
    with pytest.warns(UserWarning, match="1 of the tree's 3 edges"):
        subset = sct.tl.sts_resize(subset, 4, copy=True)
    assert count_tips(subset) == 2


def test_a_gap_is_reported():
    adata = simulate_fork()
    with pytest.warns(UserWarning, match="crosses a gap"):
        adata = run_sts(adata[(adata.obs["arm"] != "up") | ~adata.obs["time"].between(2.3, 3.5)])
    assert compute_tau(adata) > 0.9


@pytest.mark.parametrize("criterion", ["auto", "paper"])
def test_curved_edges_follow_an_arch(criterion):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 500)
    adata = run_sts(
        np.c_[x, x**2] + 0.03 * rng.standard_normal((500, 2)), str(x.argmin()), curved=True, criterion=criterion
    )
    assert adata.uns["sts"]["n_vertices"] == 2
    projected = adata.obsm["X_sts"]
    assert np.abs(projected[:, 1] - projected[:, 0] ** 2).mean() < 0.015
    arc = projected[:, 0] * np.sqrt(1 + 4 * projected[:, 0] ** 2) / 2 + np.arcsinh(2 * projected[:, 0]) / 4
    assert (adata.obs["sts_pseudotime"] - arc).std() < 0.015


@pytest.mark.parametrize("curved", [False, True])
def test_resize_uses_the_stored_trees(curved, tmp_path):
    first = run_sts(simulate_fork(), curved=curved)
    first.write_h5ad(tmp_path / "fit.h5ad")
    adata = anndata.read_h5ad(tmp_path / "fit.h5ad")
    adata.X = None
    sct.tl.sts_resize(adata, 2)
    assert (adata.uns["sts"]["n_vertices"], len(adata.uns["sts"]["curves"]), count_tips(adata)) == (2, 1, 2)
    sct.tl.sts_resize(adata, first.uns["sts"]["n_vertices"])
    np.testing.assert_array_equal(adata.obs["sts_pseudotime"], first.obs["sts_pseudotime"])
    with pytest.raises(ValueError, match="n_vertices=12"):
        sct.tl.sts_resize(adata, 12)


def test_size_can_be_requested_or_capped():
    assert run_sts(simulate_fork(), n_vertices=9).uns["sts"]["n_vertices"] == 9
    with pytest.warns(UserWarning, match="max_vertices=3"):
        assert run_sts(simulate_fork(), max_vertices=3).uns["sts"]["scores"]["n_vertices"].tolist() == [2, 3]


def test_roots_inside_the_tree():
    adata = simulate_fork()
    at_fork = run_sts(adata, np.linalg.norm(adata.X, axis=1) < 0.3)
    assert sct.get.branches(at_fork)["parent"].tolist() == ["fork 1"] * 3
    inside = run_sts(adata, (adata.obs["time"].between(1.1, 1.3)).to_numpy())
    assert sorted(sct.get.branches(inside)["parent"]) == ["fork 1", "fork 1", "root", "root"]
    assert (inside.obs["sts_pseudotime"] - (adata.obs["time"] - 1.2).abs()).abs().mean() < 0.1
    np.testing.assert_allclose(inside.uns["sts"]["vertices"][0], [-0.8, 0, 0], atol=0.1)


def test_branches_are_named_listed_and_follow_the_root(result):
    adata = sct.tl.name_branches(result, "arm", copy=True)
    table = sct.get.branches(adata)
    assert table["parent"].to_dict() == {"stem": "tip 0", "up": "stem", "down": "stem"}
    assert table["n_cells"].to_dict() == adata.obs["sts_branch"].value_counts().to_dict()
    assert table.loc["up", "start"] == table.loc["stem", "end"] == pytest.approx(2, abs=0.2)
    assert (
        sct.get.arms(adata, "stem").astype(str) == adata.obs["arm"].astype(str).replace("stem", "trunk")
    ).mean() > 0.93
    sct.tl.name_branches(adata, {"stem": "it's (a), fork", "tip 0": "start"})
    sct.tl.reroot(adata, "up", key="sts")
    assert set(sct.get.branches(adata).index) == {"it's (a), fork", "start", "down"}
    assert compute_tau(adata[adata.obs["arm"] == "up"]) < -0.85
    with pytest.raises(ValueError, match="two branches"):
        sct.tl.name_branches(adata, {"start": "down"})
    with pytest.raises(KeyError, match="tip 7"):
        sct.tl.name_branches(adata, {"tip 7": "x"})
    with pytest.raises(KeyError, match="not a fork"):
        sct.get.arms(adata, "down")


def test_a_branch_is_named_for_where_it_leads(result):
    adata = result.copy()
    adata.obs["type"] = np.where(adata.obs["time"] > 3.4, adata.obs["arm"].astype(str), "progenitor")
    sct.tl.name_branches(adata, "type")
    assert set(sct.get.branches(adata).index) == {"progenitor", "up", "down"}


def test_scanpys_steady_state_is_not_drawn(result):
    adata = result.copy()
    adata.obsm["X_diffmap"] = np.c_[np.ones(600), 2 * adata.X]
    adata.uns["diffmap_evals"] = np.ones(4)
    offsets = sct.pl.sts(adata, None, basis="diffmap", show=False).collections[0].get_offsets()
    np.testing.assert_allclose(np.sort(offsets, axis=0), np.sort(2 * adata.X[:, :2], axis=0))


def test_an_edge_across_a_gap_ends_among_the_cells_beyond():
    corners = np.array([[0.0, -1, 0], [0, 0, 0], [0, 3, 1], [1, 3, 0], [-1, 3, 0]])
    path = Skeleton(np.array([[0, 1], [1, 3], [3, 2], [2, 4]]), corners)
    points = path.evaluate_points(np.repeat([0, 2, 3], 100), np.tile(np.linspace(0, 1, 100), 3))
    rooted = root_skeleton(path, points, 0, np.array([0]), Noise(0.05, 63), Workers(1))
    assert sorted(rooted.skeleton.edges[1]) == [1, 2]


def test_the_tree_is_drawn_through_the_cells_of_another_embedding(result):
    adata = result.copy()

    def warp_points(points):
        return np.c_[np.exp(points[:, 0] / 2), points[:, 1] + points[:, 0] ** 2 / 4]

    adata.obsm["X_warp"] = warp_points(adata.X)
    ax = sct.pl.sts(adata, "time", basis="warp", show=False)
    vertices = np.vstack(ax.collections[1].get_segments())
    truth = warp_points((np.linspace(0, 1, 100)[:, None, None] * ENDS).reshape(-1, 3))
    distances = np.linalg.norm(vertices[:, None] - truth, axis=2)
    assert distances.min(axis=1).max() < 0.1
    assert np.quantile(distances.min(axis=0), 0.9) < 0.1
    assert {text.get_text() for text in ax.texts} == {"tip 0", "tip 1", "tip 2", "fork 1"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"criterion": "aic"}, "criterion"),
        ({"n_vertices": 1}, "n_vertices"),
        ({"max_vertices": 500}, "at most 100"),
        ({"pool_size": 0}, "pool_size"),
        ({"use_rep": "X_diffmap"}, "not in adata.obsm"),
    ],
)
def test_invalid_arguments_raise(options, message):
    with pytest.raises((InputError, NotFoundError), match=message):
        run_sts(simulate_fork(50), **options)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{}, {"curved": True}, {"criterion": "paper"}, {"pool_size": 1, "n_attempts": 1}])
@pytest.mark.parametrize("n_cells", [2, 3, 6])
def test_few_cells(n_cells, options):
    time = run_sts(np.arange(n_cells)[:, None] ** np.array([1.0, 1.2]), "0", **options).obs["sts_pseudotime"]
    assert time.iloc[0] == pytest.approx(0, abs=1e-4)
    assert (np.diff(time) > 0).all()


def test_identical_cells_raise():
    with pytest.raises(ValueError, match="all are at one point"):
        run_sts(np.ones((50, 3)), "0")


def test_x_diffmap_without_eigenvalues_is_used_unscaled(result):
    adata = simulate_fork()
    adata.obsm["X_diffmap"] = adata.X
    assert run_sts(adata, use_rep=None).obs["sts_pseudotime"].equals(result.obs["sts_pseudotime"])


def test_disconnected_cells_are_excluded():
    adata = sct.datasets.bifurcation(600)
    adata.X[:60][~adata.obs["early"].to_numpy()[:60]] += 50
    with pytest.warns(UserWarning, match="not connected to the root"):
        sct.tl.sts(adata, EARLY)
    assert adata.obs["sts_pseudotime"].isna().tolist() == (adata.X[:, 0] > 20).tolist()
    assert count_tips(adata) == 3
    assert compute_tau(adata[60:], "true_pseudotime") > 0.85
    assert sct.pl.sts(adata, basis="X", show=False).has_data()


def get_modal_branches(adata, column):
    return adata.obs.groupby(column, observed=True)["sts_branch"].agg(lambda branch: branch.mode()[0])


@pytest.mark.parametrize("use_scanpy_map", [False, True])
def test_guo_embryos(read_shared, use_scanpy_map):
    adata = read_shared("guo_embryo_qpcr")
    adata = adata[(adata.obs["stage"] != "1C") & ~adata.obs["ct_out_of_range"]].copy()
    adata.X = adata.X - adata[:, ["Actb", "Gapdh"]].X.mean(axis=1, keepdims=True)
    if use_scanpy_map:
        sc.pp.neighbors(adata, method="gauss")
        sc.tl.diffmap(adata)
    with pytest.warns(UserWarning, match="gap"):
        sct.tl.sts(adata, {"stage": "2C"})
    assert compute_tau(adata, "n_cells_in_embryo") >= 0.78
    assert get_modal_branches(adata, "lineage")[["TE", "PE", "EPI"]].nunique() == 3


def test_mixtures_have_three_arms(read_shared):
    adata = read_shared("mixology_cell_mixtures")
    adata = adata[adata.obs["on_trajectory"]].copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000)
    sc.pp.pca(adata, 20)
    sct.tl.sts(adata, {"mixture": "9_0_0"})
    assert count_tips(adata) == 3
    branch = get_modal_branches(adata, "mixture")
    assert branch[["9_0_0", "0_9_0", "0_0_9"]].nunique() == 3
    assert branch[["9_0_0", "0_9_0", "0_0_9"]].tolist() == branch[["7_1_1", "1_7_1", "1_1_7"]].tolist()
    sct.tl.sts(adata, {"mixture": "9_0_0"}, use_rep="X_pca", n_dims=2)
    assert count_tips(adata) == 3
    assert get_modal_branches(adata, "mixture")[["9_0_0", "0_9_0", "0_0_9"]].nunique() == 3

"""`tl.wishbone` on simulations and real data."""

from functools import partial

import anndata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse
from scipy.stats import kendalltau

import sctrees as sct
from sctrees._base.errors import InputError, NotFoundError

ROOT = {"early": True}


def run_wishbone(adata, root=ROOT, **options):
    return sct.tl.wishbone(adata, root, copy=True, **options)


def compute_tau(adata):
    return kendalltau(adata.obs["true_pseudotime"], adata.obs["wishbone_pseudotime"], nan_policy="omit")[0]


def compute_accuracy(adata):
    truth = adata.obs["true_branch"].cat.codes
    predicted = adata.obs["wishbone_branch"].cat.codes
    return max((truth == predicted).mean(), (truth == (3 - predicted) % 3).mean())


def append_cells(adata, values):
    extra = AnnData(np.float32(values), obs=pd.DataFrame({"early": False}, [f"x{i}" for i in range(len(values))]))
    extra.var_names = adata.var_names
    return anndata.concat([adata, extra], join="outer")


@pytest.fixture
def cells():
    return sct.datasets.bifurcation(1000)


def run_on_simulation(yardstick, n_cells, **options):
    X, time, branch, root = yardstick.bifurcation(n_cells, **options)
    obs = pd.DataFrame({"true_pseudotime": time, "true_branch": pd.Categorical(branch)}).rename(index=str)
    return run_wishbone(AnnData(X, obs=obs), str(root))


def test_accuracy(yardstick):
    fits = [run_on_simulation(yardstick, 5000, seed=seed) for seed in range(5)]
    assert np.mean([compute_tau(fit) for fit in fits]) >= 0.95
    assert np.mean([compute_accuracy(fit) for fit in fits]) >= 0.95


@pytest.mark.parametrize("branched", [True, False])
def test_auto_decides_whether_there_is_a_fork(yardstick, branched):
    fits = [run_on_simulation(yardstick, 1000, seed=seed, branched=branched) for seed in range(20)]
    assert sum(np.isfinite(fit.uns["wishbone"]["branch_point"]) == branched for fit in fits) >= 19


def test_slots(cells):
    result = run_wishbone(cells)
    time, branch, score = (result.obs[f"wishbone_{name}"] for name in ("pseudotime", "branch", "score"))
    assert (time.min(), time.max()) == (0, 1)
    assert list(branch.cat.categories) == ["trunk", "A", "B"]
    assert ((time <= result.uns["wishbone"]["branch_point"]) == (branch == "trunk")).all()
    assert -1 <= score[branch == "B"].min() < score[branch == "B"].max() <= 0 < score[branch == "A"].min()
    assert result.obs["early"][result.uns["wishbone"]["root"]]


def test_no_fork_gives_one_path_and_every_plot():
    line = sct.datasets.bifurcation(1000, branched=False)
    with pytest.raises(InputError, match=r"no clear fork.*branch=True"):
        run_wishbone(line, arms={"left": "marker0"})
    result = run_wishbone(line)
    assert compute_tau(result) > 0.9
    assert set(result.obs["wishbone_branch"]) == {"trunk"}
    assert (result.obs["wishbone_score"] == 0).all()
    for plot in sct.pl.wishbone, sct.pl.trends, sct.pl.trend_heatmap, partial(sct.pl.trend_heatmap, derivative=True):
        assert np.ravel(plot(result, show=False))[0].has_data()
    with pytest.warns(UserWarning, match="no clear fork"):
        run_wishbone(line, branch=True)


def test_branch_false_gives_only_a_trunk(cells):
    assert set(run_wishbone(cells, branch=False).obs["wishbone_branch"]) == {"trunk"}


def test_units_do_not_matter(cells):
    small = cells.copy()
    small.X = small.X / 1024
    np.testing.assert_allclose(*(run_wishbone(x).obs["wishbone_pseudotime"] for x in (cells, small)), atol=1e-3)


@pytest.mark.parametrize("n_far", [1, 100])
def test_disconnected_cells_get_nan_and_do_not_compress_pseudotime(cells, n_far):
    far = 50 + 0.1 * np.random.default_rng(0).standard_normal((n_far, cells.n_vars))
    with pytest.warns(UserWarning, match=f"{n_far} of 1,"):
        result = run_wishbone(append_cells(cells, far))
    assert result.obs[["wishbone_pseudotime", "wishbone_branch", "wishbone_score"]][1000:].isna().all(axis=None)
    assert result.obs["wishbone_pseudotime"][:1000].between(0.25, 0.75).mean() > 0.35
    assert compute_tau(result) > 0.9
    assert sct.pl.wishbone(result, show=False).has_data()
    assert sct.get.trends(result)["mean"].max() < 10
    assert sct.get.component_genes(result).notna().all(axis=None)


def test_duplicate_cells_have_the_same_pseudotime(cells):
    result = run_wishbone(append_cells(cells, cells.X[[7] * 400]))
    assert (result.obs["wishbone_pseudotime"][1000:] == result.obs["wishbone_pseudotime"]["cell7"]).all()
    assert compute_tau(result) > 0.9


def test_stored_waypoints_reproduce_the_result(cells):
    first = run_wishbone(cells)
    repeated = run_wishbone(cells, waypoints=first.uns["wishbone"]["waypoints"])
    pd.testing.assert_frame_equal(repeated.obs, first.obs)


def test_excluded_markers_have_trends_and_constant_ones_are_flagged(cells):
    cells.X[:, 1] = 3
    cells.X[:, 0] = cells.obs["true_pseudotime"]
    result = run_wishbone(cells, mask_var=cells.var_names[1:])
    assert list(result.var["wishbone_used"]) == [False, False] + [True] * 10
    np.testing.assert_allclose(result.obsm["X_wishbone"], run_wishbone(cells[:, 2:]).obsm["X_wishbone"], atol=1e-4)
    assert sct.get.trends(result, "marker0").query("fate == 'A'")["mean"][::5].is_monotonic_increasing


def test_a_component_of_two_outliers_is_excluded(cells):
    first = run_wishbone(cells)
    spike = np.isin(np.arange(1000), [3, 4])
    cells.obsm["X_diffmap"] = np.c_[np.ones(1000), spike, first.obsm["X_wishbone"]]
    cells.uns["diffmap_evals"] = np.r_[1, 0.9999, first.uns["wishbone"]["eigenvalues"]]
    assert list(run_wishbone(cells).uns["wishbone"]["components"]) == list(range(2, 15))
    with pytest.warns(UserWarning, match="'1' is localized on a few outliers"):
        assert list(run_wishbone(cells, components=[1, 2, 3]).uns["wishbone"]["components"]) == [2, 3]


def test_use_rep_and_components(cells):
    cells.obsm["X_mine"] = cells.X
    cells.X = np.zeros_like(cells.X)
    result = run_wishbone(cells, use_rep="mine", components=[2, 1, 3])
    assert list(result.uns["wishbone"]["components"]) == [1, 2, 3]
    assert compute_accuracy(result) > 0.9


def test_scanpy_map_of_a_disconnected_graph_is_used(cells):
    import scanpy as sc
    from sklearn.neighbors import kneighbors_graph

    both = append_cells(cells, 50 + np.random.default_rng(0).standard_normal((50, cells.n_vars)))
    near = kneighbors_graph(both.X, 15)
    both.obsp["connectivities"] = both.obsp["distances"] = sparse.csr_matrix(near + near.T)
    both.uns["neighbors"] = {"params": {"n_neighbors": 15}}
    sc.tl.diffmap(both)
    both.X = np.zeros_like(both.X)
    with pytest.warns(UserWarning, match="50 of 1,050"):
        result = run_wishbone(both)
    assert result.uns["wishbone"]["params"]["source"] == "X_diffmap"
    assert min(compute_tau(result), compute_accuracy(result[:1000])) > 0.88


@pytest.mark.parametrize("order", [["left", "right"], ["right", "left"], ["left"], ["right"]])
def test_arms_are_named_by_their_cells(cells, order):
    result = run_wishbone(cells, arms={name: {"true_branch": name} for name in order})
    late = result.obs[result.obs["true_pseudotime"] > 0.7]
    assert ((late["wishbone_branch"] == order[0]) == (late["true_branch"] == order[0])).all()
    assert ((late["wishbone_score"] > 0) == (late["true_branch"] == order[0])).all()


def test_stability_is_lowest_at_the_fork_and_is_removed_by_a_refit(cells):
    result = run_wishbone(cells, n_resamples=6, waypoints=60)
    near = (result.obs["wishbone_pseudotime"] - result.uns["wishbone"]["branch_point"]).abs() < 0.1
    agreement = result.obs["wishbone_branch_agreement"]
    assert agreement[near].min() < 1
    assert agreement[~near].mean() > 0.99
    assert 0 < result.obs["wishbone_pseudotime_sd"].median() < 0.03
    assert len(result.uns["wishbone"]["resampled_branch_points"]) == 6
    repeated = run_wishbone(result, waypoints=60)
    assert repeated.obs["wishbone_pseudotime"].equals(result.obs["wishbone_pseudotime"])
    assert "wishbone_branch_agreement" not in repeated.obs


def test_the_plot_marks_the_root_and_the_branch_point(cells):
    result = run_wishbone(cells)
    entry = result.uns["wishbone"]
    ax = sct.pl.wishbone(result, "marker3", show=False)
    x_by_marker = {line.get_marker(): line.get_xdata()[0] for line in ax.lines}
    assert (x_by_marker["*"], x_by_marker["D"]) == (
        result.obs["wishbone_pseudotime"][entry["root"]],
        entry["branch_point"],
    )
    assert len(ax.collections[0].get_offsets()) == 1000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"branch": "yes"}, "`branch`"),
        ({"components": [0, 1]}, "numbers from 1"),
        ({"components": 3}, "must list"),
        ({"components": [5000]}, "at most"),
        ({"waypoints": 2}, "`waypoints`"),
        ({"waypoints": ["nobody"]}, "nobody"),
        ({"n_neighbors": 0}, "`n_neighbors`"),
        ({"mask_var": ["CD0"]}, "CD0"),
        ({"use_rep": "X", "layer": "a"}, "not both"),
        ({"arms": ["left", "right"]}, "must map"),
        ({"arms": {"a": "marker0"}, "branch": False}, "only one of them"),
        ({"arms": {"a": "marker0", "b": "marker0"}}, "does not distinguish the arms"),
        ({"arms": {"a": {"early": True}}}, "does not distinguish the arms"),
        ({"arms": {"a": "true_branch"}}, "must be numeric"),
    ],
)
def test_invalid_arguments_raise_and_store_nothing(cells, options, message):
    with pytest.raises((InputError, NotFoundError), match=message):
        sct.tl.wishbone(cells, ROOT, **options)
    assert not cells.uns


@pytest.mark.parametrize("tool", [sct.tl.wishbone, sct.tl.sts])
def test_raw_intensities_raise_unless_they_are_named(read_shared, tool):
    cells = read_shared("thymus_mass_cytometry")[:1000].copy()
    cells.X = 5 * np.sinh(cells.X)
    with pytest.raises(InputError, match="arcsinh"):
        tool(cells, "cell249")
    assert not {"sts", "wishbone"} & set(cells.uns)
    assert run_wishbone(cells, "cell249", use_rep="X").obs["wishbone_pseudotime"].notna().any()


@pytest.mark.parametrize("tool", [sct.tl.wishbone, sct.tl.sts])
def test_raw_ct_values_raise(read_shared, tool):
    with pytest.raises(InputError, match="Ct"):
        tool(read_shared("guo_embryo_qpcr"), {"stage": "2C"})


def test_two_sets_of_cells_select_their_fork():
    rng = np.random.default_rng(0)
    corners = np.array([[-3, 0, 0], [0, 0, 0], [2, -4, 0], [1, 2, 0], [1.5, 3, 1.5], [1.5, 3, -1.5]])
    edge = rng.integers(5, size=1000)
    fraction = rng.random((1000, 1))
    points = (1 - fraction) * corners[np.array([0, 1, 1, 3, 3])[edge]] + fraction * corners[edge + 1]
    adata = AnnData(points + 0.08 * rng.standard_normal((1000, 3)))
    late = [(edge == index) & (fraction[:, 0] > 0.5) for index in (3, 4)]
    root = str(points[:, 0].argmin())
    assert run_wishbone(adata, root).obs["wishbone_branch"][late[0] | late[1]].nunique() == 1
    branch = run_wishbone(adata, root, arms={"up": late[0], "down": late[1]}).obs["wishbone_branch"]
    assert (set(branch[late[0]]), set(branch[late[1]])) == ({"up"}, {"down"})


@pytest.mark.parametrize("seed", range(3))
def test_thymus_gives_the_papers_figure_2(read_shared, seed):
    adata = read_shared("thymus_mass_cytometry")
    sct.tl.wishbone(adata, "cell249", arms={"helper": "CD4", "cytotoxic": "CD8"}, rng=seed)
    cells = adata.to_df().assign(time=adata.obs["wishbone_pseudotime"], branch=adata.obs["wishbone_branch"])
    assert (cells.query("CD4 > 3 and CD8 < 1.5 and CD3 > 2.5")["branch"] == "helper").mean() > 0.9
    assert (cells.query("CD8 > 2.5 and CD4 < 1.5 and CD3 > 2.5")["branch"] == "cytotoxic").mean() > 0.9
    trend = sct.get.trends(adata, ["CD44", "CD25"]).query("branch == 'trunk' and fate == 'helper'")
    trend = trend.pivot(index="time", columns="feature", values="mean")
    peak = trend.idxmax()
    half_decay_time = (trend < (trend.max() + trend.min()) / 2).idxmax()
    assert peak["CD44"] <= peak["CD25"]
    assert (
        2 * half_decay_time["CD44"]
        < half_decay_time["CD25"]
        < cells.query("CD4 > 3 and CD8 > 3")["time"].quantile(0.01)
    )


def test_paul_counts_split_into_erythroid_and_myeloid(read_shared):
    obs = run_wishbone(read_shared("paul_myeloid"), {"cell_type": "Multipotent progenitors"}).obs
    fraction = pd.crosstab(obs["cell_type"], obs["wishbone_branch"], normalize="index")
    assert (fraction.loc[["Erythrocyte", "Monocytes", "Neutrophils"]].max(axis=1) > 0.95).all()
    arm = fraction.idxmax(axis=1)
    assert arm["Erythrocyte"] != arm["Monocytes"] == arm["Neutrophils"]

"""Input handling and validation of `tl.bgp`."""

import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import sctrees as sct
from sctrees._adata.methods.arms import read_arms
from sctrees._adata.storage.results import store_result
from sctrees._adata.trees.serialization import build_group_tree_slots
from sctrees._base.errors import SctreesError
from sctrees._tree.tree import Tree

needs_gpflow = pytest.mark.needs("gpflow")
run_coarse_bgp = partial(sct.tl.bgp, times=4, inducing=5)
COLUMNS = "pseudotime", "branch"


@pytest.fixture
def adata():
    return sct.datasets.branching_genes(120, (0.1, 0.5, 2))


def read_single_fork(adata, pseudotime="pseudotime", branch="branch", key=None, arms=None, trunk=None):
    (fork,) = read_arms(adata, pseudotime, branch, key, arms, trunk).values()
    return fork


@needs_gpflow
def test_any_names_any_scale_and_cells_without_a_time(adata):
    expected = run_coarse_bgp(adata[10:], *COLUMNS, copy=True)
    adata.obs["t"] = np.r_[[np.nan] * 9, np.inf, 1000 * adata.obs["pseudotime"][10:] - 300]
    adata.obs["fate"] = adata.obs["branch"].map({"trunk": "z/0", "A": "a, $b$", "B": "é"}).astype(str)
    run_coarse_bgp(adata, "t", "fate")
    np.testing.assert_allclose(adata.varm["bgp_posterior"], expected.varm["bgp_posterior"], atol=1e-6)
    for column in ("bgp_time", "bgp_time_low", "bgp_time_high"):
        np.testing.assert_allclose(adata.var[column], 1000 * expected.var[column] - 300)
    assert list(adata.uns["bgp"]["arms"]) == ["a, $b$", "é"]
    assert adata.obs["bgp_arm"].isna().sum() == 10


@needs_gpflow
def test_degenerate_genes_get_a_status():
    adata = sct.datasets.branching_genes(120, [0.3] * 6)
    adata.X = adata.X.astype(float)
    adata.X[:, :2] = 0
    adata.X[7, 1] = 5
    adata.X[:, 2] = np.nan
    adata.X[:, 3] = adata.obs["branch"] == "A"  # no noise at all
    adata.X[:, 5] = 1e6 * adata.X[:, 4] + 1e9
    run_coarse_bgp(adata, *COLUMNS, mask_var=np.arange(6) != 2)
    assert list(adata.var["bgp_status"]) == ["constant", "too few cells", "not selected", "ok", "ok", "ok"]
    assert list(adata.var["bgp_branching"]) == [False] * 3 + [True] * 3
    assert np.isnan(adata.varm["bgp_posterior"][:3]).all()
    np.testing.assert_allclose(adata.varm["bgp_posterior"][4], adata.varm["bgp_posterior"][5], atol=1e-6)


@needs_gpflow
@pytest.mark.parametrize("share_assignments", [False, True])
def test_no_gene_can_be_fitted(adata, share_assignments):
    adata.X[:] = 1
    run_coarse_bgp(adata, *COLUMNS, share_assignments=share_assignments)
    assert set(adata.var["bgp_status"]) == {"constant"}


@needs_gpflow
def test_two_stages_no_trunk_and_explicit_grids(adata):
    adata = adata[adata.obs["branch"] != "trunk"].copy()
    adata.obs["day"] = np.where(adata.obs["pseudotime"] > 0.6, 7, 2)
    adata.X[:, 0] = 3 * ((adata.obs["day"] == 7) & (adata.obs["branch"] == "B")) + adata.X[:, 2]
    sct.tl.bgp(adata, "day", "branch", times=[5, 0, 2], inducing=[2, 7])
    assert list(adata.uns["bgp"]["times"]) == [0, 2, 5]
    assert adata.var["bgp_higher_arm"].iloc[0] == "B"


@pytest.fixture(scope="module")
def two_blocks():
    return run_coarse_bgp(sct.datasets.branching_genes(120, np.linspace(0, 1.2, 140)), *COLUMNS, copy=True)


@needs_gpflow
def test_a_gene_does_not_depend_on_the_others(two_blocks):
    genes = [135, 3, 70]
    subset_result = run_coarse_bgp(two_blocks[:, genes], *COLUMNS, copy=True)
    np.testing.assert_allclose(subset_result.varm["bgp_posterior"], two_blocks.varm["bgp_posterior"][genes], atol=1e-8)
    columns = two_blocks.var.columns.drop(["bgp_arm_pvalue_adj", "bgp_branching", "bgp_higher_arm"])  # from the FDR
    pd.testing.assert_frame_equal(subset_result.var[columns], two_blocks.var[columns].iloc[genes], rtol=1e-6)


@pytest.mark.needs("gpflow", "distributed")
def test_dask_workers_give_the_result_of_threads(two_blocks):
    from distributed import Client, LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "processes": True, "memory_limit": 0}
    loopback_options = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with LocalCluster(**options, **loopback_options) as cluster, Client(cluster) as client:
        remote = run_coarse_bgp(two_blocks, *COLUMNS, client=client, copy=True)
        assert any(client.run(lambda: "sctrees._methods.bgp.fit" in sys.modules).values())
    np.testing.assert_array_equal(remote.varm["bgp_posterior"], two_blocks.varm["bgp_posterior"])
    pd.testing.assert_frame_equal(remote.var, two_blocks.var, check_exact=True)


@needs_gpflow
def test_tensorflow_starts_silently(monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)  # importing the backend in this process sets it
    code = "from sctrees._methods.bgp.backend import tf; tf.function(tf.sin)(1.0)"
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert process.stdout + process.stderr == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"arms": ("A", "C")}, "arm 'C' has no cells"),
        ({"arms": ("A", "A")}, "cells in common"),
        ({"arms": "AB"}, "must be a pair"),
        ({"arms": ("trunk", "A")}, "do not overlap in pseudotime"),
        ({"confidence": 1}, "confidence"),
        ({"fdr": 0}, "`fdr` must be between"),
        ({"likelihood": "poisson"}, "`likelihood` must be"),
        ({"likelihood": "negative_binomial"}, "needs UMI counts"),
        ({"use_raw": True}, "raw is empty"),
        ({"batch_key": "branch"}, "No batch .* has cells on both"),
        ({"times": 1}, "`times` must be a whole number"),
        ({"times": [5, 10]}, "on the scale of the pseudotime"),
        ({"times": 10**9}, "limit is 1,000"),
        ({"inducing": "full"}, "`inducing` must be a whole number"),
        ({"branch": None}, "Name the `pseudotime` and `branch`"),
        ({"branch": "pseudotime"}, "not a trunk and two arms"),
        ({"pseudotime": "branch"}, "must hold numbers"),
        ({"layer": "absent"}, "absent"),
    ],
)
def test_invalid_arguments(adata, options, message):
    with pytest.raises(SctreesError, match=message):
        sct.tl.bgp(adata, **{"pseudotime": "pseudotime", "branch": "branch", **options})
    assert not adata.uns


def test_full_gp_raises_for_many_cells():
    with pytest.raises(ValueError, match="limited to 1,000"):
        sct.tl.bgp(sct.datasets.branching_genes(1001, [0.5]), *COLUMNS, inducing="all")


def test_an_arm_without_times_is_named(adata):
    adata.obs.loc[adata.obs["branch"] == "B", "pseudotime"] = np.nan
    with pytest.raises(ValueError, match="arm 'B' has no cells"):
        sct.tl.bgp(adata, *COLUMNS)


def test_trunk_among_many_labels():
    adata = sct.datasets.branching_genes(6, [2])
    adata.obs["pseudotime"] = [0, 1, 5, 6, 7, 6]
    adata.obs["branch"] = ["stem", None, "a1", "a2", "b", "other"]
    fork = read_single_fork(adata, arms=(["a1", "a2"], "b"))
    assert (fork.names, list(fork.rows), list(fork.label)) == (("a1 + a2", "b"), [0, 1, 2, 3, 4], [0, 0, 1, 1, -1])
    assert list(read_single_fork(adata, arms=("a1", "b"), trunk={"branch": "other"}).rows) == [2, 4, 5]


def test_clades_of_a_tree_of_cells():
    adata = sct.datasets.branching_genes(7, [2])
    newick = "(cell0:1,((cell1:1,cell2:2)x:1,(cell3:1,cell4:2)y:1):1,(cell5:1,cell6:1):9);"
    sct.tl.store_tree(adata, newick, key_added="bonsai")
    fork = read_single_fork(adata, None, None, "bonsai", arms=("x", ["cell3", "cell4"]))
    assert (list(fork.time), list(fork.label)) == ([1, 3, 4, 3, 4], [0, 1, 1, -1, -1])
    with pytest.raises(ValueError, match="pass `arms=` with clades"):
        read_single_fork(adata, None, None, "bonsai")


@needs_gpflow
def test_every_fork_is_fitted():
    adata = sct.datasets.branching_genes(300, [2, 2])
    rng = np.random.default_rng(0)
    tree = Tree.from_newick("((a:0.7,(b:0.4,c:0.4)late:0.3)early:0.3);")
    time = adata.obs["pseudotime"].to_numpy()
    fate = rng.choice(list("abc"), 300)
    branch = np.select([time < 0.3, (time < 0.6) & (fate != "a")], ["early", "late"], fate)
    node = pd.Index(tree.label).get_indexer(branch)
    slots = build_group_tree_slots("sts", tree, node, tree.depth[node] - time)
    store_result(
        adata, "sts", tool="simulation", params={}, uns=slots["uns"], obs={**slots["obs"], "sts_pseudotime": time}
    )
    adata.X += (
        5 * np.c_[(fate == "a") * (time - 0.3).clip(0), ((fate == "b") * 1 - (fate == "c")) * (time - 0.6).clip(0)]
    )

    result = run_coarse_bgp(adata, key="sts", copy=True)
    assert list(result.uns["bgp"]["forks"]) == ["bgp_early", "bgp_late"]
    assert "bgp" not in adata.uns
    assert list(result.var["bgp_early_branching"]) == [True, False]
    assert list(result.var["bgp_late_branching"]) == [False, True]
    assert result.obs["bgp_late_arm"].isna().sum() == (branch == "a").sum()
    with pytest.raises(KeyError, match="bgp_early"):
        sct.pl.bgp_times(result)
    assert read_single_fork(adata, None, None, "sts", arms=("c", "b")).names == ("c", "b")
    assert list(read_arms(adata[branch != "c"], None, None, "sts", None, None)) == ["early"]

    run_coarse_bgp(result, key="sts", arms=("b", "c"), share_assignments=True)
    run_coarse_bgp(result, key="sts", arms=("b", "c"))
    expected = run_coarse_bgp(adata, key="sts", arms=("b", "c"), copy=True)
    for slot in ("obs", "var", "varm", "uns"):
        assert set(getattr(result, slot)) == set(getattr(expected, slot))


@needs_gpflow
@pytest.mark.parametrize("key", ["wishbone", "sts"])
def test_takes_a_trajectory_by_its_key(yardstick, key):
    X, time, _, first = yardstick.bifurcation(400)
    adata = AnnData(np.c_[X, time + np.random.default_rng(0).normal(0, 0.3, 400)], obsm={"X_markers": X})
    getattr(sct.tl, key)(
        adata, adata.obs_names[first], use_rep="X_markers", **({"n_vertices": 4} if key == "sts" else {})
    )
    run_coarse_bgp(adata, key)
    np.testing.assert_array_equal(adata.obs["bgp_pseudotime"], adata.obs[f"{key}_pseudotime"])
    assert adata.var["bgp_branching"].iloc[:-1].mean() > 0.7
    assert not adata.var["bgp_branching"].iloc[-1]


def test_trajectory_without_a_fork_raises(yardstick):
    X, _, _, first = yardstick.bifurcation(400, branched=False)
    adata = AnnData(X)
    sct.tl.wishbone(adata, adata.obs_names[first], branch=False)
    with pytest.raises(ValueError, match="has no fork"):
        sct.tl.bgp(adata, key="wishbone")


@needs_gpflow
def test_arms_that_barely_overlap_give_a_warning(adata):
    time = adata.obs["pseudotime"]
    branch = adata.obs["branch"]
    subset = adata[~(((branch == "A") & (time > 0.65)) | ((branch == "B") & (time < 0.55)))].copy()
    with pytest.warns(UserWarning, match=r"has only \d cells at times that the other reaches"):
        run_coarse_bgp(subset, *COLUMNS)


@needs_gpflow
def test_large_values_that_are_not_counts_need_a_named_likelihood():
    adata = sct.datasets.branching_genes(100, [0.5] * 4, rng=0)
    adata.X = 100 * np.exp(adata.X)
    with pytest.raises(ValueError, match="holds no counts"):
        sct.tl.bgp(adata, *COLUMNS)
    sct.tl.bgp(adata, *COLUMNS, likelihood="gaussian")
    assert adata.var["bgp_time"].notna().all()

"""A second run under one key removes the outputs of the first, and none of the user's data."""

import anndata
import numpy as np
import pandas as pd
import pytest

import sctrees as sct
from sctrees._adata.storage.results import store_result

pytestmark = pytest.mark.filterwarnings("ignore::anndata.ImplicitModificationWarning")


@pytest.fixture
def adata():
    adata = anndata.AnnData(np.ones((3, 2)))
    adata.obs["k_mine"] = 1
    obs = {
        "k_time": np.array([0.5, np.nan, 2]),
        "k_arm": pd.Categorical(["a", None, "b"]),
        "k_node": pd.array([1, None, 2], "Int64"),
    }
    varm = {"k_table": pd.DataFrame({"C1": [0.0, 1.0]}, adata.var_names)}
    store_result(
        adata,
        "k",
        tool="simulation",
        params={},
        obs=obs,
        var={"k_used": [True, False]},
        obsm={"X_k": np.eye(3)},
        varm=varm,
    )
    return adata


def list_keys(adata):
    return {name for slot in (adata.obs, adata.var, adata.obsm, adata.varm, adata.uns) for name in slot}


@pytest.mark.filterwarnings("error:Not part")
def test_stale_outputs_are_removed_also_after_saving(adata, tmp_path):
    adata.uns["k_arm_colors"] = ["red", "blue"]
    adata.write_h5ad(tmp_path / "a.h5ad")
    for target in (adata, anndata.read_h5ad(tmp_path / "a.h5ad")):
        store_result(target, "k", tool="simulation", params={}, obs={"k_time": np.zeros(3)})
        assert list_keys(target) == {"k", "k_mine", "k_time"}


@pytest.mark.parametrize("user_values", [["a", "b", None], ["a", "a", "b"], [[1], [2], [3]]])
def test_a_column_that_the_user_changed_stays(adata, user_values):
    adata.obs["k_arm"] = user_values
    with pytest.warns(UserWarning, match="kept.*: 'k_arm'.$"):
        store_result(adata, "k", tool="simulation", params={})
    assert list_keys(adata) == {"k", "k_mine", "k_arm"}


def test_the_original_of_a_copy_or_view_keeps_everything(adata):
    before = list_keys(adata)
    assert list_keys(store_result(adata, "k", tool="simulation", params={}, copy=True)) == {"k", "k_mine"}
    store_result(view := adata[:], "k", tool="simulation", params={})
    assert (list_keys(view), list_keys(adata)) == ({"k", "k_mine"}, before)


def test_an_input_of_the_new_run_stays(adata):
    store_result(adata, "k", tool="simulation", params={"groupby": "k_arm"})
    assert list_keys(adata) == {"k", "k_mine", "k_arm"}


def test_parts_are_removed_with_their_key_unless_they_were_run_on_their_own(adata):
    parts = {name: {"uns": {}, "var": {f"{name}_time": np.zeros(2)}} for name in ("k_F1", "k_F2")}
    store_result(adata, "k", tool="simulation", params={}, parts=parts)
    assert list_keys(adata) == {"k", "k_mine", "k_F1", "k_F2", "k_F1_time", "k_F2_time"}
    store_result(adata, "k_F2", tool="simulation", params={}, **parts["k_F2"])
    store_result(adata, "k", tool="simulation", params={})
    assert list_keys(adata) == {"k", "k_mine", "k_F2", "k_F2_time"}


def test_amending_a_result_keeps_the_rest_of_it():
    adata = sct.datasets.counts_on_tree(30, 200)
    sct.tl.bonsai(adata)
    before = list_keys(adata)
    sct.tl.support(adata)
    sct.tl.reroot(adata, adata.obs_names[3])
    assert list_keys(adata) == before | {"bonsai_branch"}
    sct.tl.store_tree(adata, adata.uns["truth"]["newick"], key_added="bonsai")
    assert before - list_keys(adata) == {
        "bonsai_used",
        "X_bonsai_factors",
        "bonsai_factors_error",
        "X_bonsai_pca",
        "bonsai_checksums",
        "bonsai_feature_ids",
    }


def test_arcsinh_of_a_layer_keeps_the_cofactors_of_x():
    adata = anndata.AnnData(np.ones((3, 2)), layers={"other": np.ones((3, 2))})
    sct.pp.arcsinh(adata)
    sct.pp.arcsinh(adata, layer="other")
    assert list(adata.var) == ["arcsinh_cofactor", "arcsinh_cofactor_other"]

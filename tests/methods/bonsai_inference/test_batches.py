"""`batch_key` in `tl.bonsai`."""

import numpy as np
import pytest
from anndata import AnnData
from scipy import sparse

import sctrees as sct
from sctrees._adata.methods.bonsai.sources import InputOptions
from sctrees._adata.methods.bonsai.tree_features import compute_tree_features
from sctrees._base.parallel import Workers


def simulate_batches(as_counts):
    """Return three types in four batches. Platform `b` lacks type 2, and each platform and lane shifts every gene."""
    rng = np.random.default_rng(0)
    platform, lane = np.arange(400) % 2, np.arange(400) // 2 % 2
    cell_type = np.where(platform, rng.integers(2, size=400), rng.integers(3, size=400))
    effects = rng.standard_normal((5, 300 if as_counts else 20))
    mean = effects[cell_type] + 0.7 * np.c_[platform, lane] @ effects[3:]
    values = rng.normal(mean, 0.4)
    obs = {"type": cell_type.astype(str), "platform": np.array(["a", "b"])[platform], "lane": lane.astype(str)}
    return AnnData(sparse.csr_array(rng.poisson(np.exp(values))) if as_counts else values, obs)


def compute_best_f1(adata, is_member):
    """Return the best F1 score with which one side of a branch matches the cells `is_member`."""
    tree = sct.get.tree(adata)
    n_members = tree.sum_below(np.r_[is_member, 0][tree.row])
    hits = np.r_[n_members, is_member.sum() - n_members]
    return (2 * hits / (np.r_[tree.n_leaves, adata.n_obs - tree.n_leaves] + is_member.sum())).max()


@pytest.mark.parametrize(("as_counts", "strategy"), [(True, "full"), (True, "backbone"), (False, "full")])
def test_types_form_clades_in_which_the_batches_mix(as_counts, strategy):
    adata = simulate_batches(as_counts)
    sct.tl.bonsai(adata, batch_key=["platform", "lane"], strategy=strategy)
    for name in "012":
        assert compute_best_f1(adata, (adata.obs["type"] == name).to_numpy()) > 0.98
    for column, name in (("platform", "a"), ("lane", "0")):
        assert compute_best_f1(adata, adata.obs.eval(f"type == '0' and {column} == '{name}'").to_numpy()) < 0.8


@pytest.mark.parametrize("as_counts", [True, False])
@pytest.mark.parametrize("model", ["factors", "paper"])
def test_readers_of_the_tree_see_the_same_correction(as_counts, model):
    adata = simulate_batches(as_counts)
    sct.tl.bonsai(adata, batch_key=["platform", "lane"], model=model)
    subset = adata[::-1].copy()
    features = compute_tree_features(subset, "bonsai", InputOptions(), Workers(1))
    mean = features.measurements.compute_moments(Workers(1))[0] * features.unit
    first, second = (mean[subset.obs.eval(f"type == '0' and platform == '{name}'")].mean(axis=0) for name in "ab")
    # Centering moves a type by the difference in composition, about 0.4 per gene; no correction would leave 0.7.
    difference = np.sqrt(np.mean((first - second) ** 2))
    assert 0.3 < difference < 0.55 if model == "paper" else difference < 0.27


def test_clusters_of_an_embedding_follow_the_alignment():
    adata = simulate_batches(as_counts=False)
    adata.obsm["X_pca"] = adata.X
    sct.tl.bonsai(adata, batch_key=["platform", "lane"])
    sct.tl.cut_tree(adata)
    assert len(adata.obs[["type", "bonsai_cluster"]].drop_duplicates()) == 3


def test_support_of_a_corrected_embedding_needs_no_batch_key():
    rng = np.random.default_rng(0)
    cell_type, batch = np.arange(180) % 3, np.arange(180) % 2
    effects = rng.standard_normal((4, 300))
    adata = AnnData(rng.poisson(np.exp(rng.normal(0.4 * effects[cell_type] + np.outer(batch, effects[3]), 0.3))))
    adata.obsm["X_corrected"] = rng.normal(np.eye(3)[cell_type], 0.05)
    sct.tl.bonsai(adata, use_rep="X_corrected")
    sct.tl.support(adata, n_replicates=2)
    tree = sct.get.tree(adata)
    assert tree.support[tree.n_leaves == 60].min() > 0.9
    assert np.mean(tree.support[(tree.n_leaves > 1) & (tree.n_leaves < 50)] >= 0.7) < 0.03


def test_a_combination_with_one_cell_is_named():
    adata = simulate_batches(as_counts=False)
    adata.obs["lane"] = ["rare"] * 2 + ["common"] * 398
    with pytest.raises(ValueError, match="'a, rare'"):
        sct.tl.bonsai(adata, batch_key=["platform", "lane"])


def test_a_treatment_is_aligned_where_one_condition_lacks_the_monocytes(read_shared):
    adata = read_shared("kang_pbmc_samples")[::2]
    is_monocyte = adata.obs["cell_type"].str.contains("Mono")
    adata = adata[~is_monocyte | (adata.obs["condition"] == adata.obs["condition"].cat.categories[1])].copy()
    sct.tl.bonsai(adata, batch_key="condition")
    assert compute_best_f1(adata, adata.obs["cell_type"].str.contains("Mono").to_numpy()) > 0.95
    tree = sct.get.tree(adata)
    leaves = adata.obs.iloc[tree.row[tree.leaves]]
    is_b_cell = (leaves["cell_type"] == "B cells").to_numpy()
    assert is_b_cell[1:][is_b_cell[:-1]].mean() > 0.9
    assert np.mean(np.diff(leaves["condition"].cat.codes[is_b_cell]) != 0) > 0.35  # 0.5 if perfectly mixed

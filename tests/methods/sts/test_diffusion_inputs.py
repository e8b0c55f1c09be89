"""STS and Wishbone on diffusion maps: real forks, data without one, scanpy's keys, and batches."""

import numpy as np
import pytest
import scanpy as sc
from scipy.stats import kendalltau

import sctrees as sct
from sctrees._methods.diffusion.embedding import embed_cells
from sctrees._methods.diffusion.landmarks import DiffusionMap

pytestmark = [pytest.mark.filterwarnings("ignore:The branch"), pytest.mark.filterwarnings("ignore:.*densif")]
TOOLS = ["sts", "wishbone"]


def run_tool(tool, adata, root, **options):
    return getattr(sct.tl, tool)(adata, root, copy=True, n_jobs=1, **options).obs


def compute_components(adata, *, scale):
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000, subset=True)
    if scale:
        sc.pp.scale(adata, max_value=10)
    sc.pp.pca(adata, 50)
    return adata


def test_the_embedding_recovers_the_signal_and_the_noise():
    rng = np.random.default_rng(0)
    components = rng.standard_normal((5000, 3))
    expression = components * [0.5, 4, 2] + 0.3 * rng.standard_normal((5000, 3)) + 100
    diffusion = DiffusionMap(np.arange(5000), components, np.array([1, 1, 0.5]), expression=expression)
    embedding = embed_cells(diffusion, np.arange(3))
    np.testing.assert_allclose(embedding.points.std(axis=0), [4, 1, 0.5], rtol=0.05)
    assert embedding.noise == pytest.approx(0.3, rel=0.05)


@pytest.mark.parametrize("scale", [False, True])
def test_alpha_and_beta_cells_diverge(read_shared, scale):
    adata = compute_components(read_shared("pancreas_endocrinogenesis"), scale=scale)
    for tool in TOOLS:
        obs = run_tool(tool, adata, {"cell_type": "Ductal"})
        branch = obs.groupby("cell_type", observed=True)[f"{tool}_branch"].agg(lambda names: names.mode()[0])
        assert branch[["Ngn3 high EP", "Alpha", "Beta"]].nunique() == 3
        if tool == "sts":
            table = sct.get.branches(sct.tl.sts(adata, {"cell_type": "Ductal"}, copy=True))
            assert table.loc[branch[["Alpha", "Beta"]], "is_tip"].all()


def test_the_beta_lineage_alone_has_no_fork(read_shared):
    adata = read_shared("pancreas_endocrinogenesis")
    adata = compute_components(adata[~adata.obs["cell_type"].isin(["Alpha", "Delta", "Epsilon"])].copy(), scale=False)
    for tool in TOOLS:
        assert run_tool(tool, adata, {"cell_type": "Ductal"})[f"{tool}_branch"].nunique() == 1


def test_a_sparse_tail_beside_the_erythroid_lineage_is_no_fork(read_shared):
    adata = read_shared("paul_myeloid")
    adata = adata[adata.obs["cell_type"].isin(["Multipotent progenitors", "Erythrocyte"])].copy()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    sc.pp.pca(adata, 50)
    for seed in range(3):
        assert run_tool("sts", adata, {"cell_type": "Multipotent progenitors"}, rng=seed)["sts_branch"].nunique() == 1


def test_few_scaled_cells_of_one_lineage_have_no_fork(read_shared):
    adata = read_shared("pancreas_endocrinogenesis")
    adata = adata[~adata.obs["cell_type"].isin(["Alpha", "Delta", "Epsilon"])]
    adata = compute_components(adata[np.random.default_rng(50).choice(adata.n_obs, 185, False)].copy(), scale=True)
    assert run_tool("wishbone", adata, {"cell_type": "Ductal"})["wishbone_branch"].nunique() == 1


@pytest.mark.parametrize("tool", TOOLS)
def test_the_population_behind_a_root_cell_is_no_fate(tool):
    adata = sct.datasets.bifurcation(600, branched=False, noise=0.05)
    time = adata.obs["true_pseudotime"]
    obs = run_tool(tool, adata, (time - time.quantile(0.13)).abs().idxmin())
    assert obs[f"{tool}_branch"].nunique() == 1
    assert kendalltau(time, obs[f"{tool}_pseudotime"])[0] > 0.9


@pytest.mark.parametrize("use_rep", [None, "diffmap"])
@pytest.mark.parametrize("tool", TOOLS)
def test_scanpys_preview_keys_give_the_same_result(tool, use_rep):
    original = sct.datasets.bifurcation(300)
    preview = original.copy()
    sc.pp.pca(original, 5)
    preview.obsm["pca"] = original.obsm["X_pca"]
    for has_diffmap in [True] if use_rep else [False, True]:
        if has_diffmap:
            sc.pp.neighbors(original, method="gauss", transformer="sklearn")
            sc.tl.diffmap(original)
            preview.obsm["diffmap"] = original.obsm["X_diffmap"]
            preview.uns["diffmap"] = {"evals": original.uns["diffmap_evals"]}
        expected, actual = (run_tool(tool, adata, {"early": True}, use_rep=use_rep) for adata in (original, preview))
        np.testing.assert_array_equal(actual[f"{tool}_pseudotime"], expected[f"{tool}_pseudotime"])


@pytest.mark.parametrize(("tool", "use_rep"), [("sts", None), ("sts", "X"), ("wishbone", None)])
def test_batches_are_aligned(tool, use_rep):
    adata = sct.datasets.bifurcation(800)
    adata.obs["batch"] = np.tile(["a", "b"], 400)
    adata.X[1::2] += np.random.default_rng(1).normal(0, 0.6, adata.n_vars).astype(np.float32)
    obs = run_tool(tool, adata, {"early": True}, batch_key="batch", use_rep=use_rep)
    assert obs[f"{tool}_branch"].nunique() == 3
    assert kendalltau(obs["true_pseudotime"], obs[f"{tool}_pseudotime"])[0] > 0.85
    assert obs.groupby(f"{tool}_branch", observed=True)["batch"].value_counts(normalize=True).max() < 0.6

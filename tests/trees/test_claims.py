"""Check the claims of docs/trees.md about inferred trees."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from sklearn.metrics import normalized_mutual_info_score as nmi
from sklearn.neighbors import kneighbors_graph

import sctrees as sct


def test_three_clusters_match_the_genotyped_cell_lines(read_shared):
    adata = read_shared("mixology_3_lines")
    sct.tl.bonsai(adata, batch_key="batch")
    sct.tl.cut_tree(adata, 3)
    singlets = adata.obs[~adata.obs["doublet"].astype(bool)]
    assert nmi(singlets["cell_line"], singlets["bonsai_cluster"]) >= 0.95


@pytest.mark.needs("igraph")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["pbmc3k", "baron_pancreas"])
def test_nmi_cut_scores_at_least_leiden_at_every_resolution(read_shared, name):
    adata = read_shared(name)
    sct.tl.bonsai(adata)
    sct.tl.cut_tree(adata, match="cell_type")
    sc.pp.normalize_total(adata, target_sum=1e4)
    sc.pp.log1p(adata)
    sc.pp.highly_variable_genes(adata, n_top_genes=2000, subset=True)
    sc.pp.scale(adata, max_value=10)
    sc.pp.pca(adata, 50, svd_solver="randomized")
    graph = kneighbors_graph(adata.obsm["X_pca"], 14)
    for resolution in (0.05, 0.1, 0.2, 0.4, 0.7, 1.0):
        sc.tl.leiden(adata, resolution, adjacency=graph + graph.T, flavor="igraph", n_iterations=2)
        assert adata.uns["bonsai_cluster"]["nmi"] >= nmi(adata.obs["cell_type"], adata.obs["leiden"])


def test_pseudotime_correlates_with_the_stage_of_cells_at_internal_nodes():
    rng = np.random.default_rng(0)
    nodes = np.arange(127)
    state = rng.standard_normal((127, 500))
    for node in nodes[1:]:
        state[node] += state[(node - 1) // 2]
    adata = anndata.AnnData(state + rng.normal(0, 0.5, state.shape), pd.DataFrame(index=nodes.astype(str)))
    adata.layers["error"] = np.full(state.shape, 0.5)
    sct.tl.bonsai(adata, error_layer="error")
    sct.tl.reroot(adata, "0")
    assert np.corrcoef(np.log2(nodes + 1).astype(int), adata.obs["bonsai_pseudotime"])[0, 1] > 0.97

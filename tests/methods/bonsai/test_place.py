"""`tl.place` after the reference or the query has been subset, normalized or otherwise modified."""

from functools import partial

import numpy as np
import pytest
import scanpy as sc
from anndata import AnnData

import sctrees as sct
from sctrees._adata.methods.bonsai.features import compute_features
from sctrees._adata.methods.bonsai.inputs import read_input
from sctrees._adata.methods.bonsai.sources import InputOptions, select_source
from sctrees._base.errors import InputError, NotFoundError
from sctrees._base.parallel import Workers


@pytest.fixture
def query_and_reference(counts):
    return counts[150:].copy(), counts[:150].copy()


@pytest.fixture(scope="module")
def pbmc_query_and_reference(read_shared):
    adata = read_shared("pbmc3k")
    return adata[1::12].copy(), sct.tl.bonsai(adata[::6], copy=True)


def place_query(query, reference, **options):
    return sct.tl.place(query, reference, "clade", copy=True, **options).obs


def compute_accuracy(obs):
    return np.mean(obs["placed_clade"].astype(str) == obs["clade"].astype(str))


def select_largest_clade(adata):
    return adata[adata.obs["clade"] == adata.obs["clade"].mode()[0]].copy()


@pytest.mark.filterwarnings("ignore:The query lacks")
@pytest.mark.parametrize("subsetted", ["reference", "query"])
def test_library_sizes_are_computed_over_the_shared_genes(counts, subsetted):
    by_total = np.argsort(np.ravel(counts.X.sum(axis=0)))
    subset = counts[:, np.sort(by_total[:-100])].copy()  # without the 100 most expressed genes
    query, reference = (counts, subset) if subsetted == "reference" else (subset, counts)
    sct.tl.bonsai(reference)
    obs = place_query(query, reference)
    assert (obs["placed_node"] == reference.obs["bonsai_node"]).mean() > 0.97
    assert obs["placed_distance"].median() < 0.01


def test_a_subset_reference_keeps_the_units_of_its_tree(pbmc_query_and_reference):
    _, reference = pbmc_query_and_reference
    query, subset = (adata[adata.obs["cell_type"].str.endswith(" T")] for adata in pbmc_query_and_reference)
    on_all, on_subset = (sct.tl.place(query, cells, copy=True).obs for cells in (reference, subset))
    assert on_subset["placed_distance"].median() < 1.6 * on_all["placed_distance"].median()
    assert on_subset["placed_confidence"].mean() < 1.1 * on_all["placed_confidence"].mean()


@pytest.mark.filterwarnings("ignore:The query lacks")
def test_a_stale_branch_length_does_not_bias_placement(pbmc_query_and_reference):
    query, reference = pbmc_query_and_reference
    gene_subset = query[:, np.random.default_rng(0).random(query.n_vars) > 0.3]
    on_all, on_subset = (sct.tl.place(cells, reference, copy=True).obs for cells in (query, gene_subset))
    assert on_subset["placed_node"].nunique() > 0.9 * on_all["placed_node"].nunique()
    assert on_subset["placed_confidence"].mean() < 1.1 * on_all["placed_confidence"].mean()


@pytest.mark.filterwarnings("ignore:The reference was centred")
@pytest.mark.parametrize("scenario", ["sanity layer", "counts dropped", "batches", "batches of points"])
def test_a_query_of_one_clade_is_not_centered(query_and_reference, scenario):
    query, reference = query_and_reference
    reference.obs["batch"] = ["a", "b"] * 75
    if scenario.startswith("batches"):
        sct.tl.bonsai(reference, batch_key="batch", layer="true_log_fold_change" if "points" in scenario else None)
    else:
        sct.pp.sanity(reference)
        sct.tl.bonsai(reference, layer="sanity" if scenario == "sanity layer" else None)
    if scenario == "counts dropped":
        reference.X = np.full(reference.shape, -0.5)
    query = select_largest_clade(query)
    together = place_query(query, reference)
    alone = place_query(query[:1], reference)
    assert compute_accuracy(together) > 0.9
    assert alone["placed_node"].iloc[0] == together["placed_node"].iloc[0]
    assert alone["placed_distance"].iloc[0] == pytest.approx(together["placed_distance"].iloc[0], rel=0.02)


def test_a_later_pca_does_not_change_the_input(query_and_reference):
    query, reference = query_and_reference
    for adata in query_and_reference:
        adata.X = adata.layers["true_log_fold_change"]
    sct.tl.bonsai(reference)
    expected = place_query(query, reference)
    sc.pp.pca(reference, 5)
    assert place_query(query, reference).equals(expected)


def test_a_reference_without_its_counts_is_rejected(query_and_reference):
    query, reference = query_and_reference
    sct.tl.bonsai(reference)
    reference.X = reference.layers["true_log_fold_change"]
    with pytest.raises(InputError, match="no longer holds"):
        place_query(query, reference)


@pytest.mark.parametrize(("query_stage", "reference_stage"), [(0, 3), (1, 3), (2, 3), (0, 2), (1, 2), (3, 2)])
def test_a_query_on_another_scale_is_rejected(counts, query_stage, reference_stage):
    stages = [counts[:, :500].copy()]
    stages[0].X = stages[0].X.toarray().astype(np.float32)
    for step in (partial(sc.pp.normalize_total, target_sum=1e4), sc.pp.log1p, sc.pp.scale):
        stages.append(stages[-1].copy())
        step(stages[-1])
    reference = sct.tl.bonsai(stages[reference_stage][:150], use_rep="X", copy=True)
    with pytest.raises(InputError, match="Process the query as the reference was"):
        place_query(stages[query_stage][150:], reference)
    assert compute_accuracy(place_query(stages[reference_stage][150:], reference)) > 0.8


def test_a_query_with_its_own_pca_is_rejected(query_and_reference):
    query, reference = query_and_reference
    for adata in query_and_reference:
        adata.X = adata.layers["true_log_fold_change"]
        sc.pp.pca(adata, 10)
    sct.tl.bonsai(reference)
    with pytest.raises(InputError, match="PCA of its own"):
        place_query(query, reference)
    del query.uns["pca"], query.obsm["X_pca"]
    with pytest.raises(NotFoundError, match="Project the query"):
        place_query(query, reference)
    query.obsm["X_pca"] = (query.X - reference.X.mean(axis=0)) @ reference.varm["PCs"]
    assert compute_accuracy(place_query(query, reference)) > 0.9


def test_empty_queries_and_labels_that_collide_with_result_columns(query_and_reference):
    query, reference = query_and_reference
    sct.tl.bonsai(reference)
    for name in ("distance", "node", "clade_probability"):
        reference.obs[name] = reference.obs["clade"]
        with pytest.raises(InputError, match=f"placed_{name}"):
            sct.tl.place(query, reference, ["clade", name])
    values = query.X.toarray()
    values[::2] = 0
    query.X = values
    with pytest.warns(UserWarning, match="25 of 50 cells"):
        assert place_query(query, reference)["placed_clade"].isna().tolist() == [True, False] * 25
    query.X = 0 * values
    with pytest.raises(InputError, match="usable cells"):
        place_query(query, reference)


@pytest.fixture(scope="module")
def treated_query_and_reference():
    """Return treated cells of five types, and a tree of two control samples that lack `type 2`."""
    adata = sct.datasets.treated_samples(700, 300, 2)
    is_treated = adata.obs["condition"] == "treated"
    reference = adata[~is_treated & (adata.obs["cell_type"] != "type 2")]
    return adata[is_treated].copy(), sct.tl.bonsai(reference, batch_key="sample", copy=True)


@pytest.mark.parametrize("batch_key", [None, ["donor", "condition"]])
def test_only_a_type_that_the_reference_lacks_is_unknown(treated_query_and_reference, batch_key):
    obs = sct.tl.place(*treated_query_and_reference, "cell_type", batch_key=batch_key, copy=True).obs
    is_new = obs["cell_type"] == "type 2"
    assert (obs["placed_cell_type"][is_new] == "unknown").mean() > 0.9
    assert obs["placed_cell_type_probability"].isna().equals(obs["placed_unknown"])
    assert (obs["placed_cell_type"].astype(str) == obs["cell_type"].astype(str))[~is_new].mean() > 0.95


def test_aligning_a_query_shortens_its_distance(treated_query_and_reference):
    raw, aligned = (
        sct.tl.place(*treated_query_and_reference, batch_key=key, max_novelty=None, copy=True).obs
        for key in (None, "sample")
    )
    assert "placed_unknown" not in raw
    assert aligned["placed_distance"].median() <= raw["placed_distance"].median()


def test_a_query_of_one_new_type_is_not_taken_for_a_batch(treated_query_and_reference):
    query, reference = treated_query_and_reference
    assert sct.tl.place(query[query.obs["cell_type"] == "type 2"], reference, copy=True).obs["placed_unknown"].all()


def test_genes_that_the_reference_lacks_counts_of_mark_a_new_type(treated_query_and_reference):
    reference = treated_query_and_reference[1]
    values = reference.X.toarray()
    values[:, :20] = 0
    reference = sct.tl.bonsai(AnnData(values[::2]), copy=True)
    values[1:60:2, :20] = np.random.default_rng(0).poisson(8, (30, 20))
    is_unknown = sct.tl.place(AnnData(values[1::2]), reference, copy=True).obs["placed_unknown"]
    assert is_unknown[:30].mean() > 0.9
    assert is_unknown[30:].mean() < 0.1  # the new cells resemble these in every other gene


def test_a_region_without_cells_has_no_moments(counts):
    features = compute_features(
        read_input(counts, select_source(counts, InputOptions(), Workers(1)), None), 1, Workers(1)
    )
    assert features.measurements.take_cells(np.arange(0)).compute_moments(Workers(1)).shape == (
        2,
        0,
        len(features.names),
    )

"""`tl.bnpc` on simulations with a known answer, on edge cases and on real data."""

import logging

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse
from sklearn.metrics import adjusted_rand_score, v_measure_score

import sctrees as sct
from sctrees._base.errors import ConvergenceWarning


def run_bnpc(adata, **options):
    sct.tl.bnpc(adata, **options)
    return adata


def get_clone_codes(adata):
    return adata.obs["bnpc_clone"].cat.codes.to_numpy()


def simulate_small(**options):
    return sct.datasets.clones(80, 30, 3, **options)


def test_accuracy_and_calibration_at_the_papers_size(yardstick):
    calls, label, genotype, _ = yardstick.clones(1250, 350, 50, seed=1)
    adata = run_bnpc(AnnData(calls))
    assert adata.uns["bnpc"]["converged"]
    assert v_measure_score(label, get_clone_codes(adata)) >= 0.95
    assert (adata.varm["bnpc_genotypes"].to_numpy().T[get_clone_codes(adata)] == genotype[label]).mean() >= 0.998
    assert adata.uns["bnpc"]["false_negative"] == pytest.approx(0.3, abs=0.02)
    assert adata.obs["bnpc_doublet"].sum() <= 2
    assert len(adata.uns["bnpc"]["clones"]) == pytest.approx(50, abs=2)
    assert adata.uns["bnpc"]["conflicts"].empty


def test_probabilities_are_calibrated():
    adata = run_bnpc(sct.datasets.clones(1500, 20, 6, false_negative=0.3, missing=0.3), n_steps=90, threshold=2)
    inferred = adata.varm["bnpc_genotypes"].to_numpy().T
    truth = adata.varm["true_genotypes"].to_numpy().T
    is_correct = (inferred[get_clone_codes(adata)] == truth[adata.obs["true_clone"].cat.codes]).all(axis=1)
    probability = adata.obs["bnpc_probability"].to_numpy()
    for cells in (probability < 0.8, probability >= 0.8):
        assert cells.sum() > 100
        assert is_correct[cells].mean() == pytest.approx(probability[cells].mean(), abs=0.06)
    total = adata.obsm["bnpc_membership"].sum(axis=1) + adata.obs["bnpc_doublet_probability"]
    np.testing.assert_allclose(total, 1, atol=1e-4)


def test_genotype_entry_without_calls_is_uncertain_in_a_mixture():
    adata = simulate_small()
    truth = adata.varm["true_genotypes"]
    is_uncalled = (adata.obs["true_clone"] == "C3").to_numpy()
    mutation = np.flatnonzero((truth["C1"] == 0) & (truth["C2"] == 1))[0]
    adata.X[is_uncalled, mutation] = np.nan
    is_uncertain = (run_bnpc(adata, prior="prevalence").varm["bnpc_genotype_probability"] - 0.5).abs().to_numpy() < 0.4
    assert np.argwhere(is_uncertain).tolist() == [[mutation, get_clone_codes(adata)[is_uncalled][0]]]


def test_very_unequal_clones():
    adata = run_bnpc(sct.datasets.clones(800, 120, 8, unevenness=2, n_samples=1), n_steps=90)
    sizes = adata.obs["true_clone"].value_counts()
    assert sizes.max() > 50 * sizes.min()
    assert v_measure_score(adata.obs["true_clone"], get_clone_codes(adata)) > 0.97


def test_doublets_are_flagged_with_their_clones_and_form_no_clone():
    adata = run_bnpc(sct.datasets.clones(800, 100, 8, doublets=0.08), n_steps=90, threshold=2)
    obs = adata.obs
    truth = adata.varm["true_genotypes"]
    inferred = adata.varm["bnpc_genotypes"]
    first, second = (truth[obs[name].fillna(obs["true_clone"])].to_numpy().T for name in ("true_clone", "true_partner"))
    detectable = (first > second).any(axis=1) & (second > first).any(axis=1)
    flagged = obs["bnpc_doublet"].to_numpy()
    assert sorted(map(tuple, inferred.to_numpy().T)) == sorted(map(tuple, truth.to_numpy().T))
    assert flagged[detectable].mean() > 0.9
    assert flagged[~detectable].sum() <= 2
    assert obs["bnpc_clone"][flagged].isna().all()
    union = np.array([inferred[pair.split("+")].max(axis=1) for pair in obs["bnpc_doublet_of"][flagged]])
    assert (union == np.maximum(first, second)[flagged]).all(axis=1).mean() > 0.9
    assert adata.uns["bnpc"]["doublet_rate"] == pytest.approx(0.08, abs=0.03)
    assert adata.uns["bnpc"]["doublets"]["n_cells"].sum() == flagged.sum()


@pytest.mark.parametrize(("n_union", "doublets", "n_flagged"), [(8, True, 8), (8, False, 0), (120, True, 0)])
def test_a_union_of_two_clones_is_doublets_unless_it_has_too_many_cells(n_union, doublets, n_flagged):
    genotype = np.repeat([[1, 0], [0, 1], [1, 1]], 10, axis=1).repeat([60, 50, n_union], axis=0)
    adata = run_bnpc(
        AnnData(genotype * (np.random.default_rng(0).random(genotype.shape) < 0.9) * 1.0),
        doublets=doublets,
        n_steps=60,
        threshold=np.inf,
        prior="tree" if doublets else "prevalence",  # a tree takes 8 cells as errors rather than pay for 10 losses
    )
    assert adata.obs["bnpc_doublet"].sum() == n_flagged
    assert (adata.uns["bnpc"]["clones"]["union_of"] != "").sum() == (n_flagged == 0)
    assert adata.uns["bnpc"]["conflicts"]["mutation"].nunique() == (0 if n_flagged else 10)


def test_codes_two_and_three(caplog):
    adata = simulate_small()
    coded = simulate_small()
    coded.X = np.nan_to_num(coded.X * (1 + np.arange(30) % 2), nan=3).astype(np.int8)
    with caplog.at_level(logging.INFO, "sctrees"):
        run_bnpc(coded, prior="prevalence")
    assert f"2 is present ({(coded.X == 2).sum()} calls), 3 or NaN is missing ({(coded.X == 3).sum()}" in caplog.text
    pd.testing.assert_frame_equal(coded.obs, run_bnpc(adata, prior="prevalence").obs)


@pytest.mark.parametrize("value", [4, -1, 0.5, 256])
def test_other_values_are_an_error(value):
    adata = simulate_small()
    adata.X[7, 2] = value
    adata.X = sparse.csr_matrix(adata.X)
    with pytest.raises(ValueError, match=f"holds {value} for cell 'cell7' and mutation 'mutation2'"):
        sct.tl.bnpc(adata)


@pytest.mark.parametrize(("n_cells", "n_mutations", "n_clones"), [(30, 300, 1), (200, 100, 1), (200, 80, 4)])
def test_half_missing_gives_no_spurious_clones(n_cells, n_mutations, n_clones):
    adata = sct.datasets.clones(n_cells, n_mutations, n_clones, false_negative=0.3, missing=0.5)
    adata.X[:3] = np.nan
    with pytest.warns(UserWarning, match="3 of .* cells have no usable calls"):
        run_bnpc(adata, n_steps=150, threshold=2)
    assert len(adata.uns["bnpc"]["clones"]) == n_clones
    assert np.flatnonzero(adata.obs["bnpc_clone"].isna()).tolist() == [0, 1, 2]
    assert adata.obs["bnpc_probability"].iloc[:3].isna().all()


@pytest.mark.filterwarnings("ignore:.*did not converge")
def test_many_small_clones_are_not_fitted_as_dropouts():
    rng = np.random.default_rng(0)
    label = np.arange(100).repeat(4)
    calls = (rng.random((100, 200)) < 0.4)[label] & (rng.random((400, 200)) < 0.85)
    assert (
        adjusted_rand_score(label, get_clone_codes(run_bnpc(AnnData(calls * 1.0), n_steps=30, prior="prevalence"))) == 1
    )


@pytest.mark.parametrize("calls", [[1, 1, 0], [0, 0, 0]])
def test_identical_cells_are_one_clone(calls):
    adata = run_bnpc(AnnData(np.tile(calls, (20, 1)).astype(float)))
    assert adata.varm["bnpc_genotypes"].to_dict("list") == {"C1": calls}
    assert len(sct.get.tree(adata, "bnpc").leaves) == 20
    assert sct.pl.genotypes(adata, show=False).child_axes


def test_constant_and_masked_mutations_are_flagged_and_change_nothing():
    adata = simulate_small()
    wider = AnnData(np.c_[np.tile([0, 1, np.nan], (80, 1)), np.arange(80) % 2, adata.X])
    run_bnpc(wider, mask_var=np.arange(34) != 3)
    np.testing.assert_array_equal(get_clone_codes(wider), get_clone_codes(run_bnpc(adata)))
    assert not wider.var["bnpc_used"].iloc[:4].any()
    np.testing.assert_array_equal(wider.varm["bnpc_genotypes"]["C2"].iloc[:4], [0, 1, np.nan, np.nan])


@pytest.mark.parametrize("prior", ["tree", "prevalence", "paper"])
def test_one_rate_fixed_and_the_other_learned(prior):
    adata = sct.datasets.clones(200, 30, 3, false_negative=0.35, false_positive=0.03)
    result = run_bnpc(adata, prior=prior, false_positive=0.03, n_steps=90, threshold=2).uns["bnpc"]
    assert np.unique(result["trace"]["false_positive"]).tolist() == pytest.approx([0.03])
    assert result["false_negative"] == pytest.approx(0.35, abs=0.05)
    result = run_bnpc(adata, prior=prior, false_negative=0.35, concentration=2, n_steps=90, threshold=2).uns["bnpc"]
    assert (result["false_negative"], result["concentration"]) == pytest.approx((0.35, 2))
    # Under the paper's prior, a theta just above 0 explains some of the false positives.
    assert (0.005 if prior == "paper" else 0.02) < result["false_positive"] < 0.04


@pytest.mark.parametrize(
    ("options", "n_steps", "reason"),
    [
        ({"n_steps": 1}, 1, "too few"),
        ({"max_time": 1e-9}, 30, "too few"),
        ({"n_steps": 61, "threshold": 1 + 1e-9}, 61, "Gelman"),
    ],
)
def test_stopping_early_warns(options, n_steps, reason):
    with pytest.warns(ConvergenceWarning, match=f"did not converge in {n_steps} steps: {reason}"):
        result = run_bnpc(simulate_small(), n_chains=3, **options).uns["bnpc"]
    assert not result["converged"]
    assert result["trace"]["log_likelihood"].shape == (3, n_steps)


@pytest.mark.parametrize(
    "options",
    [
        {"prior": "flat"},
        {"estimator": "mean"},
        {"false_negative": 30},
        {"false_negative": 0.6, "false_positive": 0.5},
        {"concentration": 0},
        {"n_chains": 0},
        {"n_steps": 2.5},
        {"max_time": -1},
        {"threshold": 0.05},
    ],
)
def test_invalid_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        sct.tl.bnpc(simulate_small(), **options)


@pytest.mark.needs("distributed")
def test_dask_processes_give_the_result_of_threads():
    from distributed import Client, LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "processes": True, "host": "127.0.0.1"}
    on_threads = run_bnpc(simulate_small(doublets=0.1), n_steps=90)
    with LocalCluster(**options, dashboard_address=None) as cluster, Client(cluster) as client:
        on_dask = run_bnpc(simulate_small(doublets=0.1), n_steps=90, client=client)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 12
    pd.testing.assert_frame_equal(on_dask.obs, on_threads.obs, check_exact=True)
    np.testing.assert_equal(on_dask.uns["bnpc"]["trace"], on_threads.uns["bnpc"]["trace"])


def test_gawad_patient_1_has_two_lineages_and_a_published_clone_that_is_their_union(read_shared):
    obs = run_bnpc(read_shared("gawad_all_p1"), n_steps=200, threshold=2).obs
    published = obs["published_clone"].astype(int)
    assert (published[obs["bnpc_doublet"]] == 1).mean() > 0.9
    assert obs["bnpc_doublet"][published == 1].mean() > 2 / 3
    assert set(obs["bnpc_clone"][published == 2]).isdisjoint(obs["bnpc_clone"][published > 2])


@pytest.mark.parametrize("patient", [2, 4])
def test_gawad_clones_agree_with_the_published_ones(read_shared, patient):
    adata = run_bnpc(read_shared(f"gawad_all_p{patient}"))
    assert adjusted_rand_score(adata.obs["published_clone"], get_clone_codes(adata)) > 0.7


def test_gawad_patient_6_keeps_its_small_clone_apart(read_shared):
    adata = run_bnpc(read_shared("gawad_all_p6"))
    table = pd.crosstab(adata.obs["bnpc_clone"], adata.obs["published_clone"])
    assert ((table > 0).sum(axis=1) == 1).all()


@pytest.mark.filterwarnings("ignore:.*(no usable calls|did not converge)")
def test_mcpherson_has_normal_cells_at_the_root_and_clones_of_one_site(read_shared):
    adata = run_bnpc(read_shared("mcpherson_hgsoc_p9"), n_steps=90)
    normal = adata.obs["bnpc_clone"][adata.obs["bnpc_node"].eq(0).fillna(value=False)]
    assert len(normal) > 30
    np.testing.assert_array_equal(
        adata.varm["bnpc_genotypes"][normal.iloc[0]], adata.var["category"] == "normal_marker"
    )
    assert adata.uns["bnpc"]["clones"]["n_cells"].min() >= 3
    sites = pd.crosstab(adata.obs["bnpc_clone"], adata.obs["site"]).drop(normal.iloc[0])
    sites = sites[sites.sum(axis=1) >= 10]
    assert sites["left_ovary_site_1"].max() >= 0.95 * sites["left_ovary_site_1"].sum()
    assert (sites.filter(like="left").sum(axis=1) <= 0.05 * sites.sum(axis=1)).any()
    # The two clones of the left ovary differ by a loss; one cell of site 1 has the lost mutation.
    changes = adata.uns["bnpc"]["mutations"]
    (loss,) = changes[changes["mutation"].str.startswith("PTPRZ1") & (changes["change"] == "lost")].itertuples()
    assert loss.node == sites["left_ovary_site_1"].idxmax()
    assert sites.loc[loss.parent, "left_ovary_site_2"] >= sites.loc[loss.parent].sum() - 1 >= 20


@pytest.mark.filterwarnings("ignore:.*(no usable calls|did not converge)")
def test_morita_agrees_with_compass_apart_from_copy_number(read_shared):
    adata = run_bnpc(read_shared("morita_aml59_tapestri"), n_steps=120)
    profile = adata.obs["compass_node"].astype(int).replace({4: 2, 5: 1})  # these differ only in copy number
    table = pd.crosstab(adata.obs["bnpc_clone"], profile)
    assert table.max(axis=1).sum() > 0.95 * adata.n_obs
    assert adata.obs["bnpc_doublet"].sum() <= adata.obs["compass_doublet"].sum() + 5

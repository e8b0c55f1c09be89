"""`tl.differential_abundance` on known trees and known changes."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import sctrees as sct
from sctrees._adata.storage.results import store_result
from sctrees._adata.trees.serialization import build_group_tree_slots
from sctrees._methods.differential.populations import list_populations
from sctrees.errors import InputError

TREE = sct.Tree.from_newick("(((a:1,b:1)ab:1,c:1)abc:1,((d:1,e:1)de:1,f:1)def:1)root;")
NAMES = list(TREE.label)


def simulate_study(fold_changes, *, n_samples=10, donor_sd=0.0, seed=0):
    """Return 300 cells per sample at the nodes of `TREE`. The odd samples are treated, and pairs share a donor."""
    rng = np.random.default_rng(seed)
    donor, is_treated = np.divmod(np.arange(n_samples), 2)
    log_abundance = (
        rng.normal(0, 0.2, (n_samples, len(NAMES))) + rng.normal(0, donor_sd, (n_samples, len(NAMES)))[donor]
    )
    log_abundance += np.outer(is_treated, np.log([fold_changes.get(name, 1) for name in NAMES]))
    sample = np.repeat(np.arange(n_samples), 300)
    node = rng.gumbel(log_abundance[sample]).argmax(axis=1)
    obs = {
        "sample": sample,
        "donor": donor[sample].astype(str),
        "condition": np.array(["control", "treated"])[is_treated[sample]],
        "name": TREE.label[node],
    }
    adata = AnnData(obs=pd.DataFrame(obs, np.arange(len(sample)).astype(str)))
    store_result(adata, "clones", tool="store_tree", params={}, **build_group_tree_slots("clones", TREE, node))
    return adata


def find_changes(adata, **options):
    """Return the log2 fold change of each flagged node."""
    sct.tl.differential_abundance(adata, "sample", "condition", key="clones", **options)
    flagged = adata.obs[adata.obs["abundance_significant"]]
    return flagged.groupby("name")["abundance_log_fold_change"].mean().to_dict()


@pytest.mark.parametrize(
    "fold_changes", [{"c": 4}, {"a": 0.25, "b": 0.25, "ab": 0.25}, {"abc": 4}, {"d": 4, "a": 0.25}, {"f": 12}]
)
def test_a_change_is_reported_at_its_scale_and_no_other_node_shrinks(fold_changes):
    adata = simulate_study(fold_changes)
    assert find_changes(adata) == pytest.approx({name: np.log2(fold) for name, fold in fold_changes.items()}, abs=0.5)
    assert len(sct.get.differential_abundance(adata)) == len(set(fold_changes.values()))


def test_the_table_names_the_nodes_and_contrast_sets_the_sign():
    adata = simulate_study({"d": 4, "e": 4, "de": 4})
    assert find_changes(adata, contrast=("control", "treated"))["d"] == pytest.approx(-2, abs=0.4)
    (row,) = sct.get.differential_abundance(adata).itertuples()
    assert (NAMES[row.node], row.excluded_nodes) == ("de", "")
    assert row.n_cells == adata.obs["name"].isin(["d", "e", "de"]).sum()
    assert row.p_value < row.q_value < 0.05


def test_a_clade_is_reported_without_subclades_on_different_paths():
    adata = simulate_study({"abc": 4, "root": 4, "def": 4})
    assert set(find_changes(adata)) == {"abc", "root", "def"}


def test_populations_follow_wards_criterion_on_path_lengths():
    rng = np.random.default_rng(0)
    tree = sct.Tree.from_parents([-1, *(rng.integers(max(i - 4, 0), i) for i in range(1, 40))], rng.random(40))
    node_cells = rng.integers(4, size=40).astype(float)
    is_below = tree.sum_above(np.eye(40)) > 0  # (node, ancestor)
    points = is_below * np.sqrt(tree.length)

    def compute_gain(is_member, node):
        inside, outside = (node_cells * (is_member & side) for side in (is_below[:, node], ~is_below[:, node]))
        if min(inside.sum(), outside.sum()) < 3:
            return 0
        difference = inside @ points / inside.sum() - outside @ points / outside.sum()
        return difference @ difference / (1 / inside.sum() + 1 / outside.sum())

    populations = list_populations(tree, node_cells, 3, 6)
    assert len(populations) == 12
    assert max(len(population.excluded) for population in populations) > 1
    for population in populations:
        is_member = is_below[:, population.root] & ~is_below[:, population.excluded].any(axis=1)
        assert population.inner_gain == pytest.approx(max(compute_gain(is_member, node) for node in range(40)))


@pytest.mark.parametrize(("n_samples", "design"), [(4, None), (4, "donor"), (10, None)])
def test_null_studies_rarely_report_anything(n_samples, design):
    studies = (simulate_study({}, n_samples=n_samples, seed=seed) for seed in range(50))
    assert np.mean([bool(find_changes(adata, design=design)) for adata in studies]) <= 0.1


def test_a_type_of_one_sample_is_no_effect_of_its_condition():
    adata = simulate_study({})
    assert find_changes(adata[(adata.obs["name"] != "c") | (adata.obs["sample"] == 1)].copy()) == {}


@pytest.mark.parametrize("design", ["~ donor + condition", "donor", ["donor"]])
def test_pairing_finds_a_change_that_donors_hide(design):
    adata = simulate_study({"c": 3}, donor_sd=1.0, seed=1)
    assert find_changes(adata) == {}
    assert list(find_changes(adata, design=design)) == ["c"]


def test_a_covariate_explains_a_change():
    adata = simulate_study({"c": 4}, n_samples=20)
    adata.obs["age"] = 30 + 40 * (adata.obs["sample"] % 2)
    adata.obs["condition"] = (adata.obs["sample"] % 2 == 1) ^ (adata.obs["sample"] < 2)
    assert list(find_changes(adata)) == ["c"]
    assert find_changes(adata, design="~ age + condition") == {}


def test_a_numeric_condition_gives_a_slope():
    adata = simulate_study({"c": 4})
    adata.obs["condition"] = 2 * (adata.obs["sample"] % 2) + adata.obs["sample"] / 100
    assert find_changes(adata) == pytest.approx({"c": 1}, abs=0.25)
    assert sct.pl.sample_fractions(adata, show=False).get_xlim()[1] > 2
    assert sct.pl.sample_fractions(adata, title="Doses", show=False).get_title() == "Doses"


@pytest.mark.parametrize(
    ("sample_key", "condition_key", "design", "message"),
    [
        ("condition", "condition", None, "Samples are the replicates"),
        ("cell", "condition", None, "never cells"),
        ("donor", "condition", None, "varies within the samples"),
        ("sample", "donor", None, "contrast"),
        ("sample", "condition", "~ C(sample)", "confounded"),
        ("sample", "condition", "~ donor * condition", "interaction"),
        ("sample", "condition", "~ donor +", "not a valid formula"),
    ],
)
def test_invalid_designs_are_refused(sample_key, condition_key, design, message):
    adata = simulate_study({})
    adata.obs["cell"] = adata.obs_names
    with pytest.raises(InputError, match=message):
        sct.tl.differential_abundance(adata, sample_key, condition_key, design=design, key="clones")
    assert "abundance" not in adata.uns


def test_a_tree_of_cells_and_its_plots():
    adata = sct.datasets.treated_samples()
    sct.tl.bonsai(adata, batch_key="sample")
    sct.tl.differential_abundance(adata, "sample", "condition", design="donor")
    assert np.mean((adata.obs["abundance_clade"] == "clade 1") == (adata.obs["cell_type"] == "type 1")) > 0.98
    assert sct.pl.abundance(adata, show=False).get_title().startswith("treated against control")
    ax = sct.pl.sample_fractions(adata, "clade 1", pair_by="donor", show=False)
    expected = (adata.obs["abundance_clade"] == "clade 1").groupby(adata.obs["sample"]).mean()
    np.testing.assert_allclose(np.sort(ax.collections[0].get_offsets()[:, 1]), np.sort(expected))
    assert len(ax.lines) == 4

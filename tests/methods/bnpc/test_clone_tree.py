"""The clone tree, the fractions by sample, and their plots."""

import re
from itertools import combinations
from urllib.parse import unquote

import anndata
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from matplotlib.colors import to_hex
from scipy import stats

import sctrees as sct
from sctrees._base.errors import ConvergenceWarning
from sctrees._methods.bnpc.fractions import sample_fractions
from sctrees._methods.bnpc.phylogeny import build_clone_tree


@pytest.fixture(scope="module")
def adata():
    adata = sct.datasets.clones(300, 40, 5, doublets=0.05)
    adata.var_names = ["chr1:5:A/T", "a,b|c", "[x]=(y);", "it's 5%", "é $x^$", *adata.var_names[5:]]
    sct.tl.bnpc(adata)
    return adata


@pytest.mark.parametrize("seed", range(5))
def test_perfect_phylogeny_is_recovered_without_its_ancestors(yardstick, seed):
    genotype = yardstick.clones(30, 90, 30, seed=seed)[2][np.random.default_rng(seed).permutation(30)[:18]]
    phylogeny = build_clone_tree(genotype.astype(float))
    np.testing.assert_array_equal(np.abs(phylogeny.change).sum(axis=0), genotype.any(axis=0))
    np.testing.assert_array_equal(phylogeny.tree.sum_above(phylogeny.change)[phylogeny.node], genotype)


@given(arrays(float, st.tuples(st.integers(1, 7), st.just(6)), elements=st.sampled_from([0, 0, 0.4, 0.6, 1, 1])))
def test_clones_get_distinct_nodes_whose_paths_give_the_certain_entries(probability):
    phylogeny = build_clone_tree(probability)
    is_certain = probability % 1 == 0
    assert len(set(phylogeny.node)) == len(probability)
    np.testing.assert_array_equal(
        phylogeny.tree.sum_above(phylogeny.change)[phylogeny.node][is_certain], probability[is_certain]
    )
    np.testing.assert_array_equal(phylogeny.tree.length, np.abs(phylogeny.change).sum(axis=1))


@pytest.mark.parametrize(("entry", "changes"), [(0.0, [-1, 1]), (0.4, [1])])
def test_loss_is_listed_only_if_it_is_certain(entry, changes):
    probability = np.tri(4).repeat(3, axis=1)
    probability[3, 0] = entry
    change = build_clone_tree(probability).change
    assert sorted(change[change[:, 0] != 0, 0]) == changes
    assert (np.abs(change[:, 1:]).sum(axis=0) == 1).all()


def test_nni_improves_the_linkage_tree():
    # The first two clones share the most, but joining the last two saves more.
    genotype = np.array([[1, 1, 0, 0], [1, 0, 1, 1], [0, 0, 1, 1], [0, 0, 1, 0]]).repeat([5, 1, 1, 3], axis=1)
    genotype = np.c_[genotype, np.eye(4)]
    assert build_clone_tree(genotype).tree.length.sum() == genotype.shape[1] + 4


def test_newick_has_the_mutations_on_its_edges(adata):
    result = adata.uns["bnpc"]
    genotypes = adata.varm["bnpc_genotypes"]
    edges = re.findall(r"(\w+):(\d+)\.0\[&&NHX:gained=([^\]:,()=;']*)\]", result["newick"])
    gained = {node: sorted(map(unquote, names.split("|"))) for node, _, names in edges}
    assert gained == result["mutations"].astype(str).groupby("node")["mutation"].apply(sorted).to_dict()
    assert sorted(name for names in gained.values() for name in names) == sorted(adata.var_names)
    assert all(int(length) == len(gained[node]) for node, length, _ in edges)
    assert result["conflicts"].empty
    tree = sct.get.tree(adata, "bnpc")
    clone = adata.obs["bnpc_clone"].iloc[tree.row[tree.leaves]]
    np.testing.assert_array_equal(tree.depth[tree.leaves], genotypes.sum()[clone.astype(str)])


def test_the_simulator_is_seeded_and_has_its_stated_errors():
    adata = sct.datasets.clones(2000, 50, 6, false_negative=0.3, false_positive=0.02, missing=0.25, rng=3)
    truth = adata.varm["true_genotypes"][adata.obs["true_clone"]].to_numpy(bool).T
    rates = np.nanmean(adata.X[truth]), np.nanmean(adata.X[~truth]), np.isnan(adata.X).mean()
    assert rates == pytest.approx((0.7, 0.02, 0.25), rel=0.1)
    assert all(not a.equals(b) for (_, a), (_, b) in combinations(adata.varm["true_genotypes"].items(), 2))
    assert adata.uns["truth"]["conflicts"].empty
    np.testing.assert_array_equal(sct.datasets.clones(rng=3).X, sct.datasets.clones(rng=3).X)


def test_certain_cells_give_jeffreys_intervals():
    fraction, low, high = sample_fractions(np.eye(3)[[0] * 7 + [1] * 33], 0.9, np.random.default_rng(0))
    np.testing.assert_allclose(fraction, [7 / 40, 33 / 40, 0])
    np.testing.assert_allclose([low[0], high[0]], stats.beta.interval(0.9, 7.5, 33.5), atol=1e-5)
    np.testing.assert_allclose([low[2], high[2]], [0, stats.beta.ppf(0.95, 0.5, 40.5)], atol=1e-5)


def test_intervals_cover_the_truth_when_many_cells_are_uncertain():
    adata = sct.datasets.clones(2400, 8, 4, false_negative=0.3, missing=0.3, unevenness=1.2, n_samples=30)
    with pytest.warns(ConvergenceWarning, match="did not converge"):
        sct.tl.bnpc(adata, n_steps=50)
    assert (adata.obs["bnpc_probability"] < 0.8).mean() > 0.15
    true_name = {tuple(column): name for name, column in adata.varm["true_genotypes"].items()}
    table = sct.get.clone_fractions(adata, "sample")
    inferred = adata.varm["bnpc_genotypes"]
    fractions = adata.uns["truth"]["fractions"]
    truth = [fractions.loc[row.group, true_name[tuple(inferred[row.clone])]] for row in table.itertuples()]
    assert 0.9 <= ((table["low"] <= truth) & (truth <= table["high"])).mean() < 1
    np.testing.assert_allclose(table.groupby("group")["fraction"].sum(), 1)


def test_fractions_follow_a_subset_and_skip_cells_without_a_group(adata):
    subset = adata[adata.obs["bnpc_clone"] != "C2"].copy()
    subset.obs["sample"] = subset.obs["sample"].cat.remove_categories("S2")
    table = sct.get.clone_fractions(subset, "sample").set_index(["group", "clone"])
    assert (
        table["n_cells"][lambda n: n > 0].to_dict()
        == subset.obs.value_counts(["sample", "bnpc_clone"])[lambda n: n > 0].to_dict()
    )
    assert list(table.index.unique("group")) == ["S1", "S3"]


@pytest.mark.filterwarnings("ignore:.*not unique")
def test_cells_of_another_run_raise(adata):
    other = sct.tl.bnpc(adata[:60], mask_var=np.arange(40) > 4, copy=True)
    with pytest.raises(ValueError, match="another tree"):
        sct.get.clone_fractions(anndata.concat([adata, other], uns_merge="first"))
    with pytest.raises(KeyError, match=r"no result of `sctrees\.tl\.bnpc`"):
        sct.pl.bnpc_traces(adata, key="truth")


def test_heatmap_shows_each_call_with_clones_in_blocks(adata):
    ax = sct.pl.genotypes(adata[:, :30], ["sample", "bnpc_probability"], show=False)
    ax.figure.canvas.draw()
    _, clones, _, _, heatmap = ax.child_axes
    pixels = pd.DataFrame([[to_hex(pixel) for pixel in row] for row in heatmap.images[0].get_array()])
    names = [label.get_text().replace("\\", "") for label in heatmap.get_xticklabels()]
    calls = np.nan_to_num(adata[:, names].X, nan=3)
    decoded = pixels.map({"#fbf6ee": 0, "#b2182b": 1, "#a9b3bf": 3}.get).to_numpy()
    assert sorted(map(tuple, decoded)) == sorted(map(tuple, calls))
    assert np.diff(clones.images[0].get_array()[:, 0], axis=0).any(axis=1).sum() == 5  # five clones, then doublets


def test_heatmap_rows_stay_aligned_with_their_clones_when_cells_are_averaged():
    adata = anndata.AnnData(np.repeat(np.eye(2).repeat(5, axis=1), [450, 300], axis=0))
    sct.tl.bnpc(adata, doublets=False)
    strip, heatmap = (ax.images[0].get_array()[:, 0] for ax in sct.pl.genotypes(adata, show=False).child_axes[1:])
    assert np.isclose(heatmap, heatmap[0]).all(axis=1).mean() == np.isclose(strip, strip[0]).all(axis=1).mean()


@pytest.mark.parametrize("plot", [sct.pl.clone_fractions, sct.pl.fishplot])
def test_legend_lists_a_renamed_clone_in_its_own_color(adata, plot):
    renamed = adata.copy()
    renamed.obs["bnpc_clone"] = renamed.obs["bnpc_clone"].cat.rename_categories({"C2": "missing"})
    legend = plot(renamed, "sample", palette={"missing": "#123456"}, show=False).get_legend()
    names = [text.get_text().split(":")[0] for text in legend.get_texts()]
    assert sorted(names) == ["C1", "C3", "C4", "C5", "missing"]
    assert to_hex(legend.legend_handles[names.index("missing")].get_color()) == "#123456"


def test_fraction_and_trace_plots_show_the_stored_numbers(adata):
    table = sct.get.clone_fractions(adata, "sample")
    for stacked in (False, True):
        ax = sct.pl.clone_fractions(adata, "sample", stacked=stacked, show=False)
        heights = [bar.get_extents().height for bar in ax.collections[0].get_paths()]
        np.testing.assert_allclose(heights, table["fraction"], atol=1e-12)
    lines = sct.pl.bnpc_traces(adata, show=False)[2].lines
    np.testing.assert_array_equal([line.get_ydata() for line in lines], adata.uns["bnpc"]["trace"]["false_negative"])

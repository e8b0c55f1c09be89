"""The tree model on the kinds of data that patients give: uneven dropout, germline variants, reads and zygosity."""

import numpy as np
import pytest
from anndata import AnnData
from scipy.special import expit, logit
from sklearn.metrics import adjusted_rand_score

import sctrees as sct

SHORT = {"n_steps": 60, "n_chains": 2, "threshold": np.inf}
NESTED = np.tri(3, dtype=int).repeat(10, axis=1)


def simulate_calls(genotype, sizes, dropout=0.1):
    """Return the calls of clones with the genotypes 0, 1 or 2. If any is 2, either allele may drop out."""
    genotype = np.asarray(genotype)
    label = np.repeat(np.arange(len(sizes)), sizes)
    calls = genotype[label].astype(float)
    draw = np.random.default_rng(0).random(calls.shape)
    calls[(genotype[label] == 1) & (draw < dropout)] = 0
    calls[(genotype[label] == 1) & (1 - draw < dropout) & (genotype == 2).any()] = 2
    return AnnData(calls), label


def get_changes(adata, kind):
    return adata.uns["bnpc"]["mutations"].query("change == @kind")


def score_clones(adata, label):
    return adjusted_rand_score(label, adata.obs["bnpc_clone"].cat.codes)


@pytest.mark.parametrize("weak", [2, 25])
def test_weak_amplicon_is_dropout_and_not_a_clone(weak):
    adata, label = simulate_calls(NESTED, [100] * 3, np.where(np.arange(30) == weak, 0.55, 0.1))
    sct.tl.bnpc(adata, **SHORT)
    assert score_clones(adata, label) == 1
    assert adata.var["bnpc_false_negative"].iloc[weak] == pytest.approx(0.55, abs=0.1)
    assert (adata.uns["bnpc"]["mutations"]["support"] > 0.9).all()


def test_variant_called_only_in_carriers_is_absent_elsewhere():
    adata, label = simulate_calls(NESTED, [50] * 3)
    adata.X[(label < 2) | (adata.X[:, 29] == 0), 29] = np.nan
    sct.tl.bnpc(adata, **SHORT)
    probability = adata.varm["bnpc_genotype_probability"].iloc[29][adata.obs["bnpc_clone"].iloc[[0, 50, 100]]]
    np.testing.assert_allclose(probability, [0, 0, 1], atol=0.01)


def test_loss_and_loss_of_heterozygosity_are_events():
    genotype = np.array([[0, 0, 0, 0, 0], [1, 1, 1, 0, 0], [2, 1, 1, 0, 0], [1, 1, 1, 1, 0], [1, 0, 1, 1, 1]])
    genotype = genotype[:, [0, 1, 2, 3, 3, 4]]  # so that no other tree needs only one loss
    adata, label = simulate_calls(genotype, [80] * 5, 0.04)
    sct.tl.bnpc(adata, **SHORT)
    clones = adata.obs["bnpc_clone"].astype(str).groupby(label).agg(lambda names: names.mode()[0])
    np.testing.assert_array_equal(adata.varm["bnpc_zygosity"][clones].T, genotype)
    assert get_changes(adata, "homozygous")[["node", "mutation"]].to_numpy().tolist() == [[clones[2], "0"]]
    assert get_changes(adata, "lost")[["node", "mutation"]].to_numpy().tolist() == [[clones[4], "1"]]


def test_recurrent_mutation_is_not_reported_as_a_loss():
    # The last cells are of the second lineage, and have gained the first lineage's later mutations again.
    genotype = [[1, 0, 0, 0, 0], [1, 1, 0, 0, 0], [1, 1, 0, 1, 1], [1, 0, 1, 0, 0], [1, 0, 1, 1, 1]]
    adata, _ = simulate_calls(genotype, [100, 200, 200, 200, 25], 0.02)
    sct.tl.bnpc(adata, **SHORT)
    assert get_changes(adata, "lost").empty
    assert len(adata.uns["bnpc"]["clones"]) == 4


@pytest.mark.parametrize("n_ancestral", [0, 15])
def test_poorly_amplified_cells_form_no_ancestor_but_ancestral_cells_do(n_ancestral):
    genotype = np.array([[1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0], [1, 1, 0, 1]]).repeat([5, 5, 10, 10], axis=1)
    sizes = [n_ancestral, 100, 100, 100]
    dropout = expit(logit(0.2) + np.random.default_rng(1).normal(size=(sum(sizes), 1)))
    adata, label = simulate_calls(genotype, sizes, dropout)
    sct.tl.bnpc(adata, **SHORT)
    assert len(adata.uns["bnpc"]["clones"]) == 3 + (n_ancestral > 0)
    assert score_clones(adata, label) > 0.95


def test_reads_recover_what_the_calls_lose():
    adata = sct.datasets.clones(200, 8, 3, depth=30, false_negative=0.05, normal=True)
    adata.X[adata.X == 1] = 0  # a caller that misses every heterozygous site
    sct.tl.bnpc(adata, **SHORT)
    assert score_clones(adata, adata.obs["true_clone"]) > 0.9
    sct.tl.bnpc(adata, reads=False, **SHORT)
    assert score_clones(adata, adata.obs["true_clone"]) < 0.5
    adata.layers["mutant"][3, 2] = 999
    with pytest.raises(ValueError, match=r"999 mutant reads of .* 'cell3' and mutation 'mutation2'"):
        sct.tl.bnpc(adata)


def test_germline_variants_stay_out_of_the_tree_and_reveal_another_individual():
    somatic = np.c_[[0, 1, 1, 1, 0], [0, 1, 1, 1, 0], [0, 0, 1, 1, 0], [0, 0, 1, 1, 0]]
    germline = [[1, 1, 1, 1, 1, 0]] * 3 + [[0, 0, 0, 1, 1, 0], [0, 1, 0, 1, 0, 1]]  # a deletion, then a stranger
    adata, label = simulate_calls(np.c_[somatic, germline], [100, 100, 100, 40, 30], 0.03)
    adata.var["population_frequency"] = [0] * 4 + [0.3] * 6
    sct.tl.bnpc(adata, **SHORT)
    is_foreign = adata.obs["bnpc_foreign"].to_numpy()
    assert (is_foreign != (label == 4)).sum() <= 2
    assert adata.obs["bnpc_clone"][is_foreign].isna().all()
    assert score_clones(adata, np.where(label == 3, 2, label)) > 0.97
    assert sorted(adata.uns["bnpc"]["mutations"]["mutation"]) == list("0123")


def test_normal_cells_are_the_root_when_the_tumor_lost_their_markers():
    markers = np.array([[1], [0], [0], [0]]).repeat(8, axis=1)
    adata, _ = simulate_calls(np.c_[markers, np.r_[np.zeros((1, 30), int), NESTED]], [30] * 4)
    sct.tl.bnpc(adata, **SHORT)
    assert adata.var["bnpc_germline"].tolist() == [True] * 8 + [False] * 30
    assert (adata.obs["bnpc_node"][:30] == 0).all()
    np.testing.assert_array_equal(adata.varm["bnpc_genotypes"].iloc[0][adata.obs["bnpc_clone"].iloc[[0, -1]]], [1, 0])


def test_cells_in_a_group_follow_its_own_fractions():
    adata, label = simulate_calls([[1, 0, 0, 0], [1, 1, 1, 1]], [150, 400])
    adata.X[50:150, 1:] = np.nan  # most cells of the first group fit either clone
    adata.obs["group"] = np.where(label == 0, "first", "second")
    sct.tl.bnpc(adata, **SHORT)
    table = sct.get.clone_fractions(adata, "group").query("group == 'first'")
    np.testing.assert_allclose(table["n_cells"] / 150, table["fraction"], atol=0.05)


def test_fishplot_nests_the_fractions_and_edges_are_named():
    adata, label = simulate_calls(np.tri(3, dtype=int).repeat(2, axis=1), [60] * 3, 0.02)
    adata.obs["time"] = np.where((label == 2) | (np.arange(180) % 2 == 0), "relapse", "diagnosis")
    adata.var["gene"] = ["DNMT3A", "", "NPM1", "IDH2", "FLT3", None]
    adata.obsm["protein"] = adata.to_df().iloc[:, :2].set_axis(["CD34", "CD3"], axis=1).assign(CD34=99 * (label == 2))
    sct.tl.bnpc(adata, **SHORT)
    ax = sct.pl.fishplot(adata, "time", order=["diagnosis", "relapse"], mutations="gene", show=False)
    vertices = [band.get_paths()[0].vertices for band in ax.collections[:3]]
    heights = [[np.ptp(points[np.isclose(points[:, 0], x), 1]) for x in (0, 1)] for points in vertices]
    np.testing.assert_allclose(heights, [[1, 1], [0.5, 0.75], [0, 0.5]], atol=0.02)
    with pytest.raises(ValueError, match="`order` must list samples"):
        sct.pl.fishplot(adata, "time", order=["remission"])
    texts = {text.get_text() for text in sct.pl.tree(adata, key="bnpc", mutations="gene", show=False).texts}
    assert {"DNMT3A\n1", "NPM1\nIDH2", "FLT3\n5"} <= texts
    *_, heatmap, proteins = sct.pl.genotypes(adata, mutations="gene", show=False).child_axes
    assert [text.get_text() for text in heatmap.get_xticklabels()] == ["DNMT3A", "1", "NPM1", "IDH2", "FLT3", "5"]
    assert proteins.collections[0].get_array()[:, 0].argmax() == 2

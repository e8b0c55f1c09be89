"""Results stored by commit 8675eff (format 1) can be read, plotted and analysed through the public interface.

Stored values are compared exactly. Recomputed values depend on the current models, so only their properties are.
"""

import copy
import gzip
import json
import zipfile
from functools import cache
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection
from matplotlib.image import AxesImage
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import is_valid_linkage
from sklearn.metrics import adjusted_rand_score

import sctrees as sct

FIXTURE_DIRECTORY = Path(__file__).parent / "format_1"
EXPECTED = json.loads(gzip.decompress((FIXTURE_DIRECTORY / "expected.json.gz").read_bytes()))
COUNT_TREES = [("counts", "bonsai"), ("counts", "batched"), ("recovered", "bonsai"), ("sanity", "bonsai")]
BONSAI_TREES = [*COUNT_TREES, ("values", "bonsai"), ("values", "embedding"), ("values", "points")]
ALL_TREES = [
    *BONSAI_TREES,
    ("placed", "placed"),
    ("states", "cellstates"),
    ("states", "bonsai_states"),
    ("states", "tree"),
    ("trajectory", "sts"),
    ("clones", "bnpc"),
]


@pytest.fixture(scope="module", params=["h5ad", "zarr"])
def read_fixture(request, tmp_path_factory):
    """Return a function that gives a fresh copy of the named fixture, from each file format."""
    directory = tmp_path_factory.mktemp("format_1")

    @cache
    def unpack_and_read(name):
        path = directory / f"{name}.{request.param}"
        if request.param == "h5ad":
            path.write_bytes(gzip.decompress((FIXTURE_DIRECTORY / f"{name}.h5ad.gz").read_bytes()))
            return anndata.read_h5ad(path)
        with zipfile.ZipFile(FIXTURE_DIRECTORY / f"{name}.zarr.zip") as archive:
            archive.extractall(path)
        return anndata.read_zarr(path)

    return lambda name: unpack_and_read(name).copy()


def assert_table_equal(table, expected_columns):
    """Compare the columns that format 1's getter returned; the current one may return more."""
    actual = pd.DataFrame(table[list(expected_columns)].to_dict("list"))
    pd.testing.assert_frame_equal(actual, pd.DataFrame(expected_columns), rtol=1e-6)


def assert_tree_equal(tree, newick):
    expected = sct.Tree.from_newick(newick)
    assert_array_equal(tree.parent, expected.parent)
    assert_array_equal(tree.label, expected.label)
    assert_allclose(tree.length, expected.length, rtol=1e-6)


def get_leaf_depths(tree):
    return pd.Series(tree.depth[tree.leaves], tree.label[tree.leaves])


def count_points(ax):
    return sum(len(artist.get_offsets()) for artist in ax.collections if not isinstance(artist, LineCollection))


@pytest.mark.parametrize(("name", "key"), ALL_TREES)
def test_tree_is_read_and_plotted(read_fixture, name, key):
    adata = read_fixture(name)
    tree = sct.get.tree(adata, key)
    assert_tree_equal(tree, EXPECTED[name]["trees"][key])
    assert_array_equal(tree.label[tree.leaves], adata.obs_names[tree.row[tree.leaves]])
    assert is_valid_linkage(sct.get.linkage(adata, key))
    assert sct.pl.tree(adata, key=key, show=False).has_data()


@pytest.mark.parametrize(("name", "key"), BONSAI_TREES)
def test_support_and_distortion_reread_the_input(read_fixture, name, key):
    adata = read_fixture(name)
    adata.uns[key].pop("support", None)
    sct.tl.support(adata, key=key)
    sct.tl.distortion(adata, key=key, key_added="recomputed")
    support = adata.uns[key]["support"]
    assert len(support) == sct.get.tree(adata, key).n_nodes
    assert 0 <= np.nanmin(support) < np.nanmax(support) <= 1
    assert adata.obs["recomputed_r"].median() > 0.7
    assert_tree_equal(sct.get.tree(adata, key), EXPECTED[name]["trees"][key])


@pytest.mark.parametrize(("name", "key"), [*COUNT_TREES, ("values", "bonsai")])
def test_markers_and_posteriors_are_computed(read_fixture, name, key):
    adata = read_fixture(name)
    sct.tl.cut_tree(adata, 2, key=key, key_added="half")
    assert adata.obs["half"].nunique() == 2
    sct.tl.markers(adata, "half", key=key, key_added="recomputed")
    markers = sct.get.markers(adata, n_genes=1, key="recomputed")
    assert len(markers) == 2
    assert (markers["difference"] > 0).all()
    posteriors = sct.get.posteriors(adata, list(markers["gene"]), key=key)[adata.obs_names].to_df()
    for group, gene in zip(markers["group"], markers["gene"], strict=True):
        in_group = adata.obs["half"] == group
        assert posteriors.loc[in_group, gene].mean() > posteriors.loc[~in_group, gene].mean()


def test_tree_of_counts_ignores_a_later_sanity_result(read_fixture):
    adata = read_fixture("counts")
    expected = sct.tl.distortion(adata, copy=True).obs["bonsai_distortion_r"]
    sct.pp.sanity(adata, mask_var=list(adata.var_names[:10]))
    sct.tl.distortion(adata)
    assert_allclose(adata.obs["bonsai_distortion_r"], expected, atol=1e-4)


@pytest.mark.parametrize(("name", "key"), [("counts", "bonsai"), ("values", "points")])
def test_tree_is_not_evaluated_on_another_kind_of_input(read_fixture, name, key):
    adata = read_fixture(name)
    rng = np.random.default_rng(0)
    adata.X = rng.normal(size=adata.shape) if name == "counts" else None
    with pytest.raises(ValueError, match=r"\bX\b"):
        sct.tl.support(adata, key=key)


@pytest.mark.parametrize(("name", "key"), [("counts", "bonsai"), ("sanity", "bonsai"), ("recovered", "bonsai")])
def test_reference_cells_are_placed_at_their_own_leaves(read_fixture, name, key):
    reference = read_fixture(name)
    query = anndata.AnnData(read_fixture("counts").X, var=reference.var[[]])
    sct.tl.place(query, reference, "clade", key=key)
    assert np.mean(query.obs["placed_clade"].to_numpy() == reference.obs["clade"].to_numpy()) > 0.9


def test_subset_keeps_its_distances(read_fixture):
    adata = read_fixture("counts")
    expected = get_leaf_depths(sct.get.tree(adata))
    depths = get_leaf_depths(sct.get.tree(adata[::-3]))
    assert set(depths.index) == set(adata.obs_names[::-3])
    assert_allclose(depths - depths.min(), expected[depths.index] - expected[depths.index].min(), atol=1e-6)


def test_stored_support_survives_rerooting(read_fixture):
    adata = read_fixture("counts")
    expected = adata.uns["bonsai"]["support"].copy()
    assert np.count_nonzero(expected >= 0.95) == 11
    sct.tl.reroot(adata, adata.obs_names[-1])
    support = adata.uns["bonsai"]["support"]
    assert_array_equal(np.unique(support), np.unique(expected))


def test_stored_analyses_of_a_tree(read_fixture):
    adata = read_fixture("counts")
    assert_table_equal(sct.get.markers(adata), EXPECTED["counts"]["markers"])
    assert len(sct.pl.markers(adata, show=False)) == 3
    assert sct.pl.distortion(adata, show=False).has_data()
    expected = adata.to_df().groupby(adata.obs["bonsai_cluster"]).sum()
    assert_array_equal(sct.get.pseudobulk(adata).to_df(), expected)
    recomputed = sct.tl.tree_neighbors(adata, 5, copy=True)
    assert_allclose(recomputed.obsp["distances"].toarray(), adata.obsp["distances"].toarray(), rtol=1e-5)


def test_reading_does_not_modify_the_entries(read_fixture, tmp_path):
    adata = read_fixture("counts")
    expected = copy.deepcopy(adata.uns["bonsai"])
    sct.io.write_html(adata, tmp_path / "tree.html", "bonsai_cluster", genes=list(adata.var_names[:2]))
    assert (tmp_path / "tree.html").stat().st_size > 10_000
    np.testing.assert_equal(adata.uns["bonsai"], expected)


def test_amended_result_can_be_saved_and_read_again(read_fixture, tmp_path):
    adata = read_fixture("recovered")
    sct.tl.ladderize(adata, descending=True)
    adata.write_h5ad(tmp_path / "amended.h5ad")
    restored = anndata.read_h5ad(tmp_path / "amended.h5ad")
    assert_tree_equal(sct.get.tree(restored), sct.get.tree(adata).to_newick())
    assert sct.tl.distortion(restored, copy=True).obs["bonsai_distortion_r"].median() > 0.7


def test_rerun_removes_the_outputs_of_the_stored_result(read_fixture):
    adata = read_fixture("counts")
    sct.tl.store_tree(adata, sct.get.tree(adata, "batched"), key_added="bonsai")
    assert "bonsai_used" not in adata.var
    assert "batched_used" in adata.var


def test_stored_sanity_result_is_an_input(read_fixture):
    adata = read_fixture("sanity")
    adata.X = None
    sct.tl.bonsai(adata, key_added="rebuilt")
    sct.tl.distortion(adata, key="rebuilt")
    assert adata.obs["rebuilt_distortion_r"].median() > 0.7


def test_stored_cell_states_are_an_input(read_fixture):
    adata = read_fixture("states")
    sct.tl.bonsai_states(adata, key_added="rebuilt")
    sct.tl.cut_tree(adata, 4, key="rebuilt")
    assert adjusted_rand_score(adata.obs["rebuilt_cluster"], adata.obs["true_state"]) == 1


def test_wishbone_and_aligned_replicates(read_fixture):
    adata = read_fixture("trajectory")
    assert count_points(sct.pl.wishbone(adata, show=False)) >= adata.n_obs
    assert sct.get.component_genes(adata).abs().to_numpy().max() > 0.9
    trends = sct.get.trends(adata, "marker0", "aligned_pseudotime", groupby="replicate")
    assert set(trends["group"]) == {"a", "b"}
    assert trends["mean"].dropna().between(adata.X[:, 0].min(), adata.X[:, 0].max()).all()


def test_principal_tree(read_fixture):
    adata = read_fixture("trajectory")
    branches = sct.get.branches(adata)
    assert_table_equal(branches.reset_index(), EXPECTED["trajectory"]["branches"])
    arms = sct.get.arms(adata, branches.loc["renamed", "parent"])
    assert (arms == "renamed").sum() == branches.loc["renamed", "n_cells"]
    assert count_points(sct.pl.sts(adata, show=False)) >= adata.n_obs
    assert sct.pl.sts_scores(adata, show=False).has_data()
    sct.tl.name_branches(adata, {"renamed": "renamed again"})
    assert (adata.obs["sts_branch"] == "renamed again").sum() == branches.loc["renamed", "n_cells"]


@pytest.mark.filterwarnings("ignore::UserWarning")  # at these sizes one branch crosses a gap
def test_principal_tree_is_resized_from_the_stored_candidates(read_fixture):
    adata = read_fixture("trajectory")
    assert_allclose(
        sct.tl.sts_resize(adata, 6, copy=True).obs["sts_pseudotime"], adata.obs["sts_pseudotime"], atol=1e-4
    )
    sct.tl.sts_resize(adata, 2)
    assert len(sct.get.branches(adata)) == 1


def test_branching_genes(read_fixture):
    adata = read_fixture("bgp")
    genes = ["gene0", "gene1"]
    assert_table_equal(sct.get.bgp_curves(adata), EXPECTED["bgp"]["bgp_curves"])
    assert_table_equal(sct.get.bgp_assignments(adata), EXPECTED["bgp"]["bgp_assignments"])
    assert sct.get.bgp_order(adata, genes).loc["gene0", "gene1"] > 0.9
    assert list(sct.get.bgp_ranks(adata, genes).index) == genes
    assert count_points(sct.pl.bgp_gene(adata, "gene0", show=False)) >= adata.n_obs
    assert {label.get_text() for label in sct.pl.bgp_times(adata, genes, show=False).get_yticklabels()} == set(genes)


def test_clones(read_fixture):
    adata = read_fixture("clones")
    fractions = sct.get.clone_fractions(adata, "sample")
    expected = EXPECTED["clones"]["clone_fractions"]
    assert_table_equal(fractions, {column: expected[column] for column in ("group", "clone", "n_cells", "fraction")})
    assert fractions["fraction"].between(fractions["low"], fractions["high"]).all()
    ax = sct.pl.genotypes(adata, "sample", show=False)
    assert adata.n_obs in [size for image in ax.figure.findobj(AxesImage) for size in image.get_array().shape]
    assert sct.pl.clone_fractions(adata, "sample", show=False).has_data()
    assert all(ax.has_data() for ax in sct.pl.bnpc_traces(adata, show=False))

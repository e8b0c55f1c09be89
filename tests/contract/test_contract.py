"""The invariants of every tool, whatever form its input takes."""

import runpy
from collections.abc import Mapping
from functools import cache
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from matplotlib import pyplot as plt
from scipy import sparse

import sctrees as sct
from sctrees._adata.storage.migrations import FORMAT
from sctrees.errors import OutdatedResultError, SctreesError

pytestmark = pytest.mark.filterwarnings("ignore::anndata.ImplicitModificationWarning")

CASES = {path.stem: runpy.run_path(str(path))["CASE"] for path in sorted(Path(__file__).parent.glob("cases/*.py"))}
SLOTS = ("obs", "var", "obsm", "varm", "obsp", "layers", "uns")
SPECIAL_NAMES = ["a b", "it's", 'say "x"', "a,b", "a:b", "(a)[b]", "é;ß", "a_b", "$x^$", "=1+1", "twin", "twin"]


@pytest.fixture(params=[pytest.param(name, marks=pytest.mark.needs(*case.needs)) for name, case in CASES.items()])
def name(request):
    return request.param


def run_tool(name, adata, **options):
    return CASES[name].tool(adata, *CASES[name].args, **options)


@cache
def compute_expected(name):
    return run_tool(name, CASES[name].make_input(), copy=True)


def flatten_slots(adata):
    def flatten_value(prefix, value):
        if isinstance(value, Mapping | pd.DataFrame):
            for key in value:
                if key is not None:
                    yield from flatten_value(f"{prefix}/{key}", value[key])
        elif isinstance(value, pd.Series) and not pd.api.types.is_numeric_dtype(value):
            yield prefix, value.astype(object).fillna("<missing>").to_numpy(str)
        elif isinstance(value, pd.Series):
            yield prefix, value.to_numpy(float, na_value=np.nan)
        else:
            yield prefix, value.toarray() if sparse.issparse(value) else np.asarray(value)

    return dict(item for slot in SLOTS for item in flatten_value(slot, getattr(adata, slot)))


def assert_same_slots(actual, expected):
    actual = flatten_slots(actual)
    expected = flatten_slots(expected)
    assert actual.keys() == expected.keys()
    for slot, value in expected.items():
        np.testing.assert_array_equal(actual[slot], value, err_msg=slot)


def get_dense_x(adata):
    return adata.X.toarray() if sparse.issparse(adata.X) else np.array(adata.X)


@pytest.mark.parametrize("convert", [sparse.csr_matrix, sparse.csc_array, np.asfortranarray, np.float32, np.float64])
def test_storage_does_not_matter(name, convert):
    adata = CASES[name].make_input()
    adata.X = convert(get_dense_x(adata))
    before = get_dense_x(adata)
    assert run_tool(name, adata) is None
    assert_same_slots(adata, compute_expected(name))
    np.testing.assert_array_equal(get_dense_x(adata), before)


def test_view_does_not_modify_its_parent(name):
    parent = CASES[name].make_input()
    view = parent[np.arange(parent.n_obs)]
    run_tool(name, view)
    assert_same_slots(view, compute_expected(name))
    assert_same_slots(parent, CASES[name].make_input())


def test_backed_file(name, tmp_path):
    CASES[name].make_input().write_h5ad(tmp_path / "in.h5ad")
    adata = anndata.read_h5ad(tmp_path / "in.h5ad", backed="r")
    run_tool(name, adata)
    assert_same_slots(adata, compute_expected(name))


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_threads_and_global_state_do_not_matter(name, n_jobs):
    adata = CASES[name].make_input()
    state = np.random.get_state()  # noqa: NPY002
    threads = {"n_jobs": n_jobs} if CASES[name].reads_values else {}
    assert_same_slots(run_tool(name, adata, **threads, copy=True), compute_expected(name))
    assert_same_slots(adata, CASES[name].make_input())
    np.testing.assert_equal(np.random.get_state(), state)  # noqa: NPY002


def test_key_added_names_every_slot(name):
    written = flatten_slots(run_tool(name, CASES[name].make_input(), key_added="mine", copy=True)).keys()
    added = written - flatten_slots(CASES[name].make_input()).keys()
    assert {"uns/mine/format"} < added
    assert all("mine" in slot.split("/")[1] for slot in added)


@pytest.mark.filterwarnings("ignore:.*(names are not unique|zarr|Zarr|Consolidated)")
@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_survives_special_names_saving_and_subsetting(name, kind, tmp_path):
    case = CASES[name]
    adata = case.make_input()
    adata.obs_names = [*SPECIAL_NAMES, *adata.obs_names[len(SPECIAL_NAMES) :]]
    run_tool(name, adata)
    getattr(adata, f"write_{kind}")(tmp_path / f"out.{kind}")
    loaded = getattr(anndata, f"read_{kind}")(tmp_path / f"out.{kind}")
    assert_same_slots(loaded, adata)
    subset = loaded[np.random.default_rng(0).permutation(adata.n_obs)[: 2 * adata.n_obs // 3]]
    if case.has_tree:
        full_tree = sct.get.tree(loaded, name)
        pruned_tree = sct.get.tree(subset, name)
        assert sorted(full_tree.label[full_tree.leaves]) == sorted(adata.obs_names)
        assert list(pruned_tree.label[pruned_tree.node_of_rows(subset.n_obs)]) == list(subset.obs_names)
        assert sct.pl.tree(subset, key=name, show=False).has_data()
    if case.plot:
        case.plot(subset)
        assert any(ax.has_data() for ax in plt.gcf().axes)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_result_is_refused_with_other_data_only(name):
    if (read := CASES[name].read) is None:
        # Sanity is refitted, and the distortion and the others describe a tree, whose own case is checked.
        assert not CASES[name].reads_values or name in ("sanity", "truth_distortion")
        return
    result = compute_expected(name)
    rng = np.random.default_rng(0)
    edited = result[rng.permutation(result.n_obs)[3:], rng.permutation(result.n_vars)].copy()
    edited.obs_names = "renamed " + edited.obs_names
    edited.X = get_dense_x(edited).astype(float)
    if name != "bnpc" and (edited.X.round() == edited.X).all():
        sc.pp.normalize_total(edited)
        sc.pp.log1p(edited)
    read(edited.copy())
    edited.X = edited.X[rng.permutation(edited.n_obs)]
    with pytest.raises(OutdatedResultError, match="have changed since"):
        read(edited)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("n_cells", [0, 1, 2, 3])
def test_tiny_input_gives_a_result_or_an_error(name, n_cells):
    adata = CASES[name].make_input()[:n_cells].copy()
    before = adata.copy()
    try:
        run_tool(name, adata)
    except SctreesError:  # any other exception, such as a library's own, fails the test
        assert_same_slots(adata, before)
    else:
        assert adata.uns[name]["format"] == FORMAT


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_non_finite_input_is_rejected_and_changes_nothing(name, value):
    adata = CASES[name].make_input()
    adata.X = get_dense_x(adata).astype(float)
    adata.X[5, 1] = value
    if (np.isnan(value) and CASES[name].allows_nan) or not CASES[name].reads_values:
        assert name in run_tool(name, adata, copy=True).uns
        return
    with pytest.raises(ValueError, match=r"NaN|inf"):
        run_tool(name, adata)
    assert_same_slots(adata, CASES[name].make_input())


@pytest.mark.parametrize("tool", ["aligned", "bgp", "markers", "neighbors", "truth_cluster", "wishbone"])
def test_a_result_that_is_no_tree_does_not_replace_one(tool):
    adata = sct.datasets.counts_on_tree(20, 5)
    with pytest.raises(ValueError, match="would replace a stored tree"):
        run_tool(tool, adata, key_added="truth")

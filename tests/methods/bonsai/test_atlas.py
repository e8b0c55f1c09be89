"""The backbone strategy, checkpoints, out-of-core input and placement."""

import multiprocessing
import os
import signal

import anndata
import numpy as np
import pytest
import scanpy as sc
from reference.bonsai import compute_log_likelihood

import sctrees as sct
from sctrees._adata.trees import serialization
from sctrees._base import checkpoint, memory
from sctrees._base.errors import InputError, InsufficientMemoryError
from sctrees._methods.bonsai.search import backbone, placement


@pytest.fixture(autouse=True)
def _small_regions(monkeypatch):
    monkeypatch.setattr(backbone, "REGION_SIZE", 12)
    monkeypatch.setattr(placement, "_REGION_SIZE", 32)


def build_backbone_newick(adata, **options):
    return sct.tl.bonsai(adata, strategy="backbone", copy=True, **options).uns["bonsai"]["newick"]


def test_many_regions_match_the_full_search(counts, split_recall):
    sct.tl.bonsai(counts, key_added="full")
    sct.tl.bonsai(counts, strategy="backbone")
    assert counts.uns["full"]["params"]["strategy"] == "full"
    assert split_recall(counts, "full") > 0.9
    assert (
        build_backbone_newick(counts, n_jobs=1)
        == build_backbone_newick(counts, n_jobs=3)
        == counts.uns["bonsai"]["newick"]
    )


def test_likelihood_across_regions_is_exact(fit_values):
    rng = np.random.default_rng(0)
    mean = rng.normal(size=(120, 10)).cumsum(axis=0)
    sd = rng.uniform(0.2, 1, (120, 10))
    adata = fit_values(mean, sd, strategy="backbone")
    expected = compute_log_likelihood(sct.get.tree(adata), mean, sd**2)
    assert adata.uns["bonsai"]["log_likelihood"] == pytest.approx(expected, abs=0.05)


@pytest.mark.needs("dask")
def test_counts_stream_from_h5ad_zarr_and_dask(counts, tmp_path):
    import dask.array
    import zarr

    in_memory = anndata.AnnData(counts.X, counts.obs[[]])
    in_memory.write_h5ad(tmp_path / "a.h5ad")
    in_memory.write_zarr(tmp_path / "a.zarr")
    stored = zarr.open(tmp_path / "a.zarr", mode="r")["X"]
    lazy = anndata.io.sparse_dataset(stored), anndata.experimental.read_elem_lazy(stored)
    sources = [anndata.AnnData(X, in_memory.obs.copy()) for X in (*lazy, dask.array.from_array(counts.X.toarray(), 64))]
    expected = build_backbone_newick(in_memory)
    for adata in (anndata.read_h5ad(tmp_path / "a.h5ad", backed="r"), *sources):
        sct.tl.bonsai(adata, strategy="backbone")
        assert adata.uns["bonsai"]["newick"] == expected


def run_until_killed(adata, directory, n_writes):
    remaining_writes = iter(range(n_writes, -1, -1))
    savez = np.savez

    def save_or_crash(file, *arrays):
        if not next(remaining_writes):
            file.write(b"PK")
            file.flush()
            os.kill(os.getpid(), signal.SIGKILL)
        savez(file, *arrays)

    checkpoint.np.savez = save_or_crash
    build_backbone_newick(adata, checkpoint=directory, n_jobs=1)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_killed_run_resumes_to_the_same_tree(counts, tmp_path, monkeypatch):
    expected = build_backbone_newick(counts)
    for n_writes in (0, 3, 9):
        child = multiprocessing.get_context("fork").Process(target=run_until_killed, args=(counts, tmp_path, n_writes))
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
    assert len(list(tmp_path.glob("[0-9]*.npz"))) == 12
    assert build_backbone_newick(counts, checkpoint=tmp_path) == expected
    for name in ("search_tree", "refine_tree"):  # every search result must now be read from the checkpoint
        monkeypatch.setattr(backbone, name, None)
    assert build_backbone_newick(counts, checkpoint=tmp_path) == expected


def test_a_checkpoint_of_another_run_is_rejected(counts, tmp_path):
    build_backbone_newick(counts, checkpoint=tmp_path / "run")
    for adata, options in ((counts[::-1], {}), (counts, {"rng": 1}), (counts, {"min_snr": 2})):
        with pytest.raises(InputError, match="other data, other parameters"):
            build_backbone_newick(adata, checkpoint=tmp_path / "run", **options)
    with pytest.raises(InputError, match="holds other files"):
        build_backbone_newick(counts, checkpoint=tmp_path)


@pytest.mark.parametrize("rng", [None, np.random.default_rng(0)])
def test_a_checkpoint_without_an_integer_seed_is_rejected_before_writing(counts, tmp_path, rng):
    with pytest.raises(InputError, match="whole number"):
        build_backbone_newick(counts, checkpoint=tmp_path, rng=rng)
    assert not list(tmp_path.iterdir())


def test_insufficient_memory_raises(counts, monkeypatch):
    monkeypatch.setattr(memory, "get_available_memory", lambda: 10**6)
    with pytest.raises(InsufficientMemoryError, match=r"GB.*min_snr"):
        sct.tl.bonsai(counts)


@pytest.mark.needs("distributed")
def test_dask_matches_threads_when_a_worker_is_killed(counts, monkeypatch):
    from distributed import Client, LocalCluster

    expected = build_backbone_newick(counts)
    get_region = backbone.Regions.__getitem__
    worker_pids = []

    def kill_worker_and_get_region(regions, index):
        if index == 3 and worker_pids and len(regions.tree.leaves) == 200 and regions._upward[0].any():
            os.kill(worker_pids.pop(), signal.SIGKILL)
        return get_region(regions, index)

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        worker_pids.append(next(iter(client.run(os.getpid).values())))
        monkeypatch.setattr(backbone.Regions, "__getitem__", kill_worker_and_get_region)
        assert build_backbone_newick(counts, client=client) == expected
        assert not worker_pids


def test_query_cells_are_placed_in_their_clades(counts):
    reference = counts[:150].copy()
    query = counts[150:, ::-1].copy()
    sct.tl.bonsai(reference)
    original_newick = reference.uns["bonsai"]["newick"]
    sct.tl.place(query, reference, "clade")
    assert reference.uns["bonsai"]["newick"] == original_newick
    assert np.mean(query.obs["placed_clade"].astype(str) == query.obs["clade"].astype(str)) > 0.9
    assert query.obs["placed_confidence"].between(0, 1 + 1e-9).all()
    tree = sct.get.tree(query, "placed")
    np.testing.assert_allclose(tree.by_row(tree.depth, 50), query.obs["placed_pseudotime"])
    alone = sct.tl.place(query[7], reference, copy=True)
    assert alone.obs["placed_node"].iloc[0] == query.obs["placed_node"].iloc[7]
    with pytest.raises(InputError, match="has only"):
        sct.tl.place(query[:, :100].copy(), reference)


@pytest.mark.parametrize("options", [{}, {"use_rep": "X_truth"}, {"layer": "true_log_fold_change"}])
def test_a_reference_cell_is_placed_on_its_own_branch(counts, options):
    counts.obsm["X_truth"] = counts.layers["true_log_fold_change"][:, :60]
    sct.tl.bonsai(counts, **options)
    query = sct.tl.place(counts, counts, copy=True)
    assert (query.obs["placed_node"] == counts.obs["bonsai_node"]).mean() > 0.97
    assert query.obs["placed_distance"].median() < 0.01


def test_pbmc_labels_transfer(read_shared):
    adata = read_shared("pbmc3k")
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    reference = adata[::2].copy()
    query = adata[1::2].copy()
    sct.tl.bonsai(reference)
    sct.tl.place(query, reference, "cell_type")
    is_correct = query.obs["placed_cell_type"].astype(str) == query.obs["cell_type"].astype(str)
    assert is_correct.mean() > 0.84  # the majority class is 0.26; benchmarks/atlas.py compares with ingest
    assert is_correct[query.obs["placed_cell_type_probability"] > 0.9].mean() > 0.95


def test_a_long_newick_string_round_trips_in_chunks(counts, tmp_path, monkeypatch):
    expected = build_backbone_newick(counts)
    monkeypatch.setattr(serialization, "_MAX_STRING_LENGTH", 6400)
    sct.tl.bonsai(counts, strategy="backbone")
    counts.write_zarr(tmp_path / "a.zarr")
    counts.write_h5ad(tmp_path / "a.h5ad")
    for reloaded in (anndata.read_zarr(tmp_path / "a.zarr"), anndata.read_h5ad(tmp_path / "a.h5ad")):
        assert len(reloaded.uns["bonsai"]["newick"][0]) == 100
        assert "".join(reloaded.uns["bonsai"]["newick"]) == sct.get.tree(reloaded).to_newick() == expected
        sct.tl.reroot(reloaded, "cell3")
        assert len(sct.get.tree(reloaded[::2]).leaves) == 100

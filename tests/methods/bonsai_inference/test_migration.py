"""The fields that the migration from format 1 infers equal those that the tools write now."""

import gzip
import io
from pathlib import Path

import anndata
import pytest

from sctrees._adata.storage.migrations import migrate_entry
from sctrees._adata.storage.results import find_entry

FIXTURE_DIRECTORY = Path(__file__).parents[2] / "compatibility" / "format_1"
# For each fixture and key, the tool; for `tl.bonsai`, also the kind of input.
EXPECTED = {
    "bgp": {"bgp": "bgp"},
    "clones": {"bnpc": "bnpc", "filter_genotypes": "filter_genotypes", "truth": "simulation"},
    "counts": {
        "batched": "bonsai counts",
        "bonsai": "bonsai counts",
        "bonsai_cluster": "cut_tree",
        "bonsai_distortion": "distortion",
        "markers": "markers",
        "neighbors": "tree_neighbors",
    },
    "placed": {"placed": "place"},
    "recovered": {"bonsai": "bonsai counts"},
    "sanity": {"bonsai": "bonsai sanity", "sanity": "sanity"},
    "states": {"bonsai_states": "bonsai_states", "cellstates": "cellstates", "tree": "store_tree"},
    "trajectory": {"aligned": "align_replicates", "arcsinh": "arcsinh", "sts": "sts", "wishbone": "wishbone"},
    "values": {"bonsai": "bonsai values", "embedding": "bonsai embedding", "points": "bonsai values"},
}


@pytest.mark.parametrize("name", EXPECTED)
def test_tool_and_input_kind_are_inferred(name):
    adata = anndata.read_h5ad(io.BytesIO(gzip.decompress((FIXTURE_DIRECTORY / f"{name}.h5ad.gz").read_bytes())))
    entries = {key: entry for key in adata.uns if (entry := find_entry(adata, key))}
    actual = {key: f"{entry['tool']} {entry.get('input_kind', '')}".strip() for key, entry in entries.items()}
    assert actual == EXPECTED[name]


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ({"newick": "(a,b);", "params": {}}, "store_tree"),
        ({"newick": "(a,b);", "params": {"source": "the original Bonsai"}}, "read_bonsai"),
        ({"newick": "(a,b);", "params": {"depth": 2000, "rng": 0}}, "simulation"),
        ({"forks": ["bgp_1"], "params": {}}, "bgp"),
    ],
)
def test_tool_is_inferred_for_entries_that_no_fixture_has(entry, expected):
    assert migrate_entry({**entry, "format": 1})["tool"] == expected

"""Write the fixtures in this directory from simulated data. Run it with sctrees at commit 8675eff only.

Each AnnData is saved as `<name>.h5ad.gz` and `<name>.zarr.zip`. `expected.json.gz` holds what that commit's
getters returned for them.
"""

import gzip
import json
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import scanpy as sc
from anndata import AnnData

import sctrees as sct

OUTPUT_DIRECTORY = Path(__file__).parent


def simulate_counts():
    adata = sct.datasets.counts_on_tree(40, 120)
    obs = adata.obs[["clade"]].assign(batch=np.tile(["a", "b"], 20))
    return AnnData(adata.X.astype(np.float32), obs, adata.var[[]])


def build_counts():
    adata = simulate_counts()
    sct.tl.bonsai(adata)
    sct.tl.reroot(adata, adata.obs_names[0])
    sct.tl.support(adata)
    sct.tl.cut_tree(adata, 3)
    sct.tl.markers(adata, "bonsai_cluster")
    sct.tl.distortion(adata)
    sct.tl.tree_neighbors(adata, 5)
    sct.tl.bonsai(adata, batch_key="batch", key_added="batched")
    return adata


def build_recovered():
    adata = simulate_counts()
    sc.pp.normalize_total(adata)
    sc.pp.log1p(adata)
    return sct.tl.bonsai(adata, copy=True)


def build_sanity():
    return sct.tl.bonsai(sct.pp.sanity(simulate_counts(), copy=True), copy=True)


def build_values():
    values = sct.datasets.counts_on_tree(40, 20).layers["true_log_fold_change"].astype(np.float32)
    adata = AnnData(values, simulate_counts().obs, layers={"error": np.full_like(values, 0.1)})
    sc.pp.pca(adata, 5)
    sct.tl.bonsai(adata, error_layer="error")
    sct.tl.bonsai(adata, use_rep="X_pca", key_added="embedding")
    sct.tl.bonsai(adata, use_rep="X", key_added="points")
    return adata


def build_placed():
    query = simulate_counts()[::4].copy()
    query.obs = query.obs[[]].set_axis("query_" + query.obs_names)
    return sct.tl.place(query, build_counts(), "clade", copy=True)


def build_states():
    adata = sct.datasets.cell_states(40, 100, 4, spread=1.0)
    del adata.varm["true_shares"]
    sct.tl.cellstates(adata)
    sct.tl.bonsai_states(adata)
    sct.tl.store_tree(
        adata, "(({}:1,{}:2):1,({}:1,{}:3):2);".format(*adata.obs["true_state"].cat.categories), groupby="true_state"
    )
    return adata


def build_trajectory():
    adata = sct.datasets.bifurcation(200, 6)
    adata.X = 5 * np.sinh(adata.X)
    adata.obs["replicate"] = np.tile(["a", "b"], 100)
    sct.pp.arcsinh(adata)
    sct.tl.wishbone(adata, {"early": True})
    sct.tl.align_replicates(adata, "replicate")
    sct.tl.sts(adata, {"early": True}, max_vertices=6)
    sct.tl.name_branches(adata, {sct.get.branches(adata).query("is_tip").index[0]: "renamed"})
    return adata


def build_bgp():
    adata = sct.datasets.branching_genes(60, (0.2, 0.6, np.inf))
    return sct.tl.bgp(adata, "pseudotime", "branch", times=4, inducing=7, copy=True)


def build_clones():
    adata = sct.datasets.clones(60, 24, 3)
    sct.pp.filter_genotypes(adata, max_missing_per_cell=0.2)
    return sct.tl.bnpc(adata, n_chains=2, n_steps=100, copy=True)


def read_getters(name, adata):
    tables = {}
    if name == "counts":
        tables["markers"] = sct.get.markers(adata)
    elif name == "trajectory":
        tables["branches"] = sct.get.branches(adata).reset_index()
    elif name == "bgp":
        tables["bgp_curves"] = sct.get.bgp_curves(adata)
        tables["bgp_assignments"] = sct.get.bgp_assignments(adata)
    elif name == "clones":
        tables["clone_fractions"] = sct.get.clone_fractions(adata, "sample")
    trees = {key: sct.get.tree(adata, key).to_newick() for key in adata.uns if f"{key}_node" in adata.obs}
    return {"trees": trees, **{getter: table.to_dict("list") for getter, table in tables.items()}}


def write_archives(name, adata):
    with tempfile.TemporaryDirectory() as directory:
        h5ad_path = Path(directory, "data.h5ad")
        adata.write_h5ad(h5ad_path)
        (OUTPUT_DIRECTORY / f"{name}.h5ad.gz").write_bytes(gzip.compress(h5ad_path.read_bytes(), mtime=0))
        zarr_path = Path(directory, "data.zarr")
        adata.write_zarr(zarr_path)
        with zipfile.ZipFile(OUTPUT_DIRECTORY / f"{name}.zarr.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for path in sorted(zarr_path.rglob("*")):
                if path.is_file():
                    archive.write(path, path.relative_to(zarr_path))


def main():
    expected = {}
    builders = [build_counts, build_recovered, build_sanity, build_values, build_placed]
    for build in [*builders, build_states, build_trajectory, build_bgp, build_clones]:
        name = build.__name__.removeprefix("build_")
        adata = build()
        formats = {entry["format"] for entry in adata.uns.values() if isinstance(entry, dict) and "format" in entry}
        if formats != {1}:
            raise SystemExit(f"This sctrees writes format {formats}, not 1. Check out commit 8675eff.")
        write_archives(name, adata)
        expected[name] = read_getters(name, adata)
    (OUTPUT_DIRECTORY / "expected.json.gz").write_bytes(gzip.compress(json.dumps(expected).encode(), mtime=0))


if __name__ == "__main__":
    main()

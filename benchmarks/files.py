"""Time every reader on a small and a large file, and compare it with pandas or scanpy.

python benchmarks/files.py write DIRECTORY   # about 310 MB
python benchmarks/files.py time DIRECTORY
"""

import gzip
import shutil
import sys
import warnings
from functools import partial
from pathlib import Path

import anndata
import flowio
import h5py
import numpy as np
import pandas as pd
import scanpy as sc
from common import print_header, print_row, time_call
from scipy import io, sparse

import sctrees as sct

SCALES = {"small": 1, "large": 50}  # multiples of the smallest cell count of each format


def make_names(prefix, n_leaves):
    return [f"{prefix}{i}" for i in range(n_leaves)]


def write_counts(directory, scale, rng):
    n_cells = 200 * scale
    n_genes = 4000
    counts = rng.poisson(0.1, (n_genes, n_cells)).clip(0, 9).astype(np.uint8)
    text = np.full((n_genes, 2 * n_cells), ord("\t"), np.uint8)
    text[:, 1::2] = counts + ord("0")
    with (directory / "counts.tsv").open("wb") as file:
        file.write("\t".join(["GeneID", *make_names("c", n_cells)]).encode() + b"\n")
        file.writelines(b"g%d%s\n" % (gene, line.tobytes()) for gene, line in enumerate(text))
    matrix = sparse.csc_matrix(counts, dtype=np.int32)
    anndata.AnnData(matrix.T).write_h5ad(directory / "counts.h5ad")
    (cell_ranger_directory := directory / "10x").mkdir()
    io.mmwrite(cell_ranger_directory / "matrix.mtx", matrix)
    (cell_ranger_directory / "barcodes.tsv").write_text("\n".join(make_names("c", n_cells)))
    (cell_ranger_directory / "features.tsv").write_text(
        "".join(f"e{i}\tg{i}\tGene Expression\n" for i in range(n_genes))
    )
    for path in list(cell_ranger_directory.iterdir()):
        with path.open("rb") as source, gzip.open(f"{path}.gz", "wb", 1) as compressed:
            shutil.copyfileobj(source, compressed)
        path.unlink()
    with h5py.File(directory / "10x.h5", "w") as file:
        arrays = {name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")}
        texts = {"barcodes": make_names("c", n_cells), "features/feature_type": ["Gene Expression"] * n_genes}
        texts |= {f"features/{name}": make_names("g", n_genes) for name in ("id", "name", "genome")}
        for name, values in (arrays | {name: np.array(text, "S") for name, text in texts.items()}).items():
            file[f"matrix/{name}"] = values


def write_mutations(directory, scale, rng):
    calls = rng.integers(0, 4, (500, 200 * scale), np.int8)
    depth = rng.poisson(30, (2, 100, 200 * scale))
    np.savetxt(directory / "calls.txt", calls, "%d")
    fields = [
        [f"{ref}:{alt}:{genotype}" for ref, alt, genotype in variant]
        for variant in np.stack([*depth, calls[:100]], 2).tolist()
    ]
    pd.DataFrame(fields, make_names("m", 100)).to_csv(directory / "variants.csv", index_label="NAME")
    with h5py.File(directory / "tapestri.h5", "w") as file:
        for name in ("NGT", "DP", "GQ", "AF"):
            file.create_dataset(f"assays/dna_variants/layers/{name}", data=calls.T, compression=1)
        file["assays/dna_variants/ra/barcode"] = np.array(make_names("c", 200 * scale), "S")
        file["assays/dna_variants/ca/id"] = np.array(make_names("m", 500), "S")


def write_other_formats(directory, scale, rng):
    with (directory / "events.fcs").open("wb") as file:
        flowio.create_fcs(file, rng.random(10_000 * scale * 20).tolist(), ["Time", *make_names("FL", 19)])
    n_leaves = 2000 * scale
    parent = np.r_[-1, (np.arange(1, 2 * n_leaves - 1) - 1) // 2]
    tree = sct.Tree.from_parents(
        parent, rng.random(2 * n_leaves - 1), label=[""] * (n_leaves - 1) + make_names("c", n_leaves)
    )
    (directory / "final_bonsai").mkdir()
    (directory / "final_bonsai/tree.nwk").write_text(tree.to_newick())
    annotations = pd.DataFrame(
        {"type": rng.choice(make_names("type ", 20), n_leaves), "score": rng.random(n_leaves)},
        make_names("c", n_leaves),
    )
    annotations.sample(frac=1, random_state=0).to_csv(directory / "cells.csv")
    (directory / "sanity").mkdir()
    for name, width in {"delta": 100 * scale, "d_delta": 100 * scale, "mu": 1, "variance": 1}.items():
        np.savetxt(directory / f"sanity/{name}_vmax.txt", rng.uniform(0.1, 1, (1000, width)), "%.6f", "\t")
    pd.DataFrame(rng.poisson(1, (40 * scale, 100))).add_prefix("c").to_excel(directory / "book.xlsx")


def write_inputs(directory):
    for size, scale in SCALES.items():
        (directory / size).mkdir(parents=True)
        for write_format in (write_counts, write_mutations, write_other_formats):
            write_format(directory / size, scale, np.random.default_rng(0))


def time_readers(directory):
    warnings.simplefilter("ignore")
    cells = {
        size: anndata.AnnData(obs=pd.DataFrame(index=make_names("c", 2000 * scale))) for size, scale in SCALES.items()
    }
    pandas_readers = {"pandas.read_csv": partial(pd.read_csv, sep="\t", index_col=0)}
    cases = [
        ("Count table, 10,000 by 4,000", "counts.tsv", sct.io.read, pandas_readers | {"scanpy.read": sc.read}),
        ("10x directory, the same", "10x", sct.io.read, {"scanpy.read_10x_mtx": sc.read_10x_mtx}),
        ("10x h5, the same", "10x.h5", sct.io.read, {}),
        ("h5ad, the same", "counts.h5ad", sct.io.read, {}),
        ("Workbook, 100 by 2,000", "book.xlsx", sct.io.read, {"pandas.read_excel": pd.read_excel}),
        ("FCS, 500,000 by 20", "events.fcs", sct.io.read, {}),
        ("Mutation matrix, 10,000 by 500", "calls.txt", sct.io.read_mutations, {}),
        ("Tapestri, the same", "tapestri.h5", sct.io.read_mutations, {}),
        ("COMPASS, 10,000 by 100", "variants.csv", sct.io.read_mutations, {}),
        ("Annotations, 100,000", "cells.csv", lambda path: sct.io.read_annotations(path, cells[path.parent.name]), {}),
        ("Sanity directory, 5,000 by 1,000", "sanity", sct.io.read_sanity, {}),
        ("Newick, 100,000", "final_bonsai/tree.nwk", sct.io.read_newick, {}),
        ("Bonsai directory, 100,000", "final_bonsai", sct.io.read_bonsai, {}),
    ]
    print_header("Large file: cells by features", "Small, s", "Large, s", "Others on the large file, s")
    for label, name, reader, other_readers in cases:
        reader(directory / "small" / name)  # imports and compiles
        seconds = [time_call(reader, directory / size / name)[1] for size in SCALES]
        other_timings = [
            f"`{reader_name}` {time_call(other_reader, directory / 'large' / name)[1]:.2g}"
            for reader_name, other_reader in other_readers.items()
        ]
        print_row(label, *(f"{value:.2g}" for value in seconds), ", ".join(other_timings))


if __name__ == "__main__":
    {"write": write_inputs, "time": time_readers}[sys.argv[1]](Path(sys.argv[2]))

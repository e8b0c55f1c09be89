"""`io.read_bonsai`."""

import csv
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse
from scipy.sparse.csgraph import breadth_first_order

from sctrees._adata.inputs.validation import format_names
from sctrees._adata.storage.results import store_result, validate_target
from sctrees._adata.trees.external import build_external_tree_slots, read_external_tree
from sctrees._base.errors import InputError
from sctrees._base.log import logger
from sctrees._base.types import NULL
from sctrees._tree.tree import Tree
from sctrees.io._files import FilePath, convert_parse_errors, find_file, open_text, report_read_errors
from sctrees.io._formats.newick import read_newick
from sctrees.io._formats.sanity import find_sanity_files, read_sanity

_MAX_PATH_LENGTH = 250  # characters; longer strings in metadata.json are not tried as paths (file names end at 255)


def read_bonsai(path: FilePath, adata: AnnData | None = None, *, key_added: str = "bonsai") -> AnnData:
    """Read the results directory of the original Bonsai program, for :func:`sctrees.pl.explore` and the tree tools.

    Parameters
    ----------
    path
        The results directory, or its subdirectory `final_bonsai_...`.
    adata
        The cells that the tree was built from, with their genes and annotations. It is not modified. By default they
        are read from the Sanity directory that the results name; if that does not exist, the cells have no genes.
    key_added
        The key under which the tree is stored.

    Returns
    -------
    A new AnnData that contains the tree, in the slots that :func:`sctrees.tl.store_tree` lists.

    Notes
    -----
    The tree comes from `edgeInfo.txt` and `vertInfo.txt`, or else from the `.nwk` file, and the Sanity directory from
    `metadata.json`. The original's posteriors are not read.

    Examples
    --------
    >>> adata = sct.io.read_bonsai("results", sct.io.read("counts.h5ad"))  # doctest: +SKIP
    >>> sct.pl.tree(adata, "cell_type")  # doctest: +SKIP
    """
    with report_read_errors(path) as input_path:
        directories = find_tree_directories(input_path)
        if not directories:
            raise InputError(
                "it has no final_bonsai_... directory and no edgeInfo.txt. For a Newick file, use `tl.store_tree`."
            )
        if len(directories) > 1:
            names = format_names(directory.name for directory in directories)
            raise InputError(f"it contains several results. Pass one of {names}.")
        directory = directories[0]
        edges_path = find_file(directory, "edgeInfo.txt")
        tree = _read_edge_list(edges_path) if edges_path else read_newick(min(directory.glob("*.nwk")))
        cells = _read_input_cells(directory, tree) if adata is None else adata
        validate_target(cells, key_added, copy=True)
        slots = build_external_tree_slots(cells, key_added, read_external_tree(tree, "path"), "path")
    logger.info("Read %s: a tree with %s leaves", directory.name, f"{len(tree.leaves):,}")
    result = store_result(
        cells, key_added, tool="read_bonsai", params={"source": "the original Bonsai"}, copy=adata is not None, **slots
    )
    return cells if result is None else result


def find_tree_directories(directory: Path) -> list[Path]:
    """Return the subdirectories `final_bonsai_...` that contain a tree; without any, `directory` if it contains one.

    A Newick file counts only in a directory of that name, since any directory may contain one.
    """
    return [
        candidate
        for candidate in sorted(directory.glob("final_bonsai*")) or [directory]
        if find_file(candidate, "edgeInfo.txt")
        or (candidate.resolve().match("final_bonsai*") and any(candidate.glob("*.nwk")))
    ]


def _read_edge_list(edges_path: Path) -> Tree:
    """Read `edgeInfo.txt` and `vertInfo.txt`, which, unlike the Newick file, preserve any cell name."""
    if (vertices_path := find_file(edges_path.parent, "vertInfo.txt")) is None:
        raise InputError("it has edgeInfo.txt but no vertInfo.txt, which names the cells. Copy the whole directory.")
    with (
        report_read_errors(vertices_path),
        open_text(vertices_path) as file,
        convert_parse_errors("Bonsai's table of vertices", ValueError),
    ):
        vertices = pd.read_csv(
            file, sep="\t", usecols=["vertInd", "vertName"], dtype=str, na_filter=False, quoting=csv.QUOTE_NONE
        )
        vertex_ids = pd.Index(vertices["vertInd"].astype(int))
    n_nodes = len(vertices)
    with report_read_errors(edges_path), open_text(edges_path) as file:
        with convert_parse_errors("Bonsai's table of edges", ValueError):
            edges = np.loadtxt(file, usecols=(0, 1, 2), ndmin=2)
        has_tree_size = n_nodes >= 2 and len(edges) == n_nodes - 1
        if not (has_tree_size and vertex_ids.is_unique and np.isin(edges[:, :2], vertex_ids).all()):
            raise InputError(
                f"its {len(edges):,} edges do not connect the {n_nodes:,} vertices. One of the files is truncated."
            )
        source, target = (vertex_ids.get_indexer(pd.Index(ids.astype(int))) for ids in edges[:, :2].T)
        root = np.setdiff1d(np.arange(n_nodes), target)[0]
        graph = sparse.csr_matrix((np.ones(n_nodes - 1), (source, target)), (n_nodes, n_nodes))
        visited, parent = breadth_first_order(graph, root, directed=False)
        if len(visited) < n_nodes:
            raise InputError("its edges do not form one tree.")
    length = np.zeros(n_nodes)
    length[np.where(parent[target] == source, target, source)] = edges[:, 2]
    return Tree.from_parents(parent.clip(NULL), length, label=vertices["vertName"].to_numpy(object))


def _read_input_cells(directory: Path, tree: Tree) -> AnnData:
    """Read the Sanity output that `metadata.json` names, or else return the tree's cells without genes."""
    metadata: dict[str, Any] = {}
    if path := find_file(directory, "metadata.json"):
        with report_read_errors(path), open_text(path) as file, convert_parse_errors("JSON", json.JSONDecodeError):
            metadata = json.load(file)
    names = [value for value in metadata.values() if isinstance(value, str) and 0 < len(value) < _MAX_PATH_LENGTH]
    # Relative paths refer to Bonsai's working directory, which is often an ancestor of the results.
    candidates = [ancestor / name for name in names for ancestor in directory.resolve().parents]
    for candidate in (*candidates, directory.parent):
        if find_sanity_files(candidate):
            return read_sanity(candidate)
    logger.info("The input data of this tree were not found, so its cells have no genes. Pass the data as `adata`")
    is_cell = (tree.is_leaf & (tree.label != "")) | pd.Index(tree.label).isin(metadata.get("cellIds") or ())
    return AnnData(np.empty((is_cell.sum(), 0), np.float32), pd.DataFrame(index=tree.label[is_cell].tolist()))

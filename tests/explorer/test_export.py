"""Labels, in the page and in its SVG outside a browser."""

import io
import re

import anndata
import numpy as np
import pytest
from PIL import Image

from sctrees._adata.storage.results import store_result
from sctrees._adata.trees.serialization import build_group_tree_slots
from sctrees._tree.tree import Tree

pytestmark = pytest.mark.needs("playwright")

SIZES = {"C0": 300, "C1": 2, "C2": 1, "C3": 3, "C4": 200, "C5": 2}


@pytest.fixture
def viewer(open_viewer):
    """Small clones next to one another, whose labels collide."""
    tree = Tree.from_newick("(((C2:1,C3:1)C1:1,C4:2)C0:1,C5:3);")
    names = np.repeat(list(SIZES), list(SIZES.values()))
    adata = anndata.AnnData(shape=(len(names), 0))
    nodes = np.array([list(tree.label).index(name) for name in names])
    slots = build_group_tree_slots("bnpc", tree, nodes)
    slots["obs"]["bnpc_clone"] = names
    store_result(adata, "bnpc", tool="simulation", params={}, **slots)
    adata.uns["bnpc_clone_colors"] = [f"#00000{i}" for i in range(len(SIZES))]
    return open_viewer(adata, None, key="bnpc")


def test_each_label_leads_to_a_cell_of_its_clone(viewer):
    dots = viewer.get_dots()
    labels = viewer.get_labels()
    paths = viewer.download_svg().findall("{*}svg/{*}path[@class='sct-leader']")
    leaders = np.array([re.findall(r"[\d.]+", path.get("d")) for path in paths], float)
    assert set(labels) == set(SIZES)
    for name, (_, y) in labels.items():
        start = leaders[np.abs(leaders[:, -1] + 4 - y).argmin(), :2]
        nearest = np.hypot(*(dots[["cx", "cy"]].to_numpy() - start).T).argmin()
        assert dots["fill"][nearest] == f"#00000{name[1]}"
    assert np.diff(sorted(y for _, y in labels.values())).min() > 13.9


@pytest.mark.needs("cairosvg")
def test_labels_are_legible_in_cairosvg(viewer):
    import cairosvg

    image = np.asarray(Image.open(io.BytesIO(cairosvg.svg2png(viewer.download_file("SVG")))).convert("L"))
    for x, y in np.array(list(viewer.get_labels().values()), int):
        assert (image[y - 9 : y + 1, x - 8 : x + 8] < 128).sum() > 15

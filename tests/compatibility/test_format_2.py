"""Each tool's contract case, as the first commit of format 2 stored it, can be read and plotted."""

import gzip
import runpy
from pathlib import Path

import anndata
import pytest
from matplotlib import pyplot as plt

import sctrees as sct

FIXTURES = sorted(Path(__file__).parent.glob("format_2/*.h5ad.gz"))
CASE_DIRECTORY = Path(__file__).parents[1] / "contract" / "cases"


@pytest.mark.parametrize("name", [path.name.removesuffix(".h5ad.gz") for path in FIXTURES])
def test_a_stored_result_can_be_read_and_plotted(name, tmp_path):
    case = runpy.run_path(str(CASE_DIRECTORY / f"{name}.py"))["CASE"]
    for package in case.needs:
        pytest.importorskip(package)
    path = tmp_path / "result.h5ad"
    path.write_bytes(gzip.decompress((FIXTURES[0].parent / f"{name}.h5ad.gz").read_bytes()))
    adata = anndata.read_h5ad(path)
    assert adata.uns[name]["format"] == 2
    if case.read:
        case.read(adata.copy())
    if case.has_tree:
        assert len(sct.get.tree(adata, name).leaves) == adata.n_obs
        sct.tl.cut_tree(adata, key=name)
        assert adata.obs[f"{name}_cluster"].notna().all()
    if case.plot:
        case.plot(adata)
        assert any(ax.has_data() for ax in plt.gcf().axes)

import anndata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from scipy import sparse

import sctrees as sct

VALUES = np.array([[0, 5, -300], [50, 0, 150], [1000, 7, 0]])


def build_adata(matrix_type=np.array):
    return AnnData(matrix_type(VALUES), var=pd.DataFrame(index=["CD4", "CD8", "Time"]))


@pytest.mark.parametrize("matrix_type", [np.array, np.float32, sparse.csr_matrix, sparse.csc_array])
def test_values_and_matrix_type(matrix_type):
    adata = build_adata(matrix_type)
    adata.layers["raw"] = adata.X
    sct.pp.arcsinh(adata)
    np.testing.assert_allclose(adata.to_df(), np.arcsinh(VALUES / 5), rtol=1e-6)
    np.testing.assert_array_equal(adata.to_df("raw"), VALUES)
    assert type(adata.X) is type(matrix_type(VALUES))


def test_each_channel_has_its_own_cofactor_and_is_transformed_once():
    adata = build_adata()
    sct.pp.arcsinh(adata, {"CD8": 150})
    sct.pp.arcsinh(adata, 2, mask_var=[True, False, False])
    with pytest.raises(ValueError, match=r"'CD4', 'CD8' .* already"):
        sct.pp.arcsinh(adata)
    np.testing.assert_allclose(adata.X, np.c_[np.arcsinh(VALUES[:, :2] / [2, 150]), VALUES[:, 2]])
    np.testing.assert_array_equal(adata.var["arcsinh_cofactor"], [2, 150, np.nan])


@pytest.mark.filterwarnings("ignore::anndata.ImplicitModificationWarning")
def test_layers_views_and_files_do_not_modify_the_original(tmp_path):
    adata = build_adata()
    adata.layers["mine"] = VALUES.copy()
    adata.write_h5ad(tmp_path / "in.h5ad")
    view = adata[:]
    backed = anndata.read_h5ad(tmp_path / "in.h5ad", backed="r+")
    sct.pp.arcsinh(view)
    sct.pp.arcsinh(adata, layer="mine")
    with pytest.raises(ValueError, match="overwrite"):
        sct.pp.arcsinh(backed)
    for transformed in view.X, adata.layers["mine"], sct.pp.arcsinh(backed, copy=True).X:
        np.testing.assert_allclose(transformed, np.arcsinh(VALUES / 5))
    np.testing.assert_array_equal(adata.X, VALUES)


@pytest.mark.parametrize("cofactor", [0, -5, np.nan, {"CD4": 0}, {"CD3": 5}])
def test_invalid_cofactors_raise(cofactor):
    with pytest.raises((ValueError, KeyError), match="`cofactor`"):
        sct.pp.arcsinh(build_adata(), cofactor)

"""The shared numerical routines against literal NumPy and SciPy versions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from sctrees._base.parallel import Workers
from sctrees._numerics.aggregation import sum_by_group
from sctrees._numerics.neighbors import find_knn, find_knn_kdtree
from sctrees._numerics.normalization import compute_scale_factors, normalize_in_place
from sctrees._numerics.pca import compute_principal_axes
from sctrees._numerics.sparse_product import sum_rows


def test_knn_matches_sorted_distances():
    points = np.random.default_rng(0).normal(size=(700, 4))
    distances = cdist(points, points)
    indices, squared = find_knn(points, points, 5, Workers(1))
    assert_array_equal(indices, distances.argsort(axis=1)[:, :5])
    assert_allclose(squared, np.sort(distances, axis=1)[:, :5] ** 2, atol=1e-12)
    assert_array_equal(find_knn_kdtree(points, 5, Workers(1))[0], indices)


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_normalization_scales_the_selected_genes_to_the_median_library_size(convert):
    values = convert(np.array([[1.0, 1, 7], [0, 0, 7], [2, 4, 7]]))
    factors = compute_scale_factors(np.array([2.0, 0, 6]))
    normalize_in_place(values, factors, log=True, genes=np.array([True, True, False]))
    expected = np.c_[np.log1p([[2, 2], [0, 0], [4 / 3, 8 / 3]]), [7, 7, 7]]
    assert_allclose(sparse.csr_array(values).toarray(), expected)


def test_sum_by_group():
    assert_array_equal(sum_by_group(np.array([[1.0], [2], [4]]), np.array([2, 0, 2])), [[2], [0], [5]])


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array, sparse.csc_array])
def test_sum_rows_matches_the_dense_product(convert):
    rng = np.random.default_rng(0)
    weights = rng.random((5, 30)) * (rng.random((5, 30)) < 0.3)
    values = rng.poisson(0.3, (30, 7)).astype(float)
    weights[2] = values[-1] = 0
    assert_allclose(sum_rows(sparse.csr_array(weights), convert(values)), weights @ values)


def test_principal_axes_match_the_svd():
    points = np.random.default_rng(0).normal(size=(200, 6)) * [9, 5, 1, 1, 1, 1]
    _, expected_values, expected_axes = np.linalg.svd(points)
    axes, singular_values = compute_principal_axes(points, 2, seed=0)
    assert_allclose(singular_values, expected_values[:2])
    assert_allclose(np.abs(axes), np.abs(expected_axes[:2]), atol=1e-9)

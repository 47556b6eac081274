"""The blocked products and factorisation, against NumPy, across the edges of their blocks."""

import numpy as np
import pytest
import scipy.sparse
from threadpoolctl import threadpool_limits

from athena_py.fitting._design import Design
from athena_py.fitting._metric import cholesky, forced_cholesky, lasso_step, row_products

pytestmark = pytest.mark.kernels


def definite(size):
    root = np.random.default_rng(size).normal(size=(size, size + 5))
    return root @ root.T + np.eye(size)


@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (7, 25, 3), (24, 23, 256), (289, 49, 257), (50, 301, 600)]
)
def test_row_products(shape):
    rng = np.random.default_rng(0)
    left, right = (rng.normal(size=(rows, shape[2])) for rows in shape[:2])
    np.testing.assert_allclose(row_products(left, right), left @ right.T, rtol=0, atol=1e-12)


@pytest.mark.parametrize("size", [1, 2, 32, 33, 34, 65, 311])
def test_factor_its_inverse_and_division(size):
    matrix, right = definite(size), np.arange(size) - 2.5
    factor, expected = cholesky(matrix, 1e-13), np.linalg.cholesky(matrix)
    np.testing.assert_allclose(factor.lower, expected, rtol=0, atol=1e-11)
    np.testing.assert_allclose(factor.inverse_root() @ expected, np.eye(size), rtol=0, atol=1e-12)
    np.testing.assert_allclose(matrix @ factor.solve(right), right, rtol=0, atol=1e-9)


@pytest.mark.parametrize("entry", [-1.0, 0.0, np.nan, np.inf])
@pytest.mark.parametrize("at", [0, 40, 99])
def test_no_factor_with_a_bad_diagonal(at, entry):
    matrix = definite(100)
    matrix[at, at] = entry
    assert cholesky(matrix, 1e-13) is None


def test_same_bits_on_any_number_of_threads():
    matrix, found = definite(700), set()
    for threads in (1, 2, 7):
        with threadpool_limits(threads, "openmp"):
            factor = cholesky(matrix, 1e-13)
            parts = factor.lower, factor.inverse_root(), row_products(matrix, matrix[:333])
        found.add(b"".join(part.tobytes() for part in parts))
    assert len(found) == 1


@pytest.mark.parametrize(("size", "rank"), [(1, 0), (5, 2), (70, 40)])
def test_a_singular_matrix_is_factorised_almost_unchanged(size, rank):
    root = np.random.default_rng(0).normal(size=(size, rank))
    lower = forced_cholesky(root @ root.T, np.ones(size)).lower
    assert (lower.diagonal() > 0).all()
    np.testing.assert_allclose(lower @ lower.T, root @ root.T, rtol=0, atol=1e-8)


@pytest.mark.parametrize("penalty", [0.01, 1.0, 100.0])
@pytest.mark.parametrize(("size", "rows"), [(1, 3), (9, 30), (90, 40)])
def test_a_lasso_step_ends_at_the_optimum(size, rows, penalty):
    rng = np.random.default_rng(0)
    X, y, start = rng.normal(size=(rows, size)), rng.normal(size=rows), rng.normal(size=size)
    lasso = penalty * (np.arange(size) != 3)
    coef = start + lasso_step(X.T @ X, X.T @ (X @ start - y), start, lasso)
    gradient, kept = X.T @ (X @ coef - y), coef != 0
    np.testing.assert_allclose(gradient[kept], -(lasso * np.sign(coef))[kept], atol=1e-9)
    assert (np.abs(gradient) <= lasso + 1e-9).all()


@pytest.mark.parametrize("share", [0, 0.3, 1])
@pytest.mark.parametrize("types", [(np.float64, np.int32), (np.float32, np.int64)], ids=str)
@pytest.mark.parametrize("shape", [(0, 5), (1, 1), (1001, 7), (3001, 900)], ids=str)
def test_some_sparse_columns(shape, types, share):
    rng = np.random.default_rng(0)
    dense = (rng.normal(size=shape) * (rng.random(shape) < 0.2)).astype(types[0])
    X, features = scipy.sparse.csr_array(dense), np.flatnonzero(rng.random(shape[1]) < share)
    X.indices, X.indptr = X.indices.astype(types[1]), X.indptr.astype(types[1])
    design = Design([X], np.arange(shape[1]), True, *rng.random((2, shape[1])))
    np.testing.assert_array_equal(design.subset(features).parts[0].toarray(), dense[:, features])

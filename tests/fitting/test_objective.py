import pickle

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_limits

from athena_py import BCELoss, CCELoss, HuberLoss, LinearObjective, PointwiseLoss, PseudoHuberLoss
from athena_py._ranks import Ranks
from athena_py.fitting import Blocks
from athena_py.fitting._model import HESSIAN, NO_MATRIX, Model

pytestmark = pytest.mark.kernels


class Quartic(PointwiseLoss):
    def evaluate(self, predicted, expected):
        r = predicted - expected
        return r**4, 4 * r**3, 12 * r**2


def data(rows, features, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features)).astype(np.float32).astype(float)
    return X, X.sum(axis=1) + rng.standard_t(3, rows), rng


def reference(X, y, loss, params, weights=None):
    Z = np.c_[X, np.ones(len(X))]
    value, slope = loss.value_and_gradient(Z @ params, y, weights)
    return value, Z.T @ slope, (Z.T * loss.hessian(Z @ params, y, weights)) @ Z


def with_target_in_the_middle(X):
    middle = X.shape[1] // 2
    table = np.insert(X, middle, np.nan, axis=1)
    parts = [table[:5], table[5:5], np.asfortranarray(table[5:30]), table[30:].astype(np.float32)]
    return Blocks(parts, np.delete(np.arange(table.shape[1]), middle))


def with_long_indices(X):
    matrix = scipy.sparse.csr_array(X.astype(np.float32))
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


LAYOUTS = {
    "c": lambda X: X,
    "fortran": np.asfortranarray,
    "float32": lambda X: X.astype(np.float32),
    "fortran32": lambda X: np.asfortranarray(X, np.float32),
    "leading": lambda X: np.c_[X, X][:, : X.shape[1]],
    "strided": lambda X: np.repeat(np.repeat(X, 2, 0), 2, 1)[::2, ::2],
    "reversed": lambda X: X[::-1].copy()[::-1],
    "swapped": lambda X: X.astype(">f8"),
    "blocks": with_target_in_the_middle,
    "csr": scipy.sparse.csr_array,
    "csc": scipy.sparse.csc_matrix,
    "csr64": with_long_indices,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(1, 1), (37, 3), (301, 8), (530, 19), (70, 127), (9001, 31)])
def test_every_layout_matches_numpy(layout, shape):
    X, y, rng = data(*shape)
    params, weights = rng.normal(size=shape[1] + 1), rng.integers(0, 3, shape[0]) + 0.0
    weights[0] = 1
    loss = PseudoHuberLoss(2.0)
    objective = LinearObjective(LAYOUTS[layout](X), y, loss, sample_weight=weights)
    value, gradient, hessian = reference(X, y, loss, params, weights)
    assert objective(params) == pytest.approx(value, rel=1e-13)
    np.testing.assert_allclose(objective.gradient(params), gradient, atol=1e-13)
    np.testing.assert_allclose(objective.hess(params), hessian, atol=1e-13)
    np.testing.assert_allclose(objective.hessp(params, params), hessian @ params, atol=1e-12)


@pytest.mark.parametrize("layout", ["c", "fortran", "float32", "fortran32", "leading", "blocks"])
@pytest.mark.parametrize(
    "shape", [(70_001, 9), (35_002, 16), (11_003, 50), (902, 700), (9, 70_000)]
)
def test_large_x_is_read_in_place_and_rows_of_no_weight_are_ignored(layout, shape):
    X, y, rng = data(*shape)
    params, loss = rng.normal(size=shape[1] + 1), HuberLoss(2.0)
    for weights in None, (np.arange(len(y)) % 997 != 3) * 1.0:
        value, slope = loss.value_and_gradient(X @ params[:-1] + params[-1], y, weights)
        held = X if weights is None else np.where(weights[:, None], X, np.nan)
        ours = LinearObjective(LAYOUTS[layout](held), y, loss, sample_weight=weights)
        assert ours(params) == pytest.approx(value, rel=1e-12)
        np.testing.assert_allclose(ours.gradient(params), [*slope @ X, slope.sum()], atol=1e-12)


@given(
    st.integers(1, 1100),
    st.integers(1, 41),
    st.sampled_from(["c", "fortran", "float32", "fortran32", "leading", "strided", "blocks"]),
    st.booleans(),
)
def test_a_fit_sees_centred_and_scaled_rows_of_any_shape(rows, features, layout, intercept):
    X, y, rng = data(rows, features)
    centre, factor = rng.normal(size=features), np.exp2(rng.integers(-3, 3, features))
    Z = np.c_[(X - centre) * factor, np.ones((rows, int(intercept)))]
    coef, loss = rng.normal(size=Z.shape[1]), PseudoHuberLoss(2.0)
    model = Model(LAYOUTS[layout](X), y, loss, None, intercept, Ranks())
    model = model.replace(design=model.design.standardised(centre, factor))
    slope, curvature = loss.gradient(Z @ coef, y), loss.hessian(Z @ coef, y)
    np.testing.assert_allclose(model.predict(coef), Z @ coef, atol=1e-12)
    for matrix in NO_MATRIX, HESSIAN:
        sums = model.sums(coef, matrix)
        np.testing.assert_allclose(sums.gradient, slope @ Z, atol=1e-12)
    np.testing.assert_allclose(sums.matrix, (Z.T * curvature) @ Z, atol=1e-12)


def test_python_loss_with_sum_and_penalty():
    X, y, rng = data(50, 4)
    params, loss = rng.normal(size=5), Quartic(reduction="sum")
    objective = LinearObjective(X, y, loss, l2=3.0)
    value, gradient, hessian = reference(X, y, loss, params)
    ridge = np.diag([3.0, 3, 3, 3, 0])
    assert objective(params) == pytest.approx(value + params @ ridge @ params / 2)
    np.testing.assert_allclose(objective.gradient(params), gradient + ridge @ params)
    np.testing.assert_allclose(objective.hess(params), hessian + ridge)
    np.testing.assert_allclose(objective.hessp(params, params), (hessian + ridge) @ params)


@pytest.mark.parametrize("soft", [False, True])
def test_multinomial_derivatives(soft):
    X, _, rng = data(300, 9)
    y = rng.random((300, 3)) if soft else rng.integers(0, 3, 300)
    loss, params = CCELoss(from_logits=True), rng.normal(size=30)
    objective = LinearObjective(X, y, loss)
    Z = np.c_[X, np.ones(300)]
    value, slope = loss.value_and_gradient(Z @ params.reshape(3, 10).T, y)
    assert objective(params) == pytest.approx(value)
    np.testing.assert_allclose(objective.gradient(params), (slope.T @ Z).ravel(), atol=1e-13)
    numeric = scipy.optimize.approx_fprime(params, objective.gradient)
    np.testing.assert_allclose(objective.hess(params), numeric, atol=1e-6)
    np.testing.assert_allclose(objective.hessp(params, params), objective.hess(params) @ params)


@pytest.mark.parametrize(
    "method", ["L-BFGS-B", "BFGS", "Newton-CG", "trust-ncg", "trust-exact", "trust-constr"]
)
def test_scipy_reaches_the_exact_huber_fit(method):
    y = [1.2, 2.9, 5.3, 6.8, 9.1, 30, 13.2, 14.7, 17.4, 18.8]
    objective = LinearObjective(np.arange(10.0)[:, None], y, HuberLoss())
    second = {"hess": objective.hess} if method == "trust-exact" else {"hessp": objective.hessp}
    result = scipy.optimize.minimize(
        objective.value_and_gradient,
        [2.1, 1.0],
        jac=True,
        method=method,
        tol=1e-10,
        **({} if "BFGS" in method else second),
    )
    np.testing.assert_allclose(result.x, [7381 / 3700, 218 / 185], rtol=1e-6)


def test_same_bits_on_any_number_of_threads():
    X, y, rng = data(40_001, 20)
    objective, params = LinearObjective(X, y, "log_cosh"), rng.normal(size=21)
    results = set()
    for threads in (1, 2, 7):
        with threadpool_limits(threads, "openmp"):
            results.add(
                pickle.dumps((objective.value_and_gradient(params), objective.hess(params)))
            )
    assert len(results) == 1


def test_pickles_and_follows_its_loss():
    X, y, rng = data(40, 3)
    objective, params = LinearObjective(X, y, HuberLoss(), intercept=False), rng.normal(size=3)
    copy = pickle.loads(pickle.dumps(objective))
    objective.loss.gamma = 0.1
    assert objective(params) == pytest.approx(HuberLoss(0.1)(X @ params, y))
    assert copy(params) == pytest.approx(HuberLoss()(X @ params, y))


def test_bad_input_is_named():
    X, y, _ = data(10, 2)
    with pytest.raises(ValueError, match=r"params has shape \(2,\).*\(3,\)"):
        LinearObjective(X, y, "mse")([1, 2])
    with pytest.raises(ValueError, match="from_logits=True"):
        LinearObjective(X, y > 0, BCELoss())
    with pytest.raises(ValueError, match="reduction"):
        LinearObjective(X, y, HuberLoss(reduction="none"))
    X[4, 1] = np.inf
    with pytest.raises(ValueError, match=r"X\[4, 1\] is inf"):
        LinearObjective(X, y, "mse")


def test_hessp_follows_the_loss_and_survives_pickling():
    rng = np.random.default_rng(0)
    objective = LinearObjective(rng.normal(size=(99, 3)), rng.normal(size=99), "huber")
    params, vector = rng.normal(size=(2, 4))
    for gamma in 0.5, 1, 2, 0.5:
        objective.loss.gamma = gamma
        assert_allclose(objective.hessp(params, vector), objective.hess(params) @ vector)
    copy = pickle.loads(pickle.dumps(objective))
    assert_allclose(copy.hessp(params, vector), objective.hess(params) @ vector)


@given(
    st.integers(1, 300), st.integers(1, 41), st.integers(2, 19), st.sampled_from(sorted(LAYOUTS))
)
def test_any_number_of_classes_matches_numpy(rows, features, classes, layout):
    X, _, rng = data(rows, features)
    y, params = rng.dirichlet(np.ones(classes), rows), rng.normal(size=(classes, features + 1))
    Z, loss = np.c_[X, np.ones(rows)], CCELoss(from_logits=True)
    value, slope = loss.value_and_gradient(Z @ params.T, y)
    ours = LinearObjective(LAYOUTS[layout](X), y, loss).value_and_gradient(params.ravel())
    assert ours[0] == pytest.approx(value, rel=1e-12)
    assert_allclose(ours[1], (slope.T @ Z).ravel(), atol=1e-12)

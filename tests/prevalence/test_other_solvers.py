"""SciPy's solvers, the grid and the ternary search; users' losses; refusals."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog

from athena_py import (
    BaseLoss,
    ConvergenceWarning,
    EnergyLoss,
    HuberLoss,
    LeastSquaresLoss,
    MixtureNegativeLogLikelihoodLoss,
    PointwiseLoss,
    get_loss,
    solve_prevalence,
)
from athena_py.prevalence import _general

RUNS = [(s, 2) for s in ("bounded", "ternary")]
RUNS += [(s, classes) for s in ("slsqp", "trust-constr") for classes in (2, 5)]


def problem(name, classes, seed=0):
    generator = np.random.default_rng(seed)
    matrix = generator.dirichlet(np.ones(20), classes).T * generator.uniform(1, 2, classes)
    truth = generator.dirichlet(np.ones(classes))
    truth[2:3] = 0
    target = matrix @ truth * generator.uniform(0.8, 1.2, 20) / truth.sum()
    if name == "energy":
        return -matrix.T @ matrix, -target @ matrix
    return (matrix**3, None) if name in ("ml", "nll") else (matrix, target)


def squares(mixture, target):
    return ((mixture - target) ** 2).sum()


@pytest.mark.parametrize(("solver", "classes"), RUNS)
@pytest.mark.parametrize("name", ["ls", "hellinger", "topsoe", "huber", "energy", "ml", "nll"])
def test_every_solver_finds_newtons_answer(name, solver, classes):
    arguments = problem(name, classes)
    best, result = (solve_prevalence(name, *arguments, solver=s) for s in ("auto", solver))
    assert result.converged is True
    assert_allclose(result.prevalence, best.prevalence, atol=1e-6)
    assert result.loss == pytest.approx(best.loss, abs=1e-9)


@pytest.mark.parametrize("solver", ["slsqp", "trust-constr", "bounded", "ternary", "grid"])
@pytest.mark.parametrize("name", ["hellinger", "euclidean"])
def test_a_root_is_certified_at_an_exact_match(name, solver):
    matrix = problem(name, 2)[0]
    truth = np.array([[0.3, 0.7], [1, 0]])
    result = solve_prevalence(name, matrix, truth @ matrix.T, solver)
    assert result.converged.all()
    assert_allclose(result.prevalence, truth, atol=1e-5)


@pytest.mark.parametrize("loss", ["ls", "topsoe", "huber", squares])
def test_the_grid_reports_its_gap_without_a_warning(loss):
    matrix, target = problem(loss, 2)
    result = solve_prevalence(loss, matrix, target, "grid")
    function = get_loss("ls" if loss is squares else loss)
    shares = np.linspace(0, 1, 101)
    share = shares[np.argmin([function(matrix @ [1 - s, s], target) for s in shares])]
    assert_array_equal(result.prevalence, [1 - share, share])
    gradient = function.gradient(matrix @ result.prevalence, target) @ matrix
    assert result.gap == pytest.approx(gradient @ result.prevalence - gradient.min(), rel=1e-5)
    assert not result.converged


@pytest.mark.parametrize("unit", [1e-12, 1, 1e12])
@pytest.mark.parametrize("loss", ["ls", squares])
def test_convergence_is_checked_not_trusted(loss, unit, monkeypatch):
    matrix, target = (unit * array for array in problem(loss, 4))
    assert solve_prevalence(loss, matrix, target, "slsqp").converged
    monkeypatch.setitem(_general.METHODS, "slsqp", lambda objective: np.full(4, 0.25))
    with pytest.warns(ConvergenceWarning, match="1 of 2 bags, first in bag 1"):
        result = solve_prevalence(loss, matrix, [matrix.mean(axis=1), target], "slsqp")
    assert_array_equal(result.converged, [True, False])


class Squares(BaseLoss):
    def __call__(self, mixture, target):
        return squares(mixture, target)


class SquaresWithGradient(Squares):
    calls = 0

    def gradient(self, mixture, target):
        self.calls += 1
        return 2 * (mixture - target)


class PythonSquares(PointwiseLoss):
    def evaluate(self, predicted, expected):
        return (predicted - expected) ** 2, 2 * (predicted - expected), 2


@pytest.mark.parametrize(("solver", "classes"), [*RUNS, ("auto", 2), ("auto", 5)])
@pytest.mark.parametrize("make", [lambda: squares, Squares, SquaresWithGradient, PythonSquares])
def test_users_smooth_loss(make, solver, classes):
    loss, arguments = make(), problem("ls", classes)
    result = solve_prevalence(loss, *arguments, solver=solver)
    assert result.converged is True
    assert result.gap < 1e-7
    assert_allclose(result.prevalence, solve_prevalence("ls", *arguments).prevalence, atol=1e-6)
    assert getattr(loss, "calls", 1) > 0


def test_users_likelihood_is_called_with_the_prevalence():
    tables = [np.eye(3)[[0, 0, 1, 2]], np.eye(3)[[0, 1, 1, 1, 1]]]
    result = solve_prevalence(lambda p, table: -np.log(table @ p).sum(), tables)
    assert_allclose(result.prevalence, [[0.5, 0.25, 0.25], [0.2, 0.8, 0]], atol=1e-6)


@pytest.mark.parametrize("base", [LeastSquaresLoss, HuberLoss, EnergyLoss])
def test_a_subclass_with_its_own_call_is_respected(base):
    class Pulled(base):
        def __call__(self, first, *others):
            return squares(first, [0.2, 0.3, 0.5])

    result = solve_prevalence(Pulled(), np.eye(3), [1, 0, 0])
    assert_allclose(result.prevalence, [0.2, 0.3, 0.5], atol=1e-6)


@pytest.mark.parametrize("classes", [2, 3, 6])
@pytest.mark.parametrize("loss", ["mae", lambda m, q: np.abs(m - q).mean()])
def test_a_kinked_loss_reaches_the_linear_programs_minimum(loss, classes):
    for seed in range(3):
        matrix, target = problem("mae", classes, seed)
        exact = linprog(
            np.r_[np.zeros(classes), np.ones(40) / 20],
            A_eq=np.block([[matrix, np.eye(20), -np.eye(20)], [np.ones(classes), np.zeros(40)]]),
            b_eq=np.r_[target, 1],
        )
        result = solve_prevalence(loss, matrix, target)
        assert result.converged
        assert result.loss == pytest.approx(exact.fun, rel=1e-6)


def test_a_crease_is_not_taken_for_a_minimum(monkeypatch):
    def creased(p, _):
        return 10 * abs(p[0] - p[1]) + 10 * abs(p[2] - p[3]) + p[0]

    monkeypatch.setitem(_general.METHODS, "slsqp", lambda objective: np.full(4, 0.25))
    with pytest.warns(ConvergenceWarning):
        solve_prevalence(creased, np.eye(4), solver="slsqp")
    assert_allclose(solve_prevalence(creased, np.eye(4)).prevalence, [0, 0, 0.5, 0.5], atol=1e-6)


@pytest.mark.parametrize("classes", [2, 4])
def test_a_maximum_is_not_taken_for_a_minimum(classes):
    result = solve_prevalence(lambda p, _: -p @ p, np.eye(classes))
    assert result.converged
    assert result.loss == pytest.approx(-1)


GOOD = np.array([[0.8, 0.3], [0.2, 0.7]])
BAD = np.array([[0.8, 0.3], [np.nan, 0.7]])


@pytest.mark.parametrize("solver", ["auto", "slsqp"])
@pytest.mark.parametrize(
    ("loss", "matrix", "target", "error", "message"),
    [
        ("ls", BAD, [1, 0], ValueError, r"matrix\[1, 0\] is nan"),
        (squares, BAD, [1, 0], ValueError, r"matrix\[1, 0\] is nan"),
        ("ls", [GOOD, BAD], [1, 0], ValueError, r"matrix\[1, 1, 0\] is nan in bag 1"),
        ("energy", GOOD, [[1, 0], [1, np.inf]], ValueError, r"target\[1, 1\] is inf in bag 1"),
        (
            "topsoe",
            GOOD,
            [[1, 0], [1, -1]],
            ValueError,
            "bag 1, but it must be finite and at least 0",
        ),
        ("topsoe", GOOD, [[1, 0], [0, 0]], ValueError, r"target\[1\] sums to 0.0 in bag 1"),
        ("jeffreys", GOOD * [1, 0], [1, 0], ValueError, "column 1 of matrix sums to 0"),
        ("bce", GOOD, [2, 0], ValueError, "between 0 and 1"),
        ("ml", [GOOD, -GOOD[:1]], None, ValueError, "bag 1, but it must be finite and at least 0"),
        ("ml", [GOOD, 0 * GOOD], None, ValueError, "all zero in bag 1"),
        ("ml", [GOOD, GOOD[:0]], None, ValueError, r"bag 1\) is empty"),
        ("ml", [GOOD, np.ones((2, 3))], None, ValueError, "bag 1 must be items x 2 classes"),
        ("ml", [], None, ValueError, "matrix is empty"),
        ("ml", GOOD, [1, 0], TypeError, "takes no target"),
        (MixtureNegativeLogLikelihoodLoss(class_axis=0), GOOD, None, ValueError, "classes first"),
        ("hinge", GOOD, [0.5, 0], ValueError, "must be 0 or 1"),
        ("ml", np.ones((2, 5001)), None, ValueError, "the limit is 5000"),
        ("ls", GOOD, None, TypeError, "target is missing"),
        ("ls", GOOD, [], ValueError, "target is empty"),
        ("ls", GOOD, 1.0, ValueError, "target must be a vector"),
        ("ls", GOOD, [1, 0, 0], ValueError, "an entry for each row"),
        ("ls", [GOOD] * 3, GOOD, ValueError, "same number of bags"),
        ("ls", [1, 0], [1, 0], ValueError, "matrix must be rows x classes"),
        ("ls", GOOD + 0j, [1, 0], TypeError, "matrix must hold real numbers"),
        ("energy", np.ones((3, 2)), np.ones(3), ValueError, "classes x classes"),
        (HuberLoss(reduction="none"), GOOD, [1, 0], ValueError, "one number"),
        (np.subtract, GOOD, [1, 0], TypeError, "one real number"),
        (lambda m, q: np.nan, GOOD, [1, 0], ValueError, "not finite"),
        (LeastSquaresLoss, GOOD, [1, 0], TypeError, "loss must be a loss"),
        (3, GOOD, [1, 0], TypeError, "loss must be a loss"),
    ],
)
def test_bad_input(loss, matrix, target, error, message, solver):
    with pytest.raises(error, match=message):
        solve_prevalence(loss, matrix, target, solver)


def test_the_first_bad_bag_is_named_whichever_thread_finds_it():
    targets = np.ones((20_000, 2), np.float32)
    targets[[15_000, 15_001, 19_999]] = np.nan
    with pytest.raises(ValueError, match="bag 15000,"):
        solve_prevalence("ls", GOOD, targets)


def test_bad_solver():
    with pytest.raises(ValueError, match="solver must be one of"):
        solve_prevalence("ls", GOOD, [1, 0], "newton")
    with pytest.raises(ValueError, match="for two classes, but matrix has 3"):
        solve_prevalence("ls", np.eye(3), [1, 0, 0], "grid")


def test_data_far_from_the_unit_of_gamma_is_solved_or_reported():
    matrix, truth = problem("huber", 4)[0], [0.1, 0.2, 0.7, 0]
    for unit in (1e-170, 1e-160, 1e-100, 1e6, 1e9, 1e12, 1e20):
        with warnings.catch_warnings(record=True, action="always") as caught:
            result = solve_prevalence("huber", unit * matrix, unit * matrix @ truth)
        assert result.converged != bool(caught)
        assert result.converged or not 1e-100 <= unit <= 1e6
        assert not result.converged or np.allclose(result.prevalence, truth, atol=1e-6)


def test_overflow_is_reported():
    with pytest.warns(ConvergenceWarning, match="overflows"):
        assert not solve_prevalence("mse", GOOD, [1e200, 0]).converged

"""solver="auto" on the built-in losses, against NumPy's formulas and a tightly converged SciPy."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import Bounds, minimize
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from athena_py import (
    CauchyLoss,
    DistanceLoss,
    EnergyLoss,
    HellingerSurrogateLoss,
    HuberLoss,
    RegularizedMixtureNLLLoss,
    TukeyLoss,
    get_loss,
    solve_prevalence,
)

pytestmark = pytest.mark.kernels

DISTANCES = ["hellinger", "topsoe", "probsymm", "jeffreys", "sqEuclidean", "euclidean"]
MATCHING = [get_loss(name) for name in [*DISTANCES, "ls", "hd_surrogate"]]
OTHERS = [
    *(DistanceLoss(name, normalize=False) for name in DISTANCES),
    HellingerSurrogateLoss(normalize=False),
    HuberLoss(0.01),
    HuberLoss(1e-5, "sum"),
    get_loss("log_cosh"),
    EnergyLoss(),
    get_loss("mixture_nll"),
    RegularizedMixtureNLLLoss(0.5, 20, "sum", class_axis=1),
]
KINDS = ["dense", "sparse", "spiky", "smooth", "duplicates", "low rank", "unequal sums"]


def make_matrix(generator, kind, rows, classes):
    matrix = generator.dirichlet(np.full(rows, 0.02 if kind == "spiky" else 1), classes).T
    if kind == "sparse":
        matrix *= generator.random(matrix.shape) < 0.3
        matrix[generator.integers(rows, size=classes), np.arange(classes)] += 0.1
    elif kind == "smooth":
        matrix = np.exp(-20 * (np.linspace(0, 1, rows)[:, None] - generator.random(classes)) ** 2)
    elif kind == "duplicates":
        matrix = matrix[:, generator.integers(classes, size=classes)]
    elif kind == "low rank":
        matrix = generator.random((rows, 2)) @ generator.random((2, classes))
    sums = generator.uniform(1, 10, classes) if kind == "unequal sums" else 1
    return matrix / matrix.sum(axis=0) * sums


def make_problem(generator, loss, kind, rows, classes):
    matrix = make_matrix(generator, kind, rows, classes)
    mixture = matrix @ generator.dirichlet(np.full(classes, 0.5))
    picks = generator.choice(rows, 101, p=mixture / mixture.sum())
    if isinstance(loss, EnergyLoss):
        return cdist(matrix.T, matrix.T), cdist(matrix.T, mixture[None] * 1.1)[:, 0]
    if getattr(loss, "_form", None) == "likelihood":
        return matrix[picks] / matrix[picks].max(axis=1, keepdims=True), None
    return matrix, np.bincount(picks, minlength=rows) / 101 * mixture.sum()


def objective(loss, matrix, target):
    """The loss and its gradient in p, through the public calls; for a root, of its square."""

    def evaluate(p):
        if target is None:
            return loss.value_and_gradient(p, matrix)
        if isinstance(loss, EnergyLoss):
            return loss.value_and_gradient(p, target, matrix)
        value, slopes = loss.value_and_gradient(matrix @ p, target)
        if getattr(loss, "distance", "") in ("hellinger", "euclidean"):
            return value**2, 2 * value * slopes @ matrix
        return value, slopes @ matrix

    return evaluate


def scipy_minimum(evaluate, start):
    found = minimize(
        lambda x: evaluate(np.maximum(x, 0)),
        start,
        jac=True,
        method="SLSQP",
        bounds=Bounds(0, 1),
        constraints={"type": "eq", "fun": lambda p: p.sum() - 1, "jac": np.ones_like},
        options={"ftol": 1e-16, "maxiter": 300},
    )
    p = np.maximum(found.x, 0)
    return evaluate(p / p.sum())[0]


@pytest.mark.filterwarnings("ignore:Values in x were outside bounds")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("loss", MATCHING + OTHERS, ids=repr)
def test_never_worse_than_scipy(loss, kind):
    generator = np.random.default_rng(KINDS.index(kind))
    for rows, classes in ((2, 2), (30, 2), (3, 6), (30, 5), (600, 12)):
        problem = make_problem(generator, loss, kind, rows, classes)
        result, evaluate = solve_prevalence(loss, *problem), objective(loss, *problem)
        p = result.prevalence
        assert result.converged is True
        assert p.min() >= 0
        assert p.sum() == pytest.approx(1, abs=1e-15)
        value = evaluate(p)[0]
        root = getattr(loss, "distance", "") in ("hellinger", "euclidean")
        assert result.loss ** (2 if root else 1) == pytest.approx(value, rel=1e-9, abs=1e-11)
        assert 0 <= result.gap < 1e-8
        for start in (np.full(classes, 1 / classes), p):
            # The floors that a loss call applies are worth about 1e-12 a bin.
            assert value <= scipy_minimum(evaluate, start) + 2e-12 * rows + 1e-13 * abs(value)


@given(
    st.sampled_from(MATCHING + OTHERS),
    st.sampled_from(KINDS),
    st.integers(1, 70),
    st.integers(1, 40),
    st.integers(0, 2**32),
)
def test_no_point_beats_the_answer(loss, kind, rows, classes, seed):
    generator = np.random.default_rng(seed)
    problem = make_problem(generator, loss, kind, rows, classes)
    result, evaluate = solve_prevalence(loss, *problem), objective(loss, *problem)
    assert result.converged
    p = result.prevalence
    for step, end in zip(
        np.logspace(-6, 0, 20), generator.dirichlet(np.ones(classes), 20), strict=True
    ):
        assert evaluate(p)[0] <= evaluate(p + step * (end - p))[0] + 1e-9


@pytest.mark.parametrize("kind", ["dense", "sparse", "spiky"])
@pytest.mark.parametrize("loss", [*MATCHING, HuberLoss(0.01)], ids=repr)
def test_an_exact_match_has_exact_zeros(loss, kind):
    generator = np.random.default_rng(1)
    for classes in (2, 4, 28):
        matrix = make_matrix(generator, kind, 150, classes)
        truth = generator.random((30, classes)) * (generator.random((30, classes)) < 0.6)
        truth[:, 0] += 0.01
        truth = np.vstack([truth / truth.sum(axis=1, keepdims=True), np.eye(classes)])
        result = solve_prevalence(loss, matrix, truth @ matrix.T)
        assert result.converged.all()
        assert_allclose(result.prevalence, truth, atol=1e-9)
        assert_array_equal(result.prevalence == 0, truth == 0)


@pytest.mark.parametrize("name", ["hellinger", "topsoe", "probsymm", "jeffreys", "hd_surrogate"])
def test_a_class_whose_bins_are_empty_is_absent(name):
    matrix = np.array([[0.5, 0.1, 0], [0.5, 0.3, 0], [0, 0.6, 0], [0, 0, 1]])
    assert solve_prevalence(name, matrix, [0.1, 0.6, 0.3, 0]).prevalence[2] == 0


@pytest.mark.parametrize("condition", [400, 1e4, 1e6, 1e7])
def test_ill_conditioned_least_squares(condition):
    generator = np.random.default_rng(2)
    left, right = (np.linalg.qr(generator.normal(size=(n, 10)))[0] for n in (14, 10))
    matrix = left * np.geomspace(1, 1 / condition, 10) @ right
    truth = generator.dirichlet(np.ones(10), 20)
    assert_allclose(solve_prevalence("ls", matrix, truth @ matrix.T).prevalence, truth, atol=1e-9)


@pytest.mark.parametrize("name", ["ls", "mse", "huber", "log_cosh", "cauchy"])
def test_a_large_offset_does_not_hide_the_classes(name):
    matrix, truth = np.eye(4) + 1e9, np.array([0.5, 0.25, 0.25, 0])
    assert_allclose(solve_prevalence(name, matrix, matrix @ truth).prevalence, truth, atol=1e-12)


@pytest.mark.parametrize("name", ["ls", "huber", "tukey"])
@pytest.mark.parametrize("entry", [0, 0.5])
def test_classes_that_are_all_alike_stay_uniform(name, entry):
    result = solve_prevalence(name, np.full((2, 4), entry), [[0.5, 0.5], [9, 0.2]])
    assert_array_equal(result.prevalence, 0.25)


def test_topsoe_whose_minimum_is_a_hair_from_a_vertex():
    # The second class alone explains the last bin, and its best share sweeps down through 1e-20.
    rare = np.geomspace(1e-3, 1e-2, 200_000)
    matrices = np.zeros((len(rare), 3, 2))
    matrices[:, 0, 0], matrices[:, 1, 1], matrices[:, 2, 1] = 1, 0.2, rare
    matrices[:, 0, 1] = 0.8 - rare
    result = solve_prevalence("topsoe", matrices, [0.99, 0, 0.01])
    assert result.gap.max() < 1e-11


@pytest.mark.parametrize("name", ["ls", "hellinger", "topsoe"])
def test_equal_classes_get_equal_shares(name):
    matrix = np.array([[0.7, 0.1, 0.7, 0.2], [0.2, 0.8, 0.2, 0.1], [0.1, 0.1, 0.1, 0.7]])
    result = solve_prevalence(name, matrix, matrix @ [0.5, 0.3, 0, 0.2])
    assert_allclose(result.prevalence, [0.25, 0.3, 0.25, 0.2], atol=1e-9)


@pytest.mark.parametrize("unit", [1e-300, 1e-150, 1e-9, 1e9, 1e150])
@pytest.mark.parametrize("name", ["ls", "euclidean", "hellinger", "topsoe", "energy", "ml"])
def test_units_do_not_matter(name, unit):
    loss = get_loss(name)
    matrix, target = make_problem(np.random.default_rng(3), loss, "sparse", 40, 6)
    matrix = np.where(matrix > 1e-6, matrix, 0)
    scaled = solve_prevalence(loss, matrix * unit, None if target is None else target * unit)
    assert scaled.converged
    assert_allclose(
        scaled.prevalence, solve_prevalence(loss, matrix, target).prevalence, atol=1e-10
    )


def test_each_items_likelihoods_may_have_any_size():
    generator = np.random.default_rng(4)
    table, powers = generator.random((500, 4)) ** 4, generator.uniform(-295, 300, (500, 1))
    plain, scaled = (solve_prevalence("ml", t) for t in (table, table * 10**powers))
    assert_allclose(scaled.prevalence, plain.prevalence, atol=1e-12)
    assert scaled.loss == pytest.approx(plain.loss - np.log(10) * powers.mean(), rel=1e-12)


def test_likelihoods_of_exactly_zero():
    labels = np.repeat([0, 1, 3], [9000, 999, 1])
    table = np.vstack([np.eye(4)[labels], np.zeros((5, 4))])
    result = solve_prevalence("mixture_nll", table)
    assert_allclose(result.prevalence, [0.9, 0.0999, 0, 0.0001], rtol=1e-11)
    assert result.loss == pytest.approx(get_loss("ml")(result.prevalence, table), rel=1e-12)


@pytest.mark.parametrize("name", ["ls", "topsoe", "energy", "ml"])
@pytest.mark.parametrize(("kind", "rows"), [("dense", 600), ("sparse", 100), ("smooth", 300)])
def test_500_classes(name, kind, rows):
    loss = get_loss(name)
    problem = make_problem(np.random.default_rng(5), loss, kind, rows, 500)
    result = solve_prevalence(loss, *problem)
    gradient = objective(loss, *problem)(result.prevalence)[1]
    assert result.converged
    assert gradient @ result.prevalence - gradient.min() < (1e-3 if name == "topsoe" else 1e-9)


@pytest.mark.parametrize("loss", [HuberLoss(1e-3), CauchyLoss(1e-3), TukeyLoss(1e-2)], ids=repr)
def test_robust_losses_resist_an_outlier(loss):
    matrix, truth = make_matrix(np.random.default_rng(6), "dense", 40, 4), [0.1, 0.2, 0.7, 0]
    target = matrix @ truth
    target[7] = 50
    assert np.abs(solve_prevalence("ls", matrix, target).prevalence - truth).max() > 0.25
    assert_allclose(solve_prevalence(loss, matrix, target).prevalence, truth, atol=0.01)


def test_a_concave_energy_does_not_stop_at_its_maximum():
    result = solve_prevalence("energy", np.eye(3), [[0, 0, 0], [0.1, 0.1, 0]])
    assert_array_equal(result.loss, [-1, -1])
    assert_array_equal(result.prevalence[1], [0, 0, 1])


@pytest.mark.parametrize("name", ["ls", "hellinger", "energy", "ml"])
def test_a_bags_bits_depend_on_nothing_else(name):
    generator, loss = np.random.default_rng(7), get_loss(name)
    problems = [make_problem(generator, loss, "sparse", 60, 9) for _ in range(50)]
    matrices, targets = zip(*problems, strict=True)
    calls = [(np.array(matrices), None if name == "ml" else np.array(targets))]
    calls += [(list(matrices), None)] if name == "ml" else [(matrices[-1], np.array(targets))]
    alone = solve_prevalence(loss, *problems[-1])
    for call in calls:
        results = []
        for threads in (1, 2, 7):
            with threadpool_limits(threads, "openmp"):
                results.append(solve_prevalence(loss, *call))
        for field in ("prevalence", "loss", "gap", "converged"):
            assert_array_equal(getattr(results[0], field)[-1], getattr(alone, field))
            for result in results[1:]:
                assert_array_equal(getattr(result, field), getattr(results[0], field))


@pytest.mark.parametrize("classes", [2, 9])
def test_threads_share_a_tall_matrix_with_the_same_bits(classes):
    table = np.random.default_rng(8).random((2_200_003 // classes, classes)) ** 3
    results = [solve_prevalence("ml", [table[:10], table]).prevalence[1]]
    for threads in (1, 2, 7):
        with threadpool_limits(threads, "openmp"):
            results.append(solve_prevalence("ml", table).prevalence)
    assert all((result == results[0]).all() for result in results)
    assert_allclose(get_loss("ml").gradient(results[0], table), -1, atol=1e-11)


def test_unequal_bags_and_copies_take_bounded_memory():
    generator = np.random.default_rng(9)
    stack = generator.random((1200, 2000, 3), np.float32)
    for tables in (stack, [table[: 2000 - bag] for bag, table in enumerate(stack)]):
        tracemalloc.start()
        result = solve_prevalence("ml", tables)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < stack.nbytes
        for bag in (0, 600, 1199):
            assert_array_equal(
                result.prevalence[bag], solve_prevalence("ml", tables[bag]).prevalence
            )

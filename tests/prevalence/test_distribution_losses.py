"""The distribution losses: values, gradients, stacks and refusals."""

import pickle

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import athena_py
from athena_py import (
    BaseLoss,
    DistanceLoss,
    EnergyLoss,
    HellingerSurrogateLoss,
    LeastSquaresLoss,
    MixtureNegativeLogLikelihoodLoss,
    NegativeLogLikelihoodLoss,
    RegularizedMixtureNLLLoss,
    get_loss,
)

pytestmark = pytest.mark.kernels

DISTANCES = ["hellinger", "topsoe", "probsymm", "jeffreys", "sqEuclidean", "euclidean"]
VECTOR, TALL, WIDE, SQUARE = (5,), (300, 5), (5, 300), (5, 5)
#: Each loss, and the shapes of one bag's arguments.
CALLS = [
    *((DistanceLoss(name, on), [(300,)] * 2) for name in DISTANCES for on in (True, False)),
    *((HellingerSurrogateLoss(on), [VECTOR] * 2) for on in (True, False)),
    (HellingerSurrogateLoss(), [VECTOR, (300,), TALL]),
    (LeastSquaresLoss(), [VECTOR] * 2),
    (LeastSquaresLoss(), [VECTOR, (300,), TALL]),
    (EnergyLoss(), [VECTOR, VECTOR, SQUARE]),
    (NegativeLogLikelihoodLoss(), [(300,)]),
    (NegativeLogLikelihoodLoss("sum"), [VECTOR]),
    (MixtureNegativeLogLikelihoodLoss(), [VECTOR, TALL]),
    (MixtureNegativeLogLikelihoodLoss(), [(19,), (300, 19)]),
    (MixtureNegativeLogLikelihoodLoss("sum"), [VECTOR, WIDE]),
    (RegularizedMixtureNLLLoss(0.5, 2.0), [VECTOR, TALL]),
]
every_call = pytest.mark.parametrize(("loss", "shapes"), CALLS, ids=repr)


def draw(shapes, *bags):
    generator = np.random.default_rng(0)
    return [generator.uniform(0.1, 1, (*bags, *shape)) for shape in shapes]


def test_documented_value():
    value = get_loss("hellinger")([0.4, 0.6], [0.5, 0.5])
    assert type(value) is float
    assert value == pytest.approx(0.0711607124393506, abs=1e-16)


@pytest.mark.parametrize("step", [1e-10, 1e-5, 0.01, 0.0221, 0.0223, 0.5])
@pytest.mark.parametrize(
    ("name", "term"),
    [
        ("hellinger", lambda m, q: (mpmath.sqrt(m) - mpmath.sqrt(q)) ** 2 / 2),
        ("topsoe", lambda m, q: sum(x * mpmath.log(2 * x / (m + q)) for x in (m, q))),
        ("probsymm", lambda m, q: 2 * (m - q) ** 2 / (m + q)),
        ("jeffreys", lambda m, q: (m - q) * mpmath.log(m / q)),
    ],
)
def test_near_equal_inputs_keep_their_digits(name, term, step):
    mixture, target = [0.1, 0.9], [0.1 + step, 0.9 - step]
    with mpmath.workdps(60):
        exact = sum(term(*map(mpmath.mpf, pair)) for pair in zip(mixture, target, strict=True))
        exact = float(mpmath.sqrt(exact) if name == "hellinger" else exact)
    assert_allclose(DistanceLoss(name, normalize=False)(mixture, target), exact, rtol=1e-13)


@given(st.sampled_from(DISTANCES), st.lists(st.tuples(*[st.floats(0, 1e6)] * 2), min_size=1))
def test_distances_are_symmetric_and_zero_only_at_a_match(name, pairs):
    loss, (x, y) = DistanceLoss(name), np.transpose(pairs)
    assert loss(x, y) >= 0
    assert_allclose(loss(x, y), loss(y, x), rtol=1e-12)
    value, gradient = loss.value_and_gradient(x, x)
    assert value == 0
    assert np.isfinite(gradient).all()
    assert np.isfinite(loss.gradient(x, y)).all()


@every_call
def test_gradient_matches_differences(loss, shapes):
    first, *others = draw(shapes)
    value, gradient = loss.value_and_gradient(first, *others)
    assert value == pytest.approx(loss(first, *others), rel=1e-14)
    assert_array_equal(loss.gradient(first, *others), gradient)
    steps = 1e-5 * np.eye(len(first))
    slopes = (loss(first + steps, *others) - loss(first - steps, *others)) / 2e-5
    assert_allclose(gradient, slopes, atol=1e-6 * np.abs(gradient).max())


def test_gradient_at_an_empty_bin_points_back_inside():
    for name in DISTANCES:
        gradient = DistanceLoss(name).gradient([0, 1], [0.5, 0.5])
        assert -np.inf < gradient[0] < gradient[1]


@pytest.mark.parametrize("bags", [1, 3, 120])
@pytest.mark.parametrize(("loss", "shapes"), [c for c in CALLS if WIDE not in c[1]], ids=repr)
def test_any_argument_may_be_a_stack(loss, shapes, bags):
    stacks = draw(shapes, bags)
    for stacked in [*({i} for i in range(len(shapes))), set(range(len(shapes)))]:
        arguments = [a if i in stacked else a[-1] for i, a in enumerate(stacks)]
        values, gradients = loss.value_and_gradient(*arguments)
        assert gradients.shape == (bags, *shapes[0])
        assert_array_equal(loss(*arguments), values)
        value, gradient = loss.value_and_gradient(*(stack[-1] for stack in stacks))
        assert_allclose(values[-1], value, rtol=1e-13)
        assert_allclose(gradients[-1], gradient, rtol=1e-10)


@every_call
@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda a: a.astype(np.float32),
        lambda a: a.astype(">f8"),
        lambda a: a.astype(np.uint8),
        lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    ],
)
def test_any_real_array_gives_the_float64_answer(loss, shapes, convert):
    arguments = [np.round(200 * a) for a in draw(shapes)]
    assert loss(*map(convert, arguments)) == pytest.approx(loss(*arguments), rel=1e-13)


@every_call
def test_bad_entries(loss, shapes):
    signed = isinstance(loss, EnergyLoss) or getattr(loss, "_signed", False)
    for position in range(len(shapes)):
        arguments = draw(shapes)
        arguments[position].flat[3] = np.nan
        assert np.isnan(loss(*arguments))
        assert np.isnan(loss.gradient(*arguments)).any()
        for bad in (np.inf, -np.inf) if signed else (np.inf, -np.inf, -0.01):
            arguments[position].flat[3] = bad
            with pytest.raises(ValueError, match=rf"3\] is {bad}, but"):
                loss(*arguments)
        for error, unfit in (
            (TypeError, lambda a: a + 0j),
            (TypeError, np.ma.masked_array),
            (TypeError, lambda a: a.astype(str)),
            (ValueError, lambda a: a[:0]),
            (ValueError, lambda a: a[None, None]),
        ):
            arguments = draw(shapes)
            arguments[position] = unfit(arguments[position])
            with pytest.raises(error):
                loss(*arguments)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("topsoe", ([[1, 1], [1, -1]], [1, 1]), r"mixture\[1, 1\] is -1 in bag 1"),
        ("topsoe", ([1, 1], [1, 1, 1]), r"mixture has shape \(2,\) but target has shape \(3,\)"),
        ("ls", (np.ones((3, 2)), np.ones((4, 2))), "mixture has 3 bags but target has 4"),
        ("ls", (np.ones((3, 1)), np.ones(3)), r"shape \(3, 1\)"),
        ("ls", (np.ones(2), np.ones(3), np.ones((2, 3))), "a column for each class"),
        ("energy", (np.ones(2), np.ones(2), np.ones((2, 3))), "M has shape"),
        ("ml", (np.ones(2), np.ones((3, 4))), "class_likelihoods has shape"),
        ("ml", (np.ones(2), np.ones((2, 2))), "class_axis"),
    ],
)
def test_errors_name_the_argument(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        get_loss(name)(*arguments)


def test_class_axis_settles_a_square_matrix():
    p, table = draw([VECTOR, SQUARE])
    for axis, mixture in ((0, p @ table), (1, table @ p), (-1, table @ p)):
        value = MixtureNegativeLogLikelihoodLoss(class_axis=axis)(p, table)
        assert value == pytest.approx(-np.log(mixture).mean())


def test_nll_with_two_arrays_points_to_class_nll():
    with pytest.raises(TypeError, match="class_nll"):
        get_loss("nll")(np.ones(2), np.ones(2))


@every_call
def test_pickling_and_repr(loss, shapes):
    value = loss(*draw(shapes))
    assert isinstance(loss, BaseLoss)
    assert pickle.loads(pickle.dumps(loss))(*draw(shapes)) == value
    assert eval(repr(loss), vars(athena_py))(*draw(shapes)) == value


def test_parameters_are_checked_and_take_effect():
    loss, pair = DistanceLoss(), ([1, 3], [2, 2])
    loss(*pair)
    loss.distance, loss.normalize = "sqEuclidean", False
    assert loss(*pair) == 2
    with pytest.raises(ValueError, match="distance must be one of"):
        loss.distance = "cosine"
    with pytest.raises(ValueError, match="tau_1"):
        RegularizedMixtureNLLLoss(tau_1=-1)
    with pytest.raises(TypeError, match="normalize"):
        get_loss("huber", 0.5)


def test_get_loss_defaults_and_callables():
    assert repr(get_loss()) == "DistanceLoss(distance='hellinger', normalize=True)"
    assert get_loss(max, normalize=False) is max

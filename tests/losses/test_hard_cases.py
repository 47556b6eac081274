"""Small inputs on which other libraries fail. Answers come from closed forms or mpmath."""

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pointwise_cases import CASES, exact

import athena_py as ap

pytestmark = pytest.mark.kernels
INF = np.inf


def test_integers_do_not_wrap():
    p, y = np.uint8([3, 200]), np.uint8([23, 10])
    assert (ap.MSELoss()(p, y), ap.MAELoss()(p, y)) == (18250, 105)


def test_float32_sums_neither_drift_nor_overflow():
    p = np.full((4_000_000, 2), 0.1, np.float32)
    assert ap.MAELoss()(p, np.zeros_like(p)) == np.float32(0.1)
    p = np.full(5000, 3e38, np.float32)
    assert ap.MAELoss()(p, np.zeros_like(p)) == np.float32(3e38)


@pytest.mark.parametrize("size", [1000, 32_000, 8_000_000])
def test_float64_sums_do_not_drift(size):
    assert_allclose(ap.MAELoss()(np.full(size, 0.1), np.zeros(size)), 0.1, rtol=3e-14)


def test_log_cosh_far_and_near():
    values = ap.LogCoshLoss("none")([800, 1e-9], [0, 0])
    assert_allclose(values, [799.30685281944005, 5e-19], rtol=1e-15)


@pytest.mark.parametrize(
    ("loss", "value"),
    [(ap.PseudoHuberLoss(2), 2e200), (ap.CauchyLoss(1), 200 * np.log(10)), (ap.TukeyLoss(3), 1.5)],
)
def test_robust_losses_far_and_near(loss, value):
    assert loss([1e200], [0]) == pytest.approx(value, rel=1e-15)
    assert loss([1e-9], [0]) == pytest.approx(5e-19, rel=1e-14, abs=0)


@given(st.floats(1e-3, 1e3), st.sampled_from([np.float32, np.float64]))
def test_tukey_is_flat_beyond_gamma(gamma, dtype):
    r = np.array([2 * gamma, -1e30, INF] * 20, dtype)
    assert not ap.TukeyLoss(gamma).gradient(r, np.zeros_like(r)).any()


@pytest.mark.parametrize("power", [0, 1, 1.2, 1.5, 2, 3])
def test_deviances_near_a_perfect_fit(power):
    tolerance = 1e-6 if power == 1.5 else 1e-8
    assert ap.TweedieLoss(power)([1e-9], [1]) == pytest.approx(5e-19, rel=tolerance, abs=0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("edge", [1, 39.9, 40.1, 44])
def test_gamma_is_the_same_beside_an_extreme_entry(dtype, edge):
    z = np.tile([-edge, 0.1, edge], 3).astype(dtype)
    y = np.exp(np.repeat([-edge, 0, edge], 3)).astype(dtype)
    alone = ap.GammaLoss().evaluate(z, y)
    beside = ap.GammaLoss().evaluate(np.append(z, dtype(-1000)), np.append(y, dtype(1)))
    assert np.isfinite(alone).all()
    assert_allclose(alone, np.array(beside)[:, :-1], rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("loss", [ap.PoissonLoss(), ap.GammaLoss()], ids=repr)
def test_deviances_over_the_whole_range(loss):
    y = np.array([5e-324, 1e-300, 1e-30, 0.3, 1e30, 1e300]).repeat(3)
    z = (np.log(y) + np.tile([-300, 0.4, 900], 6)).clip(-800, 705)
    case = next(case for case in CASES if type(case.loss) is type(loss))
    for mine, truth in zip(loss.evaluate(z, y)[:1], exact(case, z, y), strict=False):
        assert_allclose(mine, truth, rtol=1e-11, atol=1e-320)


def test_large_logits():
    t = 2.8625185805493936e-20
    value, gradient = ap.BCELoss(True, reduction="none").value_and_gradient(
        [-900, 45, -45], [1, 1, 0]
    )
    assert_allclose(value, [900, t, t], rtol=1e-15)
    assert_allclose(gradient, [-1, -t, t], rtol=1e-15)


@pytest.mark.parametrize("classes", [2, 200])
def test_large_logits_of_many_classes(classes):
    t = 2.8625185805493936e-20
    z = np.full((2, classes), -INF)
    z[:, :2] = [[45, 0], [-900, 0]]
    value, gradient = ap.CCELoss(True, reduction="none").value_and_gradient(z, [0, 0])
    assert_allclose(value, [t, 900], rtol=1e-15)
    assert_allclose(gradient[:, :2], [[-t, t], [-1, 1]], rtol=1e-15)
    assert not gradient[:, 2:].any()


def test_infinite_logits():
    assert_array_equal(
        ap.BCELoss(True, reduction="none")([-INF, INF, -INF], [0, 1, 1]), [0, 0, INF]
    )
    z = [[INF, 0], [INF, 0], [INF, INF], [-INF, -INF]]
    assert_array_equal(
        ap.CCELoss(True, reduction="none")(z, [0, 1, 0, 0]), [0, INF, np.nan, np.nan]
    )
    assert ap.NLLLoss()([[0, -INF]], [[1, 0]]) == ap.NLLLoss()([[0, -INF]], [0]) == 0


def test_wide_softmax_against_exact_arithmetic():
    case = next(case for case in CASES if case.loss.per_sample and case.predicted == "real")
    z, y = case.draw((1, 100))
    for mine, truth in zip(case.loss.evaluate(z, y), exact(case, z, y), strict=True):
        assert_allclose(mine, truth, rtol=1e-12)


@given(st.floats(1e-300, 1 - 1e-9))
def test_bce_keeps_small_probabilities(p):
    for targets in [0, 0], [0, 0.5]:
        value = ap.BCELoss(reduction="none")([p, 0.5], targets)[0]
        assert value == pytest.approx(float(-mp.log1p(-p)), rel=1e-15, abs=0)


def test_epsilon_is_only_a_floor():
    value, gradient = ap.BCELoss(reduction="none").value_and_gradient([0, 1, 1, 1e-9], [1, 0, 1, 1])
    assert_allclose(value, [-np.log(1e-10)] * 2 + [0, -np.log(1e-9)], rtol=1e-15)
    assert_allclose(gradient, [-1e10, 1e10, -1, -1e9], rtol=1e-15)
    assert ap.CCELoss(epsilon=1e-3)([[0, 1]], [0]) == pytest.approx(-np.log(1e-3))


def test_slopes_at_kinks_are_zero():
    for loss in ap.MAELoss(), ap.QuantileLoss(0.2), ap.HingeLoss():
        assert loss.gradient([1.0], [1.0]) == 0


def test_weights():
    assert ap.MSELoss()([1, 1e200], [0, 0], [1, 0]) == 1
    for loss, value in (ap.MSELoss(), 1), (ap.MAELoss(), 1), (ap.HuberLoss(), 0.5):
        for size in 3, 1e-300, 1e300:
            assert loss([1, 1], [0, 0], [size, size]) == pytest.approx(value, rel=1e-15)
    ones = np.ones(2, np.float32)
    assert ap.MSELoss()(ones, 0 * ones, [1e-60, 1e-60]) == 1
    assert ap.CCELoss()([[1, 0], [7, 7]], [0, -1], [1, 0]) == 0


def test_kl_with_a_shared_zero():
    p, y = [0.5, 0.5, 0], [0.25, 0.75, 0]
    for value in ap.KLDivLoss()(p, y), ap.KLDivLoss()([p], [y]):
        assert value == pytest.approx(0.13081203594113696, rel=1e-15)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("from_logits", [False, True])
@pytest.mark.parametrize("logit", [-25, -12, -2, 0, 3, 15])
def test_summed_bce_from_nearly_right_to_badly_wrong(dtype, from_logits, logit):
    z = (logit + np.random.default_rng(0).uniform(-1, 1, 5001)).astype(dtype)
    p = z if from_logits else 1 / (1 + np.exp(-z))
    exact_p = p.astype(np.longdouble)
    truth = np.logaddexp(0, exact_p) if from_logits else -np.log1p(-exact_p)
    value = ap.BCELoss(from_logits)(p, np.zeros_like(p))
    assert value == pytest.approx(float(truth.mean()), rel=4 * float(np.finfo(dtype).eps), abs=0)


@given(
    dtype=st.sampled_from([np.float32, np.float64]),
    classes=st.sampled_from([2, 3, 4, 8, 9, 17, 63, 64, 65, 1025, 2049]),
    rows=st.integers(1, 70),
    margin=st.sampled_from([-30, 0, 14, 33, 60]),
)
@settings(max_examples=120)
def test_softmax_at_labels_keeps_a_confident_answers_digits(dtype, classes, rows, margin):
    rng = np.random.default_rng(rows)
    z, labels = rng.uniform(-1, 1, (rows, classes)), rng.integers(classes, size=rows)
    chosen = labels[:, None] == np.arange(classes)
    z = (z + margin * chosen).astype(dtype)
    odds = np.exp(z.astype(np.longdouble))
    own, rest = odds[chosen], (odds * ~chosen).sum(axis=1)
    slope = np.where(chosen, -rest[:, None], odds) / (own + rest)[:, None]
    value, gradient = ap.CCELoss(True, reduction="sum").value_and_gradient(z, labels)
    tolerance = 64 * float(np.finfo(dtype).eps)
    assert value == pytest.approx(float(np.log1p(rest / own).sum()), rel=tolerance, abs=0)
    assert_allclose(gradient, slope.astype(float), rtol=tolerance)

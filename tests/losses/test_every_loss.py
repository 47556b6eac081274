"""One suite over every registered pointwise loss, and a user's loss in Python."""

import copy
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pointwise_cases import CASES, exact
from threadpoolctl import threadpool_limits

from athena_py.losses import _probe
from athena_py.losses._registry import POINTWISE

pytestmark = pytest.mark.kernels
every_loss = pytest.mark.parametrize("case", CASES, ids=str)
both_precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def outputs(loss, *arguments):
    return (*loss.value_and_gradient(*arguments), loss.hessian(*arguments))


def assert_close(ours, theirs, ulps=32):
    for mine, other in zip(ours, theirs, strict=True):
        tolerance = ulps * np.finfo(mine.dtype).eps
        assert mine.shape == np.shape(other)
        assert_allclose(mine, other, rtol=tolerance, atol=tolerance * np.abs(other).max())


def test_every_registered_loss_has_a_case():
    assert set(POINTWISE.values()) <= {type(case.loss) for case in CASES}


@every_loss
@both_precisions
@pytest.mark.parametrize("scale", [1e-3, 1.5, 8])
def test_against_exact_arithmetic(case, dtype, scale):
    p, y = case.draw((13, 3), dtype, scale=scale)
    ours = outputs(case.with_reduction("none"), p, y)
    assert {part.dtype for part in ours} == {np.dtype(dtype)}
    eps = np.finfo(dtype).eps
    for mine, truth in zip(ours, exact(case, p, y), strict=True):
        # Each entry to its own size, but for what one rounding of the inputs would do.
        floor = 4 * eps * (scale**2 if case.loss.residual else 1)
        assert_allclose(mine, truth, rtol=64 * eps, atol=floor)


@every_loss
@both_precisions
@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (70, 1), (701, 7), (3, 2500)], ids=str)
def test_reductions(case, dtype, shape):
    p, y = case.draw(shape, dtype)
    values, slope, curvature = outputs(case.with_reduction("none"), p, y)
    total = values.sum(dtype=np.float64)
    for reduction, count in {"sum": 1, "mean": values.size}.items():
        loss = case.with_reduction(reduction)
        ours = outputs(loss, p, y)
        assert_close(ours[1:], (slope / count, curvature / count))
        tolerance = float(32 * np.finfo(dtype).eps * np.abs(values).sum() / count)
        for value in ours[0], loss(p, y), loss.compute(p, y):
            assert value.dtype == dtype
            assert value == pytest.approx(total / count, rel=0, abs=tolerance)
        assert_array_equal(loss.gradient(p, y), ours[1])


@every_loss
@given(seed=st.integers(0, 1000), rows=st.integers(1, 900), width=st.integers(1, 5))
def test_weights_are_repeated_rows(case, seed, rows, width):
    p, y = case.draw((rows, width), seed=seed)
    counts = np.random.default_rng(seed).integers(0, 4, rows)
    counts[0] += 1
    repeated = np.repeat(np.arange(rows), counts)
    value, *derivatives = outputs(case.loss, p[repeated], y[repeated])
    p[counts == 0] = y[counts == 0] = np.nan
    weighted, *ours = outputs(case.loss, p, y, counts)
    assert weighted == pytest.approx(value, rel=1e-12, abs=1e-14)
    for mine, each in zip(ours, derivatives, strict=True):
        folded = np.zeros_like(p)
        np.add.at(folded, repeated, each)
        assert_close([mine], [folded])


@every_loss
@pytest.mark.parametrize("shape", [(5, 3), (2300, 3), (3, 1300)], ids=str)
@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_layouts(case, shape, reduction):
    loss = case.with_reduction(reduction)
    p, y = case.draw(shape)
    p.flags.writeable = y.flags.writeable = False
    layouts = [
        np.ascontiguousarray,
        np.asfortranarray,
        lambda x: x.repeat(2, axis=0)[::2],
        lambda x: x.astype(x.dtype.newbyteorder()),
    ]
    for weights in None, np.linspace(0, 2, shape[0]):
        truth = outputs(loss, p, y, weights)
        for first in layouts:
            for second in layouts[:2]:
                assert_close(outputs(loss, first(p), second(y), weights), truth, ulps=4096)
        out = np.empty(shape, order="F")
        assert loss.value_and_gradient(p, y, weights, out=out)[1] is out
        assert_close([out], [truth[1]])


@every_loss
@both_precisions
@pytest.mark.parametrize("argument", [0, 1])
@pytest.mark.parametrize("row", [0, 36])
def test_nan_reaches_value_and_gradient(case, dtype, argument, row):
    arrays = case.draw((37, 3), dtype)
    arrays[argument][row, 2] = np.nan
    value, gradient = case.loss.value_and_gradient(*arrays)
    assert np.isnan(value)
    assert np.isnan(case.loss(*arrays))
    assert np.isnan(gradient[row, 2])
    assert np.isfinite(np.delete(gradient, row, axis=0)).all()


@pytest.mark.parametrize("case", CASES[1:], ids=str)
@both_precisions
def test_extremes_give_no_nan(case, dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 1e-20, info.eps, 1]
    if case.predicted == "real":
        sizes += [50, 100, 800, 1e10, 1e30, info.max, np.inf]
        sizes += [-size for size in sizes]
    p = np.array(sizes, dtype).repeat(8)[:, None]
    if case.loss.per_sample:
        p = np.hstack([p, np.full_like(p, 0.5)])
    values, slope = case.with_reduction("none").value_and_gradient(p, case.draw(p.shape, dtype)[1])
    assert not np.isnan(values).any()
    assert not np.isnan(slope).any()
    assert case.loss.per_sample or (values >= 0).all()


@every_loss
def test_same_bits_on_any_number_of_threads(case):
    p, y = case.draw((20_011, 3))
    for weights in None, np.linspace(0, 1, len(p)):
        results = []
        for threads in 1, 2, 7:
            with threadpool_limits(threads, "openmp"):
                results.append([part.tobytes() for part in outputs(case.loss, p, y, weights)])
        assert results[0] == results[1] == results[2]


@every_loss
def test_pickle_copy_and_repr(case):
    p, y = case.draw((4, 3))
    value = case.loss(p, y)
    rebuilt = eval(repr(case.loss), {type(case.loss).__name__: type(case.loss)})
    for twin in pickle.loads(pickle.dumps(case.loss)), copy.deepcopy(case.loss), rebuilt:
        assert twin(p, y) == value


@pytest.mark.parametrize("case", [c for c in CASES if c.loss.per_sample], ids=str)
@both_precisions
@pytest.mark.parametrize("shape", [(1, 2), (1100, 3), (5, 130), (3, 2500)], ids=str)
def test_labels_are_one_hot_targets(case, dtype, shape):
    p = np.abs(case.draw(shape, dtype)[0])  # Of one sign, so that NLL's sum does not cancel
    labels = np.random.default_rng(1).integers(shape[1], size=shape[0])
    targets = (labels[:, None] == np.arange(shape[1])).astype(dtype)
    for loss in case.loss, case.with_reduction("none"):
        for weights in None, np.linspace(1, 0, shape[0]):
            truth = outputs(loss, p, targets, weights)
            for kind in np.int64, np.int32, np.uint16, np.float64:
                for order in "CF":
                    ours = outputs(loss, p.copy(order), labels.astype(kind), weights)
                    assert ours[1].dtype == dtype
                    assert_close(ours, truth)
    p[0, labels[0] - 1] = np.nan
    value, gradient = case.loss.value_and_gradient(p, labels)
    assert np.isnan(value)
    assert np.isnan(gradient[0, labels[0] - 1])


@pytest.mark.parametrize(
    "case", [c for c in CASES if c.predicted == "real" and not c.loss.per_sample], ids=str
)
def test_declared_properties_are_what_trial_finds(case):
    loss = case.loss
    assert loss.residual == _probe.is_residual(loss.evaluate)
    assert loss.symmetric == _probe.is_symmetric(loss.evaluate)
    assert loss.smooth == _probe.is_smooth(loss.evaluate)
    assert loss.convex <= _probe.is_convex(loss.evaluate)

"""Containers, precision, errors, names and subclasses."""

import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from numpy.testing import assert_allclose, assert_array_equal
from pointwise_cases import Quartic

import athena_py as ap

MSE, CCE = ap.MSELoss(), ap.CCELoss()
THIRDS = np.full((2, 3), 1 / 3)


def test_containers(tmp_path):
    np.save(tmp_path / "p.npy", [1.0, 3.0])
    for p in (
        [1, 3],
        (1, 3.0),
        pd.Series([1, 3], index=[5, 2]),
        pd.Series([1, 3], dtype="Int64"),
        np.load(tmp_path / "p.npy", mmap_mode="r"),
        torch.tensor([1.0, 3.0], requires_grad=True),
        np.array([1, 3], np.longdouble),
        np.frombuffer(b"\0" + np.array([1.0, 3.0]).tobytes(), offset=1),
    ):
        value, gradient = MSE.value_and_gradient(p, np.zeros(2))
        assert value == MSE(p, np.zeros(2)) == 5
        assert_array_equal(gradient, [1, 3])
    assert MSE(pd.DataFrame({"a": [1, 1], "b": [3.0, 3.0]}), np.zeros((2, 2))) == 5
    assert MSE(3, 1) == 4


@pytest.mark.parametrize("loss", [ap.HuberLoss(), Quartic()], ids=repr)
@pytest.mark.parametrize("rows", [5, 50_001])
def test_columns_of_a_table(loss, rows):
    table = np.random.default_rng(0).random((rows, 3))
    for columns in table.T, table[::-1].T, np.broadcast_to(table[0], table.shape).T:
        for mine, truth in zip(
            loss.value_and_gradient(*columns), loss.value_and_gradient(*columns.copy()), strict=True
        ):
            assert_array_equal(mine, truth)


@pytest.mark.parametrize("orders", ["CC", "FF", "CF", "FC"])
def test_three_dimensions(orders):
    p, y = np.random.default_rng(0).normal(size=(2, 4, 3, 5))
    weights = np.arange(4.0)
    values = ap.MSELoss("none")(p.copy(orders[0]), y.copy(orders[1]), weights)
    assert_allclose(values, (p - y) ** 2 * weights[:, None, None])


@pytest.mark.parametrize("orders", ["CC", "FF", "CF"])
@pytest.mark.parametrize("loss", [MSE, ap.CCELoss(from_logits=True)], ids=repr)
def test_contiguous_arrays_are_not_copied(loss, orders):
    p, y = (np.full((100_000, 4), 0.25, np.float32, order) for order in orders)
    out, weights = np.empty_like(p), np.ones(len(p))
    tracemalloc.start()
    loss.value_and_gradient(p, y, weights, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000


@pytest.mark.parametrize(
    ("loss", "predicted", "expected", "result"),
    [
        (MSE, "f4", "f4", "f4"),
        (MSE, "f4", "?", "f4"),
        (MSE, "f4", "f8", "f8"),
        (MSE, "f8", "f4", "f8"),
        (MSE, "f4", "i8", "f8"),
        (MSE, "f2", "f2", "f8"),
        (MSE, "i4", "i4", "f8"),
        (ap.BCELoss(), "f4", "i8", "f4"),
    ],
)
def test_precision(loss, predicted, expected, result):
    for weights in None, np.ones(2):
        outputs = loss.value_and_gradient(np.ones(2, predicted), np.ones(2, expected), weights)
        assert [part.dtype for part in outputs] == [result, result]


@pytest.mark.parametrize(
    ("bad", "error", "cause"),
    [
        (np.array([1j, 2]), TypeError, "complex"),
        (np.ma.array([1.0, 2.0], mask=[0, 1]), TypeError, "masked"),
        ([1, None], TypeError, r"\[1\] is None"),
        (None, TypeError, "None"),
        (["1", "2"], TypeError, "text"),
        (pd.Series(["1", "2"]), TypeError, "'1'"),
        (np.array([1, 2], "datetime64[s]"), TypeError, "dates"),
        (scipy.sparse.csr_array([[1.0, 2.0]]), TypeError, "sparse"),
        ([[1], [1, 2]], ValueError, "rectangular"),
        ([10**400, 1], ValueError, "too large"),
        (np.empty(0), ValueError, "empty"),
    ],
)
@pytest.mark.parametrize("name", ["predicted", "expected", "sample_weight"])
def test_refused_input(bad, error, cause, name):
    if bad is None and name == "sample_weight":
        bad = [None, None]
    arguments = {"predicted": np.ones(2), "expected": np.ones(2), name: bad}
    for call in MSE, MSE.value_and_gradient, MSE.hessian:
        with pytest.raises(error, match=f"{name}.*{cause}"):
            call(**arguments)


@pytest.mark.parametrize(
    ("loss", "arguments", "message"),
    [
        (MSE, (np.ones((3, 1)), np.ones(3)), r"\(3, 1\).*\(3,\); pass predicted.ravel"),
        (MSE, (np.ones((2, 3)), np.ones((3, 2))), "nothing broadcasts"),
        (MSE, (THIRDS, np.array([0, 1])), "nothing broadcasts"),
        (MSE, ([1, 1], [0, 0], [0, 0]), "sample_weight sums to zero"),
        (MSE, ([1, 1], [0, 0], [1e308, 1e308]), "sample_weight sums to"),
        (MSE, ([1, 1], [0, 0], [2, -1]), r"sample_weight\[1\] is -1"),
        (MSE, ([1, 1], [0, 0], [1, np.nan]), r"sample_weight\[1\] is nan"),
        (MSE, ([1, 1], [0, 0], [np.inf, 1]), r"sample_weight\[0\] is inf"),
        (MSE, (THIRDS, THIRDS, THIRDS), "one entry for each sample"),
        (ap.MSELoss("sum"), ([1, 1], [0, 0], [0, 0]), "sample_weight sums to zero"),
        (CCE, (THIRDS, np.array([0, 3])), r"expected\[1\] is 3.* 0 to 2"),
        (CCE, (THIRDS, np.array([-1, 0])), r"expected\[0\] is -1"),
        (CCE, (THIRDS, np.array([2**32, 0])), r"expected\[0\] is 4294967296"),
        (CCE, (THIRDS, [0, 1.9]), r"expected\[1\] is 1.9"),
        (CCE, (THIRDS, [0, 1, 2]), r"labels of shape \(2,\)"),
        (CCE, (THIRDS[None], THIRDS[None]), r"\(samples, classes\)"),
        (CCE, (np.array([[0.5, -0.5]]), np.array([0])), r"predicted\[0, 1\] is -0.5"),
        (ap.BCELoss(True), ([0, 0], [1, -1]), r"expected\[1\] is -1.0.*between 0 and 1"),
        (ap.HingeLoss(), ([0, 0], [1, 0.5]), r"expected\[1\] is 0.5.*0 or 1"),
        (ap.PoissonLoss(), ([0], [-1]), "at least 0"),
        (ap.GammaLoss(), ([0], [0]), "above 0"),
        (ap.TweedieLoss(2.5), ([0], [0]), "above 0"),
    ],
)
def test_errors_name_the_cause(loss, arguments, message):
    for call in loss, loss.gradient:
        with pytest.raises(ValueError, match=message):
            call(*arguments)


@pytest.mark.parametrize("orders", ["CC", "FF", "CF"])
@pytest.mark.parametrize("index", [(30_000, 2), (2, 30_000), (1500, 3, 2)], ids=str)
def test_a_domain_error_gives_the_index(orders, index):
    p, y = (np.zeros(np.add(index, 2), order=order) for order in orders)
    p[index] = 1.5
    with pytest.raises(ValueError, match=rf"predicted\[{str(index)[1:-1]}\] is 1.5"):
        ap.BCELoss()(p, y)


def test_out_is_filled_or_refused():
    p, y = np.ones(4), np.zeros(4)
    for out in np.broadcast_to(y, 4), np.ones(8)[::2], np.ones(4, "f4"), np.ones(5), p, [0] * 4:
        with pytest.raises((ValueError, TypeError), match=r"^out "):
            MSE.value_and_gradient(p, y, out=out)
    assert_array_equal(p, 1)
    both = np.ones(7)
    for arguments in (both[:4], y), (y, both[:4]), (p, y, both[:4]):
        with pytest.raises(ValueError, match="out overlaps"):
            MSE.value_and_gradient(*arguments, out=both[3:])
    out = np.empty(4)
    assert MSE.value_and_gradient(p, y, out=out)[1] is out
    assert_array_equal([*both, *2 * out], 1)


@pytest.mark.parametrize("weights", [np.ones(0), np.ones(3), np.ones((4, 1)), np.ones(4, complex)])
def test_plain_arrays_do_not_excuse_bad_weights(weights):
    for call in MSE, MSE.gradient, MSE.hessian, ap.MSELoss(reduction="none"):
        with pytest.raises((ValueError, TypeError), match="sample_weight"):
            call(np.ones(4), np.zeros(4), weights)


@pytest.mark.parametrize("order", "CF")
def test_a_large_result_is_reused_only_when_every_view_is_gone(order):
    p, loss = np.ones((1 << 21, 2), order=order), ap.MAELoss(reduction="sum")
    first = loss.gradient(p, 0 * p)
    address, view = first.ctypes.data, torch.from_numpy(first[5:].T)
    del first
    second = loss.gradient(p, 2 * p)
    assert second.flags[order]
    assert (view == 1).all()
    del view
    third = loss.gradient(p, p)
    assert third.ctypes.data == address or sys.platform != "linux"
    assert (second == -1).all()
    assert not third.any()


def test_parameters_are_validated_and_take_effect():
    loss = ap.HuberLoss()
    assert loss([2.0], [0.0]) == 1.5
    loss.gamma, loss.reduction = 0.5, "sum"
    for name, bad in ("gamma", 0), ("gamma", np.nan), ("gamma", "1"), ("reduction", "avg"):
        with pytest.raises((ValueError, TypeError), match=name):
            setattr(loss, name, bad)
    assert loss(np.full(2, 2.0), np.zeros(2)) == 1.75
    assert repr(loss) == "HuberLoss(gamma=0.5, reduction='sum')"


def test_names():
    assert ap.get_loss("Smooth-L1", beta=2).parameters == {"beta": 2, "reduction": "mean"}
    with pytest.raises(ValueError, match=r"nearest.*'huber'"):
        ap.get_loss("hubber")


def test_a_subclass_of_a_built_in_loss():
    class Renamed(ap.HuberLoss):
        name = "mine"

    class Doubled(ap.HuberLoss):
        def evaluate(self, predicted, expected):
            return tuple(2 * part for part in super().evaluate(predicted, expected))

    p, y = np.array([2.0]), np.zeros(1)
    assert (Renamed(0.5)(p, y), Doubled(0.5)(p, y)) == (0.875, 1.75)


def test_a_faulty_evaluate_is_reported():
    class Summed(Quartic):
        def evaluate(self, predicted, expected):
            return predicted.sum(axis=0), predicted, 0

    class InPlace(Quartic):
        def evaluate(self, predicted, expected):
            predicted -= expected

    with pytest.raises(TypeError, match=r"Summed.evaluate must return"):
        Summed()(THIRDS, THIRDS)
    with pytest.raises(ValueError, match="read-only"):
        InPlace()(THIRDS, THIRDS)

"""What fit_linear accepts and returns, resuming, and its errors."""

import gc
import json
import pickle
import tracemalloc
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from threadpoolctl import threadpool_limits

from athena_py import BCELoss, HuberLoss, RankWarning, fit_curve, fit_linear
from athena_py.fitting import Blocks, _design


def data(rows=300, features=3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, features))
    return X, X.sum(axis=1) + rng.standard_t(2, rows)


def test_table_names_reach_the_summary_and_predictions():
    X, y = data()
    table = pd.DataFrame(
        {"size": X[:, 0], "new": X[:, 1] > 0, "rooms": pd.array((X[:, 2] > 0) * 1, "Int64")}
    )
    fit = fit_linear(table, pd.Series(y), "huber", scale="mad")
    assert fit.feature_names == ["size", "new", "rooms"]
    lines = fit.summary().splitlines()
    assert lines[0] == "HuberLoss(gamma=1.0) on 300 rows: converged"
    assert lines[4].split()[:2] == ["size", f"{fit.coef[0]:.7g}"]
    expected = table.to_numpy(float) @ fit.coef + fit.intercept
    np.testing.assert_allclose(
        fit.predict(table[["rooms", "size", "new"]].assign(id="a")), expected
    )
    with pytest.raises(ValueError, match="lacks the fit's columns 'new'"):
        fit.predict(table.drop(columns="new"))
    with pytest.raises(TypeError, match="column 'id' of X"):
        fit_linear(table.assign(id="a"), y, "mse")
    table.loc[7, "rooms"] = pd.NA
    with pytest.raises(ValueError, match="row 7, column 'rooms'"):
        fit_linear(table, y, "mse")


def test_result_is_small_and_keeps_its_own_loss():
    X, y = data(features=40)
    loss = HuberLoss(2.0)
    fit = fit_linear(X, y, loss)
    loss.gamma = 5
    pickled = pickle.dumps(fit)
    assert len(pickled) < X.nbytes / 10
    assert pickle.loads(pickled).loss.gamma == 2
    np.testing.assert_allclose(fit.robustness_weights, np.minimum(1, 2 / abs(fit.predict(X) - y)))


def test_no_features_gives_the_location():
    _, y = data(301)
    assert fit_linear(np.empty((301, 0)), y, "mae").intercept == pytest.approx(np.median(y))
    assert fit_linear(np.empty((301, 0)), y, "mse").intercept == pytest.approx(y.mean())


@pytest.mark.parametrize("features", [30, 2500])
def test_more_features_than_rows_warns_and_interpolates(features):
    X, y = data(20, features)
    with pytest.warns(RankWarning, match="20 rows"):
        fit = fit_linear(X, y, "mse")
    np.testing.assert_allclose(fit.predict(X), y, atol=1e-9)


@pytest.mark.parametrize("dtype", ["<f4", ">f8", "<i2"])
def test_memory_map_is_read_in_place(tmp_path, dtype, monkeypatch):
    monkeypatch.setattr(_design, "_CONVERTED_WHOLE", 0)
    X, y = data(150_000, 40)
    np.save(tmp_path / "table.npy", (100 * np.insert(X, 20, y / 10, axis=1)).astype(dtype))
    table = np.load(tmp_path / "table.npy", mmap_mode="r")
    blocks = Blocks([table[:999], table[999:]], np.delete(np.arange(41), 20))
    expected = fit_linear(
        np.delete(table, 20, axis=1).astype(float), table[:, 20], "huber", scale="mad"
    )
    tracemalloc.start()
    fit = fit_linear(blocks, table[:, 20], "huber", scale="mad")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (10 if dtype == "<f4" else 40) * len(y)
    np.testing.assert_allclose(fit.coef, expected.coef, rtol=1e-10)


def test_same_bits_on_any_number_of_threads():
    X, y = data(30_000, 20)
    found = set()
    for threads in (1, 2, 7):
        with threadpool_limits(threads, "openmp"):
            fits = [fit_linear(X, y, loss, scale="mad") for loss in ("huber", "mae")]
        found.add(b"".join(fit.coef.tobytes() + fit.std_errors.tobytes() for fit in fits))
    assert len(found) == 1


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        (HuberLoss(0.001), {}),
        ("huber", {"scale": "mad", "l1": 0.01}),
        ("tukey", {"scale": "mad"}),
        ("tukey", {"scale": "mm"}),
        ("mae", {}),
        ("cce", {}),
    ],
)
def test_resumes_from_any_state(loss, options):
    X, y = data()
    X[:, 0] += 1e6
    y = np.digitize(y, [-1, 1]) if loss == "cce" else y
    states = []
    whole = fit_linear(
        X, y, loss, callback=lambda state: states.append(json.dumps(state)), **options
    )
    assert [json.loads(state)["step"] for state in states] == list(range(1, whole.n_iter + 1))
    assert json.loads(states[-1])["objective"] == pytest.approx(whole.objective, rel=1e-2)
    for state in states[:: 1 + len(states) // 4]:
        resumed = fit_linear(X, y, loss, start=json.loads(state), **options)
        np.testing.assert_allclose(resumed.coef, whole.coef, rtol=1e-10)
        assert resumed.scale == pytest.approx(whole.scale, rel=1e-10)


X, Y = data(10, 2)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"X": X[:0], "y": Y[:0]}, ValueError, "X is empty"),
        ({"X": X[:, :, None]}, ValueError, r"X must be \(rows, features\)"),
        ({"X": X + 1j}, TypeError, "complex"),
        ({"X": scipy.sparse.csr_array(X + 1j)}, TypeError, "complex"),
        ({"X": np.ma.masked_less(X, 0)}, TypeError, "masked"),
        ({"X": Blocks([X], [2])}, ValueError, "columns must be from 0 to 1"),
        ({"X": X * [[1e200], *[[1]] * 9]}, ValueError, "orders of magnitude"),
        ({"y": Y[:, None]}, ValueError, r"y\.ravel\(\)"),
        ({"y": Y[:9]}, ValueError, r"y has shape \(9,\), but X has 10 rows"),
        ({"y": Y * 1e200, "loss": "mse"}, ValueError, "too large"),
        ({"y": -abs(Y), "loss": "poisson"}, ValueError, r"y\[0\] is .* at least 0"),
        ({"y": np.sign(Y), "loss": "hinge"}, ValueError, "0 or 1"),
        ({"y": abs(Y), "loss": "cce"}, ValueError, "class label"),
        ({"y": Y > 0, "loss": BCELoss()}, ValueError, "from_logits=True"),
        ({"loss": "class_nll"}, TypeError, "CCELoss"),
        ({"loss": "hubre"}, ValueError, "'huber'"),
        ({"sample_weight": -np.ones(10)}, ValueError, r"sample_weight\[0\] is -1"),
        ({"sample_weight": np.zeros(10)}, ValueError, "sums to zero"),
        ({"l2": -1}, ValueError, "l2 must be"),
        ({"scale": 2.0}, ValueError, "scale must be"),
        ({"scale": "mm"}, ValueError, "needs TukeyLoss"),
        ({"scale": "mad", "y": abs(Y), "loss": "gamma"}, ValueError, "loss of the residual"),
        ({"solver": "sgd"}, ValueError, "solver must be"),
        ({"solver": "BFGS", "loss": "mae"}, ValueError, "has a kink"),
        ({"start": {"step": 1}}, ValueError, "start must be"),
        ({"intercept": "yes"}, TypeError, "intercept"),
    ],
)
def test_bad_input_is_named(changes, error, message):
    with pytest.raises(error, match=message):
        fit_linear(**{"X": X, "y": Y, "loss": "huber"} | changes)


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y: fit_linear(X, y, "huber", scale="mad"),
        lambda X, y: fit_linear(X, y, "mae"),
        lambda X, y: fit_linear(X[:2], y[:2], "mse", l2=1),
        lambda X, y: fit_curve(lambda x, a: a * x[:, 0], X, y, [1]),
    ],
)
def test_a_fit_lets_go_of_its_data_at_once(fit):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(50, 3)), rng.normal(size=50)
    watched = weakref.ref(X)
    gc.disable()
    try:
        assert fit(X, y).converged
        del X
        assert watched() is None
    finally:
        gc.enable()

"""Runs on every rank, and saves what each got for test_library.py to compare."""

import json
import pickle
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.sparse
import threadpoolctl
from mpi4py import MPI

import athena_py
from athena_py import HuberLoss, LinearObjective, fit_linear
from athena_py._ranks import Ranks
from athena_py.quantify import GPACC


class Metered(MPI.Intracomm):
    """The real communicator, which also notes the size of each message that it is handed."""

    sizes = []  # noqa: RUF012


def metered(name):
    def method(self, item=None, *more, **named):
        message = more[0] if item is MPI.IN_PLACE else item
        Metered.sizes.append(len(pickle.dumps(message)))
        return getattr(MPI.Intracomm, name)(self, item, *more, **named)

    return method


for name in ("Allreduce", "Reduce", "Bcast", "allgather", "allreduce", "bcast", "send"):
    setattr(Metered, name, metered(name))

world = Metered(MPI.COMM_WORLD)
# One rank passes no communicator, so that it shows what a laptop gets.
comm = world if world.size > 1 else None
last = world.rank == world.size - 1

ROWS = 3001
CUTS = {1: [], 2: [2], 3: [0, 1000], 4: [700, 700, 2999]}[world.size]
rng = np.random.default_rng(0)
X = rng.normal(size=(ROWS, 4)) * [1, 10, 0.1, 1] + [0, 5, 0, -2]
signal = X @ [1, 0.1, -5, 0]
y = signal + rng.standard_t(3, ROWS)
w = rng.integers(0, 4, ROWS) * 0.1 * (np.arange(ROWS) >= 2)
labels = np.digitize(y, [-1, 3])
counts = rng.poisson(np.exp(0.3 * signal))


def own(array):
    return np.split(array, CUTS)[world.rank]


def spoiled(array, value):
    array = own(array).astype(float)
    if last:
        array[-1] = value
    return array


def fit(loss, target=y, features=X, weights=None, **options):
    weights = None if weights is None else own(weights)
    found = fit_linear(
        own(features), own(target), loss, sample_weight=weights, comm=comm, **options
    )
    assert found.converged
    parts = (found.coef, found.intercept, found.scale, found.std_errors)
    return np.concatenate([np.ravel(part) for part in parts if part is not None])


def hashed():
    """Of 100 sparse columns five are filled, the last of them only on the last rank."""
    rows, wide = np.arange(ROWS), np.zeros((ROWS, 100))
    wide[::20, :80:20], wide[-1, -1] = X[::20], 1
    own_rows = scipy.sparse.csr_array(wide)[own(rows)]
    with mock.patch("athena_py.fitting._occupied.MAX_NEWTON", 0):
        return fit_linear(own_rows, own(y), "huber", l2=0.1, comm=comm).coef


def objective(weights):
    f = LinearObjective(own(X), own(y), "huber", sample_weight=weights, l2=0.1, comm=comm)
    at = np.linspace(-1, 1, 5)
    return np.hstack([*f.value_and_gradient(at), f.hessp(at, at[::-1].copy())])


def bags(count, bad=False):
    chosen = [np.arange(start, ROWS, 7 + start) for start in range(count)]
    posteriors = np.exp(-np.abs(signal[:, None] - [-2, 1, 4]))
    posteriors /= posteriors.sum(axis=1, keepdims=True)
    quantifier = GPACC("precomputed").fit(posteriors, labels)
    return quantifier.predict_bags(posteriors, chosen + [np.array([ROWS])] * bad, comm=comm)


def fails_later(state):
    if last and state["step"] > 0:
        raise OSError("the disk is full")


def pools():
    def threads():
        return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())

    before, during = threads(), []
    fit("huber", callback=lambda state: during.append(threads()))
    return [before, max(during), threads()]


def medians():
    cases = (y, np.round(y), np.sort(y) * 1e300, np.zeros(ROWS), y * 1e-320)
    ranks, repeats = Ranks(comm), np.round(10 * w).astype(int)
    for values in cases:
        assert ranks.median(own(values)) == np.median(values)
        assert ranks.median(own(values), own(w)) == np.median(np.repeat(values, repeats))
    return len(cases)


p32, y32 = own(signal).astype("f4"), own(y).astype("f4")
ANSWERS = {
    "median": medians,
    "loss": lambda: HuberLoss()(own(signal), own(y), comm=comm),
    "weighted loss": lambda: HuberLoss()(own(signal), own(y), own(w), comm=comm),
    "summed loss": lambda: HuberLoss(reduction="sum")(own(X), 2 * own(X), own(w), comm=comm),
    "loss of labels": lambda: athena_py.CCELoss(True)(own(X), own(labels), comm=comm),
    "precision of loss": lambda: HuberLoss()(p32, y32, comm=comm).itemsize,
    "empty columns": hashed,
    "objective": lambda: objective(None),
    "weighted objective": lambda: objective(own(w)),
    "least squares": lambda: fit("mse"),
    "huber": lambda: fit("huber"),
    "float32": lambda: fit("huber", features=X.astype("f4")),
    "no intercept": lambda: fit("huber", intercept=False),
    "weights": lambda: fit("huber", weights=w),
    "ridge": lambda: fit("huber", l2=0.1),
    "lasso": lambda: fit("huber", l1=0.02),
    "mad": lambda: fit(HuberLoss(1.345), scale="mad"),
    "weighted mad": lambda: fit(HuberLoss(1.345), weights=w, scale="mad"),
    "tukey": lambda: fit("tukey", scale="mad"),
    "median fit": lambda: fit("mae"),
    "quantile": lambda: fit(athena_py.QuantileLoss(0.2), weights=w),
    "poisson": lambda: fit("poisson", counts),
    "logistic": lambda: fit(athena_py.BCELoss(True), labels > 0),
    "multinomial": lambda: fit(athena_py.CCELoss(True), labels, l2=0.01),
    "bags": lambda: bags(5),
    "fewer bags than ranks": lambda: bags(1),
}
ERRORS = {
    "nan in y": lambda: fit_linear(own(X), spoiled(y, np.nan), "huber", comm=comm),
    "nan in X": lambda: fit_linear(spoiled(X, np.nan), own(y), "huber", comm=comm),
    "nan in objective": lambda: LinearObjective(own(X), spoiled(y, np.nan), "huber", comm=comm),
    "negative count": lambda: fit_linear(own(X), spoiled(counts, -1), "poisson", comm=comm),
    "negative weight": lambda: HuberLoss()(own(y), own(y), spoiled(w, -1), comm=comm),
    "no weight": lambda: HuberLoss()(own(y), own(y), 0 * own(w), comm=comm),
    "no rows": lambda: fit_linear(X[:0], y[:0], "huber", comm=comm),
    "other width": lambda: fit("huber", features=X[:, last:]),
    "other gamma": lambda: fit(HuberLoss(1 + last)),
    "other penalty": lambda: fit("huber", l2=0.1 * last),
    "other loss value": lambda: HuberLoss(1 + last)(own(y), own(y), comm=comm),
    "callback": lambda: fit("huber", callback=fails_later),
    "bad bag": lambda: bags(3, bad=True),
    "mm": lambda: fit("tukey", scale="mm"),
    "unreduced": lambda: HuberLoss(reduction="none")(own(y), own(y), comm=comm),
}

results = {}
# The errors come first: the answers then show that they leave the communicator usable.
for name, call in ((ERRORS | {"threads": pools} if comm else {}) | ANSWERS).items():
    Metered.sizes.clear()
    try:
        results[name] = {"value": np.asarray(call()).tolist()}
    except Exception as error:
        results[name] = {"error": f"{type(error).__name__}: {error}"}
    results[name]["largest message"] = max(Metered.sizes, default=0)
Path(sys.argv[1], f"{world.rank}.json").write_text(json.dumps(results))

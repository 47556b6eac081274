"""Quantifiers against mlquantify and QuaPy, on 20,000 training items and bags of 1,000.

No classifier is timed. The peers take one bag a call, so they are timed on one bag.
"""

# First, because the peers load PyTorch, whose OpenMP settings would then govern our threads.
import athena_py  # noqa: F401

# isort: split
import tracemalloc
from dataclasses import replace
from functools import cache, partial
from statistics import geometric_mean, median

import numpy as np
from harness import Row, burst, duration, figure, race, report, wanted
from quantifier_cases import Given, blobs, fit_peer, libraries, load, ours
from quapy.method.aggregative import PACC
from quapy.method.confidence import AggregativeBootstrap
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.metrics.pairwise import rbf_kernel

from athena_py.quantify import METHODS, ae, artificial_prevalence_bags, bag_prevalences

SIZE, BAG = 20_000, 1000
TARGETS = {"KDEyML": 50, "EDy": 8, "GPACC": 50, "EMQ": 3}
TIMES = ("seconds", "peer_seconds")
BASELINES = ("CC", "PCC", "MLPE")


@cache
def disjoint_bags(name):
    """Ten shifted bags that share no item, and their true proportions."""
    y = load(name, SIZE).labels[1]
    rng = np.random.default_rng(0)
    free, bags = np.ones(len(y), bool), []
    for shares in rng.dirichlet(np.full(y.max() + 1, 2.0), 10):
        weights = free * (shares / np.bincount(y, free).clip(1))[y]
        bags.append(rng.choice(len(y), BAG, replace=False, p=weights / weights.sum()))
        free[bags[-1]] = False
    return bags, bag_prevalences(y, bags)


def as_good(true):
    """Definitions differ a little; quantifier_accuracy.py makes the close comparison."""

    def check(our, peer):
        assert ae(true, np.atleast_2d(our)[0]) <= 1.5 * ae(true, peer) + 0.01

    return check


def kernel_mean_match(X, y):
    """The RBF match from scikit-learn and SciPy, since mlquantify's ignores its kernel."""
    classes = [X[y == k] for k in range(y.max() + 1)]
    kernel = partial(rbf_kernel, gamma=1 / X.var(axis=0).sum())
    gram = np.zeros((len(classes), len(classes)))
    for j, k in zip(*np.triu_indices(len(classes)), strict=True):
        gram[j, k] = gram[k, j] = kernel(classes[j], classes[k]).mean()

    def predict(bag):
        cross = np.array([kernel(items, bag).mean() for items in classes])
        return minimize(
            lambda p: (p @ gram @ p - 2 * p @ cross, 2 * (gram @ p - cross)),
            np.full(len(classes), 1 / len(classes)),
            jac=True,
            bounds=[(0, 1)] * len(classes),
            constraints={"type": "eq", "fun": lambda p: p.sum() - 1, "jac": np.ones_like},
            tol=1e-10,
        ).x

    return predict


def contenders(name, label):
    """Ours, and for each peer a call that fits it and returns its predict."""
    method, data = label.split()[0], load(name, SIZE)
    X, y = data.inputs(method)[0], data.labels[0]
    if label == "MMD_RKHS":
        return ours(method), {"scikit-learn + SLSQP": partial(kernel_mean_match, X, y)}
    fits = {lib: partial(fit_peer, lib, method, X, y) for lib in libraries(method, y.max() + 1)}
    if method == "GKDEyML":
        del fits["QuaPy"]  # It has only KDEyML
    if method in ("EDy", "EDx"):
        fits["QuaPy"] = partial(fits["QuaPy"], distance="euclidean")  # Quicker than its default
    return ours(method, **({"kernel": "linear"} if method == "MMD_RKHS" else {})), fits


def compare(name, label):
    """Rows for a bag among ten, for a bag alone, and for fitting."""
    method, data = label.split()[0], load(name, SIZE)
    (X, pool), (bags, true) = data.inputs(method), disjoint_bags(name)
    quantifier, fits = contenders(name, label)
    peers, bag = {}, pool[bags[0]]
    rounds = 0 if "KDE" in label else 3  # Their peers take about a second a bag

    def fit(library):
        peers[library] = partial(fits[library](), bag)

    fitting = race(
        label,
        partial(quantifier.fit, X, data.labels[0]),
        {library: partial(fit, library) for library in fits},
        lambda *_: None,  # The fitted models are checked by what they predict
        rounds=0 if "ED" in label or label in ("KDEyHD", "HDx", "MMD_RKHS") else 3,
    )
    alone = race(label, partial(quantifier.predict, bag), peers, as_good(true[0]), rounds=rounds)
    joined, rows = pool[np.concatenate(bags)], np.arange(len(bags) * BAG).reshape(-1, BAG)
    assert np.allclose(quantifier.predict_bags(joined, rows)[0], quantifier.predict(bag), atol=1e-6)
    seconds = median(burst(partial(quantifier.predict_bags, joined, rows), 1) for _ in range(5))
    among = Row(label, seconds / len(bags), alone.peer, alone.peer_seconds)
    return among, alone, fitting


def summary(name):
    """One table for each number of classes, and the rows that have targets of their own."""
    lines = [
        f"| {name} | A bag among ten | Faster peer | Ratio | A bag alone | Ratio | `fit` | Ratio |",
        "|---" * 8 + "|",
    ]
    solving = []
    for label in (*METHODS, "MMD_RKHS (linear)"):
        if not wanted(f"{name}, {label}"):
            continue
        among, alone, _ = rows = compare(name, label)
        cells = [f"{duration(row.seconds)} | {figure(row.ratio)}x" for row in rows]
        peer = f"{alone.peer}, {duration(alone.peer_seconds)}"
        lines.append(
            f"| {label} | {cells[0].replace('|', f'| {peer} |')} | {' | '.join(cells[1:])} |"
        )
        # mlquantify's MMD_RKHS is the linear one, so that stands for the method.
        if label not in (*BASELINES, "MMD_RKHS"):
            solving.append(among)
        if name == "28 classes" and label in TARGETS:
            yield replace(among, case=f"{label}, a bag among ten", target=TARGETS[label])
    if name == "28 classes" and solving:
        means = (geometric_mean(getattr(row, time) for row in solving) for time in TIMES)
        case = f"Geometric mean of {len(solving)} methods"
        yield Row(case, next(means), "the faster for each", next(means), 25)
    if len(lines) > 2:
        yield "\n".join(lines)


def shared_pool():
    data = load("28 classes", SIZE)
    (X, pool), (y, y_pool) = data.posteriors, data.labels
    bags = artificial_prevalence_bags(y_pool, 1000, BAG)
    quantifier = ours("KDEyML").fit(X, y)
    peers = {
        library: partial(fit_peer(library, "KDEyML", X, y), pool[bags[0]])
        for library in libraries("KDEyML", 28)
    }
    row = race(
        "KDEyML, a bag among 1,000 from one pool",
        partial(quantifier.predict_bags, pool, bags),
        peers,
        lambda our, peer: np.testing.assert_allclose(our[0], peer, atol=1e-3),
        target=500,
        rounds=1,
    )
    return replace(row, seconds=row.seconds / len(bags))


def interval():
    """QuaPy resamples only the bag, by default; we resample the training set too."""
    data = load("28 classes", SIZE)
    (X, pool), y = data.posteriors, data.labels[0]
    bag = pool[disjoint_bags("28 classes")[0][0]]
    peer = AggregativeBootstrap(PACC(Given().fit(X, y), False, None), n_test_samples=8).fit(X, y)
    peer.predict_conf(bag)  # A short run starts its worker processes
    peer.n_test_samples = 500

    def check(our, theirs):
        region = theirs[1]
        np.testing.assert_allclose(our, (region.I_low, region.I_high), atol=0.015)

    call = partial(ours("GPACC").fit(X, y).predict_interval, bag)
    peers = {"QuaPy": partial(peer.predict_conf, bag)}
    return race("GPACC, interval from 500 resamples", call, peers, check, target=100)


def scaling():
    notes = []
    for size in (SIZE, 10 * SIZE):
        X, y = blobs(28, size + BAG, 0.6, np.random.default_rng(0))
        posteriors, quantifier = softmax(X, axis=1), ours("KDEyML")
        tracemalloc.start()
        quantifier.fit(posteriors[BAG:], y[BAG:])
        seconds = burst(partial(quantifier.predict, posteriors[:BAG]), 3)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        notes.append(f"{duration(seconds)} a bag and {peak / 1e6:.0f} MB on {size:,} items")
    return f"KDEyML's time, and the peak of its arrays from `fit` on: {'; '.join(notes)}."


def rows():
    yield from summary("28 classes")
    yield from summary("2 classes")
    for case in (shared_pool, interval, scaling):
        if wanted(case.__name__):
            yield case()


if __name__ == "__main__":
    report(rows())

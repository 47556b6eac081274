"""The distribution losses and `solve_prevalence`, beside mlquantify and SciPy."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from athena_py import get_loss, solve_prevalence  # isort: skip  # Before PyTorch loads OpenMP
import numpy as np
from harness import Row, duration, race, report, wanted
from mlquantify import losses as their_losses
from mlquantify.solvers import minimize_prevalence
from scipy.optimize import Bounds, minimize
from scipy.spatial.distance import cdist

Bag = tuple[np.ndarray, ...]
# A peer takes one bag at a time, so it is timed on about this long a sample of the bags.
SAMPLE_SECONDS = 0.15


def same(ours: float, theirs: float) -> None:
    np.testing.assert_allclose(ours, theirs, rtol=1e-10)


def distances() -> Iterator[Row]:
    generator = np.random.default_rng(0)
    names = {name: name for name in ("hellinger", "topsoe", "sqEuclidean", "euclidean")}
    for name, their_name in (names | {"jeffreys": "probsymm"}).items():
        for bins in (2, 100, 100_000) if name == "hellinger" else (2, 100):
            if wanted(case := f"{name} distance, {bins:,} bins"):
                pair = tuple(generator.dirichlet(np.ones(bins), 2))
                peers = {"mlquantify": partial(their_losses.get_loss(their_name), *pair)}
                target = 5 if bins <= 100 else 2
                yield race(case, partial(get_loss(name), *pair), peers, same, target=target)


def other_losses() -> Iterator[Row]:
    generator = np.random.default_rng(0)
    for classes in (2, 28):
        p, q = generator.dirichlet(np.ones(classes), 2)
        square, table = generator.random((classes, classes)), generator.random((1000, classes))
        for name, arguments in {
            "least_squares": (p, q, square),
            "energy": (p, q, square),
            "mixture_nll": (p, table),
        }.items():
            if wanted(case := f"{name} value, {classes} classes"):
                peers = {"mlquantify": partial(their_losses.get_loss(name), *arguments)}
                yield race(case, partial(get_loss(name), *arguments), peers, same)


def problem(name: str, bags: int, classes: int, rows: int) -> Bag:
    """Bags of 1,000 items, or `rows` for a likelihood, from classes that overlap."""
    generator = np.random.default_rng(classes)
    shares = generator.dirichlet(np.ones(classes), bags)
    if name in ("hellinger", "topsoe"):
        matrix = generator.dirichlet(np.full(rows, 0.5), classes).T.copy()
        return matrix, generator.multinomial(1000, shares @ matrix.T) / 1000
    labels = np.repeat(np.arange(classes), 200)
    scores = generator.normal(size=(len(labels), classes)) + 2 * np.eye(classes)[labels]
    posteriors = np.exp(2 * scores) / np.exp(2 * scores).sum(axis=1, keepdims=True)
    size = rows if name == "mixture_nll" else 1000
    picks = [
        200 * generator.choice(classes, size, p=p) + generator.choice(200, size) for p in shares
    ]
    if name == "mixture_nll":
        return (posteriors[picks],)
    if name == "energy":
        posteriors = cdist(posteriors, posteriors).reshape(-1, classes, 200).mean(axis=2)
    matrix = posteriors.reshape(classes, 200, classes).mean(axis=1).T.copy()
    return matrix, np.array([posteriors[pick].mean(axis=0) for pick in picks])


def their_objective(name: str, bag: Bag) -> Callable[[np.ndarray], float]:
    loss = their_losses.get_loss(name)
    if name == "mixture_nll":
        return lambda p: loss(p, bag[0])
    matrix, target = bag
    return (
        (lambda p: loss(p, target, matrix))
        if name == "energy"
        else lambda p: loss(matrix @ p, target)
    )


def mlquantify(name: str, bag: Bag) -> np.ndarray:
    objective, classes = their_objective(name, bag), bag[0].shape[1]
    if classes == 2:
        return minimize_prevalence(lambda share: objective(np.array([1 - share, share])), 2)[0]
    return minimize_prevalence(objective, classes)[0]


def slsqp(name: str, bag: Bag) -> np.ndarray:
    """With analytic gradients, and mlquantify's tolerance."""
    matrix, classes = bag[0], bag[0].shape[1]

    def squares(p: np.ndarray) -> tuple[float, np.ndarray]:
        residual = matrix @ p - bag[1]
        return residual @ residual, 2 * residual @ matrix

    def likelihood(p: np.ndarray) -> tuple[float, np.ndarray]:
        mixture = np.maximum(matrix @ p, 1e-12)
        return -np.log(mixture).mean(), (-1 / len(mixture) / mixture) @ matrix

    ones = np.ones(classes)
    found = minimize(
        squares if name == "least_squares" else likelihood,
        ones / classes,
        jac=True,
        method="SLSQP",
        bounds=Bounds(0, 1),
        constraints={"type": "eq", "fun": lambda p: p.sum() - 1, "jac": lambda _: ones},
        tol=1e-10,
    )
    return found.x / found.x.sum()


def solves(name: str, bags: int, classes: int, rows: int, **targets: float) -> Iterator[Row]:
    shape = f"{rows:,} items" if name == "mixture_nll" else f"{rows:,} features"
    case = f"{name}, {bags:,} bag{'s' * (bags > 1)}, {classes} classes, {shape}"
    if not wanted(case):
        return
    *shared, stack = problem(name, bags, classes, rows)
    ours = partial(solve_prevalence, get_loss(name), *shared, stack if bags > 1 else stack[0])
    for label, target in targets.items():
        peer = {"mlquantify": mlquantify, "SLSQP": slsqp}[label]
        start = time.perf_counter()
        peer(name, (*shared, stack[0]))
        count = int(np.clip(SAMPLE_SECONDS / (time.perf_counter() - start), min(bags, 3), bags))
        sample = [(*shared, last) for last in stack[:count]]

        def no_worse(result: Any, theirs: list[np.ndarray], sample: list[Bag] = sample) -> None:
            assert np.all(result.converged)
            for bag, p, other in zip(
                sample, np.atleast_2d(result.prevalence), theirs, strict=False
            ):
                objective = their_objective(name, bag)
                assert objective(p) <= objective(other) + 1e-10

        def theirs(peer: Any = peer, sample: list[Bag] = sample) -> list[np.ndarray]:
            return [peer(name, bag) for bag in sample]

        row = race(case, ours, {label: theirs}, no_worse, target=target, rounds=3)
        row.peer_seconds *= bags / count
        yield row


def scaling() -> Iterator[str]:
    if not wanted("scaling"):
        return
    matrix, targets = problem("least_squares", 1000, 28, 28)
    times = []
    for copies in (1, 10, 100):
        stack = np.tile(targets, (copies, 1))
        solve_prevalence("least_squares", matrix, targets)
        start = time.perf_counter()
        solve_prevalence("least_squares", matrix, stack)
        times.append(f"{duration((time.perf_counter() - start) / len(stack))} at {len(stack):,}")
    yield f"Time for each bag, least squares with 28 classes: {', '.join(times)} bags."


def rows() -> Iterator[Row | str]:
    yield from distances()
    yield from other_losses()
    yield from solves("least_squares", 1000, 28, 28, mlquantify=100, SLSQP=20)
    yield from solves("mixture_nll", 1000, 28, 1000, mlquantify=30, SLSQP=3)
    yield from solves("hellinger", 1000, 28, 280, mlquantify=2)
    yield from solves("energy", 1000, 28, 28, mlquantify=2)
    for bags, classes in ((1000, 2), (1, 2), (1, 3), (1, 28)):
        yield from solves("least_squares", bags, classes, classes, mlquantify=10)
        yield from solves("topsoe", bags, classes, 10 * classes, mlquantify=10)
        yield from solves("mixture_nll", bags, classes, 1000, mlquantify=10)
    yield from solves("energy", 1, 2, 2, mlquantify=10)
    yield from solves("hellinger", 1, 2, 10_000, mlquantify=10)
    yield from solves("mixture_nll", 1, 2, 1_000_000, mlquantify=10)
    yield from solves("mixture_nll", 1, 28, 100_000, SLSQP=2)
    yield from solves("least_squares", 1, 200, 200, SLSQP=2)
    yield from scaling()


if __name__ == "__main__":
    report(rows())

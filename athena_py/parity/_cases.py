"""Seeded inputs that suit a loss."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from athena_py._arrays import FLOAT32, FLOAT64, Array
from athena_py.losses._domains import Domain
from athena_py.parity._reference import Reference

type Shape = tuple[int, int]
type Pair = tuple[Array, Array]

#: Cases up to this size are shown whole, and serve to tell causes apart.
SMALL = 12
MAX_ELEMENTS = 10**7
_PRECISIONS: tuple[np.dtype[Any], ...] = (FLOAT32, FLOAT64)
# Few shapes, since a jitted candidate compiles for each. The large one has prime sides, so that
# blocked and unrolled loops have a remainder.
_SMALL_SHAPES = ((1, 5), (4, 1), (3, 2))
_LARGE_SHAPE = (1171, 7)


@dataclass(frozen=True, eq=False)
class Case:
    """One call, on (samples, elements) arrays of one precision.

    `kind` is "ordinary", "soft" (ordinary, with soft targets), "scaled", "edge" or "step": the case
    before it with one entry of `predicted` moved a little.
    """

    kind: str
    predicted: Array
    expected: Array


def as_precision(precision: Any) -> np.dtype[Any]:
    for dtype in _PRECISIONS:
        if any(precision is form or precision == form for form in (dtype.name, dtype.type)):
            return dtype
    raise ValueError(f'precision must be "float32", "float64" or None, not {precision!r}')


def make_cases(
    reference: Reference, precision: Any, shapes: Iterable[Any], soft_targets: bool, seed: int
) -> list[Case]:
    """Return the cases, the mildest first, since a crash in Fortran ends the run."""
    if isinstance(seed, bool) or not isinstance(seed, int | np.integer) or seed < 0:
        raise ValueError(f"seed must be an integer, 0 or more, not {seed!r}")
    dtypes = list(_PRECISIONS) if precision is None else [as_precision(precision)]
    if reference.precision is FLOAT32:
        dtypes = [FLOAT32]
    large = [_LARGE_SHAPE, *map(_as_shape, shapes)]
    cases, kept = [], False
    for dtype in dtypes:
        draws = _Draws(reference, dtype, soft_targets, np.random.default_rng(seed))
        for kind, pair in draws.all(large):
            with np.errstate(over="ignore"):
                predicted, expected = (np.array(part, dtype, order="C") for part in pair)
            # A step is kept only with the case before it.
            kept = (kept or kind != "step") and reference.answers(predicted, expected)
            if kept:
                cases.append(Case(kind, predicted, expected))
    if not any(case.kind == "ordinary" for case in cases):
        raise ValueError(f"the reference, {reference.name}, is not finite on ordinary input")
    stages = {"scaled": 1, "edge": 2}
    return sorted(cases, key=lambda case: stages.get(case.kind, 0))


def _as_shape(shape: Any) -> Shape:
    sides = (*shape, 1)[: max(2, len(shape))] if isinstance(shape, tuple | list) else (shape, 1)
    if len(sides) != 2 or not all(isinstance(n, int | np.integer) and n > 0 for n in sides):
        raise ValueError(f"shapes must hold (samples, elements) of at least 1 each, not {shape!r}")
    if int(sides[0]) * int(sides[1]) > MAX_ELEMENTS:
        raise ValueError(f"shapes holds {shape!r}, but a case has at most {MAX_ELEMENTS:,} entries")
    return int(sides[0]), int(sides[1])


class _Draws:
    def __init__(
        self, loss: Reference, dtype: np.dtype[Any], soft: bool, rng: np.random.Generator
    ) -> None:
        self.loss, self.dtype, self.rng = loss, dtype, rng
        self.classes = loss.expected_domain in (Domain.UNIT_INTERVAL, Domain.ZERO_OR_ONE)
        self.soft = soft and loss.expected_domain == Domain.UNIT_INTERVAL
        self.soft &= not loss.log_probabilities  # Other libraries' NLL takes only labels
        self.smallest = (1, 2) if loss.per_sample else (1, 1)

    def all(self, large: list[Shape]) -> Iterator[tuple[str, Pair]]:
        small = [(s, max(e, self.smallest[1])) for s, e in _SMALL_SHAPES]
        for shape in [self.smallest] * 16 + small * 2 + small[-1:] * 6:
            for kind in ("ordinary", "soft")[: 1 + self.soft]:
                p, y = self.ordinary(shape, kind == "soft")
                yield kind, (p, y)
                yield "step", (self.step(p), y)
        # Inside every domain, so that the reference can also be tried with its arguments swapped.
        for shape in [self.smallest, self.smallest, *small]:
            p, y = self.ordinary(shape, self.soft)
            if not self.loss.residual and not self.loss.log_probabilities:
                yield "soft" if self.soft else "ordinary", (self.fractions(shape), y)
        for shape in large:
            yield "ordinary", self.ordinary(shape, soft=False)
        for shape in (self.smallest, self.smallest, small[-1]):
            for pair in self.scaled(shape):
                yield "scaled", pair
        for edge_p, edge_y in self.edges():
            yield "edge", (np.atleast_2d(edge_p), np.atleast_2d(edge_y))

    def fractions(self, shape: Shape) -> Array:
        if not self.loss.per_sample:
            return self.rng.uniform(0.05, 0.95, shape)
        shares = self.rng.uniform(0.1, 1, shape)
        shares /= shares.sum(axis=1, keepdims=True)
        return shares

    def labels(self, shape: Shape) -> Array:
        if not self.loss.per_sample:
            return self.rng.integers(2, size=shape).astype(FLOAT64)
        hot: Array = self.rng.integers(shape[1], size=(shape[0], 1)) == np.arange(shape[1])
        return hot.astype(FLOAT64)

    def signed(self, shape: Shape) -> Array:
        """Sizes on both sides of 1, and none near 0."""
        sizes: Array = np.exp2(self.rng.uniform(-2, 1.5, shape))
        return np.where(self.rng.random(shape) < 0.5, -sizes, sizes)

    def ordinary(self, shape: Shape, soft: bool) -> Pair:
        loss = self.loss
        if loss.residual:
            y = loss.scale * self.signed(shape)
            return y + loss.scale * self.signed(shape), y
        if self.classes:
            y = self.fractions(shape) if soft else self.labels(shape)
        else:
            y = abs(self.signed(shape)) if loss.expected_domain else self.signed(shape)
        if loss.log_probabilities:
            return np.log(self.fractions(shape)), y
        if loss.probabilities:
            return self.fractions(shape), y
        return abs(self.signed(shape)) if loss.predicted_domain else self.signed(shape), y

    def step(self, predicted: Array) -> Array:
        moved = predicted.copy()
        size = self.loss.scale * (2.0**-7 if self.dtype is FLOAT32 else 2.0**-16)
        moved.flat[self.rng.integers(moved.size)] += size
        return moved

    def scaled(self, shape: Shape) -> Iterator[Pair]:
        loss = self.loss
        if loss.residual:
            sizes = [loss.scale * 10.0**power for power in (-6, -4, -2, -1, 1, 2, 4, 6)]
            for size in [*sizes, 1.0, *loss.thresholds.values()]:
                y = size * self.signed(shape)
                yield y + size * self.signed(shape), y
            for offset in (1e2, 1e4):
                y = offset * loss.scale * self.signed(shape)
                yield y + loss.scale * self.signed(shape), y
        elif loss.probabilities or loss.log_probabilities:
            for size in (1e-2, 1e-3, 1e-4, 1e-6):
                for high in (False, True):
                    p = size * self.fractions(shape)
                    if loss.per_sample:
                        p += self.labels(shape) * (1 - p.sum(axis=1, keepdims=True))
                    elif high:
                        p = 1 - p
                    yield np.log(p) if loss.log_probabilities else p, self.labels(shape)
        else:
            # Logits may be far beyond the range of exp; the logarithm of a mean may not.
            for size in (1e-4, 1e-2, 4, 16, 400) if self.classes else (1e-4, 1e-2, 2, 4):
                p, y = self.ordinary(shape, soft=False)
                yield size * p, y
            for size in () if self.classes else (1e-2, 1e2):
                p, y = self.ordinary(shape, soft=False)
                yield p, size * y

    def around(self, *points: float) -> list[float]:
        """Each point and its neighbours, but no subnormals: some libraries flush those."""
        with np.errstate(over="ignore"):
            exact = np.array(points).astype(self.dtype)
        nonzero = exact[exact != 0]
        return [*exact, *np.nextafter(nonzero, 0), *np.nextafter(nonzero, 2 * nonzero)]

    def edges(self) -> Iterator[tuple[Any, Any]]:
        loss = self.loss
        if loss.residual:
            kinks = [sign * size for size in {1.0, *loss.thresholds.values()} for sign in (1, -1)]
            yield from itertools.product(self.around(0, *kinks), [0.0])
            for y, r in itertools.product((1.5, -1024), (0, 1, -1)):
                yield loss.scale * (y + r), loss.scale * y
            return
        if loss.probabilities:
            below_one = 1 - np.finfo(self.dtype).epsneg
            points = [0, 1, 0.5, below_one, *(loss.epsilon * np.array([0.01, 1, 100]))]
            points = [point for point in points if point <= 1]
        elif loss.log_probabilities:
            points = [0, -1, -1e4]
        else:
            points = self.around(0, 1, -1)
            lowest = {Domain.REAL: -np.inf, Domain.POSITIVE: 1e-30}.get(loss.predicted_domain, 0)
            points = [point for point in points if point >= lowest]
        for p, y in itertools.product(points, (1, 0)):
            if not loss.per_sample:
                yield p, y if y or loss.expected_domain != Domain.POSITIVE else 1e-3
            elif loss.log_probabilities:
                yield [p, -0.5], [y, 1 - y]
            else:
                yield [p, 1 - p if loss.probabilities else 0], [y, 1 - y]

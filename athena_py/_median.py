"""Exact medians, of values that may be weighted and spread over ranks."""

import math
from typing import SupportsFloat

import numpy as np

from athena_py._arrays import Array
lazy from athena_py._ranks import Ranks

_SAMPLE, _BLOCK, _PIVOTS = 4096, 1 << 16, 64
#: A sample's quantiles this far either side of its median miss the true one once in a million.
_MARGIN = 0.04
#: Weights such as 0.1 reach half their total only to rounding, and must still count as a tie.
_TIE = 1e-14
_SIGN = np.uint64(1 << 63)


def plain(values: Array) -> float:
    """`np.median`, reordering `values`; selecting one index is several times faster than two."""
    half = values.size // 2
    values.partition(half)
    return _midpoint(values[half] if values.size % 2 else values[:half].max(), values[half])


def weighted(ranks: Ranks, values: Array, weights: Array | None) -> float:
    """Bracket the median from a sample, sort what lies between, and search that."""
    few = ranks.size == 1 and values.size <= _SAMPLE
    low, high = (-np.inf, np.inf) if few else _guess(values, weights)
    negated, high = ranks.max(np.array([-low, high]))
    for bracket in ((-negated, high), (-np.inf, np.inf)):
        inside, cumulative, own_total = _between(values, weights, *bracket)
        total, below, through = ranks.sum(np.array([own_total, cumulative[0], cumulative[-1]]))
        # The two middle values are the first to pass these weights; they differ only at a tie.
        marks = total * np.array([0.5 - _TIE, 0.5 + _TIE])
        if below <= marks[0] and marks[1] < through:
            if ranks.size == 1:
                return _midpoint(*inside[cumulative.searchsorted(marks, "right") - 1])
            return _midpoint(*_search(ranks, inside, cumulative, marks, bracket))
    return math.nan


def _midpoint(lower: float, upper: float) -> float:
    lower, upper = float(lower), float(upper)
    return (lower + upper) / 2 if math.isfinite(lower + upper) else lower / 2 + upper / 2


def _guess(values: Array, weights: Array | None) -> tuple[float, float]:
    """Bounds that very probably hold this rank's median. The global one lies among those."""
    step = values.size // _SAMPLE | 1
    inside, cumulative, _ = _between(
        values[::step], None if weights is None else weights[::step], -np.inf, np.inf
    )
    if not cumulative[-1] > 0:
        return np.inf, -np.inf
    marks = cumulative[-1] * np.array([0.5 - _MARGIN, 0.5 + _MARGIN])
    low, high = inside[np.minimum(cumulative.searchsorted(marks, "right"), inside.size) - 1]
    return float(low), float(high)


def _between(
    values: Array, weights: Array | None, low: float, high: float
) -> tuple[Array, Array, float]:
    """The sorted values in [low, high], the weight before each and after the last, and in all."""
    low, high = np.float64(low), np.float64(high)
    kept, kept_weights = [np.empty(0)], [np.empty(0)]
    below: list[SupportsFloat] = []
    for start in range(0, values.size, _BLOCK):
        block = values[start : start + _BLOCK]
        under = block < low
        index = np.flatnonzero((block <= high) & ~under)
        kept.append(block[index])
        if weights is None:
            below.append(np.count_nonzero(under))
        else:
            block_weights = weights[start : start + _BLOCK].astype(np.float64, copy=False)
            below.append((block_weights * under).sum())
            kept_weights.append(block_weights[index])
    inside = np.concatenate(kept)
    if weights is None:
        inside.sort()
        return inside, math.fsum(below) + np.arange(inside.size + 1.0), float(values.size)
    order = inside.argsort()
    # A running sum in float64 would drift by more than a tie allows.
    steps = np.append(math.fsum(below), np.concatenate(kept_weights)[order])
    cumulative = steps.cumsum(dtype=np.longdouble).astype(np.float64)
    total = math.fsum(
        weights[start : start + _BLOCK].sum(dtype=np.float64)
        for start in range(0, values.size, _BLOCK)
    )
    return inside[order], cumulative, total


def _search(
    ranks: Ranks, inside: Array, cumulative: Array, marks: Array, bracket: tuple[float, float]
) -> Array:
    """The first value to pass each mark, by dividing the floats themselves: 11 rounds at most."""
    low, high = (np.full(2, end) for end in _to_keys(np.array(bracket)))
    steps, each = np.arange(_PIVOTS, dtype=np.uint64), np.arange(2)
    while (low < high).any():
        width = (high - low) // _PIVOTS + 1
        pivots = np.minimum(low[:, None] + width[:, None] * (steps + 1) - 1, high[:, None])
        weight = ranks.sum(cumulative[inside.searchsorted(_from_keys(pivots), "right")])
        first = np.minimum((weight <= marks[:, None]).sum(axis=1), _PIVOTS - 1)
        low, high = low + width * steps[first], pivots[each, first]
    return _from_keys(high) + 0.0


def _to_keys(values: Array) -> Array:
    """Unsigned integers in the same order as the floats."""
    bits = (values + 0.0).view(np.uint64)
    return np.where(bits & _SIGN, ~bits, bits | _SIGN)


def _from_keys(keys: Array) -> Array:
    return np.where(keys & _SIGN, keys ^ _SIGN, ~keys).view(np.float64)

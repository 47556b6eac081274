"""Finds by trial the properties that a user's loss does not declare."""

from collections.abc import Callable
from typing import Any

import numpy as np

from athena_py._arrays import Array

type Evaluate = Callable[[Array, Array], tuple[Any, Any, Any]]


def _trial(evaluate: Evaluate, predicted: Array, expected: float) -> Array:
    """Value, slope and curvature as rows; NaN where the loss is not defined."""
    try:
        with np.errstate(all="ignore"):
            parts = evaluate(predicted, np.full_like(predicted, expected))
    except ValueError:
        return np.full((3, predicted.size), np.nan)
    return np.array(np.broadcast_arrays(*parts, predicted)[:3])


def _residuals(smallest_power: int) -> Array:
    sizes = np.exp2(np.arange(smallest_power, 40, 0.125) + 0.01)
    return np.concatenate([-sizes[::-1], sizes])


def _agree(first: Array, second: Array) -> bool:
    return bool(np.allclose(first, second, rtol=1e-6, atol=1e-12))


def is_residual(evaluate: Evaluate) -> bool:
    r = _residuals(-10)
    r = r[np.abs(r) < 64]
    return _agree(_trial(evaluate, r, 0.0)[0], _trial(evaluate, r + 1, 1.0)[0])


def is_symmetric(evaluate: Evaluate) -> bool:
    value = _trial(evaluate, _residuals(-40), 0.0)[0]
    return is_residual(evaluate) and _agree(value, value[::-1])


def _slope_steps(evaluate: Evaluate) -> tuple[Array, Array, Array]:
    """Each step in the slope, the largest that its curvature explains, and its rounding error."""
    expected = 0.0 if is_residual(evaluate) else 1.0
    predicted = expected + _residuals(-40)
    _, slope, curvature = _trial(evaluate, predicted, expected)
    with np.errstate(all="ignore"):
        explained = 4 * np.maximum(abs(curvature[1:]), abs(curvature[:-1])) * np.diff(predicted)
        return np.diff(slope), explained, 1e-9 * (1 + abs(slope[1:]))


def is_smooth(evaluate: Evaluate) -> bool:
    step, explained, rounding = _slope_steps(evaluate)
    return not np.any(abs(step) > explained + rounding)


def is_convex(evaluate: Evaluate) -> bool:
    step, _, rounding = _slope_steps(evaluate)
    return not np.any(step < -rounding)

"""A model's Jacobian by differences, with steps that follow its behaviour and not its units."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from athena_py._arrays import Array
from athena_py._native import kernels

# The first step, relative to its parameter, is the cube root of the model's rounding error, which
# suits second-order differences. These limits are multiples of that root.
_MOST_BEND = 16  # Second difference over first: beyond this, the step is too long
_LEAST = 1 / 60  # Below this, the bend allows a longer one; and change over value needs one


class Differences:
    """The Jacobian of `function`, as (parameters, rows). It is never called outside the bounds.

    A step in proportion to its parameter fails at zero, and for a peak's position in Unix time. So
    each is tested and corrected, and the correction is kept for the next call.
    """

    #: The relative rounding error of the function's values.
    epsilon = float(np.finfo(float).eps)

    def __init__(
        self, function: Callable[[list[Any]], Array], lower: list[float], upper: list[float]
    ) -> None:
        self.function, self.lower, self.upper = function, lower, upper
        self.reset()

    def reset(self, thorough: bool = False) -> None:
        """If `thorough`, steps also grow where the model is straight. That costs calls, but gains
        the digits that are needed where terms cancel, as do the powers of a year."""
        self.steps, self._thorough = [0.0] * len(self.lower), thorough

    def forward(self, params: Array, value: Array) -> Array:
        """In half the calls, with half the digits at best, and untested."""
        jacobian, moved = np.empty((len(params), len(value))), list(params)
        root = math.sqrt(self.epsilon)
        for k, param in enumerate(params.tolist()):
            above, below = self.upper[k] - param, param - self.lower[k]
            step = min(root * (abs(param) or 1.0), max(above, below) / 2)
            kept, column = moved[k], jacobian[k]
            moved[k] = kept + (step if step < above else -step)
            np.subtract(self.function(moved), value, column)
            column *= 1 / (moved[k] - kept)
            moved[k] = kept
        return jacobian

    def __call__(self, params: Array, value: Array) -> Array:
        jacobian = np.empty((len(params), len(value)))
        size, given, root = _norm(value), list(params), math.cbrt(self.epsilon)
        for k, param in enumerate(params.tolist()):
            step = self.steps[k] or root * (abs(param) or 1.0)
            too_short = 4 * max(self.epsilon * abs(param), math.ulp(0))
            too_long = (self.upper[k] - self.lower[k]) / 2
            step = min(max(step, too_short), too_long / 2)
            found_straight = False
            for _ in range(12):
                first, second, step = self._differences(given, value, k, step)
                change, bend = _norm(first), _norm(second)
                straight = bend <= _MOST_BEND * root * change + 45 * self.epsilon * size < np.inf
                if straight or not found_straight:
                    np.divide(first, step, out=jacobian[k])
                    self.steps[k], found_straight = step if change > 0 else 0, straight
                could_grow = self._thorough and step < 0.01 * abs(param)
                if not straight:
                    too_long, step = step, step / 30
                elif change <= _LEAST * root * size or (
                    could_grow and bend < _LEAST * root * change
                ):
                    too_short, step = step, step * (1000 if change == 0 else 30)
                else:
                    break
                if not too_short < step < too_long:
                    break
        return jacobian

    def _differences(
        self, params: list[Any], value: Array, k: int, step: float
    ) -> tuple[Array, Array, float]:
        """The first and second difference in parameter k, and the step as it was really taken."""

        def change(by: float) -> Array:
            moved = params.copy()
            moved[k] += by
            difference: Array = self.function(moved) - value
            return difference

        param = float(params[k])
        step = (abs(param) + step) - abs(param)
        if self.lower[k] <= param - step and param + step <= self.upper[k]:
            ahead, behind = change(step), change(-step)
            second = ahead + behind
            ahead -= behind
            ahead *= 0.5
            return ahead, second, step
        side = 1 if param + 2 * step <= self.upper[k] else -1
        near, far = change(side * step), change(2 * side * step)
        return side * (2 * near - 0.5 * far), far - 2 * near, step


def _norm(vector: Array) -> float:
    return math.sqrt(kernels.inner(vector, vector))

"""The model and data of `fit_curve`."""

import math
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from athena_py._arrays import FLOAT32, FLOAT64, Array, as_real
from athena_py.fitting._differences import Differences


class CurveProblem:
    """A model and its data. Rows of weight zero are left out of everything."""

    def __init__(
        self,
        model: Callable[..., Any],
        jac: Callable[..., Any] | None,
        x: Any,
        y: Array,
        weights: Array | None,
        bounds: tuple[Array, Array] | None,
        size: int,
    ) -> None:
        self.model, self.jac, self.x, self.shape = model, jac, x, y.shape
        self.rows = None if weights is None or weights.all() else np.flatnonzero(weights)
        if weights is not None and self.rows is not None:
            y, weights = y[self.rows], weights[self.rows]
        self.y = np.ascontiguousarray(y)
        self.weights = np.ones(len(y)) if weights is None else weights / weights.mean()
        self.bounded = bounds is not None and any(np.isfinite(side).any() for side in bounds)
        limits: Any = bounds or ([-math.inf] * size, [math.inf] * size)
        self.lower, self.upper = limits
        # A cycle would keep the data alive until the garbage collector ran.
        values = partial(CurveProblem.values, weakref.proxy(self))
        self.differences = Differences(values, list(self.lower), list(self.upper))

    def predict(self, params: Iterable[Any]) -> Array:
        """The model's values for all rows, perhaps in its own buffer."""
        return _shaped(self.model(self.x, *params), "model", self.shape)

    def values(self, params: Iterable[Any]) -> Array:
        values: Array = self.model(self.x, *params)
        if (
            type(values) is not np.ndarray
            or values.dtype is not FLOAT64
            or values.shape != self.shape
        ):
            values = as_real(values, "what model returns")
            if values.dtype == FLOAT32:  # As from JAX or PyTorch
                self.differences.epsilon = float(np.finfo(FLOAT32).eps)
            values = _shaped(values, "model", self.shape)
        return values if self.rows is None else values[self.rows]

    def jacobian(self, params: Array, values: Array, rough: bool = False) -> Array:
        """As (parameters, rows)."""
        if self.jac is None:
            return (self.differences.forward if rough else self.differences)(params, values)
        jacobian = _shaped(self.jac(self.x, *params), "jac", (*self.shape, len(params)))
        return (jacobian if self.rows is None else jacobian[self.rows]).T.copy()

    def allows(self, params: Array) -> bool:
        return not ((params < self.lower).any() or (params > self.upper).any())

    def check_start(self, start: Array, values: Array) -> None:
        if not np.isfinite(values).all():
            row = int(np.isfinite(values).argmin())
            row = row if self.rows is None else int(self.rows[row])
            raise ValueError(f"model is not finite at p0, in row {row}; choose another start")
        if self.jac is not None:
            given, found = self.jacobian(start, values), self.differences(start, values)
            steps = np.array([step or 1 for step in self.differences.steps])
            noise = max(1e-9, 10 * self.differences.epsilon) * np.linalg.norm(values)
            allowed = 1e-2 * np.linalg.norm(found, axis=1) + noise / steps
            for k in np.flatnonzero(np.linalg.norm(given - found, axis=1) > allowed):
                raise ValueError(f"column {k} of jac is not the derivative of model, at p0")


def _shaped(result: Any, name: str, shape: tuple[int, ...]) -> Array:
    array = as_real(result, f"what {name} returns").astype(np.float64, copy=False)
    if array.shape == shape:
        return array
    if array.ndim:
        raise ValueError(f"{name} must return shape {shape} to match y, but gave {array.shape}")
    return np.full(shape, array)

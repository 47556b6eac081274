"""The search behind `fit_curve`."""

import math
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np

from athena_py._arrays import FLOAT32, FLOAT64, Array, as_real
from athena_py.fitting._curve_point import CONVERGED_OFFSET, Point
from athena_py.fitting._differences import Differences
from athena_py.losses import PointwiseLoss

_LEADING_STEPS = 50
#: The shares of a step, and its dampings, that are tried in turn.
_TRIALS = (1, 0), (1, 1e-3), (0.5, 0), (1, 0.1), (0.25, 0), (1, 10)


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
        self.bounded = bounds is not None and bool(np.isfinite(bounds).any())
        limits: Any = bounds or ([-math.inf] * size, [math.inf] * size)
        self.lower, self.upper = limits
        self.differences = Differences(self.values, list(self.lower), list(self.upper))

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

    def minimise(self, loss: PointwiseLoss, starts: list[Point]) -> Point:
        """The best end from these starts. Other methods are tried while none is a sound minimum."""
        ends: list[Point] = []
        for method, scaling in ("lm", "jacobian"), ("trf", "size"), ("trf", "jacobian"):
            for start in starts:
                end = self._lead(start) if method == "lm" else None
                params = start.params
                for _ in range(0 if end else 3):  # A restart renews the trust region and scaling
                    end = self._search(loss, params, method, scaling).polished()
                    params = end.params
                    if end.offset <= CONVERGED_OFFSET:
                        break
                assert end
                ends.append(end)
            lowest = min(end.value for end in ends)
            best = min(ends, key=lambda end: (end.value > lowest * (1 + 1e-9), end.offset))
            if not best.trouble and not best.undetermined:
                break
        return best

    def _lead(self, point: Point) -> Point | None:
        """The minimum, if Gauss-Newton steps lead there with at most a little shortening.

        Most fits are that easy, and SciPy's own work would cost them more than the model does.
        """
        self.differences.reset()
        first, previous = point.value, 0.0
        for _ in range(_LEADING_STEPS):
            point.linearised(self.jacobian(point.params, point.values, rough=True))
            if point.blocked or not point.well_posed:
                break
            for share, damping in _TRIALS:
                trial, promise = point.shortened(share, damping)
                if trial and trial.value <= point.ceiling - 0.25 * promise:
                    break
            else:
                break
            offset = point.offset
            rate = min(offset / previous, 1) if previous else 1
            # Rough differences serve no further; an exact fit keeps its offset to the last.
            if offset * rate <= (1e-7 if rate < 1 else 1e-5) or trial.value <= 1e-20 * first:
                end = trial.polished(rate)
                return None if end.trouble or end.undetermined else end
            point, previous = trial, offset
        return None

    def _search(self, loss: PointwiseLoss, start: Array, method: str, scaling: str) -> Point:
        """Run `least_squares` on a stand-in with one row more than there are parameters.

        That has our loss, gradient and Gauss-Newton matrix, and spares SciPy all work on the data.
        SciPy's own robust scaling gives an outlier no curvature, and stalls when all rows are such.
        """
        from scipy.optimize import least_squares

        self.differences.reset(thorough=True)
        # SciPy would move a start within 1e-10 of a bound, whatever its units. These scale exactly.
        units = np.ldexp(1.0, np.frexp(start)[1].clip(-1000, 1000))

        @lru_cache(maxsize=2)
        def point_at(params: bytes) -> Point:
            return Point(self, loss, np.frombuffer(params) * units)

        found = least_squares(
            lambda params: point_at(params.tobytes()).stand_in_residuals(),
            start / units,
            lambda params: point_at(params.tobytes()).stand_in_jacobian() * units,
            bounds=(self.lower / units, self.upper / units),
            method="trf" if self.bounded else method,
            x_scale="jac" if scaling == "jacobian" else 1.0,
            ftol=1e-12,
            xtol=1e-15,
            gtol=1e-7 if method == "lm" and not self.bounded else None,  # Unit-free only there
            max_nfev=400 * len(start),
        )
        return point_at(found.x.tobytes())


def _shaped(result: Any, name: str, shape: tuple[int, ...]) -> Array:
    array = as_real(result, f"what {name} returns").astype(np.float64, copy=False)
    if array.shape == shape:
        return array
    if array.ndim:
        raise ValueError(f"{name} must return shape {shape} to match y, but gave {array.shape}")
    return np.full(shape, array)

"""The search behind `fit_curve`, and the test of where it ends."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from athena_py._arrays import Array, as_real
from athena_py.fitting._differences import Differences, dot
from athena_py.losses import PointwiseLoss

# The offset of a point is the length of its Gauss-Newton step, measured in the model's values, over
# that of the residuals' pull (Bates and Watts, 1981). It has no units.
_POLISHED_OFFSET = 1e-9
_CONVERGED_OFFSET = 1e-6
_ROUNDING = 8 * np.finfo(float).eps
_RANK_TOLERANCE = 1e-9  # Just above the error of differences
_WALL = 1e300  # Stands for a loss that is not finite, so that the search steps back
_TINY = 1e-300


class CurveProblem:
    """A model and its data. Rows of weight zero are left out of everything."""

    def __init__(
        self,
        model: Callable[..., Any],
        jac: Callable[..., Any] | None,
        x: Any,
        y: Array,
        weights: Array,
        lower: Array,
        upper: Array,
    ) -> None:
        self.model, self.jac, self.x, self.shape = model, jac, x, y.shape
        self.rows = slice(None) if weights.all() else np.flatnonzero(weights)
        self.y, self.weights = y[self.rows], weights[self.rows] / weights[self.rows].mean()
        self.lower, self.upper = lower, upper
        self.bounded = bool(np.isfinite(lower).any() or np.isfinite(upper).any())
        self.differences = Differences(self.values, lower, upper)

    def predict(self, params: Array) -> Array:
        return _shaped(self.model(self.x, *params), "model", self.shape)

    def values(self, params: Array) -> Array:
        return self.predict(params)[self.rows]

    def jacobian(self, params: Array, values: Array) -> Array:
        if self.jac is None:
            return self.differences(params, values)
        return _shaped(self.jac(self.x, *params), "jac", (*self.shape, len(params)))[self.rows]

    def check_start(self, start: Array) -> None:
        values = self.values(start)
        for row in np.arange(self.shape[0])[self.rows][~np.isfinite(values)]:
            raise ValueError(f"model is not finite at p0, in row {row}; choose another start")
        if self.jac is not None:
            given, found = self.jacobian(start, values), self.differences(start, values)
            noise = (
                1e-9
                * np.linalg.norm(values)
                / np.where(self.differences.steps, self.differences.steps, 1)
            )
            allowed = 1e-2 * np.linalg.norm(found, axis=0) + noise
            for k in np.flatnonzero(np.linalg.norm(given - found, axis=0) > allowed):
                raise ValueError(f"column {k} of jac is not the derivative of model, at p0")

    def minimise(self, loss: PointwiseLoss, starts: list[Array]) -> "Point":
        """The best end from these starts. Other methods are tried while none is a sound minimum."""
        ends: list[Point] = []
        for method, scaling in ("lm", "jacobian"), ("trf", "size"), ("trf", "jacobian"):
            for params in starts:
                for _ in range(3):  # A restart renews the trust region and the scaling
                    end = self._search(loss, params, method, scaling).polished()
                    params = end.params
                    if end.offset <= _CONVERGED_OFFSET:
                        break
                ends.append(end)
            lowest = min(end.value for end in ends)
            best = min(ends, key=lambda end: (end.value > lowest * (1 + 1e-9), end.offset))
            if not best.trouble and not best.undetermined.any():
                break
        return best

    def _search(self, loss: PointwiseLoss, start: Array, method: str, scaling: str) -> "Point":
        """Run `least_squares` on a stand-in with one row more than there are parameters.

        That has our loss, gradient and Gauss-Newton matrix, and spares SciPy all work on the data.
        SciPy's own robust scaling gives an outlier no curvature, and stalls when all rows are such.
        """
        from scipy.optimize import least_squares

        self.differences.steps[:] = 0

        @lru_cache(maxsize=2)
        def point_at(params: bytes) -> Point:
            return Point(self, loss, np.frombuffer(params).copy())

        found = least_squares(
            lambda params: point_at(params.tobytes()).stand_in_residuals(),
            start,
            lambda params: point_at(params.tobytes()).stand_in_jacobian(),
            bounds=(self.lower, self.upper),
            method="trf" if self.bounded else method,
            x_scale="jac" if scaling == "jacobian" else np.where(start == 0, 1, np.abs(start)),
            ftol=1e-12,
            xtol=1e-15,
            gtol=1e-7 if method == "lm" and not self.bounded else None,  # Unit-free only there
            max_nfev=400 * len(start),
        )
        return point_at(found.x.tobytes())


class Point:
    """Parameters and their loss; on demand, their next step and whether they are a minimum."""

    def __init__(self, problem: CurveProblem, loss: PointwiseLoss, params: Array) -> None:
        self.problem, self.loss, self.params = problem, loss, params
        self.values = problem.values(params)
        losses, self.slopes, self.curvatures = loss.evaluate(self.values, problem.y)
        total = dot(losses, problem.weights)
        self.value = (total if total < _WALL else _WALL) / len(self.values)

    @cached_property
    def jacobian(self) -> Array:
        return self.problem.jacobian(self.params, self.values)

    @cached_property
    def stiffness(self) -> Array:
        """Of the parabola that has each row's slope, and bends at least as much as its loss."""
        secant = self.slopes / (self.values - self.problem.y)
        stiffness: Array = np.fmax(np.fmax(secant, self.curvatures), _TINY)
        return stiffness

    @cached_property
    def triangle(self) -> Array:
        """[R, c], such that the sum of those parabolas is |R step + c|² / 2, plus a constant."""
        from scipy.linalg.lapack import dgeqrf

        root = np.sqrt(self.problem.weights * self.stiffness)
        columns = np.empty((len(self.params) + 1, len(root)))
        np.multiply(self.jacobian.T, root, out=columns[:-1])
        np.multiply(self.slopes / self.stiffness, root, out=columns[-1])
        # In blocks that stay in cache, and that are too small for BLAS to start its threads.
        rows, block = columns.T, max(8000 // len(columns), 4 * len(columns))
        while True:
            parts = [
                dgeqrf(rows[i : i + block])[0][: len(columns)] for i in range(0, len(rows), block)
            ]
            rows = np.concatenate([np.triu(part) for part in parts])
            if len(parts) == 1:
                break
        triangle = rows[: len(self.params)]
        return triangle if np.isfinite(triangle).all() else np.zeros_like(triangle)

    def stand_in_residuals(self) -> Array:
        residuals = np.zeros(len(self.params) + 1)
        residuals[0] = (2 * len(self.values) * self.value) ** 0.5
        return residuals

    def stand_in_jacobian(self) -> Array:
        """[R; 0], reflected so that [c; the rest of the loss] lies along the first axis."""
        jacobian, mirror = (
            np.zeros((len(self.params) + 1, len(self.params))),
            self.stand_in_residuals(),
        )
        jacobian[:-1], c = self.triangle[:, :-1], self.triangle[:, -1]
        length = mirror[0]
        mirror[:-1], mirror[-1] = c, max(length**2 - c @ c, 0) ** 0.5
        side = 1 if mirror[0] > 0 else -1
        mirror[0] += side * length
        if length > 0:
            jacobian -= np.outer(mirror, 2 * (mirror @ jacobian) / (mirror @ mirror))
        return -side * jacobian

    @cached_property
    def _directions(self) -> tuple[Array, Array]:
        """Steps that R makes orthonormal, and which parameters they leave undetermined."""
        lengths = np.linalg.norm(self.triangle[:, :-1], axis=0)
        lengths[lengths == 0] = 1
        _, singular, right = np.linalg.svd(self.triangle[:, :-1] / lengths)
        kept = singular > _RANK_TOLERANCE * singular[0]
        directions = right[kept].T / singular[kept] / lengths[:, None]
        return directions, np.linalg.norm(right[~kept], axis=0) > 1e-4

    @property
    def undetermined(self) -> Array:
        return self._directions[1]

    @cached_property
    def step(self) -> Array:
        r, c, directions = self.triangle[:, :-1], self.triangle[:, -1], self._directions[0]
        step: Array = -directions @ (c @ (r @ directions))
        below, above = self.problem.lower - self.params, self.problem.upper - self.params
        if np.any((step < below) | (step > above)):
            from scipy.optimize import lsq_linear

            size, lengths = np.linalg.norm(c), np.linalg.norm(r, axis=0)
            unit = size / np.where(lengths > 0, lengths, 1)
            room = below / unit, above / unit
            step = unit * lsq_linear(r * unit / size, -c / size, room, "bvls", tol=1e-14).x
        return step

    @cached_property
    def offset(self) -> float:
        weights, r = self.problem.weights, self.triangle[:, :-1]
        if not r.any():
            return np.inf if self.value else 0.0
        pull = (dot(weights, self.slopes**2) / self.stiffness.max()) ** 0.5
        # No step can do better than the rounding of the values and of the parameters.
        rounding = dot(weights * self.stiffness, self.values**2) ** 0.5
        rounding = _ROUNDING * (rounding + np.linalg.norm(r * self.params))
        gain = np.linalg.norm(r @ self.step)
        return float(gain / (pull + rounding / _CONVERGED_OFFSET)) if gain else 0.0

    def polished(self) -> "Point":
        """Gauss-Newton steps, which go on where changes in the loss are lost in rounding."""
        point, problem = self, self.problem
        for _ in range(200):
            if point.offset <= _POLISHED_OFFSET:
                break
            params = np.clip(point.params + point.step, problem.lower, problem.upper)
            trial = Point(problem, self.loss, params)
            if not (trial.value <= point.value * (1 + 1e-9) and trial.offset < point.offset):
                break
            point = trial
        return point

    @cached_property
    def trouble(self) -> str:
        """Why this is no minimum; empty if it is one."""
        if not np.isfinite(self.jacobian).all():
            return "the model's derivatives are not finite where the search ended"
        if self.value > 0 and self.stiffness.max() <= _TINY:
            return "every row lies where the loss is flat; raise gamma, or start nearer"
        if (idle := np.flatnonzero(~self.jacobian.any(axis=0))).size:
            return f"parameters {idle} have no effect where the search ended; try another p0"
        if not self.offset <= _CONVERGED_OFFSET:
            return (
                "the search stalled before a minimum: the model may be rough, or computed in "
                "float32, or its best parameters may be infinite; try another p0"
            )
        return ""

    def std_errors(self, classical: bool) -> Array:
        weights, directions = self.problem.weights, self._directions[0]
        freedom = len(weights) - directions.shape[1]
        errors = np.full(len(self.params), np.nan)
        if self.undetermined.all() or freedom == 0:
            return errors
        if classical:  # The directions whiten the Hessian, which is twice J'WJ
            variances = (directions**2).sum(axis=1) * 2 * self.value
        else:
            design = directions.T @ self.jacobian.T
            bread = directions @ np.linalg.pinv(design * (weights * self.curvatures) @ design.T)
            variances = ((bread @ (design * (weights * self.slopes))) ** 2).sum(axis=1)
        np.sqrt(variances * len(weights) / freedom, out=errors, where=~self.undetermined)
        return errors


def _shaped(result: Any, name: str, shape: tuple[int, ...]) -> Array:
    # A copy, in case the model reuses its buffer.
    array = as_real(result, f"what {name} returns").astype(np.float64)
    if array.shape == shape:
        return array
    if array.ndim:
        raise ValueError(f"{name} must return shape {shape} to match y, but gave {array.shape}")
    return np.full(shape, array)

"""A point in `fit_curve`'s search: its loss, its next step, and whether it is a minimum."""

import math
from typing import Self

import numpy as np
lazy from scipy.optimize import lsq_linear

from athena_py._arrays import Array
from athena_py._native import kernels
from athena_py.fitting._curve_problem import CurveProblem
from athena_py.fitting._metric import EPSILON
from athena_py.losses import PointwiseLoss

# The offset of a point is the length of its Gauss-Newton step, measured in the model's values, over
# that of the residuals' pull (Bates and Watts, 1981). It has no units.
CONVERGED_OFFSET = 1e-6
# For a model in float64. In float32, differences take steps that are `coarseness` times longer.
_ROUNDING = 8 * EPSILON
_RANK_TOLERANCE = 1e-9  # Just above the error of differences
_WALL = 1e300  # Stands for a loss that is not finite, so that the search steps back
_LEAST_STIFFNESS = 1e-300  # As in athena_py__gauss_newton
_ADVICE = "try another p0, and if the model computes in float32, let it return float32"


class Point:
    """Parameters and their loss. All else needs `linearised` first."""

    def __init__(
        self, problem: CurveProblem, loss: PointwiseLoss, params: Array, values: Array | None = None
    ) -> None:
        self.problem, self.loss, self.params = problem, loss, params
        # The model may reuse its buffer.
        self.values = problem.values(params).copy() if values is None else values
        losses, self.slopes, self.curvatures = loss._tabulate_vectors(self.values, problem.y)
        total: float = kernels.inner(losses, problem.weights)
        self.value = (total if total < _WALL else _WALL) / len(self.values)

    def linearised(self, jacobian: Array | None = None) -> Self:
        """Find the step and offset, by default from an accurate Jacobian: (parameters, rows)."""
        problem = self.problem
        self.jacobian = problem.jacobian(self.params, self.values) if jacobian is None else jacobian
        # The triangle is [R, c]. The directions are steps that R makes orthonormal.
        self.triangle, self._directions, self.step, sizes = kernels.gauss_newton(
            self.jacobian, self.values, problem.y, problem.weights, self.slopes, self.curvatures,
            self.params,
        )  # fmt: skip
        self._stiffest, squared_slopes, squared_values, gain, reach, condition = sizes.tolist()
        #: With unit columns, the Jacobian's condition number; and the length of the parameters.
        self.condition, self.reach = condition, reach
        coarseness = math.cbrt(problem.differences.epsilon / EPSILON)
        least_singular = _RANK_TOLERANCE * coarseness**2
        self.well_posed: bool = condition * least_singular * math.sqrt(len(self.params)) < 1
        #: The parameters that can trade off without changing the fit.
        self.undetermined: list[int] = []
        if not self.well_posed:
            self._drop_flat_directions(least_singular)
        blocked = problem.bounded and not problem.allows(self.params + self.step)
        if blocked:
            self.step = self._within_bounds(self.triangle)
        if blocked or not self.well_posed:
            gain = float(np.linalg.norm(self.triangle[:, :-1] @ self.step))
        # No step can do better than the rounding of the values and of the parameters.
        rounding = _ROUNDING * coarseness**3 * (math.sqrt(squared_values) + reach)
        pull = math.sqrt(squared_slopes / self._stiffest)
        #: The most that `value` may be at a point that is really no worse.
        self.ceiling: float = self.value * (1 + 1e-9) + rounding * pull / len(self.values)
        pull = coarseness * pull + rounding / CONVERGED_OFFSET
        self.offset: float = gain and (gain / pull if pull else math.inf)
        if not self._directions.size and self.value:
            self.offset = math.inf
        return self

    def _drop_flat_directions(self, least_singular: float) -> None:
        r, c = self.triangle[:, :-1], self.triangle[:, -1]
        lengths = np.linalg.norm(r, axis=0)
        lengths[lengths == 0] = 1
        _, singular, right = np.linalg.svd(r / lengths)
        kept = singular > least_singular * singular[0]
        self._directions = right[kept].T / singular[kept] / lengths[:, None]
        self.undetermined = np.flatnonzero(np.linalg.norm(right[~kept], axis=0) > 1e-4).tolist()
        self.step = -self._directions @ (c @ (r @ self._directions))

    def _within_bounds(self, triangle: Array) -> Array:
        r, c = triangle[:, :-1], triangle[:, -1]
        size, lengths = np.linalg.norm(c), np.linalg.norm(r, axis=0)
        unit = size / np.where(lengths > 0, lengths, 1)
        room = (self.problem.lower - self.params) / unit, (self.problem.upper - self.params) / unit
        step: Array = unit * lsq_linear(r * unit / size, -c / size, room, "bvls", tol=1e-14).x
        return step

    def step_within(self, radius: float) -> tuple[Array, float, float]:
        """The best step of about this length at most; its length, and the fall that it promises."""
        step = self.step
        length, fall = kernels.measure_step(self.triangle, step)
        if length > radius:
            damped, step = kernels.damped_step(self.triangle, radius)
            if self.problem.bounded and not self.problem.allows(self.params + step):
                step = self._within_bounds(damped)
            length, fall = kernels.measure_step(self.triangle, step)
        return step, length, fall / len(self.values)

    def after(self, step: Array) -> Point:
        params, problem = self.params + step, self.problem
        if problem.bounded:
            params = np.clip(params, problem.lower, problem.upper)
        return Point(problem, self.loss, params)

    @property
    def trouble(self) -> str:
        """Why this is no minimum; empty if it is one."""
        if (
            self.well_posed
            and self.offset <= CONVERGED_OFFSET
            and self._stiffest > _LEAST_STIFFNESS
        ):
            return ""
        if not np.isfinite(self.jacobian).all():
            return "the model's derivatives are not finite where the search ended"
        if self.value > 0 and self._stiffest <= _LEAST_STIFFNESS:
            return "every row lies where the loss is flat; raise gamma, or start nearer"
        if (idle := np.flatnonzero(~self.jacobian.any(axis=1))).size:
            return f"parameters {idle} have no effect where the search ended; {_ADVICE}"
        if not self.offset <= CONVERGED_OFFSET:
            return (
                "the search stalled before a minimum: the model may be rough, or its best "
                f"parameters may be infinite; {_ADVICE}"
            )
        return ""

    def std_errors(self, classical: bool) -> Array:
        weights, directions = self.problem.weights, self._directions
        freedom = len(weights) - directions.shape[1]
        if directions.shape[1] == 0 or freedom == 0:
            return np.full(len(self.params), np.nan)
        if classical:  # The directions whiten the Hessian, which is twice J'WJ
            spread = directions * (2 * self.value) ** 0.5
        else:
            design = directions.T @ self.jacobian
            bread = directions @ np.linalg.pinv(design * (weights * self.curvatures) @ design.T)
            spread = bread @ (design * (weights * self.slopes))
        units = np.abs(directions).max(axis=1)  # They may be too extreme to square
        spread /= units[:, None]
        errors: Array = units * np.sqrt((spread**2).sum(axis=1) * (len(weights) / freedom))
        errors[self.undetermined] = np.nan
        return errors

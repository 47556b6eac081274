"""A point in `fit_curve`'s search: its loss, its next step, and whether it is a minimum."""

import math
from typing import TYPE_CHECKING, Self

import numpy as np

from athena_py._arrays import Array
from athena_py._native import kernels
from athena_py.fitting._metric import EPSILON
from athena_py.losses import PointwiseLoss

if TYPE_CHECKING:
    from athena_py.fitting._curve_problem import CurveProblem

# The offset of a point is the length of its Gauss-Newton step, measured in the model's values, over
# that of the residuals' pull (Bates and Watts, 1981). It has no units.
POLISHED_OFFSET, CONVERGED_OFFSET = 1e-9, 1e-6
# For a model in float64. In float32, differences take steps that are `coarseness` times longer.
_ROUNDING = 8 * EPSILON
_RANK_TOLERANCE = 1e-9  # Just above the error of differences
_WALL = 1e300  # Stands for a loss that is not finite, so that the search steps back
_LEAST_STIFFNESS = 1e-300  # As in athena_py__gauss_newton
_ADVICE = "try another p0, and if the model computes in float32, let it return float32"


class Point:
    """Parameters and their loss. All else needs `linearised` first."""

    def __init__(self, problem: "CurveProblem", loss: PointwiseLoss, params: Array) -> None:
        self.problem, self.loss, self.params = problem, loss, params
        self.values = problem.values(params).copy()  # The model may reuse its buffer
        losses, self.slopes, self.curvatures = loss._tabulate_vectors(self.values, problem.y)
        total: float = kernels.inner(losses, problem.weights)
        self.value = (total if total < _WALL else _WALL) / len(self.values)
        self.is_linearised = False

    def linearised(self, jacobian: Array | None = None) -> Self:
        """Find the step and offset, by default from an accurate Jacobian: (parameters, rows)."""
        if self.is_linearised:
            return self
        problem, self.is_linearised = self.problem, True
        self.jacobian = problem.jacobian(self.params, self.values) if jacobian is None else jacobian
        # The triangle is [R, c]. The directions are steps that R makes orthonormal.
        self.triangle, self._directions, self.step, sizes = kernels.gauss_newton(
            self.jacobian, self.values, problem.y, problem.weights, self.slopes, self.curvatures,
            self.params,
        )  # fmt: skip
        self._stiffest, squared_slopes, squared_values, gain, reach, condition = sizes.tolist()
        coarseness = math.cbrt(problem.differences.epsilon / EPSILON)
        least_singular = _RANK_TOLERANCE * coarseness**2
        self.well_posed: bool = condition * least_singular * math.sqrt(len(self.params)) < 1
        #: The parameters that can trade off without changing the fit.
        self.undetermined: list[int] = []
        if not self.well_posed:
            self._drop_flat_directions(least_singular)
        self.blocked = problem.bounded and not problem.allows(self.params + self.step)
        if self.blocked:
            self._keep_within_bounds()
        if self.blocked or not self.well_posed:
            gain = float(np.linalg.norm(self.triangle[:, :-1] @ self.step))
        #: The fall in `value` that the step should bring, unless it is blocked.
        self.promise: float = 0.5 * gain * gain / len(self.values)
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

    def _keep_within_bounds(self) -> None:
        from scipy.optimize import lsq_linear

        r, c = self.triangle[:, :-1], self.triangle[:, -1]
        size, lengths = np.linalg.norm(c), np.linalg.norm(r, axis=0)
        unit = size / np.where(lengths > 0, lengths, 1)
        room = (self.problem.lower - self.params) / unit, (self.problem.upper - self.params) / unit
        self.step = unit * lsq_linear(r * unit / size, -c / size, room, "bvls", tol=1e-14).x

    def shortened(self, share: float, damping: float) -> "tuple[Point | None, float]":
        """The end of a share of the step, or of Marquardt's, and the fall that it promises.

        None if that is out of bounds.
        """
        problem = self.problem
        if damping:
            step, fall = kernels.damped_step(self.triangle, damping)
            fall /= len(self.values)
        else:
            step, fall = self.step if share == 1 else share * self.step, share * self.promise
        params = self.params + step
        if problem.bounded and not problem.allows(params):
            return None, 0.0
        return Point(problem, self.loss, params), fall

    def polished(self, rate: float = 1.0) -> "Point":
        """Gauss-Newton steps, which go on where changes in the loss are lost in rounding.

        `rate` is the share of the offset that a step is known to leave.
        """
        point = self.linearised()
        for _ in range(200):
            if point.offset <= POLISHED_OFFSET:
                break
            params = point.params + point.step
            if point.blocked:
                params = np.clip(params, self.problem.lower, self.problem.upper)
            trial = Point(self.problem, self.loss, params)
            if not trial.value <= point.ceiling:
                break
            # A last, tiny step leaves the Jacobian as good as it was.
            last = point.offset <= CONVERGED_OFFSET and point.offset * rate <= POLISHED_OFFSET
            if not trial.linearised(point.jacobian if last else None).offset < point.offset:
                break
            point, rate = trial, trial.offset / point.offset
            if last:
                break
        return point

    def stand_in_residuals(self) -> Array:
        residuals = np.zeros(len(self.params) + 1)
        residuals[0] = (2 * len(self.values) * self.value) ** 0.5
        return residuals

    def stand_in_jacobian(self) -> Array:
        """[R; 0], reflected so that [c; the rest of the loss] lies along the first axis."""
        self.linearised()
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

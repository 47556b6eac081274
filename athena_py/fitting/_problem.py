"""The penalised objective in working coordinates."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from athena_py._arrays import ABSENT, Array
from athena_py._native import kernels
from athena_py.fitting._metric import Diagonal
from athena_py.fitting._model import HESSIAN, NO_MATRIX, Model
from athena_py.losses import MSELoss

#: Called after each step with the coefficients, the objective and the scale.
type Report = Callable[[Array, float, float], None]
_OVERSHOOT = 1e4


class Point(NamedTuple):
    """The objective at `coef`. Its derivatives leave out the l1 penalty."""

    coef: Array
    value: float
    gradient: Array
    squared_slope: float
    curvature: float
    drift: Array
    matrix: Array


def ridge_matrix(ridge: Array) -> Array:
    """The Hessian of an l2 penalty, from its diagonal or from a matrix root."""
    return np.diag(ridge) if ridge.ndim == 1 else ridge.T @ ridge


class Problem:
    """The mean of scale²·loss(residual / scale), plus penalties."""

    def __init__(self, model: Model, ridge: Array | None, lasso: Array | None) -> None:
        self.model, outputs = model, model.outputs
        self.quadratic = type(model.loss) is MSELoss
        #: A quadratic's matrices, by their kind, which need no second pass.
        self.constants: dict[int, Array] = {}
        self._root = None
        if ridge is not None and ridge.ndim == 2:
            self._root, ridge = ridge, np.kron(np.eye(outputs), ridge_matrix(ridge))
        self.ridge = np.tile(ridge, outputs) if ridge is not None and ridge.ndim == 1 else ridge
        self.lasso = lasso if lasso is None else np.tile(lasso, outputs)

    def at(
        self, coef: Array, scale: float, matrix: int = 0, blend: float = 0.0, drift: bool = False
    ) -> Point:
        known = self.constants.get(matrix)
        sums = self.model.sums(coef, matrix if known is None else NO_MATRIX, scale, blend, drift)
        if known is not None:
            sums = sums._replace(matrix=known.copy())
        elif matrix and self.quadratic:
            self.constants[matrix] = sums.matrix.copy()
        value, gradient = sums.value, sums.gradient
        if scale != 1:
            value, gradient = scale * (scale * value), scale * gradient
        if self.ridge is not None or self.lasso is not None:
            pull = self.pull(coef)
            value, gradient = value + self.penalty(coef, pull), gradient + pull
        curvatures = self.penalised(sums.matrix) if matrix == HESSIAN else sums.matrix
        squared_slope = scale * (scale * sums.squared_slope)
        return Point(coef, value, gradient, squared_slope, sums.curvature, sums.drift, curvatures)

    def pull(self, coef: Array) -> Array:
        """The gradient of the l2 penalty."""
        if self.ridge is None:
            return np.zeros(len(coef))
        if (root := self._root) is None:
            return np.asarray(self.ridge * coef)
        # The square would round away all that holds a fit whose loss has become flat.
        return np.ravel(coef.reshape(self.model.outputs, -1) @ root.T @ root)

    def penalty(self, coef: Array, pull: Array | None = None) -> float:
        total: float = 0.5 * kernels.inner(coef, self.pull(coef) if pull is None else pull)
        return total if self.lasso is None else total + kernels.inner(self.lasso, np.abs(coef))

    def penalised(self, hessian: Array) -> Array:
        """Add the l2 penalty to a Hessian of the loss, in place."""
        if (outputs := self.model.outputs) > 1:
            # A softmax ignores what all classes share; this holds that part still.
            blocks = hessian.reshape(outputs, -1, outputs, len(hessian) // outputs)
            shared = np.einsum("kikj->ij", blocks) / outputs**2
            if self.lasso is not None:
                free = self.lasso[: len(shared)] == 0
                shared *= np.outer(free, free)
            blocks += shared[:, None]
        if self.ridge is not None and self.ridge.ndim == 1:
            hessian.flat[:: len(hessian) + 1] += self.ridge
        elif self.ridge is not None:
            hessian += self.ridge
        return hessian

    def diagonal_metric(self, moments: Array, floor: Array) -> Diagonal:
        """A metric from the two vectors of a DIAGONAL pass."""
        design = self.model.design
        squares, sums = np.abs(moments[0]), moments[1]
        means, variances = np.zeros(design.width), squares
        if design.intercept and squares[-1] > 0:
            means = sums / squares[-1]
            means[-1] = 0
            variances = np.maximum(squares - means * sums, 1e-8 * squares)
        slopes = variances[: design.features]
        if self.ridge is not None:
            slopes += self.ridge[: design.features]
        wide = design.features > self.model.count / 2
        if wide and self.ridge is not None and self.lasso is None and slopes.any():
            # Scaling all columns alike keeps steps in the span of the rows, outside which only
            # the penalty has any curvature. So only the largest, fewer than the rows, stand out.
            units = design.factor**2
            sizes = (slopes / units)[slopes > 0]
            rank = -1 - min(len(sizes) // 2, self.model.count // 3)
            np.maximum(slopes, 2 * units * np.partition(sizes, rank)[rank], out=slopes)
        variances = np.where(variances > 1e-280, variances, np.where(floor > 0, floor, 1))
        return Diagonal(variances, means)

    def least_gradient(self, point: Point) -> Array:
        """The smallest subgradient, with the l1 penalty."""
        gradient, lasso = point.gradient, self.lasso
        if lasso is None:
            return gradient
        least: Array = gradient + np.where(
            point.coef, np.copysign(lasso, point.coef), -np.clip(gradient, -lasso, lasso)
        )
        return least

    def least_on_line(self, point: Point, step: Array, scale: float) -> Point | None:
        """For a quadratic, from one pass. This makes L-BFGS conjugate gradients."""
        # Extrapolation would multiply the gradient's rounding error, step after step.
        step = _OVERSHOOT * step
        change = self.at(point.coef + step, scale).gradient - point.gradient
        start, bend = kernels.inner(point.gradient, step), kernels.inner(change, step)
        if not 0 < bend < math.inf:
            return None
        share = -start / bend
        coef, value = point.coef + share * step, point.value + share * start / 2
        squared_slope = 4 * max(value - self.penalty(coef), 1e-14 * abs(point.value))
        gradient = point.gradient + share * change
        return Point(coef, value, gradient, squared_slope, point.curvature, point.drift, ABSENT)

    def slope_along(self, point: Point, step: Array, arriving: bool) -> float:
        """The objective's derivative along a step, as it arrives at a point or leaves it."""
        slope: float = kernels.inner(point.gradient, step)
        if self.lasso is not None:
            signs = np.sign(np.where(point.coef, point.coef, -step if arriving else step))
            slope += kernels.inner(self.lasso, signs * step)
        return slope if math.isfinite(point.value) else math.nan

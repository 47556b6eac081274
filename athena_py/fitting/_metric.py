"""Curvature, as the means to turn a gradient into a step."""

from collections import deque
from typing import Protocol

import numpy as np

from athena_py._arrays import Array
from athena_py._native import kernels

EPSILON = float(np.finfo(np.float64).eps)


class Metric(Protocol):
    """A positive definite matrix. `sizes` are the roots of its diagonal."""

    sizes: Array

    def solve(self, right: Array) -> Array: ...


class Cholesky:
    """A metric that is factorised."""

    def __init__(self, lower: Array, sizes: Array) -> None:
        self.lower, self.sizes = lower, sizes

    def solve(self, right: Array) -> Array:
        solution = right.copy()
        kernels.cholesky_solve(self.lower, solution)
        return solution

    def inverse_root(self) -> Array:
        """The inverse of the lower factor."""
        inverse = np.empty(self.lower.shape)
        kernels.cholesky_invert(self.lower, inverse)
        return inverse

    def inverse(self) -> Array:
        root, inverse = self.inverse_root().T.copy(), np.zeros(self.lower.shape)
        kernels.add_products(root, root, np.ones(len(root)), True, inverse)
        kernels.mirror_upper(inverse)
        return inverse


def cholesky(
    matrix: Array, least: float, estimate: bool = False, overwrite: bool = False
) -> Cholesky | None:
    """The factor, unless a pivot is below `least` of its diagonal entry.

    With `estimate`, the reciprocal condition number must reach `least` too, which is stricter.
    """
    lower = (np.ascontiguousarray(matrix) if overwrite else matrix.copy()).T
    sizes, pivot = kernels.cholesky_factor(lower)
    if not pivot >= least:
        return None
    factor = Cholesky(lower, sizes)
    if estimate and pivot < 0.01:
        scaled = (factor.inverse_root() * sizes).ravel("K")
        return factor if kernels.inner(scaled, scaled) * least <= 1 else None
    return factor


def row_products(left: Array, right: Array) -> Array:
    """`left @ right.T`."""
    products = np.zeros((len(left), len(right)))
    left, right = np.ascontiguousarray(left), np.ascontiguousarray(right)
    kernels.add_products(left, right, np.ones(left.shape[1]), False, products)
    return products


def safe_diagonal(matrix: Array, floor: Array) -> Array:
    """Its sizes, with `floor` or 1 in place of any that cannot be divided by."""
    sizes = np.abs(matrix.diagonal())
    return np.where((sizes > 1e-280) & (sizes < np.inf), sizes, np.where(floor > 0, floor, 1))


def forced_cholesky(matrix: Array, floor: Array) -> Cholesky:
    """The factor of the matrix with as little as will do added to its diagonal."""
    return Cholesky(*kernels.cholesky_force(matrix, safe_diagonal(matrix, floor)))


class Diagonal:
    """The Hessian as if its columns, once centred, were uncorrelated. Outputs share one."""

    def __init__(self, variances: Array, means: Array) -> None:
        self.sizes, self._inverses, self.means = np.sqrt(variances), 1 / variances, means

    def solve(self, right: Array) -> Array:
        solution = right.copy()
        kernels.diagonal_solve(self._inverses, self.means, solution)
        return solution


class Memory:
    """L-BFGS: corrects a metric by how the gradient changed along the last few steps.

    With `conjugate`, each step went to a quadratic's least point on its line. The gradient then has
    no part along those steps but rounding error, which the first loop would magnify.
    """

    def __init__(self, metric: Metric, length: int = 12, conjugate: bool = False) -> None:
        self.metric, self._conjugate = metric, conjugate
        self._factors: deque[float] = deque(maxlen=10 if isinstance(metric, Diagonal) else 1)
        self._length, self._learnt = length, 0

    def learn(self, step: Array, change: Array) -> None:
        if (bend := kernels.inner(step, change)) > 1e-290:
            if not self._learnt:
                self._steps, self._changes = np.empty((2, self._length, len(step)))
                self._inverses = np.empty(self._length)
            slot = self._learnt % self._length
            self._steps[slot], self._changes[slot], self._inverses[slot] = step, change, 1 / bend
            self._learnt += 1
            if size := kernels.inner(change, self.metric.solve(change)):
                self._factors.append(bend / size)

    def solve(self, right: Array) -> Array:
        if not (end := self._learnt):
            return self.metric.solve(right)
        steps, changes, inverses = self._steps, self._changes, self._inverses
        vector, shares, count = right.copy(), np.zeros(self._length), min(end, self._length)
        if not self._conjugate:
            kernels.recall_pairs(steps, changes, inverses, end - 1, count, -1, shares, vector)
        # Correlated features give a few steep directions, which must not set the scale of the rest.
        vector = max(self._factors, default=1.0) * self.metric.solve(vector)
        kernels.recall_pairs(changes, steps, inverses, end - count, count, 1, shares, vector)
        return vector


def lasso_step(hessian: Array, gradient: Array, coef: Array, lasso: Array) -> Array:
    """The step that minimises a quadratic model plus the l1 penalty."""
    step: Array = kernels.lasso_minimum(hessian, gradient, coef, lasso) - coef
    return step

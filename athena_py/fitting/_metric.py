"""Curvature, as the means to turn a gradient into a step."""

from collections import deque
from functools import cache
from typing import Any

import numpy as np

from athena_py._arrays import Array
from athena_py._native import kernels

EPSILON = float(np.finfo(np.float64).eps)
_MEMORY = 12
_LASSO_ROUNDS, _LASSO_SWEEPS = 200, 30


@cache
def lapack() -> Any:
    from scipy.linalg import lapack

    return lapack


class Cholesky:
    """A factorised positive definite matrix. `sizes` are the roots of its diagonal."""

    def __init__(self, lower: Array, sizes: Array) -> None:
        self.lower, self.sizes = lower, sizes

    def solve(self, right: Array) -> Array:
        solution: Array = lapack().dpotrs(self.lower, right, 1)[0]
        return solution


def cholesky(matrix: Array, least: float, estimate: bool = False) -> Cholesky | None:
    """The factor, unless a pivot is below `least` of its diagonal entry.

    With `estimate`, the reciprocal condition number must reach `least` instead, which is stricter.
    """
    lower, failed = lapack().dpotrf(matrix.T, 1)
    if failed:
        return None
    sizes = np.sqrt(matrix.diagonal())
    if estimate:
        quality = lapack().dpocon(lower / sizes[:, None], 1.0, "L")[0]
    else:
        quality = min((lower.diagonal() / sizes).tolist()) ** 2
    return Cholesky(lower, sizes) if quality >= least else None


def forced_cholesky(matrix: Array, floor: Array) -> Cholesky:
    """The factor of the matrix with as little as will do added to its diagonal."""
    matrix = np.nan_to_num(matrix, posinf=0, neginf=0)
    diagonal = np.abs(matrix.diagonal())
    diagonal = np.where(diagonal > 1e-280, diagonal, np.where(floor > 0, floor, 1))
    share = 1e-14
    while (factor := cholesky(matrix + np.diag(share * diagonal), share / 4)) is None:
        share *= 100
    return factor


class Diagonal:
    """The Hessian as if its columns, once centred, were uncorrelated. Outputs share one."""

    def __init__(self, variances: Array, means: Array | None) -> None:
        self.sizes, self._inverses, self._means = np.sqrt(variances), 1 / variances, means

    def solve(self, right: Array) -> Array:
        rows, means = right.reshape(-1, len(self.sizes)), self._means
        if means is None:
            return np.ravel(rows * self._inverses)
        rows = (rows - rows[:, -1:] * means) * self._inverses
        for row in rows:
            row[-1] -= kernels.inner(row, means)
        return np.ravel(rows)


class Memory:
    """L-BFGS: corrects a metric by how the gradient changed along the last few steps."""

    def __init__(self, metric: Cholesky | Diagonal) -> None:
        self.metric, self._factor = metric, 1.0
        self._pairs: deque[tuple[Array, Array, float]] = deque(maxlen=_MEMORY)

    def learn(self, step: Array, change: Array) -> None:
        if (bend := kernels.inner(step, change)) > 1e-290:
            self._pairs.append((step, change, 1 / bend))
            if size := kernels.inner(change, self.metric.solve(change)):
                self._factor = bend / size

    def solve(self, right: Array) -> Array:
        if not self._pairs:
            return self.metric.solve(right)
        vector = right.copy()
        shares = [
            kernels.remove_along(step, change, inverse, 0.0, vector)
            for step, change, inverse in reversed(self._pairs)
        ]
        vector = self._factor * self.metric.solve(vector)
        for (step, change, inverse), share in zip(self._pairs, reversed(shares), strict=True):
            kernels.remove_along(change, step, inverse, share, vector)
        return vector


def lasso_step(hessian: Array, gradient: Array, coef: Array, lasso: Array) -> Array:
    """The step that minimises a quadratic model plus the l1 penalty.

    Coordinate descent finds the signs, and a solve on their support then finds the values.
    """
    moved, slope = coef.copy(), gradient.copy()
    for _ in range(_LASSO_ROUNDS):
        kernels.lasso_sweeps(hessian, lasso, _LASSO_SWEEPS, moved, slope)
        for _ in range(_LASSO_SWEEPS):
            support = np.flatnonzero((moved != 0) | (lasso == 0))
            if not len(support):
                break
            block, signs = hessian[np.ix_(support, support)], np.sign(moved[support])
            factor = cholesky(block, 1e-13) or forced_cholesky(block, block.diagonal())
            step = -factor.solve(slope[support] + lasso[support] * signs)
            crossing = (signs * (moved[support] + step) < 0) & (lasso[support] > 0)
            lengths = -moved[support][crossing] / step[crossing]
            moved[support] += lengths.min(initial=1) * step
            if len(lengths):
                moved[support[crossing][lengths.argmin()]] = 0
            slope = gradient + np.einsum("ij,j", hessian, moved - coef)
            if not len(lengths):
                break
        else:
            continue
        if not ((moved == 0) & (np.abs(slope) > lasso * (1 + 1e-11)) & (lasso > 0)).any():
            break
    return moved - coef

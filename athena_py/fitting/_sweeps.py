"""Coordinate ascent on the dual of an l2 fit to sparse X."""

from typing import Any

import numpy as np

from athena_py._arrays import ABSENT, Array
from athena_py._native import kernels
from athena_py.fitting._descent import TOLERANCE_WITHOUT_HESSIAN
from athena_py.fitting._problem import Problem, Report

#: A tie gives way to a smooth loss's pull as this many of Newton's steps would.
_SLACK = 30
_ROUNDS = 30


class Sweeps:
    """Each row's slope, the level of its predictor that has that slope, and the coefficients.

    `squares` holds each column's mean square. `known` is the least and greatest slope of each row,
    if the loss has one kink, or else its target and its share of the weight.
    """

    def __init__(
        self, problem: Problem, squares: Array, levels: Array | float, known: tuple[Any, Any]
    ) -> None:
        assert problem.ridge is not None
        self._problem, self._squares = problem, squares
        design, outputs = problem.model.design, problem.model.outputs
        self._ridge = problem.ridge[: design.width]
        # These follow athena_py__dual_ascent.
        self._rows, self._bends = np.zeros((design.rows, 4, outputs)), np.zeros(design.rows)
        self._columns = np.zeros((design.features + 1, 2 if outputs == 1 else outputs // 4 * 4 + 4))
        self._coef, self._ties = self._columns[: design.width, :outputs], ABSENT
        planes: Array = np.moveaxis(self._rows, 1, 0) if outputs > 1 else self._rows.T[0]
        self.slopes, self.levels = planes[0], planes[1]
        planes[1], planes[2], planes[3].T[:] = levels, *known
        #: How far a row's predictor moves for a unit of its slope, on average, without ties.
        self.bend = float(squares[: design.features].sum() / self._ridge[0])
        self._stiffness, self._rng = 0.0, np.random.default_rng(0)

    @property
    def coef(self) -> Array:
        return self._coef.T.flatten()

    def run(self, stiffness: float, handle: int = 0) -> int:
        """A few sweeps; returns the rows visited. A tie holds with `stiffness` times its column's
        mean square. `handle` is that of a smooth loss."""
        if stiffness > 0 and not self._stiffness / 1.5 < stiffness < 1.5 * self._stiffness:
            self._tie(stiffness)
        model, seed = self._problem.model, self._rng.integers(1, 2**63)
        visited: int = kernels.dual_ascent(
            model.design.layout, handle, seed, model.outputs, self._columns.shape[1], self._rows,
            self._bends, self._columns, len(self._ties), self._ties.ravel(),
        )  # fmt: skip
        return visited

    def imbalance(self) -> Array:
        """Of the rows' slopes and the penalty, on each coefficient."""
        model = self._problem.model
        used = model.used_rows()
        total: Array = model.weighted_sums(model.over_shares(self.slopes[used], used)).gradient
        return total + self._problem.pull(self.coef)

    def _tie(self, stiffness: float) -> None:
        coef, gives = self._coef, self._columns[: len(self._ridge), -1:]
        holds = stiffness * self._squares
        tied = holds > 2 * self._ridge
        gives[:, 0] = 1 / np.where(tied, holds, self._ridge)
        shares = 1 - gives[tied] * self._ridge[tied, None]
        anchors = coef[tied]
        if self._stiffness:
            # The anchors take up the imbalance, so that tied coefficients stay where they are.
            moves = gives * self.imbalance().reshape(-1, len(gives)).T
            anchors += moves[tied] / shares
            moves[tied] = 0
            coef -= moves
        self._ties = np.hstack([np.argwhere(tied) + 1, shares, anchors])
        self._bends[:], self._stiffness = 0, stiffness


def suits_sweeps(problem: Problem) -> bool:
    """Whether they beat L-BFGS on a likelihood, as they do on long rows and far more features."""
    model, design = problem.model, problem.model.design
    if not (design.sparse and model.loss.convex and model.loss._handle and model.ranks.size == 1):
        return False
    penalised = problem.ridge is not None and problem.lasso is None
    wide = design.features > model.count * max(1, 150 * design.rows / model.entries())
    return penalised and wide


def swept_start(
    problem: Problem, squares: Array, coef: Array, curvature: float, report: Report
) -> Array:
    """Improves on `coef`, which has no slopes. It proves nothing, so L-BFGS must finish."""
    model = problem.model
    y, shares = model.targets(), model.shares(slice(None))
    sweeps, used = Sweeps(problem, squares, coef[-1], (y, shares)), model.has_weight()
    for spent in range(_ROUNDS):
        with np.errstate(all="ignore"):
            # Rows that can be fitted one by one pull as if the loss had less curvature.
            softness = np.divide(_SLACK, curvature) + sweeps.bend / model.count
            sweeps.run(1 / softness, model.loss._handle or 0)
            found, levels = sweeps.coef, sweeps.levels.copy()
            slopes, curvatures = (part.T for part in model.loss.evaluate(levels, y)[1:])
            curvature = np.sum(shares * curvatures) / model.outputs
            lags = np.where(used, (model.predict(found) - levels).T, 0)
            unmet = np.sum(shares * (curvatures * lags) ** 2) / np.sum(shares * slopes**2)
        if unmet < 0.01 and np.abs(lags).max() < 1:
            report(coef := found, np.nan, 1.0)
        if not 0.1 * TOLERANCE_WITHOUT_HESSIAN**2 < unmet < 1e3 / 4**spent:  # Done, or too slow
            break
    return coef

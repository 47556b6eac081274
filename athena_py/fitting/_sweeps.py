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
        self._problem, self._squares, self._ridge = problem, squares, problem.ridge
        design = problem.model.design
        self._rows, self._columns = np.zeros((design.rows, 5)), np.zeros((design.features + 1, 2))
        self.slopes, self.levels = self._rows.T[:2]
        self.levels[:], (self._rows[:, 3], self._rows[:, 4]) = levels, known
        #: How far a row's predictor moves for a unit of its slope, on average, without ties.
        self.bend = float(squares[: design.features].sum() / self._ridge[0])
        self._stiffness, self._ties, self._rng = 0.0, ABSENT, np.random.default_rng(0)

    @property
    def coef(self) -> Array:
        return self._columns[: len(self._ridge), 0].copy()

    def run(self, stiffness: float, handle: int = 0) -> int:
        """A few sweeps; returns the rows visited. A tie holds with `stiffness` times its column's
        mean square. `handle` is that of a smooth loss."""
        if stiffness > 0 and not self._stiffness / 1.5 < stiffness < 1.5 * self._stiffness:
            self._tie(stiffness)
        layout, seed = self._problem.model.design.layout, self._rng.integers(1, 2**63)
        return int(kernels.dual_ascent(layout, handle, seed, self._rows, self._columns, self._ties))

    def imbalance(self) -> Array:
        """Of the rows' slopes and the penalty, on each coefficient."""
        model = self._problem.model
        shares = np.maximum(model.shares(slice(None)), 1e-300)
        total: Array = model.weighted_sums(self.slopes / shares).gradient
        return total + self._problem.pull(self.coef)

    def _tie(self, stiffness: float) -> None:
        coef, gives = self._columns[: len(self._ridge)].T
        holds = stiffness * self._squares
        tied = holds > 2 * self._ridge
        gives[:] = 1 / np.where(tied, holds, self._ridge)
        # The anchors take up the imbalance, so that tied coefficients stay where they are.
        moves = gives * self.imbalance() if self._stiffness else coef
        shares = 1 - gives[tied] * self._ridge[tied]
        anchors = coef[tied] + moves[tied] / shares
        self._ties = np.transpose([tied.nonzero()[0] + 1, shares, anchors]).ravel()
        coef -= np.where(tied, 0, moves)
        self._rows[:, 2], self._stiffness = 0, stiffness


def suits_sweeps(problem: Problem) -> bool:
    """Whether they beat L-BFGS on a likelihood, as they do on long rows and far more features."""
    model, design = problem.model, problem.model.design
    if not (design.sparse and model.loss.convex and model.loss._handle and model.ranks.size == 1):
        return False
    penalised = problem.ridge is not None and problem.lasso is None
    wide = design.features > model.count * max(1, 150 * design.rows / model.entries())
    return penalised and wide and model.outputs == 1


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
            _, slopes, curvatures = model.loss._tabulate_vectors(levels, y)
            curvature = np.sum(shares * curvatures)
            lags = np.where(used, model.predict(found) - levels, 0)
            unmet = np.sum(shares * (curvatures * lags) ** 2) / np.sum(shares * slopes**2)
        if unmet < 0.01 and np.abs(lags).max() < 1:
            report(coef := found, np.nan, 1.0)
        if not 0.1 * TOLERANCE_WITHOUT_HESSIAN**2 < unmet < 1e3 / 4**spent:  # Done, or too slow
            break
    return coef

"""Fits of a loss with one kink, such as hinge, to sparse X under an l2 penalty."""

import math

import numpy as np

from athena_py._arrays import Array
from athena_py._native import kernels
from athena_py.fitting._descent import SEPARATED, TOLERANCE_WITHOUT_HESSIAN
from athena_py.fitting._interior import Interior
from athena_py.fitting._model import MAX_HESSIAN
from athena_py.fitting._row_space import is_wide

_ROUNDS = 1000
#: If all rows' slopes pulled one column the same way, its tie would let the predictor move by this
#: many typical excesses. With less the anchors crawl, and with more the rows do.
_SLACK = 6


class DualAscent(Interior):
    """Shares the interior point's view of kinks, but needs memory only for rows and features."""

    def run(
        self,
        coef: Array,
        scale: float,
        tolerance: float = 0.0,
        blend: float = 0.0,
        drift: bool = False,
    ) -> Array:
        """Start from zero slopes, which `coef` alone would not give."""
        model, kinks = self.problem.model, self.kinks
        design, shares = model.design, model.shares(slice(None))
        self._rows, self._columns = np.zeros((design.rows, 5)), np.zeros((design.features + 1, 2))
        kink, least, most, slopes, _ = self._rows.T
        kink[:] = kinks.at[0] + (model.targets() if model.residual else 0)
        least[:], most[:] = shares * kinks.below[0], shares * (kinks.below[0] + kinks.jump[0])
        # The slopes add up to about half the jump, or to less if rows can be fitted one by one.
        weight = self._squares[: design.features].sum() / self._ridge[0]
        pull = 1 / (2 / kinks.jump.max() + 2 * weight / (model.count * self._unit))
        self._tie(pull, np.zeros(design.width))

        entries, work = design.parts[0].nnz / design.rows + 20, 0.0
        order = model.count if is_wide(model) else design.width
        rng, may_give_way = np.random.default_rng(0), order <= MAX_HESSIAN
        self.failure = "it ran out of steps; a larger l2, or columns of like scale, would help"
        for _ in range(_ROUNDS):
            seed = rng.integers(1, 2**63)
            visited = kernels.dual_ascent(
                design.layout, seed, self._rows, self._columns, self._ties.ravel()
            )
            coef, work = self._columns[: design.width, 0].copy(), work + entries * visited
            self.report(coef, math.nan, scale)
            if self._is_optimal(coef):
                separated = not (model.residual or slopes.any())
                self.failure = SEPARATED if separated else None
                return coef
            if may_give_way and work > order**3 / 10:
                break
            if (found := np.abs(slopes).sum()) and not pull / 1.5 < found < 1.5 * pull:
                self._tie(pull := found, self._imbalance(coef))
        self.gave_way = may_give_way
        return coef

    @property
    def _ridge(self) -> Array:
        assert self.problem.ridge is not None
        return self.problem.ridge

    def _tie(self, pull: float, imbalance: Array) -> None:
        """Tie the columns that are heavy for slopes whose sizes add up to `pull`."""
        coef, gives = self._columns[: len(imbalance)].T
        holds = self._squares * (pull / (_SLACK * self._unit))
        tied = holds > 2 * self._ridge
        gives[:] = 1 / np.where(tied, holds, self._ridge)
        # The anchors take up the imbalance, so that tied coefficients stay where they are.
        moves, shares = gives * imbalance, 1 - (gives * self._ridge)[tied]
        self._ties = np.c_[tied.nonzero()[0] + 1, shares, coef[tied] + moves[tied] / shares]
        coef -= np.where(tied, 0, moves)
        self._rows[:, -1] = 0

    def _imbalance(self, coef: Array) -> Array:
        """Of the rows' slopes and the penalty, on each coefficient."""
        model = self.problem.model
        shares = np.maximum(model.shares(slice(None)), 1e-300)
        total: Array = model.weighted_sums(self._rows[:, 3] / shares).gradient
        return total + self.problem.pull(coef)

    def _is_optimal(self, coef: Array) -> bool:
        """Then each row is on its kink or has its side's slope, and slopes balance the penalty."""
        _, least, most, slopes, _ = self._rows.T
        excess, tolerance = self._excess(coef, 1.0)[0], TOLERANCE_WITHOUT_HESSIAN
        sides = np.where(excess > 0, most, least)
        if not np.abs(excess).max(initial=0, where=slopes != sides) <= tolerance * self._unit:
            return False
        features, imbalance = self.problem.model.design.features, self._imbalance(coef)
        gap = kernels.inner(sides - slopes, excess)
        gap += kernels.inner(imbalance[:features] / self._ridge[:features], imbalance) / 2
        objective = kernels.inner(sides, excess) + self.problem.penalty(coef)
        level = np.abs(imbalance[features:]).sum() <= tolerance * np.abs(slopes).sum()
        return bool(level and gap <= tolerance * (objective or 1))

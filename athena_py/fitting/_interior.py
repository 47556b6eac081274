"""Exact fits of piecewise linear losses, such as MAE, quantile and hinge, by an interior point.

Mehrotra's predictor and corrector. Each step needs one weighted Gram matrix, so rows stay where
they are. It runs until the barrier is below rounding error, which leaves an exact optimum.
"""

import math
from typing import NamedTuple
lazy from statistics import NormalDist

import numpy as np

from athena_py._arrays import Array
from athena_py._native import kernels
from athena_py.fitting._descent import SEPARATED
from athena_py.fitting._metric import cholesky, forced_cholesky
from athena_py.fitting._model import HESSIAN, Model
from athena_py.fitting._problem import Problem, Report
from athena_py.losses import PointwiseLoss

_MAX_KINKS = 16
_SIZES = np.exp2(np.arange(-40, 60, 0.125) + 0.01)
_GRID = np.concatenate([-_SIZES[::-1], _SIZES])
_GRID.flags.writeable = False  # Users' losses see it


class Kinks(NamedTuple):
    """A loss as a sum of terms that have one kink each, along the first axis."""

    at: Array
    below: Array  #: The slope on that side
    jump: Array


def find_kinks(model: Model) -> Kinks | None:
    """The kinks in the residual, or else in each row's predictor; None for another kind of loss."""
    if model.loss.smooth:
        return None
    if model.residual:
        return _probe(model.loss, 0.0)
    y, used = model.targets(), model.has_weight()
    lowest, highest = _ends(model, y, used)
    first, second = _probe(model.loss, lowest), _probe(model.loss, highest)
    between = model.ranks.sum(np.count_nonzero((y > lowest) & (y < highest) & used))
    if between or first is None or second is None or len(first.at) != len(second.at):
        return None
    return Kinks(*(np.where(y == highest, b, a) for a, b in zip(first, second, strict=True)))


def _ends(model: Model, y: Array, used: Array | bool) -> tuple[float, float]:
    """The least and greatest y that is used, on any rank."""
    own = np.array([(sign * y).max(initial=-np.inf, where=used) for sign in (-1, 1)])
    negated, highest = model.ranks.max(own)
    return -negated, highest


def _probe(loss: PointwiseLoss, expected: float) -> Kinks | None:
    grid = _GRID
    value, slope, _ = loss._tabulate_vectors(grid, np.full(len(grid), expected))
    left = (slope[1:] != slope[:-1]).nonzero()[0]
    jump = slope[left + 1] - slope[left]
    if not (0 < len(left) <= _MAX_KINKS and (jump > 0).all()):
        return None
    # Two lines meet where their heights at zero make up for their slopes.
    heights = value - slope * grid
    at = (heights[left] - heights[left + 1]) / jump
    at[(grid[left] < 0) & (grid[left + 1] > 0)] = 0
    found = loss._tabulate_vectors(at, np.full(len(at), expected))[0]
    lines = heights[left] + slope[left] * at
    if not (np.abs(found - lines) <= 1e-9 * (np.abs(lines) + np.abs(at * jump))).all():
        return None
    return Kinks(at[:, None], (slope[0] * jump / jump.sum())[:, None], jump[:, None])


class _Terms:
    """Terms with one kink each. Each has its excess over the kink, split as `above - under`, and a
    dual value: a slope that is `low` more than the least possible and `high` less than the most.
    """

    def __init__(self, excess: Array, below: Array, jump: Array, barrier: float) -> None:
        self.below, self._least, self.shape = below, below.sum(axis=0), excess.shape
        self._flat = np.zeros(6 * excess.size)
        self.state = self._flat.reshape(6, *excess.shape)
        width, half = barrier / jump, np.abs(excess) / 2
        smaller = width + width * (width / (np.hypot(width, half) + half))
        above, under, low, high = self.state[:4]
        above[:], under[:] = smaller + np.maximum(excess, 0), smaller - np.minimum(excess, 0)
        low[:], high[:] = barrier / under, barrier / above

    def slopes(self) -> Array:
        total: Array = self._least + self.state[2].sum(axis=0)
        return total

    def linearise(self, target: float, change: Array | None) -> tuple[Array, Array]:
        """Each row's slope and curvature for a step towards this barrier.

        `change`, the predictor's along the step towards no barrier, gives a second-order term.
        """
        slope, curvature = np.empty(self.shape[1]), np.empty(self.shape[1])
        corrected = change is not None  # If not, the kernel reads no change
        kernels.interior_system(
            *self.shape, self._flat, change if corrected else slope, corrected, target, slope,
            curvature,
        )  # fmt: skip
        slope += self._least
        return slope, curvature

    def measure(self, change: Array) -> Array:
        """For the last system's step: the reciprocals of the longest primal and dual lengths, and
        the summed complementarity's coefficients of 1, primal, dual and their product."""
        found: Array = kernels.interior_limits(*self.shape, self._flat, change)
        return found

    def advance(self, change: Array, primal: float, dual: float) -> None:
        kernels.interior_advance(*self.shape, self._flat, change, primal, dual)


class Interior:
    """Has the interface of `Descent`. `squares` holds each column's mean square."""

    tolerance, last_step, most_steps = 1.0, 0.0, 500
    #: Whether it stopped where the next kind of solver would do better.
    gave_way = False

    def __init__(self, problem: Problem, kinks: Kinks, squares: Array, report: Report) -> None:
        self.problem, self.kinks, self.report = problem, kinks, report
        self.failure: str | None = None
        self._squares, model = squares, problem.model
        self._unused = None if model.weights is None else np.flatnonzero(model.weights == 0)
        self._penalised = np.flatnonzero(0 if problem.lasso is None else problem.lasso)
        self._far = math.inf
        used = None if model.weights is None else model.weights > 0
        distances = np.abs(self._excess(np.zeros(len(squares)), 1.0)[0])
        #: The size of a typical excess before any fit.
        self._unit = _typical(model, distances, 0.0, used) or 1.0
        self._far = 1e60 * self._unit

    def run(
        self,
        coef: Array,
        scale: float,
        tolerance: float = 0.0,
        blend: float = 0.0,
        drift: bool = False,
    ) -> Array:
        model, penalised = self.problem.model, self._penalised
        jump = scale * model.ranks.max(float(self.kinks.jump.max(initial=0)))
        first = barrier = 0.5 * jump * self._unit
        self._scale = scale
        self._centre(coef, scale, barrier)
        pairs = 2 * (len(self.kinks.at) * model.ranks.sum(model.design.rows) + len(penalised))
        # Under a penalty only the intercept can grow for ever, and only with a single class.
        unbounded = self.problem.ridge is None and not len(penalised)
        if not (unbounded or model.residual) and model.design.intercept:
            lowest, highest = _ends(model, model.targets(), model.has_weight())
            unbounded = lowest == highest
        # The barrier alone would drive a separable hinge fit off to infinity.
        leash = np.minimum(self._squares, 1e4) * (0 if model.residual else 1e-6 / self._unit**2)
        self.failure, jams, restarts = "its interior point ran out of steps", 0, 0
        for _ in range(self.most_steps):
            self._leash = barrier * leash
            step, change = self._step(coef, 0.0, None, None, fresh=True)
            primal, dual, gap, hoped = self._lengths(change, step, 1.0)
            previous, barrier = barrier, gap / pairs
            if not barrier > 1e-17 * first or previous / 2 < barrier < 1e-13 * first:
                self.failure = self._check(coef, jump)
                break
            ratio = min(max(hoped / gap, 0), 1)
            centring, share = ratio**3, 1 - min(max(ratio / 10, 5e-4), 0.01)
            if restarts:
                centring, share = max(centring, 0.2), 0.9
            if restarts and min(primal, dual) < 0.2:
                step, change = self._step(coef, centring * barrier, None, None)
            else:
                step, change = self._step(coef, centring * barrier, change, step)
            primal, dual, _, _ = self._lengths(change, step, share)
            jams = jams + 1 if min(primal, dual) < 0.02 else max(jams - 1, 0)
            if jams > 3 or min(primal, dual) < 1e-6:
                # Heavy tails or leverage let the barrier fall too soon. Go back up, then go gently.
                jams, restarts = 0, restarts + 1
                barrier *= 100.0**restarts
                self._centre(coef, scale, barrier)
                continue
            self.rows.advance(change, primal, dual)
            if len(penalised):
                self.l1.advance(step[penalised], primal, dual)
            coef = coef + primal * step
            self.report(coef, math.nan, scale)
            if not model.residual and unbounded and model.sums(coef).value == 0:
                self.failure = SEPARATED
                break
        vanished = np.abs(coef[penalised]) * np.sqrt(self._squares[penalised]) < 1e-11 * self._unit
        coef[penalised[vanished]] = 0
        return coef

    def follow(self, coef: Array, change: float) -> Array:
        return coef

    def densities(self, coef: Array, scale: float) -> Array:
        """Each row's curvature once the kinks are smoothed: Powell's kernel estimate, with the
        bandwidth of Hall and Sheather."""
        model, kinks, normal = self.problem.model, self.kinks, NormalDist()
        excess = self._excess(coef, scale)
        level = float(-kinks.below[0, 0] / kinks.jump[0, 0]) if model.residual else 0.5
        z = normal.inv_cdf(level := level if 0 < level < 1 else 0.5)
        width = (1.5 * normal.pdf(z) ** 2 / (2 * z * z + 1) * 1.96**2 / model.effective_count) ** (
            1 / 3
        )
        width = min(width, 0.99 * level, 0.99 * (1 - level))
        sizes = np.abs(excess[0] - model.ranks.median(excess[0], model.weights))
        spread = _typical(model, sizes, 1e-9 * self._unit, model.weights)
        bandwidth = spread / normal.inv_cdf(0.75)
        bandwidth *= normal.inv_cdf(level + width) - normal.inv_cdf(level - width)
        bandwidth = max(bandwidth, 1e-15 * self._unit)
        heights = np.exp(-0.5 * np.minimum(np.abs(excess) / bandwidth, 37) ** 2)
        densities: Array = (kinks.jump * heights).sum(axis=0) * (scale * normal.pdf(0) / bandwidth)
        return densities

    def slope_sizes(self, coef: Array, scale: float) -> Array:
        """Each row's root mean square slope. One on a kink might have been on either side."""
        excess, kinks = self._excess(coef, scale), self.kinks
        sides = (
            (kinks.below + kinks.jump * (excess > edge)).sum(axis=0)
            for edge in (-1e-9 * self._unit, 1e-9 * self._unit)
        )
        upper, lower = sides
        share = np.clip(-lower / np.maximum(upper - lower, 1e-300), 0, 1)
        sizes: Array = scale * np.sqrt(share * upper**2 + (1 - share) * lower**2)
        return sizes

    def _centre(self, coef: Array, scale: float, barrier: float) -> None:
        """Put every term on the central path, at these coefficients."""
        kinks, lasso = self.kinks, self.problem.lasso
        self.rows = _Terms(
            self._excess(coef, scale), scale * kinks.below, scale * kinks.jump, barrier
        )
        # Each l1 term counts as one more row.
        bounds = self.problem.model.count * (
            np.empty(0) if lasso is None else lasso[self._penalised]
        )
        self.l1 = _Terms(coef[None, self._penalised], -bounds[None], 2 * bounds[None], barrier)

    def _predict(self, coef: Array) -> Array:
        predictor = self.problem.model.predict(coef)
        if self._unused is not None:
            predictor[self._unused] = 0
        return predictor

    def _excess(self, coef: Array, scale: float) -> Array:
        model, predictor = self.problem.model, self._predict(coef)
        if model.residual:
            predictor -= model.targets()
        # Only its side of the kink matters to a row, so one that is absurdly far need not overflow.
        excess: Array = np.clip(predictor - scale * self.kinks.at, -self._far, self._far)
        return excess

    def _step(
        self,
        coef: Array,
        target: float,
        change: Array | None,
        step: Array | None,
        fresh: bool = False,
    ) -> tuple[Array, Array]:
        """Newton's step towards a barrier, and the predictor's change along it.

        Unless `fresh`, the last matrix still holds.
        """
        model, penalised = self.problem.model, self._penalised
        sums = model.weighted_sums(*self.rows.linearise(target, change), HESSIAN * fresh)
        gradient, matrix = sums.gradient + self.problem.pull(coef), sums.matrix
        gradient += self._leash * coef
        if len(penalised):
            slope, curvature = self.l1.linearise(target, None if step is None else step[penalised])
            gradient[penalised] += slope / model.count
            if fresh:
                matrix[penalised, penalised] += curvature / model.count
        if fresh:
            self.problem.penalised(matrix).flat[:: len(coef) + 1] += self._leash
            self._factor = cholesky(matrix, 1e-13) or forced_cholesky(matrix, self._squares)
        step = -self._factor.solve(gradient)
        return step, self._predict(step)

    def _lengths(self, change: Array, step: Array, share: float) -> tuple[float, ...]:
        """The primal and dual lengths, and the complementarity before and after them."""
        ranks = self.problem.model.ranks
        found = self.rows.measure(change)
        limits, terms = ranks.max(found[:2]), ranks.sum(found[2:])
        if len(self._penalised):
            own = self.l1.measure(step[self._penalised])
            limits, terms = np.maximum(limits, own[:2]), terms + own[2:]
        primal, dual = (share / max(limit, share) for limit in limits.tolist())
        if self.problem.ridge is not None:
            primal = dual = min(primal, dual)
        gap, by_primal, by_dual, by_both = terms
        return primal, dual, gap, gap + primal * by_primal + dual * (by_dual + primal * by_both)

    def _check(self, coef: Array, jump: float) -> str | None:
        """With no gap left, the fit is optimal if the dual values balance."""
        model = self.problem.model
        balance = model.weighted_sums(self.rows.slopes()).gradient + self.problem.pull(coef)
        balance[self._penalised] += self.l1.slopes() / model.count
        sizes = jump * np.sqrt(self._squares) + np.abs(self.problem.pull(coef))
        if self.problem.lasso is not None:
            sizes += 1e-6 * self.problem.lasso
        if not (np.abs(balance) <= 1e-7 * sizes).all():
            return "rounding error stopped its interior point; the columns may be nearly collinear"
        return None


def _typical(model: Model, sizes: Array, least: float, weights: Array | None) -> float:
    """The median of the sizes that exceed `least`, or 0 if none does."""
    kept = sizes > least if weights is None else (sizes > least) & (weights > 0)
    sizes, weights = sizes[kept], None if weights is None else weights[kept].astype(np.float64)
    return (
        model.ranks.median(sizes, weights, overwrite=True) if model.ranks.sum(len(sizes)) else 0.0
    )

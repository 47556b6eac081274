"""The right answer to a case, and how far from it a correct implementation may be."""

import enum
from dataclasses import dataclass
from typing import Any

import numpy as np

from athena_py._arrays import FLOAT64, Array
from athena_py.losses._domains import Domain
from athena_py.parity._cases import Case
from athena_py.parity._reference import Reference

#: Rounding errors that one element's formula may gather, in units of the precision's epsilon.
FORMULA_ROUNDINGS = 32
#: Those of an input, as in forming predicted - expected.
INPUT_ROUNDINGS = 4


class Verdict(enum.IntEnum):
    """Why a result is accepted, from the best reason to none."""

    EQUAL = 0
    KINK = 1
    CANCELLATION = 2
    FLOOR = 3
    WRONG = 4


@dataclass
class Band:
    """A right answer, and for each verdict before WRONG the (low, high) limits that earn it."""

    answer: Array
    limits: list[tuple[Array, Array]]

    def verdicts(self, result: Array) -> Array:
        verdicts = np.full(result.shape, Verdict.WRONG)
        for verdict, (low, high) in reversed(list(enumerate(self.limits))):
            verdicts[(low <= result) & (result <= high)] = verdict
        return verdicts

    @property
    def width(self) -> Array:
        low, high = self.limits[-1]
        width: Array = high - low
        return width


class Tolerances:
    """Finds the bands for value and gradient.

    `floor` is the largest epsilon that either side keeps probabilities from 0 and 1 by, and
    `shift` the largest that either is seen to add to every probability.
    """

    def __init__(self, reference: Reference, floor: float, shift: float) -> None:
        self.reference, self.floor, self.shift = reference, floor, shift
        self._units: dict[tuple[int, ...], tuple[float, float]] = {}

    def units(self, shape: tuple[int, ...]) -> tuple[float, float]:
        """The size of the value, and of a gradient entry, for a plainly wrong prediction."""
        if shape not in self._units:
            loss = self.reference
            y = np.zeros(shape) if loss.residual or loss.per_sample else np.ones(shape)
            if loss.per_sample:
                y[:, 0] = 1
            bounded = loss.predicted_domain != Domain.REAL
            sizes = (0.5 * loss.scale, -0.5 * loss.scale) if loss.residual else (0.25, -1.0)
            results = [loss(np.full(shape, p), y) for p in sizes[: 1 if bounded else 2]]
            self._units[shape] = (
                float(np.nan_to_num(np.fmax.reduce([abs(value) for value, _ in results]))),
                float(np.nan_to_num(np.fmax.reduce([abs(slope).max() for _, slope in results]))),
            )
        return self._units[shape]

    def bands(self, case: Case, dtype: np.dtype[Any]) -> tuple[Band, Band]:
        """Return the bands for arithmetic in `dtype`."""
        loss, info = self.reference, np.finfo(dtype)
        eps, tiny = float(info.eps), float(info.tiny)
        p, y = case.predicted.astype(FLOAT64), case.expected.astype(FLOAT64)
        value, gradient = loss(p, y)
        # A plain loop's sum drifts: like the root of the count, and like the count for equal terms.
        summing = eps * (FORMULA_ROUNDINGS + p.size**0.5 + p.size / 16)
        rounding = eps * FORMULA_ROUNDINGS
        value_unit, gradient_unit = self.units(p.shape)

        nudge = INPUT_ROUNDINGS * eps * (abs(p) + loss.residual * abs(y)) + tiny**0.5 * loss.scale
        low, high = self._slopes_within(p, y, gradient, nudge)
        steepest = np.maximum(abs(low), abs(high))
        value_slack = summing * abs(value) + np.sum(steepest * nudge) + tiny
        slack = rounding * steepest + tiny
        kink = high - low > eps**0.25 * np.maximum(steepest, gradient_unit)
        if loss.probabilities:  # Those are poles
            kink &= np.minimum(p, 1 - p) > 1e-3
        smooth_slack = slack + np.where(kink, 0, high - low)
        value_limits = [_about(value, value, value_slack)] * 2
        limits = [_about(gradient, gradient, smooth_slack)]
        sides = np.where(kink, [low, high], gradient)
        limits.append(_about(sides[0], sides[1], smooth_slack))

        # Textbook formulas, such as log(cosh(r)), subtract terms of about this size.
        value_terms, gradient_terms = 4 * value_unit, np.full(p.shape, gradient_unit)
        if not (loss.residual or loss.probabilities):
            far_value, far_gradient = loss(p + 1, y)
            growth = 1 + abs(p).max()
            value_terms = growth * (value_unit + np.nan_to_num(abs(far_value)))
            gradient_terms = growth * (gradient_unit + np.nan_to_num(abs(far_gradient)))
        value_slack += rounding * value_terms
        slack = smooth_slack + rounding * gradient_terms
        value_limits.append(_about(value, value, value_slack))
        limits.append(_about(low, high, slack))

        if loss.probabilities:
            for_value, for_gradient = self._floor_slack(p, y, gradient, nudge, eps)
            value_limits.append(_about(value, value, value_slack + for_value))
            limits.append(_about(*for_gradient, slack))
        return Band(np.array(value), value_limits), Band(gradient, limits)

    def _floor_slack(
        self, p: Array, y: Array, gradient: Array, nudge: Array, eps: float
    ) -> tuple[float, tuple[Array, Array]]:
        """How far any epsilon up to the floor can move the value, and the gradient's range."""
        value_unit, gradient_unit = self.units(p.shape)
        room = np.minimum(p, 1 - p)
        beneath = room <= 4 * self.floor + 2 * nudge
        # A shift of less than one rounding cannot be seen, so it must be allowed for.
        shift = np.where(beneath, self.floor, max(self.shift, min(self.floor, eps)))
        low, high = self._slopes_within(p, y, gradient, nudge + 2 * shift)
        steepest = np.maximum(abs(low), abs(high))
        value_slack = np.sum(steepest * (nudge + 2 * shift)) + 8 * shift.max() * value_unit
        if self.reference.floors_targets:
            value_slack -= 2 * p.shape[1] * self.floor * np.log(self.floor) * value_unit
        # Epsilon may be added to p (1 - p), and a clipped probability has slope 0.
        shrunk = np.where(beneath, 1, 4 * shift / room)
        low, high = low - shrunk * np.maximum(low, 0), high - shrunk * np.minimum(high, 0)
        # At a pole of the loss, the floor alone decides the result.
        pole = beneath & (steepest > 100 * gradient_unit)
        slack = 8 * shift * gradient_unit
        low = np.where(pole & (low < 0), -np.inf, low - slack)
        high = np.where(pole & (high > 0), np.inf, high + slack)
        return np.inf if pole.any() else value_slack, (low, high)

    def _slopes_within(self, p: Array, y: Array, slope: Array, nudge: Array) -> tuple[Array, Array]:
        """The range of the gradient as `p` moves by `nudge`; at a kink, every subgradient."""
        # Neighbours move apart, because softmax ignores a common shift.
        nudge = nudge * (-1.0) ** np.arange(p.shape[1])
        low = high = slope
        for moved in (p + nudge, p - nudge):
            if self.reference.predicted_domain != Domain.REAL:
                highest = 1 if self.reference.probabilities else np.inf
                moved = np.clip(moved, 0, highest)
            other = self.reference(moved, y)[1]
            low, high = np.fmin(low, other), np.fmax(high, other)
        return low, high


def _about(low: Any, high: Any, slack: Any) -> tuple[Array, Array]:
    return np.asarray(low - slack), np.asarray(high + slack)

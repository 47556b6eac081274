"""Every pointwise loss, its textbook formula in exact arithmetic, and data in its domain."""

from dataclasses import dataclass
from typing import Any

import mpmath as mp
import numpy as np

import athena_py as ap


class Quartic(ap.PointwiseLoss):
    """A user's loss, in Python."""

    def evaluate(self, predicted, expected):
        r = predicted - expected
        return r**4, 4 * r**3, 12 * r**2


def sigmoid(z):
    return 1 / (1 + mp.exp(-z))


def huber(r, gamma):
    return r**2 / 2 if abs(r) <= gamma else gamma * abs(r) - gamma**2 / 2


def bce(p, y):
    return -y * mp.log(p) - (1 - y) * mp.log(1 - p)


def focal(p, y, gamma, alpha=None):
    weight = 1 if alpha is None else alpha * y + (1 - mp.mpf(alpha)) * (1 - y)
    return weight * (1 - p * y - (1 - p) * (1 - y)) ** gamma * bce(p, y)


def tweedie(z, y, power):
    a, b = 2 - mp.mpf(power), 1 - mp.mpf(power)
    if b == 0:
        return (y * (mp.log(y) - z) if y else 0) - y + mp.exp(z)
    if a == 0:
        return z - mp.log(y) + y * mp.exp(-z) - 1
    return max(y, 0) ** a / (a * b) - y * mp.exp(b * z) / b + mp.exp(a * z) / a


def softmax_cce(z, y):
    log_total = mp.log(sum(mp.exp(v) for v in z))
    return sum(t * (log_total - v) for v, t in zip(z, y, strict=True))


def summed(formula):
    return lambda p, y: sum(map(formula, p, y, strict=True))


@dataclass
class Case:
    loss: ap.PointwiseLoss
    formula: Any  #: Of one element, or of one sample's lists for a per-sample loss
    predicted: str = "real"
    expected: str = "real"

    def draw(self, shape, dtype=np.float64, seed=0, scale=1.5):
        rng = np.random.default_rng(seed)

        def one(kind):
            normal = scale * rng.standard_normal(shape)
            if kind == "probability":
                return np.clip(1 / (1 + np.exp(-normal.clip(-20, 20))), 1e-6, 1 - 1e-6)
            if kind == "label":
                return normal > 0
            if kind == "count":
                return rng.poisson(2, shape)
            return np.exp(normal.clip(-5, 5)) if kind == "positive" else normal

        return one(self.predicted).astype(dtype), one(self.expected).astype(dtype)

    def with_reduction(self, reduction):
        return type(self.loss)(**self.loss.parameters | {"reduction": reduction})

    def __str__(self):
        return f"{self.loss!r}-{self.expected}".replace(" ", "").replace("reduction='mean'", "")


G = mp.mpf(0.75)
CASES = [
    Case(Quartic(), lambda p, y: (p - y) ** 4),
    Case(ap.MSELoss(), lambda p, y: (p - y) ** 2),
    Case(ap.MAELoss(), lambda p, y: abs(p - y)),
    Case(ap.HuberLoss(0.75), lambda p, y: huber(p - y, G)),
    Case(ap.SmoothL1Loss(0.75), lambda p, y: huber(p - y, G) / G),
    Case(ap.PseudoHuberLoss(0.75), lambda p, y: G**2 * (mp.sqrt(1 + ((p - y) / G) ** 2) - 1)),
    Case(ap.LogCoshLoss(), lambda p, y: mp.log(mp.cosh(p - y))),
    Case(ap.CauchyLoss(0.75), lambda p, y: G**2 / 2 * mp.log(1 + ((p - y) / G) ** 2)),
    Case(ap.TukeyLoss(3), lambda p, y: 1.5 * (1 - max(1 - ((p - y) / 3) ** 2, 0) ** 3)),
    Case(ap.QuantileLoss(0.75), lambda p, y: max(G * (y - p), (G - 1) * (y - p))),
    Case(ap.PoissonLoss(), lambda z, y: tweedie(z, y, 1), expected="count"),
    Case(ap.GammaLoss(), lambda z, y: tweedie(z, y, 2), expected="positive"),
    *(
        Case(ap.TweedieLoss(power), lambda z, y, power=power: tweedie(z, y, power), expected=kind)
        for kind, powers in {"real": [0], "count": [1, 1.25, 1.5], "positive": [2, 3]}.items()
        for power in powers
    ),
    Case(ap.BCELoss(), bce, "probability", "label"),
    Case(ap.BCELoss(), bce, "probability", "probability"),
    Case(ap.BCELoss(from_logits=True), lambda z, y: bce(sigmoid(z), y), expected="label"),
    Case(ap.BCELoss(from_logits=True), lambda z, y: bce(sigmoid(z), y), expected="probability"),
    Case(ap.FocalLoss(), lambda p, y: focal(p, y, 2), "probability", "label"),
    Case(ap.FocalLoss(1.5), lambda p, y: focal(p, y, 1.5), "probability", "probability"),
    Case(
        ap.FocalLoss(0.5, 0.25, from_logits=True),
        lambda z, y: focal(sigmoid(z), y, 0.5, 0.25),
        expected="label",
    ),
    Case(ap.HingeLoss(), lambda p, y: max(0, 1 - (2 * y - 1) * p), expected="label"),
    Case(ap.CCELoss(), summed(lambda p, y: -y * mp.log(p)), "probability", "probability"),
    Case(ap.CCELoss(from_logits=True), softmax_cce, expected="probability"),
    Case(ap.NLLLoss(), summed(lambda p, y: -y * p), expected="probability"),
    Case(ap.KLDivLoss(), summed(lambda p, y: y * mp.log(y / p)), "probability", "probability"),
]


@mp.workdps(150)
def exact(case, predicted, expected):
    """Unreduced value, slope and curvature of a matrix, by differences with 150 digits."""
    per_sample = case.loss.per_sample
    formula = case.formula if per_sample else summed(case.formula)
    width = predicted.shape[-1] if per_sample else 1
    values, slopes, curvatures = [], [], []
    rows = zip(predicted.reshape(-1, width), expected.reshape(-1, width), strict=True)
    for p, y in ([[mp.mpf(float(v)) for v in row] for row in pair] for pair in rows):
        values.append(value := formula(p, y))
        for k in range(width):
            h = mp.mpf(2) ** -100
            high, low = (formula([*p[:k], p[k] + step, *p[k + 1 :]], y) for step in (h, -h))
            slopes.append((high - low) / (2 * h))
            curvatures.append((high - 2 * value + low) / h**2)
    shape = predicted.shape
    return (
        np.array(values, float).reshape(shape[:-1] if per_sample else shape),
        np.array(slopes, float).reshape(shape),
        np.array(curvatures, float).reshape(shape),
    )

"""The last resort of an `l2` fit with more features than rows: a QR, which squares nothing."""

import numpy as np

from athena_py._arrays import Array
from athena_py.fitting._design import Design
from athena_py.fitting._model import MAX_HESSIAN, MAX_NEWTON, Model

#: It holds X in full, a few times over.
_MOST_ENTRIES = 1 << 26


def can_rotate(model: Model) -> bool:
    """Whether that leaves a smaller problem, which Newton's method can take."""
    rows, features = model.count, model.design.features
    small = model.outputs * rows <= MAX_NEWTON and model.design.rows * features <= _MOST_ENTRIES
    return small and rows < features and model.ranks.size == 1


def suits_newton(model: Model, penalised: bool) -> bool:
    """Whether Newton's method can take over from L-BFGS, rotated or not. Nothing else can make
    sure of a fit without a penalty, so there it is worth more time."""
    size = model.outputs * model.design.width
    if penalised:
        return size <= MAX_NEWTON or can_rotate(model)
    return size <= MAX_HESSIAN and model.count >= model.design.width


class Rotation:
    """The best slopes lie in the span of the rows. `model` has one feature for each axis of that.

    Axes are orthonormal, so the penalty is the same.
    """

    def __init__(self, model: Model, centre: Array) -> None:
        design, used = model.design, model.used_rows()
        rows = design.parts[0][used].toarray() if design.sparse else design.take(used)
        rows = rows - centre
        # With the largest features first, the small ones keep their digits.
        order = np.argsort(-np.abs(rows).max(axis=0))
        axes, upper = np.linalg.qr(rows[:, order].T)
        self._axes, self._centre = axes[np.argsort(order)], centre
        rotated = np.zeros((design.rows, len(used)))
        rotated[used] = upper.T
        self.model = model.replace(design=Design([rotated], np.arange(len(used)), design.intercept))

    def to_user(self, coef: Array) -> Array:
        """From that model's slopes and intercept, with a row for each output."""
        slopes, intercepts = np.hsplit(coef, [self._axes.shape[1]])
        slopes = slopes @ self._axes.T
        return np.hstack([slopes, intercepts - (slopes @ self._centre)[:, None]])

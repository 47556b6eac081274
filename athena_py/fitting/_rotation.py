"""An `l2` fit with more features than rows, turned into one with a feature for each row.

The best slopes lie in the span of the rows. Its axes are orthonormal, so the penalty is the same.
"""

import numpy as np

from athena_py._arrays import Array
from athena_py.fitting._design import Design
from athena_py.fitting._metric import Cholesky, cholesky, row_products
from athena_py.fitting._model import MAX_HESSIAN, MAX_NEWTON, Model
from athena_py.fitting._row_metric import products_of_rows
from athena_py.losses import MSELoss

#: It holds X in full, a few times over.
_MOST_ENTRIES = 1 << 26
#: For each output. With more, their products cost more than L-BFGS often does.
MOST_DENSE_ROWS = 450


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
    """The last resort: by a QR, which squares nothing. `model` has one feature for each axis."""

    def __init__(self, model: Model, centre: Array) -> None:
        design, used = model.design, model.used_rows()
        rows = design.parts[0][used].toarray() if design.sparse else design.take(used)
        rows = rows - centre
        # With the largest features first, the small ones keep their digits.
        order = np.argsort(-np.abs(rows).max(axis=0))
        axes, upper = np.linalg.qr(rows[:, order].T)
        self._axes, self._centre = axes[np.argsort(order)], centre
        self.model = _with_rows(model, upper.T)

    def to_user(self, coef: Array) -> Array:
        """From that model's slopes and intercept, with a row for each output."""
        slopes, intercepts = np.hsplit(coef, [self._axes.shape[1]])
        slopes = slopes @ self._axes.T
        return np.hstack([slopes, intercepts - (slopes @ self._centre)[:, None]])


class QuickRotation:
    """As `Rotation`, from the factor of the rows' products. `design` is centred as they were."""

    def __init__(self, model: Model, design: Design, factor: Cholesky, level: float) -> None:
        self._given, self._factor, self._level = model.replace(design=design), factor, level
        self.model = _with_rows(model, factor.lower)

    def to_user(self, coef: Array) -> Array:
        model, used = self._given, self._given.used_rows()
        slopes, intercepts = np.hsplit(coef, [len(used)])
        pulls = np.array(
            [self._factor.solve(fit) for fit in row_products(slopes, self._factor.lower)]
        )
        user = model.weighted_sums(model.over_shares(pulls.T, used)).gradient
        user = user.reshape(model.outputs, -1)
        if model.design.intercept:
            offsets = np.einsum("kj,j", user[:, :-1], model.design.centre)
            user[:, -1] = intercepts[:, 0] + self._level * pulls.sum(axis=1) - offsets
        return user


@np.errstate(all="ignore")  # Products of rows overflow long before the rows do
def quick_rotation(model: Model) -> QuickRotation | None:
    """None unless it saves time, and loses no standard error and few digits."""
    design, rows = model.design, model.count
    few = rows <= min(MOST_DENSE_ROWS * model.outputs, MAX_NEWTON)
    wide = design.features >= max(3 * rows, model.effective_count, 100)
    # Least squares and kinked losses have solvers of their own for few rows.
    suited = model.loss.smooth and model.loss.convex and type(model.loss) is not MSELoss
    if design.sparse or model.ranks.size > 1 or not (few and wide and suited):
        return None
    if design.intercept:
        design = design.standardised(design.take(model.sample_rows(8)).mean(axis=0), design.factor)
    products = products_of_rows(design, np.ones(design.features), model.used_rows())
    # Centred rows are dependent. This adds a constant column, which the intercept makes idle.
    level = design.intercept * products.trace() / rows**2
    factor = cholesky(products + level, 1e-8, estimate=True) if products.trace() > 1e-100 else None
    return QuickRotation(model, design, factor, level) if factor else None


def _with_rows(model: Model, used_rows: Array) -> Model:
    rows = np.zeros((model.design.rows, len(used_rows)))
    rows[model.used_rows()] = used_rows
    return model.replace(design=Design([rows], np.arange(len(used_rows)), model.design.intercept))

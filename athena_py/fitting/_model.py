"""A design with its targets, weights and loss: checked once, then summed in passes."""

import math
from typing import Any, NamedTuple, NoReturn

import numpy as np

from athena_py._arrays import ABSENT, Array
from athena_py._native import kernels
from athena_py._ranks import Ranks
from athena_py.fitting._design import BLOCK, Design, as_floats, read_design, view
from athena_py.losses import CCELoss, PointwiseLoss
from athena_py.losses._base import flag
from athena_py.losses._domains import Domain, domains_of
from athena_py.losses._registry import as_score_loss

# These follow athena_py__linear_pass.
NO_MATRIX, HESSIAN, OUTER, OUTER_OF_COUNTS, DIAGONAL, TIMES = range(6)
RESIDUAL_SIZES, SLOPE_RATIOS = 1, 2
MAX_CLASSES = 10_000
#: The most parameters for which a dense Hessian is formed; and for Newton's method, which forms
#: many, and may need a QR as well.
MAX_HESSIAN, MAX_NEWTON = 6_000, 2_000

_LABELS = (
    f"a class label: a whole number from 0 to {MAX_CLASSES - 1}",
    lambda y: (y >= 0) & (y < MAX_CLASSES) & (y == np.floor(y)),
)

type Table = tuple[Array, Array, Array]
_NO_TABLE = ABSENT, ABSENT, ABSENT


class Sums(NamedTuple):
    """Weighted means over all ranks' rows, of the loss at the residual over the scale."""

    value: float
    squared_slope: float
    curvature: float
    gradient: Array
    drift: Array  #: Of scale times gradient, with the scale
    matrix: Array


class Model:
    """Everything about the data that a fit or an objective needs."""

    def __init__(
        self, X: Any, y: Any, loss: Any, sample_weight: Any, intercept: bool, ranks: Ranks
    ) -> None:
        self.ranks, self.loss = ranks, _linear_loss(loss)
        self.design, self.names = design, _ = read_design(X, flag("intercept", intercept))
        self.y = as_floats(y, "y")
        self.weights = None if sample_weight is None else as_floats(sample_weight, "sample_weight")
        self._check_shapes()
        self.outputs, self.labelled = 1, self.loss.per_sample and self.y.ndim == 1
        #: Set by a fit, which gives the loss (predictor - (y - shift)) / scale.
        self.residual, self.shift = False, 0.0
        self.first_row = ranks.offset(design.rows)
        if ranks.size > 1:
            self._agree()
        self._check_weights()
        self._check_targets()
        if self.design.width == 0:
            raise ValueError("X has no columns and there is no intercept, so nothing to fit")
        self._views = self._describe()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._views = self._describe()

    def replace(self, **changes: Any) -> Model:
        """The same rows with another `design` or `loss`, say."""
        model = object.__new__(Model)
        vars(model).update(vars(self), **changes)
        return model

    def against(self, y: Array, loss: PointwiseLoss) -> Model:
        """The same design and weights, with a residual loss against another vector."""
        model = self.replace(y=y, loss=loss, outputs=1, labelled=False, residual=True, shift=0.0)
        model._views = model._describe()
        return model

    def thinned(self, spacing: int) -> Model | None:
        """Every so many rows, the same on any number of ranks; None if they have no weight."""
        rows = slice(-self.first_row % spacing, None, spacing)
        weights = None if self.weights is None else self.weights[rows]
        model = self.replace(design=self.design.thinned(rows), y=self.y[rows], weights=weights)
        if weights is not None and not self.ranks.sum(float(weights.max(initial=0))) > 1e-290:
            return None
        model._check_weights()
        model._views = model._describe()
        return model

    def sample_rows(self, count: int) -> Array:
        """Up to `count` of this rank's rows that have weight, evenly spread."""
        rows = self.design.rows
        count = min(count, rows)
        sample = np.arange(count) * rows // (count or 1)
        if self.weights is None or self.weights[sample].all():
            return sample
        used = self.used_rows()
        return used[:: len(used) // count + 1].copy()

    def sums(
        self,
        coef: Array,
        matrix: int = NO_MATRIX,
        scale: float = 1.0,
        blend: float = 0.0,
        drift: bool = False,
        row_output: int = 0,
        per_row: Array = ABSENT,
    ) -> Sums:
        """One pass at these coefficients: a contiguous float64 vector, each output in turn."""
        handle = self.loss._handle or 0
        table = _NO_TABLE if handle else self.tabulate(coef, scale)
        return self._pass(handle, table, coef, matrix, scale, blend, drift, row_output, per_row)

    def weighted_sums(
        self,
        slope: Array,
        curvature: Array = ABSENT,
        matrix: int = NO_MATRIX,
        vector: Array | None = None,
    ) -> Sums:
        """The pass for a loss with this slope and curvature in each row. TIMES takes `vector`."""
        coef = np.zeros(self.outputs * self.design.width) if vector is None else vector
        return self._pass(0, (ABSENT, slope, curvature), coef, matrix, 1.0, 0.0, False, 0, ABSENT)

    def predict(self, coef: Array) -> Array:
        return self.design.predict(coef.reshape(self.outputs, -1) if self.outputs > 1 else coef)

    def root_mean_square(self, coef: Array) -> float:
        """Of the linear predictor, over all ranks' rows."""
        used = self.used_rows()
        squares = np.square(self.predict(coef)[used]).reshape(len(used), self.outputs).sum(axis=1)
        return math.sqrt(self.ranks.sum(float(np.sum(self.shares(used) * squares))))

    def has_weight(self) -> Array | bool:
        """Which rows count, as a mask for NumPy's `where`."""
        return True if self.weights is None else self.weights > 0

    def used_rows(self) -> Array:
        return np.arange(self.design.rows) if self.weights is None else np.flatnonzero(self.weights)

    def shares(self, rows: Array | slice) -> Array | float:
        """These rows' parts of the total weight. Any but zero is large enough to divide by."""
        if self.weights is None:
            return float(self.weight_factor)
        weights = self.weights[rows].astype(np.float64)
        shares: Array = np.maximum(self.weight_factor * weights, 1e-200 * (weights > 0))
        return shares

    def over_shares(self, values: Array, used: Array | slice) -> Array:
        """What `weighted_sums` must be given to sum these values of the used rows as they are."""
        table = np.zeros((self.design.rows, *values.shape[1:]))
        table[used] = (values.T / self.shares(used)).T
        return table

    def entries(self) -> int:
        """How many a pass reads, on all ranks."""
        design = self.design
        own = design.parts[0].nnz + design.rows if design.sparse else design.rows * design.width
        total: int = self.ranks.sum(own)
        return total

    def targets(self) -> Array:
        """y in float64, less its shift. Rows of weight zero hold a value that any loss accepts."""
        y = self.y.astype(np.float64) - self.shift
        if self.weights is not None:
            y[self.weights == 0] = 1
        return np.asarray(y[:, None] == np.arange(self.outputs), float) if self.labelled else y

    def absent_classes(self) -> Array:
        """Those that no row with weight has, on any rank."""
        counts = np.zeros(self.outputs)
        for start in range(0, len(self.y), BLOCK):
            y = self.y[start : start + BLOCK]
            y = y if self.weights is None else y[self.weights[start : start + BLOCK] > 0]
            counts += (
                np.bincount(y.astype(np.intp), None, self.outputs) if self.labelled else y.sum(0)
            )
        return np.flatnonzero(self.ranks.sum(counts) == 0)

    def tabulate(self, coef: Array, scale: float = 1.0) -> Table:
        """Each row's value, slope and curvature, through the loss's `evaluate`."""
        predicted, expected = self.predict(coef), self.targets()
        if not len(predicted):
            return _NO_TABLE
        with np.errstate(all="ignore"):
            if self.weights is not None:
                predicted[self.weights == 0] = 0
            if self.residual:
                predicted, expected = (predicted - expected) / scale, np.zeros_like(expected)
            result = self.loss.evaluate(predicted, expected)
        try:
            value, slope, curvature = (np.asarray(part, np.float64) for part in result)
            if self.outputs > 1 and value.ndim == 1:
                value = value[:, None] / self.outputs
            # A curvature that is infinite at one point, as that of |r|**1.5, is of no use there.
            curvature = np.nan_to_num(curvature, posinf=0, neginf=0)
            value, slope, curvature = (
                np.ascontiguousarray(np.broadcast_to(part, predicted.shape))
                for part in (value, slope, curvature)
            )
        except (TypeError, ValueError) as error:
            raise TypeError(
                f"{type(self.loss).__name__}.evaluate must return value, slope and curvature, each "
                f"real and of shape {predicted.shape}: {error}"
            ) from error
        return value, slope, curvature

    def refuse_not_finite(self) -> None:
        """Raise if X holds a NaN or infinity."""
        with self.ranks.together():
            if found := self.design.first_not_finite(self.weights):
                row, feature, value = found
                column = repr(self.names[feature]) if self.names else feature
                row += self.first_row
                place = f"row {row}, column {column}"
                raise ValueError(f"X[{row}, {feature}] is {value}, but must be finite ({place})")

    def _describe(self) -> Array:
        return np.array([view(self.y), view(self.weights)], np.int64)

    def _pass(
        self,
        handle: int,
        table: Table,
        coef: Array,
        matrix: int,
        scale: float,
        blend: float,
        drift: bool,
        row_output: int,
        per_row: Array,
    ) -> Sums:
        size = len(coef)
        square = NO_MATRIX < matrix < DIAGONAL
        vectors = 3 + size * (1 + drift)
        order = size if square else size // self.outputs
        total_size = vectors + order * (size if square else 2 * (matrix == DIAGONAL))
        totals = None
        for start, piece in self.design.pieces():
            views, by_row = self._views, [per_row, *table]
            if start:
                views = views.copy()
                views[:, 0] += start * views[:, 2] * views[:, 4]
                by_row = [array[start:] for array in by_row]
            part = kernels.linear_sums(
                piece.layout, handle, views, self.outputs, self.labelled, self.residual,
                self.shift, self.weight_factor, coef, scale, blend, matrix, drift, row_output,
                *by_row, total_size,
            )  # fmt: skip
            totals = part if totals is None else totals + part
        totals = self.ranks.sum(np.zeros(total_size) if totals is None else totals)
        value, squared_slope, curvature = totals[:3].tolist()
        return Sums(
            value,
            squared_slope,
            curvature,
            totals[3 : 3 + size],
            totals[3 + size : vectors],
            totals[vectors:].reshape(-1, order),
        )

    def _check_shapes(self) -> None:
        rows, y = self.design.rows, self.y
        if y.shape[:1] != (rows,) or y.ndim > 1 + self.loss.per_sample:
            hint = "; pass y.ravel()" if y.shape == (rows, 1) else ""
            raise ValueError(f"y has shape {y.shape}, but X has {rows} rows, each with one y{hint}")
        if self.weights is not None and self.weights.shape != (rows,):
            raise ValueError(f"sample_weight has shape {self.weights.shape}, but X has {rows} rows")

    def _agree(self) -> None:
        """Check that ranks have the same problem. One with no rows takes its shapes from others."""
        design, ranks = self.design, self.ranks
        own = (design.features, self.y.shape[1:], self.names) if design.rows else None
        shapes = ranks.fold(own, lambda left, right: left or right)
        if shapes and not design.rows:
            self.design = Design([], np.arange(shapes[0]), design.intercept)
            self.y, self.names = np.empty((0, *shapes[1])), shapes[2]
            self.labelled = self.loss.per_sample and self.y.ndim == 1
        if ranks.max(self.weights is not None) and self.weights is None:
            self.weights = np.broadcast_to(1.0, design.rows)
        ranks.agree(
            **{"the number of features": self.design.features, "the shape of y": self.y.shape[1:]},
            **{"the names of features": self.names, "intercept": design.intercept},
            loss=(type(self.loss).__name__, self.loss.parameters),
        )

    def _check_weights(self) -> None:
        weights, total, count = self.weights, float(self.design.rows), self.design.rows
        if weights is not None:
            domain = Domain.NON_NEGATIVE
            self._require("sample_weight", weights, None, domain.finite_words, domain.holds)
            with np.errstate(over="ignore"):
                total, count = float(weights.sum(dtype=np.float64)), int(np.count_nonzero(weights))
        #: The sum of all weights, and how many rows have any.
        self.total_weight, self.count = self.ranks.sum(total), self.ranks.sum(count)
        if not self.ranks.sum(self.design.rows):
            raise ValueError("X is empty: it has no rows")
        if not 1e-300 < self.total_weight < math.inf:
            raise ValueError("sample_weight sums to zero, or beyond the range of float64")
        self.weight_factor = 1 / self.total_weight
        #: Whole-number weights count repeated rows; any others are only relative.
        self.repeats = weights is None or not self.ranks.sum(
            any((weights[i : i + BLOCK] % 1).any() for i in range(0, len(weights), BLOCK))
        )
        self.effective_count: float = self.total_weight if self.repeats else self.count

    def _check_targets(self) -> None:
        domain = domains_of(getattr(self.loss, "_formula", None))[1]
        rule = _LABELS if self.labelled else (domain.finite_words, domain.holds)
        self._require("y", self.y, self.weights, *rule)
        if self.labelled:
            highest = float(self.y.max(initial=0, where=self.has_weight()))
            self.outputs = int(self.ranks.max(highest)) + 1
        elif self.loss.per_sample:
            self.outputs = self.y.shape[1]
        if self.loss.per_sample and self.outputs < 2:
            raise ValueError("y must have at least two classes, as labels from 0 or as columns")

    def _require(
        self, name: str, values: Array, weights: Array | None, wanted: str, accepts: Any
    ) -> None:
        for start in range(0, len(values), BLOCK):
            good = accepts(values[start : start + BLOCK])
            if not good.all():
                if weights is not None:
                    good[weights[start : start + BLOCK] == 0] = True
                for row, *column in np.argwhere(~good)[:1].tolist():
                    self._refuse(name, values, start + row, column, wanted)

    def _refuse(self, name: str, values: Array, row: int, column: Any, wanted: str) -> NoReturn:
        value, row = values[(row, *column)], row + self.first_row
        index = ", ".join(map(str, (row, *column)))
        raise ValueError(f"{name}[{index}] is {value}, but must be {wanted} (row {row})")


def _linear_loss(given: Any) -> PointwiseLoss:
    """The loss, provided that it can take any linear predictor."""
    loss = as_score_loss(given)
    if getattr(loss, "from_logits", True) is False:
        raise ValueError(
            f"loss takes probabilities, but a linear model gives logits: pass "
            f"{type(loss).__name__}(from_logits=True)"
        )
    if loss.per_sample and not isinstance(loss, CCELoss):
        raise TypeError(
            f"loss {loss!r} needs normalised probabilities, which a linear model does not give; "
            "CCELoss(from_logits=True) is the same fit with a softmax"
        )
    return loss

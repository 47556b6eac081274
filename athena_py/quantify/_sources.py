"""What turns X into the items that a representation reads: posteriors, or X itself."""

import numbers
from abc import ABC, abstractmethod
from typing import Any, Literal

import numpy as np
from scipy.sparse import issparse
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, check_array
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import validate_data

from athena_py._arrays import Array, as_real
from athena_py._native import kernels
from athena_py.losses._base import one_of
from athena_py.quantify._bags import rows_of
from athena_py.quantify._checks import whole_number

#: Which posteriors of the training items a method needs.
type Training = Literal["held-out", "any", "none"]
#: What a representation makes sense of: predicted labels, posteriors, or those and features too.
type Reads = Literal["labels", "posteriors", "anything"]
#: How far from 1 a row of posteriors may sum. It allows for a file with few decimals.
SUM_TOLERANCE = 0.05


def count_rows(X: Any) -> int:
    if isinstance(X, np.ma.MaskedArray):
        raise TypeError("X is a masked array, whose mask would be lost; drop or fill those rows")
    shape = getattr(X, "shape", None)
    if shape is None and hasattr(X, "__len__") and not isinstance(X, str | bytes | dict):
        shape = (len(X),)
    if not shape:
        raise TypeError(f"X must hold one row for each item, but is a {type(X).__name__}")
    if shape[0] == 0:
        raise ValueError("X is empty: it has no items")
    return int(shape[0])


def take_rows(X: Any, rows: Array | None) -> Any:
    return X if rows is None else _safe_indexing(X.tocsr() if issparse(X) else X, rows)


def check_posteriors(values: Any, classes: int, name: str, rows: Array | None = None) -> Array:
    """`rows` numbers the rows of `values` in messages."""
    posteriors = rows_of(as_real(values.toarray() if issparse(values) else values, name))
    if posteriors.ndim != 2 or posteriors.shape[1] != classes:
        raise ValueError(
            f"{name} must have one column of posteriors for each of the {classes} classes, "
            f"but its shape is {posteriors.shape}"
        )
    if bad := kernels.find_improper(posteriors, SUM_TOLERANCE, classes, len(posteriors)):
        row = posteriors[bad - 1]
        cause = f"sums to {row.sum():g}" if row.min() >= 0 else f"holds {row.min():g}"
        raise ValueError(
            f"{name} must hold posteriors, which are finite, not negative and sum to 1, but row "
            f"{bad - 1 if rows is None else rows[bad - 1]} {cause.replace('nan', 'NaN')}"
        )
    return posteriors


class Source(ABC):
    def fit(self, X: Any, classes: Array, y: Array) -> tuple[Any, Array]:
        """Return the training items and their classes, numbered from 0 like `y`."""
        self.classes = classes
        return self.items(X), y

    @abstractmethod
    def items(self, X: Any, rows: Array | None = None) -> Any:
        """The items for these rows of X, or for all."""


class Precomputed(Source):
    def items(self, X: Any, rows: Array | None = None) -> Array:
        if hasattr(X, "columns") and set(X.columns) == set(self.classes.tolist()):
            order = [list(X.columns).index(label) for label in self.classes.tolist()]
            X = np.asarray(X)[:, order]
        return check_posteriors(take_rows(X, rows), len(self.classes), "X", rows)


class Features(Source, BaseEstimator):  # type: ignore[misc]
    """An estimator only so that scikit-learn can keep the columns' names and number on it."""

    def items(self, X: Any, rows: Array | None = None) -> Any:
        return validate_data(
            self,
            take_rows(X, rows),
            reset=not hasattr(self, "n_features_in_"),
            accept_sparse="csr",
            dtype=[np.float64, np.float32],
        )


class Unread(Source):
    """For a method that only counts the items, which may then be text or anything else."""

    def items(self, X: Any, rows: Array | None = None) -> Array:
        X = take_rows(X, rows)
        if not (type(X) is np.ndarray and X.dtype.kind == "f" and np.isfinite(X).all()):
            check_array(X, dtype=None, accept_sparse="csr", ensure_2d=False, input_name="X")
        return np.empty((count_rows(X), 0))


class Classifier(Source):
    def __init__(self, estimator: Any, cv: Any, training: Training, hard: bool) -> None:
        self.estimator, self.cv, self.training, self.hard = clone(estimator), cv, training, hard
        if not (hard or hasattr(estimator, "predict_proba")):
            raise TypeError(
                f"this method needs posteriors, but estimator {estimator!r} has no predict_proba; "
                "wrap it in CalibratedClassifierCV"
            )

    def fit(self, X: Any, classes: Array, y: Array) -> tuple[Any, Array]:
        self.classes = classes
        if isinstance(self.estimator, FrozenEstimator):
            known = np.asarray(self.estimator.classes_).tolist()
            if set(known) != set(classes.tolist()):
                raise ValueError(
                    f"estimator was fitted on the classes {known}, but y has {classes.tolist()}"
                )
            return None if self.training == "none" else self.items(X), y
        # Labels keep their type, for the sake of `class_weight`, unless classifiers refuse it.
        if type_of_target(np.repeat(classes, 3)) not in ("binary", "multiclass"):
            self.classes = np.arange(len(classes))
        labels = self.classes[y]
        if self.training != "held-out":
            self.estimator.fit(X, labels)
            return None if self.training == "none" else self.items(X), y
        folds = self._folds(X, classes, y)
        held_out = [
            self._predict(clone(self.estimator).fit(take_rows(X, train), labels[train]), X, test)
            for train, test in folds
        ]
        self.estimator.fit(X, labels)
        return np.concatenate(held_out), np.concatenate([y[test] for _, test in folds])

    def items(self, X: Any, rows: Array | None = None) -> Array:
        return self._predict(self.estimator, X, rows)

    def _folds(self, X: Any, classes: Array, y: Array) -> list[tuple[Array, Array]]:
        cv, counts = 5 if self.cv is None else self.cv, np.bincount(y)
        if isinstance(cv, numbers.Number) and counts.min() < whole_number("cv", cv, least=2):
            raise ValueError(
                f"class {classes.tolist()[counts.argmin()]!r} has only {counts.min()} of the {cv} "
                f"examples that {cv} folds need; lower cv or add examples"
            )
        folds = list(check_cv(cv, y, classifier=True).split(X, y))
        tested = np.concatenate([test for _, test in folds])
        for part, rows in [("test folds", tested), *(("training fold", fold[0]) for fold in folds)]:
            if not (seen := np.bincount(y[rows], minlength=len(classes))).all():
                raise ValueError(
                    f"class {classes.tolist()[seen.argmin()]!r} has too few examples for cv, "
                    f"which left none in the {part}"
                )
        if np.bincount(tested).max() > 1:
            raise ValueError("cv must hold each item out once at most, as StratifiedKFold does")
        return folds

    def _predict(self, fitted: Any, X: Any, rows: Array | None) -> Array:
        X = take_rows(X, rows)
        if self.hard:
            predicted = np.asarray(fitted.predict(X)).reshape(-1, 1) == self.classes
            return check_posteriors(predicted, len(self.classes), "estimator.predict(X)", rows)
        name = "estimator.predict_proba(X)"
        posteriors = check_posteriors(fitted.predict_proba(X), len(self.classes), name, rows)
        order = np.argsort(getattr(fitted, "classes_", self.classes))
        return posteriors if (order[1:] > order[:-1]).all() else rows_of(posteriors[:, order])


def make_source(estimator: Any, cv: Any, training: Training, reads: Reads) -> Source:
    if estimator is None:
        estimator = LogisticRegression(max_iter=10_000)
    if isinstance(estimator, str):
        name = one_of("precomputed", "passthrough")("estimator", estimator)
        if name == "passthrough" and reads != "anything":
            raise ValueError("this method needs a classifier, so estimator cannot be 'passthrough'")
        return Precomputed() if name == "precomputed" else Features()
    if isinstance(estimator, type) or not hasattr(estimator, "predict"):
        raise TypeError(f"estimator must be a classifier or 'precomputed', not {estimator!r}")
    return Classifier(estimator, cv, training, hard=reads == "labels")

"""scikit-learn estimators: thin layers on `fit_linear`."""

import copy
from typing import Any, Self

import numpy as np
lazy from scipy.special import log_expit, softmax

from athena_py._arrays import Array
from athena_py._extras import needs_extra
from athena_py.fitting import fit_linear
from athena_py.losses import BCELoss, CCELoss, HuberLoss, PointwiseLoss
from athena_py.losses._registry import POINTWISE, as_pointwise, as_score_loss
from athena_py.losses._residual import EFFICIENT_HUBER

with needs_extra("sklearn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.metaestimators import available_if
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data

__all__ = ["LossClassifier", "LossRegressor", "RobustRegressor"]

_X_FORMS = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}


def _is_plain(array: Any, rank: int, kinds: str = "df") -> bool:
    """Whether scikit-learn's checks would pass it as it is. They take longer than a small fit."""
    return (
        type(array) is np.ndarray
        and array.ndim == rank
        and array.dtype.char in kinds
        and array.dtype.isnative
        and 0 < array.size < 1 << 20
        and bool(np.isfinite(array).all())
    )


class _LinearModel(BaseEstimator):  # type: ignore[misc]
    coef_: Array
    intercept_: Any

    def __init__(self, loss: Any, fit_intercept: bool, l2: float, l1: float, solver: str) -> None:
        self.loss, self.fit_intercept, self.solver = loss, fit_intercept, solver
        self.l2, self.l1 = l2, l1

    def _fit(self, X: Any, y: Array, loss: PointwiseLoss, **options: Any) -> Any:
        return fit_linear(
            X,
            y,
            loss,
            intercept=self.fit_intercept,
            l2=self.l2,
            l1=self.l1,
            solver=self.solver,
            **options,
        )

    def _validated(self, X: Any, y: Any, **options: Any) -> tuple[Any, Array]:
        plain = _is_plain(X, 2) and _is_plain(y, 1, "dfil?") and len(X) == len(y)
        X, y = validate_data(self, X, y, skip_check_array=plain, **_X_FORMS, **options)
        return X, y

    def _predictor(self, X: Any) -> Array:
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, skip_check_array=_is_plain(X, 2), **_X_FORMS)
        predictor: Array = X @ self.coef_.T + self.intercept_
        return predictor

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class LossRegressor(RegressorMixin, _LinearModel):  # type: ignore[misc]
    """A linear model under any loss; the arguments are those of `fit_linear`.

    Fitting sets `coef_`, `intercept_`, `scale_`, `converged_`, `n_iter_`, and `result_`, which has
    the standard errors and the summary. `predict` returns means.
    """

    def __init__(
        self,
        loss: str | PointwiseLoss = "mse",
        *,
        scale: str | None = None,
        fit_intercept: bool = True,
        l2: float = 0.0,
        l1: float = 0.0,
        solver: str = "auto",
    ) -> None:
        super().__init__(loss, fit_intercept, l2, l1, solver)
        self.scale = scale

    def _loss(self) -> PointwiseLoss:
        return as_pointwise(self.loss)

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = self._validated(X, y, y_numeric=True)
        fit = self.result_ = self._fit(
            X, y, self._loss(), sample_weight=sample_weight, scale=self.scale
        )
        self.coef_, self.intercept_, self.scale_ = fit.coef, fit.intercept, fit.scale
        self.converged_, self.n_iter_ = fit.converged, fit.n_iter
        return self

    def predict(self, X: Any) -> Array:
        predictor = self._predictor(X)
        mean: Array = self.result_.loss.inverse_link(predictor)
        return mean


class RobustRegressor(LossRegressor):
    """Regression that resists outliers in y, whatever its units: by default as R's `rlm`.

    `gamma` is in units of the estimated scale. None keeps the loss's own, except that the name
    "huber" gets 1.345, for 95% efficiency. `loss="tukey", scale="mm"` also resists outliers in X.
    The fitted attributes are those of `LossRegressor`.
    """

    def __init__(
        self,
        loss: str | PointwiseLoss = "huber",
        *,
        gamma: float | None = None,
        scale: str | None = "mad",
        fit_intercept: bool = True,
        l2: float = 0.0,
        l1: float = 0.0,
        solver: str = "auto",
    ) -> None:
        super().__init__(
            loss, scale=scale, fit_intercept=fit_intercept, l2=l2, l1=l1, solver=solver
        )
        self.gamma = gamma

    def _loss(self) -> PointwiseLoss:
        loss = copy.copy(super()._loss())
        if self.gamma is not None:
            return loss.set_params(gamma=self.gamma)
        if isinstance(self.loss, str) and type(loss) is HuberLoss:
            loss.gamma = EFFICIENT_HUBER
        return loss


class LossClassifier(ClassifierMixin, _LinearModel):  # type: ignore[misc]
    """A linear classifier under any loss of scores; by default, unpenalised logistic regression.

    "cce" is multinomial. A binary loss, such as "bce", "hinge" or "focal", sets each class against
    the rest. A loss given by name takes logits. Fitting sets `classes_`, `coef_`, `intercept_`,
    `converged_`, `n_iter_`, and `results_`, which lists each `fit_linear` result.
    """

    def __init__(
        self,
        loss: str | PointwiseLoss = "cce",
        *,
        fit_intercept: bool = True,
        l2: float = 0.0,
        l1: float = 0.0,
        solver: str = "auto",
    ) -> None:
        super().__init__(loss, fit_intercept, l2, l1, solver)

    def _loss(self) -> PointwiseLoss:
        loss = as_score_loss(self.loss)
        if loss.residual or (type(loss) in POINTWISE.values() and not loss.classifies):
            raise TypeError(f"loss must be one for classes, such as 'cce' or 'hinge', not {loss!r}")
        return loss

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, y = self._validated(X, y)
        if y.dtype.kind not in "ib" or not 0 <= y.min() <= y.max() < len(y) // 2:
            check_classification_targets(y)
        self.classes_ = np.unique(y)
        labels = self.classes_.searchsorted(y)
        loss, classes = self._loss(), len(self.classes_)
        if classes < 2:
            raise ValueError(f"y has only one class, {self.classes_[0]}; a classifier needs two")
        if classes == 2:
            targets = [labels]
            loss = BCELoss(loss.from_logits) if type(loss) is CCELoss else loss
        else:
            targets = [labels] if loss.per_sample else [labels == k for k in range(classes)]
        fits = self.results_ = [self._fit(X, t, loss, sample_weight=sample_weight) for t in targets]
        self.coef_ = np.vstack([fit.coef for fit in fits])
        self.intercept_ = np.hstack([fit.intercept for fit in fits])
        self.converged_ = all(fit.converged for fit in fits)
        self.n_iter_ = max(fit.n_iter for fit in fits)
        return self

    def decision_function(self, X: Any) -> Array:
        scores = self._predictor(X)
        return scores[:, 0] if len(self.classes_) == 2 else scores

    def predict(self, X: Any) -> Array:
        scores = self.decision_function(X)
        best = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        labels: Array = self.classes_[best]
        return labels

    @available_if(lambda self: "from_logits" in self._loss().parameters)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        scores = self._predictor(X)
        if len(self.classes_) == 2:
            scores = np.hstack([np.zeros_like(scores), scores])
        elif len(self.results_) > 1:
            scores = log_expit(scores)
        probabilities: Array = softmax(scores, axis=1)
        return probabilities

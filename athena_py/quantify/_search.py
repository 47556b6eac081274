"""A parameter search that is scored on validation bags."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.model_selection import ParameterGrid, train_test_split
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from athena_py._arrays import Array
from athena_py.losses._base import fraction, one_of
from athena_py.quantify._bags import Bags
from athena_py.quantify._base import BaseQuantifier
from athena_py.quantify._checks import read_labels
from athena_py.quantify._metrics import METRICS
from athena_py.quantify._protocols import artificial_prevalence_bags, bag_prevalences
from athena_py.quantify._sources import Classifier, count_rows, take_rows


@dataclass(repr=False, eq=False)
class GridSearchQ(BaseEstimator):  # type: ignore[misc]
    """Picks the parameters with the least mean error on validation bags, and predicts with them.

    Candidates that have the same classifier and folds share its training. A terminal shows a
    progress bar. After `fit` there are `best_params_`, `best_error_`, `best_quantifier_` and
    `results_`, a dict of the lists "params" and "error".

    Args:
        quantifier: The quantifier to tune.
        param_grid: Lists of values by parameter, such as `estimator__C`, or a list of such dicts.
        metric: "ae", "rae", "kld", "nkld", "nmd", or a function of one bag's (true, estimated).
        validation_size: The share of the items that `fit` holds out.
        n_bags: How many bags of artificial prevalence are drawn from them.
        bag_size: The items in each; best close to the size of the bags to come.
        random_state: Seeds the split and the bags.
    """

    quantifier: BaseQuantifier
    param_grid: Any
    _: KW_ONLY
    metric: Any = "ae"
    validation_size: float = 0.4
    n_bags: int = 100
    bag_size: int = 100
    random_state: int | None = 0

    def fit(self, X: Any, y: Any, *, validation: Any = None, bags: Any = None) -> Self:
        """Score every candidate, then fit the best on all of X and y.

        `validation`, a pair (X, y), replaces the held-out share, and `bags` into it the drawn ones.
        """
        if not isinstance(self.quantifier, BaseQuantifier):
            raise TypeError(f"quantifier must be one of athena_py's, not {self.quantifier!r}")
        if not callable(self.metric):
            one_of(*METRICS)("metric", self.metric)
        if bags is not None and validation is None:
            raise ValueError("bags are row numbers into validation, which was not given")
        training, (X_held, y_held) = (
            self._split(X, y) if validation is None else ((X, y), validation)
        )
        if count_rows(X_held) != len(y_held):
            raise ValueError(f"validation has {count_rows(X_held)} rows but {len(y_held)} labels")
        if bags is None:
            bags = artificial_prevalence_bags(
                y_held, self.n_bags, self.bag_size, random_state=self.random_state
            )
        bags = list(Bags.read(bags, len(y_held)))
        true = bag_prevalences(y_held, bags, read_labels(y)[0])

        candidates, errors = list(ParameterGrid(self.param_grid)), []
        trained: dict[Any, Any] = {}
        for params in tqdm(candidates, "parameter search", disable=None, leave=False):
            quantifier = self._candidate(params)
            key = _training_key(quantifier, params)
            if key not in trained:
                trained[key] = quantifier._read_training(*training)
            estimated = quantifier._fit_items(*trained[key]).predict_bags(X_held, bags)
            errors.append(self._error(true, estimated, [len(bag) for bag in bags]))
        best = int(np.argmin(errors))
        self.best_quantifier_ = self._candidate(candidates[best]).fit(X, y)
        self.results_ = {"params": candidates, "error": errors}
        self.best_params_, self.best_error_ = candidates[best], errors[best]
        self.classes_ = self.best_quantifier_.classes_
        return self

    def predict(self, X: Any) -> Array:
        """The best quantifier's `predict`."""
        return self._best().predict(X)

    def predict_bags(self, X: Any, bags: Any, comm: Any = None) -> Array:
        """The best quantifier's `predict_bags`."""
        return self._best().predict_bags(X, bags, comm)

    def predict_interval(self, X: Any, level: float = 0.95, **options: Any) -> tuple[Array, Array]:
        """The best quantifier's `predict_interval`."""
        return self._best().predict_interval(X, level, **options)

    def _best(self) -> BaseQuantifier:
        check_is_fitted(self)
        return self.best_quantifier_

    def _candidate(self, params: dict[str, Any]) -> BaseQuantifier:
        candidate: BaseQuantifier = clone(self.quantifier).set_params(**clone(params, safe=False))
        return candidate

    def _split(self, X: Any, y: Any) -> list[tuple[Any, Array]]:
        classes, labels = read_labels(y)
        if count_rows(X) != len(labels):
            raise ValueError(f"X has {count_rows(X)} rows but y has {len(labels)} labels")
        if (counts := np.bincount(labels)).min() < 2:
            rarest = classes.tolist()[counts.argmin()]
            raise ValueError(f"class {rarest!r} has one example, too few to hold some out")
        parts = train_test_split(
            np.arange(len(labels)),
            test_size=fraction("validation_size", self.validation_size),
            stratify=labels,
            random_state=self.random_state,
        )
        return [(take_rows(X, rows), classes[labels[rows]]) for rows in parts]

    def _error(self, true: Array, estimated: Array, sizes: Any) -> float:
        if callable(self.metric):
            errors = list(map(self.metric, true, estimated, strict=True))
        else:
            errors = METRICS[self.metric](true, estimated, sizes)
        if np.isnan(error := float(np.mean(errors))):
            raise ValueError("metric returned NaN")
        return error


def _training_key(quantifier: BaseQuantifier, params: dict[str, Any]) -> Any:
    """Equal for candidates whose training items are sure to be the same."""
    source = quantifier._new_source()
    wanted = (source.training, source.hard) if isinstance(source, Classifier) else None
    own = [name for name in params if name.partition("__")[0] in ("estimator", "cv")]
    # repr would abbreviate; the grid keeps these objects alive, so their identities are stable.
    return wanted, tuple((name, id(params[name])) for name in sorted(own))

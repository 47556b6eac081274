import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

import athena_py as ap
from athena_py.estimators import LossClassifier, LossRegressor, RobustRegressor
from athena_py.plot import plot_fit, plot_losses

X = np.arange(10.0)[:, None]
Y = np.array([1.2, 2.9, 5.3, 6.8, 9.1, 30, 13.2, 14.7, 17.4, 18.8])


# The checks' data is often separable or rank deficient, which rightly gives a warning.
@pytest.mark.filterwarnings("ignore::athena_py.ConvergenceWarning", "ignore::athena_py.RankWarning")
@parametrize_with_checks(
    [
        RobustRegressor(),
        LossRegressor(),
        LossRegressor(ap.HuberLoss(), l2=0.01),
        LossClassifier(),
        LossClassifier("bce", l2=0.01),
    ]
)
def test_scikit_learn_rules(estimator, check):
    check(estimator)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_the_default_robust_fit_has_no_units(unit):
    model = RobustRegressor().fit(X, Y * unit)
    assert_allclose(
        [model.intercept_, *model.coef_], np.array([1.13669078831, 1.99139089903]) * unit
    )


def test_gamma_leaves_the_callers_loss_alone():
    loss = ap.HuberLoss(3)
    model = RobustRegressor(loss, gamma=1, scale=None).fit(X, Y)
    assert_allclose(model.coef_, 7381 / 3700)
    assert loss.gamma == 3


def test_a_regressor_predicts_means():
    truth = PoissonRegressor(alpha=0.1, solver="newton-cholesky", tol=1e-12).fit(X, Y).predict(X)
    assert_allclose(LossRegressor("poisson", l2=0.1).fit(X, Y).predict(X), truth)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("loss", ["cce", "bce"])
def test_the_classifier_is_logistic_regression(classes, loss):
    X, y = make_classification(200, 5, n_informative=3, n_classes=classes, random_state=0)
    y = np.array(["c", "b", "a"])[y]
    peer = LogisticRegression(C=0.5, solver="newton-cg", tol=1e-12)
    peer = (peer if loss == "cce" else OneVsRestClassifier(peer)).fit(X, y)
    ours = LossClassifier(loss, l2=0.01).fit(X, y)
    assert_allclose(ours.predict_proba(X), peer.predict_proba(X), atol=1e-7)
    assert_array_equal(ours.predict(X), peer.predict(X))


@pytest.mark.parametrize("y", [Y > 10, (Y > 10) * 7 - 2, (Y > 10) * 1.0, np.int32(Y > 10)])
@pytest.mark.parametrize("model", [LossRegressor(), LossClassifier(l2=0.1)], ids=repr)
def test_plain_arrays_fit_as_lists_do_and_drop_old_names(model, y):
    from_lists = model.fit(pd.DataFrame({"hour": X[:, 0]}), y.tolist()).coef_
    assert_array_equal(model.fit(X, y).coef_, from_lists)
    assert not hasattr(model, "feature_names_in_")
    assert_array_equal(model.predict(X), model.predict(X.tolist()))
    with pytest.raises(ValueError, match="has 2 features"):
        model.predict(np.c_[X, X])


def test_the_classifier_needs_a_loss_for_classes():
    assert not hasattr(LossClassifier("hinge"), "predict_proba")
    with pytest.raises(TypeError, match="one for classes"):
        LossClassifier("huber").fit(X, Y > 10)


def test_a_search_over_a_parameter_of_the_loss():
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    search = GridSearchCV(LossRegressor(ap.QuantileLoss()), {"loss__quantile": [0.1, 0.5, 0.9]})
    assert search.fit(x[:, None], x + noise).best_estimator_.loss.quantile == 0.5


def test_plots():
    fit = ap.fit_linear(X, Y, ap.HuberLoss())
    ax = plot_fit(fit, X, Y)
    assert [text.get_text() for text in ax.texts] == ["5"]
    assert_allclose(ax.lines[0].get_ydata(), fit.predict(X))
    with pytest.raises(ValueError, match="the X and y that made it"):
        plot_fit(fit, X[1:], Y[1:])
    fit.feature_names = ["from $ to $^"]
    plot_fit(fit, X, Y).figure.canvas.draw()
    slopes = plot_losses(["huber", "mse"], [-2, 0.5]).axes[1].lines
    assert_allclose([line.get_ydata() for line in slopes], [[-1, 0.5], [-4, 1]])
    pyplot.close("all")

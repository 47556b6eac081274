"""LinearObjective and fit_linear against NumPy, scikit-learn, skglm, statsmodels and SciPy.

Peers keep their default tolerances. Our objective must be at least as low as theirs.
"""

import tracemalloc
import warnings
from functools import cache, partial

import numpy as np
import scipy.optimize
import scipy.sparse
import statsmodels.api as sm
from harness import burst, race, report, wanted
from sklearn import linear_model, svm
from sklearn.feature_extraction.text import TfidfTransformer

from athena_py import HuberLoss, LinearObjective, RankWarning, fit_linear, get_loss

TALL = (200_000, 50)
CLASSES = 10


def documents(rng, rows, features, kind):
    """Counts of 30,000 words, which follow Zipf's law, in texts of very uneven length."""
    texts = np.repeat(np.arange(rows), 2 + rng.lognormal(4.5, 0.6, rows).astype(int))
    odds = 1 / np.arange(3, 30_003)
    words = rng.choice(len(odds), len(texts), p=odds / odds.sum()) * (features // len(odds))
    X = scipy.sparse.csr_matrix((np.ones(len(texts)), (texts, words)), (rows, features))
    return X if kind == "word counts" else TfidfTransformer().fit_transform(X)


@cache
def design(rows, features, density=None, factors=None):
    """Correlated features, or sparse ones that are as unevenly common as words."""
    rng = np.random.default_rng(0)
    if factors:
        X = rng.standard_normal((rows, factors)) @ rng.standard_normal((factors, features))
        X += 0.1 * rng.standard_normal(X.shape)
    elif isinstance(density, str):
        X = documents(rng, rows, features, density)
    elif density is None:
        X = rng.standard_normal((rows, features)) + rng.standard_normal((rows, 1))
    else:
        entries = int(rows * features * density)
        at = rng.integers(0, rows, entries), (features * rng.random(entries) ** 3).astype(int)
        X = scipy.sparse.csr_matrix((rng.random(entries), at), (rows, features))
    signal = X @ (rng.standard_normal(features) * (np.arange(features) < max(50, features // 50)))
    return X, (signal - signal.mean()) / signal.std()


def data(loss, *shape):
    X, signal = design(*shape)
    rng = np.random.default_rng(1)
    if loss in ("bce", "hinge"):
        return X, (2 * signal + rng.logistic(size=len(signal)) > 0) * 1.0
    if loss == "cce":
        scores = X @ rng.standard_normal((X.shape[1], CLASSES))
        scores = (scores - scores.mean(axis=0)) / scores.std(axis=0)
        return X, (2 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    if loss == "poisson":
        return X, rng.poisson(np.exp(signal / 2)) * 1.0
    return X, signal + rng.standard_t(3, len(signal))


def label(name, shape):
    kind = {2: "", 3: "sparse ", 4: "nearly collinear "}[len(shape)]
    kind = f"{shape[2]} " if isinstance(shape[-1], str) else kind
    return f"{name}, {kind}{shape[0]:,} x {shape[1]:,}"


def parameters(slopes, intercept):
    """With a column for each class, if there are several."""
    return np.vstack([np.atleast_2d(slopes).T, intercept]).squeeze()


def estimator(make, **settings):
    def fit(X, y):
        fitted = make(**settings).fit(X, y)
        return parameters(fitted.coef_, fitted.intercept_)

    return fit


def huber_peers(rows):
    from skglm import GeneralizedLinearEstimator
    from skglm.datafits import Huber
    from skglm.penalties import L1

    def least_squares(X, y):
        Z = np.c_[X, np.ones(rows)]
        start = np.zeros(Z.shape[1])
        return scipy.optimize.least_squares(
            lambda w: Z @ w - y, start, lambda w: Z.copy(), loss="huber"
        ).x

    skglm = estimator(GeneralizedLinearEstimator, datafit=Huber(1.0), penalty=L1(0.0))
    skglm(*data("huber", 100, 3))  # Compiles it
    return {
        "scikit-learn HuberRegressor": estimator(linear_model.HuberRegressor, alpha=0),
        "skglm": skglm,
        "SciPy least_squares": least_squares,
    }


def solvers(make, names, **settings):
    return {f"scikit-learn {name}": estimator(make, solver=name, **settings) for name in names}


def logistic(rows, l2, *names):
    return solvers(linear_model.LogisticRegression, names, C=1 / (rows * l2) if l2 else np.inf)


def ridges(shape, l2):
    """Against the fastest solver, and on dense X also against the default one, which is exact."""
    make = partial(solvers, linear_model.Ridge, alpha=shape[0] * l2 / 2)
    yield "Ridge", "mse", shape, make(["auto", "lsqr"]), 1, {"l2": l2}
    if len(shape) != 3:
        yield "Ridge, exact peer", "mse", shape, make(["cholesky"]), 1, {"l2": l2}


def penalised(shape, l2, l1):
    logistics = logistic(shape[0], l2, "lbfgs", "newton-cg", *["liblinear"] * (len(shape) == 3))
    lasso = {"scikit-learn": estimator(linear_model.Lasso, alpha=l1 / 2)}
    yield "Logistic, l2", "bce", shape, logistics, 1, {"l2": l2}
    yield from ridges(shape, l2)
    yield "Lasso", "mse", shape, lasso, 1, {"l1": l1}


def rlm(X, y):
    return sm.RLM(y, np.c_[X, np.ones(len(y))], sm.robust.norms.HuberT()).fit().params


def quantreg(X, y):
    return sm.QuantReg(y, np.c_[X, np.ones(len(y))]).fit().params


def fit_row(case, loss, shape, peers, target, **options):
    X, y = data(loss, *shape)
    loss = HuberLoss(1.345) if options.get("scale") else loss

    def check(fit, theirs):
        def objective(params):
            slopes, s = params[:-1], fit.scale
            penalty = (
                options.get("l2", 0) * (slopes**2).sum() / 2
                + options.get("l1", 0) * abs(slopes).sum()
            )
            return s * s * fit.loss((X @ slopes + params[-1]) / s, y if s == 1 else y / s) + penalty

        assert fit.converged
        # With no penalty and few rows the least is zero, and both objectives are rounding error.
        rounding = 1e-25 if not options and X.shape[0] < X.shape[1] else 0
        ours = objective(parameters(fit.coef, fit.intercept))
        assert ours <= objective(theirs) * (1 + 1e-12) + rounding

    calls = {name: partial(peer, X, y) for name, peer in peers.items()}
    ours = partial(fit_linear, X, y, loss, **options)
    return race(case, ours, calls, check, target=target, rounds=3)


def objective_row(case, layout):
    X, y = data("huber", *TALL)
    X, params = layout(X), np.full(TALL[1] + 1, 0.01)
    y, slopes = y.astype(X.dtype), params[:-1].astype(X.dtype)

    def two_products():
        residual = X @ slopes + float(params[-1]) - y
        slope = np.clip(residual, -1, 1)
        value = slope @ residual - slope @ slope / 2
        return value / len(y), np.append(slope @ X, slope.sum()) / len(y)

    def check(ours, theirs):
        np.testing.assert_allclose(np.append(*ours), np.append(*theirs), atol=1e-4)

    ours = partial(LinearObjective(X, y, get_loss("huber")).value_and_gradient, params)
    return race(case, ours, {"NumPy, two products": two_products}, check, target=3)


def hessp_row(case, shape):
    """Both sides already know the curvatures, as they would within one Newton step."""
    X, y = data("huber", *shape)
    params, vector = np.full(shape[1] + 1, 0.01), np.linspace(-1, 1, shape[1] + 1)
    curvature = (abs(X @ params[:-1] + params[-1] - y) <= 1) / len(y)

    def two_products():
        slope = curvature * (X @ vector[:-1] + vector[-1])
        return np.append(slope @ X, slope.sum())

    ours = partial(LinearObjective(X, y, "huber").hessp, params, vector)
    return race(case, ours, {"NumPy, two products": two_products}, np.testing.assert_allclose)


def growth():
    seconds = []
    for rows in (TALL[0] // 2, 5 * TALL[0]):
        fit = partial(fit_linear, *data("huber", rows, TALL[1]), "huber", scale="mad")
        seconds.append(min(burst(fit, 1) for _ in range(3)))
    tracemalloc.start()
    fit()
    per_row = tracemalloc.get_traced_memory()[1] / rows
    tracemalloc.stop()
    return (
        f'From {rows // 10:,} to {rows:,} rows, a Huber fit with `"mad"` takes '
        f"{seconds[1] / seconds[0]:.1f} times as long. Arrays peak at {per_row:.1f} bytes a row."
    )


def rows():
    layouts = {"": np.asarray, ", Fortran order": np.asfortranarray, ", float32": np.float32}
    for name, layout in layouts.items():
        if wanted(case := label("LinearObjective", TALL) + name):
            yield objective_row(case, layout)
    for shape in (442, 10), TALL:
        if wanted(case := label("LinearObjective, hessp", shape)):
            yield hessp_row(case, shape)

    small, wide, sparse = (1_000, 10), (2_000, 5_000), (100_000, 20_000, 0.002)
    newton = ("lbfgs", "newton-cholesky")
    poisson = linear_model.PoissonRegressor
    cases = [
        ("Huber", "huber", TALL, huber_peers(TALL[0]), 20, {}),
        ("Huber", "huber", small, huber_peers(small[0]), 4, {}),
        ('Huber with "mad"', "huber", TALL, {"statsmodels RLM": rlm}, 50, {"scale": "mad"}),
        ("Logistic", "bce", TALL, logistic(TALL[0], 0, *newton, "newton-cg"), 3, {}),
        ("Poisson", "poisson", TALL, solvers(poisson, newton, alpha=0), 3, {}),
        ("Median", "mae", (100_000, 10), {"statsmodels QuantReg": quantreg}, 5, {}),
    ]
    for shape, l2, l1 in ((wide, 1e-2, 0.1), (sparse, 1e-5, 1e-3)):
        cases += penalised(shape, l2, l1)
    sparser = {"l1_ratio": 1, "C": 1 / (sparse[0] * 1e-4), "random_state": 0}
    liblinear = solvers(linear_model.LogisticRegression, ["liblinear"], **sparser)
    cases += [
        ("Logistic, l1", "bce", sparse, liblinear, 1, {"l1": 1e-4}),
        ("Logistic, l2", "bce", (120, 900), logistic(120, 0.01, "lbfgs"), 1, {"l2": 0.01}),
        *ridges((5_000, 400), 4e-4),
    ]
    for shape in (1_500, 1_500, None, 40), (300, 4_000, None, 40):
        cases += penalised(shape, 1e-3, 1e-2)
    for shape in (442, 10), (100, 300), (20_640, 8):
        cases += penalised(shape, 2 / shape[0], 0.04)
    for shape in (2_000, 5_000, 0.01), (500, 20_000, 0.002), (100_000, 300, 0.03):
        cases += penalised(shape, 2 / shape[0], 4e-3)
    texts = (3_000, 30_000, "word counts"), (3_000, 30_000, "tf-idf"), (3_000, 2**20, "hashed")
    for shape, l1 in zip(texts, (4e-3, 4e-4, 4e-4), strict=True):
        cases += penalised(shape, 1 / shape[0], l1)
    weak = {"l1_ratio": 1, "C": 100, "random_state": 0}
    liblinear = solvers(linear_model.LogisticRegression, ["liblinear"], **weak)
    cases.append(
        ("Logistic, faint l1", "bce", (3_000, 3_000, 0.003), liblinear, 1, {"l1": 1 / 3e5})
    )
    for shape in (10_000, 784), (300, 4_000), *texts[:2]:
        peers, l2 = logistic(shape[0], 1 / shape[0], "lbfgs", "newton-cg"), 1 / shape[0]
        cases.append((f"{CLASSES} classes, l2", "cce", shape, peers, 1, {"l2": l2}))
    for shape in (100, 300), (500, 20_000, 0.002):
        peers = {"scikit-learn": estimator(linear_model.LinearRegression)}
        cases.append(("Least squares", "mse", shape, peers, 1, {}))
    margins = [((150, 4), 1e-2), ((5_000, 30), 2e-3), ((1_000, 2_000), 1e-2), (sparse, 1e-4)]
    margins += [(shape, 1 / shape[0]) for shape in texts]
    for shape, l2 in margins:
        machine = estimator(svm.LinearSVC, loss="hinge", C=1 / (shape[0] * l2), random_state=0)
        cases.append(("Hinge, l2", "hinge", shape, {"LinearSVC": machine}, 1, {"l2": l2}))
    for name, loss, shape, peers, target, options in cases:
        if wanted(case := label(name, shape)):
            yield fit_row(case, loss, shape, peers, target, **options)
    if wanted("growth"):
        yield growth()


if __name__ == "__main__":
    warnings.filterwarnings("ignore", module="sklearn|statsmodels|skglm|numba")
    warnings.simplefilter("ignore", RankWarning)
    report(rows())

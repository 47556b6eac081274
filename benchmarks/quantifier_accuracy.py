"""The quantifiers' errors beside their peers', their regularisation, and their intervals' coverage.

The peers take several minutes. Set ATHENA_PY_PEER_CACHE to a folder to keep their estimates.
"""

import os
from functools import cache, partial

import numpy as np
from harness import options, record, wanted
from joblib import Memory
from quantifier_cases import Data, fit_peer, libraries, load, ours
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from athena_py.quantify import METHODS, ae, artificial_prevalence_bags, bag_prevalences, rae

#: The number of bags and their size.
BAGS = {
    "breast cancer": (100, 100),
    "digits": (50, 250),
    "28 classes": (30, 1000),
    "ill-conditioned": (30, 1000),
}
#: Where mlquantify solves another problem than ours, or on a grid, or with other random points.
OTHER_DEFINITION = ("MMD_RKHS", "HDy", "KDEyHD")
VARIANTS = [
    ("EDy", {"metric": "manhattan"}),
    ("EMQ", {"prior_count": 1}),
    ("GPACC", {"ridge": 1e-4}),
]


def header(*names):
    return [f"| {' | '.join(names)} |", "|---" * len(names) + "|"]


def bags_of(name):
    return artificial_prevalence_bags(load(name).labels[1], *BAGS[name])


@Memory(os.environ.get("ATHENA_PY_PEER_CACHE"), verbose=0).cache
def peer_estimates(library, method, X, y, pool, bags):
    predict = fit_peer(library, method, X, y)
    return np.array([predict(pool[bag]) for bag in bags])


def accuracy():
    """Our mean absolute error, and its ratio to the better peer's; bold is over 5% worse."""
    names = [name for name in BAGS if wanted(f"accuracy {name}")]
    yield from header("Method", *names, "Largest difference from mlquantify")
    for method, extra in [*((method, {}) for method in METHODS), *VARIANTS]:
        cells, differences = [], []
        for name in names:
            data, bags = load(name), bags_of(name)
            (X, pool), (y, y_pool) = data.inputs(method), data.labels
            true, found = (
                bag_prevalences(y_pool, bags),
                ours(method, **extra).fit(X, y).predict_bags(pool, bags),
            )
            peers = [
                peer_estimates(library, method, X, y, pool, bags)
                for library in libraries(method, true.shape[1])
            ]
            error = ae(true, found).mean()
            ratio = error / min(ae(true, peer).mean() for peer in peers)
            bold = "**" if ratio > 1.05 else ""
            cells.append(f"{error:.4f} ({bold}{ratio:.2f}{bold})")
            if name != "ill-conditioned" and method not in OTHER_DEFINITION and not extra:
                differences.append(np.abs(found - peers[0]).max())
        difference = f"{max(differences):.0e}" if differences else "differs"
        label = method + "".join(f", `{key}={value!r}`" for key, value in extra.items())
        yield f"| {label} | {' | '.join(cells)} | {difference} |"


def regularisation():
    """Each error over that of the exact optimum, on sets drawn with seeds used nowhere else."""
    settings = [("EMQ", "prior_count", 1), ("KDEyML", "prior_count", 1), ("GPACC", "ridge", 1e-4)]
    yield from header("Set", "Bags", *(f"{m}, `{key}={value}`" for m, key, value in settings))
    for name, (_, size) in BAGS.items():
        data = load(name, seed=1)
        (X, pool), (y, y_pool) = data.posteriors, data.labels
        for kind, concentration in (("uniform", 1), ("few classes", 0.1)):
            shares = np.random.default_rng(1).dirichlet(np.full(X.shape[1], concentration), 100)
            bags = artificial_prevalence_bags(y_pool, 1, size, prevalences=shares)
            true, cells = bag_prevalences(y_pool, bags), []
            for method, key, value in settings:
                exact, eased = (
                    ours(method, **extra).fit(X, y).predict_bags(pool, bags)
                    for extra in ({}, {key: value})
                )
                ratios = [
                    ae(true, eased).mean() / ae(true, exact).mean(),
                    rae(true, eased, size).mean() / rae(true, exact, size).mean(),
                ]
                cells.append(f"AE {ratios[0]:.2f}, RAE {ratios[1]:.2f}")
            yield f"| {name} | {kind} | {' | '.join(cells)} |"


@cache
def gaussian_trial(classes, training, size, seed):
    """A fresh training set, classifier and bag, and the shares that the bag was drawn with."""
    rng = np.random.default_rng(seed)
    shares, y = rng.dirichlet(np.ones(classes)), rng.choice(classes, training)
    y_bag = rng.choice(classes, size, p=shares)
    X, bag = (2 * np.eye(classes)[k] + rng.normal(size=(len(k), classes)) for k in (y, y_bag))
    held_out = cross_val_predict(LogisticRegression(), X, y, method="predict_proba")
    posteriors = held_out, LogisticRegression().fit(X, y).predict_proba(bag)
    return Data((X, bag), posteriors, (y, y_bag)), shares


def digits_trial(seed):
    """One of five splits, and a bag of 100 in which no image is repeated."""
    data, rng = load("digits", seed=seed % 5), np.random.default_rng(seed)
    shares = rng.dirichlet(np.ones(10))
    drawn = rng.multinomial(100, shares) / 100
    (bag,) = artificial_prevalence_bags(data.labels[1], 1, prevalences=drawn, random_state=seed)
    pairs = (data.features, data.posteriors, data.labels)
    return Data(*((training, test[bag]) for training, test in pairs)), shares


#: How to make a trial from a seed, and how many to make.
TRIALS = {
    "2 classes, 200 to train, bag of 1,000": (partial(gaussian_trial, 2, 200, 1000), 200),
    "5 classes, 1,000 to train, bag of 200": (partial(gaussian_trial, 5, 1000, 200), 200),
    "digits, 898 to train, bag of 100": (digits_trial, 40),
}


def coverage():
    """How often a 95% interval holds the population's share, and its mean width."""
    yield from header("Method", *TRIALS)
    for method in (name for name in METHODS if name != "GKDEyML" and wanted(f"coverage {name}")):
        cells = []
        for trial, trials in TRIALS.values():
            hits, widths = [], []
            for seed in range(trials):
                data, shares = trial(seed)
                (X, bag), y = data.inputs(method), data.labels[0]
                quantifier = ours(
                    method, **{"montecarlo_trials": 500} if method == "KDEyHD" else {}
                )
                if method == "EMQ":  # It holds nothing out, so it must train its own classifier
                    (X, bag), quantifier = data.features, METHODS[method]()
                lower, upper = quantifier.fit(X, y).predict_interval(
                    bag, n_resamples=200, random_state=seed
                )
                hits.append((lower <= shares) & (shares <= upper))
                widths.append(upper - lower)
            cells.append(f"{np.mean(hits):.0%}, width {np.mean(widths):.3f}")
        yield f"| {method} | {' | '.join(cells)} |"


if __name__ == "__main__":
    for table in (accuracy, regularisation, coverage):
        if not options().words or table.__name__ in options().words:
            lines = []
            for line in table():
                print(line, flush=True)
                lines.append(line)
            record(f"quantifier_{table.__name__}", "\n".join(lines))

"""Compare every quantifier on scikit-learn's digits, under shifted class proportions.

Pass a file name to save a plot of the best method's estimates too.
"""

import sys

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from athena_py import quantify

BAG_SIZE = 250

X, y = load_digits(return_X_y=True)
X, X_test, y, y_test = train_test_split(X / 16, y, test_size=0.5, stratify=y, random_state=0)
bags = quantify.artificial_prevalence_bags(y_test, n_bags=100, bag_size=BAG_SIZE)
true = quantify.bag_prevalences(y_test, bags)

estimates = {
    name: method().fit(X, y).predict_bags(X_test, bags) for name, method in quantify.METHODS.items()
}
ranking = sorted(estimates, key=lambda name: quantify.ae(true, estimates[name]).mean())

print(f"{'Method':<10}{'AE':>8}{'RAE':>8}{'KLD':>8}")
for name in ranking:
    errors = (
        quantify.ae(true, estimates[name]),
        quantify.rae(true, estimates[name], BAG_SIZE),
        quantify.kld(true, estimates[name], BAG_SIZE),
    )
    print(f"{name:<10}", *(f"{error.mean():8.4f}" for error in errors), sep="")

if len(sys.argv) > 1:
    quantify.plot_diagonal(true, estimates[ranking[0]]).figure.savefig(sys.argv[1])

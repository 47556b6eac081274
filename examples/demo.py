"""A robust fit of the stack loss data through SciPy, then a large loss timed against NumPy."""

import timeit

import numpy as np
from scipy.optimize import minimize

from athena_py import HuberLoss, LinearObjective, show_config

# Brownlee (1965), public domain: 21 days of a plant that oxidises ammonia.
FEATURES = {
    "air flow": "80 80 75 62 62 62 62 62 58 58 58 58 58 58 50 50 50 50 50 56 70",
    "water temperature": "27 27 25 24 22 23 24 24 23 18 18 17 18 19 18 18 19 19 20 20 20",
    "acid concentration": "89 88 90 87 87 87 93 93 87 80 89 88 82 93 89 86 72 79 80 82 91",
}
STACK_LOSS = "42 37 37 28 18 18 19 20 15 14 14 13 11 12 8 7 8 8 9 15 15"


def fit_stack_loss():
    X = np.array([column.split() for column in FEATURES.values()], float).T
    y = np.array(STACK_LOSS.split(), float)
    loss = HuberLoss(gamma=2.0)
    objective = LinearObjective(X, y, loss)
    least_squares = np.linalg.lstsq(np.column_stack([X, np.ones(len(y))]), y)[0]
    robust = minimize(
        objective.value_and_gradient,
        least_squares,
        jac=True,
        hess=objective.hess,
        method="trust-exact",
        options={"gtol": 1e-8},
    )
    print(f"Stack loss (Brownlee, 1965), fitted with {loss}")
    print(f"{'':20}{'Huber':>10}{'least squares':>15}")
    for name, ours, plain in zip([*FEATURES, "intercept"], robust.x, least_squares, strict=True):
        print(f"{name:20}{ours:10.4f}{plain:15.4f}")


def numpy_huber(predicted, expected):
    residual = predicted - expected
    slope = np.clip(residual, -1, 1)
    value = (slope @ residual - 0.5 * (slope @ slope)) / residual.size
    slope /= residual.size
    return value, slope


def time_large_loss():
    arrays = np.random.default_rng(0).normal(size=(2, 1_000_000))
    print("Huber loss and gradient of a million float64 elements")
    seconds = []
    for name, call in {"athena_py": HuberLoss().value_and_gradient, "NumPy": numpy_huber}.items():
        seconds.append(min(timeit.repeat(lambda call=call: call(*arrays), number=1, repeat=100)))
        print(f"{name:20}{seconds[-1] * 1e3:7.2f} ms   loss {call(*arrays)[0]:.12f}")
    print(f"{'speed-up':20}{seconds[1] / seconds[0]:7.1f}x")


if __name__ == "__main__":
    fit_stack_loss()
    print()
    time_large_loss()
    print()
    show_config()

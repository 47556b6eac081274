"""Calibration of posteriors by scaling and shifting their logarithms (Alexandari et al., 2020)."""

import warnings
from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from athena_py._arrays import Array
from athena_py._warnings import ConvergenceWarning
from athena_py.losses import CCELoss

#: Whether each class has a scale of its own, and whether it has a bias.
FAMILIES = {"ts": (False, False), "bcts": (False, True), "nbvs": (True, False), "vs": (True, True)}
#: Posteriors of zero, as from a forest's votes, would leave a mistake infinitely costly.
LEAST_POSTERIOR = 1e-6


def _logits(posteriors: Array) -> Array:
    logs = np.log(np.maximum(posteriors, LEAST_POSTERIOR))
    return np.asarray(logs - logs.mean(axis=1, keepdims=True))


class Calibration:
    """Maximises the likelihood of the labels, under a standard normal prior on each change.

    The prior keeps the answer finite when the classifier makes no mistake.
    """

    def __init__(self, family: str, classes: int) -> None:
        own_scales, biases = FAMILIES[family]
        scales = np.eye(classes) if own_scales else np.ones((classes, 1))
        #: From the free parameters to the changes in each class's scale, then in each one's bias.
        self.spread = np.zeros((2 * classes, scales.shape[1] + classes * biases))
        self.spread[:classes, : scales.shape[1]] = scales
        self.spread[classes:, scales.shape[1] :] = np.eye(classes, classes * biases)
        self.parameters = np.zeros(self.spread.shape[1])

    def fit(self, posteriors: Array, y: Array) -> Self:
        logits, loss = _logits(posteriors), CCELoss(from_logits=True, reduction="sum")

        def objective(parameters: Array) -> tuple[float, Array]:
            value, slopes = loss.value_and_gradient(logits + self._change(logits, parameters), y)
            gradient = np.concatenate((np.einsum("ik,ik->k", slopes, logits), slopes.sum(axis=0)))
            return value + parameters @ parameters / 2, gradient @ self.spread + parameters

        def hessian(parameters: Array) -> Array:
            return self._hessian(logits, self._posteriors(logits, parameters))

        result = minimize(objective, self.parameters, jac=True, hess=hessian, method="trust-exact")
        # The Newton decrement is the squared distance to the optimum, in standard errors.
        if not result.jac @ np.linalg.solve(result.hess, result.jac) < 1e-4:
            message = f"the calibration stopped short of its optimum: {result.message}"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        self.parameters = result.x
        return self

    def apply(self, posteriors: Array) -> Array:
        return self._posteriors(_logits(posteriors), self.parameters)

    def influence(self, posteriors: Array, y: Array) -> Array:
        """One row for each item; their mean over a resample is Newton's step to its optimum."""
        logits = _logits(posteriors)
        fitted = self._posteriors(logits, self.parameters)
        residuals = np.eye(logits.shape[1])[y] - fitted
        scores = np.hstack((residuals * logits, residuals)) @ self.spread
        return np.asarray(scores @ np.linalg.inv(self._hessian(logits, fitted) / len(y)))

    def factors(self, posteriors: Array, steps: Array) -> Array:
        """What each of a stack of steps in the parameters multiplies the posteriors by."""
        change = self._change(_logits(posteriors), steps[:, None])
        return np.asarray(np.exp(np.clip(change, -300, 300, out=change), out=change))

    def _change(self, logits: Array, parameters: Array) -> Array:
        scales, biases = np.split(parameters @ self.spread.T, 2, axis=-1)
        return np.asarray(logits * scales + biases)

    def _posteriors(self, logits: Array, parameters: Array) -> Array:
        return np.asarray(softmax(logits + self._change(logits, parameters), axis=1))

    def _hessian(self, logits: Array, fitted: Array) -> Array:
        weighted = fitted * logits
        moments = (weighted * logits, weighted, fitted)
        square, cross, plain = (np.diag(moment.sum(axis=0)) for moment in moments)
        means = np.hstack((weighted, fitted))
        full = np.block([[square, cross], [cross, plain]]) - means.T @ means
        return np.asarray(self.spread.T @ full @ self.spread + np.eye(len(self.parameters)))

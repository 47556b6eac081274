"""Standard errors and robustness weights."""

import numpy as np

from athena_py._arrays import Array
from athena_py.fitting._basis import Basis
from athena_py.fitting._metric import Cholesky, cholesky, row_products
from athena_py.fitting._model import OUTER, OUTER_OF_COUNTS, Model
from athena_py.fitting._problem import Problem


def outer_kind(model: Model) -> int:
    """The pass that sums the outer products of the rows' gradients."""
    return OUTER_OF_COUNTS if model.repeats else OUTER


def gradient_covariance(model: Model, outer: Array) -> Array:
    """The covariance of the mean gradient, from that pass."""
    return outer * model.weight_factor if model.repeats else outer


def standard_errors(
    basis: Basis, problem: Problem, coef: Array, bread: Cholesky | Array, meat: Array | float
) -> Array:
    """The sandwich estimate, in users' units. Coefficients that l1 set to zero are held there.

    A number as `meat` stands for that multiple of the bread.
    """
    outputs = problem.model.outputs
    shape = (outputs, len(basis.aliased))
    if problem.lasso is not None:
        assert isinstance(bread, np.ndarray)
        assert isinstance(meat, np.ndarray)
        free = np.flatnonzero((coef != 0) | (problem.lasso == 0))
        bread, meat = bread[np.ix_(free, free)], meat[np.ix_(free, free)]
    factor = bread if isinstance(bread, Cholesky) else bread.size and cholesky(bread, 1e-15)
    if not isinstance(factor, Cholesky):
        return np.full(shape, np.nan)
    # The covariance is steps.T @ meat @ steps, with each step of about unit length in the bread.
    if isinstance(meat, np.ndarray):
        steps, meat = factor.inverse().T, meat / factor.sizes
        steps *= factor.sizes[:, None]
        meat /= factor.sizes[:, None]
    else:
        steps = factor.inverse_root()
    if problem.lasso is not None:
        steps, of_free = np.zeros((len(steps), len(coef))), steps
        steps[:, free] = of_free
    changes = basis.to_user(steps.reshape(len(steps), outputs, -1), shifted=False)
    changes = changes.reshape(len(steps), -1)
    # Users' units may be too extreme to square.
    units = np.maximum(changes.max(axis=0), -changes.min(axis=0))
    units[units == 0] = np.nan
    changes /= units
    if isinstance(meat, np.ndarray):
        variances = np.vecdot(changes.T, row_products(changes.T, meat))
    else:
        variances = meat * np.einsum("ij,ij->j", changes, changes)
    errors: Array = (units * np.sqrt(np.abs(variances))).reshape(shape)
    errors[:, basis.aliased] = np.nan
    return errors

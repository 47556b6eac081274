"""Standard errors and robustness weights."""

import numpy as np

from athena_py._arrays import ABSENT, Array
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
    basis: Basis, problem: Problem, coef: Array, bread: Cholesky | Array, meat: Array = ABSENT
) -> Array:
    """The sandwich estimate, in users' units. Coefficients that l1 set to zero are held there."""
    outputs, size = problem.model.outputs, len(coef)
    shape = (outputs, len(basis.aliased))
    # Row i is the change in users' coefficients for a unit of working coefficient i.
    changes = basis.to_user(np.eye(size).reshape(size, outputs, -1), shifted=False).reshape(
        size, -1
    )
    if problem.lasso is not None:
        assert isinstance(bread, np.ndarray)
        free = np.flatnonzero((coef != 0) | (problem.lasso == 0))
        changes, bread, meat = changes[free], bread[np.ix_(free, free)], meat[np.ix_(free, free)]
    factor = bread if isinstance(bread, Cholesky) else bread.size and cholesky(bread, 1e-15)
    if not isinstance(factor, Cholesky):
        return np.full(shape, np.nan)
    # Users' units may be too extreme to square.
    units = np.abs(changes).max(axis=0)
    units[units == 0] = np.nan
    root = factor.inverse_root()
    solved = row_products(row_products((changes / units).T, root), root.T)
    errors: Array = units * np.sqrt(np.abs(np.vecdot(solved, row_products(solved, meat))))
    errors = errors.reshape(shape)
    errors[:, basis.aliased] = np.nan
    return errors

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
    root = steps = factor.inverse_root()
    if problem.lasso is not None:
        steps = np.zeros((len(root), len(coef)))
        steps[:, free] = root
    # Each row is the change in users' coefficients for a step that the bread gives unit length.
    changes = basis.to_user(steps.reshape(len(root), outputs, -1), shifted=False)
    changes = changes.reshape(len(root), -1)
    # Users' units may be too extreme to square.
    units = np.abs(changes).max(axis=0)
    units[units == 0] = np.nan
    changes /= units
    if isinstance(meat, np.ndarray):
        solved = row_products(changes.T, root.T)
        variances = np.vecdot(solved, row_products(solved, meat))
    else:
        variances = meat * np.einsum("ij,ij->j", changes, changes)
    errors: Array = (units * np.sqrt(np.abs(variances))).reshape(shape)
    errors[:, basis.aliased] = np.nan
    return errors

"""The Hessian of an `l2` fit with fewer rows than features, factorised in the rows."""

import numpy as np

from athena_py._arrays import Array
from athena_py._native import kernels
from athena_py.fitting._design import BLOCK, Design
from athena_py.fitting._metric import Diagonal, cholesky, row_products
from athena_py.fitting._model import Model

#: The fewest columns of X that are multiplied at a time.
_PANEL = 256
#: Woodbury's identity keeps four digits at this condition number.
_WORST_CONDITION = 1e12


class RowMetric:
    """Woodbury's identity: the penalty's own inverse, less what the rows' curvature takes back.

    The intercept gets a faint penalty too, for which the steps then make up.
    """

    sizes: Array
    _products: Array | None = None

    def __init__(self, model: Model, ridge: Array, means: Array) -> None:
        self._model, self._ridge, self._used = model, ridge.copy(), model.used_rows()
        self._shares = np.reshape(model.shares(self._used), (-1, 1))
        centred = model.design.intercept and not model.design.sparse
        self._means = np.append(means[:-1], 0) if centred else np.zeros(len(means))

    def factorise(self, coef: Array, scale: float) -> bool:
        """False if rounding or a negative curvature would spoil it."""
        self._roots = roots = self._curvature_roots(coef, scale)
        if self._products is None:
            self._products = self._centred_products(np.square(roots).sum())
        flat = roots.reshape(-1, roots.shape[-1])
        matrix = row_products(flat, flat)
        matrix.reshape(2 * roots.shape[:2])[...] *= self._products[:, None]
        matrix.flat[:: len(flat) + 1] += 1
        sound = matrix.trace() < _WORST_CONDITION
        if not (sound and (factor := cholesky(matrix, 1e-13, overwrite=True))):
            return False
        self._factor, self._penalty = factor, Diagonal(self._ridge, self._means)
        return True

    def solve(self, right: Array) -> Array:
        model, roots, step = self._model, self._roots, self._penalty.solve(right)
        change = model.predict(step).reshape(-1, model.outputs)[self._used]
        taken = self._factor.solve(np.einsum("ank,nk->an", roots, change).ravel())
        pulls = np.einsum("ank,an->nk", roots, taken.reshape(len(roots), -1))
        slopes = model.over_shares(pulls, self._used)
        step -= self._penalty.solve(model.weighted_sums(slopes).gradient)
        return step

    def _centred_products(self, curvature: float) -> Array:
        design = self._model.design
        products = centred_products(design, self._ridge, self._means, self._used)
        if design.intercept:
            self._ridge[-1] = 1 / (100 / curvature + products.diagonal().max())
            products += 1 / self._ridge[-1]
        return products

    def _curvature_roots(self, coef: Array, scale: float) -> Array:
        """Vectors over the outputs, as (vectors, rows, outputs), whose outer products add up to
        each row's weighted curvature."""
        model, used = self._model, self._used
        _, slope, curvature = model.tabulate(coef, scale)
        if model.outputs == 1:
            return np.reshape(np.sqrt(self._shares * curvature[used, None]), (1, -1, 1))
        masses = (slope + model.targets())[used, :, None]
        totals = masses.sum(axis=1, keepdims=True) + 1e-300
        values, vectors = np.linalg.eigh(masses * (np.eye(model.outputs) - masses.mT / totals))
        # A softmax has no curvature in what all classes share.
        roots = vectors * np.sqrt(self._shares * np.maximum(values, 0))[:, None]
        return np.ascontiguousarray(roots.transpose(2, 0, 1)[1:])


def centred_products(design: Design, ridge: Array, means: Array, used: Array) -> Array:
    """An intercept takes up the columns' means, which would cost the products their digits."""
    if design.intercept:
        centre = design.centre + means[: design.features] / design.factor
        design = design.standardised(centre, design.factor)
    return products_of_rows(design, ridge, used)


def products_of_rows(design: Design, ridge: Array, used: Array) -> Array:
    """Of each two of these rows, over the penalty."""
    inverses = design.factor**2 / ridge[: design.features]
    if design.sparse:
        rows = design.parts[0][used].astype(np.float64)
        rows.data = (rows.data - design.centre[rows.indices]) * np.sqrt(inverses[rows.indices])
        return np.asarray((rows @ rows.T).toarray())
    products, wanted = np.zeros((len(used), len(used))), _index(used)
    width = max(_PANEL, BLOCK // design.rows)
    for first in range(0, design.features, width):
        panel = slice(first, first + width)
        parts = [part[:, _index(design.columns[panel])] for part in design.parts]
        given = (np.vstack(parts) if len(parts) > 1 else parts[0])[wanted]
        rows = np.subtract(given, design.centre[panel], dtype=np.float64, order="C")
        kernels.add_products(rows, rows, inverses[panel], True, products)
    kernels.mirror_upper(products)
    return products


def _index(positions: Array) -> Array | slice:
    """A slice if they are adjacent, since that copies nothing."""
    adjacent = (positions[1:] - positions[:-1] == 1).all()
    return slice(positions[0], positions[-1] + 1) if adjacent else positions

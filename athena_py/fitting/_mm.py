"""The start of an MM fit: an S-estimate, by the fast-S of Salibian-Barrera and Yohai."""

import math

import numpy as np

from athena_py._arrays import Array
from athena_py.fitting._basis import Basis
from athena_py.fitting._descent import Descent
from athena_py.fitting._problem import Problem
from athena_py.fitting._scale import settle
from athena_py.losses import TukeyLoss

#: The bisquare whose M-scale breaks down at one half and is consistent for normal errors.
_TUNING = 1.54764
_SUBSETS, _FINALISTS, _SAMPLE_ROWS = 500, 5, 2000
MAX_FEATURES = 300


def s_estimate(basis: Basis) -> tuple[Array, float]:
    """The coefficients whose residuals have the least M-scale, and that scale."""
    model = basis.model.replace(loss=TukeyLoss(_TUNING))
    design = model.design
    if model.count <= design.width:
        raise ValueError(
            f"scale='mm' needs more rows than coefficients, but X has {model.count} rows for "
            f"{design.width}"
        )
    level = 0.5 * (1 - design.width / model.effective_count)
    problem = Problem(model, None, None)

    def measure(coef: Array, scale: float) -> float:
        return scale * math.sqrt(model.sums(coef, scale=scale).value * 6 / _TUNING**2 / level)

    fits = []
    for coef, scale in _Sample(basis, level).search():
        descent = Descent(problem, basis.gram, True, 1.0, lambda *_: None)
        fits.append(settle(descent, basis, coef, max(scale, basis.rounding(coef)), measure))
    return min(fits, key=lambda fit: fit[1])


class _Sample:
    """A seeded sample of the rows, on which many candidates are refined at once."""

    def __init__(self, basis: Basis, level: float) -> None:
        model, design = basis.model, basis.model.design
        self.level, self.random = level, np.random.default_rng(0)
        rows = model.used_rows()
        if len(rows) > (size := max(_SAMPLE_ROWS, 10 * design.width)):
            rows = np.sort(self.random.choice(rows, size, replace=False))
        self.rows = design.standardise(design.take(rows))
        self.y = model.y[rows].astype(np.float64) - model.shift
        self.shares = np.ones(len(rows)) if model.weights is None else model.weights[rows] + 0.0
        self.shares = self.shares / self.shares.sum(dtype=np.float64)

    def search(self) -> list[tuple[Array, float]]:
        """The best candidates that differ."""
        count, width = self.rows.shape
        anchor = np.zeros((1, width))
        for _ in range(20):
            sizes = np.abs(self._residuals(anchor))
            cut = np.median(sizes) or sizes.mean() or 1.0
            anchor = self._reweight(anchor, cut / np.maximum(sizes, cut))
        subsets = _SUBSETS if width <= 20 else _SUBSETS // 5
        keys = self.random.exponential(size=(subsets, count)) / self.shares
        chosen = keys.argpartition(width - 1, axis=1)[:, :width]
        # The anchor supplies what a singular subset leaves open, such as a rare category.
        rows = self.rows[chosen]
        exact = anchor + _solve(
            rows.mT @ rows, (rows.mT @ self._residuals(anchor)[0][chosen, None])[..., 0]
        )
        central = self._reweight(anchor, self._central_halves())
        coefs, scales = self._refine(np.vstack([anchor, central, exact]), 2)
        coefs, scales = self._refine(coefs[scales.argsort()[: 2 * _FINALISTS]], 30)
        order = scales.argsort()
        distinct = np.diff(scales[order], prepend=-1) > 1e-6 * scales[order]
        order = order[distinct & (scales[order] <= 1.05 * scales.min())][:_FINALISTS]
        return [(coefs[i], float(scales[i])) for i in order[: 2 if count >= _SAMPLE_ROWS else None]]

    def _central_halves(self) -> Array:
        """With many features no random subset is clean, but the rows nearest the middle may be."""
        table = np.column_stack([self.rows, self.y])
        distances = np.abs(table - np.median(table, axis=0))
        spreads = np.median(distances, axis=0)
        distances = np.minimum(distances[:, spreads > 0] / spreads[spreads > 0], 1e100) ** 2
        totals = np.array([distances.sum(axis=1), distances[:, :-1].sum(axis=1)])
        totals = np.vstack([totals, distances.max(axis=1, initial=0)])
        halves: Array = totals <= np.median(totals, axis=1, keepdims=True)
        return halves

    def _residuals(self, coefs: Array) -> Array:
        residuals: Array = self.y - coefs @ self.rows.T
        return residuals

    def _reweight(self, coefs: Array, weights: Array) -> Array:
        weights = weights * self.shares
        grams = np.array([(self.rows.T * row) @ self.rows for row in weights])
        moved: Array = coefs + _solve(grams, (weights * self._residuals(coefs)) @ self.rows)
        return moved

    def _refine(self, coefs: Array, steps: int) -> tuple[Array, Array]:
        scales = np.median(np.abs(self._residuals(coefs)), axis=1) / 0.6745
        for step in range(steps + 1):
            sizes = np.abs(self._residuals(coefs))
            for _ in range(5 if step == steps else 1):
                cuts = _TUNING * np.maximum(scales, 1e-300)[:, None]
                inside = 1 - np.square(np.minimum(sizes, cuts) / cuts)
                squared = inside * inside
                scales = scales * np.sqrt(np.abs(1 - (squared * inside) @ self.shares) / self.level)
            if step < steps:
                coefs = self._reweight(coefs, squared)
        return coefs, scales


def _solve(grams: Array, rights: Array) -> Array:
    """Solve a stack of normal equations, leaving at zero what they do not determine."""
    sizes = np.sqrt(np.diagonal(grams, axis1=1, axis2=2))
    sizes = sizes + (sizes == 0)
    scaled = grams / sizes[:, None] / sizes[..., None] + 1e-12 * np.eye(sizes.shape[1])
    solutions: Array = np.linalg.solve(scaled, (rights / sizes)[..., None])[..., 0] / sizes
    return solutions

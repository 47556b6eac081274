"""The coordinates that a fit works in, chosen so that no offset, unit or collinearity matters."""

from collections.abc import Iterator

import numpy as np
lazy from scipy import linalg

from athena_py._arrays import Array
from athena_py.fitting._design import Design
from athena_py.fitting._metric import EPSILON, Cholesky, cholesky
from athena_py.fitting._model import DIAGONAL, HESSIAN, Model, Sums
from athena_py.fitting._problem import ridge_matrix
from athena_py.losses import MSELoss

SQUARES = MSELoss()
_SAMPLE = 31
#: Normal equations keep about half their digits at this reciprocal condition number.
_ILL_CONDITIONED = 1e-8
#: A whitened design with no more entries than this is computed only once.
_KEPT_ENTRIES = 1 << 20


class Basis:
    """Maps working coefficients to users' ones. `model` is the data in working coordinates.

    Columns are centred and scaled by a sample's quantiles, which outliers cannot move. Columns that
    repeat others are then left out, and an ill-conditioned rest is made orthonormal.
    """

    def __init__(self, model: Model, l2: float, l1: float) -> None:
        design = model.design
        self.features, self.intercept = design.features, design.intercept
        self.sparse = bool(model.ranks.max(design.sparse))
        centre, factor, self.shift = _standardisation(model, self.sparse)
        self._offsets = centre * factor  # In spreads
        if self.sparse:
            factor = np.ones(self.features)
        self._penalties = l2, l1
        self._standardise(
            model.replace(residual=model.loss.residual, shift=self.shift), centre, factor
        )
        #: To standardised coefficients from working ones, and back; None if they are the same.
        self._expand: Array | None = None
        self._contract: Array | None = None
        #: The coefficients that the data do not determine.
        self.aliased = np.zeros(design.width, bool)
        #: The factor of `penalised_gram`, if that was measured and there is no l1.
        self.factorised: Cholesky | None = None

    def measure(self, dense: bool, robust: bool = False) -> None:
        """Find `gram`, the mean outer product of rows or its diagonal, and `moment`, mean row·y.

        `robust` keeps rows that lie far out from shaping the coordinates.
        """
        if not dense and np.abs([self._offsets, np.log2(self.factor)]).max(initial=0) < 20:
            # L-BFGS centres and scales its own steps, and mild columns are quicker read unchanged.
            self._standardise(self.model, None, None)
        self._sum_squares(dense)
        self.mean_y = float(self.moment[-1]) if self.intercept else 0.0
        if not np.isfinite(self.gram).all():
            self.model.refuse_not_finite()
            raise ValueError("X has a column that spans over 150 orders of magnitude")
        self._typical = np.sqrt(self.squares)[: self.features]
        if not self.sparse:
            self._typical = np.minimum(self._typical, 1)
        if dense and self.lasso is None:
            self.factorised = cholesky(self.penalised_gram(), _ILL_CONDITIONED, estimate=True)
            if self.factorised is None or (self._rounding() ** 2 > self.gram.diagonal() / 16).any():
                self._recondition(robust)
                self.factorised = cholesky(self.penalised_gram(), EPSILON)

    def to_user(self, coef: Array, shifted: bool = True) -> Array:
        """Slopes, then the intercept, along the last axis."""
        user = np.copy(coef) if self._expand is None else np.tensordot(coef, self._expand, (-1, 1))
        slopes = user[..., : self.features]
        slopes *= self.factor
        if self.intercept:
            user[..., -1] += shifted * self.shift - np.einsum("...j,j", slopes, self.centre)
        return user

    def from_user(self, user: Array) -> Array:
        coef, slopes = user.copy(), user[..., : self.features]
        if self.intercept:
            coef[..., -1] += (slopes * self.centre).sum(axis=-1) - self.shift
        coef[..., : self.features] /= self.factor
        return coef if self._contract is None else coef @ self._contract.T

    def rounding(self, coef: Array) -> float:
        """The size of a typical row's residual that is only rounding error."""
        slopes = self.to_user(coef)[: self.features]
        offsets = abs(self.shift) + np.abs(slopes * self.centre).sum()
        signal = np.abs(slopes / self.factor * self._typical).sum()
        return float(8 * EPSILON * signal + min(EPSILON * offsets, 1e-12 * signal)) + 1e-140

    def variances(self) -> Array:
        """Of the columns, about zero if there is no intercept; 0 where only rounding varies."""
        variances = self.squares - self.intercept * self.gram[-1] ** 2
        noise = 1e-7 * np.sqrt(self.squares) + 2 * self._rounding()
        return np.asarray(np.where(variances > noise**2, variances, 0))

    @property
    def squares(self) -> Array:
        """Each column's mean square."""
        squares: Array = self.gram.diagonal() if self._dense else self.gram[0]
        return squares

    def _standardise(self, model: Model, centre: Array | None, factor: Array | None) -> None:
        design, (l2, l1) = model.design.standardised(centre, factor), self._penalties
        self.model = model.replace(design=design)
        self.centre, self.factor = design.centre, design.factor
        self.ridge: Array | None = None
        self.lasso: Array | None = None
        if l2 or l1:
            units = np.zeros(design.width)
            units[: self.features] = self.factor
            #: The penalties on one output's working coefficients. Whitening makes `ridge` a matrix,
            #: whose product with them has twice the penalty as its squared length.
            self.ridge, self.lasso = l2 * units * units if l2 else None, l1 * units if l1 else None

    def _sum_squares(self, dense: bool) -> None:
        model = self.model.replace(loss=SQUARES, outputs=1, labelled=False, residual=True)
        sums: Sums = model.sums(np.zeros(model.design.width), HESSIAN if dense else DIAGONAL)
        self.gram, self.moment = 0.5 * sums.matrix, -0.5 * sums.gradient
        self.mean_square_y, self._dense = sums.value, dense

    def penalised_gram(self) -> Array:
        """Half the Hessian of ridge regression."""
        if self.ridge is None:
            return self.gram
        penalised: Array = self.gram + 0.5 * ridge_matrix(self.ridge)
        return penalised

    def _rounding(self) -> Array:
        """Each column's error from having been stored with its offset."""
        design = self.model.design
        rounding = np.zeros(design.width)
        rounding[: design.features] = 0.7 * EPSILON * np.abs(design.centre * design.factor)
        return rounding

    def _recondition(self, robust: bool) -> None:
        design, triangle = self.model.design, None
        width, ridge = design.width, self.ridge
        dependence = None if ridge is not None or robust else self._plain_dependence()
        if dependence is None:
            triangle = _triangle(self.model, robust)
            if ridge is not None:
                triangle = _stack(triangle, np.diag(np.sqrt(ridge)))
            dependence = _dependence(triangle, self._rounding(), self.intercept)
        kept, null = dependence
        expand = np.eye(width)[:, kept]
        contract = expand.T - null[kept] @ np.delete(np.eye(width), kept, axis=0)
        if null.size:
            design = design.subset(kept[: len(kept) - self.intercept])
            expand = self._spread(expand, null)
        if triangle is not None:
            # With pivoting, the columns that hold gross outliers are not mixed into the others.
            upper, order = linalg.qr(triangle[:, kept], mode="r", pivoting=True)
            upper = upper[: len(kept)]
            whiten = linalg.solve_triangular(upper, np.eye(len(kept)))[np.argsort(order)]
            design = Whitened(design, whiten)
            expand, contract = expand @ whiten, upper @ contract[order]
            if ridge is not None:
                self.ridge = np.sqrt(ridge)[:, None] * expand
        self._expand, self._contract = expand, contract
        self.model = self.model.replace(design=design)
        if triangle is None:
            self.gram, self.moment = self.gram[np.ix_(kept, kept)], self.moment[kept]
        else:
            self._sum_squares(dense=True)

    def _plain_dependence(self) -> tuple[Array, Array] | None:
        """As `_dependence`, if the Gram matrix alone shows it, as it does for a one-hot code."""
        gram, model = self.gram, self.model
        sizes = np.sqrt(gram.diagonal() + (gram.diagonal() == 0))
        if (self._rounding() > sizes / 4).any():
            return None
        scaled = gram / np.outer(sizes, sizes)
        first = np.ones(len(gram))
        first[-1] += self.intercept
        _, order, rank, _ = linalg.lapack.dpstrf(scaled * np.outer(first, first), tol=1e-11)
        kept, rest = np.sort(order[:rank] - 1), np.sort(order[rank:] - 1)
        if not (len(rest) and len(kept)):
            return None
        if (factor := cholesky(gram[np.ix_(kept, kept)], _ILL_CONDITIONED, estimate=True)) is None:
            return None
        null = np.eye(len(gram))[:, rest]
        null[kept] = -np.transpose([factor.solve(gram[j, kept]) for j in rest])
        # The Gram matrix cannot tell nothing from 1e-8, but the rows can.
        mixture = null @ (np.random.default_rng(0).normal(size=len(rest)) / sizes[rest])
        nothing = np.broadcast_to(0.0, model.design.rows)
        left = model.against(nothing, SQUARES).sums(mixture).value
        return (kept, null) if left <= (1e-13 * np.abs(mixture * sizes).sum()) ** 2 else None

    def _spread(self, expand: Array, null: Array) -> Array:
        """Among equal fits take the one with the least slopes, in standard deviations."""
        sizes = np.sqrt(self.squares + (self.squares == 0))
        spreads = np.sqrt(self.variances())
        constant = spreads == 0
        constant[self.features :] = False
        parts = np.abs(null) * sizes[:, None]
        self.aliased = (parts > 1e-7 * parts.max(axis=0)).any(axis=1)
        # A constant column repeats only the intercept, which takes all of their share.
        null = null[:, ~((null == 1) & constant[:, None]).any(axis=0)]
        sides = spreads[:, None] * null, spreads[:, None] * expand
        shares = linalg.lstsq(*sides, EPSILON * len(null), lapack_driver="gelsy")[0]
        spread: Array = expand - null @ shares
        return spread


class Whitened(Design):
    """A design times a matrix that makes its columns orthonormal, a block of rows at a time."""

    def __init__(self, base: Design, matrix: Array) -> None:
        vars(self).update(vars(base))
        self._matrix, self._leading = matrix, _leading_bits(matrix, axis=0)
        self._kept = list(self._pieces()) if base.rows * base.width <= _KEPT_ENTRIES else None

    def pieces(self) -> Iterator[tuple[int, Design]]:
        return self._pieces() if self._kept is None else iter(self._kept)

    def standardise(self, block: Array) -> Array:
        """The product cancels most of its digits, so it is carried 20 bits further than float64."""
        rows = super().standardise(block)
        leading = _leading_bits(rows, axis=1)
        trailing = rows - leading
        centred = block - self.centre
        recovered = centred - block
        lost = (block - (centred - recovered)) - (self.centre + recovered)
        trailing[:, : self.features] += lost * self.factor
        small = trailing @ self._matrix + leading @ (self._matrix - self._leading)
        product: Array = leading @ self._leading + small
        return product

    def _pieces(self) -> Iterator[tuple[int, Design]]:
        for start, block in self.blocks():
            with np.errstate(invalid="ignore"):
                rows = self.standardise(block)
            yield start, Design([rows], np.arange(self.width), intercept=False)


def _leading_bits(matrix: Array, axis: int) -> Array:
    """Entries rounded to 20 bits below the largest along the axis, so that products are exact."""
    pivot = np.ldexp(1.5, np.frexp(np.abs(matrix).max(axis=axis, keepdims=True))[1] + 32)
    leading: Array = (matrix + pivot) - pivot
    return leading


def _standardisation(model: Model, sparse: bool) -> tuple[Array, Array, float]:
    """Each column's centre and factor, a power of two, and the centre of y."""
    design, ranks = model.design, model.ranks
    rows = model.sample_rows(_SAMPLE)
    centre, spread, shift = np.zeros(design.features), np.full(design.features, 0.5), 0.0
    sampled = np.arange(design.features)
    if sparse:
        # Only a column with no zeros can have an offset that is large beside its spread.
        sampled = np.flatnonzero(ranks.sum(design.rows - design.stored) == 0)
    if count := len(rows):
        if len(sampled):
            sample = (
                design.parts[0][rows][:, sampled].toarray() if design.sparse else design.take(rows)
            )
            sample.sort(axis=0)
            middle = sample[count // 2] * design.intercept
            with np.errstate(all="ignore"):
                sample -= middle
                inner = np.maximum(sample[-1 - count // 4], -sample[count // 4])
                if not inner.all():
                    inner = np.where(inner, inner, np.maximum(sample[-1], -sample[0]))
            centre[sampled], spread[sampled] = middle, inner
        if model.loss.residual and design.intercept:
            shift = float(np.sort(model.y[rows])[count // 2])
    own = (design.rows if count else 0, centre, spread, shift)
    _, centre, spread, shift = ranks.fold(own, lambda a, b: a if a[0] >= b[0] else b)
    exponent = np.minimum(np.maximum(np.frexp(spread)[1], -300), 300)
    return centre, np.ldexp(1.0, -exponent), shift


def _stack(upper: Array, rows: Array) -> Array:
    return np.asarray(np.linalg.qr(np.vstack([upper, rows]), mode="r"))


def _triangle(model: Model, robust: bool) -> Array:
    """The R of a QR of the weighted design, in blocks."""
    design = model.design

    triangle = np.zeros((design.width, design.width))
    for start, block in design.blocks():
        roots = np.full(len(block), np.sqrt(model.weight_factor))
        if model.weights is not None:
            roots *= np.sqrt(model.weights[start : start + len(block)])
        rows, roots = design.standardise(block[roots > 0]), roots[roots > 0]
        if robust:
            roots /= np.maximum(1, np.abs(rows).max(axis=1) / 100)
        triangle = _stack(triangle, rows * roots[:, None])
    return model.ranks.fold(triangle, _stack)


def _dependence(triangle: Array, rounding: Array, intercept: bool) -> tuple[Array, Array]:
    """The columns to keep, and for each other a null vector in which it has the coefficient 1."""
    width = len(triangle)
    noise = 32 * EPSILON * np.linalg.norm(triangle, axis=0) + rounding
    if intercept:
        noise[-1] /= 2
    scaled = triangle / np.where(noise, noise, 1)
    rank = int((np.linalg.svd(scaled, compute_uv=False) > np.sqrt(width)).sum())
    if rank == 0:
        raise ValueError("X is all zeros and there is no intercept, so there is nothing to fit")
    order = linalg.qr(scaled, mode="r", pivoting=True)[1]
    kept, rest = np.sort(order[:rank]), np.sort(order[rank:])
    null = np.eye(width)[:, rest]
    orthogonal, upper = np.linalg.qr(triangle[:, kept])
    null[kept] = -linalg.solve_triangular(upper, orthogonal.T @ triangle[:, rest])
    return kept, null

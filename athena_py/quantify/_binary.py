"""Histogram methods for two classes, extended to more by matching each against the rest."""

from typing import Any

import numpy as np

from athena_py._arrays import Array
from athena_py.losses._base import one_of
from athena_py.prevalence import PrevalenceResult, solve_prevalence
from athena_py.quantify._bags import Bags
from athena_py.quantify._compose import LinearComposeQuantifier
from athena_py.quantify._sources import Reads, Source, Training, make_source


class OneAgainstRest(LinearComposeQuantifier):
    """All classes share one classifier and one pass over the bag, and are solved in one call."""

    #: Whether a class is matched on its own column of posteriors, rather than on all columns.
    _own_column = True
    bin_strategy: str | None = None

    def _source_for(self, representation: Any, training: Training) -> Source:
        reads: Reads = "posteriors" if self._own_column else "anything"
        return make_source(self.estimator, self.cv, training, reads)

    def _fit(self, items: Any, y: Array) -> None:
        self._combine: Any = None
        if self.bin_strategy is not None:
            name = one_of("median", "mean")("bin_strategy", self.bin_strategy)
            self._combine = np.median if name == "median" else np.mean
        super()._fit(items, y)

    def _layout(self) -> None:
        """Set which features make up each problem, as (classes, problems of a class, features)."""
        classes, bins = len(self._counts), self.representation_.bins_
        self._positives = np.arange(classes) if classes > 2 else np.array([1])
        if not self._own_column:
            self._rows = np.tile(np.arange(len(self.matrix_)), (len(self._positives), 1, 1))
            self._kept = np.ones(1)
            return
        sizes = bins if self._combine else bins.sum(keepdims=True)
        # Shorter histograms are padded with empty bins, which change no distance.
        self._kept = (np.arange(sizes.max()) < sizes[:, None]).astype(np.float64)
        within = (np.cumsum(sizes) - sizes)[:, None] + np.arange(sizes.max())
        self._rows = self._positives[:, None, None] * bins.sum() + within * (self._kept > 0)

    def _prepare(self, matrix: Array) -> Array:
        self._layout()
        pairs = []
        for positive, rows in zip(self._positives, self._rows, strict=True):
            weights = np.zeros((len(self._counts), 2))
            weights[:, 0] = self._counts / (self._counts.sum() - self._counts[positive])
            weights[positive] = 0, 1
            pairs.append(matrix[rows] @ weights * self._kept[..., None])
        return np.stack(pairs)

    def _rematch(self, matrices: Array, targets: Array, estimate: Array) -> Array:
        """Match cumulative histograms instead, for all classes at once.

        Resamples of our own estimate would share its bias, from sparse bins and from a shift within
        the rest, and an interval from them would miss the truth. These have neither.
        """
        middle = self.matrix_.mean(axis=1)
        cumulative = (matrices - middle[:, None]).cumsum(axis=1), (targets - middle).cumsum(axis=1)
        return solve_prevalence("least_squares", *cumulative).prevalence

    def _resampled_estimate(self, items: Any, estimate: Array) -> Array:
        target = self.representation_._average(self._transform(items), Bags.whole(items.shape[0]))
        return np.asarray(self._rematch(self.matrix_[None], target, estimate)[0])

    def _numbers_per_bag(self) -> int:
        return int(3 * self._rows.size + len(self.matrix_))

    def _match(self, system: Array, targets: Array) -> PrevalenceResult:
        targets = targets.take(self._rows, axis=1) * self._kept
        *shape, width = targets.shape
        matrices = np.broadcast_to(system, (*targets.shape, 2)).reshape(-1, width, 2)
        found = solve_prevalence(
            self._loss, matrices, targets.reshape(-1, width), solver=self._solver
        )
        shares = found.prevalence[:, 1].reshape(shape)
        shares = self._combine(shares, axis=2) if self._combine else shares[..., 0]
        if len(self._counts) == 2:
            shares = np.hstack((1 - shares, shares))
        # Where every class is judged absent, nothing favours one.
        shares[~shares.any(axis=1)] = 1
        return PrevalenceResult(
            shares / shares.sum(axis=1, keepdims=True),
            found.loss.reshape(len(shares), -1).mean(axis=1),
            found.gap.reshape(len(shares), -1).max(axis=1),
            found.converged.reshape(len(shares), -1).all(axis=1),
        )

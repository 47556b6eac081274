"""Means of a distance or a kernel over pairs of items."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse
from sklearn.utils.sparsefuncs import mean_variance_axis

from athena_py._arrays import Array
from athena_py._native import kernels
from athena_py.quantify._bags import Bags, batches, rows_of

# Both match the constants of athena_py__pairwise.F90.
Distance = IntEnum("Distance", ["sqeuclidean", "euclidean", "manhattan"])
Profile = IntEnum("Profile", ["identity", "exponential", "ramp", "step"])

#: Beyond this many bags an item, it is quicker to compute each pair once and then add them up.
MAX_REPEATS = 3


@dataclass(frozen=True)
class Pairs:
    """A profile of a distance, such as exp(-rate * distance), summed in Fortran."""

    distance: Distance
    profile: Profile = Profile.identity
    rate: float = 1.0

    def means(self, points: Array, items: Array, starts: Array) -> tuple[Array, Array]:
        """Average over each run `items[starts[g]:starts[g + 1]]`, for each point.

        Returns means of shape (runs, points), and for each point the logarithm of a factor that
        was taken out of them lest they underflow.
        """
        points, items = rows_of(points), rows_of(items)
        if points.ndim != 2 or points.shape[1:] != items.shape[1:]:
            raise ValueError(f"items of shape {points.shape} do not match the {items.shape} fitted")
        (count, width), runs = points.shape, len(starts) - 1
        means, log_scale = np.empty((runs, count)), np.empty(count)
        kernels.average_pairs(
            *(self.distance, self.profile, self.rate, points, items, starts, means, log_scale),
            *(width, count, len(items), runs),
        )
        return means, log_scale

    def bag_means(self, points: Array, items: Array, bags: Bags) -> tuple[Array, Array]:
        """The same over bags, which may share items."""
        if len(bags.members) <= MAX_REPEATS * len(items):
            return self.means(points, items[bags.members], bags.starts)
        means, log_scale = np.empty((len(bags), len(points))), np.empty(len(points))
        singly = np.arange(len(items) + 1)
        for run in batches(len(points), len(items)):
            values, log_scale[run] = self.means(points[run], items, singly)
            means[:, run] = bags.means(values)
        return means, log_scale


def run_means(
    pairs: Pairs | None, table: Callable[[Any, Any], Array], points: Any, items: Any, starts: Array
) -> Array:
    """Unscaled means of shape (points, runs), for any function of a pair and sparse input too.

    What Fortran does not cover comes from `table(points, items)`, a few points at a time.
    """
    if pairs is not None:
        if not (issparse(points) or issparse(items)):
            means, log_scale = pairs.means(points, items, starts)
            return np.multiply(means.T, np.exp(log_scale)[:, None], order="C")
        points, items = _near_zero(points, items)
    sums = [
        np.add.reduceat(table(points[run], items), starts[:-1], axis=1)
        for run in batches(points.shape[0], items.shape[0])
    ]
    return np.asarray(np.concatenate(sums) / np.diff(starts))


def _near_zero(points: Any, items: Any) -> tuple[Any, Any]:
    """Centre the columns that lie far from zero, such as dates, which are mostly filled anyway.

    scikit-learn finds distances as |x|² + |y|² - 2x·y, in which those would cancel all else.
    """
    mean, variance = column_moments(items)
    centre = np.where(mean**2 > variance, mean, 0)[None]

    def moved(rows: Any) -> Any:
        if not issparse(rows):
            return rows - centre
        return rows - csr_array(np.ones((rows.shape[0], 1))) @ csr_array(centre)

    return (moved(points), moved(items)) if centre.any() else (points, items)


def column_moments(items: Any) -> tuple[Array, Array]:
    """Each column's mean and variance."""
    mean, variance = (
        mean_variance_axis(items, 0) if issparse(items) else (items.mean(axis=0), items.var(axis=0))
    )
    return mean, variance

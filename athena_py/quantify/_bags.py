"""Bags of items as one flat list of indices, and the means over them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array

from athena_py._arrays import Array
from athena_py._native import kernels

#: Numbers that one batch of work may hold, so that memory does not grow with the bags.
BATCH_SIZE = 2**21
#: The random streams for each bag, as in athena_py__bags.f90.
LANES = 16


def batches(count: int, size_of_each: int, least: int = 1) -> Iterator[slice]:
    step = max(least, BATCH_SIZE // size_of_each)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def rows_of(values: Any) -> Array:
    """The array as the Fortran routines read it."""
    array = np.ascontiguousarray(values, np.float64)
    return array if array.flags.aligned else array.copy()


@dataclass(frozen=True)
class Bags:
    """Bag b holds the items `members[starts[b]:starts[b + 1]]`. Both are int64; none is empty."""

    members: Array
    starts: Array

    @staticmethod
    def of_sizes(members: Array, sizes: Any) -> Bags:
        starts = np.zeros(len(sizes) + 1, np.int64)
        np.cumsum(sizes, out=starts[1:])
        return Bags(members, starts)

    @staticmethod
    def whole(count: int) -> Bags:
        return Bags(np.arange(count), np.array((0, count)))

    @staticmethod
    def by_class(y: Array) -> Bags:
        """One bag for each of the classes 0, 1, 2..."""
        sizes = np.bincount(y)
        if not sizes.all():
            raise ValueError(f"y must number the classes from 0, but it lacks {sizes.argmin()}")
        narrow = np.asarray(y, np.min_scalar_type(len(sizes)))  # Short integers get a radix sort
        return Bags.of_sizes(np.argsort(narrow, kind="stable"), sizes)

    @staticmethod
    def read(bags: Any, count: int) -> Bags:
        """Check users' arrays of indices into `count` items."""
        if not np.iterable(bags):
            raise TypeError(f"bags must be a sequence of index arrays, not {bags!r}")
        arrays = [np.asarray(bag) for bag in bags]
        if not arrays:
            raise ValueError("bags is empty")
        for number, bag in enumerate(arrays):
            if bag.ndim != 1:
                raise ValueError(
                    f"bags[{number}] must be a flat array of row numbers, but its shape is "
                    f"{bag.shape}; pass a single bag as [bag]"
                )
            if bag.size == 0:
                raise ValueError(f"bags[{number}] is empty")
            if bag.dtype.kind not in "iu":
                raise TypeError(f"bags[{number}] must hold row numbers, not {bag.dtype} values")
        read = Bags.of_sizes(np.concatenate(arrays, dtype=np.int64), [len(bag) for bag in arrays])
        if read.members.min() < 0 or read.members.max() >= count:
            first = np.argmax((read.members < 0) | (read.members >= count))
            number = int(np.searchsorted(read.starts, first, "right")) - 1
            raise ValueError(
                f"bags[{number}] holds {read.members[first]}, but rows run from 0 to {count - 1}"
            )
        return read

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __iter__(self) -> Iterator[Array]:
        return iter(np.split(self.members, self.starts[1:-1]))

    def __getitem__(self, run: slice) -> Bags:
        starts = self.starts[run.start : run.stop + 1]
        return Bags(self.members[starts[0] : starts[-1]], starts - starts[0])

    @property
    def sizes(self) -> Array:
        return self.starts[1:] - self.starts[:-1]

    def compact(self, count: int) -> tuple[Array | None, Bags]:
        """Those of `count` rows that some bag holds (None for all), and bags that index them."""
        held = np.zeros(count, bool)
        held[self.members] = True
        if held.all():
            return None, self
        return np.flatnonzero(held), Bags((np.cumsum(held) - 1)[self.members], self.starts)

    def resample(self, count: int, rng: np.random.Generator) -> Bags:
        """`count` draws with replacement from the first bag, then from the second, and so on."""
        members = np.empty(count * len(self.members), np.int64)
        seeds = rng.integers(1, 2**63, (len(self), LANES))
        kernels.draw_bags(self.members, self.starts, seeds, members, len(self), count)
        return Bags.of_sizes(members, np.repeat(self.sizes, count))

    def means(self, features: Any) -> Array:
        """Each bag's mean row of `features`, which may be sparse."""
        if hasattr(features, "tocsr"):
            shares = np.repeat(1 / self.sizes, self.sizes)
            mixing = csr_array((shares, self.members, self.starts), (len(self), features.shape[0]))
            return rows_of((mixing @ features).toarray())
        features = rows_of(features)
        count, width = features.shape
        means = np.empty((len(self), width))
        kernels.average_bags(
            features, self.members, self.starts, means, width, count, len(self.members), len(self)
        )
        return means

    def histograms(self, cells: Array, bounds: Array) -> Array:
        """For each bag and column of `cells`, the share in each run [first, stop) of `bounds`.

        Both are int32 in C order, and every cell lies below the greatest bound.
        """
        (count, width), bins = cells.shape, len(bounds)
        shares = np.empty((len(self), width * bins))
        kernels.count_bags(
            *(cells, self.members, self.starts, bounds, shares),
            *(width, count, len(self.members), len(self), bins),
        )
        return shares

"""One process or many MPI ranks behind one interface, so that one code path serves both."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from athena_py import _median
from athena_py._arrays import Array
from athena_py._extras import needs_extra

_ALONE = nullcontext()


class Ranks:
    """The ranks of an mpi4py communicator, or this process alone if `comm` is None.

    Every method but `share` is collective: all ranks must call it, in the same order.
    """

    def __init__(self, comm: Any = None) -> None:
        self.comm, self.rank, self.size = comm, 0, 1
        if comm is not None:
            with needs_extra("mpi"):
                from mpi4py import MPI
            if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
                raise TypeError(
                    f"comm must be an mpi4py communicator, such as MPI.COMM_WORLD, not {comm!r}"
                )
            self._mpi, self.rank, self.size = MPI, comm.Get_rank(), comm.Get_size()

    def sum(self, values: Any) -> Any:
        """Add up a number or array over ranks. All get the same bits; alone, `values` itself."""
        return values if self.size == 1 else self._reduce(values, self._mpi.SUM)

    def max(self, values: Any) -> Any:
        """The largest over ranks, entry by entry. A rank with no rows should pass -inf."""
        return values if self.size == 1 else self._extreme(values, self._mpi.MAX)

    def min(self, values: Any) -> Any:
        """The smallest over ranks, entry by entry. A rank with no rows should pass inf."""
        return values if self.size == 1 else self._extreme(values, self._mpi.MIN)

    def gather[T](self, item: T) -> list[T]:
        """Every rank's small object, in order of rank, on every rank."""
        if self.size == 1:
            return [item]
        self._meet()
        return list(self.comm.allgather(item))

    def broadcast[T](self, item: T) -> T:
        """Rank 0's object, on every rank."""
        if self.size == 1:
            return item
        self._meet()
        first: T = self.comm.bcast(item)
        return first

    def fold[T](self, item: T, combine: Callable[[T, T], T]) -> T:
        """Combine the ranks' objects pairwise, in order, such as the R factors of a QR."""
        if self.size == 1:
            return item

        def guarded(left: Any, right: Any) -> Any:
            # An error must travel up the tree as a value, or the next rank would wait for ever.
            for side in (left, right):
                if isinstance(side, Exception):
                    return side
            try:
                return combine(left, right)
            except Exception as error:
                return _builtin_kind(error)(str(error))

        self._meet()
        result: T = self.comm.allreduce(item, guarded)
        if isinstance(result, Exception):
            raise result
        return result

    def in_turn[T](self, items: Sequence[T]) -> Iterator[T]:
        """Yield every rank's items on rank 0, in order and one at a time. All must iterate."""
        for source, count in enumerate(self.gather(len(items))):
            for at in range(count):
                if source:
                    self._meet()
                if self.rank == 0:
                    yield self.comm.recv(source=source) if source else items[at]
                elif self.rank == source:
                    self.comm.send(items[at], 0)

    def agree(self, **settings: Any) -> None:
        """Raise ValueError unless every rank has the same plain value for each setting."""
        if self.size > 1:
            for name, first in self.broadcast(settings).items():
                if (own := settings.get(name)) != first:
                    raise ValueError(
                        f"{name} must be the same on every rank, but is {first!r} on rank 0 "
                        f"and {own!r} on rank {self.rank}"
                    )

    def share(self, count: int) -> range:
        """This rank's run of `range(count)`; the runs differ in length by one at most."""
        return range(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def offset(self, rows: int) -> int:
        """How many rows the ranks before this one hold, given how many this one does."""
        if self.size == 1:
            return 0
        self._meet()
        return int(self.comm.exscan(int(rows)) or 0)

    def median(self, values: Array, weights: Array | None = None, overwrite: bool = False) -> float:
        """The exact median of all ranks' values, with weights as repeated rows.

        Only values of weight zero may be NaN. `overwrite` allows `values` to be reordered.
        """
        if self.size == 1 and weights is None:
            return _median.plain(values if overwrite else values.copy())
        return _median.weighted(self, values, weights)

    def together(self) -> AbstractContextManager[None]:
        """A block in which an error on one rank raises on all, and ranks share a node's cores.

        The block may nest, and may hold calls of these methods, but none on `comm` itself.
        """
        return _ALONE if self.size == 1 else self._together()

    @contextmanager
    def _together(self) -> Iterator[None]:
        try:
            with ExitStack() as stack:
                for pool, threads in self._thread_limits:
                    if pool.num_threads > threads:
                        stack.callback(pool.set_num_threads, pool.num_threads)
                        pool.set_num_threads(threads)
                yield
        except BaseException as error:
            if getattr(error, "_raised_on", None) != self.comm.py2f():
                self._meet(error)
            raise
        self._meet()

    def _meet(self, error: BaseException | None = None) -> None:
        """Learn whether any rank has failed, and if so raise its error on those that have not.

        Every exchange starts here, so a rank that fails meets the others wherever they are.
        """
        failed = np.array([self.size if error is None else self.rank])
        self.comm.Allreduce(self._mpi.IN_PLACE, failed, self._mpi.MIN)
        if (first := int(failed[0])) == self.size:
            return
        kind, message = self.comm.bcast(error and (_builtin_kind(error), str(error)), first)
        raised = error or kind(f"{message} (on rank {first})")
        vars(raised)["_raised_on"] = self.comm.py2f()
        if error is None:
            raise raised

    def _reduce(self, values: Any, operation: Any) -> Any:
        own = np.asarray(values)
        own = own.astype(np.float64 if own.dtype.kind == "f" else np.int64, order="C", copy=False)
        result = np.empty_like(own)
        self._meet()
        # Allreduce may round differently on each rank, which would send them down different paths.
        self.comm.Reduce(own, result, operation)
        self.comm.Bcast(result)
        return result if result.ndim else result.item()

    def _extreme(self, values: Any, operation: Any) -> Any:
        # MPI's comparisons may drop a NaN.
        extreme, missing = self._reduce(values, operation), self.sum(np.isnan(values))
        return np.where(missing, np.nan, extreme)[()] if np.any(missing) else extreme

    @cached_property
    def _thread_limits(self) -> list[tuple[Any, int]]:
        """Each loaded OpenMP or BLAS library, and the threads that this rank may give it."""
        threads = self.cores()
        if os.environ.get("OMP_NUM_THREADS"):
            return []
        with needs_extra("mpi"):
            from threadpoolctl import ThreadpoolController
        return [(pool, threads) for pool in ThreadpoolController().lib_controllers]

    def cores(self) -> int:
        """This rank's part of the cores that it may run on, which its neighbours may share."""
        affinity = getattr(os, "sched_getaffinity", None)
        own = sorted(affinity(0) if affinity else range(os.cpu_count() or 1))
        if self.size == 1:
            return len(own)
        self._meet()
        node = self.comm.Split_type(self._mpi.COMM_TYPE_SHARED)
        users = Counter(*cores for cores in node.allgather(own))
        node.Free()
        return max(1, int(sum(Fraction(1, users[core]) for core in own)))


def _builtin_kind(error: BaseException) -> type[BaseException]:
    """The nearest class of the error that any rank can make from a message alone."""
    return next(
        kind
        for kind in type(error).__mro__
        if issubclass(kind, BaseException)
        and kind.__module__ == "builtins"
        and not issubclass(kind, UnicodeError | BaseExceptionGroup)
    )

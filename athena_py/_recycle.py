"""Large results reuse the memory of the last one that was dropped.

From 32 MiB on, the C library takes each array afresh from the system, which clears it first; that
takes as long as computing a loss. The one spare block is marked as free, so the system takes it
back whenever memory is short.
"""

import contextlib
import mmap
import weakref

import numpy as np

from athena_py._arrays import Array

_SIZES = range(32 << 20, 256 << 20)  # The upper end bounds what `top` and `ps` still count
_SUPPORTED = hasattr(mmap, "MADV_HUGEPAGE")  # Only on Linux
_MADV_FREE = 8  # Linux's number, which the `mmap` of conda's Python does not name
_spare: dict[int, mmap.mmap] = {}


def empty_like(array: Array) -> Array:
    """As NumPy's, for a vector or a contiguous array."""
    size = array.nbytes
    if size < _SIZES.start:
        return np.empty_like(array)
    pages = _spare.pop(size, None)
    _spare.clear()
    if pages is None and _SUPPORTED and size in _SIZES:
        with contextlib.suppress(OSError):
            pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
            pages.madvise(mmap.MADV_HUGEPAGE)
    if pages is None:
        return np.empty_like(array)
    owner = np.frombuffer(pages, array.dtype)  # Every view of the result keeps this alive
    weakref.finalize(owner, _keep, pages).atexit = False
    return owner.reshape(array.shape, order="F" if array.flags.fnc else "C")


def _keep(pages: mmap.mmap) -> None:
    with contextlib.suppress(OSError):
        pages.madvise(_MADV_FREE)
        _spare.clear()
        _spare[len(pages)] = pages

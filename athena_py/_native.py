"""The only importer of the extension: picks the build that suits this processor."""

import ctypes
import importlib
import importlib.util
import os
from typing import Any

from numpy._core import _multiarray_umath  # type: ignore[attr-defined]

_X86_64_V3 = ("AVX", "AVX2", "FMA3", "F16C")
_FEATURES_NEEDED = {
    "baseline": (),
    "avx2": _X86_64_V3,
    "avx512": (*_X86_64_V3, "AVX512F", "AVX512BW", "AVX512CD", "AVX512DQ", "AVX512VL"),
}
_OMP_PAUSE_SOFT = 1
_SPINS_BEFORE_SLEEP = "2000"  # About 50 µs: twice what it costs to wake a thread

#: The builds that are installed and that this processor can run, slowest first.
available_isas = [
    name
    for name, features in _FEATURES_NEEDED.items()
    if all(_multiarray_umath.__cpu_features__.get(feature) for feature in features)
    and importlib.util.find_spec(f"athena_py._kernels_{name}")
]
if not available_isas:
    raise ImportError(
        f"athena_py has no compiled kernels for this processor in {os.path.dirname(__file__)}; "
        "install it with pip, and import it from outside its source folder"
    )
isa = os.environ.get("ATHENA_PY_ISA", "").strip().lower() or available_isas[-1]
if isa not in available_isas:
    raise ImportError(
        f"ATHENA_PY_ISA is {isa!r}, but this machine can run only: {', '.join(available_isas)}"
    )


def _load_kernels() -> Any:
    # By default libgomp's threads spin for milliseconds while they wait. That stalls every call
    # that has to share a core, with another process or with BLAS's threads. It reads this once.
    ours = not os.environ.keys() & {"GOMP_SPINCOUNT", "OMP_WAIT_POLICY"}
    if ours:
        os.environ["GOMP_SPINCOUNT"] = _SPINS_BEFORE_SLEEP
    try:
        return importlib.import_module(f"athena_py._kernels_{isa}")
    finally:
        if ours:
            del os.environ["GOMP_SPINCOUNT"]


kernels = _load_kernels()


class Handle(int):
    """The address of a Fortran loss, which lives as long as this number does."""

    def __del__(self, free: Any = kernels.free_loss) -> None:
        free(self)


def _guard_forks() -> None:
    # libgomp hangs in a child that inherits a pool of threads. Workers get one thread each, and
    # where the runtime can release its pool first, they may safely ask for more.
    os.register_at_fork(after_in_child=lambda: kernels.set_threads(1))
    release = getattr(ctypes.CDLL(kernels.__file__), "omp_pause_resource_all", None)
    if release is not None:
        os.register_at_fork(before=lambda: release(_OMP_PAUSE_SOFT))


if hasattr(os, "register_at_fork"):
    _guard_forks()

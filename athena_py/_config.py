"""What this installation runs."""

lazy from importlib.metadata import version

import numpy as np

from athena_py import _native


def get_config() -> dict[str, str | int]:
    """Return the version, instruction set, threads and compiler in use."""
    threads, openmp, compiler = _native.kernels.get_runtime()
    return {
        "athena_py": version("athena_py"),
        "instruction set": _native.isa,
        "available": ", ".join(_native.available_isas),
        "threads": threads,
        "OpenMP": openmp or "not built in",
        "compiler": compiler.decode().strip(),
        "NumPy": np.__version__,
    }


def show_config() -> None:
    """Print the version, instruction set, threads and compiler in use."""
    for key, value in get_config().items():
        print(f"{key + ':':<17}{value}")

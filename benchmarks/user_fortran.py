"""compile_loss against the built-in losses, and the Fortran call against the Python one."""

import ctypes
import itertools
import os
import statistics
import subprocess
import sys
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
from harness import BURST_SECONDS, Row, burst, duration, race, report, wanted

import athena_py
from athena_py import _native, parity

HERE = Path(__file__).parent
STYLES = ["huber_loop", "huber_arrays", "huber_where", "cauchy_arrays"]
WITHIN = 0.77  # No more than 1.3 times the built-in loss's time
rng = np.random.default_rng(0)


def compiled(style):
    return parity.compile_loss(HERE / "user_losses.f90", f"{style}_type")()


def agree(ours, theirs):
    for part, right in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(part, right, rtol=1e-5)


def compiled_losses():
    cases = [(style, size, "float64") for style in STYLES for size in (10**4, 10**6)]
    cases += [("huber_loop", size, "float64") for size in (100, 10**7)]
    cases += [("huber_loop", size, "float32") for size in (10**4, 10**7)]
    for style, size, dtype in cases:
        case = f"compiled {style.replace('_', ', ')}, {size:,} {dtype}"
        if wanted(case):
            p, y = rng.normal(size=(2, size)).astype(dtype)
            losses = compiled(style), athena_py.get_loss(style.split("_")[0])
            ours, built_in = (partial(loss.value_and_gradient, p, y) for loss in losses)
            yield race(case, ours, {"built in": built_in}, agree, target=WITHIN, rounds=9)
    if wanted(case := "compiled huber, loop, fit_linear on 200,000 x 20"):
        X = rng.normal(size=(200_000, 20))
        y = X.sum(axis=1) + rng.standard_t(2, len(X))
        ours, built_in = (
            lambda loss=loss: athena_py.fit_linear(X, y, loss).coef
            for loss in (compiled("huber_loop"), athena_py.HuberLoss())
        )
        yield race(case, ours, {"built in": built_in}, agree, target=WITHIN)


@cache
def fortran_caller():
    """Installs the library under build/, and links fortran_calls.f90 as any program would."""
    folder = HERE.parent / "build" / "benchmark-library"
    run = partial(subprocess.run, check=True, stdout=subprocess.PIPE, text=True)
    options = [f"--prefix={folder}/prefix", "--libdir=lib", f"-Disas={_native.isa}"]
    run(["meson", "setup", folder, HERE.parent, *options])
    run(["meson", "install", "-C", folder])
    flags = run(["pkg-config", "--cflags", "--libs", f"{folder}/prefix/lib/pkgconfig/athena_py.pc"])
    command = ["gfortran", "-O2", "-shared", "-fPIC", HERE / "fortran_calls.f90", "-o", "calls.so"]
    run([*command, *flags.stdout.split()], cwd=folder)
    caller = ctypes.CDLL(folder / "calls.so").repeat_call
    caller.restype = ctypes.c_double
    return caller


def fortran_calls():
    losses = [athena_py.HuberLoss(), athena_py.BCELoss(), athena_py.CCELoss(from_logits=True)]
    shapes = [(10, 10), (1000, 10), (100_000, 10)]
    for (which, loss), shape, gradient in itertools.product(enumerate(losses), shapes, (0, 1)):
        what = "value and gradient" if gradient else "value"
        case = f"Fortran call, {loss.name} {what}, {shape[0]:,} x {shape[1]}"
        if not wanted(case) or (which and shape[0] == 1000) or (which and not gradient):
            continue
        p, y, out = rng.random((3, *shape))
        python = partial(loss.value_and_gradient if gradient else loss, p, y)
        arrays = (array.ctypes for array in (p, y, out))
        fortran = partial(fortran_caller(), which, gradient, *shape[::-1], *arrays)
        agree((fortran(1), out)[: 1 + gradient], python() if gradient else [python()])
        repeats = max(1, int(BURST_SECONDS / burst(python, 3)))
        times = [
            (burst(partial(fortran, repeats), 1) / repeats, burst(python, repeats))
            for _ in range(15)
        ]
        ours, theirs = map(statistics.median, zip(*times, strict=True))
        yield Row(case, ours, "Python call", theirs, target=1)


def waiting_times():
    if not wanted("waiting"):
        return
    script = (
        "import athena_py, time; start = time.perf_counter(); from athena_py import parity; "
        f"parity.compile_loss({os.fspath(HERE / 'user_losses.f90')!r}, 'huber_loop_type')(); "
        "print(time.perf_counter() - start)"
    )
    compiled("huber_loop")
    loading = float(subprocess.check_output([sys.executable, "-P", "-c", script]))
    planted = HERE.parent / "tests" / "parity" / "planted.F90"
    candidate = parity.FortranCandidate(planted, flags="-DBYTES=8")
    os.environ["LOSS"] = "bce"
    start = time.perf_counter()
    parity.assert_parity(candidate, "bce")
    yield (
        f"A new process imports `parity` and loads a cached loss in {duration(loading)} (target "
        f"100 ms). Comparing a built Fortran BCE takes {duration(time.perf_counter() - start)} "
        "(target 1 s)."
    )


if __name__ == "__main__":
    report(itertools.chain(compiled_losses(), fortran_calls(), waiting_times()))

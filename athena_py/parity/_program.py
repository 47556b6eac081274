"""Existing Fortran as a candidate: built into a program, and run in a child process."""

import contextlib
import graphlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike

from athena_py._arrays import FLOAT32, FLOAT64, Array, as_real
from athena_py.losses._base import positive
from athena_py.parity import _sources
from athena_py.parity._case_file import MODULE, read_results, shipped, write_cases
from athena_py.parity._cases import Case
from athena_py.parity._judge import Run
from athena_py.parity._report import Finding
from athena_py.parity._sources import BuildError, run_tool

FORM = """\
subroutine {name}(elements, samples, predicted, expected, value, gradient)
  integer, intent(in) :: elements, samples
  real(wp), intent(in) :: predicted(elements, samples), expected(elements, samples)
  real(wp), intent(out) :: value, gradient(elements, samples)"""

# Valid in fixed and free form. At the end of the user's own file, the compiler checks the call
# even of an external subroutine, which tells us its kind and catches a wrong argument list.
_BRIDGE = """
      subroutine athena_py_bridge(m, n, p, y, v, g)
      {use}
      integer, parameter :: wp = selected_real_kind({digits})
      integer, intent(in) :: m, n
      real(wp), intent(in) :: p(m, n), y(m, n)
      real(wp), intent(out) :: v, g(m, n)
      call {name}(m, n, p, y, v, g) ! athena_py_call
      end subroutine
"""
_MAIN = """\
program athena_py_main
  use athena_py__cases, only: run_cases{bits}
  external :: athena_py_bridge
  character(len=4096) :: cases, results
  call get_command_argument(1, cases)
  call get_command_argument(2, results)
  call run_cases{bits}(athena_py_bridge, trim(cases), trim(results))
end program
"""
# The flags that change a call, which our main program must share with the user's code.
_CALLING_FLAGS = ("-fdefault-integer-8", "-fno-underscoring", "-fsecond-underscore")


class FortranCandidate:
    """Existing Fortran, built for `compare`. A stop, crash or hang in it becomes a finding.

    One of the sources holds a subroutine of this form, in a module or not, where `wp` is real32
    or real64:

        subroutine candidate(elements, samples, predicted, expected, value, gradient)
          integer, intent(in) :: elements, samples
          real(wp), intent(in) :: predicted(elements, samples), expected(elements, samples)
          real(wp), intent(out) :: value, gradient(elements, samples)

    Args:
        sources: A file or its text, or several in any order, with no main program.
        subroutine: The name of that subroutine.
        flags: For the compiler, which is `$FC` or gfortran.
        libraries: Names such as "lapack", paths, or flags for the linker.
        timeout: The seconds without a new result after which it counts as hung.

    Raises:
        BuildError: With the compiler's message.
    """

    def __init__(
        self,
        sources: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        subroutine: str = "candidate",
        *,
        flags: str | Iterable[str] = (),
        libraries: str | Iterable[Any] = (),
        timeout: float = 10.0,
    ) -> None:
        texts = _sources.as_files(sources, "sources")
        self.sources = list(texts)
        self.subroutine = _sources.as_identifier(subroutine, "subroutine")
        self.timeout = positive("timeout", timeout)
        self._folder = Path(tempfile.mkdtemp(prefix="athena_py-"))
        weakref.finalize(self, _remove, self._folder, os.getpid())
        #: That of the subroutine's arguments.
        self.precision = self._build(texts, _sources.as_words(flags), _sources.as_words(libraries))

    def __repr__(self) -> str:
        return f"FortranCandidate({[path.name for path in self.sources]}, {self.subroutine!r})"

    def __call__(self, predicted: ArrayLike, expected: ArrayLike) -> tuple[Any, Array]:
        """Return the value and gradient for one input of (samples, elements) or (samples,)."""
        p, y = as_real(predicted, "predicted"), as_real(expected, "expected")
        if p.shape != y.shape:
            raise ValueError(f"predicted has shape {p.shape} but expected has shape {y.shape}")
        rows = len(np.atleast_1d(p))
        case = Case("given", *(part.reshape(rows, -1).astype(self.precision) for part in (p, y)))
        run = self.run([case])
        if run.failures:
            raise RuntimeError(run.failures[0].message)
        value, gradient = run.results[case]
        return self.precision.type(value), np.array(gradient, self.precision).reshape(p.shape)

    def run(self, cases: list[Case]) -> Run:
        """Run the cases in one child process, up to the first that ends it."""
        if all(case.predicted.itemsize > self.precision.itemsize for case in cases):
            raise ValueError(f"precision is float64, but {self.subroutine} takes real32")
        with tempfile.TemporaryDirectory(dir=self._folder) as folder:
            inputs, results = Path(folder, "cases"), Path(folder, "results")
            identity = write_cases(inputs, cases)
            results.touch()
            timeout = (
                self.timeout + max(case.predicted.size for case in cases) // 100_000
            )  # To read it
            ending = _supervise([self._folder / "program", inputs, results], results, timeout)
            if not results.stat().st_size:
                return Run(failures=[Finding("run", *ending)])
            run = read_results(results, identity, cases, ending)
        if ending[0] != "stop" and not run.failures:
            run.failures.append(Finding("run", ending[0], f"after its last case {ending[1]}"))
        return run

    def _build(
        self, texts: dict[Path, str], flags: list[str], libraries: list[str]
    ) -> np.dtype[Any]:
        folder = self._folder
        wrapper, module = self._find_subroutine(texts)
        compiler = _sources.as_words(os.environ.get("FC") or "gfortran")
        flags = [*map(_anchored, flags), *(f"-I{path.parent}" for path in self.sources)]
        flags = [flag for flag in flags if flag != "-w"]  # It would hide a mismatched argument

        in_english = os.environ | {"LC_ALL": "C"}

        def compile_file(path: Path, *options: str) -> str:
            return run_tool([*compiler, *options, "-c", str(path)], folder, in_english)

        objects = {path: f"{number}.o" for number, path in enumerate(_in_build_order(texts))}
        for path, output in objects.items():
            if not path.exists():  # Given as text
                (folder / path.name).write_text(texts[path], "latin-1")
            compile_file(path if path.exists() else Path(path.name), *flags, "-o", output)

        def complaint(dtype: np.dtype[Any]) -> str:
            """Compile the wrapper's file again with the bridge, so that any error is the call's."""
            use = f"use {module}, only: {self.subroutine}" if module else ""
            bridge = _BRIDGE.format(use=use, digits=np.finfo(dtype).precision, name=self.subroutine)
            bridged = folder / f"bridged{wrapper.suffix}"
            bridged.write_text(texts[wrapper] + bridge, "latin-1")
            try:
                said = compile_file(bridged, *flags, "-o", f"{dtype}.o")
            except BuildError as error:
                return str(error)
            return said if re.search(r"athena_py_call\n.*\n.*argument", said) else ""

        as_single, as_double = complaint(FLOAT32), complaint(FLOAT64)
        if as_single and as_double:
            raise BuildError(
                f"{self.subroutine} in {wrapper} must have this form, with wp real32 or real64:\n"
                f"{FORM.format(name=self.subroutine)}\n{min(as_double, as_single, key=len)}"
            )
        if not (as_single or as_double or "-freal-4-real-8" in flags):
            raise BuildError(
                f"{compiler[0]} cannot tell {self.subroutine}'s kind; put it in a module"
            )
        precision = FLOAT32 if as_double else FLOAT64
        objects[wrapper] = f"{precision}.o"

        main = folder / "main.f90"
        main.write_text(shipped(MODULE) + _MAIN.format(bits=8 * precision.itemsize))
        compile_file(main, *(flag for flag in flags if flag in _CALLING_FLAGS))
        linking = [*_link_words(library) for library in libraries]
        run_tool(
            [*compiler, *flags, "main.o", *objects.values(), *linking, "-o", "program"], folder
        )
        return precision

    def _find_subroutine(self, texts: dict[Path, str]) -> tuple[Path, str | None]:
        start = re.compile(rf"(?!end\b)(\w+\s+)*subroutine\s+{self.subroutine}\b", re.I)
        for path, text in texts.items():
            depth = 0  # Of interface blocks, which only declare it
            for module, line in _sources.scopes(path.name, text):
                depth += bool(re.match(r"(abstract\s+)?interface\b(?!\s*=)", line, re.I))
                depth -= bool(re.match(r"end\s*interface\b", line, re.I))
                if start.match(line) and not depth:
                    return path, module
        raise ValueError(
            f"no source has a subroutine {self.subroutine}; name yours with subroutine=, "
            f"or write one:\n{FORM.format(name=self.subroutine)}"
        )


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _anchored(word: str) -> str:
    """Make a path in a flag absolute, since the compiler runs in another folder."""
    if word[:2] in ("-I", "-L") and word[2:]:
        return word[:2] + os.path.abspath(word[2:])
    return os.path.abspath(word) if os.path.exists(word) else word


def _link_words(library: str) -> list[str]:
    if re.fullmatch(r"\w[\w+-]*", library) and not os.path.isfile(library):
        return [f"-l{library}"]
    word = _anchored(library)
    if word.startswith("-L") and word[2:]:
        return [word, f"-Wl,-rpath,{word[2:]}"]
    return [word, f"-Wl,-rpath,{os.path.dirname(word)}"] if os.path.isfile(word) else [word]


def _in_build_order(texts: dict[Path, str]) -> list[Path]:
    homes = {
        module: path
        for path, text in texts.items()
        for module in _sources.modules_defined(path.name, text)
    }
    needs = {
        path: {homes.get(module, path) for module in _sources.modules_used(path.name, text)}
        - {path}
        for path, text in texts.items()
    }
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError:  # Perhaps only in code that the preprocessor drops
        return list(texts)


def _supervise(command: list[Path], results: Path, timeout: float) -> tuple[str, str]:
    """Run the program until it ends or its results stop growing; return how, and its last words."""
    tail: deque[bytes] = deque(maxlen=16)

    def listen(stream: IO[bytes]) -> None:
        with stream:
            tail.extend(iter(lambda: stream.readline(400), b""))

    child = subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env={
            "GFORTRAN_UNBUFFERED_PRECONNECTED": "y",
            "GFORTRAN_ERROR_BACKTRACE": "n",
            **os.environ,
        },
        process_group=0,
    )
    listener = threading.Thread(target=listen, args=[child.stdout], daemon=True)
    listener.start()
    status, written, deadline = None, 0, time.monotonic() + timeout
    try:
        while status is None and time.monotonic() < deadline:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = child.wait(0.1)
            if written != (written := results.stat().st_size):
                deadline = time.monotonic() + timeout
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
    listener.join(1)

    if status is None:
        cause, message = "hang", f"it gave no result for {timeout:g} s, and was killed"
    elif status < 0:
        cause, message = "crash", f"it died of signal {-status} ({signal.strsignal(-status)})"
    else:
        cause, message = "stop", f"it stopped the program, with status {status}"
    said = [line.decode(errors="replace").rstrip() for line in list(tail)]
    return cause, "\n  | ".join([message, *filter(None, said)])

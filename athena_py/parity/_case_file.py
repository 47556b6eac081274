"""Files of cases and of results, as fortran/athena_py__cases.f90 reads and writes them."""

import os
import zlib
from collections.abc import Iterable, Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np

from athena_py._arrays import FLOAT32, FLOAT64, Array
from athena_py.parity._cases import Case, make_cases
from athena_py.parity._judge import Run
from athena_py.parity._reference import Reference
from athena_py.parity._report import Finding, describe_input

VERSION = 1
MODULE = "athena_py__cases.f90"

type FilePath = str | os.PathLike[str]


def shipped(name: str) -> str:
    """Return the text of one of the Fortran files in this package."""
    return (resources.files("athena_py.parity") / "fortran" / name).read_text()


def export_cases(
    path: FilePath,
    reference: Any,
    *,
    precision: Any = None,
    shapes: Iterable[Any] = (),
    soft_targets: bool = True,
    seed: int = 0,
) -> Path:
    """Write `compare`'s cases, with the right answers, for code that must be built elsewhere.

    The Fortran module that runs them, athena_py__cases.f90, is written beside `path`, and its path
    is returned. `check_results` judges what it writes. The options are those of `compare`.
    """
    right = Reference(reference)
    cases = make_cases(right, precision, shapes, soft_targets, seed)
    module = Path(path).with_name(MODULE)
    write_cases(path, cases, [right(case.predicted, case.expected) for case in cases])
    module.write_text(shipped(MODULE))
    return module


def write_cases(path: FilePath, cases: list[Case], answers: list[Any] | None = None) -> int:
    """Return the file's identity, which its results repeat."""
    identity = _identity(cases)
    with open(path, "w") as file:
        file.write(f"athena_py-cases {VERSION} {identity} {len(cases)} {int(bool(answers))}\n")
        for number, case in enumerate(cases):
            samples, elements = case.predicted.shape
            file.write(f"{case.kind} {8 * case.predicted.itemsize} {elements} {samples}\n")
            for part in (case.predicted, case.expected, *(answers[number] if answers else ())):
                file.writelines(f"{entry!r}\n" for entry in np.ravel(part).tolist())
    return identity


def _identity(cases: list[Case]) -> int:
    checksum = 0
    for case in cases:
        for part in (case.predicted, case.expected):
            checksum = zlib.crc32(part.astype("<f8").tobytes(), checksum)
    return checksum >> 1  # Fits a Fortran default integer


class _Words:
    """Reads a file word by word, after checking its first two."""

    def __init__(self, path: FilePath, what: str) -> None:
        self.words, self.position = Path(path).read_text(errors="replace").split(), 2
        if self.words[:1] != [f"athena_py-{what}"]:
            raise ValueError(f"{path} is not a file of parity {what}")
        if self.words[1:2] != [str(VERSION)]:
            raise ValueError(
                f"{path} has format version {''.join(self.words[1:2])}, but this athena_py reads "
                f"version {VERSION}; export the cases again"
            )

    def take(self, count: int) -> list[str]:
        words = self.words[self.position : self.position + count]
        if len(words) != count:
            raise EOFError("it ends too soon")
        self.position += count
        return words

    def table(self, *shape: int) -> Array:
        return np.array(self.take(int(np.prod(shape))), FLOAT64).reshape(shape)


def read_cases(path: FilePath, reference: Reference) -> tuple[int, list[Case]]:
    """Return the file's identity and cases, provided that it holds this reference's answers."""
    words, cases, answers = _Words(path, "cases"), [], []
    try:
        identity, count, _ = map(int, words.take(3))
        for _ in range(count):
            kind, bits, elements, samples = words.take(4)
            shape, dtype = (int(samples), int(elements)), FLOAT32 if bits == "32" else FLOAT64
            cases.append(Case(kind, *(words.table(*shape).astype(dtype) for _ in range(2))))
            answers.append(np.append(words.table(), words.table(*shape)))
        if _identity(cases) != identity:
            raise ValueError("its inputs do not match its checksum")
    except (EOFError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    for case, stored in zip(cases, answers, strict=True):
        if case.kind == "ordinary" and not _gives(reference, case, stored):
            raise ValueError(f"{path} was exported for another reference than {reference.name}")
    return identity, cases


def _gives(reference: Reference, case: Case, stored: Array) -> bool:
    try:
        answer = np.append(*reference(case.predicted, case.expected))
    except ValueError:
        return False
    return bool(np.allclose(answer, stored, rtol=1e-6, atol=1e-6 * abs(stored[1:]).max()))


def read_results(
    path: FilePath, identity: int, cases: list[Case], ending: tuple[str, str] | None = None
) -> Run:
    """Return the results. If they break off, `ending` gives the cause and a message."""
    words, run = _Words(path, "results"), Run()
    try:
        their_identity, bits = map(int, words.take(2))
    except (EOFError, ValueError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    if their_identity != identity:
        raise ValueError(f"{path} holds the results of another file of cases")
    due = list(_due(cases, bits))
    if not due:
        raise ValueError(f"{path} is from float32 code, but the cases are all float64")
    for number, case in due:
        try:
            if words.take(1) != [str(number)]:
                raise ValueError("it is out of order")
            result = words.table(), words.table(*case.predicted.shape)
            words.take(1)  # "end": without it the last number might be cut short
        except EOFError:
            cause, message = ending or ("stop", "the results break off")
            where = describe_input(case.predicted, case.expected)
            run.failures.append(Finding("run", cause, f"{message}\n  at case {number}: {where}"))
            break
        except ValueError as error:
            raise ValueError(f"{path} is damaged at case {number}: {error}") from error
        run.results[case] = result
    return run


def _due(cases: list[Case], bits: int) -> Iterator[tuple[int, Case]]:
    for number, case in enumerate(cases, 1):
        if 8 * case.predicted.itemsize <= bits:
            yield number, case

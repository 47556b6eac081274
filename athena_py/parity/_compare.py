"""The comparisons that users call."""

import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from athena_py._arrays import FLOAT64, Array, as_real
from athena_py.parity._case_file import read_cases, read_results
from athena_py.parity._cases import Case, make_cases
from athena_py.parity._judge import Run, judge
from athena_py.parity._program import FortranCandidate
from athena_py.parity._reference import Reference, as_function, unwrap
from athena_py.parity._report import Finding, Report, describe_input
from athena_py.parity._sources import is_source


def compare(
    candidate: Any,
    reference: Any,
    *,
    precision: Any = None,
    shapes: Iterable[Any] = (),
    soft_targets: bool = True,
    seed: int = 0,
) -> Report:
    """Check a candidate's value and gradient against a reference's, and name what is wrong.

    Args:
        candidate: A function of `(predicted, expected)`, both (samples, elements), that returns
            `(value, gradient)`; or a loss, its name, a `FortranCandidate` or its sources.
        reference: A pointwise loss or its name, an `upstream_loss`, or such a function.
        precision: "float32" or "float64". By default, each that the two sides have.
        shapes: Further (samples, elements) to try.
        soft_targets: Whether a cross-entropy is also tried on targets between 0 and 1.
        seed: Chooses the random inputs.
    """
    if isinstance(reference, FortranCandidate):
        raise TypeError("reference is a FortranCandidate; pass that first, as the candidate")
    if is_source(candidate):
        candidate = FortranCandidate(candidate)
    candidate = unwrap(candidate)
    function = as_function(candidate, "candidate")
    right = Reference(reference, like=candidate)
    if precision is None:
        precision = getattr(candidate, "precision", None)
    cases = make_cases(right, precision, shapes, soft_targets, seed)
    run = candidate.run(cases) if isinstance(candidate, FortranCandidate) else _run(function, cases)
    return judge(right, cases, run)


def assert_parity(candidate: Any, reference: Any, **options: Any) -> Report:
    """Run `compare`, and raise an `AssertionError` that holds the report unless it passed."""
    __tracebackhide__ = True  # pytest then shows the caller's line
    report = compare(candidate, reference, **options)
    if not report.passed:
        raise AssertionError(str(report))
    return report


def check_results(
    cases: str | os.PathLike[str], results: str | os.PathLike[str], reference: Any
) -> Report:
    """Judge the results that a program wrote for a file from `export_cases(cases, reference)`."""
    right = Reference(reference)
    identity, exported = read_cases(cases, right)
    return judge(right, exported, read_results(results, identity, exported))


def _run(function: Callable[[Array, Array], Any], cases: list[Case]) -> Run:
    run, broken = Run(), {}
    for case in cases:
        try:
            with np.errstate(all="ignore"):
                returned = function(case.predicted.copy(), case.expected.copy())
            value, gradient = _as_result(returned)
        except (Exception, SystemExit) as error:
            cause, message = "crash", f"it raised {type(error).__name__}: {error}"
        else:
            shape = case.predicted.shape
            if value.size != 1:
                cause, message = "wrong shape", f"its value has shape {value.shape}, not ()"
            elif gradient is not None and gradient.shape != shape:
                cause = "transposed layout" if gradient.shape == shape[::-1] else "wrong shape"
                message = f"its gradient has shape {gradient.shape}, not {shape}"
            else:
                run.results[case] = value.reshape(()), gradient
                continue
        if cause not in broken:
            where = describe_input(case.predicted, case.expected)
            broken[cause] = Finding("run", cause, f"{message}\n  for {where}")
    run.failures += broken.values()
    return run


def _as_result(returned: Any) -> tuple[Array, Array | None]:
    if not isinstance(returned, tuple | list):
        return as_real(returned, "its value").astype(FLOAT64), None
    if len(returned) != 2:
        raise TypeError(f"a candidate must return (value, gradient), not {len(returned)} items")
    value, gradient = as_real(returned[0], "its value"), as_real(returned[1], "its gradient")
    return value.astype(FLOAT64), gradient.astype(FLOAT64)

"""Turns a candidate's results into a report."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from athena_py._arrays import FLOAT32, FLOAT64, Array
from athena_py.parity._cases import SMALL, Case
from athena_py.parity._diagnose import CHECKS, Trial, diagnose
from athena_py.parity._reference import Reference
from athena_py.parity._report import Discrepancy, Finding, Report
from athena_py.parity._tolerance import Tolerances, Verdict

#: An epsilon above these changes the loss of everyday probabilities, and is no longer excused.
MAX_FLOOR, MAX_SHIFT = 1.01e-4, 1.01e-5

_NOTES = {
    Verdict.KINK: ("kink", "it takes another slope between those on the two sides of a kink"),
    Verdict.CANCELLATION: (
        "cancellation",
        "some results near zero are right in absolute terms, but have few right digits",
    ),
    Verdict.FLOOR: (
        "epsilon floor",
        "it differs as far as another epsilon, or another way of applying it, explains",
    ),
}


@dataclass
class Run:
    """What a candidate returned for each case, and how it broke, if it did."""

    results: dict[Case, tuple[Array, Array | None]] = field(default_factory=dict)
    failures: list[Finding] = field(default_factory=list)


def judge(reference: Reference, cases: list[Case], run: Run) -> Report:
    """Check the value, the gradient, and the one against the other."""
    with np.errstate(all="ignore"):
        tolerances = Tolerances(reference, *_floor_and_shift(reference, run))
        trials: dict[str, list[Trial]] = {check: [] for check in CHECKS}
        for case, results in run.results.items():
            bands = tolerances.bands(case, case.predicted.dtype)
            for check, band, result in zip(CHECKS, bands, results, strict=True):
                if result is not None:
                    trials[check].append(Trial(case, result, band, band.verdicts(result)))

        failures, notes, errors = list(run.failures), [], []
        roundings: list[Discrepancy] = []
        for check, done in trials.items():
            if wrong := list(_discrepancies(check, done, Verdict.WRONG)):
                example = _smallest(wrong)
                failures += [Finding(check, *c, example) for c in diagnose(check, done, tolerances)]
                errors += wrong
                continue
            roundings += _discrepancies(check, done, Verdict.EQUAL)
            notes += _notes(check, done)
        if trials["value"] and not trials["gradient"] and not run.failures:
            notes.append(Finding("gradient", "not checked", "the candidate returns only a value"))
        if inconsistent := list(_inconsistencies(cases, trials)):
            message = "the gradient is not the derivative of the candidate's own value"
            inherited = reference.is_upstream and not errors
            if inherited:
                message += ", just as in athena"
            finding = Finding("consistency", "inconsistent", message, _smallest(inconsistent))
            (notes if inherited else failures).append(finding)
        worst = max(errors or roundings, key=_severity, default=None)

    ran = run.results or cases
    precisions = tuple(sorted({case.predicted.dtype.name for case in ran}))
    return Report(reference.name, len(run.results), precisions, failures, notes, worst)


def _notes(check: str, trials: list[Trial]) -> list[Finding]:
    excused = {verdict: list(_discrepancies(check, trials, verdict)) for verdict in _NOTES}
    if excused[Verdict.FLOOR]:  # It explains the smaller differences too
        del excused[Verdict.CANCELLATION]
    return [
        Finding(check, *_NOTES[why], _smallest(found)) for why, found in excused.items() if found
    ]


def _floor_and_shift(reference: Reference, run: Run) -> tuple[float, float]:
    """Read the candidate's epsilon off the edge cases with target 1.

    At p = 0 a floor gives -ln(epsilon) and the slope -1/epsilon. One that is added to p also shows
    at p = 1/2, where any precision has the exact slope, and makes the loss at p = 1 negative.
    """
    floors, shifts = [reference.epsilon], [0.0]
    for case, (value, gradient) in run.results.items():
        if not (reference.probabilities and case.kind == "edge" and case.expected.flat[0] == 1):
            continue
        right_value, right_gradient = reference(case.predicted, case.expected)
        ratio = np.nan if gradient is None else right_gradient.flat[0] / gradient.flat[0]
        match case.predicted.flat[0]:
            case 0:
                floors += [
                    float(reference.epsilon ** (value / right_value)),
                    reference.epsilon * ratio,
                ]
            case 0.5:
                shifts.append(MAX_SHIFT if gradient is None else abs(ratio - 1))
            case 1:
                shifts.append(right_value - float(value))
    floor = max(floors[:1] + [floor for floor in floors if floor <= MAX_FLOOR])
    return floor, min(floor, max(shifts), MAX_SHIFT)


def _discrepancies(check: str, trials: list[Trial], verdict: Verdict) -> Iterator[Discrepancy]:
    """The worst entry with this verdict, from each trial that has one."""
    for trial in trials:
        chosen = trial.verdicts == verdict
        if verdict == Verdict.EQUAL:  # Relative error means nothing for an answer lost in rounding
            low, high = trial.band.limits[verdict]
            chosen &= high - low <= 0.1 * abs(trial.band.answer)
        if chosen.any():
            got, wanted, case = trial.result, trial.band.answer, trial.case
            error = np.nan_to_num(abs(got - wanted) / abs(wanted), nan=np.inf, posinf=np.inf)
            error = np.where(got == wanted, 0, error)
            at = np.unravel_index(np.argmax(np.where(chosen, error, -1)), got.shape)
            pair, index = (case.predicted, case.expected), tuple(map(int, at))
            yield Discrepancy(check, float(got[at]), float(wanted[at]), *pair, index)


def _smallest(found: list[Discrepancy]) -> Discrepancy:
    """Of the smallest inputs the plainest, unless another shows a wrong sign."""
    return min(found, key=lambda each: (each.predicted.size, not each.got * each.wanted < 0))


def _severity(found: Discrepancy) -> tuple[bool, float, int]:
    """Prefers an input that can be shown, and the smaller of two that are about as bad."""
    size = found.predicted.size
    return size <= SMALL, float(f"{found.relative:.2g}"), -size


def _inconsistencies(cases: list[Case], trials: dict[str, list[Trial]]) -> Iterator[Discrepancy]:
    """Over each step, the change in value must lie between what the two ends' slopes predict."""
    values, gradients = ({trial.case: trial for trial in trials[check]} for check in CHECKS)
    for start, end in itertools.pairwise(cases):
        if end.kind != "step" or start not in gradients or end not in gradients:
            continue
        moved = end.predicted.astype(FLOAT64) - start.predicted
        at = tuple(map(int, np.unravel_index(np.argmax(moved), moved.shape)))
        slopes = [float(gradients[case].result[at]) for case in (start, end)]
        secant = float((values[end].result - values[start].result) / moved[at])
        noise = values[start].band.width
        if values[start].wrong or values[end].wrong:  # Perhaps rounded to float32, or far larger
            size = abs(values[start].result) + abs(slopes[0]) * abs(start.predicted).max()
            noise = noise + 8 * np.finfo(FLOAT32).eps * size
        slack = noise / moved[at] + gradients[start].band.width[at] + 1e-3 * abs(secant)
        if secant < min(slopes) - slack or secant > max(slopes) + slack:
            yield Discrepancy("consistency", slopes[0], secant, start.predicted, start.expected, at)

"""Names the cause of a wrong value or gradient, by making the usual mistakes with the reference."""

import copy
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from athena_py._arrays import FLOAT32, Array
from athena_py.losses import PointwiseLoss
from athena_py.losses._domains import Domain
from athena_py.parity._cases import SMALL, Case
from athena_py.parity._reference import Reference
from athena_py.parity._tolerance import Band, Tolerances, Verdict

type Cause = tuple[str, str]  # A short name and a sentence
type Answers = Callable[[Array, Array], tuple[float, Array]]

CHECKS = ("value", "gradient")
# Loose enough for float32 and any floor on ordinary inputs; tight enough to rule out chance.
_MATCH = 2e-4
_SWAPPED = ("swapped arguments", "predicted and expected are exchanged")
_REVERSED = ("lost sign", "its sign is reversed")


@dataclass(eq=False)
class Trial:
    """The candidate's value, or its gradient, on one case."""

    case: Case
    result: Array
    band: Band
    verdicts: Array

    @property
    def wrong(self) -> Array:
        wrong: Array = self.verdicts == Verdict.WRONG
        return wrong


def diagnose(check: str, trials: list[Trial], tolerances: Tolerances) -> list[Cause]:
    """Return at least one cause for the failures among these trials."""
    failed = [trial for trial in trials if trial.wrong.any()]
    if _single_precision(check, failed, tolerances):
        return [
            (
                "single precision",
                "float64 results are only as accurate as float32; look for a default `real` or a "
                'constant without its kind, or pass precision="float32" if that is intended',
            )
        ]
    for kind in ("soft", "ordinary"):
        plain = [t for t in trials if t.case.kind == kind and t.case.predicted.size <= SMALL]
        if any(trial.wrong.any() for trial in plain) and (
            causes := _usual_mistake(check, plain, tolerances.reference)
            or _other_parameter(check, plain, tolerances.reference)
        ):
            return causes
    return [_where(failed, tolerances.reference)]


def _single_precision(check: str, failed: list[Trial], tolerances: Tolerances) -> bool:
    if any(trial.case.predicted.dtype == FLOAT32 for trial in failed):
        return False
    # Rounding an input to float32 can move it off an edge, with any effect.
    inside = [trial for trial in failed if trial.case.kind != "edge"]
    return bool(inside) and all(
        tolerances.bands(t.case, FLOAT32)[CHECKS.index(check)].verdicts(t.result).max()
        < Verdict.WRONG
        for t in inside
    )


def _mistakes(loss: Reference) -> Iterator[tuple[Cause | None, Answers]]:
    def transposed(table: Array) -> Array:
        """The same memory, read with its sides exchanged."""
        return table.reshape(table.shape[::-1]).T

    def restored(table: Array) -> Array:
        return table.T.reshape(table.shape)

    def same(table: Array) -> Array:
        return table

    def layout(text: str, *changes: Callable[[Array], Array]) -> tuple[Cause, Answers]:
        def answers(p: Array, y: Array) -> tuple[float, Array]:
            value, gradient = loss(changes[0](p), changes[1](y))
            return value, changes[2](gradient)

        return ("transposed layout", text), answers

    yield None, loss
    yield _SWAPPED, lambda p, y: loss(y, p)
    exchanged = "samples and elements are exchanged"
    yield layout(exchanged, np.transpose, np.transpose, np.transpose)
    yield layout(exchanged, transposed, transposed, restored)
    for change, back in ((transposed, restored), (restored, transposed)):
        yield layout("the gradient is stored in transposed order", same, same, change)
        yield layout("expected is read in transposed order", same, change, same)
        yield layout("predicted is read in transposed order", change, same, back)
        yield layout("predicted is read in transposed order", change, same, same)


_COUNTS: list[tuple[Cause | None, tuple[int, int]]] = [
    (None, (0, 0)),
    (("sum against mean", "it is not divided by the count of all elements"), (1, 1)),
    (("sum against mean", "it is not divided by the number of samples"), (1, 0)),
    (("sum against mean", "it sums each sample's elements, not averaging them"), (0, 1)),
    (("sum against mean", "it has an extra division by the count of all elements"), (-1, -1)),
    (("sum against mean", "it has an extra division by the number of samples"), (-1, 0)),
    (("sum against mean", "it has an extra division by the elements in a sample"), (0, -1)),
    (("transposed layout", "it is divided by the elements, not the samples"), (1, -1)),
]


def _usual_mistake(check: str, trials: list[Trial], loss: Reference) -> list[Cause]:
    """Try result = factor x counts x mistaken reference, with and without regard to sign."""
    explanations = []
    for mistake, answers in _mistakes(loss):
        usable = list(_answered(check, trials, answers))
        if len({trial.case.predicted.shape for trial, _ in usable}) < 3:
            continue
        got = np.concatenate([trial.result.ravel() for trial, _ in usable])
        wanted = np.concatenate([answer for _, answer in usable])
        sides = np.array([t.case.predicted.shape for t, answer in usable for _ in answer], float)
        for (count, powers), signless in itertools.product(_COUNTS, (False, True)):
            scaled = wanted * np.prod(sides**powers, axis=1)
            factor = _factor(abs(got), abs(scaled)) if signless else _factor(got, scaled)
            if factor is None:
                continue
            causes = [cause for cause in (mistake, count) if cause]
            if signless:
                causes.append(("lost sign", "its size is right, but not always its sign"))
            elif factor < 0:
                causes.append(_REVERSED)
            if abs(abs(factor) - 1) > _MATCH:
                causes.append(("constant factor", f"it is {abs(factor):.4g} times the right one"))
            if not causes:
                return _slight(got, wanted)
            explanations.append((len(causes) + signless / 2, causes))
    causes = min(explanations, key=lambda pair: pair[0], default=(0, []))[1]
    swapped = any(found[0] == _SWAPPED for _, found in explanations)
    if swapped and _REVERSED in causes and _SWAPPED not in causes:
        causes.append((_SWAPPED[0], "for this loss, they would reverse the sign too"))
    return causes


def _other_parameter(check: str, trials: list[Trial], loss: Reference) -> list[Cause]:
    """Search ever finer grids for a value of one parameter that gives the results."""
    if not isinstance(loss.loss, PointwiseLoss):
        return []
    got = np.concatenate([trial.result.ravel() for trial in trials])

    def misfit(name: str, value: float) -> float:
        other = copy.copy(loss.loss)
        try:
            setattr(other, name, value)
        except TypeError, ValueError:
            return np.inf
        wanted = [answer for _, answer in _answered(check, trials, other.value_and_gradient)]
        if len(wanted) < len(trials):
            return np.inf
        return float(np.linalg.norm(got - np.concatenate(wanted)) / np.linalg.norm(got))

    for name, right in loss.thresholds.items():
        best = right
        for reach in 5.0 ** -np.arange(-1, 7):
            grid = best * np.exp(reach * np.linspace(-1, 1, 11))
            error, best = min((misfit(name, value), value) for value in grid.tolist())
        if error < _MATCH and misfit(name, right) > 10 * error:
            return [("different parameter", f"it has {name} = {best:.4g}, not {right:g}")]
    return []


def _slight(got: Array, wanted: Array) -> list[Cause]:
    """A constant factor too near 1 for the search above."""
    factor = float(np.dot(got, wanted) / np.dot(wanted, wanted))
    if np.linalg.norm(got - factor * wanted) < 0.05 * abs(factor - 1) * np.linalg.norm(wanted):
        return [("constant factor", f"it is 1 {factor - 1:+.3g} times the right one")]
    return []


def _answered(check: str, trials: list[Trial], answers: Answers) -> Iterator[tuple[Trial, Array]]:
    for trial in trials:
        try:
            answer = np.ravel(answers(trial.case.predicted, trial.case.expected)[check != "value"])
        except ValueError:  # The mistake takes this input out of the domain
            continue
        if np.isfinite(answer).all():
            yield trial, answer


def _factor(got: Array, wanted: Array) -> float | None:
    """The one non-zero number that turns `wanted` into `got`, if there is one."""
    large = abs(wanted) > 0.1 * abs(wanted).mean()
    if not large.any():
        return None
    factor = float(np.median(got[large] / wanted[large]))
    slack = _MATCH * abs(factor) * (abs(wanted) + 0.1 * np.median(abs(wanted[large])))
    return factor if factor and np.all(abs(got - factor * wanted) <= slack) else None


def _where(failed: list[Trial], loss: Reference) -> Cause:
    """With no usual mistake to blame, say which inputs go wrong."""
    kinds = {trial.case.kind for trial in failed}
    if not any(np.isfinite(trial.result[trial.wrong]).any() for trial in failed):
        reasons = {
            "ordinary": "it is left unset, or the formula has no value there",
            "scaled": "something overflows or underflows",
            "edge": "look for 0/0 or 0 * log(0) at a kink or an edge of the domain",
        }
        return "not finite", next((reasons[k] for k in reasons if k in kinds), reasons["ordinary"])
    if kinds == {"edge"}:
        return "edge", "it is wrong only at a kink or an edge of the domain"
    if all(trial.case.predicted.size > SMALL for trial in failed):
        return "large arrays", "it is wrong only for large arrays; check blocks and remainders"

    soft = loss.expected_domain == Domain.UNIT_INTERVAL
    if soft and all(np.any(trial.case.expected % 1) for trial in failed):
        return "soft targets", "it is right for targets 0 and 1; soft_targets=False tries no others"
    # A value speaks of one element only where the case has no other.
    single = [trial.case for trial in failed if trial.case.predicted.size == 1]
    if not single and not loss.per_sample:
        return "indexing", "it is right for one element but not for several; check loops and counts"
    if single := [case for case in single if case.kind != "edge"]:
        p, y = np.array([(case.predicted.item(), case.expected.item()) for case in single]).T
        for cause, region, inside in _regions(p, y, loss):
            if inside.all():
                return cause, f"on single elements it is wrong only where {region}"
    return "different formula", "no usual mistake explains the difference"


def _regions(p: Array, y: Array, loss: Reference) -> Iterator[tuple[str, str, Array]]:
    if loss.residual:
        yield "lost sign", "predicted < expected", p < y
        yield "lost sign", "predicted > expected", p > y
        for name, size in loss.thresholds.items():
            yield "wrong branch", f"|predicted - expected| > {name}", abs(p - y) > size
            yield "wrong branch", f"|predicted - expected| <= {name}", abs(p - y) <= size
    elif loss.expected_domain in (Domain.UNIT_INTERVAL, Domain.ZERO_OR_ONE):
        yield "missing term", "expected < 1", y < 1
        yield "missing term", "expected > 0", y > 0

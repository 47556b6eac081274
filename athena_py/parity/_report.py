"""What a comparison found."""

import textwrap
from dataclasses import dataclass, field

import numpy as np

from athena_py._arrays import Array, entry_name
from athena_py.parity._cases import SMALL


def describe_input(predicted: Array, expected: Array, index: tuple[int, ...] = ()) -> str:
    """Spell out a small input exactly; of a large one, give the shape and one entry."""
    if predicted.size <= SMALL:
        return f"predicted = {_spell(predicted)}, expected = {_spell(expected)} ({predicted.dtype})"
    text = f"{predicted.dtype} arrays of shape {predicted.shape}"
    if index:
        text += f", there predicted = {predicted[index]!s}, expected = {expected[index]!s}"
    return text


def _spell(table: Array) -> str:
    return "[" + ", ".join("[" + ", ".join(map(str, row)) + "]" for row in table) + "]"


@dataclass(frozen=True, eq=False)
class Discrepancy:
    """One number from the candidate, beside the right one, and the input that gives it."""

    check: str
    """"value", "gradient" or "consistency" (of the gradient with the candidate's own value)."""
    got: float
    wanted: float
    predicted: Array
    expected: Array
    index: tuple[int, ...] = ()
    """The entry of the gradient."""

    @property
    def relative(self) -> float:
        """The error over the right answer; infinite if that is zero or the result is NaN."""
        return self._error_over(abs(self.wanted))

    @property
    def ulps(self) -> float:
        """The error in units in the last place of the right answer, in the input's precision."""
        with np.errstate(all="ignore"):
            return self._error_over(float(np.spacing(self.predicted.dtype.type(abs(self.wanted)))))

    def _error_over(self, unit: float) -> float:
        error = abs(self.got - self.wanted)
        return 0.0 if error == 0 else error / unit if error > 0 and unit > 0 else np.inf

    def __str__(self) -> str:
        digits = 9 if self.predicted.itemsize == 4 else 17
        what = "value" if self.check == "value" else entry_name("gradient", self.index)
        source = "its own value gives" if self.check == "consistency" else "should be"
        return (
            f"{what} is {self.got:.{digits}g}, {source} {self.wanted:.{digits}g} "
            f"(relative {self.relative:.2g}, {self.ulps:.3g} ulps)\n"
            f"for {describe_input(self.predicted, self.expected, self.index)}"
        )


@dataclass(frozen=True)
class Finding:
    """A failure or a note: what was checked, a short name for the cause, and an example."""

    check: str
    cause: str
    message: str
    example: Discrepancy | None = None

    def __str__(self) -> str:
        return f"{self.check}: {self.cause}: {self.message}"


@dataclass(frozen=True)
class Report:
    """The outcome of a comparison. Print it to read it; it is true if it passed."""

    reference: str
    cases: int
    """How many were run."""
    precisions: tuple[str, ...]
    failures: list[Finding] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)
    """Differences that a correct implementation may have."""
    worst: Discrepancy | None = None
    """The largest relative error among the failures, or else the largest rounding error."""

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def causes(self) -> list[str]:
        """The cause of each failure, once each."""
        return list(dict.fromkeys(failure.cause for failure in self.failures))

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        lines = [
            f"{'PASSED' if self.passed else 'FAILED'} against {self.reference}: "
            f"{self.cases} cases in {' and '.join(self.precisions)}"
        ]
        for failure, after in zip(self.failures, [*self.failures[1:], None], strict=False):
            lines.append(textwrap.indent(str(failure), "  "))
            if failure.example and not (after and after.example is failure.example):
                lines.append(textwrap.indent(str(failure.example), "    "))
        lines += [f"  note on {note}" for note in self.notes]
        if self.worst:
            lines.append("  worst: " + str(self.worst).replace("\n", "\n    "))
        return "\n".join(lines)

    __repr__ = __str__

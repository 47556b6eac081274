"""What `solve_prevalence` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from athena_py._arrays import Array


@dataclass(slots=True, eq=False)
class PrevalenceResult:
    """One bag's estimate, or a row of each field for each bag of a stack.

    Attributes:
        prevalence: The classes' shares: not negative, and summing to one.
        loss: The loss there.
        gap: gradient·p - min(gradient). A convex loss is at most this far above its minimum.
            For "hellinger" and "euclidean" it is the gap of the square.
        converged: Whether the estimate passed the optimality test.
    """

    prevalence: Array
    loss: Any
    gap: Any
    converged: Any


def join(results: list[PrevalenceResult]) -> PrevalenceResult:
    """Make one stack of several results, each for one bag or for a stack."""
    return PrevalenceResult(
        np.vstack([result.prevalence for result in results]),
        np.hstack([result.loss for result in results]),
        np.hstack([result.gap for result in results]),
        np.hstack([result.converged for result in results]),
    )

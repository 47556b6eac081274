"""Linear models and curves, fitted with any pointwise loss."""

from athena_py.fitting._design import Blocks
from athena_py.fitting._objective import LinearObjective

__all__ = [
    "Blocks",
    "LinearObjective",
]

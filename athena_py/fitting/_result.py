"""What `fit_linear` returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from athena_py._arrays import Array
from athena_py.fitting._design import read_design
from athena_py.losses import PointwiseLoss

_LISTED = 100


@dataclass(eq=False)
class LinearFit:
    """A fitted linear model. It holds no reference to X.

    Attributes:
        coef: The slopes; (classes, features) for `CCELoss`.
        intercept: A number, or one for each class. It is 0 if none was fitted.
        loss: A copy of the loss.
        scale: What the residuals were divided by: 1 unless it was estimated.
        converged: Whether the fit passed our optimality test.
        std_errors: Of the slopes, then of the intercept if one was fitted. NaN where undefined.
        robustness_weights: Each row's say in the fit, from 1 for a close row to 0 for one that is
            ignored, apart from its sample weight. Under MPI, of this rank's rows.
        feature_names: The names of X's columns, if it had any.
        n_iter: The steps taken.
        objective: The mean loss plus the penalties.
        n_rows: The rows that had weight, on all ranks.
    """

    coef: Array
    intercept: Any
    loss: PointwiseLoss
    scale: float = 1.0
    converged: bool = True
    std_errors: Array = field(default_factory=lambda: np.empty(0), repr=False)
    robustness_weights: Array = field(default_factory=lambda: np.empty(0), repr=False)
    feature_names: list[str] | None = field(default=None, repr=False)
    n_iter: int = 0
    objective: float = np.nan
    n_rows: int = 0

    def decision_function(self, X: Any) -> Array:
        """Return the linear predictor. If the fit has names, a table's columns match by name."""
        features, wanted = self.coef.shape[-1], self.feature_names
        if wanted is not None and hasattr(X, "columns") and hasattr(X, "iloc"):
            given = {str(name): name for name in X.columns}
            if missing := [name for name in wanted if name not in given]:
                raise ValueError(f"X lacks the fit's columns {', '.join(map(repr, missing))}")
            if [str(name) for name in X.columns] != wanted:
                X = X[[given[name] for name in wanted]]
        design, _ = read_design(X, intercept=True)
        if design.features != features and (design.rows or design.features):
            raise ValueError(
                f"X has {design.features} columns, but the fit has {features} features"
            )
        return design.predict(self._coefficients())

    def predict(self, X: Any) -> Array:
        """Return the means, or the probabilities, that the model gives these rows."""
        return self.loss.inverse_link(self.decision_function(X))

    def summary(self) -> str:
        """Return the coefficients and their standard errors as a table."""
        features = self.coef.shape[-1]
        names = [*(self.feature_names or (f"x{j}" for j in range(features))), "intercept"]
        values = np.atleast_2d(self._coefficients())
        errors = np.atleast_2d(self.std_errors)
        table = [("", "coef", "std error", "z")]
        for k, j in np.ndindex(errors.shape):
            if len(table) > _LISTED and errors.size > 2 * _LISTED:
                table.append((f"and {errors.size - _LISTED} more", "", "", ""))
                break
            value, error = values[k, j], errors[k, j]
            table.append((
                f"class {k}: {names[j]}" if len(values) > 1 else names[j],
                f"{value:.7g}",
                "" if np.isnan(error) else f"{error:.4g}",
                f"{value / error:.2f}" if error > 0 else "",
            ))  # fmt: skip
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        settings = {k: v for k, v in self.loss.parameters.items() if k != "reduction"}
        arguments = ", ".join(f"{name}={value!r}" for name, value in settings.items())
        state = "converged" if self.converged else "NOT converged"
        lines = [
            f"{type(self.loss).__name__}({arguments}) on {self.n_rows:,} rows: {state}",
            f"objective {self.objective:.6g}" + f", scale {self.scale:.6g}" * (self.scale != 1),
            "",
        ]
        for name, *cells in table:
            padded = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
            lines.append("  ".join([name.ljust(widths[0]), *padded]).rstrip())
        weights = self.robustness_weights
        if len(weights) == self.n_rows and (low := np.count_nonzero(weights < 0.5)):
            lines += ["", f"Rows with a robustness weight below 0.5: {low:,}"]
        return "\n".join(lines)

    def _coefficients(self) -> Array:
        intercept = np.broadcast_to(self.intercept, self.coef.shape[:-1])
        return np.concatenate([self.coef, intercept[..., None]], axis=-1)

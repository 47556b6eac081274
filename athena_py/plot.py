"""Plots of losses and of robust fits."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from athena_py._arrays import as_real
from athena_py._extras import needs_extra
from athena_py.fitting import LinearFit
from athena_py.losses import PointwiseLoss
from athena_py.losses._registry import as_pointwise

with needs_extra("plot"):
    from matplotlib import pyplot
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = ["plot_fit", "plot_losses"]

_MOST_LABELLED = 5


def plot_losses(
    losses: Iterable[str | PointwiseLoss] | Mapping[str, PointwiseLoss],
    predicted: ArrayLike | None = None,
    expected: float = 0.0,
) -> Figure:
    """Draw each loss, its slope and its curvature over `predicted`, by default from -5 to 5.

    A mapping gives the losses their labels.
    """
    if not isinstance(losses, Mapping):
        listed = [losses] if isinstance(losses, str | PointwiseLoss) else losses
        losses = {_label(loss): loss for loss in map(as_pointwise, listed)}
    grid = np.linspace(-5, 5, 1001) if predicted is None else as_real(predicted, "predicted") * 1.0
    figure, panels = pyplot.subplots(1, 3, figsize=(10, 3.6), layout="constrained")
    for number, (label, given) in enumerate(losses.items()):
        loss = as_pointwise(given)
        if loss.per_sample:
            raise TypeError(f"losses holds {loss!r}, which is of many classes and has no curve")
        curves = np.broadcast_arrays(*loss.evaluate(grid, np.full_like(grid, expected)), grid)
        for panel, curve in zip(panels, curves, strict=False):
            panel.plot(grid, curve, ("-", "--", "-.")[number % 3], label=label)
    for panel, title in zip(panels, ("loss", "slope", "curvature"), strict=True):
        panel.set(title=title, xlabel=f"predicted, where expected is {expected:g}")
        panel.grid(alpha=0.3)
    figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=3, frameon=False)
    return figure


def plot_fit(fit: LinearFit, X: Any, y: ArrayLike, ax: Axes | None = None) -> Axes:
    """Draw the rows behind `fit`, coloured by robustness weight, and number the lowest.

    With one feature, y and the fit are drawn against it. With more, y is drawn against the fit.
    """
    y, fitted, weights = as_real(y, "y"), fit.predict(X), fit.robustness_weights
    if not y.shape == fitted.shape == weights.shape:
        raise ValueError("plot_fit needs a fit of one output, and the X and y that made it")
    if ax is None:
        ax = pyplot.subplots(layout="constrained")[1]
    x, name = fitted, "fitted"
    if fit.coef.size == 1:
        x = np.ravel(X.toarray() if hasattr(X, "toarray") else X)
        name = fit.feature_names[0] if fit.feature_names else "x"
    order = np.argsort(x)
    ax.plot(x[order], fitted[order], color="0.4", zorder=0)
    order = np.argsort(-weights)  # So that the down-weighted rows are drawn on top
    points = ax.scatter(x[order], y[order], c=weights[order], vmin=0, vmax=1, cmap="coolwarm_r")
    for row in order[-_MOST_LABELLED:]:
        if weights[row] < 0.5:
            ax.annotate(str(row), (x[row], y[row]), (5, 3), textcoords="offset points")
    ax.figure.colorbar(points, ax=ax, label="robustness weight")
    ax.set_xlabel(name, parse_math=False)
    ax.set(ylabel="y", title=_label(fit.loss))
    return ax


def _label(loss: PointwiseLoss) -> str:
    return repr(loss).replace(", reduction='mean'", "").replace("reduction='mean'", "")

"""Redraws the manual's pictures of losses and fits: `python docs/figures.py`."""

from pathlib import Path

import numpy as np

import athena_py as ap
from athena_py.plot import plot_fit, plot_losses

residual = "mse mae huber pseudo_huber log_cosh cauchy tukey".split()  # noqa: SIM905
binary = {
    "BCE, from logits": ap.BCELoss(from_logits=True),
    "focal, from logits": ap.FocalLoss(from_logits=True),
    "hinge": ap.HingeLoss(),
}
x = np.arange(30.0)
y = 1 + 0.5 * x + np.random.default_rng(0).normal(0, 0.6, 30)
y[[6, 21, 26]] += [7, -6, -9]
figures = {
    "residual-losses": plot_losses(
        [*residual, ap.SmoothL1Loss(2), ap.QuantileLoss(0.2)], np.linspace(-6, 6, 601)
    ),
    "deviances": plot_losses(["poisson", "tweedie", "gamma"], np.linspace(-2, 2), expected=1),
    "binary-losses": plot_losses(binary, expected=1),
    "robust-fit": plot_fit(ap.fit_linear(x, y, ap.HuberLoss(1.345), scale="mad"), x, y).figure,
}
figures["residual-losses"].axes[0].set_ylim(-0.1, 6.2)
figures["residual-losses"].axes[1].set_ylim(-2.5, 2.5)
for name, figure in figures.items():
    figure.savefig(Path(__file__).parent / "images" / f"{name}.png", dpi=100)

"""Draws every ratio in docs/performance.md, by table."""

import re

import numpy as np
from harness import PAGE
from matplotlib import pyplot

TITLES = {
    "kernels": "losses",
    "shapes": "other calls and machines",
    "fitting": "objectives and fits",
    "estimators": "estimators and curves",
    "prevalence": "prevalence solver",
    "quantifiers": "quantifiers",
    "cluster": "command line and ranks",
}
NUMBER = r"([\d,.]+(?:e-\d+)?)"


def ratios(page, name):
    table = page.split(f"<!-- {name} -->")[1].split(f"<!-- /{name} -->")[0]
    if name == "kernels":
        found = re.findall(rf"{NUMBER} [NJPS]\b", table)
    else:  # A ratio follows a time; a target follows a ratio
        found = re.findall(rf"s \| {NUMBER}x", table)
    return np.array([number.replace(",", "") for number in found], float)


figure, ax = pyplot.subplots(figsize=(9, 3.8), layout="constrained")
rng = np.random.default_rng(0)
for row, name in enumerate(TITLES):
    values = ratios(PAGE.read_text(), name)
    colours = np.where(values < 1, "tab:red", np.where(values < 2, "tab:orange", "tab:blue"))
    ax.scatter(values, row + rng.uniform(-0.25, 0.25, len(values)), 14, colours, alpha=0.7)
for ratio, style in (1, "-"), (2, ":"):
    ax.axvline(ratio, color="0.3", linestyle=style, linewidth=1)
ax.set(xscale="log", xlabel="fastest peer's time over ours (red: under 1x; orange: under 2x)")
ax.set_yticks(range(len(TITLES)), TITLES.values())
ax.xaxis.set_major_formatter("{x:g}x")
ax.invert_yaxis()
figure.savefig(PAGE.parent / "images" / "ratios.png", dpi=100)

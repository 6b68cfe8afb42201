"""An ensemble's figures against the configuration's number."""

import re
from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mgsetup.report.chart import ALARM, GREY, Chart, chart, colour
from mgsetup.report.ensemble import EnsembleView, Trend

_TEXTS = {
    "iterations": (
        "Iterations",
        "iterations to 1e-10",
        "Of the verifying solve. A high point suggests low modes that the vectors miss.",
    ),
    "plaquette": (
        "Plaquette",
        "plaquette",
        "A drift suggests that the chain is not thermalised; a hop, a file of another ensemble.",
    ),
    "seconds": ("Set-up time", "seconds", "Computing alone, without compiling or the disk."),
    "solve_seconds": ("Solve time", "seconds", "One verifying solve, on a random source."),
}


def positions(names: Sequence[str]) -> tuple[str, list[int]]:
    """An axis label and each name's place on it: its last number, if those rise."""
    numbers = [int(found[-1]) for name in names if (found := re.findall("[0-9]{1,15}", name))]
    if len(numbers) == len(names) and all(a < b for a, b in pairwise(numbers)):
        return "configuration", numbers
    return "row of the table", list(range(1, len(names) + 1))


def _trend(view: EnsembleView, trend: Trend, unit: str, axes: Axes) -> None:
    names = [member.name for member in view.members]
    label, places = positions(names)
    place = dict(zip(names, places, strict=True))
    size = 4 if len(names) <= 100 else 2
    values = list(trend.values.values())
    axes.plot([place[name] for name in trend.values], values, "o", color=colour(0), ms=size)
    axes.axhline(trend.median, color=GREY, linewidth=1, label="median")
    if trend.outliers:
        points = zip(*((place[name], trend.values[name]) for name in trend.outliers), strict=True)
        axes.plot(*points, "o", color=ALARM, fillstyle="none", markersize=9, label="outlier")
    if failed := [place[member.name] for member in view.members if member.state == "failed"]:
        foot, along = [0] * len(failed), axes.get_xaxis_transform()
        axes.plot(
            failed, foot, "x", color=ALARM, ms=7, label="failed", transform=along, clip_on=False
        )
    axes.set(xlabel=label, ylabel=unit)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    if not trend.quantity.two_sided:
        axes.set_ylim(0, 1.15 * max(values))
        whole = trend.quantity.attribute == "iterations"
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=whole, steps=[1, 2, 5, 10]))


def ensemble_charts(view: EnsembleView) -> list[Chart]:
    charts = []
    for trend in view.trends:
        title, unit, caption = _TEXTS[trend.quantity.attribute]
        charts.append(chart(title, caption, partial(_trend, view, trend, unit)))
    return charts

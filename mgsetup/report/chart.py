"""One plot as an SVG image. As an image, it cannot share ids or styles with another."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#999999")
"""Okabe and Ito's, which stay distinct for colour-blind readers."""
GREY, ALARM = "#777777", "#c62828"
WIDTH, HEIGHT = 5.0, 3.1
_STYLE = {
    "svg.hashsalt": "mgsetup",
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#ececec",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "legend.columnspacing": 1.0,
    "legend.handlelength": 1.4,
    "legend.handletextpad": 0.4,
    "lines.markersize": 4,
}


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    source: str
    """A data URL; empty if there is nothing to draw yet."""


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def chart(title: str, caption: str, draw: Callable[[Axes], None]) -> Chart:
    """The user's own matplotlib settings play no part."""
    with style.context(["default", _STYLE]):
        figure = Figure((WIDTH, HEIGHT), layout="constrained")
        draw(axes := figure.add_subplot())
        if not axes.has_data():
            return Chart(title, caption, "")
        handles, labels = axes.get_legend_handles_labels()
        if named := dict(zip(labels, handles, strict=True)):
            columns = max(1, 60 // (max(map(len, named)) + 4))
            figure.legend(named.values(), named, loc="outside upper center", ncols=columns)
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    encoded = base64.b64encode(svg.getvalue()).decode()
    return Chart(title, caption, f"data:image/svg+xml;base64,{encoded}")

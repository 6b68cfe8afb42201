"""The plots of one set-up. Each draws whatever the finished stages have measured."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice, pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mgsetup.report.chart import ALARM, GREY, HEIGHT, WIDTH, Chart, chart, colour
from mgsetup.report.view import SetupView, StageView

ROW_INCHES = 0.19
MOST_MEASURE_ROWS = 8
LEAST_DEVIATION = 1e-17
"""Where an exact zero is drawn on a logarithmic axis."""


def _measured(view: SetupView, kind: str, figure: str) -> Iterator[tuple[StageView, Any]]:
    for each in view.of_kind(kind):
        if values := each.figures.get(figure):
            yield each, values


def _of_level(each: StageView) -> dict[str, Any]:
    return {"color": colour(each.stage.level), "label": f"level {each.stage.level}"}


def _counting(axes: Axes, xlabel: str, ylabel: str) -> None:
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))


def _rows(axes: Axes, labels: list[str]) -> None:
    height = max(HEIGHT, 0.8 + ROW_INCHES * len(labels))
    axes.set_yticks(range(len(labels)), labels, fontsize=8.5)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.grid(False, axis="y")
    axes.figure.figure.set_size_inches(WIDTH, height)


def _solve(view: SetupView, axes: Axes) -> None:
    """With several masses, the hardest."""
    solves = [each.figures for each, _ in _measured(view, "verify", "tolerance")]
    solve = max(solves, key=lambda each: each.get("iterations", np.inf), default={})
    dotted = {"color": colour(0), "marker": "o", "markersize": 3}
    for figure, name, line in (
        ("history", "multigrid", dotted),
        ("multigrid_history", "multigrid", dotted),
        ("krylov_history", "CG", {"color": GREY, "linewidth": 1}),
        ("bicgstab_history", "BiCGStab", {"color": GREY, "linewidth": 1}),
    ):
        if history := solve.get(figure):
            stopped = "stopped after " * (history[-1] > solve["tolerance"])
            label = f"{name}, {stopped}{len(history)} iterations"
            axes.semilogy([1.0, *history], label=label, **line)
    if axes.has_data():
        axes.axhline(solve["tolerance"], color="black", linewidth=0.8, linestyle=":")
    _counting(axes, "iteration", "|r| / |b|")


def _modes(view: SetupView, axes: Axes) -> None:
    for _, values in islice(_measured(view, "deflate", "singular_values"), 1):
        axes.semilogy(range(1, len(values) + 1), values, color=colour(len(view.record.levels)))
    _counting(axes, "mode", "singular value")


def _time(view: SetupView, axes: Axes) -> None:
    stored: dict[str, list[Any]] = {}
    has_many = len(view.record.setup.measure) > MOST_MEASURE_ROWS
    for each in view.stages:
        if each.manifest:
            row = each.stage.kind if has_many and each.stage.label else each.stage.directory
            stored.setdefault(row, []).append(each.manifest)
    accounts = {
        "seconds": ("compute", colour(0)),
        "write_seconds": ("write", colour(2)),
        "load_seconds": ("load", colour(5)),
        "compile_seconds": ("compile", colour(4)),
        "diagnostic_seconds": ("report", "#bbbbbb"),
    }
    start = np.zeros(len(stored))
    for account, (label, shade) in accounts.items():
        seconds = [sum(getattr(one, account) for one in each) for each in stored.values()]
        axes.barh(range(len(stored)), seconds, 0.7, start, label=label, color=shade)
        start = start + seconds
    _rows(axes, [name[:28] for name in stored])
    axes.set(xlabel="seconds", xlim=(0, 1.04 * start.max(initial=1e-3)))


def _rounds(residuals: list[float]) -> list[range]:
    """The steps of each round of a bootstrap, whose residual starts again from exactly 1."""
    starts = [n for n in range(1, len(residuals)) if residuals[n] == 1 != residuals[n - 1]]
    return [range(*ends) for ends in pairwise([0, *starts, len(residuals)])]


def _convergence(view: SetupView, axes: Axes) -> None:
    for each, histories in _measured(view, "null", "histories"):
        curves, shade = [[1.0, *history] for history in histories], colour(each.stage.level)
        for curve in curves:
            first, *later = _rounds(curve)
            axes.semilogy(first, curve[: first.stop], **_of_level(each))
            for steps in later:
                axes.semilogy(steps, curve[steps.start : steps.stop], "--", color=shade)
        if len(_rounds(curves[0])) == 1:
            axes.axhline(each.stage.settings["tolerance"], color=shade, lw=0.8, linestyle=":")
    _counting(axes, "step", "|r| / |r₀|")


def _per_vector(view: SetupView, axes: Axes, kind: str, figure: str, label: str) -> None:
    for each, values in _measured(view, kind, figure):
        axes.plot(values, "o", **_of_level(each))
    _counting(axes, "vector", label)
    axes.set_ylim(0, 1.15 * axes.dataLim.y1 if axes.has_data() else 1)


def _conditioning(view: SetupView, axes: Axes) -> None:
    for each, percentiles in _measured(view, "transfer", "conditioning"):
        axes.plot(percentiles, **_of_level(each))
    if axes.dataLim.y1 > 30:
        axes.set_yscale("log")
    axes.set(xlabel="percentile of the blocks", ylabel="max $R_{ii}$ / min $R_{ii}$")
    axes.set_ylim(1, 1.1 * max(axes.dataLim.y1, 1))


def _link_decay(view: SetupView, axes: Axes) -> None:
    for each, values in _measured(view, "coarse", "singular_values"):
        level = each.stage.level
        for name, line in (("Y", "-"), ("X", "--")) if each.stage.target == 0 else ():
            numbers = range(1, len(values[name]) + 1)
            label = f"{name}, level {level + 1}"
            axes.semilogy(numbers, values[name], line, color=colour(level + 1), label=label)
    _counting(axes, "singular value, largest first", "mean over sites")


def _checks(view: SetupView, axes: Axes) -> None:
    """With several masses, the worst of each check."""
    worst: dict[str, dict[str, Any]] = {}
    for _, checks in _measured(view, "verify", "checks"):
        for check in checks:
            label = f"{check['name']} ({check['level']})"
            pair = check, worst.get(label, check)
            worst[label] = max(pair, key=lambda each: (not each["passed"], each["deviation"]))
    for row, check in enumerate(worst.values()):
        deviation = np.nan_to_num(check["deviation"], nan=1.0).clip(LEAST_DEVIATION, 1e6)
        shade, name = (colour(2), "passes") if check["passed"] else (ALARM, "fails")
        axes.semilogx([deviation, check["tolerance"]], [row, row], color="#cccccc", linewidth=1)
        axes.plot(deviation, row, "o" if check["passed"] else "X", color=shade, label=name)
        axes.plot(check["tolerance"], row, "|", color="black", markersize=9, label="tolerance")
    _rows(axes, list(worst))
    axes.set_xlabel("relative deviation")


def setup_charts(view: SetupView) -> list[Chart]:
    several = len(view.record.setup.action.targets) > 1
    comparison = (
        " A multigrid iteration costs many of even-odd BiCGStab's, whose curve is the iterated "
        "residual in single precision, cut off if it is slow."
    )
    plots: list[tuple[str, str, Callable[[SetupView, Axes], None]]] = [
        (
            "The solve",
            "Residual on a random source, the one real test of quality."
            + comparison * any(_measured(view, "verify", "bicgstab_history"))
            + " The mass with the most iterations is shown." * several,
            _solve,
        ),
        (
            "Where the time went",
            "Only computing counts as set-up time. Checkpoints are written behind the next "
            "stage, and kernels are compiled once for a machine.",
            _time,
        ),
        (
            "Convergence of the null vectors",
            "One curve for each batch. The filter's residual is an estimate, and starts anew, "
            "dashed, after each coarse correction. Without those, the tolerance is dotted.",
            _convergence,
        ),
        (
            "How near null the vectors are",
            "Smaller is nearer the low modes of that level's operator. Later vectors lie "
            "higher, because they are orthogonalised against the earlier ones.",
            partial(_per_vector, kind="null", figure="residual_ratios", label="|Mv| / |v|"),
        ),
        (
            "Localisation",
            "The share of the blocks over which a vector is spread: 1 is even. A vector far "
            "below the rest sits on a localised low mode.",
            partial(_per_vector, kind="transfer", figure="participation", label="participation"),
        ),
        (
            "Conditioning of the blocks",
            "From the QR factor of the vectors in each block and chirality. At large values the "
            "vectors are nearly dependent there, and more of them would add little.",
            _conditioning,
        ),
        (
            "Decay of the coarse links",
            "Singular values of the links Y and the site term X, on a sample of "
            "sites. The faster Y falls, the fewer modes couple neighbouring blocks."
            + " The first mass is shown."
            * several,
            _link_decay,
        ),
        (
            "Checks",
            "Each identity against its tolerance, with the level in brackets. They hold for any "
            "vectors, so they test the arithmetic and not the quality.",
            _checks,
        ),
    ]
    if view.of_kind("deflate"):
        caption = "The lowest singular values of the coarsest even-odd system. Deflation gains "
        caption += "most where they rise steeply." + " The first mass is shown." * several
        plots.append(("The deflated modes", caption, _modes))
    return [chart(title, caption, partial(draw, view)) for title, caption, draw in plots]

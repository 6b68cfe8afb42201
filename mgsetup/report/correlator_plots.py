"""Correlators and effective masses, of one set-up or with errors over an ensemble."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from mgsetup.config.setup import Setup
from mgsetup.lattice.field import ratio
from mgsetup.measure.correlators import chosen_names
from mgsetup.measure.settings import Measure
from mgsetup.report.chart import Chart, chart, colour
from mgsetup.report.effective_mass import (
    Form,
    Reals,
    effective_mass,
    form_of,
    jackknife,
    present_mean,
)
from mgsetup.report.results import Campaign, Result, Results
from mgsetup.report.units import counted
from mgsetup.report.view import SetupView
from mgsetup.storage.errors import DamageError

MOST_PANELS = 8
MOST_CURVES = 6
"""Of a panel. Together they bound the page, whatever the set-up file lists."""
_FORMS = {
    "cosh": "The m at which cosh m(t − T/2) falls as C does from t to t + 1, with C(t) and "
    "C(T − t) averaged.",
    "log": "log C(t) / C(t + 1).",
}


class Curve(NamedTuple):
    table: str
    correlator: str
    target: int = 0
    momentum: int = 0


@dataclass(frozen=True)
class Panel:
    """Curves that differ in one respect, by their labels."""

    title: str
    shared: str
    form: Form
    curves: dict[str, Curve]
    quotient: tuple[str, ...] = ()
    """See `Correlator`. Its parts are averaged before they are divided."""

    def parts(self, curve: Curve) -> list[Curve]:
        return [curve._replace(correlator=name) for name in self.quotient] or [curve]


def _panels_of(setup: Setup, table: Measure) -> list[Panel]:
    """Each group of correlators, and then the first correlator at each mass and each momentum."""
    known, targets = setup.action.correlators, setup.action.targets
    if not (names := chosen_names(table, known)):
        return []
    varied = [key for key in targets[0] if len({each[key] for each in targets}) > 1]
    masses = [
        ", ".join(f"{key} {each[key]:.8g}" for key in varied or list(each)[:1]) for each in targets
    ]
    momenta = [f"p = ({', '.join(map(str, each))})" for each in table.momenta]
    first, panels = Curve(table.name, names[0]), []

    def add(title: str, shared: Sequence[str], curves: Mapping[str, Curve]) -> None:
        shown = dict(list(curves.items())[:MOST_CURVES])
        correlator = known[next(iter(shown.values())).correlator]
        # Nothing comes back around an open boundary.
        form = "log" if setup.action.boundary.is_open else form_of(correlator.quark_number)
        if table.antiquark and not correlator.quark_number:
            shared = [*shared, f"with the antiquark at {masses[table.antiquark - 1]}"]
        title = f"{table.name}, {title}"
        panels.append(Panel(title, ", ".join(shared), form, shown, correlator.quotient))

    for group in dict.fromkeys(known[name].group for name in names):
        members = {name: Curve(table.name, name) for name in names if known[name].group == group}
        add(group, [masses[0], momenta[0]], members)
    if len(masses) > 1:
        curves = {label: first._replace(target=n) for n, label in enumerate(masses)}
        add(f"{names[0]} by mass", momenta[:1], curves)
    if len(momenta) > 1:
        curves = {label: first._replace(momentum=n) for n, label in enumerate(momenta)}
        add(f"{names[0]} by momentum", masses[:1], curves)
    return panels


def panels_of(setup: Setup) -> list[Panel]:
    """Every table gets one before any gets a second."""
    ranked = [pair for table in setup.measure for pair in enumerate(_panels_of(setup, table))]
    kept = sorted(range(len(ranked)), key=lambda place: ranked[place][0])[:MOST_PANELS]
    return [ranked[place][1] for place in sorted(kept)]


def _averaged(setup: Setup, curves: Sequence[Curve], results: Results) -> dict[Curve, Reals]:
    """The real part, averaged over the sources, of those that are there."""

    @cache
    def mean(table: str, correlator: str, target: int) -> Reals:
        values, positions = results[table, target].read(correlator, "position")
        if setup.action.boundary.is_open:
            # A source counts only up to the boundary.
            sinks = positions[:, 3, None, None] + np.arange(extent := values.shape[-1])
            values = np.where(sinks < extent - 1, values, np.nan)
        return present_mean(values.real)

    there = [each for each in curves if (each.table, each.target) in results]
    return {each: mean(*each[:3])[each.momentum].copy() for each in there}


def _points(axes: Axes, number: int, label: str, values: Reals, errors: Reals) -> Reals:
    """Returns the times, which are moved a little so that error bars do not hide each other."""
    times, has_errors = np.arange(len(values), dtype=float), np.isfinite(errors).any()
    times += 0.06 * number * has_errors
    size = 4 if len(values) <= 48 else 2.5
    axes.errorbar(
        times, values, errors, fmt="o", color=colour(number), ms=size, lw=0.8, label=label
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlabel("t, from the source")
    return times


def _correlators(samples: Mapping[str, Reals], axes: Axes) -> None:
    sizes = []
    for number, (label, each) in enumerate(samples.items()):
        values, errors = jackknife(each, lambda mean: mean)
        size = np.where(values == 0, np.nan, abs(values))
        times, negative = _points(axes, number, label, size, errors), values < 0
        axes.plot(times[negative], size[negative], "o", color="white", markersize=1.5, zorder=3)
        sizes += list(size[size > 0])
    axes.set_ylabel("|Re C(t)|")
    if sizes:
        axes.set(yscale="log", ylim=(min(sizes) / 5, 3 * max(sizes)))


def _masses(samples: Mapping[str, Reals], form: Form, axes: Axes) -> None:
    shown = []
    for number, (label, each) in enumerate(samples.items()):
        values, errors = jackknife(each, partial(effective_mass, form=form))
        if len(each) > 1:  # A value without its error would pass for an exact one.
            values = np.where(np.isfinite(errors), values, np.nan)
        _points(axes, number, label, values, errors)
        shown += list(values[values > 0])
    extent = next(iter(samples.values())).shape[1]
    axes.set(ylabel="effective mass", xlim=(-0.4, extent // 2 - 0.3))
    # A contact term or a point of noise must not flatten the plateaus.
    axes.set_ylim(0, 1.15 * min(max(shown), 3 * np.median(shown)) if shown else 1)


def _quotients(samples: Mapping[str, Reals], axes: Axes) -> None:
    for number, (label, each) in enumerate(samples.items()):
        _points(
            axes, number, label, *jackknife(each, lambda mean: ratio(*np.moveaxis(mean, -2, 0)))
        )
    axes.set_ylabel("quotient")


def _charts(panels: Sequence[Panel], rows: Sequence[Mapping[Curve, Reals]]) -> list[Chart]:
    """A row is a configuration. All have the same curves."""
    charts = []
    errors = f" Jackknife errors over {len(rows)} configurations." * (len(rows) > 1)
    for panel in panels:
        samples = {
            label: np.array([[row[part] for part in panel.parts(curve)] for row in rows])
            for label, curve in panel.curves.items()
            if rows and panel.parts(curve)[0] in rows[0]
        }
        if not samples:
            charts.append(Chart(f"Correlators: {panel.title}", "", ""))
            continue
        about = f"At {panel.shared}, averaged over the sources."
        if panel.quotient:
            about += f" Then {' / '.join(panel.quotient)}.{errors}"
            charts.append(chart(f"Quotient: {panel.title}", about, partial(_quotients, samples)))
            continue
        about += " Hollow points are negative."
        samples = {label: each[:, 0] for label, each in samples.items()}
        masses = partial(_masses, samples, panel.form)
        charts += [
            chart(f"Correlators: {panel.title}", about + errors, partial(_correlators, samples)),
            chart(f"Effective masses: {panel.title}", _FORMS[panel.form] + errors, masses),
        ]
    return charts


def _curves(panels: Sequence[Panel]) -> list[Curve]:
    drawn = [(panel, curve) for panel in panels for curve in panel.curves.values()]
    return list(
        dict.fromkeys(each for panel, curve in drawn for each in (curve, *panel.parts(curve)))
    )


def _omissions(setup: Setup, shown: int) -> list[str]:
    action = setup.action
    total = len(action.targets) * sum(
        len(chosen_names(table, action.correlators)) * len(table.momenta) for table in setup.measure
    )
    note = f"The plots show {shown} of {total} correlators; mgsetup collect gives them all."
    return [note] * (shown < total)


def setup_correlator_charts(view: SetupView) -> tuple[list[Chart], list[str]]:
    """Of the measurements that are done, and notes on what is left out."""
    panels, row = panels_of(view.record.setup), dict[Curve, Reals]()
    notes = _omissions(view.record.setup, len(curves := _curves(panels)))
    for each in view.stages:
        if each.stage.label and each.state == "done" and each.manifest:
            result = Result(view.folder, each.stage, each.manifest)
            try:
                row |= _averaged(
                    view.record.setup, curves, {(each.stage.label, each.stage.target): result}
                )
            except DamageError as error:
                notes.append(f"{each.stage.name} is not plotted: {error}")
    return _charts(panels, [row]), notes


def ensemble_correlator_charts(campaign: Campaign) -> tuple[list[Chart], list[str]]:
    """Of the configurations that `collect` would take, and notes on what is left out."""
    if not (panels := panels_of(campaign.setup)):
        return [], []
    notes = _omissions(campaign.setup, len(curves := _curves(panels)))
    rows = [row for _, row in campaign.measured(partial(_averaged, campaign.setup, curves))]
    if campaign.missing:
        name, reason = next(iter(campaign.missing.items()))
        left_out = counted(len(campaign.missing), "configuration")
        notes.append(f"The correlators leave out {left_out}, first {name}: {reason}")
    return _charts(panels, rows), notes

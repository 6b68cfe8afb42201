"""Open boundaries, the exponential clover term and the doublet, against plain clover fermions."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from math import copysign
from typing import Any

import numpy as np

from mgsetup.actions.protocol import Action
from mgsetup.actions.registry import action_class
from mgsetup.bench.setups import timed
from mgsetup.bench.solves import SOURCES, solve_figure
from mgsetup.bench.timing import Figure, seconds_of
from mgsetup.lattice.field import like
from mgsetup.lattice.gauge import GaugeField, checked_gauge
from mgsetup.lattice.noise import noise
from mgsetup.multigrid.solve import SolverName, random_source, solve
from mgsetup.operators.even_odd import EvenOdd
from mgsetup.operators.protocol import Accuracy

Settings = Mapping[str, Any]

HOPS: tuple[tuple[Accuracy, int], ...] = (("half", 24), ("rough", 1), ("half", SOURCES))
"""As the filter and the cycle use them."""
DOUBLETS = {"light": {"mubar": 0.005, "epsbar": 0.002}, "heavy": {"mubar": 0.12, "epsbar": 0.1}}
DOUBLET_SOLVES: tuple[tuple[SolverName, int], ...] = (
    ("multigrid", 1),
    ("multigrid", SOURCES),
    ("krylov", 1),
)
MASS_STEP = 0.015
MOST_TRIALS = 16
CLOSE_ENOUGH = 0.05


def _action(table: Settings) -> Action:
    return action_class(dict(table)).model_validate(dict(table))


def _opened(gauge: GaugeField) -> GaugeField:
    links = gauge.links.copy()
    links[-1, ..., 3, :, :] = 0
    return checked_gauge(gauge.lattice, links)


def _with_unit_time_links(gauge: GaugeField) -> GaugeField:
    """Another field, whose hops cost what they do in temporal gauge."""
    links = gauge.links.copy()
    links[:-1, ..., 3, :, :] = gauge.lattice.backend.to_device(np.eye(3, dtype=np.complex128))
    return checked_gauge(gauge.lattice, links)


def _hop_seconds(gauge: GaugeField, table: Settings) -> list[float]:
    """Per vector, for each of `HOPS`."""
    action, lattice, seconds = _action(table), gauge.lattice, []
    fine = action.operator(gauge, action.targets[0], "auto")
    for accuracy, vectors in HOPS:
        system = EvenOdd(operator := fine.at(accuracy))
        components = operator.shape.components
        source = noise(lattice, system.kept, components, range(vectors), operator.precision, key=1)
        out = like(lattice, source, sites=system.eliminated or system.kept)
        hop = partial(system.operator.hop, out, source)
        seconds.append(seconds_of(lattice.backend, hop, 10) / vectors)
    return seconds


def _hop_figures(name: str, own: list[float], usual: list[float], of: str) -> Iterator[Figure]:
    for (accuracy, vectors), seconds, other in zip(HOPS, own, usual, strict=True):
        note = f"per vector; {seconds / other:.2f} times {of}"
        yield Figure(f"{name} hop, {accuracy} ×{vectors}", seconds * 1e6, "µs", note)


def _krylov_iterations(gauge: GaugeField, table: Settings) -> int:
    action = _action(table)
    operator = action.operator(gauge, point := action.targets[0], "auto")
    return solve(action.baseline(operator, point), random_source(operator)).iterations


def _as_hard(gauge: GaugeField, table: Settings, wanted: int) -> tuple[Settings, int]:
    """Moves κ until a Krylov solve takes about so many iterations, and gives those that it takes.

    They go roughly as one over the distance from the critical mass, so secants find it.
    """
    mass, counts, last = 1 / (2 * table["kappa"]), {}, None
    for _ in range(MOST_TRIALS):
        counts[mass] = count = _krylov_iterations(gauge, {**table, "kappa": 1 / (2 * mass)})
        if abs(count / wanted - 1) <= CLOSE_ENOUGH:
            break
        slope = (1 / count - 1 / counts[last]) / (mass - last) if last else 0
        step = (
            (1 / wanted - 1 / count) / slope if slope > 0 else copysign(MASS_STEP, count - wanted)
        )
        last, mass = mass, mass + step
    mass = min(counts, key=lambda tried: abs(counts[tried] - wanted))
    return {**table, "kappa": 1 / (2 * mass)}, counts[mass]


def _variant_figures(gauge: GaugeField, settings: Settings) -> Iterator[Figure]:
    plain = settings["action"]
    timing, wanted = timed(gauge, settings)[0], _krylov_iterations(gauge, plain)
    figure, usual_hops = timing.figure("standard set-up"), _hop_seconds(gauge, plain)
    yield replace(figure, note=f"{figure.note}; Krylov takes {wanted}")
    temporal = _hop_seconds(_with_unit_time_links(gauge), plain)
    yield from _hop_figures("temporal gauge", temporal, usual_hops, "the standard")

    def figures(name: str, field: GaugeField, table: Settings, krylov: int) -> Iterator[Figure]:
        yield from _hop_figures(name, _hop_seconds(field, table), usual_hops, "the standard")
        own = timed(field, {**settings, "action": table})[0]
        count = own.verified["iterations"]
        note = f"{count} iterations, {count / timing.verified['iterations']:.2f} times the standard"
        note += f"; Krylov takes {krylov} at κ = {table['kappa']:.6f}"
        yield Figure(f"{name} set-up", own.seconds, "s", note)

    yield from figures(
        "exponential", gauge, *_as_hard(gauge, {**plain, "clover_form": "exponential"}, wanted)
    )
    opened, table = _opened(gauge), {**plain, "time_boundary": "open"}
    yield from figures("open", opened, table, _krylov_iterations(opened, table))


def _doublet_figures(gauge: GaugeField, settings: Settings) -> Iterator[Figure]:
    plain = settings["action"]
    tables = {name: {**plain, "kind": "doublet", **masses} for name, masses in DOUBLETS.items()}
    twice = [2 * seconds for seconds in _hop_seconds(gauge, {**plain, "mu": 0.005})]
    yield from _hop_figures("doublet", _hop_seconds(gauge, tables["light"]), twice, "two twisted")
    for name, table in tables.items():
        timing, work = timed(gauge, {**settings, "action": table})
        yield timing.figure(f"{name} doublet, set-up")
        for solver, sources in DOUBLET_SOLVES:
            solving = work.solver(work.action.targets[0], solver)
            yield solve_figure(f"{name} doublet, {solver}", solving, sources)
        del work, solving


def family_figures(gauge: GaugeField, settings: Settings) -> Iterator[Figure]:
    """The action of `settings` is one `kappa` and a `csw`."""
    yield from _variant_figures(gauge, settings)
    yield from _doublet_figures(gauge, settings)

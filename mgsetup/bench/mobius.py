"""Domain-wall fermions: their hop against Wilson's, and multigrid against CG."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from mgsetup.actions.mobius.action import Mobius
from mgsetup.actions.mobius.operator import MobiusOperator
from mgsetup.actions.wilson.operator import WilsonOperator, WilsonParameters, wilson_operator
from mgsetup.bench.setups import run_once
from mgsetup.bench.solves import SOURCES, against_cg
from mgsetup.bench.timing import Figure, seconds_of
from mgsetup.kernels.records import Dims
from mgsetup.kernels.wilson import SPINOR
from mgsetup.lattice.field import like
from mgsetup.lattice.gauge import GaugeField
from mgsetup.lattice.noise import noise
from mgsetup.measure.propagator import propagator_of
from mgsetup.measure.sources import point_source
from mgsetup.multigrid.solve import Solver, SolverName, sources_that_fit
from mgsetup.operators.protocol import Accuracy
from mgsetup.workspace.stopwatch import Stopwatch

DIMS: Dims = (24, 24, 24, 48)
ACTION = {"kind": "mobius", "mass": 0.001, "m5": 1.8, "ls": 12, "b": 1.5, "c": 0.5}
TOLERANCE = 1e-8
FORMS: dict[Accuracy, str] = {"double": "fp64", "single": "fp32", "half": "16-bit"}


def _hop_seconds(operator: MobiusOperator | WilsonOperator) -> float:
    """Per spinor."""
    lattice, components = operator.lattice, operator.shape.components
    even, odd = lattice.halves
    source = noise(lattice, even, components, range(SOURCES), operator.precision, key=1)
    hop = partial(operator.hop, like(lattice, source, sites=odd), source)
    return seconds_of(lattice.backend, hop, 10) * SPINOR / components / SOURCES


def hop_figures(gauge: GaugeField) -> Iterator[Figure]:
    action = Mobius.model_validate(ACTION)
    ours = action.operator(gauge, action.targets[0], "auto")
    wilson = wilson_operator(gauge, WilsonParameters(0.125))
    for accuracy, name in FORMS.items():
        if ours.at(accuracy).precision == accuracy:
            seconds, theirs = (_hop_seconds(each.at(accuracy)) for each in (ours, wilson))
            note = f"per slice and vector; {seconds / theirs:.2f} times Wilson's"
            yield Figure(f"Möbius hop, {name}, {SOURCES} at once", seconds * 1e6, "µs", note)


def _propagator_figure(label: str, solver: Solver) -> Figure:
    """Timed once, less compiling and tuning, as it takes minutes."""
    lattice = solver.operator.lattice
    source = point_source(lattice, SPINOR, (0, 0, 0, 0), range(SPINOR))
    room, clock = sources_that_fit(solver), Stopwatch(lattice.backend).computed
    before = clock()
    iterations = propagator_of(solver, 1, source, TOLERANCE).iterations
    note = f"per source; {iterations} iterations, room for {room} at once"
    return Figure(label, (clock() - before) / SPINOR, "s", note)


def _baseline_figure(gauge: GaugeField) -> Figure:
    action = Mobius.model_validate(ACTION)
    [point] = action.targets
    return _propagator_figure("", action.baseline(action.operator(gauge, point, "auto"), point))


def solve_figures(gauge: GaugeField) -> Iterator[Figure]:
    """CG goes first, since the hierarchy's memory would narrow its batches."""
    baseline = _baseline_figure(gauge)
    timing, work = run_once(gauge, {"action": ACTION})

    def solved(label: str, name: SolverName) -> Figure:
        if name == "krylov":
            return replace(baseline, name=label)
        return _propagator_figure(label, work.cycle())

    return against_cg("Möbius", timing, work, solved)

"""Times solves: with and without multigrid, and with and without deflation."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from math import inf, prod
from typing import Any

from mgsetup.bench.setups import Timing, run_once, timed
from mgsetup.bench.timing import Figure, seconds_of
from mgsetup.errors import NotConvergedError
from mgsetup.lattice.gauge import GaugeField
from mgsetup.multigrid.cycle import Cycle
from mgsetup.multigrid.solve import Solver, SolverName, random_source, solve, sources_that_fit
from mgsetup.stages.registry import KINDS
from mgsetup.workspace.fields import Workspace

SOURCES = 12
WARMING_TOLERANCE = 1e-2
MU_FACTORS = (1.0, 4.0, 16.0)
MODES = (64, 256)
MOST_ITERATIONS = 200


def solve_figure(name: str, solver: Solver, sources: int = SOURCES) -> Figure:
    count = max(1, min(sources, sources_that_fit(solver)))
    source, counts = random_source(solver.operator, 0, count), []

    def solving() -> None:
        solution = solve(solver, source)
        counts.append((solution.iterations, solution.coarsest_iterations))

    solve(solver, source, WARMING_TOLERANCE)
    seconds = seconds_of(solver.operator.lattice.backend, solving)
    iterations, coarsest = counts[-1]
    note = f"per source; {iterations} iterations"
    note += f", {coarsest} on the coarsest lattice" * bool(coarsest)
    return Figure(f"{name}, {count} at once", seconds / count, "s", note)


def against_cg(
    case: str, timing: Timing, work: Workspace, solved: Callable[[str, SolverName], Figure]
) -> Iterator[Figure]:
    """For an action that falls back. `solved` gives a solver's time per source under a label."""
    stages = [s.name for s in work.record.stages if KINDS[s.kind].per_level or s.kind == "deflate"]
    parts = {name: timing.stages[name].seconds for name in stages}
    note = ", ".join(f"{name} {seconds:.3g}" for name, seconds in parts.items())
    yield (setup := Figure(f"{case}, set-up", sum(parts.values()), "s", note))
    yield Figure(f"{case}, verify", timing.stages["verify"].seconds, "s", "with the race")
    yield (cg := solved(f"{case}, CG", "krylov"))
    if "multigrid_iterations" not in timing.verified:
        yield Figure(f"{case}, speed-up", 0, "times", timing.verified["fallback"])
        return
    yield (ours := solved(f"{case}, multigrid", "multigrid"))
    gain = cg.value - ours.value
    pays = f"the set-up pays after {setup.value / gain:.0f} sources" if gain > 0 else "never pays"
    yield Figure(f"{case}, speed-up", cg.value / ours.value, "times", pays)


def krylov_figures(gauge: GaugeField, settings: Mapping[str, Any]) -> Iterator[Figure]:
    work = run_once(gauge, settings)[1]
    for sources in (1, SOURCES):
        yield solve_figure("Krylov solve", work.solver(work.action.targets[0], "krylov"), sources)


def _unless_slow(name: str, cycle: Cycle) -> Figure:
    """With the value 0 if it does not converge soon."""

    def watch(iterations: int) -> None:
        if iterations == MOST_ITERATIONS:
            raise NotConvergedError(f"not converged in {iterations} iterations")

    cycle.watch = watch
    try:
        return solve_figure(name, cycle)
    except NotConvergedError as error:
        return Figure(name, 0, "s", str(error))


def deflation_figures(gauge: GaugeField, settings: Mapping[str, Any]) -> Iterator[Figure]:
    """For twisted mass, against the fastest `mu_factor`. It skips the slow yardstick."""
    record = run_once(gauge, settings, verified=False)[1].record
    *finer, last = (each.model_dump(exclude_none=True) for each in record.levels)
    dims, shape, _ = record.layout(len(record.levels))

    def changed(**keys: float) -> dict[str, Any]:
        return {**settings, "level": [*finer, last | {"deflate": 0, "mu_factor": 1.0} | keys]}

    fastest = inf
    for factor in MU_FACTORS:
        cycle = run_once(gauge, changed(mu_factor=factor), verified=False)[1].cycle()
        yield (figure := _unless_slow(f"mu_factor {factor:g}", cycle))
        fastest = min(fastest, figure.value or inf)
        del cycle
    for modes in (count for count in MODES if 4 * count <= prod(dims) * shape.components):
        timing, work = timed(gauge, changed(deflate=modes), verified=False)
        figure = _unless_slow(f"{modes} modes", work.cycle())
        cost, gain = timing.stages["deflate"].seconds, figure.value and fastest - figure.value
        pays = f"pays after {cost / gain:.0f} sources" if gain > 0 else "never pays"
        yield replace(figure, note=f"{figure.note}; {cost:.3g} s to find, {pays}")
        del work

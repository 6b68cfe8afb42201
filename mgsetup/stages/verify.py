"""The verify stage: the multigrid identities, and a real solve, which alone shows quality."""

from collections.abc import Sequence
from dataclasses import asdict
from math import inf, sqrt
from typing import Any

from mgsetup.errors import ComputationError, NumericalError
from mgsetup.lattice.field import combine, squared_norms
from mgsetup.multigrid import race
from mgsetup.multigrid.diagnostics import bicgstab_history
from mgsetup.multigrid.solve import random_source, solve
from mgsetup.multigrid.verify import Check, check_identities
from mgsetup.parallel.grid import AXES
from mgsetup.stages.kind import Context, Definition, Graph, Product, StageKind
from mgsetup.workspace.arrays import boundary_slab, list_slab, read_field
from mgsetup.workspace.fields import Workspace
from mgsetup.workspace.progress import WARNING
from mgsetup.workspace.record import Stage

SOLVE_TOLERANCE = race.TOLERANCE


def check_rows(checks: Sequence[Check]) -> list[dict[str, Any]]:
    return [{**asdict(check), "passed": check.passed} for check in checks]


def failed_checks(checks: Sequence[Check]) -> list[str]:
    return [
        f"level {check.level} fails the check {check.name}: "
        f"{check.deviation:.1e} exceeds {check.tolerance:.0e}"
        for check in checks
        if not check.passed
    ]


def stored_field_checks(work: Workspace) -> list[Check]:
    """Compares the stored ghosts and triangular factors with those that the other fields give."""
    comm, ghosts, worst = work.lattice().comm, work.checkpoint(work.record.find("ghost")), 0.0
    for mu, axis in enumerate(AXES):
        slab = boundary_slab(work.gauge(), mu, work.action.stencil.depth)
        if all(slab.extent):
            stored = ghosts.read_at_once(axis, slab.origin, slab.extent)
            worst = max(worst, abs(stored - next(iter(slab.chunks))).max())
    checks = [Check("stored ghosts = boundary links", 0, float(max(comm.allgather(worst))), 0.0)]
    for level in range(len(work.record.levels)):
        if (stage := work.record.find("transfer", level)).name in work.given_up:
            continue
        transfer, stored_in = work.transfer(level), work.checkpoint(stage)
        lattice, factor = transfer.coarse, read_field(stored_in, "factors", transfer.coarse)
        combine(lattice, factor, (1, factor), (-1, transfer.factor))
        error, size = (squared_norms(lattice, field).sum() for field in (factor, transfer.factor))
        checks.append(Check("stored factors = those of the vectors", level, sqrt(error / size)))
    return checks


def _define(graph: Graph, level: int, target: int) -> Definition:
    """A race is run with deflation, which can change its outcome."""
    modes = graph.levels[-1].deflate * graph.setup.action.falls_back
    coarsest = graph.stage("coarse", len(graph.levels) - 1, target)
    return [coarsest], {"modes": modes} if modes else {}


def _raced(stage: Stage, context: Context) -> Product:
    """For an action that falls back. Only the failure of both solvers is the stage's."""
    work = context.work
    try:
        checks = check_identities(work.cycle(stage.target, yardstick=True).hierarchy)
        objection = "; ".join(failed_checks(checks))
    except NumericalError as error:
        checks, objection = [], str(error)
    diagnostics: dict[str, Any] = {"checks": check_rows(checks), "tolerance": SOLVE_TOLERANCE}
    context.reporter.stage(stage.name, fraction=0.3, detail="timing multigrid against CG")
    history, summary = [], "failed"
    try:
        outcome = work.race(work.action.targets[stage.target], objection)
    except ComputationError as error:
        diagnostics["failure"] = str(error)
    else:
        diagnostics |= outcome.figures()
        diagnostics |= context.judged(stage, diagnostics.get("multigrid_iterations", inf))
        history, way = diagnostics[f"{diagnostics['solver']}_history"], "solve"
        if outcome.fallback:
            context.reporter.note(fallback_note(stage.name, outcome.fallback))
            way += " by CG"
        passed = sum(check.passed for check in checks)
        summary = f"{passed} checks pass, " * bool(checks) + f"{way} in {len(history)} iterations"
    slabs = {"residuals": list_slab(work.lattice(), [1.0, *history], "iteration")}
    return Product(slabs, diagnostics, summary)


def fallback_note(name: str, reason: str) -> str:
    return f"{WARNING}{name}: solves fall back to CG, since {reason}"


def _compute(stage: Stage, context: Context) -> Product:
    """A failure is committed too, as `diagnostics["failure"]`, so that a report can show it."""
    work = context.work
    if work.action.falls_back:
        return _raced(stage, context)
    cycle = work.cycle(stage.target, yardstick=True)
    operator, checks = cycle.hierarchy.operators[0], check_identities(cycle.hierarchy)
    diagnostics: dict[str, Any] = {"checks": check_rows(checks), "tolerance": SOLVE_TOLERANCE}
    failures, history = failed_checks(checks), []
    if not failures:
        context.reporter.stage(stage.name, fraction=0.3, detail="solving")
        source, before = random_source(operator), work.stopwatch.seconds()
        try:
            solution = solve(cycle, source, SOLVE_TOLERANCE)
        except ComputationError as error:
            failures.append(f"{error}; check the action, or raise effort or vectors")
        else:
            history = solution.history
            diagnostics |= {
                "iterations": solution.iterations,
                "residual": solution.residual,
                "history": history,
                "solve_seconds": work.stopwatch.seconds() - before,
            }
            del solution
        if context.stores:
            with work.stopwatch.counting("diagnostic_seconds"):
                diagnostics["bicgstab_history"] = bicgstab_history(operator, source)
        del cycle, operator, source
        diagnostics |= context.judged(stage, diagnostics.get("iterations", inf))
    if failures:
        diagnostics["failure"] = "; ".join(failures)
    summary = f"{len(checks)} checks pass, solve in {len(history)} iterations"
    slabs = {"residuals": list_slab(work.lattice(), [1.0, *history], "iteration")}
    return Product(slabs, diagnostics, "failed" if failures else summary)


KIND = StageKind(
    "verify", _define, _compute, lambda *_: 0, per_target=True, sets_up=False, uses=("deflate",)
)

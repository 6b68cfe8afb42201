"""Solves D x = b with a stored hierarchy."""

import argparse
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, get_args

from mgsetup.actions.protocol import Point
from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.cli.ranks import announced_backend, on_ranks
from mgsetup.errors import InputError
from mgsetup.kernels.records import Dims, Field, HostArray
from mgsetup.measure.contraction import contract
from mgsetup.measure.correlators import quotients
from mgsetup.measure.pion import PointSolution, pion_of, solve_point
from mgsetup.measure.places import check_position
from mgsetup.measure.propagator import Propagator, shared_propagators
from mgsetup.measure.sources import point_source, source_indices
from mgsetup.multigrid.solve import Solution, SolverName, random_source, solve
from mgsetup.parallel.comm import Communicator
from mgsetup.pipeline.loading import open_workspace
from mgsetup.storage.folder import Folder
from mgsetup.workspace.fields import Workspace
from mgsetup.workspace.record import read_record

MOMENTA = [n for n in product((0, 1, -1), repeat=3) if not all(n)]
"""The 19 with n² ≤ 2."""


def target(text: str) -> int | None:
    return None if text == "all" else int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add(parser, "folder")
    parser.add_argument(
        "--source",
        choices=["point", "random"],
        default="random",
        help="sources at one site, which give the correlators, or noise (default)",
    )
    parser.add_argument(
        "--position", type=arguments.position, metavar="X,Y,Z,T", help="default: the origin"
    )
    arguments.add_number(parser, "--tol", 1e-10, (1e-15, 0.5), "the true relative residual")
    parser.add_argument(
        "--solver",
        choices=get_args(SolverName),
        default="auto",
        help="krylov is the action's best method without the hierarchy; auto, the default, is "
        "multigrid unless the set-up fell back to that",
    )
    parser.add_argument(
        "--cycle",
        choices=["fastest", "yardstick"],
        default="fastest",
        help="yardstick is the fixed cycle that judges a set-up (default: fastest)",
    )
    parser.add_argument(
        "--target", type=target, default=1, metavar="N|all", help="of a list of masses (default: 1)"
    )
    arguments.add(parser, "--backend", "--json")


def _correlators(
    work: Workspace, point: Point, layers: Sequence[Field], position: Dims, names: Sequence[str]
) -> dict[str, HostArray]:
    """Those that need no further solve, as (momentum, t)."""
    action, lattice, found = work.action, work.lattice(), dict[str, HostArray]()
    table = action.measure_table(name="solve")
    indices = source_indices(action.quark_shape.components, table.diluted)
    for each in action.contractions(table, names, point, point, indices):
        if all(quark == point for quark in each.quarks):
            factors = [layers[each.layer]] * len(each.quarks)
            values = contract(lattice, each, factors, position, MOMENTA, action.boundary)
            found |= zip(each.names, values, strict=True)
    return found | quotients(names, action.correlators, found)


def _labelled(correlators: Mapping[str, HostArray]) -> dict[str, list[list[float]]]:
    return {
        name + "@{},{},{}".format(*n) * any(n): [[value.real, value.imag] for value in row]
        for name, values in correlators.items()
        for n, row in zip(MOMENTA, values, strict=True)
    }


@dataclass
class _Solving:
    """Each method prints what it has found, and returns the same for the JSON."""

    args: argparse.Namespace
    work: Workspace
    position: Dims
    output: Output

    def _result(
        self, point: Point, found: PointSolution | Solution | Propagator, times: Mapping[str, float]
    ) -> dict[str, Any]:
        args, work, output = self.args, self.work, self.output
        if args.target is None:
            output.line(", ".join(f"{name} = {value:g}" for name, value in point.items()))
        known, correlators = work.action.correlators, dict[str, HostArray]()
        beside = [name for name, each in known.items() if each.beside_pion]
        at_rest: dict[str, list[float] | None] = dict.fromkeys(["pion", *beside])
        if isinstance(found, PointSolution):
            parts = [part for name in beside for part in (*known[name].quotient, name)]
            if (names := list(known if args.json else dict.fromkeys(parts))) and found.layers:
                correlators = _correlators(work, point, found.layers, self.position, names)
                at_rest |= {name: correlators[name][0].real.tolist() for name in beside}
            elif names:
                output.line("memory does not hold the whole propagator, so there is only the pion")
            at_rest["pion"] = found.pion.tolist()
        used = "krylov" if args.solver == "krylov" else "multigrid"
        if args.solver == "auto" and args.cycle != "yardstick" and (reason := work.fallback(point)):
            used = "krylov"
            output.line(f"solved by CG, since {reason}")
        count, residual = found.iterations, found.residual
        output.line(f"{count} iterations, true residual {residual:.2e}, {times['seconds']:.2f} s")
        if columns := {name: values for name, values in at_rest.items() if values}:
            rows = enumerate(zip(*columns.values(), strict=True))
            output.table(["t", *columns], [[t, *(f"{v:.12e}" for v in row)] for t, row in rows])
        figures = {"iterations": count, "residual": residual, "coarsest_iterations": 0}
        labelled = _labelled(correlators) or None
        return {**figures, "solver": used, **at_rest, "correlators": labelled, **point, **times}

    def one(self, point: Point) -> dict[str, Any]:
        args, work, action = self.args, self.work, self.work.action
        solver = work.solver(point, args.solver, args.cycle == "yardstick")
        work.stopwatch.lap()
        found: PointSolution | Solution
        if args.source == "point":
            scale, components = action.normalisation(point), action.quark_shape.components
            found = solve_point(solver, components, scale, self.position, args.tol, action.boundary)
        else:
            found = solve(solver, random_source(work.operator(0, point)), args.tol)
        result = self._result(point, found, work.stopwatch.lap())
        return result | {"coarsest_iterations": solver.coarsest_iterations}

    def _shared(self) -> list[Propagator]:
        """For every target, if one solve serves them all."""
        args, work, points = self.args, self.work, self.work.action.targets
        if not (args.solver == "krylov" and work.action.multi_shift):
            return []
        solver, components = work.solver(points[0], "krylov"), work.action.shape.components
        if args.source == "point":
            source = point_source(work.lattice(), components, self.position, range(components))
        else:
            source = random_source(work.operator(0, points[0]))
        work.stopwatch.lap()
        scales = [work.action.normalisation(point) for point in points]
        return shared_propagators(solver, points, scales, source, args.tol)

    def every_target(self) -> list[dict[str, Any]]:
        work, points = self.work, self.work.action.targets
        if not (shared := self._shared()):
            return [self.one(point) for point in points]
        times = {name: seconds / len(points) for name, seconds in work.stopwatch.lap().items()}
        self.output.line(f"one multi-shift solve, whose time is divided among {len(points)} masses")
        found: Sequence[PointSolution | Propagator] = shared
        if self.args.source == "point":
            found = [
                PointSolution(
                    pion_of(work.lattice(), layers[0], self.position), count, rest, layers
                )
                for layers, count, rest in shared
            ]
        return [self._result(*pair, times) for pair in zip(points, found, strict=True)]


def _solve(args: argparse.Namespace, comm: Communicator, output: Output) -> None:
    record, position = read_record(Folder(args.folder)), args.position or (0, 0, 0, 0)
    index = None if args.target is None else record.target_index(args.target)
    if args.position and args.source != "point":
        raise InputError("--position needs --source point")
    if args.cycle == "yardstick" and args.solver == "krylov":
        raise InputError("--cycle needs --solver multigrid")
    if args.source == "point":
        check_position(position, record.dims, record.setup.action.boundary)
    backend = announced_backend(args.backend, output, comm.local_rank)
    work = open_workspace(args.folder, backend, comm, target=index)
    work.warn = lambda text: None  # The result says so.
    solving = _Solving(args, work, position, output)
    if index is None:
        output.result(targets=solving.every_target())
    else:
        output.result(**solving.one(work.action.targets[index]))


def run(args: argparse.Namespace) -> int:
    return on_ranks(args, partial(_solve, args))

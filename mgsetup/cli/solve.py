"""Solves D x = b with a stored hierarchy."""

import argparse
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from typing import get_args

from mgsetup.actions.protocol import Point
from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.cli.ranks import announced_backend, on_ranks
from mgsetup.errors import InputError
from mgsetup.kernels.records import Dims, Field, HostArray
from mgsetup.measure.contraction import contract
from mgsetup.measure.correlators import quotients
from mgsetup.measure.pion import solve_point
from mgsetup.measure.places import check_position
from mgsetup.measure.sources import source_indices
from mgsetup.multigrid.solve import SolverName, random_source, solve
from mgsetup.parallel.comm import Communicator
from mgsetup.pipeline.loading import open_workspace
from mgsetup.storage.folder import Folder
from mgsetup.workspace.fields import Workspace
from mgsetup.workspace.record import read_record

MOMENTA = [n for n in product((0, 1, -1), repeat=3) if not all(n)]
"""The 19 with n² ≤ 2."""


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
    parser.add_argument("--target", type=int, default=1, metavar="N", help="of a list of masses")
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


def _solve(args: argparse.Namespace, comm: Communicator, output: Output) -> None:
    record, position = read_record(Folder(args.folder)), args.position or (0, 0, 0, 0)
    target = record.target_index(args.target)
    if args.position and args.source != "point":
        raise InputError("--position needs --source point")
    if args.cycle == "yardstick" and args.solver == "krylov":
        raise InputError("--cycle needs --solver multigrid")
    if args.source == "point":
        check_position(position, record.dims, record.setup.action.boundary)
    backend = announced_backend(args.backend, output, comm.local_rank)
    work = open_workspace(args.folder, backend, comm, target=target)
    solver = work.solver(
        point := work.action.targets[target], args.solver, args.cycle == "yardstick"
    )
    work.stopwatch.lap()
    known, correlators = work.action.correlators, dict[str, HostArray]()
    beside = [name for name, each in known.items() if each.beside_pion]
    at_rest: dict[str, list[float] | None] = dict.fromkeys(["pion", *beside])
    if args.source == "point":
        scale, components = work.action.normalisation(point), work.action.quark_shape.components
        found = solve_point(solver, components, scale, position, args.tol, work.action.boundary)
        iterations, residual, times = found.iterations, found.residual, work.stopwatch.lap()
        parts = [part for name in beside for part in (*known[name].quotient, name)]
        if (names := list(known if args.json else dict.fromkeys(parts))) and found.layers:
            correlators = _correlators(work, point, found.layers, position, names)
            at_rest |= {name: correlators[name][0].real.tolist() for name in beside}
        elif names:
            output.line("memory does not hold the whole propagator, so there is only the pion")
        at_rest["pion"] = found.pion.tolist()
    else:
        solution = solve(solver, random_source(work.operator(0, point)), args.tol)
        iterations, residual = solution.iterations, solution.residual
        times = work.stopwatch.lap()
    used = "krylov" if args.solver == "krylov" else "multigrid"
    if args.solver == "auto" and args.cycle != "yardstick" and (reason := work.fallback(point)):
        used = "krylov"
        output.line(f"solved by CG, since {reason}")
    output.line(f"{iterations} iterations, true residual {residual:.2e}, {times['seconds']:.2f} s")
    if columns := {name: values for name, values in at_rest.items() if values}:
        rows = enumerate(zip(*columns.values(), strict=True))
        output.table(["t", *columns], [[t, *(f"{each:.12e}" for each in row)] for t, row in rows])
    figures = {"iterations": iterations, "residual": residual}
    figures["coarsest_iterations"] = solver.coarsest_iterations
    labelled = _labelled(correlators) or None
    output.result(**figures, solver=used, **at_rest, correlators=labelled, **point, **times)


def run(args: argparse.Namespace) -> int:
    return on_ranks(args, partial(_solve, args))

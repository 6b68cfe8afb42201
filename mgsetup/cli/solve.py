"""Solves D x = b with a stored hierarchy."""

import argparse
from functools import partial
from itertools import product
from typing import get_args

from mgsetup.actions.protocol import Point
from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.cli.ranks import announced_backend, on_ranks
from mgsetup.errors import InputError
from mgsetup.kernels.records import Dims, Field
from mgsetup.measure.contraction import contract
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
    work: Workspace, point: Point, propagator: Field, position: Dims
) -> dict[str, list[list[float]]]:
    """All that need no further solve."""
    action, found = work.action, {}
    table = action.measure_table(name="solve")
    indices = source_indices(action.shape.components, table.diluted)
    for each in action.contractions(table, list(action.correlators), point, point, indices):
        if all(quark == point for quark in each.quarks):
            factors = [propagator] * len(each.quarks)
            values = contract(work.lattice(), each, factors, position, MOMENTA, action.boundary)
            for (row, name), (column, n) in product(enumerate(each.names), enumerate(MOMENTA)):
                label = name + "@{},{},{}".format(*n) * any(n)
                found[label] = [[value.real, value.imag] for value in values[row, column]]
    return found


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
    pion, correlators = None, None
    if args.source == "point":
        scale = work.action.normalisation(point)
        found = solve_point(solver, scale, position, args.tol, work.action.boundary)
        iterations, residual, pion = found.iterations, found.residual, found.pion.tolist()
        times = work.stopwatch.lap()
        if args.json and found.propagator:
            correlators = _correlators(work, point, found.propagator, position)
        elif args.json:
            output.line("memory does not hold the whole propagator, so there is only the pion")
    else:
        solution = solve(solver, random_source(work.operator(0, point)), args.tol)
        iterations, residual = solution.iterations, solution.residual
        times = work.stopwatch.lap()
    used = "krylov" if args.solver == "krylov" else "multigrid"
    if args.solver == "auto" and args.cycle != "yardstick" and (reason := work.fallback(point)):
        used = "krylov"
        output.line(f"solved by CG, since {reason}")
    output.line(f"{iterations} iterations, true residual {residual:.2e}, {times['seconds']:.2f} s")
    if pion:
        output.table(["t", "pion"], [[t, f"{value:.12e}"] for t, value in enumerate(pion)])
    figures = {"iterations": iterations, "residual": residual}
    figures["coarsest_iterations"] = solver.coarsest_iterations
    beside = {
        name: correlators and [real for real, _ in correlators[name]]
        for name, each in work.action.correlators.items()
        if each.beside_pion
    }
    output.result(
        **figures, solver=used, **beside | {"pion": pion}, correlators=correlators, **point, **times
    )


def run(args: argparse.Namespace) -> int:
    return on_ranks(args, partial(_solve, args))

"""Solves D x = b with a stored hierarchy."""

import argparse
from functools import partial

from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.cli.ranks import announced_backend, on_ranks
from mgsetup.measure.pion import pion_correlator
from mgsetup.multigrid.solve import random_source, solve
from mgsetup.parallel.comm import Communicator
from mgsetup.pipeline.loading import open_workspace
from mgsetup.storage.folder import Folder
from mgsetup.workspace.record import read_record


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add(parser, "folder")
    parser.add_argument(
        "--source",
        choices=["point", "random"],
        default="random",
        help="sources at the origin, which give the pion correlator, or noise (default)",
    )
    arguments.add_number(parser, "--tol", 1e-10, (1e-15, 0.5), "the true relative residual")
    parser.add_argument("--target", type=int, default=1, metavar="N", help="of a list of masses")
    arguments.add(parser, "--backend", "--json")


def _solve(args: argparse.Namespace, comm: Communicator, output: Output) -> None:
    target = read_record(Folder(args.folder)).target_index(args.target)
    backend = announced_backend(args.backend, output, comm.local_rank)
    work = open_workspace(args.folder, backend, comm, target=target)
    cycle, point = work.cycle(target), work.action.targets[target]
    work.stopwatch.lap()
    if args.source == "point":
        correlator = pion_correlator(cycle, work.action.normalisation(point), args.tol)
        iterations, residual, pion = correlator.iterations, correlator.residual, correlator.values
    else:
        solution = solve(cycle, random_source(cycle.hierarchy.operators[0]), args.tol)
        iterations, residual, pion = solution.iterations, solution.residual, None
    times = work.stopwatch.lap()
    output.line(f"{iterations} iterations, true residual {residual:.2e}, {times['seconds']:.2f} s")
    if pion:
        output.table(["t", "pion"], [[t, f"{value:.12e}"] for t, value in enumerate(pion)])
    output.result(iterations=iterations, residual=residual, pion=pion, **point, **times)


def run(args: argparse.Namespace) -> int:
    return on_ranks(args, partial(_solve, args))

"""Registers an ensemble's passes with a work pool of the configured Prefect server.

The pool's workers must have mgsetup installed, and see the ensemble file under the same path.
"""

import argparse

from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.cli.serve import add_timetable, timetable_of
from mgsetup.ensemble.settings import load_ensemble


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_timetable(parser)
    parser.add_argument("--pool", required=True, help="an existing work pool of type process")
    arguments.add(parser, "--json")


def run(args: argparse.Namespace) -> None:
    load_ensemble(args.file)
    from mgsetup.flows.schedules import deploy_passes

    output, timetable = Output(args.json), timetable_of(args)
    identity = deploy_passes(timetable, args.pool, output.line)
    output.result(id=identity, name=timetable.name, pool=args.pool)

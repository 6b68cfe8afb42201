"""Runs an ensemble's passes on a schedule, for as long as this command runs.

With no Prefect server configured, it starts one on loopback.
"""

import argparse
from typing import TYPE_CHECKING

from mgsetup.cli import arguments
from mgsetup.cli.ensemble import add_ensemble
from mgsetup.cli.output import Output
from mgsetup.ensemble.settings import load_ensemble

if TYPE_CHECKING:
    from mgsetup.flows.schedules import Timetable


def add_timetable(parser: argparse.ArgumentParser) -> None:
    add_ensemble(parser)
    parser.add_argument("--cron", help='such as "0 2 * * *"; default: only on request')
    parser.add_argument("--timezone", help="of the schedule, such as Europe/Rome (default: UTC)")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_timetable(parser)
    parser.add_argument("--now", action="store_true", help="also run a pass at once")
    arguments.add_number(parser, "--port", 4200, (1, 65535), "of the local server")


def timetable_of(args: argparse.Namespace) -> "Timetable":
    from mgsetup.flows.schedules import Timetable

    parameters = {"backend": args.backend, "grid": args.grid}
    return Timetable(args.file.absolute(), args.cron, args.timezone, parameters)


def run(args: argparse.Namespace) -> None:
    output, pattern = Output(), load_ensemble(args.file).pattern
    if not pattern.matches():
        output.line(f"no file matches {pattern} yet")
    from mgsetup.flows.schedules import serve_passes

    serve_passes(timetable_of(args), args.port, args.now, output.line)

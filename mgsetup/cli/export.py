"""Writes a set-up's null vectors for another solver, and prints the settings that load them.

With --format usqcd, it writes the saved propagators instead.
"""

import argparse
from collections.abc import Callable

from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.errors import InputError
from mgsetup.exchange.export import Export, export_ddalphaamg, export_quda
from mgsetup.exchange.propagators import export_usqcd
from mgsetup.jobs.signals import unwinding_on_sigterm

_EXPORTS: dict[str, Callable[..., Export]] = {
    "quda": export_quda,
    "ddalphaamg": export_ddalphaamg,
    "usqcd": export_usqcd,
}
_FORMATS_OF_FLAG = {"grid": ["quda"], "target": ["quda", "usqcd"], "basis": ["ddalphaamg"]}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add(parser, "folder")
    arguments.add_path(parser, "prefix", "PREFIX", "how the files' paths start")
    parser.add_argument("--format", choices=list(_EXPORTS), default="quda", help="default: quda")
    parser.add_argument(
        "--grid",
        **arguments.EXTENTS,
        help="quda: the ranks that will load the vectors (default: 1x1x1x1)",
    )
    parser.add_argument(
        "--target",
        type=int,
        metavar="N",
        help="which of a list of masses, from 1 (quda prints the first, usqcd writes all)",
    )
    parser.add_argument(
        "--basis",
        choices=["sbacchio", "mrottmann"],
        help="ddalphaamg: the fork whose gamma basis to use (default: sbacchio)",
    )
    arguments.add(parser, "--force", "--json")


@unwinding_on_sigterm()
def run(args: argparse.Namespace) -> None:
    given = {flag: value for flag in _FORMATS_OF_FLAG if (value := getattr(args, flag)) is not None}
    for flag in given:
        if args.format not in _FORMATS_OF_FLAG[flag]:
            raise InputError(f"--{flag} goes with --format {' or '.join(_FORMATS_OF_FLAG[flag])}")
    done = _EXPORTS[args.format](args.folder, args.prefix, overwrite=args.force, **given)
    output = Output(args.json)
    for file in done.files:
        output.line(f"wrote {file}")
    for program, text in done.settings.items():
        output.line(f"\n{program}:\n{text}")
    if done.warnings:
        output.line()
    for warning in done.warnings:
        output.line(f"warning: {warning}")
    output.result(**vars(done))

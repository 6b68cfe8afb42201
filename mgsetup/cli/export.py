"""Writes a set-up's null vectors for another solver, and prints the settings that load them."""

import argparse

from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.errors import InputError
from mgsetup.exchange.export import export_ddalphaamg, export_quda
from mgsetup.jobs.signals import unwinding_on_sigterm

_FORMAT_OF_FLAG = {"grid": "quda", "target": "quda", "basis": "ddalphaamg"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add(parser, "folder")
    arguments.add_path(parser, "prefix", "PREFIX", "how the files' paths start")
    parser.add_argument(
        "--format", choices=["quda", "ddalphaamg"], default="quda", help="default: quda"
    )
    parser.add_argument(
        "--grid",
        **arguments.EXTENTS,
        help="quda: the ranks that will load the vectors (default: 1x1x1x1)",
    )
    parser.add_argument(
        "--target", type=int, metavar="N", help="quda: which of a list of masses to print, from 1"
    )
    parser.add_argument(
        "--basis",
        choices=["sbacchio", "mrottmann"],
        help="ddalphaamg: the fork whose gamma basis to use (default: sbacchio)",
    )
    arguments.add(parser, "--force", "--json")


@unwinding_on_sigterm()
def run(args: argparse.Namespace) -> None:
    given = {flag: value for flag in _FORMAT_OF_FLAG if (value := getattr(args, flag)) is not None}
    for flag in given:
        if _FORMAT_OF_FLAG[flag] != args.format:
            raise InputError(f"--{flag} goes with --format {_FORMAT_OF_FLAG[flag]}")
    export = export_quda if args.format == "quda" else export_ddalphaamg
    done = export(args.folder, args.prefix, overwrite=args.force, **given)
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

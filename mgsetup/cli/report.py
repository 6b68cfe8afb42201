"""Writes one self-contained HTML page on a set-up or an ensemble. Safe while a run is going."""

import argparse

from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.report.page import write_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_path(parser, "path", "PATH", "a set-up's or ensemble's folder or file")
    arguments.add_path(parser, "-o --output", "FILE", "default: report.html in the folder")
    parser.add_argument(
        "--force", action="store_true", help="replace FILE even if it is not an earlier report"
    )
    arguments.add(parser, "--json")


def run(args: argparse.Namespace) -> None:
    output, page = Output(args.json), write_report(args.path, args.output, args.force)
    output.line(f"wrote {page}")
    output.result(path=page)

"""Gathers the measurements of a set-up or an ensemble into one labelled HDF5 file.

It says which configurations are missing, and is safe while a run is going.
"""

import argparse

from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.jobs.signals import unwinding_on_sigterm
from mgsetup.report.collect import collect


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_path(parser, "path", "PATH", "a set-up's or ensemble's folder or file")
    arguments.add_path(parser, "output", "OUT.h5", "the file to write")
    parser.add_argument(
        "--force", action="store_true", help="replace OUT.h5 even if `collect` did not write it"
    )
    arguments.add(parser, "--json")


@unwinding_on_sigterm()
def run(args: argparse.Namespace) -> None:
    output, done = Output(args.json), collect(args.path, args.output, args.force)
    output.table(["dataset", "shape"], done.datasets.items())
    output.line()
    for name, reason in done.missing.items():
        output.line(f"missing {name}: {' '.join(reason.split())}")
    count = len(done.configurations)
    output.line(f"wrote {done.path} with {count} of {count + len(done.missing)} configurations")
    output.result(**vars(done))

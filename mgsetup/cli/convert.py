"""Copies a gauge file of any known format into another, with periodic links in double precision."""

import argparse

from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.exchange.convert import convert
from mgsetup.jobs.signals import unwinding_on_sigterm
from mgsetup.parallel.grid import spell


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_path(parser, "source", "IN", "a gauge file")
    arguments.add_path(parser, "out", "OUT", "the file to write")
    parser.add_argument(
        "--format",
        type=str.lower,
        choices=["hdf5", "ildg", "nersc", "ddalphaamg"],
        help="default: by the ending of OUT (.h5, .ildg, .lime, .nersc, .ddamg)",
    )
    arguments.add(parser, "--dims", "--trust-links", "--force", "--json")


@unwinding_on_sigterm()
def run(args: argparse.Namespace) -> None:
    done = convert(
        args.source,
        args.out,
        format=args.format,
        dims=args.dims,
        trust_links=args.trust_links,
        overwrite=args.force,
    )
    output = Output(args.json)
    for problem in done.overruled.values():
        output.line(f"{args.source} was read although {problem}")
    if done.time_sign_removed:
        output.line(f"{args.source} has the antiperiodic time sign built in; it was taken out")
    output.line(
        f"{args.out}: {done.format} from {done.source_format}, {spell(done.dims)}, "
        f"plaquette {done.plaquette:.10f}"
    )
    output.result(path=args.out, **vars(done))

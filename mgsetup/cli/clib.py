"""Builds libmgsetup and libDDalphaAMG, bound to this Python, and compiles their kernels."""

import argparse

from mgsetup.capi.ddalphaamg.warming import warm_cache
from mgsetup.capi.install import find_compiler, install
from mgsetup.cli import arguments
from mgsetup.cli.output import Output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_path(parser, "prefix", "PREFIX", "the folder that gets lib and include")
    parser.add_argument(
        "--cc", default="mpicc", help="the C compiler of your program's MPI (default: mpicc)"
    )


def run(args: argparse.Namespace) -> None:
    output = Output()
    output.line(f"building for the MPI of {find_compiler(args.cc)[0]}")
    for file in install(args.prefix, args.cc):
        output.line(f"wrote {file}")
    output.line(f"kernels are compiled for {warm_cache('auto')}")

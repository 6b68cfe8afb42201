"""The command line.

A command is a module listed in `COMMANDS`, with `add_arguments(parser)` and `run(args)`. `run`
returns the exit status, or None for 0; what it raises becomes one line and a status, by
`stages.failure.describe`. Heavy imports belong inside `run`, so that `--help` starts at once.
`arguments` has the shared flags, and `output` prints.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

COMMANDS = {
    "demo": "generate a small field, set it up and verify it",
    "generate": "make a quenched gauge field by heatbath",
    "run": "run or resume a set-up",
    "plan": "show the stages, what is reused, and the memory and disk needed",
    "inspect": "describe a gauge file, a set-up, one stage or an ensemble",
    "report": "write an HTML page of plots on a set-up or an ensemble",
    "diff": "compare the settings, iterations and null spaces of two set-ups",
    "scan": "find the block, vector count and effort that cost least",
    "verify": "check a set-up's checksums and multigrid identities",
    "solve": "solve D x = b with a stored hierarchy",
    "convert": "copy a gauge file into another format",
    "export": "write a set-up's vectors for QUDA or DD-alphaAMG",
    "ensemble": "set up every configuration of an ensemble that is not done yet",
    "serve": "run an ensemble on a schedule",
    "deploy": "register an ensemble with a Prefect work pool",
    "bench": "measure kernels and stages against the device's limits",
    "clean": "delete the checkpoints of earlier settings",
}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mgsetup", description="A resumable set-up pipeline for lattice-QCD multigrid."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        module = import_module(f"{__name__}.{name}")
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(command=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(arguments)
    try:
        status = int(args.command(args) or 0)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone, as `head` does; Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        from mgsetup.cli.output import print_failure
        from mgsetup.stages.failure import describe

        print_failure(failure := describe(error))
        return failure.exit_status
    return status

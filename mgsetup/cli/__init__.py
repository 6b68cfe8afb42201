"""The command line.

A command is a module listed in `COMMANDS`, with `add_arguments(parser)` and `run(args)`. `run`
returns the exit status, or None for 0; what it raises becomes one line and a status, by
`jobs.failure.describe`. Only the chosen command is imported, so that `--help` starts at once.
`arguments` has the shared flags, and `output` prints.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module

from mgsetup.jobs.spawning import spare_worker

COMMANDS = {
    "demo": "generate a small field, set it up and verify it",
    "generate": "make a quenched gauge field by heatbath",
    "run": "run or resume a set-up",
    "plan": "show the stages, what is reused, and the memory and disk needed",
    "compile": "compile a set-up's GPU kernels into the cache, also without a GPU",
    "inspect": "describe a gauge file, a set-up, one stage or an ensemble",
    "report": "write an HTML page of plots on a set-up or an ensemble",
    "diff": "compare the settings, iterations and null spaces of two set-ups",
    "scan": "find the block, vector count and effort that cost least",
    "verify": "check a set-up's checksums and multigrid identities",
    "solve": "solve D x = b with a stored hierarchy",
    "collect": "gather the measurements of a set-up or an ensemble into one HDF5 file",
    "convert": "copy a gauge file into another format",
    "export": "write a set-up's vectors for QUDA or DD-alphaAMG, or propagators for MILC",
    "clib": "build the C libraries: libmgsetup, and libDDalphaAMG for tmLQCD",
    "ensemble": "set up every configuration of an ensemble that is not done yet",
    "serve": "run an ensemble on a schedule",
    "deploy": "register an ensemble with a Prefect work pool",
    "bench": "measure kernels and stages against the device's limits",
    "clean": "delete the checkpoints of earlier settings",
}


def build_parser(chosen: Sequence[str] = ()) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mgsetup", description="A resumable set-up pipeline for lattice-QCD multigrid."
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary)
        if name in chosen:
            module = import_module(f"{__name__}.{name}")
            command.description = module.__doc__
            module.add_arguments(command)
            command.set_defaults(command=module.run)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if arguments is None else arguments
    try:
        args = build_parser(words[:1]).parse_args(words)
        status = int(args.command(args) or 0)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone, as `head` does; Python would complain again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        from mgsetup.jobs.failure import describe, print_failure

        print_failure(failure := describe(error))
        return failure.exit_status
    return status


def console() -> None:
    """The program. Prefect's own exit takes a second, or minutes if its server is dead."""
    needs_worker = sys.argv[1:2] == ["run"] and "--no-prefect" not in sys.argv
    with spare_worker() if needs_worker else nullcontext():
        status = main()
    if "prefect" in sys.modules:
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)

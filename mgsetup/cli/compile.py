"""Compiles the GPU kernels of a set-up or an ensemble into the cache, so that its jobs need not.

With --architecture it needs no GPU. MGSETUP_CACHE names the cache, which the jobs must see too.
"""

import argparse
import sys
import time

from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.cli.run import setup_at
from mgsetup.config.file import is_ensemble_file
from mgsetup.config.levels import fitting_grid
from mgsetup.ensemble.preview import preview_pass
from mgsetup.ensemble.settings import load_ensemble
from mgsetup.errors import InputError
from mgsetup.jobs.batch_script import rank_count
from mgsetup.kernels import BackendUnavailableError, open_backend
from mgsetup.kernels.precompiler import architecture_of
from mgsetup.parallel.comm import SingleRank, own_cores
from mgsetup.pipeline.memory import memory_plan
from mgsetup.pipeline.precompiling import MOST_THREADS, Order, precompile
from mgsetup.pipeline.sources import check_setup
from mgsetup.storage.folder import VERIFIED
from mgsetup.workspace.record import SetupRecord


def _architecture(text: str) -> int:
    digits = text.lower().removeprefix("sm_").replace(".", "")
    if not (digits.isascii() and digits.isdigit() and int(digits)):
        raise argparse.ArgumentTypeError(f"{text!r} is no compute capability, such as 90 or sm_80")
    return int(digits)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add(parser, "setup", "--grid", "--trust-links", "--json")
    parser.add_argument(
        "--architecture",
        type=_architecture,
        metavar="N",
        help="the GPUs' compute capability: 80 for an A100, 90 for an H100 (default: this GPU's)",
    )


def _record(args: argparse.Namespace, output: Output) -> SetupRecord:
    if args.setup.is_file() and args.setup.name != VERIFIED and is_ensemble_file(args.setup):
        return preview_pass(load_ensemble(args.setup, args.trust_links), output.line).preview.record
    return check_setup(setup_at(args.setup, args.trust_links)).unhashed_record()


def _device(architecture: int | None) -> tuple[int, int]:
    """Its architecture and free bytes. One that is elsewhere is taken to have room for all."""
    if architecture:
        return architecture, sys.maxsize
    try:
        backend = open_backend("cuda")
    except BackendUnavailableError as error:
        raise InputError(f"give --architecture, such as 90 for an H100, since {error}") from error
    return architecture_of(backend) or 0, backend.free_bytes()


def run(args: argparse.Namespace) -> None:
    output, started = Output(args.json), time.perf_counter()
    record, (architecture, available) = _record(args, output), _device(args.architecture)
    ranks = rank_count(record.setup.slurm, args.grid)
    grid = fitting_grid(record.dims, record.levels, ranks, args.grid)
    order = Order(
        record=record,
        grid=grid,
        memory=memory_plan(record, grid, True, available),
        device_bytes=available,
        architecture=architecture,
        threads=min(own_cores(SingleRank()), MOST_THREADS),
    )
    done, cut_short = precompile(order)
    notes = [
        f"some kernels of {name} are left to the run: {why}" for name, why in cut_short.items()
    ]
    for note in notes:
        output.line(note)
    seconds = time.perf_counter() - started
    output.line(
        f"{done.compiled} kernels compiled and {done.kernels - done.compiled} found in "
        f"{seconds:.1f} s; they are in {done.cache}"
    )
    output.result(**vars(done), architecture=architecture, notes=notes, seconds=seconds)

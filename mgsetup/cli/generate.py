"""Makes a quenched SU(3) gauge field by heatbath. OUT is HDF5 unless its ending says otherwise."""

import argparse
from pathlib import Path

from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.cli.progress import progress_bars
from mgsetup.cli.ranks import announced_backend
from mgsetup.exchange.convert import FORMAT_OF_SUFFIX
from mgsetup.jobs.signals import unwinding_on_sigterm
from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Dims
from mgsetup.lattice.heatbath import quenched_gauge
from mgsetup.parallel.grid import spell
from mgsetup.storage.formats.output import make_room
from mgsetup.storage.formats.write import write_gauge


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_path(parser, "out", "OUT", "the file to write")
    parser.add_argument(
        "--dims", type=arguments.extents, default=(8, 8, 8, 16), help="default: 8x8x8x16"
    )
    parser.add_argument("--beta", type=float, default=6.0, help="default: 6.0")
    arguments.add_number(parser, "--seed", 1, (0, 2**63), "of the random numbers")
    arguments.add_number(parser, "--sweeps", 200, (0, 10**6), "1 heatbath + 4 over-relaxations")
    arguments.add(parser, "--force", "--backend", "--json")


def generate_file(
    out: Path, backend: Backend, dims: Dims, beta: float, seed: int, sweeps: int, output: Output
) -> float:
    """Returns the plaquette."""
    with progress_bars(output) as (bar, _):

        def watch(sweep: int) -> None:
            bar("heatbath", sweep / sweeps, f"sweep {sweep} of {sweeps}")

        gauge = quenched_gauge(backend, dims, beta, seed, sweeps, watch)
    format = FORMAT_OF_SUFFIX.get(out.suffix.lower(), "hdf5")
    with unwinding_on_sigterm():
        write_gauge(out, format, dims, gauge.slabs(), gauge.plaquette)
    output.line(f"{out}: {spell(dims)}, beta {beta:g}, plaquette {gauge.plaquette:.10f}")
    return gauge.plaquette


def run(args: argparse.Namespace) -> None:
    make_room(args.out, args.force)
    output = Output(args.json)
    backend = announced_backend(args.backend, output)
    plaquette = generate_file(
        args.out, backend, args.dims, args.beta, args.seed, args.sweeps, output
    )
    output.result(path=args.out, dims=args.dims, plaquette=plaquette)

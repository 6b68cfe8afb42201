"""Measures kernels, stages and whole set-ups against the device's limits."""

import argparse
import os
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mgsetup.bench.command import command_figures
from mgsetup.bench.parts import BETA, PARTS, USUAL_PARTS, Bench, read_gauge_file, standard_settings
from mgsetup.bench.timing import Figure
from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.cli.ranks import announced_backend
from mgsetup.config.file import load_setup
from mgsetup.kernels.protocol import Backend
from mgsetup.lattice.heatbath import quenched_gauge
from mgsetup.parallel.grid import spell


def add_arguments(parser: argparse.ArgumentParser) -> None:
    field = parser.add_mutually_exclusive_group()
    usual = "default: 32x32x32x64 on a GPU, else 8x8x8x8"
    field.add_argument("--dims", type=arguments.extents, help=f"of a field to generate ({usual})")
    file: dict[str, Any] = {"type": arguments.path, "metavar": "FILE"}
    field.add_argument("--gauge", **file, help="use this field")
    field.add_argument("--setup", **file, help="use its field and settings, and write nothing")
    parser.add_argument(
        "--parts",
        nargs="+",
        choices=[*PARTS, "all"],
        default=USUAL_PARTS,
        metavar="PART",
        help=f"{', '.join(PARTS)} or all (default: {' '.join(USUAL_PARTS)})",
    )
    arguments.add(parser, "--backend", "--json")


def _bench(args: argparse.Namespace, backend: Backend) -> Bench:
    if args.setup:
        setup = load_setup(args.setup)
        assert setup.gauge
        unused = {"gauge", "output", "dims", "slurm", "measure", "checkpoints"}
        settings = setup.model_dump(mode="json", exclude=unused, exclude_unset=True)
        return Bench(read_gauge_file(setup.gauge, setup.dims, backend), settings)
    if args.gauge:
        gauge = read_gauge_file(args.gauge, None, backend)
    else:
        dims = args.dims or ((32, 32, 32, 64) if backend.name == "cuda" else (8, 8, 8, 8))
        gauge = quenched_gauge(backend, dims, BETA, seed=1)
    return Bench(gauge, standard_settings(gauge.lattice.dims))


def _command_figures(bench: Bench) -> Iterator[Figure]:
    from mgsetup.flows.server import embedded_server

    configured = os.environ.get("PREFECT_API_URL")
    with nullcontext(configured) if configured else embedded_server() as server:
        yield from command_figures(bench.gauge, bench.settings, server, Path.cwd())


def run(args: argparse.Namespace) -> None:
    output = Output(args.json)
    bench = _bench(args, announced_backend(args.backend, output))
    dims, device = bench.gauge.lattice.dims, bench.backend.description
    output.line(f"{device}; {spell(dims)}, plaquette {bench.gauge.plaquette:.10f}")
    figures = []
    for part in (part for part in PARTS if {part, "all"} & set(args.parts)):
        output.line()
        for figure in _command_figures(bench) if part == "command" else getattr(bench, part)():
            output.line(
                f"{figure.name:<40} {figure.value:>9.4g} {figure.unit:<7} {figure.note}".rstrip()
            )
            figures.append({"part": part, **asdict(figure)})
    output.result(device=device, dims=dims, figures=figures)

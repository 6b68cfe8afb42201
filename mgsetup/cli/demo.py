"""Generates a small gauge field, sets it up, verifies it and prints what came out."""

import argparse
import shlex
from pathlib import Path

from mgsetup.cli import arguments
from mgsetup.cli.generate import generate_file
from mgsetup.cli.output import Output
from mgsetup.cli.ranks import announced_backend
from mgsetup.cli.run import run_job
from mgsetup.config.file import load_setup
from mgsetup.jobs.job import Job
from mgsetup.jobs.ranks import launched_place
from mgsetup.storage.folder import Folder
from mgsetup.workspace.record import checkpoint_of, read_record

DIMS, BETA, SEED, SWEEPS = (8, 8, 8, 16), 6.0, 1, 20
SETUP = """\
gauge = "gauge.h5"
output = "setup"

[action]
kappa = 0.134
csw = 1.769

[[level]]
block = [2, 2, 2, 4]
vectors = 16

[[level]]
block = [2, 2, 2, 2]
vectors = 16
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        type=arguments.path,
        nargs="?",
        default=Path("mgsetup-demo"),
        metavar="DIR",
        help="where its files go (default: mgsetup-demo)",
    )
    arguments.add_backend(parser)
    arguments.add_no_prefect(parser)
    arguments.add_json(parser)


def _print_verification(folder: Path, output: Output) -> None:
    stage = read_record(Folder(folder)).stage("verify")
    manifest = checkpoint_of(Folder(folder), stage).manifest()
    assert manifest
    found = manifest.diagnostics
    output.line()
    output.table(
        ["level", "check", "deviation", "tolerance"],
        [[c["level"], c["name"], f"{c['deviation']:.1e}", c["tolerance"]] for c in found["checks"]],
    )
    plain = found["bicgstab_history"]
    output.line(
        f"\nmultigrid reaches a residual of {found['residual']:.0e} in {found['iterations']} "
        f"iterations; BiCGStab reaches {plain[-1]:.0e} in {len(plain)}"
    )


def run(args: argparse.Namespace) -> int:
    from mgsetup.report.page import write_report

    output, gauge, file = Output(args.json), args.folder / "gauge.h5", args.folder / "setup.toml"
    args.folder.mkdir(parents=True, exist_ok=True)
    if not file.exists():
        file.write_text(SETUP, encoding="utf-8")
    backend = args.backend
    if not gauge.exists():
        device = announced_backend(backend, output)
        generate_file(gauge, device, DIMS, BETA, SEED, SWEEPS, output)
        backend = device.name
    job = Job(setup=load_setup(file), backend=backend)
    if status := run_job(job, output, not args.no_prefect):
        return status
    if launched_place().rank:
        return 0
    _print_verification(job.folder.path, output)
    output.line(f"plots: {write_report(job.folder.path)}")
    output.line(f"next: edit {file} and `mgsetup run {shlex.quote(str(file))}`")
    return 0

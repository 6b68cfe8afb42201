"""Generates a small gauge field, sets it up, verifies it and measures the pion's effective mass."""

import argparse
import shlex
from pathlib import Path
from typing import Any

from mgsetup.cli import arguments
from mgsetup.cli.generate import generate_file
from mgsetup.cli.output import Output
from mgsetup.cli.ranks import announced_backend
from mgsetup.cli.run import run_job
from mgsetup.config.file import load_setup
from mgsetup.jobs.job import Job
from mgsetup.jobs.place import launched_place
from mgsetup.pipeline.results import read_result, result_states
from mgsetup.report.effective_mass import effective_mass, form_of
from mgsetup.report.page import write_report
from mgsetup.report.tables import check_table
from mgsetup.report.view import read_view
from mgsetup.storage.folder import Folder
from mgsetup.workspace.record import read_record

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

[[measure]]
name = "pion"
tolerance = 1e-8
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    where: dict[str, Any] = {"type": arguments.path, "nargs": "?", "default": Path("mgsetup-demo")}
    parser.add_argument("folder", **where, metavar="DIR", help="default: mgsetup-demo")
    arguments.add(parser, "--backend", "--no-prefect", "--json")


def _print_verification(folder: Path, output: Output) -> None:
    found = read_view(folder).stage("verify").figures
    output.line()
    output.tables(check_table(found["checks"]))
    text = f"multigrid reaches a residual of {found['residual']:.0e}"
    text += f" in {found['iterations']} iterations"
    if plain := found.get("bicgstab_history"):
        text += f"; BiCGStab reaches {plain[-1]:.0e} in {len(plain)}"
    output.line(text)


def _print_effective_mass(path: Path, output: Output) -> None:
    """Of the first correlator that the set-up file asks for, which its user may have edited."""
    folder = Folder(path)
    if not (states := result_states(folder, read_record(folder))):
        output.line('for an effective mass, add the lines [[measure]] and name = "pion" to it')
    for state in states[:1]:
        for name, quark_number in list(state.stage.settings["correlators"].items())[:1]:
            correlator = read_result(folder, state, name)[:, 0].real.mean(axis=0)
            masses = effective_mass(correlator, form_of(quark_number))
            rows = [[t, f"{correlator[t]:.4e}", f"{mass:.4f}"] for t, mass in enumerate(masses)]
            output.line()
            output.table(["t", f"{state.stage.label} ({name})", "effective mass"], rows)


def run(args: argparse.Namespace) -> int:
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
    _print_effective_mass(job.folder.path, output)
    return 0

"""Shows what a run would do, and the memory and disk that it would take. Computes nothing.

For an ensemble file, it shows the next configuration to set up, and the disk that all take.
"""

import argparse
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.cli.run import setup_at
from mgsetup.config.file import is_ensemble_file
from mgsetup.config.levels import fitting_grid, level_dims
from mgsetup.ensemble.preview import preview_pass
from mgsetup.ensemble.settings import load_ensemble
from mgsetup.errors import InputError
from mgsetup.jobs.batch_script import job_backend, rank_count
from mgsetup.kernels import BackendName, BackendUnavailableError, open_backend
from mgsetup.parallel.grid import spell
from mgsetup.pipeline.disk import disk_notes
from mgsetup.pipeline.memory import PROCESS_BYTES, memory_plan
from mgsetup.pipeline.preview import Preview, preview_setup
from mgsetup.report.units import counted, size_text
from mgsetup.storage.folder import VERIFIED


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add(parser, "setup", "--backend", "--grid", "--trust-links", "--json")


def _device(name: BackendName) -> tuple[str, int | None, str]:
    """The back end, its free bytes, and those in words. A login node may plan for a GPU."""
    try:
        backend = open_backend(name)
    except BackendUnavailableError:
        return name, None, "there is no GPU here to compare with"
    free = backend.free_bytes()
    return backend.name, free, f"{size_text(free)} free on {backend.description}"


def _show_setup(preview: Preview, args: argparse.Namespace, output: Output) -> dict[str, Any]:
    """Prints all but the disk's part, and returns the same for the JSON."""
    record, to_do, sizes = preview.record, preview.to_do, preview.sizes
    slurm = record.setup.slurm
    grid = fitting_grid(record.dims, record.levels, rank_count(slurm, args.grid), args.grid)
    backend, available, room = _device(job_backend(slurm, args.backend))
    refusal = ""
    try:
        memory = memory_plan(record, grid, backend == "cuda", available or sys.maxsize)
    except InputError as error:
        memory, refusal = memory_plan(record, grid, backend == "cuda", sys.maxsize), str(error)
    peak = memory.peak_bytes + PROCESS_BYTES * (backend == "cpu")

    status = {name: "pending" if name in to_do else "reused" for name in sizes}
    stages = [
        {"name": name, "status": status[name], "bytes": size, "reason": to_do.get(name, "")}
        for name, size in sizes.items()
    ]
    lattices = level_dims(record.dims, record.levels)
    levels = [
        {"dims": dims, **level.model_dump(exclude={"effort"}), "batch": batch}
        for dims, level, batch in zip(lattices, record.levels, memory.batches, strict=False)
    ]
    for note in preview.notes:
        output.line(note)
    for number, level in enumerate(record.levels):
        modes = f", {level.deflate} deflated modes" if level.deflate else ""
        output.line(
            f"level {number}: {spell(lattices[number])} in {spell(level.block)} blocks, "
            f"{level.vectors} vectors, {memory.batches[number]} at a time{modes}"
        )
    rows = [[name, status[name], size_text(sizes[name]), to_do.get(name, "")] for name in sizes]
    output.table(["stage", "status", "size", "reason"], rows)
    output.line(f"memory: {size_text(peak)} per rank at the peak; {room}")
    if refusal:
        output.line(f"it does not fit here: even with the smallest batch, {refusal}")
    return {
        "stages": stages,
        "levels": levels,
        "grid": grid,
        "backend": backend,
        "memory_bytes": peak,
        "fits": None if available is None else not refusal,
    }


def _show_disk(folder: Path, whole: int, new: int, output: Output) -> dict[str, Any]:
    output.line(f"disk: {size_text(whole)} in {folder}, {size_text(new)} still to write")
    for note in disk_notes(folder, new):
        output.line(note)
    return {"disk_bytes": whole, "new_disk_bytes": new}


def _plan_ensemble(args: argparse.Namespace, output: Output) -> None:
    ensemble = load_ensemble(args.setup, args.trust_links)
    found = preview_pass(ensemble, output.line)
    counts = Counter(each.status for each in found.configurations)
    tally = ", ".join(f"{count} {status}" for status, count in counts.items())
    output.line(f"{counted(counts.total(), 'configuration')}: {tally}")
    for each in found.configurations:
        if each.reason:
            output.line(f"{each.name} would fail: {each.reason}")
    if found.unchecked:
        output.line(f"the files of the last {found.unchecked} pending ones were not checked")
    output.line(f"{found.preview.folder.path.name}:")
    output.result(
        **_show_setup(found.preview, args, output),
        **_show_disk(ensemble.output, found.disk_bytes, found.new_disk_bytes, output),
        configurations=list(map(vars, found.configurations)),
    )


def run(args: argparse.Namespace) -> None:
    output = Output(args.json)
    if args.setup.is_file() and args.setup.name != VERIFIED and is_ensemble_file(args.setup):
        _plan_ensemble(args, output)
        return
    found = preview_setup(setup_at(args.setup, args.trust_links))
    output.result(
        **_show_setup(found, args, output),
        **_show_disk(found.folder.path, sum(found.sizes.values()), found.new_bytes, output),
    )

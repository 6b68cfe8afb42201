"""Shows what a run would do, and the memory and disk that it would take. Computes nothing."""

import argparse
import sys
from math import prod

from mgsetup.cli import arguments
from mgsetup.cli.output import Output
from mgsetup.cli.run import setup_at
from mgsetup.config.levels import fitting_grid, level_dims
from mgsetup.errors import InputError
from mgsetup.kernels import BackendName, BackendUnavailableError, open_backend
from mgsetup.parallel.grid import spell
from mgsetup.pipeline.disk import disk_notes, stored_bytes
from mgsetup.pipeline.memory import PROCESS_BYTES, memory_plan
from mgsetup.pipeline.reuse import stage_states, work_to_do
from mgsetup.pipeline.sources import check_setup, hashed_record
from mgsetup.report.units import size_text
from mgsetup.stages.registry import directory_pattern


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add(parser, "setup", "--backend", "--grid", "--json")


def _device(name: BackendName) -> tuple[str, int | None, str]:
    """The back end, its free bytes, and those in words. A login node may plan for a GPU."""
    try:
        backend = open_backend(name)
    except BackendUnavailableError:
        return name, None, "there is no GPU here to compare with"
    free = backend.free_bytes()
    return backend.name, free, f"{size_text(free)} free on {backend.description}"


def run(args: argparse.Namespace) -> None:
    output, request = Output(args.json), check_setup(setup_at(args.setup))
    grid = fitting_grid(request.dims, request.levels, prod(args.grid or ()), args.grid)
    folder, record = request.folder, request.unhashed_record()
    assert folder
    if folder.checkpoints(directory_pattern()):
        record = hashed_record(request)
    to_do = work_to_do(stage_states(folder, record))
    backend, available, room = _device(args.backend)
    refusal = ""
    try:
        memory = memory_plan(record, grid, backend == "cuda", available or sys.maxsize)
    except InputError as error:
        memory, refusal = memory_plan(record, grid, backend == "cuda", sys.maxsize), str(error)
    peak = memory.peak_bytes + PROCESS_BYTES * (backend == "cpu")

    sizes = {stage.name: stored_bytes(record, stage) for stage in record.stages}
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
    disk, new_disk = sum(sizes.values()), sum(sizes[name] for name in to_do)
    for note in request.notes:
        output.line(note)
    for number, level in enumerate(record.levels):
        output.line(
            f"level {number}: {spell(lattices[number])} in {spell(level.block)} blocks, "
            f"{level.vectors} vectors, {memory.batches[number]} at a time"
        )
    rows = [[name, status[name], size_text(sizes[name]), to_do.get(name, "")] for name in sizes]
    output.table(["stage", "status", "size", "reason"], rows)
    output.line(f"disk: {size_text(disk)} in {folder.path}, {size_text(new_disk)} still to write")
    for note in disk_notes(folder.path, record, to_do):
        output.line(note)
    output.line(f"memory: {size_text(peak)} per rank at the peak; {room}")
    if refusal:
        output.line(f"it does not fit here: even with the smallest batch, {refusal}")
    output.result(
        stages=stages,
        levels=levels,
        grid=grid,
        backend=backend,
        memory_bytes=peak,
        fits=None if available is None else not refusal,
        disk_bytes=disk,
        new_disk_bytes=new_disk,
    )

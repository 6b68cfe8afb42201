"""Writes saved propagators for other codes, streamed from their checkpoints."""

import json
from contextlib import ExitStack
from pathlib import Path

from mgsetup.errors import ComputationError, InputError
from mgsetup.exchange.export import Export, checked_prefix
from mgsetup.pipeline.results import saved_propagators
from mgsetup.stages.registry import KINDS
from mgsetup.storage.checkpoint import Checkpoint
from mgsetup.storage.folder import Folder
from mgsetup.storage.formats.output import make_room, replacing
from mgsetup.storage.formats.usqcd import COLOURS, SPINS, write_usqcd_propagator
from mgsetup.workspace.record import SetupRecord, Stage, read_record


def export_usqcd(
    path: Path, prefix: Path, *, target: int | None = None, overwrite: bool = False
) -> Export:
    """One file for each saved source, at one target or at all."""
    folder, prefix = Folder(path), checked_prefix(prefix)
    record = read_record(folder)
    if (action := record.setup.action).quark_shape.axes != (SPINS, COLOURS):
        raise InputError(
            f"a USQCD propagator has {SPINS} spins and {COLOURS} colours on a site, and the "
            f"fields of the action {action.kind} have the shape {action.quark_shape.axes}"
        )
    saved = _saved(folder, record, prefix, None if target is None else record.target_index(target))
    for file in saved:
        make_room(file, overwrite, record.setup.input_files)
    warnings = []
    with ExitStack() as pending:
        for file, (stage, checkpoint) in saved.items():
            vectors = _write(pending.enter_context(replacing(file)), record, stage, checkpoint)
            if vectors % SPINS:
                warnings.append(
                    f"MILC reads source vectors in fours, and {stage.directory} has {vectors}"
                )
            if lacking := action.milc_lacks(action.targets[stage.target]):
                warnings.append(
                    f"MILC's inverter cannot express {' or '.join(lacking)}; "
                    "read the files with `check no`, or it solves again for its own operator"
                )
    return Export(list(saved), {}, list(dict.fromkeys(warnings)))


def _saved(
    folder: Folder, record: SetupRecord, prefix: Path, target: int | None
) -> dict[Path, tuple[Stage, Checkpoint]]:
    saved = {}
    results = [stage for stage in record.stages if KINDS[stage.kind].is_result]
    for stage in sorted(results, key=lambda stage: stage.target):
        checkpoints = saved_propagators(folder, stage) if target in (None, stage.target) else []
        for number, checkpoint in enumerate(checkpoints, 1):
            if checkpoint.manifest() is None:
                raise ComputationError(
                    f"{stage.name} has not saved source {number} yet; "
                    f"`mgsetup run` completes the set-up in {folder.path}"
                )
            name = f"{prefix}_{stage.label}_target_{stage.target + 1}_source_{number}"
            saved[Path(name)] = stage, checkpoint
    if not saved:
        raise InputError(f"{folder.path} has no [[measure]] table with save = true")
    return saved


def _write(file: Path, record: SetupRecord, stage: Stage, checkpoint: Checkpoint) -> int:
    """Returns the number of vectors."""
    action, manifest = record.setup.action, checkpoint.committed()
    slices, *_, vectors, _ = manifest.arrays["source"].shape
    first = manifest.diagnostics["first_slice"]
    info = {
        "creator": "mgsetup",
        **{name: stage.settings[name] for name in ("action", "source")},
        **{name: manifest.diagnostics[name] for name in ("position", "residual")},
    }
    write_usqcd_propagator(
        file,
        record.dims,
        checkpoint.read("source"),
        checkpoint.read("propagator"),
        source_slices=range(first, first + slices),
        vectors=vectors,
        normalisation=action.normalisation(action.targets[stage.target]),
        info=json.dumps(info),
    )
    return vectors

"""Writes a set-up's null vectors for other solvers, streamed from its checkpoints."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from mgsetup.errors import ComputationError, InputError
from mgsetup.kernels.records import Dims
from mgsetup.parallel.grid import divide
from mgsetup.pipeline.quality import stored_warnings
from mgsetup.pipeline.reuse import require_reusable, stage_states
from mgsetup.storage.checkpoint import Checkpoint
from mgsetup.storage.folder import Folder
from mgsetup.storage.formats.ddalphaamg_vectors import (
    ddalphaamg_file_names,
    ddalphaamg_input,
    ddalphaamg_warnings,
    write_ddalphaamg_vectors,
)
from mgsetup.storage.formats.milc_settings import (
    FIRST_LEVEL,
    milc_input,
    milc_parameters,
    milc_warnings,
)
from mgsetup.storage.formats.output import make_room, replacing
from mgsetup.storage.formats.quda_settings import (
    ClientNotes,
    QudaLevel,
    QudaSetup,
    pyquda_settings,
    quda_flags,
    quda_warnings,
)
from mgsetup.storage.formats.quda_vectors import quda_file_name, write_quda_vectors
from mgsetup.workspace.progress import WARNING
from mgsetup.workspace.rebuilding import whole_vectors
from mgsetup.workspace.record import SetupRecord, checkpoint_of, given_up, read_record


@dataclass(frozen=True)
class Export:
    files: list[Path]
    settings: dict[str, str]
    """The text that loads the files, by the program that takes it."""
    warnings: list[str]


def export_quda(
    path: Path,
    prefix: Path,
    *,
    grid: Dims = (1, 1, 1, 1),
    target: int = 1,
    overwrite: bool = False,
) -> Export:
    """One file for each level. `grid` is the consumer's, and `target` picks the printed mass."""
    folder, prefix = Folder(path), checked_prefix(prefix)
    record = read_record(folder)
    divide(record.dims, grid, "grid")
    if record.setup.action.exports_to_milc:
        record.target_index(target)
        return _export_milc(folder, record, prefix, grid, overwrite)
    consumer = QudaSetup(
        prefix=prefix,
        dims=record.dims,
        grid=grid,
        levels=tuple(QudaLevel(each.block, each.vectors) for each in record.levels),
        action=_notes(record, target),
        preconditioned=record.setup.coarsening == "preconditioned",
    )
    files, doubts = _write_vectors(folder, record, prefix, overwrite)
    settings = {"QUDA": quda_flags(consumer), "PyQUDA": pyquda_settings(consumer)}
    warnings = [*doubts, *quda_warnings(consumer), *consumer.action.warnings]
    return Export(files, settings, warnings)


def _export_milc(
    folder: Folder, record: SetupRecord, prefix: Path, grid: Dims, overwrite: bool
) -> Export:
    levels = [QudaLevel(each.block, each.vectors) for each in record.levels]
    text, file = milc_parameters(prefix, levels), Path(f"{prefix}_mgparams.txt")
    make_room(file, overwrite, record.setup.input_files)
    with replacing(file) as temporary:
        temporary.write_bytes(text)
        files, warnings = _write_vectors(folder, record, prefix, overwrite, FIRST_LEVEL)
    warnings += milc_warnings(prefix, record.dims, grid, levels)
    if len(levels) > 1 and record.setup.coarsening == "direct":
        warnings.append('QUDA coarsens B⁻¹D, so only the finest vectors suit it with "direct"')
    return Export([*files, file], {"MILC": milc_input(file, levels)}, warnings)


def _write_vectors(
    folder: Folder, record: SetupRecord, prefix: Path, overwrite: bool, first_level: int = 0
) -> tuple[list[Path], list[str]]:
    """Gives the files, and any doubts about the vectors."""
    checkpoints, doubts = _vector_checkpoints(folder, record, len(record.levels))
    if modes := record.levels[-1].deflate:
        doubts.append(f"the {modes} deflated modes are not exported, nor do the settings deflate")
    numbered = enumerate(record.levels, first_level)
    files = [quda_file_name(prefix, number, level.vectors) for number, level in numbered]
    for file in files:
        make_room(file, overwrite, record.setup.input_files)
    # Coarser vectors fit only their own finer ones, so no file is replaced until all are written.
    with ExitStack() as pending:
        for level, (file, checkpoint) in enumerate(zip(files, checkpoints, strict=True)):
            dims, shape, _ = record.layout(level)
            write_quda_vectors(
                pending.enter_context(replacing(file)),
                dims,
                whole_vectors(folder, record, level),
                vectors=record.levels[level].vectors,
                spins=shape.components // shape.axes[-1],
                colours=shape.axes[-1],
                provenance=f"{checkpoint.stage} {checkpoint.key}",
            )
    return files, doubts


def export_ddalphaamg(
    path: Path, prefix: Path, *, basis: str = "sbacchio", overwrite: bool = False
) -> Export:
    """One file for each of the fine level's vectors, in the default gamma basis of a fork."""
    folder, stem = Folder(path), Path(f"{checked_prefix(prefix)}_test_vectors")
    record = read_record(folder)
    notes = _notes(record)
    _, doubts = _vector_checkpoints(folder, record, 1)
    files = ddalphaamg_file_names(stem, record.levels[0].vectors)
    for file in files:
        make_room(file, overwrite, record.setup.input_files)
    write_ddalphaamg_vectors(files, record.dims, whole_vectors(folder, record, 0), basis=basis)
    settings = {f"DD-alphaAMG ({basis})": ddalphaamg_input(stem, record.dims, len(files))}
    return Export(files, settings, [*doubts, *ddalphaamg_warnings(files, basis), *notes.warnings])


def checked_prefix(prefix: Path) -> Path:
    if prefix.is_dir():
        raise InputError(
            f"{prefix} is a folder; the prefix starts the files' names, as in {prefix / 'vectors'}"
        )
    return prefix.absolute()


def _vector_checkpoints(
    folder: Folder, record: SetupRecord, levels: int
) -> tuple[list[Checkpoint], list[str]]:
    """Refuses vectors that failed at any mass, and comes with a warning if they are untried."""
    states = stage_states(folder, record)
    nulls = [each for each in states if each.stage.kind == "null"][:levels]
    require_reusable(folder, nulls)
    if reason := next(filter(None, (given_up(each.manifest) for each in nulls)), None):
        raise ComputationError(f"{folder.path} has no vectors to export: {reason}")
    verdicts = [each for each in states if each.stage.kind == "verify"]
    for each in verdicts:
        if each.state == "failed":
            raise ComputationError(
                f"{folder.path} failed its verification, so nothing is exported: "
                f"{each.stage.name}: {each.reason}"
            )
    doubt = f"the vectors are not verified; `mgsetup run` completes the set-up in {folder.path}"
    doubts = [] if all(each.reusable for each in verdicts) else [doubt]
    doubts += [note.removeprefix(WARNING) for note in stored_warnings(states)]
    return [checkpoint_of(folder, null.stage) for null in nulls], doubts


def _notes(record: SetupRecord, target: int = 1) -> ClientNotes:
    action = record.setup.action
    return action.client_notes(action.targets[record.target_index(target)], record.levels)

"""Writes a set-up's null vectors for other solvers, streamed from its checkpoints."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from mgsetup.errors import ComputationError, InputError
from mgsetup.grid import divide
from mgsetup.kernels.records import Dims
from mgsetup.stages.graph import stage_name
from mgsetup.stages.record import SetupRecord, checkpoint_of, read_record, stage_states
from mgsetup.storage.checkpoint import Checkpoint
from mgsetup.storage.folder import Folder
from mgsetup.storage.formats import quda_file_name, write_quda_vectors
from mgsetup.storage.formats.ddalphaamg_vectors import ddalphaamg_input, write_ddalphaamg_vectors
from mgsetup.storage.formats.output import make_room, replacing
from mgsetup.storage.formats.quda_settings import (
    QudaLevel,
    QudaSetup,
    pyquda_settings,
    quda_flags,
    quda_warnings,
)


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
    folder, prefix = Folder(path), _checked_prefix(prefix)
    record = read_record(folder)
    divide(record.dims, grid, "grid")
    consumer = _quda_setup(record, prefix, grid, record.target_index(target))
    checkpoints = _vector_checkpoints(folder, record, len(record.levels))
    files = [quda_file_name(prefix, n, level.vectors) for n, level in enumerate(record.levels)]
    for file in files:
        make_room(file, overwrite)
    # Coarser vectors fit only their own finer ones, so no file is replaced until all are written.
    with ExitStack() as pending:
        for level, (file, checkpoint) in enumerate(zip(files, checkpoints, strict=True)):
            dims, components = record.field_shape(level)
            spins = 2 if level else 4
            write_quda_vectors(
                pending.enter_context(replacing(file)),
                dims,
                checkpoint.read("vectors"),
                vectors=record.levels[level].vectors,
                spins=spins,
                colours=components // spins,
                provenance=f"{checkpoint.stage} {checkpoint.key}",
            )
    settings = {"QUDA": quda_flags(consumer), "PyQUDA": pyquda_settings(consumer)}
    warnings = [*quda_warnings(consumer), *_operator_warnings(record)]
    return Export(files, settings, warnings)


def export_ddalphaamg(
    path: Path, prefix: Path, *, basis: str = "sbacchio", overwrite: bool = False
) -> Export:
    """The fine level's vectors, in the default gamma basis of a fork."""
    folder, file = Folder(path), Path(f"{_checked_prefix(prefix)}_test_vectors")
    record = read_record(folder)
    [checkpoint] = _vector_checkpoints(folder, record, 1)
    make_room(file, overwrite)
    vectors = record.levels[0].vectors
    slabs = checkpoint.read("vectors")
    write_ddalphaamg_vectors(file, record.dims, slabs, vectors=vectors, basis=basis)
    warnings = list(_operator_warnings(record))
    if len(str(file).split()) > 1:
        warnings.append("DD-alphaAMG cannot read a file name with a space in it: move the file")
    settings = {f"DD-alphaAMG ({basis})": ddalphaamg_input(file, record.dims, vectors)}
    return Export([file], settings, warnings)


def _checked_prefix(prefix: Path) -> Path:
    if prefix.is_dir():
        raise InputError(
            f"{prefix} is a folder; the prefix starts the files' names, as in {prefix / 'vectors'}"
        )
    return prefix.absolute()


def _vector_checkpoints(folder: Folder, record: SetupRecord, levels: int) -> list[Checkpoint]:
    states = {each.stage.name: each for each in stage_states(folder, record)}
    nulls = [states[stage_name("null", level)] for level in range(levels)]
    for null in nulls:
        if not null.reusable:
            raise ComputationError(
                f"{null.stage.name} is {null.state} ({null.reason}); "
                f"`mgsetup run` completes the set-up in {folder.path}"
            )
    return [checkpoint_of(folder, null.stage) for null in nulls]


def _quda_setup(record: SetupRecord, prefix: Path, grid: Dims, target: int) -> QudaSetup:
    setup = record.setup
    operator = setup.action.at(setup.targets[target])
    return QudaSetup(
        prefix=prefix,
        dims=record.dims,
        grid=grid,
        levels=tuple(QudaLevel(each.block, each.vectors, each.mu_factor) for each in record.levels),
        kappa=operator["kappa"],
        mu=operator["mu"],
        csw=operator["csw_space"],
        anisotropy=operator["anisotropy"],
        antiperiodic=operator["angles"][3] % 2 == 1,
        parity=operator["parity"],
        preconditioned=setup.coarsening == "preconditioned",
    )


def _operator_warnings(record: SetupRecord) -> Iterator[str]:
    """What the vectors depend on and the printed settings cannot say."""
    action = record.setup.action
    operator = action.at(record.setup.vector_point)
    *space, time = angles = operator["angles"]
    if action.stout_steps:
        yield (
            f"the vectors belong to links with {action.stout_steps} stout steps of weight "
            f"{action.stout_weight}; the solver must smear its links alike"
        )
    if action.boundary_spread and any(angles):
        yield (
            f"the vectors belong to boundary angles {list(angles)} spread over every link; "
            "the solver's links must carry the same phases"
        )
    elif any(angle % 2 for angle in space) or time % 1:
        yield (
            f"the vectors belong to boundary angles {list(angles)} on the last slices; "
            "the solver's links must carry the same phases"
        )
    clover = operator["csw_space"], operator["csw_time"]
    if any(clover) and (clover[0] != clover[1] or action.anisotropy != 1):
        yield "the settings cannot express an anisotropic clover term; the solver must supply it"
    if action.rho:
        yield f"the settings leave out the Hasenbusch shift rho = {action.rho}"

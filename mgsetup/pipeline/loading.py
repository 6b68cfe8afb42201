"""Opens a finished folder in this process. Every function is collective."""

from pathlib import Path

from mgsetup.config.levels import fitting_grid
from mgsetup.errors import NoResourcesError
from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Dims
from mgsetup.lattice.geometry import Lattice
from mgsetup.parallel.comm import Communicator, SingleRank
from mgsetup.pipeline.reuse import require_reusable, stage_states
from mgsetup.stages.registry import KINDS
from mgsetup.storage.folder import Folder
from mgsetup.workspace.fields import Workspace
from mgsetup.workspace.record import SetupRecord, given_up, read_record


def require_one_backend(backend: Backend, comm: Communicator) -> None:
    names = comm.allgather(backend.name)
    if len(set(names)) > 1:
        raise NoResourcesError(
            f"rank {names.index('cuda')} has a GPU and rank {names.index('cpu')} has none; "
            "give every rank a GPU, or use --backend cpu"
        )


def fine_lattice(record: SetupRecord, backend: Backend, comm: Communicator, grid: Dims) -> Lattice:
    require_one_backend(backend, comm)
    return Lattice(record.dims, backend, comm, grid, record.setup.forced_partition)


def open_workspace(
    path: Path,
    backend: Backend,
    comm: Communicator | None = None,
    target: int | None = 0,
    grid: Dims | None = None,
) -> Workspace:
    """A folder that is complete for this target, or for all. Fields are checked as they load."""
    folder, comm = Folder(path), comm or SingleRank()
    record = read_record(folder)
    states = stage_states(folder, record)
    ends = [s.name for s in record.stages if s.kind == "verify" and target in (None, s.target)]
    needed = {name for end in ends for name in record.steps_to(end)}
    building = [each for each in states if KINDS[each.stage.kind].sets_up]
    require_reusable(folder, [each for each in building if each.stage.name in needed])
    grid = fitting_grid(record.dims, record.levels, comm.size, grid)
    stored = [each.stage.name for each in states if each.state == "done"]
    # A verdict lies in its manifest.
    stored += [s.stage.name for s in states if (s.stage.kind, s.state) == ("verify", "dropped")]
    work = Workspace(record, fine_lattice(record, backend, comm, grid), folder, stored)
    reasons = {each.stage.name: given_up(each.manifest) for each in building if each.reusable}
    work.given_up = {name: why for name, why in reasons.items() if why}
    return work

"""Opens a session in this process. Every function is collective."""

import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

from mgsetup.config.levels import fitting_grid
from mgsetup.config.setup import Setup
from mgsetup.kernels import BackendName
from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Dims
from mgsetup.lattice.gauge import GaugeField
from mgsetup.parallel.comm import Communicator, SingleRank, available_memory
from mgsetup.pipeline.committer import committing
from mgsetup.pipeline.folder_lock import locked, recorded, survey_work
from mgsetup.pipeline.given_links import given_source
from mgsetup.pipeline.loading import fine_lattice
from mgsetup.pipeline.memory import memory_plan
from mgsetup.pipeline.precompiling import compiling_beside
from mgsetup.pipeline.session import Session
from mgsetup.pipeline.sources import check_setup, hashed_record
from mgsetup.pipeline.succession import Succession, gauge_share
from mgsetup.storage.manifest import Manifest
from mgsetup.workspace.fields import Workspace
from mgsetup.workspace.progress import WARNING, Reporter, StageStatus, backend_notes
from mgsetup.workspace.record import Stage


def _first_status(stage: Stage, to_do: dict[str, str], stored: dict[str, Manifest]) -> StageStatus:
    name, key = stage.name, stage.key
    if name in to_do:
        return StageStatus(name=name, key=key, status="pending", detail=to_do[name])
    summary, size = stored[name].diagnostics["summary"], stored[name].size
    return StageStatus(name=name, key=key, status="reused", detail=summary, fraction=1, bytes=size)


@contextmanager
def local_session(
    setup: Setup,
    backend: Backend | BackendName = "auto",
    comm: Communicator | None = None,
    grid: Dims | None = None,
    *,
    gauge: GaugeField | None = None,
    reporter: Reporter | None = None,
    should_stop: Callable[[], bool] = lambda: False,
    restore: bool = False,
    succession: Succession | None = None,
) -> Iterator[Session]:
    """Holds the folder for the block. Without `setup.output` nothing is stored.

    `gauge` stands in for the gauge file, and brings its own back end, ranks and grid.
    A stage raises `StoppedError` if `should_stop` turns true on any rank.
    `restore` computes dropped fields again, even if nothing else is left to do.
    """
    if gauge:
        backend, comm, grid = gauge.lattice.backend, gauge.lattice.comm, gauge.lattice.grid
    comm, reporter, kept = comm or SingleRank(), reporter or Reporter(), succession or Succession()
    given = given_source(gauge, bool(setup.output)) if gauge else None
    request = check_setup(setup, given) if given else kept.request(setup)
    grid = fitting_grid(request.dims, request.levels, comm.size, grid)
    cancelled = threading.Event()
    with ThreadPoolExecutor(1) as beside, ExitStack() as leaving:
        leaving.callback(cancelled.set)
        shares = beside.submit(kept.shares, request, comm, cancelled)
        device = kept.backend(backend, comm) if isinstance(backend, str) else backend
        has_half, available = device.lowest_precision == "half", available_memory(device, comm)
        available += gauge.links.nbytes if gauge else 0  # The plan counts them, too.
        memory = memory_plan(request.unhashed_record(), grid, has_half, available)
        record = hashed_record(request, comm.allgather(shares.result()))
    notes = backend_notes(backend, device.name) + request.notes
    notes += [
        f"level {number}: memory allows {batch} of the {level.vectors} vectors at a time"
        for number, (level, batch) in enumerate(zip(record.levels, memory.batches, strict=True))
        if batch < level.vectors and not setup.batch
    ]
    lattice = gauge.lattice if gauge else kept.lattice(fine_lattice(record, device, comm, grid))
    hasher = partial(gauge_share, request, comm)
    serving = kept.ahead.serving(setup, lattice, hasher, memory.peak_bytes)

    with locked(request.folder, comm, reporter):
        to_do, stored = survey_work(request, record, comm, notes, restore)
        with recorded(request, record, comm):
            reporter.update(
                backend=device.name,
                device=device.description,
                grid=grid,
                notes=tuple(notes),
                stages=tuple(_first_status(stage, to_do, stored) for stage in record.stages),
            )
            work = Workspace(record, lattice, request.folder, stored)
            is_helped = to_do and comm.rank == 0 and not gauge
            helper = compiling_beside(record, grid, memory, device) if is_helped else nullcontext()
            with helper, committing(work) as committer, serving:
                if "gauge" not in to_do:
                    kept.ahead.begin()
                session = Session(work, memory, reporter, committer, should_stop, gauge, {**stored})
                work.warn = lambda text: reporter.note(WARNING + text)
                try:
                    yield session
                finally:
                    work.warn = warnings.warn
        reporter.update(done=not session.remaining)


def run_setup(setup: Setup, *arguments: Any, **options: Any) -> Session:
    """Runs or resumes every stage of a `local_session`, whose `work` then holds the result."""
    with local_session(setup, *arguments, **options) as session:
        session.run()
    return session

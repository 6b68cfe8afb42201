"""Runs or resumes all stages of a set-up in this process, keeping the fields on the device."""

import platform
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import xxhash

from mgsetup.comm import Communicator, SingleRank, available_memory
from mgsetup.config import Setup
from mgsetup.config_levels import fitting_grid
from mgsetup.errors import ComputationError
from mgsetup.gauge import GaugeField
from mgsetup.kernels import BackendName, open_backend
from mgsetup.kernels.protocol import Backend
from mgsetup.kernels.records import Dims
from mgsetup.stages.coarse_stages import coarse_stage, transfer_stage
from mgsetup.stages.committer import Committer
from mgsetup.stages.context import Context, Product
from mgsetup.stages.failure import StoppedError
from mgsetup.stages.forecast import memory_plan
from mgsetup.stages.gauge_stages import gauge_stage, ghost_stage, smear_stage
from mgsetup.stages.graph import Stage
from mgsetup.stages.null_stage import null_stage
from mgsetup.stages.record import Source, checkpoint_of
from mgsetup.stages.sources import check_setup, hash_shares, hashed_record
from mgsetup.stages.status import JobStatus, Reporter, StageStatus, backend_notes
from mgsetup.stages.tenancy import occupied, recorded, survey_work
from mgsetup.stages.verify_stage import verify_stage
from mgsetup.stages.workspace import Workspace, fine_lattice
from mgsetup.storage.checkpoint import Team
from mgsetup.storage.documents import new_token
from mgsetup.storage.manifest import Manifest, Provenance

STAGE_FUNCTIONS: dict[str, Callable[[Stage, Context], Product]] = {
    "gauge": gauge_stage,
    "smear": smear_stage,
    "ghost": ghost_stage,
    "null": null_stage,
    "transfer": transfer_stage,
    "coarse": coarse_stage,
    "verify": verify_stage,
}


@dataclass(frozen=True)
class Outcome:
    work: Workspace
    """`work.hierarchy()` is the result, and `work.record` its settings."""
    status: JobStatus
    provenance: dict[str, Provenance]
    """Times and diagnostics by stage name; those of a reused stage come from its manifest."""


def _digest_of(gauge: GaugeField, needed: bool) -> tuple[Dims, Source]:
    digest = xxhash.xxh3_128()
    for slab in gauge.slabs() if needed else ():
        digest.update(slab.data)
    whole = xxhash.xxh3_128_hexdigest(b"".join(gauge.lattice.comm.allgather(digest.digest())))
    return gauge.lattice.dims, Source(path=Path(), digest=whole)


def _compute(stage: Stage, context: Context) -> Provenance:
    work, reporter, committer = context.work, context.reporter, context.committer
    lattice = work.lattice()
    if any(lattice.comm.allgather(context.should_stop())):
        raise StoppedError(f"stopped before {stage.name}; run again to continue")
    reporter.stage(stage.name, status="running", detail="")
    work.stopwatch.lap()
    memory = context.memory
    if committer and (memory.in_place or (memory.waits_to_solve and stage.kind == "verify")):
        with work.stopwatch.counting("load_seconds"):
            committer.wait()
    product = STAGE_FUNCTIONS[stage.kind](stage, context)
    times = work.stopwatch.lap()
    provenance = Provenance.model_validate(times).model_copy(
        update={
            "settings": stage.settings,
            "versions": _versions(),
            "backend": lattice.backend.name,
            "device": lattice.backend.description,
            "grid": lattice.grid,
            "seed": product.seed,
            "peak_bytes": max(lattice.comm.allgather(lattice.backend.peak_bytes())),
            "diagnostics": {"summary": product.summary, **product.diagnostics},
        }
    )
    status = "writing" if committer else "computed"
    reporter.stage(stage.name, status=status, fraction=1.0, detail=product.summary, **times)

    def committed(manifest: Manifest) -> None:
        reporter.stage(
            stage.name, status="computed", bytes=manifest.size, write_seconds=manifest.write_seconds
        )

    if committer:
        checkpoint = checkpoint_of(committer.folder, stage)
        committer.submit(stage, checkpoint, product.slabs, provenance, committed)
    if failure := product.diagnostics.get("failure"):
        raise ComputationError(f"{stage.name}: {failure}")
    return provenance


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in ("mgsetup", "numpy", "h5py", "numba", "cupy-cuda12x", "cupy-cuda13x"):
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions


@contextmanager
def _committing(work: Workspace) -> Iterator[Committer | None]:
    """However the block ends, finished stages reach the disk first."""
    if work.folder is None:
        yield None
        return
    comm = work.lattice().comm
    team = Team(comm.rank, comm.size, comm.allgather(new_token())[0])
    committer = Committer(work.folder, work.record, work.lattice().backend, team)
    try:
        try:
            yield committer
        except StoppedError:
            # A rank that left now would take the slower writers for lost, and abort them.
            committer.wait()
            comm.allgather(None)
            raise
        committer.wait()
        comm.allgather(None)
    except Exception:
        if everyone := comm.after_failure():
            committer.drain(everyone)
        else:
            committer.linger()
        raise
    finally:
        committer.close()


def _first_status(stage: Stage, to_do: dict[str, str], stored: dict[str, Manifest]) -> StageStatus:
    if stage.name in to_do:
        return StageStatus(name=stage.name, status="pending", detail=to_do[stage.name])
    manifest = stored[stage.name]
    summary = manifest.diagnostics["summary"]
    return StageStatus(
        name=stage.name, status="reused", detail=summary, fraction=1, bytes=manifest.size
    )


def run_setup(
    setup: Setup,
    backend: Backend | BackendName = "auto",
    comm: Communicator | None = None,
    grid: Dims | None = None,
    *,
    gauge: GaugeField | None = None,
    reporter: Reporter | None = None,
    should_stop: Callable[[], bool] = lambda: False,
) -> Outcome:
    """Collective. Without `setup.output` nothing is stored, and no figure for reports measured.

    `gauge` stands in for the gauge file, and brings its own back end, ranks and grid.
    Raises `StoppedError` if `should_stop` turns true on any rank.
    """
    if gauge:
        backend, comm, grid = gauge.lattice.backend, gauge.lattice.comm, gauge.lattice.grid
    comm, reporter = comm or SingleRank(), reporter or Reporter()
    request = check_setup(setup, _digest_of(gauge, bool(setup.output)) if gauge else None)
    grid = fitting_grid(request.dims, request.levels, comm.size, grid)
    cancelled = threading.Event()
    with ThreadPoolExecutor(1) as beside, ExitStack() as leaving:
        leaving.callback(cancelled.set)
        shares = beside.submit(hash_shares, request, comm.rank, comm.size, cancelled)
        device = open_backend(backend, comm.local_rank) if isinstance(backend, str) else backend
        has_half, available = device.lowest_precision == "half", available_memory(device, comm)
        available += gauge.links.nbytes if gauge else 0  # The plan counts them, too.
        memory = memory_plan(request.unhashed_record(), grid, has_half, available)
        record = hashed_record(request, shares.result(), comm)
    notes = backend_notes(backend, device.name) + request.notes
    notes += [
        f"level {number}: memory allows {batch} of the {level.vectors} vectors at a time"
        for number, (level, batch) in enumerate(zip(record.levels, memory.batches, strict=True))
        if batch < level.vectors and not setup.batch
    ]
    lattice = gauge.lattice if gauge else fine_lattice(record, device, comm, grid)

    with occupied(request.folder, comm, reporter):
        to_do, stored = survey_work(request, record, comm, notes)
        with recorded(request, record, comm):
            reporter.update(
                backend=device.name,
                device=device.description,
                grid=grid,
                notes=tuple(notes),
                stages=tuple(_first_status(stage, to_do, stored) for stage in record.stages),
            )
            work = Workspace(record, lattice, request.folder, stored)
            provenance: dict[str, Provenance] = dict(stored)
            with _committing(work) as committer:
                context = Context(work, memory, reporter, committer, should_stop, gauge)
                for name in to_do:
                    provenance[name] = _compute(record.stage(name), context)
        reporter.update(done=True)
    return Outcome(work, reporter.status, provenance)

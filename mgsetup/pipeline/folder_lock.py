"""A run's hold on its folder: the lock, the sweep, the record and what is left to do.

Every function is collective, and only rank 0 writes. Without a folder they do nothing.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from mgsetup.errors import InputError
from mgsetup.parallel.comm import Communicator
from mgsetup.pipeline.disk import disk_notes, stored_bytes
from mgsetup.pipeline.guard import remember_verified, require_replaceable
from mgsetup.pipeline.quality import stored_warnings
from mgsetup.pipeline.reuse import dropped_notes, stage_states, work_to_do
from mgsetup.pipeline.sources import Request
from mgsetup.stages.registry import directory_pattern
from mgsetup.storage.checkpoint import Checkpoint
from mgsetup.storage.documents import STALE_SECONDS, new_token, write_document
from mgsetup.storage.errors import FolderBusyError, FormatError
from mgsetup.storage.folder import Folder
from mgsetup.storage.manifest import Manifest
from mgsetup.workspace.progress import POLL_SECONDS, Reporter
from mgsetup.workspace.record import SetupRecord

SHARING_SECONDS = STALE_SECONDS


@contextmanager
def _publishing(folder: Folder, reporter: Reporter) -> Iterator[None]:
    """From a thread, because a disk busy with checkpoints would hold up the computation."""
    finished = threading.Event()

    def publish() -> None:
        published, last = None, False
        while True:
            if (status := reporter.status) is not published:
                with suppress(OSError):  # A full disk is for the checkpoints to report.
                    write_document(folder.status_path, published := status, durable=False)
            if last:
                return
            last = finished.wait(POLL_SECONDS)

    thread = threading.Thread(target=publish, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def _appears(path: Path) -> bool:
    """Making the folder and listing it get past the caches of NFS, as they do in a commit."""
    deadline = time.monotonic() + SHARING_SECONDS
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        while time.monotonic() < deadline:
            if path in path.parent.iterdir():
                return True
            time.sleep(POLL_SECONDS)
    return False


def _require_shared(folder: Folder, comm: Communicator) -> None:
    """Rank 0 would otherwise wait for ever for shards that lie on another node's own disk."""
    probe = folder.probe_path(comm.allgather(new_token())[0])
    if comm.rank == 0:
        probe.touch()
    comm.allgather(None)
    seen = comm.allgather(_appears(probe))
    if comm.rank == 0:
        probe.unlink()
    if not all(seen):
        raise InputError(
            f"rank {seen.index(False)} does not see the files of rank 0 in {folder.path}; "
            "the output must be on a file system that all ranks share"
        )


@contextmanager
def locked(folder: Folder | None, comm: Communicator, reporter: Reporter) -> Iterator[None]:
    """Holds the lock, sweeps, and publishes the reporter's status in the folder."""
    with ExitStack() as leaving:
        refusal = None
        if folder and comm.rank == 0:
            try:
                leaving.enter_context(folder.locked())
            except (FolderBusyError, OSError) as error:
                refusal = error
            else:
                folder.sweep(directory_pattern())
                folder.error_path.unlink(missing_ok=True)
                leaving.callback(folder.stop_path.unlink, missing_ok=True)
                leaving.enter_context(_publishing(folder, reporter))
        if refusal := comm.allgather(refusal)[0]:
            raise refusal
        if folder and comm.size > 1:
            _require_shared(folder, comm)
        yield


def pooled_damage(comm: Communicator, checkpoint: Checkpoint) -> list[str]:
    """Reads every byte of a checkpoint, with the ranks sharing the work."""
    findings = comm.allgather(checkpoint.damage(rank=comm.rank, ranks=comm.size))
    return list(dict.fromkeys(finding for each in findings for finding in each))


def survey_work(
    request: Request, record: SetupRecord, comm: Communicator, notes: list[str], restore: bool
) -> tuple[dict[str, str], dict[str, Manifest]]:
    """The stages to compute with the reasons, and the manifests of the rest, fully checked.

    Adds notes on damaged stages, a disk that lacks room, and reused solves that were slow.
    """
    folder = request.folder
    if folder is None:
        return {stage.name: "" for stage in record.stages}, {}
    states = stage_states(folder, record, partial(pooled_damage, comm))
    to_do = work_to_do(states, restore)
    require_replaceable(folder, record, to_do)
    notes += [] if to_do else dropped_notes(record, states)
    notes += [f"{s.reason}; computing again from there" for s in states if s.state == "damaged"]
    notes += disk_notes(folder.path, sum(stored_bytes(record, record.stage(n)) for n in to_do))
    notes += stored_warnings(each for each in states if each.stage.name not in to_do)
    for name, path in request.gone.items():
        if name in to_do:
            raise InputError(f"{path} does not exist, and {name} must be computed: {to_do[name]}")
    stored = {s.stage.name: s.manifest for s in states if s.manifest and s.stage.name not in to_do}
    comm.allgather(None)
    for stage in map(record.stage, stored) if comm.rank == 0 else ():
        for leftover in folder.partials(stage.directory, stage.key).values():
            leftover.remove()
    return to_do, stored


@contextmanager
def recorded(request: Request, record: SetupRecord, comm: Communicator) -> Iterator[None]:
    """Makes these the folder's settings, unless they turn out to be bad input."""
    folder = request.folder if comm.rank == 0 else None
    if folder:
        remember_verified(folder, request.earlier, record)
        write_document(folder.record_path, record)
    try:
        yield
    except (InputError, FormatError):
        if folder and request.earlier:
            write_document(folder.record_path, request.earlier)
        raise
